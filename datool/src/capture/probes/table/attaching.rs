//! Makes the links of probes: at first, and again when the thread that held them has exited.

use std::{io, ops::Range, os::fd::BorrowedFd};

use anyhow::{Context as _, Result, bail};
use datool_common::{ProbeSpec, value};
use rustc_hash::FxHashSet;

use super::{Group, KernelLink, ProbeTable};
use crate::{
    capture::{
        host::{self, KernelClock},
        kernel::{programs::Programs, sys::Spot},
        probes::{KernelAttacher, Linked, Scope},
    },
    event::Method,
    symbols::{Catalog, FileId, KernelProbe, Meaning, ProbeSet, live_thread},
};

/// Beyond this many, the user should know how long classic probes take to remove.
const MANY_CLASSIC_PROBES: usize = 200;

/// To take one probe out of a multi link, all the others are linked again. This bounds that work.
const PROBES_PER_GROUP: usize = 8192;

impl ProbeTable {
    /// A function that the kernel refuses is withdrawn from the catalog.
    pub(in crate::capture) fn attach_kernel(
        &mut self,
        attacher: KernelAttacher,
        probe: &KernelProbe,
        programs: &mut Programs,
        catalog: &mut Catalog,
    ) -> Result<()> {
        let (site, mut refusal) = (probe.site, io::Error::from(io::ErrorKind::Unsupported));
        for method in attacher.methods() {
            let exit = Meaning::function_return(site, method == Method::Kprobe);
            let list = match (&probe.reads, method) {
                (Some(reads), Method::Fentry) => match reads.list_for_fentry() {
                    None => continue,
                    list => list,
                },
                (reads, _) => reads.as_ref().map(|reads| *reads.list()),
            };
            let entry = Meaning { reads: probe.reads.clone(), ..Meaning::entry(site) };
            let block = self.cookies.lock().allocate(vec![entry, exit])?;
            for (slot, reads) in block.slots.clone().zip([programs.row_of(list.as_ref())?, 0]) {
                programs.set_probe_spec(slot, ProbeSpec { reads, ..ProbeSpec::default() })?;
            }
            match attacher.link(method, programs, probe, [block.cookie(0), block.cookie(1)]) {
                Ok(links) => {
                    log::debug!("{}: {method:?}", probe.symbol);
                    self.kernel_links.extend(links.map(|link| KernelLink { site, method, link }));
                    catalog.sites.lock()[site as usize].method = method;
                    self.kernel_probes.insert(site, (attacher, probe.clone(), block));
                    return Ok(());
                }
                Err(error) => refusal = error,
            }
        }
        catalog.withdraw(site, &format!("the kernel refused to probe it ({refusal})"));
        Ok(())
    }

    /// As with kernel probes, a function that the kernel refuses is withdrawn from the catalog.
    pub(in crate::capture) fn attach_user(
        &mut self,
        sets: Vec<ProbeSet>,
        programs: &mut Programs,
        catalog: &mut Catalog,
    ) -> Result<()> {
        let count: usize = sets.iter().map(|set| set.probes.len()).sum();
        if count > MANY_CLASSIC_PROBES && self.user.as_ref().is_some_and(|it| it.is_classic(None)) {
            log::warn!(
                "{count} classic uprobes can take {} s to remove after the report",
                count / 12
            );
        }
        for mut set in sets.iter().flat_map(|set| set.in_parts(PROBES_PER_GROUP)) {
            self.clear_if_overwritten(set.file.id);
            let whole_meanings =
                Vec::from_iter(set.probes.iter().map(|probe| probe.meaning.clone()));
            set.probes.iter_mut().for_each(|probe| probe.meaning.forget(&self.detached));
            let block = self
                .cookies
                .lock()
                .allocate(set.probes.iter().map(|probe| probe.meaning.clone()).collect())?;
            let probes = set.probes.iter().zip(&whole_meanings);
            for ((probe, meaning), slot) in probes.zip(block.slots.clone()) {
                let spec = ProbeSpec {
                    executable_inode: set.executable_inode.unwrap_or(0),
                    pid: set.pid.unwrap_or(0),
                    value: meaning.exit.as_ref().map_or(0, |exit| exit.wanted_value()),
                    is_go: probe.is_go.into(),
                    parking: meaning.parking,
                    reads: programs.row_of(meaning.reads.as_ref().map(|reads| reads.list()))?,
                    padding: 0,
                };
                programs.set_probe_spec(slot, spec)?;
            }
            self.cookies.lock().note_go(set.probes.iter().any(|probe| probe.is_go));
            let (anchor, anchor_exited, is_classic, links) = Default::default();
            self.groups.push(Group {
                set,
                whole_meanings,
                block,
                anchor,
                anchor_exited,
                is_classic,
                links,
            });
            self.link(self.groups.len() - 1, programs, catalog)?;
        }
        Ok(())
    }

