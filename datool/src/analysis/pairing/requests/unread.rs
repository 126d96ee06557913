//! The requests that nobody has read. Only a watcher's trace has them, from its searches through the open sockets.
//!
//! Once one is read, it is a turn like any other. One that is still there at the end counts as incomplete.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{
    MAX_OPEN_TURNS, Requests,
    endings::Ending,
    paths::LegKind,
    turn::{Touch, Turn},
};
use crate::{
    analysis::{Entry, Reason, StackId, Stage, totals::aggregator::Aggregator},
    event::{Event, SiteId, Transfer},
};

/// A request that the searches have not found again for this long is forgotten, since its connection must have closed.
const MEMORY_NS: u64 = 15_000_000_000;

struct Waiting {
    function: usize,
    stage: Stage,
    link: u32,
    /// The thread that would most likely read it, at the moment when it was last found.
    reader: Touch,
}

#[derive(Default)]
pub(super) struct Unread {
    /// By the listener and the arrival.
    waiting: BTreeMap<(SiteId, u64), Waiting>,
    /// The latest read on each listener.
    readers: FxHashMap<SiteId, Touch>,
}

impl Unread {
    pub(super) fn note_read(&mut self, site: SiteId, arrived_ns: Option<u64>, reader: Touch) {
        self.readers.insert(site, reader);
        if let Some(arrived_ns) = arrived_ns.filter(|_| !self.waiting.is_empty()) {
            self.waiting.remove(&(site, arrived_ns));
        }
    }

    pub(super) fn forget_old(&mut self, now_ns: u64) {
        self.waiting.retain(|_, it| it.reader.time_ns.saturating_add(MEMORY_NS) > now_ns);
    }

    /// Each one's function, its arrival, and when it was last found.
    pub(super) fn all(&self) -> impl Iterator<Item = (usize, u64, u64)> {
        self.waiting
            .iter()
            .map(|((_, arrived_ns), it)| (it.function, *arrived_ns, it.reader.time_ns))
    }
}

impl Requests {
    pub(super) fn note_unread(
        &mut self,
        transfer: Transfer,
        event: &Event,
        aggregator: &Aggregator,
    ) {
        let Event { time_ns, pid, tid, .. } = *event;
        let site = aggregator.functions.site(transfer.site);
        let Some((site, arrived_ns)) = site.zip(transfer.arrived_ns(time_ns)) else { return };
        // The bytes may be the rest of an upload, the next request of a pipeline, or a client's word in a stream.
        let is_of_open_turn = self
            .open
            .get(&{ transfer.socket })
            .is_some_and(|turn| !turn.is_plainly_answered() || turn.last.time_ns > arrived_ns);
        if is_of_open_turn || self.unread.waiting.len() >= MAX_OPEN_TURNS {
            return;
        }
        let mut reader = Touch { time_ns, pid, tid };
        let mut stage = Stage::ReceiveQueue;
        if transfer.has(Transfer::BEFORE_ACCEPT) {
            stage = Stage::AcceptQueue;
            // A master holds the listener too, and accepts nothing.
            reader =
                self.unread.readers.get(&{ transfer.site }).map_or(reader, |it| it.at(time_ns));
        }
        let waiting =
            Waiting { function: site.function as usize, stage, link: transfer.link, reader };
        self.unread.waiting.insert((transfer.site, arrived_ns), waiting);
    }

    /// Ends those that are left at the end of the trace.
    pub(super) fn end_unread(&mut self, aggregator: &mut Aggregator) {
        for ((_, start_ns), Waiting { function, stage, link, reader }) in
            std::mem::take(&mut self.unread.waiting)
        {
            self.started += 1;
            // It needs a stack id that no other turn has, and no thread has given it one. Threads count their serial
            // numbers up from zero, so these count down from the largest.
            let stack = StackId { thread: 0, serial: u64::MAX - self.started };
            let entry = Entry { start_ns, stack, depth: 0, function };
            let mut turn = Turn::unread(self.started, entry, reader);
            turn.link = link;
            turn.burst_ns = self.burst_ns().filter(|ns| *ns <= start_ns);
            let ending = Ending::TraceEnd { time_ns: reader.time_ns, reason: Reason::StillRunning };
            self.end_with_leg(turn, LegKind::Queue(stage), ending, aggregator);
        }
    }
}
