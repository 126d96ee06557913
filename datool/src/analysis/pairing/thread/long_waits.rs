//! Joins a thread's waits with their stacks and their wakers.
//!
//! The pieces arrive as separate events, around the switch-in that ends the wait:
//!
//! ```text
//!   wake-up, Waker ... switch-in, CpuHolder, WaitStack
//! ```
//!
//! So the waker and the gap are kept until the stack has come. A gap has two parts, the wait itself and
//! the wait for a CPU after it, and each counts on its own. A long one goes into the table of waits.
//! A short one into which a tick fell is only a sample, for the question why a call was slow.
//!
//! A goroutine's park is a wait too. `Readies` names its waker, and `Parked` brings its stack.
//!
//! Only the latest gap is kept. If its stack never comes, the wait stays out of the table.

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

/// The pieces of a thread's latest wait that have come so far, and the thread's history.
#[derive(Default)]
pub(super) struct WaitState {
    history: History,
    /// The latest gap and the time of its end, while a part of it is waiting for its stack.
    gap: Option<(Gap, u64)>,
    /// The thread that woke this one last, with the time of the event that named it.
    waker: Option<(u64, Arc<Waker>)>,
    /// The thread that last had the CPU which this one waited for, with the time of the event that
    /// named it.
    cpu_holder: Option<(u64, Arc<Waker>)>,
    ongoing: Option<OngoingWait>,
    /// When the thread last took up or put down a goroutine.
    handover_ns: u64,
}

impl WaitState {
    /// Notes that the thread goes on with another goroutine, to which its history does not apply.
    pub(super) fn change_goroutine(&mut self, time_ns: u64) {
        self.history = History::default();
        self.handover_ns = time_ns;
    }

    /// Drops the pieces of a wait whose rest will never come. The history stays, since the paths of the last
    /// requests of a burst, or of the trace, are walked a moment after its end.
    pub(super) fn keep_only_history(&mut self) {
        *self = Self { history: std::mem::take(&mut self.history), ..Self::default() };
    }
}

/// Where a thread was waiting when the trace ended.
#[derive(Clone, Copy)]
struct OngoingWait {
    /// When the stack was taken.
    time_ns: u64,
    stack: Sample,
    object: u32,
}

/// A stretch of time in one state that gets a stack: a part of a gap, or a goroutine's park.
#[derive(Clone, Copy)]
struct Stretch {
    state: Wait,
    start_ns: u64,
    end_ns: u64,
    /// The time that the stack stands for: all of a long wait, or one period of the ticks.
    weight_ns: u64,
    is_long: bool,
}

impl Stretch {
    /// Makes the stretch between two times. `None` if by the rule of `source` it gets no stack.
    fn new(state: Wait, start_ns: u64, end_ns: u64, source: WaitSource) -> Option<Self> {
        let weight_ns = source.weight_ns(start_ns, end_ns)?;
        let is_long = source.is_long(end_ns - start_ns);
        Some(Self { state, start_ns, end_ns, weight_ns, is_long })
    }

    /// Whether the stretch is long and certainly a wait. Unknown time may have been no wait at all.
    fn is_known_long_wait(&self) -> bool {
        self.is_long && self.state != Wait::Unknown
    }
}

/// A wait with all its pieces.
struct JoinedWait {
    stretch: Stretch,
    stack: Sample,
    /// What the thread waited on, or [`NO_OBJECT`].
    object: u32,
    waker: Option<Arc<Waker>>,
    /// The wait outlasts the trace.
    is_ongoing: bool,
    is_ended_by_interrupt: bool,
}

/// Splits a gap into the wait itself and the wait for a CPU after it. A part that gets no stack is `None`.
fn stretches(gap: &Gap, end_ns: u64, aggregator: &Aggregator) -> [Option<Stretch>; 2] {
    let Some(source) = aggregator.wait_source else { return [None; 2] };
    [
        Stretch::new(gap.wait, gap.since_ns, gap.ready_ns, source),
        Stretch::new(gap.wait_after_ready(), gap.ready_ns, end_ns, source),
    ]
}

impl ThreadTracker {
    fn wait_state(&mut self) -> &mut WaitState {
        self.waits.get_or_insert_default()
    }

