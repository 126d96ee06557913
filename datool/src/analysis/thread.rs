//! Follows one thread, and hands each of its events to the stack that it happened on.

use std::collections::BTreeMap;

use super::{
    Reason, Span, StackId, State, StateSpan, Wait,
    functions::{FunctionId, SiteFacts},
    ledger::{Ledger, Window},
    sched::{Clock, Gap},
    stack::Stack,
    tree::NodeId,
};
use crate::event::{Call, Context, Event, FunctionKind, Step, ThreadSnapshot};

/// A process's stacks besides its threads' own. Only those with open calls are kept.
#[derive(Default)]
pub(super) struct SideStacks {
    /// By the position at which they were left.
    fibers: BTreeMap<u64, Stack>,
    goroutines: BTreeMap<u64, Goroutine>,
}

struct Goroutine {
    stack: Stack,
    /// The thread that ran it last.
    holder: usize,
    /// It was last seen to panic or to exit, so its calls may be long gone.
    is_unwinding: bool,
}

impl SideStacks {
    pub(super) fn close(&mut self, reason: Reason, time_ns: Option<u64>, ledger: &mut Ledger) {
        for mut stack in std::mem::take(&mut self.fibers).into_values() {
            // Nothing says that it was ever going to resume.
            stack.close(reason, stack.seen_ns(), ledger);
        }
        for goroutine in std::mem::take(&mut self.goroutines).into_values() {
            let Goroutine { mut stack, is_unwinding, .. } = goroutine;
            let end_ns = time_ns.filter(|_| !is_unwinding).unwrap_or(stack.seen_ns());
            stack.may_have_parked(end_ns, ledger);
            stack.close(if is_unwinding { Reason::Unwound } else { reason }, end_ns, ledger);
        }
    }
}

pub(super) struct Tracker {
    index: usize,
    pub(super) pid: u32,
    pub(super) tid: u32,
    pub(super) comm: String,
    pub(super) root: NodeId,
    pub(super) clock: Clock,
    stack: Stack,
    /// How many stacks it has begun.
    stacks: u64,
    /// Its states have become spans up to here.
    drawn_ns: u64,
    /// The goroutine that it was last seen running, or zero.
    goroutine: u64,
    /// It is switching stacks, and has kept a way back to the one that it left.
    has_saved_context: bool,
    /// It is on its way out of `fork` or `exec`, so returns from the kernel are not its calls.
    pub(super) is_newborn: bool,
    pub(super) has_exited: bool,
    pub(super) silent: bool,
    pub(super) at_begin: Option<ThreadSnapshot>,
    pub(super) at_end: Option<ThreadSnapshot>,
    pub(super) open_calls: Vec<FunctionId>,
}

impl Tracker {
    pub(super) fn new(pid: u32, tid: u32, time_ns: u64, is_new: bool, ledger: &mut Ledger) -> Self {
        let (index, root) = (ledger.windows.len(), ledger.tree.new_root());
        ledger.windows.push(Window::default());
        ledger.legacy.iter_mut().for_each(|books| books.push(Default::default()));
        let mut stack = Stack::new(StackId { thread: index, serial: 0 }, root, time_ns);
        if !is_new {
            stack.begin_unknown(time_ns, true, ledger);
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
            is_newborn: is_new,
            has_exited: false,
            silent: true,
            at_begin: None,
            at_end: None,
            open_calls: Vec::new(),
        }
    }

