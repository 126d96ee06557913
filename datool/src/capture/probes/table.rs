//! The one owner of the function probes' links and cookies. Probes can come and go at any time.

use std::{
    io,
    ops::Range,
    os::fd::{BorrowedFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context as _, Result, bail};
use datool_common::{ProbeSpec, value};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    cookies::{Block, Cookies},
    kernel::KernelAttacher,
    user::{Linked, Scope, UserAttacher},
};
use crate::{
    capture::{
        host::{self, KernelClock},
        kernel::{programs::Programs, sys::Spot},
        process::{LINKS_AT_ONCE, LinkId, ProbeHolder},
    },
    event::{Method, SiteId},
    parallel::in_parallel,
    symbols::{Catalog, FileId, Inode, KernelProbe, Meaning, ProbeSet, UserProbe, live_thread},
};

/// Beyond this many, the user should know how long classic probes take to remove.
const MANY_CLASSIC_PROBES: usize = 200;

/// To take one probe out of a multi link, all the others are linked again. This bounds that work.
const PROBES_PER_GROUP: usize = 8192;

/// User probes of one file that are linked together.
struct Group {
    set: ProbeSet,
    /// What its probes would mean if no site were detached.
    whole_meanings: Vec<Meaning>,
    block: Block,
    /// The thread through which the kernel limits the probes to their process.
    anchor: Option<u32>,
    /// Once it has, classic probes stop at once. A multi link keeps its breakpoints, but plants none
    /// in code that is mapped later.
    anchor_exited: bool,
    is_classic: bool,
    /// A classic probe has a link of its own, kept with its cookie.
    links: Vec<(Option<u32>, LinkId)>,
}

impl Group {
    fn take_links(&mut self) -> Vec<LinkId> {
        self.links.drain(..).map(|(_, link)| link).collect()
    }
}

struct KernelLink {
    site: SiteId,
    method: Method,
    link: OwnedFd,
}

pub(in crate::capture) struct ProbeTable {
    /// Shared with the stream, so never locked while the kernel or the holder is asked for a link.
    cookies: Arc<Mutex<Cookies>>,
    user: Option<UserAttacher>,
    groups: Vec<Group>,
    kernel_links: Vec<KernelLink>,
    /// The kernel functions that have had probes, by their sites, with their latest cookies.
    kernel_probes: FxHashMap<SiteId, (KernelAttacher, KernelProbe, Block)>,
    /// That of the breakpoint in the jump probes' recorder.
    recorder_link: Option<LinkId>,
    /// A later process that shares such a site gets no probes for it.
    detached: FxHashSet<SiteId>,
    /// The content that each file had when it last got probes.
    contents: FxHashMap<Inode, FileId>,
}

impl ProbeTable {
    /// Without `user`, it can have no user probes.
    pub(in crate::capture) fn new(user: Option<UserAttacher>) -> Self {
        let (cookies, groups, kernel_links, kernel_probes) = Default::default();
        let (recorder_link, detached, contents) = Default::default();
        Self {
            cookies,
            user,
            groups,
            kernel_links,
            kernel_probes,
            recorder_link,
            detached,
            contents,
        }
    }

    pub(in crate::capture) fn cookies(&self) -> Arc<Mutex<Cookies>> {
        Arc::clone(&self.cookies)
    }

    pub(in crate::capture) fn holder(&self) -> Option<&ProbeHolder> {
        self.user.as_ref().map(|user| &user.holder)
    }

    /// The user probes that should be firing in this process.
    pub(in crate::capture) fn sets_in(&self, pid: u32) -> impl Iterator<Item = &ProbeSet> {
        let live = self.groups.iter().filter(|group| !group.anchor_exited);
        live.map(|group| &group.set).filter(move |set| set.pid.is_none_or(|own| own == pid))
    }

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

