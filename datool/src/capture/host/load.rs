//! Whether datool's own work competes with its target for the CPUs.

use std::time::Duration;

use nix::time::ClockId;
use procfs::{CurrentSI as _, KernelStats};

/// CPU times so far: datool's own, and those of all CPUs together.
pub(crate) struct CpuTimes {
    own_ms: u64,
    idle_ms: u64,
    all_ms: u64,
}

impl CpuTimes {
    pub(crate) fn now() -> Option<Self> {
        let (own, all) = (
            Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now().ok()?),
            KernelStats::current().ok()?.total,
        );
        let idle_ms = all.idle_ms() + all.iowait_ms().unwrap_or(0);
        let busy_ms = all.user_ms()
            + all.nice_ms()
            + all.system_ms()
            + all.irq_ms().unwrap_or(0)
            + all.softirq_ms().unwrap_or(0);
        Some(Self { own_ms: own.as_millis() as u64, idle_ms, all_ms: idle_ms + busy_ms })
    }

    /// datool's part of all CPU time since then, if the CPUs have had little to spare.
    pub(crate) fn taken_percent(&self) -> Option<f64> {
        let now = Self::now()?;
        let [own_ms, idle_ms, all_ms] =
            [(now.own_ms, self.own_ms), (now.idle_ms, self.idle_ms), (now.all_ms, self.all_ms)]
                .map(|(now, then)| now.saturating_sub(then));
        (idle_ms < all_ms / 4).then(|| 100.0 * own_ms as f64 / all_ms as f64)
    }
}
