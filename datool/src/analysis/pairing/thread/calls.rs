//! Hands each call event of a thread to the right stack.
//!
//! Nearly all call events are of an ordinary function or system call on the thread's own stack, and
//! take a fast path. The slow path also knows goroutines, the markers of regions, and the sentinels
//! that show a switch between fibers.

use super::{SideStacks, ThreadTracker};
use crate::{
    analysis::{
        pairing::stack::Stack,
        totals::{aggregator::Aggregator, functions::SiteFacts},
    },
    event::{Call, Event, FunctionKind, Step},
};

impl ThreadTracker {
    /// Takes a call event.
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
        // `&` and `|` do not short-circuit, so these tests need no branch each.
        let is_ordinary = site.is_ordinary
            & !self.is_starting
            & (call.goroutine | self.goroutine == 0)
            & !matches!(call.step, Step::LeaveStack | Step::ResumeStack);
        // Each of the two ordinary kinds gets its own inlined copy of the pairing.
        if !is_ordinary {
            self.any_call(call, time_ns, side, aggregator);
        } else if site.kind == FunctionKind::User {
            let site = site.as_ordinary(FunctionKind::User);
            enter_or_leave(&mut self.stack, call, site, time_ns, aggregator);
        } else {
            let site = site.as_ordinary(FunctionKind::Syscall);
            enter_or_leave(&mut self.stack, call, site, time_ns, aggregator);
        }
    }

    /// The slow path of [`Self::call`], which can take any call event.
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
            let is_entry = call.step == Step::Enter;
            if is_entry && site.kind != FunctionKind::Kernel {
                // The thread has reached user space.
                self.is_starting = false;
            } else if !is_entry && site.kind.is_in_kernel() && self.stack.is_empty() {
                // The parent or the old program entered this call.
                return;
            }
        }
        match call.step {
            Step::LeaveStack => {
                self.has_saved_context |= site.saves_context;
                self.leave_fiber(call.position, side, aggregator);
            }
            Step::ResumeStack => self.resume_fiber(call.position, side, aggregator),
            _ if matches!(site.kind, FunctionKind::Region | FunctionKind::Event) => {
                self.stack.mark_region(call, site, time_ns, aggregator);
            }
            // A span is on no stack. Its probes always send values, and such hits go to `spans`.
            _ if site.kind.crosses_threads() => {}
            // A probe in Go's scheduler that has no return marks no park.
            _ if site.parks && site.is_entry_only => {}
            _ if site.parks => self.park_or_resume(call, side, aggregator),
            _ if call.goroutine | self.goroutine != 0 => self.go_call(call, site, side, aggregator),
            _ => enter_or_leave(&mut self.stack, call, site, time_ns, aggregator),
        }
    }
}

/// Gives an entry or an exit to a stack.
#[inline(always)]
pub(super) fn enter_or_leave(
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
