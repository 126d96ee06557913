//! Reads the kernel's `struct sock`, for TCP and for Unix stream sockets.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use datool_common::{ADDRESS_BYTES, TransferRecord, transfer};

use crate::{
    maps::setting,
    task::{self, field},
};

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

// Every `struct sock` begins with these fields. The loader checks that this kernel has them so.
const REMOTE_IPV4_AT: u32 = 0;
const LOCAL_IPV4_AT: u32 = 4;
const REMOTE_PORT_AT: u32 = 12;
/// The family has two bytes, and the state follows it.
const FAMILY_AT: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Accepted,
    Connected,
}

#[derive(Clone, Copy)]
pub struct Sock {
    pub address: u64,
    family: u16,
    state: u8,
}

impl Sock {
    /// `None` for any other kind of socket.
    #[inline(always)]
    pub fn at(address: u64) -> Option<Self> {
        const SOCK_STREAM: u16 = 1;
        const IPPROTO_TCP: u16 = 6;
        let both: u32 = field(address, FAMILY_AT);
        let (family, state) = (both as u16, (both >> 16) as u8);
        let is_stream = match family {
            AF_UNIX => field::<u16>(address, setting!(socket_offsets.sock_type)) == SOCK_STREAM,
            AF_INET | AF_INET6 => {
                field::<u16>(address, setting!(socket_offsets.sock_protocol)) == IPPROTO_TCP
            }
            _ => false,
        };
        is_stream.then_some(Self { address, family, state })
    }

    #[inline(always)]
    pub fn is_unix(self) -> bool {
        self.family == AF_UNIX
    }

    /// Unix sockets borrow TCP's numbers for their states.
    #[inline(always)]
    pub fn is_listener(self) -> bool {
        const TCP_LISTEN: u8 = 10;
        self.state == TCP_LISTEN
    }

    #[inline(always)]
    pub fn is_tcp_listener(self) -> bool {
        !self.is_unix() && self.is_listener()
    }

    /// For a listener: the first entry of its accept queue, and how many that has.
    #[inline(always)]
    pub fn accept_queue(self) -> (u64, u32) {
        if self.is_unix() {
            (field(self.address, setting!(socket_offsets.unix_queue.first)), self.unread_packets())
        } else {
            let length = field(self.address, setting!(socket_offsets.sock_backlog));
            (field(self.address, setting!(socket_offsets.tcp_queue.first)), length)
        }
    }

    /// The address of the connection in such an entry, and the next entry.
    #[inline(always)]
    pub fn queued(self, entry: u64) -> (u64, u64) {
        let (sock, next) = if self.is_unix() {
            (setting!(socket_offsets.unix_queue.sock), setting!(socket_offsets.unix_queue.next))
        } else {
            (setting!(socket_offsets.tcp_queue.sock), setting!(socket_offsets.tcp_queue.next))
        };
        (field(entry, sock), field(entry, next))
    }

    #[inline(always)]
    pub fn has_unread_bytes(self) -> bool {
        const TCP_ESTABLISHED: u8 = 1;
        const TCP_CLOSE_WAIT: u8 = 8;
        if self.is_unix() {
            return self.unread_packets() != 0;
        }
        // The end of the data takes a sequence number, as a byte does.
        let unread = self.received().wrapping_sub(self.read());
        (self.state == TCP_ESTABLISHED && unread > 0)
            || (self.state == TCP_CLOSE_WAIT && unread > 1)
    }

    #[inline(always)]
    pub fn is_accept_queue_full(self) -> bool {
        field::<u32>(self.address, setting!(socket_offsets.sock_backlog)) > self.backlog_limit()
    }

    #[inline(always)]
    fn backlog_limit(self) -> u32 {
        field(self.address, setting!(socket_offsets.sock_backlog_limit))
    }

    /// How many packets it has dropped.
    #[inline(always)]
    pub fn drops(self) -> u32 {
        field(self.address, setting!(socket_offsets.sock_drops))
    }

