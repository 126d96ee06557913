//! Sends a record for each read and write of a traced process on a connection. The analysis makes requests of them.
//!
//! Linux 6.3 has tracepoints for all of this. Before that, the same code runs at the returns of the protocols'
//! own functions, or without fentry from `socket_kprobes`.

use aya_ebpf::{
    helpers::generated::bpf_probe_read_user, macros::raw_tracepoint, programs::RawTracePointContext,
};
use datool_common::{HEAD_BYTES, HeadRecord, Header, TransferRecord, kind, process, transfer};

use crate::{
    arch,
    arrivals::{self, Arrival},
    backlog,
    maps::setting,
    ring,
    sock::{Side, Sock, at_most},
    stacks::Task,
    task::{self, Ids, field},
    unsent,
};

const EAGAIN: i32 = 11;
const EPIPE: i32 = 32;

/// Argument: the socket.
#[raw_tracepoint]
pub fn sk_data_ready(context: RawTracePointContext) -> u32 {
    Sock::at(context.arg(0)).and_then(arrivals::on_arrival);
    0
}

/// Arguments: the socket, the result and the flags.
#[raw_tracepoint]
pub fn sock_recv_length(context: RawTracePointContext) -> u32 {
    on_read(context.arg(0), context.arg(1), context.arg(2));
    0
}

/// The same arguments.
#[raw_tracepoint]
pub fn sock_send_length(context: RawTracePointContext) -> u32 {
    on_write(context.arg(0), context.arg(1));
    0
}

/// Arguments: the socket, its old state and its new one. Unix sockets have no such tracepoint.
#[raw_tracepoint]
pub fn inet_sock_set_state(context: RawTracePointContext) -> u32 {
    const ESTABLISHED: u32 = 1;
    const FIN_WAIT1: u32 = 4;
    const CLOSE: u32 = 7;
    const CLOSE_WAIT: u32 = 8;
    const LAST_ACK: u32 = 9;
    // These are the ways in which `close`, `shutdown` or a reset ends a socket's writing.
    if let (ESTABLISHED | CLOSE_WAIT, FIN_WAIT1 | LAST_ACK | CLOSE) =
        (context.arg(1), context.arg(2))
    {
        on_close(context.arg(0));
    }
    0
}

/// Argument: an established TCP socket that is about to take a packet.
#[raw_tracepoint]
pub fn tcp_probe(context: RawTracePointContext) -> u32 {
    if let Some((sock, hold)) = unsent::on_packet(context.arg(0)) {
        let mut held = Transfer::about(sock, Side::Accepted, 0);
        held.arrival.flags = if hold.is_by_nagle != 0 { transfer::NAGLE } else { 0 };
        held.submit(hold.writer, kind::SOCKET_UNSENT);
    }
    0
}

/// The context of the next four is a list of a function's arguments, and then its result.
type Arguments = *const u64;

#[inline(always)]
fn argument<T: Default>(arguments: Arguments, index: u32) -> T {
    field(arguments as u64, 8 * index)
}

