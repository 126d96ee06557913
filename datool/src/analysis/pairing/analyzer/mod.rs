//! Takes the stream, and hands each event to its thread.
//!
//! - `events` has the fast path for calls, and the slow path for all other events.
//! - `lifecycle` says which thread an event belongs to, as threads start, exec and exit.
//! - `coverage` follows the changes of the probes and of the traced processes.
//! - `stacks` takes the events that bring a stack trace, `values` those that bring values, and `requests`
//!   the transfers on sockets.

mod coverage;
mod events;
mod lifecycle;
mod requests;
mod stacks;
mod values;

use rustc_hash::FxHashMap;

pub(in crate::analysis) use self::lifecycle::{SkippedLoss, UNFOLDED_THREADS, may_follow_exit};
use super::{
    requests::Requests,
    spans::OpenSpans,
    thread::{SideStacks, ThreadTracker},
};
use crate::{
    analysis::{
        Interval, Options, Reason,
        totals::{
            aggregator::{Aggregator, FirstPassResults},
            overview::Overview,
            summary,
            sums::{Sums, TraceFacts},
            tree::{NodeId, Tree},
        },
    },
    event::{Event, Level, Note, Sink},
    session::CutCalls,
};

/// The size of the cache of recently seen threads.
const RECENT_THREADS: usize = 64;

/// What the threads of one process share.
#[derive(Default)]
struct Process {
    /// The live threads, as indexes into [`Analyzer::threads`].
    threads: Vec<usize>,
    side: SideStacks,
    /// When the process last called `exec`, or zero if the trace has not seen that.
    since_ns: u64,
}

/// Where the analyzer keeps the state of a live thread.
#[derive(Clone, Copy)]
struct ThreadSlot {
    /// An index into [`Analyzer::threads`].
    thread: usize,
    /// An index into [`Analyzer::processes`].
    process: usize,
}

/// Pairs the events of a stream, and adds up the calls and waits in its aggregator.
pub(crate) struct Analyzer {
    pub(in crate::analysis) options: Options,
    pub(in crate::analysis) aggregator: Aggregator,
    pub(in crate::analysis) overview: Overview,
    /// The live threads, and the exited ones whose figures are kept.
    threads: Vec<ThreadTracker>,
    /// How many threads there have been.
    started_threads: usize,
    /// How many threads have exited.
    exited_threads: usize,
    /// For each pool's name, the index of the thread into which its other threads are folded.
    pools: FxHashMap<String, usize>,
    /// The indexes in `threads` that are free again, since their threads were folded or forgotten.
    vacant_threads: Vec<usize>,
    /// If set, nothing is kept of a thread or a process that has exited, so there can be no profile.
    pub(in crate::analysis) forgets_exited: bool,
    /// The indexes in `processes` that are free again, since their processes were forgotten.
    vacant_processes: Vec<usize>,
    skipped_loss: SkippedLoss,
    processes: Vec<Process>,
    /// For each pid, an index into `processes`.
    pub(in crate::analysis) process_by_pid: FxHashMap<u32, usize>,
    live_by_tid: FxHashMap<u32, ThreadSlot>,
    /// A cache in front of `live_by_tid`, indexed by the low bits of the thread id. Its key is
    /// `[pid, tid]`, since a process that is not wanted may get the id of a thread whose exit was lost.
    recent: [Option<([u32; 2], ThreadSlot)>; RECENT_THREADS],
    spans: OpenSpans,
    /// `None` unless the trace has the transfers on sockets.
    pub(in crate::analysis) requests: Option<Box<Requests>>,
    /// The note that ends the trace has come.
    has_ended: bool,
    /// The trace has no context switches, so all time between two events of a thread is unknown.
    lacks_switches: bool,
    /// Below the full level, nothing is known of what threads do.
    level: Level,
    /// The probes on Go's parks are going, one by one, so what they still send may be wrong.
    are_parks_detached: bool,
    /// Calls before this moment fall into a change of the probes, and do not count.
    changing_until_ns: u64,
}

