//! Tells from x86 code how much of its frame a compiled method has at an instruction.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::symbols::names::languages::memory::Memory;

const RETURN_ADDRESS_BYTES: u64 = 8;

/// Whether a call ends just before this address: a direct one, or one through a register.
pub(super) fn follows_call(address: u64, memory: &Memory) -> bool {
    let before = memory.bytes(address.wrapping_sub(5), 5);
    matches!(before.as_deref(), Some([0xe8, ..] | [.., 0xff, 0xd0..=0xd7]))
}

/// The size of the frame once this start of a method has run.
pub(super) fn bytes_after_prologue(code: Range<u64>, memory: &Memory) -> Option<u64> {
    const MAX_PROLOGUE_BYTES: u64 = 1024;
    let growth_bytes = |instruction: Instruction| match instruction.mnemonic() {
        Mnemonic::Push => 8,
        Mnemonic::Sub
            if instruction.op0_register() == Register::RSP
                && matches!(
                    instruction.op1_kind(),
                    OpKind::Immediate8to64 | OpKind::Immediate32to64
                ) =>
        {
            u64::from(instruction.immediate(1) as u32)
        }
        _ => 0,
    };
    // The check of the receiver's class comes before the entry, and has no frame.
    let length =
        Some(code.end.saturating_sub(code.start)).filter(|it| *it <= MAX_PROLOGUE_BYTES)?;
    let bytes = memory.bytes(code.start, length)?;
    let instructions = Decoder::new(64, &bytes, DecoderOptions::NONE).into_iter();
    Some(RETURN_ADDRESS_BYTES + instructions.map(growth_bytes).sum::<u64>())
}

/// The size of the frame, if the method has begun to give it up. It ends with `pop rbp`, a comparison of the
/// stack pointer with a field of the thread, a `ja` to a safepoint, and `ret`.
pub(super) fn bytes_in_epilogue(address: u64, memory: &Memory) -> Option<u64> {
    const BEFORE_BYTES: u64 = 7;
    let code = memory.bytes(address.checked_sub(BEFORE_BYTES)?, BEFORE_BYTES + 3)?;
    match code.split_at(BEFORE_BYTES as usize) {
        (_, [0x5d, ..]) => Some(RETURN_ADDRESS_BYTES + 8),
        (_, [0xc3, ..] | [0x49, 0x3b, 0x67 | 0xa7])
        | ([0x49, 0x3b, 0xa7, ..] | [.., 0x49, 0x3b, 0x67, _], [0x0f, 0x87, _]) => {
            Some(RETURN_ADDRESS_BYTES)
        }
        _ => None,
    }
}
