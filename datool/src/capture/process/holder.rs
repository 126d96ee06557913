//! A process of its own that plants the user probes, holds them and removes them.
//!
//! The kernel writes a breakpoint, or the byte that it replaced, on behalf of the process that asks.
//! If that process has a fatal signal pending the write fails, the kernel gives up, and the
//! breakpoint stays in the target for good. So datool never asks. The holder does, from its own
//! session, with every signal blocked and under another name, where Ctrl-C, a kill of the job and
//! `pkill -f datool` do not reach it. When its socket closes, however datool ended, it cleans up.
//!
//! Even the holder never closes the last descriptor of a link. Short-lived children drop those by
//! exiting, which no signal can interrupt. That leaves one way to leak: a SIGKILL to the holder
//! itself while it is planting. `datool doctor -p` repairs that.

use std::{
    collections::BTreeMap,
    ffi::CStr,
    io::{self, IoSlice, IoSliceMut, Read as _, Write as _},
    net::Shutdown,
    os::{
        fd::{AsFd as _, AsRawFd as _, BorrowedFd, FromRawFd as _, OwnedFd, RawFd},
        unix::{fs::FileExt as _, net::UnixStream},
    },
    path::Path,
};

use anyhow::{Context as _, Result};
use nix::{
    fcntl::{FallocateFlags, fallocate},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        prctl,
        signal::{SigHandler, SigSet, Signal, signal},
        socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg},
        wait::{wait, waitpid},
    },
    unistd::{ForkResult, Pid, fork, setsid},
};
use serde::{Deserialize, Serialize};

use super::signals;
use crate::capture::{
    host,
    kernel::sys::{self, AttachPoint, Spot},
};

const NAME: &CStr = c"probe-holder";

/// Removing a link mostly waits for the kernel, and waits that overlap are shared.
pub(in crate::capture) const LINKS_AT_ONCE: usize = 32;

/// Stands for a link that the holder has.
#[derive(Debug, Serialize, Deserialize)]
pub(in crate::capture) struct LinkId(RawFd);

/// Where in a file a link puts its probes.
#[derive(Serialize, Deserialize)]
pub(in crate::capture) enum Uprobes {
    /// Each with its cookie. Pid 0 is every process.
    Multi { spots: Vec<(Spot, u32)>, pid: u32 },
    /// Without a cookie, the program is this probe's own.
    Classic { spot: Spot, cookie: Option<u32>, tid: Option<u32> },
}

#[derive(Serialize, Deserialize)]
enum Request {
    /// Comes with the descriptors of the program and of the file.
    Link {
        uprobes: Uprobes,
        is_return: bool,
    },
    /// Comes with the descriptor of a memory file.
    EmptyAtEnd,
    Release(Vec<LinkId>),
    /// Is answered once all that was released is gone.
    Wait,
}

pub(crate) struct ProbeHolder {
    pid: Pid,
    socket: UnixStream,
}

impl ProbeHolder {
    /// Call it while datool has one thread, and before it has read much: the holder keeps a copy.
    pub(crate) fn start() -> Result<Self> {
        const FAILURE: &str = "cannot start the process that holds the probes";
        let (socket, theirs) = UnixStream::pair().context(FAILURE)?;
        // SAFETY: with one thread in the parent, the child may do all that the parent could.
        if let ForkResult::Parent { child } = unsafe { fork() }.context(FAILURE)? {
            return Ok(Self { pid: child, socket });
        }
        shield(&theirs);
        let (mut links, mut memory_files) = (BTreeMap::new(), Vec::new());
        while serve(&theirs, &mut links, &mut memory_files).is_ok() {}
        for file in memory_files {
            let frees = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let _ = fallocate(file, frees, 0, i64::MAX);
        }
        let all = links.keys().copied().map(LinkId).collect();
        release(all, &mut links);
        wait_for_children();
        // SAFETY: it only ends the process, without the parent's clean-up.
        unsafe { libc::_exit(0) }
    }

    pub(in crate::capture) fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    pub(in crate::capture) fn link(
        &self,
        program: BorrowedFd<'_>,
        file: BorrowedFd<'_>,
        uprobes: Uprobes,
        is_return: bool,
    ) -> io::Result<LinkId> {
        if signals::is_stop_pending() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let descriptors = [program.as_raw_fd(), file.as_raw_fd()];
        self.ask(&Request::Link { uprobes, is_return }, &descriptors).map(LinkId)
    }

    /// Has the pages of this memory file given back when the trace is over, whoever still has it mapped.
    pub(in crate::capture) fn empty_at_end(&self, file: BorrowedFd<'_>) -> io::Result<()> {
        self.ask(&Request::EmptyAtEnd, &[file.as_raw_fd()]).map(drop)
    }

    /// Starts to remove these links, and does not wait.
    pub(in crate::capture) fn release(&self, links: Vec<LinkId>) {
        // Only a holder that is dead can fail, and its links have gone with it.
        let _ = self.ask(&Request::Release(links), &[]);
    }

    /// Removes these links, and waits for them and for those released before.
    pub(in crate::capture) fn remove(&self, links: Vec<LinkId>) {
        self.release(links);
        let _ = self.ask(&Request::Wait, &[]);
    }

    /// Between requests, all that can arrive is the socket's end.
    pub(in crate::capture) fn is_alive(&self) -> bool {
        !has_input(&self.socket, PollTimeout::ZERO)
    }

