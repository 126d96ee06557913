//! Sees reads and writes on a kernel that has neither their tracepoints nor fentry.
//!
//! A kretprobe has only a few slots, and each thread on the host that sleeps in a read would take one. So a kprobe
//! notes the socket, and the end of the system call gives the result.

use aya_ebpf::{
    macros::{kprobe, map, raw_tracepoint},
    maps::LruHashMap,
    programs::{ProbeContext, RawTracePointContext},
};

use crate::{
    arch,
    maps::setting,
    meter::{self, Timer},
    sock::Sock,
    sockets,
    stacks::Task,
    task::{self, field},
    transfers,
};

#[derive(Clone, Copy)]
#[repr(C)]
struct Pending {
    sock: u64,
    syscall: u32,
    flags: u32,
    is_read: u64,
}

/// By the address of the task. The loader gives it its size.
#[map]
static PENDING: LruHashMap<u64, Pending> = LruHashMap::with_max_entries(1, 0);

#[kprobe]
pub fn at_readable(context: ProbeContext) -> u32 {
    sockets::on_arrival(context.arg(0).unwrap_or(0))
}

#[kprobe]
pub fn at_recvmsg(context: ProbeContext) -> u32 {
    metered_begin(&context, true)
}

/// Also serves `sendpage`.
#[kprobe]
pub fn at_sendmsg(context: ProbeContext) -> u32 {
    metered_begin(&context, false)
}

/// Arguments: the registers and the result.
#[raw_tracepoint]
#[inline(always)]
pub fn after_socket_syscall(context: RawTracePointContext) -> u32 {
    meter::run(
        Timer::Transfer,
        #[inline(always)]
        || end(syscall_in(context.arg(0)), context.arg(1)),
    )
}

#[inline(always)]
fn metered_begin(context: &ProbeContext, is_read: bool) -> u32 {
    meter::run(
        Timer::Transfer,
        #[inline(always)]
        || begin(context, is_read),
    )
}

#[inline(always)]
fn syscall_in(registers: u64) -> u32 {
    field(registers, arch::SYSCALL_NUMBER as u32 * 8)
}

/// Whether its result is the number of bytes that it has moved through one socket.
#[inline(always)]
fn returns_bytes(syscall: u32) -> bool {
    use arch::*;
    matches!(
        syscall,
        READ | READV | RECVFROM | RECVMSG | WRITE | WRITEV | SENDTO | SENDMSG | SENDFILE | SPLICE
    )
}

#[inline(always)]
fn begin(context: &ProbeContext, is_read: bool) -> Option<()> {
    let sock = Sock::at(field(context.arg(0)?, setting!(stack_offsets.socket_sock)))?;
    let syscall = syscall_in(Task::current().registers());
    if !returns_bytes(syscall) {
        return if is_read { transfers::on_unseen_read(sock) } else { None };
    }
    let flags = context.arg::<u64>(3)? as u32;
    let pending = Pending { sock: sock.address, syscall, flags, is_read: is_read.into() };
    PENDING.insert(task::current_task(), pending, 0).ok()
}

#[inline(always)]
fn end(syscall: u32, result: i64) -> Option<()> {
    if !returns_bytes(syscall) {
        return None;
    }
    let task = task::current_task();
    // SAFETY: the map's memory is never freed, and the value is copied at once.
    let pending = *unsafe { PENDING.get(task) }?;
    let _ = PENDING.remove(task);
    if pending.syscall != syscall {
        None
    } else if pending.is_read != 0 {
        transfers::on_read(pending.sock, result as i32, pending.flags)
    } else {
        transfers::on_write(pending.sock, result as i32)
    }
}
