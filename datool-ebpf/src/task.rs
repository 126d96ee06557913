//! Who a task is, and whether it is traced.

use core::mem::MaybeUninit;

use aya_ebpf::{
    helpers::{
        bpf_get_current_pid_tgid, bpf_get_current_task,
        generated::{bpf_probe_read_kernel, bpf_probe_read_user},
    },
    macros::raw_tracepoint,
    programs::RawTracePointContext,
};
use datool_common::{CAST_PLACEHOLDER, PIDS_PER_ROW, process};

use crate::maps::{NAMESPACE_LEVEL, OWNERS, PROCESSES, setting};

/// `struct upid` is an `int` and a pointer.
const UPID_BYTES: u32 = 16;

/// A thread's ids, as datool's pid namespace sees them.
#[derive(Clone, Copy)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

/// The kernel's value at `base + offset`, or zero if it cannot be read. It does not look at the
/// helper's result: the verifier would follow both outcomes of every read.
#[inline(always)]
pub fn field<T: Default>(base: u64, offset: u32) -> T {
    let (mut value, address) = (Room::<T>::new(), base.wrapping_add(offset.into()));
    let (to, bytes) = (value.0.as_mut_ptr(), size_of::<T>());
    // SAFETY: `value` has that size, and is only ever made of integers. The helper checks the address, and the
    // kernel guards each direct read. Both give zeros instead of faulting.
    unsafe {
        match (setting!(word_type), bytes) {
            (1.., 1) => to.cast::<u8>().write(read_directly(address)),
            (1.., 2) => to.cast::<u16>().write(read_directly(address)),
            (1.., 4) => to.cast::<u32>().write(read_directly(address)),
            (1.., 8 | 16) => {
                for word in 0..bytes / 8 {
                    let from = address.wrapping_add(8 * word as u64);
                    to.cast::<u64>().add(word).write(read_directly(from));
                }
            }
            _ => drop(bpf_probe_read_kernel(to.cast(), bytes as u32, address as *const _)),
        }
        value.0.assume_init()
    }
}

/// The same for the running thread's own memory.
#[inline(always)]
pub fn user_value<T: Default>(address: u64) -> T {
    let mut value = Room::<T>::new();
    // SAFETY: as in `field`.
    unsafe {
        bpf_probe_read_user(value.0.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
        value.0.assume_init()
    }
}

/// Room on the stack for a value that is about to be read. To clear it first would take a loop over its bytes.
#[repr(C, align(8))]
struct Room<T>(MaybeUninit<T>);

impl<T> Room<T> {
    #[inline(always)]
    fn new() -> Self {
        Self(MaybeUninit::uninit())
    }
}

/// Reads the kernel's memory without a helper's call, which would take ten times as long. The verifier replaces
/// the call in here with a plain move.
///
/// # Safety
///
/// The settings must have a word's type, and `T` must be an integer.
#[inline(always)]
unsafe fn read_directly<T>(address: u64) -> T {
    type Cast<T> = unsafe extern "C" fn(u64, u32) -> *const T;
    // SAFETY: in eBPF, the address of a function is the number of a helper. The caller vouches for the rest.
    unsafe {
        let cast = core::mem::transmute::<usize, Cast<T>>(CAST_PLACEHOLDER as usize);
        cast(address, setting!(word_type)).read_volatile()
    }
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_current_task() }
}

/// The running thread; `None` if it lives outside datool's pid namespace.
#[inline(always)]
pub fn current() -> Option<Ids> {
    if setting!(pid_namespace) != 0 {
        return ids_of(current_task());
    }
    let both = bpf_get_current_pid_tgid();
    Some(Ids { pid: (both >> 32) as u32, tid: both as u32 })
}

/// The running thread, if it is traced.
#[inline(always)]
pub fn current_traced() -> Option<Ids> {
    current().filter(|ids| is_traced(ids.pid))
}

/// The ids of a task, if it is traced and no idle task.
#[inline(always)]
pub fn traced_ids_of(task: u64) -> Option<Ids> {
    let pid = pid_of(task).filter(|pid| *pid != 0 && is_traced(*pid))?;
    Some(Ids { pid, tid: tid_of(task)? })
}

#[inline(always)]
pub fn ids_of(task: u64) -> Option<Ids> {
    Some(Ids { pid: pid_of(task)?, tid: tid_of(task)? })
}

