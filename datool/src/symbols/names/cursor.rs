//! Where the unwinding of a stack has got to, and the steps from there that need no table.

use crate::symbols::elf::{ReadWord, Registers};

pub(super) const IS_ARM: bool = cfg!(target_arch = "aarch64");
/// What a call pushes.
pub(super) const CALL_BYTES: u64 = if IS_ARM { 0 } else { 8 };
/// arm64 may sign a return address in the bits above these.
pub(super) const ADDRESS_BITS: u64 = if IS_ARM { (1 << 48) - 1 } else { u64::MAX };

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Whole,
    /// At an address that is in no known mapping.
    UnknownCode,
    Cut,
}

/// A frame that is yet to be listed.
pub(super) struct Cursor {
    pub(super) ip: u64,
    pub(super) registers: Registers,
    /// It was interrupted at `ip`, and did not make a call just before.
    pub(super) is_exact: bool,
}

impl Cursor {
    pub(super) fn address(&self) -> u64 {
        self.ip.wrapping_sub(u64::from(!self.is_exact))
    }

    pub(super) fn stack_pointer(&self) -> Option<u64> {
        self.registers.get(Registers::STACK_POINTER)
    }

    pub(super) fn caller(&self, ip: u64, stack_pointer: u64) -> Self {
        let mut registers = self.registers;
        registers.set(Registers::STACK_POINTER, Some(stack_pointer));
        Self { ip: ip & ADDRESS_BITS, registers, is_exact: false }
    }

    /// For a function that has no frame at the moment.
    pub(super) fn frameless_caller(&self, read: ReadWord<'_>) -> Option<Self> {
        let sp = self.stack_pointer()?;
        let ip = if IS_ARM { self.registers.get(gimli::AArch64::X30) } else { read(sp) };
        Some(self.caller(ip?, sp.wrapping_add(CALL_BYTES)))
    }

    pub(super) fn caller_by_frame_pointer(&self, read: ReadWord<'_>) -> Option<Self> {
        let frame = self.registers.get(Registers::FRAME_POINTER)?;
        let mut caller = self.caller(read(frame.checked_add(8)?)?, frame.checked_add(16)?);
        caller.registers.set(Registers::FRAME_POINTER, read(frame));
        (caller.stack_pointer() > self.stack_pointer()).then_some(caller)
    }

    /// For arm64's return from a signal handler, whose stack holds all the interrupted registers.
    pub(super) fn interrupted(&self, read: ReadWord<'_>) -> Option<Self> {
        const REGISTERS_AT: u64 = 312;
        let first = self.stack_pointer()?.checked_add(REGISTERS_AT)?;
        let word = |index: u64| read(first.checked_add(index * 8)?);
        Some(Self {
            ip: word(32)?,
            registers: Registers::new((0..32).map_while(word)),
            is_exact: true,
        })
    }
}
