//! Has each reader take any bytes for a runtime's memory, which must neither panic nor go on without end.
//!
//! The bytes are repeated all over the address space, so that every pointer leads somewhere.

use std::sync::Arc;

use datool_common::StackRecord;
use zerocopy::{FromBytes as _, FromZeros as _};

use super::{
    Reader, Step,
    cpython::{Build, CPython},
    hotspot::{Describes, HotSpot},
    memory::Memory,
    v8::{Layout, V8},
};
use crate::symbols::{
    elf::Registers,
    names::{
        cursor::Cursor,
        raw_stack::{HeapFrames, Occasion, RawStack},
        space::Space,
    },
};

const START: u64 = 0x1_0000;

fn memory_of(bytes: &[u8]) -> Memory {
    let bytes = Vec::from(bytes);
    Memory::new(Box::new(move |buffer, address| {
        let offset = address.wrapping_sub(START).checked_rem(bytes.len() as u64).unwrap_or(0);
        let from = bytes[offset as usize..].iter().chain(bytes.iter().cycle());
        Ok(buffer.iter_mut().zip(from).map(|(to, from)| *to = *from).count())
    }))
}

fn stack_in(memory: &Memory) -> RawStack {
    let bytes = memory.bytes(START, size_of::<StackRecord>() as u64).unwrap_or_default();
    let record = StackRecord::read_from_bytes(&bytes).unwrap_or(StackRecord::new_zeroed());
    let (record, heap) = (Box::new(record), HeapFrames::default());
    RawStack { occasion: Occasion::Sample, record, copy: Vec::new(), heap }
}

/// Takes a few steps from each of the first words.
fn unwind(reader: &mut dyn Reader, memory: &Memory) {
    let (stack, space) = (stack_in(memory), Space::default());
    let word = |index: u64| memory.word(START + 8 * index).unwrap_or(0);
    for start in 0..8 {
        let registers = Registers::new((start + 1..).map(word));
        let mut cursor = Cursor { ip: word(start), registers, is_exact: start % 2 == 0 };
        for _ in 0..4 {
            let read = |address| memory.word(address);
            let step =
                Step { cursor: &cursor, code: None, space: &space, stack: &stack, read: &read };
            let Some(Ok(caller)) = reader.step(&step, memory, &mut Vec::new()) else { break };
            cursor = caller;
        }
    }
    reader.thread_name(&stack, memory);
}

/// Gives each field of a runtime a small offset of its own.
fn made_up_offset(name: &str) -> u64 {
    8 * u64::from(crc32fast::hash(name.as_bytes()) % 32)
}

struct MadeUp;

impl Describes for MadeUp {
    fn offset(&self, names: &str) -> Option<u64> {
        Some(8 + made_up_offset(names))
    }

    fn address(&self, names: &str) -> Option<u64> {
        Some(START + made_up_offset(names))
    }
}

pub(crate) fn cpython(bytes: &[u8]) {
    let memory = memory_of(bytes);
    for build in (9..=12).filter_map(|minor| Build::made_up(minor, START, START)) {
        let mut reader = CPython::new(Arc::new(build), 0);
        let heap = reader.walk(&stack_in(&memory), &memory).unwrap_or_default();
        reader.groups(&heap, &memory);
    }
}

pub(crate) fn hotspot(bytes: &[u8]) {
    let memory = memory_of(bytes);
    for mut reader in
        [17, 25].into_iter().filter_map(|it| HotSpot::described_by(Box::new(MadeUp), it, &memory))
    {
        unwind(&mut reader, &memory);
    }
}

pub(crate) fn v8(bytes: &[u8]) {
    let memory = memory_of(bytes);
    let described = |name: &str| match name {
        "SmiShiftSize" => Some(31),
        _ => Some(made_up_offset(name) / if name.starts_with("class_") { 1 } else { 32 }),
    };
    for layout in
        [[10, 2], [13, 6]].into_iter().filter_map(|it| Layout::new(it, &described, vec![2; 768]))
    {
        unwind(&mut V8::new(Arc::new(layout)), &memory);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::analysis::tests::seeded;

    /// Mostly words that pass for pointers, references and small numbers, so that the walks get somewhere.
    fn memories() -> impl Strategy<Value = Vec<u8>> {
        let word = prop_oneof![
            6 => (0..64_u64).prop_map(|index| START + 8 * index),
            4 => (0..64_u64).prop_map(|index| START + 8 * index + 1),
            2 => 0..16_u64,
            1 => (0..16_u64).prop_map(|number| number << 32),
            1 => prop_oneof![Just(u64::MAX), Just((1 << 56) - 8), any::<u64>()],
        ];
        prop::collection::vec(word, 0..64)
            .prop_map(|words| words.into_iter().flat_map(u64::to_le_bytes).collect())
    }

    proptest! {
        #![proptest_config(seeded(100))]

        #[test]
        fn no_memory_panics(bytes in memories()) {
            cpython(&bytes);
            hotspot(&bytes);
            v8(&bytes);
        }
    }
}
