//! Sets a trace up: loads the programs, measures their cost and attaches them, with the gate closed.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc::channel},
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use aya_log::EbpfLogger;
use datool_common::{EXCLUDABLE_SYSCALLS, MAX_PROBES, process};

use super::{
    Owners,
    calibration::{Calibration, UserClass},
    host::{self, load::CpuTimes},
    jumps::Jumps,
    kernel::{
        clocks::Clocks,
        gate::Gate,
        interrupts,
        levels::{LevelMaps, ProgramTimes},
        programs::Programs,
        reads::ReadTable,
        settings::{RingLayout, settings},
        sockets, stacks,
        sweeps::Sweep,
    },
    probes::{KernelAttacher, ProbeTable, UserAttacher},
    process::{ProbeHolder, is_stop_pending},
    stream::{Counters, Decoder, Naming, Reader, Rings, SocketCounters},
    supervisor::{Attached, Supervisor},
};
use crate::{
    event::{Cost, Level, Method},
    session::{CaptureSpec, Counter, PaceKind, Returns, Target},
    symbols::{
        Btf, Catalog, JumpSet, KernelProbe, ProbeSet, Reads, Resolution, Symbolizer, UserResolver,
    },
};

const OF_SCHEDULER: [&str; 2] = ["sched_switch", "sched_waking"];
const OF_LIVES: [&str; 4] =
    ["sched_process_fork", "sched_process_exec", "sched_process_exit", "task_rename"];

/// A trace that is ready to begin.
pub(crate) struct Tracer<'a> {
    pub(super) spec: &'a CaptureSpec,
    /// The processes that it begins with, unless it has all.
    pub(super) pids: Vec<u32>,
    /// The process of ours that a trace of all processes must leave out.
    pub(super) holder_pid: Option<u32>,
    pub(super) costs: Vec<Cost>,
    pub(super) gate: Gate,
    /// `None` unless the trace measures its own cost, as that of `why` does.
    pub(super) program_times: Option<ProgramTimes>,
    /// `None` if the trace always stays at the full level.
    pub(super) level_maps: Option<LevelMaps>,
    /// The times of the CPUs before the trace was set up.
    pub(super) cpu_times: Option<CpuTimes>,
    pub(super) jumps: Option<Jumps>,
    pub(super) ongoing_waits: Option<Sweep>,
    pub(super) owners: Owners,
    pub(super) socket_counters: SocketCounters,
    pub(super) reader: Reader,
    pub(super) kernel_log: Option<EbpfLogger<&'static dyn log::Log>>,
    pub(super) supervisor: Supervisor<'a>,
}

/// What the steps of setting up work on.
struct SetUp<'a> {
    spec: &'a CaptureSpec,
    programs: Programs,
    rings: Rings,
    probes: ProbeTable,
    resolver: UserResolver<'a>,
    catalog: Catalog,
    costs: Vec<Cost>,
}

/// Loads the programs, with their rings and counters. Nothing is attached yet.
pub(super) fn load(
    spec: &CaptureSpec,
    types: &Btf,
    counters: &Counters,
    syscall_reads: &BTreeMap<u32, Arc<Reads>>,
    patched_files: usize,
) -> Result<(Programs, Rings)> {
    let (mut table, mut rows) = (ReadTable::default(), [0; EXCLUDABLE_SYSCALLS]);
    for (number, reads) in syscall_reads {
        rows[*number as usize] = table.row_of(reads.list())?;
    }
    let layout = RingLayout::new(spec.buffers);
    let settings = settings(spec, types, layout, &counters.sources(), rows)?;
    // Only patterns can need the whole table, and to create that holds up a CPU.
    let most_probes = if spec.has_user_probes() || !spec.probes.kernel.is_empty() {
        MAX_PROBES
    } else {
        MAX_PROBES / 4
    };
    let mut programs = Programs::load(settings, types, table, patched_files, most_probes)
        .map_err(|error| refused("load the eBPF programs", &error))?;
    // Such a thread would wait for itself, if a probe asked for the page that it is about to serve.
    let serves_faults = || matches!(&spec.members.target, Target::Pids(pids) if pids.iter().any(|pid| host::threads::serves_page_faults(*pid)));
    if spec.reads_values() && counters.sources().is_empty() && !serves_faults() {
        programs.prefer_sleepable_probes();
    }
    if let Some(waits) = spec.waits() {
        programs.set_wait_rule(waits)?;
    }
    let rings = Rings::create(layout, &programs)?;
    counters.install(&programs)?;
    Ok((programs, rings))
}

