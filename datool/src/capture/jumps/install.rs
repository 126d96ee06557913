//! Writes the jumps into a command as it starts.
//!
//! At its `exec`, the command is made to map the area and the room for all stubs. The program is in
//! memory by then, and gets its jumps. Each library gets its own as soon as the dynamic linker has mapped
//! it, so before any constructor runs and before there is a second thread.

use std::{fs::File, io, os::fd::RawFd, os::unix::fs::FileExt as _};

use anyhow::{Result, anyhow};
use datool_common::process;
use libc::{MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ};

use super::{
    Jumps, OWN_PROBES,
    layout::{PAGE_BYTES, at},
    recorder,
    stubs::{Placement, Stubs},
    tracee::Tracee,
};
use crate::{
    capture::{kernel::programs::Programs, process::Launch},
    symbols::{JumpSet, StubPlace},
};

/// A file that is yet to get its jumps, and the room for its stubs.
struct Pending<'a> {
    set: &'a JumpSet,
    first_probe: u32,
    address: u64,
    /// In the file of the area's code.
    offset: u64,
}

struct Installer<'a> {
    jumps: &'a Jumps,
    tracee: Tracee<'a>,
    programs: &'a mut Programs,
    pid: u32,
    places: Vec<StubPlace>,
    /// For each set: `None` while it waits.
    outcomes: Vec<Option<io::Result<()>>>,
}

impl Jumps {
    /// Releases the command, and returns when it runs free. The result has a warning for each file that got
    /// no jumps.
    pub(in crate::capture) fn start(
        &self,
        launch: &mut Launch,
        programs: &mut Programs,
    ) -> Result<Vec<String>> {
        let pid = launch.pid();
        let tracee = Tracee::seize(launch).map_err(|error| {
            anyhow!(
                "cannot hold the command with ptrace to write its jumps: {error}\n\
                 help: leave out --user-probes jump, or run datool without a debugger or strace -f"
            )
        })?;
        let outcomes = self.sets.iter().map(|_| None).collect();
        let mut installer =
            Installer { jumps: self, tracee, programs, pid, places: Vec::new(), outcomes };
        let cause = match installer.run() {
            Ok(()) => "the command did not load it as it started".into(),
            Err(error) => error.to_string(),
        };
        let Installer { mut tracee, outcomes, .. } = installer;
        // A command that could not start has said why, and has made no calls.
        if tracee.launch().has_ended() {
            return Ok(Vec::new());
        }
        let warning = |(set, outcome): (&JumpSet, Option<io::Result<()>>)| {
            let cause = outcome.map_or(Some(cause.clone()), |it| Some(it.err()?.to_string()))?;
            Some(format!(
                "the calls in {} are missing, as it got no jumps: {cause}; leave out --user-probes jump",
                set.file.name
            ))
        };
        Ok(self.sets.iter().zip(outcomes).filter_map(warning).collect())
    }
}

impl<'a> Installer<'a> {
    fn run(&mut self) -> Result<()> {
        let descriptors = self.tracee.launch().release_with(self.jumps.area.descriptors());
        let memory = self.tracee.await_exec()?;
        let descriptors = descriptors?;
        // The system calls that we have it make are not its own.
        self.programs.set_process_state(self.pid, process::UNLISTED)?;
        let mapped = self.map(&memory, descriptors);
        let close =
            |it: RawFd| self.tracee.system_call(&memory, libc::SYS_close, &[it as u64]).map(drop);
        let closed = descriptors.into_iter().try_for_each(close);
        self.programs.set_process_state(self.pid, process::TRACED)?;
        closed?;
        let (area, pending) = mapped?;
        let patched = self.patch_all(&memory, area, &pending);
        let recorder = area..area + recorder::code().len() as u64;
        self.jumps.stub_map.set(recorder, std::mem::take(&mut self.places));
        Ok(patched?)
    }

    /// Returns the address of the area.
    fn map(&mut self, memory: &File, files: [RawFd; 3]) -> io::Result<(u64, Vec<Pending<'a>>)> {
        let Jumps { area, sets, .. } = self.jumps;
        let mut call =
            |number, arguments: &[u64]| self.tracee.system_call(memory, number, arguments);
        let start = area.map(files, PROT_READ, |request| call(libc::SYS_mmap, &request))?;
        let rings = [start + at::SHARED, area.bytes() - at::SHARED, libc::MADV_DONTDUMP as u64];
        call(libc::SYS_madvise, &rings)?;
        let (mut first_probe, mut pending) = (OWN_PROBES, Vec::new());
        for set in sets {
            let bytes = Stubs::of(set, 0, Placement::default()).code.len() as u64;
            let bytes = bytes.next_multiple_of(PAGE_BYTES);
            let offset = area.grow_code(bytes)?;
            let bias = set.bias_in(self.pid);
            let before_heap = match bias {
                Some(0) => place_before_heap(set, bytes, &mut call)?,
                _ => None,
            };
            let mut map_at = |address: u64, flags: i32| {
                let [protection, flags] =
                    [PROT_READ | PROT_EXEC, MAP_PRIVATE | flags].map(|it| it as u64);
                call(libc::SYS_mmap, &[address, bytes, protection, flags, files[0] as u64, offset])
            };
            let address = match (before_heap, bias) {
                (Some(address), _) => map_at(address, MAP_FIXED)?,
                (_, Some(bias)) => places_near(set, bias, bytes)
                    .find_map(|address| map_at(address, MAP_FIXED_NOREPLACE).ok())
                    .ok_or_else(too_far)?,
                // The kernel will put the libraries right beside this.
                _ => map_at(0, 0)?,
            };
            pending.push(Pending { set, first_probe, address, offset });
            first_probe += set.probes.len() as u32;
        }
        Ok((start, pending))
    }

