//! Counts the quick turns of connections between bursts, so that they take no records.
//!
//! The analysis decides what is a request, and this file does not repeat its rules. It only *withholds* the reads and
//! writes of a turn for as long as that is plain: one flight of bytes has come, and a reply has left at once. As soon
//! as the turn is slow or odd in any way, it is *released*: what was withheld is sent late, and all the rest as usual.
//!
//! Nothing tells which write is a reply's last. So each write counts the turn anew, and takes the last count back.

use aya_ebpf::{
    macros::map,
    maps::{HashMap, PerCpuArray},
};
use datool_common::{
    COUNTED_LISTENERS, HANGING_NS, HEAD_BYTES, LevelRow, Turn, TurnCounts, WITHHELD_HEAD_BYTES,
    level, phase, transfer, turn_bucket_of,
};

use crate::{
    arrivals::Arrival,
    heads, ring,
    sock::{Sock, opaque},
    waits,
};

/// MySQL reads a header of this size by itself. The next read's bytes are then added to the head.
const HEADER_BYTES: usize = 4;
/// The size of HTTP's `100 Continue`.
const CONTINUE_BYTES: u32 = 25;
/// So many turns after an overlap are sent, since requests may share their connection.
const FLIGHTS_AFTER_OVERLAP: u8 = 100;

/// Each listener's row in the counts, by [`Sock::listener_key`]. User space adds a listener when it has seen a read.
#[map]
static LISTENERS: HashMap<u64, u32> = HashMap::with_max_entries(16 * COUNTED_LISTENERS, 0);

/// The loader gives it its size.
#[map]
static TURN_COUNTS: PerCpuArray<TurnCounts> = PerCpuArray::with_max_entries(1, 0);

/// Forgets the turn if its socket is another by now, or has gone unwatched meanwhile. Returns whether user space
/// is left with a read that will get no reply.
#[inline(always)]
pub fn renew(turn: &mut Turn, is_new_socket: bool, orders: &LevelRow) -> bool {
    let watched_since = orders.watched_since_ns as u32;
    let is_current = turn.watched_since == watched_since;
    if is_current && !is_new_socket {
        return false;
    }
    let is_left_open = is_current && turn.phase == phase::SENT_READ;
    turn.watched_since = watched_since;
    (turn.phase, turn.is_known, turn.listener, turn.flights_to_send) = (phase::IDLE, 0, 0, 0);
    is_left_open
}

/// Takes a read, and says whether it is withheld.
#[inline(always)]
pub fn withholds_read(
    turn: &mut Turn,
    (sock, reader_pid): (Sock, u32),
    arrival: Arrival,
    bytes: u32,
    orders: &LevelRow,
) -> bool {
    let has_overlap = arrival.flags & transfer::WROTE_SINCE != 0 && turn.phase != phase::IDLE;
    if has_overlap {
        turn.flights_to_send = turn.flights_to_send.max(FLIGHTS_AFTER_OVERLAP);
    } else if turn.phase == phase::WITHHELD_REPLY {
        turn.phase = phase::IDLE;
    }
    if orders.level != level::COUNTS || turn.flights_to_send != 0 {
        return false;
    }
    if bytes == 0 {
        return is_over_unheard(turn);
    }
    match turn.phase {
        phase::IDLE | phase::SENT_REPLY if arrival.time_ns >= orders.watched_since_ns => {
            begin(turn, (sock, reader_pid), arrival, bytes).is_some()
        }
        phase::WITHHELD_READ if arrival.time_ns == turn.arrived_ns => {
            read_more(turn, bytes);
            true
        }
        _ => false,
    }
}

#[inline(always)]
fn begin(
    turn: &mut Turn,
    (sock, reader_pid): (Sock, u32),
    arrival: Arrival,
    bytes: u32,
) -> Option<()> {
    if turn.listener == 0 {
        // SAFETY: entries are never removed or replaced, and the value is copied at once.
        turn.listener = *unsafe { LISTENERS.get(sock.listener_key(reader_pid)) }? as u8 + 1;
    }
    turn.head_bytes = heads::copy::<WITHHELD_HEAD_BYTES>(turn.head.as_mut_ptr(), bytes) as u16;
    if heads::flights_to_send(&turn.head) != 0 && turn.head_bytes != 0 {
        return None;
    }
    (turn.arrived_ns, turn.flags, turn.read_bytes) = (arrival.time_ns, arrival.flags, bytes);
    (turn.read_ns, turn.written_ns) = (waits::now_ns(), 0);
    turn.phase = phase::WITHHELD_READ;
    Some(())
}

