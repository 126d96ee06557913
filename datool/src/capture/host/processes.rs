//! The names and the families of processes.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use procfs::process::Process;

use crate::event::Comm;

pub(super) fn all_pids() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub(in crate::capture) fn parent_of(pid: u32) -> Option<u32> {
    Some(Process::new(pid as i32).ok()?.stat().ok()?.ppid as u32)
}

pub(super) fn comm_of(pid: u32) -> Comm {
    Comm::new(std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default().trim_ascii_end())
}

/// What a process can be called.
pub(super) struct Names {
    pid: u32,
    comm: Comm,
    program: PathBuf,
}

impl Names {
    pub(super) fn of(pid: u32) -> Self {
        Self { pid, comm: comm_of(pid), program: program_of(pid).unwrap_or_default() }
    }

    /// Its name, that of its program, or the program's whole path. The kernel keeps only 15 bytes of a name, so a
    /// longer one must also be that of the program or of the script that it runs.
    pub(super) fn has(&self, name: &str) -> bool {
        let is_it = |path: &str| {
            let path = path.trim_end_matches(" (deleted)");
            path == name || path.rsplit('/').next() == Some(name)
        };
        let has_word = || {
            Process::new(self.pid as i32)
                .and_then(|it| it.cmdline())
                .is_ok_and(|words| words.iter().take(3).any(|word| is_it(word)))
        };
        let comm = Comm::new(name.as_bytes());
        is_it(&self.program.to_string_lossy())
            || (self.comm == comm && (comm.text() == name || has_word()))
    }
}

/// The children of each process that has any.
pub(super) struct Families(BTreeMap<u32, Vec<u32>>);

impl Families {
    pub(super) fn read() -> Self {
        let mut children: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
        for pid in all_pids() {
            children.entry(parent_of(pid).unwrap_or(0)).or_default().push(pid);
        }
        Self(children)
    }

    pub(super) fn descendants(&self, roots: impl IntoIterator<Item = u32>) -> BTreeSet<u32> {
        let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(roots));
        while let Some(parent) = pending.pop() {
            let children = self.0.get(&parent).into_iter().flatten();
            pending.extend(children.filter(|child| found.insert(**child)));
        }
        found
    }
}

pub(super) fn program_of(pid: u32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/exe")).ok()
}