    fn patch_all(&mut self, memory: &File, area: u64, pending: &[Pending<'_>]) -> io::Result<()> {
        loop {
            for (index, file) in pending.iter().enumerate() {
                if self.outcomes[index].is_none()
                    && let Some(bias) = file.set.bias_in(self.pid)
                {
                    let placement = Placement { stubs: file.address, recorder: area, bias };
                    self.outcomes[index] = Some(self.patch(memory, index, file, placement));
                }
            }
            if self.outcomes.iter().all(Option::is_some) || !self.load_next_file()? {
                return Ok(());
            }
        }
    }

    /// Lets the dynamic linker run until it closes a file. False if it has loaded all.
    fn load_next_file(&mut self) -> io::Result<bool> {
        // glibc's sets up the thread's storage when all libraries are mapped, and before their code runs.
        const ARCH_PRCTL: libc::c_long = 158;
        const ARCH_SET_FS: u64 = 0x1002;
        let is_loading = |number, argument| (number, argument) != (ARCH_PRCTL, ARCH_SET_FS);
        while let Some(number) = self.tracee.run_system_call(is_loading)? {
            if number == libc::SYS_close {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Writes one file's stubs and jumps. `index` is its place among the sets, and so its row in the
    /// kernel's table of patched code.
    fn patch(
        &mut self,
        memory: &File,
        index: usize,
        file: &Pending<'_>,
        placement: Placement,
    ) -> io::Result<()> {
        let stubs = Stubs::of(file.set, file.first_probe, placement);
        if !stubs.is_in_reach {
            return Err(too_far());
        }
        for moved in file.set.detours.iter().flat_map(|detour| &detour.0) {
            let mut found = vec![0; moved.bytes.len()];
            memory.read_exact_at(&mut found, moved.address.wrapping_add(placement.bias))?;
            if found != moved.bytes {
                return Err(io::Error::other(
                    "its code has changed, or has another tracer's breakpoints",
                ));
            }
        }
        self.jumps.area.write_code(&stubs.code, file.offset)?;
        self.places.extend(stubs.places);
        let pages = stubs.jumps.iter().map(|(address, _)| address / PAGE_BYTES * PAGE_BYTES);
        if let (Some(first), Some(last)) = (pages.clone().min(), pages.max()) {
            let addresses = first..last + PAGE_BYTES;
            self.programs.watch_patched_code(index, addresses).map_err(io::Error::other)?;
        }
        stubs.jumps.iter().try_for_each(|(address, jump)| memory.write_all_at(jump, *address))
    }
}

fn too_far() -> io::Error {
    io::Error::other("there is no free memory within reach of its code")
}

/// A program at a fixed address may count on all other low memory being free, and map over it, as emulators
/// do. It cannot do that between its data and its heap. `None` if that is out of reach.
fn place_before_heap(
    set: &JumpSet,
    bytes: u64,
    call: &mut impl FnMut(libc::c_long, &[u64]) -> io::Result<u64>,
) -> io::Result<Option<u64>> {
    const REACH_BYTES: u64 = 1 << 30;
    let after_data = set.end_address().next_multiple_of(PAGE_BYTES);
    if after_data.saturating_sub(set.first_address()) > REACH_BYTES {
        return Ok(None);
    }
    // The kernel leaves a random gap there, or none. Then the heap starts later by the rest.
    let end = after_data + bytes;
    let has_room = call(libc::SYS_brk, &[0])? >= end || call(libc::SYS_brk, &[end])? == end;
    Ok(has_room.then_some(after_data))
}

/// Just below the file, or else far enough above it to leave room for its heap.
fn places_near(set: &JumpSet, bias: u64, bytes: u64) -> impl Iterator<Item = u64> {
    /// Lower pages must stay unmapped, to catch null pointers.
    const LOWEST: u64 = 1 << 20;
    const STEP_BYTES: u64 = 256 << 20;
    let start = set.first_address().wrapping_add(bias) / PAGE_BYTES * PAGE_BYTES;
    let below = (0..4).filter_map(move |steps| start.checked_sub(bytes + steps * STEP_BYTES));
    let above = (1..7).rev().map(move |steps| start.wrapping_add(steps * STEP_BYTES));
    below.filter(|address| *address >= LOWEST).chain(above)
}
