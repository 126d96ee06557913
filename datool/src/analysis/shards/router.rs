//! Hands each event to the shard of its thread, and notices when threads cannot be kept apart.
//!
//! A shard sees only some threads of a process. So the few decisions that look at all of them are made
//! here, by the rules of the `Analyzer`, or else end the attempt:
//!
//! - a goroutine or a fiber moves between threads;
//! - the stacks of waits ask what a waker did;
//! - values match requests across threads, and share one bounded table of groups;
//! - an `exec` ends the other threads of its process;
//! - folding adds threads to each other, once enough of them have exited.

use std::sync::{
    Arc,
    mpsc::{Receiver, SyncSender},
};

use rustc_hash::FxHashMap;

use super::Deal;
use crate::{
    analysis::{
        Options,
        pairing::analyzer::{RECENT_THREADS, SkippedLoss, UNFOLDED_THREADS, may_follow_exit},
        totals::overview::Overview,
    },
    event::{ANY_THREAD, Event, EventKind, Note, Sink, Step, TaskState},
};

/// Enough to make the hand-over cheap, and few enough to stay in the caches.
const BATCH_EVENTS: usize = 4096;

/// A stretch of one shard's stream.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) events: Vec<Event>,
    /// Each with the number of events before it.
    pub(super) notes: Vec<(usize, Arc<Note>)>,
    /// How far the whole stream has come.
    pub(super) end_ns: u64,
}

/// The way to one shard.
pub(super) struct Lane {
    batch: Batch,
    to_shard: SyncSender<Batch>,
    /// The buffers that the shard is done with.
    spare: Receiver<Vec<Event>>,
}

impl Lane {
    pub(super) fn new(to_shard: SyncSender<Batch>, spare: Receiver<Vec<Event>>) -> Self {
        Self { batch: Batch::default(), to_shard, spare }
    }

    fn push_note(&mut self, note: &Arc<Note>) {
        self.batch.notes.push((self.batch.events.len(), Arc::clone(note)));
    }

    fn send(&mut self, end_ns: u64) {
        let mut events = self.spare.try_recv().unwrap_or_default();
        events.clear();
        let full = std::mem::replace(&mut self.batch, Batch { events, ..Batch::default() });
        // Only a shard that has panicked is gone, and joining it says so.
        let _ = self.to_shard.send(Batch { end_ns, ..full });
    }
}

pub(super) struct Router<'a> {
    deal: &'a Deal,
    options: &'a Options,
    lanes: Vec<Lane>,
    overview: Overview,
    /// Of the threads that are alive.
    pid_by_tid: FxHashMap<u32, u32>,
    /// For every process that there has been.
    live_threads_by_pid: FxHashMap<u32, u32>,
    /// The shards of some live threads, indexed by the low bits of their ids.
    recent: [Option<(u32, usize)>; RECENT_THREADS],
    skipped_loss: SkippedLoss,
    exits: usize,
    has_ended: bool,
    are_threads_tied: bool,
}

impl<'a> Router<'a> {
    pub(super) fn new(deal: &'a Deal, options: &'a Options, lanes: Vec<Lane>) -> Self {
        Self {
            deal,
            options,
            lanes,
            overview: Overview::default(),
            pid_by_tid: FxHashMap::default(),
            live_threads_by_pid: FxHashMap::default(),
            recent: [None; RECENT_THREADS],
            skipped_loss: SkippedLoss::default(),
            exits: 0,
            has_ended: false,
            are_threads_tied: false,
        }
    }

    /// Ends the shards' streams. `None` if their sums are of no use.
    pub(super) fn finish(mut self) -> Option<Overview> {
        self.lanes.iter_mut().for_each(|lane| lane.send(self.overview.end_ns));
        self.wants_more().then_some(self.overview)
    }

    fn send_full_batches(&mut self) {
        for lane in &mut self.lanes {
            if lane.batch.events.len() + lane.batch.notes.len() >= BATCH_EVENTS {
                lane.send(self.overview.end_ns);
            }
        }
    }

