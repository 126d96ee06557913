//! Unpacks a batch and sorts its events by shard, without knowing what came before it.
//!
//! Nearly all events are of a thread that has already shown itself alive in the batch, and go straight
//! to its shard. The others are held back for the `router`, which sees the batches in their order.

use rustc_hash::FxHashMap;

use super::{
    Deal,
    batch::{Batch, Events, HeldEvent, ShardPart, SortedBatch},
};
use crate::{
    analysis::{Options, pairing::analyzer::may_follow_exit},
    event::{ANY_THREAD, Call, Event, EventKind, Step, TaskState},
    recording::Unpacker,
};

/// The size of the cache of recently seen threads.
const RECENT_THREADS: usize = 256;

/// Sorts batches, one at a time. Each worker has a sorter of its own.
pub(super) struct Sorter<'a> {
    deal: &'a Deal,
    options: &'a Options,
    unpacker: Unpacker,
}

impl<'a> Sorter<'a> {
    pub(super) fn new(deal: &'a Deal, options: &'a Options) -> Self {
        Self { deal, options, unpacker: Unpacker::default() }
    }

    /// Sorts a batch into `parts`, which has an empty part for each shard. `None` if the batch is damaged.
    pub(super) fn sort(&mut self, batch: Batch, parts: Vec<ShardPart>) -> Option<SortedBatch> {
        let mut sorting = Sorting {
            deal: self.deal,
            options: self.options,
            sorted: SortedBatch { notes: batch.notes, parts, ..SortedBatch::default() },
            shard_by_tid: FxHashMap::default(),
            recent: [None; RECENT_THREADS],
        };
        match batch.events {
            Events::Packed(packed) => self.unpacker.events(
                &packed,
                #[inline(always)]
                |event| sorting.push(event),
            )?,
            Events::Plain(events) => {
                for event in events {
                    sorting.push(event);
                }
            }
        }
        Some(sorting.sorted)
    }
}

/// The state of a batch that is being sorted.
struct Sorting<'a> {
    deal: &'a Deal,
    options: &'a Options,
    sorted: SortedBatch,
    /// The shards of the threads that this batch has shown to be alive.
    shard_by_tid: FxHashMap<u32, u8>,
    /// A cache in front of `shard_by_tid`, indexed by the low bits of the thread id.
    recent: [Option<(u32, u8)>; RECENT_THREADS],
}

impl Sorting<'_> {
    /// Sorts one event. A call of a thread in the cache takes the fast path.
    #[inline(always)]
    fn push(&mut self, event: Event) {
        match (&event.kind, self.recent[event.tid as usize % RECENT_THREADS]) {
            (EventKind::Call(call), Some((tid, shard)))
                if tid == event.tid && (!may_move(call) || self.deal.shards == 1) =>
            {
                self.sorted.counts.count(&event);
                self.sorted.parts[usize::from(shard)].events.push(event);
            }
            _ => self.push_any(event),
        }
    }

    /// The slow path of [`Self::push`], which can take any event.
    #[inline(never)]
    fn push_any(&mut self, event: Event) {
        let SortedBatch { parts, held, counts, .. } = &mut self.sorted;
        counts.count(&event);
        let Event { pid, tid, kind, .. } = event;
        if tid == ANY_THREAD {
            for part in parts {
                part.events.push(event);
            }
            return;
        }
        if let EventKind::PeerName { other_tid, comm } = kind {
            counts.peer_names.insert(other_tid, comm.text());
            return;
        }
        let recent = &mut self.recent[tid as usize % RECENT_THREADS];
        let known_shard = match self.deal.shards {
            // A single shard sees all threads, and so needs nothing decided for it.
            1 => Some(0),
            _ if concerns_router(&kind) => None,
            _ => self.shard_by_tid.get(&tid).copied(),
        };
        if let Some(shard) = known_shard {
            *recent = Some((tid, shard));
            parts[usize::from(shard)].events.push(event);
            return;
        }
        if !self.options.wants_thread(pid, tid) {
            return;
        }
        let shard = self.deal.shard_of(tid);
        held.push(HeldEvent { event, shard, position: parts[shard].events.len() });
        if may_follow_exit(&kind) {
            // The thread may be gone, so the router must see its next event too.
            self.shard_by_tid.remove(&tid);
            *recent = None;
        } else {
            self.shard_by_tid.insert(tid, shard as u8);
        }
    }
}

/// Whether the router must see the event even if its thread is known to be alive.
fn concerns_router(kind: &EventKind) -> bool {
    match kind {
        EventKind::Call(call) => may_move(call),
        EventKind::SwitchOut { state, .. } => *state == TaskState::Dead,
        _ => matches!(kind, EventKind::Start(_) | EventKind::Exec(_)),
    }
}

/// Whether the call event belongs to a goroutine or a fiber, which may go on in another thread.
pub(super) fn may_move(call: &Call) -> bool {
    call.goroutine != 0 || matches!(call.step, Step::LeaveStack | Step::ResumeStack)
}
