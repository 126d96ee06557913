//! The reasons for which a turn of a connection is no request.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Apart {
    /// The client did not wait for one reply before it sent more, as with HTTP/2 or pipelining.
    Overlapping,
    /// The server wrote again and again, as for a subscription.
    Stream,
    /// The server wrote first: a greeting, a push, or the rest of a reply whose request was not seen.
    Unasked,
    /// The turn only began or ended TLS.
    Handshake,
    /// The client's message is of a kind that gets no reply.
    OneWay,
    /// The client has asked to be told when something happens, as with Redis's `BLPOP`.
    LongPoll,
    /// No turn at all: an attempt to connect that the kernel dropped, since the accept queue was full.
    Dropped,
    /// The server read through io_uring, on a kernel that gives no way to follow that.
    Unseen,
}

impl Apart {
    /// Whether such turns may hide requests that nobody has timed.
    pub(crate) fn hides_requests(self) -> bool {
        matches!(self, Self::Overlapping | Self::Stream | Self::Unseen)
    }

    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Overlapping => "overlapping, as with HTTP/2 or pipelining",
            Self::Stream => "streams",
            Self::Unseen => "read through io_uring, which this kernel cannot show",
            Self::Unasked => "writes that no request was seen for",
            Self::Handshake => "only the start or the end of TLS",
            Self::OneWay => "messages that get no reply",
            Self::LongPoll => "commands that wait for data on purpose",
            Self::Dropped => "attempts to connect that were dropped at a full accept queue",
        }
    }

    /// The reason's name in machine-readable output.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Overlapping => "overlapping",
            Self::Stream => "streams",
            Self::Unseen => "unseen",
            Self::Unasked => "unasked",
            Self::Handshake => "handshakes",
            Self::OneWay => "one_way",
            Self::LongPoll => "long_polls",
            Self::Dropped => "dropped_connections",
        }
    }
}
