//! Which processes the parts of a selector pick, as `/proc` and the cgroups have them at this moment.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap},
    path::PathBuf,
};

use anyhow::Result;

use super::{
    cgroups::{self, Listing},
    pods,
    processes::{Families, Names, all_pids},
    units,
};
use crate::session::{Owner, Part, Selector};

/// The cgroups that a selector names, each with its pod if it is picked for that. Fails with the reason if something
/// is named that is not there.
pub(super) fn cgroups_of(
    selector: &Selector,
    listing: &Listing,
) -> Result<Vec<(PathBuf, Option<String>)>> {
    let folders = match selector {
        Selector::Cgroup(path) => vec![cgroups::of_path(path)?],
        Selector::Unit(unit) => units::cgroups_of(unit, listing)?,
        Selector::Container(id) => vec![cgroups::of_container(id, listing)?],
        Selector::Pods(wanted) => {
            let found = pods::cgroups_of(wanted, listing).into_iter();
            return Ok(found.map(|(cgroup, pod)| (cgroup, Some(pod))).collect());
        }
        Selector::Tree | Selector::Name(_) | Selector::Parts(_) => Vec::new(),
    };
    Ok(folders.into_iter().filter(|it| listing.has(it)).map(|cgroup| (cgroup, None)).collect())
}

pub(in crate::capture) struct Picker {
    parts: Vec<Part>,
    /// What the parts that name cgroups have lately made of each text of `/proc/PID/cgroup`.
    by_cgroups: HashMap<Vec<u8>, Owner>,
    /// The cgroups that each part was last found in. They stand while its name fits several, or none.
    found: Vec<Vec<(PathBuf, Option<String>)>>,
}

impl Picker {
    pub(in crate::capture) fn new(parts: Vec<Part>) -> Self {
        Self { found: vec![Vec::new(); parts.len()], parts, by_cgroups: HashMap::new() }
    }

    /// All that it picks, eligible or not. Those that are `traced` leave a part only by leaving its cgroups.
    pub(in crate::capture) fn all(
        &mut self,
        traced: &BTreeMap<u32, Owner>,
    ) -> BTreeMap<u32, Owner> {
        self.by_cgroups.clear();
        let (listing, families) = (LazyCell::new(Listing::whole), LazyCell::new(Families::read));
        let names = LazyCell::new(|| Vec::from_iter(all_pids().map(|pid| (pid, Names::of(pid)))));
        let mut picked: BTreeMap<u32, Owner> = BTreeMap::new();
        for (index, part) in self.parts.iter().enumerate() {
            let mut add =
                |pid: u32, pod: Option<&str>| picked.entry(pid).or_default().add(index, pod);
            let own = || traced.iter().filter(|(_, owner)| owner.parts.contains(&index));
            match &part.selector {
                Selector::Tree => {
                    for pid in families.descendants(own().map(|(pid, _)| *pid)) {
                        add(pid, None);
                    }
                }
                Selector::Name(name) => {
                    for (pid, _) in names.iter().filter(|(_, names)| names.has(name)) {
                        add(*pid, None);
                    }
                }
                selector => {
                    if let Ok(found) = cgroups_of(selector, &listing) {
                        self.found[index] = found;
                    }
                    for (cgroup, pod) in &self.found[index] {
                        for pid in cgroups::processes(cgroup) {
                            add(pid, pod.as_deref());
                        }
                    }
                }
            }
            if part.follows_forks || !part.selector.is_of_cgroups() {
                own().for_each(|(pid, owner)| add(*pid, owner.pod.as_deref()));
            }
        }
        picked
    }

    /// Whose a process is that has just started a program. `earlier` is whose it was, if it is traced. This is much
    /// quicker than a look at all.
    pub(in crate::capture) fn one(&mut self, pid: u32, earlier: Option<&Owner>) -> Owner {
        let mut owner = self.by_its_cgroups(pid);
        // Only a look at all can show that it has left its cgroups for no others.
        let has_moved = !owner.parts.is_empty();
        let names = LazyCell::new(|| Names::of(pid));
        for (index, part) in self.parts.iter().enumerate() {
            let earlier = earlier.filter(|it| it.parts.contains(&index));
            let stays = match &part.selector {
                Selector::Name(name) if names.has(name) => {
                    owner.add(index, None);
                    continue;
                }
                Selector::Name(_) => false,
                Selector::Tree => true,
                _ => !has_moved,
            };
            if let Some(earlier) = earlier.filter(|_| stays || part.follows_forks) {
                owner.add(index, earlier.pod.as_deref());
            }
        }
        owner
    }

    fn by_its_cgroups(&mut self, pid: u32) -> Owner {
        let has_cgroups = self.parts.iter().any(|part| part.selector.is_of_cgroups());
        let Some(Ok(text)) = has_cgroups.then(|| std::fs::read(format!("/proc/{pid}/cgroup")))
        else {
            return Owner::default();
        };
        if let Some(known) = self.by_cgroups.get(&text) {
            return known.clone();
        }
        let (listing, mut owner) = (Listing::around(pid), Owner::default());
        for (index, part) in self.parts.iter().enumerate() {
            // A later container may begin with the same short id.
            let known = &self.found[index];
            let is_bound = matches!(part.selector, Selector::Container(_)) && !known.is_empty();
            for found in cgroups_of(&part.selector, &listing).unwrap_or_default() {
                if !is_bound || known.contains(&found) {
                    owner.add(index, found.1.as_deref());
                }
            }
        }
        // A process that has exited meanwhile was in no listing, and says nothing about the next one.
        if crate::symbols::live_thread(pid).is_some() {
            self.by_cgroups.insert(text, owner.clone());
        }
        owner
    }
}
