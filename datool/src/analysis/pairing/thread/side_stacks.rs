//! Follows goroutines and fibers: the stacks that a thread runs beside its own.
//!
//! Such a stack can stop on one thread and go on in another, so it is kept with the process. A
//! goroutine is known by the id in its call events. A fiber has no id: the sentinels on context
//! switches give the position at which it was left, and the same position resumes it.
//!
//! Go parks a goroutine without telling the kernel. Where no probe in its scheduler shows the park,
//! the goroutine's time outside the kernel counts as unknown.

use std::{collections::BTreeMap, sync::Arc};

use super::{ThreadTracker, calls::enter_or_leave};
use crate::{
    analysis::{
        Reason, Wait, Waker,
        pairing::stack::Stack,
        totals::{aggregator::Aggregator, functions::SiteFacts},
    },
    event::{Call, Context, FunctionKind, Step},
};

/// The holder of a goroutine that is parked, and so on no thread.
const NO_HOLDER: usize = usize::MAX;

/// Some context switchers pop the return address before they jump to it. A fiber then resumes this
/// far above the position at which it was left.
const RETURN_ADDRESS_BYTES: u64 = 8;

/// A process's stacks besides its threads' own. Only stacks with open calls are kept.
#[derive(Default)]
pub(in crate::analysis) struct SideStacks {
    /// The suspended fibers, by the position at which they were left.
    fibers: BTreeMap<u64, Stack>,
    /// The goroutines, by their ids.
    goroutines: BTreeMap<u64, Goroutine>,
    /// For each goroutine that has been readied but has not run yet: when its long park began, and
    /// who readied it.
    pub(super) readiers: BTreeMap<u64, (u64, Arc<Waker>)>,
}

struct Goroutine {
    stack: Stack,
    /// The index of the thread that ran the goroutine last, or [`NO_HOLDER`].
    holder: usize,
    /// The goroutine was last seen to panic or to exit, so its calls may be long gone.
    is_unwinding: bool,
    /// When the goroutine was parked, if it is known to be waiting in Go's scheduler.
    parked_ns: Option<u64>,
}

impl SideStacks {
    pub(in crate::analysis) fn is_empty(&self) -> bool {
        self.fibers.is_empty() && self.goroutines.is_empty()
    }

    /// Ends all parks at this moment, because nothing will tell any more when a goroutine runs again.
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

    /// Ends the open calls of all fibers and goroutines as incomplete. The calls of a goroutine last
    /// until `time_ns`, or without that until it was last seen.
    pub(in crate::analysis) fn close(
        &mut self,
        reason: Reason,
        time_ns: Option<u64>,
        aggregator: &mut Aggregator,
    ) {
        self.readiers.clear();
        for mut stack in std::mem::take(&mut self.fibers).into_values() {
            // Nothing says that the fiber was ever going to resume.
            stack.close(reason, stack.seen_ns(), aggregator);
        }
        for goroutine in std::mem::take(&mut self.goroutines).into_values() {
            let Goroutine { mut stack, is_unwinding, parked_ns, .. } = goroutine;
            let end_ns = match time_ns {
                Some(time_ns) if !is_unwinding => time_ns,
                _ => stack.seen_ns(),
            };
            if let Some(since_ns) = parked_ns {
                stack.add_off_cpu(Wait::Parked, [since_ns, end_ns], None, aggregator);
            }
            stack.may_have_parked(end_ns, aggregator);
            stack.close(if is_unwinding { Reason::Unwound } else { reason }, end_ns, aggregator);
        }
    }

    /// Takes out the suspended fiber that a switch to this position resumes.
    ///
    /// `setcontext` can resume a stack in one of its outer frames, which `may_unwind` allows. For the
    /// other switchers, such a position is a new fiber whose stack is a local array of that frame.
    fn take_fiber(&mut self, position: u64, may_unwind: bool) -> Option<Stack> {
        let (&left_at, stack) = self.fibers.range(..=position).next_back()?;
        let is_resumed = position - left_at <= RETURN_ADDRESS_BYTES
            || (may_unwind && stack.reaches_above(position));
        if is_resumed { self.fibers.remove(&left_at) } else { None }
    }
}

