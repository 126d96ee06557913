//! What is known about a stretch of time besides its length: why it waited, and what ran.

use std::collections::BTreeMap;

use crate::{
    analysis::add_saturating,
    event::{MAX_COUNTERS, Sample},
};

/// What a thread did while it was not seen to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Wait {
    /// Asleep. A stopped thread and a fiber that is switched out also count as this.
    Sleep,
    /// Uninterruptible, as for a disk or a kernel lock.
    Blocked,
    /// Preempted, or woken and not yet run.
    Runqueue,
    /// The thread may have run or waited: a switch is missing, or Go may have parked the goroutine.
    /// This counts as self time, not as time off the CPU.
    Unknown,
    /// A goroutine that waits in Go's scheduler. Only a trace of waits sees that.
    Parked,
}

impl Wait {
    /// The states in which a thread is off the CPU.
    pub(crate) const ALL: [Self; 3] = [Self::Sleep, Self::Blocked, Self::Runqueue];

    /// The states in which a thread is not known to run.
    pub(crate) const WITH_UNKNOWN: [Self; 4] =
        [Self::Sleep, Self::Blocked, Self::Runqueue, Self::Unknown];

    /// The states in which a call is off the CPU. Unlike a thread, a call can be parked.
    pub(crate) const OFF_CPU: [Self; 4] =
        [Self::Sleep, Self::Blocked, Self::Runqueue, Self::Parked];

    /// Every state, in the order of the variants' numbers.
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

    /// The state's name in machine-readable output.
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

    /// The time off the CPU, which leaves out the unknown time.
    pub(crate) fn total_ns(&self) -> u64 {
        Wait::OFF_CPU.iter().fold(0, |sum, wait| sum.saturating_add(self.ns(*wait)))
    }

    /// The part of a function's self time that is unknown. `self` must hold the waits outside the
    /// function's callees.
    pub(crate) fn unknown_in(&self, self_ns: u64) -> u64 {
        self.ns(Wait::Unknown).min(self_ns)
    }

    /// Whether [`Self::unknown_in`] is large enough to matter: at least a hundredth of the
    /// function's own time, on the CPU and off it.
    pub(crate) fn casts_doubt_on(&self, self_ns: u64) -> bool {
        let unknown_ns = self.unknown_in(self_ns);
        unknown_ns > 0 && unknown_ns >= self_ns.saturating_add(self.total_ns()) / 100
    }

    pub(in crate::analysis) fn record(&mut self, wait: Wait, duration_ns: u64) {
        add_saturating(&mut self.0[wait as usize], duration_ns);
    }

    /// Takes up to `most_ns` away from one state, and returns how much it took.
    pub(in crate::analysis) fn take(&mut self, wait: Wait, most_ns: u64) -> u64 {
        let taken_ns = self.ns(wait).min(most_ns);
        self.0[wait as usize] -= taken_ns;
        taken_ns
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for wait in Wait::EVERY {
            self.record(wait, other.ns(wait));
        }
    }

    /// Cuts the times down until they add up to at most `most_ns`, and returns how much time off
    /// the CPU is left. The later states are cut first.
    pub(in crate::analysis) fn limit(&mut self, most_ns: u64) -> u64 {
        let mut left_ns = most_ns;
        for ns in &mut self.0 {
            *ns = (*ns).min(left_ns);
            left_ns -= *ns;
        }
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
        let Some(amounts) = &other.0 else { return };
        for (counter, amount) in amounts.iter().enumerate() {
            self.record(counter, *amount);
        }
    }
}

/// The waits, counts and samples of a stretch of time.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Detail {
    pub(crate) waits: Waits,
    pub(crate) counts: Counts,
    pub(crate) samples: BTreeMap<Sample, u64>,
    /// The number of samples that `--module` leaves out. They still stand for their share of the
    /// time.
    pub(crate) other_samples: u64,
    pub(crate) wait_stacks: TimeByStack,
}

/// The time of the long waits, by their stacks.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::box_collection, reason = "every call path has one, and most are empty")]
pub(crate) struct TimeByStack(Option<Box<BTreeMap<(Wait, Sample), u64>>>);

impl TimeByStack {
    pub(in crate::analysis) fn record(&mut self, wait: Wait, stack: Sample, duration_ns: u64) {
        let times = self.0.get_or_insert_default();
        add_saturating(times.entry((wait, stack)).or_default(), duration_ns);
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
        for (wait, stack, ns) in other.wait_stacks.iter() {
            self.wait_stacks.record(wait, stack, ns);
        }
        for (sample, count) in &other.samples {
            *self.samples.entry(*sample).or_default() += count;
        }
    }
}
