//! Finds the requests that hang without an event: those that nobody reads, and those whose read was withheld.
//!
//! User space runs this now and then, over all the open files on the host.
//!
//! In a pause no hook stamps the bytes that arrive, so this stamps those that it finds unread. Such a stamp is too
//! late by an unknown time. It can show that a request hangs, but it gives no request a latency: only those that
//! arrive after the pause are timed.

use core::ffi::c_void;

use datool_common::{HANGING_NS, SocketRow};

use crate::{
    arrivals, level,
    maps::setting,
    sock::{Side, Sock},
    task::{self, Ids, field},
    transfers, turns, waits,
};

/// The oldest connections in an accept queue may have sent nothing, as a check of the port does not.
const MOST_QUEUED: u32 = 8;

/// Runs for each descriptor. The context's second word is its task, and the fourth its file. Both are null at the end.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task_file")]
pub fn hanging_requests(context: *const c_void) -> u32 {
    on_file(field(context as u64, 8), field(context as u64, 24));
    0
}

#[inline(always)]
fn on_file(task: u64, file: u64) -> Option<()> {
    const TYPE_BITS: u16 = 0o170_000;
    const SOCKET: u16 = 0o140_000;
    let inode: u64 = field(file, setting!(offsets.file_inode));
    if field::<u16>(inode, setting!(stack_offsets.inode_mode)) & TYPE_BITS != SOCKET {
        return None;
    }
    let holder = task::ids_of(task).filter(|ids| task::is_traced(ids.pid))?;
    let socket: u64 = field(file, setting!(stack_offsets.file_socket));
    let mut sock = Sock::at(field(socket, setting!(stack_offsets.socket_sock)))?;
    if sock.is_listener() {
        sock = Sock::at(oldest_with_bytes(sock)?)?;
    } else if sock.side() != Some(Side::Accepted) {
        return None;
    }
    if level::is_off() && sock.has_unread_bytes() {
        arrivals::stamp(sock);
    }
    let row = arrivals::known_row(sock.address)?;
    let is_used = row.inode != 0 && row.inode == sock.inode();
    if is_used && turns::hangs_withheld(&row.turn) {
        transfers::release(sock, row);
    } else if hangs_unread(sock, row) {
        let reader = if is_used { Ids { pid: row.pid, tid: row.tid } } else { holder };
        transfers::on_unread(sock, row, reader);
    }
    None
}

/// The address of the first connection in a listener's accept queue that has sent something.
#[inline(always)]
fn oldest_with_bytes(listener: Sock) -> Option<u64> {
    let (mut entry, length) = listener.accept_queue();
    for place in 0..MOST_QUEUED {
        if place >= length {
            break;
        }
        let (connection, next) = listener.queued(entry);
        if Sock::at(connection).is_some_and(Sock::has_unread_bytes) {
            return Some(connection);
        }
        entry = next;
    }
    None
}

#[inline(always)]
fn hangs_unread(sock: Sock, row: &SocketRow) -> bool {
    // A row outlives its socket. Only TCP's sequence numbers show that a stamp from before a pause still holds.
    let is_its_stamp = if sock.is_unix() {
        level::row().is_none_or(|orders| row.arrived_ns >= orders.stamped_since_ns)
    } else {
        row.read == sock.read()
    };
    row.is_unread != 0
        && is_its_stamp
        && row.arrived_ns.wrapping_add(HANGING_NS) <= waits::now_ns()
        && sock.has_unread_bytes()
}
