//! One function's calls, by their durations, in bounded memory.
//!
//! What counts as slow is known only at the end, so calls are added up in narrow buckets of durations. A
//! bound between slow and typical calls is always the edge of a bucket, which keeps all sums exact. Each
//! bucket also keeps a fair choice of the records that have stacks.
//!
//! A request that no burst has seen whole has only its duration. The requests of about that length which have a path
//! stand for it. So it does not matter that a burst is more likely to cut a long request, or to wait for one.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher},
    ops::RangeBounds,
};

use super::record::{CallRecord, Tally, Times, fraction};
use crate::analysis::{Latency, totals::series::Series};

const BUCKETS_PER_DOUBLING: f64 = 8.0;
const RECORDS_PER_BUCKET: usize = 200;
/// It takes so many requests with a path to stand for others. A single one could be an accident.
const LEAST_PATHS: u64 = 2;

/// The number of a bucket. Longer calls have higher ones.
pub(super) type BucketIndex = u16;

/// The bucket of a duration. Every call needs one, and a logarithm would be most of its cost.
#[inline]
pub(super) fn bucket_of(duration_ns: u64) -> BucketIndex {
    /// Where the buckets after the first begin within one doubling: the eighth roots of 2, times 2^63.
    const EDGES: [u64; 7] = [
        0x8b95_c1e3_ea8b_d6e7,
        0x9837_f051_8db8_a970,
        0xa5fe_d6a9_b151_38eb,
        0xb504_f333_f9de_6485,
        0xc567_2a11_5506_dade,
        0xd744_fcca_d69d_6af5,
        0xeac0_c6e7_dd24_392f,
    ];
    let doublings = duration_ns.max(1).ilog2();
    let scaled = duration_ns << (63 - doublings);
    let within_doubling = EDGES.partition_point(|edge| *edge <= scaled);
    doublings as BucketIndex * BUCKETS_PER_DOUBLING as BucketIndex + within_doubling as BucketIndex
}

/// The duration at which a bucket begins. `index` may lie between two buckets.
pub(super) fn edge_ns(index: impl Into<f64>) -> f64 {
    (index.into() / BUCKETS_PER_DOUBLING).exp2()
}

#[derive(Clone, Debug, Default)]
struct Bucket {
    times: Times,
    /// The requests that have no path. They are not in `times`.
    without_path: Tally,
    /// How many of its calls have stacks.
    calls_with_stacks: u64,
    /// A fair choice of those: each draws a lot, and the lowest lots stay. A lot is a hash of the call's times,
    /// so the same calls stay in every analysis, however its threads are shared out.
    kept_by_lot: BTreeMap<u64, CallRecord>,
}

impl Bucket {
    fn calls(&self) -> Tally {
        let mut all = self.times.calls;
        all.add(self.without_path);
        all
    }

    fn add(&mut self, record: &CallRecord) {
        self.times.add(&record.times);
        if !record.stacks.is_empty() {
            self.calls_with_stacks += 1;
            let times = (record.start_ns, record.times.calls.ns);
            self.keep(BuildHasherDefault::<DefaultHasher>::default().hash_one(times), record);
        }
    }

    fn keep(&mut self, lot: u64, record: &CallRecord) {
        if self.kept_by_lot.len() == RECORDS_PER_BUCKET {
            let Some(highest) =
                self.kept_by_lot.last_entry().filter(|highest| *highest.key() > lot)
            else {
                return;
            };
            highest.remove();
        }
        // Only the sums of the callees and of the other parts are compared.
        let times =
            Times { calls: record.times.calls, waits: record.times.waits, ..Times::default() };
        let (stacks, label) = (record.stacks.clone(), record.label.clone());
        let kept = CallRecord { start_ns: record.start_ns, times, stacks, label };
        self.kept_by_lot.insert(lot, kept);
    }

    fn merge(&mut self, other: &Self) {
        self.times.add(&other.times);
        self.without_path.add(other.without_path);
        self.calls_with_stacks += other.calls_with_stacks;
        for (lot, record) in &other.kept_by_lot {
            self.keep(*lot, record);
        }
    }
}

/// The buckets that have calls, by their indexes.
#[derive(Clone, Debug, Default)]
struct Buckets(Vec<Option<Box<Bucket>>>);

