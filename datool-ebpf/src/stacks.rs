//! Copies a thread's registers and the top of its user stack, for user space to unwind.
//!
//! The verifier wants to know the size of every slot. So a copy has one of a few sizes, which a loop
//! steps through: on each way out of it, the size is a constant.

use aya_ebpf::{
    bindings::BPF_F_USER_STACK,
    helpers::generated::{
        bpf_get_current_task_btf, bpf_get_stack, bpf_get_task_stack, bpf_probe_read_kernel,
        bpf_probe_read_user, bpf_task_pt_regs,
    },
};
use datool_common::{
    ABSENT, CHAIN_FRAMES, Header, Identity, KERNEL_FRAMES, MAX_STACK_PAGES, MAX_TRAMPOLINES,
    ReplacedReturn, STACK_PAGE_BYTES, StackRecord, counter, kind,
};

use crate::{
    arch, cgo, interrupts, languages,
    maps::{COUNTERS, setting},
    meter, ring,
    task::{self, Ids, field},
    waits,
};

pub type Context = *mut core::ffi::c_void;

const RECORD_BYTES: u64 = size_of::<StackRecord>() as u64;
/// A leaf function may keep data, such as the registers that it has saved, below the stack pointer.
const RED_ZONE_BYTES: u64 = 128;
/// For a stack whose end is not known, such as a fiber's.
const USUAL_BYTES: u64 = 32 << 10;
/// An end that is further away is that of another stack.
const LARGEST_STACK_BYTES: u64 = 16 << 20;

/// A task, once as a number and once as the pointer that helpers take.
#[derive(Clone, Copy)]
pub struct Task {
    pub address: u64,
    pub pointer: Context,
}

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        let pointer = match setting!(stack_offsets.registers_in_stack) {
            // SAFETY: the helper has no preconditions.
            0 => unsafe { bpf_get_current_task_btf() }.cast(),
            _ => core::ptr::null_mut(),
        };
        Self { address: task::current_task(), pointer }
    }

    /// The address of its registers in user space.
    #[inline(always)]
    pub fn registers(self) -> u64 {
        match setting!(stack_offsets.registers_in_stack) {
            // SAFETY: the pointer is one of a task, from the kernel.
            0 => (unsafe { bpf_task_pt_regs(self.pointer.cast()) }) as u64,
            offset => field::<u64>(self.address, setting!(stack_offsets.task_stack))
                .wrapping_add(offset.into()),
        }
    }
}

/// The bytes from `start` to the end of its stack. Above a thread's stack lies its own data, and above
/// the first thread's the program's arguments.
#[inline(always)]
fn bytes_in_use(task: u64, mm: u64, start: u64) -> u64 {
    let thread_pointer: u64 = field(task, setting!(stack_offsets.task_thread_pointer));
    let arguments: u64 = field(mm, setting!(stack_offsets.mm_start_stack));
    let bytes = thread_pointer.wrapping_sub(start).min(arguments.wrapping_sub(start));
    if bytes < LARGEST_STACK_BYTES { bytes + 8 } else { USUAL_BYTES }
}

/// At least that many bytes, up to the limit.
#[inline(always)]
fn pages_for(bytes: u64) -> u64 {
    let mut pages = 0_u64;
    let counter = &raw mut pages;
    loop {
        // SAFETY: it points to the local above. Volatile, so that the loop stays a loop.
        let pages = unsafe { counter.read_volatile() };
        if pages >= MAX_STACK_PAGES || pages * STACK_PAGE_BYTES >= bytes {
            return pages;
        }
        // SAFETY: as above.
        unsafe { counter.write_volatile(pages + pages.max(2)) };
    }
}

/// Submits the stack of the running thread, `owner`, as an event of the thread `subject`.
#[inline(always)]
pub fn submit(context: Context, subject: Ids, owner: Ids, kind: u8) {
    meter::copy(
        #[inline(always)]
        || copy_and_submit(context, subject, owner, kind),
    );
}

#[inline(always)]
fn copy_and_submit(context: Context, subject: Ids, owner: Ids, kind: u8) {
    let task = Task::current();
    let mm: u64 = field(task.address, setting!(offsets.task_mm));
    let heap_frames_ns = languages::submit_frames(task, mm, subject, owner).unwrap_or(0);
    let start = copy_start(task);
    let mut bytes = if mm == 0 { 0 } else { bytes_in_use(task.address, mm, start) };
    if !ring::has_room_for(subject, bytes.min(MAX_STACK_PAGES * STACK_PAGE_BYTES)) {
        bytes = 0;
    }
    let pages = pages_for(bytes);
    ring::submit_bytes(
        subject,
        kind,
        (RECORD_BYTES + pages * STACK_PAGE_BYTES) as usize,
        #[inline(always)]
        |mut header, slot| {
            if kind == kind::WAKER_STACK {
                header.interrupt = interrupts::current();
            }
            let record = describe(slot, header, task, owner);
            record.heap_frames_ns = heap_frames_ns;
            fill_chains(record, context);
            copy_pages(record, start, pages);
            if kind == kind::WAIT_STACK {
                waits::describe(record, task.address, owner);
            }
            cgo::fill_callers(record, task.address);
            fill_probe_state(record, task.address);
        },
    );
}

