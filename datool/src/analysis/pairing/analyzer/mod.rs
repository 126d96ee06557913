//! Takes the stream, and hands each event to its thread. `lifecycle` says which thread that is.

mod coverage;
mod lifecycle;
mod stacks;
mod values;

use rustc_hash::FxHashMap;

pub(in crate::analysis) use self::lifecycle::{SkippedLoss, UNFOLDED_THREADS, may_follow_exit};
use super::{
    requests::Requests,
    thread::{SideStacks, ThreadTracker},
};
use crate::{
    analysis::{
        Interval, Options, Peer, Reason, Switch, Wait,
        totals::{
            aggregator::{Aggregator, FirstPassResults},
            overview::Overview,
            summary,
            sums::{Sums, TraceFacts},
            tree::{NodeId, Tree},
        },
    },
    event::{ANY_THREAD, Context, Event, EventKind, MAX_COUNTERS, Note, Sink, TaskState},
    session::CutCalls,
};

const RECENT_THREADS: usize = 64;

#[derive(Default)]
struct Process {
    /// Those that are alive.
    threads: Vec<usize>,
    side: SideStacks,
    /// When it began to run its program, or else the trace.
    since_ns: u64,
}

/// Where a live thread's state is.
#[derive(Clone, Copy)]
struct Place {
    thread: usize,
    process: usize,
}