    /// A request is its length, which carries the descriptors, and JSON. The answer is a number.
    fn ask(&self, request: &Request, descriptors: &[RawFd]) -> io::Result<RawFd> {
        let (json, mut socket) = (serde_json::to_vec(request)?, &self.socket);
        let length = (json.len() as u32).to_ne_bytes();
        let (parts, rights) = ([IoSlice::new(&length)], [ControlMessage::ScmRights(descriptors)]);
        sendmsg::<()>(socket.as_raw_fd(), &parts, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
        socket.write_all(&json)?;
        let mut answer = [0; 4];
        socket.read_exact(&mut answer)?;
        match i32::from_ne_bytes(answer) {
            error @ ..0 => Err(io::Error::from_raw_os_error(-error)),
            number => Ok(number),
        }
    }
}

impl Drop for ProbeHolder {
    /// Returns when every probe is gone.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = waitpid(self.pid, None);
    }
}

/// Takes the holder out of the way of all that may end datool.
fn shield(socket: &UnixStream) {
    let _ = SigSet::all().thread_block();
    let _ = setsid();
    let _ = prctl::set_name(NAME);
    let _ = replace_command_line();
    let _ = std::fs::write("/proc/self/oom_score_adj", "-1000");
    host::raise_limits();
    // SAFETY: ignoring a signal installs no handler. Children are then reaped as they exit.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) };
    // Other children learn of datool's end from pipes, which must not stay open here.
    let own = socket.as_raw_fd() as u32;
    for (first, last) in [(3, own - 1), (own + 1, u32::MAX)] {
        // SAFETY: this process never returns to the code that owns those descriptors.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    }
}

/// `pidof` and `pkill -f` go by the arguments, which the kernel reads from our own memory.
fn replace_command_line() -> Option<()> {
    let stat = procfs::process::Process::myself().ok()?.stat().ok()?;
    let (start, end) = (stat.arg_start?, stat.arg_end?);
    let mut line = NAME.to_bytes().to_vec();
    line.resize(end.checked_sub(start + 1)? as usize, 0);
    let memory = std::fs::File::options().write(true).open("/proc/self/mem").ok()?;
    memory.write_all_at(&line, start).ok()
}

fn has_input(socket: &UnixStream, timeout: PollTimeout) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], timeout) == Ok(1)
}

/// Answers one request. Fails once datool is gone.
fn serve(
    mut socket: &UnixStream,
    links: &mut BTreeMap<RawFd, OwnedFd>,
    memory_files: &mut Vec<OwnedFd>,
) -> io::Result<()> {
    // A kretprobe can have as few as two slots. Asleep in `recvmsg`, the holder would keep one from
    // those who trace the network's functions.
    has_input(socket, PollTimeout::NONE);
    let (request, descriptors) = receive(socket)?;
    let answer = match (request, &descriptors[..]) {
        (Request::Link { uprobes, is_return }, [program, file]) => {
            match plant(program.as_fd(), file.as_fd(), &uprobes, is_return) {
                Ok(link) => links.entry(link.as_raw_fd()).or_insert(link).as_raw_fd(),
                Err(error) => -error.raw_os_error().unwrap_or(libc::EINVAL),
            }
        }
        (Request::Link { .. }, _) => -libc::EMFILE,
        (Request::EmptyAtEnd, _) => {
            memory_files.extend(descriptors);
            0
        }
        (Request::Release(ids), _) => {
            release(ids, links);
            0
        }
        (Request::Wait, _) => {
            wait_for_children();
            0
        }
    };
    socket.write_all(&answer.to_ne_bytes())
}

fn receive(mut socket: &UnixStream) -> io::Result<(Request, Vec<OwnedFd>)> {
    let (mut length, mut space) = ([0; 4], nix::cmsg_space!([RawFd; 2]));
    let mut parts = [IoSliceMut::new(&mut length)];
    let message =
        recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut space), MsgFlags::MSG_WAITALL)?;
    let mut descriptors = Vec::new();
    for control in message.cmsgs().into_iter().flatten() {
        if let ControlMessageOwned::ScmRights(received) = control {
            // SAFETY: the kernel has just opened these for us.
            let own = |descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) };
            descriptors.extend(received.into_iter().map(own));
        }
    }
    // At the socket's end the length stays zero, and no text is no JSON.
    let mut json = vec![0; u32::from_ne_bytes(length) as usize];
    socket.read_exact(&mut json)?;
    Ok((serde_json::from_slice(&json)?, descriptors))
}

fn plant(
    program: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    uprobes: &Uprobes,
    is_return: bool,
) -> io::Result<OwnedFd> {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let path = Path::new(&path);
    match *uprobes {
        Uprobes::Multi { ref spots, pid } => {
            sys::link_uprobes(program, path, spots, pid, is_return)
        }
        Uprobes::Classic { spot, cookie, tid } => {
            sys::attach_probe(program, &AttachPoint::File { path, spot, tid }, is_return, cookie)
        }
    }
}

/// Hands these links to children, which exit once nobody else has them.
fn release(ids: Vec<LinkId>, kept: &mut BTreeMap<RawFd, OwnedFd>) {
    let mut links: Vec<OwnedFd> = ids.iter().filter_map(|id| kept.remove(&id.0)).collect();
    let Ok((mut barrier, not_yet)) = io::pipe() else { return };
    let share = links.len().div_ceil(LINKS_AT_ONCE);
    while !links.is_empty() {
        let own = links.split_off(links.len().saturating_sub(share));
        // SAFETY: the holder has one thread. If there is no child, `own` is just closed here.
        if let Ok(ForkResult::Child) = unsafe { fork() } {
            kept.clear();
            drop((links, not_yet));
            let _ = barrier.read(&mut [0]);
            // SAFETY: it only ends the process, which still has `own`.
            unsafe { libc::_exit(0) }
        }
        drop(own);
    }
}

/// As children are reaped by themselves, the call fails when the last has gone.
fn wait_for_children() {
    while wait().is_ok() {}
}
