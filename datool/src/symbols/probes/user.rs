//! Resolves a spec's user patterns: once before the trace, and again as processes load code.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use anyhow::{Context as _, Result};
use rustc_hash::FxHashSet;

use super::{
    aliases,
    catalog::{Catalog, Unmatched},
    copying::Copying,
    extras::{Extras, Job},
    hazards,
    inlining::InliningChecks,
    jumps::{self, JumpSet, Patched},
    misses::Misses,
    polls,
    probe::ProbeSet,
    search::{Found, Match, search, search_everywhere},
    selection::{Limits, Selection, Sites},
    sentinels::{self, Sentinel},
    signatures::Signatures,
};
use crate::{
    event::SiteId,
    session::{CaptureSpec, Target, UserPattern},
    symbols::{
        elf::{Elf, Inode},
        process::{
            files::Files,
            image::Image,
            launch::{self, Libraries},
        },
    },
};

/// A file, the process that its probes are limited to, and the executable that they are.
type Scope = (Inode, Option<u32>, Option<u64>);

pub(crate) struct UserResolver<'a> {
    spec: &'a CaptureSpec,
    /// The functions to probe beside the spec's; `None` while not even those are wanted.
    added: Option<Vec<UserPattern>>,
    files: Files,
    done: HashMap<Scope, Done>,
    copying: Copying,
    code_makers: BTreeSet<u32>,
    new_code_makers: Vec<u32>,
    extras: Extras<'a>,
    signatures: Signatures,
    inlining: InliningChecks,
    patched: Patched,
    misses: Misses<'a>,
}

/// What earlier resolutions have dealt with in one scope.
#[derive(Default)]
struct Done {
    matches: FxHashSet<(String, Option<u64>)>,
    sentinels: HashSet<u64>,
    sites: Sites,
}

struct Group {
    file: Arc<Elf>,
    executable_inode: Option<u64>,
    matches: Vec<Match>,
    sentinels: Vec<(u64, Sentinel)>,
}

impl<'a> UserResolver<'a> {
    pub(crate) fn new(spec: &'a CaptureSpec) -> Self {
        Self {
            spec,
            added: Some(Vec::new()),
            files: Files::default(),
            done: HashMap::new(),
            copying: Copying::default(),
            code_makers: BTreeSet::new(),
            new_code_makers: Vec::new(),
            extras: Extras::new(spec),
            signatures: Signatures::default(),
            inlining: InliningChecks::default(),
            patched: Patched::default(),
            misses: Misses::new(spec),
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
            && let Target::Command(words) = &self.spec.members.target
            && let Some(program) = launch::linkers_program(&words[1..], &mut libraries)
        {
            file = open(program)?;
        }
        let mut image = Image::of_launch(file, libraries, &mut self.files);
        let words = match &self.spec.members.target {
            Target::Command(words) => &words[..],
            _ => &[],
        };
        image.options = words.join(" ".as_ref()).to_string_lossy().into_owned()
            + &std::env::var("NODE_OPTIONS").unwrap_or_default()
            + &std::env::var("GODEBUG").unwrap_or_default();
        Ok(image)
    }

    pub(crate) fn inlining(&mut self) -> &mut InliningChecks {
        &mut self.inlining
    }

    pub(crate) fn has_spared_code(&self) -> bool {
        self.copying.has_spared_code
    }

    /// The processes with code that had to wait until they had started up, which they now have. The caller
    /// resolves each again.
    pub(crate) fn take_started_up(&mut self) -> BTreeSet<u32> {
        let mut pids = BTreeSet::new();
        for (pid, file) in self.copying.take_started_up() {
            self.done.retain(|(inode, own, _), _| (*inode, *own) != (file, Some(pid)));
            self.extras.forget_file(pid, file);
            pids.insert(pid);
        }
        pids
    }

    /// Whether a search has found that it may pick no function in this process.
    pub(crate) fn makes_code(&self, pid: u32) -> bool {
        self.code_makers.contains(&pid)
    }

    /// Those of such processes that have been found since the last call.
    pub(crate) fn take_new_code_makers(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.new_code_makers)
    }

    /// For a process that has lost its probes. Another may get its id.
    pub(crate) fn forget(&mut self, pid: u32) {
        self.done.retain(|(_, own, _), _| *own != Some(pid));
        self.code_makers.remove(&pid);
        self.copying.forget(pid);
        self.misses.forget(pid);
        self.extras.forget(pid);
        self.patched.forget(pid);
        self.files.close_obsolete();
    }

