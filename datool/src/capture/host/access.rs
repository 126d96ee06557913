//! What this process may do, and the limits that it raises for itself.

use anyhow::{Context as _, Result, ensure};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

const SYS_PTRACE: u64 = 1 << 19;
const SYS_ADMIN: u64 = 1 << 21;
const SYS_RESOURCE: u64 = 1 << 24;
const PERFMON_AND_BPF: u64 = 0b11 << 38;

fn capabilities() -> Result<u64> {
    let status = procfs::process::Process::myself().and_then(|own| own.status());
    Ok(status.context("cannot read /proc/self\nhelp: mount /proc for this pid namespace")?.capeff)
}

/// The remedy for a refusal that a missing capability may explain, or else `usual`.
pub(in crate::capture) fn remedy(error: &str, usual: &'static str) -> &'static str {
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

/// Fails if this process may not read the memory of all others, which the kernel guards as it does ptrace.
pub(in crate::capture) fn check_reading_memory() -> Result<()> {
    ensure!(
        capabilities()? & SYS_PTRACE != 0,
        "datool may not read the memory of other processes\n\
         help: run it with sudo, or give it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    );
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    ensure!(
        scope.trim() != "3",
        "the kernel lets no process read the memory of another\n\
         help: set kernel.yama.ptrace_scope to 2 or less, and reboot"
    );
    Ok(())
}

/// Classic probes take a descriptor each, and before Linux 5.11 maps count as locked memory.
pub(in crate::capture) fn raise_limits() {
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

/// How readily the running thread gives way to others. A new thread inherits it.
#[derive(Clone, Copy)]
pub(crate) struct Niceness(i32);

impl Niceness {
    /// Busy targets must not keep the thread that drains from the CPU until their rings overflow. It takes no more
    /// time for this, only sooner. No other thread may have it, since those read large files.
    pub(in crate::capture) const OF_DRAINING: Self = Self(-15);

    /// For work that can wait until no target wants the CPU.
    pub(crate) const LOW: Self = Self(10);

    pub(in crate::capture) fn present() -> Self {
        // SAFETY: the call takes no addresses, and cannot fail for the running thread.
        Self(unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) })
    }

    pub(crate) fn apply(self) {
        // SAFETY: the call takes no addresses.
        if unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, self.0) } != 0 {
            log::debug!("cannot change a thread's priority: {}", std::io::Error::last_os_error());
        }
    }
}
