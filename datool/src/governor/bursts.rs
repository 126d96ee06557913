//! Chooses the level of a trace of requests, so that it keeps its budget on average.
//!
//! Time adds to a balance, and all that the trace costs is taken from it. The full level lasts for as long as the
//! balance allows, which on a quiet server is for ever. On a busy one that makes *bursts*, between which requests are
//! only counted. Each burst waits for savings of a random size, so it falls in step with nothing that the server does.
//!
//! A burst runs into debt for three reasons: to let its slow requests end, to catch a kind of slow request that so far
//! has only been counted, and to show a watcher why a request hangs. Where even counting would leave too little for
//! bursts, that pauses too.

use std::time::Duration;

use super::{Need, turns::TurnWatch, usage::Spending};
use crate::event::Level;

// The next six are amounts of the balance, each given as the time that it takes to earn it. At a budget of 5%,
// 400 ms earn about 17 ms.

/// Any burst may take the balance this far below zero. The next one begins once the balance has reached a random goal
/// between zero and twice as much.
const ADVANCE_NS: f64 = 400e6;
/// A burst that waits for a slow request may take the balance this far below zero.
const MOST_DEBT_NS: f64 = 4e9;
/// A burst for a request that hangs begins unless the balance is below the first, and ends at the second. Other bursts
/// stop short of the first, so they cannot use up what it needs.
const MOST_DEBT_BEFORE_HANG_NS: f64 = 5e9;
const MOST_DEBT_FOR_HANG_NS: f64 = 7.5e9;
/// A watcher is let off any debt beyond this.
const MOST_LASTING_DEBT_NS: f64 = 8e9;
/// The balance never exceeds this, which is enough to carry a quiet server through a busy moment.
const MOST_SAVINGS_NS: f64 = 2e9;

/// Work that is done once, such as reading symbols, can leave a watcher with more debt than a burst for a hang may
/// begin with. If the hang has made its servers quiet, the difference is repaid within this time.
pub(crate) const LONGEST_DELAY_OF_HANGS_BURST_NS: u64 =
    (MOST_LASTING_DEBT_NS - MOST_DEBT_BEFORE_HANG_NS) as u64;

/// Only this part of the budget is spent as a rule. The rest is for the errors of the measurements.
const SPENT_PART: f64 = 0.85;
/// Counting goes on without pauses if it takes no more than this part of the budget. A pause can miss a rare stall,
/// so to avoid one the search may spend more than [`SPENT_PART`].
const MOST_PART_FOR_COUNTS: f64 = 0.72;
/// Counting also pauses if it and datool's start would together leave less than this part for bursts.
const LEAST_PART_FOR_BURSTS: f64 = 0.1;
/// The full level is cheap if the programs take at most this part of the budget. datool's own work on their records
/// takes the rest where no core is free.
const CHEAP_PART: f64 = 0.3;
/// For so long after datool's start, its own threads may be busy with the target's files.
const READING_SYMBOLS_NS: f64 = 5e9;
/// A search that has its answer goes on counting only if that takes no more than this part of the budget.
const MOST_PART_WHILE_WAITING: f64 = 0.25;
/// The cost of a level is judged by at least this much of it.
const LEAST_JUDGED_NS: f64 = 150e6;
/// A watcher's first pause comes only once counting has been too dear for this long.
const LASTING_PATIENCE_NS: f64 = 2e9;
/// A watcher spends only this part of its budget, since its users pay for any error of the measurements all day.
const LASTING_SPENT_PART: f64 = 0.75;

pub(super) struct Bursts {
    /// The budget as a part of the time, such as 0.05.
    budget_share: f64,
    /// The part of the time that is set aside to pay for datool's start.
    start_share: f64,
    /// What the balance gains in each nanosecond.
    share: f64,
    /// The longest time from the start of the setting up to the end of the trace.
    longest_ns: f64,
    pub(super) turns: TurnWatch,
    /// What had been spent at the last update of the balance.
    at_update: Spending,
    balance_ns: f64,
    /// The balance at which the next burst begins.
    goal_ns: f64,
    /// The level that the trace has, and the one before that.
    present: Level,
    previous: Level,
    wanted: Level,
    /// Whether the trace is a watcher's, which has no end.
    is_lasting: bool,
    /// The moment at which the present burst had spent its allowance. It lets no later request end.
    admitted_until_ns: Option<u64>,
    /// The part of the time that counting has lately taken.
    counting_share: f64,
    /// What had been spent when the present level was first measured.
    level_since: Option<Spending>,
    random: fastrand::Rng,
}

