//! Follows one thread, and hands each of its events to the stack that it happened on.

mod long_waits;
mod side_stacks;

pub(super) use self::long_waits::WaitState;
pub(in crate::analysis) use self::side_stacks::SideStacks;
use super::{
    sched::{Clock, Gap},
    stack::Stack,
};
use crate::{
    analysis::{
        Folded, Interval, Reason, StackId, State, StateInterval, Wait,
        totals::{
            aggregator::Aggregator,
            functions::{FunctionId, SiteFacts},
            tree::NodeId,
        },
    },
    event::{Call, Event, FunctionKind, Step, ThreadSnapshot},
};

pub(in crate::analysis) struct ThreadTracker {
    /// How many threads came before it.
    index: usize,
    pub(in crate::analysis) pid: u32,
    pub(in crate::analysis) tid: u32,
    pub(in crate::analysis) comm: String,
    pub(in crate::analysis) root: NodeId,
    pub(in crate::analysis) clock: Clock,
    stack: Stack,
    /// How many stacks it has begun.
    stacks: u64,
    /// Its states have become intervals up to here.
    drawn_ns: u64,
    /// The goroutine that it was last seen running, or zero.
    goroutine: u64,
    /// It is switching stacks, and has kept a way back to the one that it left.
    has_saved_context: bool,
    /// It is on its way out of `fork` or `exec`, so returns from the kernel are not its calls.
    pub(in crate::analysis) is_starting: bool,
    pub(in crate::analysis) has_exited: bool,
    pub(in crate::analysis) silent: bool,
    pub(in crate::analysis) at_begin: Option<ThreadSnapshot>,
    pub(in crate::analysis) at_end: Option<ThreadSnapshot>,
    pub(in crate::analysis) open_calls: Vec<FunctionId>,
    pub(in crate::analysis) folded: Folded,
    /// Those that have come for its next call event.
    pub(super) packed_values: Vec<u8>,
    /// Only in a trace of waits, and while the thread lives.
    pub(super) waits: Option<Box<WaitState>>,
}

