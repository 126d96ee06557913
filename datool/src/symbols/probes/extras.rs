//! The probes that are not those of a traced function: regions, USDT probes, spans and Go's parks.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{
    catalog::{Catalog, Unmatched},
    copying::Copying,
    hazards,
    inlining::InliningChecks,
    parking,
    probe::{ProbeSet, UserProbe},
    regions,
    search::{Found, search},
    spans::{End, SpanProbes},
    usdt,
};
use crate::{
    phrases::{did_you_mean, some_of},
    session::{CaptureSpec, UsdtPattern},
    symbols::{
        elf::{Elf, Inode},
        process::{files::Files, image::Image},
    },
};

/// What a file is searched for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Search {
    Regions,
    Usdt,
    Parks,
    Span(End),
}

pub(super) struct Extras<'a> {
    spec: &'a CaptureSpec,
    /// By the process that the probes are limited to.
    searched: HashMap<Option<u32>, HashSet<(Inode, Search)>>,
    /// Whether the parks of goroutines get probes.
    pub(super) wants_parks: bool,
    has_regions: bool,
    /// For each pattern, whether it has matched anywhere.
    has_usdt: Vec<bool>,
    /// All that the searched files have, for advice.
    usdt_names: BTreeSet<String>,
    spans: SpanProbes,
    /// For each end that has been looked for: `None` once it is found, and else why not.
    span_misses: HashMap<End, Option<Unmatched>>,
}

/// One process's code, and what is needed to probe it.
pub(super) struct Job<'j> {
    pub(super) image: &'j Image,
    pub(super) pid: Option<u32>,
    pub(super) copying: &'j mut Copying,
    pub(super) inlining: &'j mut InliningChecks,
    pub(super) files: &'j mut Files,
    pub(super) catalog: &'j mut Catalog,
}

impl Job<'_> {
    fn set(&self, file: &Arc<Elf>, probes: Vec<UserProbe>) -> ProbeSet {
        ProbeSet { file: Arc::clone(file), pid: self.pid, executable_inode: None, probes }
    }
}

impl<'a> Extras<'a> {
    pub(super) fn new(spec: &'a CaptureSpec) -> Self {
        let (searched, has_regions, usdt_names, spans, span_misses) = Default::default();
        Self {
            wants_parks: spec.min_wait.is_some() && !spec.spares_code(),
            spec,
            searched,
            has_regions,
            has_usdt: vec![false; spec.probes.usdt.len()],
            usdt_names,
            spans,
            span_misses,
        }
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.searched.remove(&Some(pid));
    }

    /// For a file that has got no probes in this process, and is to be searched again.
    pub(super) fn forget_file(&mut self, pid: u32, file: Inode) {
        if let Some(searched) = self.searched.get_mut(&Some(pid)) {
            searched.retain(|(inode, _)| *inode != file);
        }
    }

    fn is_new(&mut self, job: &Job<'_>, file: &Elf, search: Search) -> bool {
        self.searched.entry(job.pid).or_default().insert((file.id.inode, search))
    }

    /// Those that this image needs and does not have yet.
    pub(super) fn sets(&mut self, job: &mut Job<'_>) -> Vec<ProbeSet> {
        let mut sets = Vec::new();
        for file in &job.image.modules {
            if self.spec.probes.regions && self.is_new(job, file, Search::Regions) {
                sets.extend(self.regions(job, file));
            }
            if !self.spec.probes.usdt.is_empty() && self.is_new(job, file, Search::Usdt) {
                sets.push(self.usdt(job, file));
            }
            if self.wants_parks && file.is_go && self.is_new(job, file, Search::Parks) {
                sets.extend(self.parks(job, file));
            }
        }
        // A pattern can name a file that is not loaded yet, or that no process in particular has.
        for path in self
            .spec
            .probes
            .usdt
            .iter()
            .filter_map(|it| it.module.as_ref().filter(|it| it.contains('/')))
        {
            if let Ok(file) = job.image.open(path.as_ref(), job.files)
                && self.is_new(job, &file, Search::Usdt)
            {
                sets.push(self.usdt(job, &file));
            }
        }
        // Of two probes on one instruction the later runs first, and a request ends before the next starts.
        for is_start in [true, false] {
            for span in 0..self.spec.probes.spans.len() {
                sets.extend(self.span(job, End { span, is_start }));
            }
        }
        for set in &mut sets {
            job.copying.leave_out_copied(self.spec, job.image, set, job.catalog);
        }
        sets
    }

