//! One function's calls, by their durations, in bounded memory.
//!
//! What counts as slow is known only at the end, so calls are added up in narrow buckets of durations. A
//! bound between slow and typical calls is always the edge of a bucket, which keeps all sums exact. Each
//! bucket also keeps a fair choice of the records that have stacks.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher},
    ops::RangeBounds,
};

use super::record::{CallRecord, Times};
use crate::analysis::{Latency, totals::series::Series};

const BUCKETS_PER_DOUBLING: f64 = 8.0;
const RECORDS_PER_BUCKET: usize = 200;

/// The number of a bucket. Longer calls have higher ones.
pub(super) type BucketIndex = u16;

pub(super) fn bucket_of(duration_ns: f64) -> BucketIndex {
    (duration_ns.max(1.0).log2() * BUCKETS_PER_DOUBLING) as BucketIndex
}

/// The duration at which a bucket begins. `index` may lie between two buckets.
pub(super) fn edge_ns(index: impl Into<f64>) -> f64 {
    (index.into() / BUCKETS_PER_DOUBLING).exp2()
}

#[derive(Debug, Default)]
struct Bucket {
    times: Times,
    /// How many of its calls have stacks, and a fair choice of those.
    calls_with_stacks: u64,
    kept: Vec<CallRecord>,
}

impl Bucket {
    fn add(&mut self, mut record: CallRecord) {
        self.times.add(&record.times);
        if record.stacks.is_empty() {
            return;
        }
        // Only the sums of the callees are compared.
        record.times.callees.clear();
        self.calls_with_stacks += 1;
        if self.kept.len() < RECORDS_PER_BUCKET {
            self.kept.push(record);
            return;
        }
        // Reservoir sampling, with a hash for its dice, so that a replay keeps the same calls.
        let dice = BuildHasherDefault::<DefaultHasher>::default().hash_one(self.calls_with_stacks);
        if let Some(slot) = self.kept.get_mut((dice % self.calls_with_stacks) as usize) {
            *slot = record;
        }
    }
}

/// The calls within some bounds of duration.
#[derive(Default)]
pub(in crate::analysis) struct Class<'a> {
    pub(in crate::analysis) times: Times,
    /// The records that were kept, each with the number of calls that it stands for.
    pub(in crate::analysis) records: Vec<(&'a CallRecord, f64)>,
}

impl<'a> Class<'a> {
    fn add(&mut self, bucket: &'a Bucket) {
        self.times.add(&bucket.times);
        let calls_each = bucket.calls_with_stacks as f64 / bucket.kept.len() as f64;
        self.records.extend(bucket.kept.iter().map(|record| (record, calls_each)));
    }
}

#[derive(Debug, Default)]
pub(in crate::analysis) struct CallRecords {
    complete: BTreeMap<BucketIndex, Bucket>,
    /// The calls whose end was not seen. They lasted at least this long, so they can be slow, but not typical.
    unfinished: BTreeMap<BucketIndex, Bucket>,
    longest_unfinished_ns: u64,
    /// The durations as they were measured, with the time that datool itself took from the calls.
    measured: Series,
    /// How many calls have begun.
    pub(in crate::analysis) entries: u64,
    /// Whether another subject was called inside one of them.
    pub(super) has_inner_subject: bool,
}

impl CallRecords {
    pub(super) fn add_complete(&mut self, record: CallRecord, measured_ns: u64) {
        self.measured.record(measured_ns);
        self.complete.entry(bucket_of(record.times.calls.ns as f64)).or_default().add(record);
    }

    pub(super) fn add_unfinished(&mut self, record: CallRecord, measured_ns: u64) {
        self.longest_unfinished_ns = self.longest_unfinished_ns.max(measured_ns);
        self.unfinished.entry(bucket_of(record.times.calls.ns as f64)).or_default().add(record);
    }

    pub(super) fn complete_calls(&self) -> u64 {
        self.measured.calls()
    }

    pub(super) fn latency(&self) -> Option<Latency> {
        self.measured.clone().latency()
    }

    pub(super) fn longest_unfinished_ns(&self) -> u64 {
        self.longest_unfinished_ns
    }

    /// The duration below which this part of the complete calls lies, to within a bucket.
    pub(super) fn quantile_ns(&self, part: f64) -> f64 {
        let mut left = self.complete_calls() as f64 * part;
        for (index, bucket) in &self.complete {
            let calls = bucket.times.calls.count as f64;
            if left <= calls {
                return edge_ns(f64::from(*index) + left / calls);
            }
            left -= calls;
        }
        0.0
    }

    /// The bucket of the longest call, finished or not.
    pub(super) fn last_bucket(&self) -> Option<BucketIndex> {
        self.complete.keys().chain(self.unfinished.keys()).copied().max()
    }

    fn buckets_from(&self, first: BucketIndex) -> impl Iterator<Item = &Bucket> {
        self.complete.range(first..).chain(self.unfinished.range(first..)).map(|(_, bucket)| bucket)
    }

    /// How many calls, finished or not, are in this bucket or a later one.
    pub(super) fn count_from(&self, first: BucketIndex) -> u64 {
        self.buckets_from(first).map(|bucket| bucket.times.calls.count).sum()
    }

    /// The calls, finished or not, that are in this bucket or a later one.
    pub(super) fn class_from(&self, first: BucketIndex) -> Class<'_> {
        let mut class = Class::default();
        for bucket in self.buckets_from(first) {
            class.add(bucket);
        }
        class
    }

    /// The complete calls in these buckets.
    pub(in crate::analysis) fn class(&self, buckets: impl RangeBounds<BucketIndex>) -> Class<'_> {
        let mut class = Class::default();
        for (_, bucket) in self.complete.range(buckets) {
            class.add(bucket);
        }
        class
    }

    /// The time of all calls together.
    pub(super) fn total_ns(&self) -> f64 {
        self.buckets_from(0).map(|bucket| bucket.times.calls.ns as f64).sum()
    }
}
