//! Everything that one trace has in the kernel: set up with the gate closed, and taken down last.

use std::{
    collections::BTreeSet,
    os::fd::{BorrowedFd, OwnedFd},
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
use aya_log::EbpfLogger;
use datool_common::process;

use super::{
    calibration::{Calibration, UserClass},
    host,
    kernel::{
        clocks, interrupts,
        programs::Programs,
        settings::{RingLayout, excluded_syscalls, settings},
    },
    policies::{Budget, Health, HotMarkers},
    probes::{KernelAttacher, ProbeTable, UserAttacher},
    process::{ProbeHolder, is_stop_pending},
    stream::{Change, Counters, Decoder, Rings},
};
use crate::{
    event::{Cost, Event, Method, Note, SiteId, Sources},
    session::{Counter, Plan, Target},
    symbols::{
        Btf, Catalog, Image, KernelProbe, ProbeSet, Resolution, Symbolizer, UserResolver,
        live_thread,
    },
};

const ALWAYS: [&str; 6] = [
    "sched_switch",
    "sched_waking",
    "sched_process_fork",
    "sched_process_exec",
    "sched_process_exit",
    "task_rename",
];

pub(crate) struct Tracer<'a> {
    plan: &'a Plan,
    programs: Programs,
    rings: Rings,
    decoder: Decoder,
    probes: ProbeTable,
    resolver: UserResolver<'a>,
    catalog: Catalog,
    /// How many of the catalog's sites the stream has been told of.
    announced_sites: usize,
    costs: Vec<Cost>,
    clocks: Vec<OwnedFd>,
}

/// Loads the programs, with their rings and counters. Nothing is attached yet.
pub(super) fn load(plan: &Plan, types: &Btf, counters: &Counters) -> Result<(Programs, Rings)> {
    let layout = RingLayout::new(&plan.flags);
    let programs = Programs::load(&settings(plan, types, layout, &counters.sources())?)
        .map_err(|error| refused("load the eBPF programs", &error))?;
    let rings = Rings::create(layout, &programs)?;
    counters.install(&programs)?;
    Ok((programs, rings))
}

/// Setting up.
impl<'a> Tracer<'a> {
    /// `launched` is the process that is about to run the plan's command. User probes need a `holder`.
    pub(crate) fn attach(
        plan: &'a Plan,
        resolution: Resolution<'a>,
        launched: Option<u32>,
        holder: Option<ProbeHolder>,
    ) -> Result<Self> {
        let Resolution { mut catalog, user, kernel, resolver } = resolution;
        let limit = plan.flags.max_kernel_probes;
        ensure!(
            kernel.len() <= limit,
            "{} kernel functions match, and the limit is {limit}: each slows down the whole system\n\
             help: narrow the pattern, or raise --max-kernel-probes",
            kernel.len()
        );
        let types = host::kernel_types()?;
        host::raise_limits();
        let counters = Counters::open(&plan.flags.counters, &types, &mut catalog);
        let (mut programs, rings) = load(plan, &types, &counters)?;
        for own in holder.iter().map(ProbeHolder::pid).chain([std::process::id()]) {
            programs.set_process_state(own, process::NEVER)?;
        }
        let attacher =
            holder.map(|holder| UserAttacher::new(plan.flags.user_probes, &programs, holder));
        let (decoder, announced_sites, costs, clocks) = Default::default();
        let probes = ProbeTable::new(attacher.transpose()?);
        let mut tracer = Self {
            plan,
            programs,
            rings,
            decoder,
            probes,
            resolver,
            catalog,
            announced_sites,
            costs,
            clocks,
        };
        tracer.check_usable()?;
        let attacher = (!kernel.is_empty())
            .then(|| KernelAttacher::new(plan.flags.kernel_probes, &tracer.programs, &types))
            .transpose()?;
        tracer.calibrate(attacher, &kernel, &types)?;
        tracer.list_processes(launched)?;
        tracer.attach_tracepoints(&ALWAYS)?;
        tracer.track_interrupts(&types, attacher.is_some())?;
        for (attacher, probe) in attacher.into_iter().cycle().zip(&kernel) {
            tracer.probes.attach_kernel(
                attacher,
                probe,
                &mut tracer.programs,
                &mut tracer.catalog,
            )?;
        }
        tracer.attach_user(user)?;
        ensure!(
            !is_stop_pending(),
            "a signal came before the trace began\nhelp: nothing was traced, and no probe is left"
        );
        tracer.start_clocks(launched, !counters.names().is_empty())?;
        // Last, so that it knows the names of our own programs.
        tracer.decoder = Decoder::new(counters, plan.flags.sample.map(|_| Symbolizer::new()));
        tracer.check_usable()?;
        Ok(tracer)
    }