impl Analyzer {
    pub(crate) fn new(options: Options) -> Self {
        Self {
            aggregator: Aggregator {
                has_focus: options.under.is_some(),
                compensates: options.compensate,
                legacy: options.is_for_da_tool.then(Vec::new),
                is_plain: !options.compensate && !options.is_for_da_tool,
                ..Aggregator::default()
            },
            options,
            overview: Overview::default(),
            threads: Vec::new(),
            started_threads: 0,
            exited_threads: 0,
            pools: FxHashMap::default(),
            vacant_threads: Vec::new(),
            forgets_exited: false,
            vacant_processes: Vec::new(),
            skipped_loss: SkippedLoss::default(),
            processes: Vec::new(),
            process_by_pid: FxHashMap::default(),
            live_by_tid: FxHashMap::default(),
            recent: [None; RECENT_THREADS],
            spans: OpenSpans::default(),
            requests: None,
            has_ended: false,
            lacks_switches: false,
            level: Level::Full,
            are_parks_detached: false,
            changing_until_ns: 0,
        }
    }

    /// Makes an analyzer that knows what an earlier pass over the same stream has found.
    pub(in crate::analysis) fn with_first_pass(
        options: Options,
        first_pass: FirstPassResults,
    ) -> Self {
        let mut analyzer = Self::new(options);
        analyzer.aggregator.is_plain &= first_pass.windows.is_none();
        analyzer.aggregator.first_pass = first_pass;
        analyzer
    }

    /// Makes an analyzer that yields intervals, and builds no call tree.
    pub(in crate::analysis) fn for_intervals(
        options: Options,
        first_pass: FirstPassResults,
    ) -> Self {
        let mut analyzer = Self::with_first_pass(options, first_pass);
        analyzer.keep_intervals();
        analyzer.aggregator.tree = Tree::off();
        analyzer
    }

    /// Makes the analyzer yield intervals. Call this before the stream begins, and then call
    /// [`Self::take_intervals`] often, since they pile up.
    pub(in crate::analysis) fn keep_intervals(&mut self) {
        self.aggregator.intervals = Some(Vec::new());
        if let Some(requests) = &mut self.requests {
            requests.find_paths();
        }
    }

    /// Whether this pass would have counted other calls, had it known the stream's end.
    pub(in crate::analysis) fn needs_second_pass(&self) -> bool {
        self.options.cut_calls == CutCalls::Drop || !self.aggregator.focus_adoptions.is_empty()
    }

    /// Makes an analyzer for the same stream, which knows what this one has found.
    pub(in crate::analysis) fn into_second_pass(mut self) -> Self {
        self.finish_threads();
        let Aggregator { windows, focus_adoptions, .. } = self.aggregator;
        let windows = (self.options.cut_calls == CutCalls::Drop).then_some(windows);
        Self::with_first_pass(self.options, FirstPassResults { windows, focus_adoptions })
    }

