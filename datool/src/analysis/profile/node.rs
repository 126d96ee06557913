//! A profile's call trees.

use std::collections::BTreeMap;

use crate::{
    analysis::{Counts, Detail, Waits, add_saturating},
    event::Context,
};

/// All calls along one path.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// An index into the profile's functions.
    pub(crate) function: usize,
    pub(crate) context: Context,
    pub(crate) totals: Totals,
    /// Callees included.
    pub(crate) waits: Waits,
    /// Callees included.
    pub(crate) counts: Counts,
    /// Outside its children.
    pub(crate) own: Detail,
    /// Heaviest first.
    pub(crate) children: Vec<Node>,
}

impl Node {
    /// Whether enough of its self time is unknown to matter.
    pub(crate) fn is_uncertain(&self) -> bool {
        self.own.waits.casts_doubt_on(self.totals.self_ns)
    }
}

/// `total_ns` is `self_ns`, plus the time off the CPU directly in it, plus its children's totals.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    pub(crate) calls: u64,
    pub(crate) incomplete: u64,
    /// The part of `total_ns` that was spent in incomplete calls.
    pub(crate) incomplete_ns: u64,
    pub(crate) total_ns: u64,
    pub(crate) self_ns: u64,
    /// Callees included.
    pub(crate) off_cpu_ns: u64,
    /// The estimated cost of tracing, callees included.
    pub(crate) cost_ns: u64,
    /// Its calls ran in goroutines.
    pub(crate) is_go: bool,
    /// For da-tool: the complete calls whose result is negative as an `int`.
    pub(crate) negative: u64,
    /// For da-tool: the times off the CPU, directly in it, of which both switches were seen.
    pub(crate) waits: u64,
    pub(crate) wait_ns: u64,
}

impl Totals {
    #[inline(always)]
    pub(crate) fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.incomplete += other.incomplete;
        add_saturating(&mut self.incomplete_ns, other.incomplete_ns);
        add_saturating(&mut self.total_ns, other.total_ns);
        add_saturating(&mut self.self_ns, other.self_ns);
        add_saturating(&mut self.off_cpu_ns, other.off_cpu_ns);
        add_saturating(&mut self.cost_ns, other.cost_ns);
        self.is_go |= other.is_go;
        self.negative += other.negative;
        self.waits += other.waits;
        add_saturating(&mut self.wait_ns, other.wait_ns);
    }
}

pub(crate) fn total_ns(nodes: &[Node]) -> u64 {
    nodes.iter().fold(0, |sum, node| sum.saturating_add(node.totals.total_ns))
}

/// Adds up nodes of the same function, at every level, and puts the heaviest first.
pub(crate) fn merge_nodes(nodes: Vec<Node>) -> Vec<Node> {
    let mut merged: BTreeMap<(usize, Context), Node> = BTreeMap::new();
    for mut node in nodes {
        if let Some(same) = merged.get_mut(&(node.function, node.context)) {
            same.totals.add(&node.totals);
            same.waits.add(&node.waits);
            same.counts.add(&node.counts);
            same.own.add(&node.own);
            same.children.append(&mut node.children);
        } else {
            merged.insert((node.function, node.context), node);
        }
    }
    let mut nodes: Vec<Node> = merged.into_values().collect();
    for node in &mut nodes {
        node.children = merge_nodes(std::mem::take(&mut node.children));
    }
    nodes.sort_by_key(|node| std::cmp::Reverse(node.totals.total_ns));
    nodes
}
