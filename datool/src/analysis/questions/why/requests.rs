//! What the engine needs for requests: their records, and whether the turns of a listener are requests at all.

use super::{
    evidence::Evidence,
    record::{CallRecord, Part, Tally, WeightedStack, fraction},
    records::CallRecords,
};
use crate::{
    analysis::{Sampling, Segment, Stage, Wait},
    event::NO_OBJECT,
};

/// If more than this part of a listener's turns are no requests, the others cannot speak for its clients.
const MOST_UNTIMED_SHARE: f64 = 0.25;
/// So many such turns must have been seen to say so.
const LEAST_UNTIMED_TURNS: u64 = 20;
/// The most clients of a listener that are known by their pids.
const MAX_CLIENTS: usize = 4096;
/// TCP tries to connect again after this long.
const RETRY_NS: f64 = 1e9;

impl CallRecords {
    pub(super) fn note_client(&mut self, pid: u32) {
        if pid != 0 && self.client_pids.len() < MAX_CLIENTS {
            self.client_pids.insert(pid);
        }
    }

    /// The time that clients have waited to connect again, which is in no request.
    pub(super) fn retries_ns(&self) -> f64 {
        self.dropped_connections as f64 * RETRY_NS
    }

    /// The part of the turns that may have hidden requests. The kernel counts a quick batch as a request, so the
    /// bursts alone may show a larger part than all the time does.
    pub(super) fn untimed_share(&self) -> f64 {
        let [untimed_in_bursts, turns_in_bursts] = [self.untimed_turns, self.entries]
            .map(|turns| (turns - self.untimed_between_bursts) as f64);
        let of_all = fraction(self.untimed_turns as f64, (self.entries + self.counted) as f64);
        of_all.max(fraction(untimed_in_bursts, turns_in_bursts))
    }

    pub(super) fn are_no_requests(&self) -> bool {
        self.untimed_turns >= LEAST_UNTIMED_TURNS && self.untimed_share() > MOST_UNTIMED_SHARE
    }
}

impl Evidence {
    /// The listener that has had the most turns.
    fn busiest_listener(&self) -> Option<&CallRecords> {
        self.listeners().map(|(_, records)| records).max_by_key(|records| records.entries)
    }

    /// Whether the target's main work comes on connections that do not alternate.
    pub(in crate::analysis) fn has_turns_that_are_no_requests(&self) -> bool {
        self.busiest_listener().is_some_and(CallRecords::are_no_requests)
    }

    pub(in crate::analysis) fn is_client(&self, pid: u32) -> bool {
        self.listeners().any(|(_, records)| records.client_pids.contains(&pid))
    }

    pub(in crate::analysis) fn complete_requests(&self) -> u64 {
        self.listeners().map(|(_, records)| records.complete_calls()).sum()
    }
}

impl WeightedStack {
    fn of_segment(segment: &Segment) -> Option<Self> {
        let (wait, waited_ns) = (segment.wait.as_ref()?, segment.duration_ns());
        Some(Self {
            stack: wait.stack,
            stage: segment.stage,
            hops: segment.hops.clone(),
            pid: segment.pid,
            tid: segment.tid,
            object: wait.object,
            waker: wait.waker.clone(),
            is_ended_by_interrupt: wait.is_ended_by_interrupt,
            is_sampled: wait.weight != 1.0,
            is_behind_tracer: false,
            weight: Tally { count: 1, ns: (waited_ns as f64 * wait.weight) as u64 },
            waited_ns,
            start_ns: segment.start_ns,
        })
    }
}

impl CallRecord {
    /// Adds a segment of a request's path. Returns the time that datool itself has held the request up in it, which
    /// is left out.
    pub(super) fn add_segment(
        &mut self,
        segment: &Segment,
        sampling: &Sampling,
        is_behind_tracer: impl Fn(&WeightedStack) -> bool,
    ) -> u64 {
        if let Some(mut weighted) = WeightedStack::of_segment(segment) {
            weighted.is_behind_tracer = is_behind_tracer(&weighted);
            if weighted.is_behind_tracer && !weighted.is_sampled {
                return weighted.waited_ns;
            }
            self.add_stack(&weighted);
        }
        for &(time_ns, stack) in &segment.samples {
            self.add_stack(&WeightedStack {
                stack,
                stage: Stage::Running,
                hops: segment.hops.clone(),
                pid: segment.pid,
                tid: segment.tid,
                object: NO_OBJECT,
                waker: None,
                is_ended_by_interrupt: false,
                is_sampled: true,
                is_behind_tracer: false,
                weight: Tally { count: 1, ns: sampling.period_ns() },
                waited_ns: 0,
                start_ns: time_ns,
            });
        }
        let part = Part::new(segment.hops(), segment.stage);
        if part == Part::own(Some(Wait::Unknown)) {
            self.times.record_unseen(segment.duration_ns());
        } else {
            self.times.record(part, segment.duration_ns());
        }
        0
    }
}
