//! Cuts the stream into batches for the backlog. As a rule, a batch is a chunk of a recording's events.

use std::mem::take;

use super::{
    backlog::Backlog,
    batch::{Batch, Events},
    sorter::Sorter,
};
use crate::{
    analysis::totals::overview::Overview,
    event::{Event, Note, PackedEvents, Sink},
};

/// A batch is closed once it has this many notes, or this many events that are not packed.
const BATCH_LENGTH: usize = 4096;

/// The largest chunk that becomes one batch. All of a batch's events are in memory at once, so a
/// larger chunk is declined, and the reader unpacks it a few events at a time.
const MAX_PACKED_BYTES: usize = 1 << 20;

/// The sink of the thread that reads the stream.
pub(super) struct Cutter<'a, 'b> {
    backlog: &'a Backlog<'b>,
    /// The sorter for the jobs that this thread does while the backlog is full.
    sorter: Sorter<'b>,
    /// The notes of the batch that is being filled.
    notes: Vec<Note>,
    /// The events of the batch that is being filled.
    events: Vec<Event>,
}

impl<'a, 'b> Cutter<'a, 'b> {
    pub(super) fn new(backlog: &'a Backlog<'b>) -> Self {
        Self { backlog, sorter: backlog.sorter(), notes: Vec::new(), events: Vec::new() }
    }

    /// Works until every shard has had the whole stream, and returns the stream's overview. `None` if
    /// the backlog has closed early, so that the shards' sums are of no use.
    pub(super) fn finish(mut self) -> Option<Overview> {
        self.close_batch();
        self.backlog.work_off(&mut self.sorter)
    }

    fn close_batch(&mut self) {
        let events = take(&mut self.events);
        self.send(Events::Plain(events));
    }

    /// Adds a batch of these events, and of the notes before them, to the backlog.
    fn send(&mut self, events: Events) {
        self.backlog.add(Batch { notes: take(&mut self.notes), events }, &mut self.sorter);
    }
}

impl Sink for Cutter<'_, '_> {
    fn note(&mut self, note: &Note) {
        // A batch's notes come before its events, so a note after an event begins a new batch.
        if !self.events.is_empty() || self.notes.len() >= BATCH_LENGTH {
            self.close_batch();
        }
        self.notes.push(note.clone());
    }

    fn events(&mut self, events: &[Event]) {
        self.events.extend(events);
        if self.events.len() >= BATCH_LENGTH {
            self.close_batch();
        }
    }

    fn takes_packed(&mut self, packed: &PackedEvents) -> bool {
        if packed.raw_bytes.max(packed.stored.len()) > MAX_PACKED_BYTES {
            return false;
        }
        if !self.events.is_empty() {
            self.close_batch();
        }
        self.send(Events::Packed(packed.clone()));
        true
    }

    fn wants_more(&self) -> bool {
        !self.backlog.is_closed()
    }
}