    #[inline(always)]
    fn local_port(self) -> u16 {
        u16::from_be(field(self.address, setting!(socket_offsets.inet_local_port)))
    }

    /// A number for its network namespace and its port, which a listener shares with its connections.
    #[inline(always)]
    pub fn port_key(self) -> u64 {
        let namespace: u64 = field(self.address, setting!(socket_offsets.sock_namespace));
        namespace << 16 | u64::from(self.local_port())
    }

    /// A number that all the connections of one listener have, and no others. The process that reads tells it from
    /// an earlier listener of another owner, whose memory it may have taken over.
    #[inline(always)]
    pub fn listener_key(self, reader_pid: u32) -> u64 {
        self.address_key().wrapping_add(u64::from(task::owner_of(reader_pid)) << 48)
    }

    #[inline(always)]
    fn address_key(self) -> u64 {
        /// It spreads an address over all bits.
        const ODD_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
        if self.is_unix() {
            return unix_address(self.address);
        }
        let address = if self.is_on_any_address() {
            0
        } else if self.family == AF_INET {
            field::<u32>(self.address, LOCAL_IPV4_AT).into()
        } else {
            let [high, low]: [u64; 2] =
                field(self.address, setting!(socket_offsets.sock_local_ipv6));
            high.wrapping_mul(ODD_FACTOR) ^ low
        };
        self.port_key() ^ (address ^ u64::from(self.family)).wrapping_mul(ODD_FACTOR)
    }

    /// For an accepted TCP socket: whether its listener takes connections on every address of the host.
    #[inline(always)]
    fn is_on_any_address(self) -> bool {
        !self.has_bit(setting!(socket_offsets.sock_bound_bit))
    }

    /// Its `struct socket`, which it gets only when it is accepted.
    #[inline(always)]
    pub fn socket(self) -> u64 {
        field(self.address, setting!(socket_offsets.sock_socket))
    }

    #[inline(always)]
    pub fn inode(self) -> u32 {
        field::<u64>(self.socket(), setting!(socket_offsets.socket_inode_number)) as u32
    }

    /// The address of the other end of a Unix socket.
    #[inline(always)]
    pub fn peer(self) -> u64 {
        field(self.address, setting!(socket_offsets.unix_peer))
    }

    #[inline(always)]
    pub fn unread_packets(self) -> u32 {
        field(self.address, setting!(socket_offsets.sock_unread_packets))
    }

    /// TCP's sequence number of the next byte to arrive.
    #[inline(always)]
    pub fn received(self) -> u32 {
        field(self.address, setting!(socket_offsets.tcp_received))
    }

    /// TCP's sequence number of the next byte to be read.
    #[inline(always)]
    pub fn read(self) -> u32 {
        field(self.address, setting!(socket_offsets.tcp_read))
    }

    /// TCP's sequence number of the next byte to be written.
    #[inline(always)]
    pub fn written(self) -> u32 {
        field(self.address, setting!(socket_offsets.tcp_written))
    }

    #[inline(always)]
    pub fn unsent_bytes(self) -> u32 {
        unsent_bytes_of(self.address)
    }

    /// Nagle's algorithm holds back less than a packet, while an earlier small packet is unacknowledged.
    #[inline(always)]
    pub fn is_held_by_nagle(self) -> bool {
        let small_sent: u32 = field(self.address, setting!(socket_offsets.tcp_small_sent));
        let acknowledged: u32 = field(self.address, setting!(socket_offsets.tcp_acknowledged));
        let packet_bytes: u32 = field(self.address, setting!(socket_offsets.tcp_packet_bytes));
        !self.has_bit(setting!(socket_offsets.tcp_no_delay_bit))
            && !self.has_bit(setting!(socket_offsets.tcp_cork_bit))
            && self.unsent_bytes() < packet_bytes
            && small_sent.wrapping_sub(acknowledged) as i32 > 0
    }

