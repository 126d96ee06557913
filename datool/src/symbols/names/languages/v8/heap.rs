//! Reads the plain objects of V8's heap: numbers, arrays and strings.

use crate::symbols::names::languages::{
    frame::{MAX_NAME_CHARS, MAX_TABLE_BYTES},
    memory::{Memory, as_pointer, wide_text},
};

const MAP_TYPE: u64 = 12;
pub(super) const ARRAY_LENGTH: u64 = 8;
const ARRAY_ELEMENTS: u64 = 16;
const STRING_LENGTH: u64 = 12;
const STRING_CONTENT: u64 = 16;

/// The address of an object. V8's own references are one higher, or three if they are weak.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Object(pub(super) u64);

impl Object {
    pub(super) fn of(reference: u64) -> Option<Self> {
        as_pointer(reference & !3).filter(|_| reference & 5 == 1).map(Self)
    }

    pub(super) fn field(self, offset: u64, memory: &Memory) -> Option<Self> {
        Self::of(memory.word(self.0 + offset)?)
    }

    pub(super) fn integer(self, offset: u64, memory: &Memory) -> Option<i64> {
        small_integer(memory.word(self.0 + offset)?)
    }

    /// `None` for an object that has moved, since that leaves its new address in the place of its map.
    pub(super) fn kind(self, memory: &Memory) -> Option<u64> {
        memory.number(self.field(0, memory)?.0 + MAP_TYPE, 2)
    }

    pub(super) fn is(self, kind: u64, memory: &Memory) -> bool {
        self.kind(memory) == Some(kind)
    }

    fn length(self, memory: &Memory) -> Option<u64> {
        u64::try_from(self.integer(ARRAY_LENGTH, memory)?).ok()
    }

    /// Of an array of references.
    pub(super) fn element(self, index: u64, memory: &Memory) -> Option<Self> {
        (index < self.length(memory)?).then(|| self.field(ARRAY_ELEMENTS + 8 * index, memory))?
    }

    /// Of an array that has small integers too.
    pub(super) fn integer_element(self, index: u64, memory: &Memory) -> Option<i64> {
        (index < self.length(memory)?).then(|| self.integer(ARRAY_ELEMENTS + 8 * index, memory))?
    }

    /// Of an array of bytes.
    pub(super) fn bytes(self, memory: &Memory) -> Option<Vec<u8>> {
        let length = self.length(memory).filter(|length| *length <= MAX_TABLE_BYTES)?;
        memory.bytes(self.0 + ARRAY_ELEMENTS, length)
    }

    /// Of a string: its end, if it is long. `None` for any other object.
    pub(super) fn text(self, memory: &Memory) -> Option<String> {
        /// A name can be joined of several strings, and so can each of those.
        const MAX_PIECES: usize = 64;
        let (mut text, mut pending) = (String::new(), vec![self]);
        for _ in 0..MAX_PIECES {
            let Some(string) = pending.pop() else { return Some(text) };
            match string.shape(memory)? {
                Shape::Joined(first, second) => pending.extend([second, first]),
                Shape::Flat(Characters { address, count, width }) => {
                    let skipped = count.saturating_sub(MAX_NAME_CHARS);
                    let bytes =
                        memory.bytes(address + skipped * width, (count - skipped) * width)?;
                    text += &wide_text(&bytes, width);
                }
            }
        }
        None
    }

    /// Of a string that is in one piece, as the source of a script is once it has been compiled.
    pub(super) fn characters(self, memory: &Memory) -> Option<Characters> {
        let flat = |string: Self| match string.shape(memory)? {
            Shape::Flat(characters) => Some(characters),
            Shape::Joined(..) => None,
        };
        match self.shape(memory)? {
            Shape::Flat(characters) => Some(characters),
            Shape::Joined(first, second) => {
                flat(first).filter(|_| flat(second).is_some_and(|it| it.count == 0))
            }
        }
    }

    fn shape(self, memory: &Memory) -> Option<Shape> {
        const FIRST_OTHER_TYPE: u64 = 128;
        const IS_ONE_BYTE: u64 = 8;
        /// The characters of such an external string can only be had by a call.
        const IS_UNCACHED: u64 = 16;
        /// A string can stand for a slice of another, and that one for its interned twin.
        const MAX_HOPS: usize = 3;
        let count = memory.number(self.0 + STRING_LENGTH, 4)?;
        let (mut string, mut skipped) = (self, 0);
        for _ in 0..MAX_HOPS {
            let kind = string.kind(memory).filter(|kind| *kind < FIRST_OTHER_TYPE)?;
            let (content, width) =
                (string.0 + STRING_CONTENT, if kind & IS_ONE_BYTE == 0 { 2 } else { 1 });
            let flat = |start: u64| {
                Shape::Flat(Characters { address: start + skipped * width, count, width })
            };
            let part = |index: u64| string.field(STRING_CONTENT + 8 * index, memory);
            match kind & 7 {
                0 => return Some(flat(content)),
                1 if skipped == 0 => return Some(Shape::Joined(part(0)?, part(1)?)),
                2 if kind & IS_UNCACHED == 0 => return memory.pointer(content + 8).map(flat),
                3 => skipped += u64::try_from(string.integer(STRING_CONTENT + 8, memory)?).ok()?,
                5 => {}
                _ => return None,
            }
            string = string.field(STRING_CONTENT, memory)?;
        }
        None
    }
}

/// The value of a word that is a small integer and no reference.
pub(super) fn small_integer(word: u64) -> Option<i64> {
    (word as u32 == 0).then_some(word.cast_signed() >> 32)
}

pub(super) struct Characters {
    pub(super) address: u64,
    pub(super) count: u64,
    /// In bytes: 1 for Latin-1, and 2 for UTF-16.
    pub(super) width: u64,
}

enum Shape {
    Flat(Characters),
    Joined(Object, Object),
}
