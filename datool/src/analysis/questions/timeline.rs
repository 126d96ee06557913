//! Single calls and waits, for the views that need more than a profile's sums.
//!
//! They come from analysing the stream again, and are handed on one by one, so that no view needs
//! memory for all of them.

use std::{io, sync::Arc};

use crate::{
    analysis::{
        Analyzer, Options, Peer, Profile, Reason, Values, Wait, WaitStacks, Waker,
        totals::aggregator::FirstPassResults,
    },
    event::{Event, Note, Sample, Sink},
};

/// One of the stacks that calls pair on: a thread's own, a fiber's or a goroutine's. Each request
/// of a `--span` has one too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct StackId {
    /// An index into the profile's threads.
    pub(crate) thread: usize,
    pub(in crate::analysis) serial: u64,
}

impl StackId {
    pub(crate) fn own(thread: usize) -> Self {
        Self { thread, serial: 0 }
    }

    /// Whether it is the stack that its thread began with.
    pub(crate) fn is_own(self) -> bool {
        self.serial == 0
    }
}

/// Where and when a call begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub(crate) start_ns: u64,
    pub(crate) stack: StackId,
    /// How many calls are open around it.
    pub(crate) depth: usize,
    /// An index into the profile's functions.
    pub(crate) function: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Returned(u64),
    Jumped,
    Incomplete(Reason),
}

#[derive(Clone, Debug)]
pub(crate) struct CallInterval {
    pub(crate) entry: Entry,
    /// False for a call that was open already; no [`Interval::Entry`] has announced it.
    pub(crate) was_entered: bool,
    pub(crate) end_ns: u64,
    /// As in the percentiles, so perhaps compensated.
    pub(crate) duration_ns: u64,
    pub(crate) self_ns: u64,
    /// The part of that in which it may have waited.
    pub(crate) unknown_ns: u64,
    /// With its callees.
    pub(crate) off_cpu_ns: u64,
    pub(crate) outcome: Outcome,
    /// The one on which it ended.
    pub(crate) cpu: u32,
    pub(crate) values: Option<Values>,
}

impl CallInterval {
    /// Whether it lasted `duration_ns`, or at least that long.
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
    /// For a long wait, in a trace of waits.
    pub(crate) stacks: Option<WaitStacks>,
}

/// A wait that has got a stack, inside a call or not.
#[derive(Clone, Debug)]
pub(crate) struct WaitWithStack {
    /// The stack of calls that waited, and its thread and process.
    pub(crate) calls: StackId,
    pub(crate) thread: usize,
    pub(crate) pid: u32,
    pub(crate) wait: Wait,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    /// The time that its stack stands for. That of a long wait is its length.
    pub(crate) weight_ns: u64,
    pub(crate) stacks: WaitStacks,
    pub(crate) waker: Option<Arc<Waker>>,
    /// Whether a hard interrupt woke the thread. For a wait on a futex or on events that means a timeout,
    /// unless the wait's object names the device.
    pub(crate) is_ended_by_interrupt: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SampleInterval {
    /// The stack of calls that was running, and the thread and the process that ran it.
    pub(crate) calls: StackId,
    pub(crate) thread: usize,
    pub(crate) pid: u32,
    pub(crate) time_ns: u64,
    pub(crate) sample: Sample,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Running {
        cpu: u32,
    },
    /// With whoever ended the wait, where that was seen.
    Waiting {
        wait: Wait,
        waker: Option<Peer>,
    },
    Unknown,
}

/// A thread's states follow each other without gaps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StateInterval {
    pub(crate) thread: usize,
    pub(crate) state: State,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
}

/// All but an entry come when they end, so a call follows its callees and its waits.
#[derive(Clone, Debug)]
pub(crate) enum Interval {
    Entry(Entry),
    Call(CallInterval),
    Wait(WaitInterval),
    State(StateInterval),
    LongWait(WaitWithStack),
    /// One of the short waits that are sampled. It stands for others too.
    ShortWait(WaitWithStack),
    Sample(SampleInterval),
}

