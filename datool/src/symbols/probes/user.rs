//! Resolves a plan's user patterns: once before the trace, and again as processes load code.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use anyhow::{Context as _, Result};

use super::{
    catalog::{Catalog, Unmatched},
    hazards,
    inlining::InliningChecks,
    markers::{self, Marker},
    parking,
    probe::ProbeSet,
    regions,
    search::{Found, Match, Miss, search},
    selection::{Limits, Selection, Sites},
};
use crate::{
    session::{Plan, Target, UserPattern},
    symbols::{
        code,
        elf::{Elf, FileId},
        process::{
            files::Files,
            image::Image,
            launch::{self, Libraries},
        },
    },
};

/// A file, the process that its probes are limited to, and the executable that they are.
type Scope = (FileId, Option<u32>, Option<u64>);

pub(crate) struct UserResolver<'a> {
    plan: &'a Plan,
    files: Files,
    done: HashMap<Scope, Done>,
    /// Whether some code is left without probes because they could kill its process.
    has_spared_code: bool,
    /// Each takes a sweep over all of a file's code.
    remappings: HashMap<FileId, code::Remapping>,
    /// The files that have been searched for regions, each with its process.
    searched: HashSet<(FileId, Option<u32>)>,
    has_regions: bool,
    /// Likewise, the Go programs whose waits have been dealt with.
    parking_watched: HashSet<(FileId, Option<u32>)>,
    inlining: InliningChecks,
    /// For each pattern: whether it has matched anywhere, and else why not.
    outcomes: Vec<Result<(), Option<Miss>>>,
    /// Whether a process may yet load or run what the patterns name.
    may_load: bool,
    /// Each pattern, by index, with a process in which it matched nothing.
    lacking: Vec<(usize, u32)>,
    /// The patterns, by index, whose module some process does not have yet.
    absent: HashSet<(usize, Option<u32>)>,
}

/// What earlier resolutions have dealt with in one scope.
#[derive(Default)]
struct Done {
    matches: HashSet<(String, Option<u64>)>,
    markers: HashSet<u64>,
    sites: Sites,
}

struct Group {
    file: Arc<Elf>,
    executable_inode: Option<u64>,
    matches: Vec<Match>,
    markers: Vec<(u64, Marker)>,
}

impl<'a> UserResolver<'a> {
    pub(crate) fn new(plan: &'a Plan) -> Self {
        let outcomes = plan.user.iter().map(|_| Err(None)).collect();
        Self {
            plan,
            files: Files::default(),
            done: HashMap::new(),
            has_spared_code: false,
            remappings: HashMap::new(),
            searched: HashSet::new(),
            has_regions: false,
            parking_watched: HashSet::new(),
            inlining: InliningChecks::default(),
            outcomes,
            may_load: false,
            lacking: Vec::new(),
            absent: HashSet::new(),
        }
    }

    pub(crate) fn process_image(&mut self, pid: u32) -> Result<Image> {
        Image::of_process(pid, &mut self.files)
    }

    pub(crate) fn program_image(&mut self, program: &Path) -> Result<Image> {
        let mut open = |path: &Path| {
            self.files.open_own(path).with_context(|| format!("cannot probe {}", path.display()))
        };
        let mut file = open(&launch::interpreter_of(program))?;
        let mut libraries = Libraries::of_environment();
        if launch::is_dynamic_linker(&file)
            && let Target::Command(words) = &self.plan.target
            && let Some(program) = launch::linkers_program(&words[1..], &mut libraries)
        {
            file = open(program)?;
        }
        let mut image = Image::of_launch(file, libraries, &mut self.files);
        image.options = self.plan.flags.command.join(" ".as_ref()).to_string_lossy().into_owned()
            + &std::env::var("NODE_OPTIONS").unwrap_or_default();
        Ok(image)
    }

    pub(crate) fn inlining(&mut self) -> &mut InliningChecks {
        &mut self.inlining
    }

