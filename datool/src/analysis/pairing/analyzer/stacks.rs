//! The events that bring a stack. Those about wakers need two threads at once.

use super::{Analyzer, Place};
use crate::{
    analysis::Waker,
    event::{EventKind, Sample},
};

impl Analyzer {
    pub(super) fn stack_event(&mut self, place: Place, time_ns: u64, kind: &EventKind) {
        let begin_ns =
            self.overview.begin_ns.unwrap_or(0).max(self.processes[place.process].since_ns);
        let (thread, side) =
            (&mut self.threads[place.thread], &mut self.processes[place.process].side);
        let (sampling, aggregator) = (&self.overview.sampling, &mut self.aggregator);

        match *kind {
            EventKind::Sample(sample) => {
                let Some(leaf) = sampling.leaf(sample) else { return };
                let is_wanted = self.options.sample_module.as_deref().is_none_or(|wanted| {
                    leaf.module == wanted || (leaf.is_kernel && wanted == "kernel")
                });
                if sampling.hz.is_some() {
                    thread.running_stack(side).add_sample(is_wanted.then_some(sample));
                }
                if is_wanted {
                    thread.take_sample(sample, sampling, side, aggregator);
                }
            }
            EventKind::WaitStack { stack, object, is_ongoing: false } => {
                thread.end_wait((stack, object), false, side, aggregator);
            }
            EventKind::WaitStack { stack, object, .. } => {
                thread.set_ongoing_wait(time_ns, stack, object)
            }
            EventKind::Waker { other_pid, other_tid, stack } if stack != Sample::NONE => {
                let (wait_ns, waiter) = (thread.wait_until(time_ns), thread.tid);
                let waker = self.waker([other_pid, other_tid], stack, wait_ns, waiter);
                self.threads[place.thread].set_waker(time_ns, waker);
            }
            EventKind::CpuHolder { other_pid, other_tid } => {
                let (Some(wait_ns), waiter) = (thread.wait_for_cpu(), thread.tid) else { return };
                let holder = self.waker([other_pid, other_tid], Sample::NONE, wait_ns, waiter);
                self.threads[place.thread].set_cpu_holder(time_ns, holder);
            }
            EventKind::Parked { stack, goroutine, since_ns } if !self.are_parks_detached => {
                thread.end_park((goroutine, stack), since_ns.max(begin_ns), side, aggregator);
            }
            EventKind::Readies { stack, goroutine, since_ns } => {
                thread.ready_goroutine((goroutine, stack), since_ns.max(begin_ns), sampling, side);
            }
            _ => {}
        }
    }

    fn waker(&self, [pid, tid]: [u32; 2], stack: Sample, wait_ns: [u64; 2], waiter: u32) -> Waker {
        match self.live_by_tid.get(&tid) {
            Some(place) => self.threads[place.thread].as_waker(
                stack,
                (wait_ns, waiter),
                |_| true,
                &self.overview.sampling,
            ),
            None => Waker { pid, tid, stack, is_traced: false, doing: None },
        }
    }
}
