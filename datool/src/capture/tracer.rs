//! Everything that one trace has in the kernel: set up with the gate closed, and taken down last.

use std::{collections::HashSet, io, os::fd::OwnedFd};

use anyhow::{Result, anyhow, bail, ensure};
use datool_common::{MAX_PROBES, ProbeSpec, process};

use super::{
    calibration,
    children::{LinkId, ProbeHolder},
    counters::Counters,
    decode::Decoder,
    host, interrupts,
    kernel_probes::KernelAttacher,
    programs::Programs,
    rings::{RingLayout, Rings},
    settings::settings,
    signals,
    user_probes::{Attached, UserAttacher},
};
use crate::{
    event::{Cost, Method, SiteId},
    session::{Plan, Target},
    symbols::{Btf, Catalog, KernelProbe, Meaning, ProbeSet, Resolution, Symbolizer, UserResolver},
};

const ALWAYS: [&str; 6] = [
    "sched_switch",
    "sched_waking",
    "sched_process_fork",
    "sched_process_exec",
    "sched_process_exit",
    "task_rename",
];

/// Beyond this many, the user should know how long classic probes take to remove.
const MANY_CLASSIC_PROBES: usize = 200;

pub(crate) struct Tracer<'a> {
    pub(super) plan: &'a Plan,
    pub(super) programs: Programs,
    pub(super) rings: Rings,
    pub(super) decoder: Decoder,
    pub(super) resolver: UserResolver<'a>,
    pub(super) user: Vec<Attached>,
    pub(super) user_attacher: Option<UserAttacher>,
    /// Those on the calibration's helper, which can no longer fire.
    pub(super) spent_links: Vec<LinkId>,
    pub(super) kernel: Option<KernelAttacher>,
    pub(super) costs: Vec<Cost>,
    pub(super) clocks: Vec<OwnedFd>,
    pub(super) detached: HashSet<SiteId>,
}

impl<'a> Tracer<'a> {
    /// `launched` is the process that is about to run the plan's command.
    pub(crate) fn attach(
        plan: &'a Plan,
        resolution: Resolution<'a>,
        launched: Option<u32>,
        holder: Option<ProbeHolder>,
    ) -> Result<Self> {
        let Resolution { catalog, user, kernel, resolver } = resolution;
        let limit = plan.flags.max_kernel_probes;
        ensure!(
            kernel.len() <= limit,
            "{} kernel functions match, and the limit is {limit}: each slows down the whole system\n\
             help: narrow the pattern, or raise --max-kernel-probes",
            kernel.len()
        );
        let types = host::kernel_types()?;
        let mut tracer = Self::load(plan, &types, resolver, catalog)?;
        tracer.check_usable()?;
        if !kernel.is_empty() {
            tracer.kernel =
                Some(KernelAttacher::new(plan.flags.kernel_probes, &tracer.programs, &types)?);
        }
        if let Some(holder) = holder {
            tracer.programs.set_process_state(holder.pid(), process::NEVER)?;
            tracer.user_attacher =
                Some(UserAttacher::new(plan.flags.user_probes, &tracer.programs, holder)?);
        }
        tracer.programs.set_process_state(std::process::id(), process::NEVER)?;
        calibration::measure_functions(&mut tracer, &kernel, &types)?;
        if plan.syscalls {
            tracer.attach_tracepoints(&["sys_exit", "sys_enter"])?;
            calibration::measure_syscalls(&mut tracer)?;
        }
        tracer.list_processes(launched)?;
        tracer.attach_tracepoints(&ALWAYS)?;
        tracer.track_interrupts(&types)?;
        tracer.attach_kernel(&kernel)?;
        tracer.attach_user(user)?;
        ensure!(
            !signals::is_stop_pending(),
            "a signal came before the trace began\nhelp: nothing was traced, and no probe is left"
        );
        tracer.start_clocks(launched)?;
        // Last, so that it knows the names of our own programs.
        tracer.decoder.symbolizer = plan.flags.sample.map(|_| Symbolizer::new());
        tracer.check_usable()?;
        Ok(tracer)
    }

    pub(super) fn load(
        plan: &'a Plan,
        types: &Btf,
        resolver: UserResolver<'a>,
        mut catalog: Catalog,
    ) -> Result<Self> {
        host::raise_limits();
        let counters = Counters::open(&plan.flags.counters, types, &mut catalog);
        let layout = RingLayout::new(&plan.flags);
        let programs = Programs::load(&settings(plan, types, layout, &counters.sources())?)
            .map_err(|error| refused("load the eBPF programs", &error))?;
        let rings = Rings::create(layout, &programs)?;
        counters.install(&programs)?;
        let decoder = Decoder::new(catalog, counters);
        let (user, costs, clocks, spent_links, detached) = Default::default();
        Ok(Self {
            plan,
            programs,
            rings,
            decoder,
            resolver,
            user,
            costs,
            clocks,
            spent_links,
            detached,
            user_attacher: None,
            kernel: None,
        })
    }

