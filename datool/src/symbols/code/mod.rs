//! Disassembles functions to find where probes can go.
//!
//! A breakpoint inside an instruction, or in data, corrupts the target. So whatever cannot be
//! decoded with confidence gives a reason instead of an address.

mod aarch64;
pub(super) mod arguments;
mod body;
mod call_graph;
mod constant_call;
mod copies;
pub(super) mod detours;
mod exits;
mod handlers;
mod loops;
mod placement;
mod pointers;
pub(super) mod prologue;
mod readers;
mod references;
mod remapping;
mod x86;

use std::ops::Range;

pub(super) use self::{
    body::Body,
    call_graph::CallGraph,
    copies::CopiedCode,
    exits::{Destination, Exit, When},
    handlers::Unwinding,
    loops::called_in_loops,
    remapping::Remapping,
};
use super::elf::{Arch, Elf, address_range};

/// Why something cannot be probed, as a clause about the function: "it ...".
pub(crate) type Refusal = &'static str;

#[derive(Clone, Copy, Debug)]
struct Instruction {
    address: u64,
    length: u8,
    flow: Flow,
    handling: Handling,
    effect: Effect,
    /// A bit for each register of `pt_regs` that it changes. All are set where no entry probe can move past it.
    written: u32,
    /// An address that it computes or reads, other than a branch's target.
    reference: Option<u64>,
    return_address_use: ReturnAddressUse,
}

impl Instruction {
    fn end(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flow {
    Next,
    /// Does nothing; fills the space between functions.
    Padding,
    /// With its target, if that is direct.
    Call(Option<u64>),
    Return,
    Jump(u64),
    /// A conditional jump. The condition is `None` if the flags alone do not decide it.
    Branch(u64, Option<Condition>),
    /// Through the register with this index in `pt_regs`.
    JumpRegister(u16),
    /// Through a function pointer in memory.
    JumpPointer,
    /// Through an entry of a table, whose address is known or not.
    JumpTable(Option<u64>),
    /// Indirect, and marked by the compiler as a `switch`.
    JumpSwitch,
    Trap,
}

/// What the kernel does with a uprobe on this instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Handling {
    Emulated,
    /// Copied and single-stepped, which costs a second trap.
    Stepped,
    /// Rejected, or worse: mistaken for another instruction.
    Unsafe,
}

/// What matters about an instruction when an entry probe is moved past it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Effect {
    /// The instruction only shows a target of indirect branches, or a place that a tracer may patch.
    Nothing,
    Registers,
    /// It may fault, and a fault takes time.
    Memory,
    /// It moves the stack pointer, enters the kernel or takes long.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ReturnAddressUse {
    None,
    Certain,
    /// If this DWARF register plus this offset is the return address's slot.
    IfSlot(u16, i64),
}

/// The test of a conditional jump: the architecture's own four-bit code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Condition {
    arch: Arch,
    code: u8,
}

impl Condition {
    pub(crate) fn holds(self, flags: u64) -> bool {
        match self.arch {
            Arch::X86_64 => x86::condition_holds(self.code, flags),
            Arch::Aarch64 => aarch64::condition_holds(self.code, flags),
        }
    }
}

fn decode(elf: &Elf, addresses: Range<u64>) -> Result<Vec<Instruction>, Refusal> {
    let bytes = elf.read(addresses.clone()).filter(|_| elf.is_code(addresses.start));
    let bytes = bytes.ok_or("its code is not in the file")?;
    let decoded = match elf.arch {
        Arch::X86_64 => x86::decode(&bytes, addresses.start).map(|mut instructions| {
            see_through_thunks(elf, &bytes, &addresses, &mut instructions);
            instructions
        }),
        Arch::Aarch64 => aarch64::decode(&bytes, addresses.start),
    };
    decoded.ok_or("it has bytes that are not instructions")
}

/// Against Spectre, compilers replace each `ret` and each indirect jump with a thunk, or with a jump
/// to one. That first instruction stands for the one that was replaced.
fn see_through_thunks(elf: &Elf, bytes: &[u8], own: &Range<u64>, instructions: &mut [Instruction]) {
    let mut thunk = 0..0;
    for instruction in instructions {
        let address = instruction.address;
        match instruction.flow {
            _ if thunk.contains(&address) => instruction.flow = Flow::Trap,
            Flow::Call(Some(_)) => {
                if let Some((flow, length)) = x86::thunk(&bytes[(address - own.start) as usize..]) {
                    (instruction.flow, thunk) = (flow, address_range(address, length));
                }
            }
            Flow::Jump(target) if !own.contains(&target) => {
                let there =
                    elf.file_offset(target).and_then(|at| elf.read_file(at, x86::THUNK_BYTES));
                if let Some((flow, _)) = there.and_then(|bytes| x86::thunk(&bytes)) {
                    instruction.flow = flow;
                }
            }
            _ => {}
        }
    }
}

/// The functions that an indirect function's selector can pick. All are probed, so whichever a
/// process has chosen is among them.
pub(super) fn implementations(elf: &Elf, selector: u64) -> Result<Vec<u64>, Refusal> {
    const UNKNOWN: Refusal =
        "it is an indirect function that may run in the vDSO or another module";
    let instructions = decode(elf, elf.extent_of(selector).ok_or(UNKNOWN)?)?;
    let references = || instructions.iter().filter_map(|instruction| instruction.reference);
    let names_vdso = |address| {
        elf.read(address_range(address, 7))
            .is_some_and(|text| text == b"__vdso_" || text == b"__kerne")
    };
    let mut found: Vec<u64> = references()
        .filter(|address| elf.extent_of(*address).is_some_and(|extent| extent.start == *address))
        .collect();
    found.sort_unstable();
    found.dedup();
    if found.is_empty() || references().any(names_vdso) { Err(UNKNOWN) } else { Ok(found) }
}

/// Where a function that switches stacks hands over to the other stack.
pub(super) fn hand_overs(elf: &Elf, address: u64) -> Vec<u64> {
    let instructions = elf.extent_of(address).and_then(|extent| decode(elf, extent).ok());
    let hands_over = |instruction: &Instruction| {
        matches!(instruction.flow, Flow::Return | Flow::JumpRegister(_))
            && instruction.handling != Handling::Unsafe
    };
    instructions
        .into_iter()
        .flatten()
        .filter(hands_over)
        .map(|instruction| instruction.address)
        .collect()
}

/// Whether the file may switch stacks in code of its own, as coroutine libraries do. Such assembly
/// often has neither symbols nor unwind tables, so all of the code is swept.
pub(super) fn may_switch_stacks(elf: &Elf) -> bool {
    loads_stack_pointer(elf, elf.text.clone())
}

fn loads_stack_pointer(elf: &Elf, addresses: Range<u64>) -> bool {
    elf.read(addresses).is_none_or(|bytes| match elf.arch {
        Arch::X86_64 => x86::loads_stack_pointer(&bytes),
        Arch::Aarch64 => aarch64::loads_stack_pointer(&bytes),
    })
}

pub(super) fn has_return_address_reader(elf: &Elf) -> bool {
    let starts = elf.frames().starts();
    starts.filter_map(|start| Body::decode(elf, start).ok()).any(|body| body.reads_return_address())
}
