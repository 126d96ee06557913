//! Says what is at an address in the code that V8 has compiled.

use std::sync::Arc;

use super::{
    exits::{self, Exit},
    functions::Functions,
    heap::{ARRAY_LENGTH, Object},
    layout::{Layout, MaglevLayout},
    positions::{self, Position},
};
use crate::symbols::names::languages::{
    frame::{MAX_TABLE_BYTES, SourceFrame},
    memo::{Memo, Witnesses},
    memory::Memory,
};

/// V8 keeps its code in pages of this size, each aligned to it.
const PAGE_BYTES: u64 = 256 << 10;
const REGULAR_EXPRESSION_KIND: u64 = 3;
const MAX_INLINED: usize = 128;

/// From Node 20 on, the instructions and their description point to each other.
const INSTRUCTIONS_CODE: u64 = 8;
const CODE_INSTRUCTIONS: u64 = 32;
const CODE_START: u64 = 40;
/// In Node 18 the instructions follow their description.
const CODE_HEADER_BYTES: u64 = 128;

pub(super) enum Place {
    /// It was translated from its bytecode, one instruction at a time.
    Baseline {
        bytecode: Object,
        offset: Option<u32>,
    },
    /// The frames are innermost first, and the last is that of `shared`.
    Optimised {
        shared: Object,
        frames: Vec<SourceFrame>,
    },
    RegularExpression,
    /// No code that V8 has described.
    Unknown,
}

/// The places of one process.
pub(super) struct Places {
    layout: Arc<Layout>,
    /// The reference to the map of all objects that hold instructions, once one has been met.
    instructions_map: Option<u64>,
    known: Memo<Place>,
}

impl Places {
    pub(super) fn new(layout: Arc<Layout>) -> Self {
        Self { layout, instructions_map: None, known: Memo::default() }
    }

    /// `address` is inside an instruction, so not a return address.
    pub(super) fn at(
        &mut self,
        address: u64,
        functions: &mut Functions,
        memory: &Memory,
    ) -> Arc<Place> {
        if let Some(known) = self.known.get(address, memory) {
            return known;
        }
        let mut read = || {
            let instructions = self.object_around(address, memory)?;
            let (code, start) = self.description_of(instructions, memory)?;
            let place = self.read([instructions, code], start, address, functions, memory)?;
            let identity = [instructions.0, code.0 + self.layout.code_data, address];
            Some((place, Witnesses::at(&identity, memory)?))
        };
        let (place, witnesses) = read().unwrap_or((Place::Unknown, Witnesses::NEVER_AGREE));
        let bytes = match &place {
            Place::Optimised { frames, .. } => size_of_val(&frames[..]),
            _ => 0,
        };
        self.known.keep(address, (place, bytes), witnesses, memory)
    }

    /// Nothing leads from an address to its object, but each object begins with a reference to its map.
    fn object_around(&mut self, address: u64, memory: &Memory) -> Option<Object> {
        /// The objects are aligned to this at least.
        const ALIGNMENT: u64 = 16;
        const PIECE_BYTES: u64 = 4096;
        let page = address - address % PAGE_BYTES;
        for piece in
            (0..=(address - page) / PIECE_BYTES).rev().map(|index| page + index * PIECE_BYTES)
        {
            let bytes = memory.bytes(piece, PIECE_BYTES.min(address - piece))?;
            for (index, slot) in
                bytes.as_chunks::<{ ALIGNMENT as usize }>().0.iter().enumerate().rev()
            {
                let word = u64::from_le_bytes(*slot.first_chunk()?);
                let object = Object(piece + index as u64 * ALIGNMENT);
                let is_header = match self.instructions_map {
                    Some(map) => word == map,
                    None => {
                        Object::of(word).is_some() && self.description_of(object, memory).is_some()
                    }
                };
                if is_header {
                    self.instructions_map = Some(word);
                    return Some(object);
                }
            }
        }
        None
    }

    /// The object that describes these instructions, and where they start.
    fn description_of(&self, instructions: Object, memory: &Memory) -> Option<(Object, u64)> {
        let types = &self.layout.types;
        // Bytes of code can look like a reference, but hardly like one to a map, whose own map is its own map.
        let map_of_maps = instructions.field(0, memory)?.field(0, memory)?;
        if map_of_maps.field(0, memory)? != map_of_maps
            || !instructions.is(types.instructions, memory)
        {
            return None;
        }
        if types.instructions == types.code {
            return Some((instructions, instructions.0 + CODE_HEADER_BYTES));
        }
        let code = instructions.field(INSTRUCTIONS_CODE, memory)?;
        let start = memory.pointer(code.0 + CODE_START)?;
        (code.field(CODE_INSTRUCTIONS, memory)? == instructions).then_some((code, start))
    }

