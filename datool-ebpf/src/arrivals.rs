//! Remembers when the oldest unread byte of each connection arrived, and who sent it.
//!
//! Bytes arrive in an interrupt or in their sender, perhaps before any process has accepted the connection. So
//! nothing tells whose they are, and every stream socket on the host gets a stamp. The stamps stay in the kernel
//! unless a traced process reads.
//!
//! A row outlives its socket, and the next one at that address finds it. So an arrival must tell by the socket
//! itself whether older bytes are waiting: by TCP's sequence numbers, or by the length of a Unix socket's queue.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    btf_maps::{ArrayOfMaps, LruHashMap},
    macros::{btf_map, map},
    maps::Array,
};
use datool_common::{PIECES, SENDER_ROWS, SocketRow, piece_of, transfer};

use crate::{
    backlog, level,
    sock::{Side, Sock},
    task, waits,
};

/// The loader's pieces have no types. Linux 6.1 takes those only for a table whose values are no structs.
type RowWords = [u64; size_of::<SocketRow>() / 8];

/// A new row is a copy of this, since the stack has no room for one.
#[unsafe(no_mangle)]
static EMPTY_ROW: RowWords = [0; _];

/// By the address of the `struct sock`. The loader creates its pieces.
#[btf_map]
static SOCKETS: ArrayOfMaps<LruHashMap<u64, RowWords, 1>, { PIECES as usize }> = ArrayOfMaps::new();

/// The sequence number at which a write of TCP has ended, and the writer's pid. Its row is that number modulo
/// the size, which the loader sets.
#[map]
static SENDERS: Array<[u32; 2]> = Array::with_max_entries(1, 0);

/// What a read learns of the bytes that it got. All zeros is nothing.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    pub time_ns: u64,
    pub link: u32,
    pub sender_pid: u32,
    pub flags: u16,
}

#[inline(always)]
pub fn known_row<'a>(sock: u64) -> Option<&'a mut SocketRow> {
    // SAFETY: the map's memory is never freed, and a race can only spoil one stamp.
    SOCKETS.get(piece_of(sock))?.get_ptr_mut(sock).map(|row| unsafe { &mut *row.cast() })
}

#[inline(always)]
pub fn row_of<'a>(sock: u64) -> Option<&'a mut SocketRow> {
    if let Some(row) = known_row(sock) {
        return Some(row);
    }
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a value would go to the stack")]
    let _ = SOCKETS.get(piece_of(sock))?.insert(sock, &EMPTY_ROW, BPF_NOEXIST.into());
    known_row(sock)
}

#[inline(always)]
pub fn on_arrival(sock: Sock) -> Option<()> {
    if sock.is_tcp_listener() {
        backlog::on_connection(sock);
        return None;
    }
    // Between bursts nobody asks when the answers to clients arrive.
    let is_unwanted = !level::is_full() && sock.side() != Some(Side::Accepted);
    // This runs inside the sender's write, so it notes that the sender has written. Between bursts that matters only
    // if the sender is a server, and so if the bytes are an answer.
    if sock.is_unix()
        && (is_unwanted || level::is_full())
        && let Some(sender) = known_row(sock.peer())
    {
        sender.flags |= u32::from(transfer::WROTE_SINCE);
    }
    if is_unwanted {
        return None;
    }
    if sock.is_unix() && sock.unread_packets() != 1 {
        return None;
    }
    stamp(sock)
}

/// Notes that the socket has unread bytes now. TCP keeps an older stamp that still holds, but a Unix socket has
/// nothing to check one by.
#[inline(always)]
pub fn stamp(sock: Sock) -> Option<()> {
    let row = if sock.is_unix() {
        let row = row_of(sock.address)?;
        row.sender_pid =
            if level::is_full() { task::current().map_or(0, |ids| ids.pid) } else { 0 };
        row
    } else {
        let (row, read) = (row_of(sock.address)?, sock.read());
        if row.is_unread != 0 && row.read == read {
            return None;
        }
        row.read = read;
        row.written = sock.written();
        row
    };
    row.arrived_ns = waits::now_ns();
    row.flags = if sock.socket() == 0 { transfer::BEFORE_ACCEPT.into() } else { 0 };
    row.is_unread = 1;
    None
}

/// For a read that sends no record. Its stamp must not pass for that of the next socket at this address.
#[inline(always)]
pub fn forget(sock: u64) -> Option<()> {
    known_row(sock)?.is_unread = 0;
    None
}

/// Takes the stamp for a read of so many bytes. Any bytes that are left keep it.
#[inline(always)]
pub fn on_read(sock: Sock, row: &mut SocketRow, bytes: u32) -> Option<Arrival> {
    let mut flags = row.flags as u16;
    if sock.is_unix() {
        if row.is_unread == 0 {
            // Nothing keeps a reader from taking the bytes in the moment before they are stamped.
            return Some(Arrival { time_ns: waits::now_ns(), ..Arrival::default() });
        }
        row.is_unread = (sock.unread_packets() != 0).into();
        let SocketRow { arrived_ns, sender_pid, .. } = *row;
        return Some(Arrival { time_ns: arrived_ns, link: arrived_ns as u32, sender_pid, flags });
    }
    let (read, received) = (sock.read(), sock.received());
    // The end of the data takes a sequence number, as a byte does.
    if row.is_unread == 0 || read.wrapping_sub(bytes).wrapping_sub(row.read) > 1 {
        return None;
    }
    if sock.written() != row.written {
        flags |= transfer::WROTE_SINCE;
    }
    let link = core::mem::replace(&mut row.read, read);
    row.is_unread = (read != received).into();
    let sender_pid = if level::is_full() { sender_of(received) } else { 0 };
    Some(Arrival { time_ns: row.arrived_ns, link, sender_pid, flags })
}

/// The number that the reader of a write's first byte will have as its [`Arrival::link`].
#[inline(always)]
pub fn link_of_write(sock: Sock, bytes: u32) -> u32 {
    if sock.is_unix() {
        return known_row(sock.peer()).map_or(0, |peer| peer.arrived_ns as u32);
    }
    sock.written().wrapping_sub(bytes)
}

/// Notes who has written to a TCP socket. Sequence numbers pass through other network namespaces and address
/// translation unchanged, and a server on another host leaves no such note.
#[inline(always)]
pub fn note_sender(sock: Sock, pid: u32) {
    let written = sock.written();
    if let Some(row) = SENDERS.get_ptr_mut(written % SENDER_ROWS) {
        // SAFETY: array rows live as long as the map, and a race can only misname one sender.
        unsafe { *row = [written, pid] };
    }
}

#[inline(always)]
fn sender_of(received: u32) -> u32 {
    // The end of the data may have come too.
    for end in [received, received.wrapping_sub(1)] {
        if let Some(&[written, pid]) = SENDERS.get(end % SENDER_ROWS)
            && written == end
        {
            return pid;
        }
    }
    0
}
