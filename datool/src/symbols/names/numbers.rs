//! Numbers each symbol, stack and object of a wait when it is first met, with a note that says so.

use std::{path::PathBuf, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::languages::SourceFrame;
use crate::{
    event::{NO_OBJECT, Note, Sample, SourceFunction, Stack, Symbol, WaitObject},
    symbols::elf::FileId,
};

/// A server can meet any number of peers and futexes.
const MAX_OBJECTS: usize = 20_000;

/// A runtime can make functions without end, and start threads without end. Those beyond this many have no names,
/// and so do the lines beyond this many.
const MAX_SOURCE_FUNCTIONS: usize = 50_000;
const MAX_SOURCE_LINES: usize = 200_000;
const MAX_THREAD_NAMES: usize = 20_000;

/// In a recursive program nearly every stack is new. Once all stacks together have this many frames, a
/// new one keeps only its innermost; with twice as many, only its leaf.
const MANY_FRAMES: usize = 4_000_000;
const INNERMOST_FRAMES: usize = 16;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// With the function's address.
    Function(FileId, u64),
    Kernel(u64),
    /// A function of Python, Java or JavaScript.
    Source(Arc<Symbol>),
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
    source_functions: usize,
    /// The frames of those functions whose lines have a note.
    source_lines: FxHashSet<Frame>,
    thread_names: usize,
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

    /// Such a frame has its line in the place of an offset.
    pub(super) fn source_frame(&mut self, frame: &SourceFrame) -> Frame {
        let SourceFrame { function, line } = frame;
        let key = Key::Source(Arc::clone(function));
        if !self.symbols.contains_key(&key) {
            if self.source_functions >= MAX_SOURCE_FUNCTIONS
                && let Some(language) = function.language
                && !(function.is_mark()
                    && [language.unnamed_code(), Symbol::COLLECTION].contains(&&*function.name))
            {
                return self.source_frame(&SourceFrame::unnamed(language));
            }
            self.source_functions += 1;
        }
        let symbol = self.symbol(key, || Symbol::clone(function));
        let Some(line) = *line else { return (symbol, 0) };
        if self.source_lines.len() < MAX_SOURCE_LINES && self.source_lines.insert((symbol, line)) {
            let text = format!("{}:{line}", function.file_name());
            let functions = vec![SourceFunction { name: None, line: Some(text) }];
            self.notes.push(Note::Source { symbol, offset_bytes: line, functions });
        }
        (symbol, line)
    }

    pub(super) fn name_thread(&mut self, tid: u32, comm: String, name: String) {
        if self.thread_names < MAX_THREAD_NAMES {
            self.thread_names += 1;
            self.notes.push(Note::ThreadName { tid, comm, name });
        }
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
