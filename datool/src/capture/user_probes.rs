//! Attaches uprobes: as multi links where those work, and otherwise one by one.

use std::{
    io,
    os::fd::{AsFd as _, OwnedFd},
    path::Path,
};

use super::{
    programs::Programs,
    sys::{self, Hook, Place},
};
use crate::symbols::{ProbeSet, live_thread};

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
    pub(super) links: Vec<(Option<u32>, OwnedFd)>,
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

    /// Returns the cookies of the probes that failed, each with the error.
    pub(super) fn attach(
        &mut self,
        programs: &mut Programs,
        multi: Option<&OwnedFd>,
    ) -> Vec<(u32, io::Error)> {
        let path = self.set.file.pinned_path();
        let thread = self.set.pid.map(|pid| live_thread(pid).unwrap_or(pid));
        // A multi link finds the address space through the main thread.
        let multi = multi.filter(|_| thread == self.set.pid);
        (self.anchor, self.is_adrift, self.is_classic) = (thread, false, multi.is_none());
        self.links.clear();
        let mut failures = Vec::new();
        for is_return in [true, false] {
            let spots: Vec<Spot> = (self.set.probes.iter().zip(self.first_cookie..))
                .filter(|(probe, _)| {
                    probe.meaning.is_trampoline == is_return && !probe.meaning.is_idle()
                })
                .map(|(probe, cookie)| (probe.file_offset, cookie))
                .collect();
            if let Some(program) = multi {
                let link = |spots: &[Spot]| {
                    sys::link_uprobes(program.as_fd(), &path, spots, thread.unwrap_or(0), is_return)
                };
                link_around_failures(&spots, &link, &mut self.links, &mut failures);
                continue;
            }
            for (offset, cookie) in spots {
                match programs.attach_probe(
                    &Place::File { path: &path, offset, tid: thread },
                    is_return,
                    cookie,
                ) {
                    Ok(link) => self.links.push((Some(cookie), link)),
                    Err(error) => failures.push((cookie, error)),
                }
            }
        }
        let how = if multi.is_some() { "multi links" } else { "classic uprobes" };
        log::debug!(
            "{} probes in {}, as {how}",
            self.set.probes.len(),
            self.set.file.path.display()
        );
        failures
    }
}

/// One instruction that the kernel refuses fails its whole link, so this halves until it is found.
fn link_around_failures(
    spots: &[Spot],
    link: &impl Fn(&[Spot]) -> io::Result<OwnedFd>,
    links: &mut Vec<(Option<u32>, OwnedFd)>,
    failures: &mut Vec<(u32, io::Error)>,
) {
    if spots.is_empty() {
        return;
    }
    match (link(spots), spots) {
        (Ok(whole), _) => links.push((None, whole)),
        (Err(error), [(_, cookie)]) => failures.push((*cookie, error)),
        (Err(_), _) => {
            let (first, second) = spots.split_at(spots.len() / 2);
            link_around_failures(first, link, links, failures);
            link_around_failures(second, link, links, failures);
        }
    }
}