    /// Returns cookies for jump probes with these meanings, and links their recorder's breakpoint. Only
    /// the command and its forks have that file, so the link needs no scope.
    pub(in crate::capture) fn attach_recorder(
        &mut self,
        meanings: Vec<Meaning>,
        (file, offset): (BorrowedFd<'_>, u64),
        programs: &mut Programs,
    ) -> Result<Range<u32>> {
        let own = self.cookies.lock().allocate(vec![Meaning::default()])?;
        let spec = ProbeSpec { value: value::RECORDER_REQUEST, ..ProbeSpec::default() };
        programs.set_probe_spec(own.slots.start, spec)?;
        let (spots, mut linked) =
            ([(Spot { offset, semaphore_offset: 0 }, own.cookie(0))], Linked::default());
        let user = self.user.as_ref().context("no user probes")?;
        user.link(programs, file, None, (&spots, false), &mut linked);
        if let Some((_, error)) = linked.failures.first() {
            bail!(
                "the kernel refused the one breakpoint that jump probes need: {error}\nhelp: leave out --user-probes jump"
            );
        }
        self.recorder_link = linked.links.pop().map(|(_, link)| link);
        let block = self.cookies.lock().allocate(meanings)?;
        Ok(block.cookie(0)..block.cookie(block.slots.len()))
    }

    /// The kernel keeps one copy of the instruction under all probes at an offset of an inode. So those
    /// of a file's last content must be gone before its new one gets any.
    fn clear_if_overwritten(&mut self, file: FileId) {
        if self.contents.insert(file.inode, file).is_some_and(|last| last != file) {
            let is_left_over =
                |set: &ProbeSet| set.pid.is_some_and(|pid| live_thread(pid).is_none());
            self.remove_user(is_left_over, KernelClock::new().now_ns());
        }
    }

    /// Makes links for a group that has none, or for those of its classic probes that have none.
    pub(super) fn link(
        &mut self,
        index: usize,
        programs: &mut Programs,
        catalog: &mut Catalog,
    ) -> Result<()> {
        let (group, user) =
            (&mut self.groups[index], self.user.as_ref().context("no user probes")?);
        let scope = group.set.pid.map(|pid| Scope { pid, tid: live_thread(pid).unwrap_or(pid) });
        group.anchor = scope.map(|scope| scope.tid);
        (group.anchor_exited, group.is_classic) = (false, user.is_classic(scope));
        let mut linked = Linked::default();
        let have_links = FxHashSet::from_iter(group.links.iter().filter_map(|(cookie, _)| *cookie));
        for is_return in [true, false] {
            let spots: Vec<_> = (group.set.probes.iter().enumerate())
                .filter(|(index, probe)| {
                    probe.meaning.is_trampoline == is_return
                        && !probe.meaning.is_idle()
                        && !have_links.contains(&group.block.cookie(*index))
                })
                .map(|(index, probe)| {
                    (
                        Spot {
                            offset: probe.file_offset,
                            semaphore_offset: probe.semaphore_offset,
                        },
                        group.block.cookie(index),
                    )
                })
                .collect();
            user.link(
                programs,
                group.set.file.descriptor(),
                scope,
                (&spots, is_return),
                &mut linked,
            );
        }
        let how = if group.is_classic { "classic uprobes" } else { "multi links" };
        log::debug!(
            "{} probes in {}, as {how}",
            group.set.probes.len(),
            group.set.file.path.display()
        );
        group.links.extend(linked.links);
        // A process that has exited has nothing left to miss.
        linked.failures.retain(|(_, error)| error.raw_os_error() != Some(libc::ESRCH));
        for (cookie, error) in linked.failures {
            for site in self.cookies.lock().meaning(cookie).sites() {
                catalog.withdraw(site, &format!("the kernel refused to probe it ({error})"));
            }
        }
        Ok(())
    }

    /// Takes note of a thread's exit. If probes have stopped with it, returns their process.
    pub(in crate::capture) fn note_exit(
        &mut self,
        tid: u32,
        is_mapped: impl Fn(u32, &ProbeSet) -> bool,
    ) -> Option<u32> {
        let mut stopped_in = None;
        for group in self.groups.iter_mut().filter(|group| group.anchor == Some(tid)) {
            group.anchor_exited = true;
            let stops = group.is_classic || !host::has_multi_links_that_outlive_the_main_thread();
            stopped_in =
                stopped_in.or(group.set.pid.filter(|pid| stops || !is_mapped(*pid, &group.set)));
        }
        stopped_in
    }

    /// Attaches a process's probes again if they have lost their thread. Calls `note_gap` in between,
    /// while it has none.
    pub(in crate::capture) fn reattach(
        &mut self,
        pid: u32,
        programs: &mut Programs,
        catalog: &mut Catalog,
        note_gap: impl FnOnce(),
    ) -> Result<()> {
        let needs_it = |group: &Group| group.anchor_exited && group.set.pid == Some(pid);
        let indexes: Vec<usize> =
            (0..self.groups.len()).filter(|at| needs_it(&self.groups[*at])).collect();
        let Some(user) = self.user.as_ref().filter(|_| !indexes.is_empty()) else {
            return Ok(());
        };
        // The old links have the same cookies, and would double each hit.
        user.holder.remove(indexes.iter().flat_map(|at| self.groups[*at].take_links()).collect());
        note_gap();
        indexes.into_iter().try_for_each(|index| self.link(index, programs, catalog))?;
        catalog.warn(format!(
            "the thread that held the probes of process {pid} exited; \
             they were attached again, and calls in between are missing"
        ));
        Ok(())
    }
}
