//! V8 and Node: the engine, and the libraries of JavaScript.

use super::{FrameRole, Runtime};
use crate::event::{Language, Symbol};

/// The starts of names in V8's namespace. Its collector also works in steps, and on threads of its own.
const COLLECTOR: [&str; 8] = [
    "Heap::CollectGarbage",
    "ConcurrentMarking::",
    "IncrementalMarking::Step",
    "MarkCompactCollector::",
    "PageEvacuationJob::",
    "PointersUpdatingJob::",
    "Scavenger",
    "Sweeper::",
];

pub(super) struct V8;

impl Runtime for V8 {
    fn language(&self) -> Option<Language> {
        Some(Language::JavaScript)
    }

    fn has_role(&self, frame: &Symbol, role: FrameRole) -> bool {
        match (role, frame.language) {
            // The functions that are built into the engine have no file.
            (FrameRole::Library, Some(_)) => {
                let file = &frame.module;
                file.is_empty() || file.starts_with("node:") || file.contains("/node_modules/")
            }
            (FrameRole::Collection, None) => (frame.name.strip_prefix("v8::internal::"))
                .is_some_and(|name| COLLECTOR.iter().any(|start| name.starts_with(start))),
            _ => false,
        }
    }
}
