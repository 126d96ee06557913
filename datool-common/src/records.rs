//! The records in the ring buffers. None has hidden padding.

use zerocopy::{FromBytes, Immutable, KnownLayout};

/// Values of [`Header::kind`].
pub mod kind {
    /// A [`ProbeRecord`](super::ProbeRecord); `id` indexes the probe table.
    pub const PROBE: u8 = 1;
    /// A [`GoProbeRecord`](super::GoProbeRecord).
    pub const GO_PROBE: u8 = 2;
    /// A [`ProbeRecord`](super::ProbeRecord); `id` is the system call's number, and `value`
    /// the register in which Go keeps its goroutine.
    pub const SYSCALL_ENTER: u8 = 3;
    /// Like [`SYSCALL_ENTER`], with the result as its `value`.
    pub const SYSCALL_EXIT: u8 = 4;
    /// A [`SwitchRecord`](super::SwitchRecord) of the thread that leaves the CPU to wait.
    pub const SWITCH_OUT: u8 = 5;
    /// A [`SwitchRecord`](super::SwitchRecord) of the thread that gets the CPU.
    pub const SWITCH_IN: u8 = 6;
    /// A [`TaskRecord`](super::TaskRecord): the first record of a new thread.
    pub const START: u8 = 7;
    /// A [`TaskRecord`](super::TaskRecord): the thread forked a process that is not traced.
    pub const UNTRACED_FORK: u8 = 8;
    /// A [`TaskRecord`](super::TaskRecord): the process now runs another program.
    pub const EXEC: u8 = 9;
    /// A [`TaskRecord`](super::TaskRecord): the thread has a new name.
    pub const RENAME: u8 = 10;
    /// A [`TaskRecord`](super::TaskRecord): the thread is exiting.
    pub const EXIT: u8 = 11;
    /// A [`PeerRecord`](super::PeerRecord): the thread leaves the CPU although it could run on.
    pub const PREEMPTED: u8 = 12;
    /// A [`PeerRecord`](super::PeerRecord) of the thread that is woken.
    pub const WAKE: u8 = 13;
    /// An [`InterruptRecord`](super::InterruptRecord).
    pub const INTERRUPT_BEGIN: u8 = 14;
    /// An [`InterruptRecord`](super::InterruptRecord).
    pub const INTERRUPT_END: u8 = 15;
    /// A [`CounterRecord`](super::CounterRecord).
    pub const COUNTERS: u8 = 16;
    /// A [`StackRecord`](crate::StackRecord), at a tick of the sampling clock.
    pub const SAMPLE: u8 = 17;
    /// A [`StackRecord`](crate::StackRecord) of a thread that is back from a long wait.
    pub const WAIT_STACK: u8 = 18;
    /// The same without a copy, of a thread that is off the CPU when the trace ends.
    pub const ONGOING_WAIT_STACK: u8 = 19;
    /// A [`StackRecord`](crate::StackRecord) of whoever ends the long wait of the header's thread.
    pub const WAKER_STACK: u8 = 20;
    /// A [`CpuHolderRecord`](super::CpuHolderRecord).
    pub const CPU_HOLDER: u8 = 21;
    /// A [`StackRecord`](crate::StackRecord) of a goroutine that was parked for long.
    pub const PARKED_STACK: u8 = 22;
    /// A [`StackRecord`](crate::StackRecord) of whoever readies such a goroutine.
    pub const READIER_STACK: u8 = 23;
    /// A [`TaskRecord`](super::TaskRecord): an untraced process has started a program, and may now be wanted.
    pub const CANDIDATE: u8 = 24;
    /// A bare [`Header`](super::Header): the thread has found the ring of its jump probes full.
    pub const JUMP_GAP: u8 = 25;
    /// A [`HeadRecord`](crate::HeadRecord).
    pub const SOCKET_READ: u8 = 26;
    /// A [`TransferRecord`](crate::TransferRecord).
    pub const SOCKET_WRITE: u8 = 27;
    /// A [`TransferRecord`](crate::TransferRecord): a TCP socket that the thread used last is closed or reset.
    pub const SOCKET_CLOSE: u8 = 28;
    /// A [`TransferRecord`](crate::TransferRecord): some of what the thread wrote is still in its socket.
    pub const SOCKET_UNSENT: u8 = 29;
    /// A [`TransferRecord`](crate::TransferRecord) whose `bytes` counts the attempts to connect that the socket's
    /// listener has dropped.
    pub const SOCKET_DROPS: u8 = 30;
    /// A [`TransferRecord`](crate::TransferRecord): a read whose result this kernel cannot show.
    pub const SOCKET_UNSEEN: u8 = 31;
    /// A [`WithheldRecord`](crate::WithheldRecord).
    pub const SOCKET_WITHHELD: u8 = 32;
    /// A [`TransferRecord`](crate::TransferRecord): bytes have long been waiting for a read.
    pub const SOCKET_UNREAD: u8 = 33;
    /// A [`FramesRecord`](crate::FramesRecord).
    pub const HEAP_FRAMES: u8 = 34;
}

