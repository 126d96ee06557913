//! Takes probes out of the kernel: a few while the trace runs, and all at its end.

use std::{
    os::fd::OwnedFd,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::Result;

use super::{
    children::LINKS_AT_ONCE, handover::Handover, host::KernelClock, parallel::in_parallel,
    tracer::Tracer,
};
use crate::{event::SiteId, symbols::ProbeSet};

impl Tracer<'_> {
    /// From now on these sites send nothing, and all others go on undisturbed.
    pub(super) fn detach_sites(&mut self, sites: &[SiteId]) -> Result<()> {
        self.detached.extend(sites);
        self.decoder.meanings.iter_mut().for_each(|meaning| meaning.forget(sites));
        let (mut stale, mut stale_uprobes) = (Vec::<OwnedFd>::new(), Vec::new());
        if let Some(kernel) = &mut self.kernel {
            for links in [&mut kernel.kprobe_links, &mut kernel.trampoline_links] {
                stale.extend(
                    links.extract_if(.., |(site, _)| sites.contains(site)).map(|(_, link)| link),
                );
            }
        }
        for mut attached in std::mem::take(&mut self.user) {
            attached.set.probes.iter_mut().for_each(|probe| probe.meaning.forget(sites));
            let meanings = &self.decoder.meanings;
            let is_idle = |cookie: u32| meanings[cookie as usize].is_idle();
            if attached.is_classic || !attached.cookies().any(is_idle) {
                let links =
                    attached.links.extract_if(.., |(cookie, _)| cookie.is_some_and(is_idle));
                stale_uprobes.extend(links.map(|(_, link)| link));
                self.user.push(attached);
                continue;
            }
            let old = attached.cookies();
            stale_uprobes.extend(attached.links.into_iter().map(|(_, link)| link));
            let probes =
                attached.set.probes.into_iter().filter(|probe| !probe.meaning.is_idle()).collect();
            let first = self.decoder.meanings.len() as u32;
            self.attach_user(vec![ProbeSet { probes, ..attached.set }])?;
            let new = first..self.decoder.meanings.len() as u32;
            self.decoder.handovers.push(Handover::new(old, new, KernelClock::new().now_ns()));
        }
        if let Some(attacher) = &self.user_attacher {
            attacher.holder.release(stale_uprobes);
        }
        // Closing waits for the kernel, and the rings cannot. Without a thread it happens here.
        let _ = std::thread::Builder::new().spawn(|| in_parallel(stale, drop));
        Ok(())
    }

    /// Removes all probes, and calls `progress` with how many are gone and how many there were.
    pub(super) fn detach(mut self, progress: impl Fn(usize, usize) + Sync) {
        let kernel = self
            .kernel
            .into_iter()
            .flat_map(|kernel| kernel.kprobe_links.into_iter().chain(kernel.trampoline_links));
        let user = self.user.into_iter().flat_map(|attached| attached.links).map(|(_, link)| link);
        let mut uprobes: Vec<_> = self.spent_links.into_iter().chain(user).collect();
        let functions = self.clocks.into_iter().chain(kernel.map(|(_, link)| link));
        let mut links: Vec<Box<dyn Send>> = functions.map(|link| Box::new(link) as _).collect();
        links.extend(
            self.programs.take_tracepoint_links().into_iter().map(|link| Box::new(link) as _),
        );
        let (total, gone) = (links.len() + uprobes.len(), AtomicUsize::new(0));
        let count = |more: usize| progress(gone.fetch_add(more, Ordering::Relaxed) + more, total);
        // The first batch goes while the other links do.
        let mut next_batch = || uprobes.split_off(uprobes.len().saturating_sub(LINKS_AT_ONCE));
        let holder = self.user_attacher.map(|attacher| attacher.holder);
        let first = next_batch();
        let mut released = first.len();
        if let Some(holder) = &holder {
            holder.release(first);
        }
        in_parallel(links, |link| {
            drop(link);
            count(1);
        });
        while let Some(holder) = holder.as_ref().filter(|_| released > 0) {
            holder.remove(Vec::new());
            count(released);
            let batch = next_batch();
            released = batch.len();
            holder.release(batch);
        }
    }
}
