//! CPython, whose frames are on its heap.
//!
//! The kernel side walks them as it takes a stack. Here each gets the name in its `code` object, and they take the
//! places of the native frames of the evaluation loop that ran them.

mod code;
mod landmarks;
mod layout;
mod lines;

use std::sync::{Arc, OnceLock};

use datool_common::{FramesRecord, LanguageRow, MAX_HEAP_FRAMES};
use zerocopy::FromZeros as _;

use self::{
    code::CodeObjects,
    landmarks::Landmarks,
    layout::{DEBUG_OFFSETS_BYTES, Entries, Layout},
};
use super::{Reader, RuntimeFile, SourceFrame, detect::Unread, memory::Memory};
use crate::{
    event::{Language, Symbol},
    symbols::{
        elf::{Elf, Exports, address_range},
        names::{
            cursor::End,
            raw_stack::{HeapFrames, Occasion, RawStack},
            unwind::{Found, Unwound},
        },
    },
};

pub(super) fn is_in(exports: &Exports) -> bool {
    exports.contains_key("Py_GetVersion")
}

/// An interpreter's file. All addresses are as that has them.
pub(super) struct Build {
    layout: Layout,
    runtime: u64,
    code_type: u64,
    evaluate: u64,
    collect: u64,
    landmarks: OnceLock<Landmarks>,
}

/// The 11 of 3.11; `None` before 3.9.
fn minor_version(file: &Elf, exports: &Exports) -> Option<u8> {
    match exports.get("Py_Version") {
        Some(version) => {
            file.read(address_range(version.start, 4)).and_then(|bytes| bytes.get(2).copied())
        }
        // Older ones tell only by the functions that were new in them.
        None if exports.contains_key("Py_NewRef") => Some(10),
        None => exports.contains_key("PyFrame_GetCode").then_some(9),
    }
}

impl Build {
    pub(super) fn of(file: &Elf, exports: &Exports) -> Result<Self, Unread> {
        let minor = minor_version(file, exports);
        let address = |name: &str| Some(exports.get(name)?.start);
        let read = || {
            let runtime = address("_PyRuntime")?;
            let offsets = file.read(address_range(runtime, DEBUG_OFFSETS_BYTES));
            Some(Self {
                layout: Layout::of(minor?, &offsets.unwrap_or_default())?,
                runtime,
                code_type: address("PyCode_Type")?,
                evaluate: address("_PyEval_EvalFrameDefault")?,
                collect: address("PyGC_Collect")?,
                landmarks: OnceLock::new(),
            })
        };
        read().ok_or_else(|| Unread {
            runtime: match minor {
                None => "a Python before 3.9".into(),
                Some(minor @ ..=14) => format!("an unusual build of Python 3.{minor}"),
                Some(minor) => format!("Python 3.{minor}"),
            },
            readable: "CPython 3.9 to 3.14 with the GIL",
        })
    }

    pub(super) fn kernel_row(&self, base: u64) -> LanguageRow {
        let in_file = self.runtime.wrapping_add(self.layout.runtime_interpreters.into());
        let interpreters = base.wrapping_add(in_file);
        LanguageRow { interpreters, python: self.layout.walk, closure_shared: 0 }
    }

    /// One whose file has no code.
    #[cfg(any(test, feature = "fuzzing"))]
    pub(super) fn made_up(minor: u8, runtime: u64, code_type: u64) -> Option<Self> {
        let (layout, landmarks) = (Layout::of(minor, &[])?, OnceLock::new());
        Some(Self { layout, runtime, code_type, evaluate: 0, collect: 0, landmarks })
    }
}

pub(super) struct CPython {
    build: Arc<Build>,
    row: LanguageRow,
    code: CodeObjects,
}

/// The functions that one call of the evaluation loop runs, innermost first.
type Group = Vec<SourceFrame>;

impl CPython {
    pub(super) fn new(build: Arc<Build>, base: u64) -> Self {
        let code = CodeObjects::new(build.layout, base.wrapping_add(build.code_type));
        Self { row: build.kernel_row(base), code, build }
    }

    /// For a thread that is asleep, whose memory the kernel side cannot read.
    pub(super) fn walk(&self, stack: &RawStack, memory: &Memory) -> Option<HeapFrames> {
        let LanguageRow { interpreters, python, .. } = self.row;
        let thread = python.find_thread(interpreters, stack.record.thread_pointer, memory)?;
        let mut record = FramesRecord::new_zeroed();
        python.walk(thread, &mut record, memory);
        Some(HeapFrames::of(&record))
    }