    fn check_usable(&mut self) -> Result<()> {
        if self.catalog.has_functions()
            || self.plan.can_do_without_functions()
            || self.resolver.is_waiting()
            || self.resolver.has_spared_code()
        {
            return Ok(());
        }
        let reasons = self.catalog.take_warnings().join("; ");
        let remedy = host::remedy(&reasons, "`datool list` shows those that can");
        bail!("none of the functions can be traced: {reasons}\nhelp: {remedy}")
    }

    /// Measures each kind of probe that the trace has, or may get.
    fn calibrate(
        &mut self,
        attacher: Option<KernelAttacher>,
        kernel: &[KernelProbe],
        types: &Btf,
    ) -> Result<()> {
        let in_use = self.catalog.sites.iter().filter(|site| !site.kind.is_in_kernel());
        let mut user: Vec<UserClass> =
            in_use.map(|site| (site.method, site.is_entry_stepped)).collect();
        if self.resolver.is_waiting() {
            user.extend([(Method::Exits, false), (Method::Exits, true)]);
        }
        user.extend(self.plan.flags.regions.then_some((Method::Marker, false)));
        if !user.is_empty() || attacher.is_some() {
            let mut calibration =
                Calibration::begin(&mut self.programs, &mut self.rings, &mut self.probes)?;
            calibration.user(&user);
            attacher.map(|attacher| calibration.kernel(attacher, kernel, types)).transpose()?;
            self.costs = calibration.end()?;
        }
        if self.plan.syscalls {
            self.attach_tracepoints(&["sys_exit", "sys_enter"])?;
            let mut calibration =
                Calibration::begin(&mut self.programs, &mut self.rings, &mut self.probes)?;
            calibration.syscalls()?;
            self.costs.extend(calibration.end()?);
        }
        Ok(())
    }

    fn attach_tracepoints(&mut self, names: &[&str]) -> Result<()> {
        names.iter().try_for_each(|name| {
            self.programs
                .attach_tracepoint(name, name)
                .map_err(|error| refused(&format!("attach to {name}"), &error))
        })
    }

    fn track_interrupts(&mut self, types: &Btf, has_kernel_probes: bool) -> Result<()> {
        let tracked = interrupts::track(&mut self.programs, types);
        if tracked.is_err() && !has_kernel_probes && !self.plan.flags.irqs {
            let text = "interrupts cannot be seen, so their wake-ups count as those of the thread that they interrupted";
            self.catalog.warn(text.into());
            return Ok(());
        }
        tracked
    }

    fn list_processes(&mut self, launched: Option<u32>) -> Result<()> {
        if let Some(pid) = launched {
            self.programs.set_process_state(pid, process::AWAITING_EXEC)?;
        }
        if let Target::Pids(pids) = &self.plan.target {
            pids.iter()
                .try_for_each(|pid| self.programs.set_process_state(*pid, process::TRACED))?;
        }
        Ok(())
    }

    fn attach_user(&mut self, sets: Vec<ProbeSet>) -> Result<()> {
        self.probes.attach_user(sets, &mut self.programs, &mut self.catalog)
    }

    fn start_clocks(&mut self, launched: Option<u32>, has_counters: bool) -> Result<()> {
        let Some(hz) = self.plan.flags.sample.or(has_counters.then_some(Counter::READ_HZ)) else {
            return Ok(());
        };
        let pids = match &self.plan.target {
            Target::Pids(pids) => Some(&pids[..]),
            Target::Command(_) => Some(launched.as_slice()),
            Target::All => None,
        };
        self.clocks = clocks::start_all(&mut self.programs, pids, hz)?;
        Ok(())
    }
}

