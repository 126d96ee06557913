//! Keeps what a trace costs its target within the budget.
//!
//! The cost of probes is estimated from the stream: `prices` says what each event has cost, and an `account` adds it
//! up. The `meter` has such accounts. A search, or a watcher of requests, also measures the `usage` of all its other programs, and of datool
//! itself. On these figures the [`Governor`] acts in four ways:
//!
//! - `bursts` has a trace of requests observe less for a part of the time, with an eye on their `turns`;
//! - `pausing` takes the probes of user functions away for a part of the time;
//! - `thinning` takes the stacks of fewer waits;
//! - `removal` takes probes away, for good unless a watcher has `retries`.
//!
//! `floods` notices the probes that are hit in a tight loop, sooner than any budget would. Nothing here needs
//! a kernel: events and times go in, and actions come out.

mod account;
#[cfg(test)]
mod burst_tests;
mod bursts;
mod floods;
mod meter;
mod pausing;
mod prices;
mod removal;
mod retries;
#[cfg(test)]
mod tests;
mod thinning;
mod turns;
mod usage;

use std::time::Duration;

use rustc_hash::FxHashSet;

pub(crate) use self::{
    account::Account, bursts::LONGEST_DELAY_OF_HANGS_BURST_NS, prices::Prices, usage::Usage,
};
use self::{
    bursts::Bursts, floods::Floods, meter::CostMeter, pausing::Pausing, removal::Removal,
    retries::Retries, thinning::Thinning, usage::Spending,
};
use crate::{
    event::{Cost, Event, Level, Site, SiteId, WaitSource},
    session::Budget,
};

/// What stacks may cost in a trace whose user has set no budget.
const USUAL_PERCENT: f64 = 5.0;
/// The rest of a budget is for what the meter leaves out, such as cold caches.
const METERED_PART: f64 = 0.7;
/// A search that ends early has had less time to pay for its start, and may have used this part of its budget.
const PART_AT_END: f64 = 0.92;

/// Nobody wants a watcher to take a whole core for months, even an idle one. So its own time costs at least this part
/// of itself, which at the usual budget keeps it to a fifth of a core.
const LASTING_OWN_PRICE: f64 = 0.2;

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    /// These sites exceed the budget, and their functions' figures end here.
    Detach(FxHashSet<SiteId>),
    AttachAgain(FxHashSet<SiteId>),
    /// These helpers are hit too often. No figure is about them.
    DropHelpers(FxHashSet<SiteId>),
    ThinWaits(WaitSource),
    Warn(&'static str),
}

/// What a trace's observer needs at present.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    Everything,
    /// The durations of requests, and as many of their paths as the budget allows.
    Requests,
    /// The same for months. Each pause in the timing makes estimates of its counts, so only the timing's own cost
    /// may bring one about.
    Metrics,
    /// The same, while a request hangs. A burst now would show why.
    PathOfHang,
    /// It has its answer, and only waits until the budget has been kept.
    Nothing,
}

impl Need {
    fn is_lasting(self) -> bool {
        matches!(self, Self::Metrics | Self::PathOfHang)
    }
}

/// How far a trace has come, counted from its beginning.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moment {
    pub(crate) elapsed_ns: u64,
    /// The part of that time for which all events have been counted.
    pub(crate) settled_ns: u64,
}

pub(crate) struct Governor {
    meter: CostMeter,
    removal: Removal,
    cpus: u32,
    /// A trace that can lower its level should not end before its cost has fallen to this.
    most_percent_at_end: f64,
    spending: Spending,
    /// How long the trace has been below its full level.
    between_bursts_ns: u64,
    level: Level,
    need: Need,
    /// These five exist only where the budget allows their remedy.
    bursts: Option<Bursts>,
    pausing: Option<Pausing>,
    floods: Option<Floods>,
    thinning: Option<Thinning>,
    retries: Option<Retries>,
}

impl Governor {
    pub(crate) fn new(
        budget: Budget,
        waits: Option<WaitSource>,
        costs: &[Cost],
        cpus: u32,
    ) -> Self {
        let mut meter = CostMeter::new(cpus, waits);
        for cost in costs {
            meter.prices.add_cost(*cost);
        }
        let whole_share = budget.percent.unwrap_or(USUAL_PERCENT) / 100.0;
        let share = whole_share * METERED_PART;
        // No step of thinning is taken back, so one busy moment would spoil a watcher's dumps for months.
        let can_thin = !budget.retries
            && waits.is_some_and(|waits| waits.period_ns != 0 || budget.may_raise_min_wait);
        Self {
            meter,
            removal: Removal::new(budget, waits.is_some()),
            cpus,
            most_percent_at_end: 100.0 * whole_share * PART_AT_END,
            spending: Spending::default(),
            between_bursts_ns: 0,
            level: Level::Full,
            need: Need::Everything,
            bursts: budget.is_measured.then(|| Bursts::new(whole_share)),
            pausing: budget.pauses_functions.then(|| Pausing::new(share)),
            floods: budget.pauses_functions.then(Floods::default),
            thinning: can_thin.then(|| Thinning::new(share, budget.may_raise_min_wait)),
            retries: budget.retries.then(Retries::default),
        }
    }

