//! Measures what each kind of probe costs on this machine, in a helper child.
//!
//! The helper calls an empty function many times. The time from each entry to its return is the
//! cost that lands inside a call; from the return to the next entry, the cost that its caller gets.

mod workload;

use std::{fs::File, os::fd::AsFd as _};

use anyhow::{Context as _, Result};
use datool_common::process;

use self::workload::{KERNEL_FUNCTION, RETURN_OFFSET, SYSTEM_CALL, Workload, slot_address};
use super::{
    decode::Decoder,
    kernel_probes::KernelAttacher,
    tracer::Tracer,
    user_probes::{Linked, Scope},
};
use crate::{
    event::{Cost, EventKind, Method, Step},
    symbols::{Btf, KernelProbe, Meaning},
};

const MOST_CALLS: u32 = 255;

struct Calibration<'t, 'a> {
    tracer: &'t mut Tracer<'a>,
    helper: Workload,
    /// Knows only the helper's probes, all as one site.
    decoder: Decoder,
}

/// Runs before any target is listed or probed. A cost that cannot be measured is left out.
pub(super) fn measure_functions(
    tracer: &mut Tracer<'_>,
    kernel: &[KernelProbe],
    types: &Btf,
) -> Result<()> {
    let in_use = tracer.decoder.catalog.sites.iter().filter(|site| !site.kind.is_in_kernel());
    let mut user: Vec<(Method, bool)> =
        in_use.map(|site| (site.method, site.is_entry_stepped)).collect();
    if tracer.resolver.is_waiting() {
        user.extend([(Method::Exits, false), (Method::Exits, true)]);
    }
    user.extend(tracer.plan.flags.regions.then_some((Method::Marker, false)));
    if user.is_empty() && kernel.is_empty() {
        return Ok(());
    }
    let mut calibration = Calibration::begin(tracer)?;
    let classes =
        [false, true].map(|stepped| [(Method::Trampoline, stepped), (Method::Exits, stepped)]);
    let classes = classes.as_flattened().iter().chain(&[(Method::Marker, false)]);
    for (slot, class) in (0..).zip(classes).filter(|(_, class)| user.contains(class)) {
        let measured = calibration.user(slot, *class);
        measured.unwrap_or_else(|error| log::debug!("cannot measure {class:?}: {error:#}"));
    }
    if let Some(attacher) = calibration.tracer.kernel.as_ref().map(KernelAttacher::without_links) {
        calibration.kernel(attacher, kernel, types)?;
    }
    calibration.end()
}

/// Runs once the system-call tracepoints are attached, which would disturb the other measurements.
pub(super) fn measure_syscalls(tracer: &mut Tracer<'_>) -> Result<()> {
    let mut calibration = Calibration::begin(tracer)?;
    calibration.time(SYSTEM_CALL, Method::Tracepoint, false)?;
    calibration.end()
}

impl<'t, 'a> Calibration<'t, 'a> {
    fn begin(tracer: &'t mut Tracer<'a>) -> Result<Self> {
        let helper = Workload::start()?;
        tracer.programs.set_process_state(helper.pid(), process::TRACED)?;
        Ok(Self { tracer, helper, decoder: Decoder::default() })
    }

    fn end(self) -> Result<()> {
        self.tracer.programs.set_process_state(self.helper.pid(), process::UNLISTED)
    }

    /// The entry's cookie; the return has the next. The trace's own decoder ignores both.
    fn cookies(&mut self, is_trampoline: bool) -> Result<u32> {
        self.decoder
            .meanings
            .extend([Meaning::entry(u32::MAX), Meaning::function_return(u32::MAX, is_trampoline)]);
        self.tracer.register([Meaning::default(), Meaning::default()])
    }

