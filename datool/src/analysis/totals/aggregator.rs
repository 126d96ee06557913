//! Adds each call that ends, complete or not, to the call tree and to its function's figures.
//!
//! The pairing knows how long a call took, and how much of that its callees took. This module works
//! out the rest: the call's self time, the cost of its probes, and what the caller must subtract
//! from its own time. A call's total always equals its self time, plus its own time off the CPU,
//! plus its callees' totals.
//!
//! Three things make a call count for less than was measured. `--compensate` takes out the
//! estimated cost of the probes. `--cut-calls drop` leaves a call out, and gives its own time to
//! its caller. A call that is too deep for the tree is shown beside its callees, and so without
//! their time.

use rustc_hash::FxHashMap;

use super::{
    functions::{FunctionId, Functions},
    legacy::DaToolFigures,
    tree::{MAX_TREE_DEPTH, NodeId, Tree},
    wait_sums::WaitSums,
};
use crate::analysis::{
    CallInterval, Entry, Interval, Outcome, Reason, StackId, Totals, Values, add_saturating,
};
use crate::event::WaitSource;

/// The part of a thread's life that is outside all cut calls, which are the calls whose entry or
/// return the trace does not have. Both ends are excluded.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::analysis) struct Window {
    /// The latest return from a call that began before the trace.
    pub(in crate::analysis) after_ns: Option<u64>,
    /// The earliest entry of a call that outlasts the trace or the thread.
    pub(in crate::analysis) before_ns: Option<u64>,
}

impl Window {
    fn holds(&self, start_ns: u64, end_ns: u64) -> bool {
        self.after_ns.is_none_or(|after| start_ns > after)
            && self.before_ns.is_none_or(|before| end_ns < before)
    }
}

/// What only the end of a trace shows, so that it takes a pass of its own.
#[derive(Clone, Debug, Default)]
pub(in crate::analysis) struct FirstPassResults {
    /// Each thread's window, if the calls outside it are to be dropped.
    pub(in crate::analysis) windows: Option<Vec<Window>>,
    pub(in crate::analysis) focus_adoptions: FocusAdoptions,
}

/// The unknown callers that turn out to be inside the function in focus, which `--under` names.
///
/// A return without an entry *adopts* the calls that the unknown caller has made so far. The key is
/// the unknown caller's number. The value is how many adoptions it has had by the last one that the
/// function in focus made. All its calls until then are inside that function.
pub(in crate::analysis) type FocusAdoptions = FxHashMap<u64, u32>;

/// A stretch of time, and how much of it was off the CPU.
#[derive(Clone, Copy, Default)]
pub(in crate::analysis) struct Times {
    pub(in crate::analysis) total_ns: u64,
    pub(in crate::analysis) off_cpu_ns: u64,
    /// The cost of tracing that falls within the stretch.
    pub(in crate::analysis) cost_ns: u64,
    /// The cost of tracing that the stretch causes just outside itself, in the caller.
    pub(in crate::analysis) cost_around_ns: u64,
}

impl Times {
    #[inline]
    pub(in crate::analysis) fn add(&mut self, other: Self) {
        add_saturating(&mut self.total_ns, other.total_ns);
        add_saturating(&mut self.off_cpu_ns, other.off_cpu_ns);
        add_saturating(&mut self.cost_ns, other.cost_ns);
        add_saturating(&mut self.cost_around_ns, other.cost_around_ns);
    }
}

/// A call that has just left its stack.
pub(in crate::analysis) struct Ended {
    pub(in crate::analysis) stack: StackId,
    pub(in crate::analysis) depth: usize,
    pub(in crate::analysis) was_entered: bool,
    pub(in crate::analysis) function: FunctionId,
    pub(in crate::analysis) node: NodeId,
    pub(in crate::analysis) start_ns: u64,
    /// The call's times, callees included. The costs in it are those of the call's own probes
    /// alone.
    pub(in crate::analysis) spent: Times,
    /// The times of the call's callees together.
    pub(in crate::analysis) in_children: Times,
    pub(in crate::analysis) outcome: Outcome,
    /// The unknown time in the call, outside its callees.
    pub(in crate::analysis) unknown_ns: u64,
    /// Whether `--under` lets the call count.
    pub(in crate::analysis) selected: bool,
}

/// The times of an ended call, in the forms in which they are recorded.
struct Breakdown {
    /// What the caller subtracts from its own time. This is never compensated, and its cost includes
    /// that of the callees.
    spent: Times,
    /// What the call adds to its node in the tree.
    in_tree: Times,
    self_ns: u64,
    /// What the call adds to its function's latency.
    duration_ns: u64,
}

