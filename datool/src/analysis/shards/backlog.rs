//! The work that waits, and who does it.
//!
//! There are two kinds of job: to sort a parcel, and to play a shard's next batch. Whoever is free takes
//! one, and so does the thread that reads whenever it is far enough ahead. So it takes no more threads
//! than cores, and none of them idles, even if parcels, shards and cores differ in size and speed.
//!
//! As a rule, a batch is played by the thread that sorted it, and the shard moves to that thread. Two cores
//! need not share a cache, and a batch is far more to fetch from the other's than a shard's busy frames.
//! A shard that cannot keep up stays where it is, and takes anyone's batches.
//!
//! In the end a shard goes to the thread that has run it most. The allocator gives freed memory only to
//! the thread that had allocated it, so any other would hold a large tree twice while it makes the sums.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{
    Deal, MAX_SHARDS,
    parcel::{Batch, Parcel, Sorted, Worker},
    router::Router,
    sorter::Sorter,
};
use crate::analysis::{Analyzer, Options, Pass, totals::overview::Overview};

/// Enough to keep the others busy while the reading thread does a job.
const MAX_UNSORTED_PARCELS: usize = 2 * MAX_SHARDS;

/// How far sorting may run ahead of the slowest shard. Each of these takes a megabyte or a few.
const MAX_SORTED_PARCELS: usize = 6;

/// A shard with so many batches waiting is what holds the analysis up.
const FAR_BEHIND_BATCHES: usize = MAX_SORTED_PARCELS - 2;

pub(super) const READER: Worker = 0;

struct Shard {
    /// `None` while a thread runs it.
    pass: Option<Box<Pass>>,
    waiting: VecDeque<Batch>,
    /// Empty batches, kept for their memory.
    spare: Vec<Batch>,
    batches_by_worker: [usize; MAX_SHARDS],
}

impl Shard {
    fn suits(&self, worker: Worker) -> bool {
        self.waiting.len() >= FAR_BEHIND_BATCHES
            || self.waiting.front().is_some_and(|batch| batch.sorted_by == worker)
    }

    /// If it can, one whose memory is still in this worker's cache.
    fn empty_batch(&mut self, worker: Worker) -> Batch {
        let own = self.spare.iter().rposition(|batch| batch.sorted_by == worker);
        let spare = own.map(|index| self.spare.remove(index)).or_else(|| self.spare.pop());
        Batch { sorted_by: worker, ..spare.unwrap_or_default() }
    }
}

struct State<'a> {
    unsorted: VecDeque<Parcel>,
    /// How many parcels have been taken for sorting, and how many have passed the router.
    taken: usize,
    routed: usize,
    /// By number, those that wait for an earlier one.
    sorted: BTreeMap<usize, Sorted>,
    router: Router<'a>,
    shards: Vec<Shard>,
    is_closed: bool,
}

pub(super) struct Backlog<'a> {
    deal: &'a Deal,
    options: &'a Options,
    state: Mutex<State<'a>>,
    changed: Condvar,
}

/// Closes the backlog when its thread ends, by a panic too, so that no other waits for it for ever.
pub(super) struct Closer<'a, 'b>(pub(super) &'a Backlog<'b>);

impl Drop for Closer<'_, '_> {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl<'a> Backlog<'a> {
    pub(super) fn new(deal: &'a Deal, options: &'a Options) -> Self {
        let shard = |_| Shard {
            pass: Some(Box::new(Pass::new(Analyzer::new(options.clone())))),
            waiting: VecDeque::new(),
            spare: Vec::new(),
            batches_by_worker: Default::default(),
        };
        let state = State {
            unsorted: VecDeque::new(),
            taken: 0,
            routed: 0,
            sorted: BTreeMap::new(),
            router: Router::new(deal, options),
            shards: (0..deal.shards).map(shard).collect(),
            is_closed: false,
        };
        Self { deal, options, state: Mutex::new(state), changed: Condvar::new() }
    }

    /// A parcel that is damaged or ties threads together closes it early, and so does a panic.
    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Returns once there is room for another.
    pub(super) fn add(&self, parcel: Parcel, sorter: &mut Sorter<'_>) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.unsorted.push_back(parcel);
            self.changed.notify_all();
        }
        self.work_until(READER, sorter, &mut state, |it| it.unsorted.len() < MAX_UNSORTED_PARCELS);
    }

    pub(super) fn work_until_closed(&self, worker: Worker) {
        let _closer = Closer(self);
        self.work_until(worker, &mut self.sorter(), &mut self.state.lock(), |_| false);
    }

