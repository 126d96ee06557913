//! Measures the time that the programs take, where they really run.
//!
//! Reading the clock twice would double the cost of the quick ones. So only a few of their runs are timed, and each
//! of those stands for the others. The time includes one reading of the clock, which costs about as much as the
//! kernel's way from a tracepoint into its program.

use aya_ebpf::{macros::map, maps::PerCpuArray};

use crate::{maps::setting, waits::now_ns};

/// One run in so many is timed. A prime does not fall in step with a server's routine.
const RUNS_PER_TIMING: u64 = 61;
/// A quick program that seems to take longer was interrupted.
const LONGEST_RUN_NS: u64 = 10_000;
/// The same for the copy of a stack.
const LONGEST_COPY_NS: u64 = 200_000;

/// Programs that can interrupt each other have timers of their own.
#[derive(Clone, Copy)]
pub enum Timer {
    Scheduler,
    WakeUp,
    Interrupt,
    Arrival,
    Transfer,
}

#[repr(C)]
struct Timing {
    runs_left: u64,
    /// Zero unless a run is being timed.
    start_ns: u64,
}

#[map]
static TIMINGS: PerCpuArray<Timing> = PerCpuArray::with_max_entries(Timer::Transfer as u32 + 1, 0);

/// What the programs have cost each CPU so far.
#[map]
static SPENT_NS: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn spent_ns<'a>() -> Option<&'a mut u64> {
    // SAFETY: the value belongs to this CPU, and a race can only lose one timing.
    SPENT_NS.get_ptr_mut(0).map(|spent_ns| unsafe { &mut *spent_ns })
}

/// Adds a cost that is known.
#[inline(always)]
pub fn charge(cost_ns: u64) {
    if let Some(spent_ns) = spent_ns() {
        *spent_ns = spent_ns.wrapping_add(cost_ns);
    }
}

/// A clock that stands still for all that is charged, so that nothing is charged twice.
#[inline(always)]
fn uncharged_ns() -> u64 {
    now_ns().wrapping_sub(spent_ns().map_or(0, |spent_ns| *spent_ns))
}

/// Runs the whole of a quick program, and times it now and then. It returns 0, which the program hands to the kernel.
///
/// The start is kept in a map. With a local variable, the verifier would check the work twice: once timed, and once not.
#[inline(always)]
pub fn run<T>(timer: Timer, work: impl FnOnce() -> T) -> u32 {
    let mut timing = None;
    if setting!(is_metered) != 0 {
        let Some(own) = TIMINGS.get_ptr_mut(timer as u32) else { return 0 };
        // SAFETY: the value belongs to this CPU, and a race can only lose one timing.
        let own = timing.insert(unsafe { &mut *own });
        if own.runs_left == 0 {
            **own = Timing { runs_left: RUNS_PER_TIMING, start_ns: uncharged_ns() };
        }
        own.runs_left -= 1;
    }
    work();
    // SAFETY: the pointer comes from a reference. Volatile, so that the start is really read from the map.
    let is_timed =
        |timing: &&mut Timing| unsafe { (&raw const timing.start_ns).read_volatile() } != 0;
    if let Some(timing) = timing.filter(is_timed) {
        let took_ns = uncharged_ns().saturating_sub(core::mem::take(&mut timing.start_ns));
        charge(took_ns.min(LONGEST_RUN_NS) * RUNS_PER_TIMING);
    }
    0
}

/// Copies of stacks are few and slow, so each is timed.
#[inline(always)]
pub fn copy(work: impl FnOnce()) {
    let start_ns = if setting!(is_metered) == 0 { 0 } else { now_ns() };
    work();
    if setting!(is_metered) != 0 {
        charge(now_ns().wrapping_sub(start_ns).min(LONGEST_COPY_NS));
    }
}
