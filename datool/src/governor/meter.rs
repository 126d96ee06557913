//! Keeps an account of what a running trace has cost its target, and one for each part that the governor can
//! save.

use rustc_hash::FxHashMap;

use super::{
    account::{Account, Charge},
    prices::Prices,
};
use crate::event::{Event, EventKind, SiteId, TaskState, WaitSource};

#[derive(Debug)]
pub(super) struct CostMeter {
    pub(super) prices: Prices,
    pub(super) waits: Option<WaitSource>,
    /// When each living thread last left its CPU.
    left_cpu_at_ns: FxHashMap<u32, u64>,
    /// The cost of each site's calls so far, on all threads.
    by_site_ns: FxHashMap<SiteId, u64>,
    pub(super) whole: Account,
    /// The part that probes on functions have. No program can measure the trap that leads to it.
    pub(super) calls: Account,
    /// The part that a pause saves.
    pub(super) user_functions: Account,
    /// The stacks of the waits that would still get one, since the stream can be far behind a change of the rule.
    pub(super) all_wait_stacks: Account,
    /// The part of those that is for short waits.
    pub(super) short_wait_stacks: Account,
}

impl CostMeter {
    pub(super) fn new(cpus: u32, waits: Option<WaitSource>) -> Self {
        Self {
            prices: Prices::default(),
            waits,
            left_cpu_at_ns: FxHashMap::default(),
            by_site_ns: FxHashMap::default(),
            whole: Account::new(cpus),
            calls: Account::new(cpus),
            user_functions: Account::new(cpus),
            all_wait_stacks: Account::new(cpus),
            short_wait_stacks: Account::new(cpus),
        }
    }

    pub(super) fn spent_on_function_ns(&self, function: &str) -> u64 {
        let mut sum_ns: u64 = 0;
        for (id, spent_ns) in &self.by_site_ns {
            if self.prices.site(*id).is_some_and(|priced| priced.site.name == function) {
                sum_ns = sum_ns.saturating_add(*spent_ns);
            }
        }
        sum_ns
    }

    pub(super) fn count(&mut self, events: &[Event]) {
        for event in events {
            if let Some(charge) = self.prices.charge(event) {
                self.whole.add(charge);
                self.add_to_part(event, charge);
            }
        }
        self.whole.forget_windows();
        self.calls.forget_windows();
        self.user_functions.forget_windows();
        self.all_wait_stacks.forget_windows();
        self.short_wait_stacks.forget_windows();
    }

    fn add_to_part(&mut self, event: &Event, charge: Charge) {
        match event.kind {
            EventKind::Call(call) => self.add_call(call.site, charge),
            EventKind::WaitStack { .. } | EventKind::Waker { .. } => {
                let since_ns = self.left_cpu_at_ns.get(&event.tid).copied().unwrap_or(0);
                self.add_wait_stack(since_ns, charge);
            }
            EventKind::Parked { since_ns, .. } | EventKind::Readies { since_ns, .. } => {
                self.add_wait_stack(since_ns, charge);
            }
            EventKind::SwitchOut { state: TaskState::Dead, .. } => {
                self.left_cpu_at_ns.remove(&event.tid);
            }
            EventKind::SwitchOut { .. } => {
                self.left_cpu_at_ns.insert(event.tid, event.time_ns);
            }
            _ => {}
        }
    }

    fn add_call(&mut self, site: SiteId, charge: Charge) {
        self.calls.add(charge);
        let spent_ns = self.by_site_ns.entry(site).or_default();
        *spent_ns = spent_ns.saturating_add(charge.cost_ns);
        if self.prices.site(site).is_some_and(|priced| priced.site.is_user_function()) {
            self.user_functions.add(charge);
        }
    }

    /// Adds the copy of a stack, for a wait that began at `since_ns` and has just ended.
    fn add_wait_stack(&mut self, since_ns: u64, charge: Charge) {
        let Some(waits) = self.waits else { return };
        if waits.weight_ns(since_ns, charge.time_ns).is_some() {
            self.all_wait_stacks.add(charge);
            if !waits.is_long(charge.time_ns.saturating_sub(since_ns)) {
                self.short_wait_stacks.add(charge);
            }
        }
    }
}
