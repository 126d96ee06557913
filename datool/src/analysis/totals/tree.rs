//! The call paths of all threads, while they are being added up.
//!
//! Each path is a slot, known by its number, so that an open call needs no more than that number to add
//! its figures. A tree is the slots under a root: a thread's, or that of an unknown caller.

use rustc_hash::FxHashMap;

use super::functions::FunctionId;
use crate::{
    analysis::{Detail, Node, Totals},
    event::Context,
};

/// Deeper calls share one level of the tree, so that endless recursion needs no endless memory.
pub(in crate::analysis) const MAX_TREE_DEPTH: usize = 1000;

pub(in crate::analysis) type NodeId = u32;

const NONE: NodeId = NodeId::MAX;

/// What tells a node from its siblings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::analysis) struct Label {
    pub(in crate::analysis) function: FunctionId,
    pub(in crate::analysis) context: Context,
}

struct Slot {
    totals: Totals,
    /// Most paths have none.
    own: Option<Box<Detail>>,
    /// `None` for a root.
    label: Option<Label>,
    first_child: NodeId,
    next_sibling: NodeId,
    /// Loops call the same function again and again, and this saves them the hash look-up.
    last_child: Option<(Label, NodeId)>,
    /// The figures that have been set aside.
    past: Option<Box<(Totals, Detail)>>,
}

impl Slot {
    fn new() -> Box<Self> {
        let (totals, own, label, last_child, past) = Default::default();
        Box::new(Self {
            totals,
            own,
            label,
            first_child: NONE,
            next_sibling: NONE,
            last_child,
            past,
        })
    }

    fn add(&mut self, totals: &Totals, own: Option<&Detail>) {
        self.totals.add(totals);
        own.into_iter().for_each(|own| self.own.get_or_insert_default().add(own));
    }

    fn add_past(&mut self, totals: &Totals, own: Option<&Detail>) {
        let past = self.past.get_or_insert_default();
        past.0.add(totals);
        own.into_iter().for_each(|own| past.1.add(own));
    }
}

#[derive(Default)]
pub(in crate::analysis) struct Tree {
    /// Boxed, so that each can be freed as it becomes a [`Node`]: a large tree is never there twice.
    slots: Vec<Option<Box<Slot>>>,
    edges: FxHashMap<(NodeId, Label), NodeId>,
    free: Vec<NodeId>,
    /// All paths are one slot, whose figures mean nothing.
    is_off: bool,
}

impl Tree {
    /// For a pass that wants only single calls.
    pub(in crate::analysis) fn off() -> Self {
        Self { slots: vec![Some(Slot::new())], is_off: true, ..Self::default() }
    }

    pub(in crate::analysis) fn is_off(&self) -> bool {
        self.is_off
    }