    /// Returns when every job is done. `None` if it has closed before that.
    pub(super) fn work_off(&self, sorter: &mut Sorter<'_>) -> Option<Overview> {
        let mut state = self.state.lock();
        self.work_until(READER, sorter, &mut state, |it| {
            it.unsorted.is_empty() && it.unfinished_parcels() == 0
        });
        state.shards.iter_mut().for_each(|shard| shard.spare.clear());
        (!state.is_closed).then(|| std::mem::take(&mut state.router.overview))
    }

    pub(super) fn sorter(&self) -> Sorter<'a> {
        Sorter::new(self.deal, self.options)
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
        sorter: &mut Sorter<'_>,
        state: &mut MutexGuard<'_, State<'a>>,
        is_enough: impl Fn(&State<'_>) -> bool,
    ) {
        while !state.is_closed && !is_enough(state) {
            if let Some((shard, mut pass, mut batch)) = state.take_batch(worker) {
                MutexGuard::unlocked(state, || batch.play_into(&mut pass));
                state.shards[shard].pass = Some(pass);
                state.shards[shard].batches_by_worker[worker] += 1;
                state.shards[shard].spare.push(batch);
            } else if let Some((number, parcel, batches)) = state.take_parcel(worker) {
                let sorted = MutexGuard::unlocked(state, || sorter.sort(parcel, batches));
                state.is_closed |= sorted.and_then(|sorted| state.route(number, sorted)).is_none();
            } else {
                self.changed.wait(state);
                continue;
            }
            self.changed.notify_all();
        }
    }
}

impl State<'_> {
    /// Those that have been taken for sorting, and that the slowest shard has not played to their end.
    fn unfinished_parcels(&self) -> usize {
        let unplayed = |shard: &Shard| shard.waiting.len() + usize::from(shard.pass.is_none());
        self.taken - self.routed + self.shards.iter().map(unplayed).max().unwrap_or(0)
    }

    fn can_sort(&self) -> bool {
        !self.unsorted.is_empty() && self.unfinished_parcels() < MAX_SORTED_PARCELS
    }

    /// From the free shard that is furthest behind. A worker with nothing to sort takes any batch.
    fn take_batch(&mut self, worker: Worker) -> Option<(usize, Box<Pass>, Batch)> {
        let is_idle = !self.can_sort();
        let (index, shard) = (self.shards.iter_mut().enumerate())
            .filter(|(_, shard)| shard.pass.is_some() && (is_idle || shard.suits(worker)))
            .max_by_key(|(_, shard)| (shard.suits(worker), shard.waiting.len()))?;
        let batch = shard.waiting.pop_front()?;
        Some((index, shard.pass.take()?, batch))
    }

    /// With its number, and an empty batch for each shard.
    fn take_parcel(&mut self, worker: Worker) -> Option<(usize, Parcel, Vec<Batch>)> {
        if !self.can_sort() {
            return None;
        }
        let parcel = self.unsorted.pop_front()?;
        let batches = self.shards.iter_mut().map(|shard| shard.empty_batch(worker)).collect();
        self.taken += 1;
        Some((self.taken - 1, parcel, batches))
    }

    /// Hands the shards all the batches whose turn has come. `None` if threads cannot be kept apart.
    fn route(&mut self, number: usize, sorted: Sorted) -> Option<()> {
        self.sorted.insert(number, sorted);
        while let Some(next) = self.sorted.remove(&self.routed) {
            for (shard, batch) in self.shards.iter_mut().zip(self.router.route(next)?) {
                shard.waiting.push_back(batch);
            }
            self.routed += 1;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::shards::parcel::Events;

    /// Whether the reader takes the first of so many batches that another worker has sorted.
    fn is_taken_from_another(batches: usize, unsorted: usize) -> bool {
        let (deal, options) = (Deal::new(1, &Default::default()), Options::default());
        let mut state = Backlog::new(&deal, &options).state.into_inner();
        let parcel = || Parcel { notes: Vec::new(), events: Events::Plain(Vec::new()) };
        state.unsorted.resize_with(batches + unsorted, parcel);
        for _ in 0..batches {
            let (number, _, batches) = state.take_parcel(READER + 1).unwrap();
            state.route(number, Sorted { batches, ..Sorted::default() }).unwrap();
        }
        let is_taken = state.take_batch(READER).is_some();
        assert_ne!(is_taken, state.take_batch(READER + 1).is_some());
        is_taken
    }

    #[test]
    fn a_batch_waits_for_its_sorter_unless_its_shard_is_far_behind_or_another_worker_is_idle() {
        assert!(!is_taken_from_another(FAR_BEHIND_BATCHES - 1, 1));
        assert!(is_taken_from_another(FAR_BEHIND_BATCHES, 1));
        assert!(is_taken_from_another(1, 0));
    }
}
