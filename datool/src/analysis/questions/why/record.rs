//! What is known of one call: its times exactly, and its stacks with their weights.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    analysis::{
        Hop, Hops, SampleInterval, Sampling, Stage, Values, Wait, WaitWithStack, Waits, Waker,
        add_saturating,
    },
    event::{NO_OBJECT, Sample, SiteId},
};

/// A call keeps this many different stacks. The time of any further ones is unexplained.
const MAX_STACKS: usize = 400;

/// Zero for a whole of nothing.
pub(super) fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// A part of a call's time that is compared by itself. A function's call has one for each state of its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Part {
    /// The upstream in which a request spent it.
    pub(super) server: Option<SiteId>,
    pub(super) stage: Stage,
}

impl Part {
    pub(super) fn new(hops: &[Hop], stage: Stage) -> Self {
        Self { server: hops.last().map(|hop| hop.site), stage }
    }

    /// `None` is on the CPU.
    pub(super) fn own(state: Option<Wait>) -> Self {
        Self { server: None, stage: Stage::of_state(state) }
    }
}

/// One or more samples at one stack, or waits at one stack, on one object and for one thread.
#[derive(Clone, Debug)]
pub(in crate::analysis) struct WeightedStack {
    pub(in crate::analysis) stack: Sample,
    pub(super) stage: Stage,
    pub(super) hops: Hops,
    /// The thread of the first of them.
    pub(super) pid: u32,
    pub(super) tid: u32,
    pub(in crate::analysis) object: u32,
    pub(super) waker: Option<Arc<Waker>>,
    pub(super) is_ended_by_interrupt: bool,
    /// True if a clock's tick picked it, so that its weight is an estimate. A long wait is exact.
    pub(super) is_sampled: bool,
    /// A wait for a CPU that datool itself had is no cause.
    pub(super) is_behind_tracer: bool,
    /// How many samples or waits it has, and the time that they stand for.
    pub(in crate::analysis) weight: Tally,
    /// How long its waits really were, together.
    pub(in crate::analysis) waited_ns: u64,
    /// When the first of them began.
    pub(in crate::analysis) start_ns: u64,
}

impl WeightedStack {
    pub(in crate::analysis) fn of_sample(interval: &SampleInterval, sampling: &Sampling) -> Self {
        Self {
            stack: interval.sample,
            stage: Stage::Running,
            hops: None,
            pid: interval.pid,
            tid: interval.tid,
            object: NO_OBJECT,
            waker: None,
            is_ended_by_interrupt: false,
            is_sampled: true,
            is_behind_tracer: false,
            weight: Tally { count: 1, ns: sampling.period_ns() },
            waited_ns: 0,
            start_ns: interval.time_ns,
        }
    }

    pub(in crate::analysis) fn of_wait(interval: &WaitWithStack) -> Self {
        let waited_ns = interval.end_ns - interval.start_ns;
        Self {
            stack: interval.stacks.own,
            stage: Stage::Waiting(interval.wait),
            hops: None,
            pid: interval.pid,
            tid: interval.tid,
            object: interval.stacks.object,
            waker: interval.waker.clone(),
            is_ended_by_interrupt: interval.is_ended_by_interrupt,
            is_sampled: interval.weight_ns != waited_ns,
            is_behind_tracer: false,
            weight: Tally { count: 1, ns: interval.weight_ns },
            waited_ns,
            start_ns: interval.start_ns,
        }
    }

    /// `None` is on the CPU.
    pub(in crate::analysis) fn state(&self) -> Option<Wait> {
        self.stage.state()
    }

    pub(super) fn hops(&self) -> &[Hop] {
        self.hops.as_deref().unwrap_or_default()
    }

    pub(super) fn part(&self) -> Part {
        Part::new(self.hops(), self.stage)
    }

    /// Where the innermost upstream was asked.
    pub(super) fn caller_stack(&self) -> u32 {
        self.hops().last().map_or(Sample::NONE, |hop| hop.caller_stack).stack
    }

    fn is_like(&self, other: &Self) -> bool {
        let waker_tid = |stack: &Self| stack.waker.as_ref().map(|waker| waker.tid);
        (self.stack, self.part(), self.is_sampled) == (other.stack, other.part(), other.is_sampled)
            && (self.object, self.is_behind_tracer) == (other.object, other.is_behind_tracer)
            && waker_tid(self) == waker_tid(other)
            && self.caller_stack() == other.caller_stack()
    }
}

