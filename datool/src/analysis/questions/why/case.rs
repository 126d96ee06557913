//! All that is known at one moment of a trace, and what of it is covered.

use super::{evidence::Evidence, record::fraction, slow_rule::SlowRule, tuning::Tuning};
use crate::{
    analysis::{Coverage, CpuLimits, Profile, Purpose, Sampling},
    event::{ALL_REQUESTS, Level, Round},
};

/// A search waits this long for requests on a listener, before it looks for a function.
const WAIT_FOR_REQUESTS_NS: u64 = 10_000_000_000;
/// Requests that are further apart may be only the health checks of a program that has other work.
const RARE_REQUEST_INTERVAL_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Case<'a> {
    pub(in crate::analysis) evidence: &'a Evidence,
    pub(in crate::analysis) coverage: &'a Coverage,
    pub(in crate::analysis) purpose: &'a Purpose,
    pub(in crate::analysis) sampling: &'a Sampling,
    pub(in crate::analysis) cpu_limits: &'a CpuLimits,
    /// The function that a report was asked to explain.
    pub(in crate::analysis) asked: Option<&'a str>,
    pub(in crate::analysis) tuning: &'a Tuning,
    pub(in crate::analysis) begin_ns: u64,
    pub(in crate::analysis) elapsed_ns: u64,
    /// The moment up to which all events have come, on their clock.
    pub(in crate::analysis) settled_ns: u64,
    /// How many events have come, and how many were lost.
    pub(in crate::analysis) received: u64,
    pub(in crate::analysis) lost: u64,
}

impl<'a> Case<'a> {
    /// `None` if the profile was made without evidence.
    pub(crate) fn of(profile: &'a Profile, tuning: &'a Tuning) -> Option<Self> {
        Some(Self {
            evidence: profile.evidence.as_ref()?,
            coverage: &profile.coverage,
            purpose: &profile.purpose,
            sampling: &profile.sampling,
            cpu_limits: &profile.cpu_limits,
            asked: profile.options().questions.explain.as_deref(),
            tuning,
            begin_ns: profile.begin_ns,
            elapsed_ns: profile.duration_ns,
            settled_ns: profile.begin_ns.saturating_add(profile.duration_ns),
            received: profile.received,
            lost: profile.lost,
        })
    }

    /// The function that the answer must be about; `None` if the engine may choose.
    pub(in crate::analysis) fn given_function(&self) -> Option<&'a str> {
        let of_search = self.purpose.search.as_ref().and_then(|search| search.function.as_deref());
        let asked = self.asked.filter(|_| !self.is_asked_about_requests());
        let stalled = self.purpose.stall().map(|stall| stall.function);
        asked.or(of_search.filter(|_| self.asked.is_none())).or(stalled)
    }

    pub(super) fn is_asked_about_requests(&self) -> bool {
        self.asked == Some(ALL_REQUESTS) && self.evidence.listeners().next().is_some()
    }

    /// Whether the answer is about requests, unless a function is given. It is also while a search waits for them.
    pub(in crate::analysis) fn is_about_requests(&self) -> bool {
        let search = self.purpose.search.as_ref();
        let requests = self.evidence.complete_requests();
        let is_waiting = search.is_some_and(|search| {
            search.insists_on_requests
                || (search.expects_requests && self.elapsed_ns < WAIT_FOR_REQUESTS_NS)
        });
        let has_functions = self.coverage.last_subjects().is_some();
        let are_rare = search.is_some() && requests < self.elapsed_ns / RARE_REQUEST_INTERVAL_NS;
        let are_there = (requests as f64 >= self.tuning.least_calls && !are_rare)
            || (is_waiting && !has_functions);
        self.is_asked_about_requests()
            || (are_there && !self.evidence.has_turns_that_are_no_requests())
    }

    pub(super) fn slow_rule(&self, function: &str) -> SlowRule {
        match self.purpose.stall() {
            Some(stall) if stall.function == function => {
                SlowRule::Over { limit_ns: stall.limit_ns }
            }
            _ => SlowRule::Tail,
        }
    }

    /// When the function lost its probes for good, counted from the trace's beginning.
    pub(in crate::analysis) fn detached_at_ns(&self, function: &str) -> Option<u64> {
        self.evidence.namesakes(function).filter_map(|facts| facts.detached_at_ns).min()
    }

    fn is_compared_in(&self, function: &str, round: &Round) -> bool {
        let has_it = |names: &[String]| names.iter().any(|name| name == function);
        if self.evidence.is_listener(function) {
            // Requests need no round.
            false
        } else if self.asked.is_some() && !self.coverage.has_been_subject(function) {
            has_it(&round.probed)
        } else {
            has_it(&round.subjects)
        }
    }

    /// For how long the function's calls have been compared, as far as the stream has come.
    pub(in crate::analysis) fn compared_ns(&self, function: &str) -> u64 {
        let detached_at_ns = self.detached_at_ns(function).unwrap_or(u64::MAX);
        let until_ns = self.settled_ns.min(self.begin_ns.saturating_add(detached_at_ns));
        if !self.coverage.has_rounds() || self.evidence.is_listener(function) {
            let paused_ns = self.coverage.ns_below(Level::Counts, until_ns);
            return until_ns.saturating_sub(self.begin_ns).saturating_sub(paused_ns);
        }
        self.coverage.length_ns(until_ns, |round| self.is_compared_in(function, round))
    }

    /// The part of the time in which the trace had the full level, and so saw the paths of requests.
    pub(super) fn burst_share(&self) -> f64 {
        let whole_ns = self.settled_ns.saturating_sub(self.begin_ns);
        1.0 - fraction(self.coverage.ns_below(Level::Full, self.settled_ns) as f64, whole_ns as f64)
    }

    /// The part of the time since the function first had probes in which its calls were seen. Lost events
    /// take away from that as a pause does.
    pub(super) fn covered_share(&self, function: &str) -> f64 {
        let first_round_ns =
            self.coverage.first_start_ns(|round| self.is_compared_in(function, round));
        // A search that has its answer may wait for its budget, which takes nothing from that answer.
        let end_ns = self.coverage.off_since_ns().unwrap_or(u64::MAX).min(self.settled_ns);
        let whole_ns = end_ns.saturating_sub(first_round_ns.unwrap_or(self.begin_ns));
        let kept_share = fraction(self.received as f64, self.received as f64 + self.lost as f64);
        fraction(self.compared_ns(function) as f64, whole_ns as f64) * kept_share
    }
}
