//! Finds the Go callers of a thread that runs C.
//!
//! Go runs C on the thread's own stack, so no copy of that has the goroutine's frames, and by the time that
//! user space could read them they are gone. The way to them leads through Go's records of a goroutine,
//! `g`, and of a thread, `m`. Only the fields at their starts are used, which no release has moved.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use datool_common::{GO_CALLER_FRAMES, StackRecord};

use crate::{
    arch,
    maps::setting,
    task::{field, user_value},
};

const IS_X86: bool = cfg!(bpf_target_arch = "x86_64");

/// The running `g` is in one of so many words of the program's thread-local storage.
const LOCAL_WORDS: usize = 16;

/// The start of a `g`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Goroutine {
    stack_start: u64,
    stack_end: u64,
    other: [u64; 4],
    thread: u64,
    /// From here on, what it had when it last left its stack.
    stack_pointer: u64,
    registers: [u64; 4],
    /// The first from Go 1.25 on, and the second before.
    frame_pointers: [u64; 2],
}

const THREAD_AT: u64 = core::mem::offset_of!(Goroutine, thread) as u64;

impl Goroutine {
    #[inline(always)]
    fn has_in_stack(&self, address: u64) -> bool {
        address.wrapping_sub(self.stack_start) < self.stack_end.wrapping_sub(self.stack_start)
    }
}

/// The `g` that stands for the thread's own stack, if the thread is on that.
#[inline(always)]
fn system_goroutine(record: &mut StackRecord, task: u64) -> Option<u64> {
    let thread_pointer: u64 = field(task, setting!(stack_offsets.task_thread_pointer));
    let bytes = LOCAL_WORDS as u64 * 8;
    let storage = if IS_X86 { thread_pointer.wrapping_sub(bytes) } else { thread_pointer };
    // The list of callers is still free, and the program's own stack is small.
    let words = &mut record.go_callers;
    // SAFETY: the array is larger than that, and the helper checks the address.
    unsafe { bpf_probe_read_user(words.as_mut_ptr().cast(), bytes as u32, storage as _) };
    for &word in &words[..LOCAL_WORDS] {
        // Each read that faults is dear, and a `g` lies where a program's data does.
        if word >> 16 == 0 || word >> 48 != 0 {
            continue;
        }
        // Its thread's record begins with a pointer back to it.
        let thread: u64 = user_value(word.wrapping_add(THREAD_AT));
        if thread >> 16 != 0 && thread >> 48 == 0 && user_value::<u64>(thread) == word {
            return Some(word);
        }
    }
    None
}

#[inline(always)]
pub fn fill_callers(record: &mut StackRecord, task: u64) -> Option<()> {
    let system: Goroutine = user_value(system_goroutine(record, task)?);
    // `asmcgocall` leaves the goroutine that calls in one of the top two words of the thread's stack.
    let top = system.stack_pointer.wrapping_sub(16) & !15;
    let thread = system.thread;
    let [lower, upper]: [u64; 2] = user_value(top);
    let is_lower = user_value::<u64>(lower.wrapping_add(THREAD_AT)) == thread;
    let caller: Goroutine = user_value(if is_lower { lower } else { upper });
    if caller.thread != thread || record.registers[arch::SP] > top {
        return None;
    }
    let [newer, older] = caller.frame_pointers;
    let mut frame = if caller.has_in_stack(newer) { newer } else { older };
    for index in 0..GO_CALLER_FRAMES {
        if !caller.has_in_stack(frame) {
            break;
        }
        [frame, record.go_callers[index]] = user_value(frame);
        record.go_caller_count = index as u64 + 1;
    }
    None
}
