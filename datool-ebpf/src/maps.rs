//! The maps and the read-only settings.

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE,
    btf_maps::{ArrayOfMaps, RingBuf},
    macros::{btf_map, map},
    maps::{Array, HashMap, PerCpuArray},
};
use datool_common::{
    MAX_LOSING_THREADS, MAX_PROBES, MAX_READ_LISTS, MAX_RINGS, PIDS_PER_ROW, PROCESS_ROWS,
    ProbeSpec, ReadList, Settings, counter,
    jumps::{MAX_PATCHED_FILES, PatchedRow, RunningRow},
};

/// Only a template: user space creates the real rings, in the size that it wants.
pub type Ring = RingBuf<(), { 1 << 16 }>;

#[btf_map]
pub static RINGS: ArrayOfMaps<Ring, { MAX_RINGS as usize }> = ArrayOfMaps::new();

/// Non-zero while records are wanted. It opens once everything is attached.
#[map]
pub static GATE: Array<u32> = Array::with_max_entries(1, 0);

/// How many pid namespaces lie above datool's.
#[map]
pub static NAMESPACE_LEVEL: Array<u32> = Array::with_max_entries(1, 0);

/// One byte for each pid: cheaper than a hash look-up for the processes that are not traced.
#[map]
pub static PROCESSES: Array<[u8; PIDS_PER_ROW]> =
    Array::with_max_entries(PROCESS_ROWS, BPF_F_MMAPABLE);

/// For each traced pid, a number that says which of several targets it belongs to. A child gets its parent's. User
/// space sets its size.
#[map]
pub static OWNERS: Array<[u16; PIDS_PER_ROW]> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Who is on each CPU. User space sets its size.
#[map]
pub static RUNNING: Array<RunningRow> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Where the jumps are.
#[map]
pub static PATCHED: Array<PatchedRow> = Array::with_max_entries(MAX_PATCHED_FILES, 0);

#[map]
pub static PROBES: Array<ProbeSpec> = Array::with_max_entries(MAX_PROBES, 0);

#[map]
pub static READS: Array<ReadList> = Array::with_max_entries(MAX_READ_LISTS, 0);

#[map]
pub static COUNTERS: Array<u64> = Array::with_max_entries(counter::COUNT, 0);

/// Records lost so far, by `pid << 32 | tid`.
#[map]
pub static LOSSES: HashMap<u64, u64> = HashMap::with_max_entries(MAX_LOSING_THREADS, 0);

/// What one kind of interrupt, soft or hard, is doing on a CPU. All zeros is nothing.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Interrupt {
    /// Its bit in a record's header, while it runs.
    pub bit: u8,
    pub receives_packets: u8,
    pub runs_timer: u8,
    pub has_ended_disk_request: u8,
}

/// The soft one, then the hard one.
#[map]
pub static IN_INTERRUPT: PerCpuArray<[Interrupt; 2]> = PerCpuArray::with_max_entries(1, 0);

// SAFETY: `Settings` holds only integers. The loader overwrites it before any program runs.
#[unsafe(no_mangle)]
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// A setting of the type `u32`. It is one instruction, into which the loader writes the value.
macro_rules! setting {
    ($($field:ident).+) => {{
        const OFFSET: usize = core::mem::offset_of!(datool_common::Settings, $($field).+);
        // This does not compile for a field of another type.
        const _: fn(&datool_common::Settings) -> u32 = |settings| settings.$($field).+;
        $crate::maps::patched::<{ datool_common::SETTING_PLACEHOLDER + OFFSET as i32 }>()
    }};
}
pub(crate) use setting;

#[inline(always)]
pub fn patched<const PLACEHOLDER: i32>() -> u32 {
    let value: u64;
    // SAFETY: it only sets a register, and the loader leaves the upper half of that zero.
    unsafe {
        core::arch::asm!("{} = {}", out(reg) value, const PLACEHOLDER, options(pure, nomem, nostack));
        core::hint::assert_unchecked(value <= u32::MAX.into());
    }
    value as u32
}

/// Reads any other setting from memory, in a way that keeps the compiler from folding in the zeros above.
macro_rules! stored_setting {
    ($($place:tt)+) => {
        $crate::maps::read_setting(&$crate::maps::SETTINGS.$($place)+)
    };
}
pub(crate) use stored_setting;

#[inline(always)]
pub fn read_setting<T: Copy>(field: &T) -> T {
    // SAFETY: the pointer comes from a reference.
    unsafe { core::ptr::read_volatile(field) }
}
