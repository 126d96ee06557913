//! One turn of an accepted connection: from the arrival of a request's first byte to the last byte of its reply.
//!
//! No protocol is parsed. A read that follows a write begins the next turn, so a turn is known to have ended only
//! then, or when its connection closes or falls silent. It is a request only if the connection really alternates.
//! The other turns are counted apart.
//!
//! A TLS handshake is two or three turns by that rule. They count as the beginning of the request that follows at
//! once, since its client has waited for them, and has perhaps spent that time in the accept queue.

use crate::{
    analysis::{Apart, Entry, Stage, Values},
    event::{Opening, Transfer},
};

/// A reply pauses if its next write comes this much later, although there was room for it.
const PAUSE_NS: u64 = 10_000_000;
/// A reply with this many pauses is a stream, for whose end nobody waits.
const STREAM_PAUSES: u32 = 4;
/// A reply with this many pauses is a stream too, if it has not been seen to end.
const ENDLESS_STREAM_PAUSES: u32 = 2;
/// The most that a client sends to finish a handshake, without a certificate. Any request is more.
const TLS_FINISHED_BYTES: u64 = 80;
/// The sizes of the notice with which a server closes a connection, in TLS 1.3 and 1.2.
const TLS_CLOSE_BYTES: [u16; 2] = [24, 31];
/// A server may read the header of a TLS record by itself.
const TLS_HEADER_BYTES: u64 = 5;
/// A goodbye to a database has at most this size under TLS.
const TLS_GOODBYE_BYTES: u64 = 34;
/// The size of HTTP's `100 Continue`, after which the client sends the rest of its request.
const CONTINUE_BYTES: u16 = 25;
/// A client sends an encrypted request of up to this size in one go. More after a pause is another request.
const WHOLE_TLS_REQUEST_BYTES: u64 = 4096;
const TLS_REQUEST_PAUSE_NS: u64 = 1_000_000;
/// Two overlaps within so many turns show that requests share their connection, for as many further turns.
const SHARING_TURNS: u32 = 100;

/// A turn's serial number.
pub(super) type TurnId = u64;

/// A moment at which a thread is known to have worked for a request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Touch {
    pub(super) time_ns: u64,
    pub(super) pid: u32,
    pub(super) tid: u32,
}

impl Touch {
    pub(super) fn at(self, time_ns: u64) -> Self {
        Self { time_ns, ..self }
    }
}

/// A read, with what is known of its first byte.
#[derive(Clone, Copy)]
pub(super) struct Read {
    pub(super) touch: Touch,
    pub(super) arrived_ns: Option<u64>,
    pub(super) opening: Opening,
    pub(super) transfer: Transfer,
}

#[derive(Clone, Copy, PartialEq)]
enum Tls {
    No,
    /// The turn began with a hello. The client's latest flight may be the first with a request in it.
    Handshake {
        is_first_flight: bool,
        begins_as_handshake: bool,
    },
    Established,
}

/// What the server has written since the client's latest flight of bytes.
#[derive(Clone, Copy, Default)]
struct Reply {
    pauses: u32,
    is_socket_full: bool,
    may_be_continue: bool,
    /// Until when the end of the latest write is known to have stayed in the socket, and why.
    held: Option<(u64, Stage)>,
}

/// Where requests share a connection, a turn that seems to stand alone may still end with another one's reply.
#[derive(Clone, Copy, Default)]
struct Sharing {
    is_http2: bool,
    turns_since_overlap: Option<u32>,
    doubtful_turns: u32,
}

impl Sharing {
    fn in_next_turn(self) -> Self {
        Self {
            turns_since_overlap: self.turns_since_overlap.map(|turns| turns.saturating_add(1)),
            doubtful_turns: self.doubtful_turns.saturating_sub(1),
            ..self
        }
    }

    fn note_overlap(&mut self) {
        // One overlap can show in two turns in a row.
        if let Some(2..=SHARING_TURNS) = self.turns_since_overlap.replace(0) {
            self.doubtful_turns = SHARING_TURNS;
        }
    }
}

pub(super) struct Turn {
    pub(super) id: TurnId,
    /// Its start is the arrival.
    pub(super) entry: Entry,
    pub(super) is_start_known: bool,
    /// When the burst began that has seen all of it so far, if one has. A trace without levels is one burst.
    pub(super) burst_ns: Option<u64>,
    pub(super) first_read_ns: u64,
    /// The latest read or write.
    pub(super) last: Touch,
    /// The link of the client's latest flight.
    pub(super) link: u32,
    pub(super) client_pid: u32,
    pub(super) label: Option<Values>,
    /// When the server learnt that the client will send no more.
    pub(super) end_of_data_ns: Option<u64>,
    flight_bytes: u64,
    reply: Option<Reply>,
    tls: Tls,
    /// Why it is no request, if that is known already.
    apart: Option<Apart>,
    /// Whether its first bytes show a request of a protocol in which each gets a reply.
    is_known_request: bool,
    sharing: Sharing,
}