    /// Says whether that is a change. If so, the caller removes the probes of all user functions, and
    /// resolves each process again.
    pub(crate) fn replace_functions(&mut self, added: Option<Vec<UserPattern>>) -> bool {
        let is_change = added != self.added;
        if is_change {
            self.extras.wants_parks |= added.as_ref().is_some_and(|added| !added.is_empty());
            self.added = added;
            self.done.clear();
        }
        is_change
    }

    /// The probes that this image needs and does not have yet. `pid` is the process that has it.
    pub(crate) fn resolve(
        &mut self,
        image: &Image,
        pid: Option<u32>,
        catalog: &mut Catalog,
    ) -> Vec<ProbeSet> {
        catalog.begin_process();
        let (process, pid) = (pid, pid.filter(|_| !self.spec.is_unscoped()));
        self.copying.begin_process(pid);
        let picks = self.search_picks(image, process);
        self.misses.note_image(image);
        let mut groups: Vec<Group> = Vec::new();
        let mut users = image.modules.clone();
        let mut add = |wanted: &UserPattern, found: Vec<Found>| {
            for Found { file, importer, mut matches } in found {
                users.extend(importer.clone().into_iter().chain([Arc::clone(&file)]));
                let importer = importer.filter(|_| pid.is_none() && wanted.module.is_some());
                matches.retain(|found| {
                    !self.spec.is_excluded(&found.name) && !self.spec.is_excluded(&found.symbol)
                });
                group_of(&mut groups, &file, importer.map(|program| program.id.inode.1))
                    .matches
                    .extend(matches);
            }
        };
        for (wanted, found) in picks {
            add(&wanted, found);
        }
        let planned = self.spec.probes.user.iter().filter(|_| self.added.is_some());
        for (index, wanted) in planned.enumerate() {
            let searched = search_everywhere(wanted, self.spec, image, &mut self.files);
            add(wanted, self.misses.note_search(index, process, searched).unwrap_or_default());
        }
        if !groups.is_empty() && !self.only_lists() {
            for (file, address, sentinel) in sentinels::find(&users, image, &mut self.files) {
                group_of(&mut groups, &file, None).sentinels.push((address, sentinel));
            }
        }
        // Of two probes on one instruction the later runs first, and an entry comes before a sentinel.
        let Self { copying, inlining, files, .. } = self;
        let mut sets = self.extras.sets(&mut Job { image, pid, copying, inlining, files, catalog });
        sets.extend(
            groups.into_iter().filter_map(|group| self.probe_set(group, image, pid, catalog)),
        );
        sets.retain(|set| !set.probes.is_empty());
        self.patched.keep_clear(&mut sets, catalog);
        sets.extend(
            process.into_iter().flat_map(|pid| self.patched.restore((image, pid), catalog)),
        );
        sets
    }

    /// The functions that a search has picked by itself. None is in code that may be copied: nothing shows
    /// for certain which code that is, and nobody has asked for the risk.
    fn search_picks(&mut self, image: &Image, pid: Option<u32>) -> Vec<(UserPattern, Vec<Found>)> {
        if !self.spec.conduct.picks_functions {
            return Vec::new();
        }
        if let Some(pid) = pid
            && self.copying.makes_code(image)
            && self.code_makers.insert(pid)
        {
            self.new_code_makers.push(pid);
        }
        // A probe for all processes would reach the one that makes code.
        let is_reached = |maker: &u32| self.spec.is_unscoped() || Some(*maker) == pid;
        if self.code_makers.iter().any(is_reached) {
            return Vec::new();
        }
        let mut picks = Vec::new();
        for wanted in self.added.iter().flatten() {
            // These come from the stacks of one process, and the others need not have them.
            let mut found = search(wanted, image, &mut self.files).unwrap_or_default();
            found.retain(|found| !self.copying.can_make_code(&found.file));
            picks.push((wanted.clone(), found));
        }
        picks
    }

    /// Takes those of a command's first probes out of `sets` that become jumps.
    pub(super) fn take_jumps(
        &mut self,
        sets: &mut Vec<ProbeSet>,
        image: &Image,
        catalog: &mut Catalog,
    ) -> Vec<JumpSet> {
        let jumps = jumps::divide(sets, (self.spec, image), catalog);
        self.patched = Patched::new(&jumps);
        jumps
    }

