//! Keeps track of which threads and processes exist, as they start, exec and exit.

use super::{Analyzer, Place, Process, RECENT_THREADS};
use crate::{
    analysis::{
        Reason, Wait, pairing::thread::ThreadTracker, pool_name, totals::aggregator::Window,
    },
    event::{Event, EventKind, TaskState, ThreadSnapshot},
    session::CutCalls,
};

/// So many threads that have exited stay apart in any case.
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
/// among the lost events, it is in fact new, and the record that told of the loss comes next.
#[derive(Default)]
pub(in crate::analysis) struct SkippedLoss(Option<Event>);

impl SkippedLoss {
    pub(in crate::analysis) fn note(&mut self, skipped: &Event) {
        if let EventKind::Loss { .. } = skipped.kind {
            self.0 = Some(*skipped);
        }
    }

    /// The loss that belongs before this first event of a thread.
    pub(in crate::analysis) fn take_before(&mut self, first: &Event) -> Option<Event> {
        let has_own_start = matches!(first.kind, EventKind::Start(_) | EventKind::Exec(_));
        let loss = self.0.take_if(|loss| (loss.pid, loss.tid) == (first.pid, first.tid))?;
        (!has_own_start).then_some(Event { time_ns: first.time_ns, ..loss })
    }
}

impl Analyzer {
    pub(super) fn add_thread(&mut self, pid: u32, tid: u32, time_ns: u64, is_new: bool) -> Place {
        // The id is in use again, and its last owner's exit was lost.
        if let Some(previous) = self.live_by_tid.get(&tid) {
            self.remove_thread(*previous);
        }
        let process = *self.process_by_pid.entry(pid).or_insert_with(|| {
            self.vacant_processes.pop().unwrap_or_else(|| {
                self.processes.push(Process::default());
                self.processes.len() - 1
            })
        });
        let tracker =
            ThreadTracker::new(self.started, pid, tid, time_ns, is_new, &mut self.aggregator);
        self.started += 1;
        if self.options.cut_calls == CutCalls::Drop {
            self.aggregator.windows.push(Window::default());
        }
        let place = Place { thread: self.vacant.pop().unwrap_or(self.threads.len()), process };
        match self.threads.get_mut(place.thread) {
            Some(vacant) => *vacant = tracker,
            None => self.threads.push(tracker),
        }
        self.processes[process].threads.push(place.thread);
        self.live_by_tid.insert(tid, place);
        place
    }

    pub(super) fn remove_thread(&mut self, place: Place) {
        let (thread, process) =
            (&mut self.threads[place.thread], &mut self.processes[place.process]);
        self.live_by_tid.remove(&thread.tid);
        self.recent[thread.tid as usize % RECENT_THREADS] = None;
        thread.has_exited = true;
        thread.finish(0, &mut process.side, &mut self.aggregator);
        process.threads.retain(|other| *other != place.thread);
        if process.threads.is_empty() {
            self.requests.give_up_those_of(
                thread.pid,
                Reason::ThreadExited,
                thread.clock.last_ns,
                &mut self.aggregator,
            );
            process.side.close(
                Reason::ThreadExited,
                Some(thread.clock.last_ns),
                &mut self.aggregator,
            );
        }
        self.exited += 1;
        if self.forgets_exited {
            self.vacant.push(place.thread);
            if process.threads.is_empty() {
                self.process_by_pid.remove(&thread.pid);
                self.vacant_processes.push(place.process);
            }
        } else if self.options.folds_threads
            && self.exited > UNFOLDED_THREADS
            && self.can_fold(place)
        {
            self.fold(place.thread);
        }
    }

    /// Not while a fiber or a goroutine that began on the thread may still add to its tree.
    fn can_fold(&self, place: Place) -> bool {
        let (thread, process) = (&self.threads[place.thread], &self.processes[place.process]);
        let runs_its_fiber = |other: &usize| self.threads[*other].is_on_stack_of(thread);
        !thread.comm.is_empty()
            && process.side.is_empty()
            && !process.threads.iter().any(runs_its_fiber)
    }

    /// For a thread that has exited.
    fn fold(&mut self, index: usize) {
        let first = *self.pools.entry(pool_name(&self.threads[index].comm)).or_insert(index);
        if let Ok([first, thread]) = self.threads.get_disjoint_mut([first, index]) {
            first.absorb(thread, &mut self.aggregator);
            self.vacant.push(index);
        }
    }

    /// The event's thread, which may be new; `None` if the event is to be skipped.
    #[inline]
    pub(super) fn place_of(&mut self, event: &Event) -> Option<Place> {
        let Event { pid, tid, time_ns, .. } = *event;
        let known = self.live_by_tid.get(&tid).copied();
        match (event.kind, known) {
            _ if !self.options.wants_thread(pid, tid) => None,
            (EventKind::Start(_), Some(_)) => Some(self.add_thread(pid, tid, time_ns, true)),
            // A thread that calls `exec` takes over the id of the main thread, which has exited.
            (EventKind::Exec(_), Some(place)) if self.threads[place.thread].has_exited => {
                Some(self.add_thread(pid, tid, time_ns, true))
            }
            (_, Some(place)) => Some(place),
            (kind, None)
                if may_follow_exit(&kind)
                    && (self.forgets_exited || self.process_by_pid.contains_key(&pid)) =>
            {
                self.skipped_loss.note(event);
                None
            }
            (kind, None) => {
                let is_new = matches!(kind, EventKind::Start(_) | EventKind::Exec(_));
                let place = self.add_thread(pid, tid, time_ns, is_new);
                if let Some(loss) = self.skipped_loss.take_before(event) {
                    self.any_event(&loss);
                }
                Some(place)
            }
        }
    }

    /// Nothing of the old program is left: no call, no other thread.
    pub(super) fn exec(&mut self, place: Place) {
        let (thread, process) =
            (&mut self.threads[place.thread], &mut self.processes[place.process]);
        thread.close_calls(Reason::Exec, &mut self.aggregator);
        self.requests.give_up_those_of(
            thread.pid,
            Reason::Exec,
            thread.clock.last_ns,
            &mut self.aggregator,
        );
        (thread.is_starting, process.since_ns) = (true, thread.clock.last_ns);
        process.side.close(Reason::Exec, Some(thread.clock.last_ns), &mut self.aggregator);
        for other in process.threads.clone() {
            if other != place.thread {
                self.threads[other].close_calls(Reason::Exec, &mut self.aggregator);
                self.remove_thread(Place { thread: other, ..place });
            }
        }
    }

    pub(super) fn snapshot(&mut self, snapshot: &ThreadSnapshot) {
        let ThreadSnapshot { pid, tid, .. } = *snapshot;
        let place = match self.live_by_tid.get(&tid) {
            Some(place) => *place,
            // At the end, an unknown thread began after the trace or had exited before.
            None if self.has_ended || !self.options.wants_thread(pid, tid) => return,
            None => self.add_thread(pid, tid, self.overview.begin_ns.unwrap_or(0), false),
        };
        let thread = &mut self.threads[place.thread];
        thread.comm.clone_from(&snapshot.comm);
        if !self.has_ended {
            thread.clock.suspect(match snapshot.state {
                'R' => Wait::Runqueue,
                'D' => Wait::Blocked,
                _ => Wait::Sleep,
            });
        }
        let slot = if self.has_ended { &mut thread.at_end } else { &mut thread.at_begin };
        *slot = Some(snapshot.clone());
    }
}
