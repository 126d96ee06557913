//! Books each call that ends, whole or not, into the tree and into its function's figures.

use rustc_hash::FxHashMap;

use super::{
    CallSpan, Entry, Outcome, Reason, Span, StackId, Totals,
    functions::{FunctionId, Functions},
    grow,
    legacy::LegacyBook,
    tree::{MAX_TREE_DEPTH, NodeId, Tree},
};

/// The part of a thread's life that no cut call touches, both ends excluded.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    /// The latest return from a call that began before the trace.
    pub(super) after_ns: Option<u64>,
    /// The earliest entry of a call that outlasts the trace or the thread.
    pub(super) before_ns: Option<u64>,
}

impl Window {
    pub(super) fn open_after(&mut self, time_ns: u64) {
        self.after_ns = self.after_ns.max(Some(time_ns));
    }

    pub(super) fn close_before(&mut self, time_ns: u64) {
        self.before_ns = Some(self.before_ns.map_or(time_ns, |before| before.min(time_ns)));
    }

    fn holds(&self, start_ns: u64, end_ns: u64) -> bool {
        self.after_ns.is_none_or(|after| start_ns > after)
            && self.before_ns.is_none_or(|before| end_ns < before)
    }
}

/// What only the end of a trace shows, so that it takes a pass of its own.
#[derive(Clone, Debug, Default)]
pub(super) struct Foresight {
    /// By thread, if calls outside them are to be dropped.
    pub(super) windows: Option<Vec<Window>>,
    pub(super) focus_adoptions: FocusAdoptions,
}

/// For each prelude that the function in focus adopts: its number, and how many adoptions it has
/// had by the last of those. All its calls until then are inside that function.
pub(super) type FocusAdoptions = FxHashMap<u64, u32>;

/// A stretch of time, and how much of it was off the CPU.
#[derive(Clone, Copy, Default)]
pub(super) struct Spent {
    pub(super) total_ns: u64,
    pub(super) off_cpu_ns: u64,
    /// The cost of tracing within it.
    pub(super) cost_ns: u64,
    /// The cost of tracing that it causes around it.
    pub(super) cost_around_ns: u64,
}

impl Spent {
    #[inline]
    pub(super) fn add(&mut self, other: Self) {
        grow(&mut self.total_ns, other.total_ns);
        grow(&mut self.off_cpu_ns, other.off_cpu_ns);
        grow(&mut self.cost_ns, other.cost_ns);
        grow(&mut self.cost_around_ns, other.cost_around_ns);
    }
}

/// A call that has just left its stack.
pub(super) struct Ended {
    pub(super) stack: StackId,
    pub(super) depth: usize,
    pub(super) was_entered: bool,
    pub(super) function: FunctionId,
    pub(super) node: NodeId,
    pub(super) start_ns: u64,
    /// Its costs are those of its own probes alone.
    pub(super) spent: Spent,
    pub(super) in_children: Spent,
    pub(super) outcome: Outcome,
    /// Directly in it.
    pub(super) unknown_ns: u64,

    /// Whether `--under` lets it count.
    pub(super) selected: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) functions: Functions,
    pub(super) tree: Tree,
    /// What this pass finds, by thread.
    pub(super) windows: Vec<Window>,
    pub(super) focus_adoptions: FocusAdoptions,
    /// How many have begun.
    pub(super) preludes: u64,
    /// What an earlier pass found.
    pub(super) foresight: Foresight,
    /// Whether only calls under a function in focus count.
    pub(super) has_focus: bool,
    pub(super) compensates: bool,
    pub(super) folded_calls: u64,
    /// Ordinary calls, inside traced ones, of functions that are probed only to follow tail calls.
    pub(super) stray_helper_calls: u64,
    /// By thread, if wanted.
    pub(super) legacy: Option<Vec<LegacyBook>>,
    /// Those that have not been handed on yet, if they are wanted.
    pub(super) spans: Option<Vec<Span>>,
    /// That of the current event, if spans are wanted.
    pub(super) cpu: u32,
    /// Whether nothing is dropped, compensated or kept on the side.
    pub(super) is_plain: bool,
}

impl Ledger {
    fn admits(&self, thread: usize, start_ns: u64, duration_ns: u64) -> bool {
        let window = self.foresight.windows.as_ref().and_then(|windows| windows.get(thread));
        window.is_none_or(|window| window.holds(start_ns, start_ns + duration_ns))
    }

    #[inline]
    pub(super) fn legacy_book(&mut self, thread: usize) -> Option<&mut LegacyBook> {
        self.legacy.as_mut()?.get_mut(thread)
    }

