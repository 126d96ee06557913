//! Stamps records and submits them, or charges their loss to the thread.

use core::{
    intrinsics::{AtomicOrdering, atomic_xadd},
    mem::MaybeUninit,
};

use aya_ebpf::{
    bindings::{BPF_NOEXIST, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns, generated::bpf_ringbuf_query},
};
use datool_common::{Header, IDLE_TID, counter};

use crate::{
    maps::{COUNTERS, GATE, LOSSES, RINGS, Ring, setting},
    task::Ids,
};

/// Only the few records that land just past the mark wake the collector: a wake-up for each
/// record would cost more than the probe.
const WAKE_WINDOW_BYTES: u64 = 144;

/// Submits the record that `build` makes from the header, on the thread's own ring.
#[inline(always)]
pub fn submit<R: 'static>(ids: Ids, kind: u8, build: impl FnOnce(Header) -> R) -> Option<()> {
    submit_in_place(ids, kind, |header, slot| {
        slot.write(build(header));
    })
}

/// For records that are too large for the stack: `fill` writes into the slot.
#[inline(always)]
pub fn submit_in_place<R: 'static>(
    ids: Ids,
    kind: u8,
    fill: impl FnOnce(Header, &mut MaybeUninit<R>),
) -> Option<()> {
    submit_bytes(
        ids,
        kind,
        size_of::<R>(),
        #[inline(always)]
        // SAFETY: the slot has that size, is aligned for any record, and is ours alone.
        |header, slot| fill(header, unsafe { &mut *slot.cast() }),
    )
}

/// The same for a slot whose size the verifier knows, although the compiler may not.
#[inline(always)]
pub fn submit_bytes(
    ids: Ids,
    kind: u8,
    bytes: usize,
    fill: impl FnOnce(Header, *mut u8),
) -> Option<()> {
    submit_stamped(ids, kind, bytes, 0, fill)
}

/// For the second record of one moment, which spares a reading of the clock. `time_ns` is the first one's stamp, or
/// zero if there was none.
#[inline(always)]
pub fn submit_at<R: 'static>(
    ids: Ids,
    kind: u8,
    time_ns: u64,
    build: impl FnOnce(Header) -> R,
) -> Option<()> {
    submit_stamped(
        ids,
        kind,
        size_of::<R>(),
        time_ns,
        #[inline(always)]
        // SAFETY: the slot has that size, is aligned for any record, and is ours alone.
        |header, slot| unsafe { slot.cast::<R>().write(build(header)) },
    )
}

#[inline(always)]
fn submit_stamped(
    mut ids: Ids,
    kind: u8,
    bytes: usize,
    known_time_ns: u64,
    fill: impl FnOnce(Header, *mut u8),
) -> Option<()> {
    if *GATE.get(0)? == 0 {
        return None;
    }
    // SAFETY: the helper has no preconditions.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    if ids.tid == 0 {
        ids.tid = IDLE_TID | cpu;
    }
    let thread = u64::from(ids.pid) << 32 | u64::from(ids.tid);
    let ring = RINGS.get(ids.tid & setting!(ring_mask))?;
    let Some(mut slot) = ring.reserve_bytes(bytes, 0) else {
        return count_loss(thread, kind);
    };
    // Stamped after the reservation: a reserved slot holds back the records behind it, so the
    // collector can still put those of a preempting probe in front.
    // SAFETY: the helper has no preconditions.
    let time_ns = if known_time_ns != 0 { known_time_ns } else { unsafe { bpf_ktime_get_ns() } };
    let losses = losses_so_far(thread).unwrap_or(0);
    let Ids { pid, tid } = ids;
    fill(
        Header { time_ns, tid, pid, losses, cpu: cpu as u16, kind, interrupt: 0 },
        slot.as_mut_ptr(),
    );
    let is_urgent = matches!(
        kind,
        datool_common::kind::START | datool_common::kind::EXEC | datool_common::kind::CANDIDATE
    ) && setting!(hurries_new_processes) != 0
        && pid == tid;
    slot.submit(
        if is_urgent { BPF_RB_FORCE_WAKEUP } else { wake_flag(ring, kind, bytes as u64) }.into(),
    );
    Some(())
}

#[inline(always)]
fn fill_bytes(ring: &Ring) -> u64 {
    let map = core::ptr::from_ref(ring).cast_mut().cast();
    // SAFETY: `ring` came from a look-up in the map of rings, so it is a map pointer.
    unsafe { bpf_ringbuf_query(map, BPF_RB_AVAIL_DATA.into()) }
}

/// Whether the thread's ring would be half full at most. The other half is kept for small records.
#[inline(always)]
pub fn has_room_for(ids: Ids, bytes: u64) -> bool {
    let Some(ring) = RINGS.get(ids.tid & setting!(ring_mask)) else { return false };
    fill_bytes(ring).wrapping_add(bytes) <= 2 * u64::from(setting!(wake_mark_bytes))
}

#[inline(always)]
fn wake_flag(ring: &Ring, kind: u8, record_bytes: u64) -> u32 {
    use datool_common::kind::{PREEMPTED, SWITCH_OUT, WAKE};
    // A switch-in follows these on the same ring, and the window has room for them all.
    if matches!(kind, SWITCH_OUT | PREEMPTED | WAKE) {
        return BPF_RB_NO_WAKEUP;
    }
    let past_mark_bytes = fill_bytes(ring).wrapping_sub(setting!(wake_mark_bytes).into());
    if past_mark_bytes < WAKE_WINDOW_BYTES + record_bytes {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    }
}

#[inline(always)]
pub fn all_losses() -> u32 {
    COUNTERS.get(counter::LOST).map_or(0, |lost| *lost as u32)
}

/// A loss without an owner may have been anyone's, so it marks a gap in every thread.
#[inline(always)]
fn losses_so_far(thread: u64) -> Option<u32> {
    if *COUNTERS.get(counter::LOST)? == 0 {
        return None;
    }
    // SAFETY: entries are never removed or replaced, so the reference stays valid.
    let own = unsafe { LOSSES.get(thread) }.copied().unwrap_or(0);
    Some(own.wrapping_add(*COUNTERS.get(counter::LOST_UNOWNED)?) as u32)
}

#[inline(always)]
fn count_loss(thread: u64, kind: u8) -> Option<()> {
    use datool_common::kind::{
        GO_PROBE, INTERRUPT_BEGIN, INTERRUPT_END, PROBE, SYSCALL_ENTER, SYSCALL_EXIT,
    };
    increment(COUNTERS.get_ptr_mut(counter::LOST)?);
    if matches!(
        kind,
        PROBE | GO_PROBE | SYSCALL_ENTER | SYSCALL_EXIT | INTERRUPT_BEGIN | INTERRUPT_END
    ) {
        increment(COUNTERS.get_ptr_mut(counter::LOST_CALLS)?);
    }
    if let Some(own) = LOSSES.get_ptr_mut(thread) {
        increment(own);
    } else if LOSSES.insert(thread, 1, BPF_NOEXIST.into()).is_err() {
        increment(COUNTERS.get_ptr_mut(counter::LOST_UNOWNED)?);
    }
    None
}

/// The result must stay unused: a fetching add needs Linux 5.12.
#[inline(always)]
pub fn increment(counter: *mut u64) {
    // SAFETY: callers pass the result of a map look-up, which is valid and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, 1) };
}

/// The same for a count that may wrap around.
#[inline(always)]
pub fn add(count: &mut u32, change: u32) {
    // SAFETY: the pointer comes from a reference.
    unsafe { atomic_xadd::<u32, u32, { AtomicOrdering::Relaxed }>(count, change) };
}
