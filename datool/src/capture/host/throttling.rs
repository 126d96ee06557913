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
    cgroups: BTreeMap<PathBuf, Limit>,
    told_ns: u64,
    last_look: Instant,
}

struct Limit {
    /// The kernel's count at the last look. It adds up the time of every CPU that was withheld.
    counted_ns: u64,
    /// For how long since the trace began, by the wall clock, at most.
    held_back_ns: u64,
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
        let with_limit = |cgroup: PathBuf| {
            let limit = Limit { counted_ns: throttled_ns(&cgroup)?, held_back_ns: 0 };
            Some((cgroup, limit))
        };
        let cgroups = cgroups::around(pids).into_iter().filter_map(with_limit).collect();
        Self { cgroups, told_ns: 0, last_look: Instant::now() }
    }

    /// The cgroup that has been held back longest, if a look is due and that time has grown.
    pub(in crate::capture) fn poll(&mut self) -> Option<Throttling> {
        if self.last_look.elapsed() < INTERVAL {
            return None;
        }
        let passed_ns = std::mem::replace(&mut self.last_look, Instant::now()).elapsed().as_nanos();
        for (cgroup, limit) in &mut self.cgroups {
            let counted_ns = throttled_ns(cgroup).unwrap_or(limit.counted_ns);
            limit.held_back_ns += counted_ns.saturating_sub(limit.counted_ns).min(passed_ns as u64);
            limit.counted_ns = counted_ns;
        }
        let grown = self.cgroups.iter().map(|(cgroup, limit)| (limit.held_back_ns, cgroup));
        let (total_ns, cgroup) = grown.max().filter(|(ns, _)| *ns > self.told_ns)?;
        self.told_ns = total_ns;
        Some(Throttling { cgroup: cgroup.to_string_lossy().into(), total_ns })
    }
}