pub(crate) struct Analyzer {
    pub(in crate::analysis) options: Options,
    pub(in crate::analysis) aggregator: Aggregator,
    pub(in crate::analysis) overview: Overview,
    threads: Vec<ThreadTracker>,
    /// How many there have been, and how many have exited.
    started: usize,
    exited: usize,
    /// By pool, the thread into which the others are folded.
    pools: FxHashMap<String, usize>,
    /// The places in `threads` of those that have been folded.
    vacant: Vec<usize>,
    /// Nothing is kept of a thread or a process that has exited, so there can be no profile.
    pub(in crate::analysis) forgets_exited: bool,
    /// The places in `processes` of those that have been forgotten.
    vacant_processes: Vec<usize>,
    skipped_loss: SkippedLoss,
    processes: Vec<Process>,
    pub(in crate::analysis) process_by_pid: FxHashMap<u32, usize>,
    live_by_tid: FxHashMap<u32, Place>,
    /// A cache in front of `live_by_tid`, indexed by the low bits of the id. It has the pid too, since
    /// a process that is not wanted may get the id of a thread whose exit was lost.
    recent: [Option<([u32; 2], Place)>; RECENT_THREADS],
    requests: Requests,
    has_ended: bool,
    /// All time between two events of a thread is then unknown.
    lacks_switches: bool,
    /// The probes on Go's parks are going, one by one, so what they still send may be wrong.
    are_parks_detached: bool,
    /// Calls before this moment fall into a change of the probes.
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
            started: 0,
            exited: 0,
            pools: FxHashMap::default(),
            vacant: Vec::new(),
            forgets_exited: false,
            vacant_processes: Vec::new(),
            skipped_loss: SkippedLoss::default(),
            processes: Vec::new(),
            process_by_pid: FxHashMap::default(),
            live_by_tid: FxHashMap::default(),
            recent: [None; RECENT_THREADS],
            requests: Requests::default(),
            has_ended: false,
            lacks_switches: false,
            are_parks_detached: false,
            changing_until_ns: 0,
        }
    }

    pub(in crate::analysis) fn with_first_pass(
        options: Options,
        first_pass: FirstPassResults,
    ) -> Self {
        let mut analyzer = Self::new(options);
        analyzer.aggregator.is_plain &= first_pass.windows.is_none();
        analyzer.aggregator.first_pass = first_pass;
        analyzer
    }

    /// One that yields intervals, and adds nothing up.
    pub(in crate::analysis) fn for_intervals(
        options: Options,
        first_pass: FirstPassResults,
    ) -> Self {
        let mut analyzer = Self::with_first_pass(options, first_pass);
        analyzer.keep_intervals();
        analyzer.aggregator.tree = Tree::off();
        analyzer
    }

    /// Call it before the stream begins, and [`Self::take_intervals`] often.
    pub(in crate::analysis) fn keep_intervals(&mut self) {
        self.aggregator.intervals = Some(Vec::new());
    }

    /// Whether this pass would have counted other calls, had it known the stream's end.
    pub(in crate::analysis) fn needs_second_pass(&self) -> bool {
        self.options.cut_calls == CutCalls::Drop || !self.aggregator.focus_adoptions.is_empty()
    }

    /// An analyzer for the same stream, which knows what this one has found.
    pub(in crate::analysis) fn into_second_pass(mut self) -> Self {
        self.finish_threads();
        let Aggregator { windows, focus_adoptions, .. } = self.aggregator;
        let windows = (self.options.cut_calls == CutCalls::Drop).then_some(windows);
        Self::with_first_pass(self.options, FirstPassResults { windows, focus_adoptions })
    }

    /// Those of the calls that are open on the threads' stacks.
    pub(in crate::analysis) fn open_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.live_by_tid.values().flat_map(|place| self.threads[place.thread].open_nodes())
    }

    pub(in crate::analysis) fn take_intervals(&mut self, visit: impl FnMut(&Interval)) {
        if let Some(intervals) = &mut self.aggregator.intervals {
            intervals.iter().for_each(visit);
            intervals.clear();
        }
    }

    pub(in crate::analysis) fn into_sums(mut self) -> (TraceFacts, Sums) {
        self.finish_threads();
        self.vacant.sort_unstable();
        self.vacant.iter().rev().for_each(|index| drop(self.threads.swap_remove(*index)));
        let sums = summary::sums(&mut self.aggregator, self.threads);
        let Aggregator { functions, first_pass, .. } = self.aggregator;
        let Self { overview, options, .. } = self;
        (TraceFacts { overview, functions: functions.totals, options, first_pass }, sums)
    }

    pub(in crate::analysis) fn finish_threads(&mut self) {
        let end_ns = self.overview.end_ns;
        self.requests.give_up_all(Reason::StillRunning, Some(end_ns), &mut self.aggregator);
        for process in &mut self.processes {
            for thread in process.threads.drain(..) {
                self.threads[thread].finish(end_ns, &mut process.side, &mut self.aggregator);
            }
            process.side.close(Reason::StillRunning, Some(end_ns), &mut self.aggregator);
        }
    }

    /// Nearly all events are calls of a known thread, and take only this short way.
    #[inline(always)]
    fn event(&mut self, event: &Event) {
        self.overview.count(event);
        let (EventKind::Call(call), Some((ids, place))) =
            (&event.kind, self.recent[event.tid as usize % RECENT_THREADS])
        else {
            return self.any_event(event);
        };
        if ids != [event.pid, event.tid] {
            return self.any_event(event);
        }
        let side = &mut self.processes[place.process].side;
        self.threads[place.thread].call(call, event, side, &mut self.aggregator);
    }

    #[inline(never)]
    fn any_event(&mut self, event: &Event) {
        if let EventKind::Loss { .. } = event.kind {
            self.requests.give_up_all(Reason::EventsLost, None, &mut self.aggregator);
        }
        if event.tid == ANY_THREAD {
            return self.lose_everywhere(event.time_ns);
        }
        if let EventKind::PeerName { other_tid, comm } = event.kind {
            self.overview.peer_names.insert(other_tid, comm.text());
            return;
        }
        let Some(place) = self.place_of(event) else { return };
        self.recent[event.tid as usize % RECENT_THREADS] = Some(([event.pid, event.tid], place));
        let (thread, aggregator) = (&mut self.threads[place.thread], &mut self.aggregator);
        let side = &mut self.processes[place.process].side;
        let time_ns = event.time_ns.max(thread.clock.last_ns);
        thread.silent &= matches!(
            event.kind,
            EventKind::Wake { .. }
                | EventKind::Waker { .. }
                | EventKind::WaitStack { is_ongoing: true, .. }
        );
        if let EventKind::SwitchOut { .. } | EventKind::SwitchIn { .. } = event.kind
            && let Some(figures) = aggregator.da_tool_figures(place.thread)
        {
            let is_out = matches!(event.kind, EventKind::SwitchOut { .. });
            figures.switches.push(Switch { time_ns, cpu: event.cpu, is_out });
        }
        if matches!(
            event.kind,
            EventKind::Exec(_)
                | EventKind::Exit
                | EventKind::UntracedFork
                | EventKind::Sample(_)
                | EventKind::WaitStack { is_ongoing: false, .. }
        ) {
            thread.run(time_ns, event.cpu, side, aggregator);
        }
        match &event.kind {
            EventKind::Call(call) if thread.packed_values.is_empty() => {
                thread.call(call, event, side, aggregator)
            }
            EventKind::Call(call) => self.call_with_values(place, call, event),
            EventKind::Values(piece) => self.add_values(place, piece),
            EventKind::SwitchOut { state, other_tid, .. } => {
                let wait = match state {
                    TaskState::Runnable => Wait::Runqueue,
                    TaskState::Blocked => Wait::Blocked,
                    TaskState::Sleeping | TaskState::Stopped | TaskState::Dead => Wait::Sleep,
                };

                thread.run(time_ns, event.cpu, side, aggregator);
                thread.clock.switch_out(wait, *other_tid);
                if *state == TaskState::Dead {
                    self.remove_thread(place);
                }
            }
            EventKind::SwitchIn { .. } => thread.switch_in(time_ns, event.cpu, side, aggregator),
            EventKind::Start(comm) => {
                thread.comm = comm.text();
                thread.clock.suspect(Wait::Runqueue);
                thread.clock.assume_off_cpu();
            }
            EventKind::Rename(comm) => thread.comm = comm.text(),
            EventKind::Exec(comm) => {
                thread.comm = comm.text();
                self.exec(place);
            }
            EventKind::Exit => {
                thread.has_exited = true;
                thread.close_calls(Reason::ThreadExited, aggregator);
            }
            EventKind::UntracedFork => aggregator.untraced_forks += 1,
            EventKind::Loss { .. } => thread.lose_events(time_ns, side, aggregator),
            EventKind::Wake { other_tid, context: Context::Task } => {
                thread.clock.wake(time_ns, Peer::Thread(*other_tid))
            }
            EventKind::Wake { context, .. } => {
                thread.clock.wake(time_ns, Peer::Interrupt(*context))
            }
            EventKind::Count { counter, amount } if usize::from(*counter) < MAX_COUNTERS => thread
                .running_stack(side)
                .pending_detail()
                .counts
                .record((*counter).into(), *amount),
            EventKind::Sample(_)
            | EventKind::WaitStack { .. }
            | EventKind::Waker { .. }
            | EventKind::CpuHolder { .. }
            | EventKind::Parked { .. }
            | EventKind::Readies { .. } => self.stack_event(place, time_ns, &event.kind),
            EventKind::Count { .. } | EventKind::PeerName { .. } => {}
        }
    }

    fn lose_everywhere(&mut self, time_ns: u64) {
        for process in &mut self.processes {
            for thread in &process.threads {
                let thread = &mut self.threads[*thread];
                let time_ns = time_ns.max(thread.clock.last_ns);
                thread.lose_events(time_ns, &mut process.side, &mut self.aggregator);
            }
        }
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
            // da-tool takes all such time for running.
            Note::Sources(sources) if sources.lacks_switches && !self.options.is_for_da_tool => {
                (self.lacks_switches, self.aggregator.is_plain) = (true, false);
            }
            Note::Cost(cost) => self.aggregator.functions.costs.push(*cost),
            Note::Coverage { time_ns, change } => self.change_coverage(change, *time_ns),
            _ => {}
        }
    }

    fn events(&mut self, events: &[Event]) {
        if self.aggregator.is_plain && self.aggregator.intervals.is_none() {
            return events.iter().for_each(|event| self.event(event));
        }
        for event in events {
            if self.falls_in_change(event) {
                self.overview.count(event);
                continue;
            }
            let event = match self.options.is_for_da_tool {
                true => &Event { time_ns: whole_microseconds(event.time_ns), ..*event },
                false => event,
            };
            self.aggregator.cpu = event.cpu;
            self.event(event);
            if self.lacks_switches
                && let Some(place) = self.live_by_tid.get(&event.tid)
            {
                self.threads[place.thread].clock.look_away();
            }
        }
    }
}

fn whole_microseconds(time_ns: u64) -> u64 {
    time_ns - time_ns % 1000
}
