//! Regions pair like calls, but their markers stand anywhere, and an end is easily skipped.

use super::{
    MAX_TREE_DEPTH, Stack,
    frame::{Frame, Level},
};
use crate::{
    analysis::totals::{aggregator::Aggregator, functions::SiteFacts},
    event::{Call, Step},
};

impl Stack {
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
            return self.enter(&call, site, time_ns, aggregator);
        }
        // In recursion the position tells which one ends, even if deeper ones never did.
        let open = || {
            let innermost = self.frames.iter().enumerate().rev().take(MAX_TREE_DEPTH);
            innermost.filter(|(_, frame)| frame.site == call.site && !frame.has_ended)
        };
        let Some((own, _)) =
            open().find(|(_, frame)| frame.position == call.position).or_else(|| open().next())
        else {
            return self.leave(&call, site, time_ns, aggregator);
        };
        let is_running =
            |frame: &Frame| !frame.is_region && !frame.is_left_by(Level::User, marker.position);
        if self.frames[own + 1..].iter().any(is_running) {
            // It ends inside a call that began inside it. The call is kept, and the region is not.
            self.frames[own].has_ended = true;
        } else {
            self.leave(
                &Call { position: self.frames[own].position, ..call },
                site,
                time_ns,
                aggregator,
            );
        }
    }

    /// Regions on top must not hide that the call around them is gone, or that one begins again.
    #[cold]
    pub(super) fn give_up_regions(
        &mut self,
        level: Level,
        call: &Call,
        aggregator: &mut Aggregator,
    ) {
        loop {
            let below = self
                .frames
                .iter()
                .rev()
                .take(MAX_TREE_DEPTH)
                .take_while(|frame| frame.is_region)
                .count();
            let is_gone = |frame: &Frame| {
                frame.has_ended
                    || frame.is_left_by(level, call.position)
                    || frame.is_replaced_by(level, call)
            };
            let Some(gone) = self.frames.iter().rev().take(below + 1).position(is_gone) else {
                return;
            };
            for _ in 0..=gone {
                self.give_up_top(aggregator);
            }
        }
    }
}
