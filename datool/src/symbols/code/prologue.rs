//! Follows the first instructions of an x86-64 function, to see where each byte in its frame came from.
//!
//! Unoptimised code stores its arguments in its frame, and debug information describes only those copies.
//! The instructions that make them show which register or stack slot had each byte at the entry, whatever
//! the language, the compiler or its release. A byte that anything but a plain copy has touched is unknown.

use std::collections::BTreeMap;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use rustc_hash::FxHashMap;

use super::{
    remapping::targets,
    x86::{KEPT_BY_CALLS, SAVED_REGISTERS},
};
use crate::symbols::elf::{Arch, Elf};

const MAX_INSTRUCTIONS: usize = 1000;
/// No more is followed of one copy.
const MAX_COPIED_BYTES: u64 = 4096;
/// In `pt_regs`.
const STACK_POINTER: u16 = 19;

/// Where a byte was at the function's entry. Registers have their indexes in `pt_regs`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::symbols) enum Origin {
    /// With the byte's number in it.
    Register(u16, u8),
    /// At this distance from the address that the register held.
    Memory(u16, i64),
    FloatRegister,
    Unknown,
}

/// What an address is counted from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Base {
    /// A register's value at the entry.
    Entry(u16),
    /// The stack pointer after it was rounded down.
    Aligned,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::symbols) struct Address(Base, i64);

impl Address {
    /// Where the caller's stack pointer was.
    pub(in crate::symbols) const CALLERS_FRAME: Self = Self(Base::Entry(STACK_POINTER), 8);

    pub(in crate::symbols) fn plus(self, bytes: i64) -> Self {
        Self(self.0, self.1.wrapping_add(bytes))
    }

    pub(in crate::symbols) fn is_in_own_frame(self) -> bool {
        matches!(self, Self(Base::Aligned, _) | Self(Base::Entry(STACK_POINTER), ..0))
    }
}

/// What a register holds.
#[derive(Clone)]
enum Content {
    /// From the lowest. Those beyond are unknown.
    Bytes(Vec<Origin>),
    Address(Address),
    Constant(u64),
}

impl Content {
    const UNKNOWN: Self = Self::Bytes(Vec::new());

    fn bytes(&self, count: usize) -> Vec<Origin> {
        let mut bytes = if let Self::Bytes(bytes) = self { bytes.clone() } else { Vec::new() };
        bytes.resize(count, Origin::Unknown);
        bytes
    }

    fn address(&self) -> Option<Address> {
        match self {
            Self::Address(address) => Some(*address),
            Self::Bytes(bytes) => Some(Address(Base::Entry(whole_register(bytes)?), 0)),
            Self::Constant(_) => None,
        }
    }
}

/// Under Windows' convention, the caller's stack has a home for each argument that comes in a register.
fn is_stored_at_home(address: Address, origin: Origin) -> bool {
    const ARGUMENTS: [Register; 4] = [Register::RCX, Register::RDX, Register::R8, Register::R9];
    let Address(Base::Entry(STACK_POINTER), offset @ 8..40) = address else { return false };
    match origin {
        Origin::Register(index, _) => register_at(index) == ARGUMENTS[offset as usize / 8 - 1],
        Origin::FloatRegister => true,
        _ => false,
    }
}

fn register_at(index: u16) -> Register {
    SAVED_REGISTERS.get(usize::from(index)).copied().unwrap_or(Register::RSP)
}

/// The register whose eight bytes these are.
fn whole_register(bytes: &[Origin]) -> Option<u16> {
    let Origin::Register(register, _) = *bytes.first()? else { return None };
    (0..8)
        .map(|number| Origin::Register(register, number))
        .eq(bytes.iter().copied())
        .then_some(register)
}

/// Reads the prologues of one file.
pub(in crate::symbols) struct Prologues<'a> {
    pub(in crate::symbols) file: &'a Elf,
    /// Rust copies larger arguments with a call.
    memcpy: FxHashMap<u64, &'static str>,
}

impl<'a> Prologues<'a> {
    pub(in crate::symbols) fn new(file: &'a Elf) -> Self {
        Self { file, memcpy: targets(file, &["memcpy"]) }
    }

    /// Follows the function at `start` up to its first branch, and at most up to `end`.
    pub(in crate::symbols) fn read(&self, start: u64, end: u64) -> Option<Prologue> {
        let extent = self.file.extent_of(start).filter(|_| self.file.arch == Arch::X86_64)?;
        let bytes =
            self.file.read(start..extent.end.min(end).min(start.saturating_add(16 << 10)))?;
        let (mut prologue, mut factory) = (Prologue::at_entry(), InstructionInfoFactory::new());
        prologue.end = start;
        let decoder = Decoder::with_ip(64, &bytes, start, DecoderOptions::NONE);
        for instruction in decoder.into_iter().take(MAX_INSTRUCTIONS) {
            let target = match instruction.is_ip_rel_memory_operand() {
                true => instruction.ip_rel_memory_address(),
                false => instruction.near_branch_target(),
            };
            let followed = match instruction.flow_control() {
                FlowControl::Next => prologue.run(&instruction, &mut factory),
                FlowControl::Call | FlowControl::IndirectCall
                    if self.memcpy.contains_key(&target) =>
                {
                    prologue.call_memcpy()
                }
                _ => None,
            };
            if followed.is_none() {
                break;
            }
            prologue.end = instruction.next_ip();
        }
        Some(prologue)
    }
}

