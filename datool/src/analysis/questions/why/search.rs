//! Decides what to probe next, and when to stop.
//!
//! 1. *Compare.* Probe the given function, or the candidates as the survey brings them, until the slow
//!    calls of one have a cause that more of them would not change.
//! 2. *Follow* a wait for another process, by taking that one's stacks too.
//!
//! The functions on a cause's path get no probes. One request can call them a million times, and no budget
//! can stop a trap that is already planted.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Answer, Case, Cause, CauseKind, Doubt, Verdict,
    answer::LEAST_REQUEST_RATE,
    candidates::{Candidate, Sightings},
    comparison::Comparison,
    credit::Credit,
};
use crate::{
    analysis::Wait,
    event::{Round, Symbol},
};

const MS: u64 = 1_000_000;

const THINKING_INTERVAL_NS: u64 = 200 * MS;
/// Looking for candidates takes CPU time for each stack of the survey, which a busy target would miss.
const SURVEYING_PAUSE_PER_STACK_NS: u64 = MS;
const LONGEST_SURVEYING_PAUSE_NS: u64 = 2000 * MS;
/// At first the stream falls behind, while files are read for the stacks. No candidate is picked
/// meanwhile: its cost would show so late that one round could use up the credit of the whole search.
/// This lasts until the earliest answer at most.
const MAX_FIRST_LAG_NS: u64 = 100 * MS;
/// A candidate that is not entered for this long is a loop. One that is known to return gets longer.
const TRIAL_NS: u64 = 250 * MS;
const LONG_TRIAL_NS: u64 = 2000 * MS;
/// A cause stands after the first if its evidence is strong, and after the second in any case.
pub(crate) const EARLIEST_ANSWER_NS: u64 = 4000 * MS;
const PATIENCE_NS: u64 = 10_000 * MS;
const FOLLOWING_NS: u64 = 3000 * MS;
const MAX_FOLLOWED: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// How many functions may have probes at once.
    pub(crate) functions: usize,
    /// Whether to wait for a rare tail until the trace ends.
    pub(crate) uses_all_time: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Decision {
    /// Probe these beside the given function; or, in a pause, nothing.
    Round(Round, Option<Vec<Symbol>>),
    Follow {
        pid: u32,
    },
    /// Take the stacks only of waits that are twice as long as before.
    DoubleMinWait,
    Stop,
}

impl std::fmt::Display for Decision {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Round(_, None) => write!(out, "pause"),
            Self::Round(round, _) => write!(out, "probe {:?}", round.subjects),
            Self::Follow { pid } => write!(out, "follow process {pid}"),
            Self::DoubleMinWait => write!(out, "take fewer stacks"),
            Self::Stop => write!(out, "stop"),
        }
    }
}

pub(crate) struct Search {
    limits: Limits,
    is_done: bool,
    candidates: Vec<Candidate>,
    /// Those that are too far out or wait for work. Their callees take their place.
    passed: BTreeSet<String>,
    /// Those that are too hot, or gave way to a likelier one. Nothing takes their place.
    dropped: BTreeSet<String>,
    /// Those of them that are called in a tight loop, and so serve no request.
    flooding: BTreeSet<String>,
    /// The work that had been seen in each when it got its probes.
    first_busy_ns: BTreeMap<String, u64>,
    followed: Vec<(u32, u64)>,
    /// The last round that was asked for, and how many there have been.
    asked: Option<Round>,
    rounds: usize,
    credit: Credit,
    next_thought_ns: u64,
    next_survey_ns: u64,
    /// Whether each candidate had been called by the last look at the survey.
    has_tried_all: bool,
    status: String,
}

