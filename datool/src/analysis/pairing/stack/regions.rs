//! Pairs the markers that begin and end a region.
//!
//! A region gets a frame, as a call does. But its markers can stand anywhere in the code, and an early
//! return easily skips the end. So a region's own position never proves that it was left. It is given
//! up when it begins again, or when the call around it is gone.
//!
//! Calls and regions must nest. Where they do not, the call is kept and the region is incomplete.

use super::{
    Stack,
    frame::{Frame, Level},
};
use crate::{
    analysis::totals::{aggregator::Aggregator, functions::SiteFacts, tree::MAX_TREE_DEPTH},
    event::{Call, Step},
};

impl Stack {
    /// Takes the hit of a marker: the beginning or the end of a region, or an event.
    #[inline(never)]
    pub(in crate::analysis) fn mark_region(
        &mut self,
        marker: &Call,
        site: SiteFacts,
        time_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        // An odd position keeps a region apart from a function that has no frame of its own.
        let call = Call { position: marker.position.wrapping_sub(1), ..*marker };
        if call.step == Step::Enter {
            self.enter(&call, site, time_ns, aggregator);
            return;
        }
        let Some(index) = self.find_open_region(&call) else {
            self.leave(&call, site, time_ns, aggregator);
            return;
        };
        let is_running_call =
            |frame: &Frame| !frame.is_region && !frame.is_left_by(Level::User, marker.position);
        if self.frames[index + 1..].iter().any(is_running_call) {
            // The region ends inside a call that began inside it.
            self.frames[index].has_ended = true;
        } else {
            let exit = Call { position: self.frames[index].position, ..call };
            self.leave(&exit, site, time_ns, aggregator);
        }
    }

    /// The index of the region that this end belongs to. In recursion the position tells which one
    /// that is, even if deeper ones never ended. Failing that, it is the innermost.
    fn find_open_region(&self, end: &Call) -> Option<usize> {
        let candidates = || {
            let innermost_first = self.frames.iter().enumerate().rev().take(MAX_TREE_DEPTH);
            innermost_first.filter(|(_, frame)| frame.site == end.site && !frame.has_ended)
        };
        let at_same_position = candidates().find(|(_, frame)| frame.position == end.position);
        let (index, _) = at_same_position.or_else(|| candidates().next())?;
        Some(index)
    }

    /// Gives up the frames that an entry proves to be gone, when a region is on top. The regions on top
    /// must not hide that the call around them is gone, or that one of them begins again.
    #[cold]
    pub(super) fn give_up_regions(
        &mut self,
        level: Level,
        call: &Call,
        aggregator: &mut Aggregator,
    ) {
        let is_gone = |frame: &Frame| {
            frame.has_ended
                || frame.is_left_by(level, call.position)
                || frame.is_replaced_by(level, call)
        };
        loop {
            let innermost_first = || self.frames.iter().rev();
            let regions_on_top =
                innermost_first().take(MAX_TREE_DEPTH).take_while(|frame| frame.is_region).count();
            let mut regions_and_their_call = innermost_first().take(regions_on_top + 1);
            let Some(frames_inside) = regions_and_their_call.position(is_gone) else { return };
            for _ in 0..=frames_inside {
                self.give_up_top(aggregator);
            }
        }
    }
}
