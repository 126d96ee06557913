//! Passes on the calls of a trace that never ends.
//!
//! Calls pair as in any analysis, but nothing is kept of a call, a thread or a process that is
//! over.

use std::collections::BTreeSet;

use crate::{
    analysis::{Analyzer, Coverage, Entry, Interval, OpenRequest, Options, add_saturating},
    event::{Event, EventKind, FunctionKind, Note, Sink as _, SiteId, Sources, Step},
};

/// The intervals of this many events stay in the CPU's cache until they are passed on.
const BATCH_EVENTS: usize = 128;

#[derive(Clone, Copy)]
pub(crate) struct MeteredFunction<'a> {
    pub(crate) name: &'a str,
    pub(crate) kind: FunctionKind,
    /// False for a function that is probed only to follow others.
    pub(crate) is_reported: bool,
    pub(crate) is_detached: bool,
}

pub(crate) struct Meter {
    analyzer: Analyzer,
    /// The calls that are open, oldest first.
    open: BTreeSet<Entry>,
    probe_cost_ns: u64,
}

impl Meter {
    pub(crate) fn new() -> Self {
        let mut analyzer = Analyzer::for_intervals(Options::default(), Default::default());
        analyzer.forgets_exited = true;
        Self { analyzer, open: BTreeSet::new(), probe_cost_ns: 0 }
    }

    /// Takes a note, unless it is about stacks, or only a report would show it. A meter has no use for those, and
    /// they would only pile up.
    pub(crate) fn note(&mut self, note: &Note) {
        match note {
            Note::Sources(sources) => {
                let has_requests = sources.has_requests;
                self.analyzer.note(&Note::Sources(Sources { has_requests, ..Sources::default() }))
            }
            Note::Warning { .. } | Note::Death(_) | Note::Throttling(_) => {}
            _ if note.is_definition() => {}
            _ => {
                self.analyzer.note(note);
                self.analyzer.overview.coverage = Coverage::default();
            }
        }
    }

    /// Passes on each call that ends, whole or not, and the turns of connections that are only counted.
    pub(crate) fn events(&mut self, events: &[Event], mut visit: impl FnMut(&Interval)) {
        // A change of coverage can have ended calls since the last events.
        self.take_intervals(&mut visit);
        for batch in events.chunks(BATCH_EVENTS) {
            self.analyzer.events(batch);
            self.take_intervals(&mut visit);
            self.count_probe_cost(batch);
        }
        self.analyzer.overview.peer_names.clear();
    }

    /// Passes on the requests whose replies have fallen silent, now that all events up to this moment have come.
    pub(crate) fn pass_time(&mut self, settled_ns: u64, mut visit: impl FnMut(&Interval)) {
        self.analyzer.pass_time(settled_ns);
        self.take_intervals(&mut visit);
    }

    /// Passes on all that is still open, after the stream's end.
    pub(crate) fn finish(&mut self, mut visit: impl FnMut(&Interval)) {
        self.analyzer.finish_threads();
        self.take_intervals(&mut visit);
    }

    /// Charges the whole cost of a call's probes at its entry.
    fn count_probe_cost(&mut self, events: &[Event]) {
        for event in events {
            if let EventKind::Call(call) = event.kind
                && let Some(site) = self.analyzer.aggregator.functions.site(call.site)
                && call.step == Step::Enter
            {
                let [inside_ns, outside_ns] = site.cost_ns.map(u64::from);
                add_saturating(&mut self.probe_cost_ns, inside_ns + outside_ns);
            }
        }
    }

    fn take_intervals(&mut self, visit: &mut impl FnMut(&Interval)) {
        self.analyzer.take_intervals(|interval| match interval {
            Interval::Entry(entry) => {
                self.open.insert(*entry);
            }
            Interval::Call(call) => {
                self.open.remove(&call.entry);
                visit(interval);
            }
            Interval::Counted { .. } | Interval::UntimedTurns { .. } => visit(interval),
            _ => {}
        });
    }

    /// All functions, in the order of their numbers.
    pub(crate) fn functions(&self) -> impl ExactSizeIterator<Item = MeteredFunction<'_>> {
        (0..self.analyzer.aggregator.functions.totals.len()).map(|index| self.function(index))
    }

    pub(crate) fn function(&self, index: usize) -> MeteredFunction<'_> {
        let totals = &self.analyzer.aggregator.functions.totals[index];
        MeteredFunction {
            name: &totals.name,
            kind: totals.kind,
            is_reported: totals.is_reported,
            is_detached: totals.detached_at_ns.is_some(),
        }
    }

    /// The open calls of the functions that still have probes, oldest first.
    pub(crate) fn open_calls(&self) -> impl Iterator<Item = Entry> {
        self.open.iter().copied().filter(|entry| !self.function(entry.function).is_detached)
    }

    pub(crate) fn open_requests(&self) -> impl Iterator<Item = OpenRequest> {
        self.analyzer.requests.iter().flat_map(|requests| requests.open_requests())
    }

    /// The name of a site's function. That of an upstream is its address.
    pub(crate) fn name_of_site(&self, site: SiteId) -> &str {
        self.analyzer.aggregator.functions.name_of_site(site)
    }

    /// The estimated cost of the probes since the last time.
    pub(crate) fn take_probe_cost_ns(&mut self) -> u64 {
        std::mem::take(&mut self.probe_cost_ns)
    }

    /// The number of incomplete spans and requests since the last time, by function.
    /// [`Self::events`] does not pass on all of those.
    pub(crate) fn take_incomplete_spans(&mut self) -> impl Iterator<Item = (usize, u64)> {
        let by_function = self.analyzer.aggregator.functions.take_calls().into_iter();
        by_function.map(|(function, calls)| (function as usize, calls.incomplete.values().sum()))
    }
}
