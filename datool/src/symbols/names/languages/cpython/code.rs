//! Reads the name, the file and the lines of a code object.

use std::sync::Arc;

use datool_common::HeapFrame;

use super::{
    layout::{BYTES_CONTENT, Layout, OBJECT_LENGTH, OBJECT_TYPE, STRING_STATE},
    lines,
};
use crate::{
    event::{Language, Symbol},
    symbols::names::languages::{
        frame::{self, Lines, MAX_NAME_CHARS, MAX_TABLE_BYTES, SourceFrame},
        memo::{Memo, Witnesses},
        memory::{Memory, as_pointer, wide_text},
    },
};

struct Code {
    function: Arc<Symbol>,
    lines: Lines,
}

/// The code objects of one process.
pub(super) struct CodeObjects {
    layout: Layout,
    /// The address of their type.
    code_type: u64,
    /// By address and fingerprint together.
    known: Memo<Code>,
}

/// Whether the object has references. A freed one has a link of the allocator's in the place of their count.
fn is_alive(object: u64, memory: &Memory) -> bool {
    memory.number(object, 6).is_some_and(|count| (1..=u32::MAX.into()).contains(&count))
}

impl CodeObjects {
    pub(super) fn new(layout: Layout, code_type: u64) -> Self {
        Self { layout, code_type, known: Memo::default() }
    }

    /// `None` if its code object is no longer there.
    pub(super) fn name(&mut self, frame: &HeapFrame, memory: &Memory) -> Option<SourceFrame> {
        let key = frame.function ^ frame.fingerprint.rotate_left(17);
        let code = self.known.get(key, memory).or_else(|| {
            let code = self.read(frame, memory)?;
            let bytes = code.lines.bytes();
            // Code without a name of its own, such as each script's `<module>`, can have the fingerprint of code that
            // has been freed. So it is read again now and then, as is any whose lines could not be read.
            let is_settled = bytes > 0 && !code.function.name.starts_with('<');
            let witnesses = if is_settled { Witnesses::NONE } else { Witnesses::NEVER_AGREE };
            Some(self.known.keep(key, (code, bytes), witnesses, memory))
        })?;
        // A function that has only just been called is before its first instruction.
        let offset = self.offset_bytes(frame).max(0).cast_unsigned();
        Some(SourceFrame { function: Arc::clone(&code.function), line: code.lines.at(offset) })
    }

    fn offset_bytes(&self, frame: &HeapFrame) -> i32 {
        let offset = match self.layout.minor {
            ..=9 => frame.position,
            10 => frame.position.wrapping_mul(2),
            _ => (frame.position)
                .wrapping_sub(frame.function as u32)
                .wrapping_sub(self.layout.code_bytecode),
        };
        offset.cast_signed()
    }

    fn read(&self, frame: &HeapFrame, memory: &Memory) -> Option<Code> {
        let (code, walk) = (as_pointer(frame.function)?, &self.layout.walk);
        let is_the_same = || {
            memory.word(code + OBJECT_TYPE) == Some(self.code_type)
                && walk.fingerprint(code, memory) == frame.fingerprint
        };
        if !is_the_same() {
            return None;
        }
        let string_at =
            |offset: u32| self.string(memory.pointer(code + u64::from(offset))?, memory);
        let (name, file) = (string_at(self.layout.code_full_name)?, string_at(walk.code_file)?);
        // One that has just been freed still has its names, but has given up its table.
        let lines = is_alive(code, memory).then(|| self.lines(code, memory)).flatten();
        memory.forget_blocks();
        let function = frame::function(Language::Python, name, file);
        is_the_same().then(|| Code { function, lines: lines.unwrap_or_default() })
    }

    fn lines(&self, code: u64, memory: &Memory) -> Option<Lines> {
        let first_line = memory.number(code + u64::from(self.layout.walk.code_first_line), 4)?;
        let table = memory.pointer(code + u64::from(self.layout.code_lines))?;
        let length = memory.word(table + OBJECT_LENGTH).filter(|it| *it <= MAX_TABLE_BYTES)?;
        let table = memory.bytes(table + BYTES_CONTENT, length)?;
        Some(lines::decode(self.layout.minor, &table, first_line.cast_signed()))
    }

    fn string(&self, string: u64, memory: &Memory) -> Option<String> {
        let state = memory.number(string + STRING_STATE, 1)?;
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 0x20 != 0, state & 0x40 != 0);
        if !is_compact || ![1, 2, 4].contains(&width) || !is_alive(string, memory) {
            return None;
        }
        let Layout { ascii_characters, other_characters, .. } = self.layout;
        let start = string + u64::from(if is_ascii { ascii_characters } else { other_characters });
        let length = memory.word(string + OBJECT_LENGTH).filter(|it| *it <= MAX_TABLE_BYTES)?;
        // The end of a long path or name tells the most.
        let skipped = length.saturating_sub(MAX_NAME_CHARS);
        Some(wide_text(&memory.bytes(start + skipped * width, (length - skipped) * width)?, width))
    }
}