/// The state after the instructions that could be followed.
pub(in crate::symbols) struct Prologue {
    /// The address of the first that was not.
    pub(in crate::symbols) end: u64,
    /// By their widest forms.
    registers: FxHashMap<Register, Content>,
    /// The bytes that have been written: what each first held, and what it holds now.
    written: BTreeMap<Address, [Origin; 2]>,
    /// After the first such store the frame is complete, so whatever moves the stack pointer then belongs
    /// to the function's body.
    has_stored_argument: bool,
}

impl Prologue {
    fn at_entry() -> Self {
        let mut registers = FxHashMap::default();
        for (index, register) in (0..).zip(SAVED_REGISTERS) {
            let bytes = (0..8).map(|number| Origin::Register(index, number));
            registers.insert(register, Content::Bytes(bytes.collect()));
        }
        registers.insert(Register::RSP, Content::Address(Address(Base::Entry(STACK_POINTER), 0)));
        for number in 0..8 {
            let floats = Content::Bytes(vec![Origin::FloatRegister; 64]);
            registers.insert(Register::ZMM0 + number, floats);
        }
        Self { end: 0, registers, written: BTreeMap::new(), has_stored_argument: false }
    }

    /// These two take a register's index in `pt_regs`. This gives what it now holds, if that is an address.
    pub(in crate::symbols) fn address_in(&self, register: u16) -> Option<Address> {
        self.content(register_at(register)).address()
    }

    pub(in crate::symbols) fn origins_in(&self, register: u16) -> Vec<Origin> {
        self.content(register_at(register)).bytes(8)
    }

    /// Where the byte came from that was first stored here, or that the caller has left here.
    pub(in crate::symbols) fn first_origin(&self, address: Address) -> Origin {
        match self.written.get(&address) {
            Some([first, _]) if address.is_in_own_frame() => *first,
            Some([first, _]) if is_stored_at_home(address, *first) => *first,
            _ => Self::unwritten(address),
        }
    }

    fn unwritten(address: Address) -> Origin {
        match address {
            Address(Base::Entry(register), offset) if !address.is_in_own_frame() => {
                Origin::Memory(register, offset)
            }
            _ => Origin::Unknown,
        }
    }

    fn content(&self, register: Register) -> Content {
        let whole = self.registers.get(&register.full_register()).cloned();
        match whole.unwrap_or(Content::UNKNOWN) {
            _ if (Register::AH..=Register::BH).contains(&register) => Content::UNKNOWN,
            Content::Bytes(bytes) => {
                Content::Bytes(bytes.into_iter().take(register.size()).collect())
            }
            Content::Address(_) if register.size() < 8 => Content::UNKNOWN,
            content => content,
        }
    }

    fn set(&mut self, register: Register, content: Content) {
        let is_high_byte = (Register::AH..=Register::BH).contains(&register);
        let content = if is_high_byte { Content::UNKNOWN } else { content };
        self.registers.insert(register.full_register(), content);
    }

    fn address_of(&self, instruction: &Instruction) -> Option<Address> {
        let is_plain = instruction.memory_index() == Register::None
            && instruction.segment_prefix() == Register::None;
        let base = self.content(instruction.memory_base()).address().filter(|_| is_plain)?;
        Some(base.plus(instruction.memory_displacement64().cast_signed()))
    }

    fn load(&self, address: Address, count: u64) -> Vec<Origin> {
        let byte = |at: Address| self.written.get(&at).map_or(Self::unwritten(at), |[_, now]| *now);
        (0..count).map(|offset| byte(address.plus(offset.cast_signed()))).collect()
    }

    fn store(&mut self, address: Address, bytes: Vec<Origin>) {
        for (offset, origin) in (0..).zip(bytes) {
            self.written.entry(address.plus(offset)).or_insert([origin; 2])[1] = origin;
        }
    }

    fn source(&self, instruction: &Instruction, operand: u32) -> Content {
        match instruction.op_kind(operand) {
            OpKind::Register => self.content(instruction.op_register(operand)),
            OpKind::Memory => self.address_of(instruction).map_or(Content::UNKNOWN, |address| {
                Content::Bytes(self.load(address, instruction.memory_size().size() as u64))
            }),
            _ => instruction.try_immediate(operand).map_or(Content::UNKNOWN, Content::Constant),
        }
    }

