//! Joins the pieces of a hit's values, and hands them on with its call event.

use super::{Analyzer, Place, RECENT_THREADS};
use crate::{
    analysis::{Entry, Values},
    event::{Call, Event, FunctionKind, Piece, Step},
};

/// More than any probe sends.
const MAX_PACKED_BYTES: usize = 8192;

impl Analyzer {
    pub(super) fn add_values(&mut self, place: Place, piece: &Piece) {
        let thread = &mut self.threads[place.thread];
        if thread.packed_values.len() < MAX_PACKED_BYTES {
            thread.packed_values.extend(piece.bytes());
        }
        // The call that follows must not take the short way, which knows no values.
        self.recent[thread.tid as usize % RECENT_THREADS] = None;
    }

    pub(super) fn call_with_values(&mut self, place: Place, call: &Call, event: &Event) {
        let (thread, aggregator) = (&mut self.threads[place.thread], &mut self.aggregator);
        let side = &mut self.processes[place.process].side;
        let span =
            aggregator.functions.site(call.site).filter(|site| site.kind == FunctionKind::Span);
        let names = aggregator
            .functions
            .value_names
            .get(&call.site)
            .filter(|_| span.is_some() || aggregator.intervals.is_some());
        let values = names.map(|names| Values::new(names, &thread.packed_values));
        thread.packed_values.clear();
        let Some(function) = span.map(|site| site.function as usize) else {
            aggregator.values = values;
            thread.call(call, event, side, aggregator);
            aggregator.values = None;
            return;
        };
        let time_ns = event.time_ns.max(thread.clock.last_ns);
        thread.run(time_ns, event.cpu, side, aggregator);
        // With only some threads, a request would seem to lack its end.
        let Some(values) = values.filter(|_| self.options.tids.is_empty()) else { return };
        if call.step == Step::Enter {
            let entry =
                Entry { start_ns: time_ns, stack: thread.new_stack_id(), depth: 0, function };
            self.requests.start(event.pid, entry, values, aggregator);
        } else {
            self.requests.end(event.pid, function, time_ns, &values, aggregator);
        }
    }
}