    fn read(
        &self,
        [instructions, code]: [Object; 2],
        start: u64,
        address: u64,
        functions: &mut Functions,
        memory: &Memory,
    ) -> Option<Place> {
        let (layout, offset) = (&*self.layout, address.checked_sub(start)?);
        let kind = memory.number(code.0 + layout.code_flags, 1)? & 15;
        if kind < layout.baseline_kind {
            return (kind == REGULAR_EXPRESSION_KIND).then_some(Place::RegularExpression);
        }
        let data = code.field(layout.code_data, memory)?;
        let table = code.field(layout.code_positions, memory)?.bytes(memory)?;
        if kind == layout.baseline_kind {
            let length = u64::try_from(data.integer(ARRAY_LENGTH, memory)?).ok()?;
            let bytecode =
                memory.bytes(data.0 + layout.bytecode_start, length.min(MAX_TABLE_BYTES))?;
            let offset =
                positions::bytecode_offset(&table, offset, &bytecode, &layout.bytecode_sizes);
            return Some(Place::Baseline { bytecode: data, offset });
        }
        if let Some(maglev) = layout.maglev.as_ref().filter(|_| kind == layout.baseline_kind + 1) {
            let length = memory.number(code.0 + layout.code_flags + 4, 4)?;
            let exits = exits::around(offset, (instructions, start, length), maglev, memory);
            return self.between_exits(data, exits, maglev, functions, memory);
        }
        let before =
            positions::entries(&table).take_while(|(start, _)| *start <= offset.cast_signed());
        let calls = self.calls_at(data, before.last().map(|(_, position)| position), memory)?;
        let frames =
            calls.iter().map(|(shared, place)| functions.frame_at(*shared, *place, memory));
        Some(Place::Optimised { shared: calls.last()?.0, frames: frames.collect::<Option<_>>()? })
    }

    /// Only the functions that both exits are in are sure to run between them. They get the lines of the second.
    fn between_exits(
        &self,
        data: Object,
        exits: Option<[Exit; 2]>,
        maglev: &MaglevLayout,
        functions: &mut Functions,
        memory: &Memory,
    ) -> Option<Place> {
        let [last, next] = exits.map_or([None; 2], |exits| exits.map(Some));
        let [earlier, calls] =
            [last, next].map(|exit| self.calls_at(data, exit.map(|it| it.place), memory));
        let (earlier, calls) = (earlier?, calls?);
        let both = calls.iter().rev().zip(earlier.iter().rev());
        let common = both.take_while(|(call, earlier)| call.0 == earlier.0).count();
        let mut frames = Vec::new();
        for (depth, &(shared, place)) in calls.iter().enumerate().skip(calls.len() - common) {
            let is_stale = maglev.end_of_loop.zip(place).is_some_and(|instruction| {
                functions.has_instruction(shared, instruction, memory) != Some(false)
            });
            frames.push(if is_stale {
                let exit = next.filter(|_| depth == 0);
                let offset = exit.and_then(|exit| self.bytecode_offset(data, exit, memory));
                functions.at(shared, memory)?.frame(offset)
            } else {
                functions.frame_at(shared, place, memory)?
            });
        }
        Some(Place::Optimised { shared: calls.last()?.0, frames })
    }

    /// Where the innermost function goes on after the exit.
    fn bytecode_offset(&self, data: Object, exit: Exit, memory: &Memory) -> Option<u32> {
        /// The entries begin this far after the inlined calls. Each has three elements, of which this is the first.
        const FIRST_ENTRY: u64 = 4;
        let entry =
            self.layout.data_inlinings + FIRST_ENTRY + 3 * u64::try_from(exit.number).ok()?;
        u32::try_from(data.integer_element(entry, memory)?).ok()
    }

    /// The functions that run at this place, each with its own place. The last is the one that was compiled.
    fn calls_at(
        &self,
        data: Object,
        mut position: Option<Position>,
        memory: &Memory,
    ) -> Option<Vec<(Object, Option<Position>)>> {
        /// An inlined call has its own position, and then the index of its function among the literals.
        const INLINING_BYTES: usize = 16;
        /// Newer versions reach the function through a wrapper.
        const WRAPPED: u64 = 8;
        let layout = &*self.layout;
        let shared = data.element(layout.data_shared, memory)?;
        let is_wrapped = !shared.is(layout.types.shared, memory);
        let shared = if is_wrapped { shared.field(WRAPPED, memory)? } else { shared };
        let (mut calls, mut inlinings) = (Vec::new(), Vec::new());
        while let Some(inlining) = position.and_then(Position::inlining) {
            if calls.len() == MAX_INLINED {
                return None;
            }
            if calls.is_empty() {
                inlinings = data.element(layout.data_inlinings, memory)?.bytes(memory)?;
            }
            let (call, rest) = inlinings.get(inlining * INLINING_BYTES..)?.split_first_chunk()?;
            // A function that is inlined into itself is not among the literals.
            let callee = match u64::try_from(i32::from_le_bytes(*rest.first_chunk()?)) {
                Ok(index) => data.element(layout.data_literals, memory)?.element(index, memory)?,
                Err(_) => shared,
            };
            calls.push((callee, position));
            position = Some(Position(u64::from_le_bytes(*call)));
        }
        calls.push((shared, position));
        Some(calls)
    }
}
