//! Takes frames off the stack, and hands their calls to the aggregator, complete or not.
//!
//! A frame ends at the moment when the stack was last seen. To end one now, call [`Stack::advance`]
//! first. A frame that is given up before that keeps only the time for which it is known to have lasted.

use super::{Stack, frame::Frame};
use crate::analysis::{
    Outcome, Reason, Wait,
    totals::aggregator::{Aggregator, Ended, Times},
};

impl Stack {
    /// Ends the top frame as incomplete, because an event has shown that it is gone.
    #[cold]
    pub(super) fn give_up_top(&mut self, aggregator: &mut Aggregator) {
        if let Some(reason) = self.frames.last().map(Frame::vanishing_reason) {
            self.pop(Outcome::Incomplete(reason), aggregator);
        }
    }

    /// Ends the top frame, and returns the time that it takes out of its caller's.
    #[inline(never)]
    pub(super) fn pop(&mut self, outcome: Outcome, aggregator: &mut Aggregator) -> Times {
        self.pop_as::<false, true>(outcome, aggregator)
    }

    /// A faster [`Self::pop`] for a plain analysis that wants intervals.
    #[inline(never)]
    pub(super) fn pop_plain_with_interval(
        &mut self,
        outcome: Outcome,
        aggregator: &mut Aggregator,
    ) {
        self.pop_as::<true, true>(outcome, aggregator);
    }

    /// Ends the top frame. The two constants let the compiler leave work out, as they do in
    /// [`Aggregator::record`]: `PLAIN` promises a plain analysis and a call that fits the tree, and
    /// without `INTERVALS` no interval is yielded.
    #[inline(always)]
    pub(super) fn pop_as<const PLAIN: bool, const INTERVALS: bool>(
        &mut self,
        outcome: Outcome,
        aggregator: &mut Aggregator,
    ) -> Times {
        let Some(frame) = self.frames.pop() else { return Times::default() };
        let depth = self.frames.len();
        let detail = self.details.last().filter(|(height, _)| *height > depth);
        let call = Ended {
            unknown_ns: detail.map_or(0, |(_, detail)| detail.waits.ns(Wait::Unknown)),
            stack: self.id,
            depth,
            was_entered: frame.was_entered,
            function: frame.function,
            node: frame.node,
            start_ns: frame.start_ns,
            spent: Times {
                total_ns: self.seen.time_ns - frame.start_ns,
                off_cpu_ns: self.seen.off_cpu_ns - frame.off_cpu_at_start_ns,
                cost_ns: frame.cost_ns[0].into(),
                cost_around_ns: frame.cost_ns[1].into(),
            },
            in_children: frame.in_children,
            outcome,
            selected: frame.selected,
        };
        if detail.is_some() {
            // A call that is dropped leaves its detail to its caller.
            let is_kept = PLAIN || !aggregator.drops(&call);
            self.record_detail(is_kept.then_some(frame.node), aggregator);
        }
        let values = if INTERVALS {
            self.values.pop_if(|(height, _)| *height > depth).map(|(_, values)| values)
        } else {
            None
        };
        let spent = aggregator.record::<PLAIN, INTERVALS>(&call, values);
        match (self.frames.last_mut(), &mut self.unknown_caller) {
            (Some(caller), _) => caller.in_children.add(spent),
            (None, Some(unknown_caller)) => unknown_caller.in_children.add(spent),
            (None, None) => {}
        }
        spent
    }

    /// Ends every open call as incomplete, and leaves the stack known to be empty.
    pub(in crate::analysis) fn close(
        &mut self,
        reason: Reason,
        time_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        self.advance(time_ns, aggregator);
        if let Some(outermost) = self.frames.first()
            && matches!(reason, Reason::StillRunning | Reason::ThreadExited)
        {
            aggregator.close_window(self.id.thread, outermost.start_ns);
        }
        while let Some(top) = self.frames.last() {
            // The return of a call that is too deep was never going to come, whatever happened since.
            let is_too_deep = top.vanishing_reason() == Reason::TooDeep;
            let own_reason = if is_too_deep { Reason::TooDeep } else { reason };
            self.pop(Outcome::Incomplete(own_reason), aggregator);
        }
        self.record_detail(Some(self.root), aggregator);
        if let Some(unknown_caller) = self.unknown_caller.take() {
            aggregator.tree.merge(unknown_caller.root, self.root);
        }
    }
}