    /// The tree nodes of the calls that are open on the threads' stacks.
    pub(in crate::analysis) fn open_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.live_by_tid.values().flat_map(|slot| self.threads[slot.thread].open_nodes())
    }

    /// Visits the intervals that have been yielded since the last call, and forgets them.
    pub(in crate::analysis) fn take_intervals(&mut self, mut visit: impl FnMut(&Interval)) {
        if let Some(intervals) = &mut self.aggregator.intervals {
            for interval in intervals.iter() {
                visit(interval);
            }
            intervals.clear();
        }
    }

    /// Ends the analysis, and returns its figures in the form in which they merge.
    pub(in crate::analysis) fn into_sums(mut self) -> (TraceFacts, Sums) {
        self.finish_threads();
        // The highest index goes first, so that `swap_remove` never moves a vacant thread.
        self.vacant_threads.sort_unstable();
        for &index in self.vacant_threads.iter().rev() {
            self.threads.swap_remove(index);
        }
        let sums = summary::sums(&mut self.aggregator, self.threads);
        let Aggregator { functions, first_pass, .. } = self.aggregator;
        let Self { overview, options, .. } = self;
        (TraceFacts { overview, functions: functions.totals, options, first_pass }, sums)
    }

    /// Ends all that is still open at the end of the trace. A second call does nothing.
    pub(in crate::analysis) fn finish_threads(&mut self) {
        let (end_ns, yielded) = (self.overview.end_ns, self.yielded());
        self.spans.give_up_all(Reason::StillRunning, Some(end_ns), &mut self.aggregator);
        for process in &mut self.processes {
            for thread in process.threads.drain(..) {
                self.threads[thread].finish(end_ns, &mut process.side, &mut self.aggregator);
            }
            process.side.close(Reason::StillRunning, Some(end_ns), &mut self.aggregator);
        }
        self.with_requests(yielded, |requests, around, aggregator| {
            requests.finish(end_ns, around, aggregator)
        });
    }
}

impl Sink for Analyzer {
    fn note(&mut self, note: &Note) {
        self.overview.note(note);
        self.aggregator.wait_source = self.overview.sampling.waits;
        if self.options.is_for_da_tool {
            self.overview.begin_ns = self.overview.begin_ns.map(whole_microseconds);
            self.overview.end_ns = whole_microseconds(self.overview.end_ns);
        }
        match note {
            Note::Site(site) => self.aggregator.functions.add_site(site, &self.options),
            Note::Thread(snapshot) => self.snapshot(snapshot),
            Note::End { .. } => self.has_ended = true,
            Note::Sources(sources) if sources.has_requests => {
                let requests = self.requests.insert(Box::default());
                // Nobody looks at the paths in a trace without an end.
                if self.aggregator.intervals.is_some() && !self.forgets_exited {
                    requests.find_paths();
                }
                self.aggregator.is_plain = false;
            }
            // Without switches a thread's time is unknown, except to da-tool, which takes it for running.
            Note::Sources(sources) if sources.lacks_switches && !self.options.is_for_da_tool => {
                self.lacks_switches = true;
                self.aggregator.is_plain = false;
            }
            Note::Cost(cost) => self.aggregator.functions.costs.push(*cost),
            Note::Counted(turns) => self.add_counted(turns),
            Note::Coverage { time_ns, change } => self.change_coverage(change, *time_ns),
            _ => {}
        }
    }

    fn events(&mut self, events: &[Event]) {
        // The usual analysis needs none of the tests of the full way.
        if self.aggregator.is_plain && self.aggregator.intervals.is_none() {
            for event in events {
                self.event(event);
            }
            return;
        }
        self.events_in_full(events, |_| ());
    }
}

impl Analyzer {
    /// Takes events under any options, and visits each that belongs to a thread of the analysis.
    #[inline(always)]
    pub(in crate::analysis) fn events_in_full(
        &mut self,
        events: &[Event],
        mut visit: impl FnMut(&Event),
    ) {
        for event in events {
            if self.falls_in_change(event) || self.falls_between_bursts(event) {
                self.overview.count(event);
                visit(event);
                continue;
            }
            let event = if self.options.is_for_da_tool {
                &Event { time_ns: whole_microseconds(event.time_ns), ..*event }
            } else {
                event
            };
            self.aggregator.cpu = event.cpu;
            let yielded = self.yielded();
            if self.event(event) {
                visit(event);
            }
            if self.requests.is_some() {
                self.follow_requests(event, yielded);
            }
            if (self.lacks_switches || self.level != Level::Full)
                && let Some(slot) = self.live_by_tid.get(&event.tid)
            {
                self.threads[slot.thread].clock.look_away();
            }
        }
    }
}

/// Rounds a time down to the microseconds in which da-tool counts.
fn whole_microseconds(time_ns: u64) -> u64 {
    time_ns - time_ns % 1000
}