#[inline(always)]
pub fn pid_of(task: u64) -> Option<u32> {
    if setting!(pid_namespace) != 0 {
        return id_in_namespace(field(task, setting!(offsets.task_group_leader)));
    }
    Some(field(task, setting!(offsets.task_tgid)))
}

#[inline(always)]
pub fn tid_of(task: u64) -> Option<u32> {
    if setting!(pid_namespace) != 0 {
        return id_in_namespace(task);
    }
    Some(field(task, setting!(offsets.task_pid)))
}

/// A task has one number in each namespace from the initial one down to its own.
#[inline(always)]
fn id_in_namespace(task: u64) -> Option<u32> {
    number_in_namespace(field(task, setting!(offsets.task_thread_pid)))
}

/// The id that a `struct pid` stands for.
#[inline(always)]
pub fn number_of(pid: u64) -> Option<u32> {
    if setting!(pid_namespace) != 0 {
        return number_in_namespace(pid);
    }
    Some(field(pid, setting!(offsets.pid_numbers)))
}

#[inline(always)]
fn number_in_namespace(pid: u64) -> Option<u32> {
    let level = *NAMESPACE_LEVEL.get(0)?;
    if level > field(pid, setting!(offsets.pid_level)) {
        return None;
    }
    id_at_level(pid, level)
}

/// `None` if the namespace at that level is not datool's.
#[inline(always)]
fn id_at_level(pid: u64, level: u32) -> Option<u32> {
    let upid = setting!(offsets.pid_numbers).wrapping_add(level.wrapping_mul(UPID_BYTES));
    let namespace: u64 = field(pid, upid.wrapping_add(8));
    let inode: u32 = field(namespace, setting!(offsets.pid_namespace_inum));
    (inode == setting!(pid_namespace)).then(|| field(pid, upid))
}

/// Attached for a moment, until it has run in any task of datool's namespace. Only the kernel
/// knows how deep that is, and searching for it at every event is more than the verifier allows.
#[raw_tracepoint]
pub fn find_namespace_level(_: RawTracePointContext) -> u32 {
    let pid: u64 = field(current_task(), setting!(offsets.task_thread_pid));
    let level = field(pid, setting!(offsets.pid_level));
    if id_at_level(pid, level).is_some() {
        let _ = NAMESPACE_LEVEL.set(0, level, 0);
    }
    0
}

#[inline(always)]
pub fn is_traced(pid: u32) -> bool {
    let state = process_state(pid);
    if setting!(all_processes) != 0 {
        state != process::NEVER
    } else {
        state & process::TRACED != 0
    }
}

/// Whether it is traced, and not only because a target waits for it.
#[inline(always)]
pub fn is_target(pid: u32) -> bool {
    is_traced(pid) && process_state(pid) & process::BYSTANDER != process::BYSTANDER
}

#[inline(always)]
pub fn process_state(pid: u32) -> u8 {
    PROCESSES
        .get(pid / PIDS_PER_ROW as u32)
        .map_or(process::UNLISTED, |row| row[pid as usize % PIDS_PER_ROW])
}

#[inline(always)]
pub fn set_process_state(pid: u32, state: u8) {
    if let Some(row) = PROCESSES.get_ptr_mut(pid / PIDS_PER_ROW as u32) {
        // SAFETY: array rows live as long as the map, and the index is within the row.
        unsafe { (*row)[pid as usize % PIDS_PER_ROW] = state };
    }
}

/// Zero in a trace without owners.
#[inline(always)]
pub fn owner_of(pid: u32) -> u16 {
    if setting!(has_owners) == 0 {
        return 0;
    }
    OWNERS.get(pid / PIDS_PER_ROW as u32).map_or(0, |row| row[pid as usize % PIDS_PER_ROW])
}

#[inline(always)]
pub fn set_owner(pid: u32, owner: u16) {
    if let Some(row) = OWNERS.get_ptr_mut(pid / PIDS_PER_ROW as u32) {
        // SAFETY: array rows live as long as the map, and the index is within the row.
        unsafe { (*row)[pid as usize % PIDS_PER_ROW] = owner };
    }
}

/// The inode of the executable that the current process runs.
#[inline(always)]
pub fn executable_inode() -> u64 {
    executable_inode_of(field(current_task(), setting!(offsets.task_mm)))
}

#[inline(always)]
pub fn executable_inode_of(mm: u64) -> u64 {
    let file: u64 = field(mm, setting!(offsets.mm_exe_file));
    let inode: u64 = field(file, setting!(offsets.file_inode));
    field(inode, setting!(offsets.inode_number))
}