    fn check_usable(&mut self) -> Result<()> {
        if self.decoder.catalog.has_functions()
            || self.plan.can_do_without_functions()
            || self.resolver.is_waiting()
            || self.resolver.has_spared_code()
        {
            return Ok(());
        }
        let reasons = self.decoder.catalog.take_warnings().join("; ");
        let remedy = host::remedy(&reasons, "`datool list` shows those that can");
        bail!("none of the functions can be traced: {reasons}\nhelp: {remedy}")
    }

    fn attach_tracepoints(&mut self, names: &[&str]) -> Result<()> {
        names.iter().try_for_each(|name| {
            self.programs
                .attach_tracepoint(name, name)
                .map_err(|error| refused(&format!("attach to {name}"), &error))
        })
    }

    fn track_interrupts(&mut self, types: &Btf) -> Result<()> {
        let tracked = interrupts::track(&mut self.programs, types);
        if tracked.is_err() && self.kernel.is_none() && !self.plan.flags.irqs {
            let text = "interrupts cannot be seen, so their wake-ups count as those of the thread that they interrupted";
            self.decoder.catalog.warn(text.into());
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

    /// Gives consecutive cookies to probes, and returns the first.
    pub(super) fn register(&mut self, meanings: impl IntoIterator<Item = Meaning>) -> Result<u32> {
        let first = self.decoder.meanings.len() as u32;
        self.decoder.meanings.extend(meanings);
        ensure!(
            self.decoder.meanings.len() <= MAX_PROBES as usize,
            "the functions need more than {MAX_PROBES} probes\nhelp: narrow the patterns"
        );
        Ok(first)
    }

    fn attach_kernel(&mut self, probes: &[KernelProbe]) -> Result<()> {
        let Some(mut attacher) = self.kernel.take() else { return Ok(()) };

        for probe in probes {
            let meanings = |is_kretprobe| {
                [Meaning::entry(probe.site), Meaning::function_return(probe.site, is_kretprobe)]
            };
            let mut attached = Err(io::ErrorKind::Unsupported.into());
            if attacher.may_use_fentry {
                let cookie = self.register(meanings(false))?;
                attached = attacher
                    .attach_fentry(&mut self.programs, probe, cookie)
                    .map(|()| Method::Fentry);
            }
            if attached.is_err() && attacher.may_use_kprobes {
                let cookie = self.register(meanings(true))?;
                attached = attacher
                    .attach_kprobe(&mut self.programs, probe, cookie)
                    .map(|()| Method::Kprobe);
            }
            log::debug!("{}: {attached:?}", probe.symbol);
            match attached {
                Ok(method) => self.decoder.catalog.sites[probe.site as usize].method = method,
                Err(error) => self
                    .decoder
                    .catalog
                    .withdraw(probe.site, &format!("the kernel refused to probe it ({error})")),
            }
        }
        self.kernel = Some(attacher);
        Ok(())
    }

    pub(super) fn attach_user(&mut self, sets: Vec<ProbeSet>) -> Result<()> {
        let count: usize = sets.iter().map(|set| set.probes.len()).sum();
        let is_classic = self.user_attacher.as_ref().is_some_and(|user| user.is_classic(None));
        if is_classic && count > MANY_CLASSIC_PROBES {
            log::warn!(
                "{count} classic uprobes can take {} s to remove after the report",
                count / 12
            );
        }
        for set in sets {
            let first_cookie =
                self.register(set.probes.iter().map(|probe| probe.meaning.clone()))?;
            for (probe, cookie) in set.probes.iter().zip(first_cookie..) {
                let spec = ProbeSpec {
                    executable_inode: set.executable_inode.unwrap_or(0),
                    pid: set.pid.unwrap_or(0),
                    value: probe.meaning.exit.as_ref().map_or(0, |exit| exit.wanted_value()),
                    is_go: probe.is_go.into(),
                };
                self.programs.set_probe_spec(cookie, spec)?;
                self.decoder.probes_go |= probe.is_go;
            }
            self.user.push(Attached::new(set, first_cookie));
            self.link_user(self.user.len() - 1);
        }
        Ok(())
    }

    pub(super) fn link_user(&mut self, index: usize) {
        let Some(attacher) = &self.user_attacher else { return };
        for (cookie, error) in self.user[index].attach(&mut self.programs, attacher) {
            // The process has exited, so there is nothing left to miss.
            if error.raw_os_error() == Some(libc::ESRCH) {
                continue;
            }
            for site in self.decoder.meanings[cookie as usize].sites() {
                self.decoder
                    .catalog
                    .withdraw(site, &format!("the kernel refused to probe it ({error})"));
            }
        }
    }

    pub(super) fn missed(&self) -> Option<u64> {
        let of_kprobes = self.kernel.as_ref().map_or(Ok(0), KernelAttacher::misses);
        host::counts_misses().then_some(self.programs.misses().ok()? + of_kprobes.ok()?)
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