    pub(crate) fn has_spared_code(&self) -> bool {
        self.has_spared_code
    }

    /// The probes that this image needs and does not have yet. `pid` is the process that has it.
    pub(crate) fn resolve(
        &mut self,
        image: &Image,
        pid: Option<u32>,
        catalog: &mut Catalog,
    ) -> Vec<ProbeSet> {
        let (process, pid) = (pid, pid.filter(|_| !self.plan.is_unscoped()));
        self.may_load |= image.modules.iter().any(|module| {
            module.dynamic.imports.contains("dlopen") && !hazards::is_runtime_library(module)
        });
        let mut groups: Vec<Group> = Vec::new();
        let mut users = image.modules.clone();
        for (index, (wanted, outcome)) in self.plan.user.iter().zip(&mut self.outcomes).enumerate()
        {
            let searched = search_everywhere(wanted, self.plan, image, &mut self.files);
            if searched.as_ref().is_err_and(|miss| miss.lacks_module) {
                self.absent.insert((index, pid));
            } else {
                self.absent.remove(&(index, pid));
            }
            if searched.is_err()
                && matches!(&self.plan.target, Target::Pids(pids) if self.lacking.len() < pids.len() * self.plan.user.len())
            {
                self.lacking.extend(process.map(|process| (index, process)));
            }
            match searched {
                Ok(found) => {
                    *outcome = Ok(());
                    for Found { file, importer, mut matches } in found {
                        users.extend(importer.clone().into_iter().chain([Arc::clone(&file)]));
                        let importer =
                            importer.filter(|_| pid.is_none() && wanted.module.is_some());
                        matches.retain(|found| {
                            !self.plan.is_excluded(&found.name)
                                && !self.plan.is_excluded(&found.symbol)
                        });
                        group_of(&mut groups, &file, importer.map(|program| program.id.1))
                            .matches
                            .extend(matches);
                    }
                }
                Err(miss) if matches!(outcome, Err(None)) => *outcome = Err(Some(miss)),
                Err(_) => {}
            }
        }
        if !groups.is_empty() {
            for (file, address, marker) in markers::find(&users, image, &mut self.files) {
                group_of(&mut groups, &file, None).markers.push((address, marker));
            }
        }
        // Of two probes on one instruction the later runs first, and an entry comes before a marker.
        let mut sets = self.region_sets(image, pid, catalog);
        sets.extend(self.parking_sets(image, pid, catalog));
        sets.extend(
            groups.into_iter().filter_map(|group| self.probe_set(group, image, pid, catalog)),
        );
        sets.retain(|set| !set.probes.is_empty());
        sets
    }

    fn region_sets(
        &mut self,
        image: &Image,
        pid: Option<u32>,
        catalog: &mut Catalog,
    ) -> Vec<ProbeSet> {
        let (known, mut sets) = (catalog.findings.len(), Vec::new());
        for file in image.modules.iter().filter(|_| self.plan.flags.regions) {
            if !self.searched.insert((file.id, pid)) || file.markers().is_empty() {
                continue;
            }
            match self.why_spared(image, file) {
                Some(reason) => catalog.skip("the regions", &file.name, &reason),
                None => sets.push(regions::probe_set(file, pid, self.plan, catalog)),
            }
        }
        self.has_regions |= catalog.findings.len() > known;
        sets
    }

    fn parking_sets(
        &mut self,
        image: &Image,
        pid: Option<u32>,
        catalog: &mut Catalog,
    ) -> Vec<ProbeSet> {
        let mut sets = Vec::new();
        for file in
            image.modules.iter().filter(|file| file.is_go && self.plan.flags.waits.is_some())
        {
            if !self.parking_watched.insert((file.id, pid)) {
                continue;
            }
            let set = match self.why_spared(image, file) {
                Some(reason) => Err(reason),
                None => parking::probe_set(file, pid, catalog).map_err(String::from),
            };
            let warn = |reason: &String| {
                catalog
                    .warn(format!("the waits of {}'s goroutines are missing: {reason}", file.name));
            };
            sets.extend(set.inspect_err(warn));
        }
        sets
    }

