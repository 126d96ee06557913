//! Runs a trace: opens the gate, drains the rings until something ends it, and counts what was lost.

mod costs;
mod deaths;
mod draining;
mod ends;
mod levels;

use std::{
    collections::BTreeMap, ops::Range, os::fd::OwnedFd, sync::mpsc::channel, time::Duration,
};

use anyhow::{Context as _, Result};
use aya_log::EbpfLogger;
use tokio::runtime::Runtime;

use self::{costs::CostReadings, deaths::Deaths, levels::Levels};
use super::{
    Owners,
    host::{self, KernelClock, Niceness},
    jumps::Jumps,
    kernel::{gate::Gate, sweeps::Sweep},
    process::{Launch, Signals},
    stream::{Reader, SocketCounters},
    supervisor::{Order, Request, Supervisor},
    tracer::Tracer,
};
use crate::{
    event::{Cost, Level, Note, Sink},
    governor::{Governor, Need},
    session::{CaptureSpec, Target},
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
    /// The functions that lack probes in some process that has them.
    pub(crate) skipped_functions: usize,
}

/// Takes a trace's stream, and is told how it is going.
pub(crate) trait Observer: Sink {
    /// Called about every tick. Returns whether the trace should go on.
    fn progress(&mut self, progress: &Progress) -> bool;

    /// Called just before `progress`. An observer that changes the probes returns its requests here.
    fn steer(&mut self, _: &Progress, _: &Governor) -> Vec<Request> {
        Vec::new()
    }

    /// Only if it can do with less than everything may a trace lower its level.
    fn need(&self) -> Need {
        Need::Everything
    }

    /// The kernel counts only the requests that arrive in this time. Any others that it sends are the observer's to
    /// leave out.
    fn counted_time_ns(&self) -> Range<u64> {
        0..u64::MAX
    }

    /// The kernel sends every request that takes longer than this, however many there are.
    fn longest_counted_ns(&self) -> u64 {
        u64::MAX
    }

    /// Called after `progress`. If it returns true, the threads that are in a long wait send their stacks, as
    /// at the trace's end.
    fn wants_ongoing_waits(&mut self) -> bool {
        false
    }
}

pub(crate) struct Collector<'a> {
    runtime: Runtime,
    signals: Signals,
    run: Run<'a>,
    supervisor: Supervisor<'a>,
    owners: Owners,
}

struct Run<'a> {
    spec: &'a CaptureSpec,
    launch: Option<Launch>,
    holder_pid: Option<u32>,
    gate: Gate,
    /// `None` unless the trace measures its own cost, as that of `why` does.
    cost_readings: Option<CostReadings>,
    /// `None` if the trace always stays at the full level.
    levels: Option<Levels>,
    jumps: Option<Jumps>,
    ongoing_waits: Option<Sweep>,
    socket_counters: SocketCounters,
    reader: Reader,
    kernel_log: Option<EbpfLogger<&'static dyn log::Log>>,
    clock: KernelClock,
    /// The traced processes that are alive, unless all are traced.
    processes: BTreeMap<u32, OwnedFd>,
    deaths: Deaths,
    costs: Vec<Cost>,
    governor: Governor,
    /// When the gate opened.
    begin_ns: u64,
    /// Those that the supervisor has not been sent yet.
    orders: Vec<Order>,
    received: u64,
}

impl<'a> Collector<'a> {
    pub(crate) fn new(tracer: Tracer<'a>, launch: Option<Launch>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _inside = runtime.enter();
        let signals = Signals::catch(tracer.spec.conduct.ends_on_hang_up)?;
        let Tracer {
            spec,
            pids,
            holder_pid,
            costs,
            gate,
            program_times,
            level_maps,
            cpu_times,
            jumps,
            ongoing_waits,
            owners,
            socket_counters,
            reader,
            kernel_log,
            supervisor,
        } = tracer;
        let mut run = Run {
            spec,
            launch,
            holder_pid,
            gate,
            cost_readings: program_times
                .zip(cpu_times)
                .map(|(it, since)| CostReadings::new(it, since)),
            levels: level_maps.map(Levels::new),
            jumps,
            ongoing_waits,
            socket_counters,
            reader,
            kernel_log,
            clock: KernelClock::new(),
            processes: BTreeMap::new(),
            deaths: Deaths::new(spec, &pids),
            governor: Governor::new(spec.budget, spec.waits(), &costs, host::cpu_count()),
            costs,
            begin_ns: 0,
            orders: Vec::new(),
            received: 0,
        };
        pids.into_iter().for_each(|pid| run.watch_process(pid));
        Ok(Self { runtime, signals, run, supervisor, owners })
    }

