//! Adds a worker's calls up between two updates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    analysis::{CallInterval, add_saturating},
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

/// Of one function.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Tally {
    pub(super) kind: FunctionKind,
    /// By the bucket's number: how many complete calls, and their time.
    pub(super) buckets: BTreeMap<u8, (u64, u64)>,
    /// These two are parts of that time.
    pub(super) off_cpu_ns: u64,
    pub(super) unknown_ns: u64,
    pub(super) incomplete: u64,
}

impl Tally {
    pub(super) fn new(kind: FunctionKind) -> Self {
        Self { kind, buckets: BTreeMap::new(), off_cpu_ns: 0, unknown_ns: 0, incomplete: 0 }
    }

    /// A call that `is_withheld` goes into no bucket.
    pub(super) fn add(&mut self, call: &CallInterval, is_withheld: bool) {
        if !call.is_complete() {
            // The meter counts those of spans and of requests.
            self.incomplete += u64::from(!self.kind.crosses_threads());
            return;
        }
        add_saturating(&mut self.off_cpu_ns, call.off_cpu_ns);
        add_saturating(&mut self.unknown_ns, call.unknown_ns);
        if !is_withheld {
            let bucket = BOUNDS_NS.partition_point(|bound_ns| *bound_ns < call.duration_ns);
            let (calls, sum_ns) = self.buckets.entry(bucket as u8).or_default();
            *calls += 1;
            add_saturating(sum_ns, call.duration_ns);
        }
    }
}