    /// Keeps the gap that has just ended, if a stack is due for it. Any earlier gap is forgotten.
    #[inline]
    pub(super) fn keep_gap_for_stack(&mut self, gap: Gap, aggregator: &mut Aggregator) {
        let end_ns = self.clock.last_ns;
        let mut gets_stack = false;
        for stretch in stretches(&gap, end_ns, aggregator).into_iter().flatten() {
            gets_stack = true;
            aggregator.long_waits.due += u64::from(stretch.is_known_long_wait());
        }
        if gets_stack {
            self.wait_state().gap = Some((gap, end_ns));
        } else if let Some(waits) = &mut self.waits {
            waits.gap = None;
        }
    }

    /// Adds a stack sample to the thread's history, and yields it as an interval.
    pub(in crate::analysis) fn take_sample(
        &mut self,
        sample: Sample,
        sampling: &Sampling,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let time_ns = self.clock.last_ns;
        if sampling.waits.is_some() {
            self.wait_state().history.add_sample(time_ns, sampling.period_ns(), sample);
        }
        if let Some(intervals) = &mut aggregator.intervals {
            intervals.push(Interval::Sample(SampleInterval {
                calls: self.running_stack(side).id,
                thread: self.index,
                pid: self.pid,
                tid: self.tid,
                time_ns,
                sample,
            }));
        }
    }

    /// The start and the end of the wait that a wake-up at this moment ends.
    pub(in crate::analysis) fn wait_until(&self, time_ns: u64) -> [u64; 2] {
        [self.clock.recorded_ns().min(time_ns), time_ns]
    }

    /// The start and the end of the wait for a CPU in the gap that is being kept.
    pub(in crate::analysis) fn wait_for_cpu(&self) -> Option<[u64; 2]> {
        let (gap, end_ns) = self.waits.as_ref()?.gap?;
        Some([gap.ready_ns, end_ns])
    }

    /// Describes this thread as the one that `waiter_tid` has waited for during `wait_ns`. Only the
    /// stacks that `is_own` accepts tell what it did meanwhile.
    pub(in crate::analysis) fn as_waker(
        &self,
        stack: Sample,
        wait_ns: [u64; 2],
        waiter_tid: u32,
        is_own: impl Fn(Sample) -> bool,
        sampling: &Sampling,
    ) -> Waker {
        let history = self.waits.as_ref().map(|waits| &waits.history);
        let doing =
            history.and_then(|history| history.doing(wait_ns, waiter_tid, is_own, sampling));
        Waker { pid: self.pid, tid: self.tid, stack, is_traced: true, doing }
    }

    pub(in crate::analysis) fn set_waker(&mut self, time_ns: u64, waker: Waker) {
        self.wait_state().waker = Some((time_ns, Arc::new(waker)));
    }

    pub(in crate::analysis) fn set_cpu_holder(&mut self, time_ns: u64, holder: Waker) {
        self.wait_state().cpu_holder = Some((time_ns, Arc::new(holder)));
    }

    /// Keeps the stack of a wait that outlasts the trace, for [`Self::finish_waits`].
    pub(in crate::analysis) fn set_ongoing_wait(
        &mut self,
        time_ns: u64,
        stack: Sample,
        object: u32,
    ) {
        self.wait_state().ongoing = Some(OngoingWait { time_ns, stack, object });
    }

    pub(super) fn has_ongoing_wait(&self) -> bool {
        self.waits.as_ref().is_some_and(|waits| waits.ongoing.is_some())
    }

    /// Takes the stack at which the thread spent its latest gap, and records the gap's waits.
    pub(in crate::analysis) fn end_wait(
        &mut self,
        stack: Sample,
        object: u32,
        is_ongoing: bool,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let waits = self.wait_state();
        let Some((gap, end_ns)) = waits.gap.take() else { return };
        let wakers = [waits.waker.take(), waits.cpu_holder.take()];
        for (stretch, waker) in stretches(&gap, end_ns, aggregator).into_iter().zip(wakers) {
            let Some(stretch) = stretch else { continue };
            aggregator.long_waits.described += u64::from(stretch.is_known_long_wait());
            // A waker that was named before the gap began is left over from an earlier wait.
            let waker = waker.filter(|(named_ns, _)| *named_ns > gap.since_ns);
            let wait = JoinedWait {
                stretch,
                stack,
                object: if stretch.state == Wait::Runqueue { NO_OBJECT } else { object },
                waker: waker.map(|(_, waker)| waker),
                is_ongoing: is_ongoing && stretch.end_ns == end_ns,
                is_ended_by_interrupt: gap.waker == Some(Peer::Interrupt(Context::HardIrq)),
            };
            self.record_wait(wait, side, aggregator);
        }
    }