    fn why_spared(&mut self, image: &Image, file: &Elf) -> Option<String> {
        let reason = (!self.plan.flags.force).then(|| {
            hazards::of_copying(image, file, self.plan.is_unscoped(), &mut self.remappings)
        })?;
        self.has_spared_code |= reason.is_some();
        reason
    }

    fn lacks_regions(&self) -> bool {
        self.plan.flags.regions && !self.has_regions
    }

    fn regions_may_come(&self) -> bool {
        self.may_load || self.plan.flags.follow_forks
    }

    /// Whether the processes must be watched for the libraries that they load.
    pub(crate) fn is_watching(&self) -> bool {
        self.is_waiting() || (self.plan.flags.regions && self.may_load)
    }

    /// `None` if the group holds nothing new, or nothing that may be probed.
    fn probe_set(
        &mut self,
        group: Group,
        image: &Image,
        pid: Option<u32>,
        catalog: &mut Catalog,
    ) -> Option<ProbeSet> {
        let Group { file, executable_inode, mut matches, mut markers } = group;
        let scope = (file.id, pid, executable_inode);
        let done = self.done.entry(scope).or_default();
        let key = |found: &Match| (found.symbol.clone(), found.address.ok());
        matches.retain(|found| !done.matches.contains(&key(found)));
        done.matches.extend(matches.iter().map(key));
        markers.retain(|(address, _)| done.markers.insert(*address));
        if matches.is_empty() && markers.is_empty() {
            return None;
        }
        if let Some(reason) = self.why_spared(image, &file) {
            matches.iter().for_each(|found| catalog.skip(&found.name, &file.name, &reason));
            return None;
        }
        file.table().problems.iter().for_each(|problem| catalog.warn(problem.clone()));
        warn_of_shared_code(&file, &matches, catalog);
        if !self.plan.flags.dry_run {
            self.inlining.add(&file, &matches);
        }
        let hazard = if self.plan.is_unscoped() {
            Some("its probes reach processes that were not checked".into())
        } else {
            hazards::of_process(image, &file)
        };
        let limits = Limits {
            returns: self.plan.flags.returns,
            may_read_return_address: hazard.is_none() && hazards::has_return_address_reader(image),
            hazard,
            spares_calls: hazards::may_have_shadow_stack(image, self.plan.is_unscoped()),
        };
        let sites = &mut self.done.entry(scope).or_default().sites;
        let mut selection = Selection::new(&file, limits, sites, catalog);
        selection.add_functions(matches);
        // The rest only adds probes, which no listing shows.
        if self.plan.flags.dry_run {
            return None;
        }
        selection.follow_tail_calls();
        for (address, marker) in markers {
            selection.add_marker(address, marker);
        }
        let probes = selection.into_probes();
        Some(ProbeSet { file, pid, executable_inode, probes })
    }

    /// A warning for each process that lacks a function which another has.
    pub(in crate::symbols) fn partly_matched(&self) -> Vec<String> {
        let partly = self.lacking.iter().filter(|(index, _)| self.outcomes[*index].is_ok());
        partly
            .map(|(index, pid)| {
                format!("nothing matches `{}` in process {pid}", self.plan.user[*index])
            })
            .collect()
    }

    fn misses(&self) -> impl Iterator<Item = (&UserPattern, &Miss)> {
        let outcomes = self.plan.user.iter().zip(&self.outcomes);
        outcomes.filter_map(|(wanted, outcome)| Some((wanted, outcome.as_ref().err()?.as_ref()?)))
    }

    fn may_come_later(&self, wanted: &UserPattern, miss: &Miss) -> bool {
        (self.plan.flags.follow_forks && (miss.lacks_module || wanted.module.is_none()))
            || (miss.lacks_module && self.may_load)
    }