    pub(in crate::analysis) fn new_root(&mut self) -> NodeId {
        if self.is_off {
            return 0;
        }
        let root = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as NodeId - 1
        });
        self.slots[root as usize] = Some(Slot::new());
        root
    }

    #[inline(always)]
    fn slot(&self, node: NodeId) -> &Slot {
        self.slots[node as usize].as_deref().expect("no path is used after it was merged")
    }

    #[inline(always)]
    fn slot_mut(&mut self, node: NodeId) -> &mut Slot {
        self.slots[node as usize].as_deref_mut().expect("no path is used after it was merged")
    }

    fn children(&self, parent: NodeId) -> impl Iterator<Item = NodeId> {
        let some = |node| Some(node).filter(|node| *node != NONE);
        std::iter::successors(some(self.slot(parent).first_child), move |child| {
            some(self.slot(*child).next_sibling)
        })
    }

    #[inline(always)]
    pub(in crate::analysis) fn totals(&mut self, node: NodeId) -> &mut Totals {
        &mut self.slot_mut(node).totals
    }

    pub(in crate::analysis) fn add_detail(&mut self, node: NodeId, detail: &Detail) {
        if !self.is_off {
            self.slot_mut(node).own.get_or_insert_default().add(detail);
        }
    }

    #[inline(always)]
    pub(in crate::analysis) fn child(&mut self, parent: NodeId, label: Label) -> NodeId {
        let last_child = self.slot(parent).last_child;
        match last_child {
            Some((last, child)) if last == label => child,
            _ if self.is_off => 0,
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
        self.slot_mut(parent).last_child = Some((label, child));
        child
    }

    /// Makes a root the child of a node that has no child with this label.
    pub(in crate::analysis) fn attach(&mut self, parent: NodeId, label: Label, root: NodeId) {
        if !self.is_off {
            self.edges.insert((parent, label), root);
            let next_sibling = std::mem::replace(&mut self.slot_mut(parent).first_child, root);
            let slot = self.slot_mut(root);
            (slot.label, slot.next_sibling) = (Some(label), next_sibling);
        }
    }

    /// Those of the threads, and of the unknown callers.
    pub(in crate::analysis) fn roots(&self) -> impl Iterator<Item = NodeId> {
        let is_root = |slot: &Option<Box<Slot>>| slot.as_ref().is_some_and(|it| it.label.is_none());
        (0..).zip(&self.slots).filter_map(move |(node, slot)| is_root(slot).then_some(node))
    }

    /// Starts all figures at zero again. The paths stay, since open calls refer to them.
    pub(in crate::analysis) fn set_figures_aside(&mut self) {
        for slot in self.slots.iter_mut().flatten() {
            let (totals, own) = (std::mem::take(&mut slot.totals), slot.own.take());
            slot.add_past(&totals, own.as_deref());
        }
    }

    pub(in crate::analysis) fn restore_figures(&mut self) {
        for slot in self.slots.iter_mut().flatten() {
            slot.past.take().into_iter().for_each(|past| slot.add(&past.0, Some(&past.1)));
        }
    }

    /// The nodes under `parent` that `is_kept` wants, which sees each with its kept children.
    pub(in crate::analysis) fn nodes_under(
        &self,
        parent: NodeId,
        is_kept: &impl Fn(NodeId, &Node) -> bool,
    ) -> Vec<Node> {
        let kept = |id| {
            let Slot { totals, own, label, .. } = self.slot(id);
            let own = own.as_deref().cloned().unwrap_or_default();
            Some(node((*label)?, *totals, own, self.nodes_under(id, is_kept)))
                .filter(|it| is_kept(id, it))
        };
        self.children(parent).filter_map(kept).collect()
    }

    /// Takes a tree out: the root's own figures, and the nodes under it. Nothing may be added afterwards.
    pub(in crate::analysis) fn take(&mut self, root: NodeId) -> (Totals, Detail, Vec<Node>) {
        self.edges = FxHashMap::default();
        let ids: Vec<NodeId> = self.children(root).collect();
        let mut children = Vec::with_capacity(ids.len());
        for id in ids {
            let label = self.slot(id).label;
            let (totals, own, below) = self.take(id);
            children.extend(label.map(|label| node(label, totals, own, below)));
        }
        let slot = self.slots[root as usize].take().unwrap_or_else(Slot::new);
        (slot.totals, slot.own.map(|own| *own).unwrap_or_default(), children)
    }

    /// Adds the tree under `root` to the one under `target`, and frees it.
    pub(in crate::analysis) fn merge(&mut self, root: NodeId, target: NodeId) {
        let mut pending = Vec::from_iter((!self.is_off).then_some((root, target)));
        while let Some((from, to)) = pending.pop() {
            for child in self.children(from).collect::<Vec<_>>() {
                let Some(label) = self.slot(child).label else { continue };
                self.edges.remove(&(from, label));
                match self.edges.get(&(to, label)) {
                    Some(same) => pending.push((child, *same)),
                    None => self.attach(to, label, child),
                }
            }
            let Some(slot) = self.slots[from as usize].take() else { continue };
            self.slot_mut(to).add(&slot.totals, slot.own.as_deref());
            slot.past.iter().for_each(|past| self.slot_mut(to).add_past(&past.0, Some(&past.1)));
            self.free.push(from);
        }
    }
}

fn node(
    Label { function, context }: Label,
    totals: Totals,
    own: Detail,
    children: Vec<Node>,
) -> Node {
    let (mut waits, mut counts) = (own.waits, own.counts.clone());
    for child in &children {
        waits.add(&child.waits);
        counts.add(&child.counts);
    }
    Node { function: function as usize, context, totals, waits, counts, own, children }
}