#[inline(always)]
fn sock_of_first(arguments: Arguments) -> u64 {
    field(argument(arguments, 0), setting!(stack_offsets.socket_sock))
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "fentry")]
pub fn before_readable(arguments: Arguments) -> u32 {
    Sock::at(argument(arguments, 0)).and_then(arrivals::on_arrival);
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "fexit")]
pub fn after_recvmsg(arguments: Arguments) -> u32 {
    on_read(sock_of_first(arguments), argument(arguments, 4), argument(arguments, 3));
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "fexit")]
pub fn after_sendmsg(arguments: Arguments) -> u32 {
    on_write(sock_of_first(arguments), argument(arguments, 3));
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "fexit")]
pub fn after_sendpage(arguments: Arguments) -> u32 {
    on_write(sock_of_first(arguments), argument(arguments, 5));
    0
}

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
    fn on(sock: Sock, side: Side, row: &mut arrivals::Row, ids: Ids, bytes: u32) -> Self {
        (row.pid, row.tid) = (ids.pid, ids.tid);
        let inode = sock.inode();
        let earlier = core::mem::replace(&mut row.inode, inode);
        let replaced_inode = if earlier == inode { 0 } else { earlier };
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
        record.socket = self.inode;
        record.replaced_socket = self.replaced_inode;
        record.bytes = self.bytes;
        record.link = self.arrival.link;
        record.sender_pid = self.arrival.sender_pid;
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

#[inline(always)]
pub fn on_read(address: u64, result: i32, flags: u32) -> Option<()> {
    /// These take no bytes from the stream.
    const OUT_OF_BAND_PEEK_OR_ERRORS: u32 = 0x1 | 0x2 | 0x2000;
    if result < 0 || flags & OUT_OF_BAND_PEEK_OR_ERRORS != 0 {
        return None;
    }
    let Some(ids) = task::current_traced() else { return arrivals::forget(address) };
    let sock = Sock::at(address)?;
    let Some(side) = sock.side() else { return arrivals::forget(address) };
    if side == Side::Accepted
        && !sock.is_unix()
        && let Some(drops) = backlog::take_drops(sock)
    {
        Transfer::about(sock, side, drops).submit(ids, kind::SOCKET_DROPS);
    }
    let arrival = arrivals::on_read(sock, result as u32).unwrap_or_default();
    let row = arrivals::row_of(address)?;
    let read = Transfer { arrival, ..Transfer::on(sock, side, row, ids, result as u32) };
    ring::submit_bytes(
        ids,
        kind::SOCKET_READ,
        size_of::<HeadRecord>(),
        #[inline(always)]
        |header, slot| {
            // SAFETY: the slot has that size, and any bytes are a valid record.
            let record = unsafe { &mut *slot.cast::<HeadRecord>() };
            record.head_bytes = 0;
            if side == Side::Accepted {
                copy_head(record, read.bytes.into());
            }
            read.fill(header, &mut record.transfer);
        },
    )
}

#[inline(always)]
pub fn on_write(address: u64, result: i32) -> Option<()> {
    if result <= 0 && result != -EAGAIN && result != -EPIPE {
        return None;
    }
    let (ids, sock) = (task::current()?, Sock::at(address)?);
    if !sock.is_unix() {
        arrivals::note_sender(sock, ids.pid);
    }
    if !task::is_traced(ids.pid) {
        return None;
    }
    let (side, row) = (sock.side()?, arrivals::row_of(address)?);
    let mut write = Transfer::on(sock, side, row, ids, result.max(0) as u32);
    // Nothing else shows that the client of a Unix socket has gone.
    if result == -EPIPE {
        return write.submit(ids, kind::SOCKET_CLOSE);
    }
    write.arrival.link = arrivals::link_of_write(sock, write.bytes);
    if result < 0 || sock.is_full() {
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

#[inline(always)]
fn on_close(address: u64) -> Option<()> {
    // A reset comes in an interrupt, so only the row tells whose socket it is.
    let &mut arrivals::Row { inode, pid, tid, .. } = arrivals::known_row(address)?;
    let sock = Sock::at(address).filter(|sock| inode != 0 && sock.inode() == inode)?;
    Transfer::about(sock, sock.side()?, 0).submit(Ids { pid, tid }, kind::SOCKET_CLOSE)
}

/// Copies the first bytes that the running system call has just read. Nothing tells where io_uring puts them.
#[inline(always)]
fn copy_head(record: &mut HeadRecord, read_bytes: u64) {
    /// Where a `struct msghdr` has its list of buffers.
    const MESSAGE_BUFFERS_AT: u64 = 16;
    let registers = Task::current().registers();
    let second: u64 = field(registers, arch::SYSCALL_ARGUMENTS[1] as u32 * 8);
    let [buffer, buffer_bytes] = match field(registers, arch::SYSCALL_NUMBER as u32 * 8) {
        arch::READ | arch::RECVFROM => [second, read_bytes],
        arch::READV => user_words(second),
        arch::RECVMSG => user_words(user_words(second.wrapping_add(MESSAGE_BUFFERS_AT))[0]),
        _ => return,
    };
    let bytes = at_most(read_bytes.min(buffer_bytes), HEAD_BYTES);
    // SAFETY: the array has at least that size, and the helper checks the address.
    if unsafe { bpf_probe_read_user(record.head.as_mut_ptr().cast(), bytes, buffer as _) } == 0 {
        record.head_bytes = bytes.into();
    }
}

#[inline(always)]
fn user_words(address: u64) -> [u64; 2] {
    let mut words = [0; 2];
    // SAFETY: the array has that size, and the helper checks the address.
    unsafe { bpf_probe_read_user(words.as_mut_ptr().cast(), 16, address as _) };
    words
}
