//! Which processes a selector picks, as `/proc` has them at this moment.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::OnceLock,
};

use anyhow::Result;
use procfs::process::Process;

use super::{cgroups, pods, threads};
use crate::{
    event::Comm,
    phrases::{did_you_mean, some_of},
    session::{Members, Pattern, Selection, Selector, Target},
    symbols::live_thread,
};

pub(super) fn all_pids() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub(in crate::capture) fn parent_of(pid: u32) -> Option<u32> {
    Some(Process::new(pid as i32).ok()?.stat().ok()?.ppid as u32)
}

/// For a worker of `datool watch`.
static SERVICE: OnceLock<u32> = OnceLock::new();

pub(in crate::capture) fn count_parent_as_ours() {
    SERVICE.get_or_init(std::os::unix::process::parent_id);
}

/// datool itself, its helpers, and theirs.
fn is_ours(pid: u32) -> bool {
    let (root, generations) =
        SERVICE.get().map_or((std::process::id(), 3), |service| (*service, 4));
    std::iter::successors(Some(pid), |pid| parent_of(*pid)).take(generations).any(|it| it == root)
}

fn comm_of(pid: u32) -> Comm {
    Comm::new(std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default().trim_ascii_end())
}

/// Its name, that of its program, or the program's whole path. The kernel keeps only 15 bytes of a name, so a longer one must also
/// be that of the program or of the script that it runs.
pub(in crate::capture) fn has_name(pid: u32, name: &str) -> bool {
    let is_it = |path: &str| {
        let path = path.trim_end_matches(" (deleted)");
        path == name || path.rsplit('/').next() == Some(name)
    };
    let has_word = || {
        Process::new(pid as i32)
            .and_then(|it| it.cmdline())
            .is_ok_and(|words| words.iter().take(3).any(|word| is_it(word)))
    };
    let program = program_of(pid).unwrap_or_default();
    let comm = Comm::new(name.as_bytes());
    is_it(&program.to_string_lossy())
        || (comm_of(pid) == comm && (comm.text() == name || has_word()))
}

fn descendants(roots: &BTreeSet<u32>) -> BTreeSet<u32> {
    let mut children: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    all_pids().for_each(|pid| children.entry(parent_of(pid).unwrap_or(0)).or_default().push(pid));
    let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(roots.iter().copied()));
    while let Some(parent) = pending.pop() {
        let own = children.remove(&parent).unwrap_or_default();
        found.extend(&own);
        pending.extend(own);
    }
    found
}

fn program_of(pid: u32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/exe")).ok()
}

/// Whether a descendant runs the same program as one of these, as a server's workers do.
pub(crate) fn has_workers(pids: &[u32]) -> bool {
    let program = |pid: &u32| program_of(*pid);
    let own = BTreeSet::from_iter(pids.iter().filter_map(program));
    let below = descendants(&pids.iter().copied().collect());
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

/// All that it picks, eligible or not. `traced` are the roots of a tree.
pub(in crate::capture) fn picked_by(selector: &Selector, traced: &BTreeSet<u32>) -> BTreeSet<u32> {
    match selector {
        Selector::Tree => descendants(traced),
        Selector::Name(name) => all_pids().filter(|pid| has_name(*pid, name)).collect(),
        Selector::Cgroup(cgroup) => cgroups::processes(cgroup).into_iter().collect(),
        Selector::Pods(wanted) => pods::processes(wanted).into_iter().collect(),
    }
}

fn selector_of(selection: &Selection) -> Result<Selector> {
    Ok(match selection {
        Selection::Name(name) => {
            let real = name.contains('/').then(|| std::fs::canonicalize(name).ok()).flatten();
            Selector::Name(real.map_or(name.trim().into(), |path| path.to_string_lossy().into()))
        }
        Selection::Cgroup(path) => Selector::Cgroup(cgroups::of_path(path)?),
        Selection::Unit(unit) => Selector::Cgroup(cgroups::of_unit(unit.trim())?),
        Selection::Container(id) => Selector::Cgroup(cgroups::of_container(id)?),
        Selection::Pods(pattern) => {
            pods::check_node()?;
            Selector::Pods(Pattern::new(pattern.trim()))
        }
    })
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
    if let Some(selection) = &members.selection {
        members.selector = Some(selector_of(selection)?);
    }
    let given = BTreeSet::from_iter(pids.iter().copied());
    let more = |selector| {
        Vec::from_iter(
            picked_by(selector, &given).difference(&given).copied().filter(|pid| is_eligible(*pid)),
        )
    };
    if let Some(selector) = &members.selector {
        pids.extend(more(selector));
    } else if members.follows_forks
        && let children @ [_, ..] = &more(&Selector::Tree)[..]
    {
        let children = some_of(children.iter().map(u32::to_string), 6);
        members.warnings.push(format!(
            "-f follows only new children; add --tree to trace those that are running (pid {children})"
        ));
    }
    if let Some(selection) = members.selection.as_ref().filter(|_| pids.is_empty()) {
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
