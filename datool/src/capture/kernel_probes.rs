//! Attaches to kernel functions, through fentry and fexit or through kprobes.

use std::{
    io,
    os::fd::{AsFd as _, OwnedFd},
};

use anyhow::{Result, bail};

use super::{
    programs::Programs,
    sys::{self, Hook, Place},
};
use crate::{
    event::SiteId,
    session::KernelProbes,
    symbols::{Btf, KernelProbe},
};

pub(super) fn try_kprobes() -> io::Result<()> {
    sys::event_source("kprobe").map(drop)
}

/// Loads an fexit program for a function that every kernel has, and attaches nothing.
pub(super) fn try_fentry(programs: &Programs, types: &Btf) -> io::Result<OwnedFd> {
    let id = types.functions().get(&b"vfs_read"[..]).copied().ok_or(io::ErrorKind::NotFound)?;
    programs.instance("kernel_exit", Hook::Fexit(id), Some(0))
}

pub(super) struct KernelAttacher {
    pub(super) may_use_fentry: bool,
    pub(super) may_use_kprobes: bool,
    pub(super) trampoline_links: Vec<(SiteId, OwnedFd)>,
    pub(super) kprobe_links: Vec<(SiteId, OwnedFd)>,
}

impl KernelAttacher {
    /// Fails if the kernel has none of the methods that `choice` allows.
    pub(super) fn new(choice: KernelProbes, programs: &Programs, types: &Btf) -> Result<Self> {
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
        Ok(Self {
            may_use_fentry,
            may_use_kprobes,
            trampoline_links: Vec::new(),
            kprobe_links: Vec::new(),
        })
    }

    /// The return gets the cookie after the entry's.
    pub(super) fn attach_fentry(
        &mut self,
        programs: &mut Programs,
        probe: &KernelProbe,
        cookie: u32,
    ) -> io::Result<()> {
        let id = probe.btf_id.ok_or_else(|| io::Error::other("fentry cannot name it"))?;
        let exit = programs.instance("kernel_exit", Hook::Fexit(id), Some(cookie + 1))?;
        let entry = programs.instance("kernel_entry", Hook::Fentry(id), Some(cookie))?;
        self.trampoline_links.extend(
            [sys::link_trampoline(exit.as_fd())?, sys::link_trampoline(entry.as_fd())?]
                .map(|link| (probe.site, link)),
        );
        programs.count_misses_of(exit);
        programs.count_misses_of(entry);
        Ok(())
    }

    /// The return gets the cookie after the entry's.
    pub(super) fn attach_kprobe(
        &mut self,
        programs: &mut Programs,
        probe: &KernelProbe,
        cookie: u32,
    ) -> io::Result<()> {
        let place = probe.address.map_or(Place::KernelSymbol(&probe.symbol), Place::KernelAddress);
        let exit = programs.attach_kprobe(&place, true, cookie + 1)?;
        self.kprobe_links.extend(
            [exit, programs.attach_kprobe(&place, false, cookie)?].map(|link| (probe.site, link)),
        );
        Ok(())
    }

    pub(super) fn without_links(&self) -> Self {
        Self { trampoline_links: Vec::new(), kprobe_links: Vec::new(), ..*self }
    }

    pub(super) fn misses(&self) -> io::Result<u64> {
        self.kprobe_links.iter().map(|(_, link)| sys::kprobe_misses(link.as_fd())).sum()
    }
}
