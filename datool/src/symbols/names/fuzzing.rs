//! What a target writes for its stacks to be named, as functions of bytes that must never panic.

pub(crate) use super::languages::fuzzing::{cpython, hotspot, v8};
use super::perf_map::Names;
use crate::symbols::elf::{Arch, Frames, Registers};

pub(crate) fn dwarf(bytes: &[u8]) {
    crate::symbols::elf::is_f_inlined(bytes);
}

pub(crate) fn perf_map(bytes: &[u8]) {
    let mut names = Names::default();
    drop(names.read(bytes));
    for address in [0, 0x1000, u64::MAX] {
        let _ = names.at(address);
    }
}

/// Takes the bytes as a table of landing pads, and then as an `.eh_frame` section, whose rules it follows
/// at the start of each function.
pub(crate) fn unwind_table(bytes: &[u8]) {
    crate::symbols::elf::landing_pad_offsets(bytes);
    let frames = Frames::new(bytes.into(), 0x1000, Arch::X86_64);
    let registers = Registers::new([0, 8, u64::MAX, 1 << 63].into_iter().cycle());
    for address in frames.starts().flat_map(|start| [start, start.wrapping_add(11)]).take(100) {
        if let Some(rules) = frames.rules_at(address) {
            let _ = rules.apply(frames.bytes(), (address, &registers), &|at| Some(!at));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index};

    use super::*;
    use crate::analysis::tests::seeded;

    /// One function at 0x2000 with these instructions, after the usual ones of x86-64.
    fn table(instructions: &[u8]) -> Vec<u8> {
        let entry = |body: Vec<u8>| [&(body.len() as u32).to_le_bytes()[..], &body].concat();
        let common = entry(vec![0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1]);
        let back = (common.len() as u32 + 4).to_le_bytes();
        let extent = [0x2000_u64, 0x100].map(u64::to_le_bytes).concat();
        [common, entry([&back[..], &extent, instructions].concat())].concat()
    }

    /// The return address, where each word of the stack is its address plus 0x100.
    fn return_address(instructions: &[u8]) -> Option<u64> {
        let frames = Frames::new(table(instructions), 0x1000, Arch::X86_64);
        let registers = Registers::new((0..16).map(|number| number << 16));
        let read = |address: u64| address.checked_add(0x100);
        Some(frames.rules_at(0x2000)?.apply(frames.bytes(), (0x2000, &registers), &read)?.0)
    }

    #[test]
    fn a_frame_can_be_found_through_any_register_and_through_memory() {
        let (from_rbx, through_memory) = ([0x0c, 3, 24], [0x0f, 3, 0x77, 16, 0x06]);
        assert_eq!(return_address(&[]), Some(0x7_0100));
        assert_eq!(return_address(&from_rbx), Some(0x3_0110));
        assert_eq!(return_address(&through_memory), Some(0x7_0208));
    }

    #[test]
    fn an_endless_expression_ends() {
        assert_eq!(return_address(&[0x0f, 3, 0x2f, 0xfd, 0xff]), None);
    }

    proptest! {
        #![proptest_config(seeded(1000))]

        #[test]
        fn no_table_panics(
            instructions in prop::collection::vec(prop_oneof![0..0x18_u8, any::<u8>()], 0..24),
            change: Option<(Index, u8)>,
        ) {
            let mut bytes = table(&instructions);
            change.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
            unwind_table(&bytes);
        }

        #[test]
        fn no_perf_map_panics(text in "([0-9a-fx]{0,18}[ \n]|ffffffffffffffff |\\PC){0,20}") {
            perf_map(text.as_bytes());
        }
    }
}
