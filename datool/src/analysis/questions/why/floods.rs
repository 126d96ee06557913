//! Notices probes that are hit in a tight loop.
//!
//! Stacks cannot tell a function that serves requests from one that a request calls a million times. The
//! probes can, within a few milliseconds: the thread then does little but trap.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::{
    analysis::totals::functions::Functions,
    event::{Event, EventKind, FunctionKind, Role, Site, Step, TaskState},
};

/// So many calls in a row, without a wait, are judged together.
const RUN_CALLS: u32 = 200;
/// They are a flood if their probes take this part of the time. In a tight loop the probes take nearly all of
/// it. But their cost is measured only once, and on a shared machine they can later take 1.5 times as long.
const LEAST_PROBE_SHARE: f64 = 0.5;
/// A helper, which is the target of a traced function's tail call, is blamed for a flood only if it has this many
/// times the calls of all traced functions. One that is called once for each request is in no tight loop.
const LEAST_HELPER_FACTOR: u32 = 10;
/// A longer gap between two calls counts as this long, so that one preemption cannot hide a flood.
const LONGEST_GAP_NS: u64 = 100_000;

/// A thread's calls since it last waited.
#[derive(Debug, Default)]
struct Run {
    last_call_ns: u64,
    length_ns: u64,
    cost_ns: u64,
    calls: u32,
    /// The calls of each function, by the pairing's number, and whether that is only a helper.
    by_function: BTreeMap<(usize, bool), u32>,
}

#[derive(Debug, Default)]
pub(super) struct Floods {
    /// By thread.
    runs: FxHashMap<u32, Run>,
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

    pub(super) fn count(&mut self, event: &Event, functions: &Functions) {
        let call = match event.kind {
            EventKind::Call(call) => call,
            EventKind::SwitchOut { state, .. } if state != TaskState::Runnable => {
                self.runs.remove(&event.tid);
                return;
            }
            _ => return,
        };
        let Some(site) = functions.site(call.site) else { return };
        if call.step != Step::Enter || site.kind != FunctionKind::User || site.parks {
            return;
        }
        let run = self.runs.entry(event.tid).or_default();
        run.length_ns += event.time_ns.saturating_sub(run.last_call_ns).min(LONGEST_GAP_NS);
        run.last_call_ns = event.time_ns;
        run.cost_ns += site.cost_ns.map(u64::from).iter().sum::<u64>();
        run.calls += 1;
        let function = site.function as usize;
        *run.by_function.entry((function, site.role == Role::Helper)).or_default() += 1;
        if run.calls < RUN_CALLS {
            return;
        }
        let run = std::mem::take(run);
        if run.cost_ns as f64 > LEAST_PROBE_SHARE * run.length_ns as f64 {
            self.blame(&run, functions);
        }
    }

    fn blame(&mut self, flood: &Run, functions: &Functions) {
        let of_traced = flood.by_function.iter().filter(|((_, is_helper), _)| !is_helper);
        let traced_calls: u32 = of_traced.map(|(_, calls)| calls).sum();
        for (&(function, is_helper), &calls) in &flood.by_function {
            // The functions around the loop have a call or two in the run, and are not to blame.
            if calls < RUN_CALLS / 10 {
                continue;
            }
            let name = functions.totals[function].name.clone();
            if !is_helper {
                self.flooding.insert(name);
            } else if calls >= LEAST_HELPER_FACTOR * traced_calls {
                self.flooding_helpers.insert(name);
            }
        }
    }
}
