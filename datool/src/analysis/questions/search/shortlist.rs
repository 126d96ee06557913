//! The candidates that have probes, and what has become of the others.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    candidates::{Candidate, SurveyedStacks},
    survey::Survey,
};
use crate::{
    analysis::questions::why::{Answer, Case, CauseKind, LEAST_REQUEST_RATE},
    event::Symbol,
    governor::Governor,
};

/// A candidate that is not entered for this long is a loop.
const TRIAL_NS: u64 = 250_000_000;
/// A candidate that is known to return gets this long.
const LONG_TRIAL_NS: u64 = 2_000_000_000;
/// A candidate with fewer calls a second may serve a whole batch of requests in each.
const MOST_BATCH_RATE: f64 = 2.0;
/// A candidate is costly if it has this part of the cost of all.
const COSTLY_PART: f64 = 0.1;
/// A costly candidate gives way if its tail is less than this part of the largest.
const LESSER_TAIL_PART: f64 = 0.25;
/// No candidate gives way to a tail of less than this.
const LEAST_TAIL_NS: f64 = 10e6;

pub(super) struct Shortlist {
    /// How many candidates may have probes at once.
    room: usize,
    /// In the order of their names.
    candidates: Vec<Candidate>,
    /// Outer loops, and functions that wait for work. Their callees take their place.
    too_far_out: BTreeSet<String>,
    /// The functions that are too hot, or gave way to a likelier one. Nothing takes their place.
    dropped: BTreeSet<String>,
    /// The dropped functions that are called in a tight loop.
    flooding: BTreeSet<String>,
    /// The dropped functions whose tail calls lead into a tight loop. They may well serve requests.
    hot_tail_callers: Vec<String>,
    /// The work that had been seen in each candidate when it got its probes.
    first_busy_ns: BTreeMap<String, u64>,
}

fn entries(candidate: &Candidate, case: Case<'_>) -> u64 {
    case.evidence.records(candidate.name()).map_or(0, |records| records.entries)
}

fn entries_per_second(candidate: &Candidate, case: Case<'_>) -> f64 {
    entries(candidate, case) as f64 * 1e9 / case.compared_ns(candidate.name()).max(1) as f64
}

