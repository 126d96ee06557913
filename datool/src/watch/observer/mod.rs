//! Takes the stream of one tracer: meters it, keeps its last seconds, and has its dumps written.

mod figures;
mod recorder;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    thread::JoinHandle,
    time::Duration,
};

use self::figures::StateVersion;
use super::{
    Assignment, Link, WatchedTarget,
    protocol::{Dumped, Order},
    renewal::Renewal,
    requests::Requests,
    stalls::Stalls,
    subjects::Subject,
    tallies::Tally,
    upstreams::Upstreams,
};
use crate::{
    analysis::{Interval, RequestProgress, questions::meter::Meter},
    capture::{Observer, Owners, Progress, Request},
    event::{CoverageChange, Event, FunctionKind, Level, Note, Sink},
    governor::{Governor, Need},
    phrases::some_of,
    recording::FlightRecorder,
    session::{CaptureSpec, Target},
};

/// How often new calls are sent to the service.
const UPDATE_INTERVAL: Duration = Duration::from_millis(150);
/// With up to so many functions, each has its series from the start, so that its first call is an increase.
const FEW_FUNCTIONS: usize = 100;
/// A warning is shown once, unless so many others have come since.
const REMEMBERED_WARNINGS: usize = 200;
/// After it has handed over, a worker waits this long at most for what was open by then. A request may be open
/// without an event, so for those it also waits until it has had time to look.
const LONGEST_LINGERING_NS: u64 = 10_000_000_000;
const LINGERING_FOR_REQUESTS_NS: u64 = 1_500_000_000;

const PAUSES_WARNING: &str = "the servers are too busy to be timed all the time within --max-overhead, so the counts \
    of requests are estimates, and a stall can be missed; to have them all, raise that";

pub(crate) struct Watcher<'a> {
    spec: &'a CaptureSpec,
    name: &'a str,
    targets: &'a [WatchedTarget],
    link: &'a Link,
    owners: Owners,
    /// Only what begins in this time is this worker's to count.
    counted_ns: Range<u64>,
    meter: Meter,
    /// By the meter's numbers.
    subjects: Vec<Subject>,
    tallies: BTreeMap<usize, Tally>,
    requests: Requests,
    /// `None` unless it follows them.
    upstreams: Option<Upstreams>,
    recorder: FlightRecorder,
    stalls: Stalls,
    writing: Option<JoinHandle<Dumped>>,
    wants_hold_ups: bool,
    renewal: Renewal,
    has_new_detachment: bool,
    warnings: BTreeSet<String>,
    /// The latest, and the one that the service was last told of, with the CPU time by then.
    progress: Progress,
    told: Option<(Progress, u64)>,
    /// When it was last told the state, and the state's version then.
    told_state: Option<(Duration, StateVersion)>,
    has_checked_limits: bool,
    has_ended: bool,
}

impl<'a> Watcher<'a> {
    /// It counts what begins `from_ns` on.
    pub(crate) fn new(
        spec: &'a CaptureSpec,
        (assignment, targets): (&'a Assignment, &'a [WatchedTarget]),
        link: &'a Link,
        owners: Owners,
        from_ns: u64,
    ) -> Self {
        let follows_upstreams = spec.has_levels()
            && spec.members.target != Target::All
            && targets.iter().any(|target| target.flags.expects_dumps());
        Self {
            spec,
            name: &assignment.name,
            targets,
            link,
            owners,
            counted_ns: from_ns..u64::MAX,
            meter: Meter::new(),
            subjects: Vec::new(),
            tallies: BTreeMap::new(),
            requests: Requests::new(),
            upstreams: follows_upstreams.then(Upstreams::default),
            recorder: FlightRecorder::default(),
            stalls: Stalls::new(assignment.paid_ns),
            writing: None,
            wants_hold_ups: false,
            renewal: Renewal::new(),
            has_new_detachment: false,
            warnings: BTreeSet::new(),
            progress: Progress::default(),
            told: None,
            told_state: None,
            has_checked_limits: false,
            has_ended: false,
        }
    }

