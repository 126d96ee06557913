//! Runs a trace: opens the gate, drains the rings until something ends it, and counts what was lost.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
    sync::mpsc::{Sender, channel},
    task::Poll,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use aya_log::EbpfLogger;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustc_hash::FxHashSet;
use tokio::{
    io::{Interest, unix::AsyncFd},
    runtime::Runtime,
};

use super::{
    host::{self, KernelClock, threads},
    jumps::Jumps,
    kernel::{gate::Gate, settings::excluded_syscalls, stacks::OngoingWaits, sys},
    pace::Pace,
    policies::{Budget, HotMarkers},
    process::{Launch, Signals},
    stream::{Change, Reader, SocketCounters},
    supervisor::{Order, Request, Supervisor},
    tracer::Tracer,
};
use crate::{
    event::{Cost, EventKind, Note, Sink, SiteId, Sources},
    session::{Plan, Target},
};

/// For how long the rings are drained at a time, and how often a command's end is looked for.
const TICK: Duration = Duration::from_millis(10);

/// Time for a dying thread's last switch, and for probes that have passed the gate to submit.
const GRACE: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub(crate) elapsed: Duration,
    pub(crate) received: u64,
    pub(crate) lost: u64,
    /// On the clock of the events: the present, and a moment up to which all have been passed on.
    pub(crate) now_ns: u64,
    pub(crate) settled_ns: u64,
    pub(crate) processes: usize,
}

/// Takes a trace's stream, and is told how it is going.
pub(crate) trait Observer: Sink {
    /// Called about every tick. Returns whether the trace should go on.
    fn progress(&mut self, progress: &Progress) -> bool;

    /// Called after that.
    fn take_requests(&mut self) -> Vec<Request> {
        Vec::new()
    }

    /// Likewise. If so, the threads that are in a long wait send their stacks, as at the trace's end.
    fn wants_ongoing_waits(&mut self) -> bool {
        false
    }

    /// No more events will happen, although the last ones are yet to come.
    fn gate_has_closed(&mut self) {}
}

pub(crate) struct Collector<'a> {
    runtime: Runtime,
    signals: Signals,
    run: Run<'a>,
    supervisor: Supervisor<'a>,
}

struct Run<'a> {
    plan: &'a Plan,
    launch: Option<Launch>,
    holder_pid: Option<u32>,
    gate: Gate,
    jumps: Option<Jumps>,
    ongoing_waits: Option<OngoingWaits>,
    socket_counters: SocketCounters,
    reader: Reader,
    kernel_log: Option<EbpfLogger<&'static dyn log::Log>>,
    clock: KernelClock,
    /// The traced processes that are alive, unless all are traced.
    processes: BTreeMap<u32, OwnedFd>,
    costs: Vec<Cost>,
    budget: Option<Budget>,
    markers: HotMarkers,
    /// Those that the supervisor has not been sent yet.
    orders: Vec<Order>,
    received: u64,
}

impl<'a> Collector<'a> {
    pub(crate) fn new(tracer: Tracer<'a>, launch: Option<Launch>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _inside = runtime.enter();
        let signals = Signals::catch(tracer.plan.is_watch)?;
        let Tracer {
            plan,
            pids,
            holder_pid,
            costs,
            gate,
            jumps,
            ongoing_waits,
            socket_counters,
            reader,
            kernel_log,
            supervisor,
        } = tracer;
        let mut run = Run {
            plan,
            launch,
            holder_pid,
            gate,
            jumps,
            ongoing_waits,
            socket_counters,
            reader,
            kernel_log,
            clock: KernelClock::new(),
            processes: BTreeMap::new(),
            costs,
            budget: None,
            markers: HotMarkers::default(),
            orders: Vec::new(),
            received: 0,
        };
        pids.into_iter().for_each(|pid| run.watch_process(pid));
        Ok(Self { runtime, signals, run, supervisor })
    }

    pub(crate) fn has_user_probes(&self) -> bool {
        self.run.plan.has_user_probes()
    }

    /// Without them, each probe takes long to remove.
    pub(crate) fn has_multi_links(&self) -> bool {
        self.supervisor.has_multi_links()
    }

