//! C, C++ and Rust, and the native side of the runtimes that are written in them.
//!
//! Programs in these languages bring their own locks, so only the words in a name can tell one.

use super::{FrameRole, Runtime};
use crate::event::Symbol;

const LOCK_WORDS: [&str; 7] = ["flock", "lock", "lwlock", "mutex", "rwlock", "rwmutex", "unlock"];

const LIBRARY_FILES: [&str; 8] =
    ["libc.so", "libc-", "ld-linux", "ld-musl", "libpthread", "libstdc++", "[vdso", "[uprobes"];

/// The starts of names in the standard libraries of C++ and Rust.
const LIBRARY_NAMES: [&str; 8] =
    ["std::", "<std::", "void std::", "core::", "<core::", "alloc::", "<alloc::", "__"];

/// The starts of names in the collectors of Boehm and PHP.
const COLLECTOR_NAMES: [&str; 2] = ["GC_", "zend_gc_collect_cycles"];

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

/// A name's words, whether they are joined by signs or by capitals.
fn words(name: &str) -> impl Iterator<Item = &[u8]> {
    name.as_bytes().chunk_by(|a, b| {
        a.is_ascii_alphabetic()
            && b.is_ascii_alphabetic()
            && !(a.is_ascii_lowercase() && b.is_ascii_uppercase())
    })
}

fn is_lock(name: &str) -> bool {
    // A template's arguments name the mutex of every condition variable.
    let name = name.split('<').next().unwrap_or_default();
    words(name).any(|word| LOCK_WORDS.iter().any(|lock| word.eq_ignore_ascii_case(lock.as_bytes())))
}

fn is_library(frame: &Symbol) -> bool {
    (!frame.is_program && starts_with_any(frame.file_name(), &LIBRARY_FILES))
        || frame.name == "_start"
        || starts_with_any(&frame.name, &LIBRARY_NAMES)
}

/// Whether the frame is in the standard library, under a name that begins with one of these.
fn is_standard_call(frame: &Symbol, starts: &[&str]) -> bool {
    is_library(frame) && starts_with_any(frame.name.trim_start_matches('_'), starts)
}

pub(super) struct Native;

impl Runtime for Native {
    fn has_role(&self, frame: &Symbol, role: FrameRole) -> bool {
        match role {
            FrameRole::Library => is_library(frame),
            FrameRole::Lock => is_lock(&frame.name),
            FrameRole::Collection => starts_with_any(&frame.name, &COLLECTOR_NAMES),
            FrameRole::Send => is_standard_call(frame, &["write", "send"]),
            FrameRole::Receive => is_standard_call(frame, &["read", "recv"]),
            FrameRole::Main => frame.name == "main",
            FrameRole::Idle | FrameRole::OwnFutex | FrameRole::Handler | FrameRole::Pause => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_a_word_and_not_a_part_of_one() {
        let locks =
            ["XactLockTableWait", "LWLockAcquire", "Query_cache::unlock", "sync.(*Mutex).Lock"];
        let others = ["clock_nanosleep", "ReadBlock", "std::condition_variable::wait<std::mutex>"];
        assert_eq!((locks.map(is_lock), others.map(is_lock)), ([true; 4], [false; 3]));
    }
}
