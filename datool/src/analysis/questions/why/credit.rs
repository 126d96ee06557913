//! Keeps the search within its budget, on average.
//!
//! Time earns credit and probes spend it, and when it is used up they pause. So a function that is too hot
//! to probe all the time is probed for a part of it. The stacks of waits have a fixed share of the budget,
//! and when they exceed that and their own savings, only longer waits get one.

use super::Case;

/// The rest of the budget is for what the estimate leaves out, such as cold caches.
const USED_PART: f64 = 0.7;
/// Of that: the most for the stacks of waits, and the least for the probes.
const STACKS_PART: f64 = 0.6;
const PROBES_PART: f64 = 0.2;
/// The probes may run ahead of their credit by what this much time earns. They can save half as much, and
/// no more: one request may have to pay for it all.
const ADVANCE_NS: f64 = 400e6;
/// The least wait never comes down again, so a short burst must not raise it. A round of probes brings one.
const STACKS_SAVINGS_NS: f64 = 3e9;
const STACKS_WINDOW_NS: u64 = 200_000_000;
/// However little the stream has advanced in a window, a few stacks are no flood.
const LEAST_STREAM_NS: u64 = STACKS_WINDOW_NS / 10;

/// The start of a window in which the stacks' cost is measured.
#[derive(Clone, Copy, Default)]
struct Window {
    elapsed_ns: u64,
    /// How far the stream had come, and what the stacks had cost by then.
    stream_ns: u64,
    cost_ns: u64,
    min_wait_ns: Option<u64>,
}

#[derive(Default)]
pub(super) struct Credit {
    pub(super) is_paused: bool,
    pub(super) is_overdrawn: bool,
    lapsed_ns: f64,
    window: Window,
    /// What the stacks have left of their share, since the least wait last changed.
    stacks_credit_ns: f64,
}

/// The part of the time that may be spent.
fn rate(case: Case<'_>) -> f64 {
    case.log.start.budget_percent / 100.0 * USED_PART
}

impl Credit {
    /// Says whether a pause begins.
    pub(super) fn update(&mut self, case: Case<'_>) -> bool {
        let (overhead, earned_ns) = (&case.evidence.overhead, case.elapsed_ns as f64 * rate(case));
        let probes_ns = overhead.on_user_functions_ns() as f64;
        let rest_ns = (overhead.spent_ns() as f64 - probes_ns).min(earned_ns * (1.0 - PROBES_PART));
        let credit_ns = earned_ns - rest_ns - probes_ns - self.lapsed_ns;
        let (advance_ns, was_paused) = (rate(case) * ADVANCE_NS, self.is_paused);
        self.lapsed_ns += (credit_ns - advance_ns / 2.0).max(0.0);
        self.is_overdrawn = credit_ns < -advance_ns;
        // The given function cannot do without the probes that follow its tail calls. If those have stalled
        // one request, they would stall the next of its kind too.
        self.is_paused = self.is_overdrawn
            || (was_paused && credit_ns < advance_ns / 2.0)
            || case.has_hot_tail_call();
        self.is_paused && !was_paused
    }

    /// Whether the stacks of waits have used up their credit in a window that has just ended. A flood of them
    /// holds the stream up, so their cost is set against the stream's own time.
    pub(super) fn are_stacks_dear(&mut self, case: Case<'_>) -> bool {
        let start = self.window;
        let now = Window {
            elapsed_ns: case.elapsed_ns,
            stream_ns: case.settled_ns.saturating_sub(case.begin_ns),
            cost_ns: case.evidence.overhead.on_wait_stacks_ns(),
            min_wait_ns: case.sampling.waits.map(|waits| waits.min_ns),
        };
        // What the stacks cost under the previous least wait says nothing about this one.
        if now.min_wait_ns != start.min_wait_ns {
            (self.window, self.stacks_credit_ns) = (now, 0.0);
            return false;
        }
        if now.elapsed_ns - start.elapsed_ns < STACKS_WINDOW_NS {
            return false;
        }
        self.window = now;
        let stream_ns = now.stream_ns.saturating_sub(start.stream_ns).max(LEAST_STREAM_NS) as f64;
        let (share, cost_ns) =
            (rate(case) * STACKS_PART, now.cost_ns.saturating_sub(start.cost_ns));
        let credit_ns = self.stacks_credit_ns + stream_ns * share - cost_ns as f64;
        self.stacks_credit_ns = credit_ns.min(STACKS_SAVINGS_NS * share).max(0.0);
        credit_ns < 0.0
    }
}
