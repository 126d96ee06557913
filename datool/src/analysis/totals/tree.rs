//! The call paths of all threads, in one arena.

use rustc_hash::FxHashMap;

use super::functions::FunctionId;
use crate::{
    analysis::{Detail, Node, Totals},
    event::Context,
};

/// Deeper calls share one level of the tree, so that endless recursion needs no endless memory.
pub(in crate::analysis) const MAX_TREE_DEPTH: usize = 1000;

pub(in crate::analysis) type NodeId = u32;

/// What tells a node from its siblings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::analysis) struct Label {
    pub(in crate::analysis) function: FunctionId,
    pub(in crate::analysis) context: Context,
}

#[derive(Default)]
pub(in crate::analysis) struct Slot {
    pub(in crate::analysis) totals: Totals,
    pub(in crate::analysis) own: Detail,
    pub(in crate::analysis) children: Vec<(Label, NodeId)>,
    /// Loops call the same function again and again, and this saves them the hash look-up.
    last_child: Option<(Label, NodeId)>,
    is_child: bool,
    /// The figures that have been set aside.
    past: Option<Box<(Totals, Detail)>>,
}

impl Slot {
    fn add_past(&mut self, (totals, own): &(Totals, Detail)) {
        let past = self.past.get_or_insert_default();
        past.0.add(totals);
        past.1.add(own);
    }
}

#[derive(Default)]
pub(in crate::analysis) struct Tree {
    slots: Vec<Slot>,
    edges: FxHashMap<(NodeId, Label), NodeId>,
    free: Vec<NodeId>,
}

impl Tree {
    pub(in crate::analysis) fn new_root(&mut self) -> NodeId {
        self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() as NodeId - 1
        })
    }

    pub(in crate::analysis) fn slot(&self, node: NodeId) -> &Slot {
        &self.slots[node as usize]
    }

    #[inline]
    pub(in crate::analysis) fn totals(&mut self, node: NodeId) -> &mut Totals {
        &mut self.slots[node as usize].totals
    }

    pub(in crate::analysis) fn add_detail(&mut self, node: NodeId, detail: &Detail) {
        self.slots[node as usize].own.add(detail);
    }

    #[inline(always)]
    pub(in crate::analysis) fn child(&mut self, parent: NodeId, label: Label) -> NodeId {
        match self.slots[parent as usize].last_child {
            Some((last, child)) if last == label => child,
            _ => self.find_child(parent, label),
        }
    }

    #[inline(never)]
    fn find_child(&mut self, parent: NodeId, label: Label) -> NodeId {
        let child = self.edges.get(&(parent, label)).copied().unwrap_or_else(|| {
            let child = self.new_root();
            self.attach(parent, label, child);
            child
        });
        self.slots[parent as usize].last_child = Some((label, child));
        child
    }

    /// Makes a root the child of a node that has no child with this label.
    pub(in crate::analysis) fn attach(&mut self, parent: NodeId, label: Label, root: NodeId) {
        self.edges.insert((parent, label), root);
        self.slots[root as usize].is_child = true;
        self.slots[parent as usize].children.push((label, root));
    }

    /// Those of the threads, and of the calls that wait to be adopted.
    pub(in crate::analysis) fn roots(&self) -> impl Iterator<Item = NodeId> {
        (0..).zip(&self.slots).filter(|(_, slot)| !slot.is_child).map(|(node, _)| node)
    }

    /// Starts all figures at zero again. The paths stay, since open calls refer to them.
    pub(in crate::analysis) fn set_figures_aside(&mut self) {
        for slot in &mut self.slots {
            let figures = (std::mem::take(&mut slot.totals), std::mem::take(&mut slot.own));
            slot.add_past(&figures);
        }
    }

    pub(in crate::analysis) fn restore_figures(&mut self) {
        for slot in &mut self.slots {
            let (totals, own) = *slot.past.take().unwrap_or_default();
            slot.totals.add(&totals);
            slot.own.add(&own);
        }
    }

    pub(in crate::analysis) fn holds(&self, root: NodeId, function: FunctionId) -> bool {
        self.slot(root)
            .children
            .iter()
            .any(|(label, child)| label.function == function || self.holds(*child, function))
    }

    /// The nodes under `parent` that `is_kept` wants, which sees each with its kept children.
    pub(in crate::analysis) fn nodes_under(
        &self,
        parent: NodeId,
        is_kept: &impl Fn(NodeId, &Node) -> bool,
    ) -> Vec<Node> {
        let node = |&(Label { function, context }, id): &(Label, NodeId)| {
            let (Slot { totals, own, .. }, children) =
                (self.slot(id), self.nodes_under(id, is_kept));
            let (mut waits, mut counts) = (own.waits, own.counts.clone());
            for child in &children {
                waits.add(&child.waits);
                counts.add(&child.counts);
            }
            let (function, totals, own) = (function as usize, *totals, own.clone());
            Some(Node { function, context, totals, waits, counts, own, children })
                .filter(|node| is_kept(id, node))
        };
        self.slot(parent).children.iter().filter_map(node).collect()
    }

    /// Adds the tree under `root` to the one under `target`, and frees it.
    pub(in crate::analysis) fn merge(&mut self, root: NodeId, target: NodeId) {
        let mut pending = vec![(root, target)];
        while let Some((from, to)) = pending.pop() {
            let slot = std::mem::take(&mut self.slots[from as usize]);
            self.totals(to).add(&slot.totals);
            self.add_detail(to, &slot.own);
            slot.past.iter().for_each(|past| self.slots[to as usize].add_past(past));
            for (label, child) in slot.children {
                self.edges.remove(&(from, label));
                match self.edges.get(&(to, label)) {
                    Some(same) => pending.push((child, *same)),
                    None => self.attach(to, label, child),
                }
            }
            self.free.push(from);
        }
    }
}
