//! Runs a trace: opens the gate, drains the rings until something ends it, and counts what was lost.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
    task::Poll,
    time::{Duration, Instant},
};

use anyhow::Result;
use aya_log::EbpfLogger;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::{
    io::{Interest, unix::AsyncFd},
    runtime::Runtime,
};

use super::{
    host::{self, KernelClock, threads},
    kernel::sys,
    policies::{Budget, Health, HotMarkers, NewCode},
    process::{Launch, Signals},
    stream::Change,
    tracer::Tracer,
};
use crate::{
    event::{ANY_THREAD, Event, EventKind, Note, Sink},
    session::Target,
    symbols::Image,
};

/// Records are submitted without a wake-up, and fetched this often.
const TICK: Duration = Duration::from_millis(10);

/// Time for a dying thread's last switch, and for probes that have passed the gate to submit.
const GRACE: Duration = Duration::from_millis(3);

pub(crate) struct Progress {
    pub(crate) elapsed: Duration,
    pub(crate) received: u64,
    pub(crate) lost: u64,
}

/// Takes a trace's stream, and is told how it is going.
pub(crate) trait Observer: Sink {
    /// Called about every tick. Returns whether the trace should go on.
    fn progress(&mut self, progress: &Progress) -> bool;
}

pub(crate) struct Collector<'a> {
    runtime: Runtime,
    signals: Signals,
    run: Run<'a>,
}

struct Run<'a> {
    tracer: Tracer<'a>,
    launch: Option<Launch>,
    clock: KernelClock,
    /// The traced processes that are alive, unless all are traced.
    processes: BTreeMap<u32, OwnedFd>,
    new_code: NewCode,
    health: Health,
    markers: HotMarkers,
    budget: Option<Budget>,
    /// The command's own `exec` needs no search: its probes were resolved from its file.
    awaits_first_exec: bool,
    kernel_log: Option<EbpfLogger<&'static dyn log::Log>>,

    received: u64,
    batch: Vec<Event>,
}

impl<'a> Collector<'a> {
    pub(crate) fn new(mut tracer: Tracer<'a>, launch: Option<Launch>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _inside = runtime.enter();
        let signals = Signals::catch()?;
        let pids = match &tracer.plan().target {
            Target::Pids(pids) => pids.clone(),
            _ => launch.iter().map(Launch::pid).collect(),
        };
        let kernel_log = tracer.plan().flags.verbose.then(|| tracer.kernel_log());
        let run = Run {
            processes: pids
                .into_iter()
                .filter_map(|pid| Some((pid, sys::open_process(pid).ok()?)))
                .collect(),
            awaits_first_exec: launch.is_some(),
            kernel_log: kernel_log.transpose()?,
            tracer,
            launch,
            clock: KernelClock::new(),
            new_code: NewCode::default(),
            health: Health::default(),
            markers: HotMarkers::default(),
            budget: None,

            received: 0,
            batch: Vec::new(),
        };
        Ok(Self { runtime, signals, run })
    }

    pub(crate) fn has_user_probes(&self) -> bool {
        self.run.tracer.plan().has_user_probes()
    }

    /// Feeds the whole trace to `observer`. The probes stay attached, behind a closed gate.
    pub(crate) fn collect(&mut self, observer: &mut impl Observer) -> Result<()> {
        self.run.begin(observer)?;
        self.runtime.block_on(self.run.until_stopped(&mut self.signals, observer))?;
        self.run.end(observer)
    }

    /// Detaches, then waits for the command, if there is one, and returns its exit status.
    pub(crate) fn finish(mut self, progress: impl Fn(usize, usize) + Sync) -> Option<u8> {
        self.run.tracer.detach(progress);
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
        self.tracer.plan().target == Target::All
    }

    fn snapshots(&self) -> Vec<Note> {
        let pids: Vec<u32> = self.processes.keys().copied().collect();
        let holder = self.tracer.holder_pid();
        threads::snapshots((!self.traces_all()).then_some(&pids))
            .into_iter()
            .filter(|thread| Some(thread.pid) != holder)
            .map(Note::Thread)
            .collect()
    }

    fn begin(&mut self, observer: &mut impl Observer) -> Result<()> {
        host::raise_priority();
        self.tracer.first_notes().iter().for_each(|note| observer.note(note));
        self.budget = (self.tracer.plan().flags.max_overhead)
            .map(|percent| Budget::new(percent, self.clock.now_ns()));
        self.announce(observer);
        if self.tracer.is_waiting() {
            log::info!("some functions are not loaded yet; they will be probed when they are");
        }
        observer.note(&Note::Begin { time_ns: self.clock.now_ns() });
        self.tracer.set_gate(true)?;
        match &mut self.launch {
            Some(launch) => launch.release(),
            // Read behind the open gate, so that no thread can start unseen in between.
            None => self.snapshots().iter().for_each(|snapshot| observer.note(snapshot)),
        }
        Ok(())
    }

