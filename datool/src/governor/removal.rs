//! Picks the probes that must go, the hottest first.
//!
//! The overhead is that of the worst-hit thread: its probes' cost against the rest of its time. It is
//! judged window by window, from the calls in each and the measured cost of one call.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Action, Prices, account::WINDOW_NS};
use crate::{
    event::{Event, EventKind, Method, Site, SiteId, Step},
    session::Budget,
};

/// What the probes on a runtime's parks may cost, if the user has set no budget. `--waits` adds them unasked.
const PARKS_PERCENT: f64 = 25.0;
/// The probes in `longjmp` and the unwinder are unasked for too, and only tell how long an abandoned call
/// lasted. One goes after this many hits in a second, which cost about a hundredth of it.
const MAX_SENTINEL_HITS: u32 = 1000;
const SENTINEL_WINDOW_NS: u64 = 1_000_000_000;

const SYSCALLS_WARNING: &str =
    "system calls alone cost more than --max-overhead allows; leave out the frequent ones with -x";
const PARKS_WARNING: &str = "goroutines park too often to watch that, so their later waits are \
    missing; to allow more, give --max-overhead 100%";
const SENTINELS_WARNING: &str = "the target jumps out of calls or throws too often to watch that, so \
    from here on the time of an unwound call may be too short or too long";

/// The sites whose cost must keep within the budget.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Nothing,
    Parks,
    /// User functions pause instead.
    AllButUserFunctions,
    All,
}

impl Scope {
    fn has(self, site: &Site) -> bool {
        match self {
            Self::Nothing => false,
            Self::Parks => site.parks,
            Self::AllButUserFunctions => !site.is_user_function(),
            Self::All => true,
        }
    }
}

pub(super) struct Removal {
    scope: Scope,
    /// The part of a thread's own time that those sites may cost.
    share: f64,
    window_start_ns: u64,
    /// The calls in this window, by thread and site.
    calls: FxHashMap<(u32, SiteId), u64>,
    removed: FxHashSet<SiteId>,
    has_warned_of_syscalls: bool,
    known_sites: usize,
    /// The hits of each sentinel that is still there, since `sentinel_window_start_ns`.
    sentinel_hits: FxHashMap<SiteId, u32>,
    sentinel_window_start_ns: u64,
    hot_sentinels: FxHashSet<SiteId>,
}

impl Removal {
    pub(super) fn new(budget: Budget, has_waits: bool) -> Self {
        let scope = match budget.percent {
            Some(_) if budget.pauses_functions => Scope::AllButUserFunctions,
            Some(_) => Scope::All,
            None if has_waits => Scope::Parks,
            None => Scope::Nothing,
        };
        Self {
            scope,
            share: budget.percent.unwrap_or(PARKS_PERCENT) / 100.0,
            window_start_ns: 0,
            calls: FxHashMap::default(),
            removed: FxHashSet::default(),
            has_warned_of_syscalls: false,
            known_sites: 0,
            sentinel_hits: FxHashMap::default(),
            sentinel_window_start_ns: 0,
            hot_sentinels: FxHashSet::default(),
        }
    }

    pub(super) fn count(&mut self, events: &[Event], prices: &Prices) {
        for (id, priced) in (0..).zip(prices.sites()).skip(self.known_sites) {
            if priced.site.abandons_calls {
                self.sentinel_hits.insert(id, 0);
            }
        }
        self.known_sites = prices.sites().len();
        if self.scope == Scope::Nothing && self.sentinel_hits.is_empty() {
            return;
        }
        for event in events {
            let EventKind::Call(call) = event.kind else { continue };
            let Some(priced) = prices.site(call.site) else { continue };
            if priced.site.abandons_calls {
                self.count_sentinel(call.site, event.time_ns);
            }
            if call.step == Step::Enter && self.scope.has(&priced.site) {
                *self.calls.entry((event.tid, call.site)).or_default() += 1;
            }
        }
    }

    /// These sites have probes again.
    pub(super) fn forgive(&mut self, sites: &FxHashSet<SiteId>) {
        self.removed.retain(|site| !sites.contains(site));
    }

