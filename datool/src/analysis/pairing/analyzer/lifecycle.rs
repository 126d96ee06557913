//! Keeps track of which threads and processes exist, as they start, exec and exit.
//!
//! Any start or exit can be lost, and the kernel reuses ids. So the first event of an unknown id begins
//! a thread, and a start under a known id ends that id's last owner. The exceptions are the few events
//! that can trail a thread's exit: under an unknown id, they are skipped.
//!
//! The router of the shards follows the same rules, and must be changed with them.

use super::{Analyzer, Process, RECENT_THREADS, ThreadSlot};
use crate::{
    analysis::{
        Reason, Wait, pairing::thread::ThreadTracker, pool_name, totals::aggregator::Window,
    },
    event::{Event, EventKind, TaskState, ThreadSnapshot},
    session::CutCalls,
};

/// How many exited threads keep figures of their own. Only later ones are folded into their pools.
pub(in crate::analysis) const UNFOLDED_THREADS: usize = 1000;

/// Whether the event can be the last of a thread that is gone, and so is no sign of a new one.
pub(in crate::analysis) fn may_follow_exit(kind: &EventKind) -> bool {
    matches!(
        kind,
        EventKind::SwitchOut { state: TaskState::Dead, .. }
            | EventKind::Loss { .. }
            | EventKind::Count { .. }
            | EventKind::WaitStack { is_ongoing: true, .. }
    )
}

/// The latest loss that was skipped because its thread seemed to be gone. If the thread's start was
/// among the lost events, it is in fact new, and the record that reported the loss comes next.
#[derive(Default)]
pub(in crate::analysis) struct SkippedLoss(Option<Event>);

impl SkippedLoss {
    /// Remembers a skipped event, if it is a loss.
    pub(in crate::analysis) fn note(&mut self, skipped: &Event) {
        if let EventKind::Loss { .. } = skipped.kind {
            self.0 = Some(*skipped);
        }
    }

    /// Returns the loss that belongs before this first event of a thread. A thread whose start was
    /// seen has lost nothing.
    pub(in crate::analysis) fn take_before(&mut self, first: &Event) -> Option<Event> {
        let has_own_start = matches!(first.kind, EventKind::Start(_) | EventKind::Exec(_));
        let loss = self.0.take_if(|loss| (loss.pid, loss.tid) == (first.pid, first.tid))?;
        (!has_own_start).then_some(Event { time_ns: first.time_ns, ..loss })
    }
}

impl Analyzer {
    /// Starts to follow a thread. Unless it `is_new`, it may already be inside traced calls.
    pub(super) fn add_thread(
        &mut self,
        pid: u32,
        tid: u32,
        time_ns: u64,
        is_new: bool,
    ) -> ThreadSlot {
        // The id is in use again, and its last owner's exit was lost.
        if let Some(previous) = self.live_by_tid.get(&tid) {
            self.remove_thread(*previous);
        }
        let process = self.find_or_add_process(pid);
        let tracker = ThreadTracker::new(
            self.started_threads,
            pid,
            tid,
            time_ns,
            is_new,
            &mut self.aggregator,
        );
        self.started_threads += 1;
        if self.options.cut_calls == CutCalls::Drop {
            self.aggregator.windows.push(Window::default());
        }
        let thread = self.vacant_threads.pop().unwrap_or(self.threads.len());
        match self.threads.get_mut(thread) {
            Some(vacant) => *vacant = tracker,
            None => self.threads.push(tracker),
        }
        let slot = ThreadSlot { thread, process };
        self.processes[process].threads.push(slot.thread);
        self.live_by_tid.insert(tid, slot);
        slot
    }

    /// Returns the index of the process in `processes`.
    fn find_or_add_process(&mut self, pid: u32) -> usize {
        *self.process_by_pid.entry(pid).or_insert_with(|| {
            if let Some(vacant) = self.vacant_processes.pop() {
                return vacant;
            }
            self.processes.push(Process::default());
            self.processes.len() - 1
        })
    }

    /// Ends a thread at its last event, and its process with it if no other thread is left. The
    /// thread's figures are then kept, folded into its pool, or forgotten.
    pub(super) fn remove_thread(&mut self, slot: ThreadSlot) {
        let thread = &mut self.threads[slot.thread];
        let process = &mut self.processes[slot.process];
        self.live_by_tid.remove(&thread.tid);
        self.recent[thread.tid as usize % RECENT_THREADS] = None;
        thread.has_exited = true;
        thread.finish(0, &mut process.side, &mut self.aggregator);
        process.threads.retain(|other| *other != slot.thread);
        if process.threads.is_empty() {
            let end_ns = thread.clock.last_ns;
            let aggregator = &mut self.aggregator;
            self.spans.give_up_in_process(thread.pid, Reason::ThreadExited, end_ns, aggregator);
            process.side.close(Reason::ThreadExited, Some(end_ns), aggregator);
        }
        self.exited_threads += 1;
        if self.forgets_exited {
            self.vacant_threads.push(slot.thread);
            if process.threads.is_empty() {
                self.process_by_pid.remove(&thread.pid);
                self.vacant_processes.push(slot.process);
            }
        } else if self.options.folds_threads
            && self.exited_threads > UNFOLDED_THREADS
            && self.can_fold(slot)
        {
            self.fold(slot.thread);
        }
    }

