//! What a function's name and file say about its job.

use crate::event::Symbol;

const LOCK_WORDS: [&str; 7] = ["flock", "lock", "lwlock", "mutex", "rwlock", "rwmutex", "unlock"];

const STANDARD_FILES: [&str; 8] =
    ["libc.so", "libc-", "ld-linux", "ld-musl", "libpthread", "libstdc++", "[vdso", "[uprobes"];

/// The starts of names in the standard libraries of C++, Rust and Go.
const STANDARD_NAMES: [&str; 22] = [
    "std::",
    "<std::",
    "void std::",
    "core::",
    "<core::",
    "alloc::",
    "<alloc::",
    "__",
    "sync.",
    "syscall.",
    "internal/",
    "runtime.",
    "runtime/",
    "time.",
    "bufio.",
    "context.",
    "crypto/",
    "database/sql.",
    "io.",
    "net.",
    "net/",
    "os.",
];

/// Those of the collectors of Go, Python, Boehm, V8 and HotSpot.
const COLLECTOR_NAMES: [&str; 8] = [
    "runtime.gc",
    "runtime.GC",
    "runtime.markroot",
    "runtime.stopTheWorld",
    "gc_collect",
    "GC_",
    "v8::internal::Heap::CollectGarbage",
    "SafepointSynchronize::",
];

/// A name's words, whether they are joined by signs or by capitals.
fn words(name: &str) -> impl Iterator<Item = &[u8]> {
    name.as_bytes().chunk_by(|a, b| {
        a.is_ascii_alphabetic()
            && b.is_ascii_alphabetic()
            && !(a.is_ascii_lowercase() && b.is_ascii_uppercase())
    })
}

impl Symbol {
    pub(crate) fn file_name(&self) -> &str {
        self.module.rsplit('/').next().unwrap_or_default()
    }

    pub(crate) fn is_about_a_lock(&self) -> bool {
        // A template's arguments name the mutex of every condition variable.
        let name = self.name.split('<').next().unwrap_or_default();
        words(name)
            .any(|word| LOCK_WORDS.iter().any(|lock| word.eq_ignore_ascii_case(lock.as_bytes())))
    }

    /// Whether the program's authors wrote it, or chose a library for it beyond the standard one.
    pub(crate) fn is_own(&self) -> bool {
        let is_standard = |file: &str| STANDARD_FILES.iter().any(|it| file.starts_with(it));
        !self.is_kernel
            && (self.is_program || !is_standard(self.file_name()))
            && self.name != "_start"
            && !STANDARD_NAMES.iter().any(|it| self.name.starts_with(it))
    }

    /// Whether it is the standard library's way to write or send. A wait in it brings no work.
    pub(crate) fn sends(&self) -> bool {
        self.is_standard_call(&["write", "send"])
    }

    /// Whether it is the standard library's way to read or receive.
    pub(crate) fn receives(&self) -> bool {
        self.is_standard_call(&["read", "recv"])
    }

    /// Whether it is in the standard library, under a name that begins with one of these.
    fn is_standard_call(&self, prefixes: &[&str]) -> bool {
        let name = self.name.trim_start_matches('_');
        !self.is_own() && prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    pub(crate) fn collects_garbage(&self) -> bool {
        COLLECTOR_NAMES.iter().any(|it| self.name.starts_with(it))
    }

    /// As a probe on it would be named.
    pub(crate) fn site_name(&self) -> &str {
        self.bare_offset().unwrap_or(&self.name)
    }

    /// For a function without a name: where it starts in its file, such as `0x1a40`.
    pub(crate) fn bare_offset(&self) -> Option<&str> {
        let (_, offset) = self.name.rsplit_once('+').filter(|_| self.linker_name.is_none())?;
        Some(offset).filter(|offset| offset.starts_with("0x"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_a_word_and_not_a_part_of_one() {
        let is_lock =
            |name: &str| Symbol { name: name.into(), ..Symbol::default() }.is_about_a_lock();
        let locks =
            ["XactLockTableWait", "LWLockAcquire", "Query_cache::unlock", "sync.(*Mutex).Lock"];
        let others = ["clock_nanosleep", "ReadBlock", "std::condition_variable::wait<std::mutex>"];
        assert_eq!((locks.map(is_lock), others.map(is_lock)), ([true; 4], [false; 3]));
    }
}
