//! Which processes can be traced, and those that a trace begins with.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::OnceLock,
};

use anyhow::Result;
use procfs::process::Process;

pub(in crate::capture) use super::processes::parent_of;
use super::{
    cgroups::Listing,
    picking::{self, Picker},
    pods,
    processes::{Families, all_pids, comm_of, program_of},
    threads, units,
};
use crate::{
    phrases::{did_you_mean, some_of},
    session::{Members, Owner, Pattern, Selection, Selector, Target},
    symbols::live_thread,
};

/// For a worker of `datool watch`.
static SERVICE: OnceLock<u32> = OnceLock::new();

pub(in crate::capture) fn count_parent_as_ours() {
    SERVICE.get_or_init(std::os::unix::process::parent_id);
}

/// datool itself, its helpers, and theirs. The children of a command that it has started are not.
fn is_ours(pid: u32) -> bool {
    let (root, generations) =
        SERVICE.get().map_or((std::process::id(), 3), |service| (*service, 4));
    let line =
        Vec::from_iter(std::iter::successors(Some(pid), |pid| parent_of(*pid)).take(generations));
    let is_datool = |pid: &u32| program_of(*pid) == program_of(std::process::id());
    line.iter()
        .position(|it| *it == root)
        .is_some_and(|depth| line[..depth].iter().skip(1).all(is_datool))
}

/// Whether a descendant runs the same program as one of these, as a server's workers do.
pub(crate) fn has_workers(pids: &[u32]) -> bool {
    let program = |pid: &u32| program_of(*pid);
    let own = BTreeSet::from_iter(pids.iter().filter_map(program));
    let below = Families::read().descendants(pids.iter().copied());
    below.iter().filter_map(program).any(|program| own.contains(&program))
}

/// The process that has forked this one, if both are of one server. Only a new program gets a new stack.
pub(in crate::capture) fn master_of(pid: u32) -> Option<u32> {
    let identity =
        |pid: u32| Some((program_of(pid)?, Process::new(pid as i32).ok()?.stat().ok()?.startstack));
    parent_of(pid).filter(|parent| identity(*parent).is_some_and(|own| Some(own) == identity(pid)))
}

/// Whether it can be traced: it is alive, has user code, and is not ours.
pub(in crate::capture) fn is_eligible(pid: u32) -> bool {
    !is_ours(pid) && live_thread(pid).is_some()
}

/// Fails if it names a unit, a cgroup or a container that is not there, unless that `may_come_later`.
fn selector_of(selection: &Selection, may_come_later: bool) -> Result<Selector> {
    let selector = match selection {
        Selection::Name(name) => {
            let real = name.contains('/').then(|| std::fs::canonicalize(name).ok()).flatten();
            Selector::Name(real.map_or(name.trim().into(), |path| path.to_string_lossy().into()))
        }
        Selection::Cgroup(path) => Selector::Cgroup(path.clone()),
        Selection::Unit(unit) => {
            Selector::Unit(units::settled_name(unit.trim(), &Listing::whole()))
        }
        Selection::Container(id) => Selector::Container(id.clone()),
        Selection::Pods(pattern) => {
            pods::check_node()?;
            Selector::Pods(Pattern::new(pattern.trim()))
        }
    };
    match picking::cgroups_of(&selector, &Listing::whole()) {
        Err(error) if may_come_later => log::warn!("waiting for {selection}, as {error:#}"),
        found => drop(found?),
    }
    Ok(selector)
}

/// Fills in the selector, and the processes that a trace begins with. Fails if none can ever be found.
pub(crate) fn find_members(mut members: Members) -> Result<Members> {
    let Target::Pids(pids) = &mut members.target else { return Ok(members) };
    let gone = threads::keep_running(pids)?;
    if !gone.is_empty() {
        let gone = some_of(gone.iter().map(u32::to_string), 6);
        members
            .warnings
            .push(format!("pid {gone} is not traced: there is no such process, or it has exited"));
    }
    let given = BTreeMap::from_iter(pids.iter().map(|pid| (*pid, Owner::only())));
    if let Some(selection) = &members.selection {
        members.selector = Some(selector_of(selection, members.may_come_later)?);
    }
    let mut more = Picker::new(members.parts()).all(&given);
    more.retain(|pid, _| !given.contains_key(pid) && is_eligible(*pid));
    if members.selector.is_none() && members.follows_forks {
        let mut children = Families::read().descendants(given.keys().copied());
        children.retain(|pid| !given.contains_key(pid) && is_eligible(*pid));
        if !children.is_empty() {
            let children = some_of(children.iter().map(u32::to_string), 6);
            members.warnings.push(format!(
                "-f follows only new children; add --tree to trace those that are running (pid {children})"
            ));
        }
    }
    if let Target::Pids(pids) = &mut members.target {
        pids.extend(more.keys());
    }
    members.owners = given.into_iter().chain(more).collect();
    if let Some(selection) = members.selection.as_ref().filter(|_| members.owners.is_empty()) {
        say_what_is_awaited(selection);
    }
    Ok(members)
}

fn say_what_is_awaited(selection: &Selection) {
    let mut text = format!("waiting for {selection}, as no such process is running");
    if let Selection::Name(name) = selection {
        let names = Vec::from_iter(all_pids().map(|pid| comm_of(pid).text()));
        if let Some(near) = did_you_mean(name, names.iter().map(String::as_str)) {
            text += &format!("; {near}");
        }
    }
    log::info!("{text}");
}
