//! The CPU clocks that take samples and read the counters.
//!
//! Each traced thread has its own, which the threads and processes that it starts inherit. Where
//! that cannot be had, each CPU gets one, which interrupts whatever runs there.

use std::{
    collections::BTreeSet,
    io,
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
};

use anyhow::{Result, anyhow};

use super::{
    host::{self, threads},
    sys::{self, ClockOf, Hook},
    tracer::Tracer,
};
use crate::session::{Counter, Target};

const MAX_TRIES: usize = 10;

impl Tracer<'_> {
    pub(super) fn start_clocks(&mut self, launched: Option<u32>) -> Result<()> {
        let for_counters = (!self.decoder.counters.names().is_empty()).then_some(Counter::READ_HZ);
        let Some(hz) = self.plan.flags.sample.or(for_counters) else { return Ok(()) };
        let started = self.programs.instance("tick", Hook::Clock, None).and_then(|program| {
            let clocks = match &self.plan.target {
                Target::Pids(pids) => on_threads(program.as_fd(), pids, hz),
                Target::Command(_) => on_threads(program.as_fd(), launched.as_slice(), hz),
                Target::All => on_cpus(program.as_fd(), hz),
            };
            self.programs.count_misses_of(program);
            clocks
        });
        self.clocks.extend(started.map_err(|error| {
            let remedy = host::remedy(
                &error.to_string(),
                "leave out --sample and --counters, or run `datool doctor`",
            );
            anyhow!("cannot start the sampling clock: {error}\nhelp: {remedy}")
        })?);
        Ok(())
    }
}

pub(super) fn start(program: BorrowedFd<'_>, owner: ClockOf, hz: u32) -> io::Result<OwnedFd> {
    let clock = sys::open_clock(owner, 1_000_000_000 / u64::from(hz))?;
    sys::set_program(clock.as_fd(), program).map(|()| clock)
}

fn on_cpus(program: BorrowedFd<'_>, hz: u32) -> io::Result<Vec<OwnedFd>> {
    let cpus = aya::util::online_cpus().map_err(|(_, error)| error)?;
    cpus.into_iter().map(|cpu| start(program, ClockOf::Cpu(cpu), hz)).collect()
}

/// A thread that starts meanwhile may or may not have inherited a clock, so that means starting
/// over. Threads that start too often for that are sampled through the CPUs' clocks.
fn on_threads(program: BorrowedFd<'_>, pids: &[u32], hz: u32) -> io::Result<Vec<OwnedFd>> {
    let threads = || BTreeSet::from_iter(threads::ids(pids));
    for _ in 0..MAX_TRIES {
        let before = threads();
        let clocks = before.iter().map(|tid| start(program, ClockOf::Thread(*tid), hz));
        let is_gone = |error: &io::Error| error.raw_os_error() == Some(libc::ESRCH);
        let clocks = clocks
            .filter(|clock| !clock.as_ref().is_err_and(is_gone))
            .collect::<io::Result<_>>()?;
        if threads().is_subset(&before) {
            return Ok(clocks);
        }
    }
    log::warn!(
        "the target starts threads too often to give each a clock, so every CPU gets one, which interrupts other processes too"
    );
    on_cpus(program, hz)
}
