//! The memory that datool shares with the target. This file creates and maps it; `layout` says what
//! lies where.
//!
//! The target is not trusted, so nothing that it can write is used as an address or a length.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd as _, AsRawFd as _, BorrowedFd, OwnedFd, RawFd},
        unix::fs::{FileExt as _, PermissionsExt as _},
    },
    sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed},
};

use datool_common::MAX_RINGS;
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_POPULATE, MAP_PRIVATE, MAP_SHARED};
use nix::{
    fcntl::{FcntlArg, SealFlag, fcntl},
    sys::memfd::{MFdFlags, memfd_create},
};

use super::{
    layout::{PAGE_BYTES, SLOT_BYTES, at},
    recorder, stubs,
};
use crate::{capture::host, session::Buffers, symbols::JUMP_CODE_NAME};

/// The arguments of `mmap`, in order.
pub(super) type MapRequest = [u64; 6];

pub(super) struct Area {
    /// The area's address in datool.
    start: u64,
    /// The number of rings, a power of two.
    pub(super) rings: u32,
    /// The size of each ring, a power of two.
    pub(super) slots_per_ring: u32,
    /// The code and the control.
    code: File,
    read_only_code: File,
    running: OwnedFd,
    shared: File,
}

impl Area {
    pub(super) fn create(buffers: Buffers, running: OwnedFd) -> io::Result<Self> {
        /// No wake-up tells the collector to hurry, so a ring must outlast its being kept from the CPU.
        const USUAL_SLOTS: u32 = 1 << 20;
        const ALL_SLOTS: u32 = 4 * USUAL_SLOTS;
        // A CPU always writes to the same ring, so more rings than CPUs would only waste the memory.
        let wanted = buffers.count.unwrap_or(host::cpu_count()).next_power_of_two().min(MAX_RINGS);
        let rings = wanted.min(host::cpu_count().next_power_of_two()).min(16);
        let slots_per_ring = match buffers.bytes_each {
            Some(bytes) => {
                let slots = u64::from(bytes) * u64::from(wanted / rings) / SLOT_BYTES;
                1 << slots.ilog2().min(25)
            }
            None => USUAL_SLOTS.min(ALL_SLOTS / rings),
        };
        let file = |name| memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING);
        let code = File::from(file(JUMP_CODE_NAME)?);
        let shared = File::from(file("datool-rings")?);
        let read_only_code = File::open(format!("/proc/self/fd/{}", code.as_raw_fd()))?;
        code.set_permissions(std::fs::Permissions::from_mode(0o400))?;
        code.set_len(at::RUNNING)?;
        code.write_all_at(recorder::code(), 0)?;
        code.write_all_at(&stubs::empty_function(at::EMPTY_FUNCTION, 0), at::EMPTY_FUNCTION)?;

