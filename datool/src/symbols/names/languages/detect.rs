//! Finds the language runtime among the files of a process, by what they export.

use std::{io, sync::Arc};

use datool_common::LanguageRow;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Reader, Runtime, cpython, hotspot, memory::Memory, v8};
use crate::{
    event::Note,
    symbols::{
        elf::{Elf, Exports, FileId},
        names::space::{Layout, Space, layout_of},
    },
};

/// Has the kernel side walk the frames of the programs with this layout from now on.
pub(crate) type TellKernel = Box<dyn FnMut(Layout, LanguageRow) + Send>;

/// A runtime is in the program itself, or in a library whose name begins like one of these.
const LIBRARIES: [&str; 5] = ["libpython", "libjvm.", "libnode.", "libruby", "libphp"];

/// The starts of all the exported names that tell a runtime or its layout.
const TELLING_NAMES: [&str; 10] = [
    "Py",
    "_Py",
    "gHotSpotVM",
    "v8dbg_",
    v8::VERSION[0],
    v8::VERSION[1],
    v8::BYTECODE_SIZES,
    ANY_JVM,
    RUBY,
    PHP,
];
const ANY_JVM: &str = "JNI_CreateJavaVM";
const RUBY: &str = "ruby_init";
const PHP: &str = "zend_execute";

/// A trace of all processes meets any number of programs. With more files than this, it starts afresh.
const MAX_FILES: usize = 10_000;

/// Why a runtime is not read: what it is, and which of its kind datool reads.
#[derive(Clone)]
pub(super) struct Unread {
    pub(super) runtime: String,
    pub(super) readable: &'static str,
}

/// What all processes that run one file have in common.
#[derive(Clone)]
enum Build {
    CPython(Arc<cpython::Build>),
    HotSpot(Arc<Exports>),
    V8(Arc<v8::Layout>),
    Unread(Unread),
}

impl Build {
    fn of(file: &Elf) -> Option<Self> {
        let is_telling =
            |name: &[u8]| TELLING_NAMES.iter().any(|start| name.starts_with(start.as_bytes()));
        let exports = file.exports(is_telling);
        let other = |runtime: &str| {
            Err(Unread { runtime: runtime.into(), readable: "Python, Java and JavaScript" })
        };
        let build = if cpython::is_in(&exports) {
            cpython::Build::of(file, &exports).map(|build| Self::CPython(Arc::new(build)))
        } else if hotspot::is_in(&exports) {
            Ok(Self::HotSpot(Arc::new(exports)))
        } else if v8::is_in(&exports) {
            v8::Layout::of(file, &exports).map(|layout| Self::V8(Arc::new(layout)))
        } else if exports.contains_key(ANY_JVM) {
            Err(Unread { runtime: "another JVM than HotSpot".into(), readable: hotspot::READABLE })
        } else if exports.contains_key(RUBY) {
            other("Ruby")
        } else if exports.contains_key(PHP) {
            other("PHP")
        } else {
            return None;
        };
        Some(build.unwrap_or_else(Self::Unread))
    }

    /// `base` is what the process has added to the file's addresses.
    fn kernel_row(&self, base: u64) -> Option<LanguageRow> {
        match self {
            Self::CPython(build) => Some(build.kernel_row(base)),
            Self::V8(layout) => Some(layout.kernel_row()),
            Self::HotSpot(_) | Self::Unread(_) => None,
        }
    }

    /// `None` for a runtime that is still starting.
    fn reader(self, base: u64, memory: &Memory) -> Result<Option<Box<dyn Reader>>, Unread> {
        Ok(match self {
            Self::CPython(build) => Some(Box::new(cpython::CPython::new(build, base))),
            Self::HotSpot(exports) => hotspot::HotSpot::new(&exports, base, memory)?
                .map(|reader| Box::new(reader) as Box<dyn Reader>),
            Self::V8(layout) => Some(Box::new(v8::V8::new(layout))),
            Self::Unread(unread) => return Err(unread),
        })
    }
}

#[derive(Default)]
pub(in crate::symbols::names) struct Detector {
    builds: FxHashMap<FileId, Option<Build>>,
    pub(in crate::symbols::names) tell_kernel: Option<TellKernel>,
    /// The files of which a warning has been given.
    warned_of: FxHashSet<FileId>,
    pub(in crate::symbols::names) notes: Vec<Note>,
}

/// What a process has of a runtime.
#[derive(Default)]
pub(in crate::symbols::names) enum Presence {
    #[default]
    None,
    /// The runtime is loaded but has not set itself up yet. `since_ns` is when it was first found so.
    Starting {
        since_ns: u64,
    },
    Unread,
    Read(Runtime),
}

impl Detector {
    /// The runtime's file, what the process has added to its addresses, and its build.
    fn find(&mut self, space: &Space) -> Option<(Arc<Elf>, u64, Build)> {
        if self.builds.len() > MAX_FILES {
            self.builds.clear();
        }
        space.code.iter().find_map(|code| {
            let file = code.file.as_ref().filter(|file| {
                code.mapping.path == space.program
                    || LIBRARIES.iter().any(|start| file.name.starts_with(start))
            })?;
            let text = code.mapping.address_of(file.file_offset(file.text.start)?)?;
            let build = self.builds.entry(file.id).or_insert_with(|| Build::of(file)).clone()?;
            Some((Arc::clone(file), text.checked_sub(file.text.start)?, build))
        })
    }

    /// Tells the kernel side of the program's runtime, so that its very first stack has all frames. `space` has just been
    /// read from the process `pid`.
    pub(in crate::symbols::names) fn announce(&mut self, pid: u32, space: &Space, layout: Layout) {
        let row = self.find(space).and_then(|(_, base, build)| build.kernel_row(base));
        // A forked child has its parent's layout until its exec. If that exec has happened since the stack was taken,
        // the row describes the new program, and must not replace the one that the parent still needs.
        let row = row.filter(|_| layout_of(pid) == Some(layout));
        if let Some((row, tell_kernel)) = row.zip(self.tell_kernel.as_mut()) {
            tell_kernel(layout, row);
        }
    }

    /// Takes the ids of the process and of one of its threads, since either may have exited.
    pub(in crate::symbols::names) fn open(
        &mut self,
        [pid, tid]: [u32; 2],
        space: &Space,
    ) -> Presence {
        let Some((file, base, build)) = self.find(space) else { return Presence::None };
        let path = file.path.display();
        let open = |id| Memory::of_process(id, base.wrapping_add(file.text.start));
        let since_ns = match space.runtime {
            Presence::Starting { since_ns } => since_ns,
            _ => space.read_ns,
        };
        let text = match open(pid).or_else(|_| open(tid)) {
            Ok(memory) => match build.reader(base, &memory) {
                Ok(Some(reader)) => return Presence::Read(Runtime { reader, memory, file }),
                Ok(None) => return Presence::Starting { since_ns },
                Err(Unread { runtime, readable }) => format!(
                    "{path} is {runtime}, so its stacks have only native frames; datool names the functions of {readable}"
                ),
            },
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => format!(
                "datool may not read the memory of {path}, so its stacks have only native frames; `datool doctor` says why"
            ),
            // It has exited.
            Err(_) => return Presence::None,
        };
        if self.warned_of.insert(file.id) {
            self.notes.push(Note::Warning { text });
        }
        Presence::Unread
    }
}