/// For Go, whose frame pointers tell all but the address that the running function returns to.
#[inline(always)]
pub fn submit_for_goroutine(
    context: Context,
    ids: Ids,
    kind: u8,
    goroutine: u64,
    parked_at_ns: u64,
) {
    const PAGES: u64 = 2;
    // One closed channel can ready thousands.
    if !ring::has_room_for(ids, RECORD_BYTES + PAGES * STACK_PAGE_BYTES) {
        COUNTERS.get_ptr_mut(counter::SKIPPED_PARKS).into_iter().for_each(ring::increment);
        return;
    }
    let task = Task::current();
    ring::submit_bytes(
        ids,
        kind,
        (RECORD_BYTES + PAGES * STACK_PAGE_BYTES) as usize,
        #[inline(always)]
        |header, slot| {
            let record = describe(slot, header, task, ids);
            (record.goroutine, record.parked_at_ns) = (goroutine, parked_at_ns);
            fill_chains(record, context);
            copy_pages(record, copy_start(task), PAGES);
        },
    );
}

/// For a thread that is not running. Only user space can read its memory.
#[inline(always)]
pub fn submit_without_copy(task: Task, ids: Ids) {
    if !ring::has_room_for(ids, RECORD_BYTES) {
        return;
    }
    ring::submit_bytes(
        ids,
        kind::ONGOING_WAIT_STACK,
        RECORD_BYTES as usize,
        #[inline(always)]
        |header, slot| {
            let record = describe(slot, header, task, ids);
            let (frames, bytes) = (record.kernel.as_mut_ptr().cast(), KERNEL_FRAMES as u32 * 8);
            // SAFETY: the pointer is one of a task, and the array has that size.
            record.kernel_bytes =
                unsafe { bpf_get_task_stack(task.pointer.cast(), frames, bytes, 0) } as i32;
            waits::describe(record, task.address, ids);
            fill_probe_state(record, task.address);
        },
    );
}

#[inline(always)]
fn copy_start(task: Task) -> u64 {
    let stack_pointer: u64 = field(task.registers(), arch::SP as u32 * 8);
    stack_pointer.wrapping_sub(RED_ZONE_BYTES) & !(STACK_PAGE_BYTES - 1)
}

/// For [`StackRecord::layout`].
#[inline(always)]
pub fn layout_of(mm: u64) -> [u64; 2] {
    [field(mm, setting!(stack_offsets.mm_start_stack)), task::executable_inode_of(mm)]
}

/// Fills in what every record has, and marks the rest as empty.
#[inline(always)]
fn describe<'a>(slot: *mut u8, header: Header, task: Task, owner: Ids) -> &'a mut StackRecord {
    // SAFETY: callers pass a reserved slot of at least that size, and any bytes are a valid record.
    let record = unsafe { &mut *slot.cast::<StackRecord>() };
    record.header = header;
    let comm = field(task.address, setting!(offsets.task_comm));
    record.owner = Identity { pid: owner.pid, tid: owner.tid, comm };
    let mm: u64 = field(task.address, setting!(offsets.task_mm));
    record.address_space = mm;
    record.layout = layout_of(mm);
    record.thread_pointer = field(task.address, setting!(stack_offsets.task_thread_pointer));
    record.heap_frames_ns = 0;
    (record.copy_start, record.stepped, record.replaced_count) = (0, [0; 2], 0);
    (record.chain_bytes, record.go_caller_count) = (0, 0);
    let (registers, bytes) = (record.registers.as_mut_ptr().cast(), arch::WORDS as u32 * 8);
    // SAFETY: the array is at least that large, and the helper checks the address.
    unsafe { bpf_probe_read_kernel(registers, bytes, task.registers() as *const _) };
    record
}

#[inline(always)]
fn fill_chains(record: &mut StackRecord, context: Context) {
    let (kernel, chain) = (record.kernel.as_mut_ptr().cast(), record.chain.as_mut_ptr().cast());
    // SAFETY: each array has the size that is stated, and the context is the program's own.
    unsafe {
        record.kernel_bytes = bpf_get_stack(context, kernel, KERNEL_FRAMES as u32 * 8, 0) as i32;
        record.chain_bytes =
            bpf_get_stack(context, chain, CHAIN_FRAMES as u32 * 8, BPF_F_USER_STACK.into()) as i32;
    }
}

/// A page that is not resident comes out as zeros.
#[inline(always)]
fn copy_pages(record: &mut StackRecord, start: u64, pages: u64) {
    record.copy_start = start;
    let copy = core::ptr::from_mut(record).wrapping_add(1).cast::<u8>();
    for page in 0..pages {
        let offset = page * STACK_PAGE_BYTES;
        let (to, from) = (copy.wrapping_add(offset as usize), start.wrapping_add(offset));
        // SAFETY: the slot has room for that many pages, and the helper checks the address.
        unsafe { bpf_probe_read_user(to.cast(), STACK_PAGE_BYTES as u32, from as *const _) };
    }
}

/// What uprobes have changed about the thread, which the unwinding must undo.
#[inline(always)]
fn fill_probe_state(record: &mut StackRecord, task: u64) {
    let state: u64 = match setting!(stack_offsets.task_utask) {
        ABSENT => 0,
        offset => field(task, offset),
    };
    if state == 0 {
        return;
    }
    if field::<u64>(state, setting!(stack_offsets.utask_active)) != 0 {
        record.stepped = [
            field(state, setting!(stack_offsets.utask_address)),
            field(state, setting!(stack_offsets.utask_copy_address)),
        ];
    }
    let mut next: u64 = field(state, setting!(stack_offsets.utask_returns));
    for index in 0..MAX_TRAMPOLINES {
        if next == 0 {
            break;
        }
        record.replaced[index] = ReplacedReturn {
            position: field(next, setting!(stack_offsets.return_position)),
            address: field(next, setting!(stack_offsets.return_address)),
        };
        record.replaced_count = index as u64 + 1;
        next = field(next, setting!(stack_offsets.return_next));
    }
}