        let mut area =
            Self { start: 0, rings, slots_per_ring, code, read_only_code, running, shared };
        area.shared.set_len(area.bytes() - at::SHARED)?;
        // A file that shrinks would end datool with SIGBUS.
        fcntl(
            &area.shared,
            FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL),
        )?;
        let own = [area.code.as_raw_fd(), area.running.as_raw_fd(), area.shared.as_raw_fd()];
        area.start = area.map(own, libc::PROT_READ | libc::PROT_WRITE, map_here)?;
        area.number(at::RING_MASK).store(rings - 1, Relaxed);
        area.number(at::RING_SLOTS).store(slots_per_ring, Relaxed);
        area.create_gate();
        Ok(area)
    }

    pub(super) fn bytes(&self) -> u64 {
        let slots = u64::from(self.rings) * u64::from(self.slots_per_ring);
        (at::SLOTS + slots * SLOT_BYTES).next_multiple_of(PAGE_BYTES)
    }

    /// What the target needs for [`Self::map`].
    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        [self.read_only_code.as_fd(), self.running.as_fd(), self.shared.as_fd()]
    }

    /// The file with the rings, whose pages stay for as long as the target has it mapped.
    pub(super) fn ring_file(&self) -> BorrowedFd<'_> {
        self.shared.as_fd()
    }

    /// Maps the area through `mmap` into a process that has these descriptors, and returns its address.
    pub(super) fn map(
        &self,
        [code, running, shared]: [RawFd; 3],
        control_protection: i32,
        mut mmap: impl FnMut(MapRequest) -> io::Result<u64>,
    ) -> io::Result<u64> {
        let [read, write, run] = [libc::PROT_READ, libc::PROT_WRITE, libc::PROT_EXEC];
        let start = mmap([0, self.bytes(), 0, (MAP_PRIVATE | MAP_ANONYMOUS) as u64, u64::MAX, 0])?;
        let parts = [
            // The kernel plants breakpoints only in private mappings.
            (0..at::CONTROL, read | run, MAP_PRIVATE, code, 0),
            (at::CONTROL..at::RUNNING, control_protection, MAP_SHARED, code, at::CONTROL),
            (at::RUNNING..at::SHARED, read, MAP_SHARED, running, 0),
            (at::SHARED..at::SLOTS, read | write, MAP_SHARED, shared, 0),
            // A page fault would count as the time of whichever call met it.
            (
                at::SLOTS..self.bytes(),
                read | write,
                MAP_SHARED | MAP_POPULATE,
                shared,
                at::SLOTS - at::SHARED,
            ),
        ];
        for (part, protection, flags, file, offset) in parts {
            let [protection, flags, file] =
                [protection, flags | MAP_FIXED, file].map(|argument| argument as u64);
            mmap([start + part.start, part.end - part.start, protection, flags, file, offset])?;
        }
        Ok(start)
    }

    /// Makes room for stubs in the code's file, and returns its offset.
    pub(super) fn grow_code(&self, bytes: u64) -> io::Result<u64> {
        let end = self.code.metadata()?.len();
        self.code.set_len(end + bytes)?;
        Ok(end)
    }

    pub(super) fn write_code(&self, code: &[u8], offset: u64) -> io::Result<()> {
        self.code.write_all_at(code, offset)
    }

    /// The file and the offset of the recorder's breakpoint.
    pub(super) fn breakpoint(&self) -> (BorrowedFd<'_>, u64) {
        (self.code.as_fd(), recorder::breakpoint_offset())
    }

    pub(super) fn empty_function(&self) -> usize {
        (self.start + at::EMPTY_FUNCTION) as usize
    }

    #[inline]
    fn atomic<T>(&self, offset: u64) -> &T {
        assert!(offset + size_of::<T>() as u64 <= self.bytes());
        // SAFETY: the mapping lives as long as `self`, and holds this offset. The callers below ask for
        // atomics, which any bytes are valid for, at offsets that are aligned for them.
        unsafe { &*((self.start + offset) as *const T) }
    }

    #[inline]
    pub(super) fn word(&self, offset: u64) -> &AtomicU64 {
        self.atomic(offset)
    }

    fn number(&self, offset: u64) -> &AtomicU32 {
        self.atomic(offset)
    }

    pub(super) fn slots(&self, ring: u32) -> &[[AtomicU64; 5]] {
        let count = self.slots_per_ring as usize;
        let first = self.word(at::SLOTS + u64::from(ring) * count as u64 * SLOT_BYTES);
        // SAFETY: the area holds whole rings, and `word` has checked that this one starts in it.
        unsafe { std::slice::from_raw_parts(first.as_ptr().cast(), count) }
    }

    pub(super) fn set_first_cookie(&self, cookie: u32) {
        self.number(at::FIRST_COOKIE).store(cookie, Relaxed);
    }

    pub(super) fn switch_off(&self, probe: u32) {
        self.atomic::<AtomicU8>(at::SWITCHED_OFF + u64::from(probe)).store(1, Relaxed);
    }

    pub(super) fn lost(&self) -> u64 {
        // Far above any true count, and safe to add to.
        self.word(at::LOST).load(Relaxed).min(1 << 56)
    }

    pub(super) fn has_only_traps(&self) -> bool {
        self.word(at::TRAPS_ONLY).load(Relaxed) != 0
    }

    fn mutex(&self) -> *mut libc::pthread_mutex_t {
        (self.start + at::CONTROL) as *mut _
    }

    fn create_gate(&self) {
        let mut attributes = std::mem::MaybeUninit::uninit();
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the attributes are initialised first, and the mutex's memory is mapped and unused.
        unsafe {
            libc::pthread_mutexattr_init(attributes);
            libc::pthread_mutexattr_setpshared(attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(self.mutex(), attributes);
        }
    }

    pub(super) fn set_gate(&self, is_open: bool) {
        let change = if is_open { libc::pthread_mutex_trylock } else { libc::pthread_mutex_unlock };
        // SAFETY: the mutex is initialised, and only datool can write to it. A robust one refuses to be
        // unlocked by any thread but its owner.
        unsafe { change(self.mutex()) };
    }
}

impl Drop for Area {
    /// The mapping stays, in case another thread holds the gate.
    fn drop(&mut self) {
        if self.start != 0 {
            self.set_gate(false);
        }
    }
}

fn map_here([address, bytes, protection, flags, file, offset]: MapRequest) -> io::Result<u64> {
    // SAFETY: `Area::map` asks for a new place, and then for fixed ones only inside that.
    let mapped = unsafe {
        libc::mmap(address as _, bytes as _, protection as _, flags as _, file as _, offset as _)
    };
    if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(mapped as u64) }
}
