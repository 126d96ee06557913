//! How much of the CPUs' time datool has taken, and how much nobody has wanted.

use std::time::{Duration, Instant};

use nix::time::ClockId;
use procfs::{Current as _, Uptime};

/// The times up to one moment.
#[derive(Clone, Copy)]
pub(in crate::capture) struct CpuTimes {
    pub(in crate::capture) at: Instant,
    /// That of all of datool's threads.
    pub(in crate::capture) own: Duration,
    /// That of the running thread.
    pub(in crate::capture) thread: Duration,
    /// That of all CPUs together, to a hundredth of a second.
    pub(in crate::capture) idle: Duration,
}

impl CpuTimes {
    pub(in crate::capture) fn now() -> Option<Self> {
        Some(Self {
            at: Instant::now(),
            own: ClockId::CLOCK_PROCESS_CPUTIME_ID.now().ok()?.into(),
            thread: ClockId::CLOCK_THREAD_CPUTIME_ID.now().ok()?.into(),
            idle: Uptime::current().ok()?.idle_duration(),
        })
    }
}
