//! The running system: what it allows, how it keeps time, and what it says of itself.

mod access;
mod cgroups;
pub(super) mod events;
pub(super) mod listeners;
pub(super) mod load;
pub(super) mod picking;
mod pods;
mod processes;
pub(super) mod selection;
pub(super) mod threads;
pub(super) mod throttling;
mod units;

use std::time::SystemTime;

use anyhow::{Result, anyhow};
use nix::time::ClockId;
use procfs::KernelVersion;

pub(crate) use self::access::{Niceness, check_access};
pub(super) use self::access::{check_reading_memory, raise_limits, remedy};
use crate::{
    event::Origin,
    session::{Members, Target, job},
    symbols::Btf,
};

pub(super) fn kernel_types() -> Result<Btf> {
    Btf::of_kernel().map_err(|error| {
        anyhow!(
            "cannot read the kernel's type information in /sys/kernel/btf/vmlinux: {error}\n\
             help: mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF"
        )
    })
}

/// Whether the kernel counts every kind of skipped probe hit. No call can ask it that.
pub(super) fn counts_misses() -> bool {
    is_at_least(6, 7)
}

/// Earlier ones compare each hit's address space with the main thread's, which has none once it has
/// exited. Only a process that loses its main thread could show that.
pub(super) fn has_multi_links_that_outlive_the_main_thread() -> bool {
    is_at_least(6, 12)
}

fn is_at_least(major: u8, minor: u8) -> bool {
    KernelVersion::current().is_ok_and(|version| version >= KernelVersion::new(major, minor, 0))
}

/// Hyper-V's timer interrupt passes no tracepoint of its own.
pub(super) fn has_hyper_v_timer() -> bool {
    let device = std::fs::read("/sys/devices/system/clockevents/clockevent0/current_device");
    device.is_ok_and(|name| name.starts_with(b"Hyper-V"))
}

/// The clock that stamps the records. A time namespace shifts ours, but not that one.
#[derive(Clone, Copy)]
pub(super) struct KernelClock {
    shift_ns: i64,
}

impl KernelClock {
    pub(super) fn new() -> Self {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let line =
            offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
        let mut parts = line.split_whitespace().map(|part| part.parse::<i64>().unwrap_or(0));
        Self { shift_ns: parts.next().unwrap_or(0) * 1_000_000_000 + parts.next().unwrap_or(0) }
    }

    pub(super) fn now_ns(self) -> u64 {
        let now = ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock");
        (now.tv_sec() * 1_000_000_000 + now.tv_nsec() - self.shift_ns) as u64
    }
}

/// The present moment, on the clock of the events.
pub(crate) fn now_ns() -> u64 {
    KernelClock::new().now_ns()
}

pub(super) fn cpu_count() -> u32 {
    aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u32)
}

pub(crate) fn origin(members: &Members) -> Origin {
    let read = |path: &str| {
        std::fs::read(path)
            .map(|text| String::from_utf8_lossy(text.trim_ascii()).into())
            .unwrap_or_default()
    };
    let target = match &members.target {
        Target::Pids(pids) => {
            let named =
                |pid| format!("pid {pid} ({})", read(&format!("/proc/{pid}/comm")) as String);
            pids.iter().map(named).collect::<Vec<_>>().join(", ")
        }
        Target::All => "all processes".into(),
        Target::Command(words) => words.join(" ".as_ref()).display().to_string(),
    };
    Origin {
        target: members.selection.as_ref().map_or(target, ToString::to_string),
        command_line: std::env::args_os().map(|word| word.display().to_string()).collect(),
        datool_version: env!("CARGO_PKG_VERSION").into(),
        started_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        host: job::host(),
        kernel: read("/proc/sys/kernel/osrelease"),
        arch: std::env::consts::ARCH.into(),
        cpus: cpu_count(),
        rank: job::rank(),
    }
}
