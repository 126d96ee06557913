//! Sends a record for each read and write of a traced process on a connection. The analysis makes requests of them.
//!
//! Between bursts only the connections that the process serves count, and `turns` withholds most of their records.

use datool_common::{
    HEAD_BYTES, HeadRecord, Header, SocketRow, TransferRecord, WithheldRecord, kind,
    level::{FULL, OFF},
    process, transfer,
};

use crate::{
    arrivals::{self, Arrival},
    backlog, heads, level, ring,
    sock::{Side, Sock},
    task::{self, Ids},
    turns, unsent,
};

const EAGAIN: i32 = 11;
const EPIPE: i32 = 32;

/// What a record says, apart from its header and its server.
#[derive(Clone, Copy)]
struct Transfer {
    sock: Sock,
    side: Side,
    inode: u32,
    replaced_inode: u32,
    bytes: u32,
    arrival: Arrival,
}

impl Transfer {
    /// Also notes in the socket's row that this socket and this thread have it now.
    #[inline(always)]
    fn on(sock: Sock, side: Side, row: &mut SocketRow, ids: Ids, bytes: u32) -> Self {
        (row.pid, row.tid) = (ids.pid, ids.tid);
        let inode = sock.inode();
        let earlier = core::mem::replace(&mut row.inode, inode);
        let mut replaced_inode = if earlier == inode { 0 } else { earlier };
        if let Some(orders) = level::row()
            && !turns::renew(&mut row.turn, earlier != inode, orders)
            && !level::is_full()
        {
            replaced_inode = 0;
        }
        Self { sock, side, inode, replaced_inode, bytes, arrival: Arrival::default() }
    }

    /// For a record that is neither a read nor a write.
    #[inline(always)]
    fn about(sock: Sock, side: Side, bytes: u32) -> Self {
        let inode = sock.inode();
        Self { sock, side, inode, replaced_inode: 0, bytes, arrival: Arrival::default() }
    }

    #[inline(always)]
    fn fill(&self, header: Header, record: &mut TransferRecord) {
        record.header = header;
        record.arrived_ns = self.arrival.time_ns;
        record.listener_key = 0;
        record.socket = self.inode;
        record.replaced_socket = self.replaced_inode;
        record.bytes = self.bytes;
        record.link = self.arrival.link;
        record.sender_pid = self.arrival.sender_pid;
        (record.owner, record.padding) = (task::owner_of(header.pid).into(), 0);
        record.flags = self.arrival.flags;
        if self.side == Side::Accepted {
            record.flags |= transfer::ACCEPTED;
        }
        if task::process_state(header.pid) & process::BYSTANDER == process::BYSTANDER {
            record.flags |= transfer::BYSTANDER;
        }
        self.sock.describe_server(self.side, record);
    }

    #[inline(always)]
    fn submit(&self, ids: Ids, kind: u8) -> Option<()> {
        ring::submit_bytes(
            ids,
            kind,
            size_of::<TransferRecord>(),
            #[inline(always)]
            // SAFETY: the slot has that size, and any bytes are a valid record.
            |header, slot| self.fill(header, unsafe { &mut *slot.cast() }),
        )
    }
}

/// Sends what has been withheld of the socket's turn, if anything.
#[inline(always)]
pub fn release(sock: Sock, row: &mut SocketRow) {
    let ids = Ids { pid: row.pid, tid: row.tid };
    turns::release(
        &mut row.turn,
        #[inline(always)]
        |turn| {
            ring::submit_bytes(
                ids,
                kind::SOCKET_WITHHELD,
                size_of::<WithheldRecord>(),
                #[inline(always)]
                |header, slot| {
                    // SAFETY: the slot has that size, and any bytes are a valid record.
                    let record = unsafe { &mut *slot.cast::<WithheldRecord>() };
                    Transfer::about(sock, Side::Accepted, 0).fill(header, &mut record.transfer);
                    record.turn = *turn;
                },
            );
        },
    );
}

/// The socket and its side, unless it is of no interest at the present level.
#[inline(always)]
fn wanted_socket(address: u64) -> Option<(Sock, Option<Side>)> {
    let level = level::row().map_or(FULL, |orders| orders.level);
    let sock = Sock::at(address).filter(|_| level != OFF)?;
    let side = sock.side();
    (level == FULL || side == Some(Side::Accepted)).then_some((sock, side))
}

