//! Looks after the files that got jumps, for the rest of a trace.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use rustc_hash::FxHashSet;

use super::JumpSet;
use crate::{
    event::{FunctionKind, Method, Site, SiteId},
    symbols::{
        elf::FileId,
        probes::{catalog::Catalog, memory::Memory, probe::ProbeSet},
        process::image::Image,
    },
};

#[derive(Default)]
pub(in crate::symbols::probes) struct Patched {
    /// The jump probes as breakpoints, for no process yet.
    sets: Vec<ProbeSet>,
    /// For each set, the file offset of one jump in each page that has any.
    landmarks: Vec<Vec<u64>>,
    /// Breakpoints cost more, so a site gets a twin for them.
    twins: HashMap<SiteId, SiteId>,
    /// The processes that have got those breakpoints.
    restored: HashSet<(u32, FileId)>,
}

impl Patched {
    pub(in crate::symbols::probes) fn new(jumps: &[JumpSet]) -> Self {
        let as_breakpoints = |set: &JumpSet| {
            let mut probes = set.probes.clone();
            let without_breakpoint = ProbeSet::sites_of_jump_only(&probes);
            probes.iter_mut().for_each(|probe| probe.meaning.forget(&without_breakpoint));
            probes.retain(|probe| !probe.is_only_for_jump);
            // When probes go live one by one, no entry may precede its exits.
            probes.sort_by_key(|probe| probe.meaning.entry.is_some());
            ProbeSet { file: Arc::clone(&set.file), pid: None, executable_inode: None, probes }
        };
        let landmarks = |set: &JumpSet| {
            let entrances = set.detours.iter().flat_map(|it| &it.0).filter(|moved| moved.has_jump);
            let mut offsets =
                Vec::from_iter(entrances.filter_map(|it| set.file.file_offset(it.address)));
            offsets.dedup_by_key(|offset| *offset / procfs::page_size());
            offsets
        };
        Self {
            sets: jumps.iter().map(as_breakpoints).collect(),
            landmarks: jumps.iter().map(landmarks).collect(),
            ..Self::default()
        }
    }

    /// The names of the files, in the order of their sets.
    pub(in crate::symbols::probes) fn file_names(&self) -> impl Iterator<Item = &str> {
        self.sets.iter().map(|set| set.file.name.as_str())
    }

    /// By their names. A process that has left the jumps behind, by an `exec`, has none.
    pub(in crate::symbols::probes) fn files_without_jumps(&self, pid: u32) -> Vec<String> {
        if self.sets.is_empty() {
            return Vec::new();
        }
        let Some(memory) = Memory::open(pid).filter(Memory::has_jumps) else { return Vec::new() };
        let files = self.sets.iter().map(|set| &set.file).zip(&self.landmarks);
        let lacking = files.filter(|(file, landmarks)| memory.lacks_jump(file, landmarks));
        lacking.map(|(file, _)| file.name.clone()).collect()
    }

    /// Whether some process runs such a file without its jumps.
    pub(in crate::symbols::probes) fn has_restored(&self) -> bool {
        !self.twins.is_empty()
    }

    pub(in crate::symbols::probes) fn forget(&mut self, pid: u32) {
        self.restored.retain(|(own, _)| *own != pid);
    }

    /// For sites that the budget has detached.
    pub(in crate::symbols::probes) fn detach(&mut self, sites: &FxHashSet<SiteId>) {
        let probes = self.sets.iter_mut().flat_map(|set| &mut set.probes);
        probes.for_each(|probe| probe.meaning.forget(sites));
    }

    /// Removes the new probes in these files: a breakpoint inside a jump would corrupt it.
    pub(in crate::symbols::probes) fn keep_clear(
        &self,
        sets: &mut Vec<ProbeSet>,
        catalog: &mut Catalog,
    ) {
        let is_patched = |set: &mut ProbeSet| self.sets.iter().any(|it| it.file.id == set.file.id);
        for probe in sets.extract_if(.., is_patched).flat_map(|set| set.probes) {
            let reason = "it was found late, in a file that has jump probes";
            probe.meaning.sites().for_each(|site| catalog.withdraw(site, reason));
        }
    }

    /// An `exec` ends the jumps. These breakpoints take their place if the new program has the same files.
    pub(in crate::symbols::probes) fn restore(
        &mut self,
        (image, pid): (&Image, u32),
        catalog: &mut Catalog,
    ) -> Vec<ProbeSet> {
        let Self { sets, twins, restored, .. } = self;
        let is_due = |set: &&ProbeSet| {
            !image.has_jumps
                && image.modules.iter().any(|module| module.id == set.file.id)
                && restored.insert((pid, set.file.id))
        };
        let restore = |set: &ProbeSet| {
            let mut probes = set.probes.clone();
            for site in probes.iter_mut().flat_map(|probe| probe.meaning.sites_mut()) {
                *site = *twins.entry(*site).or_insert_with(|| twin(*site, catalog));
            }
            catalog.warn(format!(
                "an exec ended the jump probes in {}; it got breakpoints a moment later, so its \
                 first calls after that may be missing, and all of those functions that no \
                 breakpoint fits",
                set.file.name
            ));
            ProbeSet { file: Arc::clone(&set.file), pid: Some(pid), executable_inode: None, probes }
        };
        sets.iter().filter(is_due).map(restore).collect()
    }
}

/// A site that has breakpoints already is its own.
fn twin(id: SiteId, catalog: &mut Catalog) -> SiteId {
    let site = catalog.sites.lock()[id as usize].clone();
    if site.method != Method::Jump {
        return id;
    }
    let method = if site.kind == FunctionKind::Region { Method::Marker } else { Method::Exits };
    catalog.add_site(Site { method, ..site })
}
