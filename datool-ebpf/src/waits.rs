//! Picks the waits that get a stack: all long ones, and the short ones into which a clock's tick falls.
//!
//! A copy at every switch would cost a server too much. So a switch only notes the time, and stacks
//! are copied where a wait ends and its length is known: the waker's at the wake-up, and the thread's
//! own as soon as it runs again.

use aya_ebpf::{
    EbpfContext as _,
    helpers::bpf_ktime_get_ns,
    macros::{kprobe, map, raw_tracepoint},
    maps::{Array, PerCpuArray},
    programs::{ProbeContext, RawTracePointContext},
};
use datool_common::{CpuHolderRecord, Identity, StackRecord, WAIT_ROWS, has_tick, hold_up, kind};

use crate::{
    files, interrupts, level,
    maps::{setting, stored_setting},
    meter::{self, Timer},
    ring,
    stacks::{self, Context, Task},
    task::{self, Ids},
};

/// If another thread has taken its row, a wait counts as long. That costs only a copy, since the
/// analysis goes by the events' own times.
#[repr(C)]
struct ThreadWait {
    /// The number of the burst, and the thread's id below it.
    owner: u64,
    /// Zero while it runs.
    since_ns: u64,
    /// Zero while it is not runnable.
    ready_ns: u64,
    hold_up: u64,
}

/// The start of a wait that has begun unseen.
const LONG_AGO_NS: u64 = 1;

/// Who last sent a stop signal to a process.
#[repr(C)]
struct Stop {
    /// The number of the burst, and the process's id below it. Signals between bursts are not seen.
    owner: u64,
    sender: Identity,
}

/// A process's row is its id modulo this.
const STOP_ROWS: u32 = 1024;

#[map]
static STOPS: Array<Stop> = Array::with_max_entries(STOP_ROWS, 0);

/// A stretch for which one thread kept a CPU.
#[repr(C)]
struct Run {
    holder: Identity,
    from_ns: u64,
    until_ns: u64,
}

const KEPT_RUNS: usize = 8;

#[repr(C)]
struct CpuHistory {
    switched_ns: u64,
    /// The latest long runs, in a circle, and how many there have been.
    runs: [Run; KEPT_RUNS],
    run_count: usize,
}

impl CpuHistory {
    /// Whose run took the most of the time since then. The last to run is often a mere visitor.
    #[inline(always)]
    fn main_holder(&self, since_ns: u64) -> Option<Identity> {
        let (mut longest_ns, mut longest) = (0, 0);
        for (index, run) in self.runs.iter().enumerate() {
            let ns = run.until_ns.saturating_sub(run.from_ns.max(since_ns));
            if ns > longest_ns {
                (longest_ns, longest) = (ns, index);
            }
        }
        (longest_ns != 0).then(|| self.runs[longest % KEPT_RUNS].holder)
    }
}

/// The loader gives it its size.
#[map]
static WAITS: Array<ThreadWait> = Array::with_max_entries(1, 0);

/// The least length of a long wait, and the period of the clock that picks short ones. User space raises
/// them when stacks cost too much.
#[map]
static WAIT_RULE: Array<[u64; 2]> = Array::with_max_entries(1, 0);

