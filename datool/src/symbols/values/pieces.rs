//! Evaluates the DWARF expression that says where a parameter's pieces are at its function's entry.

use gimli::{Operation, constants::DW_AT_byte_size};

use super::{
    place::{At, Chain, IN_FLOAT_REGISTER, OPTIMISED_OUT, ValuePlace},
    registers::{self, CALLERS_FRAME_BYTES, IS_X86, Register, STACK_POINTER},
};
use crate::symbols::elf::{DwarfBytes, Entry};

/// No sensible expression has more.
const MAX_OPERATIONS: usize = 1000;

/// What is known of a function and of its parameter.
pub(super) struct AtEntry {
    /// The registers that carry arguments. Any other is only where a parameter will be after the prologue.
    pub(super) arguments: &'static [Register],
    /// Whether its frame's offsets count from the caller's stack pointer.
    pub(super) has_fixed_frame_base: bool,
    /// Whether the caller may pass the parameter's address in its place.
    pub(super) may_be_by_address: bool,
}

/// Some of the bytes of a number. LLVM cuts a struct's members out of its register like this.
struct Part {
    chain: Chain,
    skipped_bytes: u64,
    bytes: u64,
}

impl Part {
    fn whole(chain: Chain) -> Self {
        Self { chain, skipped_bytes: 0, bytes: 8 }
    }

    fn address(self) -> Option<Chain> {
        (self.skipped_bytes == 0 && self.bytes == 8).then_some(self.chain)
    }

    fn shifted(self, bits: u64) -> Option<Self> {
        let by_bytes = bits.is_multiple_of(8).then_some(bits / 8)?;
        let bytes = self.bytes.checked_sub(by_bytes)?;
        Some(Self { skipped_bytes: self.skipped_bytes + by_bytes, bytes, ..self })
    }

    fn cut(self, bytes: u64) -> Self {
        Self { bytes: self.bytes.min(bytes), ..self }
    }

    /// A `bool` has only one bit, and the others of its byte are clear.
    fn masked(self, mask: u64) -> Option<Self> {
        let bits = u64::from(mask.trailing_ones());
        let is_whole_bytes = mask.count_ones() == mask.trailing_ones() && bits.is_multiple_of(8);
        (is_whole_bytes || mask == 1).then(|| self.cut(bits.div_ceil(8)))
    }

    fn into_place(self) -> ValuePlace {
        let at = match self.skipped_bytes {
            0 => At::Number(self.chain),
            bytes => At::Shifted(self.chain, bytes as u8),
        };
        ValuePlace(vec![(0, at), (self.bytes, At::Nowhere(OPTIMISED_OUT))])
    }
}

impl AtEntry {
    /// `None` unless DWARF says something that holds at `address`. The parameter has that many `bytes`.
    pub(super) fn place(
        &self,
        parameter: Entry<'_>,
        address: u64,
        bytes: u64,
    ) -> Option<ValuePlace> {
        let mut reader = parameter.location_at(address)?.operations(parameter.encoding());
        let (mut pieces, mut operations, mut offset_bytes) = (Vec::new(), Vec::new(), 0_u64);
        let mut add = |operations: &[Operation<DwarfBytes>], start: u64, piece_bytes: u64| {
            let nowhere = || ValuePlace::whole(At::Nowhere(OPTIMISED_OUT));
            let ValuePlace(parts) = self.piece(parameter, operations).unwrap_or_else(nowhere);
            let inside = parts.into_iter().filter(|(offset, _)| *offset < piece_bytes);
            pieces.extend(inside.map(|(offset, at)| (start.saturating_add(offset), at)));
        };
        for _ in 0..MAX_OPERATIONS {
            match reader.next().ok()? {
                Some(Operation::Piece { size_in_bits, bit_offset: None }) => {
                    add(&std::mem::take(&mut operations), offset_bytes, size_in_bits / 8);
                    offset_bytes = offset_bytes.checked_add(size_in_bits / 8)?;
                }
                Some(Operation::Piece { .. }) => return None,
                Some(operation) => operations.push(operation),
                None => break,
            }
        }
        add(&operations, offset_bytes, bytes.saturating_sub(offset_bytes));
        let place = ValuePlace(pieces);
        let is_in_one_slot = matches!(&place.0[..], [(_, At::Memory(chain))]
            if chain.register == Some(STACK_POINTER) && chain.loads.is_empty());
        (place.is_known() && !(is_in_one_slot && self.may_be_by_address)).then_some(place)
    }

