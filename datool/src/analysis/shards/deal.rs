//! Deals the threads out to the shards, so that each shard gets about as many events.
//!
//! Only the start of the stream is surveyed. A thread that shows up later gets a shard by its id.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::event::{Event, Note, Sink};

/// How many events are enough to tell the busy threads. A shorter stream is not worth a second core.
const SURVEYED_EVENTS: usize = 100_000;

/// Says which thread goes to which shard.
pub(in crate::analysis) struct Deal {
    /// The number of shards.
    pub(super) shards: usize,
    /// The shards of the threads that the survey has seen.
    shard_by_tid: FxHashMap<u32, usize>,
}

impl Deal {
    /// Gives each thread, the busiest first, to the shard that has the fewest events so far.
    pub(in crate::analysis) fn new(shards: usize, events_by_tid: &FxHashMap<u32, usize>) -> Self {
        let mut threads = Vec::from_iter(events_by_tid);
        threads.sort_by_key(|(tid, events)| (Reverse(**events), **tid));
        let mut events_by_shard = vec![0; shards];
        let mut shard_by_tid = FxHashMap::default();
        for (&tid, &events) in threads {
            let lightest = (0..shards).min_by_key(|shard| events_by_shard[*shard]).unwrap_or(0);
            events_by_shard[lightest] += events;
            shard_by_tid.insert(tid, lightest);
        }
        Self { shards, shard_by_tid }
    }

    pub(super) fn shard_of(&self, tid: u32) -> usize {
        self.shard_by_tid.get(&tid).copied().unwrap_or(tid as usize % self.shards)
    }
}

/// Counts each thread's events at the start of a stream.
#[derive(Default)]
pub(super) struct Survey {
    events: usize,
    pub(super) events_by_tid: FxHashMap<u32, usize>,
}

impl Sink for Survey {
    fn note(&mut self, _: &Note) {}

    fn events(&mut self, events: &[Event]) {
        self.events += events.len();
        for event in events {
            *self.events_by_tid.entry(event.tid).or_default() += 1;
        }
    }

    fn wants_more(&self) -> bool {
        self.events < SURVEYED_EVENTS
    }
}