    /// Innermost first.
    pub(super) fn groups(&mut self, heap: &HeapFrames, memory: &Memory) -> Vec<Group> {
        /// The owners from this one on are the interpreter and C.
        const FIRST_SHIM_OWNER: u32 = 3;
        let (mut groups, mut group) = (Vec::new(), Group::new());
        for frame in &heap.frames {
            let (has_function, is_entry) = match self.build.layout.entries() {
                Entries::EveryFrame => (true, true),
                Entries::Flagged => (true, frame.owner != 0),
                Entries::Shim => (frame.owner < FIRST_SHIM_OWNER, frame.owner >= FIRST_SHIM_OWNER),
            };
            if has_function {
                let named = self.code.name(frame, memory);
                let named = named.unwrap_or_else(|| SourceFrame::unnamed(Language::Python));
                // Around a constructor, 3.13 and later have a frame that only checks its result.
                group.extend(Some(named).filter(|it| it.function.module != "__init__"));
            }
            if is_entry {
                groups.push(std::mem::take(&mut group));
            }
        }
        groups.extend(Some(group).filter(|group| !group.is_empty()));
        groups
    }
}

impl Reader for CPython {
    fn merge(
        &mut self,
        stack: &RawStack,
        runtime: &RuntimeFile<'_>,
        memory: &Memory,
        unwound: &mut Unwound,
    ) {
        let walked = (stack.occasion == Occasion::OngoingWait).then(|| self.walk(stack, memory));
        let walked = walked.flatten().unwrap_or_default();
        let heap = if walked.frames.is_empty() { &stack.heap } else { &walked };
        let groups = self.groups(heap, memory);
        let Build { evaluate, collect, landmarks, .. } = &*self.build;
        let landmarks =
            landmarks.get_or_init(|| Landmarks::find(runtime.file, *evaluate, *collect));
        let is_in = |test: fn(&Landmarks, u64) -> bool, frame: &Found| {
            runtime.address_of(frame).is_some_and(|address| test(landmarks, address))
        };
        let frames = &mut unwound.frames;
        let collector = frames.iter().rposition(|frame| is_in(Landmarks::is_in_collector, frame));
        if let Some(index) = collector.filter(|_| heap.is_collecting) {
            let mark = SourceFrame::mark(Language::Python, Symbol::COLLECTION);
            frames.insert(index + 1, Found::Source(mark));
        }
        let has_all = (1..MAX_HEAP_FRAMES).contains(&heap.frames.len());
        if heap.frames.len() == MAX_HEAP_FRAMES {
            unwound.end = End::Cut;
        }
        let is_loop = |frame: &Found| is_in(Landmarks::is_in_evaluation_loop, frame);
        *frames = in_place_of_loops(std::mem::take(frames), is_loop, groups, has_all);
    }
}

/// Puts each group in the place of its call of the evaluation loop. `has_all` says that no group is missing.
fn in_place_of_loops(
    native: Vec<Found>,
    is_loop: impl Fn(&Found) -> bool,
    mut groups: Vec<Group>,
    has_all: bool,
) -> Vec<Found> {
    // A call of the loop that is just beginning or ending has no frame of Python's.
    let loops = native.iter().filter(|frame| is_loop(frame)).count();
    if has_all && loops == groups.len() + 1 && native.first().is_some_and(&is_loop) {
        groups.insert(0, Group::new());
    }
    let mut groups = groups.into_iter();
    let mut merged = Vec::new();
    let mut is_marked = false;
    for frame in native {
        if !is_loop(&frame) {
            merged.push(frame);
        } else if let Some(group) = groups.next() {
            merged.extend(group.into_iter().map(Found::Source));
        } else if !has_all && !std::mem::replace(&mut is_marked, true) {
            // With all groups placed, a further loop is that of the greenlet which has started this one.
            merged.push(Found::Source(SourceFrame::unnamed(Language::Python)));
        }
    }
    // The native stack is cut short.
    merged.extend(groups.flatten().map(Found::Source));
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each character of `native` is a frame, and `L` the loop. Those of `groups` are Python's, leaf first too.
    fn merged(native: &str, groups: &[&str], has_all: bool) -> String {
        let frame = |name: char| SourceFrame::mark(Language::Python, &name.to_string());
        let native = native.bytes().map(|name| Found::Native(name.into())).collect();
        let groups = groups.iter().map(|group| group.chars().map(frame).collect()).collect();
        let is_loop = |frame: &Found| matches!(frame, Found::Native(0x4c));
        let name = |frame| match frame {
            Found::Native(name) => char::from(name as u8).to_string(),
            Found::Source(frame) => frame.function.name.clone(),
        };
        in_place_of_loops(native, is_loop, groups, has_all).into_iter().map(name).collect()
    }

    #[test]
    fn python_and_native_frames_form_one_stack() {
        assert_eq!(merged("XLYLZ", &["ab", "c"], true), "XabYcZ");
        assert_eq!(merged("LYLZ", &["c"], true), "YcZ");
        assert_eq!(merged("XLY", &["ab", "c"], true), "XabYc");
        assert_eq!(merged("XLYLZ", &["ab"], true), "XabYZ");
    }

    #[test]
    fn frames_that_were_not_read_are_marked() {
        assert_eq!(merged("XLYLZ", &[], false), "X[Python code]YZ");
    }
}
