//! Keeps what a trace costs its target within the budget.
//!
//! That cost is estimated from the stream: `prices` says what each event has cost, and an `account` adds it up.
//! The `meter` has such accounts, and on their figures the [`Governor`] acts in three ways:
//!
//! - `pausing` takes the probes of user functions away for a part of the time;
//! - `thinning` takes the stacks of fewer waits;
//! - `removal` takes probes away for good.
//!
//! `floods` notices the probes that are hit in a tight loop, sooner than any budget would. Nothing here needs
//! a kernel: events and times go in, and actions come out.

mod account;
mod floods;
mod meter;
mod pausing;
mod prices;
mod removal;
#[cfg(test)]
mod tests;
mod thinning;

use rustc_hash::FxHashSet;

pub(crate) use self::{account::Account, prices::Prices};
use self::{
    floods::Floods, meter::CostMeter, pausing::Pausing, removal::Removal, thinning::Thinning,
};
use crate::{
    event::{Cost, Event, Site, SiteId, WaitSource},
    session::Budget,
};

/// What stacks may cost in a trace whose user has set no budget.
const USUAL_PERCENT: f64 = 5.0;
/// The rest of a budget is for what the meter leaves out, such as cold caches.
const METERED_PART: f64 = 0.7;

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    /// These sites exceed the budget, and their functions' figures end here.
    Detach(FxHashSet<SiteId>),
    /// These helpers are hit too often. No figure is about them.
    DropHelpers(FxHashSet<SiteId>),
    ThinWaits(WaitSource),
    Warn(&'static str),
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
    /// These three exist only where the budget allows their remedy.
    pausing: Option<Pausing>,
    floods: Option<Floods>,
    thinning: Option<Thinning>,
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
        let share = budget.percent.unwrap_or(USUAL_PERCENT) / 100.0 * METERED_PART;
        let can_thin = waits.is_some_and(|waits| waits.period_ns != 0 || budget.may_raise_min_wait);
        Self {
            meter,
            removal: Removal::new(budget, waits.is_some()),
            pausing: budget.pauses_functions.then(|| Pausing::new(share)),
            floods: budget.pauses_functions.then(Floods::default),
            thinning: can_thin.then(|| Thinning::new(share, budget.may_raise_min_wait)),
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

    /// Call it often: a hot probe goes on costing its target until the next call.
    pub(crate) fn step(&mut self, moment: Moment) -> Vec<Action> {
        let mut actions = self.removal.judge(&self.meter.prices, moment.settled_ns);
        if let Some(pausing) = &mut self.pausing {
            pausing.update(&self.meter, moment.elapsed_ns);
        }
        if let Some(thinning) = &mut self.thinning
            && let Some(waits) = thinning.judge(&self.meter, moment)
        {
            self.meter.waits = Some(waits);
            actions.push(Action::ThinWaits(waits));
        }
        actions
    }

    /// Whether user functions must go without probes for now.
    pub(crate) fn is_paused(&self) -> bool {
        self.pausing.as_ref().is_some_and(Pausing::is_paused)
    }

    /// Whether the trace has so far cost more than its budget. One that ended now would have broken it.
    pub(crate) fn is_in_debt(&self) -> bool {
        self.pausing.as_ref().is_some_and(Pausing::is_in_debt)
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