    fn argument(&self, register: gimli::Register) -> Option<Chain> {
        registers::of_dwarf(register).filter(|it| self.arguments.contains(it)).map(Chain::of)
    }

    /// Its offsets count from the piece's own start.
    fn piece(
        &self,
        parameter: Entry<'_>,
        operations: &[Operation<DwarfBytes>],
    ) -> Option<ValuePlace> {
        let first_float = if IS_X86 { gimli::X86_64::XMM0 } else { gimli::AArch64::V0 }.0;
        match operations {
            [Operation::Register { register }]
                if (first_float..first_float + 16).contains(&register.0) =>
            {
                Some(ValuePlace::whole(At::Nowhere(IN_FLOAT_REGISTER)))
            }
            [Operation::Register { register }] => {
                Some(ValuePlace::whole(At::Number(self.argument(*register)?)))
            }
            [Operation::ImplicitValue { data }] => Some(ValuePlace::of_constant(data)),
            [steps @ .., Operation::StackValue] => {
                Some(self.number(parameter, steps)?.into_place())
            }
            // A constant here would be an address in the file, and not in the process.
            steps => {
                let address = self.number(parameter, steps)?.address()?;
                address.register.is_some().then(|| ValuePlace::whole(At::Memory(address)))
            }
        }
    }

    /// The number that these operations compute.
    fn number(&self, parameter: Entry<'_>, operations: &[Operation<DwarfBytes>]) -> Option<Part> {
        let (first, mut rest) = operations.split_first()?;
        let callers_frame = Chain::of(STACK_POINTER).plus(CALLERS_FRAME_BYTES);
        let mut part = Part::whole(match *first {
            Operation::UnsignedConstant { value } => Chain::constant(value.cast_signed()),
            Operation::SignedConstant { value } => Chain::constant(value),
            Operation::CallFrameCFA => callers_frame,
            Operation::FrameOffset { offset: offset @ 0.. } if self.has_fixed_frame_base => {
                callers_frame.plus(offset)
            }
            // A list's range ends where the stack pointer moves, but a single place holds only after that.
            Operation::RegisterOffset {
                register, offset: offset @ CALLERS_FRAME_BYTES.., ..
            } if registers::of_dwarf(register) == Some(STACK_POINTER) => {
                parameter.first_located_address()?;
                Chain::of(STACK_POINTER).plus(offset)
            }
            Operation::RegisterOffset { register, offset, .. } => {
                self.argument(register)?.plus(offset)
            }
            _ => return None,
        });
        loop {
            (part, rest) = match *rest {
                [] => return Some(part),
                [Operation::UnsignedConstant { value }, Operation::Shr, ..] => {
                    (part.shifted(value)?, &rest[2..])
                }
                [Operation::UnsignedConstant { value }, Operation::And, ..] => {
                    (part.masked(value)?, &rest[2..])
                }
                [Operation::PlusConstant { value }, ..] => {
                    (Part::whole(part.address()?.plus(value.cast_signed())), &rest[1..])
                }
                [Operation::Deref { size: size @ 1..=8, .. }, ..] => {
                    (Part::whole(part.address()?.load(size)).cut(size.into()), &rest[1..])
                }
                // LLVM gives a `bool`'s type of one bit no bytes.
                [Operation::Convert { base_type }, ..] => {
                    let bytes = parameter.sibling(base_type).number(DW_AT_byte_size)?;
                    (part.cut(bytes.max(1)), &rest[1..])
                }
                _ => return None,
            };
        }
    }
}
