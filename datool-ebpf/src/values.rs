//! Follows a list of reads, and submits what it finds with the record of the hit.

use aya_ebpf::helpers::generated::{
    bpf_copy_from_user, bpf_probe_read_kernel, bpf_probe_read_kernel_str, bpf_probe_read_user,
    bpf_probe_read_user_str,
};
use datool_common::{
    GoProbeRecord, Header, MAX_LOADS, MAX_NUMBERS, MAX_TEXT_BYTES, MAX_TEXTS, NO_REGISTER, Read,
    ReadList, TEXT_SLOT_BYTES, ValueRecord,
};

use crate::{
    maps::{READS, setting},
    ring,
    task::{self, Ids},
};

/// Which memory a program reads.
pub mod memory {
    /// The pages that the process has in place.
    pub const RESIDENT: u8 = 0;
    /// Also those that it has not touched yet. The program must be one that may sleep (Linux 6.0).
    pub const PAGED: u8 = 1;
    /// The kernel's, and resident pages for an address of the process.
    pub const KERNEL: u8 = 2;
}

#[inline(always)]
pub fn are_wanted() -> bool {
    setting!(reads_values) != 0
}

/// `None` for row 0.
#[inline(always)]
pub fn list(row: u32) -> Option<&'static ReadList> {
    if are_wanted() && row != 0 { READS.get(row) } else { None }
}

/// `registers` is the address at which the kernel has saved them.
#[inline(always)]
pub fn submit<const MEMORY: u8>(
    ids: Ids,
    kind: u8,
    list: &ReadList,
    registers: u64,
    build: impl FnOnce(Header) -> GoProbeRecord,
) -> Option<()> {
    let texts = count_up_to(list.texts.into());
    ring::submit_bytes(
        ids,
        kind,
        size_of::<ValueRecord>() + texts * TEXT_SLOT_BYTES,
        #[inline(always)]
        |header, slot| {
            // SAFETY: the slot has at least that size, and any bytes are a valid record.
            let record = unsafe { &mut *slot.cast::<ValueRecord>() };
            record.hit = build(header);
            for index in 0..MAX_NUMBERS {
                if index >= usize::from(crate::maps::read_setting(&list.numbers)) {
                    break;
                }
                let number = &mut record.numbers[index];
                record.has_failed[index] = follow::<MEMORY>(&list.reads[index], registers, number);
            }
            for index in 0..texts.min(MAX_TEXTS) {
                let to = slot.wrapping_add(size_of::<ValueRecord>() + index * TEXT_SLOT_BYTES);
                let (from, length) = (record.numbers[2 * index], record.numbers[2 * index + 1]);
                record.text_bytes[index] = match list.is_counted[index] {
                    0 => copy_terminated::<MEMORY>(to, from),
                    _ => copy_counted::<MEMORY>(to, from, length),
                } as i16;
            }
        },
    )
}

/// The verifier wants to know the size of every slot. On each way out of this loop it is a constant.
#[inline(always)]
fn count_up_to(texts: usize) -> usize {
    let mut count = 0_usize;
    let counter = &raw mut count;
    loop {
        // SAFETY: it points to the local above. Volatile, so that the loop stays a loop.
        let count = unsafe { counter.read_volatile() };
        if count >= MAX_TEXTS || count >= texts {
            return count;
        }
        // SAFETY: as above.
        unsafe { counter.write_volatile(count + 1) };
    }
}

/// Returns 1 if a load fails.
#[inline(always)]
fn follow<const MEMORY: u8>(read: &Read, registers: u64, number: &mut u64) -> u8 {
    *number = match read.register {
        NO_REGISTER => 0,
        index => task::field(registers, u32::from(index) * 8),
    };
    let index: u64 = task::field(registers, u32::from(read.index_register) * 8);
    *number = number.wrapping_add(index.wrapping_mul(read.scale));
    let mut earlier = 0_u64;
    for load in 0..MAX_LOADS {
        let bytes @ 1.. = u32::from(read.load_bytes[load]) else { break };
        let base = core::mem::take(number);
        let from = base.wrapping_add(read.offsets[load]);
        if copy::<MEMORY>(core::ptr::from_mut(number).cast(), (bytes - 1) % 8 + 1, from) < 0 {
            return 1;
        }
        // A product, since the verifier would follow both ways of a branch.
        *number = number.wrapping_add(earlier.wrapping_mul(read.is_distance[load].into()));
        earlier = base;
    }
    *number = number.wrapping_add(read.addend);
    0
}

#[inline(always)]
fn is_in_kernel<const MEMORY: u8>(address: u64) -> bool {
    MEMORY == memory::KERNEL && address.cast_signed() < 0
}

/// Callers have room for that many bytes. Negative on failure.
#[inline(always)]
fn copy<const MEMORY: u8>(to: *mut u8, bytes: u32, from: u64) -> i64 {
    let (to, address) = (to.cast(), from as *const _);
    // SAFETY: the verifier checks the room, and the helpers check the address and fail instead of faulting.
    unsafe {
        match MEMORY {
            memory::PAGED => bpf_copy_from_user(to, bytes, address),
            _ if is_in_kernel::<MEMORY>(from) => bpf_probe_read_kernel(to, bytes, address),
            _ => bpf_probe_read_user(to, bytes, address),
        }
    }
}

#[inline(always)]
fn copy_counted<const MEMORY: u8>(to: *mut u8, from: u64, length: u64) -> i64 {
    // Volatile, or the compiler drops the mask by which the verifier sees the bound.
    let bytes = crate::maps::read_setting(&length.min(MAX_TEXT_BYTES as u64)) as u32;
    let bytes = if bytes == MAX_TEXT_BYTES as u32 { bytes } else { bytes % MAX_TEXT_BYTES as u32 };
    if copy::<MEMORY>(to, bytes, from) < 0 { -1 } else { bytes.into() }
}

#[inline(always)]
fn copy_terminated<const MEMORY: u8>(to: *mut u8, from: u64) -> i64 {
    const LAST_IN_PAGE: u64 = 4095;
    let (bytes, address) = (TEXT_SLOT_BYTES as u32, from as *const _);
    // SAFETY: as in `copy`.
    let attempt = || unsafe {
        match is_in_kernel::<MEMORY>(from) {
            true => bpf_probe_read_kernel_str(to.cast(), bytes, address),
            false => bpf_probe_read_user_str(to.cast(), bytes, address),
        }
    };
    let mut copied = attempt();
    // No helper both sleeps and stops at a zero. So a page is brought in when the string proves to need it.
    for page in [from, (from | LAST_IN_PAGE).wrapping_add(1)] {
        if MEMORY != memory::PAGED || copied >= 0 || copy::<MEMORY>(to, 1, page) < 0 {
            break;
        }
        copied = attempt();
    }
    copied
}
