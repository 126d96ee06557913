//! CPython: its interpreter, and the libraries of Python.

use super::{FrameRole, Runtime};
use crate::event::{Language, Symbol};

/// Parts of the paths of the standard library and of installed packages.
const LIBRARY_PATHS: [&str; 5] =
    ["/lib/python3", "/lib64/python3", "/site-packages/", "/dist-packages/", "<frozen "];

pub(super) struct CPython;

impl Runtime for CPython {
    fn language(&self) -> Option<Language> {
        Some(Language::Python)
    }

    fn has_role(&self, frame: &Symbol, role: FrameRole) -> bool {
        match (role, frame.language) {
            (FrameRole::Library, Some(_)) => {
                LIBRARY_PATHS.iter().any(|part| frame.module.contains(part))
            }
            (FrameRole::Collection, Some(_)) => frame.name == Symbol::COLLECTION,
            (FrameRole::Collection, None) => frame.name.starts_with("gc_collect"),
            _ => false,
        }
    }

    /// The function that takes the GIL has no name in a stripped interpreter. But nothing else there waits on a
    /// condition variable: Python's own locks are semaphores.
    fn global_lock(&self, frames: &[&Symbol]) -> Option<&'static str> {
        let wait = frames.iter().rposition(|frame| frame.name.contains("pthread_cond_"))?;
        let caller = frames.get(wait + 1)?;
        let is_interpreter = caller.file_name().trim_start_matches("lib").starts_with("python");
        (is_interpreter || caller.language == Some(Language::Python)).then_some("Python's GIL")
    }
}
