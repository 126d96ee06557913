//! Merges threads whose names differ only in their numbers, so that a pool reads as one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::printable;
use crate::analysis::{Detail, Node, Scheduling, Thread, merge_nodes, total_ns};

pub(super) struct Group<'a> {
    pub(super) threads: Vec<&'a Thread>,
    pub(super) tree: Vec<Node>,
    pub(super) outside: Detail,
    pub(super) sched: Scheduling,
}

/// Heaviest first.
pub(super) fn of(threads: &[Thread], per_thread: bool) -> Vec<Group<'_>> {
    let mut alike: BTreeMap<(usize, String), Vec<&Thread>> = BTreeMap::new();
    for (index, thread) in threads.iter().enumerate() {
        let alone = if per_thread || thread.comm.is_empty() { index + 1 } else { 0 };
        alike.entry((alone, without_numbers(&thread.comm))).or_default().push(thread);
    }
    let mut groups: Vec<Group<'_>> = alike.into_values().map(Group::new).collect();
    groups.sort_by_key(|group| Reverse((total_ns(&group.tree), group.sched.on_cpu_ns)));
    groups
}

impl<'a> Group<'a> {
    fn new(threads: Vec<&'a Thread>) -> Self {
        let mut sched = Scheduling::default();
        threads.iter().for_each(|thread| sched.add(&thread.sched));
        let mut outside = Detail::default();
        threads.iter().for_each(|thread| outside.add(&thread.outside));
        let tree = merge_nodes(threads.iter().flat_map(|thread| thread.tree.clone()).collect());
        Self { threads, tree, outside, sched }
    }
}

/// What one or more threads of a group are called, which is the same in every run.
pub(super) fn name(threads: &[&Thread]) -> String {
    let comm = &threads[0].comm;
    let is_uniform = threads.iter().all(|thread| thread.comm == *comm);
    printable(&if is_uniform { comm.clone() } else { without_numbers(comm) })
}

/// The name, and which threads they are.
pub(super) fn label(threads: &[&Thread]) -> String {
    let (Thread { pid, tid, .. }, name) = (threads[0], name(threads));
    let processes = threads.iter().map(|thread| thread.pid).collect::<BTreeSet<_>>().len();
    match (threads.len(), processes) {
        (1, _) if pid == tid => format!("{name} (pid {pid})"),
        (1, _) => format!("{name} (pid {pid}, tid {tid})"),
        (count, 1) => format!("{name} ({count} threads of pid {pid})"),
        (count, _) => format!("{name} ({count} threads of {processes} processes)"),
    }
}

fn without_numbers(name: &str) -> String {
    let mut characters: Vec<char> =
        name.chars().map(|c| if c.is_ascii_digit() { '*' } else { c }).collect();
    characters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    characters.into_iter().collect()
}