impl Bursts {
    pub(super) fn new(budget_share: f64) -> Self {
        Self {
            budget_share,
            start_share: 0.0,
            share: budget_share * SPENT_PART,
            longest_ns: f64::from(u32::MAX) * 1e9,
            turns: TurnWatch::new(),
            at_update: Spending::default(),
            balance_ns: 0.0,
            goal_ns: 0.0,
            present: Level::Full,
            previous: Level::Full,
            level_since: None,
            wanted: Level::Full,
            is_lasting: false,
            admitted_until_ns: None,
            counting_share: 0.0,
            // The phases get their chance from the measured costs, so no other seed is needed.
            random: fastrand::Rng::with_seed(1),
        }
    }

    /// The trace has been set up, and takes `longest` at most.
    pub(super) fn begin(&mut self, spending: Spending, longest: Duration) {
        self.at_update = spending;
        self.longest_ns = spending.elapsed_ns + longest.as_nanos() as f64;
    }

    /// What the setting up has cost is spread over the whole trace. To repay it first would leave the first seconds
    /// without a burst, and a trace that is too short for that still gets about a third of its budget.
    fn update_balance(&mut self, spending: Spending) {
        self.start_share = (spending.start_ns() / self.longest_ns).min(self.budget_share / 2.0);
        let spent_part = if self.is_lasting { LASTING_SPENT_PART } else { SPENT_PART };
        self.share = self.budget_share * spent_part - self.start_share;
        if !self.is_counting_too_dear() {
            self.share =
                self.share.max(self.counting_share + self.budget_share * LEAST_PART_FOR_BURSTS);
        }
        let earlier = std::mem::replace(&mut self.at_update, spending);
        self.balance_ns += self.share * (spending.elapsed_ns - earlier.elapsed_ns);
        self.balance_ns -= spending.spent_ns() - earlier.spent_ns();
        self.balance_ns = self.balance_ns.min(self.share * MOST_SAVINGS_NS);
        if self.is_lasting {
            // Work that is done once, such as a new server's symbols or a dump, must not hold off bursts for minutes.
            self.balance_ns = self.balance_ns.max(-self.share * MOST_LASTING_DEBT_NS);
        }
    }

    /// `present` is the level that the trace has by now, and `left` the time until it ends at the latest.
    pub(super) fn choose(
        &mut self,
        present: Level,
        spending: Spending,
        now_ns: u64,
        left: Duration,
        need: Need,
    ) -> Level {
        self.is_lasting = need.is_lasting();
        self.update_balance(spending);
        if present != self.present {
            self.change_level(present, now_ns);
        }
        if present != Level::Off {
            self.turns.pass_time(now_ns);
        }
        // A level that is being prepared is not called off.
        if self.wanted == present {
            self.wanted = match present {
                _ if need == Need::Nothing => self.while_waiting(present, spending),
                _ if need == Need::PathOfHang && self.can_follow_hang(present) => Level::Full,
                Level::Full if self.is_full_level_cheap(spending) => Level::Full,
                Level::Full => self.after_burst(now_ns, left),
                Level::Counts => self.after_counting(spending),
                Level::Off if self.balance_ns >= self.goal_ns + self.window_ns() => Level::Counts,
                Level::Off => Level::Off,
            };
        }
        self.wanted
    }

    fn change_level(&mut self, level: Level, now_ns: u64) {
        self.previous = std::mem::replace(&mut self.present, level);
        (self.wanted, self.level_since, self.admitted_until_ns) = (level, None, None);
        self.turns.change_level(level, now_ns);
        if self.previous == Level::Full {
            self.goal_ns = self.share * 2.0 * ADVANCE_NS * self.random.f64();
        }
    }

    /// What a stretch of counting may cost where counting must pause. It is as much as a burst gets on average.
    fn window_ns(&self) -> f64 {
        self.share * 2.0 * ADVANCE_NS
    }

