//! What is known about a stretch of time besides its length: why it waited, and what ran.

use std::collections::BTreeMap;

use crate::{
    analysis::add_saturating,
    event::{MAX_COUNTERS, Sample},
};

/// What a thread did while it was not seen to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Wait {
    /// Also stopped, or a fiber that is switched out.
    Sleep,
    /// Uninterruptible, as for a disk or a kernel lock.
    Blocked,
    /// Preempted, or woken and not yet run.
    Runqueue,
    /// It may have run or waited: a switch is missing, or Go may have parked the goroutine. This
    /// counts as self time, not as time off the CPU.
    Unknown,
    /// A goroutine that waits in Go's scheduler. Only a trace of waits sees that.
    Parked,
}

impl Wait {
    /// Those in which a thread is off the CPU.
    pub(crate) const ALL: [Self; 3] = [Self::Sleep, Self::Blocked, Self::Runqueue];

    pub(crate) const WITH_UNKNOWN: [Self; 4] =
        [Self::Sleep, Self::Blocked, Self::Runqueue, Self::Unknown];

    /// Those in which a call is.
    pub(crate) const OFF_CPU: [Self; 4] =
        [Self::Sleep, Self::Blocked, Self::Runqueue, Self::Parked];
    /// In the order of their numbers.
    pub(crate) const EVERY: [Self; 5] =
        [Self::Sleep, Self::Blocked, Self::Runqueue, Self::Unknown, Self::Parked];

    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Sleep => "asleep",
            Self::Blocked => "blocked",
            Self::Runqueue => "waiting for a CPU",
            Self::Unknown => "state unknown",
            Self::Parked => "parked",
        }
    }

    /// For programs.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Sleep => "sleep",
            Self::Blocked => "blocked",
            Self::Runqueue => "runqueue",
            Self::Unknown => "unknown",
            Self::Parked => "parked",
        }
    }
}

/// Time off the CPU, by its reason, and unknown time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Waits([u64; Wait::EVERY.len()]);

impl Waits {
    pub(crate) fn ns(&self, wait: Wait) -> u64 {
        self.0[wait as usize]
    }

    /// Off the CPU.
    pub(crate) fn total_ns(&self) -> u64 {
        Wait::OFF_CPU.iter().fold(0, |sum, wait| sum.saturating_add(self.ns(*wait)))
    }

    /// For those of a function's own time: the part of its self time that is unknown.
    pub(crate) fn unknown_in(&self, self_ns: u64) -> u64 {
        self.ns(Wait::Unknown).min(self_ns)
    }

    /// Likewise: whether that part is large enough to matter, at a hundredth of its own time.
    pub(crate) fn casts_doubt_on(&self, self_ns: u64) -> bool {
        let unknown_ns = self.unknown_in(self_ns);
        unknown_ns > 0 && unknown_ns >= self_ns.saturating_add(self.total_ns()) / 100
    }

    pub(in crate::analysis) fn record(&mut self, wait: Wait, duration_ns: u64) {
        add_saturating(&mut self.0[wait as usize], duration_ns);
    }

    /// Takes away up to this much, and returns how much that was.
    pub(in crate::analysis) fn take(&mut self, wait: Wait, most_ns: u64) -> u64 {
        let taken_ns = self.ns(wait).min(most_ns);
        self.0[wait as usize] -= taken_ns;
        taken_ns
    }

    pub(crate) fn add(&mut self, other: &Self) {
        Wait::EVERY.into_iter().for_each(|wait| self.record(wait, other.ns(wait)));
    }

    /// Cuts it down to at most this much, and returns how much is left off the CPU.
    pub(in crate::analysis) fn limit(&mut self, most_ns: u64) -> u64 {
        self.0.iter_mut().fold(0, |sum_ns, ns| {
            *ns = (*ns).min(most_ns - sum_ns);
            sum_ns + *ns
        });
        self.total_ns()
    }
}

/// An amount for each of a trace's counters.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Counts(Option<Box<[u64; MAX_COUNTERS]>>);

impl Counts {
    pub(crate) fn get(&self, counter: usize) -> u64 {
        self.0.as_ref().and_then(|amounts| amounts.get(counter).copied()).unwrap_or(0)
    }

    pub(in crate::analysis) fn record(&mut self, counter: usize, amount: u64) {
        add_saturating(&mut self.0.get_or_insert_default()[counter], amount);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        other
            .0
            .iter()
            .flat_map(|amounts| amounts.iter())
            .enumerate()
            .for_each(|(counter, amount)| self.record(counter, *amount));
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Detail {
    pub(crate) waits: Waits,
    pub(crate) counts: Counts,
    pub(crate) samples: BTreeMap<Sample, u64>,
    /// Those that `--module` leaves out. They still stand for their share of the time.
    pub(crate) other_samples: u64,
    pub(crate) wait_stacks: TimeByStack,
}

/// The time of the long waits, by their stacks.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::box_collection, reason = "every call path has one, and most are empty")]
pub(crate) struct TimeByStack(Option<Box<BTreeMap<(Wait, Sample), u64>>>);

impl TimeByStack {
    pub(in crate::analysis) fn record(&mut self, wait: Wait, stack: Sample, duration_ns: u64) {
        add_saturating(
            self.0.get_or_insert_default().entry((wait, stack)).or_default(),
            duration_ns,
        );
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Wait, Sample, u64)> {
        self.0.iter().flat_map(|times| times.iter()).map(|(&(wait, stack), &ns)| (wait, stack, ns))
    }
}

impl Detail {
    pub(crate) fn add(&mut self, other: &Self) {
        self.waits.add(&other.waits);
        self.counts.add(&other.counts);
        self.other_samples += other.other_samples;
        other
            .wait_stacks
            .iter()
            .for_each(|(wait, stack, ns)| self.wait_stacks.record(wait, stack, ns));
        for (sample, count) in &other.samples {
            *self.samples.entry(*sample).or_default() += count;
        }
    }
}