impl ThreadTracker {
    /// The stack of the goroutine that this thread was last seen running, unless that has been parked
    /// or taken up by another thread since.
    pub(super) fn held_goroutine<'a>(&self, side: &'a mut SideStacks) -> Option<&'a mut Stack> {
        let goroutine = side.goroutines.get_mut(&self.goroutine)?;
        (goroutine.holder == self.index).then_some(&mut goroutine.stack)
    }

    /// Takes a hit in Go's scheduler: an entry parks the goroutine, and a return resumes it. A parked
    /// goroutine is on no thread, so it is not charged for what its last thread goes on to do.
    #[inline(never)]
    pub(super) fn park_or_resume(
        &mut self,
        call: &Call,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let time_ns = self.clock.last_ns;
        let parks = call.step == Step::Enter;
        self.goroutine = if parks { 0 } else { call.goroutine };
        if let Some(waits) = &mut self.waits {
            waits.change_goroutine(time_ns);
        }
        let Some(goroutine) = side.goroutines.get_mut(&call.goroutine) else { return };
        goroutine.holder = if parks { NO_HOLDER } else { self.index };
        match goroutine.parked_ns {
            Some(since_ns) => {
                goroutine.stack.add_off_cpu(Wait::Parked, [since_ns, time_ns], None, aggregator);
            }
            None => goroutine.stack.may_have_parked(time_ns, aggregator),
        }
        goroutine.parked_ns = parks.then_some(time_ns);
    }

    /// Takes a call event of a thread that runs Go code, and gives it to the goroutine's stack or to
    /// the thread's own.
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
            let goroutine = side.goroutines.entry(call.goroutine).or_insert_with(|| Goroutine {
                stack: self.new_stack(),
                holder: self.index,
                is_unwinding: false,
                parked_ns: None,
            });
            goroutine.is_unwinding = site.abandons_calls;
        }
        if let Some(goroutine) = side.goroutines.get_mut(&call.goroutine) {
            goroutine.holder = self.index;
            // The return from a park goes unseen once the scheduler's probes have been removed.
            goroutine.parked_ns = None;
        }

        let is_interrupt = call.context != Context::Task && call.position == 0;
        // Other kernel work may be the runtime's own, long after it parked the goroutine.
        let goroutine_stack = self.held_goroutine(side).filter(|stack| {
            is_go_code
                || enters_syscall
                || is_interrupt
                || (site.kind.is_in_kernel() && stack.is_in_syscall())
        });
        let Some(stack) = goroutine_stack else {
            enter_or_leave(&mut self.stack, call, site, time_ns, aggregator);
            return;
        };
        // A system call's position is an address, which cannot be compared with Go's offsets.
        let position = if site.kind == FunctionKind::Syscall { 0 } else { call.position };
        stack.may_have_parked(time_ns, aggregator);
        enter_or_leave(stack, &Call { position, ..*call }, site, time_ns, aggregator);
        if stack.is_empty() {
            side.goroutines.remove(&self.goroutine);
        }
    }

    /// Suspends the thread's stack at this position, and goes on with an empty one.
    #[inline(never)]
    pub(super) fn leave_fiber(
        &mut self,
        position: u64,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let time_ns = self.clock.last_ns;
        let empty = self.new_stack();
        let mut suspended = std::mem::replace(&mut self.stack, empty);
        if suspended.is_empty() {
            suspended.close(Reason::Unwound, time_ns, aggregator);
            return;
        }
        suspended.advance(time_ns, aggregator);
        // Only a fiber that will never resume can have been left at the same position.
        if let Some(mut dead) = side.fibers.insert(position, suspended) {
            dead.close(Reason::Unwound, dead.seen_ns(), aggregator);
        }
    }

    /// Goes on with the fiber that was suspended at this position, if there is one. The time for which
    /// it was suspended counts as sleep.
    #[inline(never)]
    pub(super) fn resume_fiber(
        &mut self,
        position: u64,
        side: &mut SideStacks,
        aggregator: &mut Aggregator,
    ) {
        let time_ns = self.clock.last_ns;
        let may_unwind = !self.has_saved_context;
        self.has_saved_context = false;
        let Some(mut resumed) = side.take_fiber(position, may_unwind) else { return };
        resumed.add_off_cpu(Wait::Sleep, [0, time_ns], None, aggregator);
        let mut previous = std::mem::replace(&mut self.stack, resumed);
        previous.close(Reason::Unwound, time_ns, aggregator);
    }
}
