//! Context switches, wake-ups, and the births, renames and deaths of threads.

use aya_ebpf::{
    EbpfContext as _, helpers::bpf_get_current_comm, macros::raw_tracepoint,
    programs::RawTracePointContext,
};
use aya_log_ebpf::debug;
use datool_common::{Header, PeerRecord, SwitchRecord, TaskRecord, kind, moment, process};

use crate::{
    candidates, counters, interrupts, jumps, level,
    maps::setting,
    meter::{self, Timer},
    ring,
    task::{self, Ids},
    waits,
};

/// Arguments: the preempt flag, the task that leaves, the task that comes, and perhaps a state.
#[raw_tracepoint]
#[inline(always)]
pub fn sched_switch(context: RawTracePointContext) -> u32 {
    meter::run(
        Timer::Scheduler,
        #[inline(always)]
        || on_switch(&context),
    )
}

/// Idle tasks send nothing: their switches only mirror those of the other threads.
#[inline(always)]
fn on_switch(context: &RawTracePointContext) {
    if !level::is_full() {
        return;
    }
    let (previous, next): (u64, u64) = (context.arg(1), context.arg(2));
    // The time of the latest record, which spares the waits a reading of the clock.
    let mut time_ns = 0;
    // No `Option`: the compiler may read the bytes that `None` leaves unwritten, which old verifiers refuse.
    let mut traced_next = Ids { pid: 0, tid: 0 };
    if let Some(ids) = task::traced_ids_of(previous) {
        let state: u32 = if setting!(switch_has_state) != 0 {
            context.arg(3)
        } else {
            task::field(previous, setting!(offsets.task_state))
        };
        let preempted = u16::from(context.arg::<u8>(0) != 0);
        let other_tid = task::tid_of(next).unwrap_or(0);
        counters::submit_for(ids, previous, moment::LEAVING);
        // A thread can be preempted after it has set its state and before it goes to sleep.
        let is_runnable = state == 0 || preempted != 0;
        if is_runnable {
            let (preempted, other_comm) =
                (preempted.into(), task::field(next, setting!(offsets.task_comm)));
            ring::submit(ids, kind::PREEMPTED, |header| {
                time_ns = header.time_ns;
                PeerRecord { header, other_tid, preempted, other_comm }
            });
        } else {
            let state = state as u16;
            ring::submit(ids, kind::SWITCH_OUT, |header| {
                time_ns = header.time_ns;
                SwitchRecord { header, other_tid, state, padding: 0 }
            });
        }
        if waits::are_wanted() {
            // Behind a closed gate there is no stamp, and the wait counts as long.
            waits::begin(ids, time_ns.max(1), if is_runnable { 0 } else { state });
        }
    }
    if let Some(ids) = task::traced_ids_of(next) {
        let other_tid = task::tid_of(previous).unwrap_or(0);
        ring::submit_at(ids, kind::SWITCH_IN, time_ns, |header| {
            time_ns = header.time_ns;
            SwitchRecord { header, other_tid, state: 0, padding: 0 }
        });
        counters::submit_for(ids, next, moment::ARRIVING);
        traced_next = ids;
    }
    if jumps::are_wanted() {
        jumps::on_switch(traced_next);
    }
    if waits::are_wanted() {
        waits::switch(traced_next, if time_ns == 0 { waits::now_ns() } else { time_ns });
    }
}

/// Argument: the task that is woken. It runs in the waker, perhaps before that task has left its CPU.
#[raw_tracepoint]
#[inline(always)]
pub fn sched_waking(context: RawTracePointContext) -> u32 {
    meter::run(
        Timer::WakeUp,
        #[inline(always)]
        || on_waking(&context),
    )
}

