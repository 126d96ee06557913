//! The layouts on which datool and its code in the target agree: the area, a ring's slots, and the
//! stack frame that a stub makes for the recorder.
//!
//! Both processes map the area in the same way, so the recorder finds all of it at fixed distances from
//! its own code.
//!
//! | Part | The target may | Holds |
//! |---|---|---|
//! | code | run it | the recorder; further on in the same file, the stubs |
//! | control | read it | the gate, the rings' sizes, and the probes that are switched off |
//! | running | read it | the eBPF map that says which thread is on each CPU |
//! | shared | write it | the rings, and the counts of losses |

use datool_common::jumps::{ID_BITS, RunningRow};

pub(super) const PAGE_BYTES: u64 = 4096;

/// Offsets from the start of the area.
pub(super) mod at {
    use datool_common::{
        MAX_PROBES, MAX_RINGS,
        jumps::{ID_BITS, MAX_CPUS, TRAPS_ONLY_ROW},
    };

    use super::{HEAD_BYTES, PAGE_BYTES, ROW_BYTES};

    pub(in super::super) const EMPTY_FUNCTION: u64 = PAGE_BYTES / 2;

    pub(in super::super) const CONTROL: u64 = PAGE_BYTES;
    /// The word of a robust mutex that holds its owner's id. The kernel clears that if the owner dies.
    #[cfg(target_arch = "x86_64")]
    pub(in super::super) const GATE: u64 = CONTROL + if cfg!(target_env = "musl") { 4 } else { 0 };
    pub(in super::super) const RING_MASK: u64 = CONTROL + 64;
    pub(in super::super) const RING_SLOTS: u64 = CONTROL + 68;
    pub(in super::super) const FIRST_COOKIE: u64 = CONTROL + 72;
    /// A byte for each probe.
    pub(in super::super) const SWITCHED_OFF: u64 = CONTROL + PAGE_BYTES;

    pub(in super::super) const RUNNING: u64 = SWITCHED_OFF + MAX_PROBES as u64;
    pub(in super::super) const TRAPS_ONLY: u64 = RUNNING + TRAPS_ONLY_ROW as u64 * ROW_BYTES;

    pub(in super::super) const SHARED: u64 = RUNNING + MAX_CPUS as u64 * ROW_BYTES + PAGE_BYTES;
    pub(in super::super) const LOST: u64 = SHARED;
    /// Each ring's head, and in the next cache line its tail.
    pub(in super::super) const HEADS: u64 = SHARED + PAGE_BYTES;
    /// A CPU's number for each of 4096 hashes of the stack pointer.
    pub(in super::super) const LAST_CPUS: u64 = HEADS + MAX_RINGS as u64 * HEAD_BYTES;
    /// For each thread id, the losses that no record has reported yet. Few of its pages ever exist.
    pub(in super::super) const UNREPORTED: u64 = LAST_CPUS + 4 * 4096;
    pub(in super::super) const SLOTS: u64 = UNREPORTED + (4 << ID_BITS);
}

/// The size of one CPU's row at [`at::RUNNING`].
const ROW_BYTES: u64 = size_of::<RunningRow>() as u64;
/// The size of one ring's head and tail at [`at::HEADS`].
pub(super) const HEAD_BYTES: u64 = 128;
pub(super) const SLOT_BYTES: u64 = 40;

/// A slot's first word has the probe in these low bits, then the thread's id, then its process's.
pub(super) const PROBE_BITS: u32 = 64 - 2 * ID_BITS;

/// The first word of a slot without a hit. `rings` says how a slot passes through these states.
pub(super) mod state {
    pub(in super::super) const FREE: u64 = 0;
    pub(in super::super) const CANCELLED: u64 = 1;
    pub(in super::super) const RELEASED: u64 = 2;
}

/// A stub lowers the stack pointer by this much: past the red zone, and then for the recorder's needs.
pub(super) const FRAME_BYTES: u32 = 128 + 96;
/// Where a stub leaves the value to record, from its lowered stack pointer.
pub(super) const VALUE_AT: u8 = 0;
/// Where a stub leaves the probe's number, from its lowered stack pointer.
pub(super) const PROBE_AT: u8 = 8;
