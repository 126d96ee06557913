//! Takes the stacks of fewer waits, when those cost more than their share of the budget.
//!
//! Each step halves the rate at which short waits are sampled, or doubles the length from which a wait is
//! long. Every stack keeps a known weight, so the estimates get coarser but not biased.

use super::{CostMeter, Moment};
use crate::event::WaitSource;

/// The stacks of waits may take this part of the budget.
const PART_FOR_STACKS: f64 = 0.6;
/// No step is ever taken back, so a short burst must not cause one. The stacks can save up for this long.
const SAVINGS_NS: f64 = 3e9;
const WINDOW_NS: u64 = 200_000_000;
/// However little the stream has advanced in a window, a few stacks are no flood.
const LEAST_STREAM_NS: u64 = WINDOW_NS / 10;

pub(super) struct Thinning {
    /// The part of the time that the stacks may take.
    share: f64,
    may_raise_min_wait: bool,
    /// When the present window began, and what the stacks had cost by then.
    window_start: Moment,
    cost_at_start_ns: u64,
    savings_ns: f64,
}

impl Thinning {
    /// `budget_share` is the part of the time that the whole trace may cost.
    pub(super) fn new(budget_share: f64, may_raise_min_wait: bool) -> Self {
        Self {
            share: budget_share * PART_FOR_STACKS,
            may_raise_min_wait,
            window_start: Moment::default(),
            cost_at_start_ns: 0,
            savings_ns: 0.0,
        }
    }

    /// Returns a thinner rule, if the stacks have overspent in a window that has just ended.
    pub(super) fn judge(&mut self, meter: &CostMeter, now: Moment) -> Option<WaitSource> {
        if now.elapsed_ns.saturating_sub(self.window_start.elapsed_ns) < WINDOW_NS {
            return None;
        }
        // Only what a step can save counts.
        let cost_so_far_ns = if self.may_raise_min_wait {
            meter.all_wait_stacks.spent_ns()
        } else {
            meter.short_wait_stacks.spent_ns()
        };
        let cost_ns = cost_so_far_ns.saturating_sub(self.cost_at_start_ns);
        // A flood of stacks holds the stream up, so their cost is set against the stream's own time.
        let stream_ns = now.settled_ns.saturating_sub(self.window_start.settled_ns);
        self.window_start = now;
        self.cost_at_start_ns = cost_so_far_ns;

        let allowed_ns = stream_ns.max(LEAST_STREAM_NS) as f64 * self.share;
        let left_ns = self.savings_ns + allowed_ns - cost_ns as f64;
        self.savings_ns = left_ns.clamp(0.0, SAVINGS_NS * self.share);
        meter.waits.filter(|_| left_ns < 0.0).map(|waits| self.thinner(waits))
    }

    /// The period only ever doubles. So each new tick is one of the old ones, and the analysis finds a
    /// stack for it even just before the kernel side has changed over.
    fn thinner(&self, mut waits: WaitSource) -> WaitSource {
        if self.may_raise_min_wait {
            waits.min_ns = waits.min_ns.saturating_mul(2);
        }
        if !self.may_raise_min_wait || waits.min_ns > waits.period_ns {
            waits.period_ns = waits.period_ns.saturating_mul(2);
        }
        waits
    }
}
