//! Takes the stream of one target: meters it, keeps its last seconds, and has its dumps written.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread::{Builder, JoinHandle},
    time::{Duration, SystemTime},
};

use nix::time::ClockId;

use super::{
    Assignment, Dumps, Handover, Link, Order, Update,
    protocol::{Dumped, Figures, HEARTBEAT},
    renewal::{Footprint, Renewal},
    tallies::Tally,
    trigger::{Action, Stall, Trigger},
};
use crate::{
    analysis::{CallInterval, questions::meter::Meter},
    capture::{self, Observer, Progress},
    event::{CoverageChange, Dump, Event, FunctionKind, Note, Occasion, Origin, Sink},
    phrases::some_of,
    recording::{Excerpt, FlightRecorder},
    session::{Members, Plan, search, watch_flags::WatchFlags},
};

/// How often new calls are sent to the service.
const UPDATE_INTERVAL: Duration = Duration::from_millis(150);
/// With up to so many functions, each has its series from the start, so that its first call is an increase.
const FEW_FUNCTIONS: usize = 100;
/// A dump begins at least this long before its stall.
const LEAD_NS: u64 = 500_000_000;
/// A warning is shown once, unless so many others have come since.
const REMEMBERED_WARNINGS: usize = 200;

pub(crate) struct Watcher<'a> {
    plan: &'a Plan,
    members: &'a Members,
    flags: &'a WatchFlags,
    label: &'a str,
    link: &'a Link,
    meter: Meter,
    /// By the meter's numbers: each function's kind and limit.
    functions: Vec<(FunctionKind, Option<u64>)>,
    tallies: BTreeMap<usize, Tally>,
    recorder: FlightRecorder,
    trigger: Trigger,
    dumps: Dumps,
    writing: Option<JoinHandle<Dumped>>,
    wants_waits: bool,
    renewal: Renewal,
    has_new_detachment: bool,
    warnings: BTreeSet<String>,
    /// The latest, and the one that the service was last told of, with the CPU time by then.
    progress: Progress,
    told: Option<(Progress, u64)>,
    has_checked_limits: bool,
    has_ended: bool,
}

fn anonymous_bytes() -> u64 {
    let pages = procfs::process::Process::myself().and_then(|own| own.statm());
    pages.map_or(0, |pages| pages.resident.saturating_sub(pages.shared) * procfs::page_size())
}

impl<'a> Watcher<'a> {
    pub(crate) fn new(
        plan: &'a Plan,
        members: &'a Members,
        flags: &'a WatchFlags,
        assignment: &'a Assignment,
        link: &'a Link,
        dumps: Dumps,
    ) -> Self {
        Self {
            plan,
            members,
            flags,
            label: &assignment.label,
            link,
            meter: Meter::new(),
            functions: Vec::new(),
            tallies: BTreeMap::new(),
            recorder: FlightRecorder::default(),
            trigger: Trigger::new(assignment.handover.paid_ns),
            dumps,
            writing: None,
            wants_waits: false,
            renewal: Renewal::new(assignment.handover.patience),
            has_new_detachment: false,
            warnings: BTreeSet::new(),
            progress: Progress::default(),
            told: None,
            has_checked_limits: false,
            has_ended: false,
        }
    }

    /// Sends the last figures, and writes the dump that was still to come.
    pub(crate) fn finish(mut self) {
        self.send_figures();
        self.finish_writing();
        if let Some(Action::Dump(stall)) = self.trigger.finish(self.progress.settled_ns) {
            self.dump(stall);
            self.finish_writing();
        }
    }

    fn learn_functions(&mut self) {
        for (index, function) in self.meter.functions().enumerate().skip(self.functions.len()) {
            let limits = self.flags.slower_than.iter().filter(|limit| limit.is_for(function.name));
            self.functions.push((function.kind, limits.map(|limit| limit.ns).min()));
            if function.is_reported && index < FEW_FUNCTIONS {
                self.tallies.insert(index, Tally::new(function.kind));
            }
        }
    }

    /// System calls and requests have no sites until they happen.
    fn warn_of_idle_limits(&mut self) {
        let is_idle = |name: &&str| {
            name.parse::<syscalls::Sysno>().is_err() && *name != crate::event::ALL_REQUESTS
        };
        let unused = self
            .flags
            .slower_than
            .iter()
            .filter(|limit| !self.meter.functions().any(|it| limit.is_for(it.name)));
        let names = some_of(unused.map(|limit| &*limit.subject).filter(is_idle), 6);
        if !names.is_empty() {
            let text = format!(
                "--slower-than names {names}, and no such function is traced so far; `datool list` shows the names"
            );
            self.note(&Note::Warning { text });
        }
    }

