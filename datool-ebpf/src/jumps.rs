//! What jump probes need of the kernel. Their recorder runs in the target and makes no system call, so
//! it reads which thread it is from a map that the target has mapped. Only x86-64 has them.

use aya_ebpf::{
    helpers::bpf_get_smp_processor_id, macros::raw_tracepoint, programs::RawTracePointContext,
};
use datool_common::{
    ProbeRecord,
    jumps::{ID_BITS, MAX_PATCHED_FILES, TRAPS_ONLY_ROW, UNKNOWN_THREAD, UNTRACED_THREAD, request},
    kind,
};

use crate::{
    arch,
    maps::{PATCHED, RUNNING, setting},
    ring,
    task::{self, Ids},
};

/// `rdi`, `rsi`, `rdx` and `r10`, as byte offsets in `pt_regs`.
const ARGUMENTS: [u32; 4] = [14 * 8, 13 * 8, 12 * 8, 7 * 8];

#[inline(always)]
pub fn are_wanted() -> bool {
    cfg!(bpf_target_arch = "x86_64") && setting!(has_jumps) != 0
}

#[inline(always)]
fn packed(ids: Ids) -> u64 {
    u64::from(ids.pid) << ID_BITS | u64::from(ids.tid)
}

#[inline(always)]
fn set_running(thread: u64) -> Option<()> {
    // SAFETY: the helper has no preconditions.
    let word = RUNNING.get_ptr_mut(unsafe { bpf_get_smp_processor_id() })?.cast::<u64>();
    // SAFETY: array rows live as long as the map, and only this CPU writes this one.
    unsafe { word.write_volatile(((*word >> (2 * ID_BITS)) + 1) << (2 * ID_BITS) | thread) };
    Some(())
}

/// A kernel can hide a switch away from some tasks. So an untraced task leaves the row unknown, and
/// whoever comes after it unseen does not take itself for untraced.
#[inline(always)]
pub fn on_switch(traced_next: Ids) {
    set_running(if traced_next.pid == 0 { UNKNOWN_THREAD } else { packed(traced_next) });
}

/// `registers` are those at the recorder's breakpoint.
#[inline(always)]
pub fn on_request(registers: u64) -> Option<()> {
    let (ids, id) = (task::current_traced(), task::field(registers, ARGUMENTS[0]));
    match id {
        request::IDENTIFY => set_running(ids.map_or(UNTRACED_THREAD, packed)),
        request::MARK_GAP => ring::submit(ids?, kind::JUMP_GAP, |header| header),
        _ => {
            let stack_pointer = task::field(registers, ARGUMENTS[1]);
            let value = task::field(registers, arch::RESULT as u32 * 8);
            let build = |header| ProbeRecord { header, stack_pointer, value, id, all_losses: 0 };
            ring::submit(ids?, kind::PROBE, build)
        }
    }
}

/// Arguments: the registers and the number of a system call that is about to run.
#[raw_tracepoint]
pub fn guard_jumps(context: RawTracePointContext) -> u32 {
    watch_for_clock_ban(context.arg(0), context.arg(1));
    watch_for_discarded_code(context.arg(0), context.arg(1));
    0
}

/// Strict seccomp and `PR_SET_TSC` make `rdtscp` kill the thread. A forked child has the jumps although it
/// is not traced, so any process counts.
#[inline(always)]
fn watch_for_clock_ban(registers: u64, number: u32) {
    const PRCTL: u32 = 157;
    const SECCOMP: u32 = 317;
    const PR_SET_SECCOMP_STRICT: [u32; 2] = [22, 1];
    const PR_SET_TSC_SIGSEGV: [u32; 2] = [26, 2];
    let argument = |index: usize| task::field::<u32>(registers, ARGUMENTS[index]);
    let is_ban = match number {
        PRCTL => matches!([argument(0), argument(1)], PR_SET_SECCOMP_STRICT | PR_SET_TSC_SIGSEGV),
        SECCOMP => argument(0) | argument(1) | argument(2) == 0,
        _ => false,
    };
    if is_ban && let Some(row) = RUNNING.get_ptr_mut(TRAPS_ONLY_ROW) {
        // SAFETY: array rows live as long as the map.
        unsafe { (*row)[0] = 1 };
    }
}

/// The jumps are in the process's own copies of its file's pages. They are lost if it gives those copies
/// back, or maps something in their place.
#[inline(always)]
fn watch_for_discarded_code(registers: u64, number: u32) -> Option<()> {
    const MMAP: u32 = 9;
    const MADVISE: u32 = 28;
    const MAP_FIXED: u32 = 0x10;
    const MADV_DONTNEED: u32 = 4;
    const MADV_DONTNEED_LOCKED: u32 = 24;
    let is_discard = match number {
        MMAP => task::field::<u32>(registers, ARGUMENTS[3]) & MAP_FIXED != 0,
        MADVISE => {
            matches!(task::field(registers, ARGUMENTS[2]), MADV_DONTNEED | MADV_DONTNEED_LOCKED)
        }
        _ => false,
    };
    if !is_discard {
        return None;
    }
    let pid = task::current_traced()?.pid;
    let start: u64 = task::field(registers, ARGUMENTS[0]);
    let end = start.wrapping_add(task::field(registers, ARGUMENTS[1]));
    for index in 0..MAX_PATCHED_FILES {
        // SAFETY: array rows live as long as the map, and hold only integers.
        let row = unsafe { &mut *PATCHED.get_ptr_mut(index)? };
        if start < row.end && row.start < end {
            row.discarding_pid = pid.into();
        }
    }
    Some(())
}
