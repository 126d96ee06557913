//! Keeps calls from pairing across a change of the probes.
//!
//! Probes come and go one at a time, so meanwhile an entry may lack its return, or a return its entry.
//! The calls that are open when a change begins end as incomplete, and no call counts until it is done.

use super::Analyzer;
use crate::{
    analysis::Reason,
    event::{Event, EventKind},
};

impl Analyzer {
    pub(super) fn begin_change(&mut self) {
        (self.changing_until_ns, self.aggregator.is_plain) = (u64::MAX, false);
        self.requests.give_up_all(Reason::Detached, None, &mut self.aggregator);
        for process in &mut self.processes {
            for thread in &process.threads {
                self.threads[*thread].close_calls(Reason::Detached, &mut self.aggregator);
            }
            process.side.close(Reason::Detached, None, &mut self.aggregator);
        }
    }

    pub(super) fn end_change(&mut self, time_ns: u64) {
        self.changing_until_ns = self.changing_until_ns.min(time_ns);
    }

    /// The probes on Go's parks stay through a change.
    #[inline]
    pub(super) fn falls_in_change(&self, event: &Event) -> bool {
        event.time_ns < self.changing_until_ns
            && match &event.kind {
                EventKind::Call(call) => {
                    !self.aggregator.functions.site(call.site).is_some_and(|site| site.parks)
                }
                kind => matches!(kind, EventKind::Values(_)),
            }
    }
}
