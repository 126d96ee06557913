//! Runs at each tick of a CPU clock.

use aya_ebpf::{
    EbpfContext as _, bindings::BPF_F_USER_STACK, helpers::generated::bpf_get_stack,
    macros::perf_event, programs::PerfEventContext,
};
use datool_common::{KERNEL_FRAMES, SampleRecord, USER_FRAMES, kind};

use crate::{counters, maps::setting, ring, task};

#[perf_event]
pub fn tick(context: PerfEventContext) -> u32 {
    let Some(ids) = task::current_traced().filter(|ids| ids.tid != 0) else { return 0 };
    // A thread that neither switches nor meets a probe would otherwise never be read.
    counters::submit(ids);
    if setting!(samples) == 0 {
        return 0;
    }
    ring::submit_in_place::<SampleRecord>(ids, kind::SAMPLE, |header, slot| {
        let (record, context) = (slot.as_mut_ptr(), context.as_ptr());
        // SAFETY: `record` is a reserved slot of that size, each stack has the size that is
        // stated, and the context is the program's own.
        unsafe {
            let (kernel, user) = (&raw mut (*record).kernel, &raw mut (*record).user);
            (*record).header = header;
            (*record).kernel_bytes =
                bpf_get_stack(context, kernel.cast(), KERNEL_FRAMES as u32 * 8, 0) as i32;
            (*record).user_bytes = bpf_get_stack(
                context,
                user.cast(),
                USER_FRAMES as u32 * 8,
                BPF_F_USER_STACK.into(),
            ) as i32;
        }
    });
    0
}