    /// The names of the files that got jumps, and that this process has without them somewhere.
    pub(crate) fn files_without_their_jumps(&self, pid: u32) -> Vec<String> {
        self.patched.files_without_jumps(pid)
    }

    /// The names of the files that got jumps, in the order of their sets.
    pub(crate) fn files_with_jumps(&self) -> impl Iterator<Item = &str> {
        self.patched.file_names()
    }

    /// These sites are not to come back as breakpoints.
    pub(crate) fn detach_jumps(&mut self, sites: &FxHashSet<SiteId>) {
        self.patched.detach(sites);
    }

    /// Whether some process has got breakpoints of its own in place of jumps. Its children need theirs.
    pub(crate) fn has_replaced_jumps(&self) -> bool {
        self.patched.has_restored()
    }

    /// A listing needs the probes themselves only to tell where jumps fit.
    fn only_lists(&self) -> bool {
        self.spec.is_dry_run && !self.spec.wants_jumps()
    }

    /// `None` if the group holds nothing new, or nothing that may be probed.
    fn probe_set(
        &mut self,
        group: Group,
        image: &Image,
        pid: Option<u32>,
        catalog: &mut Catalog,
    ) -> Option<ProbeSet> {
        let Group { file, executable_inode, mut matches, mut sentinels } = group;
        let only_lists = self.only_lists();
        let scope = (file.id.inode, pid, executable_inode);
        let done = self.done.entry(scope).or_default();
        let key = |found: &Match| (found.symbol.clone(), found.address.ok());
        matches.retain(|found| done.matches.is_empty() || !done.matches.contains(&key(found)));
        done.matches.extend(matches.iter().map(key));
        sentinels.retain(|(address, _)| done.sentinels.insert(*address));
        if matches.is_empty() && sentinels.is_empty() {
            return None;
        }
        if let Some(reason) = self.copying.why_spared(self.spec, image, &file) {
            matches.iter().for_each(|found| catalog.skip(&found.name, &file.name, &reason));
            if matches.is_empty() && catalog.has_functions() {
                catalog.warn(format!(
                    "calls that an exception, a longjmp or a fiber leaves may be paired wrongly, as {} gets no probes: {reason}",
                    file.name
                ));
            }
            return None;
        }
        file.table().problems.iter().for_each(|problem| catalog.warn(problem.clone()));
        aliases::warn(&file, &matches, catalog);
        let signatures =
            self.signatures.of((&file, &matches), (image, &mut self.files), self.spec, catalog);
        if !self.spec.is_dry_run {
            self.inlining.add(&file, &matches);
            polls::warn(&file, &matches, signatures, catalog);
        }
        let hazard = if self.spec.is_unscoped() {
            Some("its probes reach processes that were not checked".into())
        } else {
            hazards::of_process(image, &file)
        };
        let limits = Limits {
            only_lists,
            returns: self.spec.probes.returns,
            may_read_return_address: hazard.is_none() && hazards::has_return_address_reader(image),
            hazard,
            spares_backtraces: self.spec.conduct.spares_backtraces,
            spares_calls: hazards::may_have_shadow_stack(image, self.spec.is_unscoped()),
            may_jump: self.spec.wants_jumps()
                && !image.is_running()
                && jumps::against_jumps(self.spec, image, &file).is_none(),
        };
        let sites = &mut self.done.entry(scope).or_default().sites;
        let copied = self.copying.copy_check(self.spec, image, &file);
        let mut selection = Selection::new(&file, limits, signatures, sites, copied, catalog);
        selection.add_functions(&matches);
        selection.follow_tail_calls();
        for (address, sentinel) in sentinels {
            selection.add_sentinel(address, sentinel);
        }
        let probes = selection.into_probes();
        Some(ProbeSet { file, pid, executable_inode, probes })
    }

    // `Misses` explains these five.
    pub(in crate::symbols) fn partly_matched(&self) -> Vec<String> {
        self.misses.partly_matched()
    }

    pub(crate) fn is_watching(&self) -> bool {
        self.misses.is_watching(&self.extras)
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.misses.is_waiting(&self.extras)
    }

    pub(crate) fn unmatched(&self, waiting: bool) -> Vec<Unmatched> {
        self.misses.unmatched(&self.extras, waiting)
    }

    pub(super) fn broken_span(&self) -> Option<Unmatched> {
        self.misses.broken_span(&self.extras)
    }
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
            sentinels: Vec::new(),
        });
        groups.len() - 1
    });
    &mut groups[index]
}
