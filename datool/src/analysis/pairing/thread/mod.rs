//! Follows one thread, and hands each of its events to the stack that it happened on.
//!
//! - `calls` picks the stack for each call event.
//! - `gaps` charges the thread's time off the CPU to its stacks, and yields its states as intervals.
//! - `side_stacks` has the stacks of goroutines and fibers, which move between threads.
//! - `long_waits` joins waits with their stack traces and their wakers.

mod calls;
mod gaps;
mod long_waits;
mod side_stacks;

use self::long_waits::WaitState;
pub(in crate::analysis) use self::side_stacks::SideStacks;
use super::{
    sched::{Clock, Gap},
    stack::Stack,
};
use crate::{
    analysis::{
        Folded, Reason, StackId,
        totals::{aggregator::Aggregator, functions::FunctionId, tree::NodeId},
    },
    event::ThreadSnapshot,
};

/// All that the pairing knows of one thread.
pub(in crate::analysis) struct ThreadTracker {
    /// The thread's serial number: how many threads came before it.
    index: usize,
    pub(in crate::analysis) pid: u32,
    pub(in crate::analysis) tid: u32,
    pub(in crate::analysis) comm: String,
    /// The root of the thread's call tree.
    pub(in crate::analysis) root: NodeId,
    pub(in crate::analysis) clock: Clock,
    /// The thread's own stack, or that of the fiber which it is running.
    stack: Stack,
    /// The serial number of the latest stack id that the thread has given out.
    last_stack_serial: u64,
    /// The thread's states have been yielded as intervals up to this time.
    states_until_ns: u64,
    /// The goroutine that the thread was last seen running, or zero.
    goroutine: u64,
    /// The thread is switching stacks, and has kept a way back to the one that it left.
    has_saved_context: bool,
    /// The thread is on its way out of `fork` or `exec`, so returns from the kernel are not its calls.
    pub(in crate::analysis) is_starting: bool,
    pub(in crate::analysis) has_exited: bool,
    /// The thread has sent no event of its own.
    pub(in crate::analysis) silent: bool,
    /// What `/proc` said of the thread when the trace began.
    pub(in crate::analysis) at_begin: Option<ThreadSnapshot>,
    /// What `/proc` said of the thread when the trace ended.
    pub(in crate::analysis) at_end: Option<ThreadSnapshot>,
    /// The calls that were still open at [`Self::finish`], outermost first.
    pub(in crate::analysis) open_calls: Vec<FunctionId>,
    /// The exited threads whose figures this one has taken over.
    pub(in crate::analysis) folded: Folded,
    /// The values that have come for the thread's next call event.
    pub(super) packed_values: Vec<u8>,
    /// The state of `long_waits`. Kept only in a trace of waits, and while the thread lives.
    waits: Option<Box<WaitState>>,
}

impl ThreadTracker {
    /// Starts to follow a thread. Unless it `is_new`, it may already be inside traced calls.
    pub(in crate::analysis) fn new(
        index: usize,
        pid: u32,
        tid: u32,
        time_ns: u64,
        is_new: bool,
        aggregator: &mut Aggregator,
    ) -> Self {
        let root = aggregator.tree.new_root();
        if let Some(figures_by_thread) = &mut aggregator.legacy {
            figures_by_thread.push(Default::default());
        }
        let mut stack = Stack::new(StackId { thread: index, serial: 0 }, root, time_ns);
        if !is_new {
            stack.begin_unknown(time_ns, true, aggregator);
        }
        Self {
            index,
            pid,
            tid,
            comm: String::new(),
            root,
            clock: Clock::new(time_ns),
            stack,
            last_stack_serial: 0,
            states_until_ns: time_ns,
            goroutine: 0,
            has_saved_context: false,
            is_starting: is_new,
            has_exited: false,
            silent: true,
            at_begin: None,
            at_end: None,
            open_calls: Vec::new(),
            folded: Folded::default(),
            packed_values: Vec::new(),
            waits: None,
        }
    }

