//! What `/proc` says about the traced processes. A hung thread sends no events, so this is all
//! that there is to know about it.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::time::ClockId;
use procfs::process::{Process, Task};

use crate::{event::ThreadSnapshot, symbols::syscall_name};

/// The process was not there, or is there no more.
#[derive(Debug, thiserror::Error)]
enum Missing {
    #[error("there is no process {0}\nhelp: find its id with `pgrep NAME`")]
    Unknown(u32),
    #[error("process {0} has exited\nhelp: give a running one")]
    Exited(u32),
}

/// Fails, with the remedy, unless `pid` is a process that can be traced.
pub(crate) fn check_process(pid: u32) -> Result<()> {
    let read = |name: &str| std::fs::read(format!("/proc/{pid}/{name}"));
    let Ok(status) = read("status") else {
        bail!(Missing::Unknown(pid));
    };
    let status = String::from_utf8_lossy(&status);
    let process =
        status.lines().find_map(|line| line.strip_prefix("Tgid:")).unwrap_or_default().trim();
    ensure!(
        process == pid.to_string(),
        "{pid} is a thread of process {process}\n\
         help: trace --pid {process}, then pick the thread with `datool report --tid {pid}`"
    );
    ensure!(pid != std::process::id(), "datool cannot trace itself\nhelp: give another pid");
    ensure!(!snapshots(Some(&[pid])).is_empty(), Missing::Exited(pid));
    Ok(())
}

/// The present, on the clock of processes' start times.
pub(crate) fn ticks_since_boot() -> u64 {
    let now = ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default();
    (now.as_secs_f64() * procfs::ticks_per_second() as f64) as u64
}

/// Whether the process that has this id now had it then too.
pub(crate) fn was_running_at(pid: u32, ticks_since_boot: u64) -> bool {
    let stat = Process::new(pid as i32).and_then(|it| it.stat());
    stat.is_ok_and(|it| it.starttime <= ticks_since_boot) && !snapshots(Some(&[pid])).is_empty()
}

/// Whether it has a userfaultfd.
pub(in crate::capture) fn serves_page_faults(pid: u32) -> bool {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors
        .flat_map(|it| it.path().read_link())
        .any(|it| it.as_os_str() == "anon_inode:[userfaultfd]")
}

/// Leaves out the processes that are gone, unless all are, and returns their ids.
pub(super) fn keep_running(pids: &mut Vec<u32>) -> Result<Vec<u32>> {
    let mut gone = Vec::new();
    for pid in &*pids {
        match check_process(*pid) {
            Err(error) if error.is::<Missing>() && gone.len() + 1 < pids.len() => gone.push(*pid),
            checked => checked?,
        }
    }
    pids.retain(|pid| !gone.contains(pid));
    Ok(gone)
}

/// The process that controls this one through `ptrace`, and its name.
pub(crate) fn debugger_of(pid: u32) -> Option<(u32, String)> {
    let debugger = Process::new(pid as i32).ok()?.status().ok()?.tracerpid;
    let name = Process::new(debugger).ok()?.stat().ok()?.comm;
    Some((debugger as u32, name))
}

/// The live threads of these processes, or of all but our own.
pub(in crate::capture) fn snapshots(pids: Option<&[u32]>) -> Vec<ThreadSnapshot> {
    tasks(pids).filter_map(|task| snapshot(&task)).collect()
}

pub(in crate::capture) fn ids(pids: &[u32]) -> impl Iterator<Item = u32> {
    tasks(Some(pids)).map(|task| task.tid as u32)
}

fn tasks(pids: Option<&[u32]>) -> impl Iterator<Item = Task> {
    let processes: Vec<Process> = match pids {
        Some(pids) => pids.iter().filter_map(|pid| Process::new(*pid as i32).ok()).collect(),
        None => procfs::process::all_processes().into_iter().flatten().flatten().collect(),
    };
    let others = processes.into_iter().filter(|process| process.pid as u32 != std::process::id());
    others.flat_map(|process| process.tasks().into_iter().flatten().flatten())
}

fn snapshot(task: &Task) -> Option<ThreadSnapshot> {
    let stat = task.stat().ok().filter(|stat| !matches!(stat.state, 'Z' | 'X'))?;
    let read = |name| {
        let text =
            std::fs::read_to_string(format!("/proc/{}/task/{}/{name}", task.pid, task.tid)).ok()?;
        Some(text.split_whitespace().next()?.to_owned()).filter(|_| stat.state != 'R')
    };
    Some(ThreadSnapshot {
        pid: task.pid as u32,
        tid: task.tid as u32,
        state: stat.state,
        wait_channel: read("wchan").filter(|name| name != "0"),
        // A kernel thread has no address space, and shows a number that means nothing.
        syscall: read("syscall")
            .and_then(|number| number.parse().ok())
            .filter(|_| stat.vsize > 0)
            .map(syscall_name),
        cpu: stat.processor.unwrap_or(0) as u32,
        cpu_ticks: stat.utime + stat.stime,
        comm: stat.comm,
    })
}

/// A warning if a security module keeps us from reading this process, which would leave it without probes and its
/// stacks without names.
pub(in crate::capture) fn denial_of(pid: u32) -> Option<String> {
    let error = std::fs::read_link(format!("/proc/{pid}/exe")).err()?;
    (error.kind() == std::io::ErrorKind::PermissionDenied).then(|| {
        "datool may not read /proc/PID of some processes, so they get no probes and their stacks \
         no names; give it CAP_SYS_PTRACE, and let AppArmor or SELinux allow that"
            .into()
    })
}
