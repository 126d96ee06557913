//! Finds places in the source for the code of Maglev, the quicker of V8's two optimisers, which keeps no table of them.
//!
//! The code ends with its exits: one for each check that can fail, and one for each call after which the code may
//! have been given up. Its relocations say where each exit is in the source.

use std::collections::BTreeMap;

use super::{heap::Object, layout::MaglevLayout, positions::Position};
use crate::symbols::names::languages::{frame::MAX_TABLE_BYTES, memory::Memory};

const INSTRUCTIONS_RELOCATIONS: u64 = 16;

#[derive(Clone, Copy)]
pub(super) struct Exit {
    pub(super) place: Position,
    /// Among the entries in the code's data.
    pub(super) number: i32,
}

/// By their offsets in the code. A damaged table gives none.
fn exits(relocations: &[u8], first_exit_mode: u8) -> Option<BTreeMap<u64, Exit>> {
    /// Any other tag has a short step in the rest of its byte.
    const LONG_TAG: u8 = 3;
    // The table is written backwards.
    let mut bytes = relocations.iter().rev().copied();
    let (mut exits, mut offset, mut character, mut inlining) = (BTreeMap::new(), 0_u64, 0, 0);
    let integer = |bytes: &mut dyn Iterator<Item = u8>| {
        Some(i32::from_le_bytes([bytes.next()?, bytes.next()?, bytes.next()?, bytes.next()?]))
    };
    while let Some(byte) = bytes.next() {
        if byte & 3 != LONG_TAG {
            offset += u64::from(byte >> 2);
            continue;
        }
        // In order: an exit's character, its inlined call, its reason, its number, another number, and last a long step.
        let mode = (byte >> 2).checked_sub(first_exit_mode);
        if mode >= Some(5) {
            for shift in [6, 13, 20, 27] {
                let byte = bytes.next()?;
                offset += u64::from(byte & 0x7f) << shift;
                if byte & 0x80 == 0 {
                    break;
                }
            }
            continue;
        }
        offset += u64::from(bytes.next()?);
        match mode {
            Some(0) => character = integer(&mut bytes)?,
            Some(1) => inlining = integer(&mut bytes)?,
            Some(2) => drop(bytes.next()?),
            Some(3) => {
                let place = Position::new(character, inlining);
                exits.insert(offset, Exit { place, number: integer(&mut bytes)? });
            }
            Some(_) => drop(integer(&mut bytes)?),
            None => {}
        }
    }
    Some(exits)
}

/// The end of each conditional jump, with its target.
fn jumps(code: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    code.array_windows().zip(6_u64..).filter_map(|(bytes, end)| match *bytes {
        [0x0f, 0x80..=0x8f, a, b, c, d] => {
            Some((end, end.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())?))
        }
        _ => None,
    })
}

/// The end of each call that has an exit, with that. `table` is the address of the code's table of safepoints.
fn calls(table: u64, layout: &MaglevLayout, memory: &Memory) -> Option<Vec<(u64, u64)>> {
    const HEADER_BYTES: u64 = 16;
    let count = memory.number(table + layout.safepoint_count, 4)?;
    let shape = memory.number(table + layout.safepoint_count + 4, 4)?;
    let [registers_bytes, offset_bytes, index_bytes] = [1, 4, 7].map(|at| shape >> at & 7);
    if shape & 1 == 0 {
        return Some(Vec::new());
    }
    let entry_bytes = 2 * offset_bytes + index_bytes + 1 + registers_bytes;
    let entries = (0..count.min(MAX_TABLE_BYTES / entry_bytes)).map(|index| {
        let entry = table + HEADER_BYTES + index * entry_bytes;
        // It is one too high, so that zero can stand for none.
        let exit = memory.number(entry + offset_bytes + index_bytes, offset_bytes)?;
        Some((memory.number(entry, offset_bytes)?, exit.wrapping_sub(1)))
    });
    entries.collect()
}

/// The exits of the last check or call before the instruction at `offset`, and of the next. For a call, both are its own.
pub(super) fn around(
    offset: u64,
    (instructions, start, length): (Object, u64, u64),
    layout: &MaglevLayout,
    memory: &Memory,
) -> Option<[Exit; 2]> {
    let relocations = instructions.field(INSTRUCTIONS_RELOCATIONS, memory)?.bytes(memory)?;
    let exits = exits(&relocations, layout.first_exit_mode)?;
    let code = memory.bytes(start, Some(length).filter(|it| *it <= MAX_TABLE_BYTES)?)?;
    let ways_out = jumps(&code).chain(calls(start + length, layout, memory)?);
    let places =
        BTreeMap::from_iter(ways_out.filter_map(|(end, exit)| Some((end, *exits.get(&exit)?))));
    let (end, next) = places.range(offset + 1..).next()?;
    let last = if *end == offset + 1 { next } else { places.range(..=offset).next_back()?.1 };
    Some([*last, *next])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_has_its_character_and_its_inlined_call() {
        let long = |mode: u8| mode << 2 | 3;
        let mut table = [
            &[5 << 2][..],
            &[long(22), 2],
            &[long(17), 3, 44, 1, 0, 0],
            &[long(18), 0, 1, 0, 0, 0],
            &[long(19), 0, 9],
            &[long(20), 0, 7, 0, 0, 0],
        ]
        .concat();
        table.reverse();
        let (offset, Exit { place, number }) = exits(&table, 17).unwrap().pop_first().unwrap();
        assert_eq!(number, 7);
        assert_eq!((offset, place.character(), place.inlining()), (136, Some(300), Some(1)));
    }
}
