//! Takes single functions' probes away and gives them back, while all other probes go on firing.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::{Group, ProbeTable};
use crate::{
    capture::{host::KernelClock, kernel::programs::Programs, probes::Cookies, process::LinkId},
    event::SiteId,
    parallel::in_parallel,
    symbols::{Catalog, ProbeSet},
};

impl ProbeTable {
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
}