    /// Feeds the whole trace to `observer`. The probes stay attached, behind a closed gate.
    pub(crate) fn collect(&mut self, observer: &mut impl Observer) -> Result<()> {
        let Self { runtime, signals, run, supervisor } = self;
        // Before the supervisor's thread starts, which inherits it.
        host::raise_priority();
        run.announce(observer);
        supervisor.say_what_is_awaited();
        run.begin(supervisor, observer)?;
        let (end_ns, snapshots) = std::thread::scope(|scope| {
            let ((to_supervisor, orders), supervisor) = (channel(), &mut *supervisor);
            let worker = std::thread::Builder::new()
                .spawn_scoped(scope, move || supervisor.run(&orders))
                .context("cannot start the thread that looks after the probes")?;
            let has_failed = || worker.is_finished();
            runtime.block_on(run.until_stopped(signals, &to_supervisor, has_failed, observer))?;
            run.send_ongoing_waits(observer);
            run.set_gates(false)?;
            observer.gate_has_closed();
            run.socket_counters.end().for_each(|note| observer.note(&note));
            let end = (run.clock.now_ns(), run.snapshots());
            drop(to_supervisor);
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| end)
        })?;
        let is_interrupted = |launch: Option<&Launch>| {
            runtime
                .block_on(async { tokio::time::timeout(GRACE, signals.next(launch)).await.is_ok() })
        };
        run.end(supervisor, end_ns, is_interrupted, observer)?;
        snapshots.iter().for_each(|snapshot| observer.note(snapshot));
        Ok(())
    }

    /// Detaches, then waits for the command, if there is one, and returns its exit status.
    pub(crate) fn finish(mut self, progress: impl Fn(usize, usize) + Sync) -> Option<u8> {
        self.supervisor.detach_all(progress);
        let mut launch = self.run.launch?;
        launch.exit_status().or_else(|| {
            log::info!("waiting for the command to end");
            self.runtime.block_on(async {
                while launch.exit_status().is_none() {
                    let _ = tokio::time::timeout(TICK, self.signals.next(Some(&launch))).await;
                }
            });
            launch.exit_status()
        })
    }
}

