//! The percentiles that reports show of a set of calls.

/// The distribution of one or more complete calls. Percentiles are nearest-rank.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Latency {
    pub(crate) calls: u64,
    pub(crate) sum_ns: u64,
    pub(crate) min_ns: u64,
    pub(crate) p50_ns: u64,
    pub(crate) p80_ns: u64,
    pub(crate) p95_ns: u64,
    pub(crate) p99_ns: u64,
    pub(crate) p999_ns: u64,
    pub(crate) max_ns: u64,
    /// False if the percentiles come from a histogram, good to three digits.
    pub(crate) exact: bool,
}

impl Latency {
    /// The names of [`Self::columns_ns`] in machine-readable output.
    pub(crate) const KEYS: [&str; 8] = ["min", "mean", "p50", "p80", "p95", "p99", "p999", "max"];

    pub(crate) fn calls_of(latency: Option<Self>) -> u64 {
        latency.map_or(0, |latency| latency.calls)
    }

    /// Min, mean, p50, p80, p95, p99, p99.9 and max: the order in which every table has them.
    pub(crate) fn columns_ns(&self) -> [u64; 8] {
        let mean_ns = self.sum_ns.saturating_add(self.calls / 2) / self.calls.max(1);
        let Self { min_ns, p50_ns, p80_ns, p95_ns, p99_ns, p999_ns, max_ns, .. } = *self;
        [min_ns, mean_ns, p50_ns, p80_ns, p95_ns, p99_ns, p999_ns, max_ns]
    }
}
