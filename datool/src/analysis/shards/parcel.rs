//! A stretch of the stream, in the three forms that it takes on its way to the shards.

use std::sync::Arc;

use crate::{
    analysis::{Pass, totals::overview::Overview},
    event::{Event, Note, PackedEvents, Sink as _},
};

/// A thread's number. Those that only do jobs follow the one that reads.
pub(super) type Worker = usize;

/// As it was read.
pub(super) struct Parcel {
    /// They come before the events.
    pub(super) notes: Vec<Note>,
    pub(super) events: Events,
}

pub(super) enum Events {
    Packed(PackedEvents),
    Plain(Vec<Event>),
}

/// With most of its events in the batches of their shards.
#[derive(Default)]
pub(super) struct Sorted {
    pub(super) notes: Vec<Note>,
    pub(super) batches: Vec<Batch>,
    pub(super) held: Vec<Held>,
    /// Of this parcel's events alone.
    pub(super) counts: Overview,
}

/// An event that may start or end a thread, or tie it to others, and so waits for the router.
pub(super) struct Held {
    pub(super) event: Event,
    pub(super) shard: usize,
    /// How many events of that shard's batch come before it.
    pub(super) position: usize,
}

/// One shard's part.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) sorted_by: Worker,
    pub(super) notes: Vec<Arc<Note>>,
    pub(super) events: Vec<Event>,
    /// From the router, each with the number of `events` before it.
    pub(super) inserted: Vec<(usize, Event)>,
    /// How far the whole stream has come.
    pub(super) end_ns: u64,
}

impl Batch {
    /// Leaves it empty.
    pub(super) fn play_into(&mut self, pass: &mut Pass) {
        self.notes.drain(..).for_each(|note| pass.note(&note));
        let mut done = 0;
        for (position, event) in self.inserted.drain(..) {
            pass.events(&self.events[done..position]);
            pass.events(&[event]);
            done = position;
        }
        pass.events(&self.events[done..]);
        self.events.clear();
        // Its threads last until the end of the whole stream.
        pass.analyzer.overview.end_ns = self.end_ns;
    }
}
