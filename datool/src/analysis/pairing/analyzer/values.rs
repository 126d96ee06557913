//! Joins the pieces of a probe hit's values, and hands them on with the call event that follows them.

use super::{Analyzer, RECENT_THREADS, ThreadSlot};
use crate::{
    analysis::{Entry, Values},
    event::{Call, Event, FunctionKind, Piece, Step},
};

/// Bounds the values that a thread can pile up for one call. No probe sends this much.
const MAX_PACKED_BYTES: usize = 8192;

impl Analyzer {
    /// Keeps a piece of the values of the thread's next call event.
    pub(super) fn add_values(&mut self, slot: ThreadSlot, piece: &Piece) {
        let thread = &mut self.threads[slot.thread];
        if thread.packed_values.len() < MAX_PACKED_BYTES {
            thread.packed_values.extend(piece.bytes());
        }
        // The call that follows must not take the fast path, which knows no values.
        self.recent[thread.tid as usize % RECENT_THREADS] = None;
    }

    /// Takes a call event for which values have come: that of a function, or a span's start or end.
    pub(super) fn call_with_values(&mut self, slot: ThreadSlot, call: &Call, event: &Event) {
        let thread = &mut self.threads[slot.thread];
        let side = &mut self.processes[slot.process].side;
        let aggregator = &mut self.aggregator;
        let span_site =
            aggregator.functions.site(call.site).filter(|site| site.kind == FunctionKind::Span);
        // Only spans and intervals have a use for values.
        let values = if span_site.is_some() || aggregator.intervals.is_some() {
            let names = aggregator.functions.value_names.get(&call.site);
            names.map(|names| Values::new(names, &thread.packed_values))
        } else {
            None
        };
        thread.packed_values.clear();

        let Some(span_site) = span_site else {
            // The call's frame takes the values from the aggregator.
            aggregator.values = values;
            thread.call(call, event, side, aggregator);
            aggregator.values = None;
            return;
        };
        let time_ns = event.time_ns.max(thread.clock.last_ns);
        thread.run(time_ns, event.cpu, side, aggregator);
        // If only some threads are analysed, a span that ends in another would seem to lack its end.
        if !self.options.tids.is_empty() {
            return;
        }
        let Some(values) = values else { return };
        let function = span_site.function as usize;
        if call.step == Step::Enter {
            let entry =
                Entry { start_ns: time_ns, stack: thread.new_stack_id(), depth: 0, function };
            self.spans.start(event.pid, entry, values, aggregator);
        } else {
            self.spans.end(event.pid, function, time_ns, &values, aggregator);
        }
    }
}