/// Reading the stream.
impl<'a> Tracer<'a> {
    pub(super) fn plan(&self) -> &'a Plan {
        self.plan
    }

    /// The process of ours that a trace of all processes must leave out.
    pub(super) fn holder_pid(&self) -> Option<u32> {
        self.probes.holder().map(ProbeHolder::pid)
    }

    pub(super) fn kernel_log(&mut self) -> Result<EbpfLogger<&'static dyn log::Log>> {
        self.programs.log()
    }

    pub(super) fn ring_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.descriptors()
    }

    pub(super) fn set_gate(&mut self, is_open: bool) -> Result<()> {
        self.programs.set_gate(is_open)
    }

    /// Those that come before any site.
    pub(super) fn first_notes(&self) -> Vec<Note> {
        let sources = Sources {
            counters: self.decoder.counter_names(),
            sample_hz: self.plan.flags.sample,
            excluded_syscalls: excluded_syscalls(self.plan),
            lacks_switches: false,
        };
        self.costs.iter().copied().map(Note::Cost).chain([Note::Sources(sources)]).collect()
    }

    /// The sites, warnings and symbols that are new.
    pub(super) fn take_notes(&mut self) -> Vec<Note> {
        let known = std::mem::replace(&mut self.announced_sites, self.catalog.sites.len());
        let mut notes: Vec<Note> =
            self.catalog.sites[known..].iter().cloned().map(Note::Site).collect();
        notes.extend(self.catalog.take_warnings().into_iter().map(|text| Note::Warning { text }));
        notes.extend(self.decoder.take_notes());
        notes
    }

    /// Appends the events whose place in time is settled, and says whether more are waiting.
    pub(super) fn drain(&mut self, now_ns: u64, out: &mut Vec<Event>) -> bool {
        let cookies = self.probes.cookies();
        let has_backlog =
            self.rings.drain((&mut self.decoder, cookies, &mut self.catalog), now_ns, out);
        if let Some(last) = out.last() {
            cookies.note_progress(last.time_ns);
        }
        has_backlog
    }

    pub(super) fn take_changes(&mut self) -> Vec<Change> {
        self.decoder.take_changes()
    }

    pub(super) fn lost(&mut self) -> Result<u64> {
        self.programs.lost()
    }

    /// After the last drain: the losses that no later record has revealed, and the trace's end.
    pub(super) fn close_stream(&mut self, time_ns: u64) -> Result<(Vec<Event>, Note)> {
        self.decoder.finish(&mut self.catalog);
        let loss = |(pid, tid, counter)| {
            Some(Event { time_ns, pid, tid, cpu: 0, kind: self.decoder.loss(tid, counter)? })
        };
        let losses = self.programs.losses_by_thread()?.into_iter().filter_map(loss).collect();
        let missed = || Some(self.programs.misses().ok()? + self.probes.misses().ok()?);
        let missed = host::counts_misses().then(missed).flatten();
        let (lost, lost_calls) = (self.programs.lost()?, Some(self.programs.lost_calls()?));
        Ok((losses, Note::End { time_ns, lost, lost_calls, missed }))
    }
}

