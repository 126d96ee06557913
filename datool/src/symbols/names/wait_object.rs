//! Says what a wait was on, from its system call and the kernel's stack.

use std::{
    net::{IpAddr, SocketAddr},
    os::unix::fs::MetadataExt as _,
};

use datool_common::{Identity, OpenFile, hold_up};

use super::{raw_stack::RawStack, syscalls::syscall_name};
use crate::{
    event::{Comm, Device, ObjectKind, WaitObject},
    phrases::STOPPED_BY,
};

/// `kernel` has the names in the kernel's stack.
pub(super) fn describe(stack: &RawStack, kernel: &[&str]) -> Option<WaitObject> {
    use ObjectKind::*;
    let object = |kind, text: &str| Some(WaitObject { kind, text: text.into(), ended_by: None });
    let has_frame = |part: &str| kernel.iter().any(|name| name.contains(part));
    if let Some(stopper) = stopper(stack, kernel) {
        return object(Stopped, &format!("{STOPPED_BY} {stopper}"));
    }
    if kernel.iter().any(|name| name.ends_with("page_fault") || *name == "handle_mm_fault") {
        return object(PageFault, "a page fault");
    }
    let ([first_file, second_file], owner) = (&stack.record.files, stack.record.owner);
    let (number, [first, second, _]) = stack.syscall()?;
    let name = syscall_name(number);
    // After a stop, the kernel goes on with such a call under another number, and with the same registers.
    let name = match &*name {
        "restart_syscall" if has_frame("futex") => "futex",
        "restart_syscall" if has_frame("poll") => "poll",
        "restart_syscall" => "nanosleep",
        name => name,
    };
    match name {
        "futex" | "futex_wait" => object(Futex, &format!("futex {first:#x}")),
        "futex_waitv" => object(Futex, "several futexes"),
        "nanosleep" | "clock_nanosleep" => object(Timer, "a timer"),
        "select" | "pselect6" if first as u32 == 0 => object(Timer, "a timer"),
        "poll" | "ppoll" if second as u32 == 0 => object(Timer, "a timer"),
        name @ ("select" | "pselect6" | "poll" | "ppoll" | "epoll_wait" | "epoll_pwait"
        | "epoll_pwait2" | "io_uring_enter" | "io_getevents" | "io_pgetevents") => {
            Some(events(name, stack.record.hold_up))
        }
        "accept" | "accept4" => object(Events, "a new connection"),
        "pause" | "rt_sigsuspend" | "rt_sigtimedwait" => object(Events, "a signal"),
        "wait4" | "waitid" | "vfork" => object(Child, "a child process"),
        // As `posix_spawn` does, it waits until the child runs its program.
        "clone" | "clone3" if has_frame("wait_for_completion") || has_frame("vfork") => {
            object(Child, "a child process")
        }
        // It reads the second file, unless it waits for room in the first.
        "sendfile" if second_file.mode != 0 && waits_to_read(kernel) => {
            Some(open_file(second_file, owner, second as u32))
        }
        "read" | "readv" | "pread64" | "preadv" | "preadv2" | "write" | "writev" | "pwrite64"
        | "pwritev" | "pwritev2" | "recvfrom" | "recvmsg" | "recvmmsg" | "sendto" | "sendmsg"
        | "sendmmsg" | "sendfile" | "connect" | "fsync" | "fdatasync" | "sync_file_range"
        | "fallocate" | "ftruncate" | "flock" | "fcntl" | "getdents64" | "ioctl" | "readahead"
            if first_file.mode != 0 =>
        {
            Some(open_file(first_file, owner, first as u32))
        }
        "splice" | "copy_file_range" if first_file.mode != 0 && waits_to_read(kernel) => {
            Some(open_file(first_file, owner, first as u32))
        }
        name => object(Other, &format!("the system call {name}")),
    }
}

/// Who has stopped the thread, if it is stopped.
fn stopper(stack: &RawStack, kernel: &[&str]) -> Option<String> {
    let Identity { pid, comm, .. } = stack.record.stopper;
    // A frozen thread just sleeps, on its way back to user space.
    let is_freezer = |name: &&str| ["do_freezer_trap", "__refrigerator"].contains(name);
    let is_frozen = kernel.iter().any(is_freezer)
        || kernel.windows(2).any(|frames| frames == ["schedule", "get_signal"]);
    match stack.record.hold_up {
        hold_up::STOP_SIGNAL if pid == 0 => Some("a signal".into()),
        hold_up::STOP_SIGNAL => {
            Some(format!("a signal from process {pid} ({})", Comm::new(&comm).text()))
        }
        hold_up::DEBUGGER => Some("a debugger".into()),
        _ => is_frozen.then(|| "its cgroup's freezer".into()),
    }
}

/// For a system call that moves data from one descriptor to another.
fn waits_to_read(kernel: &[&str]) -> bool {
    kernel.iter().any(|name| name.contains("splice_read") || name.starts_with("filemap_get"))
}

fn events(syscall: &str, hold_up: u64) -> WaitObject {
    let (what, ended_by) = match hold_up {
        hold_up::DISK => ("the disk", Some(Device::Disk)),
        hold_up::DEVICE => ("a device", Some(Device::Other)),
        _ => ("events", None),
    };
    WaitObject { kind: ObjectKind::Events, text: format!("{what} ({syscall})"), ended_by }
}

fn open_file(file: &OpenFile, Identity { pid, tid, .. }: Identity, descriptor: u32) -> WaitObject {
    let name = file.name.split(|byte| *byte == 0).next().unwrap_or_default();
    // The descriptor may stand for another file by now, and then only the last part of the path is known.
    let path = || {
        let link = std::path::PathBuf::from(format!("/proc/{tid}/fd/{descriptor}"));
        let is_same = |path: &std::path::PathBuf| {
            let last = path.file_name().unwrap_or_default().as_encoded_bytes();
            last.starts_with(name) && link.metadata().is_ok_and(|now| now.ino() == file.inode)
        };
        let path = link.read_link().ok().filter(is_same);
        path.map_or(String::from_utf8_lossy(name).into(), |path| {
            path.to_string_lossy().into_owned()
        })
    };
    let (kind, text) = match u32::from(file.mode) & libc::S_IFMT {
        libc::S_IFSOCK => (ObjectKind::Stream, socket(file, pid)),
        libc::S_IFIFO if name.is_empty() => (ObjectKind::Stream, format!("pipe {}", file.inode)),
        libc::S_IFIFO => (ObjectKind::Stream, format!("pipe {}", path())),
        libc::S_IFCHR => (ObjectKind::Stream, format!("device {}", path())),
        _ if name == b"[timerfd]" => (ObjectKind::Timer, "a timer".into()),
        0 => (ObjectKind::Events, path()),
        _ => (ObjectKind::File, format!("file {}", path())),
    };
    WaitObject { kind, text, ended_by: None }
}

/// A local socket's peer is the process that listened for it, or that made the pair. The latter says
/// nothing if it is the waiter's own, `pid`.
fn socket(file: &OpenFile, pid: u32) -> String {
    let peer = match (i32::from(file.family), u16::from_be(file.port)) {
        (libc::AF_UNIX, _) if ![0, pid].contains(&file.peer_pid) => {
            format!("pid {}", file.peer_pid)
        }
        (libc::AF_INET, port @ 1..) => SocketAddr::from((file.ipv4, port)).to_string(),
        (libc::AF_INET6, port @ 1..) => {
            SocketAddr::new(IpAddr::from(file.ipv6).to_canonical(), port).to_string()
        }
        _ => return format!("socket {}", file.inode),
    };
    format!("a socket to {peer}")
}
