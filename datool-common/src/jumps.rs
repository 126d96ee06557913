//! What the recorder of the jump probes, which runs inside the target, shares with the eBPF programs.

use zerocopy::{FromBytes, IntoBytes};

/// The `RUNNING` map has a row for each CPU that `rdtscp` can name, and [`TRAPS_ONLY_ROW`].
pub const MAX_CPUS: u32 = 4096;

/// Non-zero once some thread may not read the time-stamp counter, so that every hit must trap.
pub const TRAPS_ONLY_ROW: u32 = MAX_CPUS;

/// A row fills a cache line. Its first word has, from the lowest bit: the id of the thread that is on
/// the CPU, that of its process, and a count of the changes.
pub type RunningRow = [u64; 8];

/// The kernel gives no thread a longer id.
pub const ID_BITS: u32 = 22;

/// In place of the two ids: the thread must ask with [`request::IDENTIFY`].
pub const UNKNOWN_THREAD: u64 = 0;

/// In place of the two ids: a thread of a forked process that is not followed.
pub const UNTRACED_THREAD: u64 = 1;

/// The `PATCHED` map has a row for each file with jumps, up to this many.
pub const MAX_PATCHED_FILES: u32 = 256;

/// The pages from a file's first jump to its last, in the target. An unused row is all zeros.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct PatchedRow {
    pub start: u64,
    pub end: u64,
    /// A process that has discarded some of those pages or mapped over them, or zero.
    pub discarding_pid: u64,
}

/// What the recorder can want of its breakpoint. Any other value is the cookie of a hit to record.
pub mod request {
    /// To fill in the row of this CPU.
    pub const IDENTIFY: u32 = u32::MAX;
    /// To mark the start of a gap in the thread's events.
    pub const MARK_GAP: u32 = u32::MAX - 1;
}
