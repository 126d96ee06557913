//! What the stream says about the trace as a whole, apart from any thread.

use std::collections::BTreeMap;

use crate::{
    analysis::CpuLimits,
    analysis::{Coverage, Purpose, Sampling, add_saturating},
    event::{ANY_THREAD, Death, Event, EventKind, Note, Origin, SocketCount},
};

/// The facts about a trace as a whole. Most become the fields of the same name in the profile.
#[derive(Default)]
pub(in crate::analysis) struct Overview {
    pub(in crate::analysis) origin: Origin,
    pub(in crate::analysis) begin_ns: Option<u64>,
    pub(in crate::analysis) end_ns: u64,
    pub(in crate::analysis) received: u64,
    pub(in crate::analysis) lost: u64,
    pub(in crate::analysis) lost_calls: Option<u64>,
    pub(in crate::analysis) missed: Option<u64>,
    pub(in crate::analysis) warnings: Vec<String>,
    pub(in crate::analysis) remarks: Vec<String>,
    pub(in crate::analysis) deaths: Vec<Death>,
    pub(in crate::analysis) has_values: bool,
    pub(in crate::analysis) counters: Vec<String>,
    pub(in crate::analysis) counter_units: BTreeMap<String, String>,
    pub(in crate::analysis) socket_counts: Vec<SocketCount>,
    pub(in crate::analysis) excluded_syscalls: Vec<String>,
    pub(in crate::analysis) sampling: Sampling,
    pub(in crate::analysis) peer_names: BTreeMap<u32, String>,
    pub(in crate::analysis) coverage: Coverage,
    pub(in crate::analysis) purpose: Purpose,
    pub(in crate::analysis) cpu_limits: CpuLimits,
}

impl Overview {
    #[inline]
    pub(in crate::analysis) fn count(&mut self, event: &Event) {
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
            EventKind::Loss { count } => add_saturating(&mut self.lost, count),
            // These events only add to the one that follows them, and so do not count.
            EventKind::PeerName { .. } | EventKind::Count { .. } | EventKind::Values(_) => {}
            _ => self.received += u64::from(event.tid != ANY_THREAD),
        }
    }

    /// Adds the counts of an overview that has seen only the next events, and no notes. The trace
    /// must have begun before those events.
    pub(in crate::analysis) fn add_counts(&mut self, later: Self) {
        self.end_ns = self.end_ns.max(later.end_ns);
        self.received += later.received;
        add_saturating(&mut self.lost, later.lost);
        self.peer_names.extend(later.peer_names);
    }

    pub(in crate::analysis) fn note(&mut self, note: &Note) {
        self.sampling.note(note);
        self.coverage.note(note, self.end_ns);
        self.purpose.note(note);
        match note {
            Note::Throttling(throttling) => self.cpu_limits.note(throttling),
            Note::Origin(origin) => self.origin = origin.clone(),
            Note::Begin { time_ns } => self.begin_ns = Some(*time_ns),
            Note::Sources(sources) => {
                self.has_values = sources.has_values;
                self.counters.clone_from(&sources.counters);
                self.counter_units.clone_from(&sources.counter_units);
                self.excluded_syscalls.clone_from(&sources.excluded_syscalls);
            }
            Note::SocketCount(count) => self.socket_counts.push(count.clone()),
            Note::Warning { text } => self.warnings.push(text.clone()),
            Note::Remark { text } => self.remarks.push(text.clone()),
            Note::Death(death) => self.deaths.push(death.clone()),
            Note::End { time_ns, lost, lost_calls, missed } => {
                self.end_ns = self.end_ns.max(*time_ns);
                self.lost = *lost;
                self.lost_calls = *lost_calls;
                self.missed = *missed;
            }
            _ => {}
        }
    }
}
