//! Jump probes: they trace a launched command without a trap. All code that datool puts into another
//! process is made here.
//!
//! As the command starts, `install` holds it as a `tracee`, maps the `area` into it, and writes jumps
//! that lead to `stubs`. A stub calls the `recorder`, which appends a `hit` to one of the `rings` in the
//! area, and then runs the instructions that the jump replaced. The collector reads the rings beside the
//! kernel's, with a `backlog` for bursts, and the `clock` gives the hits the kernel's time. The `layout`
//! holds the offsets and sizes on which all of these agree.
//!
//! The jumps are never taken out, since a thread could be in a stub at any moment. Once the gate has
//! closed, as it does however datool ends, the recorder returns at once.

mod area;
mod backlog;
mod clock;
mod hit;
mod install;
mod layout;
mod recorder;
mod rings;
mod stubs;
mod tracee;

use std::sync::Arc;

use anyhow::{Context as _, Result};
use rustc_hash::FxHashSet;

use self::area::Area;
pub(super) use self::{hit::Hit, rings::JumpRings};
use super::{kernel::programs::Programs, probes::ProbeTable};
use crate::{
    event::{Level, SiteId},
    session::Buffers,
    symbols::{JumpSet, Meaning, StubMap},
};

/// The first two probes are those of an empty function, which is there to be measured.
const OWN_PROBES: u32 = 2;

pub(super) struct Jumps {
    area: Arc<Area>,
    /// Their probes are numbered in a row.
    sets: Vec<JumpSet>,
    stub_map: StubMap,
}

impl Jumps {
    /// Makes all that needs no target. Call it once `sched_switch` is attached.
    pub(super) fn prepare(
        sets: Vec<JumpSet>,
        buffers: Buffers,
        programs: &mut Programs,
        probes: &mut ProbeTable,
    ) -> Result<(Self, JumpRings)> {
        let running = programs.map_descriptor("RUNNING")?.try_clone_to_owned()?;
        let area = Area::create(buffers, running).context("cannot make the jump probes' memory")?;
        let holder = probes.holder().context("no user probes")?;
        holder
            .empty_at_end(area.ring_file())
            .context("cannot hand the jump probes' memory over")?;
        let own = [Meaning::entry(0), Meaning::function_return(0, false)];
        let planned = sets.iter().flat_map(|set| &set.probes).map(|probe| probe.meaning.clone());
        let meanings = own.into_iter().chain(planned).collect();
        let cookies = probes.attach_recorder(meanings, area.breakpoint(), programs)?;
        area.set_first_cookie(cookies.start);
        programs.attach_tracepoint("guard_jumps", "sys_enter", Level::Off)?;
        let area = Arc::new(area);
        let rings = JumpRings::new(Arc::clone(&area), cookies, buffers.bytes_each.is_none());
        Ok((Self { area, sets, stub_map: StubMap::default() }, rings))
    }

    /// The address, in datool and its children, of an empty function with jump probes.
    pub(super) fn empty_function(&self) -> usize {
        self.area.empty_function()
    }

    pub(super) fn stub_map(&self) -> StubMap {
        self.stub_map.clone()
    }

    /// Only the thread that has opened the gate can close it, and it closes when that thread ends.
    pub(super) fn set_gate(&self, is_open: bool) {
        self.area.set_gate(is_open);
    }

    /// How many hits have found their ring full.
    pub(super) fn lost(&self) -> u64 {
        self.area.lost()
    }

    /// From now on the probes that serve only these sites return at once.
    pub(super) fn switch_off(&mut self, sites: &FxHashSet<SiteId>) {
        let probes = self.sets.iter_mut().flat_map(|set| &mut set.probes);
        for (number, probe) in (OWN_PROBES..).zip(probes) {
            probe.meaning.forget(sites);
            if probe.meaning.is_idle() {
                self.area.switch_off(number);
            }
        }
    }

    pub(super) fn warning_at_end(&self) -> Option<&'static str> {
        self.area.has_only_traps().then_some(
            "a process gave up the time-stamp counter, as strict seccomp does; from then on the jump \
             probes trapped like breakpoints, and cost far more than this report says",
        )
    }
}
