//! The calls of a trace that never ends. It pairs them as any analysis does, and keeps nothing of a call,
//! a thread or a process that is over.

use std::collections::BTreeSet;

use crate::{
    analysis::{Analyzer, CallInterval, Entry, Interval, Options, add_saturating},
    event::{Event, EventKind, FunctionKind, Note, Sink as _, Sources, Step},
};

#[derive(Clone, Copy)]
pub(crate) struct MeteredFunction<'a> {
    pub(crate) name: &'a str,
    pub(crate) kind: FunctionKind,
    /// False for one that is probed only to follow others.
    pub(crate) is_reported: bool,
    pub(crate) is_detached: bool,
}

pub(crate) struct Meter {
    analyzer: Analyzer,
    /// Oldest first.
    open: BTreeSet<Entry>,
    probe_cost_ns: u64,
}

impl Meter {
    pub(crate) fn new() -> Self {
        let mut analyzer = Analyzer::for_intervals(Options::default(), Default::default());
        analyzer.forgets_exited = true;
        Self { analyzer, open: BTreeSet::new(), probe_cost_ns: 0 }
    }

    /// It has no use for stacks and warnings, which would only pile up.
    pub(crate) fn note(&mut self, note: &Note) {
        match note {
            Note::Sources(_) => self.analyzer.note(&Note::Sources(Sources::default())),
            Note::Warning { .. } => {}
            _ if note.is_definition() => {}
            _ => self.analyzer.note(note),
        }
    }

    /// Passes on each call that ends, whole or not.
    pub(crate) fn events(&mut self, events: &[Event], mut visit: impl FnMut(&CallInterval)) {
        // A change of coverage can have ended calls since the last events.
        self.take_intervals(&mut visit);
        // The intervals of so many stay in the CPU's cache.
        for batch in events.chunks(128) {
            self.analyzer.events(batch);
            self.take_intervals(&mut visit);
            for event in batch {
                if let EventKind::Call(call) = event.kind
                    && let Some(site) = self.analyzer.aggregator.functions.site(call.site)
                    && call.step == Step::Enter
                {
                    add_saturating(
                        &mut self.probe_cost_ns,
                        site.cost_ns.map(u64::from).iter().sum(),
                    );
                }
            }
        }
        self.analyzer.overview.peer_names.clear();
    }

    fn take_intervals(&mut self, visit: &mut impl FnMut(&CallInterval)) {
        self.analyzer.take_intervals(|interval| match interval {
            Interval::Entry(entry) => drop(self.open.insert(*entry)),
            Interval::Call(call) => {
                self.open.remove(&call.entry);
                visit(call);
            }
            _ => {}
        });
    }

    /// In the order of their numbers.
    pub(crate) fn functions(&self) -> impl ExactSizeIterator<Item = MeteredFunction<'_>> {
        (0..self.analyzer.aggregator.functions.totals.len()).map(|index| self.function(index))
    }

    pub(crate) fn function(&self, index: usize) -> MeteredFunction<'_> {
        let totals = &self.analyzer.aggregator.functions.totals[index];
        let (name, is_detached) = (&*totals.name, totals.detached_at_ns.is_some());
        MeteredFunction { name, kind: totals.kind, is_reported: totals.is_reported, is_detached }
    }

    /// Oldest first.
    pub(crate) fn open_calls(&self) -> impl Iterator<Item = Entry> {
        self.open.iter().copied().filter(|entry| !self.function(entry.function).is_detached)
    }

    /// Of the processes that are alive.
    pub(crate) fn pids(&self) -> impl Iterator<Item = u32> {
        self.analyzer.process_by_pid.keys().copied()
    }

    /// The estimated cost of the probes since the last time.
    pub(crate) fn take_probe_cost_ns(&mut self) -> u64 {
        std::mem::take(&mut self.probe_cost_ns)
    }

    /// By function, the incomplete requests of `--span` since the last time. Not all of those are passed on.
    pub(crate) fn take_incomplete_requests(&mut self) -> impl Iterator<Item = (usize, u64)> {
        let by_function = self.analyzer.aggregator.functions.take_calls().into_iter();
        by_function.map(|(function, calls)| (function as usize, calls.incomplete.values().sum()))
    }
}
