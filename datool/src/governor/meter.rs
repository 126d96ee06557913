//! Estimates what a trace has cost its target.
//!
//! In each short window that is the cost to the worst-hit thread, or all threads' cost spread over the
//! CPUs if that is more. Probes have measured costs. Stacks and switches have assumed ones, on the high side.

use rustc_hash::FxHashMap;

use crate::event::{Cost, Event, EventKind, Site, SiteId, Step, TaskState, WaitSource};

pub(super) const WINDOW_NS: u64 = 100_000_000;
/// A sample takes a timer's interrupt and the copy of a stack.
const SAMPLE_NS: u64 = 15_000;
const STACK_NS: u64 = 8_000;
const SWITCH_NS: u64 = 400;
/// A Go program that comes by `exec` comes after the costs were measured. Its parks take two
/// single-stepped probes.
const UNMEASURED_PARK_NS: u64 = 16_000;

/// The cost of some part of a trace.
#[derive(Debug, Default)]
struct Account {
    /// The cost of all closed windows.
    past_ns: u64,
    /// These three are of the open window.
    by_tid_ns: FxHashMap<u32, u64>,
    worst_thread_ns: u64,
    all_threads_ns: u64,
}

impl Account {
    fn add(&mut self, tid: u32, cost_ns: u64) {
        let thread_ns = self.by_tid_ns.entry(tid).or_default();
        *thread_ns = thread_ns.saturating_add(cost_ns);
        self.worst_thread_ns = self.worst_thread_ns.max(*thread_ns);
        self.all_threads_ns = self.all_threads_ns.saturating_add(cost_ns);
    }

    fn spent_ns(&self, cpus: u32) -> u64 {
        let spread_ns = self.all_threads_ns / u64::from(cpus.max(1));
        self.past_ns.saturating_add(self.worst_thread_ns.max(spread_ns))
    }

    fn close_window(&mut self, cpus: u32) {
        *self = Self { past_ns: self.spent_ns(cpus), ..Self::default() };
    }
}

#[derive(Debug)]
pub(super) struct PricedSite {
    pub(super) site: Site,
    /// The cost of one call.
    pub(super) call_ns: u64,
    /// The cost of all its calls so far, on all threads.
    spent_ns: u64,
}

#[derive(Debug, Default)]
pub(crate) struct CostMeter {
    cpus: u32,
    costs: Vec<Cost>,
    sites: Vec<PricedSite>,
    waits: Option<WaitSource>,
    /// When each living thread last left its CPU.
    left_cpu_at_ns: FxHashMap<u32, u64>,
    window_end_ns: u64,
    whole: Account,
    /// The part that a pause saves.
    user_functions: Account,
    /// These two count only the waits that would still get a stack, since the stream can be far behind a
    /// change of the rule.
    all_wait_stacks: Account,
    short_wait_stacks: Account,
}

impl CostMeter {
    pub(crate) fn new(cpus: u32) -> Self {
        Self { cpus, ..Self::default() }
    }

    /// Costs come before the sites that they are about.
    pub(crate) fn add_cost(&mut self, cost: Cost) {
        self.costs.push(cost);
    }

    pub(crate) fn add_site(&mut self, site: &Site) {
        let call_ns = match self.costs.iter().find(|cost| cost.applies_to(site)) {
            Some(cost) => cost.inside_ns.saturating_add(cost.outside_ns),
            None if site.parks => UNMEASURED_PARK_NS,
            None => 0,
        };
        self.sites.push(PricedSite { site: site.clone(), call_ns, spent_ns: 0 });
    }

    pub(super) fn set_waits(&mut self, waits: Option<WaitSource>) {
        self.waits = waits;
    }

    pub(super) fn waits(&self) -> Option<WaitSource> {
        self.waits
    }

    pub(super) fn sites(&self) -> &[PricedSite] {
        &self.sites
    }

    pub(super) fn site(&self, id: SiteId) -> Option<&PricedSite> {
        self.sites.get(id as usize)
    }

    pub(crate) fn spent_ns(&self) -> u64 {
        self.whole.spent_ns(self.cpus)
    }

    pub(super) fn spent_on_user_functions_ns(&self) -> u64 {
        self.user_functions.spent_ns(self.cpus)
    }

    pub(super) fn spent_on_wait_stacks_ns(&self) -> u64 {
        self.all_wait_stacks.spent_ns(self.cpus)
    }

    pub(super) fn spent_on_short_wait_stacks_ns(&self) -> u64 {
        self.short_wait_stacks.spent_ns(self.cpus)
    }

    pub(super) fn spent_on_function_ns(&self, function: &str) -> u64 {
        let own = self.sites.iter().filter(|priced| priced.site.name == function);
        own.fold(0, |sum_ns, priced| sum_ns.saturating_add(priced.spent_ns))
    }

    pub(crate) fn count(&mut self, events: &[Event]) {
        for event in events {
            if event.time_ns >= self.window_end_ns {
                self.begin_window(event.time_ns);
            }
            self.count_one(event);
        }
    }

    fn begin_window(&mut self, time_ns: u64) {
        self.window_end_ns = time_ns.saturating_add(WINDOW_NS);
        self.whole.close_window(self.cpus);
        self.user_functions.close_window(self.cpus);
        self.all_wait_stacks.close_window(self.cpus);
        self.short_wait_stacks.close_window(self.cpus);
    }

    fn count_one(&mut self, event: &Event) {
        let Event { tid, time_ns, .. } = *event;
        let left_cpu_at_ns = || self.left_cpu_at_ns.get(&tid).copied().unwrap_or(0);
        match event.kind {
            EventKind::Call(call) if call.step == Step::Enter => self.count_call(tid, call.site),
            EventKind::Sample(_) => self.whole.add(tid, SAMPLE_NS),
            EventKind::WaitStack { .. } => self.count_stack(tid, left_cpu_at_ns(), time_ns),
            // The waker copies its own stack, and pays for that.
            EventKind::Waker { other_tid, .. } => {
                self.count_stack(other_tid, left_cpu_at_ns(), time_ns);
            }
            EventKind::Parked { since_ns, .. } | EventKind::Readies { since_ns, .. } => {
                self.count_stack(tid, since_ns, time_ns);
            }
            EventKind::SwitchOut { state, .. } => {
                self.whole.add(tid, SWITCH_NS);
                if state == TaskState::Dead {
                    self.left_cpu_at_ns.remove(&tid);
                } else {
                    self.left_cpu_at_ns.insert(tid, time_ns);
                }
            }
            EventKind::SwitchIn { .. } | EventKind::Wake { .. } => self.whole.add(tid, SWITCH_NS),
            _ => {}
        }
    }

    fn count_call(&mut self, tid: u32, site: SiteId) {
        let Some(priced) = self.sites.get_mut(site as usize) else { return };
        priced.spent_ns = priced.spent_ns.saturating_add(priced.call_ns);
        self.whole.add(tid, priced.call_ns);
        if priced.site.is_user_function() {
            self.user_functions.add(tid, priced.call_ns);
        }
    }

    /// The thread `tid` has copied its stack, for a wait between these moments.
    fn count_stack(&mut self, tid: u32, from_ns: u64, until_ns: u64) {
        self.whole.add(tid, STACK_NS);
        let Some(waits) = self.waits else { return };
        if waits.weight_ns(from_ns, until_ns).is_some() {
            self.all_wait_stacks.add(tid, STACK_NS);
            if !waits.is_long(until_ns.saturating_sub(from_ns)) {
                self.short_wait_stacks.add(tid, STACK_NS);
            }
        }
    }
}
