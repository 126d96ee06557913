//! Finds a caller's registers from its callee's, by one row of the unwind tables.
//!
//! All registers are followed, and a rule may read the stack. Signal frames, functions that realign
//! their stack, the dynamic linker's lazy binding and much hand-written assembly need that.

use gimli::{
    CfaRule, Encoding, EndianSlice, EvaluationResult, Expression, LittleEndian, Location, Piece,
    Register, RegisterRule, UnwindExpression, Value,
};

/// A table is the target's, and its expressions can loop.
const MAX_EXPRESSION_STEPS: u32 = 200;
const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// By DWARF's numbers. `None` is a register whose value is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::symbols) struct Registers([Option<u64>; 32]);

impl Registers {
    pub(in crate::symbols) const STACK_POINTER: Register =
        if IS_ARM { gimli::AArch64::SP } else { gimli::X86_64::RSP };
    pub(in crate::symbols) const FRAME_POINTER: Register =
        if IS_ARM { gimli::AArch64::X29 } else { gimli::X86_64::RBP };

    pub(in crate::symbols) fn new(values: impl IntoIterator<Item = u64>) -> Self {
        let mut values = values.into_iter();
        Self(std::array::from_fn(|_| values.next()))
    }

    pub(in crate::symbols) fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    pub(in crate::symbols) fn set(&mut self, register: Register, value: Option<u64>) {
        self.0.get_mut(usize::from(register.0)).into_iter().for_each(|slot| *slot = value);
    }
}

/// Reads a word of the stack.
pub(in crate::symbols) type ReadWord<'a> = &'a dyn Fn(u64) -> Option<u64>;

pub(in crate::symbols) struct Rules {
    /// Gives the stack pointer as it was before the call.
    pub(super) base: CfaRule<usize>,
    /// A register without a rule is unchanged.
    pub(super) registers: Vec<(Register, RegisterRule<usize>)>,
    pub(super) return_register: Register,
    pub(super) encoding: Encoding,
    /// The caller was interrupted, so its address is no return address.
    pub(in crate::symbols) is_signal_frame: bool,
}

impl Rules {
    /// Whether they are those of a thread's first function.
    pub(in crate::symbols) fn is_outermost(&self) -> bool {
        self.registers.contains(&(self.return_register, RegisterRule::Undefined))
    }

    /// The caller's address and registers. `table` is the section that the rules are from.
    pub(in crate::symbols) fn apply(
        &self,
        table: &[u8],
        (ip, callee): (u64, &Registers),
        read: ReadWord<'_>,
    ) -> Option<(u64, Registers)> {
        // x86's number for the return address also stands for the instruction pointer.
        let get = |register| match register == self.return_register && !IS_ARM {
            true => Some(ip),
            false => callee.get(register),
        };
        let evaluate = |code: &UnwindExpression<usize>, base| {
            evaluate(table.get(code.offset..)?.get(..code.length)?, self.encoding, base, &get, read)
        };
        let base = match &self.base {
            CfaRule::RegisterAndOffset { register, offset } => {
                get(*register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(code) => evaluate(code, None)?,
        };
        let mut caller = *callee;
        caller.set(Registers::STACK_POINTER, Some(base));
        for (register, rule) in &self.registers {
            let value = match rule {
                RegisterRule::SameValue => get(*register),
                RegisterRule::Offset(offset) => read(base.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(base.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => get(*other),
                RegisterRule::Expression(code) => evaluate(code, Some(base)).and_then(read),
                RegisterRule::ValExpression(code) => evaluate(code, Some(base)),
                _ => None,
            };
            caller.set(*register, value);
        }
        Some((caller.get(self.return_register)?, caller))
    }
}

fn evaluate(
    code: &[u8],
    encoding: Encoding,
    base: Option<u64>,
    get: &dyn Fn(Register) -> Option<u64>,
    read: ReadWord<'_>,
) -> Option<u64> {
    let mut evaluation = Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
    base.into_iter().for_each(|base| evaluation.set_initial_value(base));
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(get(register)?))
            }
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                evaluation.resume_with_memory(Value::Generic(read(address)?))
            }
            _ => return None,
        };
    }
    match evaluation.as_result() {
        [Piece { location: Location::Address { address }, .. }] => Some(*address),
        _ => None,
    }
}
