//! Probes on user and kernel functions.
//!
//! The cookie alone says what a hit means: an entry, a return or a jump. Where the kernel has no
//! cookies, the loader replaces the helper call with a constant, one program for each probe.

use aya_ebpf::{
    EbpfContext as _,
    helpers::{
        bpf_probe_read_user,
        generated::{bpf_get_attach_cookie, bpf_get_func_ret},
    },
    macros::{fentry, fexit, kprobe, uprobe},
    programs::{FEntryContext, FExitContext, ProbeContext},
};
use datool_common::{GoProbeRecord, Header, MAX_PROBES, ProbeRecord, kind, parking, value};

use crate::{
    arch, counters, goroutines, interrupts, jumps,
    maps::PROBES,
    ring,
    stacks::Context,
    task,
    values::{self, memory},
    waits,
};

#[inline(always)]
fn cookie(context: Context) -> u32 {
    // SAFETY: `context` is the running program's own.
    unsafe { bpf_get_attach_cookie(context) as u32 }
}

#[inline(always)]
fn register<const INDEX: usize>(context: Context) -> u64 {
    // SAFETY: a probe's context is `pt_regs`, and `arch` gives indexes within it. The read is
    // volatile because the verifier refuses loads that the compiler has merged into one with a
    // variable offset.
    unsafe { context.cast::<u64>().wrapping_add(INDEX).read_volatile() }
}

#[inline(always)]
fn record(header: Header, id: u32, stack_pointer: u64, value: u64) -> ProbeRecord {
    ProbeRecord { header, stack_pointer, value, id, all_losses: ring::all_losses() }
}

/// Serves both uprobes and uretprobes.
#[uprobe]
pub fn user_probe(context: ProbeContext) -> u32 {
    on_user_probe::<{ memory::RESIDENT }>(context.as_ptr());
    0
}

/// The same for a trace with values. A program that may sleep cannot read the counters.
#[uprobe(sleepable)]
pub fn sleepable_user_probe(context: ProbeContext) -> u32 {
    on_user_probe::<{ memory::PAGED }>(context.as_ptr());
    0
}

#[inline(always)]
fn on_user_probe<const MEMORY: u8>(context: Context) -> Option<()> {
    if jumps::are_wanted()
        && PROBES.get(cookie(context) % MAX_PROBES)?.value == value::RECORDER_REQUEST
    {
        return jumps::on_request(context as u64);
    }
    let ids = task::current_traced()?;
    let id = cookie(context);
    let spec = PROBES.get(id % MAX_PROBES)?;
    if spec.pid != 0 && spec.pid != ids.pid {
        return None;
    }
    if spec.executable_inode != 0 && spec.executable_inode != task::executable_inode() {
        return None;
    }
    let result = register::<{ arch::RESULT }>(context);
    let flags = register::<{ arch::FLAGS }>(context);
    let ip = register::<{ arch::IP }>(context);
    let sp = register::<{ arch::SP }>(context);
    let goroutine = register::<{ arch::GOROUTINE }>(context);
    let value = match spec.value {
        value::RESULT => result,
        value::FLAGS => flags,
        jump => {
            let offset = u32::from(jump - value::JUMP_REGISTER) * 8;
            task::field::<u64>(context as u64, offset).wrapping_sub(ip)
        }
    };
    let is_go = spec.is_go != 0;
    if MEMORY != memory::PAGED {
        counters::submit(ids);
    }
    let reads = values::list(spec.reads);
    if !is_go && reads.is_none() {
        return ring::submit(ids, kind::PROBE, |header| record(header, id, sp, value));
    }
    let goroutine = if is_go { goroutine } else { 0 };
    // Go moves stacks as they grow, so only the distance from the top identifies a frame. A
    // goroutine's descriptor starts with the low and the high end of its stack.
    // SAFETY: the helper checks the address and fails instead of faulting.
    let read_top = || unsafe { bpf_probe_read_user(goroutine.wrapping_add(8) as *const u64) };
    let position = sp.wrapping_sub(if is_go { read_top().unwrap_or(0) } else { 0 });
    let build = |header| GoProbeRecord { probe: record(header, id, position, value), goroutine };
    if let Some(list) = reads {
        return values::submit::<MEMORY>(ids, kind::GO_PROBE, list, context as u64, build);
    }
    ring::submit(ids, kind::GO_PROBE, build);
    if waits::are_wanted() && spec.parking != parking::NONE {
        goroutines::on_probe(context, ids, spec.parking, goroutine, result);
    }
    None
}

/// Serves both kprobes and kretprobes.
#[kprobe]
pub fn kernel_probe(context: ProbeContext) -> u32 {
    let context = context.as_ptr();
    let sp = register::<{ arch::SP }>(context);
    on_kernel_function(context, sp, register::<{ arch::RESULT }>(context));
    0
}

/// The context lies in the frame of the one trampoline that runs both fentry and fexit, so its
/// address serves as the stack position.
#[fentry]
pub fn kernel_entry(context: FEntryContext) -> u32 {
    on_kernel_function(context.as_ptr(), context.as_ptr() as u64, 0);
    0
}

#[fexit]
pub fn kernel_exit(context: FExitContext) -> u32 {
    let mut result = 0;
    // SAFETY: the context is the program's own, and `result` is writable.
    unsafe { bpf_get_func_ret(context.as_ptr(), &raw mut result) };
    on_kernel_function(context.as_ptr(), context.as_ptr() as u64, result);
    0
}

#[inline(always)]
fn on_kernel_function(context: Context, sp: u64, result: u64) -> Option<()> {
    let ids = task::current_traced()?;
    let id = cookie(context);
    let interrupt = interrupts::current();
    counters::submit(ids);
    let build = |header| record(Header { interrupt, ..header }, id, sp, result);
    if values::are_wanted()
        && let Some(list) = values::list(PROBES.get(id % MAX_PROBES)?.reads)
    {
        let build = |header| GoProbeRecord { probe: build(header), goroutine: 0 };
        return values::submit::<{ memory::KERNEL }>(
            ids,
            kind::GO_PROBE,
            list,
            context as u64,
            build,
        );
    }
    ring::submit(ids, kind::PROBE, build)
}
