//! Keeps a running trace's probes right, on a thread of its own.
//!
//! Searching a new library can take seconds, and a link waits for the kernel. The rings cannot wait for
//! either. So the collector only sends [`Order`]s here, and hears through [`Update`] what the stream must
//! say about them.

mod debuggers;
mod health;
mod heirs;
mod hold_ups;
mod members;
mod new_code;
mod rounds;
mod searches;
mod skipped;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::mpsc::{Receiver, RecvTimeoutError, Sender},
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use rustc_hash::FxHashSet;

pub(crate) use self::rounds::Request;
use self::{health::Health, heirs::Heirs, members::Members, new_code::NewCode, skipped::Skipped};
use super::{
    Owners,
    host::{self, KernelClock, throttling::CpuLimits},
    kernel::{clocks::Clocks, programs::Programs, sweeps::Sweep},
    pace::{Pace, PeriodicTask},
    probes::ProbeTable,
    stream::{Change, Reader, Update},
};
use crate::{
    event::{CoverageChange, Event, Level, Newcomer, Note, SiteId, WaitSource},
    session::{CaptureSpec, Target},
    symbols::{Catalog, Image, ProbeSet, UserResolver, live_thread},
};

pub(super) enum Order {
    Follow(Change),
    /// The process has exited.
    Forget {
        pid: u32,
    },
    Detach(FxHashSet<SiteId>),
    AttachAgain(FxHashSet<SiteId>),
    /// Take the stacks of fewer waits.
    ThinWaits(WaitSource),
    /// Attach the hooks and run the clocks that this level needs, and no others.
    PrepareLevel(Level),
    Grant(Request),
}

/// What a trace has in the kernel, and what is needed to change it.
pub(super) struct Attached<'a> {
    pub(super) programs: Programs,
    pub(super) probes: ProbeTable,
    pub(super) resolver: UserResolver<'a>,
    pub(super) catalog: Catalog,
    pub(super) clocks: Option<Clocks>,
    pub(super) hanging_requests: Option<Sweep>,
    pub(super) owners: Owners,
}

