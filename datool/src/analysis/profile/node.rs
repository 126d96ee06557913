//! A profile's call trees.

use std::{cmp::Reverse, collections::BTreeMap, ops::Deref};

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
    /// The waits in these calls, callees included.
    pub(crate) waits: Waits,
    /// What the counters counted in these calls, callees included.
    pub(crate) counts: Counts,
    /// The waits, counts and samples outside the children.
    pub(crate) own: Detail,
    /// The callees, the one with the most total time first.
    pub(crate) children: Vec<Node>,
}

impl Node {
    /// Adds another node's figures, but not its children.
    fn add(&mut self, other: &Self) {
        self.totals.add(&other.totals);
        self.waits.add(&other.waits);
        self.counts.add(&other.counts);
        self.own.add(&other.own);
    }

    /// Whether enough of the self time is unknown to matter.
    pub(crate) fn is_uncertain(&self) -> bool {
        self.own.waits.casts_doubt_on(self.totals.self_ns)
    }
}

/// The counts and times of the calls along one path.
///
/// `total_ns` is the sum of `self_ns`, the time off the CPU outside the children, and the
/// children's totals.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    pub(crate) calls: u64,
    pub(crate) incomplete: u64,
    /// The part of `total_ns` that was spent in incomplete calls.
    pub(crate) incomplete_ns: u64,
    pub(crate) total_ns: u64,
    pub(crate) self_ns: u64,
    /// The time off the CPU, callees included.
    pub(crate) off_cpu_ns: u64,
    /// The estimated cost of tracing, callees included.
    pub(crate) cost_ns: u64,
    /// Whether the calls ran in goroutines.
    pub(crate) is_go: bool,
    /// For da-tool: the complete calls whose result is negative as an `int`.
    pub(crate) negative: u64,
    /// For da-tool: the number of waits outside the children of which both switches were seen.
    pub(crate) waits: u64,
    /// For da-tool: the time in those waits.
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
pub(crate) fn merge_nodes(mut nodes: Vec<Node>) -> Vec<Node> {
    nodes.sort_by_key(|node| (node.function, node.context));
    nodes.dedup_by(|node, first| {
        let is_same = (node.function, node.context) == (first.function, first.context);
        if is_same {
            first.add(node);
            first.children.append(&mut node.children);
        }
        is_same
    });
    nodes.shrink_to_fit();
    for node in &mut nodes {
        node.children = merge_nodes(std::mem::take(&mut node.children));
    }
    nodes.sort_by_key(|node| Reverse(node.totals.total_ns));
    nodes
}

/// The nodes of one path in several trees, as one. The levels below are added up only when they are
/// asked for, so looking at many threads together takes no copy of their trees.
pub(crate) struct Merged<'a> {
    /// The figures of all `parts` together, in a node without children.
    sum: Node,
    parts: Vec<&'a Node>,
}

impl<'a> Merged<'a> {
    /// Merges the nodes that have the same function and context, and puts the heaviest first.
    pub(crate) fn of(nodes: impl IntoIterator<Item = &'a Node>) -> Vec<Self> {
        Self::by(nodes, |node| node.context)
    }

    /// Merges as [`Self::of`] does, but lets `context` say which context a node counts as.
    pub(crate) fn by(
        nodes: impl IntoIterator<Item = &'a Node>,
        context: fn(&Node) -> Context,
    ) -> Vec<Self> {
        let mut alike: BTreeMap<(usize, Context), Vec<&Node>> = BTreeMap::new();
        for node in nodes {
            alike.entry((node.function, context(node))).or_default().push(node);
        }
        let mut merged = Vec::with_capacity(alike.len());
        for ((function, context), parts) in alike {
            let mut sum = Node {
                function,
                context,
                totals: Totals::default(),
                waits: Waits::default(),
                counts: Counts::default(),
                own: Detail::default(),
                children: Vec::new(),
            };
            for part in &parts {
                sum.add(part);
            }
            merged.push(Self { sum, parts });
        }
        merged.sort_by_key(|node| Reverse(node.totals.total_ns));
        merged
    }

    /// The children of all the merged nodes, not yet merged themselves.
    pub(crate) fn below(&self) -> impl Iterator<Item = &'a Node> {
        self.parts.iter().flat_map(|part| &part.children)
    }

    pub(crate) fn callees(&self) -> Vec<Self> {
        Self::of(self.below())
    }
}

impl Deref for Merged<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.sum
    }
}