    pub(crate) fn owners(&self) -> Owners {
        self.owners.clone()
    }

    /// Without them, each probe takes long to remove.
    pub(crate) fn has_multi_links(&self) -> bool {
        self.supervisor.has_multi_links()
    }

    /// Feeds the whole trace to `observer`. The probes stay attached, behind a closed gate.
    pub(crate) fn collect(&mut self, observer: &mut impl Observer) -> Result<()> {
        let Self { runtime, signals, run, supervisor, .. } = self;
        // A launched command was forked before, and is not affected.
        let usual = Niceness::present();
        Niceness::OF_DRAINING.apply();
        run.announce(observer);
        supervisor.say_what_is_awaited();
        run.begin(supervisor, observer)?;
        let (end_ns, snapshots) = std::thread::scope(|scope| {
            let ((to_supervisor, orders), supervisor) = (channel(), &mut *supervisor);
            let worker = std::thread::Builder::new()
                .spawn_scoped(scope, move || {
                    usual.apply();
                    supervisor.run(&orders)
                })
                .context("cannot start the thread that looks after the probes")?;
            let has_failed = || worker.is_finished();
            runtime.block_on(run.until_stopped(signals, &to_supervisor, has_failed, observer))?;
            run.send_ongoing_waits(observer);
            run.levels.as_mut().map(|levels| levels.end(&mut run.reader)).transpose()?;
            run.set_gates(false)?;
            usual.apply();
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

    /// A probe that goes from under a debugger's breakpoint kills its process. Only a signal ends this wait
    /// sooner.
    fn outlast_debuggers(&mut self) {
        let Some((debugger, name)) = self.supervisor.debugger_with_breakpoints() else { return };
        log::info!(
            "the probes stay until {name} (pid {debugger}) has left; Ctrl-C removes them now, which \
             kills the target if it has a breakpoint in a traced function"
        );
        self.runtime.block_on(async {
            while self.supervisor.debugger_with_breakpoints().is_some() {
                let signal = self.signals.next(self.run.launch.as_ref());
                if tokio::time::timeout(10 * TICK, signal).await.is_ok() {
                    return;
                }
            }
        });
    }

    /// Detaches, then waits for the command, if there is one, and returns its exit status. `is_watched_on` is true if
    /// another trace has the command by now, which may then run for months.
    pub(crate) fn finish(
        mut self,
        is_watched_on: bool,
        progress: impl Fn(usize, usize) + Sync,
    ) -> Option<u8> {
        self.outlast_debuggers();
        self.supervisor.detach_all(progress);
        let mut launch = self.run.launch.take()?;
        drop(self.run);
        launch.exit_status().or_else(|| {
            let pause = if is_watched_on { 25 * TICK } else { TICK };
            if !is_watched_on {
                log::info!("waiting for the command to end");
            }
            self.runtime.block_on(async {
                while launch.exit_status().is_none() {
                    let _ = tokio::time::timeout(pause, self.signals.next(Some(&launch))).await;
                }
            });
            launch.exit_status()
        })
    }
}

impl Run<'_> {
    fn traces_all(&self) -> bool {
        self.spec.members.target == Target::All
    }

    fn level(&self) -> Level {
        self.levels.as_ref().map_or(Level::Full, |levels| levels.present)
    }

    fn set_gates(&mut self, is_open: bool) -> Result<()> {
        self.jumps.iter().for_each(|jumps| jumps.set_gate(is_open));
        self.gate.set(is_open)
    }

    /// How many hits of jump probes have been lost. The kernel counts all other losses.
    fn lost_hits(&self) -> u64 {
        self.jumps.as_ref().map_or(0, Jumps::lost)
    }

    fn send_ongoing_waits(&self, observer: &mut impl Observer) {
        if self.level() == Level::Full
            && let Some(Err(error)) = self.ongoing_waits.as_ref().map(Sweep::run)
        {
            let text = format!("some waits that outlast the trace have no stack: {error}");
            observer.note(&Note::Warning { text });
        }
    }
}
