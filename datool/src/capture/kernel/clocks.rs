//! The CPU clocks that take samples and read the counters.
//!
//! Each traced thread has its own, which the threads and processes that it starts inherit. Where
//! that cannot be had, each CPU gets one, which interrupts whatever runs there. So it does for a trace
//! of waits, unless the rate is high: a thread's own clock is stopped and started at every switch. A
//! search needs them too, since it may come to look at other processes.

use std::{
    collections::BTreeSet,
    io,
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
};

use anyhow::{Result, anyhow};

use super::{
    programs::Programs,
    sys::{self, ClockOf, Hook},
};
use crate::capture::host::{self, threads};

const MAX_TRIES: usize = 10;

/// Up to this rate, the clocks of the CPUs take about a thousandth of their time.
pub(in crate::capture) const MAX_HARMLESS_HZ: u32 = 200;

/// For these processes, or else for all.
pub(in crate::capture) fn start_all(
    programs: &mut Programs,
    pids: Option<&[u32]>,
    hz: u32,
) -> Result<Vec<OwnedFd>> {
    let started = programs.instance("tick", Hook::Clock, None).and_then(|program| {
        let clocks = match pids {
            Some(pids) => on_threads(program.as_fd(), pids, hz),
            None => on_cpus(program.as_fd(), hz),
        };
        programs.count_misses_of(program);
        clocks
    });
    started.map_err(|error| {
        let usual = "leave out --sample and --counters, or run `datool doctor`";
        let remedy = host::remedy(&error.to_string(), usual);
        anyhow!("cannot start the sampling clock: {error}\nhelp: {remedy}")
    })
}

pub(in crate::capture) fn start(
    program: BorrowedFd<'_>,
    owner: ClockOf,
    hz: u32,
) -> io::Result<OwnedFd> {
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
