//! A histogram that takes whole buckets. The library's takes only single values, and a server can have a million a
//! second.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::{MetricType, TypedMetric},
};

use super::seconds;
use crate::watch::tallies::{BOUNDS_NS, Buckets};

#[derive(Debug, Default)]
struct Sums {
    /// The last bucket has no bound.
    counts: [u64; BOUNDS_NS.len() + 1],
    sum_s: f64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Histogram(Arc<Mutex<Sums>>);

impl Histogram {
    pub(super) fn add(&self, buckets: &Buckets) {
        let sums = &mut *self.0.lock();
        for (bucket, (count, sum_ns)) in &buckets.0 {
            sums.counts[usize::from(*bucket).min(BOUNDS_NS.len())] += count;
            sums.sum_s += seconds(*sum_ns);
        }
    }
}

impl TypedMetric for Histogram {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let Sums { counts, sum_s } = *self.0.lock();
        let bounds_s = BOUNDS_NS.into_iter().map(seconds).chain([f64::MAX]);
        let buckets = Vec::from_iter(bounds_s.zip(counts));
        encoder.encode_histogram::<NoLabelSet>(sum_s, counts.iter().sum(), &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}
