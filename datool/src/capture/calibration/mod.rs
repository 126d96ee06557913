//! Measures what each kind of probe costs on this machine, in a helper child.
//!
//! The helper calls an empty function many times. The time from each entry to its return is the
//! cost that lands inside a call; from the return to the next entry, the cost that its caller gets.
//! It runs before any target is listed or probed. A cost that cannot be measured is left out.

mod workload;

use anyhow::Result;
use datool_common::process;

use self::workload::{
    KERNEL_FUNCTION, RETURN_OFFSET, SYSTEM_CALL, WITH_JUMPS, Workload, slot_address,
};
use super::{
    host::KernelClock,
    jumps::Jumps,
    kernel::{gate::Gate, programs::Programs},
    probes::{KernelAttacher, ProbeTable},
    stream::{Counters, Decoder, Rings},
};
use crate::{
    event::{Cost, Event, EventKind, FunctionKind, Method, Site, SiteId, Step},
    symbols::{Btf, Catalog, KernelProbe, Meaning, ProbeSet},
};

const MOST_CALLS: u32 = 255;

/// A kind of user probe: how returns are seen, and whether the entry is single-stepped.
pub(super) type UserClass = (Method, bool);

/// In the order of the helper's empty functions.
const USER_CLASSES: [UserClass; 5] = [
    (Method::Trampoline, false),
    (Method::Exits, false),
    (Method::Trampoline, true),
    (Method::Exits, true),
    (Method::Marker, false),
];

pub(super) struct Calibration<'a> {
    programs: &'a mut Programs,
    rings: &'a mut Rings,
    probes: &'a mut ProbeTable,
    jumps: Option<&'a Jumps>,
    helper: Workload,
    /// Has the helper's sites, which the trace never hears of.
    catalog: Catalog,
    costs: Vec<Cost>,
}

impl<'a> Calibration<'a> {
    pub(super) fn begin(
        programs: &'a mut Programs,
        rings: &'a mut Rings,
        probes: &'a mut ProbeTable,
        jumps: Option<&'a Jumps>,
    ) -> Result<Self> {
        let helper = Workload::start(jumps.map(Jumps::empty_function))?;
        programs.set_process_state(helper.pid(), process::TRACED)?;
        let (catalog, costs) = Default::default();
        Ok(Self { programs, rings, probes, jumps, helper, catalog, costs })
    }

    pub(super) fn end(self) -> Result<Vec<Cost>> {
        self.programs.set_process_state(self.helper.pid(), process::UNLISTED)?;
        self.probes.forget_process(self.helper.pid(), KernelClock::new().now_ns());
        // A record can pass the gate just before it closes, and reach its ring much later. When the helper
        // has exited, all its records have arrived. They are thrown away, or it would show in the report.
        drop(self.helper);
        drain(self.rings, self.probes, &self.catalog);
        Ok(self.costs)
    }

    fn new_site(&mut self, method: Method) -> SiteId {
        self.catalog.add_site(Site::new("empty", "datool", FunctionKind::User, method))
    }

    pub(super) fn user(&mut self, wanted: &[UserClass]) {
        for (slot, class) in (0..).zip(USER_CLASSES).filter(|(_, class)| wanted.contains(class)) {
            let measured = self.user_class(slot, class);
            measured.unwrap_or_else(|error| log::debug!("cannot measure {class:?}: {error:#}"));
        }
    }

    fn user_class(&mut self, slot: u8, (method, is_entry_stepped): UserClass) -> Result<()> {
        let (site, entry) = (self.new_site(method), slot_address(slot) as u64);
        let is_trampoline = method == Method::Trampoline;
        let exit = if is_trampoline { entry } else { entry + RETURN_OFFSET };
        let meanings =
            [(exit, Meaning::function_return(site, is_trampoline)), (entry, Meaning::entry(site))];
        let set = ProbeSet::in_own_code(self.helper.pid(), meanings)?;
        self.probes.attach_user(vec![set], self.programs, &mut self.catalog)?;
        self.time(slot, method, is_entry_stepped)
    }

    /// These probes reach every process, so they are removed at once.
    pub(super) fn kernel(
        &mut self,
        attacher: KernelAttacher,
        wanted: &[KernelProbe],
        types: &Btf,
    ) -> Result<()> {
        let btf_id = types.function_id(KERNEL_FUNCTION);
        let needs_kprobes = wanted.iter().any(|probe| probe.btf_id.is_none());
        for method in attacher.methods() {
            let site = self.new_site(method);
            let probe = KernelProbe {
                site,
                symbol: KERNEL_FUNCTION.into(),
                address: None,
                btf_id,
                reads: None,
            };
            self.probes.attach_kernel(
                attacher.only(method),
                &probe,
                self.programs,
                &mut self.catalog,
            )?;
            self.time(SYSTEM_CALL, method, false)?;
            self.probes.remove_kernel_probes();
            if !needs_kprobes && self.costs.last().is_some_and(|cost| cost.method == method) {
                break;
            }
        }
        Ok(())
    }

    /// Call it once their tracepoints are attached, which would disturb the other measurements.
    pub(super) fn syscalls(&mut self) -> Result<()> {
        self.time(SYSTEM_CALL, Method::Tracepoint, false)
    }

    pub(super) fn jumps(&mut self) -> Result<()> {
        self.time(WITH_JUMPS, Method::Jump, false)
    }

    fn time(&mut self, slot: u8, method: Method, is_entry_stepped: bool) -> Result<()> {
        // The calls must fit the ring, or the trace would begin with losses.
        let calls = MOST_CALLS.min(self.rings.room_for_calls()) as u8;
        // The first round warms the caches and plants the kernel's trampoline page.
        self.helper.call(slot, calls)?;
        let mut gate = Gate::of(self.programs)?;
        let mut set_gates = |is_open| {
            self.jumps.inspect(|jumps| jumps.set_gate(is_open));
            gate.set(is_open)
        };
        set_gates(true)?;
        let called = self.helper.call(slot, calls);
        set_gates(false)?;
        called?;
        let steps: Vec<(Step, u64)> = drain(self.rings, self.probes, &self.catalog)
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
            self.costs.push(Cost { method, is_entry_stepped, inside_ns, outside_ns });
        }
        Ok(())
    }
}

fn drain(rings: &mut Rings, probes: &ProbeTable, catalog: &Catalog) -> Vec<Event> {
    let mut decoder = Decoder::new(catalog.sites.clone(), Counters::default(), None);
    let (cookies, mut events) = (probes.cookies(), Vec::new());
    while rings.drain(&mut decoder, &mut cookies.lock(), u64::MAX, &mut events) {}
    events
}
