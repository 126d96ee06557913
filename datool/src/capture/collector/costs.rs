//! Takes the measurements from which the governor knows what the trace costs.

use std::time::Duration;

use anyhow::Result;

use crate::{
    capture::{host::load::CpuTimes, kernel::levels::ProgramTimes},
    governor::Usage,
};

/// The kernel gives the idle time in hundredths of a second, so a shorter stretch would tell little.
const SHORTEST_STRETCH: Duration = Duration::from_millis(40);

pub(super) struct CostReadings {
    programs: ProgramTimes,
    last_by_cpu_ns: Vec<u64>,
    last_times: CpuTimes,
}

impl CostReadings {
    pub(super) fn new(programs: ProgramTimes, since: CpuTimes) -> Self {
        Self { programs, last_by_cpu_ns: Vec::new(), last_times: since }
    }

    pub(super) fn is_due(&self) -> bool {
        self.last_times.at.elapsed() >= SHORTEST_STRETCH
    }

    /// What has been used since the last call.
    pub(super) fn take(&mut self) -> Result<Usage> {
        let by_cpu_ns = self.programs.by_cpu_ns()?;
        self.last_by_cpu_ns.resize(by_cpu_ns.len(), 0);
        let pairs = by_cpu_ns.iter().zip(&self.last_by_cpu_ns);
        let programs_by_cpu_ns = pairs.map(|(now, then)| now.saturating_sub(*then)).collect();
        let (then, now) = (self.last_times, CpuTimes::now().unwrap_or(self.last_times));
        (self.last_by_cpu_ns, self.last_times) = (by_cpu_ns, now);
        Ok(Usage {
            length_ns: (now.at - then.at).as_nanos() as u64,
            own_ns: now.own.saturating_sub(then.own).as_nanos() as u64,
            draining_ns: now.thread.saturating_sub(then.thread).as_nanos() as u64,
            idle_ns: now.idle.saturating_sub(then.idle).as_nanos() as u64,
            programs_by_cpu_ns,
        })
    }
}
