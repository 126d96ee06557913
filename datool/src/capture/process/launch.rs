//! Starts a command, held back until the probes are live.
//!
//! The child waits on a socket, so it needs no ptrace. If datool dies first, the socket closes and the
//! child exits without having run anything.

use std::{
    ffi::OsString,
    io::{self, IoSlice, IoSliceMut, IsTerminal as _, PipeWriter, Read as _, Write as _},
    os::{
        fd::{AsRawFd as _, BorrowedFd, RawFd},
        unix::{net::UnixStream, process::CommandExt as _},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Context as _, Result};
use nix::{
    errno::Errno,
    sys::{
        signal::{SigHandler, Signal, kill, signal},
        socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg},
        wait::waitpid,
    },
    unistd::{ForkResult, Gid, Pid, Uid, fork, setgid, setgroups, setuid},
};
use zerocopy::IntoBytes as _;

use super::account::{Account, sudo_user};
use crate::symbols::find_program;

/// Rust ignores SIGPIPE before `main` and resets it at `exec`, which loses what we inherited.
static INHERITED_IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);

extern "C" fn note_inherited_sigpipe() {
    // SAFETY: ignoring a signal installs no handler, and Rust is about to do the same.
    let inherited = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    INHERITED_IGNORED_SIGPIPE.store(inherited == libc::SIG_IGN, Ordering::Relaxed);
}

// SAFETY: the C runtime calls this section's functions before `main`, and ours needs no runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = note_inherited_sigpipe;

/// Those that jump probes need.
const PASSED_DESCRIPTORS: usize = 3;

pub(crate) struct Launch {
    pub(crate) program: PathBuf,
    pid: Pid,
    release: Option<UnixStream>,
    exit_status: Option<u8>,
}

impl Launch {
    /// Call it while datool has one thread, and before it changes its own limits or signals.
    /// With `captured`, the command is kept off the terminal, and writes to that pipe.
    pub(crate) fn prepare(
        words: &[OsString],
        as_root: bool,
        captured: Option<PipeWriter>,
    ) -> Result<Self> {
        let program = find_program(&words[0])?;
        let user =
            sudo_user().filter(|_| !as_root).map(|(uid, gid)| (uid, gid, Account::find(uid, gid)));
        let (held, release) = UnixStream::pair()?;
        // SAFETY: with one thread in the parent, the child may do all that the parent could.
        match unsafe { fork() }.context("cannot start the command")? {
            ForkResult::Parent { child } => {
                Ok(Self { program, pid: child, release: Some(release), exit_status: None })
            }
            ForkResult::Child => {
                drop(release);
                if await_release(held).is_ok() {
                    let Err(error) = run(&program, words, user, captured);
                    let name = program.display().to_string();
                    let _ = writeln!(
                        io::stderr(),
                        "error: cannot run {name:?}: {error}\nhelp: check its mode, or try --as-root"
                    );
                }
                // SAFETY: it only ends the process, without the parent's clean-up.
                unsafe { libc::_exit(126) }
            }
        }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    pub(in crate::capture) fn release(&mut self) {
        // A failure means that the child is gone, which the collector will notice.
        let _ = self.release.take().map(|mut socket| socket.write_all(&[1]));
    }

    /// The same, but its program starts with these descriptors. Returns the numbers that they have there.
    pub(in crate::capture) fn release_with(
        &mut self,
        descriptors: [BorrowedFd<'_>; PASSED_DESCRIPTORS],
    ) -> io::Result<[RawFd; PASSED_DESCRIPTORS]> {
        let mut socket = self.release.take().ok_or(io::ErrorKind::NotConnected)?;
        let mut numbers = descriptors.map(|descriptor| descriptor.as_raw_fd());
        let (message, rights) = ([IoSlice::new(&[1])], [ControlMessage::ScmRights(&numbers)]);
        sendmsg::<()>(socket.as_raw_fd(), &message, &rights, MsgFlags::empty(), None)?;
        socket.read_exact(numbers.as_mut_bytes()).map(|()| numbers)
    }

    pub(in crate::capture) fn forward(&self, signal: Signal) {
        // Until it is reaped, its id cannot belong to another process.
        if self.exit_status.is_none() {
            let _ = kill(self.pid, signal);
        }
    }

    /// The status as a shell would give it, once the command has ended.
    pub(in crate::capture) fn exit_status(&mut self) -> Option<u8> {
        self.wait(libc::WNOHANG);
        self.exit_status
    }

    /// As far as is known without asking.
    pub(in crate::capture) fn has_ended(&self) -> bool {
        self.exit_status.is_some()
    }

    /// For a command under ptrace: its next stop's signal, with any event in the bits above. `None` if
    /// it has ended.
    pub(in crate::capture) fn await_stop(&mut self) -> Option<i32> {
        self.wait(0)
    }

    fn wait(&mut self, options: i32) -> Option<i32> {
        while self.exit_status.is_none() {
            let mut status = 0;
            // SAFETY: `status` is writable. nix's wrapper cannot report real-time signals.
            let waited = unsafe { libc::waitpid(self.pid.as_raw(), &raw mut status, options) };
            self.exit_status = match Errno::result(waited) {
                Ok(0) => break,
                Err(Errno::EINTR) => None,
                Err(_) => Some(1),
                _ if libc::WIFSTOPPED(status) => return Some(status >> 8),
                _ if libc::WIFSIGNALED(status) => Some(128 + libc::WTERMSIG(status) as u8),
                _ => Some(libc::WEXITSTATUS(status) as u8),
            };
        }
        None
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        if self.release.take().is_some() {
            let _ = waitpid(self.pid, None);
        }
    }
}

/// Answers with the numbers of any descriptors that come with the release.
fn await_release(mut socket: UnixStream) -> io::Result<()> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; PASSED_DESCRIPTORS]));
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message =
        recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::empty())?;
    match message.cmsgs()?.next() {
        _ if message.bytes == 0 => Err(io::ErrorKind::UnexpectedEof.into()),
        Some(ControlMessageOwned::ScmRights(numbers)) => socket.write_all(numbers.as_bytes()),
        _ => Ok(()),
    }
}

fn run(
    program: &Path,
    words: &[OsString],
    user: Option<(Uid, Gid, Option<Account>)>,
    captured: Option<PipeWriter>,
) -> io::Result<std::convert::Infallible> {
    let mut command = Command::new(program);
    command.arg0(&words[0]).args(&words[1..]);
    if let Some(pipe) = captured {
        if io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        command.stdout(pipe.try_clone()?);
        if io::stderr().is_terminal() {
            command.stderr(pipe.try_clone()?);
        }
    }
    if let Some((uid, gid, account)) = user {
        setgroups(account.as_ref().map_or(&[], |account| &account.groups))?;
        if let Some(Account { name, home, .. }) = account {
            // sudo has set these three to root's.
            command.env("HOME", home).env("USER", &name).env("LOGNAME", &name);
        }
        setgid(gid)?;
        setuid(uid)?;
    }
    if INHERITED_IGNORED_SIGPIPE.load(Ordering::Relaxed) {
        // SAFETY: ignoring a signal installs no handler.
        let ignore =
            || unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) }.map(drop).map_err(Into::into);
        // SAFETY: the closure makes one system call, in this very process.
        unsafe { command.pre_exec(ignore) };
    }
    Err(command.exec())
}