impl ThreadTracker {
    pub(in crate::analysis) fn new(
        index: usize,
        pid: u32,
        tid: u32,
        time_ns: u64,
        is_new: bool,
        aggregator: &mut Aggregator,
    ) -> Self {
        let root = aggregator.tree.new_root();
        aggregator.legacy.iter_mut().for_each(|threads| threads.push(Default::default()));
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
            stacks: 0,
            drawn_ns: time_ns,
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

    pub(super) fn new_stack_id(&mut self) -> StackId {
        self.stacks += 1;
        StackId { thread: self.index, serial: self.stacks }
    }

    fn new_stack(&mut self) -> Stack {
        Stack::new(self.new_stack_id(), self.root, self.clock.last_ns)
    }

    /// Where counts and samples go.
    pub(in crate::analysis) fn running_stack<'a>(
        &'a mut self,
        side: &'a mut SideStacks,
    ) -> &'a mut Stack {
        self.held_goroutine(side).unwrap_or(&mut self.stack)
    }

    /// The thread did something other than a call, so it is on this CPU.
    #[inline(never)]
    pub(in crate::analysis) fn run(
        &mut self,
        time_ns: u64,
        cpu: u32,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let gap = self.clock.running(time_ns, cpu);
        self.pass(gap, side, aggregator);
    }

    fn pass(&mut self, gap: Option<Gap>, side: &mut SideStacks, aggregator: &mut Aggregator) {
        let Some(gap) = gap else { return };
        self.draw(gap, aggregator);
        let now_ns = self.clock.last_ns;
        if aggregator.wait_source.is_some() {
            self.note_gap(gap, aggregator);
        }
        let mut goroutine = self.held_goroutine(side);
        goroutine.iter_mut().for_each(|stack| stack.may_have_parked(gap.since_ns, aggregator));
        for stack in goroutine.into_iter().chain([&mut self.stack]) {
            stack.add_off_cpu(gap.wait, [gap.since_ns, gap.ready_ns], gap.waker, aggregator);
            let rest = if gap.is_whole { Wait::Runqueue } else { Wait::Unknown };
            stack.add_off_cpu(rest, [gap.ready_ns, now_ns], None, aggregator);
        }
    }

    /// Turns the gap, and the time on the CPU before it, into intervals.
    fn draw(&mut self, gap: Gap, aggregator: &mut Aggregator) {
        if aggregator.intervals.is_none() {
            return;
        }
        let queued = State::Waiting { wait: Wait::Runqueue, waker: None };
        self.draw_until(gap.since_ns, State::Running { cpu: self.clock.recorded_cpu }, aggregator);
        self.draw_until(
            gap.ready_ns,
            State::Waiting { wait: gap.wait, waker: gap.waker },
            aggregator,
        );
        self.draw_until(
            self.clock.last_ns,
            if gap.is_whole { queued } else { State::Unknown },
            aggregator,
        );
    }

    fn draw_until(&mut self, end_ns: u64, state: State, aggregator: &mut Aggregator) {
        if let Some(intervals) = aggregator.intervals.as_mut().filter(|_| end_ns > self.drawn_ns) {
            let start_ns = std::mem::replace(&mut self.drawn_ns, end_ns);
            intervals.push(Interval::State(StateInterval {
                thread: self.index,
                state,
                start_ns,
                end_ns,
            }));
        }
    }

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
        if let Gap { since_ns, is_whole: true, .. } = gap
            && has_switched_out
            && aggregator.record_wait(self.index, since_ns, time_ns - since_ns)
        {
            self.running_stack(side).add_legacy_wait(time_ns - since_ns);
        }
        self.pass(Some(gap), side, aggregator);
    }

    #[inline(always)]
    pub(in crate::analysis) fn call(
        &mut self,
        call: &Call,
        event: &Event,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let time_ns = event.time_ns.max(self.clock.last_ns);
        if !self.clock.goes_on(time_ns, event.cpu) {
            self.run(time_ns, event.cpu, side, aggregator);
        }
        let Some(site) = aggregator.functions.site(call.site) else { return };
        let is_ordinary = site.is_ordinary
            & !self.is_starting
            & (call.goroutine | self.goroutine == 0)
            & !matches!(call.step, Step::LeaveStack | Step::ResumeStack);
        if !is_ordinary {
            self.any_call(call, time_ns, side, aggregator)
        } else if site.kind == FunctionKind::User {
            step(&mut self.stack, call, site.as_ordinary(FunctionKind::User), time_ns, aggregator)
        } else {
            step(
                &mut self.stack,
                call,
                site.as_ordinary(FunctionKind::Syscall),
                time_ns,
                aggregator,
            )
        }
    }

    #[inline(never)]
    fn any_call(
        &mut self,
        call: &Call,
        time_ns: u64,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let Some(site) = aggregator.functions.site(call.site) else { return };
        if self.is_starting {
            self.is_starting = call.step != Step::Enter || site.kind == FunctionKind::Kernel;
            if self.is_starting
                && call.step != Step::Enter
                && site.kind.is_in_kernel()
                && self.stack.is_empty()
            {
                return;
            }
        }
        match call.step {
            Step::LeaveStack => {
                self.has_saved_context |= site.saves_context;
                self.leave_fiber(call.position, side, aggregator)
            }
            Step::ResumeStack => self.resume_fiber(call.position, side, aggregator),
            _ if matches!(site.kind, FunctionKind::Region | FunctionKind::Event) => {
                self.stack.mark_region(call, site, time_ns, aggregator)
            }
            // An interval is on no stack. Its probes always send values, and those hits go elsewhere.
            _ if site.kind == FunctionKind::Span => {}
            _ if site.parks && site.is_entry_only => {}
            _ if site.parks => self.park_or_resume(call, side, aggregator),
            _ if call.goroutine | self.goroutine != 0 => self.go_call(call, site, side, aggregator),
            _ => step(&mut self.stack, call, site, time_ns, aggregator),
        }
    }

    /// The lost events may have been on any stack that the thread can run.
    pub(in crate::analysis) fn lose_events(
        &mut self,
        time_ns: u64,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        self.stack.close(Reason::EventsLost, self.clock.last_ns, aggregator);
        side.close(Reason::EventsLost, None, aggregator);
        let gap = self.clock.lose_events(time_ns);
        self.draw(gap, aggregator);
        self.waits = None;
        self.stack.begin_unknown(time_ns, false, aggregator);
        self.is_starting = false;
    }

    pub(in crate::analysis) fn close_calls(&mut self, reason: Reason, aggregator: &mut Aggregator) {
        self.stack.close(reason, self.clock.last_ns, aggregator);
    }

    /// Ends the thread's window with the trace, or with its last event if it has exited.
    pub(in crate::analysis) fn finish(
        &mut self,
        end_ns: u64,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        if self.clock.is_undiscovered() {
            self.guess_state();
        }
        let end_ns = if self.has_exited { 0 } else { end_ns };
        let gap = self.clock.stop(end_ns.max(self.clock.last_ns));
        self.pass(gap, side, aggregator);
        self.finish_waits(side, aggregator);
        self.draw_until(
            self.clock.last_ns,
            State::Running { cpu: self.clock.recorded_cpu },
            aggregator,
        );
        if let Some(Gap { since_ns, is_whole: true, .. }) = gap {
            aggregator.close_window(self.index, since_ns);
        }
        self.packed_values = Vec::new();
        self.open_calls = self.stack.open_calls().collect();
        self.close_calls(
            if self.has_exited { Reason::ThreadExited } else { Reason::StillRunning },
            aggregator,
        );
    }

    /// A thread that never switched either ran all the time or not at all.
    fn guess_state(&mut self) {
        let (Some(begin), Some(end)) = (&self.at_begin, &self.at_end) else { return };
        if begin.state != 'R' && end.state != 'R' {
            self.clock.assume_off_cpu();
        } else if begin.state == end.state && end.cpu_ticks > begin.cpu_ticks {
            self.clock.running(self.clock.last_ns, end.cpu);
        }
    }
}

#[inline(always)]
fn step(
    stack: &mut Stack,
    call: &Call,
    site: SiteFacts,
    time_ns: u64,
    aggregator: &mut Aggregator,
) {
    match call.step {
        Step::Enter => stack.enter(call, site, time_ns, aggregator),
        _ => stack.leave(call, site, time_ns, aggregator),
    }
}
