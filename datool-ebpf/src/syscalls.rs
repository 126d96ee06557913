//! The system-call tracepoints. They run for every process, so the filter comes first.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use datool_common::{COMPAT_SYSCALL, EXCLUDABLE_SYSCALLS, GoProbeRecord, ProbeRecord, kind};

use crate::{
    arch, counters,
    maps::stored_setting,
    ring, task,
    values::{self, memory},
};

#[raw_tracepoint]
pub fn sys_enter(context: RawTracePointContext) -> u32 {
    on_syscall(kind::SYSCALL_ENTER, context.arg(0), 0);
    0
}

#[raw_tracepoint]
pub fn sys_exit(context: RawTracePointContext) -> u32 {
    on_syscall(kind::SYSCALL_EXIT, context.arg(0), context.arg(1));
    0
}

#[inline(always)]
fn on_syscall(kind: u8, registers: u64, result: u64) -> Option<()> {
    let ids = task::current_traced()?;
    let words = task::field(registers, arch::SYSCALL_WORDS_AT as u32 * 8);
    let (number, stack_pointer, is_compat) = arch::syscall_parts(&words);
    let index = number as usize % EXCLUDABLE_SYSCALLS;
    let is_excluded = stored_setting!(excluded_syscalls[index]) != 0;
    if is_excluded && !is_compat && index == number as usize {
        return None;
    }
    // In a Go program this register tells which goroutine makes the call.
    let value = match kind {
        kind::SYSCALL_ENTER => task::field(registers, arch::GOROUTINE as u32 * 8),
        _ => result,
    };
    let id = if is_compat { number | COMPAT_SYSCALL } else { number };
    counters::submit(ids);
    let build = |header| ProbeRecord { header, stack_pointer, value, id, all_losses: 0 };
    // A path may not be resident until the kernel has used it, so strings are read again at the exit.
    if values::are_wanted()
        // Before the comparison, after which old verifiers lose track of the index.
        && let row = stored_setting!(syscall_reads[index])
        && index == id as usize
        && let Some(list) = values::list(row.into())
        && (kind == kind::SYSCALL_ENTER || list.texts != 0)
    {
        let build = |header| GoProbeRecord { probe: build(header), goroutine: 0 };
        return values::submit::<{ memory::RESIDENT }>(ids, kind, list, registers, build);
    }
    ring::submit(ids, kind, build)
}
