//! Attaches to kernel functions, through fentry and fexit or through kprobes.

use std::{
    io,
    os::fd::{AsFd as _, OwnedFd},
};

use anyhow::{Result, bail};

use crate::{
    capture::kernel::{
        programs::Programs,
        sys::{self, AttachPoint, Hook},
    },
    event::Method,
    session::KernelProbes,
    symbols::{Btf, KernelProbe},
};

pub(in crate::capture) fn try_kprobes() -> io::Result<()> {
    sys::event_source("kprobe").map(drop)
}

/// Loads an fexit program for a function that every kernel has, and attaches nothing.
pub(in crate::capture) fn try_fentry(programs: &Programs, types: &Btf) -> io::Result<OwnedFd> {
    let id = types.function_id("vfs_read").ok_or(io::ErrorKind::NotFound)?;
    programs.instance("kernel_exit", Hook::Fexit(id), Some(0))
}

/// How often the kernel skipped a kprobe.
pub(in crate::capture) fn misses(link: &OwnedFd) -> io::Result<u64> {
    sys::kprobe_misses(link.as_fd())
}

/// Makes links in the ways that the kernel and the user allow.
#[derive(Clone, Copy)]
pub(in crate::capture) struct KernelAttacher {
    may_use_fentry: bool,
    may_use_kprobes: bool,
}

impl KernelAttacher {
    /// Fails if the kernel has none of the methods that `choice` allows.
    pub(in crate::capture) fn new(
        choice: KernelProbes,
        programs: &Programs,
        types: &Btf,
    ) -> Result<Self> {
        let fentry = (choice != KernelProbes::Kprobe).then(|| try_fentry(programs, types));
        let may_use_kprobes = choice != KernelProbes::Fentry && try_kprobes().is_ok();
        match (&fentry, choice) {
            (Some(Ok(_)), _) => {}
            _ if may_use_kprobes => {}
            (Some(Err(error)), KernelProbes::Fentry) => {
                bail!(
                    "this kernel does not load fentry programs: {error}\nhelp: use --kernel-probes auto"
                );
            }
            _ => bail!(
                "kernel functions cannot be traced: this kernel has no kprobes{}\n\
                 help: use --syscalls or -u, or boot a kernel built with CONFIG_KPROBE_EVENTS",
                if fentry.is_some() { ", and does not load fentry programs" } else { "" }
            ),
        }
        let may_use_fentry = matches!(fentry, Some(Ok(_)));
        Ok(Self { may_use_fentry, may_use_kprobes })
    }

    /// The better one first.
    pub(in crate::capture) fn methods(self) -> impl Iterator<Item = Method> {
        let all = [(Method::Fentry, self.may_use_fentry), (Method::Kprobe, self.may_use_kprobes)];
        all.into_iter().filter_map(|(method, is_allowed)| is_allowed.then_some(method))
    }

    pub(in crate::capture) fn only(self, method: Method) -> Self {
        Self {
            may_use_fentry: self.may_use_fentry && method == Method::Fentry,
            may_use_kprobes: self.may_use_kprobes && method == Method::Kprobe,
        }
    }

    /// Takes the cookies of the entry and of the return. The return is linked first.
    pub(in crate::capture) fn link(
        self,
        method: Method,
        programs: &mut Programs,
        probe: &KernelProbe,
        [entry, exit]: [u32; 2],
    ) -> io::Result<[OwnedFd; 2]> {
        if method == Method::Kprobe {
            let point = probe
                .address
                .map_or(AttachPoint::KernelSymbol(&probe.symbol), AttachPoint::KernelAddress);
            return Ok([
                programs.attach_kprobe(&point, true, exit)?,
                programs.attach_kprobe(&point, false, entry)?,
            ]);
        }
        let id = probe.btf_id.ok_or_else(|| io::Error::other("fentry cannot name it"))?;
        let exit = programs.instance("kernel_exit", Hook::Fexit(id), Some(exit))?;
        let entry = programs.instance("kernel_entry", Hook::Fentry(id), Some(entry))?;
        let links = [sys::link_trampoline(exit.as_fd())?, sys::link_trampoline(entry.as_fd())?];
        programs.count_misses_of(exit);
        programs.count_misses_of(entry);
        Ok(links)
    }
}