impl<'a> Tracer<'a> {
    /// `launched` is the process that is about to run the spec's command. User probes need a `holder`.
    pub(crate) fn attach(
        spec: &'a CaptureSpec,
        resolution: Resolution<'a>,
        launched: Option<u32>,
        holder: Option<ProbeHolder>,
    ) -> Result<Self> {
        let Resolution { mut catalog, user, jumps, kernel, syscall_reads, resolver } = resolution;
        let limit = spec.probes.max_kernel_probes;
        ensure!(
            kernel.len() <= limit,
            "{} kernel functions match, and the limit is {limit}: each slows down the whole system\n\
             help: narrow the pattern, or raise --max-kernel-probes",
            kernel.len()
        );
        let cpu_times = CpuTimes::now();
        let types = host::kernel_types()?;
        host::raise_limits();
        let (counters, socket_counters) = Counters::open(&spec.counters, &types, &mut catalog);
        let (mut programs, rings) = load(spec, &types, &counters, &syscall_reads, jumps.len())?;
        let holder_pid = holder.as_ref().map(ProbeHolder::pid);
        for own in holder_pid.into_iter().chain([std::process::id()]) {
            programs.set_process_state(own, process::NEVER)?;
        }
        let attacher =
            holder.map(|holder| UserAttacher::new(spec.probes.user_method, &programs, holder));
        let probes = ProbeTable::new(attacher.transpose()?);
        let mut set_up =
            SetUp { spec, programs, rings, probes, resolver, catalog, costs: Vec::new() };
        let pids = match &spec.members.target {
            Target::Pids(pids) => pids.clone(),
            _ => launched.into_iter().collect(),
        };
        let owners = set_up.name_owners(&pids)?;
        set_up.attach_in_kernel(&pids, &kernel, &types)?;
        let jumps = (!jumps.is_empty()).then(|| set_up.prepare_jumps(jumps)).transpose()?;
        let clocks = set_up.start_clocks(&pids, !counters.names().is_empty())?;
        let level_maps = set_up.watch_sockets(&types)?;
        let ongoing_waits = set_up.watch_waits(&types)?;
        let hanging_requests = set_up.watch_hanging_requests(&types);
        // A probe slows its target at once, but no budget can take it away until the trace has begun.
        // So the other programs, which are slow to load, come before this.
        set_up.attach_user(user)?;

        let SetUp { mut programs, rings, probes, resolver, catalog, costs, .. } = set_up;
        let language_table = stacks::language_table(&programs)?;
        // The symbolizer comes last, so that it knows the names of our own programs.
        let naming = spec.stack_hz().map(|_| {
            let mut symbolizer = Symbolizer::new();
            if spec.conduct.pace == PaceKind::Thrifty {
                symbolizer.be_thrifty();
            }
            symbolizer.walk_languages_through(language_table);
            jumps.iter().for_each(|jumps| symbolizer.see_through(jumps.stub_map()));
            pids.iter()
                .filter(|_| launched.is_none())
                .for_each(|pid| symbolizer.note_program(*pid));
            Naming::start(symbolizer)
        });
        let naming =
            naming.transpose().context("cannot start the thread that names the samples")?;
        let (decoder, (to_stream, updates)) = (
            Decoder::new(catalog.sites.clone(), counters, naming)
                .with_syscall_reads(syscall_reads)
                .with_requests(spec.probes.requests.clone(), owners.clone()),
            channel(),
        );
        Ok(Self {
            spec,
            holder_pid,
            costs,
            gate: Gate::of(&programs)?,
            program_times: spec
                .budget
                .is_measured
                .then(|| ProgramTimes::of(&programs))
                .transpose()?,
            level_maps,
            cpu_times,
            jumps,
            ongoing_waits,
            owners: owners.clone(),
            socket_counters,
            reader: Reader::new(rings, decoder, probes.cookies(), updates),
            kernel_log: spec.logs_kernel_side.then(|| programs.log()).transpose()?,
            supervisor: Supervisor::new(
                spec,
                Attached { programs, probes, resolver, catalog, clocks, hanging_requests, owners },
                to_stream,
                &pids,
            ),
            pids,
        })
    }
}

