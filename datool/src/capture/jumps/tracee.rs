//! Holds a launched command with ptrace, from its `exec` until its jumps are written.
//!
//! None of its own code has run by then. Its signals are blocked meanwhile, and arrive once it is let go.
//! If datool dies first, the kernel ends it, just as it would have ended before its `exec`.

use std::{fs::File, io, os::unix::fs::FileExt as _};

use nix::{errno::Errno, sys::signal::Signal};

use crate::capture::process::Launch;

/// x86-64's `user_regs_struct`, and the indexes in it.
type Registers = [u64; 27];
const RESULT: usize = 10;
const NUMBER: usize = 15;
const IP: usize = 16;
const ARGUMENTS: [usize; 6] = [14, 13, 12, 7, 9, 8];

const AT_SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;
const AT_EXEC: i32 = libc::SIGTRAP | libc::PTRACE_EVENT_EXEC << 8;

pub(super) struct Tracee<'a> {
    launch: &'a mut Launch,
    /// The signals that it had blocked, once we have blocked all.
    own_mask: Option<u64>,
    /// Job control has stopped it, which takes effect when it is let go.
    was_stopped: bool,
}

impl<'a> Tracee<'a> {
    /// The command must still be waiting for its release.
    pub(super) fn seize(launch: &'a mut Launch) -> io::Result<Self> {
        let options =
            libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD;
        let tracee = Self { launch, own_mask: None, was_stopped: false };
        tracee.request(libc::PTRACE_SEIZE as _, 0, options as usize).map(|()| tracee)
    }

    pub(super) fn launch(&mut self) -> &mut Launch {
        self.launch
    }

    fn request(&self, request: u32, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: where a request takes a pointer, the callers in this file pass one to as many bytes.
        let result = unsafe { libc::ptrace(request as _, self.launch.pid(), address, data) };
        Ok(Errno::result(result).map(drop)?)
    }

    /// Waits for this kind of stop. The error is `ESRCH` if the command ends first.
    fn await_stop(&mut self, wanted: i32, resume: u32) -> io::Result<()> {
        loop {
            let signal = match self.launch.await_stop().ok_or(Errno::ESRCH)? {
                stop if stop == wanted => return Ok(()),
                stop if stop >> 8 == libc::PTRACE_EVENT_STOP => {
                    self.was_stopped = stop & 0xff != libc::SIGTRAP;
                    0
                }
                signal => signal,
            };
            self.request(resume, 0, signal as usize)?;
        }
    }

    /// Runs it into its next system call, or out of the present one.
    fn step(&mut self) -> io::Result<()> {
        self.request(libc::PTRACE_SYSCALL as _, 0, 0)?;
        self.await_stop(AT_SYSTEM_CALL, libc::PTRACE_SYSCALL as _)
    }

    /// Once it is released: runs it up to its new program's first instruction, and returns its memory.
    pub(super) fn await_exec(&mut self) -> io::Result<File> {
        self.await_stop(AT_EXEC, libc::PTRACE_CONT as _)?;
        let (mut own, all) = (0_u64, u64::MAX);
        self.request(libc::PTRACE_GETSIGMASK as _, 8, (&raw mut own).expose_provenance())?;
        self.request(libc::PTRACE_SETSIGMASK as _, 8, (&raw const all).expose_provenance())?;
        self.own_mask = Some(own);
        self.step()?;
        // This also waits until it has left its CPU.
        self.registers()?;
        File::options().read(true).write(true).open(format!("/proc/{}/mem", self.launch.pid()))
    }

    fn transfer(&self, request: u32, registers: &mut Registers) -> io::Result<()> {
        let mut buffer = libc::iovec {
            iov_base: registers.as_mut_ptr().cast(),
            iov_len: size_of::<Registers>(),
        };
        self.request(request, libc::NT_PRSTATUS as usize, (&raw mut buffer).expose_provenance())?;
        let is_whole = buffer.iov_len == size_of::<Registers>();
        if is_whole { Ok(()) } else { Err(io::Error::other("it is not a 64-bit program")) }
    }

    fn registers(&self) -> io::Result<Registers> {
        let mut registers = [0; 27];
        self.transfer(libc::PTRACE_GETREGSET as _, &mut registers).map(|()| registers)
    }

    /// Has it make a system call, and puts it back where it was. It must be at the end of one.
    pub(super) fn system_call(
        &mut self,
        memory: &File,
        number: libc::c_long,
        arguments: &[u64],
    ) -> io::Result<u64> {
        const SYSCALL: usize = 0x050f;
        let (mut own, mut own_code) = (self.registers()?, [0; 8]);
        memory.read_exact_at(&mut own_code, own[IP])?;
        // A kernel can forbid writes to `memory`, and the command must close our descriptors even then.
        self.request(libc::PTRACE_POKETEXT as _, own[IP] as usize, SYSCALL)?;
        let mut ours = own;
        ours[RESULT] = number as u64;
        ARGUMENTS.iter().zip(arguments).for_each(|(index, argument)| ours[*index] = *argument);
        self.transfer(libc::PTRACE_SETREGSET as _, &mut ours)?;
        self.step()?;
        self.step()?;
        let result = self.registers()?[RESULT];
        self.request(libc::PTRACE_POKETEXT as _, own[IP] as usize, usize::from_ne_bytes(own_code))?;
        self.transfer(libc::PTRACE_SETREGSET as _, &mut own)?;
        match result.cast_signed() {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            _ => Ok(result),
        }
    }

    /// Runs it up to its next system call, and through that if it is wanted by its number and its first
    /// argument. Returns the number if so.
    pub(super) fn run_system_call(
        &mut self,
        is_wanted: impl Fn(libc::c_long, u64) -> bool,
    ) -> io::Result<Option<libc::c_long>> {
        self.step()?;
        let registers = self.registers()?;
        let number = Some(registers[NUMBER] as libc::c_long);
        let number = number.filter(|number| is_wanted(*number, registers[ARGUMENTS[0]]));
        number.map(|number| self.step().map(|()| number)).transpose()
    }
}

impl Drop for Tracee<'_> {
    fn drop(&mut self) {
        if let Some(mask) = self.own_mask {
            let _ = self.request(
                libc::PTRACE_SETSIGMASK as _,
                8,
                (&raw const mask).expose_provenance(),
            );
        }
        let _ = self.request(libc::PTRACE_DETACH as _, 0, 0);
        if self.was_stopped {
            self.launch.forward(Signal::SIGSTOP);
        }
    }
}
