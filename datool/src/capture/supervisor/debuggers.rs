//! Keeps the probes in place while a debugger is attached.
//!
//! A debugger that sets a breakpoint on a probe takes the probe's byte for the program's. If the probe goes
//! first, the debugger later writes that byte back, and the process dies of a trap that is nobody's.

use super::{Order, Request, Supervisor};
use crate::capture::host::threads::debugger_of;

impl Supervisor<'_> {
    /// The pid and the name of each that is attached to a traced process.
    pub(super) fn debuggers(&self) -> impl Iterator<Item = (u32, String)> {
        let may_have_probes = self.spec.may_probe_user_code();
        self.processes.iter().filter(move |_| may_have_probes).filter_map(|pid| debugger_of(*pid))
    }

    /// One that a trace's end must wait for. That wait has no bound, and strace sets no breakpoints.
    pub(in crate::capture) fn debugger_with_breakpoints(&self) -> Option<(u32, String)> {
        let has_probes = |pid: &&u32| self.attached.probes.sets_in(**pid).next().is_some();
        let mut debuggers =
            self.processes.iter().filter(has_probes).filter_map(|pid| debugger_of(*pid));
        debuggers.find(|(_, name)| name != "strace")
    }

    pub(super) fn must_hold_back(&self, order: &Order) -> bool {
        matches!(order, Order::Detach(_) | Order::AttachAgain(_) | Order::Grant(Request::Round(..)))
            && (!self.held_back.is_empty() || self.debuggers().next().is_some())
    }

    /// All of them, once the debuggers have left.
    pub(super) fn take_orders_held_back(&mut self) -> Vec<Order> {
        if self.held_back.is_empty() || self.debuggers().next().is_some() {
            return Vec::new();
        }
        std::mem::take(&mut self.held_back)
    }
}
