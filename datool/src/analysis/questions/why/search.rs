//! Decides what to probe next, and when to stop.
//!
//! 1. *Compare.* Probe the given function, or the candidates as the survey brings them, until the slow
//!    calls of one have a cause that more of them would not change.
//! 2. *Follow* a wait for another process, by taking that one's stacks too.
//! 3. *Confirm.* Probe the functions on the causes' paths for a moment, to count their calls.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Answer, Case, Cause, CauseKind, Verdict,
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
const CONFIRMING_NS: u64 = 3000 * MS;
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
            Self::Round(Round { subjects, suspects, .. }, _) => {
                write!(out, "probe {subjects:?}, count {suspects:?}")
            }
            Self::Follow { pid } => write!(out, "follow process {pid}"),
            Self::DoubleMinWait => write!(out, "take fewer stacks"),
            Self::Stop => write!(out, "stop"),
        }
    }
}

enum Stage {
    Comparing,
    Confirming { subject: String, suspects: Vec<Symbol>, since_ns: u64 },
    Done,
}

pub(crate) struct Search {
    limits: Limits,
    stage: Stage,
    candidates: Vec<Candidate>,
    /// Those that are too far out or wait for work, and those that gave way to a likelier one.
    passed: BTreeSet<String>,
    dropped: BTreeSet<String>,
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
            stage: Stage::Comparing,
            candidates: Vec::new(),
            passed: BTreeSet::new(),
            dropped: BTreeSet::new(),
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
        decisions.extend(self.credit.are_stacks_dear(case).then_some(Decision::DoubleMinWait));
        // Until the stream has come to the last round, only a pause is decided.
        let awaits_round = case.log.rounds.len() < self.rounds;
        if awaits_round && !self.credit.is_paused {
            return decisions;
        }
        if !awaits_round && case.elapsed_ns >= self.next_thought_ns {
            // Little is learnt in a pause.
            let factor = if self.credit.is_paused { 3 } else { 1 };
            self.next_thought_ns = case.elapsed_ns + factor * THINKING_INTERVAL_NS;
            match self.stage {
                Stage::Comparing => self.compare(case, &mut decisions),
                Stage::Confirming { .. } => self.confirm(case),
                Stage::Done => {}
            }
        }
        if matches!(self.stage, Stage::Done) && !self.credit.is_overdrawn {
            return vec![Decision::Stop];
        }
        let (mut round, symbols) = self.wanted_round(case);
        // The answer is about the last subjects, and a pause can outlast the search.
        if let Some(last) = case.log.last_subjects().filter(|_| round.subjects.is_empty()) {
            round.passed.extend(last.iter().filter(|name| self.passed.contains(*name)).cloned());
        }
        if self.asked.as_ref().unwrap_or(&Round::default()) != &round {
            (self.asked, self.rounds) = (Some(round.clone()), self.rounds + 1);
            decisions.push(Decision::Round(round, symbols));
        }
        decisions
    }

    fn wanted_round(&self, case: Case<'_>) -> (Round, Option<Vec<Symbol>>) {
        let (mut round, mut symbols) = (Round::default(), Vec::new());
        let mut candidates = Vec::from_iter(&self.candidates);
        match &self.stage {
            _ if self.credit.is_paused => return (round, None),
            Stage::Done => return (round, None),
            Stage::Comparing => {}
            Stage::Confirming { subject, suspects, .. } => {
                candidates.retain(|candidate| candidate.name() == subject);
                round.suspects = suspects.iter().map(|suspect| suspect.name.clone()).collect();
                symbols.extend(suspects.iter().cloned());
            }
        }
        round.subjects.extend(case.log.start.function.clone());
        round.subjects.extend(candidates.iter().map(|candidate| candidate.name().into()));
        symbols.extend(candidates.iter().map(|candidate| candidate.symbol.clone()));
        (round, Some(symbols))
    }

    /// Gives up the dearest suspect, or the candidates that cost much and promise little.
    fn economise(&mut self, case: Case<'_>) {
        let cost_ns = |name: &str| case.evidence.cost_ns(name);
        if let Stage::Confirming { subject, suspects, .. } = &mut self.stage {
            let dearest_ns = suspects.iter().map(|it| cost_ns(&it.name)).max().unwrap_or(0);
            suspects.retain(|it| cost_ns(&it.name) < dearest_ns.max(cost_ns(subject)));
            if suspects.is_empty() {
                self.stage = Stage::Done;
            }
            return;
        }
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
        if case.log.start.function.is_none()
            && case.elapsed_ns >= self.next_survey_ns
            && !is_catching_up
        {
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
            return self.status = "looking for the function that serves requests".into();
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
        match answer.verdict {
            Verdict::Found if (is_clear || is_out_of_patience) && !is_following => {
                let suspects = self.suspects(case, &answer.causes);
                // A function that is too hot for the budget leaves none for counting.
                self.stage = match suspects.is_empty() || self.credit.is_paused {
                    true => Stage::Done,
                    false => Stage::Confirming { subject, suspects, since_ns: case.elapsed_ns },
                };
            }
            _ if case.evidence.detached_at_ns.contains_key(&subject) => self.stage = Stage::Done,
            // Pauses must not have hidden most of the time.
            Verdict::Steady
                if is_out_of_patience
                    && answer.compared_ns >= PATIENCE_NS / 2
                    && !self.limits.uses_all_time =>
            {
                self.stage = Stage::Done
            }
            _ => {}
        }
    }

    /// Returns whether a process that a cause waits for has yet to show what it does.
    fn follow(&mut self, case: Case<'_>, causes: &[Cause], decisions: &mut Vec<Decision>) -> bool {
        let mut is_following = false;
        for cause in causes.iter().filter(|cause| cause.state == Some(Wait::Sleep)) {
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

    /// The innermost ones of each path, since that is where the paths differ from the typical.
    fn suspects(&self, case: Case<'_>, causes: &[Cause]) -> Vec<Symbol> {
        let is_in_code = |cause: &&Cause| {
            !matches!(
                cause.kind,
                CauseKind::Neighbour | CauseKind::Throttling | CauseKind::Collection
            )
        };
        let mut paths =
            Vec::from_iter(causes.iter().filter(is_in_code).map(|it| it.suspects(case.sampling)));
        let mut suspects: Vec<Symbol> = Vec::new();
        while suspects.len() + 1 < self.limits.functions
            && paths.iter().any(|path| !path.is_empty())
        {
            for symbol in paths.iter_mut().filter_map(Vec::pop) {
                suspects.extend((!suspects.contains(symbol)).then(|| symbol.clone()));
            }
        }
        suspects.truncate(self.limits.functions - 1);
        suspects
    }

    fn confirm(&mut self, case: Case<'_>) {
        const ENOUGH_CALLS: u64 = 6;
        let Stage::Confirming { subject, suspects, since_ns } = &self.stage else { return };
        self.status = format!("{subject}: counting the calls inside it");
        let has_shown_all = |((name, names), calls): (&(String, Vec<String>), _)| {
            let slow = Comparison::new(case, &suspects[0], calls).slow.sums;
            name == subject
                && slow.calls.count >= ENOUGH_CALLS
                && slow.suspects.len() == names.len().max(1)
                && slow.suspects.iter().all(|tally| tally.count >= 2)
        };
        if case.evidence.calls.iter().any(has_shown_all)
            || case.elapsed_ns >= since_ns + CONFIRMING_NS
        {
            self.stage = Stage::Done;
        }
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