#[inline(always)]
pub fn on_read(address: u64, result: i32, flags: u32) -> Option<()> {
    /// These take no bytes from the stream.
    const OUT_OF_BAND_PEEK_OR_ERRORS: u32 = 0x1 | 0x2 | 0x2000;
    if result < 0 || flags & OUT_OF_BAND_PEEK_OR_ERRORS != 0 {
        return None;
    }
    let (sock, side) = wanted_socket(address)?;
    let (Some(ids), Some(side)) = (task::current_traced(), side) else {
        return arrivals::forget(address);
    };
    let row = arrivals::row_of(address)?;
    let earlier_inode = row.inode;
    let arrival = arrivals::on_read(sock, row, result as u32).unwrap_or_default();
    let read = Transfer { arrival, ..Transfer::on(sock, side, row, ids, result as u32) };
    // Drops are noted when a connection comes, so the first read of each is enough to find them.
    if side == Side::Accepted
        && read.inode != earlier_inode
        && !sock.is_unix()
        && let Some(drops) = backlog::take_drops(sock)
    {
        Transfer::about(sock, side, drops).submit(ids, kind::SOCKET_DROPS);
    }
    if let Some(orders) = level::row() {
        if read.replaced_inode == 0
            && turns::withholds_read(&mut row.turn, (sock, ids.pid), arrival, read.bytes, orders)
        {
            return None;
        }
        release(sock, row);
    }
    ring::submit_bytes(
        ids,
        kind::SOCKET_READ,
        size_of::<HeadRecord>(),
        #[inline(always)]
        |header, slot| {
            // SAFETY: the slot has that size, and any bytes are a valid record.
            let record = unsafe { &mut *slot.cast::<HeadRecord>() };
            read.fill(header, &mut record.transfer);
            record.head_bytes = 0;
            if side == Side::Accepted {
                // No protocol begins so, should the copy fail.
                record.head[0] = u8::MAX;
                record.head_bytes =
                    heads::copy::<HEAD_BYTES>(record.head.as_mut_ptr(), read.bytes).into();
            }
            if side == Side::Accepted && read.bytes != 0 && level::row().is_some() {
                record.transfer.listener_key = sock.listener_key(ids.pid);
                turns::note_sent_read(&mut row.turn, &record.head);
            }
        },
    )
}

#[inline(always)]
pub fn on_write(address: u64, result: i32) -> Option<()> {
    if result <= 0 && result != -EAGAIN && result != -EPIPE {
        return None;
    }
    let (sock, side) = wanted_socket(address)?;
    let ids = task::current()?;
    if !sock.is_unix() && level::is_full() {
        arrivals::note_sender(sock, ids.pid);
    }
    if !task::is_traced(ids.pid) {
        return None;
    }
    let (side, row) = (side?, arrivals::row_of(address)?);
    let mut write = Transfer::on(sock, side, row, ids, result.max(0) as u32);
    let is_socket_full = result < 0 || sock.is_full();
    if let Some(orders) = level::row().filter(|_| side == Side::Accepted) {
        let has_left = !is_socket_full && (sock.is_unix() || sock.unsent_bytes() == 0);
        if turns::withholds_write(&mut row.turn, write.bytes, has_left, orders) {
            return None;
        }
        release(sock, row);
        turns::note_sent_write(&mut row.turn, write.bytes);
    }
    // Nothing else shows that the client of a Unix socket has gone.
    if result == -EPIPE {
        return write.submit(ids, kind::SOCKET_CLOSE);
    }
    write.arrival.link = arrivals::link_of_write(sock, write.bytes);
    if is_socket_full {
        write.arrival.flags = transfer::FULL;
    }
    if side == Side::Accepted && !sock.is_unix() {
        unsent::on_write(sock, ids);
    }
    write.submit(ids, kind::SOCKET_WRITE)
}

/// For a read whose result cannot be had.
#[inline(always)]
pub fn on_unseen_read(sock: Sock) -> Option<()> {
    let ids = task::current_traced()?;
    let side = sock.side().filter(|side| *side == Side::Accepted)?;
    Transfer::about(sock, side, 1).submit(ids, kind::SOCKET_UNSEEN)
}

/// For bytes that have long been waiting for a read. The connection may still be in its accept queue.
#[inline(always)]
pub fn on_unread(sock: Sock, row: &SocketRow, reader: Ids) -> Option<()> {
    let mut unread = Transfer::about(sock, Side::Accepted, 0);
    (unread.arrival.time_ns, unread.arrival.flags) = (row.arrived_ns, row.flags as u16);
    unread.arrival.link = if sock.is_unix() { row.arrived_ns as u32 } else { row.read };
    unread.submit(reader, kind::SOCKET_UNREAD)
}

#[inline(always)]
pub fn on_close(address: u64) -> Option<()> {
    let (sock, side) = wanted_socket(address)?;
    // A reset comes in an interrupt, so only the row tells whose socket it is.
    let row =
        arrivals::known_row(address).filter(|row| row.inode != 0 && row.inode == sock.inode())?;
    if let Some(orders) = level::row() {
        turns::renew(&mut row.turn, false, orders);
        if turns::is_over_unheard(&row.turn) && !level::is_full() {
            return None;
        }
        if turns::is_unanswered(&row.turn) {
            release(sock, row);
        }
        turns::note_sent_end(&mut row.turn);
    }
    let ids = Ids { pid: row.pid, tid: row.tid };
    Transfer::about(sock, side?, 0).submit(ids, kind::SOCKET_CLOSE)
}

#[inline(always)]
pub fn on_packet(address: u64) -> Option<()> {
    let (sock, hold) = unsent::on_packet(address)?;
    let mut held = Transfer::about(sock, Side::Accepted, 0);
    held.arrival.flags = if hold.is_by_nagle != 0 { transfer::NAGLE } else { 0 };
    held.submit(hold.writer, kind::SOCKET_UNSENT)
}