/// A number of things, and their time together.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::analysis) struct Tally {
    pub(in crate::analysis) count: u64,
    pub(in crate::analysis) ns: u64,
}

impl Tally {
    pub(in crate::analysis) fn add(&mut self, other: Self) {
        self.count += other.count;
        add_saturating(&mut self.ns, other.ns);
    }

    pub(super) fn mean_ns(self) -> f64 {
        fraction(self.ns as f64, self.count as f64)
    }
}

/// The exact times of one call, or of several together.
#[derive(Clone, Debug, Default)]
pub(in crate::analysis) struct Times {
    pub(in crate::analysis) calls: Tally,
    pub(super) waits: Waits,
    /// The calls of other traced functions inside them, by their ids.
    pub(super) callees: BTreeMap<usize, Tally>,
    /// The time that requests spent on no thread of the target.
    pub(super) elsewhere: BTreeMap<Part, u64>,
    /// The unknown time of requests. Unlike a call's, it does not count as running.
    pub(super) unseen_ns: u64,
}

impl Times {
    pub(super) fn add(&mut self, other: &Self) {
        self.calls.add(other.calls);
        self.waits.add(&other.waits);
        add_saturating(&mut self.unseen_ns, other.unseen_ns);
        for (callee, tally) in &other.callees {
            self.callees.entry(*callee).or_default().add(*tally);
        }
        for (part, ns) in &other.elsewhere {
            self.record(*part, *ns);
        }
    }

    /// The times of this many times as many calls. Only requests are scaled, and those have no callees.
    pub(super) fn scaled(&self, factor: f64) -> Self {
        let scale = |ns: u64| (ns as f64 * factor) as u64;
        let calls = Tally { count: scale(self.calls.count), ns: scale(self.calls.ns) };
        let mut scaled = Self { calls, unseen_ns: scale(self.unseen_ns), ..Self::default() };
        for part in self.parts() {
            scaled.record(part, scale(self.ns_in(part)));
        }
        scaled
    }

    /// Adds time of requests in which nothing was seen.
    pub(super) fn record_unseen(&mut self, ns: u64) {
        self.waits.record(Wait::Unknown, ns);
        add_saturating(&mut self.unseen_ns, ns);
    }

    pub(super) fn record(&mut self, part: Part, ns: u64) {
        match (part.server, part.stage) {
            (None, Stage::Running) => {}
            (None, Stage::Waiting(wait)) => self.waits.record(wait, ns),
            _ => add_saturating(self.elsewhere.entry(part).or_default(), ns),
        }
    }

    /// The target's own running is all the time that is not known to be anything else.
    pub(super) fn ns_in(&self, part: Part) -> u64 {
        match (part.server, part.stage) {
            (None, Stage::Running) => {
                let left_ns = self.calls.ns.saturating_sub(self.waits.total_ns());
                let left_ns = left_ns.saturating_sub(self.unseen_ns);
                self.elsewhere.values().fold(left_ns, |left_ns, ns| left_ns.saturating_sub(*ns))
            }
            (None, Stage::Waiting(wait)) => self.waits.ns(wait),
            _ => self.elsewhere.get(&part).copied().unwrap_or(0),
        }
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = Part> {
        let states = [None].into_iter().chain(Wait::EVERY.map(Some));
        states.map(Part::own).chain(self.elsewhere.keys().copied())
    }
}

#[derive(Clone, Debug, Default)]
pub(in crate::analysis) struct CallRecord {
    pub(in crate::analysis) start_ns: u64,
    pub(in crate::analysis) times: Times,
    pub(in crate::analysis) stacks: Vec<WeightedStack>,
    /// A request's first words, if the trace has them.
    pub(super) label: Option<Values>,
}

impl CallRecord {
    pub(super) fn add_stack(&mut self, new: &WeightedStack) {
        if let Some(known) = self.stacks.iter_mut().find(|known| known.is_like(new)) {
            // The longest wait tells the most about its waker.
            if !new.stage.is_on_thread() && new.waited_ns > known.waited_ns {
                known.waker.clone_from(&new.waker);
                known.is_ended_by_interrupt = new.is_ended_by_interrupt;
            }
            known.weight.add(new.weight);
            add_saturating(&mut known.waited_ns, new.waited_ns);
        } else if self.stacks.len() < MAX_STACKS {
            self.stacks.push(new.clone());
        }
    }
}