#[inline(always)]
fn read_more(turn: &mut Turn, bytes: u32) {
    if turn.read_bytes == HEADER_BYTES as u32 {
        let rest = turn.head[HEADER_BYTES..].as_mut_ptr();
        turn.head_bytes +=
            heads::copy::<{ WITHHELD_HEAD_BYTES - HEADER_BYTES }>(rest, bytes) as u16;
    }
    turn.read_bytes = turn.read_bytes.saturating_add(bytes);
}

/// Takes a write, and says whether it is withheld. `has_left` is true if all its bytes have left the socket.
#[inline(always)]
pub fn withholds_write(turn: &mut Turn, bytes: u32, has_left: bool, orders: &LevelRow) -> bool {
    let is_plain = has_left && !may_be_continue(turn, bytes);
    if orders.level != level::COUNTS || !is_withheld(turn) || !is_plain {
        return false;
    }
    let now_ns = waits::now_ns();
    if now_ns.wrapping_sub(turn.arrived_ns) > orders.quick_ns {
        return false;
    }
    take_count_back(turn);
    (turn.written_ns, turn.phase) = (now_ns, phase::WITHHELD_REPLY);
    count(turn, 1);
    true
}

/// Whether a write of this size may only ask for the rest of an HTTP request.
#[inline(always)]
fn may_be_continue(turn: &Turn, bytes: u32) -> bool {
    bytes == CONTINUE_BYTES && matches!(turn.head[..2], [b'P', b'O' | b'U' | b'A'])
}

#[inline(always)]
fn is_withheld(turn: &Turn) -> bool {
    turn.phase >= phase::WITHHELD_READ
}

/// Whether it is a withheld read that has no reply yet.
#[inline(always)]
pub fn is_unanswered(turn: &Turn) -> bool {
    turn.phase == phase::WITHHELD_READ
}

/// Whether it is such a read, and so old that its reply would no longer be counted here.
#[inline(always)]
pub fn hangs_withheld(turn: &Turn) -> bool {
    let Some(orders) = crate::level::row() else { return false };
    let waited_ns = waits::now_ns().saturating_sub(turn.arrived_ns);
    is_unanswered(turn)
        && turn.watched_since == orders.watched_since_ns as u32
        && waited_ns > orders.quick_ns.max(HANGING_NS)
}

/// Whether the socket's end would tell user space nothing.
#[inline(always)]
pub fn is_over_unheard(turn: &Turn) -> bool {
    turn.is_known == 0 && !is_unanswered(turn)
}

#[inline(always)]
fn take_count_back(turn: &Turn) {
    if turn.phase == phase::WITHHELD_REPLY {
        count(turn, 1_u32.wrapping_neg());
    }
}

#[inline(always)]
fn count(turn: &Turn, change: u32) -> Option<()> {
    let orders = crate::level::row()?;
    if turn.arrived_ns < orders.counted_from_ns || turn.arrived_ns >= orders.counted_until_ns {
        return None;
    }
    let counts = TURN_COUNTS.get_ptr_mut(u32::from(turn.listener).wrapping_sub(1))?;
    // SAFETY: array rows live as long as the map, and the additions are atomic.
    let TurnCounts { by_duration, by_queue } = unsafe { &mut *counts };
    for (buckets, until_ns) in [(by_duration, turn.written_ns), (by_queue, turn.read_ns)] {
        let bucket = turn_bucket_of(until_ns.saturating_sub(turn.arrived_ns));
        ring::add(buckets.get_mut(opaque(bucket.into()) as usize)?, change);
    }
    Some(())
}

/// Leaves the turn to user space. If it was withheld, `send` gets it first.
#[inline(always)]
pub fn release(turn: &mut Turn, send: impl FnOnce(&Turn)) {
    if is_withheld(turn) {
        take_count_back(turn);
        send(turn);
        turn.phase = if is_unanswered(turn) { phase::SENT_READ } else { phase::SENT_REPLY };
        turn.is_known = 1;
    }
}

/// Notes that a read with this head has been sent.
#[inline(always)]
pub fn note_sent_read(turn: &mut Turn, head: &[u8; HEAD_BYTES]) {
    (turn.phase, turn.is_known) = (phase::SENT_READ, 1);
    [turn.head[0], turn.head[1]] = [head[0], head[1]];
    turn.flights_to_send = turn.flights_to_send.saturating_sub(1).max(heads::flights_to_send(head));
}

#[inline(always)]
pub fn note_sent_write(turn: &mut Turn, bytes: u32) {
    (turn.phase, turn.is_known) = (phase::SENT_REPLY, 1);
    if may_be_continue(turn, bytes) {
        turn.flights_to_send |= 1;
    }
}

/// Notes that the socket's end has been sent. A reply before it is complete, and stays in the counts.
#[inline(always)]
pub fn note_sent_end(turn: &mut Turn) {
    turn.phase = phase::IDLE;
}