    /// Books a time off the CPU as da-tool's call of `sched_switch`, and says whether it counts.
    pub(super) fn book_wait(&mut self, thread: usize, start_ns: u64, duration_ns: u64) -> bool {
        let is_admitted = self.admits(thread, start_ns, duration_ns);
        let Some(book) = self.legacy_book(thread).filter(|_| is_admitted) else { return false };
        book.cover(start_ns, duration_ns);
        book.record(None, duration_ns, false);
        true
    }

    /// Whether the call is left out, so that its own time becomes its caller's.
    pub(super) fn drops(&self, call: &Ended) -> bool {
        self.foresight.windows.is_some()
            && (matches!(call.outcome, Outcome::Incomplete(_))
                || !self.admits(call.stack.thread, call.start_ns, call.spent.total_ns))
    }

    /// Returns what the call takes out of its caller's time. `PLAIN` promises `is_plain` and a
    /// call that fits the tree, which leaves a fraction of the work.
    #[inline(always)]
    pub(super) fn book<const PLAIN: bool>(&mut self, call: &Ended) -> Spent {
        let Ended { mut spent, mut outcome, in_children, .. } = *call;
        let is_kept = PLAIN || self.foresight.windows.is_none();
        // Too deep for the tree: it shares one level with its callees.
        let is_folded = !PLAIN && call.depth >= MAX_TREE_DEPTH;
        if !is_kept && self.drops(call) {
            if !matches!(outcome, Outcome::Incomplete(_)) {
                outcome = Outcome::Incomplete(Reason::CutOff);
            }
            spent = Spent { cost_ns: 0, cost_around_ns: 0, ..in_children };
        }
        if let Outcome::Incomplete(
            Reason::Unwound | Reason::ReturnMissed | Reason::StillRunning | Reason::ThreadExited,
        ) = outcome
            && self.functions.tallies[call.function as usize].detached_at_ns.is_some()
        {
            outcome = Outcome::Incomplete(Reason::Detached);
        }
        let own_ns = spent.total_ns.saturating_sub(in_children.total_ns);
        let own_off_cpu_ns = spent.off_cpu_ns.saturating_sub(in_children.off_cpu_ns);
        let self_ns = own_ns.saturating_sub(own_off_cpu_ns);
        // An estimate cannot take more than was measured.
        let own_cost_ns = spent.cost_ns.saturating_add(in_children.cost_around_ns).min(self_ns);
        spent.cost_ns = own_cost_ns.saturating_add(in_children.cost_ns);
        let less = |ns: u64, cost_ns: u64| {
            if !PLAIN && self.compensates { ns.saturating_sub(cost_ns) } else { ns }
        };
        let mut shown = spent;
        if is_folded {
            shown = Spent {
                total_ns: own_ns,
                off_cpu_ns: own_off_cpu_ns,
                cost_ns: own_cost_ns,
                ..spent
            };
        }
        shown.total_ns = less(shown.total_ns, shown.cost_ns);
        let (self_ns, duration_ns) =
            (less(self_ns, own_cost_ns), less(spent.total_ns, spent.cost_ns));
        let is_whole = !matches!(outcome, Outcome::Incomplete(_));
        let is_negative = matches!(outcome, Outcome::Returned(value) if (value as i32) < 0);
        self.folded_calls += u64::from(is_folded);
        self.tree.totals(call.node).add(&Totals {
            calls: u64::from(is_whole),
            incomplete: u64::from(!is_whole),
            incomplete_ns: if is_whole { 0 } else { shown.total_ns },
            total_ns: shown.total_ns,
            self_ns,
            cost_ns: shown.cost_ns,
            off_cpu_ns: shown.off_cpu_ns,
            negative: u64::from(is_negative),
            ..Totals::default()
        });
        if !PLAIN
            && let Some(book) = self
                .legacy_book(call.stack.thread)
                .filter(|_| is_whole || (is_kept && spent.total_ns > 0))
        {
            book.cover(call.start_ns, spent.total_ns);
            if is_whole {
                book.record(Some(call.function), duration_ns, is_negative);
            }
        }
        if !PLAIN
            && call.selected
            && let Some(spans) = &mut self.spans
        {
            let Ended { start_ns, stack, depth, was_entered, .. } = *call;
            let entry = Entry { start_ns, stack, depth, function: call.function as usize };
            let end_ns = start_ns + call.spent.total_ns;
            spans.push(Span::Call(CallSpan {
                entry,
                was_entered,
                end_ns,
                duration_ns,
                self_ns,
                unknown_ns: call.unknown_ns.min(self_ns),
                outcome,
                cpu: self.cpu,
            }));
        }
        if call.selected {
            let tally = &mut self.functions.tallies[call.function as usize];
            match outcome {
                Outcome::Returned(value) => tally.complete(duration_ns, Some(value)),
                Outcome::Jumped => tally.complete(duration_ns, None),
                Outcome::Incomplete(reason) => tally.incomplete(reason, duration_ns),
            }
        }
        spent
    }
}
