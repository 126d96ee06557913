//! Attaches uprobes: as multi links where those work, and otherwise one by one.

use std::{
    io,
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
    path::Path,
};

use anyhow::{Result, ensure};

use crate::{
    capture::{
        kernel::{
            programs::Programs,
            sys::{self, Hook},
        },
        process::{LinkId, ProbeHolder, Uprobes},
    },
    session::UserProbes,
};

/// With its cookie.
type Spot = (sys::Spot, u32);

/// The multi-uprobe program, if this kernel's links can be trusted.
pub(in crate::capture) fn multi_program(programs: &Programs) -> Result<OwnedFd, &'static str> {
    const MISSING: &str = "this kernel has no multi-uprobe links";
    let program =
        programs.instance(programs.user_probe, Hook::MultiUprobe, None).map_err(|_| MISSING)?;
    // Neither attempt attaches anything, since `/` is no file to probe.
    let error_with = |pid| {
        sys::link_uprobes(program.as_fd(), Path::new("/"), &[Spot::default()], pid, false)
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
pub(in crate::capture) struct UserAttacher {
    pub(in crate::capture) holder: ProbeHolder,
    /// `None` if probes are classic ones.
    multi_program: Option<OwnedFd>,
}

/// What came of attaching some probes.
#[derive(Default)]
pub(in crate::capture) struct Linked {
    /// A classic probe has a link of its own, kept with its cookie.
    pub(in crate::capture) links: Vec<(Option<u32>, LinkId)>,
    /// By cookie.
    pub(in crate::capture) failures: Vec<(u32, io::Error)>,
}

/// The process that probes are limited to, and a thread of it that is alive.
#[derive(Clone, Copy)]
pub(in crate::capture) struct Scope {
    pub(in crate::capture) pid: u32,
    pub(in crate::capture) tid: u32,
}

impl UserAttacher {
    pub(in crate::capture) fn new(
        choice: UserProbes,
        programs: &Programs,
        holder: ProbeHolder,
    ) -> Result<Self> {
        let multi = (choice != UserProbes::Classic).then(|| multi_program(programs));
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
    pub(in crate::capture) fn is_classic(&self, scope: Option<Scope>) -> bool {
        self.multi_program.is_none() || scope.is_some_and(|scope| scope.pid != scope.tid)
    }

    pub(in crate::capture) fn link(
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
        for &(spot, cookie) in spots {
            let link = programs.for_perf_event(programs.user_probe, cookie).and_then(
                |(program, cookie)| {
                    let uprobes =
                        Uprobes::Classic { spot, cookie, tid: scope.map(|scope| scope.tid) };
                    self.holder.link(program.as_fd(), file, uprobes, is_return)
                },
            );
            match link {
                Ok(link) => linked.links.push((Some(cookie), link)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => return,
                Err(error) => linked.failures.push((cookie, error)),
            }
        }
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
