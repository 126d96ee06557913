//! The durations of a set of calls: raw while they are few, then in a histogram.

use hdrhistogram::Histogram;

use crate::analysis::{Latency, add_saturating};

/// Once a series has a histogram, it moves its raw values there whenever it has more than this
/// many.
const BATCH_VALUES: usize = 255;

/// A series that takes less memory, for tables that may have thousands, such as one for each
/// thread.
pub(crate) type SmallSeries = Series<1024, 2>;

/// A set of durations, from which percentiles can be taken.
///
/// A series is exact up to `MAX_RAW_VALUES` durations, which take about as much memory as a
/// histogram. Then it *spills* them into a histogram that keeps `DIGITS` significant digits. The
/// count, the sum and the extremes always stay exact.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Series<const MAX_RAW_VALUES: usize = 16_384, const DIGITS: u8 = 3> {
    calls: u64,
    sum_ns: u64,
    min_ns: u64,
    max_ns: u64,
    raw_ns: Vec<u64>,
    histogram: Option<Box<Histogram<u64>>>,
}

impl Series {
    /// Makes a series that keeps these durations exact, however many they are.
    pub(in crate::analysis) fn exact(raw_ns: Vec<u64>) -> Self {
        let mut series = Self::default();
        for &ns in &raw_ns {
            series.widen(1, ns, ns, ns);
        }
        Self { raw_ns, ..series }
    }
}

impl<const MAX_RAW_VALUES: usize, const DIGITS: u8> Series<MAX_RAW_VALUES, DIGITS> {
    #[inline(always)]
    pub(in crate::analysis) fn record(&mut self, duration_ns: u64) {
        self.widen(1, duration_ns, duration_ns, duration_ns);
        self.raw_ns.push(duration_ns);
        // The histogram takes its values in batches, which is faster than one by one.
        let most_raw = if self.histogram.is_some() { BATCH_VALUES } else { MAX_RAW_VALUES };
        if self.raw_ns.len() > most_raw {
            self.spill();
        }
    }

    /// Adds calls of which only a histogram is known, each duration with its count.
    pub(in crate::analysis) fn record_counts(&mut self, counts: &[(u64, u32)]) {
        for &(duration_ns, count) in counts.iter().filter(|(_, count)| *count > 0) {
            let count = u64::from(count);
            self.widen(count, duration_ns.saturating_mul(count), duration_ns, duration_ns);
            record_into(self.spill(), duration_ns, count);
        }
    }

    pub(in crate::analysis) fn calls(&self) -> u64 {
        self.calls
    }

    /// Updates the count, the sum and the extremes with those of further calls.
    #[inline(always)]
    fn widen(&mut self, calls: u64, sum_ns: u64, min_ns: u64, max_ns: u64) {
        self.min_ns = if self.calls == 0 { min_ns } else { self.min_ns.min(min_ns) };
        self.max_ns = self.max_ns.max(max_ns);
        self.calls += calls;
        add_saturating(&mut self.sum_ns, sum_ns);
    }

    /// Bounds the memory of a series that keeps absorbing others, which [`Self::absorb`] does not.
    pub(in crate::analysis) fn spill_if_long(&mut self) {
        if self.raw_ns.len() > MAX_RAW_VALUES {
            self.spill();
        }
    }

    fn spill(&mut self) -> &mut Histogram<u64> {
        let histogram = self.histogram.get_or_insert_with(|| {
            Box::new(Histogram::new(DIGITS).expect("up to five digits are allowed"))
        });
        for duration_ns in self.raw_ns.drain(..) {
            record_into(histogram, duration_ns, 1);
        }
        self.raw_ns.shrink_to(BATCH_VALUES + 1);
        histogram
    }

    pub(in crate::analysis) fn absorb(&mut self, other: &Self) {
        if other.calls == 0 {
            return;
        }
        self.widen(other.calls, other.sum_ns, other.min_ns, other.max_ns);
        self.raw_ns.extend(&other.raw_ns);
        for bucket in other.histogram.iter().flat_map(|histogram| histogram.iter_recorded()) {
            record_into(self.spill(), bucket.value_iterated_to(), bucket.count_at_value());
        }
        if self.histogram.is_some() {
            self.spill();
        }
    }

    pub(crate) fn latency(mut self) -> Option<Latency> {
        if self.calls == 0 {
            return None;
        }
        if self.histogram.is_some() {
            self.spill();
        }
        self.raw_ns.sort_unstable();
        let at = |per_mille: u64| self.at_rank((self.calls * per_mille).div_ceil(1000));
        Some(Latency {
            calls: self.calls,
            sum_ns: self.sum_ns,
            min_ns: self.min_ns,
            p50_ns: at(500),
            p80_ns: at(800),
            p95_ns: at(950),
            p99_ns: at(990),
            p999_ns: at(999),
            max_ns: self.max_ns,
            exact: self.histogram.is_none(),
        })
    }

    /// The duration of this rank, where the shortest has rank 1. Raw values must be sorted or
    /// spilled.
    fn at_rank(&self, rank: u64) -> u64 {
        let Some(histogram) = &self.histogram else { return self.raw_ns[rank as usize - 1] };
        let mut seen = 0;
        for bucket in histogram.iter_recorded() {
            seen += bucket.count_at_value();
            if seen >= rank {
                return bucket.value_iterated_to().clamp(self.min_ns, self.max_ns);
            }
        }
        self.max_ns
    }
}

#[inline]
fn record_into(histogram: &mut Histogram<u64>, duration_ns: u64, count: u64) {
    // A histogram cannot grow to hold centuries; those count as the longest that it can.
    const LONGEST_NS: u64 = 1 << 61;
    if histogram.record_n(duration_ns.min(LONGEST_NS), count).is_err() {
        histogram.saturating_record_n(duration_ns, count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series_of(durations_ns: impl Iterator<Item = u64>) -> Series {
        let mut series: Series = Series::default();
        for duration_ns in durations_ns {
            series.record(duration_ns);
        }
        series
    }

    #[test]
    fn percentiles_are_nearest_rank() {
        let latency = series_of((1..=7).rev().map(|n| n * 10)).latency().unwrap();
        assert_eq!(latency.columns_ns(), [10, 40, 40, 60, 70, 70, 70, 70]);
        assert!(latency.exact);
    }

    #[test]
    fn a_spilled_series_keeps_three_digits_and_exact_extremes() {
        let mut series = series_of((1..=1000).map(|n| n * 1001));
        series.absorb(&series_of((1001..=100_000).map(|n| n * 1001)));
        let latency = series.latency().unwrap();
        assert!(!latency.exact);
        assert_eq!((latency.calls, latency.min_ns, latency.max_ns), (100_000, 1001, 100_100_000));
        assert_eq!(latency.sum_ns, 1001 * 100_000 * 100_001 / 2);
        for (got_ns, rank) in [(latency.p50_ns, 50_000), (latency.p999_ns, 99_900)] {
            assert!(got_ns.abs_diff(rank * 1001) <= rank * 1001 / 1000, "{got_ns} at {rank}");
        }
    }
}
