//! Decides about the events that a sorter has held back, and notices when threads cannot be kept apart.
//!
//! A shard sees only some threads of a process. So the few decisions that look at all of them are made
//! here, by the rules of the `Analyzer`. Where that is not enough, the threads are *tied*, and the attempt
//! with several shards ends. These things tie threads:
//!
//! - a goroutine or a fiber moves between threads;
//! - the stacks of waits ask what a waker did;
//! - a process joins or leaves the trace with all its threads;
//! - values match the starts and ends of spans across threads, and share one bounded table of groups;
//! - a request moves between threads and processes;
//! - an `exec` ends the other threads of its process;
//! - folding adds threads to each other, once enough of them have exited.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Deal,
    batch::{HeldEvent, ShardPart, SortedBatch},
    sorter::may_move,
};
use crate::{
    analysis::{
        Options,
        pairing::analyzer::{SkippedLoss, UNFOLDED_THREADS, may_follow_exit},
        totals::overview::Overview,
    },
    event::{CoverageChange, Event, EventKind, Note, TaskState},
};

/// Sees the sorted batches in their order, and follows which threads are alive.
pub(super) struct Router<'a> {
    deal: &'a Deal,
    options: &'a Options,
    /// The overview of the whole stream so far.
    pub(super) overview: Overview,
    /// The process of each live thread.
    pid_by_tid: FxHashMap<u32, u32>,
    /// The number of live threads in every process that there has been.
    live_threads_by_pid: FxHashMap<u32, u32>,
    skipped_loss: SkippedLoss,
    /// How many threads have exited.
    exits: usize,
    /// The note that ends the trace has come.
    has_ended: bool,
    /// The stream has shown that its threads cannot be analysed apart.
    are_threads_tied: bool,
}

impl<'a> Router<'a> {
    pub(super) fn new(deal: &'a Deal, options: &'a Options) -> Self {
        Self {
            deal,
            options,
            overview: Overview::default(),
            pid_by_tid: FxHashMap::default(),
            live_threads_by_pid: FxHashMap::default(),
            skipped_loss: SkippedLoss::default(),
            exits: 0,
            has_ended: false,
            are_threads_tied: false,
        }
    }

    /// Takes the next batch, and completes its parts. `None` if threads cannot be kept apart.
    pub(super) fn route(&mut self, batch: SortedBatch) -> Option<Vec<ShardPart>> {
        let SortedBatch { notes, mut parts, held, counts } = batch;
        for note in notes {
            self.route_note(note, &mut parts);
        }
        // Without a note, the trace begins with its first event, which only one shard sees.
        if self.overview.begin_ns.is_none()
            && let Some(time_ns) = counts.begin_ns
        {
            self.route_note(Note::Begin { time_ns }, &mut parts);
        }
        self.overview.add_counts(counts);
        for HeldEvent { event, shard, position } in held {
            self.route_event(&event, position, &mut parts[shard]);
        }
        for part in &mut parts {
            part.end_ns = self.overview.end_ns;
        }
        (!self.are_threads_tied || self.deal.shards == 1).then_some(parts)
    }

    /// Gives a note about a thread to that thread's shard, and any other note to all shards.
    fn route_note(&mut self, note: Note, parts: &mut [ShardPart]) {
        self.overview.note(&note);
        self.has_ended |= matches!(note, Note::End { .. });
        self.are_threads_tied |= self.overview.sampling.waits.is_some()
            || matches!(&note, Note::Sources(sources) if sources.has_values || sources.has_requests);
        if let Note::Coverage { change, .. } = &note {
            self.change_members(change);
        }
        let shared = Arc::new(note);
        if let Note::Thread(thread) = &*shared {
            let is_new = !self.pid_by_tid.contains_key(&thread.tid);
            if is_new && !self.has_ended && self.options.wants_thread(thread.pid, thread.tid) {
                self.add_thread(thread.pid, thread.tid);
            }
            parts[self.deal.shard_of(thread.tid)].notes.push(shared);
        } else {
            for part in parts {
                part.notes.push(Arc::clone(&shared));
            }
        }
    }

    /// Follows a process that joins or leaves the trace.
    fn change_members(&mut self, change: &CoverageChange) {
        match change {
            CoverageChange::Joined(newcomer) => {
                for (tid, _) in &newcomer.threads {
                    self.add_thread(newcomer.pid, *tid);
                }
            }
            CoverageChange::Left { pid } => {
                self.pid_by_tid.retain(|_, own_pid| own_pid != pid);
                self.live_threads_by_pid.entry(*pid).and_modify(|threads| *threads = 0);
            }
            _ => return,
        }
        self.are_threads_tied = true;
    }

    /// Inserts a held event into its shard's part, unless it only trails the exit of its thread.
    fn route_event(&mut self, event: &Event, position: usize, part: &mut ShardPart) {
        let Event { pid, tid, kind, .. } = *event;
        let known_pid = self.pid_by_tid.get(&tid).copied();
        let trails_exit = known_pid.is_none()
            && may_follow_exit(&kind)
            && self.live_threads_by_pid.contains_key(&pid);
        if trails_exit {
            self.skipped_loss.note(event);
            return;
        }
        // An `exec` can put a new thread in the place of one that has exited.
        if known_pid.is_none() || matches!(kind, EventKind::Start(_) | EventKind::Exec(_)) {
            self.add_thread(pid, tid);
        }
        if known_pid.is_none()
            && let Some(loss) = self.skipped_loss.take_before(event)
        {
            part.inserted.push((position, loss));
        }
        part.inserted.push((position, *event));
        match kind {
            EventKind::Call(call) => self.are_threads_tied |= may_move(&call),
            EventKind::SwitchOut { state: TaskState::Dead, .. } => self.remove_thread(tid),
            EventKind::Exec(_) => {
                let has_other_threads = self.live_threads_by_pid[&pid] > 1;
                let was_in_other_process = known_pid.is_some_and(|known_pid| known_pid != pid);
                self.are_threads_tied |= has_other_threads || was_in_other_process;
            }
            _ => {}
        }
    }

    /// Notes a live thread. Any earlier owner of its id counts as exited.
    fn add_thread(&mut self, pid: u32, tid: u32) {
        self.remove_thread(tid);
        self.pid_by_tid.insert(tid, pid);
        *self.live_threads_by_pid.entry(pid).or_default() += 1;
    }

    fn remove_thread(&mut self, tid: u32) {
        if let Some(pid) = self.pid_by_tid.remove(&tid) {
            self.live_threads_by_pid.entry(pid).and_modify(|threads| *threads -= 1);
            self.exits += 1;
            self.are_threads_tied |= self.options.folds_threads && self.exits > UNFOLDED_THREADS;
        }
    }
}