    /// Whether this thread is running a stack that began on `other`, as a fiber can.
    pub(in crate::analysis) fn is_on_stack_of(&self, other: &Self) -> bool {
        self.stack.id.thread == other.index
    }

    /// Takes over the figures of another thread. Both have exited.
    pub(in crate::analysis) fn absorb(&mut self, other: &Self, aggregator: &mut Aggregator) {
        aggregator.tree.merge(other.root, self.root);
        self.clock.absorb(&other.clock);
        self.folded.threads += 1;
        self.folded.pids.insert(other.pid);
        self.folded.has_other_names |= other.comm != self.comm;
    }

    pub(in crate::analysis) fn open_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.stack.open_nodes()
    }

    /// Gives out an id for a fiber, a goroutine or a span instance that begins on this thread.
    pub(super) fn new_stack_id(&mut self) -> StackId {
        self.last_stack_serial += 1;
        StackId { thread: self.index, serial: self.last_stack_serial }
    }

    fn new_stack(&mut self) -> Stack {
        Stack::new(self.new_stack_id(), self.root, self.clock.last_ns)
    }

    /// The stack that gets the thread's counts and samples: its goroutine's, or else its own.
    pub(in crate::analysis) fn running_stack<'a>(
        &'a mut self,
        side: &'a mut SideStacks,
    ) -> &'a mut Stack {
        self.held_goroutine(side).unwrap_or(&mut self.stack)
    }

    /// Gives up all open calls after a loss. The lost events may have been on any stack that the
    /// thread can run, so the side stacks of its process go too.
    pub(in crate::analysis) fn lose_events(
        &mut self,
        time_ns: u64,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        self.stack.close(Reason::EventsLost, self.clock.last_ns, aggregator);
        side.close(Reason::EventsLost, None, aggregator);
        let gap = self.clock.lose_events(time_ns);
        self.yield_states(gap, aggregator);
        self.waits = None;
        self.stack.begin_unknown(time_ns, false, aggregator);
        self.is_starting = false;
    }

    /// Ends the open calls on the thread's stack as incomplete, at its latest event.
    pub(in crate::analysis) fn close_calls(&mut self, reason: Reason, aggregator: &mut Aggregator) {
        self.stack.close(reason, self.clock.last_ns, aggregator);
    }

    /// Stops following the thread: at the end of the trace, or at its last event if it has exited.
    pub(in crate::analysis) fn finish(
        &mut self,
        trace_end_ns: u64,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        if self.clock.is_undiscovered() {
            self.infer_silent_state();
        }
        let last_ns = self.clock.last_ns;
        let end_ns = if self.has_exited { last_ns } else { trace_end_ns.max(last_ns) };
        let gap = self.clock.stop(end_ns);
        if let Some(gap) = gap {
            self.record_gap(gap, side, aggregator);
        }
        self.finish_waits(side, aggregator);
        self.yield_running_until(self.clock.last_ns, aggregator);
        // To da-tool's cut-off, a wait that outlasts the trace is a call that never returns.
        if let Some(Gap { since_ns, is_whole: true, .. }) = gap {
            aggregator.close_window(self.index, since_ns);
        }
        self.packed_values = Vec::new();
        self.open_calls = self.stack.open_calls().collect();
        let reason = if self.has_exited { Reason::ThreadExited } else { Reason::StillRunning };
        self.close_calls(reason, aggregator);
    }

    /// Decides what a thread without events did. It never switched, so it ran either all the time or not
    /// at all. The two snapshots from `/proc` may say which. A later burst has no first one, but the
    /// kernel sends the stack of such a thread only if it sleeps. Otherwise its time stays unknown.
    fn infer_silent_state(&mut self) {
        if self.at_begin.is_none() && self.has_ongoing_wait() {
            return self.clock.assume_off_cpu();
        }
        let (Some(begin), Some(end)) = (&self.at_begin, &self.at_end) else { return };
        if begin.state != 'R' && end.state != 'R' {
            self.clock.assume_off_cpu();
        } else if begin.state == end.state && end.cpu_ticks > begin.cpu_ticks {
            self.clock.running(self.clock.last_ns, end.cpu);
        }
    }
}
