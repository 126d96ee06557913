//! The one owner of the function probes' links and cookies. Probes can come and go at any time.
//!
//! This file has what the table holds. `attaching` adds probes, `detaching` switches single functions off and on
//! again, and `removal` takes probes out for good.

mod attaching;
mod detaching;
mod removal;

use std::{io, os::fd::OwnedFd, sync::Arc};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    cookies::{Block, Cookies},
    kernel::{self, KernelAttacher},
    user::UserAttacher,
};
use crate::{
    capture::process::{LinkId, ProbeHolder},
    event::{Method, SiteId},
    symbols::{FileId, Inode, KernelProbe, Meaning, ProbeSet},
};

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

    /// How often the kernel skipped a kprobe.
    pub(in crate::capture) fn misses(&self) -> io::Result<u64> {
        let kprobes = self.kernel_links.iter().filter(|link| link.method == Method::Kprobe);
        kprobes.map(|link| kernel::misses(&link.link)).sum()
    }
}
