//! The intervals that the pairing yields: single calls, waits, samples and states of threads.
//!
//! Threads and functions have the pairing's own numbers at first. A [`Timeline`](super::Timeline) replaces
//! them with indexes into the profile.

use std::sync::Arc;

use super::request::Request;
use crate::{
    analysis::{Apart, Peer, Reason, Values, Wait, WaitStacks, Waker},
    event::{CountedTurns, Sample},
};

/// One of the stacks that calls pair on: a thread's own, a fiber's or a goroutine's. Each instance
/// of a `--span` has one too, and so has each request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct StackId {
    /// An index into the profile's threads.
    pub(crate) thread: usize,
    /// Zero for the thread's own stack.
    pub(in crate::analysis) serial: u64,
}

impl StackId {
    pub(crate) fn own(thread: usize) -> Self {
        Self { thread, serial: 0 }
    }

    /// Whether this is the stack that the thread began with.
    pub(crate) fn is_own(self) -> bool {
        self.serial == 0
    }
}

/// Where and when a call begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub(crate) start_ns: u64,
    pub(crate) stack: StackId,
    /// How many calls are open around the call.
    pub(crate) depth: usize,
    /// An index into the profile's functions.
    pub(crate) function: usize,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Returned(u64),
    /// The call ended in a tail jump, so its result is unknown.
    Jumped,
    Incomplete(Reason),
}

/// A call that has ended, complete or not.
#[derive(Clone, Debug)]
pub(crate) struct CallInterval {
    pub(crate) entry: Entry,
    /// False for a call that was open already; no [`Interval::Entry`] has announced it.
    pub(crate) was_entered: bool,
    pub(crate) end_ns: u64,
    /// The duration as it counts in the percentiles, which is compensated if they are.
    pub(crate) duration_ns: u64,
    pub(crate) self_ns: u64,
    /// The part of `self_ns` in which the thread may have waited.
    pub(crate) unknown_ns: u64,
    /// The time off the CPU, callees included.
    pub(crate) off_cpu_ns: u64,
    pub(crate) outcome: Outcome,
    /// The CPU on which the call ended.
    pub(crate) cpu: u32,
    pub(crate) values: Option<Values>,
    pub(crate) request: Option<Arc<Request>>,
}

impl CallInterval {
    /// Whether it is one of the slow or odd requests that alone have events between bursts.
    pub(crate) fn is_between_bursts(&self) -> bool {
        self.request.as_ref().is_some_and(|request| request.is_between_bursts)
    }

    /// Whether the call is known to have lasted `duration_ns`, or at least that long.
    pub(crate) fn is_timed(&self) -> bool {
        match self.outcome {
            Outcome::Incomplete(reason) => reason.gives_lower_bound() && self.duration_ns > 0,
            Outcome::Returned(_) | Outcome::Jumped => true,
        }
    }

    pub(crate) fn is_complete(&self) -> bool {
        !matches!(self.outcome, Outcome::Incomplete(_))
    }
}

/// A wait directly in the call that `inside` names.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitInterval {
    pub(crate) inside: Entry,
    pub(crate) wait: Wait,
    pub(crate) start_ns: u64,
    pub(crate) duration_ns: u64,
    pub(crate) waker: Option<Peer>,
    /// The stacks of a long wait, if the trace takes those.
    pub(crate) stacks: Option<WaitStacks>,
}

/// A wait that has got a stack, inside a call or not.
#[derive(Clone, Debug)]
pub(crate) struct WaitWithStack {
    /// The stack of calls that waited.
    pub(crate) calls: StackId,
    pub(crate) thread: usize,
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    pub(crate) wait: Wait,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    /// The time that the wait's stack stands for. For a long wait, this is its length.
    pub(crate) weight_ns: u64,
    pub(crate) stacks: WaitStacks,
    pub(crate) waker: Option<Arc<Waker>>,
    /// Whether a hard interrupt woke the thread. For a wait on a futex or on events that means a timeout,
    /// unless the wait's object names the device.
    pub(crate) is_ended_by_interrupt: bool,
}

/// A sample, and where it was taken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SampleInterval {
    /// The stack of calls that was running.
    pub(crate) calls: StackId,
    pub(crate) thread: usize,
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    pub(crate) time_ns: u64,
    pub(crate) sample: Sample,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Running {
        cpu: u32,
    },
    /// `waker` is whoever ended the wait, where that was seen.
    Waiting {
        wait: Wait,
        waker: Option<Peer>,
    },
    Unknown,
}

/// A stretch in which a thread had one state. A thread's states follow each other without gaps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StateInterval {
    pub(crate) thread: usize,
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    pub(crate) state: State,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
}

/// What the pairing yields. An entry comes when its call begins, and all others come when they end,
/// so a call follows its callees and its waits. Only a request's entry comes late, just before its call.
#[derive(Clone, Debug)]
pub(crate) enum Interval {
    Entry(Entry),
    Call(CallInterval),
    Wait(WaitInterval),
    State(StateInterval),
    LongWait(WaitWithStack),
    /// One of the short waits that are sampled, which stands for others too.
    ShortWait(WaitWithStack),
    Sample(SampleInterval),
    /// Turns of a listener that are no requests.
    UntimedTurns {
        function: usize,
        apart: Apart,
        count: u64,
        is_in_burst: bool,
    },
    /// Quick requests of a listener that were only counted.
    Counted {
        function: usize,
        turns: Arc<CountedTurns>,
    },
}

impl Interval {
    /// Builds an interval directly at the end of the list. `push` would build it elsewhere and copy
    /// it, and the CPU is slow to read in large pieces what it has just written in small ones.
    #[inline(always)]
    pub(in crate::analysis) fn append(intervals: &mut Vec<Self>, make: impl FnOnce() -> Self) {
        intervals.extend(std::iter::once_with(make));
    }
}
