//! Tracks whether a CPU is in an interrupt, so that kernel functions and wake-ups can be labelled.
//!
//! The kernel's own `preempt_count` lives in a different place in nearly every version and
//! architecture; its interrupt tracepoints do not.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use datool_common::{InterruptRecord, interrupt, kind, source};

use crate::{
    counters,
    maps::{IN_INTERRUPT, setting},
    ring, task,
};

#[inline(always)]
pub fn current() -> u8 {
    IN_INTERRUPT.get(0).map_or(0, |[soft, hard, _]| soft | hard)
}

/// Whether this CPU is receiving packets. Those of the loopback device are received in their sender.
#[inline(always)]
pub fn is_receiving() -> bool {
    IN_INTERRUPT
        .get(0)
        .is_some_and(|[soft, hard, receives]| *soft != 0 && *hard == 0 && *receives != 0)
}

#[inline(always)]
fn mark(source: u32, is_inside: bool) {
    let (index, bit) =
        if source == source::SOFT { (0, interrupt::SOFT) } else { (1, interrupt::HARD) };
    if let Some(state) = IN_INTERRUPT.get_ptr_mut(0) {
        // SAFETY: the value belongs to this CPU, and each kind of interrupt has its own byte.
        unsafe { (*state)[index] = if is_inside { bit } else { 0 } };
    }
}

/// The first argument of each of these tracepoints, but for a timer's, is the interrupt's number.
#[inline(always)]
fn on_interrupt(context: &RawTracePointContext, source: u32, kind: u8) -> u32 {
    mark(source, kind == kind::INTERRUPT_BEGIN);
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
    if let Some(state) = IN_INTERRUPT.get_ptr_mut(0) {
        // SAFETY: the value belongs to this CPU.
        unsafe { (*state)[2] = (context.arg::<u32>(0) == NET_RX).into() };
    }
    on_interrupt(&context, source::SOFT, kind::INTERRUPT_BEGIN)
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

#[raw_tracepoint]
pub fn timer_begin(context: RawTracePointContext) -> u32 {
    on_interrupt(&context, source::TIMER, kind::INTERRUPT_BEGIN)
}

#[raw_tracepoint]
pub fn timer_end(context: RawTracePointContext) -> u32 {
    on_interrupt(&context, source::TIMER, kind::INTERRUPT_END)
}
