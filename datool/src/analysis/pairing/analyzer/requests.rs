//! Hands the transfers on sockets to `requests`, with all that the threads have done meanwhile.

use super::{Analyzer, ThreadSlot, events::wait_in_state, stacks::describe_waker};
use crate::{
    analysis::{
        Values,
        pairing::requests::{self, Origin, Requests, Surroundings},
        totals::aggregator::Aggregator,
    },
    event::{CountedTurns, Event, EventKind, Sample, TaskState, Transfer},
};

impl Analyzer {
    pub(super) fn transfer(&mut self, slot: ThreadSlot, transfer: Transfer, event: &Event) {
        let thread = &mut self.threads[slot.thread];
        let names = self.aggregator.functions.value_names.get(&{ transfer.site });
        let has_label = !thread.packed_values.is_empty() && self.aggregator.intervals.is_some();
        let label =
            names.filter(|_| has_label).map(|names| Values::new(names, &thread.packed_values));
        thread.packed_values.clear();
        // If only some threads are analysed, a request that moves to another would seem to lack its reply.
        if !self.options.tids.is_empty() {
            return;
        }
        let trace_begin_ns = self.overview.begin_ns.unwrap_or(0);
        let origin = Origin { event, stack: thread.new_stack_id(), label, trace_begin_ns };
        if let Some(requests) = &mut self.requests {
            requests.transfer(transfer, origin, &mut self.aggregator);
        }
    }

    pub(super) fn add_counted(&mut self, turns: &CountedTurns) {
        if self.options.tids.is_empty() {
            requests::add_counted(turns, &mut self.aggregator);
        }
    }

    /// How many intervals have been yielded, and not yet taken.
    pub(super) fn yielded(&self) -> usize {
        self.aggregator.intervals.as_ref().map_or(0, Vec::len)
    }

    /// Shows the requests an event that the threads have taken, and the intervals since so many were `yielded`.
    #[inline(never)]
    pub(super) fn follow_requests(&mut self, event: &Event, yielded: usize) {
        let is_known = self.live_by_tid.contains_key(&event.tid);
        self.with_requests(yielded, |requests, around, aggregator| {
            match event.kind {
                EventKind::SwitchOut { state, .. } if state != TaskState::Dead && is_known => {
                    requests.leave_cpu(event, wait_in_state(state));
                }
                EventKind::Loss { .. } => requests.lose_events(aggregator),
                _ => {}
            }
            requests.advance(event.time_ns, around, aggregator);
        });
    }

    /// Ends the replies that have been silent for long enough, although no event has come to tell the time.
    pub(in crate::analysis) fn pass_time(&mut self, settled_ns: u64) {
        self.with_requests(self.yielded(), |requests, around, aggregator| {
            requests.advance(settled_ns, around, aggregator)
        });
    }

    /// Does nothing in a trace without requests.
    pub(super) fn with_requests(
        &mut self,
        yielded: usize,
        work: impl FnOnce(&mut Requests, Surroundings<'_>, &mut Aggregator),
    ) {
        let Self { requests: Some(requests), aggregator, overview, threads, live_by_tid, .. } =
            self
        else {
            return;
        };
        let sampling = &overview.sampling;
        if let Some(intervals) = &aggregator.intervals {
            requests.take_intervals(&intervals[yielded..], sampling);
        }
        let describe = |pid, tid, times_ns| {
            let tracker = live_by_tid.get(&tid).map(|slot| &threads[slot.thread]);
            describe_waker(tracker, [pid, tid], Sample::NONE, times_ns, 0, sampling)
        };
        let is_alive = |tid| live_by_tid.contains_key(&tid);
        work(
            requests,
            Surroundings { sampling, describe: &describe, is_alive: &is_alive },
            aggregator,
        );
    }
}
