//! A stack as the kernel has copied it. Its bytes may be secrets, and go no further than `names`.

use datool_common::{FramesRecord, HeapFrame, ReplacedReturn, StackRecord};

use crate::symbols::elf::Registers;

/// Why a stack was taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Occasion {
    Sample,
    Wait,
    /// It has no copy, since the thread is not running.
    OngoingWait,
    WakeUp,
    /// These two are of goroutines, and are taken at a function's first or last instruction.
    Park,
    Readying,
}

/// The frames of Python or JavaScript that were read as the stack was taken.
#[derive(Default)]
pub(crate) struct HeapFrames {
    /// Leaf first.
    pub(super) frames: Vec<HeapFrame>,
    pub(super) is_collecting: bool,
}

impl HeapFrames {
    pub(crate) fn of(record: &FramesRecord) -> Self {
        let frames = record.frames.get(..record.count as usize).unwrap_or_default().into();
        Self { frames, is_collecting: record.is_collecting != 0 }
    }
}

pub(crate) struct RawStack {
    pub(crate) occasion: Occasion,
    pub(crate) record: Box<StackRecord>,
    /// From the record's `copy_start` on.
    pub(crate) copy: Vec<u8>,
    pub(crate) heap: HeapFrames,
}

/// Where things are in `pt_regs`, counted in words.
#[cfg(target_arch = "x86_64")]
mod layout {
    /// In the order of DWARF's numbers.
    pub(super) const DWARF_ORDER: [usize; 16] =
        [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
    pub(super) const IP: usize = 16;

    /// By its code segment.
    pub(super) fn is_32_bit(registers: &[u64]) -> bool {
        registers[17] as u16 == 0x23
    }
    pub(super) const SYSCALL: usize = 15;
    pub(super) const ARGUMENTS: [usize; 3] = [14, 13, 12];
}

#[cfg(target_arch = "aarch64")]
mod layout {
    pub(super) const DWARF_ORDER: std::ops::Range<usize> = 0..32;
    pub(super) const IP: usize = 32;

    /// By a bit of `pstate`.
    pub(super) fn is_32_bit(registers: &[u64]) -> bool {
        registers[33] & 0x10 != 0
    }
    pub(super) const SYSCALL: usize = 35;
    pub(super) const ARGUMENTS: [usize; 3] = [34, 1, 2];
}

fn filled(frames: &[u64], bytes: i32) -> &[u64] {
    frames.get(..bytes.max(0) as usize / 8).unwrap_or_default()
}

impl RawStack {
    /// How much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<StackRecord>() + self.copy.len() + size_of_val(&self.heap.frames[..])
    }

    pub(super) fn has_user_space(&self) -> bool {
        self.record.address_space != 0 && self.ip() != 0
    }

    pub(super) fn ip(&self) -> u64 {
        self.record.registers[layout::IP]
    }

    pub(super) fn registers(&self) -> Registers {
        Registers::new(layout::DWARF_ORDER.into_iter().map(|index| self.record.registers[index]))
    }

    /// The number and the first arguments of the system call that the thread is in.
    pub(super) fn syscall(&self) -> Option<(u32, [u64; 3])> {
        let number = u32::try_from(self.record.registers[layout::SYSCALL] as i32).ok()?;
        let arguments = layout::ARGUMENTS.map(|index| self.record.registers[index]);
        // 32-bit code has other numbers and other registers.
        (self.has_user_space() && !layout::is_32_bit(&self.record.registers))
            .then_some((number, arguments))
    }

    /// Leaf first.
    pub(super) fn kernel(&self) -> &[u64] {
        filled(&self.record.kernel, self.record.kernel_bytes)
    }

    /// Leaf first.
    pub(super) fn frame_pointer_chain(&self) -> &[u64] {
        filled(&self.record.chain, self.record.chain_bytes)
    }

    /// If the thread runs C for a goroutine: the return addresses on that one's stack, innermost first.
    pub(super) fn go_callers(&self) -> &[u64] {
        self.record.go_callers.get(..self.record.go_caller_count as usize).unwrap_or_default()
    }

    pub(super) fn replaced_returns(&self) -> &[ReplacedReturn] {
        self.record.replaced.get(..self.record.replaced_count as usize).unwrap_or_default()
    }

    pub(super) fn word_at(&self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.record.copy_start)?;
        Some(u64::from_le_bytes(*self.copy.get(offset as usize..)?.first_chunk()?))
    }
}
