//! The one definition of a slow call.
//!
//! The durations of a healthy program form one *hump*, which can be wide: requests differ in size. Its upper
//! end is no tail, even at several times the median. So the hump's width is taken from the quartiles, as that
//! of a log-normal distribution, and a tail begins where calls are far more common than that would make them.

use std::f64::consts::TAU;

use super::{
    records::{BucketIndex, CallRecords, bucket_of, edge_ns},
    tuning::Tuning,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SlowRule {
    /// The calls in the tail.
    Tail,
    /// The calls over a limit that the user has set. A single one is too many.
    Over { limit_ns: u64 },
    /// All calls, against none. That shows where the time goes.
    All,
}

/// Which calls are slow, and which typical. Those in between are neither.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Bounds {
    pub(super) first_slow: BucketIndex,
    /// The typical calls are in the buckets before this one.
    pub(super) after_typical: BucketIndex,
    /// False if the slow calls are no more than the hump's own upper end.
    pub(crate) is_beyond_hump: bool,
}

impl Bounds {
    fn at(index: BucketIndex, is_beyond_hump: bool) -> Self {
        Self { first_slow: index, after_typical: index, is_beyond_hump }
    }

    /// The lowest bounds that calls with this median can have.
    pub(in crate::analysis) fn lowest(median_ns: f64, has_stacks: bool, tuning: &Tuning) -> Self {
        let least_extra_ns = if has_stacks { tuning.least_extra_ns } else { 0.0 };
        let least_ns = (median_ns * tuning.slow_factor).max(median_ns + least_extra_ns);
        Self::at(bucket_of(least_ns as u64).saturating_add(1), false)
    }

    pub(crate) fn slow_from_ns(self) -> u64 {
        edge_ns(self.first_slow).ceil() as u64
    }

    pub(crate) fn typical_to_ns(self) -> u64 {
        (edge_ns(self.after_typical).ceil() as u64).saturating_sub(1)
    }
}

struct Hump {
    calls: f64,
    median_ns: f64,
    /// The standard deviation of the durations' logarithms.
    width: f64,
}

impl Hump {
    fn of(records: &CallRecords, tuning: &Tuning) -> Self {
        /// How many standard deviations a normal distribution's quartiles are from its median.
        const QUARTILE: f64 = 0.6745;
        let [lower_ns, median_ns, upper_ns] =
            [0.25, 0.5, 0.75].map(|part| records.quantile_ns(part));
        let lower_side = (median_ns / lower_ns).ln();
        let upper_side = (upper_ns / median_ns).ln();
        let width = upper_side.min(tuning.most_skew * lower_side) / QUARTILE;
        // The quartiles of few calls can lie close together by chance, and must not make a tail of the rest.
        let calls = records.complete_calls() as f64;
        let widest = width * (1.0 + tuning.standard_errors / calls.sqrt());
        Self { calls, median_ns, width: widest }
    }

    /// How many of its calls take at least this long, or a few more.
    fn calls_from(&self, duration_ns: f64) -> f64 {
        let deviations = (duration_ns / self.median_ns).ln() / self.width;
        // A normal distribution's tail is at most its density over the distance.
        let density = (-deviations * deviations / 2.0).exp() / TAU.sqrt();
        self.calls * (density / deviations).min(0.5)
    }
}

impl SlowRule {
    /// The bounds at which to look for causes, the more telling first.
    pub(super) fn bounds(self, records: &CallRecords, tuning: &Tuning) -> Vec<Bounds> {
        match self {
            Self::All => vec![Bounds::at(0, true)],
            Self::Over { limit_ns } => vec![Bounds::at(bucket_of(limit_ns), true)],
            Self::Tail => bounds_of_tail(records, tuning),
        }
    }
}

/// The duration that only one in a hundred of the hump's calls exceeds.
pub(super) fn longest_ordinary_ns(records: &CallRecords, tuning: &Tuning) -> f64 {
    const DEVIATIONS: f64 = 2.326;
    let hump = Hump::of(records, tuning);
    hump.median_ns * (DEVIATIONS * hump.width).exp()
}

/// The duration of the quick calls, if a quarter or more are far below the median. No single hump is that wide,
/// so the calls are of two sorts, and the slower sort is too common to be a tail.
pub(super) fn quick_hump_ns(records: &CallRecords, tuning: &Tuning) -> Option<f64> {
    let [lower_ns, median_ns] = [0.25, 0.5].map(|part| records.quantile_ns(part));
    let least_ns = (lower_ns * tuning.slow_factor.powi(2)).max(lower_ns + tuning.least_extra_ns);
    (median_ns >= least_ns).then_some(lower_ns)
}

fn bounds_of_tail(records: &CallRecords, tuning: &Tuning) -> Vec<Bounds> {
    let hump = Hump::of(records, tuning);
    let lowest = Bounds::lowest(hump.median_ns, true, tuning);
    let is_beyond_hump = |index: &BucketIndex| {
        let most_in_hump = tuning.beyond_hump_factor * hump.calls_from(edge_ns(*index));
        let by_chance = tuning.standard_errors * most_in_hump.sqrt();
        records.count_from(*index) as f64 > most_in_hump + by_chance
    };
    let last = records.last_bucket().unwrap_or(0);
    let Some(first_slow) = (lowest.first_slow..=last).find(is_beyond_hump) else {
        return vec![lowest];
    };
    let tail = Bounds { first_slow, is_beyond_hump: true, ..lowest };
    // A small tail can hide in a wide hump, and still show by what its calls do.
    if first_slow == lowest.first_slow { vec![tail] } else { vec![tail, lowest] }
}
