//! The batches that wait for their shards, and who works them off.
//!
//! A shard belongs to no thread. Whoever is free takes the shard with the most batches waiting, runs
//! one, and puts it back. The thread that decodes does so too whenever it is far enough ahead. So there
//! is one thread for each core, and none of them idles, whatever share of the work decoding is.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{
    analysis::Pass,
    event::{Event, Note, Sink as _},
};

/// How far decoding may run ahead of a shard.
const MAX_WAITING_BATCHES: usize = 16;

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
        let shard = |pass| Shard { pass: Some(Box::new(pass)), waiting: VecDeque::new() };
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
        self.work_until(&mut state, |it| it.shards[shard].waiting.len() < MAX_WAITING_BATCHES);
        state.spare.pop().unwrap_or_default()
    }

    /// The life of a thread that does nothing else.
    pub(super) fn work_until_closed(&self) {
        let _closer = Closer(self);
        self.work_until(&mut self.state.lock(), |_| false);
    }

    /// Returns when every batch has been taken up. Other threads may still be running the last ones.
    pub(super) fn work_off(&self) {
        let is_empty = |state: &State| state.shards.iter().all(|shard| shard.waiting.is_empty());
        self.work_until(&mut self.state.lock(), is_empty);
    }

    pub(super) fn into_passes(self) -> impl Iterator<Item = Pass> {
        self.state.into_inner().shards.into_iter().flat_map(|shard| shard.pass).map(|pass| *pass)
    }

    fn work_until(&self, state: &mut MutexGuard<'_, State>, is_enough: impl Fn(&State) -> bool) {
        while !state.is_closed && !is_enough(state) {
            let Some((shard, mut pass, mut batch)) = state.take_work() else {
                self.changed.wait(state);
                continue;
            };
            MutexGuard::unlocked(state, || batch.play_into(&mut pass));
            state.shards[shard].pass = Some(pass);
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
