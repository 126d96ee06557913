//! Decides when a process must be searched again for the functions that the patterns name.
//!
//! Nothing announces a `dlopen`, so processes are polled while some pattern waits for its module. Just
//! after an `exec` only the program and the dynamic linker are mapped, so a new program is polled for
//! a while in any case. A search is due when the list of a process's files has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

/// How long a new program is watched for the libraries that it starts with.
const SETTLING_NS: u64 = 1_000_000_000;

/// Reading a process's mappings holds up its page faults, so it is not done at every tick.
const POLL_INTERVAL_NS: u64 = 50_000_000;

struct NewProgram {
    since_ns: u64,
    is_searched: bool,
}

#[derive(Default)]
pub(super) struct NewCode {
    /// The files that each process had mapped when it was last searched.
    searched: BTreeMap<u32, Vec<PathBuf>>,
    new_programs: BTreeMap<u32, NewProgram>,
    missed_programs: usize,
    next_poll_ns: u64,
}

impl NewCode {
    pub(super) fn note_exec(&mut self, pid: u32, now_ns: u64) {
        let replaced =
            self.new_programs.insert(pid, NewProgram { since_ns: now_ns, is_searched: false });
        self.missed_programs += usize::from(replaced.is_some_and(|old| !old.is_searched));
        self.next_poll_ns = 0;
    }

    pub(super) fn has_new_programs(&self) -> bool {
        !self.new_programs.is_empty()
    }

    pub(super) fn is_new_program(&self, pid: u32) -> bool {
        self.new_programs.contains_key(&pid)
    }

    /// The processes whose files should be listed now. `watched` are those that may load what a
    /// pattern waits for.
    pub(super) fn due(&mut self, watched: &[u32], now_ns: u64) -> BTreeSet<u32> {
        if now_ns < self.next_poll_ns {
            return BTreeSet::new();
        }
        self.next_poll_ns = now_ns + POLL_INTERVAL_NS;
        let due: BTreeSet<u32> = watched.iter().chain(self.new_programs.keys()).copied().collect();
        self.searched.retain(|pid, _| due.contains(pid));
        due
    }

    /// Whether a process that has these files needs a search.
    pub(super) fn has_changed(&self, pid: u32, files: &[PathBuf]) -> bool {
        self.searched.get(&pid).is_none_or(|known| known != files)
    }

    pub(super) fn note_searched(&mut self, pid: u32, files: Vec<PathBuf>) {
        self.searched.insert(pid, files);
        self.new_programs.entry(pid).and_modify(|program| program.is_searched = true);
    }

    /// Call it after the searches, so that a slow one costs no other program its turn.
    pub(super) fn forget_settled(&mut self, polled_at_ns: u64) {
        self.new_programs.retain(|_, program| {
            let is_settling = polled_at_ns.saturating_sub(program.since_ns) < SETTLING_NS;
            self.missed_programs += usize::from(!is_settling && !program.is_searched);
            is_settling
        });
    }

    /// How many programs have not been searched.
    pub(super) fn missed_programs(&self) -> usize {
        self.missed_programs + self.new_programs.values().filter(|it| !it.is_searched).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watched_process_is_searched_when_its_files_change() {
        let (mut watch, [app, library]) = (NewCode::default(), ["app", "lib"].map(PathBuf::from));
        assert_eq!(watch.due(&[7], 0), [7].into());
        watch.note_searched(7, vec![app.clone()]);
        assert!(watch.due(&[7], POLL_INTERVAL_NS - 1).is_empty());
        assert_eq!(watch.due(&[7], POLL_INTERVAL_NS), [7].into());
        assert!(
            !watch.has_changed(7, std::slice::from_ref(&app))
                && watch.has_changed(7, &[app, library])
        );
    }

    #[test]
    fn a_new_program_is_polled_at_once_and_until_it_has_settled() {
        let mut watch = NewCode::default();
        watch.due(&[], 0);
        [7, 7, 8].into_iter().for_each(|pid| watch.note_exec(pid, 1));
        assert_eq!(watch.due(&[], 2), [7, 8].into());
        watch.note_searched(7, Vec::new());
        watch.forget_settled(1 + SETTLING_NS);
        assert!(watch.due(&[], 2 * SETTLING_NS).is_empty());
        assert_eq!(watch.missed_programs(), 2);
    }
}