    /// Takes the next events. `sites` has all that any event so far can name.
    pub(crate) fn count(&mut self, sites: &[Site], events: &[Event]) {
        for site in &sites[self.meter.prices.sites().len()..] {
            self.meter.prices.add_site(site);
            if let Some(floods) = &mut self.floods {
                floods.add_site(site);
            }
        }
        self.removal.count(events, &self.meter.prices);
        if self.pausing.is_some() || self.thinning.is_some() {
            self.meter.count(events);
        }
        if let Some(floods) = &mut self.floods {
            floods.count(events, &self.meter.prices);
        }
    }

    /// Takes the events that have just left their rings. They come to [`Self::count`] later.
    pub(crate) fn preview(&mut self, events: &[Event]) {
        if let Some(bursts) = &mut self.bursts {
            bursts.turns.take(events);
        }
    }

    /// Takes the measurements of the setting up, for a trace that takes `longest` at most.
    pub(crate) fn begin(&mut self, setting_up: &Usage, longest: Duration) {
        self.spending.add(setting_up, self.level, self.cpus);
        self.spending.end_start();
        if let Some(bursts) = &mut self.bursts {
            bursts.begin(self.spending, longest);
        }
    }

    /// Takes the measurements of the next stretch of time.
    pub(crate) fn add_usage(&mut self, usage: &Usage) {
        self.spending.add(usage, self.level, self.cpus);
        if self.level != Level::Full {
            self.between_bursts_ns += usage.length_ns;
        }
    }

    /// The level that the trace should have. `present` is the one that it has, and `left` the time until it ends.
    pub(crate) fn choose_level(
        &mut self,
        present: Level,
        now_ns: u64,
        left: Duration,
        need: Need,
    ) -> Level {
        (self.level, self.need) = (present, need);
        if need.is_lasting() {
            self.spending.least_own_price = LASTING_OWN_PRICE;
        }
        match (&mut self.bursts, need) {
            (None, _) | (_, Need::Everything) => Level::Full,
            (Some(bursts), _) => bursts.choose(present, self.spending, now_ns, left, need),
        }
    }

    /// The longest turn that the kernel is only to count between bursts.
    pub(crate) fn quick_ns(&self) -> u64 {
        self.bursts.as_ref().map_or(0, |bursts| bursts.turns.quick_ns)
    }

    /// By how much the trace has slowed its target so far, from the start of its setting up.
    pub(crate) fn overhead_percent(&self) -> f64 {
        let spent_ns = self.spending.start_ns()
            + self.spending.spent_ns()
            + self.meter.calls.spent_ns() as f64;
        100.0 * spent_ns / self.spending.elapsed_ns.max(1.0)
    }

    /// Call it often: a hot probe goes on costing its target until the next call.
    pub(crate) fn step(&mut self, moment: Moment) -> Vec<Action> {
        let mut actions = self.removal.judge(&self.meter.prices, moment.settled_ns);
        if let Some(retries) = &mut self.retries {
            let now = Duration::from_nanos(moment.elapsed_ns);
            let due = retries.take_due(now);
            for action in &actions {
                if let Action::Detach(sites) = action {
                    // Nobody has asked for the probes on a runtime's parks.
                    let is_named = |site: &SiteId| {
                        self.meter.prices.site(*site).is_some_and(|it| !it.site.parks)
                    };
                    retries.add(sites.iter().copied().filter(is_named), now);
                }
            }
            if let Some(sites) = due {
                self.removal.forgive(&sites);
                actions.push(Action::AttachAgain(sites));
            }
        }
        if let Some(pausing) = &mut self.pausing {
            pausing.update(&self.meter, moment.elapsed_ns);
        }
        // Stacks are taken only in bursts, so they are set against the time of those.
        let in_bursts = Moment {
            settled_ns: moment.settled_ns.saturating_sub(self.between_bursts_ns),
            ..moment
        };
        if let Some(thinning) = &mut self.thinning
            && let Some(waits) = thinning.judge(&self.meter, in_bursts)
        {
            self.meter.waits = Some(waits);
            actions.push(Action::ThinWaits(waits));
        }
        actions
    }

    /// How long the probes that were last removed stay away, unless that is for good.
    pub(crate) fn patience(&self) -> Option<Duration> {
        self.retries.as_ref().map(|retries| retries.patience)
    }

    /// Whether user functions must go without probes for now.
    pub(crate) fn is_paused(&self) -> bool {
        self.pausing.as_ref().is_some_and(Pausing::is_paused)
    }

    pub(crate) fn is_between_bursts(&self) -> bool {
        self.level != Level::Full
    }

    /// Whether the trace has so far cost more than its budget. One that ended now would have broken it.
    pub(crate) fn is_in_debt(&self) -> bool {
        self.pausing.as_ref().is_some_and(Pausing::is_in_debt)
            || (self.need != Need::Everything && self.overhead_percent() > self.most_percent_at_end)
    }

    /// What the probes of this function have cost so far, on all threads.
    pub(crate) fn cost_ns(&self, function: &str) -> u64 {
        self.meter.spent_on_function_ns(function)
    }

    /// Whether the function's own probes have been hit in a tight loop.
    pub(crate) fn is_flooding(&self, function: &str) -> bool {
        self.floods.as_ref().is_some_and(|floods| floods.comes_from(function))
    }

    /// Whether the probes that follow the function's tail calls have been hit in a tight loop.
    pub(crate) fn has_flooding_tail(&self, function: &str) -> bool {
        self.floods.as_ref().is_some_and(|floods| floods.comes_from_tail_of(function))
    }
}