/// Bits of [`Header::interrupt`].
pub mod interrupt {
    pub const SOFT: u8 = 1;
    pub const HARD: u8 = 2;
}

/// Values of [`InterruptRecord::source`].
pub mod source {
    pub const SOFT: u32 = 0;
    /// A driver's handler; the number is that of `/proc/interrupts`.
    pub const DEVICE: u32 = 1;
    /// One of the x86 interrupts that no driver handles; the number is its vector.
    pub const VECTOR: u32 = 2;
    /// A high-resolution timer, where the interrupt that runs it cannot be seen.
    pub const TIMER: u32 = 3;
}

/// Values of [`CounterRecord::moment`].
pub mod moment {
    pub const RUNNING: u64 = 0;
    /// What the CPU counts from here on is another thread's.
    pub const LEAVING: u64 = 1;
    /// What the CPU has counted up to here was another thread's.
    pub const ARRIVING: u64 = 2;
}

/// The most counters that a trace can read.
pub const MAX_COUNTERS: usize = 8;

/// All idle tasks have thread id 0, so each is told apart as this bit plus its CPU.
pub const IDLE_TID: u32 = 1 << 31;

/// Set in a system call's number when it comes from the 32-bit table.
pub const COMPAT_SYSCALL: u32 = 1 << 16;

/// The start of every record. Ids are those of datool's own pid namespace.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    pub time_ns: u64,
    pub tid: u32,
    pub pid: u32,
    /// How many records this thread has lost so far. A change marks a gap before this record.
    pub losses: u32,
    pub cpu: u16,
    pub kind: u8,
    pub interrupt: u8,
}

/// A probe or system-call tracepoint fired.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ProbeRecord {
    pub header: Header,
    pub stack_pointer: u64,
    /// The register that the probe's [`ProbeSpec`](crate::ProbeSpec) asks for.
    pub value: u64,
    pub id: u32,
    /// How many records all threads have lost so far, at a user probe. Goroutines and fibers
    /// change threads, so their own thread's count cannot vouch for them.
    pub all_losses: u32,
}

/// A probe fired in Go code. Its stack pointer is relative to the top of the goroutine's stack.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct GoProbeRecord {
    pub probe: ProbeRecord,
    pub goroutine: u64,
}

/// One thread's half of a context switch.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SwitchRecord {
    pub header: Header,
    pub other_tid: u32,
    /// The kernel's state bits of the thread that leaves.
    pub state: u16,
    pub padding: u16,
}

/// What another thread did to this one.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct PeerRecord {
    pub header: Header,
    pub other_tid: u32,
    /// The preempt flag of a switch.
    pub preempted: u32,
    pub other_comm: [u8; 16],
}

/// An interrupt begins or ends on top of the thread.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct InterruptRecord {
    pub header: Header,
    pub source: u32,
    pub number: u32,
}

/// The counters' running totals: a thread's own, or those of the CPU that it is on.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct CounterRecord {
    pub header: Header,
    pub moment: u64,
    /// A counter that could not be read has a negative error number.
    pub values: [u64; MAX_COUNTERS],
}

/// Who had the CPU for which the header's thread has waited long.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct CpuHolderRecord {
    pub header: Header,
    pub holder: crate::Identity,
}

/// A step in a thread's life.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct TaskRecord {
    pub header: Header,
    pub comm: [u8; 16],
    /// At a start, the process's value in the process table. At an exit, its status as `wait` has it. At a
    /// fork that is not followed, the child's pid.
    pub number: u64,
}

const _: () = {
    assert!(size_of::<Header>() == 24);
    assert!(size_of::<ProbeRecord>() == 24 + 24);
    assert!(size_of::<GoProbeRecord>() == 48 + 8);
    assert!(size_of::<SwitchRecord>() == 24 + 8);
    assert!(size_of::<TaskRecord>() == 24 + 24);
    assert!(size_of::<PeerRecord>() == 24 + 24);
    assert!(size_of::<InterruptRecord>() == 24 + 8);
    assert!(size_of::<CounterRecord>() == 24 + 8 + 8 * MAX_COUNTERS);
    assert!(size_of::<CpuHolderRecord>() == 24 + 24);
};
