//! Joins a thread's waits with their stacks and their wakers.
//!
//! These arrive around the switch-in that ends a wait:
//!
//! ```text
//!   wake-up, Waker ... switch-in, CpuHolder, WaitStack
//! ```
//!
//! So the waker and the gap are kept until the stack has come. A gap has two parts, the wait itself and
//! the wait for a CPU after it, and each counts on its own. A long one goes into the table of waits.
//! A short one into which a tick fell is only a sample, for the question why a call was slow.

use std::sync::Arc;

use super::{SideStacks, ThreadTracker};
use crate::{
    analysis::{
        Interval, Peer, SampleInterval, Sampling, Wait, WaitStacks, WaitWithStack, Waker,
        pairing::{history::History, sched::Gap},
        runtimes,
        totals::{
            aggregator::Aggregator,
            wait_sums::{OneWait, WaitPlace},
        },
    },
    event::{Context, NO_OBJECT, Sample, WaitSource},
};

#[derive(Default)]
pub(in crate::analysis) struct WaitState {
    history: History,
    /// The latest gap with a part that gets a stack, and its end, until its stack has come.
    gap: Option<(Gap, u64)>,
    /// Each with the time at which it was named.
    waker: Option<(u64, Arc<Waker>)>,
    cpu_holder: Option<(u64, Arc<Waker>)>,
    /// The time, the stack and the object of a wait that was going on when the trace ended.
    ongoing: Option<(u64, Sample, u32)>,
    /// When the thread last took up or put down a goroutine.
    handover_ns: u64,
}

impl WaitState {
    /// The thread goes on with another goroutine.
    pub(super) fn change_goroutine(&mut self, time_ns: u64) {
        (self.history, self.handover_ns) = (History::default(), time_ns);
    }
}

/// A stretch of time in one state that gets a stack: a part of a gap, or a goroutine's park.
#[derive(Clone, Copy)]
struct Stretch {
    state: Wait,
    times_ns: [u64; 2],
    /// The time that its stack stands for.
    weight_ns: u64,
    is_long: bool,
}

impl Stretch {
    fn of(state: Wait, [from_ns, to_ns]: [u64; 2], source: WaitSource) -> Option<Self> {
        let weight_ns = source.weight_ns(from_ns, to_ns)?;
        Some(Self {
            state,
            times_ns: [from_ns, to_ns],
            weight_ns,
            is_long: source.is_long(to_ns - from_ns),
        })
    }
}

struct JoinedWait {
    stretch: Stretch,
    stack: Sample,
    object: u32,
    waker: Option<Arc<Waker>>,
    is_ongoing: bool,
    is_ended_by_interrupt: bool,
}

/// The wait itself, and the wait for a CPU after it.
fn stretches(gap: &Gap, end_ns: u64, aggregator: &Aggregator) -> [Option<Stretch>; 2] {
    let Some(source) = aggregator.wait_source else { return [None; 2] };
    let rest = if gap.is_whole { Wait::Runqueue } else { Wait::Unknown };
    [
        Stretch::of(gap.wait, [gap.since_ns, gap.ready_ns], source),
        Stretch::of(rest, [gap.ready_ns, end_ns], source),
    ]
}

impl ThreadTracker {
    fn wait_state(&mut self) -> &mut WaitState {
        self.waits.get_or_insert_default()
    }

    #[inline]
    pub(super) fn note_gap(&mut self, gap: Gap, aggregator: &mut Aggregator) {
        let end_ns = self.clock.last_ns;
        let mut gets_stack = false;
        for stretch in stretches(&gap, end_ns, aggregator).into_iter().flatten() {
            gets_stack = true;
            // Unknown time may have been no wait at all.
            aggregator.long_waits.due +=
                u64::from(stretch.is_long && stretch.state != Wait::Unknown);
        }
        if gets_stack {
            self.wait_state().gap = Some((gap, end_ns));
        } else if let Some(waits) = &mut self.waits {
            waits.gap = None;
        }
    }

