//! The calls that may lie inside a call whose entry was not seen.
//!
//! When a trace begins, or resumes after a loss, the thread is already somewhere. Its top-level
//! calls collect under a root of their own, which stands for that unknown caller. If a return without
//! an entry turns up higher on the stack, it was the caller's: that call *adopts* all the calls so far,
//! and a new unknown caller begins one level up.

use rustc_hash::FxHashSet;

use super::frame::Level;
use crate::analysis::totals::{
    aggregator::{Aggregator, Times},
    functions::FunctionId,
    tree::NodeId,
};

/// Bounds the depth that adoptions add to the tree.
const MAX_ADOPTIONS: u32 = 200;

pub(super) struct UnknownCaller {
    pub(super) root: NodeId,
    pub(super) start_ns: u64,
    pub(super) off_cpu_at_start_ns: u64,
    pub(super) in_children: Times,
    /// Whether it starts with the trace, not with a loss.
    pub(super) is_first: bool,
    /// Its place among all unknown callers, which is the same in every pass.
    number: u64,
    adoptions: u32,
    /// Until it has had this many, its calls are inside the function in focus.
    focus_adoptions: u32,
    /// The lowest level of its calls, and the highest position at that level.
    outermost: Option<(Level, u64)>,
    /// The functions called inside it that never recurse, and so cannot be it.
    pub(super) ruled_out: FxHashSet<FunctionId>,
}

impl UnknownCaller {
    pub(super) fn new(
        start_ns: u64,
        off_cpu_ns: u64,
        is_first: bool,
        aggregator: &mut Aggregator,
    ) -> Self {
        aggregator.unknown_callers += 1;
        Self {
            root: aggregator.tree.new_root(),
            start_ns,
            off_cpu_at_start_ns: off_cpu_ns,
            in_children: Times::default(),
            is_first,
            number: aggregator.unknown_callers,
            adoptions: 0,
            focus_adoptions: aggregator
                .first_pass
                .focus_adoptions
                .get(&aggregator.unknown_callers)
                .copied()
                .unwrap_or(0),
            outermost: None,
            ruled_out: FxHashSet::default(),
        }
    }

    #[inline]
    pub(super) fn saw(&mut self, level: Level, position: u64) {
        if self.outermost.is_none_or(|(lowest, highest)| {
            level < lowest || (level == lowest && position > highest)
        }) {
            self.outermost = Some((level, position));
        }
    }

    /// Whether all of its calls can have been inside a call at this level and position.
    pub(super) fn fits_inside(&self, level: Level, position: u64) -> bool {
        let fits = self.outermost.is_none_or(|(lowest, highest)| {
            let is_above = position == 0 || position > highest;
            level < lowest || (level == lowest && level != Level::Syscall && is_above)
        });
        fits && level <= Level::Kernel && self.adoptions < MAX_ADOPTIONS
    }

    pub(super) fn is_in_focus(&self) -> bool {
        self.adoptions < self.focus_adoptions
    }

    /// Tells the next pass that the function in focus is about to adopt it.
    pub(super) fn note_focus(&self, aggregator: &mut Aggregator) {
        aggregator.focus_adoptions.insert(self.number, self.adoptions + 1);
    }

    /// Starts again one level up, with the adopting call as its only call.
    pub(super) fn step_out(&mut self, root: NodeId, adopter: Times) {
        self.root = root;
        self.in_children = adopter;

        self.adoptions += 1;
    }
}
