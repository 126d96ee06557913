//! What is known about a stretch of time besides its length: why it waited, and what ran.

use std::collections::BTreeMap;

use super::grow;
use crate::event::Sample;

/// Why a thread was off the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Wait {
    /// Also stopped, or a fiber that is switched out.
    Sleep,
    /// Uninterruptible, as for a disk or a kernel lock.
    Blocked,
    /// Preempted, or woken and not yet run.
    Runqueue,
}

impl Wait {
    pub(crate) const ALL: [Self; 3] = [Self::Sleep, Self::Blocked, Self::Runqueue];

    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Sleep => "asleep",
            Self::Blocked => "blocked",
            Self::Runqueue => "waiting for a CPU",
        }
    }

    /// For programs.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Sleep => "sleep",
            Self::Blocked => "blocked",
            Self::Runqueue => "runqueue",
        }
    }
}

/// Time off the CPU, by its reason.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Waits([u64; 3]);

impl Waits {
    pub(crate) fn ns(&self, wait: Wait) -> u64 {
        self.0[wait as usize]
    }

    pub(crate) fn total_ns(&self) -> u64 {
        self.0.iter().fold(0, |sum, ns| sum.saturating_add(*ns))
    }

    pub(super) fn book(&mut self, wait: Wait, duration_ns: u64) {
        grow(&mut self.0[wait as usize], duration_ns);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        Wait::ALL.into_iter().for_each(|wait| self.book(wait, other.ns(wait)));
    }

    /// Cuts it down to at most this much, and returns how much is left.
    pub(super) fn limit(&mut self, most_ns: u64) -> u64 {
        self.0.iter_mut().fold(0, |sum_ns, ns| {
            *ns = (*ns).min(most_ns - sum_ns);
            sum_ns + *ns
        })
    }
}

/// An amount for each of a trace's counters.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Counts(Vec<u64>);

impl Counts {
    pub(crate) fn get(&self, counter: usize) -> u64 {
        self.0.get(counter).copied().unwrap_or(0)
    }

    pub(super) fn book(&mut self, counter: usize, amount: u64) {
        self.0.resize(self.0.len().max(counter + 1), 0);
        grow(&mut self.0[counter], amount);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        other.0.iter().enumerate().for_each(|(counter, amount)| self.book(counter, *amount));
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Detail {
    pub(crate) waits: Waits,
    pub(crate) counts: Counts,
    pub(crate) samples: BTreeMap<Sample, u64>,
    /// Those that `--module` leaves out. They still stand for their share of the time.
    pub(crate) other_samples: u64,
}

impl Detail {
    pub(crate) fn add(&mut self, other: &Self) {
        self.waits.add(&other.waits);
        self.counts.add(&other.counts);
        self.other_samples += other.other_samples;
        for (sample, count) in &other.samples {
            *self.samples.entry(*sample).or_default() += count;
        }
    }
}