    /// Records the wait that outlasts the trace, if there is one, and frees the state. Call this after
    /// the thread's last gap has been recorded.
    pub(super) fn finish_waits(&mut self, side: &mut SideStacks, aggregator: &mut Aggregator) {
        if let Some(waits) = &self.waits
            && let Some((gap, _)) = waits.gap
            && let Some(ongoing) = waits.ongoing
            && gap.since_ns <= ongoing.time_ns
        {
            self.end_wait(ongoing.stack, ongoing.object, true, side, aggregator);
        }
        match &mut self.waits {
            Some(waits) if !self.has_exited => waits.keep_only_history(),
            _ => self.waits = None,
        }
    }

    /// Notes that this thread, at `stack`, makes a goroutine runnable that was parked at `since_ns`.
    pub(in crate::analysis) fn ready_goroutine(
        &self,
        goroutine: u64,
        stack: Sample,
        since_ns: u64,
        sampling: &Sampling,
        side: &mut SideStacks,
    ) {
        let first_function = |stack| runtimes::first_function_of_task(stack, sampling);
        let own_first_function = first_function(stack);
        let is_cut_short = || sampling.is_whole(stack) == Some(false);
        if own_first_function.is_none() && !is_cut_short() {
            // No goroutine is the waker: timers, for example, fire in the scheduler.
            return;
        }
        // A new or a preempted goroutine gets its thread unseen, and must not get the thread's history.
        // So only the stacks that begin in the same function count.
        let is_own =
            |other| own_first_function.is_some() && first_function(other) == own_first_function;
        let wait_ns = [since_ns.min(self.clock.last_ns), self.clock.last_ns];
        let waker = self.as_waker(stack, wait_ns, 0, is_own, sampling);
        side.readiers.insert(goroutine, (since_ns, Arc::new(waker)));
    }

    /// Records the park of a goroutine that this thread takes up. It was parked at `stack`, from
    /// `since_ns` on.
    pub(in crate::analysis) fn end_park(
        &mut self,
        goroutine: u64,
        stack: Sample,
        since_ns: u64,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        // The garbage collector also readies goroutines that it has stopped, and that never parked.
        let readier =
            side.readiers.remove(&goroutine).filter(|(parked_ns, _)| *parked_ns == since_ns);
        // The stack is stamped later than the probe that ends the park, by as long as the thread was
        // held up in between. So the probe's time is the better end.
        let handover_ns = self.waits.as_ref().map_or(0, |waits| waits.handover_ns);
        let has_resumed = self.goroutine == goroutine && handover_ns >= since_ns;
        let end_ns = if has_resumed { handover_ns } else { self.clock.last_ns };

        let Some(source) = aggregator.wait_source else { return };
        let length_ns = end_ns.saturating_sub(since_ns);
        let is_long = source.is_long(length_ns);
        // The probes read the clock a moment after their events' stamps, so only they can say whether a
        // tick fell into a short park. One did, or the stack would not have come.
        let weight_ns = if is_long { length_ns } else { source.period_ns };
        if length_ns == 0 || weight_ns == 0 {
            return;
        }
        let stretch =
            Stretch { state: Wait::Parked, start_ns: since_ns, end_ns, weight_ns, is_long };
        let wait = JoinedWait {
            stretch,
            stack,
            object: NO_OBJECT,
            waker: readier.map(|(_, waker)| waker),
            is_ongoing: false,
            is_ended_by_interrupt: false,
        };
        self.record_wait(wait, side, aggregator);
    }

    /// Yields a wait as an interval. A long one also goes into the thread's history, the open call's
    /// detail and the table of waits.
    fn record_wait(
        &mut self,
        wait: JoinedWait,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let JoinedWait { stretch, stack, object, waker, is_ongoing, is_ended_by_interrupt } = wait;
        let Stretch { state, start_ns, end_ns, weight_ns, is_long } = stretch;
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
                tid: self.tid,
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
        if calls.is_selected(aggregator) {
            let wait = OneWait {
                duration_ns: end_ns - start_ns,
                is_ongoing,
                is_in_call: calls.is_in_function(),
                tid: self.tid,
                comm: &self.comm,
                waker,
            };
            aggregator.long_waits.record(place, &wait.into());
        }
    }
}
