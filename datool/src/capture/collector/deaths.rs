//! Decides which ends of traced processes a report must open with.

use std::{
    collections::{BTreeSet, VecDeque},
    os::unix::process::ExitStatusExt as _,
};

use nix::sys::signal::Signal;

use crate::{
    capture::stream::{Change, Failure},
    event::Death,
    session::{CaptureSpec, Target},
};

/// No process asks for these, whoever started it.
const CRASHES: [i32; 7] = [
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
];

/// Each thread of a process reports the same end, and all do so within a moment.
const REMEMBERED_PROCESSES: usize = 256;

pub(super) struct Deaths {
    /// The processes that the trace began with. Any signal that kills one is reported.
    first: BTreeSet<u32>,
    /// Those that the user named by their ids. A status other than zero is reported too: a runtime that
    /// catches the signal of a crash exits like that.
    named: BTreeSet<u32>,
    is_command: bool,
    told: VecDeque<u32>,
}

impl Deaths {
    pub(super) fn new(spec: &CaptureSpec, pids: &[u32]) -> Self {
        Self {
            first: pids.iter().copied().collect(),
            named: spec.members.named_pids.iter().copied().collect(),
            is_command: matches!(spec.members.target, Target::Command(_)),
            told: VecDeque::new(),
        }
    }

    pub(super) fn follow(&mut self, change: Change) -> Option<Death> {
        match change {
            Change::Failure(failure) => self.of_failure(failure),
            // It may have the id of an earlier one.
            Change::NewProcess { pid } | Change::NewBystander { pid } => {
                self.first.remove(&pid);
                self.named.remove(&pid);
                self.told.retain(|earlier| *earlier != pid);
                None
            }
            _ => None,
        }
    }

    fn of_failure(&mut self, Failure { time_ns, pid, comm, status }: Failure) -> Option<Death> {
        let is_news = match status.signal() {
            // The terminal sends the user's Ctrl-C to a command too.
            Some(libc::SIGINT) if self.is_command => false,
            Some(signal) => self.first.contains(&pid) || CRASHES.contains(&signal),
            None => self.named.contains(&pid),
        };
        if !is_news || self.told.contains(&pid) {
            return None;
        }
        self.told.truncate(REMEMBERED_PROCESSES - 1);
        self.told.push_front(pid);
        let name = |number: i32| match Signal::try_from(number) {
            Ok(signal) => signal.to_string(),
            Err(_) => format!("signal {number}"),
        };
        let shell_status = status.code().or(status.signal().map(|signal| 128 + signal))?;
        let signal = status.signal().map(name);
        Some(Death { time_ns, pid, comm: comm.text(), signal, status: shell_status as u8 })
    }
}
