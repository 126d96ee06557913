//! What is known of one call: its times exactly, and its stacks with their weights.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    analysis::{SampleInterval, Sampling, Wait, WaitWithStack, Waits, Waker, add_saturating},
    event::{NO_OBJECT, Sample},
};

/// A call keeps this many different stacks. The time of any further ones is unexplained.
const MAX_STACKS: usize = 400;

/// Zero for a whole of nothing.
pub(super) fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// One or more samples at one stack, or waits at one stack, on one object and for one thread.
#[derive(Clone, Debug)]
pub(in crate::analysis) struct WeightedStack {
    pub(in crate::analysis) stack: Sample,
    /// `None` is on the CPU.
    pub(in crate::analysis) state: Option<Wait>,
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
            state: None,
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
            state: Some(interval.wait),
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

    fn is_like(&self, other: &Self) -> bool {
        let waker_tid = |stack: &Self| stack.waker.as_ref().map(|waker| waker.tid);
        (self.stack, self.state, self.is_sampled) == (other.stack, other.state, other.is_sampled)
            && (self.object, self.is_behind_tracer) == (other.object, other.is_behind_tracer)
            && waker_tid(self) == waker_tid(other)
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
}

impl Times {
    pub(super) fn add(&mut self, other: &Self) {
        self.calls.add(other.calls);
        self.waits.add(&other.waits);
        for (callee, tally) in &other.callees {
            self.callees.entry(*callee).or_default().add(*tally);
        }
    }

    /// `None` is all the time that is not known to be off the CPU.
    pub(super) fn ns_in(&self, state: Option<Wait>) -> u64 {
        match state {
            Some(wait) => self.waits.ns(wait),
            None => self.calls.ns.saturating_sub(self.waits.total_ns()),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(in crate::analysis) struct CallRecord {
    pub(in crate::analysis) start_ns: u64,
    pub(in crate::analysis) times: Times,
    pub(in crate::analysis) stacks: Vec<WeightedStack>,
}

impl CallRecord {
    pub(super) fn add_stack(&mut self, new: &WeightedStack) {
        if let Some(known) = self.stacks.iter_mut().find(|known| known.is_like(new)) {
            known.weight.add(new.weight);
            add_saturating(&mut known.waited_ns, new.waited_ns);
        } else if self.stacks.len() < MAX_STACKS {
            self.stacks.push(new.clone());
        }
    }
}
