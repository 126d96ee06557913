//! Pauses the probes on user functions, so that a trace keeps its budget on average.
//!
//! Time adds to an allowance, and probes use it up. When it is gone they pause, until it has recovered. So a
//! function that is too hot to probe all the time is probed for a part of it.

use super::CostMeter;

/// However much the sources cost that cannot pause, the probes get this part of the allowance.
const LEAST_PART_FOR_PROBES: f64 = 0.2;
/// The probes may run ahead by what this much time allows. They can save up half as much, and no more,
/// because a single request may have to pay for all that was saved.
const ADVANCE_NS: f64 = 400e6;

pub(super) struct Pausing {
    /// The part of the time that may be spent.
    share: f64,
    /// The allowance that went unused, and could not be saved.
    lapsed_ns: f64,
    is_paused: bool,
    is_in_debt: bool,
}

impl Pausing {
    pub(super) fn new(share: f64) -> Self {
        Self { share, lapsed_ns: 0.0, is_paused: false, is_in_debt: false }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(super) fn is_in_debt(&self) -> bool {
        self.is_in_debt
    }

    pub(super) fn update(&mut self, meter: &CostMeter, elapsed_ns: u64) {
        let allowed_ns = elapsed_ns as f64 * self.share;
        let probes_ns = meter.user_functions.spent_ns() as f64;
        let most_for_others_ns = allowed_ns * (1.0 - LEAST_PART_FOR_PROBES);
        let others_ns = (meter.whole.spent_ns() as f64 - probes_ns).min(most_for_others_ns);
        let left_ns = allowed_ns - others_ns - probes_ns - self.lapsed_ns;

        let advance_ns = self.share * ADVANCE_NS;
        let most_saved_ns = advance_ns / 2.0;
        self.lapsed_ns += (left_ns - most_saved_ns).max(0.0);
        self.is_in_debt = left_ns < -advance_ns;
        self.is_paused = self.is_in_debt || (self.is_paused && left_ns < most_saved_ns);
    }
}
