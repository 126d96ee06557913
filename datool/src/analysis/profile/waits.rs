//! The long waits of a trace, by where they were and what they were on.

use std::sync::Arc;

use crate::{analysis::Wait, event::Sample};

/// The long waits that share a state, a stack and the object that they were on.
#[derive(Clone, Debug)]
pub(crate) struct WaitSite {
    pub(crate) stack: Sample,
    pub(crate) state: Wait,
    /// What the threads waited on, in words.
    pub(crate) on: Option<String>,
    pub(crate) count: u64,
    /// How many of the waits outlast the trace, and so took at least as long as they count for.
    pub(crate) ongoing: u64,
    pub(crate) total_ns: u64,
    pub(crate) max_ns: u64,
    /// The name of a thread that waited here.
    pub(crate) comm: String,
    /// The ids of the first few threads that waited here.
    pub(crate) tids: Vec<u32>,
    /// The waker that accounts for the most time, and that time.
    pub(crate) waited_for: Option<(Arc<Waker>, u64)>,
    /// Whether this looks like an idle wait: the place where the threads wait for work.
    pub(crate) is_idle: bool,
}

/// The thread that ended a wait, or that had the CPU during a wait for one.
#[derive(Clone, Debug)]
pub(crate) struct Waker {
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    /// The waker's stack at the wake-up.
    pub(crate) stack: Sample,
    /// Whether the waker is traced. What it did is known only if it is.
    pub(crate) is_traced: bool,
    pub(crate) doing: Option<Doing>,
}

/// Where a waker spent most of the wait.
#[derive(Clone, Debug)]
pub(crate) struct Doing {
    pub(crate) stack: Sample,
    /// How many of the stack's innermost frames to leave out, because they account for only a
    /// lesser part of that time.
    pub(crate) skipped_frames: usize,
    /// Why the waker itself waited. `None` means that it was on the CPU, where the share is an
    /// estimate.
    pub(crate) state: Option<Wait>,
    pub(crate) object: u32,
    /// The part of the wait that the waker spent here.
    pub(crate) share_percent: u8,
    /// The next hop in the chain: the thread that the waker waited for in turn.
    pub(crate) waited_for: Option<Arc<Waker>>,
}

/// What a single long wait has beyond its times.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitStacks {
    pub(crate) own: Sample,
    pub(crate) object: u32,
    /// The thread id and the stack of the wait's [`Waker`].
    pub(crate) waker: Option<(u32, Sample)>,
}

#[derive(Debug, Default)]
pub(crate) struct LongWaits {
    /// The sites, the one with the most time first.
    pub(crate) sites: Vec<WaitSite>,
    /// The number of waits whose stack reaches the thread's start.
    pub(crate) whole: u64,
    /// The number of waits whose stack is cut short.
    pub(crate) cut_short: u64,
    /// The number of waits for which no stack arrived.
    pub(crate) without_stack: u64,
}
