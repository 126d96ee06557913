//! One function's calls, by their durations.
//!
//! What counts as slow is known only at the end, so calls are added up in narrow buckets of durations.
//! Each bucket also keeps a fair choice of those calls in which a sample or a long wait fell.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher},
    ops::Range,
    sync::Arc,
};

use crate::{
    analysis::{Latency, Wait, Waits, Waker, add_saturating, totals::series::Series},
    event::Sample,
};

const BUCKETS_PER_DOUBLING: f64 = 8.0;
const KEPT_CALLS: usize = 200;
/// Of one call. Further stacks count as time without one.
const MAX_PARTS: usize = 400;

/// A call's samples at one stack, or its long waits at one stack and for one thread.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) stack: Sample,
    /// `None` is on the CPU, where `ns` is a sampling period for each sample.
    pub(super) wait: Option<Wait>,
    pub(super) object: u32,
    pub(super) waker: Option<Arc<Waker>>,
    pub(super) is_ended_by_interrupt: bool,
    pub(super) count: u64,
    pub(super) ns: u64,
    /// Of the first.
    pub(super) start_ns: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) count: u64,
    pub(super) ns: u64,
}

impl Tally {
    pub(super) fn add(&mut self, other: Self) {
        self.count += other.count;
        add_saturating(&mut self.ns, other.ns);
    }
}

/// What is known exactly of a call, or of several together.
#[derive(Clone, Debug, Default)]
pub(super) struct Sums {
    pub(super) calls: Tally,
    pub(super) waits: Waits,
    /// By the numbers of the states.
    pub(super) wait_counts: [u64; Wait::EVERY.len()],
    /// The calls inside of the functions that the user has named, by the pairing's numbers.
    pub(super) callees: BTreeMap<usize, Tally>,
}

impl Sums {
    pub(super) fn add(&mut self, other: &Self) {
        self.calls.add(other.calls);
        self.waits.add(&other.waits);
        self.wait_counts.iter_mut().zip(other.wait_counts).for_each(|(own, more)| *own += more);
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
pub(super) struct Call {
    pub(super) start_ns: u64,
    pub(super) sums: Sums,
    pub(super) parts: Vec<Part>,
}

impl Call {
    pub(super) fn add_part(&mut self, part: &Part) {
        let key = |it: &Part| (it.stack, it.wait, it.waker.as_ref().map(|waker| waker.tid));
        if let Some(known) = self.parts.iter_mut().find(|known| key(known) == key(part)) {
            known.count += part.count;
            add_saturating(&mut known.ns, part.ns);
        } else if self.parts.len() < MAX_PARTS {
            self.parts.push(part.clone());
        }
    }
}

#[derive(Debug, Default)]
struct Bucket {
    sums: Sums,
    /// How many of its calls have parts, and some of those.
    detailed: u64,
    kept: Vec<Call>,
}

impl Bucket {
    fn add(&mut self, mut call: Call) {
        self.sums.add(&call.sums);
        // Only their sums are compared, and there can be thousands.
        call.sums.callees.clear();
        if call.parts.is_empty() {
            return;
        }
        self.detailed += 1;
        // Reservoir sampling, with a hash for its dice, so that a replay keeps the same calls.
        let dice = BuildHasherDefault::<DefaultHasher>::default().hash_one(self.detailed);
        if self.kept.len() < KEPT_CALLS {
            self.kept.push(call);
        } else if let Some(slot) = self.kept.get_mut((dice % self.detailed) as usize) {
            *slot = call;
        }
    }
}

/// The calls within some bounds of duration.
#[derive(Default)]
pub(super) struct Class<'a> {
    pub(super) sums: Sums,
    /// Each with the number of calls that it stands for.
    pub(super) detailed: Vec<(&'a Call, f64)>,
}

#[derive(Debug, Default)]
pub(super) struct Calls {
    buckets: BTreeMap<u16, Bucket>,
    /// From the pauses of its probes: the calls that were seen to stall, and all the time that was seen in it.
    stalls: BTreeMap<u16, Bucket>,
    pub(super) unprobed_ns: u64,
    /// As they were measured, with the time that datool itself took from them.
    durations: Series,
    /// Also those of calls that never ended.
    pub(super) entries: u64,
    /// Whether another subject was called inside one of them.
    pub(super) has_inner_subject: bool,
}

fn bucket_of(duration_ns: u64) -> u16 {
    ((duration_ns.max(1) as f64).log2() * BUCKETS_PER_DOUBLING) as u16
}

impl Calls {
    /// `measured_ns` is `None` for a call that had not ended.
    pub(super) fn add(&mut self, call: Call, measured_ns: Option<u64>) {
        measured_ns.into_iter().for_each(|ns| self.durations.record(ns));
        self.buckets.entry(bucket_of(call.sums.calls.ns)).or_default().add(call);
    }

    pub(super) fn add_stall(&mut self, call: Call) {
        self.stalls.entry(bucket_of(call.sums.calls.ns)).or_default().add(call);
    }

    pub(super) fn complete(&self) -> u64 {
        self.durations.calls()
    }

    pub(super) fn latency(&self) -> Option<Latency> {
        self.durations.clone().latency()
    }

    /// To within a bucket.
    pub(super) fn percentile_ns(&self, percent: u64) -> u64 {
        let tallies = || self.buckets.values().map(|bucket| bucket.sums.calls);
        let mut left = (tallies().map(|it| it.count).sum::<u64>() * percent).div_ceil(100);
        let reaches = |tally: &Tally| {
            left = left.saturating_sub(tally.count);
            left == 0
        };
        tallies().find(reaches).map_or(0, |tally| tally.ns / tally.count.max(1))
    }

    pub(super) fn class(&self, range_ns: Range<u64>) -> Class<'_> {
        Class::of(self.buckets.values(), range_ns)
    }

    /// With the stalls, and how many of those there are.
    pub(super) fn slow_class(&self, from_ns: u64) -> (Class<'_>, u64) {
        let all = Class::of(self.buckets.values().chain(self.stalls.values()), from_ns..u64::MAX);
        (all, Class::of(self.stalls.values(), from_ns..u64::MAX).sums.calls.count)
    }
}

impl<'a> Class<'a> {
    /// Those of the buckets whose mean lies in this range.
    fn of(buckets: impl Iterator<Item = &'a Bucket>, range_ns: Range<u64>) -> Self {
        let mut class = Self::default();
        for Bucket { sums, detailed, kept } in buckets {
            if range_ns.contains(&(sums.calls.ns / sums.calls.count.max(1))) {
                class.sums.add(sums);
                let weight = *detailed as f64 / kept.len() as f64;
                class.detailed.extend(kept.iter().map(|call| (call, weight)));
            }
        }
        class
    }
}
