//! Reads the counters. A reading is a record of its own, so a trace without counters pays nothing.

use aya_ebpf::{
    bindings::BPF_F_CURRENT_CPU, helpers::generated::bpf_perf_event_read, macros::map,
    maps::PerfEventArray,
};
use datool_common::{CounterRecord, kind, moment};

use crate::{
    maps::{setting, stored_setting},
    ring,
    task::{self, Ids},
};

/// Each counter has a map of its own, because aya allows such a map only one entry for each CPU.
macro_rules! counters {
    ($($index:literal $name:ident),+) => {
        $(
            #[map]
            static $name: PerfEventArray<u32> = PerfEventArray::new(0);
        )+

        #[inline(always)]
        fn fill(record: *mut CounterRecord, task: u64) {
            // SAFETY: `record` is a reserved slot of that size.
            $(unsafe { (*record).values[$index] = read::<$index>(&$name, task) };)+
        }
    };
}

counters!(0 EVENTS_0, 1 EVENTS_1, 2 EVENTS_2, 3 EVENTS_3, 4 EVENTS_4, 5 EVENTS_5, 6 EVENTS_6, 7 EVENTS_7);

#[inline(always)]
fn read<const INDEX: usize>(events: &PerfEventArray<u32>, task: u64) -> u64 {
    if stored_setting!(counters[INDEX].is_of_cpu) != 0 {
        let map = core::ptr::from_ref(events).cast_mut().cast();
        // SAFETY: `events` is a map of the type that the helper takes.
        return unsafe { bpf_perf_event_read(map, BPF_F_CURRENT_CPU) };
    }
    let field = |offset: u32| if offset == 0 { 0 } else { task::field::<u64>(task, offset) };
    field(stored_setting!(counters[INDEX].task_fields[0]))
        .wrapping_add(field(stored_setting!(counters[INDEX].task_fields[1])))
}

/// `task` is the one with these ids, and is on this CPU or about to be.
#[inline(always)]
pub fn submit_for(ids: Ids, task: u64, moment: u64) {
    if setting!(counter_count) == 0 {
        return;
    }
    ring::submit_in_place::<CounterRecord>(
        ids,
        kind::COUNTERS,
        #[inline(always)]
        |header, slot| {
            let record = slot.as_mut_ptr();
            // SAFETY: `record` is a reserved slot of that size.
            unsafe { ((*record).header, (*record).moment) = (header, moment) };
            fill(record, task);
        },
    );
}

/// A reading comes just before the record of the entry or exit that it belongs to.
#[inline(always)]
pub fn submit(current: Ids) {
    if setting!(counter_count) != 0 {
        submit_for(current, task::current_task(), moment::RUNNING);
    }
}
