//! What a thread does on a connection. The analysis makes requests of these events.

use serde::{Deserialize, Serialize};

use super::SiteId;

/// A listener's site has this before the listener's address in its name.
pub(crate) const REQUESTS_ON: &str = "requests on ";
/// The name that stands for all listeners, as in `--explain requests`.
pub(crate) const ALL_REQUESTS: &str = "requests";
/// The expression of the value that `--labels` reads.
pub(crate) const LABEL: &str = "label";

/// A read or a write on a stream socket, or the socket's end. It is packed, so that events stay small.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(Rust, packed(4))]
pub(crate) struct Transfer {
    /// The listener that the connection was made to. That of an upstream is a helper, named by its address.
    pub(crate) site: SiteId,
    /// No other open socket has this number.
    pub(crate) socket: u32,
    /// A number that a write and the read of its first byte have in common, or zero. With [`Self::LATE`] it
    /// says how many microseconds before its event the transfer happened.
    pub(crate) link: u32,
    /// For a read: the process on this host that has sent the bytes, or zero.
    pub(crate) sender_pid: u32,
    /// For a read: how long its first byte had been waiting, or [`Self::UNKNOWN_WAIT`].
    pub(crate) waited_ns: u64,
    /// Only small sizes tell anything, so any larger one counts as the most that fits.
    pub(crate) bytes: u16,
    pub(crate) step: SocketStep,
    pub(crate) flags: u8,
}

impl Transfer {
    pub(crate) const UNKNOWN_WAIT: u64 = u64::MAX;

    /// The thread serves this connection. Without this flag it is the client of an upstream.
    pub(crate) const ACCEPTED: u8 = 1;
    /// The bytes that were read had arrived before the connection was accepted.
    pub(crate) const BEFORE_ACCEPT: u8 = 2;
    /// This side has written since the bytes that were read arrived.
    pub(crate) const WROTE_SINCE: u8 = 4;
    /// The write has left no room for another.
    pub(crate) const FULL: u8 = 8;
    /// It is Nagle's algorithm that keeps the bytes unsent.
    pub(crate) const NAGLE: u8 = 16;
    /// The kernel had withheld it, in the hope that the turn would be a quick one. Its thread may be doing anything.
    pub(crate) const LATE: u8 = 32;

    pub(crate) fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// When it happened, if its event is from this moment.
    pub(crate) fn time_ns(self, event_ns: u64) -> u64 {
        let late_us = if self.has(Self::LATE) { self.link } else { 0 };
        event_ns.saturating_sub(u64::from(late_us) * 1000)
    }

    /// When the first byte of a read at this moment arrived.
    pub(crate) fn arrived_ns(self, read_ns: u64) -> Option<u64> {
        read_ns.checked_sub(self.waited_ns).filter(|_| self.waited_ns != Self::UNKNOWN_WAIT)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SocketStep {
    Read(Opening),
    Write,
    /// A read has found that the other side will send no more.
    EndOfData,
    /// Nothing more can be written. The thread has used the socket last, and may be doing anything now.
    Close,
    /// The socket was closed unseen, at some earlier time.
    Gone,
    /// Some of what the thread wrote has not left the socket yet. The thread itself may be doing anything.
    Unsent,
    /// The socket's listener has dropped attempts to connect, as many as `bytes`, since its queue was full.
    Drops,
    /// A read whose result this kernel cannot show. Its `bytes` is 1.
    UnseenRead,
    /// Bytes have been waiting for a read for `waited_ns`, and still are. The thread has used the socket last, or only
    /// holds it, and may be doing anything. A connection in its accept queue has no number yet.
    Unread,
}

impl SocketStep {
    /// Whether it is about the socket alone. Its thread may be asleep, or gone.
    pub(crate) fn needs_no_thread(self) -> bool {
        matches!(self, Self::Close | Self::Unsent | Self::Unread)
    }
}

/// What the first bytes of a read say about it, if they begin a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Opening {
    Unknown,
    /// One request of a known protocol.
    Request,
    /// Several requests at once.
    Batch,
    /// A frame of HTTP/2, whose requests share their connection.
    Multiplexed,
    /// A message that gets no reply.
    OneWay,
    /// A request to wait until there is something to tell.
    LongPoll,
    TlsHandshake,
    TlsData,
    /// As a rule, the notice that the client is closing the connection.
    TlsAlert,
}

/// Quick turns of one listener that the kernel has counted since the last such note. They have no events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CountedTurns {
    pub(crate) site: SiteId,
    /// When the counts were read.
    pub(crate) time_ns: u64,
    /// Each duration, to within 2%, with its number of turns.
    pub(crate) durations_ns: Vec<(u64, u32)>,
    /// The same for the times from their arrival to their first read.
    pub(crate) queues_ns: Vec<(u64, u32)>,
}