    fn user(&mut self, slot: u8, (method, is_entry_stepped): (Method, bool)) -> Result<()> {
        let address = slot_address(slot) as u64;
        let maps = procfs::process::Process::myself()?.maps()?;
        let map = maps
            .iter()
            .find(|map| (map.address.0..map.address.1).contains(&address))
            .context("no mapping")?;
        let (file, entry) = (File::open("/proc/self/exe")?, address - map.address.0 + map.offset);
        let (pid, is_trampoline) = (self.helper.pid(), method == Method::Trampoline);
        let cookie = self.cookies(is_trampoline)?;
        let exit = if is_trampoline { entry } else { entry + RETURN_OFFSET };
        let attacher = self.tracer.user_attacher.as_ref().context("no user probes")?;
        let (scope, mut linked) = (Some(Scope { pid, tid: pid }), Linked::default());
        for (spot, is_return) in [((exit, cookie + 1), is_trampoline), ((entry, cookie), false)] {
            let programs = &mut self.tracer.programs;
            attacher.link(programs, file.as_fd(), scope, (&[spot], is_return), &mut linked);
        }
        // Removing a probe takes longer than all of this, so it waits for the others.
        self.tracer.spent_links.extend(linked.links.into_iter().map(|(_, link)| link));
        if let Some((_, error)) = linked.failures.pop() {
            return Err(error.into());
        }
        self.time(slot, method, is_entry_stepped)
    }

    /// These probes reach every process, so they are removed at once.
    fn kernel(
        &mut self,
        mut attacher: KernelAttacher,
        wanted: &[KernelProbe],
        types: &Btf,
    ) -> Result<()> {
        let btf_id = types.functions().get(KERNEL_FUNCTION.as_bytes()).copied();
        let probe =
            KernelProbe { site: u32::MAX, symbol: KERNEL_FUNCTION.into(), address: None, btf_id };
        let cookie = self.cookies(false)?;
        let has_fentry = attacher.may_use_fentry
            && attacher.attach_fentry(&mut self.tracer.programs, &probe, cookie).is_ok();
        if has_fentry {
            self.time(SYSTEM_CALL, Method::Fentry, false)?;
            attacher = attacher.without_links();
        }
        let needs_kprobes = !has_fentry || wanted.iter().any(|probe| probe.btf_id.is_none());
        if needs_kprobes
            && attacher.may_use_kprobes
            && attacher.attach_kprobe(&mut self.tracer.programs, &probe, cookie).is_ok()
        {
            self.time(SYSTEM_CALL, Method::Kprobe, false)?;
        }
        Ok(())
    }

    fn time(&mut self, slot: u8, method: Method, is_entry_stepped: bool) -> Result<()> {
        // The calls must fit the ring, or the trace would begin with losses.
        let calls = MOST_CALLS.min(self.tracer.rings.ring_bytes / 512) as u8;
        // The first round warms the caches and plants the kernel's trampoline page.
        self.helper.call(slot, calls)?;
        self.tracer.programs.set_gate(true)?;
        let called = self.helper.call(slot, calls);
        self.tracer.programs.set_gate(false)?;
        called?;
        let mut events = Vec::new();
        while self.tracer.rings.drain(&mut self.decoder, u64::MAX, &mut events) {}
        let steps: Vec<(Step, u64)> = events
            .iter()
            .filter(|event| event.pid == self.helper.pid())
            .filter_map(|event| match event.kind {
                EventKind::Call(call) => Some((call.step, event.time_ns)),
                _ => None,
            })
            .collect();
        let median_after = |step| {
            let gaps = steps.windows(2).filter(|pair| pair[0].0 == step && pair[1].0 != step);
            let mut gaps_ns: Vec<u64> = gaps.map(|pair| pair[1].1 - pair[0].1).collect();
            gaps_ns.sort_unstable();
            gaps_ns.get(gaps_ns.len() / 2).copied()
        };
        if let (Some(inside_ns), Some(outside_ns)) =
            (median_after(Step::Enter), median_after(Step::Return))
        {
            log::debug!(
                "{method:?} costs {inside_ns} ns inside a call and {outside_ns} ns outside"
            );
            self.tracer.costs.push(Cost { method, is_entry_stepped, inside_ns, outside_ns });
        }
        Ok(())
    }
}
