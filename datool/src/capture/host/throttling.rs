//! Notices when a cgroup's CPU limit holds processes back. To the scheduler's events that looks like
//! any other wait for a CPU.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::cgroups;
use crate::event::Throttling;

const INTERVAL: Duration = Duration::from_millis(200);

pub(in crate::capture) struct CpuLimits {
    /// Each cgroup's throttled time at the start.
    start_ns: BTreeMap<PathBuf, u64>,
    told_ns: u64,
    last_look: Instant,
}

/// Version 2 counts microseconds, and version 1 nanoseconds.
fn throttled_ns(cgroup: &Path) -> Option<u64> {
    let text = std::fs::read_to_string(cgroup.join("cpu.stat")).ok()?;
    text.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_usec", number) => number.parse::<u64>().ok()?.checked_mul(1000),
        ("throttled_time", number) => number.parse().ok(),
        _ => None,
    })
}

impl CpuLimits {
    pub(in crate::capture) fn of(pids: &[u32]) -> Self {
        let counted = |cgroup: PathBuf| throttled_ns(&cgroup).map(|ns| (cgroup, ns));
        let start_ns = cgroups::around(pids).into_iter().filter_map(counted).collect();
        Self { start_ns, told_ns: 0, last_look: Instant::now() }
    }

    /// The cgroup that has been held back longest, if a look is due and that time has grown.
    pub(in crate::capture) fn poll(&mut self) -> Option<Throttling> {
        if self.last_look.elapsed() < INTERVAL {
            return None;
        }
        self.last_look = Instant::now();
        let grown = self.start_ns.iter().filter_map(|(cgroup, start_ns)| {
            Some((throttled_ns(cgroup)?.checked_sub(*start_ns)?, cgroup))
        });
        let (total_ns, cgroup) = grown.max().filter(|(ns, _)| *ns > self.told_ns)?;
        self.told_ns = total_ns;
        Some(Throttling { cgroup: cgroup.to_string_lossy().into(), total_ns })
    }
}
