//! Runs at each tick of a CPU clock.

use aya_ebpf::{EbpfContext as _, macros::perf_event, programs::PerfEventContext};
use datool_common::kind;

use crate::{counters, maps::setting, stacks, task};

#[perf_event]
pub fn tick(context: PerfEventContext) -> u32 {
    let Some(ids) = task::current_traced().filter(|ids| ids.tid != 0) else { return 0 };
    // A thread that neither switches nor meets a probe would otherwise never be read.
    counters::submit(ids);
    if setting!(samples) != 0 {
        stacks::submit(context.as_ptr(), ids, ids, kind::SAMPLE);
    }
    0
}
