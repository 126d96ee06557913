//! The record that holds a stack, and what the programs need to fill it.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Header;

/// How much of the kernel's stack a record holds, from the leaf up.
pub const KERNEL_FRAMES: usize = 48;
/// The kernel's default limit for a chain of frame pointers.
pub const CHAIN_FRAMES: usize = 127;
/// Of a goroutine that has called C.
pub const GO_CALLER_FRAMES: usize = 64;
/// Enough of `pt_regs` for both architectures.
pub const REGISTER_WORDS: usize = 36;
/// The kernel's limit for one thread.
pub const MAX_TRAMPOLINES: usize = 64;
/// A stack is copied in pieces of this size, since one missing page fails a whole read.
pub const STACK_PAGE_BYTES: u64 = 4096;
/// The most that is copied of a stack.
pub const MAX_STACK_PAGES: u64 = 32;

#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Identity {
    pub pid: u32,
    pub tid: u32,
    pub comm: [u8; 16],
}

/// A return address that the kernel has replaced with that of its trampoline.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ReplacedReturn {
    /// The stack pointer at the function's entry.
    pub position: u64,
    pub address: u64,
}

/// What an argument of a system call stands for, if it is taken for a descriptor.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct OpenFile {
    pub inode: u64,
    /// Zero if there is no such descriptor.
    pub mode: u16,
    /// These are of a socket and its peer. The port is big-endian.
    pub family: u16,
    pub port: u16,
    pub padding: u16,
    pub peer_pid: u32,
    pub ipv4: [u8; 4],
    pub ipv6: [u8; 16],
    /// The last part of its path, up to a terminator.
    pub name: [u8; 64],
}

/// Where a thread is. The copied pages of its user stack follow the record.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct StackRecord {
    pub header: Header,
    /// Whose stack it is.
    pub owner: Identity,
    /// Changes with each `exec`. Zero for a thread that has no user space.
    pub address_space: u64,
    /// Where its first thread's stack begins, and the inode of its program. A fork keeps both.
    pub layout: [u64; 2],
    /// The address of the first copied page.
    pub copy_start: u64,
    /// Where the thread's own data is. A runtime knows its threads by that.
    pub thread_pointer: u64,
    /// The time of the [`FramesRecord`](crate::FramesRecord) that goes with it; zero if there is none.
    pub heap_frames_ns: u64,
    /// The goroutine that was parked, and since when; zero if since before the trace.
    pub goroutine: u64,
    pub parked_at_ns: u64,
    /// While the kernel single-steps a probed instruction: its address, and that of its copy.
    pub stepped: [u64; 2],
    /// How much of `kernel` and `chain` is filled in; negative for an error.
    pub kernel_bytes: i32,
    pub chain_bytes: i32,
    pub replaced_count: u64,
    pub go_caller_count: u64,
    /// These are filled in only for the stack of a thread's wait. The first argument's file, and for
    /// `sendfile` the second's.
    pub files: [OpenFile; 2],
    /// One of [`hold_up`].
    pub hold_up: u64,
    /// With [`hold_up::STOP_SIGNAL`]: who sent it. Its pid is zero if that is not known.
    pub stopper: Identity,
    /// Those of user space, as in `pt_regs`.
    pub registers: [u64; REGISTER_WORDS],
    pub kernel: [u64; KERNEL_FRAMES],
    /// The user's stack as its frame pointers have it, which is right for Go.
    pub chain: [u64; CHAIN_FRAMES],
    /// If the thread runs C for a goroutine, the return addresses on that one's own stack.
    pub go_callers: [u64; GO_CALLER_FRAMES],
    /// Innermost first.
    pub replaced: [ReplacedReturn; MAX_TRAMPOLINES],
}

const _: () = {
    assert!(size_of::<OpenFile>() == 24 + 16 + 64);
    let frames = KERNEL_FRAMES + CHAIN_FRAMES + GO_CALLER_FRAMES;
    let arrays = 8 * (REGISTER_WORDS + frames + 2 * MAX_TRAMPOLINES);
    assert!(size_of::<StackRecord>() == 24 + 24 + 104 + 2 * size_of::<OpenFile>() + 32 + arrays);
};

/// Values of [`StackRecord::hold_up`]: what a thread has waited for, where its system call does not tell.
pub mod hold_up {
    pub const UNKNOWN: u64 = 0;
    pub const STOP_SIGNAL: u64 = 1;
    pub const DEBUGGER: u64 = 2;
    /// An interrupt has ended a request to a block device, and with it the wait.
    pub const DISK: u64 = 3;
    /// Another hard interrupt has ended the wait, and no timer.
    pub const DEVICE: u64 = 4;
}

/// Byte offsets of the kernel fields that only stacks need. One that this kernel lacks is [`ABSENT`].
#[derive(Clone, Copy, Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct StackOffsets {
    /// Where `pt_regs` lies in a task's kernel stack; zero if a helper can tell (Linux 5.15).
    pub registers_in_stack: u32,
    pub task_stack: u32,
    pub task_thread_pointer: u32,
    pub task_utask: u32,
    pub task_files: u32,
    pub mm_start_stack: u32,
    pub utask_returns: u32,
    pub utask_active: u32,
    pub utask_address: u32,
    pub utask_copy_address: u32,
    pub return_position: u32,
    pub return_address: u32,
    pub return_next: u32,
    pub files_table: u32,
    pub table_size: u32,
    pub table_files: u32,
    pub file_dentry: u32,
    pub file_socket: u32,
    pub dentry_name: u32,
    pub inode_mode: u32,
    pub socket_sock: u32,
    pub sock_family: u32,
    pub sock_port: u32,
    pub sock_ipv4: u32,
    pub sock_ipv6: u32,
    pub sock_peer_pid: u32,
}

pub const ABSENT: u32 = u32::MAX;

/// Values of [`ProbeSpec::parking`](crate::ProbeSpec::parking).
pub mod parking {
    pub const NONE: u8 = 0;
    /// The running goroutine is about to wait.
    pub const PARKS: u8 = 1;
    /// It runs again.
    pub const RESUMES: u8 = 2;
    /// The goroutine in the first argument is made runnable.
    pub const READIES: u8 = 3;
}

/// Whether a clock that ticks at each multiple of `period_ns` does so between these moments. The kernel side
/// and the analysis must agree on that, since it picks the short waits that get a stack.
#[inline(always)]
pub fn has_tick(from_ns: u64, until_ns: u64, period_ns: u64) -> bool {
    period_ns != 0 && from_ns / period_ns < until_ns / period_ns
}

/// With waits, the size of the table of threads' waits. A thread's row is its id modulo this.
pub const WAIT_ROWS: u32 = 1 << 16;
/// With waits, how many goroutines can be parked at once.
pub const MAX_PARKED_GOROUTINES: u32 = 1 << 17;
