//! A batch is a stretch of the stream. It takes three forms on its way to the shards.
//!
//! ```text
//!   cutter -> Batch -> sorter -> SortedBatch -> router -> a ShardPart for each shard
//! ```

use std::sync::Arc;

use crate::{
    analysis::{Pass, totals::overview::Overview},
    event::{Event, Note, PackedEvents, Sink as _},
};

/// The number of a thread that does the analysis. The one that reads the stream comes first.
pub(super) type Worker = usize;

/// A stretch of the stream, as it was read.
pub(super) struct Batch {
    /// The notes, which all come before the events.
    pub(super) notes: Vec<Note>,
    pub(super) events: Events,
}

pub(super) enum Events {
    /// A chunk of a recording, which the sorter has to unpack.
    Packed(PackedEvents),
    Plain(Vec<Event>),
}

/// A batch that has been sorted, so that most of its events are in the parts of their shards.
#[derive(Default)]
pub(super) struct SortedBatch {
    pub(super) notes: Vec<Note>,
    /// One part for each shard.
    pub(super) parts: Vec<ShardPart>,
    /// The events that the router has to decide about.
    pub(super) held: Vec<HeldEvent>,
    /// The counts of this batch's events alone.
    pub(super) counts: Overview,
}

/// An event that may start or end a thread, or tie it to others, and so waits for the router.
pub(super) struct HeldEvent {
    pub(super) event: Event,
    pub(super) shard: usize,
    /// How many events of that shard's part come before this one.
    pub(super) position: usize,
}

/// One shard's part of a batch.
#[derive(Default)]
pub(super) struct ShardPart {
    /// The worker that filled the part, and so may still have it in its CPU's cache.
    pub(super) sorted_by: Worker,
    pub(super) notes: Vec<Arc<Note>>,
    pub(super) events: Vec<Event>,
    /// The events that the router has added, each with the number of `events` before it.
    pub(super) inserted: Vec<(usize, Event)>,
    /// The time that the whole stream has reached at the end of this batch.
    pub(super) end_ns: u64,
}

impl ShardPart {
    /// Feeds the notes and events to the shard's pass in their order, and leaves the part empty.
    pub(super) fn play_into(&mut self, pass: &mut Pass) {
        for note in self.notes.drain(..) {
            pass.note(&note);
        }
        let mut played = 0;
        for (position, event) in self.inserted.drain(..) {
            pass.events(&self.events[played..position]);
            pass.events(&[event]);
            played = position;
        }
        pass.events(&self.events[played..]);
        self.events.clear();
        // The shard's threads last until the end of the whole stream, not only until its own last event.
        pass.analyzer.overview.end_ns = self.end_ns;
    }
}
