//! Sends the frames of Python and JavaScript that go with a stack.

use aya_ebpf::{
    macros::map,
    maps::{Array, LruHashMap},
};
use datool_common::{
    FramesRecord, LanguageRow, MAX_LANGUAGE_ROWS, ReadTarget, kind, walk_javascript,
};

use crate::{
    arch,
    maps::setting,
    ring,
    stacks::{self, Task},
    task::{Ids, field, user_value},
};

/// User space adds a row for each program in which it finds a runtime.
#[map]
static LANGUAGES: LruHashMap<[u64; 2], LanguageRow> =
    LruHashMap::with_max_entries(MAX_LANGUAGE_ROWS, 0);

/// A thread's row is its id modulo this.
const THREAD_ROWS: u32 = 4096;

/// A thread's id, and the state in which it last ran Python. That spares a search among all threads.
#[map]
static PYTHON_THREADS: Array<[u64; 2]> = Array::with_max_entries(THREAD_ROWS, 0);

#[derive(Clone, Copy)]
struct RunningThread;

impl ReadTarget for RunningThread {
    #[inline(always)]
    fn word(self, address: u64) -> u64 {
        user_value(address)
    }
}

#[inline(always)]
fn python_thread(row: &LanguageRow, task: Task, tid: u32) -> Option<u64> {
    let thread_pointer = field(task.address, setting!(stack_offsets.task_thread_pointer));
    // SAFETY: array rows live as long as the map, and what a race leaves in one is checked before it is used.
    let last = unsafe { &mut *PYTHON_THREADS.get_ptr_mut(tid % THREAD_ROWS)? };
    let [owner, thread] = *last;
    if owner == u64::from(tid) && row.python.is_active(thread, thread_pointer, RunningThread) {
        return Some(thread);
    }
    let thread = row.python.find_thread(row.interpreters, thread_pointer, RunningThread)?;
    *last = [tid.into(), thread];
    Some(thread)
}

/// Submits those of the running thread, `owner`, on the ring of `subject`. Returns the record's time.
#[inline(always)]
pub fn submit_frames(task: Task, mm: u64, subject: Ids, owner: Ids) -> Option<u64> {
    // SAFETY: a row that is replaced meanwhile still holds only integers, and every read through them is checked.
    let row = unsafe { LANGUAGES.get(stacks::layout_of(mm)) }?;
    if !ring::has_room_for(subject, size_of::<FramesRecord>() as u64) {
        return None;
    }
    let thread = if row.interpreters == 0 { 0 } else { python_thread(row, task, owner.tid)? };
    let mut time_ns = 0;
    ring::submit_bytes(
        subject,
        kind::HEAP_FRAMES,
        size_of::<FramesRecord>(),
        #[inline(always)]
        |header, slot| {
            // SAFETY: the slot has that size, and any bytes are a valid record.
            let record = unsafe { &mut *slot.cast::<FramesRecord>() };
            (record.header, time_ns) = (header, header.time_ns);
            if thread != 0 {
                row.python.walk(thread, record, RunningThread);
            } else {
                let registers = task.registers();
                let pointers =
                    [field(registers, arch::SP as u32 * 8), field(registers, arch::FP as u32 * 8)];
                walk_javascript(row.closure_shared, pointers, record, RunningThread);
            }
        },
    )?;
    Some(time_ns)
}