impl Turn {
    /// A turn that begins with a write. It is no request.
    pub(super) fn unasked(id: TurnId, entry: Entry, write: Touch) -> Self {
        Self {
            id,
            entry,
            is_start_known: false,
            burst_ns: None,
            first_read_ns: write.time_ns,
            last: write,
            link: 0,
            client_pid: 0,
            label: None,
            end_of_data_ns: None,
            flight_bytes: 0,
            reply: None,
            tls: Tls::No,
            apart: Some(Apart::Unasked),
            is_known_request: false,
            sharing: Sharing::default(),
        }
    }

    /// A request that nobody has read by this moment.
    pub(super) fn unread(id: TurnId, entry: Entry, until: Touch) -> Self {
        let last = until.at(entry.start_ns);
        Self { is_start_known: true, apart: None, last, ..Self::unasked(id, entry, until) }
    }

    /// Begins the turn that follows `earlier` on its connection. If the two overlap, neither is a request.
    pub(super) fn new(id: TurnId, entry: Entry, read: Read, earlier: Option<&mut Self>) -> Self {
        let mut turn = Self {
            is_start_known: read.arrived_ns.is_some(),
            link: read.transfer.link,
            client_pid: read.transfer.sender_pid,
            apart: None,
            is_known_request: read.opening == Opening::Request,
            tls: match read.opening {
                Opening::TlsHandshake => {
                    Tls::Handshake { is_first_flight: true, begins_as_handshake: true }
                }
                Opening::TlsData | Opening::TlsAlert => Tls::Established,
                _ => Tls::No,
            },
            ..Self::unasked(id, entry, read.touch)
        };
        if let Some(earlier) = earlier {
            turn.sharing = earlier.sharing.in_next_turn();
            // A greeting, or the tickets after a handshake, can well cross the client's first request.
            let was_asked = earlier.apart != Some(Apart::Unasked) && !earlier.is_only_handshake();
            let expects_reply = !matches!(read.opening, Opening::OneWay | Opening::TlsAlert);
            if read.transfer.has(Transfer::WROTE_SINCE) && was_asked && expects_reply {
                earlier.apart.get_or_insert(Apart::Overlapping);
                turn.overlap();
            }
        }
        turn.sharing.is_http2 |= read.opening == Opening::Multiplexed;
        match read.opening {
            Opening::Batch => turn.apart = Some(Apart::Overlapping),
            Opening::OneWay => turn.apart = Some(Apart::OneWay),
            Opening::LongPoll => turn.apart = Some(Apart::LongPoll),
            Opening::TlsAlert => turn.apart = Some(Apart::Handshake),
            _ => {}
        }
        turn.flight_bytes = read.transfer.bytes.into();
        turn
    }

    fn overlap(&mut self) {
        self.apart = Some(Apart::Overlapping);
        self.sharing.note_overlap();
    }

    /// Whether it has surely failed, if it gets no reply. In an unknown protocol it may have needed none.
    pub(super) fn needs_reply(&self) -> bool {
        self.is_known_request || self.tls != Tls::No
    }

    /// The last moment at which it is known to have been under way.
    pub(super) fn reached_ns(&self) -> u64 {
        self.held().map_or(self.last.time_ns, |(until_ns, _)| until_ns)
    }

    pub(super) fn held(&self) -> Option<(u64, Stage)> {
        self.reply?.held
    }

    /// Notes that the end of the latest write has not left the socket by this moment.
    pub(super) fn hold(&mut self, until_ns: u64, stage: Stage) {
        if let Some(reply) = &mut self.reply {
            reply.held = Some((until_ns, stage));
        }
    }

    pub(super) fn has_reply(&self) -> bool {
        self.reply.is_some()
    }

    /// Whether its reply has gone out in one go, so that nothing more is likely to come.
    pub(super) fn is_plainly_answered(&self) -> bool {
        self.reply.is_some_and(|reply| reply.pauses == 0 && !reply.is_socket_full)
    }

    pub(super) fn is_socket_full(&self) -> bool {
        self.reply.is_some_and(|reply| reply.is_socket_full)
    }

    /// Whether a client may be waiting for it.
    pub(super) fn is_asked(&self) -> bool {
        !matches!(self.apart, Some(Apart::Unasked | Apart::OneWay | Apart::Handshake))
    }

    /// Notes that it has gone on while the trace was in this burst, or in none.
    pub(super) fn goes_on_in(&mut self, burst_ns: Option<u64>) {
        self.burst_ns = self.burst_ns.filter(|_| self.burst_ns == burst_ns);
    }

    /// Gives a request that still hangs at `end_ns` a path in the burst that is going on, if that has seen most of it.
    /// Returns the moment from which it then has one.
    pub(super) fn join_burst(&mut self, burst_ns: u64, end_ns: u64) -> Option<u64> {
        let from_ns = burst_ns.max(self.last.time_ns);
        let is_mostly_seen =
            end_ns.saturating_sub(from_ns) > from_ns.saturating_sub(self.entry.start_ns);
        if self.burst_ns.is_some() || self.has_reply() || !is_mostly_seen {
            return None;
        }
        self.burst_ns = Some(burst_ns);
        Some(from_ns)
    }