impl Buckets {
    #[inline]
    fn at(&mut self, index: BucketIndex) -> &mut Bucket {
        let index = usize::from(index);
        if index >= self.0.len() {
            self.0.resize(index + 1, None);
        }
        self.0[index].get_or_insert_default()
    }

    fn within(
        &self,
        indexes: impl RangeBounds<BucketIndex>,
    ) -> impl Iterator<Item = (BucketIndex, &Bucket)> {
        let all =
            (0..).zip(&self.0).filter_map(|(index, bucket)| Some((index, bucket.as_deref()?)));
        all.filter(move |(index, _)| indexes.contains(index))
    }

    fn merge(&mut self, other: &Self) {
        for (index, bucket) in other.within(..) {
            self.at(index).merge(bucket);
        }
    }
}

/// A record that was kept.
#[derive(Clone, Copy)]
pub(in crate::analysis) struct Kept<'a> {
    pub(in crate::analysis) record: &'a CallRecord,
    /// How many calls it stands for.
    pub(in crate::analysis) calls: f64,
    /// How many of those had records too, among which it was drawn. The others had no path, but their time is known.
    pub(super) drawn_among: f64,
}

/// The calls within some bounds of duration.
#[derive(Default)]
pub(in crate::analysis) struct Class<'a> {
    pub(in crate::analysis) times: Times,
    pub(in crate::analysis) records: Vec<Kept<'a>>,
}

