//! Takes the events that bring a stack trace: samples, waits, wakers and the parks of goroutines.
//!
//! An event about a waker needs two threads at once, the waiter and the waker, so the waiter's tracker
//! cannot handle it alone.

use super::{Analyzer, ThreadSlot};
use crate::{
    analysis::{Sampling, Waker, pairing::thread::ThreadTracker},
    event::{EventKind, Sample},
};

impl Analyzer {
    pub(super) fn stack_event(&mut self, slot: ThreadSlot, time_ns: u64, kind: &EventKind) {
        let thread = &mut self.threads[slot.thread];
        let process = &mut self.processes[slot.process];
        // A park counts only from the start of the trace, or of the process's program.
        let begin_ns = self.overview.begin_ns.unwrap_or(0).max(process.since_ns);
        let side = &mut process.side;
        let sampling = &self.overview.sampling;
        let aggregator = &mut self.aggregator;

        match *kind {
            EventKind::Sample(sample) => {
                let Some(leaf) = sampling.leaf(sample) else { return };
                let is_wanted = self.options.sample_module.as_deref().is_none_or(|wanted| {
                    leaf.module == wanted || (leaf.is_kernel && wanted == "kernel")
                });
                // Samples are also taken only to tell what wakers did, and no report shows those.
                if sampling.hz.is_some() {
                    thread.running_stack(side).add_sample(is_wanted.then_some(sample));
                }
                if is_wanted {
                    thread.take_sample(sample, sampling, side, aggregator);
                }
            }
            EventKind::WaitStack { stack, object, is_ongoing: false } => {
                thread.end_wait(stack, object, false, side, aggregator);
            }
            EventKind::WaitStack { stack, object, is_ongoing: true } => {
                thread.set_ongoing_wait(time_ns, stack, object);
            }
            EventKind::Waker { other_pid, other_tid, stack } if stack != Sample::NONE => {
                let wait_ns = thread.wait_until(time_ns);
                let waiter_tid = thread.tid;
                let waker = self.describe_waker(other_pid, other_tid, stack, wait_ns, waiter_tid);
                self.threads[slot.thread].set_waker(time_ns, waker);
            }
            EventKind::CpuHolder { other_pid, other_tid } => {
                let Some(wait_ns) = thread.wait_for_cpu() else { return };
                let waiter_tid = thread.tid;
                let holder =
                    self.describe_waker(other_pid, other_tid, Sample::NONE, wait_ns, waiter_tid);
                self.threads[slot.thread].set_cpu_holder(time_ns, holder);
            }
            EventKind::Parked { stack, goroutine, since_ns } if !self.are_parks_detached => {
                thread.end_park(goroutine, stack, since_ns.max(begin_ns), side, aggregator);
            }
            EventKind::Readies { stack, goroutine, since_ns } => {
                thread.ready_goroutine(goroutine, stack, since_ns.max(begin_ns), sampling, side);
            }
            _ => {}
        }
    }

    fn describe_waker(
        &self,
        pid: u32,
        tid: u32,
        stack: Sample,
        wait_ns: [u64; 2],
        waiter_tid: u32,
    ) -> Waker {
        let tracker = self.live_by_tid.get(&tid).map(|slot| &self.threads[slot.thread]);
        describe_waker(tracker, [pid, tid], stack, wait_ns, waiter_tid, &self.overview.sampling)
    }
}

/// Describes the thread that `waiter_tid` has waited for. What it did during the wait is known only if it is
/// traced, and so has a tracker.
pub(super) fn describe_waker(
    tracker: Option<&ThreadTracker>,
    [pid, tid]: [u32; 2],
    stack: Sample,
    wait_ns: [u64; 2],
    waiter_tid: u32,
    sampling: &Sampling,
) -> Waker {
    match tracker {
        Some(tracker) => tracker.as_waker(stack, wait_ns, waiter_tid, |_| true, sampling),
        None => Waker { pid, tid, stack, is_traced: false, doing: None },
    }
}