    /// Whether anybody may look at its path. A stream could add to that without end.
    pub(super) fn needs_path(&self) -> bool {
        self.burst_ns.is_some()
            && self.is_asked()
            && self.reply.is_none_or(|reply| reply.pauses < STREAM_PAUSES)
    }

    /// Whether its reply may only be in another pause at this moment.
    pub(super) fn may_go_on(&self, now_ns: u64) -> bool {
        let silence_ns = now_ns.saturating_sub(self.last.time_ns);
        self.reply.is_some_and(|reply| reply.pauses > 0)
            && silence_ns < self.last.time_ns.saturating_sub(self.entry.start_ns)
    }

    fn is_only_handshake(&self) -> bool {
        match self.tls {
            Tls::Handshake { begins_as_handshake, .. } => {
                begins_as_handshake || self.flight_bytes <= TLS_FINISHED_BYTES
            }
            Tls::No | Tls::Established => false,
        }
    }

    /// Whether this read belongs to the next turn.
    pub(super) fn is_ended_by(&self, read: Read) -> bool {
        if read.opening == Opening::TlsAlert && (self.has_reply() || self.is_only_handshake()) {
            return true;
        }
        let may_be_continue = self.reply.is_some_and(|reply| reply.may_be_continue);
        match self.tls {
            Tls::No if may_be_continue && read.opening == Opening::Unknown => false,
            Tls::Established if !self.has_reply() && self.flight_bytes == TLS_HEADER_BYTES => false,
            Tls::Handshake { is_first_flight: true, .. } => false,
            // A client that pauses for longer than its handshake took was only getting ready.
            Tls::Handshake { .. } if self.is_only_handshake() => {
                self.pause_before(read) > self.last.time_ns.saturating_sub(self.entry.start_ns)
            }
            _ => self.has_reply() || !self.is_asked(),
        }
    }

    fn pause_before(&self, read: Read) -> u64 {
        read.arrived_ns.unwrap_or(0).saturating_sub(self.last.time_ns)
    }

    /// Takes a read that does not end the turn.
    pub(super) fn read_more(&mut self, read: Read) {
        let may_be_whole = self.tls == Tls::Established
            && self.flight_bytes <= WHOLE_TLS_REQUEST_BYTES
            && self.pause_before(read) >= TLS_REQUEST_PAUSE_NS;
        match read.opening {
            Opening::Request | Opening::Batch | Opening::LongPoll => self.overlap(),
            Opening::TlsData if may_be_whole => self.overlap(),
            // A server may read a message's header by itself.
            Opening::OneWay if self.flight_bytes <= 4 => self.apart = Some(Apart::OneWay),
            _ => {}
        }
        if self.reply.take().is_some() && self.tls != Tls::No {
            let begins_as_handshake = read.opening == Opening::TlsHandshake;
            self.tls = Tls::Handshake { is_first_flight: false, begins_as_handshake };
            self.link = read.transfer.link;
            self.flight_bytes = 0;
        }
        self.flight_bytes += u64::from(read.transfer.bytes);
        self.last = read.touch;
    }

    /// Whether the write only closes the connection, perhaps long after the reply.
    pub(super) fn is_closed_by(&self, write: Transfer) -> bool {
        self.tls != Tls::No && self.has_reply() && TLS_CLOSE_BYTES.contains(&{ write.bytes })
    }

    pub(super) fn write(&mut self, touch: Touch, write: Transfer) {
        let has_paused = self.has_reply()
            && !self.is_socket_full()
            && touch.time_ns.saturating_sub(self.last.time_ns) >= PAUSE_NS;
        let is_first = !self.has_reply();
        let is_goodbye = self.tls == Tls::Established
            && self.flight_bytes <= TLS_GOODBYE_BYTES
            && TLS_CLOSE_BYTES.contains(&{ write.bytes });
        if is_first && is_goodbye {
            self.apart.get_or_insert(Apart::OneWay);
        }
        let reply = self.reply.get_or_insert_default();
        reply.may_be_continue = is_first && self.is_known_request && write.bytes == CONTINUE_BYTES;
        reply.pauses += u32::from(has_paused);
        reply.is_socket_full = write.has(Transfer::FULL);
        reply.held = None;
        self.last = touch;
    }

    /// Why the turn is no request. `has_ended` is false if the trace or datool's patience ends first.
    pub(super) fn apart(&self, has_ended: bool) -> Option<Apart> {
        let most_pauses = if has_ended { STREAM_PAUSES } else { ENDLESS_STREAM_PAUSES };
        if self.sharing.is_http2 || (self.sharing.doubtful_turns > 0 && self.is_asked()) {
            Some(Apart::Overlapping)
        } else if self.apart == Some(Apart::LongPoll) {
            self.apart
        } else if self.reply.is_some_and(|reply| reply.pauses >= most_pauses) {
            Some(Apart::Stream)
        } else if self.is_only_handshake() {
            Some(Apart::Handshake)
        } else {
            self.apart
        }
    }
}
