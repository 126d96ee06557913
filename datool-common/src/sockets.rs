//! The records of reads and writes on stream sockets, and what the programs need to fill them.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Header;

/// How many sockets can have their arrivals stamped at once. The longest unused one makes room.
pub const MAX_SOCKETS: u32 = 1 << 16;
/// How many sockets with unsent bytes can be known at once, and as many listeners with a full queue.
pub const MAX_CONGESTED_SOCKETS: u32 = 1 << 14;
/// How many threads on the host can be inside a read or a write at once, where kprobes must see those.
pub const MAX_PENDING_TRANSFERS: u32 = 1 << 15;
/// The size of the table that says which local process has sent some bytes of TCP.
pub const SENDER_ROWS: u32 = 1 << 14;
/// How many of the first bytes of a read tell its protocol and its label.
pub const HEAD_BYTES: usize = 128;
/// A search for the requests that hang finds those that have waited this long.
pub const HANGING_NS: u64 = 250_000_000;
/// The longest path of a Unix socket.
pub const ADDRESS_BYTES: usize = 108;

/// Bits of [`TransferRecord::flags`].
pub mod transfer {
    /// The socket came from `accept`. Any other has connected to a server.
    pub const ACCEPTED: u16 = 1;
    /// Its listener takes connections on every address of the host.
    pub const ANY_ADDRESS: u16 = 2;
    /// The bytes that were read had arrived before the connection was accepted.
    pub const BEFORE_ACCEPT: u16 = 4;
    /// This side has written since the bytes that were read arrived.
    pub const WROTE_SINCE: u16 = 8;
    /// The write has left no room for another.
    pub const FULL: u16 = 16;
    /// The process is traced only because a target waits for it.
    pub const BYSTANDER: u16 = 32;
    /// It is Nagle's algorithm that keeps the bytes unsent.
    pub const NAGLE: u16 = 64;
}

/// A read or a write on a connection, or its end.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct TransferRecord {
    pub header: Header,
    /// For a read: when its first byte arrived, or zero if that is not known.
    pub arrived_ns: u64,
    /// For a read on an accepted socket: the number by which the programs know its listener.
    pub listener_key: u64,
    /// The socket's inode.
    pub socket: u32,
    /// The inode of a closed socket whose memory this one has taken over, or zero.
    pub replaced_socket: u32,
    /// Zero for the end of the other side's data, and for a write that found no room.
    pub bytes: u32,
    /// A number that a write and the read of its first byte have in common.
    pub link: u32,
    /// For a read: the process on this host that has sent the bytes, or zero.
    pub sender_pid: u32,
    /// The number that the thread's process has in the table of owners, or zero.
    pub owner: u32,
    pub padding: u32,
    pub flags: u16,
    /// The next four say where the server of this connection listens.
    pub family: u16,
    pub port: u16,
    pub address_bytes: u16,
    pub address: [u8; ADDRESS_BYTES],
}

/// A read on an accepted socket. Its head is looked at, and goes into no recording.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct HeadRecord {
    pub transfer: TransferRecord,
    pub head_bytes: u64,
    pub head: [u8; HEAD_BYTES],
}

/// Values of [`Turn::phase`].
pub mod phase {
    /// No turn is open.
    pub const IDLE: u8 = 0;
    /// User space has a read, and awaits its reply.
    pub const SENT_READ: u8 = 1;
    pub const SENT_REPLY: u8 = 2;
    pub const WITHHELD_READ: u8 = 3;
    /// The turn is in the counts.
    pub const WITHHELD_REPLY: u8 = 4;
}

/// A withheld turn keeps so many of its first bytes.
pub const WITHHELD_HEAD_BYTES: usize = 64;

/// What a trace with levels knows of the latest turn of an accepted socket. All zeros is none.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Turn {
    pub arrived_ns: u64,
    /// When its first read and its latest write were.
    pub read_ns: u64,
    pub written_ns: u64,
    /// The low bits of [`LevelRow::watched_since_ns`](crate::LevelRow::watched_since_ns) when this was last true.
    pub watched_since: u32,
    pub read_bytes: u32,
    /// Bits of [`transfer`].
    pub flags: u16,
    pub phase: u8,
    /// Whether user space has heard of the socket, and so must hear of its end.
    pub is_known: u8,
    /// One more than its listener's row in the counts; zero until that is known.
    pub listener: u8,
    /// So many more reads are sent, whatever they look like.
    pub flights_to_send: u8,
    pub head_bytes: u16,
    pub head: [u8; WITHHELD_HEAD_BYTES],
}

/// What the programs remember of a socket. A row outlives its socket, and the next one at that address finds it.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SocketRow {
    /// When its oldest unread byte arrived.
    pub arrived_ns: u64,
    /// For TCP: how far the socket had read and written then.
    pub read: u32,
    pub written: u32,
    /// For a Unix socket.
    pub sender_pid: u32,
    /// The inode of the last socket at this address that a traced process has used.
    pub inode: u32,
    /// The traced thread that has used it last.
    pub pid: u32,
    pub tid: u32,
    /// Bits of [`transfer`].
    pub flags: u32,
    pub is_unread: u32,
    pub turn: Turn,
}

/// A turn that the kernel had meant only to count. Its transfer tells only the socket and its listener.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct WithheldRecord {
    pub transfer: TransferRecord,
    pub turn: Turn,
}

const _: () = {
    assert!(size_of::<TransferRecord>() == 24 + 52 + ADDRESS_BYTES);
    assert!(size_of::<HeadRecord>() == size_of::<TransferRecord>() + 8 + HEAD_BYTES);
};

/// Byte offsets of the kernel fields that only sockets need.
#[derive(Clone, Copy, Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct SocketOffsets {
    pub sock_type: u32,
    pub sock_protocol: u32,
    pub sock_socket: u32,
    pub sock_backlog: u32,
    pub sock_backlog_limit: u32,
    pub sock_drops: u32,
    pub sock_namespace: u32,
    /// Counted in bits: the one that is set if the socket's address was chosen by `bind`.
    pub sock_bound_bit: u32,
    pub sock_unread_packets: u32,
    pub sock_unsent_bytes: u32,
    pub sock_send_limit: u32,
    pub sock_local_ipv6: u32,
    pub socket_flags: u32,
    /// From a `struct socket` to the number of the inode that follows it.
    pub socket_inode_number: u32,
    pub inet_local_port: u32,
    pub tcp_received: u32,
    pub tcp_read: u32,
    pub tcp_written: u32,
    pub tcp_sent: u32,
    pub tcp_acknowledged: u32,
    /// The end of the last packet that was less than full.
    pub tcp_small_sent: u32,
    pub tcp_packet_bytes: u32,
    /// Counted in bits: those for `TCP_NODELAY` and `TCP_CORK`.
    pub tcp_no_delay_bit: u32,
    pub tcp_cork_bit: u32,
    pub unix_peer: u32,
    pub unix_address: u32,
    pub address_users: u32,
    pub address_bytes: u32,
    pub address_name: u32,
    pub tcp_queue: QueueOffsets,
    pub unix_queue: QueueOffsets,
}

/// Byte offsets in a listener's accept queue, which is a list.
#[derive(Clone, Copy, Default, Immutable, IntoBytes)]
#[repr(C)]
pub struct QueueOffsets {
    /// In the listener.
    pub first: u32,
    /// These two are in an entry.
    pub next: u32,
    pub sock: u32,
}