/// The figures of one pass, to which the pairing adds as it goes.
#[derive(Default)]
pub(in crate::analysis) struct Aggregator {
    pub(in crate::analysis) functions: Functions,
    pub(in crate::analysis) tree: Tree,
    pub(in crate::analysis) long_waits: WaitSums,
    /// Which waits get a stack, if any do.
    pub(in crate::analysis) wait_source: Option<WaitSource>,
    /// The window that this pass finds for each thread, if a later pass will drop cut calls.
    pub(in crate::analysis) windows: Vec<Window>,
    pub(in crate::analysis) focus_adoptions: FocusAdoptions,
    /// How many unknown callers have begun, which also numbers them.
    pub(in crate::analysis) unknown_callers: u64,
    /// What an earlier pass found.
    pub(in crate::analysis) first_pass: FirstPassResults,
    /// Whether only calls under a function in focus count.
    pub(in crate::analysis) has_focus: bool,
    pub(in crate::analysis) compensates: bool,
    /// The number of calls that were too deep for the tree.
    pub(in crate::analysis) folded_calls: u64,
    /// Ordinary calls, inside traced ones, of functions that are probed only to follow tail calls.
    pub(in crate::analysis) stray_helper_calls: u64,
    pub(in crate::analysis) untraced_forks: u64,
    /// Each thread's figures for da-tool's formats, if those are wanted.
    pub(in crate::analysis) legacy: Option<Vec<DaToolFigures>>,
    /// The intervals that have not been handed on yet; `None` if none are wanted.
    pub(in crate::analysis) intervals: Option<Vec<Interval>>,
    /// The CPU of the current event, if intervals are wanted.
    pub(in crate::analysis) cpu: u32,
    /// The values of the current event, if intervals are wanted, until a frame takes them.
    pub(in crate::analysis) values: Option<Values>,
    /// Whether calls may take the fast path: nothing is dropped, compensated or kept for da-tool.
    pub(in crate::analysis) is_plain: bool,
}

impl Aggregator {
    pub(in crate::analysis) fn open_window(&mut self, thread: usize, time_ns: u64) {
        if let Some(window) = self.windows.get_mut(thread) {
            window.after_ns = window.after_ns.max(Some(time_ns));
        }
    }

    pub(in crate::analysis) fn close_window(&mut self, thread: usize, time_ns: u64) {
        if let Some(window) = self.windows.get_mut(thread) {
            window.before_ns = Some(window.before_ns.map_or(time_ns, |before| before.min(time_ns)));
        }
    }

    /// Whether a stretch of time lies in the window that the first pass found, if it found any.
    fn admits(&self, thread: usize, start_ns: u64, duration_ns: u64) -> bool {
        let window = self.first_pass.windows.as_ref().and_then(|windows| windows.get(thread));
        window.is_none_or(|window| window.holds(start_ns, start_ns + duration_ns))
    }

    #[inline]
    pub(in crate::analysis) fn da_tool_figures(
        &mut self,
        thread: usize,
    ) -> Option<&mut DaToolFigures> {
        self.legacy.as_mut()?.get_mut(thread)
    }

    /// Records a time off the CPU as da-tool's call of `sched_switch`, and says whether it counts.
    pub(in crate::analysis) fn record_wait(
        &mut self,
        thread: usize,
        start_ns: u64,
        duration_ns: u64,
    ) -> bool {
        let is_admitted = self.admits(thread, start_ns, duration_ns);
        let Some(figures) = self.da_tool_figures(thread).filter(|_| is_admitted) else {
            return false;
        };
        figures.cover(start_ns, duration_ns);
        figures.record(None, duration_ns, false);
        true
    }

    /// Whether the call is left out, so that its own time becomes its caller's.
    pub(in crate::analysis) fn drops(&self, call: &Ended) -> bool {
        self.first_pass.windows.is_some()
            && (matches!(call.outcome, Outcome::Incomplete(_))
                || !self.admits(call.stack.thread, call.start_ns, call.spent.total_ns))
    }