#[map]
static CPU_HISTORY: PerCpuArray<CpuHistory> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
pub fn are_wanted() -> bool {
    stored_setting!(min_wait_ns) != 0
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn gets_stack(since_ns: u64, until_ns: u64) -> bool {
    let Some(&[min_ns, period_ns]) = WAIT_RULE.get(0) else { return false };
    until_ns.wrapping_sub(since_ns) >= min_ns || has_tick(since_ns, until_ns, period_ns)
}

/// Who a row is about: a thread or a process, in the present burst.
#[inline(always)]
fn row_owner(id: u32) -> u64 {
    u64::from(level::row().map_or(0, |row| row.burst)) << 32 | u64::from(id)
}

/// The thread's row. One that was another's, or is from an earlier burst, says that it has waited since long ago.
#[inline(always)]
fn row_of<'a>(ids: Ids) -> Option<&'a mut ThreadWait> {
    // SAFETY: array rows live as long as the map, and a race can only misjudge one wait.
    let row = unsafe { &mut *WAITS.get_ptr_mut(ids.tid % WAIT_ROWS)? };
    let owner = row_owner(ids.tid);
    if row.owner != owner {
        *row = ThreadWait { owner, since_ns: LONG_AGO_NS, ready_ns: 0, hold_up: 0 };
    }
    Some(row)
}

/// `state` has the kernel's bits, and is zero for a thread that is runnable.
#[inline(always)]
pub fn begin(ids: Ids, time_ns: u64, state: u32) {
    if let Some(row) = row_of(ids) {
        row.since_ns = time_ns;
        row.ready_ns = if state == 0 { time_ns } else { 0 };
        row.hold_up = hold_up_in(state);
    }
}

/// What the kernel's bits say about who holds a thread up.
#[inline(always)]
fn hold_up_in(state: u32) -> u64 {
    const STOPPED: u32 = 0x4;
    const TRACED: u32 = 0x8;
    match state & (STOPPED | TRACED) {
        0 => hold_up::UNKNOWN,
        STOPPED => hold_up::STOP_SIGNAL,
        _ => hold_up::DEBUGGER,
    }
}

/// Fills in what only the record of a thread's wait has.
#[inline(always)]
pub fn describe(record: &mut StackRecord, task: u64, ids: Ids) {
    files::describe_arguments(record, task);
    record.hold_up = WAITS.get(ids.tid % WAIT_ROWS).map_or(hold_up::UNKNOWN, |row| row.hold_up);
    record.stopper.pid = 0;
    if let Some(stop) =
        STOPS.get(ids.pid % STOP_ROWS).filter(|stop| stop.owner == row_owner(ids.pid))
    {
        record.stopper = stop.sender;
    }
}

/// Arguments: the signal, its details, and the task that gets it. It runs in the sender.
#[raw_tracepoint]
pub fn signal_generate(context: RawTracePointContext) -> u32 {
    /// From SIGSTOP to SIGTTOU.
    const STOP_SIGNALS: core::ops::RangeInclusive<u32> = 19..=22;
    if STOP_SIGNALS.contains(&context.arg::<u32>(0))
        && let Some(pid) = task::pid_of(context.arg(2)).filter(|pid| task::is_traced(*pid))
        && let Some(stop) = STOPS.get_ptr_mut(pid % STOP_ROWS)
    {
        // SAFETY: array rows live as long as the map, and a race can only misname one sender.
        let stop = unsafe { &mut *stop };
        stop.owner = 0;
        if let Some(sender) = running_thread() {
            *stop = Stop { owner: row_owner(pid), sender };
        }
    }
    0
}

/// Runs in the waker.
#[inline(always)]
pub fn wake(context: Context, woken: Ids, time_ns: u64) -> Option<()> {
    let row = row_of(woken).filter(|row| row.since_ns != 0 && row.ready_ns == 0)?;
    row.ready_ns = time_ns;
    if row.hold_up == hold_up::UNKNOWN {
        row.hold_up = interrupts::hold_up();
    }
    let is_sender = setting!(takes_senders) != 0 && interrupts::is_receiving();
    if gets_stack(row.since_ns, time_ns) && (interrupts::current() == 0 || is_sender) {
        let waker = task::current().filter(|waker| waker.tid != 0)?;
        stacks::submit(context, woken, waker, kind::WAKER_STACK);
    }
    None
}

#[inline(always)]
fn running_thread() -> Option<Identity> {
    let Ids { pid, tid } = task::current().filter(|ids| ids.tid != 0)?;
    Some(Identity {
        pid,
        tid,
        comm: task::field(task::current_task(), setting!(offsets.task_comm)),
    })
}

/// Runs at every switch, in the thread that leaves. `next` is the one that comes, if it is traced, or else zeros.
#[inline(always)]
pub fn switch(next: Ids, time_ns: u64) -> Option<()> {
    // SAFETY: the value belongs to this CPU, on which no switch interrupts another.
    let cpu = unsafe { &mut *CPU_HISTORY.get_ptr_mut(0)? };
    let from_ns = core::mem::replace(&mut cpu.switched_ns, time_ns);
    if time_ns.wrapping_sub(from_ns) >= stored_setting!(min_wait_ns) / 4
        && let Some(holder) = running_thread()
    {
        cpu.runs[cpu.run_count % KEPT_RUNS] = Run { holder, from_ns, until_ns: time_ns };
        cpu.run_count = cpu.run_count.wrapping_add(1);
    }
    if next.pid == 0 {
        return None;
    }
    let row = row_of(next)?;
    if !gets_stack(row.since_ns, time_ns) {
        row.since_ns = 0;
    } else if row.ready_ns != 0 && gets_stack(row.ready_ns, time_ns) {
        let holder = cpu.main_holder(row.ready_ns).filter(|holder| holder.tid != next.tid);
        let holder = if let Some(holder) = holder { holder } else { running_thread()? };
        ring::submit(next, kind::CPU_HOLDER, |header| CpuHolderRecord { header, holder });
    }
    None
}

#[inline(always)]
fn resume(context: Context) -> u32 {
    meter::run(
        Timer::Scheduler,
        #[inline(always)]
        || send_stack_of_wait(context),
    )
}

#[inline(always)]
fn send_stack_of_wait(context: Context) -> Option<()> {
    let ids = task::current_traced().filter(|ids| ids.tid != 0 && level::is_full())?;
    let since_ns = core::mem::take(&mut row_of(ids)?.since_ns);
    if since_ns != 0 && gets_stack(since_ns, now_ns()) {
        stacks::submit(context, ids, ids, kind::WAIT_STACK);
    }
    None
}

/// Runs in a thread that has just got the CPU (Linux 6.16).
#[raw_tracepoint]
#[inline(always)]
pub fn sched_exit_tp(context: RawTracePointContext) -> u32 {
    resume(context.as_ptr())
}

/// The same for older kernels, on the function of this name.
#[kprobe]
#[inline(always)]
pub fn finish_task_switch(context: ProbeContext) -> u32 {
    resume(context.as_ptr())
}

/// Runs for each task, when the trace ends or before a dump. The context's second word is the task, or null.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn ongoing_waits(context: *const Context) -> u32 {
    // SAFETY: the context has that word.
    let pointer = unsafe { context.wrapping_add(1).read_volatile() };
    let address = task::field(context as u64, 8);
    if !pointer.is_null()
        && let Some(ids) = task::ids_of(address).filter(|ids| task::is_traced(ids.pid))
        && is_in_wait_for_stack(address, ids)
    {
        stacks::submit_without_copy(Task { address, pointer }, ids);
    }
    0
}

#[inline(always)]
fn is_in_wait_for_stack(task: u64, ids: Ids) -> bool {
    let Some(row) = row_of(ids) else { return false };
    if row.since_ns != LONG_AGO_NS || row.ready_ns != 0 {
        return row.since_ns != 0 && gets_stack(row.since_ns, now_ns());
    }
    // Nothing has been seen of this thread, so only its state shows whether it sleeps.
    let state: u32 = task::field(task, setting!(offsets.task_state));
    row.hold_up = hold_up_in(state);
    state != 0
}
