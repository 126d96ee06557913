//! What the stream says about the trace as a whole, apart from any thread.

use std::collections::BTreeMap;

use super::{Sampling, grow};
use crate::event::{ANY_THREAD, Event, EventKind, Note, Origin};

#[derive(Default)]
pub(super) struct Overview {
    pub(super) origin: Origin,
    pub(super) begin_ns: Option<u64>,
    pub(super) end_ns: u64,
    pub(super) received: u64,
    pub(super) lost: u64,
    pub(super) lost_calls: Option<u64>,
    pub(super) missed: Option<u64>,
    pub(super) warnings: Vec<String>,
    pub(super) untraced_forks: u64,
    pub(super) counters: Vec<String>,
    pub(super) excluded_syscalls: Vec<String>,
    pub(super) sampling: Sampling,
    pub(super) peer_names: BTreeMap<u32, String>,
}

impl Overview {
    #[inline]
    pub(super) fn count(&mut self, event: &Event) {
        self.begin_ns.get_or_insert(event.time_ns);
        self.end_ns = self.end_ns.max(event.time_ns);
        if let EventKind::Call(call) = &event.kind {
            self.received += u64::from(!call.same_hit);
        } else {
            self.count_other(event);
        }
    }

    #[inline(never)]
    fn count_other(&mut self, event: &Event) {
        match event.kind {
            EventKind::Loss { count } => grow(&mut self.lost, count),
            // These only add to the event that follows them.
            EventKind::PeerName { .. } | EventKind::Count { .. } => {}
            _ => self.received += u64::from(event.tid != ANY_THREAD),
        }
    }

    pub(super) fn note(&mut self, note: &Note) {
        match note {
            Note::Origin(origin) => self.origin = origin.clone(),
            Note::Begin { time_ns } => self.begin_ns = Some(*time_ns),
            Note::Sources(sources) => {
                (self.counters, self.sampling.hz) = (sources.counters.clone(), sources.sample_hz);
                self.excluded_syscalls.clone_from(&sources.excluded_syscalls);
            }
            Note::Symbol(symbol) => self.sampling.symbols.push(symbol.clone()),
            Note::Stack { symbols } => self.sampling.add_stack(symbols),
            Note::Warning { text } => self.warnings.push(text.clone()),
            Note::End { time_ns, lost, lost_calls, missed } => {
                self.end_ns = self.end_ns.max(*time_ns);
                (self.lost, self.lost_calls, self.missed) = (*lost, *lost_calls, *missed);
            }
            _ => {}
        }
    }
}