    fn held_goroutine<'a>(&self, side: &'a mut SideStacks) -> Option<&'a mut Stack> {
        let goroutine = side.goroutines.get_mut(&self.goroutine)?;
        (goroutine.holder == self.index).then_some(&mut goroutine.stack)
    }

    pub(super) fn open_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.stack.open_nodes()
    }

    fn new_stack(&mut self) -> Stack {
        self.stacks += 1;
        Stack::new(
            StackId { thread: self.index, serial: self.stacks },
            self.root,
            self.clock.last_ns,
        )
    }

    /// Where counts and samples go.
    pub(super) fn running_stack<'a>(&'a mut self, side: &'a mut SideStacks) -> &'a mut Stack {
        self.held_goroutine(side).unwrap_or(&mut self.stack)
    }

    /// The thread did something other than a call, so it is on this CPU.
    #[inline(never)]
    pub(super) fn run(
        &mut self,
        time_ns: u64,
        cpu: u32,
        side: &mut SideStacks,
        ledger: &mut Ledger,
    ) {
        let gap = self.clock.running(time_ns, cpu);
        self.pass(gap, side, ledger);
    }

    fn pass(&mut self, gap: Option<Gap>, side: &mut SideStacks, ledger: &mut Ledger) {
        let Some(gap) = gap else { return };
        self.draw(gap, ledger);
        let now_ns = self.clock.last_ns;
        let mut goroutine = self.held_goroutine(side);
        goroutine.iter_mut().for_each(|stack| stack.may_have_parked(gap.since_ns, ledger));
        for stack in goroutine.into_iter().chain([&mut self.stack]) {
            stack.add_off_cpu(gap.wait, [gap.since_ns, gap.ready_ns], gap.waker, ledger);
            let rest = if gap.is_whole { Wait::Runqueue } else { Wait::Unknown };
            stack.add_off_cpu(rest, [gap.ready_ns, now_ns], None, ledger);
        }
    }

    /// Turns the gap, and the time on the CPU before it, into spans.
    fn draw(&mut self, gap: Gap, ledger: &mut Ledger) {
        if ledger.spans.is_none() {
            return;
        }
        let queued = State::Waiting { wait: Wait::Runqueue, waker: None };
        self.draw_until(gap.since_ns, State::Running { cpu: self.clock.booked_cpu }, ledger);
        self.draw_until(gap.ready_ns, State::Waiting { wait: gap.wait, waker: gap.waker }, ledger);
        self.draw_until(
            self.clock.last_ns,
            if gap.is_whole { queued } else { State::Unknown },
            ledger,
        );
    }

    fn draw_until(&mut self, end_ns: u64, state: State, ledger: &mut Ledger) {
        if let Some(spans) = ledger.spans.as_mut().filter(|_| end_ns > self.drawn_ns) {
            let start_ns = std::mem::replace(&mut self.drawn_ns, end_ns);
            spans.push(Span::State(StateSpan { thread: self.index, state, start_ns, end_ns }));
        }
    }

    pub(super) fn switch_in(
        &mut self,
        time_ns: u64,
        cpu: u32,
        side: &mut SideStacks,
        ledger: &mut Ledger,
    ) {
        // To da-tool's cut-off, this is a return from a wait that began before the trace.
        if self.clock.is_undiscovered() {
            ledger.windows[self.index].open_after(time_ns);
        }
        let has_switched_out = self.clock.totals.switches > 0;
        let gap = self.clock.switch_in(time_ns, cpu);
        if let Gap { since_ns, is_whole: true, .. } = gap
            && has_switched_out
            && ledger.book_wait(self.index, since_ns, time_ns - since_ns)
        {
            self.running_stack(side).add_legacy_wait(time_ns - since_ns);
        }
        self.pass(Some(gap), side, ledger);
    }

    #[inline(always)]
    pub(super) fn call(
        &mut self,
        call: &Call,
        event: &Event,
        side: &mut SideStacks,
        ledger: &mut Ledger,
    ) {
        let time_ns = event.time_ns.max(self.clock.last_ns);
        if !self.clock.goes_on(time_ns, event.cpu) {
            self.run(time_ns, event.cpu, side, ledger);
        }
        let Some(site) = ledger.functions.site(call.site) else { return };
        if self.is_newborn {
            self.is_newborn = call.step != Step::Enter || site.kind == FunctionKind::Kernel;
            if self.is_newborn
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
                self.leave_fiber(call.position, side, ledger)
            }
            Step::ResumeStack => self.resume_fiber(call.position, side, ledger),
            _ if site.kind == FunctionKind::Region => {
                self.stack.mark_region(call, site, time_ns, ledger)
            }
            _ if call.goroutine | self.goroutine != 0 => self.go_call(call, site, side, ledger),
            _ => step(&mut self.stack, call, site, time_ns, ledger),
        }
    }

    #[inline(never)]
    fn go_call(
        &mut self,
        call: &Call,
        site: SiteFacts,
        side: &mut SideStacks,
        ledger: &mut Ledger,
    ) {
        let time_ns = self.clock.last_ns;
        let is_go_code = site.kind == FunctionKind::User && call.goroutine != 0;
        let enters_syscall = site.kind == FunctionKind::Syscall && call.step == Step::Enter;
        if is_go_code || enters_syscall {
            self.goroutine = call.goroutine;
        }
        if is_go_code {
            let new = || Goroutine { stack: self.new_stack(), holder: 0, is_unwinding: false };
            side.goroutines.entry(call.goroutine).or_insert_with(new).is_unwinding =
                site.abandons_calls;
        }
        if let Some(goroutine) = side.goroutines.get_mut(&call.goroutine) {
            goroutine.holder = self.index;
        }
        let is_interrupt = call.context != Context::Task && call.position == 0;
        // Other kernel work may be the runtime's own, long after it parked the goroutine.
        let stack = self.held_goroutine(side).filter(|stack| {
            is_go_code
                || enters_syscall
                || is_interrupt
                || (site.kind.is_in_kernel() && stack.is_in_syscall())
        });
        let Some(stack) = stack else { return step(&mut self.stack, call, site, time_ns, ledger) };
        // A system call's position is an address, which cannot be compared with Go's offsets.
        let position = if site.kind == FunctionKind::Syscall { 0 } else { call.position };
        stack.may_have_parked(time_ns, ledger);
        step(stack, &Call { position, ..*call }, site, time_ns, ledger);
        if stack.is_empty() {
            side.goroutines.remove(&self.goroutine);
        }
    }

    #[inline(never)]
    fn leave_fiber(&mut self, position: u64, side: &mut SideStacks, ledger: &mut Ledger) {
        let time_ns = self.clock.last_ns;
        let next = self.new_stack();
        let mut left = std::mem::replace(&mut self.stack, next);
        if left.is_empty() {
            return left.close(Reason::Unwound, time_ns, ledger);
        }
        left.advance(time_ns, ledger);
        // Only a fiber that will never resume can have been left at the same place.
        if let Some(mut dead) = side.fibers.insert(position, left) {
            dead.close(Reason::Unwound, dead.seen_ns(), ledger);
        }
    }

    #[inline(never)]
    fn resume_fiber(&mut self, position: u64, side: &mut SideStacks, ledger: &mut Ledger) {
        // Some switchers pop the return address before they jump to it, and `setcontext` can
        // resume a stack in one of its outer frames. For the other switchers, such a position is a
        // new fiber whose stack is a local array of that frame.
        let may_unwind = !std::mem::take(&mut self.has_saved_context);
        let below = side.fibers.range(..=position).next_back();
        let place = below.filter(|(left, stack)| {
            position - **left <= 8 || (may_unwind && stack.reaches_above(position))
        });
        if let Some(mut stack) =
            place.map(|(left, _)| *left).and_then(|left| side.fibers.remove(&left))
        {
            stack.add_off_cpu(Wait::Sleep, [0, self.clock.last_ns], None, ledger);
            std::mem::replace(&mut self.stack, stack).close(
                Reason::Unwound,
                self.clock.last_ns,
                ledger,
            );
        }
    }

    /// The lost events may have been on any stack that the thread can run.
    pub(super) fn lose_events(&mut self, time_ns: u64, side: &mut SideStacks, ledger: &mut Ledger) {
        self.stack.close(Reason::EventsLost, self.clock.last_ns, ledger);
        side.close(Reason::EventsLost, None, ledger);
        let gap = self.clock.lose_events(time_ns);
        self.draw(gap, ledger);
        self.stack.begin_unknown(time_ns, false, ledger);
        self.is_newborn = false;
    }

    pub(super) fn close_calls(&mut self, reason: Reason, ledger: &mut Ledger) {
        self.stack.close(reason, self.clock.last_ns, ledger);
    }

    /// Ends the thread's window with the trace, or with its last event if it has exited.
    pub(super) fn finish(&mut self, end_ns: u64, side: &mut SideStacks, ledger: &mut Ledger) {
        if self.clock.is_undiscovered() {
            self.guess_state();
        }
        let end_ns = if self.has_exited { 0 } else { end_ns };
        let gap = self.clock.stop(end_ns.max(self.clock.last_ns));
        self.pass(gap, side, ledger);
        self.draw_until(self.clock.last_ns, State::Running { cpu: self.clock.booked_cpu }, ledger);
        if let Some(Gap { since_ns, is_whole: true, .. }) = gap {
            ledger.windows[self.index].close_before(since_ns);
        }
        self.open_calls = self.stack.open_calls().collect();
        self.close_calls(
            if self.has_exited { Reason::ThreadExited } else { Reason::StillRunning },
            ledger,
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
fn step(stack: &mut Stack, call: &Call, site: SiteFacts, time_ns: u64, ledger: &mut Ledger) {
    match call.step {
        Step::Enter => stack.enter(call, site, time_ns, ledger),
        _ => stack.leave(call, site, time_ns, ledger),
    }
}
