//! Counts the functions that the patterns name, and that lack probes in some process that has them.

use std::collections::{BTreeMap, BTreeSet};

use crate::symbols::Finding;

#[derive(Default)]
pub(super) struct Skipped {
    /// The names, by process.
    by_pid: BTreeMap<u32, BTreeSet<String>>,
    told: usize,
}

impl Skipped {
    /// Takes what a search of this process has found. A function that was skipped before may have probes now.
    pub(super) fn note(&mut self, pid: u32, findings: &[Finding]) {
        let mut names = self.by_pid.remove(&pid).unwrap_or_default();
        for probed in findings.iter().filter(|found| found.method.is_some()) {
            names.remove(&probed.name);
        }
        let skipped = findings.iter().filter(|found| found.method.is_none());
        names.extend(skipped.map(|found| found.name.clone()));
        self.by_pid.extend((!names.is_empty()).then_some((pid, names)));
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.by_pid.remove(&pid);
    }

    /// How many there are, if that has changed since the last call.
    pub(super) fn take_news(&mut self) -> Option<usize> {
        let count = BTreeSet::from_iter(self.by_pid.values().flatten()).len();
        (std::mem::replace(&mut self.told, count) != count).then_some(count)
    }
}
