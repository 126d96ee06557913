//! Goroutines and fibers: the stacks that a thread runs beside its own, and that can move to another thread.

use std::{collections::BTreeMap, sync::Arc};

use super::{ThreadTracker, step};
use crate::{
    analysis::{
        Reason, Wait, Waker,
        pairing::stack::Stack,
        totals::{aggregator::Aggregator, functions::SiteFacts},
    },
    event::{Call, Context, FunctionKind, Step},
};

/// A process's stacks besides its threads' own. Only those with open calls are kept.
#[derive(Default)]
pub(in crate::analysis) struct SideStacks {
    /// By the position at which they were left.
    fibers: BTreeMap<u64, Stack>,
    goroutines: BTreeMap<u64, Goroutine>,
    /// By goroutine: the start of a long park that has not ended yet, and who has readied it.
    pub(super) readiers: BTreeMap<u64, (u64, Arc<Waker>)>,
}

struct Goroutine {
    stack: Stack,
    /// The thread that ran it last.
    holder: usize,
    /// It was last seen to panic or to exit, so its calls may be long gone.
    is_unwinding: bool,
    /// Since when it is known to wait in Go's scheduler.
    parked_ns: Option<u64>,
}

impl SideStacks {
    pub(in crate::analysis) fn is_empty(&self) -> bool {
        self.fibers.is_empty() && self.goroutines.is_empty()
    }
    /// From this moment nothing tells when a parked goroutine runs again.
    pub(in crate::analysis) fn lose_sight_of_parks(
        &mut self,
        time_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        for goroutine in self.goroutines.values_mut() {
            if let Some(since_ns) = goroutine.parked_ns.take() {
                goroutine.stack.add_off_cpu(Wait::Parked, [since_ns, time_ns], None, aggregator);
            }
        }
    }

    pub(in crate::analysis) fn close(
        &mut self,
        reason: Reason,
        time_ns: Option<u64>,
        aggregator: &mut Aggregator,
    ) {
        self.readiers.clear();
        for mut stack in std::mem::take(&mut self.fibers).into_values() {
            // Nothing says that it was ever going to resume.
            stack.close(reason, stack.seen_ns(), aggregator);
        }
        for goroutine in std::mem::take(&mut self.goroutines).into_values() {
            let Goroutine { mut stack, is_unwinding, parked_ns, .. } = goroutine;
            let end_ns = time_ns.filter(|_| !is_unwinding).unwrap_or(stack.seen_ns());
            if let Some(since_ns) = parked_ns {
                stack.add_off_cpu(Wait::Parked, [since_ns, end_ns], None, aggregator);
            }
            stack.may_have_parked(end_ns, aggregator);
            stack.close(if is_unwinding { Reason::Unwound } else { reason }, end_ns, aggregator);
        }
    }
}

impl ThreadTracker {
    pub(super) fn held_goroutine<'a>(&self, side: &'a mut SideStacks) -> Option<&'a mut Stack> {
        let goroutine = side.goroutines.get_mut(&self.goroutine)?;
        (goroutine.holder == self.index).then_some(&mut goroutine.stack)
    }

    /// A parked goroutine is on no thread, and whatever its last one does is not its time.
    #[inline(never)]
    pub(super) fn park_or_resume(
        &mut self,
        call: &Call,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let (time_ns, parks) = (self.clock.last_ns, call.step == Step::Enter);
        self.goroutine = if parks { 0 } else { call.goroutine };
        self.waits.iter_mut().for_each(|waits| waits.change_goroutine(time_ns));
        let Some(goroutine) = side.goroutines.get_mut(&call.goroutine) else { return };
        goroutine.holder = if parks { usize::MAX } else { self.index };
        match std::mem::replace(&mut goroutine.parked_ns, parks.then_some(time_ns)) {
            Some(since_ns) => {
                goroutine.stack.add_off_cpu(Wait::Parked, [since_ns, time_ns], None, aggregator)
            }
            None => goroutine.stack.may_have_parked(time_ns, aggregator),
        }
    }

    #[inline(never)]
    pub(super) fn go_call(
        &mut self,
        call: &Call,
        site: SiteFacts,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let time_ns = self.clock.last_ns;
        let is_go_code = site.kind == FunctionKind::User && call.goroutine != 0;
        let enters_syscall = site.kind == FunctionKind::Syscall && call.step == Step::Enter;
        if is_go_code || enters_syscall {
            self.goroutine = call.goroutine;
        }
        if is_go_code {
            let new = || Goroutine {
                stack: self.new_stack(),
                holder: 0,
                is_unwinding: false,
                parked_ns: None,
            };
            side.goroutines.entry(call.goroutine).or_insert_with(new).is_unwinding =
                site.abandons_calls;
        }
        if let Some(goroutine) = side.goroutines.get_mut(&call.goroutine) {
            // Its return from a park goes unseen once those probes have been removed.
            (goroutine.holder, goroutine.parked_ns) = (self.index, None);
        }
        let is_interrupt = call.context != Context::Task && call.position == 0;
        // Other kernel work may be the runtime's own, long after it parked the goroutine.
        let stack = self.held_goroutine(side).filter(|stack| {
            is_go_code
                || enters_syscall
                || is_interrupt
                || (site.kind.is_in_kernel() && stack.is_in_syscall())
        });
        let Some(stack) = stack else {
            return step(&mut self.stack, call, site, time_ns, aggregator);
        };
        // A system call's position is an address, which cannot be compared with Go's offsets.
        let position = if site.kind == FunctionKind::Syscall { 0 } else { call.position };
        stack.may_have_parked(time_ns, aggregator);
        step(stack, &Call { position, ..*call }, site, time_ns, aggregator);
        if stack.is_empty() {
            side.goroutines.remove(&self.goroutine);
        }
    }

    #[inline(never)]
    pub(super) fn leave_fiber(
        &mut self,
        position: u64,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let time_ns = self.clock.last_ns;
        let next = self.new_stack();
        let mut left = std::mem::replace(&mut self.stack, next);
        if left.is_empty() {
            return left.close(Reason::Unwound, time_ns, aggregator);
        }
        left.advance(time_ns, aggregator);
        // Only a fiber that will never resume can have been left at the same place.
        if let Some(mut dead) = side.fibers.insert(position, left) {
            dead.close(Reason::Unwound, dead.seen_ns(), aggregator);
        }
    }

    #[inline(never)]
    pub(super) fn resume_fiber(
        &mut self,
        position: u64,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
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
            stack.add_off_cpu(Wait::Sleep, [0, self.clock.last_ns], None, aggregator);
            std::mem::replace(&mut self.stack, stack).close(
                Reason::Unwound,
                self.clock.last_ns,
                aggregator,
            );
        }
    }
}
