//! Notices probes that are hit in a tight loop.
//!
//! Stacks cannot tell a function that serves requests from one that a request calls a million times. The
//! probes can, within a few milliseconds: the thread then does little but trap.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::Prices;
use crate::event::{Event, EventKind, Role, Site, SiteId, Step, TaskState};

/// So many calls in a row, without a wait, are judged together.
const RUN_CALLS: u32 = 200;
/// A run is a flood if its probes take this part of the time. In a tight loop the probes take nearly all of
/// it. But their cost is measured only once, and on a shared machine they can later take 1.5 times as long.
const LEAST_PROBE_SHARE: f64 = 0.5;
/// A helper, which is the target of a traced function's tail call, is blamed for a flood only if it has this many
/// times the calls of all traced functions. One that is called once for each request is in no tight loop.
const LEAST_HELPER_FACTOR: u32 = 10;
/// A longer gap between two calls counts as this long, so that one preemption cannot hide a flood.
const LONGEST_GAP_NS: u64 = 100_000;
/// The functions around a loop have a call or two in its run. One with this many is inside the loop.
const LEAST_CALLS_IN_LOOP: u32 = RUN_CALLS / 10;

/// A thread's calls since it last waited.
#[derive(Debug, Default)]
struct Run {
    last_call_ns: u64,
    length_ns: u64,
    cost_ns: u64,
    calls: u32,
    calls_by_site: BTreeMap<SiteId, u32>,
}

#[derive(Debug, Default)]
pub(super) struct Floods {
    runs_by_tid: FxHashMap<u32, Run>,
    /// The traced functions that have been called in a tight loop.
    flooding: BTreeSet<String>,
    /// The helpers that have been called in a tight loop.
    flooding_helpers: BTreeSet<String>,
    /// For each function, those that it may end by jumping to. This comes from its code and not from its
    /// calls: if the probes go live in the middle of a flood, they see only the helper, and never the jump.
    tail_callees: BTreeMap<String, BTreeSet<String>>,
}

impl Floods {
    pub(super) fn add_site(&mut self, site: &Site) {
        if !site.tail_callees.is_empty() {
            let callees = self.tail_callees.entry(site.name.clone()).or_default();
            callees.extend(site.tail_callees.iter().cloned());
        }
    }

    /// Whether this function's own probes have been hit in a tight loop.
    pub(super) fn comes_from(&self, function: &str) -> bool {
        self.flooding.contains(function)
    }

    /// Whether its tail calls lead, in one jump or several, to a helper that has been called in a tight loop.
    pub(super) fn comes_from_tail_of(&self, function: &str) -> bool {
        if self.flooding_helpers.is_empty() {
            return false;
        }
        let mut reached = BTreeSet::new();
        let mut callers = vec![function];
        while let Some(caller) = callers.pop() {
            for callee in self.tail_callees.get(caller).into_iter().flatten() {
                if reached.insert(callee) {
                    callers.push(callee);
                }
            }
        }
        reached.iter().any(|callee| self.flooding_helpers.contains(*callee))
    }

    pub(super) fn count(&mut self, events: &[Event], prices: &Prices) {
        for event in events {
            match event.kind {
                EventKind::Call(call) if call.step == Step::Enter => {
                    self.count_call(event, call.site, prices);
                }
                EventKind::SwitchOut { state, .. } if state != TaskState::Runnable => {
                    self.runs_by_tid.remove(&event.tid);
                }
                _ => {}
            }
        }
    }

    fn count_call(&mut self, event: &Event, id: SiteId, prices: &Prices) {
        let Some(priced) = prices.site(id).filter(|priced| priced.site.is_user_function()) else {
            return;
        };
        let run = self.runs_by_tid.entry(event.tid).or_default();
        run.length_ns += event.time_ns.saturating_sub(run.last_call_ns).min(LONGEST_GAP_NS);
        run.last_call_ns = event.time_ns;
        run.cost_ns += priced.call_ns;
        run.calls += 1;
        *run.calls_by_site.entry(id).or_default() += 1;
        if run.calls == RUN_CALLS {
            let run = std::mem::take(run);
            self.judge(&run, prices);
        }
    }

    fn judge(&mut self, run: &Run, prices: &Prices) {
        if run.cost_ns as f64 <= LEAST_PROBE_SHARE * run.length_ns as f64 {
            return;
        }
        let sites = run
            .calls_by_site
            .iter()
            .filter_map(|(id, calls)| Some((&prices.site(*id)?.site, *calls)));
        let of_traced = sites.clone().filter(|(site, _)| site.role != Role::Helper);
        let traced_calls: u32 = of_traced.map(|(_, calls)| calls).sum();
        for (site, calls) in sites.filter(|(_, calls)| *calls >= LEAST_CALLS_IN_LOOP) {
            if site.role != Role::Helper {
                self.flooding.insert(site.name.clone());
            } else if calls >= LEAST_HELPER_FACTOR * traced_calls {
                self.flooding_helpers.insert(site.name.clone());
            }
        }
    }
}
