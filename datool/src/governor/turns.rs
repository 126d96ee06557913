//! Keeps an eye on how long requests take, as far as bursts need to know that.
//!
//! The analysis knows better, but only once the stacks have their names. This sees each event as it leaves its ring.

use datool_common::LONGEST_QUICK_NS;
use rustc_hash::FxHashMap;

use crate::event::{Event, EventKind, Level, Opening, SocketStep, Transfer};

/// A turn is quick up to this duration at least. The kernel only counts such turns between bursts.
const LEAST_QUICK_NS: u64 = 1_000_000;
/// If so many turns within `SPAN_NS` are not quick, the limit is doubled. With a tenth as many it is halved.
const MOST_SLOW_TURNS: u32 = 100;
const SPAN_NS: u64 = 250_000_000;
const MAX_OPEN_TURNS: usize = 1 << 16;

pub(super) struct TurnWatch {
    pub(super) quick_ns: u64,
    /// When the present span began, and how many of its turns were not quick.
    span_start_ns: u64,
    slow_turns: u32,
    /// When each request arrived that has been read and has no reply yet, by its socket.
    arrivals_ns: FxHashMap<u32, u64>,
    /// When the present burst began, if there is one.
    burst_start_ns: Option<u64>,
    /// The longest request since the last burst that no burst has seen whole, and the longest that this one has.
    longest_missed_ns: u64,
    longest_caught_ns: u64,
}

impl TurnWatch {
    pub(super) fn new() -> Self {
        Self {
            quick_ns: LEAST_QUICK_NS,
            span_start_ns: 0,
            slow_turns: 0,
            arrivals_ns: FxHashMap::default(),
            burst_start_ns: Some(0),
            longest_missed_ns: 0,
            longest_caught_ns: 0,
        }
    }

    pub(super) fn change_level(&mut self, level: Level, now_ns: u64) {
        if self.burst_start_ns.is_some() {
            (self.longest_missed_ns, self.longest_caught_ns) = (0, 0);
        }
        self.burst_start_ns = (level == Level::Full).then_some(now_ns);
        if level != Level::Counts {
            self.arrivals_ns.clear();
        }
    }

    pub(super) fn take(&mut self, events: &[Event]) {
        for event in events {
            if let EventKind::Transfer(transfer) = event.kind
                && transfer.has(Transfer::ACCEPTED)
            {
                self.take_transfer(transfer, transfer.time_ns(event.time_ns));
            }
        }
    }

    fn take_transfer(&mut self, transfer: Transfer, time_ns: u64) {
        let socket = transfer.socket;
        match transfer.step {
            SocketStep::Read(Opening::Request | Opening::Unknown | Opening::TlsData) => {
                if self.arrivals_ns.len() < MAX_OPEN_TURNS {
                    self.arrivals_ns
                        .insert(socket, transfer.arrived_ns(time_ns).unwrap_or(time_ns));
                }
            }
            SocketStep::Write => {
                if let Some(arrived_ns) = self.arrivals_ns.remove(&socket) {
                    self.take_turn(arrived_ns, time_ns.saturating_sub(arrived_ns));
                }
            }
            _ => drop(self.arrivals_ns.remove(&socket)),
        }
    }

    fn take_turn(&mut self, arrived_ns: u64, duration_ns: u64) {
        let is_caught = self.burst_start_ns.is_some_and(|start_ns| arrived_ns >= start_ns);
        let longest_ns =
            if is_caught { &mut self.longest_caught_ns } else { &mut self.longest_missed_ns };
        *longest_ns = duration_ns.max(*longest_ns);
        self.slow_turns += u32::from(duration_ns > self.quick_ns);
        if self.slow_turns == MOST_SLOW_TURNS {
            self.quick_ns = (2 * self.quick_ns).min(LONGEST_QUICK_NS);
            (self.span_start_ns, self.slow_turns) = (arrived_ns + duration_ns, 0);
        }
    }

    /// Call it often while requests are observed.
    pub(super) fn pass_time(&mut self, now_ns: u64) {
        if now_ns.saturating_sub(self.span_start_ns) >= SPAN_NS {
            if self.slow_turns <= MOST_SLOW_TURNS / 10 {
                self.quick_ns = (self.quick_ns / 2).max(LEAST_QUICK_NS);
            }
            (self.span_start_ns, self.slow_turns) = (now_ns, 0);
        }
    }

    /// Whether far slower requests have come since the last burst than this one has seen.
    pub(super) fn has_missed_the_tail(&self) -> bool {
        self.longest_missed_ns > (2 * self.longest_caught_ns).max(LEAST_QUICK_NS)
    }

    /// Whether a request of this burst that had arrived by `admitted_ns` is open, and is known to be slow.
    pub(super) fn has_slow_open_turn(&self, admitted_ns: u64, now_ns: u64) -> bool {
        /// The newest events are held back for a moment, and a reply may be among them.
        const LAG_NS: u64 = 3_000_000;
        let latest_ns = admitted_ns.min(now_ns.saturating_sub(self.quick_ns + LAG_NS));
        let admitted = self.burst_start_ns.unwrap_or(u64::MAX)..=latest_ns;
        self.arrivals_ns.values().any(|arrived_ns| admitted.contains(arrived_ns))
    }
}