impl Run<'_> {
    fn traces_all(&self) -> bool {
        self.plan.target == Target::All
    }

    fn snapshots(&self) -> Vec<Note> {
        let pids: Vec<u32> = self.processes.keys().copied().collect();
        threads::snapshots((!self.traces_all()).then_some(&pids))
            .into_iter()
            .filter(|thread| Some(thread.pid) != self.holder_pid)
            .map(Note::Thread)
            .collect()
    }

    /// The notes that come before the trace begins.
    fn announce(&mut self, observer: &mut impl Observer) {
        self.costs.iter().for_each(|cost| observer.note(&Note::Cost(*cost)));
        observer.note(&Note::Sources(Sources {
            counters: self.reader.counters().names(),
            counter_units: self.reader.counters().units(),
            sample_hz: self.plan.flags.sample,
            excluded_syscalls: excluded_syscalls(self.plan),
            lacks_switches: false,
            waits: self.plan.waits(),
            has_values: self.plan.reads_values(),
        }));
        self.reader.announce(observer);
    }

    fn set_gates(&mut self, is_open: bool) -> Result<()> {
        self.jumps.iter().for_each(|jumps| jumps.set_gate(is_open));
        self.gate.set(is_open)
    }

    /// How many hits of jump probes have been lost. The kernel counts all other losses.
    fn lost_hits(&self) -> u64 {
        self.jumps.as_ref().map_or(0, Jumps::lost)
    }

    fn begin(
        &mut self,
        supervisor: &mut Supervisor<'_>,
        observer: &mut impl Observer,
    ) -> Result<()> {
        let time_ns = self.clock.now_ns();
        self.budget = match self.plan.flags.max_overhead {
            Some(percent) if self.plan.is_search => Some(Budget::beside_search(percent, time_ns)),
            Some(percent) => Some(Budget::new(percent, time_ns)),
            None => self.plan.flags.waits.map(|_| Budget::for_parks(time_ns)),
        };
        observer.note(&Note::Begin { time_ns });
        self.socket_counters.begin();
        self.set_gates(true)?;
        match (&mut self.launch, &self.jumps) {
            (Some(launch), Some(jumps)) => {
                let warnings =
                    jumps.start(launch, |pid, state| supervisor.set_process_state(pid, state))?;
                warnings.into_iter().for_each(|text| observer.note(&Note::Warning { text }));
            }
            (Some(launch), None) => launch.release(),
            // Read behind the open gate, so that no thread can start unseen in between.
            (None, _) => self.snapshots().iter().for_each(|snapshot| observer.note(snapshot)),
        }
        Ok(())
    }

    async fn until_stopped(
        &mut self,
        signals: &mut Signals,
        to_supervisor: &Sender<Order>,
        has_supervisor_failed: impl Fn() -> bool,
        observer: &mut impl Observer,
    ) -> Result<()> {
        let watch = |ring: BorrowedFd<'_>| {
            let own = ring.try_clone_to_owned()?;
            // SAFETY: the watcher owns this descriptor, and nothing replaces it.
            anyhow::Ok(
                unsafe { AsyncFd::register_with_interest(own, Interest::READABLE) }
                    .map_err(std::io::Error::from)?,
            )
        };
        let rings: Vec<AsyncFd<OwnedFd>> =
            self.reader.ring_descriptors().map(watch).collect::<Result<_, _>>()?;
        let (start, duration) = (Instant::now(), self.plan.flags.duration.unwrap_or(Duration::MAX));
        loop {
            // Drains for a tick at most, so that a flood cannot keep the trace from ending.
            let (round, mut has_backlog) = (Instant::now(), true);
            while has_backlog && round.elapsed() < TICK {
                has_backlog = self.drain(observer);
            }
            self.keep_within_budget(observer);
            self.follow_changes();
            let is_all_read = !has_backlog && !self.reader.is_held_up();
            let may_get_more = self.traces_all() || self.plan.awaits_strangers();
            let mut is_over = self.processes.is_empty() && !may_get_more && is_all_read;
            if is_over {
                tokio::time::sleep(GRACE).await;
                // A process that forked and exited may have left a child to follow.
                self.drain(observer);
                self.follow_changes();
                is_over = self.processes.is_empty();
            }
            let progress = Progress {
                elapsed: start.elapsed(),
                received: self.received,
                lost: self.gate.lost()? + self.lost_hits(),
                now_ns: self.clock.now_ns(),
                settled_ns: self.reader.settled_ns(),
                processes: self.processes.len(),
            };
            is_over |= progress.elapsed >= duration || has_supervisor_failed();
            is_over |= !observer.progress(&progress);
            if observer.wants_ongoing_waits() {
                self.send_ongoing_waits(observer);
            }
            let requests = observer.take_requests().into_iter().filter(|_| !is_over);
            self.orders.extend(requests.map(Order::Grant));
            // Only a supervisor that has failed is gone, and joining it says why.
            self.orders.drain(..).for_each(|order| drop(to_supervisor.send(order)));
            if is_over {
                return Ok(());
            }
            let pace = Pace::of(self.plan);
            let has_calls =
                self.reader.events().iter().any(|it| matches!(it.kind, EventKind::Call(_)));
            let tick = if has_calls { pace.tick } else { pace.idle_tick };
            let a_ring_is_filling = poll_fn(|context| {
                let woken = rings.iter().filter_map(|ring| match ring.poll_read_ready(context) {
                    Poll::Ready(guard) => guard.ok(),
                    Poll::Pending => None,
                });
                if woken.map(|mut guard| guard.clear_ready()).count() > 0 {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            });
            tokio::select! {
                biased;
                () = signals.next(self.launch.as_ref()) => return Ok(()),
                () = tokio::task::yield_now(), if has_backlog => {}
                () = a_ring_is_filling => {}
                () = tokio::time::sleep(tick.min(duration - progress.elapsed)) => {}
            }
        }
    }

    fn send_ongoing_waits(&self, observer: &mut impl Observer) {
        if let Some(Err(error)) = self.ongoing_waits.as_ref().map(OngoingWaits::send) {
            let text = format!("some waits that outlast the trace have no stack: {error}");
            observer.note(&Note::Warning { text });
        }
    }

    /// Returns whether records are still waiting.
    fn drain(&mut self, observer: &mut impl Observer) -> bool {
        let has_backlog = self.reader.drain(self.clock.now_ns(), observer);
        let events = self.reader.events();
        self.received += events.len() as u64;
        self.budget.iter_mut().for_each(|budget| budget.count(events));
        let hot = self.markers.count(self.reader.sites(), events);
        if !hot.is_empty() {
            observer.note(&Note::Warning { text: HotMarkers::WARNING.into() });
            self.detach(hot);
        }
        has_backlog
    }

    fn keep_within_budget(&mut self, observer: &mut impl Observer) {
        let (Some(budget), time_ns) = (&mut self.budget, self.clock.now_ns()) else { return };
        let verdict = budget.judge(self.reader.sites(), &self.costs, time_ns);
        verdict
            .warning
            .into_iter()
            .for_each(|text| observer.note(&Note::Warning { text: text.into() }));
        for site in BTreeSet::from_iter(verdict.detach.iter().copied()) {
            observer.note(&Note::Detach { site, time_ns });
        }
        if !verdict.detach.is_empty() {
            self.detach(verdict.detach);
        }
    }

    fn detach(&mut self, sites: FxHashSet<SiteId>) {
        self.reader.ignore(&sites);
        self.jumps.iter_mut().for_each(|jumps| jumps.switch_off(&sites));
        self.orders.push(Order::Detach(sites));
    }

    fn watch_process(&mut self, pid: u32) {
        match sys::open_process(pid) {
            Ok(process) => drop(self.processes.insert(pid, process)),
            Err(_) => self.orders.push(Order::Forget { pid }),
        }
    }

    fn follow_changes(&mut self) {
        self.kernel_log.iter_mut().for_each(EbpfLogger::flush);
        let changes = self.reader.take_changes();
        if self.traces_all() {
            return;
        }
        for change in changes {
            self.orders.push(Order::Follow(change));
            if let Change::NewProcess { pid } = change {
                self.watch_process(pid);
            }
        }
        let mut polled: Vec<_> = self
            .processes
            .values()
            .map(|process| PollFd::new(process.as_fd(), PollFlags::POLLIN))
            .collect();
        let _ = poll(&mut polled, PollTimeout::ZERO);
        let mut has_exited = polled
            .iter()
            .map(|process| process.any() == Some(true))
            .collect::<Vec<_>>()
            .into_iter();
        let exited = self.processes.extract_if(.., |_, _| has_exited.next() == Some(true));
        self.orders.extend(exited.map(|(pid, _)| Order::Forget { pid }));
    }

    /// Debug information can take minutes to fetch and to read, so a signal ends the wait for it.
    fn await_debug_information(
        &mut self,
        supervisor: &mut Supervisor<'_>,
        mut is_interrupted: impl FnMut(Option<&Launch>) -> bool,
        observer: &mut impl Observer,
    ) {
        const PATIENCE: Duration = Duration::from_secs(2);
        let mut start = Some(Instant::now());
        while self.reader.has_notes_to_come(observer) | supervisor.is_checking() {
            if start.take_if(|start| start.elapsed() > PATIENCE).is_some() {
                log::info!("reading debug information; Ctrl-C goes on without it");
            }
            if is_interrupted(self.launch.as_ref()) {
                let text = "not all debug information was read, so lines and inlined functions may be missing";
                return observer.note(&Note::Warning { text: text.into() });
            }
        }
    }

    /// The gate was closed at `time_ns`. `is_interrupted` waits a moment for a signal.
    fn end(
        &mut self,
        supervisor: &mut Supervisor<'_>,
        time_ns: u64,
        is_interrupted: impl FnMut(Option<&Launch>) -> bool,
        observer: &mut impl Observer,
    ) -> Result<()> {
        std::thread::sleep(GRACE);
        supervisor.check_at_end();
        while self.reader.drain(u64::MAX, observer) {}
        // A watcher writes no report that could use it.
        if !self.plan.is_watch {
            self.await_debug_information(supervisor, is_interrupted, observer);
        }
        let losses = supervisor.finish_stream(&mut self.reader, time_ns)?;
        self.reader.announce(observer);
        self.kernel_log.iter_mut().for_each(EbpfLogger::flush);
        observer.events(&losses);
        if let parks @ 1.. = self.gate.missed_parks()? {
            let text = format!(
                "too many goroutines waited at once, so {parks} of their waits or readiers are missing"
            );
            observer.note(&Note::Warning { text });
        }
        if let Some(text) = self.jumps.as_ref().and_then(Jumps::warning_at_end) {
            observer.note(&Note::Warning { text: text.into() });
        }
        let hits = self.lost_hits();
        let (lost, lost_calls) = (self.gate.lost()? + hits, Some(self.gate.lost_calls()? + hits));
        observer.note(&Note::End { time_ns, lost, lost_calls, missed: supervisor.misses() });
        Ok(())
    }
}