    fn is_counting_too_dear(&self) -> bool {
        let room_share = self.budget_share * (1.0 - LEAST_PART_FOR_BURSTS) - self.start_share;
        self.counting_share > room_share.min(self.budget_share * MOST_PART_FOR_COUNTS)
    }

    /// Whether a debt comes only from work that is done once, such as reading the target's symbols. To end the burst
    /// would then save next to nothing, and would lose the paths.
    fn is_full_level_cheap(&mut self, spending: Spending) -> bool {
        let since = *self.level_since.get_or_insert(spending);
        let length_ns = spending.elapsed_ns - since.elapsed_ns;
        let may_be_reading = spending.elapsed_ns < READING_SYMBOLS_NS;
        // A few timings of a first, cold moment must not decide that.
        let most_ns = (length_ns + LEAST_JUDGED_NS) * self.budget_share * CHEAP_PART;
        (may_be_reading || (spending.was_last_stretch_quiet && !self.is_lasting))
            && spending.programs_ns - since.programs_ns <= most_ns
    }

    fn can_follow_hang(&self, present: Level) -> bool {
        match present {
            Level::Full => self.balance_ns > -self.share * MOST_DEBT_FOR_HANG_NS,
            Level::Counts => self.balance_ns > -self.share * MOST_DEBT_BEFORE_HANG_NS,
            Level::Off => false,
        }
    }

    fn after_burst(&mut self, now_ns: u64, left: Duration) -> Level {
        // No debt is made that the rest of the trace could not repay.
        let repaying_share =
            if self.is_counting_too_dear() { self.share } else { self.share - self.counting_share };
        let repayable_ns = repaying_share * left.as_nanos() as f64;
        let is_within = |debt_ns: f64| self.balance_ns > -(self.share * debt_ns).min(repayable_ns);
        if is_within(ADVANCE_NS) {
            self.admitted_until_ns = None;
            return Level::Full;
        }
        let has_reason = is_within(MOST_DEBT_NS)
            && (self.turns.has_missed_the_tail() || {
                let admitted_ns = *self.admitted_until_ns.get_or_insert(now_ns);
                self.turns.has_slow_open_turn(admitted_ns, now_ns)
            });
        if has_reason {
            Level::Full
        } else if self.is_counting_too_dear() {
            Level::Off
        } else {
            Level::Counts
        }
    }

    /// Returns what the present stretch of counting has cost, if it is long enough to judge by.
    fn measure_counting(&mut self, spending: Spending) -> Option<f64> {
        // The first measurement may have some of the level before.
        let since = *self.level_since.get_or_insert(spending);
        let length_ns = spending.elapsed_ns - since.elapsed_ns;
        let cost_ns = if self.is_lasting {
            spending.with_draining_ns - since.with_draining_ns
        } else {
            spending.steady_ns - since.steady_ns
        };
        (length_ns >= LEAST_JUDGED_NS).then(|| {
            let is_excused =
                self.is_lasting && !self.is_counting_too_dear() && length_ns < LASTING_PATIENCE_NS;
            let most_share =
                if is_excused { self.budget_share * MOST_PART_FOR_COUNTS } else { f64::MAX };
            self.counting_share = (cost_ns / length_ns).min(most_share);
            cost_ns
        })
    }

    /// The search has its answer, and counting must not delay its end by much.
    fn while_waiting(&mut self, present: Level, spending: Spending) -> Level {
        if present == Level::Counts {
            self.measure_counting(spending);
        }
        let is_dear = self.counting_share > self.budget_share * MOST_PART_WHILE_WAITING;
        if is_dear || present == Level::Off { Level::Off } else { Level::Counts }
    }

    fn after_counting(&mut self, spending: Spending) -> Level {
        let Some(cost_ns) = self.measure_counting(spending) else { return Level::Counts };
        match (self.is_counting_too_dear(), self.previous) {
            (true, Level::Off) if cost_ns < self.window_ns() => Level::Counts,
            (true, Level::Off) => Level::Full,
            (true, _) => Level::Off,
            // Turns that must be sent can cost datool itself more than they cost in the kernel.
            (false, _)
                if !self.is_lasting && self.balance_ns < -2.0 * self.share * MOST_DEBT_NS =>
            {
                Level::Off
            }
            (false, _) if self.balance_ns >= self.goal_ns => Level::Full,
            (false, _) => Level::Counts,
        }
    }
}