    /// Records a call that has ended, and returns what it takes out of its caller's time.
    ///
    /// `PLAIN` promises `is_plain` and a call that fits the tree, which leaves a fraction of the
    /// work. Without `INTERVALS`, no interval is kept. The values come apart from the call, so that
    /// the call has nothing to drop, and the compiler can keep it in registers.
    #[inline(always)]
    pub(in crate::analysis) fn record<const PLAIN: bool, const INTERVALS: bool>(
        &mut self,
        call: &Ended,
        values: Option<Values>,
    ) -> Times {
        let Ended { mut spent, mut outcome, in_children, .. } = *call;
        let keeps_cut_calls = PLAIN || self.first_pass.windows.is_none();
        if !keeps_cut_calls && self.drops(call) {
            if !matches!(outcome, Outcome::Incomplete(_)) {
                outcome = Outcome::Incomplete(Reason::CutOff);
            }
            spent = Times { cost_ns: 0, cost_around_ns: 0, ..in_children };
        }
        let outcome = self.allow_for_detaching(call.function, outcome);
        let is_whole = !matches!(outcome, Outcome::Incomplete(_));
        let is_negative = matches!(outcome, Outcome::Returned(value) if (value as i32) < 0);

        // A call that is too deep for the tree shares one level with its callees.
        let is_folded = !PLAIN && call.depth >= MAX_TREE_DEPTH;
        self.folded_calls += u64::from(is_folded);
        let Breakdown { spent, in_tree, self_ns, duration_ns } =
            self.break_down::<PLAIN>(spent, in_children, is_folded);
        self.tree.totals(call.node).add(&Totals {
            calls: u64::from(is_whole),
            incomplete: u64::from(!is_whole),
            incomplete_ns: if is_whole { 0 } else { in_tree.total_ns },
            total_ns: in_tree.total_ns,
            self_ns,
            cost_ns: in_tree.cost_ns,
            off_cpu_ns: in_tree.off_cpu_ns,
            negative: u64::from(is_negative),
            ..Totals::default()
        });

        if !PLAIN
            && let Some(figures) = self.da_tool_figures(call.stack.thread)
            && (is_whole || (keeps_cut_calls && spent.total_ns > 0))
        {
            figures.cover(call.start_ns, spent.total_ns);
            if is_whole {
                figures.record(Some(call.function), duration_ns, is_negative);
            }
        }

        if INTERVALS
            && call.selected
            && let Some(intervals) = &mut self.intervals
        {
            let Ended { start_ns, stack, depth, function, was_entered, unknown_ns, .. } = *call;
            let end_ns = start_ns + call.spent.total_ns;
            let off_cpu_ns = spent.off_cpu_ns;
            let cpu = self.cpu;
            Interval::append(intervals, move || {
                Interval::Call(CallInterval {
                    entry: Entry { start_ns, stack, depth, function: function as usize },
                    was_entered,
                    end_ns,
                    duration_ns,
                    self_ns,
                    unknown_ns: unknown_ns.min(self_ns),
                    off_cpu_ns,
                    outcome,
                    cpu,
                    values,
                    request: None,
                })
            });
            // A pass without a tree wants only the intervals.
            if self.tree.is_off() {
                return spent;
            }
        }

        if call.selected {
            let totals = &mut self.functions.totals[call.function as usize];
            match outcome {
                Outcome::Returned(value) => totals.complete(duration_ns, Some(value)),
                Outcome::Jumped => totals.complete(duration_ns, None),
                Outcome::Incomplete(reason) => totals.incomplete(reason, duration_ns),
            }
        }
        spent
    }

    /// Corrects the reason for a missing return if the function's probes have been removed, since its
    /// return could not have been seen then.
    #[inline(always)]
    fn allow_for_detaching(&self, function: FunctionId, outcome: Outcome) -> Outcome {
        let lacks_return = matches!(
            outcome,
            Outcome::Incomplete(
                Reason::Unwound
                    | Reason::ReturnMissed
                    | Reason::StillRunning
                    | Reason::ThreadExited
            )
        );
        if lacks_return && self.functions.totals[function as usize].detached_at_ns.is_some() {
            Outcome::Incomplete(Reason::Detached)
        } else {
            outcome
        }
    }

    /// Separates a call's own time and cost from its callees', and compensates if that is asked for.
    #[inline(always)]
    fn break_down<const PLAIN: bool>(
        &self,
        mut spent: Times,
        in_children: Times,
        is_folded: bool,
    ) -> Breakdown {
        let own_ns = spent.total_ns.saturating_sub(in_children.total_ns);
        let own_off_cpu_ns = spent.off_cpu_ns.saturating_sub(in_children.off_cpu_ns);
        let self_ns = own_ns.saturating_sub(own_off_cpu_ns);
        // An estimate cannot take more than was measured.
        let own_cost_ns = spent.cost_ns.saturating_add(in_children.cost_around_ns).min(self_ns);
        spent.cost_ns = own_cost_ns.saturating_add(in_children.cost_ns);

        let compensated = |ns: u64, cost_ns: u64| {
            if !PLAIN && self.compensates { ns.saturating_sub(cost_ns) } else { ns }
        };
        let mut in_tree = spent;
        if is_folded {
            in_tree.total_ns = own_ns;
            in_tree.off_cpu_ns = own_off_cpu_ns;
            in_tree.cost_ns = own_cost_ns;
        }
        in_tree.total_ns = compensated(in_tree.total_ns, in_tree.cost_ns);
        Breakdown {
            spent,
            in_tree,
            self_ns: compensated(self_ns, own_cost_ns),
            duration_ns: compensated(spent.total_ns, spent.cost_ns),
        }
    }
}