impl Interval {
    /// Makes an interval in its place at the end of the list. `push` would make it elsewhere and copy it, and
    /// the CPU stalls when it reads in large pieces what it has just written in small ones.
    #[inline(always)]
    pub(in crate::analysis) fn append(intervals: &mut Vec<Self>, make: impl FnOnce() -> Self) {
        intervals.extend(std::iter::once_with(make));
    }
}

/// What it takes to repeat an analysis, and to name things as its profile does.
#[derive(Debug, Default)]
pub(crate) struct Rerun {
    pub(in crate::analysis) options: Options,
    pub(in crate::analysis) first_pass: FirstPassResults,
    pub(in crate::analysis) function_indexes: Vec<usize>,
    pub(in crate::analysis) thread_indexes: Vec<usize>,
}

type Replay<'a> = dyn FnMut(&mut dyn Sink) -> io::Result<()> + 'a;

/// A profile, and a way to go through its calls and waits.
pub(crate) struct Timeline<'a> {
    pub(crate) profile: &'a Profile,
    replay: Box<Replay<'a>>,
}

impl<'a> Timeline<'a> {
    /// `replay` feeds a sink the stream that the profile was made from.
    pub(crate) fn new(
        profile: &'a Profile,
        replay: impl FnMut(&mut dyn Sink) -> io::Result<()> + 'a,
    ) -> Self {
        Self { profile, replay: Box::new(replay) }
    }

    /// Makes one pass over the stream.
    pub(crate) fn each(&mut self, mut visit: impl FnMut(&Interval)) -> io::Result<()> {
        let rerun = &self.profile.rerun;
        let analyzer = Analyzer::for_intervals(rerun.options.clone(), rerun.first_pass.clone());
        let mut pass = Pass { analyzer, rerun, visit: &mut visit };
        (self.replay)(&mut pass)?;
        pass.analyzer.finish_threads();
        pass.hand_on();
        Ok(())
    }
}

impl Rerun {
    /// Gives an entry of the pairing the profile's numbers for its thread and its function.
    pub(in crate::analysis) fn renumber_entry(&self, entry: Entry) -> Option<Entry> {
        let stack =
            StackId { thread: *self.thread_indexes.get(entry.stack.thread)?, ..entry.stack };
        Some(Entry { stack, function: *self.function_indexes.get(entry.function)?, ..entry })
    }

    fn renumber(&self, mut interval: Interval) -> Option<Interval> {
        match &mut interval {
            Interval::Entry(entry)
            | Interval::Call(CallInterval { entry, .. })
            | Interval::Wait(WaitInterval { inside: entry, .. }) => {
                *entry = self.renumber_entry(*entry)?
            }
            Interval::State(StateInterval { thread, .. }) => {
                *thread = *self.thread_indexes.get(*thread)?;
            }
            Interval::Sample(SampleInterval { calls, thread, .. })
            | Interval::LongWait(WaitWithStack { calls, thread, .. })
            | Interval::ShortWait(WaitWithStack { calls, thread, .. }) => {
                calls.thread = *self.thread_indexes.get(calls.thread)?;
                *thread = *self.thread_indexes.get(*thread)?;
            }
        }
        Some(interval)
    }
}

struct Pass<'a> {
    analyzer: Analyzer,
    rerun: &'a Rerun,
    visit: &'a mut dyn FnMut(&Interval),
}

impl Pass<'_> {
    fn hand_on(&mut self) {
        self.analyzer.take_intervals(|interval| {
            self.rerun.renumber(interval.clone()).iter().for_each(&mut self.visit)
        });
    }
}

impl Sink for Pass<'_> {
    fn note(&mut self, note: &Note) {
        self.analyzer.note(note);
    }

    fn events(&mut self, events: &[Event]) {
        self.analyzer.events(events);
        self.hand_on();
    }
}