    pub(in crate::analysis) fn take_sample(
        &mut self,
        sample: Sample,
        sampling: &Sampling,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let (time_ns, thread) = (self.clock.last_ns, self.index);
        if sampling.waits.is_some() {
            self.wait_state().history.add_sample(time_ns, sampling.period_ns(), sample);
        }
        if let Some(intervals) = &mut aggregator.intervals {
            let calls = self.running_stack(side).id;
            intervals.push(Interval::Sample(SampleInterval {
                calls,
                thread,
                pid: self.pid,
                time_ns,
                sample,
            }));
        }
    }

    /// The time of the wait that a wake-up at this moment ends.
    pub(in crate::analysis) fn wait_until(&self, time_ns: u64) -> [u64; 2] {
        [self.clock.recorded_ns().min(time_ns), time_ns]
    }

    /// The time for which it has just waited for a CPU.
    pub(in crate::analysis) fn wait_for_cpu(&self) -> Option<[u64; 2]> {
        self.waits.as_ref()?.gap.map(|(gap, end_ns)| [gap.ready_ns, end_ns])
    }

    /// This thread, as the one that `waiter` has waited for during that time. Only the stacks that
    /// `is_own` takes tell what it did.
    pub(in crate::analysis) fn as_waker(
        &self,
        stack: Sample,
        (wait_ns, waiter): ([u64; 2], u32),
        is_own: impl Fn(Sample) -> bool,
        sampling: &Sampling,
    ) -> Waker {
        let doing =
            self.waits.as_ref().and_then(|it| it.history.doing(wait_ns, waiter, is_own, sampling));
        Waker { pid: self.pid, tid: self.tid, stack, is_traced: true, doing }
    }

    pub(in crate::analysis) fn set_waker(&mut self, time_ns: u64, waker: Waker) {
        self.wait_state().waker = Some((time_ns, Arc::new(waker)));
    }

    pub(in crate::analysis) fn set_cpu_holder(&mut self, time_ns: u64, holder: Waker) {
        self.wait_state().cpu_holder = Some((time_ns, Arc::new(holder)));
    }

    pub(in crate::analysis) fn set_ongoing_wait(
        &mut self,
        time_ns: u64,
        stack: Sample,
        object: u32,
    ) {
        self.wait_state().ongoing = Some((time_ns, stack, object));
    }

    /// The latest gap was at this stack.
    pub(in crate::analysis) fn end_wait(
        &mut self,
        (stack, object): (Sample, u32),
        is_ongoing: bool,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let WaitState { gap, waker, cpu_holder, .. } = self.wait_state();
        let Some((gap, end_ns)) = gap.take() else { return };
        let wakers = [waker.take(), cpu_holder.take()];
        for (stretch, waker) in stretches(&gap, end_ns, aggregator).into_iter().zip(wakers) {
            let Some(stretch) = stretch else { continue };
            aggregator.long_waits.described +=
                u64::from(stretch.is_long && stretch.state != Wait::Unknown);
            let wait = JoinedWait {
                stretch,
                stack,
                object: if stretch.state == Wait::Runqueue { NO_OBJECT } else { object },
                waker: waker.filter(|(time_ns, _)| *time_ns > gap.since_ns).map(|(_, waker)| waker),
                is_ongoing: is_ongoing && stretch.times_ns[1] == end_ns,
                is_ended_by_interrupt: gap.waker == Some(Peer::Interrupt(Context::HardIrq)),
            };
            self.record_wait(wait, side, aggregator);
        }
    }

    /// Follows the last gap.
    pub(super) fn finish_waits(&mut self, side: &mut SideStacks, aggregator: &mut Aggregator) {
        if let Some(WaitState {
            gap: Some((gap, _)), ongoing: Some((time_ns, stack, object)), ..
        }) = self.waits.as_deref()
            && gap.since_ns <= *time_ns
        {
            self.end_wait((*stack, *object), true, side, aggregator);
        }
        self.waits = None;
    }