    fn add_thread(&mut self, pid: u32, tid: u32) {
        self.remove_thread(tid);
        self.pid_by_tid.insert(tid, pid);
        *self.live_threads_by_pid.entry(pid).or_default() += 1;
    }

    fn remove_thread(&mut self, tid: u32) {
        if let Some(pid) = self.pid_by_tid.remove(&tid) {
            self.live_threads_by_pid.entry(pid).and_modify(|threads| *threads -= 1);
            self.recent[tid as usize % RECENT_THREADS] = None;
            self.exits += 1;
            self.are_threads_tied |= self.options.folds_threads && self.exits > UNFOLDED_THREADS;
        }
    }

    #[inline(never)]
    fn any_event(&mut self, event: &Event) {
        let Event { pid, tid, kind, .. } = *event;
        if tid == ANY_THREAD {
            return self.lanes.iter_mut().for_each(|lane| lane.batch.events.push(*event));
        }
        if let EventKind::PeerName { other_tid, comm } = kind {
            self.overview.peer_names.insert(other_tid, comm.text());
            return;
        }
        let known_pid = self.pid_by_tid.get(&tid).copied();
        let is_late = known_pid.is_none()
            && may_follow_exit(&kind)
            && self.live_threads_by_pid.contains_key(&pid);
        if !self.options.wants_thread(pid, tid) {
            return;
        }
        if is_late {
            return self.skipped_loss.note(event);
        }
        // An `exec` can put a new thread in the place of one that has exited.
        if known_pid.is_none() || matches!(kind, EventKind::Start(_) | EventKind::Exec(_)) {
            self.add_thread(pid, tid);
        }
        let shard = self.deal.shard_of(tid);
        if known_pid.is_none() {
            self.lanes[shard].batch.events.extend(self.skipped_loss.take_before(event));
        }
        self.lanes[shard].batch.events.push(*event);
        self.recent[tid as usize % RECENT_THREADS] = Some((tid, shard));
        match kind {
            EventKind::SwitchOut { state: TaskState::Dead, .. } => self.remove_thread(tid),
            EventKind::Exec(_) => {
                self.are_threads_tied |=
                    self.live_threads_by_pid[&pid] > 1 || known_pid.is_some_and(|it| it != pid);
            }
            _ => {}
        }
    }
}

impl Sink for Router<'_> {
    fn note(&mut self, note: &Note) {
        self.overview.note(note);
        self.has_ended |= matches!(note, Note::End { .. });
        self.are_threads_tied |= self.overview.sampling.waits.is_some()
            || matches!(note, Note::Sources(it) if it.has_values);
        let shared = Arc::new(note.clone());
        if let Note::Thread(thread) = note {
            let is_new = !self.pid_by_tid.contains_key(&thread.tid);
            if is_new && !self.has_ended && self.options.wants_thread(thread.pid, thread.tid) {
                self.add_thread(thread.pid, thread.tid);
            }
            self.lanes[self.deal.shard_of(thread.tid)].push_note(&shared);
        } else {
            self.lanes.iter_mut().for_each(|lane| lane.push_note(&shared));
        }
        self.send_full_batches();
    }

    fn events(&mut self, events: &[Event]) {
        // Without a note, the trace begins with its first event, which only one shard sees.
        if let (None, Some(first)) = (self.overview.begin_ns, events.first()) {
            self.note(&Note::Begin { time_ns: first.time_ns });
        }
        for event in events {
            self.overview.count(event);
            let is_ordinary = match &event.kind {
                EventKind::Call(call) => {
                    self.are_threads_tied |= (call.goroutine != 0)
                        | matches!(call.step, Step::LeaveStack | Step::ResumeStack);
                    true
                }
                _ => false,
            };
            match self.recent[event.tid as usize % RECENT_THREADS] {
                Some((tid, shard)) if is_ordinary && tid == event.tid => {
                    self.lanes[shard].batch.events.push(*event);
                }
                _ => self.any_event(event),
            }
        }
        self.send_full_batches();
    }

    fn wants_more(&self) -> bool {
        !self.are_threads_tied || self.lanes.len() == 1
    }
}
