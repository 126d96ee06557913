//! Turns the probes of a launched command into jumps, where they can be.
//!
//! Probes are first chosen as for breakpoints on exits. A site then gets jumps for all its probes or for
//! none, so that it has one cost. `objections` has the reasons that hold for whole files, and `patched`
//! looks after such a file later in the trace.

mod objections;
mod patched;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
};

pub(super) use self::{objections::against_jumps, patched::Patched};
use super::{
    catalog::Catalog,
    probe::{ProbeSet, UserProbe},
};
use crate::{
    event::{FunctionKind, Method, Role, Site, SiteId, Step},
    parallel::map_on_cores,
    phrases::some_of,
    session::Plan,
    symbols::{
        code::{
            Refusal,
            detours::{Detour, Planner},
        },
        elf::{Elf, span},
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

/// For each site that has been looked at: whether it gets jumps, and else why not.
type Verdicts = HashMap<SiteId, Result<(), Refusal>>;

/// Takes the probes that become jumps out of `sets`, and says which sites keep breakpoints.
pub(super) fn divide(
    sets: &mut Vec<ProbeSet>,
    (plan, image): (&Plan, &Image),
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
    for file in files {
        let mut own: Vec<&mut ProbeSet> =
            sets.iter_mut().filter(|it| it.file.id == file.id).collect();
        // Of two probes on one instruction, that of the later set fires first.
        let probes: Vec<&UserProbe> = own.iter().rev().flat_map(|set| &set.probes).collect();
        judge_sites(&probes, &sites, against_jumps(plan, image, &file), &mut verdicts);
        let division =
            Division { file: &file, sites: &sites, probes: &probes, verdicts: &mut verdicts };
        let set = division.settle(objections::may_throw_at_faults(image));
        jumps.extend(set.filter(|set| !set.probes.is_empty()));
        own.iter_mut().for_each(|set| set.probes.retain(|probe| !becomes_jump(probe, &verdicts)));
    }
    sets.retain(|set| !set.probes.is_empty());
    announce(&sites, &verdicts, catalog);
    jumps
}

fn becomes_jump(probe: &UserProbe, verdicts: &Verdicts) -> bool {
    !probe.meaning.is_idle()
        && probe.meaning.sites().all(|site| verdicts.get(&site) == Some(&Ok(())))
}

fn refuse(probe: &UserProbe, reason: Refusal, verdicts: &mut Verdicts) {
    for site in probe.meaning.sites() {
        let verdict = verdicts.entry(site).or_insert(Ok(()));
        *verdict = verdict.and(Err(reason));
    }
}

/// By what their probes must do, wherever those are.
fn judge_sites(
    probes: &[&UserProbe],
    sites: &[Site],
    against_file: Option<Refusal>,
    verdicts: &mut Verdicts,
) {
    // Any helper without an exit of its own is a marker, whose entries are not all at a function's start.
    let exits = probes.iter().filter_map(|probe| probe.meaning.exit.as_ref());
    verdicts.extend(exits.filter(|it| it.step != Step::ResumeStack).map(|it| (it.site, Ok(()))));
    for probe in probes {
        for id in probe.meaning.sites() {
            let site = &sites[id as usize];
            let objection = against_file.or(match site.kind {
                _ if site.role == Role::Helper && !verdicts.contains_key(&id) => {
                    Some("it is a marker")
                }
                _ if probe.meaning.reads.is_some() => Some("only the kernel can read its values"),
                _ if probe.semaphore_offset != 0 => Some("only the kernel can raise its semaphore"),
                _ if site.method == Method::Trampoline => Some("its exits cannot all be found"),
                FunctionKind::User | FunctionKind::Region => None,
                _ => Some("it is neither a function nor a region"),
            });
            verdicts.entry(id).or_insert(Ok(()));
            objection.into_iter().for_each(|reason| refuse(probe, reason, verdicts));
        }
    }
}

/// The probes of one file, while it is not settled which become jumps.
struct Division<'a> {
    file: &'a Arc<Elf>,
    sites: &'a [Site],
    probes: &'a [&'a UserProbe],
    verdicts: &'a mut Verdicts,
}

/// A function or a cold piece, with the addresses and the indexes of its probes.
type Piece = (Range<u64>, Vec<(u64, u32)>);

