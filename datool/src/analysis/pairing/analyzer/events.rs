//! Finds the thread of each event, and does what the event's kind calls for.
//!
//! Nearly all events are calls of a thread that was seen a moment ago. They take a fast path through a
//! small cache of threads. Every other event takes the slow path, which also fills that cache.

use super::{Analyzer, RECENT_THREADS, ThreadSlot};
use crate::{
    analysis::{Peer, Reason, Switch, Wait},
    event::{ANY_THREAD, Context, Event, EventKind, Level, MAX_COUNTERS, TaskState, Transfer},
};

impl Analyzer {
    /// Takes one event, by the fast path if it can. Returns whether it belongs to a thread of the analysis.
    #[inline(always)]
    pub(super) fn event(&mut self, event: &Event) -> bool {
        self.overview.count(event);
        if let EventKind::Call(call) = &event.kind
            && let Some((ids, slot)) = self.recent[event.tid as usize % RECENT_THREADS]
            && ids == [event.pid, event.tid]
        {
            let side = &mut self.processes[slot.process].side;
            self.threads[slot.thread].call(call, event, side, &mut self.aggregator);
            true
        } else {
            self.any_event(event)
        }
    }

    /// The slow path of [`Self::event`], which can take any event.
    #[inline(never)]
    pub(super) fn any_event(&mut self, event: &Event) -> bool {
        if let EventKind::Loss { .. } = event.kind {
            self.spans.give_up_all(Reason::EventsLost, None, &mut self.aggregator);
        }
        if event.tid == ANY_THREAD {
            self.lose_everywhere(event.time_ns);
            return false;
        }
        if let EventKind::PeerName { other_tid, comm } = event.kind {
            self.overview.peer_names.insert(other_tid, comm.text());
            return false;
        }
        if let EventKind::Transfer(transfer) = event.kind
            && transfer.step.needs_no_thread()
        {
            if let Some(requests) = &mut self.requests {
                requests.socket_event(transfer, event, &mut self.aggregator);
            }
            return false;
        }
        let Some(slot) = self.slot_of(event) else { return false };
        let thread = &mut self.threads[slot.thread];
        // A thread's time never goes back.
        let time_ns = event.time_ns.max(thread.clock.last_ns);
        thread.silent &= is_sent_by_another(&event.kind);
        // The fast path neither ends a thread's silence nor looks for a call's values.
        if !thread.silent && thread.packed_values.is_empty() {
            self.recent[event.tid as usize % RECENT_THREADS] = Some(([event.pid, event.tid], slot));
        }
        if let EventKind::SwitchOut { .. } | EventKind::SwitchIn { .. } = event.kind
            && let Some(figures) = self.aggregator.da_tool_figures(slot.thread)
        {
            let is_out = matches!(event.kind, EventKind::SwitchOut { .. });
            figures.switches.push(Switch { time_ns, cpu: event.cpu, is_out });
        }
        if proves_running(&event.kind) {
            let side = &mut self.processes[slot.process].side;
            thread.run(time_ns, event.cpu, side, &mut self.aggregator);
        }
        self.dispatch(slot, event, time_ns);
        true
    }

    /// Does what the event's kind calls for, now that its thread is known.
    #[inline(always)]
    fn dispatch(&mut self, slot: ThreadSlot, event: &Event, time_ns: u64) {
        let thread = &mut self.threads[slot.thread];
        let side = &mut self.processes[slot.process].side;
        let aggregator = &mut self.aggregator;
        match &event.kind {
            EventKind::Call(call) if thread.packed_values.is_empty() => {
                thread.call(call, event, side, aggregator);
            }
            EventKind::Call(call) => self.call_with_values(slot, call, event),
            EventKind::Values(piece) => self.add_values(slot, piece),
            EventKind::SwitchOut { state, other_tid, .. } => {
                thread.clock.switch_out(wait_in_state(*state), *other_tid);
                if *state == TaskState::Dead {
                    self.remove_thread(slot);
                }
            }
            EventKind::SwitchIn { .. } => thread.switch_in(time_ns, event.cpu, side, aggregator),
            // A new thread has not run yet, and waits for a CPU.
            EventKind::Start(comm) => {
                thread.comm = comm.text();
                thread.clock.suspect(Wait::Runqueue);
                thread.clock.assume_off_cpu();
            }
            EventKind::Rename(comm) => thread.comm = comm.text(),
            EventKind::Exec(comm) => {
                thread.comm = comm.text();
                self.exec(slot);
            }
            // The thread may still run in the kernel, so it stays until its last switch-out.
            EventKind::Exit => {
                thread.has_exited = true;
                thread.close_calls(Reason::ThreadExited, aggregator);
                // Between bursts that switch is not seen.
                if self.level != Level::Full {
                    self.remove_thread(slot);
                }
            }
            EventKind::UntracedFork => aggregator.untraced_forks += 1,
            EventKind::Loss { .. } => thread.lose_events(time_ns, side, aggregator),
            EventKind::Wake { other_tid, context: Context::Task } => {
                thread.clock.wake(time_ns, Peer::Thread(*other_tid));
            }
            EventKind::Wake { context, .. } => {
                thread.clock.wake(time_ns, Peer::Interrupt(*context))
            }
            EventKind::Count { counter, amount } if usize::from(*counter) < MAX_COUNTERS => {
                let detail = thread.running_stack(side).pending_detail();
                detail.counts.record((*counter).into(), *amount);
            }
            EventKind::Sample(_)
            | EventKind::WaitStack { .. }
            | EventKind::Waker { .. }
            | EventKind::CpuHolder { .. }
            | EventKind::Parked { .. }
            | EventKind::Readies { .. } => self.stack_event(slot, time_ns, &event.kind),
            EventKind::Transfer(transfer) => self.transfer(slot, *transfer, event),
            EventKind::Count { .. } | EventKind::PeerName { .. } => {}
        }
    }

    /// Takes a loss that may have hit any thread.
    pub(super) fn lose_everywhere(&mut self, time_ns: u64) {
        for process in &mut self.processes {
            for &index in &process.threads {
                let thread = &mut self.threads[index];
                let time_ns = time_ns.max(thread.clock.last_ns);
                thread.lose_events(time_ns, &mut process.side, &mut self.aggregator);
            }
        }
    }
}

/// Whether the event is only about its thread: a waker sent it, or datool when the trace ended.
#[inline]
fn is_sent_by_another(kind: &EventKind) -> bool {
    matches!(
        kind,
        EventKind::Wake { .. }
            | EventKind::Waker { .. }
            | EventKind::WaitStack { is_ongoing: true, .. }
    )
}

/// Whether the thread's clock is to take the event as proof that the thread is on a CPU. Calls and
/// switch-ins prove that too, but they update the clock themselves.
#[inline]
fn proves_running(kind: &EventKind) -> bool {
    matches!(
        kind,
        EventKind::SwitchOut { .. }
            | EventKind::Exec(_)
            | EventKind::Exit
            | EventKind::UntracedFork
            | EventKind::Sample(_)
            | EventKind::WaitStack { is_ongoing: false, .. }
    ) || matches!(kind, EventKind::Transfer(transfer) if !transfer.has(Transfer::LATE))
}

/// Why a thread waits that has left the CPU in this state.
#[inline]
pub(super) fn wait_in_state(state: TaskState) -> Wait {
    match state {
        TaskState::Runnable => Wait::Runqueue,
        TaskState::Blocked => Wait::Blocked,
        TaskState::Sleeping | TaskState::Stopped | TaskState::Dead => Wait::Sleep,
    }
}
