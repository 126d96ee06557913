//! Runs at each tick of a CPU clock.

use aya_ebpf::{
    EbpfContext as _, helpers::generated::bpf_get_prandom_u32, macros::perf_event,
    programs::PerfEventContext,
};
use datool_common::kind;

use crate::{counters, level, maps::setting, meter, stacks, task};

#[perf_event]
pub fn tick(context: PerfEventContext) -> u32 {
    let Some(ids) = task::current().filter(|ids| ids.tid != 0) else { return 0 };
    if setting!(is_metered) != 0 {
        meter::charge(setting!(tick_ns).into());
    }
    if !task::is_traced(ids.pid) || !level::is_full() {
        return 0;
    }
    // A thread that neither switches nor meets a probe would otherwise never be read.
    counters::submit(ids);
    // SAFETY: the helper has no preconditions.
    if setting!(samples) != 0 && unsafe { bpf_get_prandom_u32() } >= setting!(surplus_ticks) {
        stacks::submit(context.as_ptr(), ids, ids, kind::SAMPLE);
    }
    0
}