    /// Whether a write would have to wait for the other side to read.
    #[inline(always)]
    pub fn is_full(self) -> bool {
        const SOCK_NOSPACE: u64 = 1 << 2;
        if self.is_unix() {
            let unsent: u32 = field(self.address, setting!(socket_offsets.sock_unsent_bytes));
            return unsent >= field(self.address, setting!(socket_offsets.sock_send_limit));
        }
        field::<u64>(self.socket(), setting!(socket_offsets.socket_flags)) & SOCK_NOSPACE != 0
    }

    /// An accepted socket is a copy of its listener, which tells its side even if it is older than the trace.
    /// `None` for one of a `socketpair`.
    #[inline(always)]
    pub fn side(self) -> Option<Side> {
        if !self.is_unix() {
            return Some(if self.backlog_limit() != 0 { Side::Accepted } else { Side::Connected });
        }
        match (unix_address(self.address), unix_address(self.peer())) {
            (0, 0) => None,
            (0, _) => Some(Side::Connected),
            (_, 0) => Some(Side::Accepted),
            // A client can have an address too, but shares that with no listener.
            (own, _) if field::<u32>(own, setting!(socket_offsets.address_users)) > 1 => {
                Some(Side::Accepted)
            }
            _ => Some(Side::Connected),
        }
    }

    /// Fills in where the server of this connection listens.
    #[inline(always)]
    pub fn describe_server(self, side: Side, record: &mut TransferRecord) {
        let family = self.family;
        let is_accepted = side == Side::Accepted;
        record.family = family;
        record.port = if is_accepted {
            self.local_port()
        } else {
            u16::from_be(field(self.address, REMOTE_PORT_AT))
        };
        let (from, bytes) = if self.is_unix() {
            const FAMILY_BYTES: u32 = 2;
            let address = unix_address(if is_accepted { self.address } else { self.peer() });
            let bytes: u32 = field(address, setting!(socket_offsets.address_bytes));
            let path = setting!(socket_offsets.address_name).wrapping_add(FAMILY_BYTES);
            (address.wrapping_add(path.into()), bytes.wrapping_sub(FAMILY_BYTES))
        } else if family == AF_INET {
            (self.address + u64::from(if is_accepted { LOCAL_IPV4_AT } else { REMOTE_IPV4_AT }), 4)
        } else {
            // The remote address lies just before the local one.
            let local = self.address.wrapping_add(setting!(socket_offsets.sock_local_ipv6).into());
            (if is_accepted { local } else { local.wrapping_sub(16) }, 16)
        };
        let bytes = at_most(bytes.into(), ADDRESS_BYTES);
        record.address_bytes = bytes as u16;
        // SAFETY: the array has at least that size, and the helper checks the address.
        unsafe { bpf_probe_read_kernel(record.address.as_mut_ptr().cast(), bytes, from as _) };
        if is_accepted && !self.is_unix() && self.is_on_any_address() {
            record.flags |= transfer::ANY_ADDRESS;
        }
    }

    #[inline(always)]
    fn has_bit(self, bit: u32) -> bool {
        field::<u8>(self.address, bit / 8) >> (bit % 8) & 1 != 0
    }
}

/// How much has been written to the TCP socket at this address, and has not left it yet.
#[inline(always)]
pub fn unsent_bytes_of(sock: u64) -> u32 {
    let written: u32 = field(sock, setting!(socket_offsets.tcp_written));
    written.wrapping_sub(field(sock, setting!(socket_offsets.tcp_sent)))
}

#[inline(always)]
fn unix_address(sock: u64) -> u64 {
    field(sock, setting!(socket_offsets.unix_address))
}

/// The same number, of which the compiler knows nothing. So it keeps a test of bounds that the verifier needs.
#[inline(always)]
pub fn opaque(number: u64) -> u64 {
    // SAFETY: the pointer comes from a reference.
    unsafe { core::ptr::read_volatile(&number) }
}

/// The smaller of the two, in a form whose bound the verifier of Linux 5.10 can see.
#[inline(always)]
pub fn at_most(bytes: u64, limit: usize) -> u32 {
    let bytes = opaque(bytes);
    (if bytes > limit as u64 { limit as u64 } else { bytes }) as u32
}
