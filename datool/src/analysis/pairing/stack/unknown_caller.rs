//! Deals with calls whose entries were not seen, and with the calls that lie inside them.
//!
//! When a trace begins, or resumes after a loss, the thread is already somewhere. Its top-level
//! calls collect under a root of their own, which stands for that unknown caller. If a return without
//! an entry turns up higher on the stack, it was the caller's: that call *adopts* all the calls so far,
//! and a new unknown caller begins one level up.
//!
//! A return that cannot have been the caller's adopts nothing. Either way, its call is incomplete.

use rustc_hash::FxHashSet;

use super::{Stack, frame::Level};
use crate::{
    analysis::{
        Outcome, Reason,
        totals::{
            aggregator::{Aggregator, Times},
            functions::{FunctionId, SiteFacts},
            tree::{Label, NodeId},
        },
    },
    event::Call,
};

/// Bounds the depth that adoptions add to the tree.
const MAX_ADOPTIONS: u32 = 200;

/// Stands for the call that a thread was already in when the trace began, or after a loss.
pub(super) struct UnknownCaller {
    /// The tree node under which its callees collect.
    pub(super) root: NodeId,
    start_ns: u64,
    off_cpu_at_start_ns: u64,
    /// The time spent in its callees that have ended.
    pub(super) in_children: Times,
    /// True if it dates from the start of the trace, and false if from a loss.
    is_first: bool,
    /// A serial number among all unknown callers, which is the same in every pass.
    number: u64,
    /// How many adoptions there have been.
    adoptions: u32,
    /// How many adoptions it takes to get out of the function that `--under` names, as the first pass
    /// found. Until then, all calls are inside that function.
    focus_adoptions: u32,
    /// The lowest level among its callees, and the highest position at that level.
    outermost: Option<(Level, u64)>,
    /// The functions called inside it that never recurse, and so cannot be the caller.
    pub(super) ruled_out: FxHashSet<FunctionId>,
}

impl UnknownCaller {
    fn new(start_ns: u64, off_cpu_ns: u64, is_first: bool, aggregator: &mut Aggregator) -> Self {
        aggregator.unknown_callers += 1;
        let number = aggregator.unknown_callers;
        let focus_adoptions = aggregator.first_pass.focus_adoptions.get(&number).copied();
        Self {
            root: aggregator.tree.new_root(),
            start_ns,
            off_cpu_at_start_ns: off_cpu_ns,
            in_children: Times::default(),
            is_first,
            number,
            adoptions: 0,
            focus_adoptions: focus_adoptions.unwrap_or(0),
            outermost: None,
            ruled_out: FxHashSet::default(),
        }
    }

    /// Notes where a top-level call stood, since the caller must lie further out.
    #[inline]
    pub(super) fn note_callee(&mut self, level: Level, position: u64) {
        let is_outermost = self.outermost.is_none_or(|(lowest, highest)| {
            level < lowest || (level == lowest && position > highest)
        });
        if is_outermost {
            self.outermost = Some((level, position));
        }
    }

    /// Whether a call at this level and position can have held all the callees so far. An interrupt
    /// adopts nothing, and one system call never holds another.
    fn fits_inside(&self, level: Level, position: u64) -> bool {
        let fits = self.outermost.is_none_or(|(lowest, highest)| {
            let is_above = position == 0 || position > highest;
            level < lowest || (level == lowest && level != Level::Syscall && is_above)
        });
        fits && level <= Level::Kernel && self.adoptions < MAX_ADOPTIONS
    }

    /// Whether the first pass has shown that the thread is inside the function that `--under` names.
    pub(super) fn is_in_focus(&self) -> bool {
        self.adoptions < self.focus_adoptions
    }

    /// Records for the next pass that the coming adoption is by the function that `--under` names.
    fn note_focus(&self, aggregator: &mut Aggregator) {
        aggregator.focus_adoptions.insert(self.number, self.adoptions + 1);
    }

    /// Starts again one level up, with the adopting call as the only callee.
    fn step_out(&mut self, root: NodeId, adopter: Times) {
        self.root = root;
        self.in_children = adopter;
        self.adoptions += 1;
    }
}

impl Stack {
    /// Admits that the stack may hold calls whose entries were not seen. `is_first` is true when the
    /// thread is first traced, and false after a loss.
    pub(in crate::analysis) fn begin_unknown(
        &mut self,
        time_ns: u64,
        is_first: bool,
        aggregator: &mut Aggregator,
    ) {
        self.advance(time_ns, aggregator);
        self.unknown_caller =
            Some(UnknownCaller::new(self.seen.time_ns, self.seen.off_cpu_ns, is_first, aggregator));
    }

    /// Records an exit that has no entry as an incomplete call. If that call can have been the unknown
    /// caller, it adopts the calls so far.
    #[cold]
    pub(super) fn record_exit_without_entry(
        &mut self,
        call: &Call,
        site: SiteFacts,
        aggregator: &mut Aggregator,
    ) {
        let is_after_loss = self.unknown_caller.as_ref().is_some_and(|caller| !caller.is_first);
        let reason = if is_after_loss { Reason::EventsLost } else { Reason::EntryNotSeen };
        let adopted = self.unknown_caller.take_if(|caller| {
            self.frames.is_empty()
                && !caller.ruled_out.contains(&site.function)
                && caller.fits_inside(Level::of(site, call), call.position)
        });
        if let Some(unknown_caller) = adopted {
            self.adopt(unknown_caller, call, site, reason, aggregator);
        } else {
            self.push(call, site, 0, aggregator);
            self.pop(Outcome::Incomplete(reason), aggregator);
        }
    }

    /// Ends the unknown caller as a call of this site, and goes on with a new one around it.
    fn adopt(
        &mut self,
        mut unknown_caller: UnknownCaller,
        call: &Call,
        site: SiteFacts,
        reason: Reason,
        aggregator: &mut Aggregator,
    ) {
        if unknown_caller.is_first {
            aggregator.open_window(self.id.thread, self.seen.time_ns);
        }
        if aggregator.functions.totals[site.function as usize].is_focus {
            unknown_caller.note_focus(aggregator);
        }

        // Make the frame that the entry would have pushed, as far back as we have looked, and end it.
        self.push_frame(unknown_caller.root, call, site, 0, aggregator);
        let frame = &mut self.frames[0];
        frame.start_ns = unknown_caller.start_ns;
        frame.off_cpu_at_start_ns = unknown_caller.off_cpu_at_start_ns;
        frame.in_children = unknown_caller.in_children;
        frame.was_entered = false;
        frame.selected |= unknown_caller.is_in_focus();
        // What seemed to happen outside all frames happened in this one.
        for (height, _) in &mut self.details {
            *height = 1;
        }
        let spent = self.pop(Outcome::Incomplete(reason), aggregator);

        // The old root becomes the node of this call, under a new root.
        let root = aggregator.tree.new_root();
        let label = Label { function: site.function, context: call.context };
        aggregator.tree.attach(root, label, unknown_caller.root);
        unknown_caller.step_out(root, spent);
        if site.never_recurses {
            unknown_caller.ruled_out.insert(site.function);
        }
        unknown_caller.note_callee(Level::of(site, call), call.position);
        self.unknown_caller = Some(unknown_caller);
    }
}
