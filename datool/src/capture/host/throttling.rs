//! Notices when a cgroup's CPU limit holds processes back. To the scheduler's events that looks like
//! any other wait for a CPU.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::cgroups;
use crate::event::Throttling;

/// A cgroup that has never been held back is read only at one in so many looks.
const LOOKS_PER_IDLE_READ: u32 = 10;

pub(in crate::capture) struct CpuLimits {
    cgroups: BTreeMap<PathBuf, Limit>,
    interval: Duration,
    last_look: Instant,
    looks: u32,
}

struct Limit {
    /// The kernel's count when it was last read. It adds up the time of every CPU that was withheld.
    counted_ns: u64,
    read_at: Instant,
    /// For how long since the trace began, by the wall clock, at most.
    held_back_ns: u64,
}

/// Version 2 counts microseconds, and version 1 nanoseconds. A cgroup has no count until it gets a limit, and `None`
/// once it is gone.
fn throttled_ns(cgroup: &Path) -> Option<u64> {
    let text = std::fs::read_to_string(cgroup.join("cpu.stat")).ok()?;
    let count = text.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_usec", number) => number.parse::<u64>().ok()?.checked_mul(1000),
        ("throttled_time", number) => number.parse().ok(),
        _ => None,
    });
    Some(count.unwrap_or(0))
}

impl CpuLimits {
    pub(in crate::capture) fn new(interval: Duration) -> Self {
        Self { cgroups: BTreeMap::new(), interval, last_look: Instant::now(), looks: 0 }
    }

    /// Watches the cgroups of these processes too, and those above them.
    pub(in crate::capture) fn add(&mut self, pids: &[u32]) {
        for cgroup in cgroups::around(pids) {
            if !self.cgroups.contains_key(&cgroup)
                && let Some(counted_ns) = throttled_ns(&cgroup)
            {
                let limit = Limit { counted_ns, read_at: Instant::now(), held_back_ns: 0 };
                self.cgroups.insert(cgroup, limit);
            }
        }
    }

    /// The cgroups that have been held back since they were last read, if a look is due or `is_urgent`.
    pub(in crate::capture) fn poll(&mut self, is_urgent: bool) -> Vec<Throttling> {
        if self.last_look.elapsed() < self.interval && !is_urgent {
            return Vec::new();
        }
        (self.last_look, self.looks) = (Instant::now(), self.looks.wrapping_add(1));
        let reads_all = is_urgent
            || self.cgroups.len() <= LOOKS_PER_IDLE_READ as usize
            || self.looks.is_multiple_of(LOOKS_PER_IDLE_READ);
        let mut grown = Vec::new();
        self.cgroups.retain(|cgroup, limit| {
            if limit.counted_ns == 0 && !reads_all {
                return true;
            }
            let Some(counted_ns) = throttled_ns(cgroup) else { return false };
            let passed = std::mem::replace(&mut limit.read_at, Instant::now()).elapsed();
            // A cgroup that is made anew counts from zero.
            let earlier_ns = std::mem::replace(&mut limit.counted_ns, counted_ns);
            let more_ns = counted_ns.checked_sub(earlier_ns).unwrap_or(counted_ns);
            if more_ns > 0 {
                limit.held_back_ns += more_ns.min(passed.as_nanos() as u64);
                grown.push(Throttling {
                    cgroup: cgroup.to_string_lossy().into(),
                    total_ns: limit.held_back_ns,
                    pids: cgroups::processes(cgroup),
                });
            }
            true
        });
        grown
    }
}
