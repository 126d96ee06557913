//! Holds the work that waits, and decides which worker does it.
//!
//! There are two kinds of job: to sort a batch, and to play a shard's next part. Any free worker takes
//! one, and so does the thread that reads whenever it is far enough ahead. So there are no more threads
//! than cores, and none of them idles, even if batches, shards and cores differ in size and speed.
//!
//! As a rule, a part is played by the worker that sorted it, and the shard moves to that worker. Two cores
//! need not share a cache, and a part is far more to fetch from the other's than a shard's busy frames.
//! A shard that cannot keep up stays where it is, and takes anyone's parts.
//!
//! In the end a shard goes to the worker that has run it most. The allocator gives freed memory only to
//! the thread that had allocated it, so any other would hold a large tree twice while it makes the sums.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{
    Deal, MAX_SHARDS,
    batch::{Batch, ShardPart, SortedBatch, Worker},
    router::Router,
    sorter::Sorter,
};
use crate::analysis::{Analyzer, Options, Pass, totals::overview::Overview};

/// How far reading may run ahead of sorting. This is enough to keep the other workers busy while the
/// reading thread does a job.
const MAX_UNSORTED_BATCHES: usize = 2 * MAX_SHARDS;

/// How far sorting may run ahead of the slowest shard. Each sorted batch takes a megabyte or a few.
const MAX_SORTED_BATCHES: usize = 6;

/// A shard with this many parts waiting is what holds the analysis up.
const FAR_BEHIND_PARTS: usize = MAX_SORTED_BATCHES - 2;

/// The worker that also reads the stream.
pub(super) const READER: Worker = 0;

struct Shard {
    /// The shard's analysis. `None` while a worker has taken it to play a part.
    pass: Option<Box<Pass>>,
    /// The parts that have been routed and are yet to be played, oldest first.
    waiting: VecDeque<ShardPart>,
    /// Empty parts, kept for their memory.
    spare: Vec<ShardPart>,
    /// How many of the shard's parts each worker has played.
    parts_by_worker: [usize; MAX_SHARDS],
}

impl Shard {
    /// Whether this worker should play the shard's next part, even if it could sort instead.
    fn suits(&self, worker: Worker) -> bool {
        self.waiting.len() >= FAR_BEHIND_PARTS
            || self.waiting.front().is_some_and(|part| part.sorted_by == worker)
    }

    /// The worker that has played most of the shard's parts.
    fn main_worker(&self) -> Option<Worker> {
        (0..MAX_SHARDS).max_by_key(|worker| self.parts_by_worker[*worker])
    }

    /// Returns an empty part for this worker to fill: if possible, one that is still in its cache.
    fn empty_part(&mut self, worker: Worker) -> ShardPart {
        let spare = match self.spare.iter().rposition(|part| part.sorted_by == worker) {
            Some(index) => Some(self.spare.remove(index)),
            None => self.spare.pop(),
        };
        ShardPart { sorted_by: worker, ..spare.unwrap_or_default() }
    }
}

/// All that the workers share, under one lock.
struct State<'a> {
    /// The batches that have been read, oldest first.
    unsorted: VecDeque<Batch>,
    /// How many batches have been taken for sorting, which is the number of the next one.
    taken: usize,
    /// How many batches have passed the router.
    routed: usize,
    /// The sorted batches that wait for an earlier one to pass the router, by their numbers.
    sorted: BTreeMap<usize, SortedBatch>,
    router: Router<'a>,
    shards: Vec<Shard>,
    /// No more jobs are to be done, because the stream is finished or the attempt has failed.
    is_closed: bool,
}

