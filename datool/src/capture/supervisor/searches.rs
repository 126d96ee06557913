//! Searches the code that is new to a process, and probes what the patterns name in it.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Attached, Supervisor};
use crate::{
    capture::host,
    symbols::{Image, START_UP, live_thread},
};

impl Supervisor<'_> {
    pub(super) fn search_new_code(&mut self, running: &[u32]) -> Result<()> {
        let watched = if self.attached.resolver.is_watching() { running } else { &[] };
        let now_ns = self.clock.now_ns();
        let due = self.new_code.due(watched, now_ns);
        let had_replaced_jumps = self.attached.resolver.has_replaced_jumps();
        for &pid in &due {
            // One that has left is alive, and must get no probes.
            if let Some(files) = Image::fingerprint(pid)
                .filter(|_| self.spec.members.selector.is_none() || self.processes.contains(&pid))
                && (!self.new_code.has_changed(pid, &files)
                    || self.search(
                        pid,
                        self.spec.members.selector.is_some() && self.new_code.is_new_program(pid),
                    )?)
            {
                self.new_code.note_searched(pid, files);
            }
        }
        // The program that has lost its jumps may have forked already.
        if !had_replaced_jumps && self.attached.resolver.has_replaced_jumps() {
            running.iter().try_for_each(|pid| self.search(*pid, true).map(drop))?;
        }
        if !due.is_empty() {
            self.new_code.forget_settled(now_ns);
        }
        Ok(())
    }

    /// Probes the code that had to wait until its process had started up.
    pub(super) fn search_postponed(&mut self) -> Result<()> {
        for pid in self.attached.resolver.take_started_up() {
            if self.processes.contains(&pid) {
                self.search(pid, true)?;
            }
        }
        Ok(())
    }

    /// Probes whatever the patterns name in code that is new to the process. Says whether it could
    /// be searched. Newcomers get one warning for all of them.
    pub(super) fn search(&mut self, pid: u32, is_newcomer: bool) -> Result<bool> {
        let Attached { programs, probes, resolver, catalog, .. } = &mut self.attached;
        let Ok(mut image) = resolver.process_image(pid) else {
            host::threads::denial_of(pid).into_iter().for_each(|text| catalog.warn(text));
            return Ok(false);
        };
        // If the process has exited while its image was read, the image lacks some or all of its files. It then
        // counts as not searched, which gets a warning at the end.
        if live_thread(pid).is_none() {
            return Ok(false);
        }
        if self.new_code.is_new_program(pid) {
            image.start_up_left = START_UP;
        }
        // A new program may not have loaded all its libraries yet.
        image.has_unchecked_code |= self.spec.members.selector.is_some() && !image.has_started_up();
        let known = catalog.findings.len();
        let sets = resolver.resolve(&image, Some(pid), catalog);
        self.skipped.note(pid, &catalog.findings[known..]);
        let modules: BTreeSet<String> =
            catalog.findings.drain(known..).map(|found| found.module).collect();
        for module in modules.into_iter().filter(|_| !is_newcomer) {
            catalog.warn(format!(
                "{module} was probed only after process {pid} had loaded it, so its first calls may be missing"
            ));
        }
        probes.attach_user(sets, programs, catalog).map(|()| true)
    }
}
