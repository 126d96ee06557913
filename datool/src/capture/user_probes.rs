//! Attaches uprobes: as multi links where those work, and otherwise one by one.

use std::{
    io,
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
    path::Path,
};

use anyhow::{Result, ensure};

use super::{
    children::{LinkId, ProbeHolder, Uprobes},
    host,
    programs::Programs,
    sys::{self, Hook},
};
use crate::{
    session::UserProbes,
    symbols::{ProbeSet, live_thread},
};

/// A probe's file offset and cookie.
type Spot = (u64, u32);

/// The multi-uprobe program, if this kernel's links can be trusted.
pub(super) fn multi_program(programs: &Programs) -> Result<OwnedFd, &'static str> {
    const MISSING: &str = "this kernel has no multi-uprobe links";
    let program = programs.instance("user_probe", Hook::MultiUprobe, None).map_err(|_| MISSING)?;
    // Neither attempt attaches anything, since `/` is no file to probe.
    let error_with = |pid| {
        sys::link_uprobes(program.as_fd(), Path::new("/"), &[(0, 0)], pid, false)
            .err()?
            .raw_os_error()
    };
    if error_with(0) != Some(libc::EBADF) {
        return Err(MISSING);
    }
    // The fix that made a link follow all threads of a process also made it refuse negative pids.
    if error_with(u32::MAX) != Some(libc::EINVAL) {
        return Err("this kernel's multi-uprobe links see only a process's main thread");
    }
    Ok(program)
}

/// Makes links in the way that this kernel allows.
pub(super) struct UserAttacher {
    pub(super) holder: ProbeHolder,
    /// `None` if probes are classic ones.
    multi_program: Option<OwnedFd>,
}

/// What came of attaching some probes.
#[derive(Default)]
pub(super) struct Linked {
    /// A classic probe has a link of its own, kept with its cookie.
    pub(super) links: Vec<(Option<u32>, LinkId)>,
    /// By cookie.
    pub(super) failures: Vec<(u32, io::Error)>,
}

/// The process that probes are limited to, and a thread of it that is alive.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub(super) pid: u32,
    pub(super) tid: u32,
}

impl UserAttacher {
    pub(super) fn new(
        choice: UserProbes,
        programs: &Programs,
        holder: ProbeHolder,
    ) -> Result<Self> {
        let multi = (choice == UserProbes::Auto).then(|| multi_program(programs));
        let multi_program =
            multi.and_then(|multi| multi.inspect_err(|reason| log::debug!("{reason}")).ok());
        ensure!(
            multi_program.is_some() || sys::event_source("uprobe").is_ok(),
            "user functions cannot be traced: this kernel has no uprobes\n\
             help: use --syscalls, or boot a kernel built with CONFIG_UPROBE_EVENTS"
        );
        Ok(Self { holder, multi_program })
    }

    /// A multi link finds the address space through the main thread.
    pub(super) fn is_classic(&self, scope: Option<Scope>) -> bool {
        self.multi_program.is_none() || scope.is_some_and(|scope| scope.pid != scope.tid)
    }

    pub(super) fn link(
        &self,
        programs: &mut Programs,
        file: BorrowedFd<'_>,
        scope: Option<Scope>,
        (spots, is_return): (&[Spot], bool),
        linked: &mut Linked,
    ) {
        if let Some(program) = self.multi_program.as_ref().filter(|_| !self.is_classic(scope)) {
            let pid = scope.map_or(0, |scope| scope.pid);
            let link = |spots: &[Spot]| {
                let uprobes = Uprobes::Multi { spots: spots.into(), pid };
                self.holder.link(program.as_fd(), file, uprobes, is_return)
            };
            return link_around_failures(spots, &link, linked);
        }
        for &(offset, cookie) in spots {
            let link =
                programs.for_perf_event("user_probe", cookie).and_then(|(program, cookie)| {
                    let uprobes =
                        Uprobes::Classic { offset, cookie, tid: scope.map(|scope| scope.tid) };
                    self.holder.link(program.as_fd(), file, uprobes, is_return)
                });
            match link {
                Ok(link) => linked.links.push((Some(cookie), link)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => return,
                Err(error) => linked.failures.push((cookie, error)),
            }
        }
    }
}

/// One probe set in the kernel.
pub(super) struct Attached {
    pub(super) set: ProbeSet,
    /// The first probe's; the others' follow in order.
    pub(super) first_cookie: u32,
    /// The thread through which the kernel limits the probes to their process.
    pub(super) anchor: Option<u32>,
    /// Whether that thread has exited. Classic probes then stop at once; a multi link keeps its
    /// breakpoints, but plants none in code that is mapped later.
    pub(super) is_adrift: bool,
    pub(super) is_classic: bool,
    /// A classic probe has a link of its own, kept with its cookie.
    pub(super) links: Vec<(Option<u32>, LinkId)>,
}

impl Attached {
    pub(super) fn new(set: ProbeSet, first_cookie: u32) -> Self {
        Self {
            set,
            first_cookie,
            anchor: None,
            is_adrift: false,
            is_classic: false,
            links: Vec::new(),
        }
    }

    pub(super) fn cookies(&self) -> std::ops::Range<u32> {
        self.first_cookie..self.first_cookie + self.set.probes.len() as u32
    }

    /// Whether its probes stop firing when the thread that they are tied to exits.
    pub(super) fn needs_its_anchor(&self) -> bool {
        self.is_classic || !host::has_multi_links_that_outlive_the_main_thread()
    }

    /// Returns the cookies of the probes that failed, each with the error.
    pub(super) fn attach(
        &mut self,
        programs: &mut Programs,
        attacher: &UserAttacher,
    ) -> Vec<(u32, io::Error)> {
        let scope = self.set.pid.map(|pid| Scope { pid, tid: live_thread(pid).unwrap_or(pid) });
        self.anchor = scope.map(|scope| scope.tid);
        (self.is_adrift, self.is_classic) = (false, attacher.is_classic(scope));
        // The old links have the same cookies, and would double each hit.
        if !self.links.is_empty() {
            attacher.holder.remove(self.links.drain(..).map(|(_, link)| link).collect());
        }
        let mut linked = Linked::default();
        for is_return in [true, false] {
            let spots: Vec<Spot> = (self.set.probes.iter().zip(self.first_cookie..))
                .filter(|(probe, _)| {
                    probe.meaning.is_trampoline == is_return && !probe.meaning.is_idle()
                })
                .map(|(probe, cookie)| (probe.file_offset, cookie))
                .collect();
            let file = self.set.file.descriptor();
            attacher.link(programs, file, scope, (&spots, is_return), &mut linked);
        }
        let how = if self.is_classic { "classic uprobes" } else { "multi links" };
        log::debug!(
            "{} probes in {}, as {how}",
            self.set.probes.len(),
            self.set.file.path.display()
        );
        self.links = linked.links;
        linked.failures
    }
}

/// One instruction that the kernel refuses fails its whole link, so this halves until it is found.
fn link_around_failures(
    spots: &[Spot],
    link: &impl Fn(&[Spot]) -> io::Result<LinkId>,
    linked: &mut Linked,
) {
    if spots.is_empty() {
        return;
    }
    match (link(spots), spots) {
        (Ok(whole), _) => linked.links.push((None, whole)),
        (Err(error), _) if error.kind() == io::ErrorKind::Interrupted => {}
        (Err(error), [(_, cookie)]) => linked.failures.push((*cookie, error)),
        (Err(_), _) => {
            let (first, second) = spots.split_at(spots.len() / 2);
            link_around_failures(first, link, linked);
            link_around_failures(second, link, linked);
        }
    }
}