    fn count_sentinel(&mut self, site: SiteId, time_ns: u64) {
        if time_ns.saturating_sub(self.sentinel_window_start_ns) >= SENTINEL_WINDOW_NS {
            self.sentinel_window_start_ns = time_ns;
            for hits in self.sentinel_hits.values_mut() {
                *hits = 0;
            }
        }
        let Some(hits) = self.sentinel_hits.get_mut(&site) else { return };
        *hits += 1;
        if *hits > MAX_SENTINEL_HITS {
            self.sentinel_hits.remove(&site);
            self.hot_sentinels.insert(site);
        }
    }

    /// Windows go by the stream's own time: after a hold-up, the calls of a long while come at once.
    pub(super) fn judge(&mut self, prices: &Prices, settled_ns: u64) -> Vec<Action> {
        let mut actions = Vec::new();
        if !self.hot_sentinels.is_empty() {
            actions.push(Action::Warn(SENTINELS_WARNING));
            actions.push(Action::DropHelpers(std::mem::take(&mut self.hot_sentinels)));
        }
        let window_ns = settled_ns.saturating_sub(self.window_start_ns);
        if window_ns < WINDOW_NS {
            return actions;
        }
        self.window_start_ns = settled_ns;

        let mut chosen = FxHashSet::default();
        for costs_ns in self.take_costs_by_thread(prices).into_values() {
            let is_hopeless = self.choose_for_thread(costs_ns, window_ns, prices, &mut chosen);
            if is_hopeless && !self.has_warned_of_syscalls {
                self.has_warned_of_syscalls = true;
                actions.push(Action::Warn(SYSCALLS_WARNING));
            }
        }
        // A park without its end, or an end without its park, would have any length.
        let parks = (0..).zip(prices.sites()).filter(|(_, priced)| priced.site.parks);
        if !chosen.is_empty() && parks.clone().any(|(id, _)| chosen.contains(&id)) {
            chosen.extend(parks.map(|(id, _)| id));
            actions.push(Action::Warn(PARKS_WARNING));
        }
        if !chosen.is_empty() {
            self.removed.extend(&chosen);
            actions.push(Action::Detach(chosen));
        }
        actions
    }

    fn take_costs_by_thread(&mut self, prices: &Prices) -> FxHashMap<u32, Vec<(SiteId, u64)>> {
        let mut by_thread: FxHashMap<u32, Vec<(SiteId, u64)>> = FxHashMap::default();
        for ((tid, site), calls) in self.calls.drain() {
            if let Some(priced) = prices.site(site).filter(|_| !self.removed.contains(&site)) {
                by_thread.entry(tid).or_default().push((site, calls * priced.call_ns));
            }
        }
        by_thread
    }

    /// Adds the sites that this thread cannot afford. Returns true if it is over the budget, and has no
    /// probe that could go.
    fn choose_for_thread(
        &self,
        mut costs_ns: Vec<(SiteId, u64)>,
        window_ns: u64,
        prices: &Prices,
        chosen: &mut FxHashSet<SiteId>,
    ) -> bool {
        let all_ns: u64 = costs_ns.iter().map(|(_, ns)| ns).sum();
        let allowed_ns = (window_ns.saturating_sub(all_ns) as f64 * self.share) as u64;
        costs_ns.retain(|(site, _)| !chosen.contains(site));
        costs_ns.sort_by_key(|(site, ns)| (Reverse(*ns), *site));
        let mut left_ns: u64 = costs_ns.iter().map(|(_, ns)| ns).sum();
        for (site, cost_ns) in costs_ns {
            // All system calls share one pair of tracepoints, so none can be removed alone.
            let method = prices.site(site).map(|priced| priced.site.method);
            if matches!(method, Some(Method::Tracepoint | Method::Interrupt)) {
                continue;
            }
            // When the thread is so slowed that little of its own time shows, a cheap probe is judged in
            // the next window, without the costly ones.
            let can_wait = left_ns < all_ns && (left_ns as f64) < window_ns as f64 * self.share;
            if left_ns <= allowed_ns || can_wait {
                break;
            }
            chosen.insert(site);
            left_ns -= cost_ns;
        }
        left_ns > allowed_ns && left_ns == all_ns
    }
}
