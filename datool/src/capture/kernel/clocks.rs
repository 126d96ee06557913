//! The CPU clocks that take samples and read the counters.
//!
//! As a rule each traced thread has its own clock, which the threads that it starts inherit. The other way
//! is one clock on each CPU, which interrupts whatever runs there. That is used:
//!
//! - when all processes are traced, or more may join, as they do in a search;
//! - for a trace of waits at a low rate, since a thread's own clock is stopped and started at every switch.
//!
//! A watcher of functions runs for months, so it gives threads their own clocks unless it traces all processes. One
//! of requests has the CPUs' clocks, which reach upstreams too, and stop between bursts.

use std::{
    collections::BTreeSet,
    io,
    os::fd::{AsFd as _, BorrowedFd, OwnedFd},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

use super::{
    programs::Programs,
    sys::{self, ClockOf, Hook},
};
use crate::{
    capture::host::{self, threads},
    session::{CaptureSpec, PaceKind, Target},
};

const MAX_TRIES: usize = 10;

/// Up to this rate, the clocks of the CPUs take about a thousandth of their time.
const MAX_HARMLESS_HZ: u32 = 200;

/// The rate at which a clock really ticks. At a whole number of hertz it could keep step with a timer of
/// the program's, and find the same code each time.
fn tick_hz(hz: u32) -> f64 {
    const GOLDEN_FRACTION: f64 = 0.618_034;
    (f64::from(hz) * 1.01).ceil() + GOLDEN_FRACTION
}

/// How many of 2^32 ticks must be left out, at random, so that `hz` are left each second.
pub(super) fn surplus_ticks(hz: u32) -> u32 {
    ((1.0 - f64::from(hz) / tick_hz(hz)) * f64::from(u32::MAX)) as u32
}

/// What a clock's interrupt costs the thread that it hits; zero if that cannot be measured. This thread watches
/// the time under such a clock, and the gaps that it sees are the interrupts.
pub(super) fn measure_interrupt_ns() -> u32 {
    const PERIOD: Duration = Duration::from_micros(200);
    const INTERRUPTS: usize = 10;
    let Ok(_clock) = sys::open_clock(ClockOf::Thread(0), PERIOD.as_nanos() as u64) else {
        return 0;
    };
    let mut longest_gaps = [(); INTERRUPTS].map(|()| {
        let start = Instant::now();
        let (mut last, mut longest) = (start, Duration::ZERO);
        while last - start < PERIOD {
            let now = Instant::now();
            (last, longest) = (now, longest.max(now - last));
        }
        longest
    });
    longest_gaps.sort_unstable();
    longest_gaps[INTERRUPTS / 2].min(PERIOD).as_nanos() as u32
}

/// They run until this is dropped.
pub(in crate::capture) struct Clocks {
    program: OwnedFd,
    hz: u32,
    pub(in crate::capture) are_of_cpus: bool,
    follows_forks: bool,
    running: Vec<OwnedFd>,
}

impl Clocks {
    pub(in crate::capture) fn start(
        programs: &mut Programs,
        spec: &CaptureSpec,
        pids: &[u32],
        hz: u32,
    ) -> Result<Self> {
        let is_cheaper_on_cpus = spec.awaits_strangers()
            || spec.conduct.picks_functions
            || (spec.min_wait.is_some() && hz <= MAX_HARMLESS_HZ);
        let started = programs.instance("tick", Hook::Clock, None).and_then(|program| {
            programs.count_misses_of(program.try_clone()?);
            let mut clocks = Self {
                program,
                hz,
                are_of_cpus: spec.members.target == Target::All
                    || spec.has_levels()
                    || (is_cheaper_on_cpus && spec.conduct.pace == PaceKind::Brisk),
                follows_forks: spec.members.follows_forks || spec.members.selector.is_some(),
                running: Vec::new(),
            };
            clocks.running = clocks.open(|| pids.to_vec())?;
            Ok(clocks)
        });
        started.map_err(|error| {
            let usual = "leave out --sample and --counters, or run `datool doctor`";
            let remedy = host::remedy(&error.to_string(), usual);
            anyhow!("cannot start the sampling clock: {error}\nhelp: {remedy}")
        })
    }

    /// For clocks of threads, in a trace whose processes have changed other than by a fork.
    /// An inherited clock cannot be told from its parent's, so all start anew. `list_pids` gives the processes as
    /// they are at that moment, since one may fork before it has its clock.
    pub(in crate::capture) fn move_to(
        &mut self,
        list_pids: impl FnMut() -> Vec<u32>,
    ) -> io::Result<()> {
        self.running.clear();
        self.running = self.open(list_pids)?;
        Ok(())
    }

    /// A clock that is stopped interrupts nobody.
    pub(in crate::capture) fn set_running(&self, is_running: bool) -> io::Result<()> {
        self.running.iter().try_for_each(|clock| sys::set_running(clock.as_fd(), is_running))
    }

    fn open(&self, list_pids: impl FnMut() -> Vec<u32>) -> io::Result<Vec<OwnedFd>> {
        if self.are_of_cpus { self.on_cpus() } else { self.on_threads(list_pids) }
    }

    fn on_cpus(&self) -> io::Result<Vec<OwnedFd>> {
        let cpus = aya::util::online_cpus().map_err(|(_, error)| error)?;
        cpus.into_iter()
            .map(|cpu| start(self.program.as_fd(), ClockOf::Cpu(cpu), self.hz))
            .collect()
    }

    fn on_thread(&self, tid: u32) -> io::Result<OwnedFd> {
        let start_for = |owner| start(self.program.as_fd(), owner, self.hz);
        if self.follows_forks {
            return start_for(ClockOf::Family(tid));
        }
        match start_for(ClockOf::Thread(tid)) {
            // Before Linux 5.13, child processes cannot be left out.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                start_for(ClockOf::Family(tid))
            }
            started => started,
        }
    }

    /// A thread or a process that starts meanwhile may or may not have inherited a clock, so that means starting
    /// over. Threads that start too often for that are sampled through the CPUs' clocks.
    fn on_threads(&self, mut list_pids: impl FnMut() -> Vec<u32>) -> io::Result<Vec<OwnedFd>> {
        let mut threads = || BTreeSet::from_iter(threads::ids(&list_pids()));
        for _ in 0..MAX_TRIES {
            let before = threads();
            let clocks = before.iter().map(|tid| self.on_thread(*tid));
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
        self.on_cpus()
    }
}

pub(in crate::capture) fn start(
    program: BorrowedFd<'_>,
    owner: ClockOf,
    hz: u32,
) -> io::Result<OwnedFd> {
    let clock = sys::open_clock(owner, (1e9 / tick_hz(hz)) as u64)?;
    sys::set_program(clock.as_fd(), program).map(|()| clock)
}
