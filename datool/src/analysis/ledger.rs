//! Books each call that ends, whole or not, into the tree and into its function's figures.

use super::{
    Reason, Totals,
    functions::{FunctionId, Functions},
    grow,
    legacy::LegacyBook,
    tree::{NodeId, Tree},
};

/// The part of a thread's life that no cut call touches, both ends excluded.
#[derive(Clone, Copy, Default)]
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

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Returned(u64),
    Jumped,
    Incomplete(Reason),
}

/// A call that has just left its stack.
pub(super) struct Ended {
    pub(super) thread: usize,
    pub(super) function: FunctionId,
    pub(super) node: NodeId,
    pub(super) start_ns: u64,
    /// Its costs are those of its own probes alone.
    pub(super) spent: Spent,
    pub(super) in_children: Spent,
    pub(super) outcome: Outcome,

    /// Whether `--under` lets it count.
    pub(super) selected: bool,
    /// Too deep for the tree: it shares one level with its callees.
    pub(super) folded: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) functions: Functions,
    pub(super) tree: Tree,
    /// What this pass finds, by thread.
    pub(super) windows: Vec<Window>,
    /// What an earlier pass found, if calls outside the windows are to be dropped.
    pub(super) enforced: Option<Vec<Window>>,
    /// Whether only calls under a function in focus count.
    pub(super) has_focus: bool,
    pub(super) compensates: bool,
    pub(super) folded_calls: u64,
    /// By thread, if wanted.
    pub(super) legacy: Option<Vec<LegacyBook>>,
}

impl Ledger {
    fn admits(&self, thread: usize, start_ns: u64, duration_ns: u64) -> bool {
        let window = self.enforced.as_ref().and_then(|windows| windows.get(thread));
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

    /// Returns what the call takes out of its caller's time.
    #[inline]
    pub(super) fn book(&mut self, call: Ended) -> Spent {
        let Ended { mut spent, mut outcome, in_children, .. } = call;
        let is_kept = self.enforced.is_none();
        if !is_kept {
            if !matches!(outcome, Outcome::Incomplete(_))
                && !self.admits(call.thread, call.start_ns, spent.total_ns)
            {
                outcome = Outcome::Incomplete(Reason::CutOff);
            }
            if matches!(outcome, Outcome::Incomplete(_)) {
                spent = Spent { cost_ns: 0, cost_around_ns: 0, ..in_children };
            }
        }
        let own_ns = spent.total_ns.saturating_sub(in_children.total_ns);
        let own_off_cpu_ns = spent.off_cpu_ns.saturating_sub(in_children.off_cpu_ns);
        let self_ns = own_ns.saturating_sub(own_off_cpu_ns);
        // An estimate cannot take more than was measured.
        let own_cost_ns = spent.cost_ns.saturating_add(in_children.cost_around_ns).min(self_ns);
        spent.cost_ns = own_cost_ns.saturating_add(in_children.cost_ns);
        let less =
            |ns: u64, cost_ns: u64| if self.compensates { ns.saturating_sub(cost_ns) } else { ns };
        let mut shown = spent;
        if call.folded {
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
        self.folded_calls += u64::from(call.folded);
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
        if let Some(book) =
            self.legacy_book(call.thread).filter(|_| is_whole || (is_kept && spent.total_ns > 0))
        {
            book.cover(call.start_ns, spent.total_ns);
            if is_whole {
                book.record(Some(call.function), duration_ns, is_negative);
            }
        }
        if call.selected {
            let tally = &mut self.functions.tallies[call.function as usize];
            match outcome {
                Outcome::Returned(value) => tally.complete(duration_ns, Some(value)),
                Outcome::Jumped => tally.complete(duration_ns, None),
                Outcome::Incomplete(
                    Reason::Unwound
                    | Reason::ReturnMissed
                    | Reason::StillRunning
                    | Reason::ThreadExited,
                ) if tally.detached_at_ns.is_some() => {
                    tally.incomplete(Reason::Detached);
                }
                Outcome::Incomplete(reason) => tally.incomplete(reason),
            }
        }
        spent
    }
}