pub(super) struct Supervisor<'a> {
    spec: &'a CaptureSpec,
    attached: Attached<'a>,
    updates: Sender<Update>,
    clock: KernelClock,
    pace: Pace,
    /// The level whose hooks are attached.
    level: Level,
    /// The traced processes that are alive, unless all are traced.
    processes: BTreeSet<u32>,
    /// The command's own `exec` needs no search: its probes were resolved from its file.
    awaits_first_exec: bool,
    new_code: NewCode,
    searches: PeriodicTask,
    health: Health,
    members: Members,
    heirs: Heirs,
    /// The orders that wait for a debugger to leave.
    held_back: Vec<Order>,
    /// The processes that a search only looks at.
    observed: BTreeSet<u32>,
    /// The upstreams whose listeners have lately been looked for, and when.
    looked_up_addresses: BTreeMap<String, Instant>,
    cpu_limits: Option<CpuLimits>,
    sweeps: PeriodicTask,
    skipped: Skipped,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(
        spec: &'a CaptureSpec,
        attached: Attached<'a>,
        updates: Sender<Update>,
        pids: &[u32],
    ) -> Self {
        let mut supervisor = Self {
            spec,
            attached,
            updates,
            clock: KernelClock::new(),
            pace: Pace::of(spec),
            level: Level::Full,
            processes: pids.iter().copied().collect(),
            awaits_first_exec: matches!(spec.members.target, Target::Command(_)),
            new_code: NewCode::default(),
            searches: PeriodicTask::default(),
            health: Health::default(),
            members: Members::new(&spec.members),
            heirs: Heirs::default(),
            held_back: Vec::new(),
            observed: BTreeSet::new(),
            looked_up_addresses: BTreeMap::new(),
            cpu_limits: (spec.watches_cpu_limits())
                .then(|| CpuLimits::new(Pace::of(spec).limits_interval)),
            sweeps: PeriodicTask::default(),
            skipped: Skipped::default(),
        };
        let Catalog { first_findings, findings, .. } = &supervisor.attached.catalog;
        for (pid, own) in first_findings {
            supervisor.skipped.note(*pid, &findings[own.clone()]);
        }
        supervisor.get_to_know(pids);
        supervisor.send_new_notes();
        supervisor
    }

    /// Tells the user if some pattern waits for code that is not loaded yet.
    pub(super) fn say_what_is_awaited(&self) {
        let resolver = &self.attached.resolver;
        if !resolver.is_waiting() || self.spec.members.target == Target::Pids(Vec::new()) {
            return;
        }
        // It may as well be a typing mistake.
        for (cause, remedy) in
            resolver.unmatched(true).iter().filter(|_| self.spec.members.selector.is_some())
        {
            log::info!("so far {cause}; {remedy}");
        }
        log::info!("some functions are not loaded yet; they will be probed when they are");
    }

    /// Returns when the orders have ended, and all have been carried out.
    pub(super) fn run(&mut self, orders: &Receiver<Order>) -> Result<()> {
        loop {
            let pace = self.pace;
            let present = if self.new_code.has_new_programs() { Pace::BRISK } else { pace };
            let first = match orders.recv_timeout(present.interval) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                received => received.ok(),
            };
            let earlier = self.take_orders_held_back();
            for order in earlier.into_iter().chain(first).chain(orders.try_iter()) {
                if self.must_hold_back(&order) {
                    self.held_back.push(order);
                } else {
                    self.carry_out(order)?;
                }
            }
            self.look_for_members()?;
            self.move_clocks();
            self.free_heirs();
            self.search_postponed()?;
            let running = self.running();
            let start = self.searches.start();
            if start.is_some() || pace == Pace::BRISK || self.new_code.has_new_programs() {
                self.search_new_code(&running)?;
            }
            start.into_iter().for_each(|start| self.searches.end(start, Duration::ZERO, pace));
            self.is_checking();
            self.health.poll(&mut self.attached, &running, pace);
            if self.spec.conduct.outlives_restarts {
                self.check_newcomers();
                ensure!(
                    self.attached.probes.holder().is_none_or(|holder| holder.is_alive()),
                    "the process that held the user probes was killed\nhelp: `datool doctor -p PID` checks the target"
                );
            }
            self.look_for_hold_ups(false);
            self.send_new_notes();
        }
    }

    pub(super) fn programs(&mut self) -> &mut Programs {
        &mut self.attached.programs
    }

    pub(super) fn has_multi_links(&self) -> bool {
        self.attached.probes.has_multi_links()
    }

    fn announce(&self, change: CoverageChange) {
        // The stream outlives the supervisor.
        drop(self.updates.send(Update::Coverage(self.clock.now_ns(), change)));
    }

    fn send_new_notes(&mut self) {
        let catalog = &mut self.attached.catalog;
        let sites = Update::Sites(catalog.sites.lock().len());
        // The stream outlives the supervisor.
        drop(self.updates.send(sites));
        for text in catalog.take_warnings() {
            drop(self.updates.send(Update::Note(Note::Warning { text })));
        }
        for note in catalog.notes.drain(..) {
            drop(self.updates.send(Update::Note(note)));
        }
        if let Some(count) = self.skipped.take_news() {
            drop(self.updates.send(Update::SkippedFunctions(count)));
        }
        for pid in self.attached.resolver.take_new_code_makers() {
            let is_last = self.processes.iter().all(|pid| self.attached.resolver.makes_code(*pid));
            drop(self.updates.send(Update::Note(Note::MakesCode { pid, is_last })));
        }
    }

    /// Until its `exec`, the command's process is still a copy of datool.
    fn running(&self) -> Vec<u32> {
        self.processes.iter().copied().filter(|_| !self.awaits_first_exec).collect()
    }

    fn carry_out(&mut self, order: Order) -> Result<()> {
        match order {
            Order::Follow(Change::NewBystander { pid }) => {
                self.observed.insert(pid);
                // Its own events have named its thread already.
                let child = Newcomer { pid, is_bystander: true, threads: Vec::new() };
                self.announce(CoverageChange::Joined(child));
            }
            Order::Follow(Change::NewProcess { pid }) if self.processes.insert(pid) => {
                self.observed.remove(&pid);
                self.welcome(pid)?
            }
            Order::Follow(Change::NewProcess { .. }) => {}
            Order::Follow(Change::Candidate { pid }) => self.consider(pid)?,
            Order::Follow(Change::Exec { pid }) if self.observed.contains(&pid) => {}
            Order::Follow(Change::Exec { pid }) if self.dismiss_if_renamed(pid)? => {}
            Order::Follow(Change::Exec { .. }) if std::mem::take(&mut self.awaits_first_exec) => {}
            Order::Follow(Change::Exec { pid }) => {
                if self.spec.may_probe_user_code() {
                    self.new_code.note_exec(pid, self.clock.now_ns());
                }
                self.skipped.forget(pid);
                self.reattach(pid)?;
            }
            Order::Follow(Change::Exit { tid }) => {
                // Another process may get its id.
                if self.observed.contains(&tid) && live_thread(tid).is_none_or(|live| live == tid) {
                    self.observed.remove(&tid);
                }
                self.after_thread_exit(tid)?
            }
            Order::Follow(Change::Failure(_)) => {}
            Order::Follow(Change::UntracedFork { parent, child }) => self.note_heir(parent, child),
            Order::Forget { pid } => self.forget(pid),
            Order::Grant(request) => self.grant(request)?,
            Order::ThinWaits(waits) => {
                // In this order, every wait that the analysis expects a stack for has one.
                self.announce(CoverageChange::Waits(waits));
                self.attached.programs.set_wait_rule(waits)?;
            }
            Order::PrepareLevel(level) => {
                let Attached { programs, clocks, .. } = &mut self.attached;
                let set_clocks = |clocks: &Clocks| clocks.set_running(level == Level::Full);
                (clocks.iter().try_for_each(set_clocks))
                    .and_then(|()| programs.hooks.set_level(level))
                    .context("cannot attach to the kernel again\nhelp: run `datool doctor`")?;
                if std::mem::replace(&mut self.level, level) == Level::Off {
                    // From now on the hooks stamp what arrives. This stamps what has arrived in the pause.
                    self.look_for_hanging_requests();
                }
                drop(self.updates.send(Update::LevelPrepared));
                self.pace = if level == Level::Full { Pace::of(self.spec) } else { Pace::THRIFTY };
            }
            Order::Detach(sites) => {
                let Attached { programs, probes, catalog, resolver, .. } = &mut self.attached;
                resolver.detach_jumps(&sites);
                probes.detach(&sites, programs, catalog)?;
            }
            Order::AttachAgain(sites) => {
                // First, so that no new return ends a call from before the gap.
                let mut listed = Vec::from_iter(sites.iter().copied());
                listed.sort_unstable();
                self.announce(CoverageChange::AttachedAgain { sites: listed });
                let Attached { programs, probes, catalog, .. } = &mut self.attached;
                probes.attach_again(&sites, programs, catalog)?;
            }
        }
        Ok(())
    }

    fn forget(&mut self, pid: u32) {
        self.processes.remove(&pid);
        self.skipped.forget(pid);
        self.attached.owners.forget(pid);
        self.attached.probes.forget_process(pid, self.clock.now_ns());
        self.attached.resolver.forget(pid);
    }

    fn after_thread_exit(&mut self, tid: u32) -> Result<()> {
        let is_mapped = |pid, set: &ProbeSet| {
            Image::fingerprint(pid).is_some_and(|files| files.contains(&set.file.path))
        };
        let lives_on = |pid: &u32| {
            live_thread(*pid).is_some() && {
                // When a whole process exits, its other threads are gone a moment later.
                std::thread::sleep(Duration::from_millis(20));
                live_thread(*pid).is_some()
            }
        };
        let stopped_in = self.attached.probes.note_exit(tid, is_mapped);
        stopped_in.filter(lives_on).map_or(Ok(()), |pid| self.reattach(pid))
    }

    fn reattach(&mut self, pid: u32) -> Result<()> {
        let Attached { programs, probes, catalog, .. } = &mut self.attached;
        let note_gap =
            || drop(self.updates.send(Update::Coverage(self.clock.now_ns(), CoverageChange::Gap)));
        probes.reattach(pid, programs, catalog, note_gap)
    }

    /// Whether the check for inlined calls is still going on.
    pub(super) fn is_checking(&mut self) -> bool {
        self.attached.resolver.inlining().poll(&mut self.attached.catalog)
    }

    /// Warns of all that was never probed. The trace has ended.
    pub(super) fn check_at_end(&mut self) {
        let (running, missed_programs) = (self.running(), self.new_code.missed_programs());
        let missed_programs =
            if self.spec.members.selector.is_some() { 0 } else { missed_programs };
        let warning = self.warning_of_members();
        self.health.finish(&mut self.attached, &running);
        let Attached { resolver, catalog, .. } = &mut self.attached;
        warning.into_iter().for_each(|text| catalog.warn(text));

        for (cause, remedy) in resolver.unmatched(true) {
            catalog.warn(format!("{cause}, and none was loaded during the trace; {remedy}"));
        }
        let missed = format!("{missed_programs} programs ended before they could be searched for");
        if missed_programs > 0 && self.spec.probes.regions {
            catalog.warn(format!("{missed} regions; trace one by itself"));
        }
        if missed_programs > 0 && self.spec.wants_jumps() {
            catalog.warn(format!(
                "{missed} functions, and an exec ends jump probes; leave out --user-probes jump"
            ));
        } else if missed_programs > 0
            && self.spec.probes.user.iter().any(|wanted| wanted.module.is_none())
        {
            catalog.warn(format!(
                "{missed} functions; to probe one from its start, name it: -u PATH:FUNCTION"
            ));
        }
        self.send_new_notes();
    }

    /// As [`Reader::finish`], with the kernel's counts.
    pub(super) fn finish_stream(
        &mut self,
        reader: &mut Reader,
        time_ns: u64,
    ) -> Result<Vec<Event>> {
        let losers = self.attached.programs.losses_by_thread()?;
        let losses = reader.finish(time_ns, losers, &mut self.attached.catalog);
        self.send_new_notes();
        Ok(losses)
    }

    /// How many hits the kernel skipped, if it can tell.
    pub(super) fn misses(&self) -> Option<u64> {
        let Attached { programs, probes, .. } = &self.attached;
        Some(programs.misses().ok()? + probes.misses().ok()?).filter(|_| host::counts_misses())
    }

    /// Calls `progress` with how many probes are gone and how many there were.
    pub(super) fn detach_all(self, progress: impl Fn(usize, usize) + Sync) {
        let Attached { programs, probes, clocks, .. } = self.attached;
        drop(clocks);
        probes.remove_all(programs.hooks.into_links(), progress);
    }
}
