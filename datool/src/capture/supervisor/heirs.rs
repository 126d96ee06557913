//! Frees the children of a traced process from its breakpoints, unless they are traced too.
//!
//! A fork copies the pages that have them. Such an *heir* sends no events, but would pay for every trap.

use std::{collections::BTreeSet, time::Duration};

use super::{Attached, Supervisor};
use crate::{
    capture::{
        host::threads::debugger_of,
        pace::{Pace, PeriodicTask},
    },
    symbols::Memory,
};

/// Most children run another program within this time, and then need nothing.
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Heirs {
    /// The pids of a parent and of its child, for each fork that has not been looked at yet.
    unchecked: BTreeSet<(u32, u32)>,
    checks: PeriodicTask,
}

impl Supervisor<'_> {
    pub(super) fn note_heir(&mut self, parent: u32, child: u32) {
        // Probes for all processes are meant to be in it, and classic ones leave it at their first hit.
        if !self.spec.is_unscoped() && self.attached.probes.has_multi_links() {
            self.heirs.unchecked.insert((parent, child));
        }
    }

    pub(super) fn free_heirs(&mut self) {
        let Some(start) = self.heirs.checks.start().filter(|_| !self.heirs.unchecked.is_empty())
        else {
            return;
        };
        let Attached { probes, programs, .. } = &mut self.attached;
        let mut heirs = Vec::new();
        for &(parent, child) in &self.heirs.unchecked {
            let Some(memory) = Memory::open(child) else { continue };
            if probes.sets_in(parent).any(|set| memory.has_probe_of(set)) {
                heirs.push((parent, child));
            }
        }
        if heirs.iter().any(|(_, child)| debugger_of(*child).is_some()) {
            self.heirs.unchecked = heirs.into_iter().collect();
        } else {
            for parent in BTreeSet::from_iter(heirs.iter().map(|(parent, _)| *parent)) {
                probes.sets_in(parent).for_each(|set| probes.sweep(set, programs));
            }
            self.heirs.unchecked.clear();
        }
        self.heirs.checks.end(start, INTERVAL, Pace::of(self.spec));
    }
}