    fn regions(&mut self, job: &mut Job<'_>, file: &Arc<Elf>) -> Option<ProbeSet> {
        file.markers().iter().find_map(|marker| marker.begins_region())?;
        let known = job.catalog.findings.len();
        let reason = job.copying.why_spared(self.spec, job.image, file);
        reason.iter().for_each(|reason| job.catalog.skip("the regions", &file.name, reason));
        let set =
            reason.is_none().then(|| regions::probe_set(file, job.pid, self.spec, job.catalog));
        self.has_regions |= job.catalog.findings.len() > known;
        set
    }

    fn usdt(&mut self, job: &mut Job<'_>, file: &Arc<Elf>) -> ProbeSet {
        let every = UsdtPattern::parse_all(&["*".into()]);
        self.usdt_names.extend(usdt::find(file, &[&every[0]]).iter().map(usdt::Usdt::full_name));
        for (pattern, has_matched) in self.spec.probes.usdt.iter().zip(&mut self.has_usdt) {
            *has_matched |= !usdt::find(file, &[pattern]).is_empty();
        }
        let mut probes = Vec::new();
        for found in usdt::find(file, &Vec::from_iter(&self.spec.probes.usdt)) {
            match job.copying.why_spared(self.spec, job.image, file) {
                _ if self.spec.is_excluded(&found.full_name()) => {}
                Some(reason) => job.catalog.skip(&found.full_name(), &file.name, &reason),
                None => probes.extend(found.probes(file, self.spec, job.catalog)),
            }
        }
        job.set(file, probes)
    }

    fn parks(&self, job: &mut Job<'_>, file: &Arc<Elf>) -> Option<ProbeSet> {
        let set = match job.copying.why_spared(self.spec, job.image, file) {
            Some(reason) => Err(reason),
            None => parking::probe_set(file, job.pid, job.catalog).map_err(String::from),
        };
        let warn = |reason: &String| {
            job.catalog
                .warn(format!("the waits of {}'s goroutines are missing: {reason}", file.name));
        };
        set.inspect_err(warn).ok()
    }

    fn span(&mut self, job: &mut Job<'_>, end: End) -> Vec<ProbeSet> {
        let (function, _) = &self.spec.probes.spans[end.span].ends[usize::from(!end.is_start)];
        let found = match search(function, job.image, job.files) {
            Ok(found) => found,
            Err(miss) => {
                self.span_misses.entry(end).or_insert(Some((miss.cause, miss.remedy)));
                return Vec::new();
            }
        };
        self.span_misses.insert(end, None);
        let spares_calls = hazards::may_have_shadow_stack(job.image, self.spec.is_unscoped());
        let mut sets = Vec::new();
        for Found { file, matches, .. } in found {
            if !self.is_new(job, &file, Search::Span(end)) {
                continue;
            }
            match job.copying.why_spared(self.spec, job.image, &file) {
                Some(reason) => job.catalog.skip(&function.to_string(), &file.name, &reason),
                None => {
                    let probes = self.spans.probes(
                        end,
                        (&file, &matches),
                        spares_calls,
                        self.spec,
                        job.catalog,
                    );
                    if !self.spec.is_dry_run {
                        job.inlining.add(&file, &matches);
                    }
                    sets.push(job.set(&file, probes));
                }
            }
        }
        sets
    }

    /// Whether a library that is loaded later could have more of them.
    pub(super) fn may_be_anywhere(&self) -> bool {
        self.spec.probes.regions || !self.spec.probes.usdt.is_empty()
    }

    /// The cause and the remedy for the markers that no file has had so far.
    pub(super) fn missing_markers(&self) -> Vec<Unmatched> {
        let regions = (self.spec.probes.regions && !self.has_regions).then(|| {
            let remedy = "mark them with DATOOL_BEGIN and DATOOL_END from datool.h, which `datool header` prints";
            ("the target has no regions".into(), remedy.into())
        });
        let names = || self.usdt_names.iter().map(String::as_str);
        let complaint = |(pattern, _): (&UsdtPattern, _)| {
            let remedy = did_you_mean(&pattern.to_string(), names()).unwrap_or_else(|| match self
                .usdt_names
                .len()
            {
                0 => "its files have none; for another file's, give PATH:PROVIDER:NAME".into(),
                _ => format!("it has {}; `datool list` shows all", some_of(names(), 6)),
            });
            (format!("the target has no USDT probe `{pattern}`"), remedy)
        };
        let missing = self
            .spec
            .probes
            .usdt
            .iter()
            .zip(&self.has_usdt)
            .filter(|(_, has_matched)| !**has_matched && !self.spec.probes.is_usdt_optional);
        missing.map(complaint).chain(regions).collect()
    }

    /// The same for the functions of spans.
    pub(super) fn missing_ends(&self) -> Vec<Unmatched> {
        let mut missing = Vec::from_iter(self.span_misses.values().flatten().cloned());
        missing.sort();
        missing
    }
}