    /// Writes the dumps that were still to come, and sends the last figures. Says whether it has handed over.
    pub(crate) fn finish(mut self) -> bool {
        for stall in self.stalls.finish(self.progress.settled_ns) {
            self.dump(stall);
        }
        self.finish_writing();
        self.subjects.iter_mut().for_each(|subject| subject.rule = None);
        if self.has_ended {
            self.count_calls(|meter, visit| meter.finish(visit));
        }
        // A pause is estimated when it ends.
        self.requests.change_level(Level::Counts, self.progress.settled_ns, &self.counted_ns);
        self.send_figures();
        self.counted_ns.end != u64::MAX
    }

    fn learn_subjects(&mut self) {
        for (index, function) in self.meter.functions().enumerate().skip(self.subjects.len()) {
            self.subjects.push(Subject::new(function, self.targets, &self.owners));
            if function.is_reported
                && function.kind != FunctionKind::Request
                && index < FEW_FUNCTIONS
            {
                self.tallies.insert(index, Tally::new(function.kind));
            }
        }
    }

    /// System calls and requests have no sites until they happen.
    fn warn_of_idle_limits(&mut self) {
        let is_idle = |name: &&str| {
            name.parse::<syscalls::Sysno>().is_err() && *name != crate::event::ALL_REQUESTS
        };
        let limits = self.targets.iter().flat_map(|target| &target.flags.slower_than);
        let unused = limits.filter(|limit| !self.meter.functions().any(|it| limit.is_for(it.name)));
        let names = some_of(unused.map(|limit| &*limit.subject).filter(is_idle), 6);
        if !names.is_empty() {
            let text = format!(
                "--slower-than names {names}, and no such function is traced so far; `datool list` shows the names"
            );
            self.note(&Note::Warning { text });
        }
    }

    /// Counts the calls that the meter passes on in this step.
    fn count_calls(&mut self, step: impl FnOnce(&mut Meter, &mut dyn FnMut(&Interval))) {
        // The turns that have no duration have no start either.
        let is_its_time = self.counted_ns.contains(&self.progress.now_ns);
        step(&mut self.meter, &mut |interval| match interval {
            Interval::Call(call) if self.counted_ns.contains(&call.entry.start_ns) => {
                let subject = &mut self.subjects[call.entry.function];
                let is_withheld = self.stalls.end(call, subject);
                if subject.kind == FunctionKind::Request {
                    self.requests.add_request(call);
                } else {
                    let tally =
                        self.tallies.entry(call.entry.function).or_insert(Tally::new(subject.kind));
                    tally.add(call, is_withheld);
                }
            }
            Interval::Counted { function, turns } => {
                self.requests.add_counted(*function, turns);
                let counts = turns.durations_ns.iter().map(|(_, count)| u64::from(*count));
                self.subjects[*function].answered_turns += counts.sum::<u64>();
                if let Some(baseline) = self.subjects[*function].baseline() {
                    for (duration_ns, count) in &turns.durations_ns {
                        baseline.add(u64::from(*count), *duration_ns, turns.time_ns);
                    }
                }
            }
            Interval::UntimedTurns { function, apart, count, .. } if is_its_time => {
                self.requests.add_apart(*function, *apart, *count);
            }
            _ => {}
        });
    }