/// Changing the probes.
impl Tracer<'_> {
    /// Detaches what is over the budget, and returns those sites.
    pub(super) fn keep_within(
        &mut self,
        budget: &mut Budget,
        now_ns: u64,
    ) -> Result<BTreeSet<SiteId>> {
        let verdict = budget.judge(&self.catalog.sites, &self.costs, now_ns);
        verdict.warning.into_iter().for_each(|text| self.catalog.warn(text.into()));
        if !verdict.detach.is_empty() {
            self.probes.detach(&verdict.detach, &mut self.programs, &mut self.catalog)?;
        }
        Ok(verdict.detach.into_iter().collect())
    }

    pub(super) fn detach_hot(&mut self, markers: &mut HotMarkers, events: &[Event]) -> Result<()> {
        let hot = markers.count(&self.catalog.sites, events);
        if hot.is_empty() {
            return Ok(());
        }
        self.catalog.warn(HotMarkers::WARNING.into());
        self.probes.detach(&hot, &mut self.programs, &mut self.catalog)
    }

    /// Whether the processes must be watched for the libraries that they load.
    pub(super) fn is_watching(&self) -> bool {
        self.resolver.is_watching()
    }

    /// Whether some pattern waits for code that is not loaded yet.
    pub(super) fn is_waiting(&self) -> bool {
        self.resolver.is_waiting()
    }

    /// Probes whatever the patterns name in code that is new to the process. Says whether it could
    /// be searched.
    pub(super) fn search(&mut self, pid: u32, is_new_program: bool) -> Result<bool> {
        let Ok(mut image) = self.resolver.process_image(pid) else { return Ok(false) };
        image.has_started_up &= !is_new_program;
        let known = self.catalog.findings.len();
        let sets = self.resolver.resolve(&image, Some(pid), &mut self.catalog);
        let modules: BTreeSet<String> =
            self.catalog.findings[known..].iter().map(|found| found.module.clone()).collect();
        for module in modules {
            self.catalog.warn(format!(
                "{module} was probed only after process {pid} had loaded it, so its first calls may be missing"
            ));
        }
        self.attach_user(sets).map(|()| true)
    }

    /// Takes note of a thread's exit, and says whether probes had to be attached again.
    pub(super) fn after_thread_exit(&mut self, tid: u32) -> Result<bool> {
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
        self.probes
            .note_exit(tid, is_mapped)
            .filter(lives_on)
            .map_or(Ok(false), |pid| self.reattach(pid))
    }

    /// Attaches a process's probes again if they have lost their thread, and says whether they had.
    pub(super) fn reattach(&mut self, pid: u32) -> Result<bool> {
        self.probes.reattach(pid, &mut self.programs, &mut self.catalog)
    }

    pub(super) fn forget_process(&mut self, pid: u32, now_ns: u64) {
        self.probes.forget_process(pid, now_ns);
    }

    pub(super) fn check(&mut self, health: &mut Health, pids: &[u32]) {
        health.poll(&self.probes, &mut self.catalog, pids);
    }

    /// Warns of all that was never probed.
    pub(super) fn check_at_end(
        &mut self,
        health: &mut Health,
        pids: &[u32],
        missed_programs: usize,
    ) {
        health.finish(&self.probes, &mut self.catalog, pids);
        for (cause, remedy) in self.resolver.unmatched(true) {
            self.catalog.warn(format!("{cause}, and none was loaded during the trace; {remedy}"));
        }
        let missed = format!("{missed_programs} programs ended before they could be searched for");
        if missed_programs > 0 && self.plan.flags.regions {
            self.catalog.warn(format!("{missed} regions; trace one by itself"));
        }
        if missed_programs > 0 && self.plan.user.iter().any(|wanted| wanted.module.is_none()) {
            self.catalog.warn(format!(
                "{missed} functions; to probe one from its start, name it: -u PATH:FUNCTION"
            ));
        }
    }

    /// Removes all probes, and calls `progress` with how many are gone and how many there were.
    pub(super) fn detach(mut self, progress: impl Fn(usize, usize) + Sync) {
        let clocks = self.clocks.into_iter().map(|clock| Box::new(clock) as Box<dyn Send>);
        let tracepoints =
            self.programs.take_tracepoint_links().into_iter().map(|link| Box::new(link) as _);
        self.probes.remove_all(clocks.chain(tracepoints).collect(), progress);
    }
}

fn refused(action: &str, error: &anyhow::Error) -> anyhow::Error {
    let whole = format!("{error:#}");
    whole.lines().for_each(|line| log::debug!("{line}"));
    let cause = whole.split(". Verifier output").next().unwrap_or_default();
    let usual =
        "run `datool doctor`, or add -v for the verifier's log; Linux 5.10 or later is needed";
    anyhow!("the kernel would not {action}: {cause}\nhelp: {}", host::remedy(cause, usual))
}