/// The queue of jobs, which all workers take from.
pub(super) struct Backlog<'a> {
    deal: &'a Deal,
    options: &'a Options,
    state: Mutex<State<'a>>,
    /// Wakes the idle workers whenever the state changes.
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
            parts_by_worker: Default::default(),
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

    /// Whether the backlog takes no more work. A batch that is damaged or ties threads together closes
    /// it early, and so does a panic.
    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    /// Adds a batch, and then has the reader do jobs until there is room for another.
    pub(super) fn add(&self, batch: Batch, sorter: &mut Sorter<'_>) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.unsorted.push_back(batch);
            self.changed.notify_all();
        }
        let has_room = |state: &State<'_>| state.unsorted.len() < MAX_UNSORTED_BATCHES;
        self.work_until(READER, sorter, &mut state, has_room);
    }

    /// The main loop of every worker but the reader.
    pub(super) fn work_until_closed(&self, worker: Worker) {
        let _closer = Closer(self);
        self.work_until(worker, &mut self.sorter(), &mut self.state.lock(), |_| false);
    }

    /// Has the reader do jobs until all are done, and returns the overview of the whole stream. `None`
    /// if the backlog has closed before that.
    pub(super) fn work_off(&self, sorter: &mut Sorter<'_>) -> Option<Overview> {
        let mut state = self.state.lock();
        let is_done =
            |state: &State<'_>| state.unsorted.is_empty() && state.unfinished_batches() == 0;
        self.work_until(READER, sorter, &mut state, is_done);
        for shard in &mut state.shards {
            shard.spare.clear();
        }
        if state.is_closed {
            return None;
        }
        Some(std::mem::take(&mut state.router.overview))
    }

    pub(super) fn sorter(&self) -> Sorter<'a> {
        Sorter::new(self.deal, self.options)
    }

    /// Takes the passes of the shards that this worker has run most, with the shards' indexes. A whole
    /// stream gives each shard at least one part, so each goes to a worker that exists.
    pub(super) fn take_passes(&self, worker: Worker) -> Vec<(usize, Pass)> {
        let mut state = self.state.lock();
        let mut passes = Vec::new();
        for (index, shard) in state.shards.iter_mut().enumerate() {
            if shard.main_worker() == Some(worker)
                && let Some(pass) = shard.pass.take()
            {
                passes.push((index, *pass));
            }
        }
        passes
    }

    /// Does jobs, or waits for one, until `is_enough` holds or the backlog closes. The lock is released
    /// during each job.
    fn work_until(
        &self,
        worker: Worker,
        sorter: &mut Sorter<'_>,
        state: &mut MutexGuard<'_, State<'a>>,
        is_enough: impl Fn(&State<'_>) -> bool,
    ) {
        while !state.is_closed && !is_enough(state) {
            if let Some((index, mut pass, mut part)) = state.take_part(worker) {
                MutexGuard::unlocked(state, || part.play_into(&mut pass));
                let shard = &mut state.shards[index];
                shard.pass = Some(pass);
                shard.parts_by_worker[worker] += 1;
                shard.spare.push(part);
            } else if let Some((number, batch, parts)) = state.take_batch(worker) {
                let sorted = MutexGuard::unlocked(state, || sorter.sort(batch, parts));
                let routed = sorted.and_then(|sorted| state.route(number, sorted));
                if routed.is_none() {
                    // The batch is damaged, or ties threads together.
                    state.is_closed = true;
                }
            } else {
                self.changed.wait(state);
                continue;
            }
            self.changed.notify_all();
        }
    }
}

impl State<'_> {
    /// How many batches have been taken for sorting, but not yet played to their end by the slowest shard.
    fn unfinished_batches(&self) -> usize {
        let unplayed = |shard: &Shard| shard.waiting.len() + usize::from(shard.pass.is_none());
        let unrouted = self.taken - self.routed;
        unrouted + self.shards.iter().map(unplayed).max().unwrap_or(0)
    }

    fn can_sort(&self) -> bool {
        !self.unsorted.is_empty() && self.unfinished_batches() < MAX_SORTED_BATCHES
    }

    /// Takes a part to play, with the index and the pass of its shard. Among the free shards that suit
    /// the worker, it picks the one that is furthest behind. A worker with nothing to sort takes any part.
    fn take_part(&mut self, worker: Worker) -> Option<(usize, Box<Pass>, ShardPart)> {
        let is_idle = !self.can_sort();
        let free_shards =
            self.shards.iter_mut().enumerate().filter(|(_, shard)| shard.pass.is_some());
        let candidates = free_shards.filter(|(_, shard)| is_idle || shard.suits(worker));
        let (index, shard) =
            candidates.max_by_key(|(_, shard)| (shard.suits(worker), shard.waiting.len()))?;
        let part = shard.waiting.pop_front()?;
        Some((index, shard.pass.take()?, part))
    }

    /// Takes the next batch to sort, with its number and an empty part for each shard.
    fn take_batch(&mut self, worker: Worker) -> Option<(usize, Batch, Vec<ShardPart>)> {
        if !self.can_sort() {
            return None;
        }
        let batch = self.unsorted.pop_front()?;
        let parts = self.shards.iter_mut().map(|shard| shard.empty_part(worker)).collect();
        let number = self.taken;
        self.taken += 1;
        Some((number, batch, parts))
    }

    /// Takes a sorted batch, and hands the shards the parts of all batches whose turn has come. `None`
    /// if threads cannot be kept apart.
    fn route(&mut self, number: usize, sorted: SortedBatch) -> Option<()> {
        self.sorted.insert(number, sorted);
        while let Some(next) = self.sorted.remove(&self.routed) {
            for (shard, part) in self.shards.iter_mut().zip(self.router.route(next)?) {
                shard.waiting.push_back(part);
            }
            self.routed += 1;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::shards::batch::Events;

    /// Whether the reader takes the first of `sorted` parts that another worker has sorted, while
    /// `unsorted` more batches wait.
    fn is_taken_from_another(sorted: usize, unsorted: usize) -> bool {
        let deal = Deal::new(1, &Default::default());
        let options = Options::default();
        let mut state = Backlog::new(&deal, &options).state.into_inner();
        let batch = || Batch { notes: Vec::new(), events: Events::Plain(Vec::new()) };
        state.unsorted.resize_with(sorted + unsorted, batch);
        for _ in 0..sorted {
            let (number, _, parts) = state.take_batch(READER + 1).unwrap();
            state.route(number, SortedBatch { parts, ..SortedBatch::default() }).unwrap();
        }
        let is_taken = state.take_part(READER).is_some();
        assert_ne!(is_taken, state.take_part(READER + 1).is_some());
        is_taken
    }

    #[test]
    fn a_part_waits_for_its_sorter_unless_its_shard_is_far_behind_or_another_worker_is_idle() {
        assert!(!is_taken_from_another(FAR_BEHIND_PARTS - 1, 1));
        assert!(is_taken_from_another(FAR_BEHIND_PARTS, 1));
        assert!(is_taken_from_another(1, 0));
    }
}