    /// Whether it has handed over, and all that began before that has been counted or must be given up.
    fn is_done(&self) -> bool {
        let (at_ns, settled_ns) = (self.counted_ns.end, self.progress.settled_ns);
        let least_ns =
            if self.spec.probes.requests.are_wanted() { LINGERING_FOR_REQUESTS_NS } else { 0 };
        let has_open = || {
            let requests =
                self.meter.open_requests().filter(|it| it.progress != RequestProgress::Answered);
            let mut starts_ns =
                self.meter.open_calls().map(|it| it.start_ns).chain(requests.map(|it| it.start_ns));
            starts_ns.any(|start_ns| self.counted_ns.contains(&start_ns))
        };
        self.progress.now_ns >= at_ns.saturating_add(LONGEST_LINGERING_NS)
            || (settled_ns >= at_ns.saturating_add(least_ns)
                && !has_open()
                && !self.stalls.has_dump_to_come())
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
            log::warn!("{}: {text}", self.name);
        }
        if self.has_ended || matches!(note, Note::Overhead { .. }) {
            return;
        }
        self.meter.note(note);
        self.recorder.note(note);
        match *note {
            Note::Site(_) => self.learn_subjects(),
            Note::Death(ref death) => log::warn!("{}: {}", self.name, crate::report::fate(death)),
            Note::Begin { time_ns } => {
                self.progress.now_ns = time_ns;
                self.requests.change_level(Level::Full, time_ns, &self.counted_ns);
            }
            Note::Coverage { time_ns, change: CoverageChange::Level { level } } => {
                self.requests.change_level(level, time_ns, &self.counted_ns);
                self.stalls.burst_ns = (level == Level::Full).then_some(time_ns);
                if level == Level::Off {
                    self.note(&Note::Warning { text: PAUSES_WARNING.into() });
                }
            }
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
        self.upstreams.iter_mut().for_each(|upstreams| upstreams.take(events, &self.meter));
    }
}

impl Observer for Watcher<'_> {
    fn progress(&mut self, progress: &Progress) -> bool {
        self.progress = *progress;
        while let Some(order) = self.link.order() {
            match order {
                Order::Stop => return false,
                Order::HandOver { at_ns } => self.counted_ns.end = at_ns,
                Order::Dump => self.stalls.signal(self.targets.len() > 1),
                Order::Go { .. } => {}
            }
        }
        self.count_calls(|meter, visit| meter.pass_time(progress.settled_ns, visit));
        self.run_flight_recorder();
        let is_due = |(then, _): (Progress, u64)| {
            let has_news = || {
                !self.tallies.is_empty()
                    || self.requests.has_news()
                    || then.lost != progress.lost
                    || self.is_state_due()
            };
            progress.elapsed - then.elapsed >= UPDATE_INTERVAL && has_news()
        };
        if self.told.is_none_or(is_due) {
            self.send_figures();
            self.renew_if_due();
            if !self.has_checked_limits && self.meter.functions().any(|it| it.is_reported) {
                self.has_checked_limits = true;
                self.warn_of_idle_limits();
            }
        }
        !self.is_done()
    }

    fn steer(&mut self, _: &Progress, governor: &Governor) -> Vec<Request> {
        if std::mem::take(&mut self.has_new_detachment) {
            let detached = self.meter.functions().filter(|it| it.is_detached && it.is_reported);
            let names = some_of(detached.map(|it| it.name), 6);
            if let Some(patience) = governor.patience().filter(|_| !names.is_empty()) {
                log::warn!(
                    "{}: detached {names} to keep within --max-overhead, until the next try in {} s; to allow more, raise that",
                    self.name,
                    patience.as_secs()
                );
            }
        }
        let upstreams = self.upstreams.iter_mut().flat_map(|it| it.requests.drain(..));
        upstreams
            .chain(std::mem::take(&mut self.wants_hold_ups).then_some(Request::LookForHoldUps))
            .collect()
    }

    fn need(&self) -> Need {
        if self.stalls.has_hang_to_dump() { Need::PathOfHang } else { Need::Metrics }
    }

    fn counted_time_ns(&self) -> Range<u64> {
        self.counted_ns.clone()
    }

    fn longest_counted_ns(&self) -> u64 {
        self.subjects.iter().filter_map(Subject::limit).map(|it| it.ns).min().unwrap_or(u64::MAX)
    }

    fn wants_ongoing_waits(&mut self) -> bool {
        self.wants_hold_ups |= self.stalls.wants_waits;
        std::mem::take(&mut self.stalls.wants_waits)
    }
}
