//! The batches that wait for their shards, and who works them off.
//!
//! A shard belongs to no thread. Whoever is free takes the shard with the most batches waiting, runs
//! one, and puts it back. The thread that decodes does so too whenever it is far enough ahead. So there
//! is one thread for each core, and none of them idles, whatever share of the work decoding is.
//!
//! In the end a shard goes to the thread that has run it most. The allocator gives freed memory only to
//! the thread that had allocated it, so any other would hold a large tree twice while it makes the sums.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::MAX_SHARDS;
use crate::{
    analysis::Pass,
    event::{Event, Note, Sink as _},
};

/// How far decoding may run ahead of a shard.
const MAX_WAITING_BATCHES: usize = 16;

/// A thread's number. Those that only run shards follow the one that decodes.
pub(super) type Worker = usize;
pub(super) const DECODER: Worker = 0;

/// A stretch of one shard's stream.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) events: Vec<Event>,
    /// Each with the number of events before it.
    pub(super) notes: Vec<(usize, Arc<Note>)>,
    /// How far the whole stream has come.
    pub(super) end_ns: u64,
}

impl Batch {
    pub(super) fn push_note(&mut self, note: &Arc<Note>) {
        self.notes.push((self.events.len(), Arc::clone(note)));
    }

    fn play_into(&mut self, pass: &mut Pass) {
        let mut done = 0;
        for (position, note) in self.notes.drain(..) {
            pass.events(&self.events[done..position]);
            pass.note(&note);
            done = position;
        }
        pass.events(&self.events[done..]);
        self.events.clear();
        // Its threads last until the end of the whole stream.
        pass.analyzer.overview.end_ns = self.end_ns;
    }
}

struct Shard {
    /// `None` while a thread runs it.
    pass: Option<Box<Pass>>,
    waiting: VecDeque<Batch>,
    batches_by_worker: [usize; MAX_SHARDS + 1],
}

struct State {
    shards: Vec<Shard>,
    /// Empty batches, kept for their memory.
    spare: Vec<Batch>,
    is_closed: bool,
}

pub(super) struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
}

/// Closes the backlog when its thread ends, by a panic too, so that no other waits for it for ever.
pub(super) struct Closer<'a>(pub(super) &'a Backlog);

impl Drop for Closer<'_> {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl Backlog {
    pub(super) fn new(passes: impl Iterator<Item = Pass>) -> Self {
        let shard = |pass| Shard {
            pass: Some(Box::new(pass)),
            waiting: VecDeque::new(),
            batches_by_worker: Default::default(),
        };
        let state =
            State { shards: passes.map(shard).collect(), spare: Vec::new(), is_closed: false };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Returns an empty batch, once that shard has room for it.
    pub(super) fn add(&self, shard: usize, batch: Batch) -> Batch {
        let mut state = self.state.lock();
        // Another thread has panicked, so nobody would take it up.
        if state.is_closed {
            return Batch::default();
        }
        state.shards[shard].waiting.push_back(batch);
        self.changed.notify_all();
        self.work_until(DECODER, &mut state, |it| {
            it.shards[shard].waiting.len() < MAX_WAITING_BATCHES
        });
        state.spare.pop().unwrap_or_default()
    }

    pub(super) fn work_until_closed(&self, worker: Worker) {
        let _closer = Closer(self);
        self.work_until(worker, &mut self.state.lock(), |_| false);
    }

    /// Returns when every batch has been run.
    pub(super) fn work_off(&self) {
        let is_idle = |shard: &Shard| shard.waiting.is_empty() && shard.pass.is_some();
        self.work_until(DECODER, &mut self.state.lock(), |state| state.shards.iter().all(is_idle));
    }

    /// The shards that this thread has run most, with their numbers. A whole stream gives each shard at
    /// least one batch, so each goes to some thread.
    pub(super) fn take_passes(&self, worker: Worker) -> Vec<(usize, Pass)> {
        let take = |(index, shard): (usize, &mut Shard)| {
            let most =
                shard.batches_by_worker.iter().enumerate().max_by_key(|(_, count)| **count)?;
            Some((index, *shard.pass.take_if(|_| most.0 == worker)?))
        };
        self.state.lock().shards.iter_mut().enumerate().filter_map(take).collect()
    }

    fn work_until(
        &self,
        worker: Worker,
        state: &mut MutexGuard<'_, State>,
        is_enough: impl Fn(&State) -> bool,
    ) {
        while !state.is_closed && !is_enough(state) {
            let Some((shard, mut pass, mut batch)) = state.take_work() else {
                self.changed.wait(state);
                continue;
            };
            MutexGuard::unlocked(state, || batch.play_into(&mut pass));
            state.shards[shard].pass = Some(pass);
            state.shards[shard].batches_by_worker[worker] += 1;
            state.spare.push(batch);
            self.changed.notify_all();
        }
    }
}

impl State {
    fn take_work(&mut self) -> Option<(usize, Box<Pass>, Batch)> {
        let free = self.shards.iter_mut().enumerate().filter(|(_, shard)| shard.pass.is_some());
        let (index, shard) = free.max_by_key(|(_, shard)| shard.waiting.len())?;
        let batch = shard.waiting.pop_front()?;
        Some((index, shard.pass.take()?, batch))
    }
}