    /// `None` ends the prologue, here and below.
    fn run(
        &mut self,
        instruction: &Instruction,
        factory: &mut InstructionInfoFactory,
    ) -> Option<()> {
        use Mnemonic::*;
        let to = instruction.op0_register();
        if to.full_register() == Register::RSP && instruction.mnemonic() != Cmp {
            return self.move_stack_pointer(instruction);
        }
        match instruction.mnemonic() {
            Push => self.push(instruction)?,
            Mov | Movzx | Movsx | Movsxd | Movaps | Movapd | Movups | Movupd | Movdqa | Movdqu
            | Vmovaps | Vmovapd | Vmovups | Vmovupd | Vmovdqa | Vmovdqu => {
                self.copy(instruction, usize::MAX)?
            }
            Movd | Vmovd | Movss | Vmovss if instruction.op_count() == 2 => {
                self.copy(instruction, 4)?
            }
            Movq | Vmovq | Movlpd | Movlps | Vmovsd | Movsd
                if instruction.op_count() == 2 && !instruction.is_string_instruction() =>
            {
                self.copy(instruction, 8)?
            }
            Lea => {
                let address = self.address_of(instruction).filter(|_| to.size() == 8);
                self.set(to, address.map_or(Content::UNKNOWN, Content::Address));
            }
            // LLVM clears the other bits of a `bool`.
            And if to != Register::None && matches!(instruction.try_immediate(1), Ok(1)) => {
                self.set(to, Content::Bytes(self.content(to).bytes(1)));
            }
            Shr if to != Register::None
                && let Ok(bits @ (8 | 16 | 24 | 32 | 40 | 48 | 56)) =
                    instruction.try_immediate(1) =>
            {
                let bytes = self.content(to).bytes(to.size()).into_iter().skip(bits as usize / 8);
                self.set(to, Content::Bytes(bytes.collect()));
            }
            _ => self.spoil(instruction, factory)?,
        }
        Some(())
    }

    fn move_stack_pointer(&mut self, instruction: &Instruction) -> Option<()> {
        let now = self.content(Register::RSP).address().filter(|_| !self.has_stored_argument)?;
        let amount = instruction.try_immediate(1).ok()?.cast_signed();
        let moved = match instruction.mnemonic() {
            Mnemonic::Sub if amount > 0 => now.plus(-amount),
            Mnemonic::Add if amount < 0 => now.plus(amount),
            Mnemonic::And if now.0 != Base::Aligned => Address(Base::Aligned, 0),
            _ => return None,
        };
        self.set(Register::RSP, Content::Address(moved));
        Some(())
    }

    /// A prologue pushes only registers that it has not changed, and none with an argument.
    fn push(&mut self, instruction: &Instruction) -> Option<()> {
        let register = instruction.op0_register();
        let own = whole_register(&self.content(register).bytes(8))?;
        let is_saved = (register == Register::RAX || KEPT_BY_CALLS.contains(&register))
            && SAVED_REGISTERS[usize::from(own)] == register;
        let top = self
            .content(Register::RSP)
            .address()
            .filter(|_| is_saved && !self.has_stored_argument)?;
        self.set(Register::RSP, Content::Address(top.plus(-8)));
        Some(())
    }

    fn copy(&mut self, instruction: &Instruction, most_bytes: usize) -> Option<()> {
        let content = match self.source(instruction, 1) {
            Content::Bytes(bytes) => Content::Bytes(bytes.into_iter().take(most_bytes).collect()),
            content => content,
        };
        if instruction.op0_kind() == OpKind::Register {
            self.set(instruction.op0_register(), content);
            return Some(());
        }
        // A store to an unknown place could change anything.
        let address = self.address_of(instruction)?;
        let bytes = content.bytes(instruction.memory_size().size());
        // Before its last step, a large frame is touched with a constant.
        if matches!(content, Content::Constant(_)) && !self.has_stored_argument {
            return Some(());
        }
        self.has_stored_argument = true;
        self.store(address, bytes);
        Some(())
    }

    /// For any other instruction: whatever it writes is unknown.
    fn spoil(
        &mut self,
        instruction: &Instruction,
        factory: &mut InstructionInfoFactory,
    ) -> Option<()> {
        let info = factory.info(instruction);
        let is_written =
            |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
        if instruction.is_invalid()
            || instruction.is_stack_instruction()
            || instruction.is_string_instruction()
        {
            return None;
        }
        if info.used_memory().iter().any(|memory| is_written(memory.access())) {
            let bytes = vec![Origin::Unknown; instruction.memory_size().size()];
            self.store(self.address_of(instruction)?, bytes);
        }
        for used in info.used_registers().iter().filter(|used| is_written(used.access())) {
            self.set(used.register(), Content::UNKNOWN);
        }
        Some(())
    }

    fn call_memcpy(&mut self) -> Option<()> {
        use Register::{RDI, RDX, RSI, RSP};
        let Content::Constant(count @ ..=MAX_COPIED_BYTES) = self.content(RDX) else { return None };
        let (to, from) = (self.content(RDI).address()?, self.content(RSI).address()?);
        self.store(to, self.load(from, count));
        self.has_stored_argument = true;
        self.registers.retain(|register, _| *register == RSP || KEPT_BY_CALLS.contains(register));
        Some(())
    }
}