    /// Counts the calls that the meter passes on in this step.
    fn count_calls(&mut self, step: impl FnOnce(&mut Meter, &mut dyn FnMut(&CallInterval))) {
        step(&mut self.meter, &mut |call| {
            let (kind, limit_ns) = self.functions[call.entry.function];
            let is_withheld = limit_ns.is_some_and(|limit_ns| self.trigger.end(call, limit_ns));
            self.tallies
                .entry(call.entry.function)
                .or_insert(Tally::new(kind))
                .add(call, is_withheld);
        });
    }

    fn send_figures(&mut self) {
        for (function, count) in self.meter.take_incomplete_spans() {
            self.tallies.entry(function).or_insert(Tally::new(FunctionKind::Span)).incomplete +=
                count;
        }
        let cpu_ns = ClockId::CLOCK_PROCESS_CPUTIME_ID
            .now()
            .map_or(0, |it| Duration::from(it).as_nanos() as u64);
        let (then, cpu_then_ns) = self.told.replace((self.progress, cpu_ns)).unwrap_or_default();
        let named = |(function, tally)| (self.meter.function(function).name.to_owned(), tally);
        let functions = std::mem::take(&mut self.tallies).into_iter().map(named).collect();
        self.link.send(&Update::Figures(Figures {
            functions,
            events: self.progress.received - then.received,
            lost: self.progress.lost.saturating_sub(then.lost),
            probe_cost_ns: self.meter.take_probe_cost_ns(),
            cpu_ns: cpu_ns.saturating_sub(cpu_then_ns),
            skipped_dumps: std::mem::take(&mut self.trigger.skipped),
            memory_bytes: anonymous_bytes(),
            processes: self.progress.processes,
            detached_functions: self
                .meter
                .functions()
                .filter(|it| it.is_detached && it.is_reported)
                .count(),
        }));
    }

    /// A command's next worker would run it again.
    fn renew_if_due(&mut self) {
        let (elapsed, can_renew) = (self.progress.elapsed, self.plan.flags.command.is_empty());
        if std::mem::take(&mut self.has_new_detachment) {
            let retry = self.renewal.note_detach(elapsed).filter(|_| can_renew);
            let detached = self.meter.functions().filter(|it| it.is_detached).map(|it| it.name);
            log::warn!(
                "{}: detached {} to keep within --max-overhead{}; to allow more, raise that",
                self.label,
                some_of(detached, 6),
                retry
                    .map(|it| format!(", until the next try in {} s", it.as_secs()))
                    .unwrap_or_default()
            );
        }
        let footprint = || Footprint {
            bytes: anonymous_bytes().saturating_sub(self.recorder.bytes() as u64),
            descriptors: std::fs::read_dir("/proc/self/fd")
                .map_or(0, Iterator::count)
                .saturating_sub(self.progress.processes),
        };
        // A successor has no past to dump.
        if can_renew
            && self.trigger.stall_start_ns().is_none()
            && let Some(patience) = self.renewal.step(elapsed, footprint)
        {
            // They must fit a command line.
            const MAX_PIDS: usize = 10_000;
            let follows_children = self.plan.flags.follow_forks || self.plan.flags.tree;
            let pids =
                self.meter.pids().take(if follows_children { MAX_PIDS } else { 0 }).collect();
            let (paid_ns, ticks_since_boot) = (self.trigger.paid_ns, capture::ticks_since_boot());
            self.link.send(&Update::Renew(Handover { patience, paid_ns, pids, ticks_since_boot }));
        }
    }

    fn open_since_ns(meter: &Meter) -> Vec<u64> {
        meter.open_calls().map(|entry| entry.start_ns).collect()
    }

