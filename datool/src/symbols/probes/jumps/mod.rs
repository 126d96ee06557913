//! Turns the probes of a launched command into jumps, where they can be.
//!
//! Probes are first chosen as for breakpoints on exits. A site then gets jumps for all its probes or for
//! none, so that it has one cost. These `verdicts` come from the `objections` to whole files, and from the
//! room that `division` finds. `patched` looks after a file with jumps later in the trace.

mod division;
mod objections;
mod patched;
mod verdicts;

use std::sync::Arc;

use self::{
    division::Division,
    verdicts::{Verdicts, announce, becomes_jump, judge_sites},
};
pub(super) use self::{objections::against_jumps, patched::Patched};
use super::{
    catalog::Catalog,
    hazards,
    probe::{ProbeSet, UserProbe},
};
use crate::{
    session::CaptureSpec,
    symbols::{
        code::{
            Unwinding,
            detours::{Detour, Spared},
        },
        elf::Elf,
        process::{files::Files, image::Image, mappings},
    },
};

/// The jump probes in one file.
pub(crate) struct JumpSet {
    pub(crate) file: Arc<Elf>,
    /// The detours number their probes by their places here.
    pub(crate) probes: Vec<UserProbe>,
    pub(crate) detours: Vec<Detour>,
}

impl JumpSet {
    /// The lowest of the file's own addresses.
    pub(crate) fn first_address(&self) -> u64 {
        self.file.segments().map(|segment| segment.start).min().unwrap_or(0)
    }

    /// The address after the file's code and data.
    pub(crate) fn end_address(&self) -> u64 {
        self.file.end_in_memory()
    }

    /// What the process adds to the file's addresses; `None` if it has not mapped that code.
    pub(crate) fn bias_in(&self, pid: u32) -> Option<u64> {
        let (proc, file) = (std::path::PathBuf::from(format!("/proc/{pid}")), &self.file);
        let address = self.detours.first()?.0.first()?.address;
        mappings::read(&proc).ok()?.iter().find_map(|mapping| {
            let is_it = (mapping.inode == file.id.inode.1 || mapping.path == file.path)
                && mapping.open(&proc, &mut Files::default()).is_ok_and(|it| it.id == file.id);
            let there = mapping.address_of(file.file_offset(address)?).filter(|_| is_it)?;
            Some(there.wrapping_sub(address))
        })
    }
}

/// Takes the probes that become jumps out of `sets`, and says which sites keep breakpoints.
pub(super) fn divide(
    sets: &mut Vec<ProbeSet>,
    (spec, image): (&CaptureSpec, &Image),
    catalog: &mut Catalog,
) -> Vec<JumpSet> {
    let sites = catalog.sites.lock().clone();
    let (mut verdicts, mut jumps, mut files) =
        (Verdicts::new(), Vec::new(), Vec::<Arc<Elf>>::new());
    for set in &*sets {
        if !files.iter().any(|file| file.id == set.file.id) {
            files.push(Arc::clone(&set.file));
        }
    }
    let unwinding = objections::unwinding_from_handlers(image);
    for file in files {
        let mut own: Vec<&mut ProbeSet> =
            sets.iter_mut().filter(|it| it.file.id == file.id).collect();
        // Of two probes on one instruction, that of the later set fires first.
        let probes: Vec<&UserProbe> = own.iter().rev().flat_map(|set| &set.probes).collect();
        let objection = against_jumps(spec, image, &file).or(objections::against_stubs(unwinding));
        judge_sites(&probes, &sites, objection, &mut verdicts);
        let division =
            Division { file: &file, sites: &sites, probes: &probes, verdicts: &mut verdicts };
        let set = division.settle(Spared {
            faults: unwinding != Unwinding::Never,
            calls: hazards::may_get_shadow_stack(image),
        });
        jumps.extend(set.filter(|set| !set.probes.is_empty()));
        own.iter_mut().for_each(|set| set.probes.retain(|probe| !becomes_jump(probe, &verdicts)));
    }
    for set in &mut *sets {
        let impossible = ProbeSet::sites_of_jump_only(&set.probes);
        set.probes.iter_mut().for_each(|probe| probe.meaning.forget(&impossible));
        set.probes.retain(|probe| !probe.meaning.is_idle());
        for site in impossible {
            verdicts.remove(&site);
            catalog.withdraw(
                site,
                "it gets no jump, and starts with instructions that the kernel cannot probe",
            );
        }
    }
    sets.retain(|set| !set.probes.is_empty());
    announce(&sites, &verdicts, catalog);
    jumps
}
