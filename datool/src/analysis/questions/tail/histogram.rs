//! A function's durations, in buckets that grow by a constant factor.

use std::io;

use super::call_log::{Logged, fold_log};
use crate::analysis::{Latency, Profile};

const MAX_BUCKETS: u32 = 20;

/// A range of durations, both ends included, and the number of calls in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bucket {
    pub(crate) from_ns: u64,
    pub(crate) to_ns: u64,
    pub(crate) calls: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Histogram {
    pub(crate) buckets: Vec<Bucket>,
}

impl Histogram {
    /// Makes an empty histogram that is just wide enough for these calls.
    pub(crate) fn for_calls(latency: Option<Latency>) -> Self {
        let Some(Latency { min_ns, max_ns, .. }) = latency else { return Self::default() };
        let least = min_ns.max(1) as f64;
        let factor = (max_ns as f64 / least).powf(1.0 / f64::from(MAX_BUCKETS));
        let mut ends_ns: Vec<u64> = (1..MAX_BUCKETS)
            .map(|step| ((least * factor.powf(step.into())) as u64).clamp(min_ns, max_ns))
            .chain([max_ns])
            .collect();
        ends_ns.dedup();
        let mut buckets = Vec::with_capacity(ends_ns.len());
        let mut from_ns = min_ns;
        for to_ns in ends_ns {
            buckets.push(Bucket { from_ns, to_ns, calls: 0 });
            from_ns = to_ns.saturating_add(1);
        }
        Self { buckets }
    }

    /// Adds the calls of a histogram that has the same buckets.
    pub(crate) fn add(&mut self, other: &Self) {
        for (own, more) in self.buckets.iter_mut().zip(&other.buckets) {
            own.calls += more.calls;
        }
    }

    #[inline]
    pub(crate) fn record(&mut self, duration_ns: u64, calls: u64) {
        // Most calls are in the first buckets, so this is quicker than a binary search.
        if let Some(bucket) = self.buckets.iter_mut().find(|bucket| duration_ns <= bucket.to_ns) {
            bucket.calls += calls;
        }
    }
}

/// The histograms that the profile was asked for, each with the index of its function.
pub(crate) fn histograms(profile: &Profile) -> io::Result<Vec<(usize, Histogram)>> {
    let wanted = profile.called_namesakes(profile.options().questions.histogram.as_deref());
    let empty = |function: usize| (function, Histogram::for_calls(profile.functions[function].all));
    let mut all: Vec<_> = wanted.map(empty).collect();
    let parts = fold_log(profile, &all, |histograms, logged| {
        if let Logged::Call { function, duration_ns, calls, .. } = logged
            && let Some((_, own)) = histograms.iter_mut().find(|(other, _)| *other == function)
        {
            own.record(duration_ns, calls);
        }
    })?;
    for part in parts {
        for ((_, sum), (_, more)) in all.iter_mut().zip(part) {
            sum.add(&more);
        }
    }
    Ok(all)
}