impl<'a> Class<'a> {
    fn of(buckets: impl Iterator<Item = (BucketIndex, &'a Bucket)>) -> Self {
        let mut by_doubling: BTreeMap<BucketIndex, Vec<&Bucket>> = BTreeMap::new();
        for (index, bucket) in buckets {
            by_doubling
                .entry(index / BUCKETS_PER_DOUBLING as BucketIndex)
                .or_default()
                .push(bucket);
        }
        let mut class = Self::default();
        by_doubling.into_values().for_each(|buckets| class.add_similar(&buckets));
        class
    }

    /// Adds buckets whose durations are close enough for their calls to stand for each other.
    fn add_similar(&mut self, buckets: &[&'a Bucket]) {
        let (mut times, mut all) = (Times::default(), Tally::default());
        for bucket in buckets {
            times.add(&bucket.times);
            all.add(bucket.calls());
        }
        let mut factor = 1.0;
        if all.count > times.calls.count && times.calls.count >= LEAST_PATHS {
            factor = fraction(all.ns as f64, times.calls.ns as f64).max(1.0);
            times = times.scaled(factor);
        } else {
            times.record_unseen(all.ns - times.calls.ns);
        }
        times.calls = all;
        self.times.add(&times);
        for bucket in buckets {
            let drawn_among = bucket.calls_with_stacks as f64 / bucket.kept_by_lot.len() as f64;
            let kept = |record| Kept { record, calls: drawn_among * factor, drawn_among };
            self.records.extend(bucket.kept_by_lot.values().map(kept));
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(in crate::analysis) struct CallRecords {
    complete: Buckets,
    /// The calls whose end was not seen. They lasted at least this long, so they can be slow, but not typical.
    unfinished: Buckets,
    longest_unfinished_ns: u64,
    /// The durations as they were measured, with the time that datool itself took from the calls.
    measured: Series,
    /// How many calls have begun.
    pub(in crate::analysis) entries: u64,
    /// Whether another subject was called inside one of them.
    pub(super) has_inner_subject: bool,
    /// For a listener: how many of the `entries` were turns that are no requests, and how many requests came from
    /// another server of the target.
    pub(super) untimed_turns: u64,
    pub(super) from_servers: u64,
    /// Those of the untimed turns that came between bursts, and the quick requests that were counted meanwhile.
    /// The latter are not among the `entries`.
    pub(super) untimed_between_bursts: u64,
    pub(super) counted: u64,
    /// Those of the untimed turns that were streams.
    pub(super) streams: u64,
    /// For a listener: the attempts to connect that the kernel has dropped, and its clients on this host.
    pub(super) dropped_connections: u64,
    pub(super) client_pids: BTreeSet<u32>,
}

impl CallRecords {
    /// Adds a complete call that only ran, and has no stack and no traced callee.
    #[inline]
    pub(super) fn add_plain(&mut self, duration_ns: u64) {
        self.measured.record(duration_ns);
        self.complete
            .at(bucket_of(duration_ns))
            .times
            .calls
            .add(Tally { count: 1, ns: duration_ns });
    }

    pub(super) fn add_complete(&mut self, record: &CallRecord, measured_ns: u64) {
        self.measured.record(measured_ns);
        self.complete.at(bucket_of(record.times.calls.ns)).add(record);
    }

    pub(super) fn add_unfinished(&mut self, record: &CallRecord, measured_ns: u64) {
        self.longest_unfinished_ns = self.longest_unfinished_ns.max(measured_ns);
        self.unfinished.at(bucket_of(record.times.calls.ns)).add(record);
    }

    pub(super) fn add_without_path(&mut self, duration_ns: u64, is_complete: bool) {
        let buckets = if is_complete {
            self.measured.record(duration_ns);
            &mut self.complete
        } else {
            self.longest_unfinished_ns = self.longest_unfinished_ns.max(duration_ns);
            &mut self.unfinished
        };
        buckets.at(bucket_of(duration_ns)).without_path.add(Tally { count: 1, ns: duration_ns });
    }

    /// Adds requests that the kernel has counted, each duration with its count.
    pub(super) fn add_counted(&mut self, counts: &[(u64, u32)]) {
        self.measured.record_counts(counts);
        for &(duration_ns, count) in counts {
            self.counted += u64::from(count);
            let tally = Tally { count: count.into(), ns: duration_ns.saturating_mul(count.into()) };
            self.complete.at(bucket_of(duration_ns)).without_path.add(tally);
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.complete.merge(&other.complete);
        self.unfinished.merge(&other.unfinished);
        self.longest_unfinished_ns = self.longest_unfinished_ns.max(other.longest_unfinished_ns);
        self.measured.absorb(&other.measured);
        self.measured.spill_if_long();
        self.entries += other.entries;
        self.untimed_turns += other.untimed_turns;
        self.from_servers += other.from_servers;
        self.streams += other.streams;
        self.untimed_between_bursts += other.untimed_between_bursts;
        self.counted += other.counted;
        self.dropped_connections += other.dropped_connections;
        other.client_pids.iter().for_each(|pid| self.note_client(*pid));
        self.has_inner_subject |= other.has_inner_subject;
    }

    /// A copy in which the calls of `chosen` take the place of all calls in the bucket `first` and the later ones. The
    /// shorter calls stay, to be compared with, and so does the latency of all calls.
    pub(super) fn with_only(&self, chosen: &Self, first: BucketIndex) -> Self {
        let mut records = self.clone();
        for (own, chosen) in [
            (&mut records.complete, &chosen.complete),
            (&mut records.unfinished, &chosen.unfinished),
        ] {
            own.0.truncate(first.into());
            chosen.within(first..).for_each(|(index, bucket)| own.at(index).merge(bucket));
        }
        records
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
        for (index, bucket) in self.complete.within(..) {
            let calls = bucket.calls().count as f64;
            if left <= calls {
                return edge_ns(f64::from(index) + left / calls);
            }
            left -= calls;
        }
        0.0
    }

    /// The bucket of the longest call, finished or not.
    pub(super) fn last_bucket(&self) -> Option<BucketIndex> {
        self.complete.within(..).chain(self.unfinished.within(..)).map(|(index, _)| index).max()
    }

    fn buckets_from(&self, first: BucketIndex) -> impl Iterator<Item = (BucketIndex, &Bucket)> {
        self.complete.within(first..).chain(self.unfinished.within(first..))
    }

    /// How many calls, finished or not, are in this bucket or a later one.
    pub(super) fn count_from(&self, first: BucketIndex) -> u64 {
        self.buckets_from(first).map(|(_, bucket)| bucket.calls().count).sum()
    }

    /// The calls, finished or not, that are in this bucket or a later one.
    pub(super) fn class_from(&self, first: BucketIndex) -> Class<'_> {
        Class::of(self.buckets_from(first))
    }

    /// The complete calls in these buckets.
    pub(in crate::analysis) fn class(&self, buckets: impl RangeBounds<BucketIndex>) -> Class<'_> {
        Class::of(self.complete.within(buckets))
    }

    /// The time of all calls together.
    pub(super) fn total_ns(&self) -> f64 {
        self.buckets_from(0).map(|(_, bucket)| bucket.calls().ns as f64).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_begins_at_its_edge() {
        for index in 32..320_u16 {
            let first_ns = edge_ns(index).ceil() as u64;
            assert_eq!([first_ns - 1, first_ns].map(bucket_of), [index - 1, index]);
        }
    }
}
