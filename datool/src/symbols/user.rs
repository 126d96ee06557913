//! Resolves a plan's user patterns: once before the trace, and again as processes load code.

use std::{collections::HashSet, path::Path, rc::Rc};

use anyhow::{Context as _, Result};

use super::{
    catalog::{Catalog, Unmatched},
    code,
    elf::{Elf, FileId},
    hazards,
    image::{Files, Image, interpreter_of},
    probe::ProbeSet,
    regions,
    search::{Found, Match, Miss, search},
    selection::Selection,
};
use crate::session::{Plan, Target, UserPattern};

/// A file, the process that its probes are limited to, and the executable that they are.
type Scope = (FileId, Option<u32>, Option<u64>);

pub(crate) struct UserResolver<'a> {
    plan: &'a Plan,
    files: Files,
    done: HashSet<Scope>,
    /// The files that have been searched for regions, each with its process.
    searched: HashSet<(FileId, Option<u32>)>,
    has_regions: bool,
    /// For each pattern: whether it has matched anywhere, and else why not.
    outcomes: Vec<Result<(), Option<Miss>>>,
    /// Whether a process may yet load or run what the patterns name.
    may_load: bool,
    /// Each pattern, by index, with a process in which it matched nothing.
    lacking: Vec<(usize, u32)>,
    /// The patterns, by index, whose module some process does not have yet.
    absent: HashSet<(usize, Option<u32>)>,
}

struct Group {
    file: Rc<Elf>,
    executable_inode: Option<u64>,
    matches: Vec<Match>,
    /// Addresses, each with whether the function there switches stacks.
    markers: Vec<(u64, bool)>,
}

impl<'a> UserResolver<'a> {
    pub(crate) fn new(plan: &'a Plan) -> Self {
        let outcomes = plan.user.iter().map(|_| Err(None)).collect();
        Self {
            plan,
            files: Files::default(),
            done: HashSet::new(),
            searched: HashSet::new(),
            has_regions: false,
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
        let program = interpreter_of(program);
        let file = self
            .files
            .open_own(&program)
            .with_context(|| format!("cannot probe {}", program.display()))?;
        Ok(Image::of_file(file, &mut self.files))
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
            let searched = search(wanted, image, &mut self.files);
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
                        users.extend(importer.clone().into_iter().chain([Rc::clone(&file)]));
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
            self.add_markers(&mut groups, &users, image);
        }
        groups.retain(|group| self.done.insert((group.file.id, pid, group.executable_inode)));
        // Of two probes on one instruction the later runs first, and an entry comes before a marker.
        let mut sets = self.region_sets(image, pid, catalog);
        sets.extend(groups.into_iter().map(|group| self.probe_set(group, image, pid, catalog)));
        sets.retain(|set| !set.probes.is_empty());
        sets
    }

    fn region_sets(
        &mut self,
        image: &Image,
        pid: Option<u32>,
        catalog: &mut Catalog,
    ) -> Vec<ProbeSet> {
        let new = image
            .modules
            .iter()
            .filter(|file| self.plan.flags.regions && self.searched.insert((file.id, pid)));
        let known = catalog.findings.len();
        let sets = new.map(|file| regions::probe_set(file, pid, self.plan, catalog)).collect();
        self.has_regions |= catalog.findings.len() > known;
        sets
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

    /// Adds the stack switchers and the catch marker that any of `users` has or imports.
    fn add_markers(&mut self, groups: &mut Vec<Group>, users: &[Rc<Elf>], image: &Image) {
        let switchers = hazards::STACK_SWITCHERS.map(|name| (name, true));
        let mut seen = HashSet::new();
        for user in
            users.iter().filter(|user| !hazards::is_runtime_library(user) && seen.insert(user.id))
        {
            let own_image;
            let modules = if image.modules.iter().any(|module| module.id == user.id) {
                &image.modules
            } else {
                own_image = Image::of_file(Rc::clone(user), &mut self.files);
                &own_image.modules
            };
            // On arm64, `swapcontext` ends in `setcontext`.
            let imports = |name| {
                user.dynamic.imports.contains(name)
                    || (name == "setcontext" && user.dynamic.imports.contains("swapcontext"))
            };
            for (name, switches_stacks) in
                switchers.into_iter().chain([(hazards::CATCH_MARKER, false)])
            {
                let definers =
                    if imports(name) { &modules[..] } else { std::slice::from_ref(user) };
                let definition = definers.iter().find_map(|file| {
                    Some((
                        file,
                        file.table().symbols.iter().find(|symbol| symbol.symbol == name)?.address,
                    ))
                });
                if let Some((file, address)) = definition {
                    group_of(groups, file, None).markers.push((address, switches_stacks));
                }
            }
        }
    }

    fn probe_set(
        &self,
        group: Group,
        image: &Image,
        pid: Option<u32>,
        catalog: &mut Catalog,
    ) -> ProbeSet {
        let Group { file, executable_inode, matches, markers } = group;
        file.table().problems.iter().for_each(|problem| catalog.warn(problem.clone()));
        warn_of_shared_code(&file, &matches, catalog);
        let hazard = if self.plan.is_unscoped() {
            Some("its probes reach processes that were not checked".into())
        } else {
            hazards::of_process(image, &file)
        };
        let has_curious_callee = hazard.is_none() && hazards::has_return_address_reader(image);
        let mut selection =
            Selection::new(&file, self.plan.flags.returns, hazard, has_curious_callee, catalog);
        selection.add_functions(matches);
        selection.follow_tail_calls();
        for (address, switches_stacks) in markers {
            selection.add_marker(address, switches_stacks);
        }
        let probes = selection.into_probes();
        ProbeSet { file, pid, executable_inode, probes }
    }

    /// A warning for each process that lacks a function which another has.
    pub(super) fn partly_matched(&self) -> Vec<String> {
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

fn group_of<'a>(
    groups: &'a mut Vec<Group>,
    file: &Rc<Elf>,
    executable_inode: Option<u64>,
) -> &'a mut Group {
    let is_it =
        |group: &Group| group.file.id == file.id && group.executable_inode == executable_inode;
    let index = groups.iter().position(is_it).unwrap_or_else(|| {
        groups.push(Group {
            file: Rc::clone(file),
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
