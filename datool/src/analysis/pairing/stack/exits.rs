//! Takes the exit of a call, which is a return or a tail jump, and finds the frame that it belongs to.
//!
//! The frames inside that one have missed their own exits, and are given up. An exit that has no frame
//! is left to `unknown_caller`.

use super::{Stack, frame::Level};
use crate::{
    analysis::{
        Outcome,
        totals::{aggregator::Aggregator, functions::SiteFacts, tree::MAX_TREE_DEPTH},
    },
    event::{Call, Role, Step},
};

/// How far from the top of the stack an exit looks for its frame.
const MAX_SEARCHED_FRAMES: usize = MAX_TREE_DEPTH * 100;

impl Stack {
    /// Takes a return or a jump.
    #[inline(always)]
    pub(in crate::analysis) fn leave(
        &mut self,
        call: &Call,
        site: SiteFacts,
        time_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        let level = Level::of(site, call);
        let own_index = self.find_frame(level, call);
        while let Some(top) = self.frames.last() {
            let is_gone = match own_index {
                Some(index) => self.frames.len() > index + 1,
                None => top.is_left_by(level, call.position),
            };
            if !is_gone {
                break;
            }
            self.give_up_top(aggregator);
        }
        self.advance(time_ns, aggregator);

        match own_index {
            Some(index) if call.step == Step::Continue => self.frames[index].continuing = true,
            Some(index) => self.complete_top(index, call, aggregator),
            // A split-off part has no frame of its own inside its function, which now goes on.
            None if site.role == Role::Part && call.step != Step::Continue => {
                if let Some(top) = self.frames.last_mut()
                    && top.function == site.function
                {
                    top.is_part = false;
                }
            }
            // Helpers, parts and shared code also run for callers that have no frame here, and a
            // call that continues will come by again.
            None if site.role != Role::Function || call.shared || call.step == Step::Continue => {}
            None => self.record_exit_without_entry(call, site, aggregator),
        }
    }

    /// Ends the top frame, which is at `index`, and the frames that reached it by tail calls.
    #[inline(always)]
    fn complete_top(&mut self, index: usize, exit: &Call, aggregator: &mut Aggregator) {
        let outcome = match exit.step {
            Step::Return => Outcome::Returned(exit.value),
            _ => Outcome::Jumped,
        };
        let chained = self.frames[index].chained;
        let is_plain = aggregator.is_plain && index < MAX_TREE_DEPTH;
        if is_plain && aggregator.intervals.is_none() {
            self.pop_as::<true, false>(outcome, aggregator);
        } else {
            self.take_values_at_exit(aggregator);
            if is_plain {
                self.pop_plain_with_interval(outcome, aggregator);
            } else {
                self.pop(outcome, aggregator);
            }
        }
        for _ in 0..chained {
            self.pop(outcome, aggregator);
        }
    }

    /// Gives the top frame the values of its exit, if more of them are known than at its entry. A
    /// system call's strings are read again at its exit, by when the kernel has paged them in.
    #[inline(always)]
    fn take_values_at_exit(&mut self, aggregator: &mut Aggregator) {
        if let Some(at_exit) = aggregator.values.take()
            && let Some((height, values)) = self.values.last_mut()
            && *height == self.frames.len()
            && at_exit.count_known() > values.count_known()
        {
            *values = at_exit;
        }
    }

    /// The index of the frame that this exit belongs to. Nearly always, that is the top frame.
    #[inline(always)]
    fn find_frame(&self, level: Level, call: &Call) -> Option<usize> {
        if self.frames.last().is_some_and(|top| top.is_ended_by(level, call)) {
            return Some(self.frames.len() - 1);
        }
        self.find_frame_below_top(level, call)
    }

    /// Searches outwards, and stops at the first frame of a lower level than the exit's.
    #[cold]
    fn find_frame_below_top(&self, level: Level, call: &Call) -> Option<usize> {
        let mut candidates = self.frames.iter().enumerate().rev().take(MAX_SEARCHED_FRAMES);
        let (index, frame) =
            candidates.find(|(_, frame)| frame.level < level || frame.is_ended_by(level, call))?;
        (frame.level == level).then_some(index)
    }
}
