//! What the stacks of samples and waits are made of, and what a wait was on.

use serde::{Deserialize, Serialize};

/// Leaf first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stack {
    pub(crate) symbols: Vec<u32>,
    /// Into each symbol. The leaf's is in the event instead.
    #[serde(default)]
    pub(crate) offsets_bytes: Vec<u32>,
    /// Whether it reaches its thread's start; `None` in recordings that do not say.
    #[serde(default)]
    pub(crate) is_whole: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceFunction {
    pub(crate) name: Option<String>,
    /// Such as `cache.c:88`.
    pub(crate) line: Option<String>,
}

/// What a thread waited for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct WaitObject {
    pub(crate) kind: ObjectKind,
    pub(crate) text: String,
    /// For a wait for events that an interrupt has ended, unless that was the clock's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ended_by: Option<Device>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Device {
    Disk,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ObjectKind {
    Futex,
    File,
    /// A socket, a pipe or a terminal.
    Stream,
    /// Any of several descriptors, a new connection, or a signal.
    Events,
    Timer,
    PageFault,
    Child,
    /// The thread waits for nothing: a signal, a debugger or a cgroup's freezer has stopped it.
    Stopped,
    #[serde(other)]
    Other,
}

/// One whose functions datool reads from its runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Language {
    Python,
    Java,
    JavaScript,
    #[serde(other)]
    Other,
}

impl Language {
    /// The name that stands for a function which cannot be named with confidence.
    pub(crate) fn unnamed_code(self) -> &'static str {
        match self {
            Self::Python => "[Python code]",
            Self::Java => "[Java code]",
            Self::JavaScript => "[JavaScript code]",
            Self::Other => "[generated code]",
        }
    }
}

/// A function in a sampled stack, or code without a name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Symbol {
    pub(crate) name: String,
    /// The real path of its file, or the name of the kernel or its module.
    pub(crate) module: String,
    pub(crate) is_kernel: bool,
    /// Whether the file is the one that the process runs, not a library.
    pub(crate) is_program: bool,
    /// As the file's symbol table spells it; `None` for code without a name.
    pub(crate) linker_name: Option<String>,
    /// For a local symbol: its place by address among the file's of that name, from 1.
    pub(crate) local_number: Option<u32>,
    /// `None` for native code. With a language, the module is a source file, and a frame's offset is its line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) language: Option<Language>,
}

impl Symbol {
    /// The name that stands for all of datool's own frames, where it is the waker.
    pub(crate) const DATOOL: &str = "[datool]";
    /// The name that stands for the frames which a path lacks, as its stack was cut short.
    pub(crate) const GAP: &str = "…";
    /// The name of a frame that marks a collection, where the collector's own functions may have no names.
    pub(crate) const COLLECTION: &str = "[garbage collection]";

    /// Whether it only stands for some code of a language, as `[Python code]` does.
    pub(crate) fn is_mark(&self) -> bool {
        self.language.is_some() && self.module.is_empty() && self.name.starts_with('[')
    }

    pub(crate) fn file_name(&self) -> &str {
        self.module.rsplit('/').next().unwrap_or_default()
    }

    /// The name that a probe on it would have.
    pub(crate) fn site_name(&self) -> &str {
        self.bare_offset().unwrap_or(&self.name)
    }

    /// For a function without a name: where it starts in its file, such as `0x1a40`.
    pub(crate) fn bare_offset(&self) -> Option<&str> {
        let (_, offset) = self.name.rsplit_once('+').filter(|_| self.linker_name.is_none())?;
        Some(offset).filter(|offset| offset.starts_with("0x"))
    }
}