    /// Whether some pattern waits for code that is not loaded yet.
    pub(crate) fn is_waiting(&self) -> bool {
        (self.may_load && !self.absent.is_empty())
            || (self.lacks_regions() && self.regions_may_come())
            || self.misses().any(|(wanted, miss)| self.may_come_later(wanted, miss))
    }

    /// The cause and the remedy for each pattern without a match: those that may still get one,
    /// or the others.
    pub(crate) fn unmatched(&self, waiting: bool) -> Vec<Unmatched> {
        let misses =
            self.misses().filter(|(wanted, miss)| self.may_come_later(wanted, miss) == waiting);
        let regions = (self.lacks_regions() && self.regions_may_come() == waiting).then(|| {
            (
    "the target has no regions".into(),
    "mark them with DATOOL_BEGIN and DATOOL_END from datool.h, which `datool header` prints".into(),
)
        });
        misses.map(|(_, miss)| (miss.cause.clone(), miss.remedy.clone())).chain(regions).collect()
    }
}

/// With `--follow-forks`, a pattern without a module also holds in each program that the target may
/// run. Those that other patterns name are known already, and so get their probes in time.
fn search_everywhere(
    wanted: &UserPattern,
    plan: &Plan,
    image: &Image,
    files: &mut Files,
) -> Result<Vec<Found>, Miss> {
    let here = search(wanted, image, files);
    let modules = plan.user.iter().filter_map(|other| other.module.clone());
    let modules: BTreeSet<String> =
        modules.filter(|_| plan.flags.follow_forks && wanted.module.is_none()).collect();
    let mut elsewhere: Vec<Found> = modules
        .into_iter()
        .map(|module| UserPattern { module: Some(module), ..wanted.clone() })
        .flat_map(|there| search(&there, image, files).unwrap_or_default())
        .filter(|found| found.file.is_program || found.importer.is_some())
        .collect();
    if elsewhere.is_empty() {
        return here;
    }
    elsewhere.extend(here.unwrap_or_default());
    Ok(elsewhere)
}

fn group_of<'a>(
    groups: &'a mut Vec<Group>,
    file: &Arc<Elf>,
    executable_inode: Option<u64>,
) -> &'a mut Group {
    let is_it =
        |group: &Group| group.file.id == file.id && group.executable_inode == executable_inode;
    let index = groups.iter().position(is_it).unwrap_or_else(|| {
        groups.push(Group {
            file: Arc::clone(file),
            executable_inode,
            matches: Vec::new(),
            markers: Vec::new(),
        });
        groups.len() - 1
    });
    &mut groups[index]
}

/// A probe cannot tell under which name its code was called.
fn warn_of_shared_code(file: &Elf, matches: &[Match], catalog: &mut Catalog) {
    let named: Vec<(&str, u64)> = matches
        .iter()
        .filter(|found| found.is_named)
        .filter_map(|found| Some((&*found.name, found.address.ok()?)))
        .collect();
    if named.is_empty() {
        return;
    }
    let selectors = file.table().symbols.iter().filter(|symbol| symbol.is_indirect);
    let selectors: Vec<_> = selectors
        .map(|symbol| (symbol, code::implementations(file, symbol.address).unwrap_or_default()))
        .collect();
    for (name, address) in named {
        let indirect = selectors
            .iter()
            .filter(|(_, choices)| choices.contains(&address))
            .map(|(symbol, _)| *symbol);
        let mut others: Vec<&str> =
            file.table().at(address).iter().chain(indirect).map(|symbol| symbol.name()).collect();
        // Most aliases are a library's own spellings of the same name.
        others.retain(|other| {
            !other.starts_with('_') && !other.contains(name) && !name.contains(other)
        });
        others.sort_unstable();
        others.dedup();
        if !others.is_empty() {
            catalog.warn(format!(
                "{name} shares its code with {}, whose calls count as its own",
                others.join(", ")
            ));
        }
    }
}
