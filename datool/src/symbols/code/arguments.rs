//! Whether an x86-64 function makes any use of an argument. The answer is `None` for other code.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess, OpKind,
    Register,
};

use super::x86::SAVED_REGISTERS;
use crate::symbols::elf::{Arch, Elf};

fn instructions(file: &Elf, function: u64) -> Option<Vec<Instruction>> {
    let extent = file.extent_of(function).filter(|_| file.arch == Arch::X86_64)?;
    let bytes = file.read(function..extent.end)?;
    Some(Decoder::with_ip(64, &bytes, function, DecoderOptions::NONE).into_iter().collect())
}

/// Whether it reads these bytes of its caller's stack, or takes their address. They count from the stack
/// pointer at its entry.
pub(in crate::symbols) fn uses_stack(file: &Elf, function: u64, slots: Range<i64>) -> Option<bool> {
    let rows = file.frames().rows_of(function);
    for instruction in instructions(file, function)? {
        let base = match instruction.memory_base() {
            _ if !instruction.op_kinds().any(|kind| kind == OpKind::Memory) => continue,
            Register::RSP => gimli::X86_64::RSP,
            Register::RBP => gimli::X86_64::RBP,
            _ => continue,
        };
        let displacement = instruction.memory_displacement64().cast_signed();
        let offset = rows.offset_from_entry(instruction.ip(), base.0, displacement);
        if offset.is_some_and(|offset| slots.contains(&offset)) {
            return Some(true);
        }
    }
    Some(false)
}

/// Whether it may read what the register with this index in `pt_regs` holds at its entry.
pub(in crate::symbols) fn uses_register(file: &Elf, function: u64, index: u16) -> Option<bool> {
    let register = *SAVED_REGISTERS.get(usize::from(index))?;
    let mut factory = InstructionInfoFactory::new();
    for instruction in instructions(file, function)? {
        let all = factory.info(&instruction).used_registers().iter();
        let mut uses = all.filter(|used| used.register().full_register() == register).peekable();
        if uses.peek().is_some() {
            return Some(uses.any(|used| used.access() != OpAccess::Write));
        }
        match instruction.flow_control() {
            FlowControl::Next => {}
            FlowControl::Return => break,
            // Beyond a branch, and in a callee, anything may happen.
            _ => return Some(true),
        }
    }
    Some(false)
}
