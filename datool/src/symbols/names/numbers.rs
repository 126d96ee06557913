//! Numbers each symbol, stack and object of a wait when it is first met, with a note that says so.

use std::path::PathBuf;

use rustc_hash::FxHashMap;

use crate::{
    event::{NO_OBJECT, Note, Sample, Stack, Symbol, WaitObject},
    symbols::elf::FileId,
};

/// A server can meet any number of peers and futexes.
const MAX_OBJECTS: usize = 20_000;

/// In a recursive program nearly every stack is new. Once all stacks together have this many frames, a
/// new one keeps only its innermost; with twice as many, only its leaf.
const MANY_FRAMES: usize = 4_000_000;
const INNERMOST_FRAMES: usize = 16;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// With the function's address.
    Function(FileId, u64),
    Kernel(u64),
    /// By its name in a perf map.
    Generated(String),
    /// All the generated code without a name in the mapping of a process that starts here.
    Unmapped {
        pid: u32,
        start: u64,
    },
    /// All the code in mappings of one name that have no file.
    Nameless(PathBuf),
}

/// A symbol's number, and the offset into it.
pub(super) type Frame = (u32, u32);

#[derive(Default)]
pub(super) struct Numbers {
    symbols: FxHashMap<Key, u32>,
    stacks: FxHashMap<Stack, u32>,
    frames: usize,
    objects: FxHashMap<WaitObject, u32>,
    pub(super) notes: Vec<Note>,
}

impl Numbers {
    pub(super) fn symbol(&mut self, key: Key, describe: impl FnOnce() -> Symbol) -> u32 {
        let next = self.symbols.len() as u32;
        *self.symbols.entry(key).or_insert_with(|| {
            self.notes.push(Note::Symbol(describe()));
            next
        })
    }

    /// The frames are leaf first.
    pub(super) fn stack(&mut self, frames: &[Frame], is_whole: bool) -> Sample {
        let (symbols, mut offsets_bytes): (Vec<u32>, Vec<u32>) = frames.iter().copied().unzip();
        let offset_bytes = offsets_bytes.first_mut().map_or(0, std::mem::take);
        let stack = Stack { symbols, offsets_bytes, is_whole: Some(is_whole) };
        let most_frames = [usize::MAX, INNERMOST_FRAMES, 1][(self.frames / MANY_FRAMES).min(2)];
        if frames.len() > most_frames && !self.stacks.contains_key(&stack) {
            return self.stack(&frames[..most_frames], false);
        }
        let next = self.stacks.len() as u32;
        let stack = *self.stacks.entry(stack).or_insert_with_key(|stack| {
            self.frames += frames.len();
            self.notes.push(Note::Stack(stack.clone()));
            next
        });
        Sample { stack, offset_bytes }
    }

    pub(super) fn object(&mut self, object: WaitObject) -> u32 {
        let next = self.objects.len();
        if next >= MAX_OBJECTS {
            return self.objects.get(&object).copied().unwrap_or(NO_OBJECT);
        }
        *self.objects.entry(object).or_insert_with_key(|object| {
            self.notes.push(Note::WaitObject(object.clone()));
            next as u32
        })
    }
}
