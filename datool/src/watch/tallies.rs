//! Adds a worker's calls up between two updates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    analysis::{CallInterval, Outcome, add_saturating},
    event::FunctionKind,
};

/// The upper bounds of the histograms' buckets: 1, 2 and 5 times each power of ten, from 1 µs to 50 s.
pub(super) const BOUNDS_NS: [u64; 24] = {
    let (mut bounds_ns, mut index) = ([0; 24], 0);
    while index < bounds_ns.len() {
        bounds_ns[index] = [1000, 2000, 5000][index % 3] * 10_u64.pow(index as u32 / 3);
        index += 1;
    }
    bounds_ns
};

/// By the bucket's number: how many calls, and their time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Buckets(pub(super) BTreeMap<u8, (u64, u64)>);

impl Buckets {
    pub(super) fn add(&mut self, duration_ns: u64, calls: u64) {
        let bucket = BOUNDS_NS.partition_point(|bound_ns| *bound_ns < duration_ns);
        self.add_to(bucket as u8, calls, duration_ns.saturating_mul(calls));
    }

    pub(super) fn add_to(&mut self, bucket: u8, calls: u64, sum_ns: u64) {
        let (own_calls, own_sum_ns) = self.0.entry(bucket).or_default();
        *own_calls += calls;
        add_saturating(own_sum_ns, sum_ns);
    }
}

/// Of one function.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Tally {
    pub(super) kind: FunctionKind,
    /// The complete calls.
    pub(super) buckets: Buckets,
    /// These two are parts of that time.
    pub(super) off_cpu_ns: u64,
    pub(super) unknown_ns: u64,
    pub(super) incomplete: u64,
}

impl Tally {
    pub(super) fn new(kind: FunctionKind) -> Self {
        Self { kind, buckets: Buckets::default(), off_cpu_ns: 0, unknown_ns: 0, incomplete: 0 }
    }

    /// A call that `is_withheld` goes into no bucket.
    pub(super) fn add(&mut self, call: &CallInterval, is_withheld: bool) {
        // One that has jumped to code without probes has gone on there for an unknown time.
        if !matches!(call.outcome, Outcome::Returned(_)) {
            // The meter counts those of spans.
            self.incomplete += u64::from(!self.kind.crosses_threads());
            return;
        }
        add_saturating(&mut self.off_cpu_ns, call.off_cpu_ns);
        add_saturating(&mut self.unknown_ns, call.unknown_ns);
        if !is_withheld {
            self.buckets.add(call.duration_ns, 1);
        }
    }
}
