//! Tracks whether a CPU is in an interrupt, so that kernel functions can be labelled.
//!
//! The kernel's own `preempt_count` lives in a different place in nearly every version and
//! architecture; its interrupt tracepoints do not.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use datool_common::interrupt;

use crate::maps::IN_INTERRUPT;

#[inline(always)]
pub fn current() -> u8 {
    IN_INTERRUPT.get(0).map_or(0, |[soft, hard]| soft | hard)
}

#[inline(always)]
fn mark<const INDEX: usize>(bits: u8) -> u32 {
    if let Some(state) = IN_INTERRUPT.get_ptr_mut(0) {
        // SAFETY: the value belongs to this CPU, and each kind of interrupt has its own byte.
        unsafe { (*state)[INDEX] = bits };
    }
    0
}

#[raw_tracepoint]
pub fn softirq_begin(_: RawTracePointContext) -> u32 {
    mark::<0>(interrupt::SOFT)
}

#[raw_tracepoint]
pub fn softirq_end(_: RawTracePointContext) -> u32 {
    mark::<0>(0)
}

#[raw_tracepoint]
pub fn hardirq_begin(_: RawTracePointContext) -> u32 {
    mark::<1>(interrupt::HARD)
}

#[raw_tracepoint]
pub fn hardirq_end(_: RawTracePointContext) -> u32 {
    mark::<1>(0)
}