impl Division<'_> {
    /// A site that gets no jumps leaves breakpoints, which others must then keep clear of. So this goes
    /// round until nothing changes.
    fn settle(mut self, spares_faults: bool) -> Option<JumpSet> {
        let extents = Vec::from_iter(self.pieces().into_iter().map(|(extent, _)| extent));
        extents.first()?;
        let planner = Planner::new(self.file, &extents, spares_faults);
        loop {
            let pieces = self.pieces();
            let stay = self.probes.iter().filter(|probe| !becomes_jump(probe, self.verdicts));
            let mut breakpoints =
                Vec::from_iter(stay.filter_map(|it| self.file.code_address(it.file_offset)));
            breakpoints.sort_unstable();
            let plan = |(extent, probes): &Piece| {
                planner.as_ref().ok_or("its file cannot be read")?.detour(
                    extent,
                    probes,
                    &breakpoints,
                )
            };
            let detours = map_on_cores(&pieces, plan);
            for ((_, probes), detour) in pieces.iter().zip(&detours) {
                if let Err(reason) = detour {
                    probes.iter().for_each(|(_, at)| {
                        refuse(self.probes[*at as usize], reason, self.verdicts)
                    });
                }
            }
            if let Ok(detours) = detours.into_iter().collect() {
                return Some(self.into_set(detours));
            }
        }
    }

    /// Those with probes that may still become jumps, by address.
    fn pieces(&mut self) -> Vec<Piece> {
        loop {
            let mut pieces = BTreeMap::<_, Vec<(u64, u32)>>::new();
            let mut refused = Vec::new();
            for (index, probe) in (0..).zip(self.probes) {
                let is_free = |site| self.verdicts[&site].is_ok();
                match self.place(probe) {
                    _ if !probe.meaning.sites().any(is_free) => {}
                    _ if !probe.meaning.sites().all(is_free) => refused.push((index, SHARED)),
                    Some((extent, address)) => {
                        pieces
                            .entry((extent.start, Reverse(extent.end)))
                            .or_default()
                            .push((address, index));
                    }
                    None => refused.push((index, "its function has no known size")),
                }
            }
            let mut end = 0;
            for ((start, Reverse(own_end)), probes) in &mut pieces {
                probes.sort_unstable();
                refused.extend(
                    probes.iter().filter(|_| *start < end).map(|(_, index)| (*index, SHARED)),
                );
                end = end.max(*own_end);
            }
            if refused.is_empty() {
                let piece = |((start, Reverse(end)), probes)| (start..end, probes);
                return pieces.into_iter().map(piece).collect();
            }
            refused
                .iter()
                .for_each(|(at, reason)| refuse(self.probes[*at as usize], reason, self.verdicts));
        }
    }

    /// The function around a probe, and its address as a jump probe.
    fn place(&self, probe: &UserProbe) -> Option<(Range<u64>, u64)> {
        const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
        let address = self.file.code_address(probe.file_offset)?;
        let extent = self.file.extent_of(address)?;
        let is_function =
            |(site, _): (SiteId, Step)| self.sites[site as usize].kind == FunctionKind::User;
        if address == extent.start
            || probe.meaning.exit.is_some()
            || !probe.meaning.entry.is_some_and(is_function)
        {
            return Some((extent, address));
        }
        // An entry's breakpoint was moved forward for the kernel's sake.
        let is_marked = self.file.read(span(extent.start, 4)).is_some_and(|start| start == ENDBR64);
        Some((extent.clone(), extent.start + if is_marked { 4 } else { 0 }))
    }

    fn into_set(self, mut detours: Vec<Detour>) -> JumpSet {
        let mut probes = Vec::new();
        for number in detours.iter_mut().flat_map(|it| &mut it.0).flat_map(|it| &mut it.probes) {
            probes.push(self.probes[*number as usize].clone());
            *number = probes.len() as u32 - 1;
        }
        JumpSet { file: Arc::clone(self.file), probes, detours }
    }
}

const SHARED: Refusal = "it shares code with another function";

/// Gives the sites their method, and the user the counts and the reasons.
fn announce(sites: &[Site], verdicts: &Verdicts, catalog: &mut Catalog) {
    let mut by_name: HashMap<(&str, &str), Result<(), Refusal>> = HashMap::new();
    for (id, site) in (0..).zip(sites) {
        let Some(verdict) = verdicts.get(&id) else { continue };
        if verdict.is_ok() {
            catalog.sites.lock()[id as usize].method = Method::Jump;
        }
        if site.role != Role::Helper {
            let all = by_name.entry((&site.name, &site.module)).or_insert(Ok(()));
            *all = all.and(*verdict);
        }
    }
    for finding in catalog.findings.iter_mut().filter(|finding| finding.method.is_some()) {
        match by_name.get(&(&*finding.name, &*finding.module)) {
            Some(Ok(())) => (finding.method, finding.reason) = (Some("jump"), String::new()),
            Some(Err(reason)) => finding.reason = format!("no jump: {reason}"),
            None => {}
        }
    }
    let mut by_reason: BTreeMap<Refusal, Vec<&str>> = BTreeMap::new();
    for ((name, _), verdict) in &by_name {
        if let Err(reason) = verdict {
            by_reason.entry(reason).or_default().push(name);
        }
    }
    let (all, slow) = (by_name.len(), by_reason.values().map(Vec::len).sum::<usize>());
    if all > 0 {
        log::info!("jump probes for {} of {all} functions and regions", all - slow);
    }
    for (reason, mut names) in by_reason {
        names.sort_unstable();
        let (count, names) = (names.len(), some_of(names, 4));
        catalog.warn(format!("slower breakpoints for {count} of {all} ({names}): {reason}"));
    }
}
