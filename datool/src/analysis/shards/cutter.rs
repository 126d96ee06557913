//! Cuts the stream into parcels for the backlog. As a rule, a parcel is a chunk of a recording's events.

use std::mem::take;

use super::{
    backlog::Backlog,
    parcel::{Events, Parcel},
    sorter::Sorter,
};
use crate::{
    analysis::totals::overview::Overview,
    event::{Event, Note, PackedEvents, Sink},
};

/// A parcel closes at so many notes, or events that are not packed.
const PARCEL_LENGTH: usize = 4096;

/// All of a parcel's events are in memory at once. So those of a larger chunk come a few at a time.
const MAX_PACKED_BYTES: usize = 1 << 20;

pub(super) struct Cutter<'a, 'b> {
    backlog: &'a Backlog<'b>,
    /// For the jobs that this thread does while the backlog is full.
    sorter: Sorter<'b>,
    /// Of the parcel that is being filled.
    notes: Vec<Note>,
    events: Vec<Event>,
}

impl<'a, 'b> Cutter<'a, 'b> {
    pub(super) fn new(backlog: &'a Backlog<'b>) -> Self {
        Self { backlog, sorter: backlog.sorter(), notes: Vec::new(), events: Vec::new() }
    }

    /// Returns when every shard has had the whole stream. `None` if their sums are of no use.
    pub(super) fn finish(mut self) -> Option<Overview> {
        self.close_parcel();
        self.backlog.work_off(&mut self.sorter)
    }

    fn close_parcel(&mut self) {
        let events = take(&mut self.events);
        self.send(Events::Plain(events));
    }

    fn send(&mut self, events: Events) {
        self.backlog.add(Parcel { notes: take(&mut self.notes), events }, &mut self.sorter);
    }
}

impl Sink for Cutter<'_, '_> {
    fn note(&mut self, note: &Note) {
        if !self.events.is_empty() || self.notes.len() >= PARCEL_LENGTH {
            self.close_parcel();
        }
        self.notes.push(note.clone());
    }

    fn events(&mut self, events: &[Event]) {
        self.events.extend(events);
        if self.events.len() >= PARCEL_LENGTH {
            self.close_parcel();
        }
    }

    fn takes_packed(&mut self, packed: &PackedEvents) -> bool {
        if packed.raw_bytes.max(packed.stored.len()) > MAX_PACKED_BYTES {
            return false;
        }
        if !self.events.is_empty() {
            self.close_parcel();
        }
        self.send(Events::Packed(packed.clone()));
        true
    }

    fn wants_more(&self) -> bool {
        !self.backlog.is_closed()
    }
}