impl Search {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            is_done: false,
            candidates: Vec::new(),
            passed: BTreeSet::new(),
            dropped: BTreeSet::new(),
            flooding: BTreeSet::new(),
            first_busy_ns: BTreeMap::new(),
            followed: Vec::new(),
            asked: None,
            rounds: 0,
            credit: Credit::default(),
            next_thought_ns: 0,
            next_survey_ns: 0,
            has_tried_all: false,
            status: String::new(),
        }
    }

    /// What it is doing, for the user.
    pub(crate) fn status(&self) -> &str {
        &self.status
    }

    /// Call it often: a hot probe costs its target dearly until the next call.
    pub(crate) fn step(&mut self, case: Case<'_>) -> Vec<Decision> {
        let mut decisions = Vec::new();
        if self.credit.update(case) {
            self.economise(case);
        }
        if self.credit.are_stacks_dear(case) {
            decisions.push(Decision::DoubleMinWait);
        }
        let has_dropped_any = self.drop_floods(case);
        // Until the stream has come to the last round, probes are only taken away.
        let awaits_round = case.log.rounds.len() < self.rounds;
        if awaits_round && !self.credit.is_paused && !has_dropped_any {
            return decisions;
        }
        let is_time_to_think = case.elapsed_ns >= self.next_thought_ns && !has_dropped_any;
        if is_time_to_think && !awaits_round && !self.is_done {
            // Little is learnt in a pause.
            let factor = if self.credit.is_paused { 3 } else { 1 };
            self.next_thought_ns = case.elapsed_ns + factor * THINKING_INTERVAL_NS;
            self.compare(case, &mut decisions);
        }
        if self.is_done && !self.credit.is_overdrawn {
            return vec![Decision::Stop];
        }
        let (mut round, symbols) = self.wanted_round(case);
        // The answer is about the last subjects, and a pause can outlast the search.
        if let Some(last) = case.log.last_subjects().filter(|_| round.subjects.is_empty()) {
            let serves_none =
                |name: &&String| self.passed.contains(*name) || self.flooding.contains(*name);
            round.passed.extend(last.iter().filter(serves_none).cloned());
        }
        if self.asked.as_ref().unwrap_or(&Round::default()) != &round {
            (self.asked, self.rounds) = (Some(round.clone()), self.rounds + 1);
            decisions.push(Decision::Round(round, symbols));
        }
        decisions
    }

    fn wanted_round(&self, case: Case<'_>) -> (Round, Option<Vec<Symbol>>) {
        let mut round = Round::default();
        if self.credit.is_paused || self.is_done {
            return (round, None);
        }
        round.subjects.extend(case.log.start.function.clone());
        round.subjects.extend(self.candidates.iter().map(|candidate| candidate.name().into()));
        let symbols = self.candidates.iter().map(|candidate| candidate.symbol.clone());
        (round, Some(symbols.collect()))
    }

    /// Gives up the candidates that turn out to be called in a tight loop, and says whether there were any.
    fn drop_floods(&mut self, case: Case<'_>) -> bool {
        let floods = |candidate: &mut Candidate| {
            let floods = &case.evidence.floods;
            (floods.comes_from(candidate.name()) && !candidate.does_io)
                || floods.comes_from_tail_of(candidate.name())
        };
        let flooding = Vec::from_iter(self.candidates.extract_if(.., floods));
        for candidate in &flooding {
            self.dropped.insert(candidate.name().into());
            self.flooding.insert(candidate.name().into());
        }
        !flooding.is_empty()
    }

    /// Gives up the candidates that cost much and promise little.
    fn economise(&mut self, case: Case<'_>) {
        let cost_ns = |name: &str| case.evidence.cost_ns(name);
        let tail_ns = |candidate: &Candidate| {
            let calls = case.evidence.compared(candidate.name());
            let comparison = calls.map(|calls| Comparison::new(case, &candidate.symbol, calls));
            comparison.map_or(0.0, |it| it.extra_ns() - it.extra_ns_in(Some(Wait::Runqueue)))
        };
        let best_ns = self.candidates.iter().map(tail_ns).fold(0.0, f64::max);
        let all_cost_ns: f64 = self.candidates.iter().map(|it| cost_ns(it.name()) as f64).sum();
        let gives_way = |candidate: &mut Candidate| {
            let is_dear = cost_ns(candidate.name()) as f64 > all_cost_ns / 10.0;
            is_dear && best_ns >= (10 * MS) as f64 && tail_ns(candidate) < best_ns / 4.0
        };
        let dropped = Vec::from_iter(self.candidates.extract_if(.., gives_way));
        self.dropped.extend(dropped.iter().map(|candidate| candidate.name().into()));
    }

    /// Returns whether all that are left have been called.
    fn update_candidates(&mut self, case: Case<'_>) -> bool {
        let entries =
            |it: &Candidate| case.evidence.compared(it.name()).map_or(0, |calls| calls.entries);
        let rate =
            |it: &Candidate| entries(it) as f64 * 1e9 / case.compared_ns(it.name()).max(1) as f64;
        let is_any_frequent = self.candidates.iter().any(|it| rate(it) >= LEAST_REQUEST_RATE);
        let sightings = Sightings::of(case);
        let mut may_be_batches = self.passed.clone();
        for candidate in &self.candidates {
            let (name, tried_ns) = (candidate.name(), case.compared_ns(candidate.name()));
            let trial_ns = if candidate.is_known_to_return { LONG_TRIAL_NS } else { TRIAL_NS };
            let calls = case.evidence.compared(name);
            // In a lull between requests, no function is entered.
            let has_worked = tried_ns > 0
                && candidate.busy_ns
                    > *self.first_busy_ns.entry(name.into()).or_insert(candidate.busy_ns);
            if calls
                .map_or(tried_ns >= trial_ns && has_worked, |calls| candidate.waits_for_work(calls))
                || sightings.show_it_idle(candidate)
            {
                self.passed.insert(name.into());
                may_be_batches.insert(name.into());
            } else if tried_ns >= LONG_TRIAL_NS && !is_any_frequent && rate(candidate) < 2.0 {
                may_be_batches.insert(name.into());
            }
        }
        let mut found = sightings.candidates(&may_be_batches);
        // One that has probes keeps them, even if the survey has lost interest in it.
        let is_sound = |it: &Candidate| {
            let is_inner =
                |other: &Candidate| other.name() != it.name() && other.is_inside(it.name());
            !self.passed.contains(it.name())
                && (may_be_batches.contains(it.name()) || !found.iter().any(is_inner))
        };
        let (sound, _): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.candidates).into_iter().partition(is_sound);
        for old in sound.into_iter().rev() {
            let new =
                found.iter().position(|it| it.name() == old.name()).map(|at| found.remove(at));
            found.insert(0, new.unwrap_or(old));
        }
        found.retain(|candidate| !self.dropped.contains(candidate.name()));
        found.truncate(self.limits.functions);
        found.sort_by(|a, b| a.name().cmp(b.name()));
        self.candidates = found;
        self.candidates.iter().all(|candidate| entries(candidate) > 0)
    }

    fn compare(&mut self, case: Case<'_>, decisions: &mut Vec<Decision>) {
        let is_catching_up =
            case.lag_ns() > MAX_FIRST_LAG_NS && case.elapsed_ns < EARLIEST_ANSWER_NS;
        let may_pick = case.log.start.function.is_none() && !case.log.has_only_code_makers();
        if may_pick && case.elapsed_ns >= self.next_survey_ns && !is_catching_up {
            self.has_tried_all = self.update_candidates(case);
            let pause_ns = case.evidence.survey.size() as u64 * SURVEYING_PAUSE_PER_STACK_NS;
            // A candidate that may be a loop must be judged soon.
            let pause_ns =
                if self.has_tried_all || self.credit.is_paused { pause_ns } else { pause_ns / 4 };
            self.next_survey_ns = case.elapsed_ns + pause_ns.min(LONGEST_SURVEYING_PAUSE_NS);
        }
        let has_tried_all = case.log.start.function.is_some() || self.has_tried_all;
        let answer = Answer::of(case);
        let Some(subject) = answer.function.clone().filter(|it| !self.passed.contains(it)) else {
            // The samples so far are all that such a target will show.
            self.is_done = case.log.start.function.is_none()
                && case.log.has_only_code_makers()
                && case.elapsed_ns >= EARLIEST_ANSWER_NS;
            self.status = "looking for the function that serves requests".into();
            return;
        };
        let calls = answer.latency.map_or(0, |latency| latency.calls);
        self.status = format!("{subject}: {calls} calls, {} slow", answer.slow_calls);
        let is_following = self.follow(case, &answer.causes, decisions);
        let is_out_of_patience = case.elapsed_ns >= PATIENCE_NS;
        let explained: f64 = answer.causes.iter().map(|cause| cause.share).sum();
        let is_clear = has_tried_all
            && case.elapsed_ns >= EARLIEST_ANSWER_NS
            && explained >= 0.6
            && answer.causes.first().is_some_and(is_strong);
        self.is_done = match answer.verdict {
            Verdict::Found if (is_clear || is_out_of_patience) && !is_following => true,
            _ if case.evidence.detached_at_ns.contains_key(&subject) => true,
            Verdict::Unsure(Doubt::HotTailCall) => is_out_of_patience,
            // Pauses must not have hidden most of the time.
            Verdict::Steady => {
                is_out_of_patience
                    && answer.compared_ns >= PATIENCE_NS / 2
                    && !self.limits.uses_all_time
            }
            _ => false,
        };
    }

    /// Returns whether a process that a cause waits for has yet to show what it does.
    fn follow(&mut self, case: Case<'_>, causes: &[Cause], decisions: &mut Vec<Decision>) -> bool {
        let mut is_following = false;
        let is_for_another =
            |cause: &&Cause| cause.state == Some(Wait::Sleep) && cause.kind != CauseKind::Stopped;
        for cause in causes.iter().filter(is_for_another) {
            let hops = std::iter::successors(cause.waited_for.as_ref(), |waker| {
                waker.doing.as_ref()?.waited_for.as_ref()
            });
            let Some(last) = hops.last().filter(|last| last.doing.is_none()) else { continue };
            let is_wanted = !last.is_traced && case.sampling.is_worth_tracing(last.stack);
            match self.followed.iter().find(|(pid, _)| *pid == last.pid) {
                Some((_, since_ns)) => is_following |= case.elapsed_ns < since_ns + FOLLOWING_NS,
                None if is_wanted && self.followed.len() < MAX_FOLLOWED => {
                    self.followed.push((last.pid, case.elapsed_ns));
                    decisions.push(Decision::Follow { pid: last.pid });
                    is_following = true;
                }
                None => {}
            }
        }
        is_following
    }
}

/// A wait for a CPU never is: it may hide a rarer cause in the program itself.
fn is_strong(cause: &Cause) -> bool {
    match cause.state {
        Some(Wait::Runqueue) => cause.kind == CauseKind::Throttling && cause.calls >= 5,
        Some(_) if !cause.is_place_estimated => cause.calls >= 5,
        _ => cause.calls >= 5 && cause.sightings >= 30,
    }
}