impl Shortlist {
    pub(super) fn new(room: usize) -> Self {
        Self {
            room,
            candidates: Vec::new(),
            too_far_out: BTreeSet::new(),
            dropped: BTreeSet::new(),
            flooding: BTreeSet::new(),
            hot_tail_callers: Vec::new(),
            first_busy_ns: BTreeMap::new(),
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.candidates.iter().map(Candidate::name)
    }

    pub(super) fn symbols(&self) -> Vec<Symbol> {
        self.candidates.iter().map(|candidate| candidate.symbol.clone()).collect()
    }

    pub(super) fn hot_tail_callers(&self) -> &[String] {
        &self.hot_tail_callers
    }

    pub(super) fn is_too_far_out(&self, function: &str) -> bool {
        self.too_far_out.contains(function)
    }

    pub(super) fn serves_no_requests(&self, function: &str) -> bool {
        self.too_far_out.contains(function) || self.flooding.contains(function)
    }

    /// Gives up the candidates that turn out to be called in a tight loop, and says whether there were any.
    pub(super) fn drop_flooding(&mut self, governor: &Governor) -> bool {
        let mut has_dropped_any = false;
        let floods = |candidate: &mut Candidate| {
            (governor.is_flooding(candidate.name()) && !candidate.does_io)
                || governor.has_flooding_tail(candidate.name())
        };
        for candidate in self.candidates.extract_if(.., floods) {
            self.dropped.insert(candidate.name().into());
            if governor.has_flooding_tail(candidate.name()) {
                self.hot_tail_callers.push(candidate.name().into());
            } else {
                self.flooding.insert(candidate.name().into());
            }
            has_dropped_any = true;
        }
        has_dropped_any
    }

    /// Gives up the candidates that cost much and promise little.
    pub(super) fn drop_costly(&mut self, case: Case<'_>, governor: &Governor) {
        if self.candidates.len() < 2 {
            return;
        }
        let own_tail_ns = |candidate: &Candidate| {
            let answer = Answer::about(case, candidate.name());
            let of_neighbours =
                answer.causes.iter().filter(|cause| cause.kind == CauseKind::Neighbour);
            answer.tail_ns() * (1.0 - of_neighbours.map(|cause| cause.share).sum::<f64>())
        };
        let tails_ns = Vec::from_iter(self.candidates.iter().map(own_tail_ns));
        let largest_ns = tails_ns.iter().copied().fold(0.0, f64::max);
        let all_cost_ns: f64 = self.names().map(|name| governor.cost_ns(name) as f64).sum();
        for (candidate, tail_ns) in self.candidates.iter().zip(tails_ns) {
            let is_costly = governor.cost_ns(candidate.name()) as f64 > COSTLY_PART * all_cost_ns;
            if is_costly && largest_ns >= LEAST_TAIL_NS && tail_ns < LESSER_TAIL_PART * largest_ns {
                self.dropped.insert(candidate.name().into());
            }
        }
        self.candidates.retain(|candidate| !self.dropped.contains(candidate.name()));
    }

    /// Takes a new look at the survey. Returns whether all candidates that are left have been called.
    pub(super) fn update(&mut self, case: Case<'_>, survey: &Survey) -> bool {
        let stacks = SurveyedStacks::of(survey, case.sampling);
        let to_look_into = self.judge_trials(case, &stacks);
        let mut found = stacks.candidates(&to_look_into);

        // One that has probes keeps them, even if the survey has lost interest in it.
        let mut kept = std::mem::take(&mut self.candidates);
        kept.retain(|old| {
            let gives_way_to =
                |new: &Candidate| new.name() != old.name() && new.is_inside(old.name());
            !self.too_far_out.contains(old.name())
                && (to_look_into.contains(old.name()) || !found.iter().any(gives_way_to))
        });
        for old in kept {
            let renewed = found.iter().position(|new| new.name() == old.name());
            self.candidates.push(renewed.map_or(old, |index| found.remove(index)));
        }
        self.candidates.append(&mut found);
        self.candidates.retain(|candidate| !self.dropped.contains(candidate.name()));
        self.candidates.truncate(self.room);
        self.candidates.sort_by(|a, b| a.name().cmp(b.name()));
        self.candidates.iter().all(|candidate| entries(candidate, case) > 0)
    }

    /// Finds the candidates that are too far out. Returns all functions whose callees may be candidates.
    fn judge_trials(&mut self, case: Case<'_>, stacks: &SurveyedStacks<'_>) -> BTreeSet<String> {
        let is_any_frequent = self
            .candidates
            .iter()
            .any(|candidate| entries_per_second(candidate, case) >= LEAST_REQUEST_RATE);
        let mut may_be_batches = BTreeSet::new();
        for candidate in &self.candidates {
            let name = candidate.name();
            let tried_ns = case.compared_ns(name);
            // In a lull between requests, no function is entered.
            let has_worked = tried_ns > 0
                && candidate.busy_ns
                    > *self.first_busy_ns.entry(name.into()).or_insert(candidate.busy_ns);
            let trial_ns = if candidate.is_known_to_return { LONG_TRIAL_NS } else { TRIAL_NS };
            let has_failed = match case.evidence.records(name) {
                Some(records) => candidate.waits_for_work(records),
                None => tried_ns >= trial_ns && has_worked,
            };
            if has_failed || stacks.show_it_idle(candidate) {
                self.too_far_out.insert(name.into());
            } else if tried_ns >= LONG_TRIAL_NS
                && !is_any_frequent
                && entries_per_second(candidate, case) < MOST_BATCH_RATE
            {
                may_be_batches.insert(name.into());
            }
        }
        &may_be_batches | &self.too_far_out
    }
}
