//! The long waits of a trace, by where they were and what they were on.

use std::sync::Arc;

use crate::{analysis::Wait, event::Sample};

/// The waits of one kind at one place.
#[derive(Clone, Debug)]
pub(crate) struct WaitSite {
    pub(crate) stack: Sample,
    pub(crate) state: Wait,
    pub(crate) on: Option<String>,
    pub(crate) count: u64,
    /// How many of them outlast the trace, and so took at least as long as they count for.
    pub(crate) ongoing: u64,
    pub(crate) total_ns: u64,
    pub(crate) max_ns: u64,
    /// The name of a thread that waited here, and the ids of the first few.
    pub(crate) comm: String,
    pub(crate) tids: Vec<u32>,
    /// The one that accounts for the most time, and that time.
    pub(crate) waited_for: Option<(Arc<Waker>, u64)>,
    /// It looks like the place where its threads wait for work.
    pub(crate) is_idle: bool,
}

/// The thread that ended a wait, or that had the CPU during a wait for one.
#[derive(Clone, Debug)]
pub(crate) struct Waker {
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    /// At the wake-up.
    pub(crate) stack: Sample,
    /// Only of a traced thread is it known what it did.
    pub(crate) is_traced: bool,
    pub(crate) doing: Option<Doing>,
}

/// Where a waker spent most of the wait.
#[derive(Clone, Debug)]
pub(crate) struct Doing {
    pub(crate) stack: Sample,
    /// So many of its innermost frames are of only a lesser part of that time.
    pub(crate) skipped_frames: usize,
    /// `None` is on the CPU, where the share is an estimate.
    pub(crate) state: Option<Wait>,
    pub(crate) object: u32,
    pub(crate) share_percent: u8,
    /// The next hop.
    pub(crate) waited_for: Option<Arc<Waker>>,
}

/// What a single long wait has beyond its times.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitStacks {
    pub(crate) own: Sample,
    pub(crate) object: u32,
    /// The id and the stack of its [`Waker`].
    pub(crate) waker: Option<(u32, Sample)>,
}

#[derive(Debug, Default)]
pub(crate) struct LongWaits {
    /// Largest first.
    pub(crate) sites: Vec<WaitSite>,
    /// How many waits have a stack that reaches the thread's start, one that is cut short, and none.
    pub(crate) whole: u64,
    pub(crate) cut_short: u64,
    pub(crate) without_stack: u64,
}