#[inline(always)]
fn on_waking(context: &RawTracePointContext) -> Option<()> {
    let woken = task::traced_ids_of(context.arg(0)).filter(|_| level::is_full())?;
    let (interrupt, waker) = (interrupts::current(), task::current_task());
    let other_tid = task::tid_of(waker).unwrap_or(0);
    let other_comm = task::field(waker, setting!(offsets.task_comm));
    let mut time_ns = 0;
    ring::submit(woken, kind::WAKE, |header| {
        time_ns = header.time_ns;
        PeerRecord { header: Header { interrupt, ..header }, other_tid, preempted: 0, other_comm }
    })?;
    if waits::are_wanted() {
        waits::wake(context.as_ptr(), woken, time_ns);
    }
    None
}

/// Arguments: the parent and the child, which has not run yet.
#[raw_tracepoint]
pub fn sched_process_fork(context: RawTracePointContext) -> u32 {
    let Some(child) = task::ids_of(context.arg(1)) else { return 0 };
    let parent = task::current_traced();
    if child.pid == child.tid {
        // Every reused pid passes through here, so this also forgets a target that has exited.
        let follow = parent.is_some() && setting!(follow_forks) != 0;
        let state = match task::current().map(|ids| task::process_state(ids.pid)) {
            Some(process::NEVER) => process::NEVER,
            Some(process::PARENT_OF_BYSTANDERS) => process::BYSTANDER,
            Some(process::BYSTANDER) if follow && setting!(follows_bystanders) != 0 => {
                process::BYSTANDER
            }
            Some(process::BYSTANDER) => process::UNLISTED,
            _ if follow => process::TRACED,
            _ => process::UNLISTED,
        };
        if let Some(parent) = parent.filter(|_| setting!(has_owners) != 0) {
            task::set_owner(child.pid, task::owner_of(parent.pid));
        }
        task::set_process_state(child.pid, state);
    }
    if task::is_traced(child.pid) {
        debug!(&context, "new thread {} in process {}", child.tid, child.pid);
        submit_task(child, kind::START, task::process_state(child.pid).into());
        if waits::are_wanted() {
            waits::begin(child, waits::now_ns(), 0);
        }
    } else if let Some(parent) = parent {
        debug!(&context, "process {} forked {}, which is not traced", parent.pid, child.pid);
        submit_task(parent, kind::UNTRACED_FORK, child.pid);
    }
    0
}

#[raw_tracepoint]
pub fn sched_process_exec(context: RawTracePointContext) -> u32 {
    let Some(ids) = task::current() else { return 0 };
    if task::process_state(ids.pid) == process::AWAITING_EXEC {
        task::set_process_state(ids.pid, process::TRACED);
    }
    if task::is_traced(ids.pid) {
        debug!(&context, "process {} runs a new program", ids.pid);
        submit_task(ids, kind::EXEC, 0);
        counters::submit(ids);
    }
    // Only a hint, which must not count as a loss of a thread that is not traced.
    if !task::is_target(ids.pid) && candidates::may_be_wanted() && ring::has_room_for(ids, 0) {
        submit_task(ids, kind::CANDIDATE, 0);
    }
    0
}

#[raw_tracepoint]
pub fn sched_process_exit(context: RawTracePointContext) -> u32 {
    if let Some(ids) = task::current_traced() {
        debug!(&context, "thread {} exits", ids.tid);
        counters::submit(ids);
        let status = task::field(task::current_task(), setting!(offsets.task_exit_code));
        submit_task(ids, kind::EXIT, status);
    }
    0
}

/// Arguments: the task, which need not be the running one, and its new name.
#[raw_tracepoint]
pub fn task_rename(context: RawTracePointContext) -> u32 {
    if let Some(ids) = task::ids_of(context.arg(0))
        && task::is_traced(ids.pid)
    {
        // Whatever follows the name's terminator is cut off by the collector.
        let comm = task::field(context.arg(1), 0);
        ring::submit(ids, kind::RENAME, |header| TaskRecord { header, comm, number: 0 });
    }
    0
}

#[inline(always)]
fn submit_task(ids: Ids, kind: u8, number: u32) {
    let comm = bpf_get_current_comm().unwrap_or_default();
    ring::submit(ids, kind, |header| TaskRecord { header, comm, number: number.into() });
}