impl SetUp<'_> {
    /// Call it before the processes are traced, since their children take their owners from them.
    fn name_owners(&mut self, pids: &[u32]) -> Result<Owners> {
        let members = &self.spec.members;
        members.names().iter().try_for_each(|name| self.programs.await_name(name))?;
        let owners = Owners::new(members);
        for pid in pids {
            let owner = members.owners.get(pid).filter(|_| members.has_owners());
            let id = owner.and_then(|owner| owners.id_of(owner));
            owners.set(*pid, id.unwrap_or(0));
            id.into_iter().try_for_each(|id| self.programs.set_owner(*pid, id))?;
        }
        Ok(owners)
    }

    fn attach_in_kernel(
        &mut self,
        pids: &[u32],
        kernel: &[KernelProbe],
        types: &Btf,
    ) -> Result<()> {
        self.check_usable()?;
        let attacher = (!kernel.is_empty())
            .then(|| KernelAttacher::new(self.spec.probes.kernel_method, &self.programs, types))
            .transpose()?;
        self.calibrate(attacher, kernel, types)?;
        self.attach_tracepoints(&OF_SCHEDULER, Level::Full)?;
        self.attach_tracepoints(&OF_LIVES, Level::Off)?;
        let is_command = matches!(self.spec.members.target, Target::Command(_));
        let state = if is_command { process::AWAITING_EXEC } else { process::TRACED };
        pids.iter().try_for_each(|pid| self.programs.set_process_state(*pid, state))?;
        self.track_interrupts(types, attacher.is_some())?;
        for (attacher, probe) in attacher.into_iter().cycle().zip(kernel) {
            self.probes.attach_kernel(attacher, probe, &mut self.programs, &mut self.catalog)?;
        }
        Ok(())
    }

    fn attach_user(&mut self, sets: Vec<ProbeSet>) -> Result<()> {
        self.probes.attach_user(sets, &mut self.programs, &mut self.catalog)?;
        ensure!(
            !is_stop_pending(),
            "a signal came before the trace began\nhelp: nothing was traced, and no probe is left"
        );
        self.check_usable()
    }

    fn prepare_jumps(&mut self, sets: Vec<JumpSet>) -> Result<Jumps> {
        let Self { spec, programs, rings, probes, costs, .. } = self;
        let (jumps, jump_rings) = Jumps::prepare(sets, spec.buffers, programs, probes)?;
        rings.add_jumps(jump_rings);
        let mut calibration = Calibration::begin(programs, rings, probes, Some(&jumps))?;
        calibration.jumps()?;
        costs.extend(calibration.end()?);
        Ok(jumps)
    }

    fn check_usable(&mut self) -> Result<()> {
        if self.catalog.has_functions()
            || self.spec.can_do_without_functions()
            || self.resolver.is_waiting()
            || self.resolver.has_spared_code()
            || self.spec.members.target == Target::Pids(Vec::new())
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
        let mut user: Vec<UserClass> = (self.catalog.sites.lock().iter())
            .filter(|site| !site.kind.is_in_kernel())
            // After an `exec`, breakpoints take the place of jumps.
            .map(|site| {
                (
                    if site.method == Method::Jump { Method::Exits } else { site.method },
                    site.is_entry_stepped,
                )
            })
            .collect();
        if self.resolver.is_waiting()
            || (self.spec.members.selector.is_some() && !self.spec.probes.user.is_empty())
        {
            user.extend([(Method::Exits, false), (Method::Exits, true)]);
        }
        if self.spec.conduct.picks_functions {
            user.extend([(Method::Exits, false), (Method::Exits, true)]);
            // A function that the search picks later may need a trampoline, and the budget must know its cost.
            if self.spec.probes.returns != Returns::Sites {
                user.extend([(Method::Trampoline, false), (Method::Trampoline, true)]);
            }
        }
        user.extend(
            (self.spec.probes.regions || !self.spec.probes.usdt.is_empty())
                .then_some((Method::Marker, false)),
        );
        if !user.is_empty() || attacher.is_some() {
            let mut calibration =
                Calibration::begin(&mut self.programs, &mut self.rings, &mut self.probes, None)?;
            calibration.user(&user);
            attacher.map(|attacher| calibration.kernel(attacher, kernel, types)).transpose()?;
            self.costs = calibration.end()?;
        }
        if self.spec.probes.syscalls {
            self.attach_tracepoints(&["sys_exit", "sys_enter"], Level::Off)?;
            let mut calibration =
                Calibration::begin(&mut self.programs, &mut self.rings, &mut self.probes, None)?;
            calibration.syscalls()?;
            self.costs.extend(calibration.end()?);
        }
        Ok(())
    }

    fn attach_tracepoints(&mut self, names: &[&str], level: Level) -> Result<()> {
        names.iter().try_for_each(|name| {
            self.programs
                .attach_tracepoint(name, name, level)
                .map_err(|error| refused(&format!("attach to {name}"), &error))
        })
    }

    fn track_interrupts(&mut self, types: &Btf, has_kernel_probes: bool) -> Result<()> {
        let tracked = interrupts::track(&mut self.programs, types);
        if tracked.is_err() && !has_kernel_probes && !self.spec.probes.interrupts {
            let text = "interrupts cannot be seen, so their wake-ups count as those of the thread that they interrupted";
            self.catalog.warn(text.into());
            return Ok(());
        }
        tracked
    }

    fn start_clocks(&mut self, pids: &[u32], has_counters: bool) -> Result<Option<Clocks>> {
        let hz = self.spec.stack_hz().or(has_counters.then_some(Counter::READ_HZ));
        hz.map(|hz| Clocks::start(&mut self.programs, self.spec, pids, hz)).transpose()
    }

    /// Returns the maps of a trace that has levels.
    fn watch_sockets(&mut self, types: &Btf) -> Result<Option<LevelMaps>> {
        let requests = &self.spec.probes.requests;
        if !requests.are_wanted() {
            return Ok(None);
        }
        match sockets::watch(&mut self.programs, types) {
            Ok(()) => self.spec.has_levels().then(|| LevelMaps::of(&self.programs)).transpose(),
            Err(error) if requests.is_optional => {
                self.catalog.warn(format!("this kernel cannot time requests: {error:#}"));
                Ok(None)
            }
            Err(error) => Err(refused("time requests", &error)),
        }
    }

    fn watch_hanging_requests(&mut self, types: &Btf) -> Option<Sweep> {
        let is_wanted = self.spec.looks_for_hanging_requests();
        let loaded = is_wanted.then(|| Sweep::of_requests(&self.programs, types))?;
        let warn = |error: &std::io::Error| {
            self.catalog.warn(format!(
                "a request that nobody reads gets no dump, as the kernel lists no open files: {error}"
            ));
        };
        loaded.inspect_err(warn).ok()
    }

    fn watch_waits(&mut self, types: &Btf) -> Result<Option<Sweep>> {
        if self.spec.min_wait.is_none() {
            return Ok(None);
        }
        stacks::watch_hold_ups(&mut self.programs, types)
            .and_then(|()| stacks::watch_wait_ends(&mut self.programs, types))
            .map_err(|error| refused("show where waits end", &error))?;
        let warn = |error: &std::io::Error| {
            self.catalog.warn(format!(
                "waits that outlast the trace get no stack, as the kernel lists no tasks: {error}"
            ));
        };
        Ok(Sweep::of_waits(&self.programs, types).inspect_err(warn).ok())
    }
}

fn refused(action: &str, error: &anyhow::Error) -> anyhow::Error {
    let cause = format!("{error:#}");
    let usual =
        "run `datool doctor`, or add -v for the verifier's log; Linux 5.10 or later is needed";
    anyhow!("the kernel would not {action}: {cause}\nhelp: {}", host::remedy(&cause, usual))
}
