//! Go's runtime and standard library.

use super::{FrameRole, Park, Runtime};
use crate::event::{ObjectKind, Symbol};

/// The starts of the standard library's names.
const LIBRARY: [&str; 36] = [
    "bufio.",
    "bytes.",
    "compress/",
    "container/",
    "context.",
    "crypto/",
    "database/sql.",
    "encoding/",
    "errors.",
    "fmt.",
    "internal/",
    "io.",
    "maps.",
    "math.",
    "math/",
    "mime.",
    "mime/",
    "net.",
    "net/",
    "os.",
    "reflect.",
    "regexp.",
    "regexp/",
    "runtime.",
    "runtime/",
    "slices.",
    "sort.",
    "strconv.",
    "strings.",
    "sync.",
    "sync/",
    "syscall.",
    "time.",
    "unicode.",
    "unicode/",
    "vendor/",
];

const COLLECTOR: [&str; 4] =
    ["runtime.gc", "runtime.GC", "runtime.markroot", "runtime.stopTheWorld"];

/// Where a thread looks for a goroutine to run, or watches over those that do.
const SCHEDULER: [&str; 5] = [
    "runtime.findRunnable",
    "runtime.findrunnable",
    "runtime.stopm",
    "runtime.stoplockedm",
    "runtime.sysmon",
];

/// The function through which a goroutine parks, and what it then waits on. The first that fits counts.
const PARKS: [(&str, ObjectKind, &str); 13] = [
    ("sync.(*RWMutex).", ObjectKind::Futex, "a sync.RWMutex"),
    ("sync.(*Mutex).", ObjectKind::Futex, "a sync.Mutex"),
    ("internal/sync.(*Mutex).", ObjectKind::Futex, "a sync.Mutex"),
    ("sync.(*WaitGroup).", ObjectKind::Futex, "a sync.WaitGroup"),
    ("sync.(*Cond).", ObjectKind::Futex, "a sync.Cond"),
    ("runtime.chanrecv", ObjectKind::Futex, "a channel, to receive"),
    ("runtime.chansend", ObjectKind::Futex, "a channel, to send"),
    ("runtime.selectgo", ObjectKind::Futex, "a select"),
    ("time.Sleep", ObjectKind::Timer, "a timer"),
    ("runtime.netpollblock", ObjectKind::Stream, "the network, or a pipe"),
    ("runtime.gc", ObjectKind::Futex, "the garbage collector"),
    ("runtime.bg", ObjectKind::Futex, "the garbage collector"),
    ("runtime.semacquire", ObjectKind::Futex, "a semaphore"),
];

/// That function is among so many frames from the leaf.
const PARKING_FRAMES: usize = 8;

pub(super) struct Go;

impl Runtime for Go {
    fn has_role(&self, frame: &Symbol, role: FrameRole) -> bool {
        let starts_with_any =
            |starts: &[&str]| starts.iter().any(|start| frame.name.starts_with(start));
        match role {
            FrameRole::Library => starts_with_any(&LIBRARY),
            FrameRole::Collection => starts_with_any(&COLLECTOR),
            FrameRole::Handler => frame.name == "net/http.serverHandler.ServeHTTP",
            FrameRole::Idle => starts_with_any(&SCHEDULER),
            FrameRole::Main => frame.name == "main.main",
            // Go's locks have the usual words in their names, and its goroutines never block in a send.
            FrameRole::Lock
            | FrameRole::OwnFutex
            | FrameRole::Send
            | FrameRole::Receive
            | FrameRole::Pause => false,
        }
    }

    fn park(&self, stack: &[&str]) -> Option<Park> {
        let innermost = &stack[..stack.len().min(PARKING_FRAMES)];
        let is_there = |start: &str| innermost.iter().any(|name| name.starts_with(start));
        let (_, kind, text) = PARKS.into_iter().find(|(start, ..)| is_there(start))?;
        Some(Park { kind, text })
    }

    /// Goroutines have no ids to go by, so only the runtime's own count, and those that accept connections.
    fn is_idle_task(&self, stack: &[&str]) -> bool {
        stack.iter().all(|name| name.starts_with("runtime."))
            || stack.iter().any(|name| name.ends_with(".Accept"))
    }

    fn first_function<'a>(&self, stack: &[&'a str]) -> Option<&'a str> {
        match stack {
            [.., first, "runtime.goexit" | "runtime.main"] => Some(first),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `net/http` calls these for every request, and the search must not take one for the handler.
    #[test]
    fn the_helpers_of_the_standard_library_are_not_the_programs_own() {
        let is_own = |name: &str| Symbol { name: name.into(), ..Symbol::default() }.is_own();
        let helpers = ["strings.Cut", "strconv.AppendInt", "bytes.TrimLeft", "sort.Sort"];
        let own = ["main.showCart", "example.com/shop/strings.Cut"];
        assert_eq!((helpers.map(is_own), own.map(is_own)), ([false; 4], [true; 2]));
    }
}
