//! Passes on the gaps that a thread's clock finds: the times in which it was not known to run.
//!
//! A gap is charged to the open calls as time off the CPU, and kept for `long_waits` if it is to get a
//! stack trace. If intervals are wanted, it also yields the thread's states.

use super::{SideStacks, ThreadTracker};
use crate::analysis::{
    Interval, State, StateInterval, Wait,
    pairing::{sched::Gap, stack::Stack},
    totals::aggregator::Aggregator,
};

impl ThreadTracker {
    /// Takes an event that proves that the thread is on this CPU, and records any gap before it.
    #[inline(never)]
    pub(in crate::analysis) fn run(
        &mut self,
        time_ns: u64,
        cpu: u32,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        if let Some(gap) = self.clock.running(time_ns, cpu) {
            self.record_gap(gap, side, aggregator);
        }
    }

    /// Takes a switch-in, and records the gap that it ends.
    pub(in crate::analysis) fn switch_in(
        &mut self,
        time_ns: u64,
        cpu: u32,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        // To da-tool's cut-off, this is a return from a wait that began before the trace.
        if self.clock.is_undiscovered() {
            aggregator.open_window(self.index, time_ns);
        }
        let has_switched_out = self.clock.totals.switches > 0;
        let gap = self.clock.switch_in(time_ns, cpu);
        // da-tool counts a wait only if both of its switches were seen.
        if gap.is_whole && has_switched_out {
            let duration_ns = time_ns - gap.since_ns;
            let is_counted = aggregator.record_wait(self.index, gap.since_ns, duration_ns);
            if is_counted {
                self.running_stack(side).add_legacy_wait(duration_ns);
            }
        }
        self.record_gap(gap, side, aggregator);
    }

    /// Counts the thread's time up to the end of a burst. A wait that outlasts the burst gets no stack.
    pub(in crate::analysis) fn end_burst(
        &mut self,
        time_ns: u64,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        if let Some(gap) = self.clock.pause(time_ns.max(self.clock.last_ns)) {
            self.yield_states(gap, aggregator);
            charge_gap(self.running_stack(side), &gap, time_ns.max(gap.ready_ns), aggregator);
        }
        self.yield_running_until(self.clock.last_ns, aggregator);
        self.waits.iter_mut().for_each(|waits| waits.keep_only_history());
    }

    /// Counts the time since the last burst as unknown.
    pub(in crate::analysis) fn begin_burst(&mut self, time_ns: u64, aggregator: &mut Aggregator) {
        let gap = self.clock.start_again(time_ns.max(self.clock.last_ns));
        self.yield_states(gap, aggregator);
        // The snapshots of the trace's two ends say nothing of a single burst.
        self.at_begin = None;
    }

    /// Records a gap that ends at the thread's latest event. Both the thread's stack and that of its
    /// goroutine get the time.
    pub(super) fn record_gap(
        &mut self,
        gap: Gap,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        self.yield_states(gap, aggregator);
        let end_ns = self.clock.last_ns;
        if aggregator.wait_source.is_some() {
            self.keep_gap_for_stack(gap, aggregator);
        }
        if let Some(goroutine_stack) = self.held_goroutine(side) {
            goroutine_stack.may_have_parked(gap.since_ns, aggregator);
            charge_gap(goroutine_stack, &gap, end_ns, aggregator);
        }
        charge_gap(&mut self.stack, &gap, end_ns, aggregator);
    }

    /// Yields the gap, and the time on the CPU before it, as intervals of the thread's state.
    pub(super) fn yield_states(&mut self, gap: Gap, aggregator: &mut Aggregator) {
        if aggregator.intervals.is_none() {
            return;
        }
        let waiting = State::Waiting { wait: gap.wait, waker: gap.waker };
        let after_ready = if gap.is_whole {
            State::Waiting { wait: Wait::Runqueue, waker: None }
        } else {
            State::Unknown
        };
        self.yield_running_until(gap.since_ns, aggregator);
        self.yield_state_until(gap.ready_ns, waiting, aggregator);
        self.yield_state_until(self.clock.last_ns, after_ready, aggregator);
    }

    /// Yields the time since the last state as time on the CPU.
    pub(super) fn yield_running_until(&mut self, end_ns: u64, aggregator: &mut Aggregator) {
        let running = State::Running { cpu: self.clock.recorded_cpu };
        self.yield_state_until(end_ns, running, aggregator);
    }

    /// Yields an interval from the end of the last state to `end_ns`, unless it would be empty.
    fn yield_state_until(&mut self, end_ns: u64, state: State, aggregator: &mut Aggregator) {
        let start_ns = self.states_until_ns;
        if let Some(intervals) = &mut aggregator.intervals
            && end_ns > start_ns
        {
            let interval = StateInterval {
                thread: self.index,
                pid: self.pid,
                tid: self.tid,
                state,
                start_ns,
                end_ns,
            };
            intervals.push(Interval::State(interval));
            self.states_until_ns = end_ns;
        }
    }
}

/// Adds both parts of a gap to a stack's time off the CPU.
#[inline]
fn charge_gap(stack: &mut Stack, gap: &Gap, end_ns: u64, aggregator: &mut Aggregator) {
    stack.add_off_cpu(gap.wait, [gap.since_ns, gap.ready_ns], gap.waker, aggregator);
    stack.add_off_cpu(gap.wait_after_ready(), [gap.ready_ns, end_ns], None, aggregator);
}
