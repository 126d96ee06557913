//! Removes probes for good, so that none is left behind in a process or in the kernel.

use std::{
    os::fd::OwnedFd,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::{Group, ProbeTable};
use crate::{
    capture::{
        kernel::{programs::Programs, sys::Spot},
        probes::{Linked, Scope},
        process::{LINKS_AT_ONCE, LinkId},
    },
    parallel::in_parallel,
    symbols::{ProbeSet, UserProbe},
};

impl ProbeTable {
    /// Removes the kernel probes, and waits for that.
    pub(in crate::capture) fn remove_kernel_probes(&mut self) {
        self.kernel_links.clear();
        self.kernel_probes.clear();
    }

    /// Gives up the links and cookies of a process that has exited, or is traced no more.
    pub(in crate::capture) fn forget_process(&mut self, pid: u32, now_ns: u64) {
        for mut group in self.groups.extract_if(.., |group| group.set.pid == Some(pid)) {
            self.cookies.lock().retire(&group.block, now_ns);
            self.user.iter().for_each(|user| user.holder.release(group.take_links()));
        }
    }

    /// Removes these sets of probes, and waits for that.
    pub(in crate::capture) fn remove_user(
        &mut self,
        is_stale: impl Fn(&ProbeSet) -> bool,
        now_ns: u64,
    ) {
        let mut links = Vec::new();
        for mut group in self.groups.extract_if(.., |group| is_stale(&group.set)) {
            self.cookies.lock().retire(&group.block, now_ns);
            links.extend(group.take_links());
        }
        if let Some(holder) = self.holder() {
            holder.remove(links);
        }
    }

    /// Has the kernel take these probes out of every process that they are not meant for. It does that
    /// whenever a link at their places goes, so they get one more for a moment, in the holder alone.
    pub(in crate::capture) fn sweep(&self, set: &ProbeSet, programs: &mut Programs) {
        let Some(user) = &self.user else { return };
        let live = set.probes.iter().filter(|probe| !probe.meaning.is_idle());
        let spot = |probe: &UserProbe| {
            (Spot { offset: probe.file_offset, semaphore_offset: probe.semaphore_offset }, 0)
        };
        let spots = Vec::from_iter(live.map(spot));
        let scope = Scope { pid: user.holder.pid(), tid: user.holder.pid() };
        let mut linked = Linked::default();
        user.link(programs, set.file.descriptor(), Some(scope), (&spots, false), &mut linked);
        user.holder.release(linked.links.into_iter().map(|(_, link)| link).collect());
    }

    /// Removes all probes, and the `hooks` beside them. Calls `progress` with how many are gone and how
    /// many there were.
    pub(in crate::capture) fn remove_all(
        mut self,
        hooks: impl Iterator<Item = OwnedFd>,
        progress: impl Fn(usize, usize) + Sync,
    ) {
        let mut others = Vec::from_iter(hooks.map(|link| Box::new(link) as Box<dyn Send>));
        others.extend(self.kernel_links.drain(..).map(|link| Box::new(link) as _));
        let mut uprobes: Vec<LinkId> = self.groups.iter_mut().flat_map(Group::take_links).collect();
        uprobes.extend(self.recorder_link);
        let (total, gone) = (others.len() + uprobes.len(), AtomicUsize::new(0));
        let count = |more: usize| progress(gone.fetch_add(more, Ordering::Relaxed) + more, total);
        let holder = self.user.map(|user| user.holder);
        std::thread::scope(|scope| {
            let remove_others = || {
                in_parallel(others, |link| {
                    drop(link);
                    count(1);
                })
            };
            // Without a thread, they are dropped one by one.
            let _ = std::thread::Builder::new().spawn_scoped(scope, remove_others);
            while let Some(holder) = holder.as_ref().filter(|_| !uprobes.is_empty()) {
                let batch = uprobes.split_off(uprobes.len().saturating_sub(LINKS_AT_ONCE));
                let links = batch.len();
                holder.remove(batch);
                count(links);
            }
        });
    }
}
