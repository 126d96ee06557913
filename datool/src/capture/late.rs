//! Keeps user probes where they belong while processes load code, run programs and lose threads.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{tracer::Tracer, user_probes::Attached};
use crate::symbols::{Image, live_thread};

/// How long a new program is watched for the libraries that it starts with.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// Reading a process's mappings holds up its page faults, so it is not done at every tick.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Watcher {
    /// The files that each process had mapped when it was last resolved.
    resolved: BTreeMap<u32, Vec<PathBuf>>,
    /// When each process ran a new program, and whether that one has been looked at.
    fresh: BTreeMap<u32, (Instant, bool)>,
    unseen_programs: usize,
    last_poll: Option<Instant>,
}

impl Watcher {
    pub(super) fn note_exec(&mut self, pid: u32) {
        let replaced = self.fresh.insert(pid, (Instant::now(), false));
        self.unseen_programs += usize::from(matches!(replaced, Some((_, false))));
        self.last_poll = None;
    }

    /// Probes whatever the patterns name in code that is new to the traced processes.
    pub(super) fn poll(
        &mut self,
        tracer: &mut Tracer<'_>,
        traced: impl Iterator<Item = u32>,
    ) -> Result<()> {
        if !tracer.plan.has_user_probes()
            || self.last_poll.is_some_and(|last| last.elapsed() < POLL_INTERVAL)
        {
            return Ok(());
        }
        self.last_poll = Some(Instant::now());
        let is_waiting = tracer.resolver.is_watching();
        let pids: BTreeSet<u32> =
            traced.filter(|_| is_waiting).chain(self.fresh.keys().copied()).collect();
        for pid in pids {
            let Some(files) = Image::fingerprint(pid) else { continue };
            // Just after `exec`, only the program and the dynamic linker are mapped.
            if self.resolved.get(&pid) == Some(&files) {
                self.mark_seen(pid);
                continue;
            }
            let Ok(mut image) = tracer.resolver.process_image(pid) else { continue };
            image.has_started_up &= !self.fresh.contains_key(&pid);
            self.resolved.insert(pid, files);
            self.mark_seen(pid);
            let catalog = &mut tracer.decoder.catalog;
            let known = catalog.findings.len();
            let sets = tracer.resolver.resolve(&image, Some(pid), catalog);
            let modules: BTreeSet<String> =
                catalog.findings[known..].iter().map(|found| found.module.clone()).collect();
            for module in modules {
                catalog.warn(format!("{module} was probed only after process {pid} had loaded it, so its first calls may be missing"));
            }
            tracer.attach_user(sets)?;
        }
        self.fresh.retain(|_, (since, is_seen)| {
            let is_settling = since.elapsed() < SETTLING_TIME;
            self.unseen_programs += usize::from(!is_settling && !*is_seen);
            is_settling
        });
        self.resolved.retain(|pid, _| is_waiting || self.fresh.contains_key(pid));
        Ok(())
    }

    fn mark_seen(&mut self, pid: u32) {
        self.fresh.entry(pid).and_modify(|(_, is_seen)| *is_seen = true);
    }

    /// Warns of all that was never probed.
    pub(super) fn finish(&self, tracer: &mut Tracer<'_>) {
        for (cause, remedy) in tracer.resolver.unmatched(true) {
            tracer
                .decoder
                .catalog
                .warn(format!("{cause}, and none was loaded during the trace; {remedy}"));
        }
        let unseen =
            self.unseen_programs + self.fresh.values().filter(|(_, is_seen)| !is_seen).count();
        if unseen > 0 && tracer.plan.flags.regions {
            tracer.decoder.catalog.warn(format!("{unseen} programs ended before they could be searched for regions; trace one by itself"));
        }
        if unseen > 0 && tracer.plan.user.iter().any(|wanted| wanted.module.is_none()) {
            tracer.decoder.catalog.warn(format!(
                "{unseen} programs ended before they could be searched for functions; \
                 to probe one from its start, name it: -u PATH:FUNCTION"
            ));
        }
    }
}

/// Takes note of a thread's exit, and says whether probes had to be attached again.
pub(super) fn after_exit(tracer: &mut Tracer<'_>, tid: u32) -> bool {
    let mut stopped_in = None;
    for attached in tracer.user.iter_mut().filter(|attached| attached.anchor == Some(tid)) {
        attached.is_adrift = true;
        let is_mapped = |pid| {
            Image::fingerprint(pid).is_some_and(|files| files.contains(&attached.set.file.path))
        };
        stopped_in = stopped_in
            .or(attached.set.pid.filter(|pid| attached.needs_its_anchor() || !is_mapped(*pid)));
    }
    stopped_in.filter(|pid| live_thread(*pid).is_some()).is_some_and(|pid| {
        // When a whole process exits, its other threads are gone a moment later.
        std::thread::sleep(Duration::from_millis(20));
        live_thread(pid).is_some() && attach_again(tracer, pid)
    })
}

/// Attaches a process's probes again if they have lost their thread, and says whether they had.
pub(super) fn attach_again(tracer: &mut Tracer<'_>, pid: u32) -> bool {
    let is_adrift = |attached: &Attached| attached.is_adrift && attached.set.pid == Some(pid);
    let mut has_moved = false;
    while let Some(index) = tracer.user.iter().position(is_adrift) {
        tracer.link_user(index);
        tracer.decoder.catalog.warn(format!(
            "the thread that held the probes of process {pid} exited; \
             they were attached again, and calls in between are missing"
        ));
        has_moved = true;
    }
    has_moved
}
