//! Finds the piece of generated code that holds an address. HotSpot calls such a piece a blob.

use std::ops::Range;

use super::structs::Describes;
use crate::symbols::names::languages::memory::Memory;

/// A JVM has up to three, by the kinds of code.
const MAX_HEAPS: u64 = 8;

/// It is divided into segments. A map has a byte for each, which says how far to go back toward its block's start.
struct Heap {
    addresses: Range<u64>,
    map: u64,
    segment_shift: u64,
}

pub(super) struct CodeCache {
    heaps: Vec<Heap>,
    /// A block's header has the flag that it is in use. The blob follows the header.
    used_flag: u64,
    header_bytes: u64,
}

pub(super) struct Blob {
    pub(super) address: u64,
    /// The address of the flag that it is in use.
    pub(super) used_flag: u64,
}

impl CodeCache {
    pub(super) fn new(structs: &dyn Describes, memory: &Memory) -> Option<Self> {
        let list = memory.pointer(structs.address("CodeCache::_heaps")?)?;
        let count = memory.number(list + structs.offset("GrowableArrayBase::_len")?, 4)?;
        let pointers = memory.pointer(list + structs.offset("GrowableArray<int>::_data")?)?;
        let heap = |index: u64| {
            let heap = memory.pointer(pointers + 8 * index)?;
            let bound = |space: &str, end: &str| {
                memory.pointer(heap + structs.offset(space)? + structs.offset(end)?)
            };
            let shift = memory.number(heap + structs.offset("CodeHeap::_log2_segment_size")?, 4);
            Some(Heap {
                addresses: bound("CodeHeap::_memory", "VirtualSpace::_low_boundary")?
                    ..bound("CodeHeap::_memory", "VirtualSpace::_high_boundary")?,
                map: bound("CodeHeap::_segmap", "VirtualSpace::_low_boundary")?,
                segment_shift: shift.filter(|shift| *shift < 16)?,
            })
        };
        Some(Self {
            heaps: (0..count.min(MAX_HEAPS)).map(heap).collect::<Option<_>>()?,
            used_flag: structs.offset("HeapBlock::Header::_used")?,
            header_bytes: structs.offset("HeapBlock")?,
        })
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.addresses.contains(&address))
    }

    pub(super) fn blob_at(&self, address: u64, memory: &Memory) -> Option<Blob> {
        const FREE: u64 = 0xff;
        /// Each step goes back by up to 254 segments, and by fewer where blocks have been joined.
        const MAX_STEPS: usize = 4096;
        let heap = self.heaps.iter().find(|heap| heap.addresses.contains(&address))?;
        let mut segment = (address - heap.addresses.start) >> heap.segment_shift;
        for _ in 0..MAX_STEPS {
            let back = memory.number(heap.map + segment, 1).filter(|back| *back != FREE)?;
            if back == 0 {
                let block = heap.addresses.start + (segment << heap.segment_shift);
                let blob =
                    Blob { address: block + self.header_bytes, used_flag: block + self.used_flag };
                return (memory.number(blob.used_flag, 1)? == 1).then_some(blob);
            }
            segment = segment.checked_sub(back)?;
        }
        None
    }
}
