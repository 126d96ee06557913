//! Joins a thread's long waits with their stacks and their wakers.
//!
//! These arrive around the switch-in that ends a wait:
//!
//! ```text
//!   wake-up, Waker ... switch-in, CpuHolder, WaitStack
//! ```
//!
//! So the waker and the gap are kept until the stack has come. A gap has two parts, the wait itself and
//! the wait for a CPU after it, and each that is long enough counts on its own.

use std::sync::Arc;

use super::{SideStacks, ThreadTracker};
use crate::{
    analysis::{
        LongWaitSpan, Peer, SampleSpan, Sampling, Span, Wait, WaitStacks, Waker,
        pairing::{history::History, sched::Gap},
        totals::{
            aggregator::Aggregator,
            wait_sums::{OneWait, WaitPlace},
        },
    },
    event::{Context, NO_OBJECT, Sample},
};

#[derive(Default)]
pub(in crate::analysis) struct WaitState {
    history: History,
    /// The latest gap with a long part, and its end, until its stack has come.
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

/// A part of a gap, or a goroutine's park.
struct LongWait {
    place: WaitPlace,
    times_ns: [u64; 2],
    waker: Option<Arc<Waker>>,
    is_ongoing: bool,
    is_ended_by_interrupt: bool,
}

fn long_parts(gap: &Gap, end_ns: u64, aggregator: &Aggregator) -> [Option<(Wait, [u64; 2])>; 2] {
    let rest = if gap.is_whole { Wait::Runqueue } else { Wait::Unknown };
    let is_long = |(_, [from_ns, to_ns]): &(Wait, [u64; 2])| {
        aggregator.min_wait_ns.is_some_and(|min_ns| to_ns - from_ns >= min_ns.max(1))
    };
    [(gap.wait, [gap.since_ns, gap.ready_ns]), (rest, [gap.ready_ns, end_ns])]
        .map(|part| Some(part).filter(is_long))
}

impl ThreadTracker {
    fn wait_state(&mut self) -> &mut WaitState {
        self.waits.get_or_insert_default()
    }

    #[inline]
    pub(super) fn note_gap(&mut self, gap: Gap, aggregator: &mut Aggregator) {
        let end_ns = self.clock.last_ns;
        let parts = long_parts(&gap, end_ns, aggregator).into_iter().flatten();
        // Unknown time may have been no wait at all.
        aggregator.long_waits.due +=
            parts.clone().filter(|(wait, _)| *wait != Wait::Unknown).count() as u64;
        match (parts.count(), &mut self.waits) {
            (0, None) => {}
            (0, Some(waits)) => waits.gap = None,
            _ => self.wait_state().gap = Some((gap, end_ns)),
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
        if let Some(spans) = &mut aggregator.spans {
            let calls = self.running_stack(side).id;
            spans.push(Span::Sample(SampleSpan { calls, thread, pid: self.pid, time_ns, sample }));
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
        for (part, waker) in long_parts(&gap, end_ns, aggregator).into_iter().zip(wakers) {
            let Some((state, times_ns)) = part else { continue };
            aggregator.long_waits.described += u64::from(state != Wait::Unknown);
            let wait = LongWait {
                place: WaitPlace {
                    stack,
                    state,
                    object: if state == Wait::Runqueue { NO_OBJECT } else { object },
                },
                times_ns,
                waker: waker.filter(|(time_ns, _)| *time_ns > gap.since_ns).map(|(_, waker)| waker),
                is_ongoing: is_ongoing && times_ns[1] == end_ns,
                is_ended_by_interrupt: gap.waker == Some(Peer::Interrupt(Context::HardIrq)),
            };
            self.record_long_wait(wait, side, aggregator);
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
        let first_function = |stack| {
            let names = Vec::from_iter(sampling.stack(stack).map(|symbol| &*symbol.name));
            if let [.., first, "runtime.goexit" | "runtime.main"] = names[..] {
                Some(first)
            } else {
                None
            }
        };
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
        let waker = readier.map(|(_, waker)| waker);
        if aggregator
            .min_wait_ns
            .is_some_and(|min_ns| end_ns.saturating_sub(since_ns) >= min_ns.max(1))
        {
            let place = WaitPlace { stack, state: Wait::Parked, object: NO_OBJECT };
            let wait = LongWait {
                place,
                times_ns: [since_ns, end_ns],
                waker,
                is_ongoing: false,
                is_ended_by_interrupt: false,
            };
            self.record_long_wait(wait, side, aggregator);
        }
    }

    fn record_long_wait(
        &mut self,
        wait: LongWait,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let LongWait {
            place,
            times_ns: [start_ns, end_ns],
            waker,
            is_ongoing,
            is_ended_by_interrupt,
        } = wait;
        let stacks = WaitStacks {
            own: place.stack,
            object: place.object,
            waker: waker.as_ref().map(|it| (it.tid, it.stack)),
        };
        self.wait_state().history.add_wait([start_ns, end_ns], place, waker.clone());
        if let Some(spans) = &mut aggregator.spans {
            let (calls, thread, pid) = (self.running_stack(side).id, self.index, self.pid);
            let (wait, waker) = (place.state, waker.clone());
            let span = LongWaitSpan {
                calls,
                thread,
                pid,
                wait,
                start_ns,
                end_ns,
                stacks,
                waker,
                is_ended_by_interrupt,
            };
            spans.push(Span::LongWait(span));
        }
        let calls = self.running_stack(side);
        calls.add_wait_stacks(place.state, [start_ns, end_ns], stacks);
        let is_in_call = calls.is_in_function();
        if calls.is_selected(aggregator) {
            let (duration_ns, tid, comm) = (end_ns - start_ns, self.tid, &*self.comm);
            let wait = OneWait { duration_ns, is_ongoing, is_in_call, tid, comm, waker };
            aggregator.long_waits.record(place, &wait.into());
        }
    }
}
