//! The cgroups whose CPU limits have held traced processes back.

use std::collections::{BTreeMap, BTreeSet};

use crate::event::Throttling;

#[derive(Clone, Debug, Default)]
struct Limit {
    /// For how long it has held its processes back.
    total_ns: u64,
    /// All that any note has named, since one that has exited meanwhile was held back all the same. Older recordings
    /// name none, which stands for any.
    pids: BTreeSet<u32>,
}

/// By the folder of each cgroup.
#[derive(Clone, Debug, Default)]
pub(crate) struct CpuLimits(BTreeMap<String, Limit>);

impl CpuLimits {
    pub(in crate::analysis) fn note(&mut self, throttling: &Throttling) {
        let limit = self.0.entry(throttling.cgroup.clone()).or_default();
        limit.total_ns = throttling.total_ns;
        limit.pids.extend(&throttling.pids);
    }

    /// The cgroup that has held this process back longest, and for how many ns. Zero stands for any process.
    pub(in crate::analysis) fn on(&self, pid: u32) -> Option<(&str, u64)> {
        let has_it = |limit: &Limit| pid == 0 || limit.pids.is_empty() || limit.pids.contains(&pid);
        let own = self.0.iter().filter(|(_, limit)| has_it(limit));
        own.map(|(cgroup, limit)| (cgroup.as_str(), limit.total_ns)).max_by_key(|(_, ns)| *ns)
    }

    /// The longest that any has held its processes back.
    pub(in crate::analysis) fn most_ns(&self) -> u64 {
        self.on(0).map_or(0, |(_, total_ns)| total_ns)
    }
}