    /// The thread makes a goroutine runnable, at this stack.
    pub(in crate::analysis) fn ready_goroutine(
        &self,
        (goroutine, stack): (u64, Sample),
        since_ns: u64,
        sampling: &Sampling,
        side: &mut SideStacks,
    ) {
        let first_function = |stack| runtimes::first_function_of_task(stack, sampling);
        // Timers fire in the scheduler, and not in any goroutine.
        let own = first_function(stack);
        if own.is_some() || sampling.is_whole(stack) == Some(false) {
            // A new or a preempted goroutine gets its thread unseen, and must not get its history.
            let wait_ns = [since_ns.min(self.clock.last_ns), self.clock.last_ns];
            let waker = self.as_waker(
                stack,
                (wait_ns, 0),
                |stack| own.is_some() && first_function(stack) == own,
                sampling,
            );
            side.readiers.insert(goroutine, (since_ns, Arc::new(waker)));
        }
    }

    pub(in crate::analysis) fn end_park(
        &mut self,
        (goroutine, stack): (u64, Sample),
        since_ns: u64,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        // The collector also readies goroutines that it has stopped, and that never parked.
        let readier = side.readiers.remove(&goroutine).filter(|(its_ns, _)| *its_ns == since_ns);
        // Its stack is stamped later than the probe that ends the park, by as long as the thread was held up.
        let handover_ns = self.waits.as_ref().map_or(0, |waits| waits.handover_ns);
        let has_resumed = self.goroutine == goroutine && handover_ns >= since_ns;
        let end_ns = if has_resumed { handover_ns } else { self.clock.last_ns };
        let Some(source) = aggregator.wait_source else { return };
        let length_ns = end_ns.saturating_sub(since_ns);
        let is_long = source.is_long(length_ns);
        // The probes read the clock a moment after their events' stamps, so only they can say that a tick
        // fell into the park. They have, since the stack has come.
        let weight_ns = if is_long { length_ns } else { source.period_ns };
        if length_ns == 0 || weight_ns == 0 {
            return;
        }
        let wait = JoinedWait {
            stretch: Stretch {
                state: Wait::Parked,
                times_ns: [since_ns, end_ns],
                weight_ns,
                is_long,
            },
            stack,
            object: NO_OBJECT,
            waker: readier.map(|(_, waker)| waker),
            is_ongoing: false,
            is_ended_by_interrupt: false,
        };
        self.record_wait(wait, side, aggregator);
    }

    fn record_wait(
        &mut self,
        wait: JoinedWait,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let JoinedWait { stretch, stack, object, waker, is_ongoing, is_ended_by_interrupt } = wait;
        let Stretch { state, times_ns: [start_ns, end_ns], weight_ns, is_long } = stretch;
        let stacks = WaitStacks {
            own: stack,
            object,
            waker: waker.as_ref().map(|waker| (waker.tid, waker.stack)),
        };
        if let Some(intervals) = &mut aggregator.intervals {
            let interval = WaitWithStack {
                calls: self.running_stack(side).id,
                thread: self.index,
                pid: self.pid,
                wait: state,
                start_ns,
                end_ns,
                weight_ns,
                stacks,
                waker: waker.clone(),
                is_ended_by_interrupt,
            };
            intervals.push(if is_long {
                Interval::LongWait(interval)
            } else {
                Interval::ShortWait(interval)
            });
        }
        if !is_long {
            return;
        }
        let place = WaitPlace { stack, state, object };
        self.wait_state().history.add_wait([start_ns, end_ns], place, waker.clone());
        let calls = self.running_stack(side);
        calls.add_wait_stacks(state, [start_ns, end_ns], stacks);
        let is_in_call = calls.is_in_function();
        if calls.is_selected(aggregator) {
            let duration_ns = end_ns - start_ns;
            let wait = OneWait {
                duration_ns,
                is_ongoing,
                is_in_call,
                tid: self.tid,
                comm: &self.comm,
                waker,
            };
            aggregator.long_waits.record(place, &wait.into());
        }
    }
}
