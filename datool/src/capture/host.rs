//! The running system: what it allows, how it keeps time, and what the programs must know of it.

use std::{os::unix::fs::MetadataExt as _, time::SystemTime};

use anyhow::{Context as _, Result, anyhow, ensure};
use datool_common::{CounterSource, EXCLUDABLE_SYSCALLS, KernelOffsets, Settings};
use nix::{
    sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit},
    time::ClockId,
};

use super::rings::RingLayout;
use crate::{
    event::Origin,
    session::{Plan, Target, job},
    symbols::{Btf, syscall_name},
};

const SYS_ADMIN: u64 = 1 << 21;
const SYS_RESOURCE: u64 = 1 << 24;
const PERFMON_AND_BPF: u64 = 0b11 << 38;

fn capabilities() -> Result<u64> {
    let status = procfs::process::Process::myself().and_then(|own| own.status());
    Ok(status.context("cannot read /proc/self\nhelp: mount /proc for this pid namespace")?.capeff)
}

/// The remedy for a refusal that a missing capability may explain, or else `usual`.
pub(super) fn remedy(error: &str, usual: &'static str) -> &'static str {
    let lacks = |capability| capabilities().is_ok_and(|own| own & capability == 0);
    if error.contains("create map") && lacks(SYS_RESOURCE) {
        "run it with sudo; before Linux 5.11, maps count as locked memory, which takes CAP_SYS_RESOURCE"
    } else if error.contains("Permission denied") && lacks(SYS_ADMIN) {
        "run it with sudo; on this kernel, perf events take CAP_SYS_ADMIN"
    } else {
        usual
    }
}

/// Fails, with the remedy, if this process may not trace at all.
pub(crate) fn check_access() -> Result<()> {
    let capabilities = capabilities()?;
    ensure!(
        capabilities & SYS_ADMIN != 0 || capabilities & PERFMON_AND_BPF == PERFMON_AND_BPF,
        "tracing needs root\nhelp: run it again with sudo, or give datool CAP_BPF and CAP_PERFMON"
    );
    let lockdown = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    ensure!(
        !lockdown.contains("[confidentiality]"),
        "the kernel is locked down, so eBPF may not read its memory\n\
         help: boot with lockdown=integrity, or without Secure Boot"
    );
    // Every id is looked up in /proc, so it must count them as we do.
    ensure!(
        std::fs::read_link("/proc/self")
            .is_ok_and(|own| own.as_os_str() == &*std::process::id().to_string()),
        "/proc belongs to another pid namespace\nhelp: mount this one's, as `unshare --mount-proc` does"
    );
    Ok(())
}

pub(super) fn kernel_types() -> Result<Btf> {
    Btf::of_kernel().map_err(|error| {
        anyhow!(
            "cannot read the kernel's type information in /sys/kernel/btf/vmlinux: {error}\n\
             help: mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF"
        )
    })
}

/// Classic probes take a descriptor each, and before Linux 5.11 maps count as locked memory.
pub(super) fn raise_limits() {
    const MOST_DESCRIPTORS: u64 = 1 << 20;
    for (resource, wanted) in
        [(Resource::RLIMIT_NOFILE, MOST_DESCRIPTORS), (Resource::RLIMIT_MEMLOCK, RLIM_INFINITY)]
    {
        let raised = setrlimit(resource, wanted, wanted)
            .or_else(|_| getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, hard, hard)));
        if let Err(error) = raised {
            log::debug!("cannot raise {resource:?}: {error}");
        }
    }
}

/// Busy targets must not keep the collector from the CPU until their rings overflow. It takes no
/// more time for this, only sooner. A launched command was forked before, and is not affected.
pub(super) fn raise_priority() {
    const NICE: i32 = -15;
    // SAFETY: the call takes no addresses.
    if unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, NICE) } != 0 {
        log::debug!("cannot raise the collector's priority: {}", std::io::Error::last_os_error());
    }
}

pub(super) fn settings(
    plan: &Plan,
    types: &Btf,
    rings: RingLayout,
    counters: &[CounterSource],
) -> Result<Settings> {
    const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
    let offset = |structure: &str, member: &str| {
        types.offset_of(structure, member).with_context(|| {
            format!("this kernel has no {structure}.{member}\nhelp: use a later release of datool")
        })
    };
    let namespace =
        std::fs::metadata("/proc/self/ns/pid").map_or(INITIAL_PID_NAMESPACE, |file| file.ino());
    // Probes make these two themselves.
    let is_own = |number| cfg!(target_arch = "x86_64") && matches!(number, 335 | 336);
    let is_excluded =
        |number: usize| is_own(number) || plan.is_excluded(&syscall_name(number as u32));
    Ok(Settings {
        offsets: KernelOffsets {
            task_pid: offset("task_struct", "pid")?,
            task_tgid: offset("task_struct", "tgid")?,
            task_state: offset("task_struct", "__state")
                .or_else(|_| offset("task_struct", "state"))?,
            task_mm: offset("task_struct", "mm")?,
            task_comm: offset("task_struct", "comm")?,
            task_group_leader: offset("task_struct", "group_leader")?,
            task_thread_pid: offset("task_struct", "thread_pid")?,
            pid_level: offset("pid", "level")?,
            pid_numbers: offset("pid", "numbers")?,
            pid_namespace_inum: offset("pid_namespace", "ns")? + offset("ns_common", "inum")?,
            mm_exe_file: offset("mm_struct", "exe_file")?,
            file_inode: offset("file", "f_inode")?,
            inode_number: offset("inode", "i_ino")?,
        },
        pid_namespace: if namespace == INITIAL_PID_NAMESPACE { 0 } else { namespace as u32 },
        all_processes: (plan.target == Target::All).into(),
        follow_forks: plan.flags.follow_forks.into(),
        switch_has_state: (types.tracepoint_arguments("sched_switch") == Some(4)).into(),
        ring_mask: rings.count - 1,
        wake_mark_bytes: rings.bytes / 4,
        traces_interrupts: plan.flags.irqs.into(),
        samples: plan.flags.sample.is_some().into(),
        counter_count: counters.len() as u32,
        counters: std::array::from_fn(|index| counters.get(index).copied().unwrap_or_default()),
        excluded_syscalls: std::array::from_fn::<_, EXCLUDABLE_SYSCALLS, _>(|number| {
            is_excluded(number).into()
        }),
    })
}

/// Whether the kernel counts every kind of skipped probe hit. No call can ask it that.
pub(super) fn counts_misses() -> bool {
    procfs::KernelVersion::current()
        .is_ok_and(|version| version >= procfs::KernelVersion::new(6, 7, 0))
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

pub(super) fn cpu_count() -> u32 {
    aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u32)
}

pub(crate) fn origin(plan: &Plan) -> Origin {
    let read = |path: &str| {
        std::fs::read(path)
            .map(|text| String::from_utf8_lossy(text.trim_ascii()).into())
            .unwrap_or_default()
    };
    let target = match &plan.target {
        Target::Pids(pids) => {
            let named =
                |pid| format!("pid {pid} ({})", read(&format!("/proc/{pid}/comm")) as String);
            pids.iter().map(named).collect::<Vec<_>>().join(", ")
        }
        Target::All => "all processes".into(),
        Target::Command(words) => words.join(" ".as_ref()).display().to_string(),
    };
    Origin {
        target,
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
