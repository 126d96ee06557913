//! The native side of CPython.

use super::{FrameRole, Runtime};
use crate::event::Symbol;

pub(super) struct CPython;

impl Runtime for CPython {
    fn has_role(&self, _frame: &Symbol, _role: FrameRole) -> bool {
        false
    }

    /// The function that takes the GIL has no name in a stripped interpreter. But nothing else there waits on a
    /// condition variable: Python's own locks are semaphores.
    fn global_lock(&self, frames: &[&Symbol]) -> Option<&'static str> {
        let wait = frames.iter().rposition(|frame| frame.name.contains("pthread_cond_"))?;
        let file = frames.get(wait + 1)?.file_name();
        file.trim_start_matches("lib").starts_with("python").then_some("Python's GIL")
    }
}
