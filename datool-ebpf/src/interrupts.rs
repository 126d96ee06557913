//! Tracks whether a CPU is in an interrupt, so that kernel functions and wake-ups can be labelled.
//!
//! The kernel's own `preempt_count` lives in a different place in nearly every version and
//! architecture; its interrupt tracepoints do not.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use datool_common::{InterruptRecord, hold_up, interrupt, kind, source};

use crate::{
    counters,
    maps::{IN_INTERRUPT, Interrupt, setting},
    meter::{self, Timer},
    ring, task,
};

#[inline(always)]
pub fn current() -> u8 {
    IN_INTERRUPT.get(0).map_or(0, |[soft, hard]| soft.bit | hard.bit)
}

/// Whether this CPU is receiving packets. Those of the loopback device are received in their sender.
#[inline(always)]
pub fn is_receiving() -> bool {
    innermost().is_some_and(|interrupt| interrupt.receives_packets != 0)
}

/// What a thread has waited for, if the running interrupt wakes it.
#[inline(always)]
pub fn hold_up() -> u64 {
    match innermost() {
        Some(Interrupt { has_ended_disk_request: 1.., .. }) => hold_up::DISK,
        Some(Interrupt { bit: interrupt::HARD, runs_timer: 0, .. }) => hold_up::DEVICE,
        _ => hold_up::UNKNOWN,
    }
}

#[inline(always)]
fn both<'a>() -> Option<&'a mut [Interrupt; 2]> {
    // SAFETY: the value belongs to this CPU, and each kind of interrupt changes only its own half.
    IN_INTERRUPT.get_ptr_mut(0).map(|both| unsafe { &mut *both })
}

#[inline(always)]
fn innermost<'a>() -> Option<&'a mut Interrupt> {
    let both = both()?;
    let interrupt = &mut both[usize::from(both[1].bit != 0)];
    if interrupt.bit != 0 { Some(interrupt) } else { None }
}

#[inline(always)]
fn mark(source: u32, is_inside: bool) {
    let (index, bit) =
        if source == source::SOFT { (0, interrupt::SOFT) } else { (1, interrupt::HARD) };
    if let Some(both) = both() {
        both[index] = Interrupt { bit: if is_inside { bit } else { 0 }, ..Interrupt::default() };
    }
}

/// The first argument of each of these tracepoints, but for a timer's, is the interrupt's number.
#[inline(always)]
fn on_interrupt(context: &RawTracePointContext, source: u32, kind: u8) -> u32 {
    meter::run(
        Timer::Interrupt,
        #[inline(always)]
        || mark(source, kind == kind::INTERRUPT_BEGIN),
    );
    if setting!(traces_interrupts) != 0
        && let Some(ids) = task::current_traced()
    {
        let number = if source == source::TIMER { 0 } else { context.arg(0) };
        counters::submit(ids);
        ring::submit(ids, kind, |header| InterruptRecord { header, source, number });
    }
    0
}

#[raw_tracepoint]
pub fn soft_begin(context: RawTracePointContext) -> u32 {
    const NET_RX: u32 = 3;
    on_interrupt(&context, source::SOFT, kind::INTERRUPT_BEGIN);
    if let Some([soft, _]) = both() {
        soft.receives_packets = (context.arg::<u32>(0) == NET_RX).into();
    }
    0
}

#[raw_tracepoint]
pub fn soft_end(context: RawTracePointContext) -> u32 {
    on_interrupt(&context, source::SOFT, kind::INTERRUPT_END)
}

#[raw_tracepoint]
pub fn device_begin(context: RawTracePointContext) -> u32 {
    on_interrupt(&context, source::DEVICE, kind::INTERRUPT_BEGIN)
}

#[raw_tracepoint]
pub fn device_end(context: RawTracePointContext) -> u32 {
    on_interrupt(&context, source::DEVICE, kind::INTERRUPT_END)
}

#[raw_tracepoint]
pub fn vector_begin(context: RawTracePointContext) -> u32 {
    on_interrupt(&context, source::VECTOR, kind::INTERRUPT_BEGIN)
}

#[raw_tracepoint]
pub fn vector_end(context: RawTracePointContext) -> u32 {
    on_interrupt(&context, source::VECTOR, kind::INTERRUPT_END)
}

/// The next two run only in a trace of waits. The interrupt's end undoes them.
#[raw_tracepoint]
pub fn hrtimer_expire_entry(_: RawTracePointContext) -> u32 {
    if let Some(interrupt) = innermost() {
        interrupt.runs_timer = 1;
    }
    0
}

#[raw_tracepoint]
pub fn block_rq_complete(_: RawTracePointContext) -> u32 {
    if let Some(interrupt) = innermost() {
        interrupt.has_ended_disk_request = 1;
    }
    0
}

#[raw_tracepoint]
pub fn timer_begin(context: RawTracePointContext) -> u32 {
    on_interrupt(&context, source::TIMER, kind::INTERRUPT_BEGIN)
}

#[raw_tracepoint]
pub fn timer_end(context: RawTracePointContext) -> u32 {
    on_interrupt(&context, source::TIMER, kind::INTERRUPT_END)
}
