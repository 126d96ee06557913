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

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Deal, MAX_SHARDS,
    backlog::{Backlog, Batch},
};
use crate::{
    analysis::{
        Options,
        pairing::analyzer::{RECENT_THREADS, SkippedLoss, UNFOLDED_THREADS, may_follow_exit},
        totals::overview::Overview,
    },
    event::{ANY_THREAD, Call, Event, EventKind, Note, Sink, Step, TaskState},
};

/// Enough to make the hand-over cheap, and few enough to stay in the caches.
const BATCH_EVENTS: usize = 4096;

pub(super) struct Router<'a> {
    deal: &'a Deal,
    options: &'a Options,
    backlog: &'a Backlog,
    /// The one that is being filled, for each shard.
    batches: Vec<Batch>,
    overview: Overview,
    /// Of the threads that are alive.
    pid_by_tid: FxHashMap<u32, u32>,
    /// For every process that there has been.
    live_threads_by_pid: FxHashMap<u32, u32>,
    /// The shards of some live threads, indexed by the low bits of their ids.
    recent: [Option<(u32, u8)>; RECENT_THREADS],
    skipped_loss: SkippedLoss,
    exits: usize,
    has_ended: bool,
    are_threads_tied: bool,
}

impl<'a> Router<'a> {
    pub(super) fn new(deal: &'a Deal, options: &'a Options, backlog: &'a Backlog) -> Self {
        Self {
            deal,
            options,
            backlog,
            batches: (0..deal.shards).map(|_| Batch::default()).collect(),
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
        if !self.wants_more() {
            return None;
        }
        self.send_batches(0);
        self.backlog.work_off();
        Some(self.overview)
    }

    fn send_batches(&mut self, least_length: usize) {
        for (shard, batch) in self.batches.iter_mut().enumerate() {
            if batch.events.len() + batch.notes.len() >= least_length {
                batch.end_ns = self.overview.end_ns;
                *batch = self.backlog.add(shard, std::mem::take(batch));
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

    /// Nearly all events are calls of known threads. Hands on those at the start, up to 64, and says how
    /// many that were.
    ///
    /// It sorts them out before it copies any. Copying each to its shard in turn takes twice as long,
    /// since the CPU then cannot tell where the next one goes until the last is stored.
    fn ordinary_calls(&mut self, events: &[Event]) -> usize {
        // The two bits of each event's shard, at the event's position.
        let (mut low, mut high) = (0_u64, 0_u64);
        let (mut count, mut hits, mut end_ns) = (0, 0, self.overview.end_ns);
        for event in events.iter().take(u64::BITS as usize) {
            let (EventKind::Call(call), Some((tid, shard))) =
                (&event.kind, self.recent[event.tid as usize % RECENT_THREADS])
            else {
                break;
            };
            if tid != event.tid || (may_move(call) && !self.are_threads_tied) {
                break;
            }
            low |= u64::from(shard & 1) << count;
            high |= u64::from(shard >> 1) << count;
            (count, hits) = (count + 1, hits + u64::from(!call.same_hit));
            end_ns = end_ns.max(event.time_ns);
        }
        if count == 0 {
            return 0;
        }
        let neither = !(low | high) & (u64::MAX >> (u64::BITS as usize - count));
        let owned: [u64; MAX_SHARDS] = [neither, low & !high, high & !low, low & high];
        self.overview.received += hits;
        self.overview.end_ns = end_ns;
        for (batch, mut bits) in self.batches.iter_mut().zip(owned).filter(|(_, bits)| *bits != 0) {
            batch.events.extend((0..bits.count_ones()).map(|_| {
                let index = bits.trailing_zeros() as usize;
                bits &= bits - 1;
                events[index]
            }));
        }
        count
    }

    #[inline(never)]
    fn any_event(&mut self, event: &Event) {
        self.overview.count(event);
        let Event { pid, tid, kind, .. } = *event;
        self.are_threads_tied |= matches!(&kind, EventKind::Call(call) if may_move(call));
        if tid == ANY_THREAD {
            return self.batches.iter_mut().for_each(|batch| batch.events.push(*event));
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
            self.batches[shard].events.extend(self.skipped_loss.take_before(event));
        }
        self.batches[shard].events.push(*event);
        self.recent[tid as usize % RECENT_THREADS] = Some((tid, shard as u8));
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

/// Whether it is of a goroutine or a fiber, which may go on in another thread.
fn may_move(call: &Call) -> bool {
    call.goroutine != 0 || matches!(call.step, Step::LeaveStack | Step::ResumeStack)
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
            self.batches[self.deal.shard_of(thread.tid)].push_note(&shared);
        } else {
            self.batches.iter_mut().for_each(|batch| batch.push_note(&shared));
        }
        self.send_batches(BATCH_EVENTS);
    }

    fn events(&mut self, events: &[Event]) {
        // Without a note, the trace begins with its first event, which only one shard sees.
        if let (None, Some(first)) = (self.overview.begin_ns, events.first()) {
            self.note(&Note::Begin { time_ns: first.time_ns });
        }
        let mut rest = events;
        while let Some((first, others)) = rest.split_first() {
            rest = match self.ordinary_calls(rest) {
                0 => {
                    self.any_event(first);
                    others
                }
                count => &rest[count..],
            };
        }
        self.send_batches(BATCH_EVENTS);
    }

    fn wants_more(&self) -> bool {
        !self.are_threads_tied || self.deal.shards == 1
    }
}