    /// Whether an exited thread can be folded. It needs a name, and no fiber or goroutine that began on
    /// it may still add to its tree.
    fn can_fold(&self, slot: ThreadSlot) -> bool {
        let thread = &self.threads[slot.thread];
        let process = &self.processes[slot.process];
        let runs_its_fiber = |other: &usize| self.threads[*other].is_on_stack_of(thread);
        !thread.comm.is_empty()
            && process.side.is_empty()
            && !process.threads.iter().any(runs_its_fiber)
    }

    /// Adds an exited thread to the first of its pool to be folded. That first one stays as it is.
    fn fold(&mut self, index: usize) {
        let first = *self.pools.entry(pool_name(&self.threads[index].comm)).or_insert(index);
        if let Ok([first, thread]) = self.threads.get_disjoint_mut([first, index]) {
            first.absorb(thread, &mut self.aggregator);
            self.vacant_threads.push(index);
        }
    }

    /// Finds the event's thread, and adds it if it is new. `None` if the event is to be skipped.
    #[inline]
    pub(super) fn slot_of(&mut self, event: &Event) -> Option<ThreadSlot> {
        let Event { pid, tid, time_ns, .. } = *event;
        let known = self.live_by_tid.get(&tid).copied();
        match (event.kind, known) {
            _ if !self.options.wants_thread(pid, tid) => None,
            // The id is in use again, and its last owner's exit was lost.
            (EventKind::Start(_), Some(_)) => Some(self.add_thread(pid, tid, time_ns, true)),
            // A thread that calls `exec` takes over the id of the main thread, which has exited.
            (EventKind::Exec(_), Some(slot)) if self.threads[slot.thread].has_exited => {
                Some(self.add_thread(pid, tid, time_ns, true))
            }
            (_, Some(slot)) => Some(slot),
            // The event trails the exit of a thread that has been removed.
            (kind, None)
                if may_follow_exit(&kind)
                    && (self.forgets_exited || self.process_by_pid.contains_key(&pid)) =>
            {
                self.skipped_loss.note(event);
                None
            }
            (kind, None) => {
                let is_new = matches!(kind, EventKind::Start(_) | EventKind::Exec(_));
                let slot = self.add_thread(pid, tid, time_ns, is_new);
                if let Some(loss) = self.skipped_loss.take_before(event) {
                    self.any_event(&loss);
                }
                Some(slot)
            }
        }
    }

    /// Takes an `exec`, which leaves nothing of the old program: no call, no span and no other thread.
    pub(super) fn exec(&mut self, slot: ThreadSlot) {
        let thread = &mut self.threads[slot.thread];
        let process = &mut self.processes[slot.process];
        let time_ns = thread.clock.last_ns;
        thread.close_calls(Reason::Exec, &mut self.aggregator);
        self.spans.give_up_in_process(thread.pid, Reason::Exec, time_ns, &mut self.aggregator);
        thread.is_starting = true;
        process.since_ns = time_ns;
        process.side.close(Reason::Exec, Some(time_ns), &mut self.aggregator);
        for other in process.threads.clone() {
            if other != slot.thread {
                self.threads[other].close_calls(Reason::Exec, &mut self.aggregator);
                self.remove_thread(ThreadSlot { thread: other, ..slot });
            }
        }
    }

    /// Takes what `/proc` said of a thread when the trace began or ended.
    pub(super) fn snapshot(&mut self, snapshot: &ThreadSnapshot) {
        let ThreadSnapshot { pid, tid, .. } = *snapshot;
        let slot = match self.live_by_tid.get(&tid) {
            Some(slot) => *slot,
            // At the end, an unknown thread began after the trace or had exited before.
            None if self.has_ended || !self.options.wants_thread(pid, tid) => return,
            None => self.add_thread(pid, tid, self.overview.begin_ns.unwrap_or(0), false),
        };
        let thread = &mut self.threads[slot.thread];
        thread.comm.clone_from(&snapshot.comm);
        if self.has_ended {
            thread.at_end = Some(snapshot.clone());
        } else {
            thread.clock.suspect(match snapshot.state {
                'R' => Wait::Runqueue,
                'D' => Wait::Blocked,
                _ => Wait::Sleep,
            });
            thread.at_begin = Some(snapshot.clone());
        }
    }
}
