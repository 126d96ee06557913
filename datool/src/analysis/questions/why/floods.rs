//! Notices probes that are hit in a tight loop.
//!
//! Stacks cannot tell a function that serves requests from one that a request calls a million times. The
//! probes can, within a few milliseconds: the thread then does little but trap.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::{
    analysis::totals::functions::Functions,
    event::{Event, EventKind, FunctionKind, Role, Step, TaskState},
};

/// So many calls in a row, without a wait, are judged together.
const RUN_CALLS: u32 = 200;
/// They are a flood if their probes take this part of the time.
const LEAST_PROBE_SHARE: f64 = 0.75;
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
    flooding: BTreeSet<usize>,
    /// Whether a helper floods. A helper is a function that has probes only because a traced one ends by
    /// jumping to it.
    has_flooding_helper: bool,
    /// The functions that were seen to end in such a jump.
    tail_callers: BTreeSet<usize>,
}

impl Floods {
    pub(super) fn is_empty(&self) -> bool {
        self.flooding.is_empty()
    }

    pub(super) fn comes_from(&self, function: usize) -> bool {
        self.flooding.contains(&function) || self.comes_from_tail_of(function)
    }

    /// Whether it may be the probes that follow this function's tail calls which flood.
    pub(super) fn comes_from_tail_of(&self, function: usize) -> bool {
        self.has_flooding_helper && self.tail_callers.contains(&function)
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
        let function = site.function as usize;
        if call.step == Step::Continue {
            self.tail_callers.insert(function);
        }
        if call.step != Step::Enter || site.kind != FunctionKind::User || site.parks {
            return;
        }
        let run = self.runs.entry(event.tid).or_default();
        run.length_ns += event.time_ns.saturating_sub(run.last_call_ns).min(LONGEST_GAP_NS);
        run.last_call_ns = event.time_ns;
        run.cost_ns += site.cost_ns.map(u64::from).iter().sum::<u64>();
        run.calls += 1;
        *run.by_function.entry((function, site.role == Role::Helper)).or_default() += 1;
        if run.calls < RUN_CALLS {
            return;
        }
        let run = std::mem::take(run);
        if run.cost_ns as f64 > LEAST_PROBE_SHARE * run.length_ns as f64 {
            // The functions around the loop have a call or two in the run, and are not to blame.
            for ((function, is_helper), calls) in run.by_function {
                if calls >= RUN_CALLS / 10 {
                    self.flooding.insert(function);
                    self.has_flooding_helper |= is_helper;
                }
            }
        }
    }
}
