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

/// Ends a list of children.
const NONE: NodeId = NodeId::MAX;

/// What tells a node from its siblings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::analysis) struct Label {
    pub(in crate::analysis) function: FunctionId,
    pub(in crate::analysis) context: Context,
}

/// One call path. Its children form a linked list.
struct Slot {
    totals: Totals,
    /// The waits, counts and samples outside the children. Most paths have none.
    own: Option<Box<Detail>>,
    /// The path's last step; `None` for a root.
    label: Option<Label>,
    first_child: NodeId,
    next_sibling: NodeId,
    /// The child that was looked up last. Loops call the same function again and again, and this
    /// saves them the hash look-up.
    last_child: Option<(Label, NodeId)>,
    /// The figures that have been set aside.
    past: Option<Box<PastFigures>>,
}

/// A slot's figures from before [`Tree::set_figures_aside`].
#[derive(Default)]
struct PastFigures {
    totals: Totals,
    own: Detail,
}

impl Slot {
    fn new() -> Box<Self> {
        Box::new(Self {
            totals: Totals::default(),
            own: None,
            label: None,
            first_child: NONE,
            next_sibling: NONE,
            last_child: None,
            past: None,
        })
    }

    fn add(&mut self, totals: &Totals, own: Option<&Detail>) {
        self.totals.add(totals);
        if let Some(own) = own {
            self.own.get_or_insert_default().add(own);
        }
    }

    fn add_past(&mut self, totals: &Totals, own: Option<&Detail>) {
        let past = self.past.get_or_insert_default();
        past.totals.add(totals);
        if let Some(own) = own {
            past.own.add(own);
        }
    }
}

#[derive(Default)]
pub(in crate::analysis) struct Tree {
    /// The slots by [`NodeId`]. Each is boxed so that it can be freed as it becomes a [`Node`], and
    /// a large tree is never in memory twice.
    slots: Vec<Option<Box<Slot>>>,
    /// Each child, by its parent and its label.
    edges: FxHashMap<(NodeId, Label), NodeId>,
    /// The ids that can be used again.
    free: Vec<NodeId>,
    /// Whether no tree is wanted. All paths then share one slot, whose figures mean nothing.
    is_off: bool,
}

impl Tree {
    /// Makes a tree that keeps nothing, for a pass that wants only single calls.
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

    /// The child of `parent` that has this label, which is made if there is none yet.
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
            slot.label = Some(label);
            slot.next_sibling = next_sibling;
        }
    }

    /// The roots of all trees: the threads' and the unknown callers'.
    pub(in crate::analysis) fn roots(&self) -> impl Iterator<Item = NodeId> {
        let is_root =
            |slot: &Option<Box<Slot>>| slot.as_ref().is_some_and(|slot| slot.label.is_none());
        (0..).zip(&self.slots).filter_map(move |(node, slot)| is_root(slot).then_some(node))
    }

    /// Starts all figures at zero again. The paths stay, since open calls refer to them.
    pub(in crate::analysis) fn set_figures_aside(&mut self) {
        for slot in self.slots.iter_mut().flatten() {
            let totals = std::mem::take(&mut slot.totals);
            let own = slot.own.take();
            slot.add_past(&totals, own.as_deref());
        }
    }

    /// Adds back all figures that were set aside.
    pub(in crate::analysis) fn restore_figures(&mut self) {
        for slot in self.slots.iter_mut().flatten() {
            if let Some(past) = slot.past.take() {
                slot.add(&past.totals, Some(&past.own));
            }
        }
    }

    /// Copies the nodes under `parent` that `is_kept` accepts. `is_kept` sees each node with those
    /// of its children that were kept.
    pub(in crate::analysis) fn nodes_under(
        &self,
        parent: NodeId,
        is_kept: &impl Fn(NodeId, &Node) -> bool,
    ) -> Vec<Node> {
        let kept = |id| {
            let Slot { totals, own, label, .. } = self.slot(id);
            let own = own.as_deref().cloned().unwrap_or_default();
            let node = make_node((*label)?, *totals, own, self.nodes_under(id, is_kept));
            is_kept(id, &node).then_some(node)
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
            if let Some(label) = label {
                children.push(make_node(label, totals, own, below));
            }
        }
        let slot = self.slots[root as usize].take().unwrap_or_else(Slot::new);
        (slot.totals, slot.own.map(|own| *own).unwrap_or_default(), children)
    }

    /// Adds the tree under `root` to the one under `target`, and frees it.
    pub(in crate::analysis) fn merge(&mut self, root: NodeId, target: NodeId) {
        if self.is_off {
            return;
        }
        let mut pending = vec![(root, target)];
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
            if let Some(past) = &slot.past {
                self.slot_mut(to).add_past(&past.totals, Some(&past.own));
            }
            self.free.push(from);
        }
    }
}

/// Makes a profile's node, whose waits and counts include those of its children.
fn make_node(
    Label { function, context }: Label,
    totals: Totals,
    own: Detail,
    children: Vec<Node>,
) -> Node {
    let mut waits = own.waits;
    let mut counts = own.counts.clone();
    for child in &children {
        waits.add(&child.waits);
        counts.add(&child.counts);
    }
    Node { function: function as usize, context, totals, waits, counts, own, children }
}
