//! Takes the entry of a call: gives up the frames that it proves to be gone, and pushes a new one.
//!
//! Not every entry is a new call. A function may jump back to its own start, or into a part that the
//! compiler has split off it, and a helper is probed only to follow other functions. Such entries get
//! no frame.
//!
//! A tail call does get a frame, on top of the one that jumped. The two are *chained*: one return ends
//! both.

use super::{
    Stack,
    frame::{Frame, Level},
    unknown_caller::UnknownCaller,
};
use crate::{
    analysis::{
        Interval, Outcome, Reason, add_saturating,
        totals::{
            aggregator::{Aggregator, Times},
            functions::SiteFacts,
            tree::{Label, MAX_TREE_DEPTH, NodeId},
        },
    },
    event::{Call, FunctionKind, Role},
};

/// The longest chain of tail calls that keeps all its frames. Functions that tail-call each other in a
/// loop would otherwise pile up frames for ever.
const MAX_CHAINED: u8 = 64;

impl Stack {
    /// Takes the entry of a call.
    #[inline(always)]
    pub(in crate::analysis) fn enter(
        &mut self,
        call: &Call,
        site: SiteFacts,
        time_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        let level = Level::of(site, call);
        if site.never_recurses {
            self.give_up_earlier_call(level, call, aggregator);
        }
        self.give_up_frames_left_by_entry(level, call, aggregator);
        self.advance(time_ns, aggregator);

        let mut chained = 0;
        if let Some(top) = self.frames.last_mut() {
            let enters_own_part =
                site.role == Role::Part && top.function == site.function && !top.is_part;
            top.is_part |= enters_own_part;
            let is_tail_call = top.continuing && top.is_at(level, call.position);
            top.continuing &= !is_tail_call;
            let is_loop = is_tail_call && top.site == call.site;
            let is_helper = site.role == Role::Helper;
            if is_loop || enters_own_part || is_helper {
                if is_tail_call {
                    top.site = call.site;
                }
                // The entry gets no frame, but its probes have slowed the call on top.
                let cost_ns = site.cost_ns.map(u64::from).iter().sum();
                add_saturating(&mut top.in_children.cost_around_ns, cost_ns);
                aggregator.stray_helper_calls += u64::from(is_helper && !is_tail_call);
                return;
            }
            if is_tail_call {
                chained = top.chained + 1;
            }
        }
        if chained > MAX_CHAINED {
            // The new call takes the place of the last one in the chain.
            chained -= 1;
            self.pop(Outcome::Jumped, aggregator);
        }
        if site.role != Role::Helper {
            self.push(call, site, chained, aggregator);
            if site.is_entry_only {
                self.pop(entry_only_outcome(site), aggregator);
            }
        }
    }

    /// Gives up the open call of a function that never recurses, and all calls inside it. Without
    /// positions, only a second entry shows that the first call's return was lost.
    #[cold]
    fn give_up_earlier_call(&mut self, level: Level, call: &Call, aggregator: &mut Aggregator) {
        let is_same_site = |frame: &Frame| frame.site == call.site && frame.level == level;
        let Some(earlier) = self.frames.iter().rposition(is_same_site) else { return };
        while self.frames.len() > earlier {
            self.pop(Outcome::Incomplete(Reason::ReturnMissed), aggregator);
        }
    }

    /// Gives up the frames that cannot be callers of this entry.
    #[inline(always)]
    fn give_up_frames_left_by_entry(
        &mut self,
        level: Level,
        call: &Call,
        aggregator: &mut Aggregator,
    ) {
        while let Some(top) = self.frames.last() {
            if top.is_region {
                self.give_up_regions(level, call, aggregator);
                break;
            }
            if !top.is_left_by(level, call.position) && !top.is_replaced_by(level, call) {
                break;
            }
            self.give_up_top(aggregator);
        }
    }

    /// Opens a call: finds its node in the call tree, pushes its frame and yields its entry.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        call: &Call,
        site: SiteFacts,
        chained: u8,
        aggregator: &mut Aggregator,
    ) {
        let level = Level::of(site, call);
        // Calls that are too deep for the tree all hang from its deepest frame.
        let caller = self.frames.get(MAX_TREE_DEPTH - 1).or(self.frames.last());
        let parent = match (caller, &mut self.unknown_caller) {
            (Some(caller), _) => caller.node,
            (None, Some(unknown_caller)) => {
                unknown_caller.note_callee(level, call.position);
                unknown_caller.root
            }
            (None, None) => self.root,
        };
        if site.never_recurses
            && let Some(unknown_caller) = &mut self.unknown_caller
        {
            unknown_caller.ruled_out.insert(site.function);
        }
        let label = Label { function: site.function, context: call.context };
        let node = aggregator.tree.child(parent, label);
        if call.goroutine != 0 && level == Level::User {
            aggregator.tree.totals(node).is_go = true;
        }

        self.push_frame(node, call, site, chained, aggregator);
        if let Some(intervals) = &mut aggregator.intervals
            && let Some(frame) = self.frames.last()
            && frame.selected
        {
            let height = self.frames.len();
            Interval::append(intervals, || Interval::Entry(frame.entry(self.id, height - 1)));
            if let Some(values) = aggregator.values.take() {
                self.values.push((height, values));
            }
        }
    }

    /// Pushes the frame of a call whose node is known. The call starts when the stack was last seen.
    #[inline(always)]
    pub(super) fn push_frame(
        &mut self,
        node: NodeId,
        call: &Call,
        site: SiteFacts,
        chained: u8,
        aggregator: &Aggregator,
    ) {
        let caller = self.frames.last();
        let outer_trampolines = caller.map_or(0, |caller| caller.trampolines);
        let selected = !aggregator.has_focus
            || caller.is_some_and(|caller| caller.selected)
            || self.unknown_caller.as_ref().is_some_and(UnknownCaller::is_in_focus)
            || aggregator.functions.totals[site.function as usize].is_focus;
        self.frames.push(Frame {
            function: site.function,
            site: call.site,
            node,
            level: Level::of(site, call),
            position: call.position,
            start_ns: self.seen.time_ns,
            off_cpu_at_start_ns: self.seen.off_cpu_ns,
            in_children: Times::default(),
            cost_ns: site.cost_ns,
            trampolines: outer_trampolines + u32::from(site.has_trampoline),
            chained,
            continuing: false,
            has_trampoline: site.has_trampoline,
            unseen_tail_calls: site.unseen_tail_calls,
            is_part: site.role == Role::Part,
            is_region: site.kind == FunctionKind::Region,
            has_ended: false,
            was_entered: true,
            selected,
        });
    }
}

/// How a call ends if nothing watches its return. An event has no duration, so its hit is all of it.
#[inline(always)]
fn entry_only_outcome(site: SiteFacts) -> Outcome {
    if site.kind == FunctionKind::Event {
        Outcome::Returned(0)
    } else {
        Outcome::Incomplete(Reason::NoReturnProbe)
    }
}
