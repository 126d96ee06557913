//! arm64 instructions. All are four bytes long, so only the few that matter are told apart.

use super::{
    Condition, Effect, Flow, Handling, Instruction, ReturnAddressUse, constant_call::ConstantCall,
};
use crate::symbols::elf::Arch;

const NOP: u32 = 0xd503_201f;
/// Strips the signature from the return address, which only code that reads it needs.
const XPACLRI: u32 = 0xd503_20ff;

/// The signed field of `bits` bits that starts at bit `from`.
fn signed(word: u32, from: u32, bits: u32) -> i64 {
    i64::from((word << (32 - from - bits)) as i32 >> (32 - bits))
}

pub(super) fn decode(bytes: &[u8], start: u64) -> Option<Vec<Instruction>> {
    let (words, []) = bytes.as_chunks::<4>() else { return None };
    // An address takes two instructions: `adrp` for the page, then `add` for the rest.
    let mut pages = [None; 32];
    let convert = |(index, word): (usize, &[u8; 4])| {
        let (word, address) = (u32::from_le_bytes(*word), start.wrapping_add(index as u64 * 4));
        let is_move_from_link_register = word & 0xffff_ffe0 == 0xaa1e_03e0;
        Instruction {
            address,
            length: 4,
            flow: flow(word, address),
            handling: handling(word),
            effect: if is_literal_load(word) { Effect::Memory } else { Effect::Other },
            // Only a load is ever skipped.
            written: 1 << (word & 31),
            reference: reference(word, address, &mut pages),
            return_address_use: if word == XPACLRI || is_move_from_link_register {
                ReturnAddressUse::Certain
            } else {
                ReturnAddressUse::None
            },
        }
    };
    start.is_multiple_of(4).then(|| words.iter().enumerate().map(convert).collect())
}

fn flow(word: u32, address: u64) -> Flow {
    let target = |from, bits| address.wrapping_add_signed(signed(word, from, bits) * 4);
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    match word {
        NOP => Flow::Padding,
        // udf, brk and hlt
        _ if is(0xffff_0000, 0) || is(0xffe0_001f, 0xd420_0000) || is(0xffe0_001f, 0xd440_0000) => {
            Flow::Trap
        }
        _ if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        _ if is(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(target(0, 26))),
        _ if is(0xff00_0000, 0x5400_0000) => Flow::Branch(
            target(5, 19),
            Some(Condition { arch: Arch::Aarch64, code: word as u8 & 15 }),
        ),
        // cbz and cbnz, then tbz and tbnz
        _ if is(0x7e00_0000, 0x3400_0000) => Flow::Branch(target(5, 19), None),
        _ if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14), None),
        // ret, blr and br, each with or without pointer authentication
        _ if is(0xffff_f000, 0xd65f_0000) => Flow::Return,
        _ if is(0xfeff_f000, 0xd63f_0000) => Flow::Call(None),
        _ if is(0xfeff_f000, 0xd61f_0000) => Flow::JumpRegister((word >> 5 & 31) as u16),
        _ => Flow::Next,
    }
}

fn handling(word: u32) -> Handling {
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let is_exception = is(0xff00_0000, 0xd400_0000) || is(0xffff_0000, 0);
    let writes_system_register = is(0xfff0_0000, 0xd510_0000) || is(0xfff8_f01f, 0xd500_401f);
    let is_exclusive_access = is(0x3f80_0000, 0x0800_0000);
    let is_authenticated_branch = is(0xfe1f_f800, 0xd61f_0800);
    // Returns, jumps, branches, `adr` and `adrp` are simulated.
    match flow(word, 0) {
        _ if is_exception
            || writes_system_register
            || is_exclusive_access
            || is_literal_load(word)
            || is_authenticated_branch =>
        {
            Handling::Unsafe
        }
        _ if is(0x1f00_0000, 0x1000_0000) => Handling::Emulated,
        Flow::Next | Flow::Padding => Handling::Stepped,
        _ => Handling::Emulated,
    }
}

/// Newer kernels refuse a probe on one. Older ones do the load with no care for faults.
fn is_literal_load(word: u32) -> bool {
    word & 0x3b00_0000 == 0x1800_0000
}

pub(super) fn constant_calls(bytes: &[u8], start: u64, visit: &mut dyn FnMut(ConstantCall)) {
    const MOVZ: u32 = 0x5280_0000;
    const MOVK: u32 = 0x7280_0000;
    let mut arguments: [Option<u64>; 2] = [None; 2];
    for (index, word) in bytes.as_chunks().0.iter().enumerate() {
        let (word, address) = (u32::from_le_bytes(*word), start.wrapping_add(index as u64 * 4));
        match flow(word, address) {
            Flow::Call(Some(target)) | Flow::Jump(target) if arguments != [None; 2] => {
                let arguments = std::mem::take(&mut arguments);
                visit(ConstantCall { address, target, first_argument: None, arguments });
            }
            Flow::Call(_) | Flow::Return => arguments = [None; 2],
            // Nearly every instruction has its destination in the lowest bits.
            Flow::Next if matches!(word & 31, 2 | 3) => {
                let argument = &mut arguments[(word & 1) as usize];
                let part = u64::from(word >> 5 & 0xffff) << (16 * (word >> 21 & 3));
                *argument = match word & 0x7f80_0000 {
                    MOVZ => Some(part),
                    MOVK => argument.map(|rest| rest | part),
                    _ => None,
                };
            }
            _ => {}
        }
    }
}

fn reference(word: u32, address: u64, pages: &mut [Option<u64>; 32]) -> Option<u64> {
    let (destination, source) = (word as usize & 31, word as usize >> 5 & 31);
    let offset = signed(word, 5, 19) << 2 | i64::from(word >> 29 & 3);
    if word & 0x9f00_0000 == 0x9000_0000 {
        pages[destination] = Some((address & !0xfff).wrapping_add_signed(offset << 12));
        None
    } else if word & 0xffc0_0000 == 0x9100_0000 {
        Some(pages[source]?.wrapping_add((word >> 10 & 0xfff).into()))
    } else {
        // `adr` is left out: jump tables use it for their base, inside the function.
        is_literal_load(word).then(|| address.wrapping_add_signed(signed(word, 5, 19) * 4))
    }
}

/// Whether any instruction adds to, or subtracts from, a register other than `sp` or the frame
/// pointer to give `sp`. `mov sp, x1` is such an addition.
pub(super) fn loads_stack_pointer(bytes: &[u8]) -> bool {
    let mut words = bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    words.any(|word| word & 0xbf80_001f == 0x9100_001f && ![29, 31].contains(&(word >> 5 & 31)))
}

pub(super) fn condition_holds(code: u8, flags: u64) -> bool {
    let [negative, zero, carry, overflow] = [31, 30, 29, 28].map(|bit| flags >> bit & 1 != 0);
    let is_at_least = negative == overflow;
    let tests =
        [zero, carry, negative, overflow, carry && !zero, is_at_least, is_at_least && !zero];
    tests.get(usize::from(code >> 1)).is_none_or(|test| *test != (code & 1 != 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literal_loads_are_refused_and_addresses_are_simulated() {
        let (ldr, ldrsw, adr, adrp, add) =
            (0x5800_0040, 0x9800_0040, 0x1000_0040, 0x9000_0000, 0x9100_0400);
        use Handling::*;
        assert_eq!(
            [ldr, ldrsw, adr, adrp, add].map(handling),
            [Unsafe, Unsafe, Emulated, Emulated, Stepped]
        );
    }
}