    async fn until_stopped(
        &mut self,
        signals: &mut Signals,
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
            self.tracer.ring_descriptors().map(watch).collect::<Result<_, _>>()?;
        let (start, duration) =
            (Instant::now(), self.tracer.plan().flags.duration.unwrap_or(Duration::MAX));
        loop {
            // Drains for a tick at most, so that a flood cannot keep the trace from ending.
            let (round, mut has_backlog) = (Instant::now(), true);
            while has_backlog && round.elapsed() < TICK {
                has_backlog = self.drain(self.clock.now_ns(), observer);
                self.tracer.detach_hot(&mut self.markers, &self.batch)?;
            }
            self.follow_changes(observer)?;
            if let Some(budget) = &mut self.budget {
                let time_ns = self.clock.now_ns();
                for site in self.tracer.keep_within(budget, time_ns)? {
                    observer.note(&Note::Detach { site, time_ns });
                }
            }
            let progress = Progress {
                elapsed: start.elapsed(),
                received: self.received,
                lost: self.tracer.lost()?,
            };
            if !observer.progress(&progress) || progress.elapsed >= duration {
                return Ok(());
            }
            if self.processes.is_empty() && !self.traces_all() && !has_backlog {
                tokio::time::sleep(GRACE).await;
                // A process that forked and exited may have left a child to follow.
                self.drain(self.clock.now_ns(), observer);
                self.follow_changes(observer)?;
                if self.processes.is_empty() {
                    return Ok(());
                }
            }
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
                () = tokio::time::sleep(TICK.min(duration - progress.elapsed)) => {}
            }
        }
    }

    /// Passes on the sites, warnings and symbols that are new.
    fn announce(&mut self, observer: &mut impl Observer) {
        self.tracer.take_notes().iter().for_each(|note| observer.note(note));
    }

    /// Returns whether records are still waiting.
    fn drain(&mut self, now_ns: u64, observer: &mut impl Observer) -> bool {
        self.batch.clear();
        let has_backlog = self.tracer.drain(now_ns, &mut self.batch);
        self.announce(observer);
        self.received += self.batch.len() as u64;
        observer.events(&self.batch);
        self.budget.iter_mut().for_each(|budget| budget.count(&self.batch));
        has_backlog
    }

    fn follow_changes(&mut self, observer: &mut impl Observer) -> Result<()> {
        self.kernel_log.iter_mut().for_each(EbpfLogger::flush);
        let changes = self.tracer.take_changes();
        if self.traces_all() {
            return Ok(());
        }
        for change in changes {
            let time_ns = self.clock.now_ns();
            let has_gap = match change {
                Change::NewProcess { pid } => {
                    self.processes.extend(sys::open_process(pid).map(|process| (pid, process)));
                    false
                }
                Change::Exec { .. } if std::mem::take(&mut self.awaits_first_exec) => false,
                Change::Exec { pid } => {
                    if self.tracer.plan().has_user_probes() {
                        self.new_code.note_exec(pid, time_ns);
                    }
                    self.tracer.reattach(pid)?
                }
                Change::Exit { tid } => self.tracer.after_thread_exit(tid)?,
            };
            if has_gap {
                self.mark_gap(time_ns, observer);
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
        let now_ns = self.clock.now_ns();
        for (pid, _) in self.processes.extract_if(.., |_, _| has_exited.next() == Some(true)) {
            self.tracer.forget_process(pid, now_ns);
        }
        let running = self.running();
        self.tracer.check(&mut self.health, &running);
        self.search_new_code(if self.tracer.is_watching() { &running } else { &[] }, now_ns)
    }

    fn search_new_code(&mut self, watched: &[u32], now_ns: u64) -> Result<()> {
        let due = self.new_code.due(watched, now_ns);
        for &pid in &due {
            if let Some(files) = Image::fingerprint(pid)
                && (!self.new_code.has_changed(pid, &files)
                    || self.tracer.search(pid, self.new_code.is_new_program(pid))?)
            {
                self.new_code.note_searched(pid, files);
            }
        }
        if !due.is_empty() {
            self.new_code.forget_settled(now_ns);
        }
        Ok(())
    }

    /// Until its `exec`, the command's process is still a copy of datool.
    fn running(&self) -> Vec<u32> {
        self.processes.keys().copied().filter(|_| !self.awaits_first_exec).collect()
    }

    /// Keeps any call from pairing across a time in which probes were missing.
    fn mark_gap(&mut self, time_ns: u64, observer: &mut impl Observer) {
        while self.drain(time_ns + 10_000_000, observer) {}
        observer.events(&[Event {
            time_ns,
            pid: 0,
            tid: ANY_THREAD,
            cpu: 0,
            kind: EventKind::Loss { count: 0 },
        }]);
    }

    fn end(&mut self, observer: &mut impl Observer) -> Result<()> {
        self.tracer.set_gate(false)?;
        let time_ns = self.clock.now_ns();
        let snapshots = self.snapshots();
        std::thread::sleep(GRACE);
        let running = self.running();
        self.tracer.check_at_end(&mut self.health, &running, self.new_code.missed_programs());
        while self.drain(u64::MAX, observer) {}
        let (losses, end) = self.tracer.close_stream(time_ns)?;
        self.announce(observer);
        self.kernel_log.iter_mut().for_each(EbpfLogger::flush);
        observer.events(&losses);
        observer.note(&end);
        snapshots.iter().for_each(|snapshot| observer.note(snapshot));
        Ok(())
    }
}
