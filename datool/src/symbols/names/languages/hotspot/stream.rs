//! Reads the numbers that HotSpot packs into one to five bytes each.

use crate::symbols::names::languages::memory::Memory;

pub(super) struct Stream<'a> {
    memory: &'a Memory,
    address: u64,
    /// From JDK 20 on, no number has a byte of zero, so each byte is one too high.
    excess: u64,
}

impl<'a> Stream<'a> {
    pub(super) fn new(address: u64, major: u64, memory: &'a Memory) -> Self {
        Self { memory, address, excess: u64::from(major >= 20) }
    }

    pub(super) fn byte(&mut self) -> Option<u64> {
        self.address += 1;
        self.memory.number(self.address - 1, 1)
    }

    pub(super) fn unsigned(&mut self) -> Option<u32> {
        /// A byte from this one on says that another follows, which is worth 64 times as much.
        const FIRST_HIGH_BYTE: u64 = 192;
        let mut number = 0;
        for index in 0..5 {
            let byte = self.byte()?;
            number += byte.checked_sub(self.excess)? << (6 * index);
            if byte < FIRST_HIGH_BYTE {
                break;
            }
        }
        u32::try_from(number).ok()
    }

    /// Its sign is in the lowest bit.
    pub(super) fn signed(&mut self) -> Option<i64> {
        let number = i64::from(self.unsigned()?);
        Some((number >> 1) ^ -(number & 1))
    }
}
