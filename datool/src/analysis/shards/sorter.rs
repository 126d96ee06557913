//! Unpacks a parcel and sorts its events by shard, without knowing what came before it.
//!
//! Nearly all events are of a thread that has already shown itself alive in the parcel, and go straight
//! to its shard. The others are held back for the `router`, which sees the parcels in their order.

use rustc_hash::FxHashMap;

use super::{
    Deal,
    parcel::{Batch, Events, Held, Parcel, Sorted},
};
use crate::{
    analysis::{Options, pairing::analyzer::may_follow_exit},
    event::{ANY_THREAD, Call, Event, EventKind, Step, TaskState},
    recording::Unpacker,
};

const RECENT_THREADS: usize = 256;

/// Each thread that does jobs has one.
pub(super) struct Sorter<'a> {
    deal: &'a Deal,
    options: &'a Options,
    unpacker: Unpacker,
}

impl<'a> Sorter<'a> {
    pub(super) fn new(deal: &'a Deal, options: &'a Options) -> Self {
        Self { deal, options, unpacker: Unpacker::default() }
    }

    /// Fills an empty batch for each shard. `None` if the parcel is damaged.
    pub(super) fn sort(&mut self, parcel: Parcel, batches: Vec<Batch>) -> Option<Sorted> {
        let mut sorting = Sorting {
            deal: self.deal,
            options: self.options,
            sorted: Sorted { notes: parcel.notes, batches, ..Sorted::default() },
            shard_by_tid: FxHashMap::default(),
            recent: [None; RECENT_THREADS],
        };
        match parcel.events {
            Events::Packed(packed) => self.unpacker.events(
                &packed,
                #[inline(always)]
                |event| sorting.push(event),
            )?,
            Events::Plain(events) => events.into_iter().for_each(|event| sorting.push(event)),
        }
        Some(sorting.sorted)
    }
}

/// A parcel that is under way.
struct Sorting<'a> {
    deal: &'a Deal,
    options: &'a Options,
    sorted: Sorted,
    /// For the threads that this parcel has shown to be alive.
    shard_by_tid: FxHashMap<u32, u8>,
    /// A cache in front of `shard_by_tid`, indexed by the low bits of the id.
    recent: [Option<(u32, u8)>; RECENT_THREADS],
}

impl Sorting<'_> {
    #[inline(always)]
    fn push(&mut self, event: Event) {
        match (&event.kind, self.recent[event.tid as usize % RECENT_THREADS]) {
            (EventKind::Call(call), Some((tid, shard)))
                if tid == event.tid && (!may_move(call) || self.deal.shards == 1) =>
            {
                self.sorted.counts.count(&event);
                self.sorted.batches[usize::from(shard)].events.push(event);
            }
            _ => self.push_any(event),
        }
    }

    #[inline(never)]
    fn push_any(&mut self, event: Event) {
        let Sorted { batches, held, counts, .. } = &mut self.sorted;
        counts.count(&event);
        let Event { pid, tid, kind, .. } = event;
        if tid == ANY_THREAD {
            return batches.iter_mut().for_each(|batch| batch.events.push(event));
        }
        if let EventKind::PeerName { other_tid, comm } = kind {
            counts.peer_names.insert(other_tid, comm.text());
            return;
        }
        let recent = &mut self.recent[tid as usize % RECENT_THREADS];
        let known_shard = match self.deal.shards {
            // It sees all threads, and so needs nothing decided for it.
            1 => Some(0),
            _ if concerns_router(&kind) => None,
            _ => self.shard_by_tid.get(&tid).copied(),
        };
        if let Some(shard) = known_shard {
            *recent = Some((tid, shard));
            return batches[usize::from(shard)].events.push(event);
        }
        if !self.options.wants_thread(pid, tid) {
            return;
        }
        let shard = self.deal.shard_of(tid);
        held.push(Held { event, shard, position: batches[shard].events.len() });
        if may_follow_exit(&kind) {
            self.shard_by_tid.remove(&tid);
            *recent = None;
        } else {
            self.shard_by_tid.insert(tid, shard as u8);
        }
    }
}

/// Whether the router must see it even if its thread is known.
fn concerns_router(kind: &EventKind) -> bool {
    match kind {
        EventKind::Call(call) => may_move(call),
        EventKind::SwitchOut { state, .. } => *state == TaskState::Dead,
        _ => matches!(kind, EventKind::Start(_) | EventKind::Exec(_)),
    }
}

/// Whether it is of a goroutine or a fiber, which may go on in another thread.
pub(super) fn may_move(call: &Call) -> bool {
    call.goroutine != 0 || matches!(call.step, Step::LeaveStack | Step::ResumeStack)
}
