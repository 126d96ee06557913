//! The cgroups whose CPU limits have held traced processes back.

use std::collections::BTreeMap;

use crate::event::Throttling;

/// The latest note of each cgroup, by its folder.
#[derive(Clone, Debug, Default)]
pub(crate) struct CpuLimits(BTreeMap<String, Throttling>);

impl CpuLimits {
    pub(in crate::analysis) fn note(&mut self, throttling: &Throttling) {
        let mut latest = throttling.clone();
        // A process that has exited meanwhile was held back all the same.
        latest.pids.extend(self.0.remove(&throttling.cgroup).into_iter().flat_map(|it| it.pids));
        latest.pids.sort_unstable();
        latest.pids.dedup();
        self.0.insert(throttling.cgroup.clone(), latest);
    }

    /// The one that has held this process back longest. Zero stands for any process.
    pub(in crate::analysis) fn on(&self, pid: u32) -> Option<&Throttling> {
        let has_it = |it: &&Throttling| pid == 0 || it.pids.is_empty() || it.pids.contains(&pid);
        self.0.values().filter(has_it).max_by_key(|it| it.total_ns)
    }

    /// The longest that any has held its processes back.
    pub(in crate::analysis) fn most_ns(&self) -> u64 {
        self.on(0).map_or(0, |it| it.total_ns)
    }
}
