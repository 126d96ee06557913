//! What user space puts into the maps and the read-only settings.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{MAX_COUNTERS, SocketOffsets, StackOffsets};

/// The most rings that a trace can use.
pub const MAX_RINGS: u32 = 64;

/// The large hash tables come in so many pieces. The kernel fills a new map without letting go of its CPU, and a
/// whole table would hold up the target for tens of milliseconds.
pub const PIECES: u32 = 8;

/// The piece that has the row for this address.
#[inline(always)]
pub const fn piece_of(address: u64) -> u32 {
    /// It spreads an address over the upper bits.
    const ODD_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
    (address.wrapping_mul(ODD_FACTOR) >> (64 - PIECES.ilog2())) as u32
}

/// The size of the probe table. A probe's row is its cookie modulo this.
pub const MAX_PROBES: u32 = 1 << 18;

/// The process table has one byte for each possible pid, in rows of this many.
pub const PIDS_PER_ROW: usize = 64;

/// Rows in the process table: enough for the kernel's highest `pid_max`, 2^22.
pub const PROCESS_ROWS: u32 = (1 << 22) / PIDS_PER_ROW as u32;

/// How many names of programs a trace can wait for.
pub const MAX_WANTED_NAMES: u32 = 64;

/// How many threads can have losses charged to them by name.
pub const MAX_LOSING_THREADS: u32 = 1 << 14;

/// System calls below this number can be excluded.
pub const EXCLUDABLE_SYSCALLS: usize = 512;

/// Values in the process table. The odd ones are those of traced processes.
pub mod process {
    /// Traced only when all processes are.
    pub const UNLISTED: u8 = 0;
    pub const TRACED: u8 = 1;
    /// A launched command: traced from its `exec` on.
    pub const AWAITING_EXEC: u8 = 2;
    /// datool itself, and its helpers.
    pub const NEVER: u8 = 4;
    /// Traced only because a target waits for it.
    pub const BYSTANDER: u8 = 3;
    /// A bystander whose new children are bystanders too, whatever the trace does with other children.
    pub const PARENT_OF_BYSTANDERS: u8 = 7;
}

/// Indexes into the `COUNTERS` array.
pub mod counter {
    /// Records that found their ring full.
    pub const LOST: u32 = 0;
    /// Those of them whose thread found no room in the `LOSSES` table.
    pub const LOST_UNOWNED: u32 = 1;
    /// Those of them that were entries or returns.
    pub const LOST_CALLS: u32 = 2;
    /// Parks of goroutines that found their table full.
    pub const UNTIMED_PARKS: u32 = 3;
    /// Stacks of goroutines that found their ring half full.
    pub const SKIPPED_PARKS: u32 = 4;
    pub const COUNT: u32 = 5;
}

/// Byte offsets of kernel fields, from the running kernel's BTF.
#[derive(Clone, Copy, Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct KernelOffsets {
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_state: u32,
    pub task_mm: u32,
    pub task_comm: u32,
    pub task_exit_code: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inum: u32,
    pub mm_exe_file: u32,
    pub file_inode: u32,
    pub inode_number: u32,
    /// On x86, the word that says which table a system call is from.
    pub task_status: u32,
}

/// Where a counter is read. All zeros is no counter.
#[derive(Clone, Copy, Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct CounterSource {
    /// Non-zero for a perf event on each CPU.
    pub is_of_cpu: u32,
    /// Otherwise the offsets of one or two fields of the task, which are added up.
    pub task_fields: [u32; 2],
}

/// The number of a helper that no kernel has. The loader puts a call of `bpf_rdonly_cast` in its place.
pub const CAST_PLACEHOLDER: i32 = 0x0da7_0001;
/// An instruction that puts this number plus an offset into a register asks for the setting at that offset.
pub const SETTING_PLACEHOLDER: i32 = 0x0da8_0000;

/// Fixed for a whole trace. The verifier sees these as constants and drops the unused branches.
#[derive(Clone, Copy, Immutable, IntoBytes)]
#[repr(C)]
pub struct Settings {
    /// Waits of this length get a stack; zero if none does.
    pub min_wait_ns: u64,
    pub offsets: KernelOffsets,
    pub stack_offsets: StackOffsets,
    pub socket_offsets: SocketOffsets,
    /// Whether the sockets have their programs.
    pub times_requests: u32,
    /// Whether any probe or system call has a list of reads.
    pub reads_values: u32,
    /// The inode of datool's pid namespace, or 0 for the initial one.
    pub pid_namespace: u32,
    pub all_processes: u32,
    pub follow_forks: u32,
    /// Whether `sched_switch` passes the state as its fourth argument (Linux 5.18).
    pub switch_has_state: u32,
    /// The number of rings, a power of two, minus one.
    pub ring_mask: u32,
    /// The fill at which a ring wakes the collector ahead of its timer.
    pub wake_mark_bytes: u32,
    /// Whether interrupts send records of their own.
    pub traces_interrupts: u32,
    /// Whether ticks of the clock send samples. They always read the counters.
    pub samples: u32,
    /// The clock runs a little fast. Of every 2^32 ticks, so many send no sample.
    pub surplus_ticks: u32,
    pub counter_count: u32,
    pub counters: [CounterSource; MAX_COUNTERS],
    /// Non-zero for each system call to leave out.
    pub excluded_syscalls: [u8; EXCLUDABLE_SYSCALLS],
    /// Each system call's row in the table of reads.
    pub syscall_reads: [u16; EXCLUDABLE_SYSCALLS],
    /// Whether a new process or program wakes the collector at once, to get probes of its own.
    pub hurries_new_processes: u32,
    /// Whether the target has jump probes.
    pub has_jumps: u32,
    /// Whether an untraced process is announced when it starts a program under one of the wanted names.
    pub awaits_names: u32,
    /// Whether it is announced whatever its name, since its cgroup may be wanted.
    pub awaits_cgroups: u32,
    /// Whether the processes have owners.
    pub has_owners: u32,
    /// Whether `follow_forks` holds for a bystander too.
    pub follows_bystanders: u32,
    /// Whether a local process gets a stack where its packet ends a wait.
    pub takes_senders: u32,
    pub padding: u32,
    /// The id of a kernel type that holds just one word, if the programs may read memory through a pointer of that
    /// type (Linux 6.2). If it is zero, each read takes a helper's call.
    pub word_type: u32,
    /// Whether the level can change.
    pub has_levels: u32,
    /// Whether the programs measure their own time.
    pub is_metered: u32,
    /// What the interrupt of a sampling clock costs, apart from its program.
    pub tick_ns: u32,
}

/// Values of [`ProbeSpec::value`].
pub mod value {
    /// The register that holds a function's result.
    pub const RESULT: u16 = 0;
    /// The condition flags, which decide a conditional jump.
    pub const FLAGS: u16 = 1;
    /// Plus a register's index in `pt_regs`: where a jump through it lands, relative to the jump.
    pub const JUMP_REGISTER: u16 = 2;
    /// None of these: it is the breakpoint in the recorder of the jump probes.
    pub const RECORDER_REQUEST: u16 = u16::MAX;
}

/// A row of the probe table, found by the probe's cookie. All zeros is an ordinary probe.
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct ProbeSpec {
    /// If non-zero, only processes that run the executable with this inode count.
    pub executable_inode: u64,
    /// If non-zero, only this process counts. The kernel's own filter lets other processes'
    /// returns through, which would double them when several targets share a file.
    pub pid: u32,
    pub value: u16,
    pub is_go: u8,
    pub parking: u8,
    /// Its row in the table of reads.
    pub reads: u32,
    pub padding: u32,
}
