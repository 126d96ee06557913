//! Merges threads whose names differ only in their numbers, so that a pool reads as one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::printable;
use crate::analysis::{Detail, Merged, Scheduling, Thread, pool_name, total_ns};

pub(super) struct Group<'a> {
    pub(super) threads: Vec<&'a Thread>,
    pub(super) total_ns: u64,
    pub(super) outside: Detail,
    pub(super) sched: Scheduling,
}

/// Heaviest first.
pub(super) fn of(threads: &[Thread], per_thread: bool) -> Vec<Group<'_>> {
    let mut alike: BTreeMap<(usize, String), Vec<&Thread>> = BTreeMap::new();
    for (index, thread) in threads.iter().enumerate() {
        let alone = if per_thread || thread.comm.is_empty() { index + 1 } else { 0 };
        alike.entry((alone, pool_name(&thread.comm))).or_default().push(thread);
    }
    let mut groups: Vec<Group<'_>> = alike.into_values().map(Group::new).collect();
    groups.sort_by_key(|group| Reverse((group.total_ns, group.sched.on_cpu_ns)));
    groups
}

impl<'a> Group<'a> {
    fn new(threads: Vec<&'a Thread>) -> Self {
        let mut sched = Scheduling::default();
        threads.iter().for_each(|thread| sched.add(&thread.sched));
        let mut outside = Detail::default();
        threads.iter().for_each(|thread| outside.add(&thread.outside));
        let total_ns =
            threads.iter().fold(0_u64, |sum, thread| sum.saturating_add(total_ns(&thread.tree)));
        Self { threads, total_ns, outside, sched }
    }

    pub(super) fn tree(&self) -> Vec<Merged<'a>> {
        Merged::of(self.threads.iter().flat_map(|thread| &thread.tree))
    }
}

/// The total time of each of the groups' paths, down to this depth.
pub(super) fn path_weights_ns(groups: &[Group<'_>], depth: usize) -> Vec<u64> {
    fn add(nodes: Vec<Merged<'_>>, depth: usize, weights_ns: &mut Vec<u64>) {
        for node in nodes {
            weights_ns.push(node.totals.total_ns);
            if depth > 1 {
                add(node.callees(), depth - 1, weights_ns);
            }
        }
    }
    let mut weights_ns = Vec::new();
    groups.iter().for_each(|group| add(group.tree(), depth, &mut weights_ns));
    weights_ns
}

/// What one or more threads of a group are called, which is the same in every run.
pub(super) fn name(threads: &[&Thread]) -> String {
    let comm = &threads[0].comm;
    let is_uniform =
        threads.iter().all(|thread| thread.comm == *comm && !thread.folded.has_other_names);
    printable(&if is_uniform { comm.clone() } else { pool_name(comm) })
}

/// The name, and which threads they are.
pub(super) fn label(threads: &[&Thread]) -> String {
    let (Thread { pid, tid, .. }, name) = (threads[0], name(threads));
    let pids = threads.iter().flat_map(|thread| thread.folded.pids.iter().chain([&thread.pid]));
    let count: u64 = threads.iter().map(|thread| 1 + thread.folded.threads).sum();
    match (count, pids.collect::<BTreeSet<_>>().len()) {
        (1, _) if pid == tid => format!("{name} (pid {pid})"),
        (1, _) => format!("{name} (pid {pid}, tid {tid})"),
        (count, 1) => format!("{name} ({count} threads of pid {pid})"),
        (count, processes) => format!("{name} ({count} threads of {processes} processes)"),
    }
}