    /// Likewise.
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
    fn link(&mut self, index: usize, programs: &mut Programs, catalog: &mut Catalog) -> Result<()> {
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

    /// From now on these sites send nothing, and all others go on undisturbed. It does not wait for
    /// the old links to go.
    pub(in crate::capture) fn detach(
        &mut self,
        sites: &FxHashSet<SiteId>,
        programs: &mut Programs,
        catalog: &mut Catalog,
    ) -> Result<()> {
        self.cookies.lock().forget(sites);
        self.detached.extend(sites);
        let mut stale = Vec::new();
        for index in 0..self.groups.len() {
            let group = &mut self.groups[index];
            let idle = |set: &ProbeSet| set.probes.iter().filter(|it| it.meaning.is_idle()).count();
            let idle_before = idle(&group.set);
            group.set.probes.iter_mut().for_each(|probe| probe.meaning.forget(sites));
            if group.is_classic {
                let is_idle = |cookie| self.cookies.lock().meaning(cookie).is_idle();
                let links = group.links.extract_if(.., |(cookie, _)| cookie.is_some_and(is_idle));
                stale.extend(links.map(|(_, link)| link));
            } else if idle(&group.set) > idle_before {
                stale.extend(self.replace_links(index, programs, catalog)?);
            }
        }
        if let Some(holder) = self.holder() {
            holder.release(stale);
        }
        let stale: Vec<_> =
            self.kernel_links.extract_if(.., |link| sites.contains(&link.site)).collect();
        // Closing waits for the kernel, and other probes may be due. Without a thread it happens here.
        let _ = std::thread::Builder::new().spawn(|| in_parallel(stale, drop));
        Ok(())
    }

    /// Gives a group new multi links, and returns the old ones. No hit is lost or doubled meanwhile.
    fn replace_links(
        &mut self,
        index: usize,
        programs: &mut Programs,
        catalog: &mut Catalog,
    ) -> Result<Vec<LinkId>> {
        let group = &mut self.groups[index];
        let (stale, new) = (group.take_links(), Cookies::successor(&group.block));
        let old = std::mem::replace(&mut group.block, new.clone());
        self.link(index, programs, catalog)?;
        // The time is read under the lock, so no later record can have been decoded yet.
        let clock = KernelClock::new();
        self.cookies.lock().hand_over(&old, &new, clock.now_ns());
        Ok(stale)
    }

    /// Gives detached sites their probes back. All others go on undisturbed.
    pub(in crate::capture) fn attach_again(
        &mut self,
        sites: &FxHashSet<SiteId>,
        programs: &mut Programs,
        catalog: &mut Catalog,
    ) -> Result<()> {
        self.detached.retain(|site| !sites.contains(site));
        let mut stale = Vec::new();
        for index in 0..self.groups.len() {
            let Group { set, whole_meanings, block, is_classic, .. } = &mut self.groups[index];
            let mut gains_probes = false;
            for (probe, whole) in set.probes.iter_mut().zip(whole_meanings) {
                let was_idle = std::mem::replace(&mut probe.meaning, whole.clone()).is_idle();
                probe.meaning.forget(&self.detached);
                gains_probes |= was_idle && !probe.meaning.is_idle();
            }
            self.cookies.lock().restore(block, set.probes.iter().map(|it| it.meaning.clone()));
            if gains_probes && *is_classic {
                self.link(index, programs, catalog)?;
            } else if gains_probes {
                stale.extend(self.replace_links(index, programs, catalog)?);
            }
        }
        if let Some(holder) = self.holder() {
            holder.release(stale);
        }
        for site in sites {
            if let Some((attacher, probe, block)) = self.kernel_probes.remove(site) {
                self.cookies.lock().retire(&block, KernelClock::new().now_ns());
                self.attach_kernel(attacher, &probe, programs, catalog)?;
            }
        }
        Ok(())
    }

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

    /// Those that have user probes.
    pub(in crate::capture) fn user_sites(&self) -> FxHashSet<SiteId> {
        let probes = self.groups.iter().flat_map(|group| &group.set.probes);
        probes.flat_map(|probe| probe.meaning.sites()).collect()
    }

    pub(in crate::capture) fn has_detached(&self) -> bool {
        !self.detached.is_empty()
    }

    pub(in crate::capture) fn has_multi_links(&self) -> bool {
        self.user.as_ref().is_some_and(|user| !user.is_classic(None))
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

    /// How often the kernel skipped a kprobe.
    pub(in crate::capture) fn misses(&self) -> io::Result<u64> {
        let kprobes = self.kernel_links.iter().filter(|link| link.method == Method::Kprobe);
        kprobes.map(|link| super::kernel::misses(&link.link)).sum()
    }

    /// Removes all probes, and `others` beside them. Calls `progress` with how many are gone and how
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
