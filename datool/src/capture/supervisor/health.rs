//! Notices, while a trace runs, the user probes that cannot fire and the debuggers that endanger
//! the target.
//!
//! The kernel reports success for a probe that it has planted nowhere, and says nothing when
//! someone else takes a breakpoint out. Only the target's memory shows it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::Attached;
use crate::{
    capture::{
        host::threads,
        pace::{Pace, PeriodicTask},
    },
    event::{Role, SiteId},
    phrases::{DEBUGGER, some_of},
    symbols::{Absence, Memory},
};

const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(in crate::capture) struct Health {
    checks: PeriodicTask,
    /// The processes and sites that lacked a probe at the last check. It takes two checks in a row
    /// to be sure, since a process may be in the middle of loading a library or of an `exec`.
    suspects: BTreeSet<(u32, SiteId)>,
    reported: BTreeSet<SiteId>,
    debugged: BTreeSet<u32>,
    /// The names of the files whose jumps are known to be gone somewhere.
    without_jumps: BTreeSet<String>,
}

impl Health {
    /// Checks these processes, if that is due.
    pub(super) fn poll(&mut self, attached: &mut Attached<'_>, pids: &[u32], pace: Pace) {
        if let Some(start) = self.checks.start() {
            self.check(attached, pids);
            let pause = if self.suspects.is_empty() { INTERVAL } else { Duration::ZERO };
            self.checks.end(start, pause, pace);
        }
    }

    pub(super) fn finish(&mut self, attached: &mut Attached<'_>, pids: &[u32]) {
        self.check(attached, pids);
        if !self.suspects.is_empty() {
            self.check(attached, pids);
        }
        let Attached { probes, catalog, .. } = attached;
        if probes.holder().is_some_and(|holder| !holder.is_alive()) {
            let text =
                "the process that held the user probes was killed, so later calls are missing";
            catalog.warn(text.into());
        }
    }

    /// Warns of each file that some process runs without its jumps. The kernel side marks discarded code
    /// at once, so that is known even of a process that has ended. A second mapping of a file shows only
    /// in the memory of a process that still runs.
    fn check_jumps(&mut self, attached: &mut Attached<'_>, pids: &[u32]) {
        let Attached { programs, resolver, catalog, .. } = attached;
        let mut losses = Vec::new();
        for (set, name) in resolver.files_with_jumps().enumerate() {
            if let Some(pid) = programs.discarding_pid(set) {
                losses.push((pid, name.to_owned()));
            }
        }
        for &pid in pids {
            losses.extend(
                resolver.files_without_their_jumps(pid).into_iter().map(|name| (pid, name)),
            );
        }
        for (pid, name) in losses {
            if self.without_jumps.insert(name.clone()) {
                catalog.warn(format!(
                    "calls in {name} are missing: process {pid} has that code without its jump \
                     probes, as after it has discarded those pages or mapped the file again"
                ));
            }
        }
    }

    fn check(&mut self, attached: &mut Attached<'_>, pids: &[u32]) {
        self.check_jumps(attached, pids);
        let Attached { probes, catalog, .. } = attached;
        let earlier = std::mem::take(&mut self.suspects);
        for &pid in pids.iter().filter(|pid| probes.sets_in(**pid).next().is_some()) {
            if let Some((debugger, name)) = threads::debugger_of(pid)
                && self.debugged.insert(pid)
            {
                catalog.warn(format!(
                    "{name} (pid {debugger}) is attached to process {pid}. {DEBUGGER} \
                     in a traced function hides its calls, and kills the process if it is still \
                     set when the trace ends; delete such breakpoints first"
                ));
            }
            let Some(memory) = Memory::open(pid) else { continue };
            let mut missing: BTreeMap<Absence, BTreeSet<String>> = BTreeMap::new();
            for set in probes.sets_in(pid) {
                for (probe, absence) in memory.absent_probes(set) {
                    for id in probe.meaning.sites() {
                        let site = &catalog.sites.lock()[id as usize];
                        if site.role == Role::Helper || self.reported.contains(&id) {
                            continue;
                        }
                        if earlier.contains(&(pid, id)) {
                            self.reported.insert(id);
                            missing.entry(absence).or_default().insert(site.name.clone());
                        } else {
                            self.suspects.insert((pid, id));
                        }
                    }
                }
            }
            for (absence, names) in missing {
                catalog.warn(warning(pid, absence, &some_of(names, 6)));
            }
        }
    }
}

fn warning(pid: u32, absence: Absence, names: &str) -> String {
    let cause = match absence {
        Absence::Moved => {
            "it has moved that code out of its file's pages, as for huge pages, and a probe needs \
             the file; turn that off, or use --sample"
        }
        Absence::Writable => {
            "that code is writable or shared, and the kernel plants no probe there; use --sample"
        }
        Absence::Removed => {
            "the probe has vanished, as when a debugger removes its own breakpoint from the same \
             place, or the program discards its code's pages; trace again"
        }
    };
    format!("calls of {names} in process {pid} are missing: {cause}")
}
