//! Estimates what the trace has cost its target.
//!
//! In each short window that is the cost to the worst-hit thread, or all threads' cost spread over the
//! CPUs if that is more. Probes have measured costs. Stacks and switches have assumed ones, on the high side.

use rustc_hash::FxHashMap;

use crate::{
    analysis::{add_saturating, totals::functions::Functions},
    event::{Event, EventKind, FunctionKind, Step, TaskState},
};

const WINDOW_NS: u64 = 100_000_000;
/// A timer's interrupt, and the copy of a stack.
const SAMPLE_NS: u64 = 15_000;
const STACK_NS: u64 = 8_000;
const SWITCH_NS: u64 = 400;

#[derive(Debug, Default)]
struct Meter {
    past_ns: u64,
    by_tid: FxHashMap<u32, u64>,
    worst_ns: u64,
    all_ns: u64,
}

impl Meter {
    fn add(&mut self, tid: u32, ns: u64) {
        let own_ns = self.by_tid.entry(tid).or_default();
        add_saturating(own_ns, ns);
        self.worst_ns = self.worst_ns.max(*own_ns);
        add_saturating(&mut self.all_ns, ns);
    }

    fn spent_ns(&self, cpus: u32) -> u64 {
        self.past_ns.saturating_add(self.worst_ns.max(self.all_ns / u64::from(cpus.max(1))))
    }
}

#[derive(Debug, Default)]
pub(super) struct Overhead {
    cpus: u32,
    /// When each living thread last left its CPU.
    left_at_ns: FxHashMap<u32, u64>,
    window_end_ns: u64,
    whole: Meter,
    /// The part that a pause saves.
    user_functions: Meter,
    /// Only of waits that would still get a stack. The stream can be far behind the least length.
    wait_stacks: Meter,
    /// Of each function's probes, on all threads.
    pub(super) by_function_ns: FxHashMap<usize, u64>,
}

impl Overhead {
    pub(super) fn new(cpus: u32) -> Self {
        Self { cpus, ..Self::default() }
    }

    pub(super) fn spent_ns(&self) -> u64 {
        self.whole.spent_ns(self.cpus)
    }

    pub(super) fn on_user_functions_ns(&self) -> u64 {
        self.user_functions.spent_ns(self.cpus)
    }

    pub(super) fn on_wait_stacks_ns(&self) -> u64 {
        self.wait_stacks.spent_ns(self.cpus)
    }

    /// The thread `tid` has copied its stack for a wait of this length.
    fn add_stack(&mut self, tid: u32, wait_ns: u64, min_wait_ns: u64) {
        self.whole.add(tid, STACK_NS);
        if wait_ns >= min_wait_ns {
            self.wait_stacks.add(tid, STACK_NS);
        }
    }

    /// Asleep and waiting for a CPU together, which is how the kernel side measures a wait.
    fn time_off_cpu_ns(&self, event: &Event) -> u64 {
        event.time_ns.saturating_sub(self.left_at_ns.get(&event.tid).copied().unwrap_or(0))
    }

    pub(super) fn count(&mut self, event: &Event, functions: &Functions, min_wait_ns: u64) {
        if event.time_ns >= self.window_end_ns {
            self.window_end_ns = event.time_ns.saturating_add(WINDOW_NS);
            for meter in [&mut self.whole, &mut self.user_functions, &mut self.wait_stacks] {
                *meter = Meter { past_ns: meter.spent_ns(self.cpus), ..Meter::default() };
            }
        }
        match event.kind {
            EventKind::Call(call) if call.step == Step::Enter => {
                let Some(site) = functions.site(call.site) else { return };
                let cost_ns = site.cost_ns.map(u64::from).iter().sum();
                self.whole.add(event.tid, cost_ns);
                if site.kind == FunctionKind::User && !site.parks {
                    self.user_functions.add(event.tid, cost_ns);
                    let function = site.function as usize;
                    add_saturating(self.by_function_ns.entry(function).or_default(), cost_ns);
                }
            }
            EventKind::Sample(_) => self.whole.add(event.tid, SAMPLE_NS),
            EventKind::WaitStack { .. } => {
                self.add_stack(event.tid, self.time_off_cpu_ns(event), min_wait_ns)
            }
            EventKind::Waker { other_tid, .. } => {
                self.add_stack(other_tid, self.time_off_cpu_ns(event), min_wait_ns)
            }
            EventKind::Parked { since_ns, .. } | EventKind::Readies { since_ns, .. } => {
                self.add_stack(event.tid, event.time_ns.saturating_sub(since_ns), min_wait_ns)
            }
            EventKind::SwitchOut { state, .. } => {
                self.whole.add(event.tid, SWITCH_NS);
                match state {
                    TaskState::Dead => self.left_at_ns.remove(&event.tid),
                    _ => self.left_at_ns.insert(event.tid, event.time_ns),
                };
            }
            EventKind::SwitchIn { .. } | EventKind::Wake { .. } => {
                self.whole.add(event.tid, SWITCH_NS)
            }
            _ => {}
        }
    }
}