    fn run_flight_recorder(&mut self) {
        let Progress { settled_ns, lost, .. } = self.progress;
        if self.writing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.finish_writing();
            let has_limits = !self.flags.slower_than.is_empty();
            let open = self.meter.open_calls().take_while(|_| has_limits);
            let limited = open.filter_map(|entry| Some((entry, self.functions[entry.function].1?)));
            match self.trigger.step(settled_ns, limited) {
                Some(Action::TakeWaits) => self.wants_waits = true,
                Some(Action::Dump(stall)) => self.dump(stall),
                None => {}
            }
        }
        let limits_ns = self.flags.slower_than.iter().map(|limit| limit.ns.saturating_add(LEAD_NS));
        let keep_ns =
            limits_ns.fold(self.flags.keep.as_nanos().try_into().unwrap_or(u64::MAX), u64::max);
        let for_stall_ns =
            self.trigger.stall_start_ns().map_or(u64::MAX, |it| it.saturating_sub(LEAD_NS));
        let wanted_ns = settled_ns.saturating_sub(keep_ns).min(for_stall_ns);
        self.recorder.advance((settled_ns, lost), wanted_ns, || Self::open_since_ns(&self.meter));
    }

    fn dump(&mut self, stall: Option<Stall>) {
        let Progress { settled_ns, lost, .. } = self.progress;
        let excerpt = self.recorder.excerpt((settled_ns, lost), Self::open_since_ns(&self.meter));
        let function = stall.map(|it| self.meter.function(it.entry.function).name.to_owned());
        let occasion = stall.map_or(Occasion::Signal, |it| it.occasion(settled_ns));
        let lead = self.introduction(&excerpt, function.clone(), occasion);
        let (dumps, uncounted_ns) = (self.dumps.clone(), stall.and_then(|it| it.complete_ns()));
        let function = function.unwrap_or_default();
        let outcome = move |file: std::io::Result<std::path::PathBuf>| {
            let file =
                file.map(|path| path.display().to_string()).map_err(|error| error.to_string());
            Dumped { occasion, function: function.clone(), uncounted_ns, file }
        };
        let in_thread = outcome.clone();
        let write = move || {
            in_thread(excerpt.recording(&lead).and_then(|it| dumps.store(&it, SystemTime::now())))
        };
        match Builder::new().spawn(write) {
            Ok(writer) => self.writing = Some(writer),
            Err(error) => self.link.send(&Update::Dumped(outcome(Err(error)))),
        }
    }

    /// The notes with which a dump begins. `stalled` is the function whose call has brought it about.
    fn introduction(
        &self,
        excerpt: &Excerpt,
        stalled: Option<String>,
        occasion: Occasion,
    ) -> [Note; 3] {
        let age = Duration::from_nanos(self.progress.now_ns.saturating_sub(excerpt.begin_ns));
        let started_at = humantime::format_rfc3339_seconds(SystemTime::now() - age).to_string();
        let origin =
            Origin { started_at, command_line: Vec::new(), ..capture::origin(self.members) };
        let functions = stalled.map_or_else(|| self.watched_functions(), |name| vec![name]);
        [
            Note::Origin(origin),
            Note::Tracer(search::tracer(self.plan)),
            Note::Dump(Dump { occasion, functions }),
        ]
    }

    /// The functions that have a limit, or all if none has.
    fn watched_functions(&self) -> Vec<String> {
        const MAX_FUNCTIONS: usize = 64;
        let mut names = BTreeSet::new();
        for (function, (kind, limit_ns)) in self.meter.functions().zip(&self.functions) {
            let is_watched = limit_ns.is_some() || self.flags.slower_than.is_empty();
            if is_watched && function.is_reported && *kind != FunctionKind::Event {
                names.insert(function.name);
            }
        }
        names.into_iter().take(MAX_FUNCTIONS).map(String::from).collect()
    }

    fn finish_writing(&mut self) {
        if let Some(writer) = self.writing.take() {
            let dumped = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.link.send(&Update::Dumped(dumped));
        }
    }
}

impl Sink for Watcher<'_> {
    fn note(&mut self, note: &Note) {
        if let Note::Warning { text } = note {
            if self.warnings.len() >= REMEMBERED_WARNINGS {
                self.warnings.clear();
            }
            if !self.warnings.insert(text.clone()) {
                return;
            }
            log::warn!("{}: {text}", self.label);
        }
        if self.has_ended {
            return;
        }
        self.meter.note(note);
        self.recorder.note(note);
        match *note {
            Note::Site(_) => self.learn_functions(),
            Note::Death(ref death) => log::warn!("{}: {}", self.label, crate::report::fate(death)),
            Note::Coverage { change: CoverageChange::Detached { .. }, .. } => {
                self.has_new_detachment = true
            }
            Note::End { time_ns, lost, .. } => {
                (self.progress.settled_ns, self.progress.lost, self.has_ended) =
                    (time_ns, lost, true);
            }
            _ => {}
        }
    }

    fn events(&mut self, events: &[Event]) {
        self.recorder.events(events);
        self.count_calls(|meter, visit| meter.events(events, visit));
    }
}

impl Observer for Watcher<'_> {
    fn progress(&mut self, progress: &Progress) -> bool {
        self.progress = *progress;
        while let Some(order) = self.link.order(Some(Duration::ZERO)) {
            match order {
                Order::Stop => return false,
                Order::Dump => self.trigger.signal(),
                Order::Go => {}
            }
        }
        self.count_calls(|meter, visit| meter.pass_time(progress.settled_ns, visit));
        self.run_flight_recorder();
        let is_due = |(then, _): (Progress, u64)| {
            let has_news = !self.tallies.is_empty()
                || self.has_new_detachment
                || (then.processes, then.lost) != (progress.processes, progress.lost);
            progress.elapsed - then.elapsed >= if has_news { UPDATE_INTERVAL } else { HEARTBEAT }
        };
        if self.told.is_none_or(is_due) {
            self.send_figures();
            self.renew_if_due();
            if !self.has_checked_limits && self.meter.functions().any(|it| it.is_reported) {
                self.has_checked_limits = true;
                self.warn_of_idle_limits();
            }
        }
        true
    }

    fn gate_has_closed(&mut self) {
        self.link.send(&Update::Stopped);
    }

    fn wants_ongoing_waits(&mut self) -> bool {
        std::mem::take(&mut self.wants_waits)
    }
}
