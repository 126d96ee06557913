//! Decides what `datool why` probes next, and when it stops.
//!
//! A target that serves requests needs no probe, and the search only compares and follows. For any other:
//!
//! 1. *Survey.* The `survey` adds up where the threads are, and `candidates` picks from that the functions
//!    that may serve requests. The `shortlist` has those that are worth their probes.
//! 2. *Compare.* Those, or the given function, have probes until the slow calls of one have a cause that
//!    more of them would not change.
//! 3. *Follow* a wait for another process, by taking that one's stacks too.
//!
//! The functions on a cause's path get no probes. One request can call them a million times, and no budget
//! can stop a trap that is already planted.

mod candidates;
mod shortlist;
mod survey;

use std::collections::BTreeSet;

use self::shortlist::Shortlist;
pub(in crate::analysis) use self::survey::Survey;
use super::why::{self, Answer, Case, Cause, CauseKind, Doubt, Upstream, Verdict};
use crate::{
    analysis::{Latency, Stage, Wait},
    event::{Round, Symbol},
    governor::{Governor, Need},
};

const MS: u64 = 1_000_000;

/// How often the evidence is judged.
const JUDGING_INTERVAL_NS: u64 = 200 * MS;
/// Looking for candidates takes CPU time for each stack of the survey, which a busy target would miss.
const SURVEYING_PAUSE_PER_STACK_NS: u64 = MS;
const LONGEST_SURVEYING_PAUSE_NS: u64 = 2000 * MS;
/// At first the stream falls behind, while files are read for the stacks. No candidate is picked
/// meanwhile: its cost would show so late that one round could use up the budget of the whole search.
/// This lasts until the earliest answer at most.
const MAX_FIRST_LAG_NS: u64 = 100 * MS;
/// After this long, a cause with strong evidence ends the search.
pub(crate) const EARLIEST_ANSWER_NS: u64 = 4000 * MS;
/// After this long, any cause ends the search. So does `steady`, if `is_clearly_steady` agrees.
const PATIENCE_NS: u64 = 10_000 * MS;
/// `steady` ends a search early only after this many calls. By then, a tail that comes once in 1,000 calls
/// would most likely have shown.
const LEAST_CALLS_TO_STOP: u64 = 3000;
/// The causes of an early answer have this part of the extra time.
const LEAST_EXPLAINED_SHARE: f64 = 0.6;
/// A cause has strong evidence only if it was seen in at least this many slow calls.
const LEAST_STRONG_CALLS: u64 = 5;
/// A cause has strong evidence only if its standard error is at most this part of its extra time.
const MOST_STRONG_ERROR: f64 = 0.2;
/// A process that a cause waits for gets this long to show what it does.
const FOLLOWING_NS: u64 = 3000 * MS;
const MAX_FOLLOWED: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// How many functions may have probes at once.
    pub(crate) functions: usize,
    /// Whether to wait for a rare tail until the trace ends.
    pub(crate) uses_all_time: bool,
}

/// All that a search goes by.
#[derive(Clone, Copy)]
pub(crate) struct Situation<'a> {
    pub(in crate::analysis) case: Case<'a>,
    pub(in crate::analysis) survey: &'a Survey,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Decision {
    /// Probe these beside the given function; or, in a pause, nothing.
    Round(Round, Option<Vec<Symbol>>),
    Follow {
        pid: u32,
    },
    /// The same for a process of an upstream.
    FollowServer {
        pid: u32,
        upstream: Upstream,
    },
    Stop,
}

impl std::fmt::Display for Decision {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Round(_, None) => write!(out, "pause"),
            Self::Round(round, _) => write!(out, "probe {:?}", round.subjects),
            Self::Follow { pid } | Self::FollowServer { pid, .. } => {
                write!(out, "follow process {pid}")
            }
            Self::Stop => write!(out, "stop"),
        }
    }
}

pub(crate) struct Search {
    limits: Limits,
    shortlist: Shortlist,
    is_paused: bool,
    is_done: bool,
    is_about_requests: bool,
    /// Each process that is followed, and since when.
    followed: Vec<(u32, u64)>,
    followed_servers: BTreeSet<u32>,
    /// The last round that was asked for, and how many there have been.
    last_round: Round,
    rounds: usize,
    next_judging_ns: u64,
    next_survey_ns: u64,
    /// Whether each candidate had been called by the last look at the survey.
    has_tried_all: bool,
    status: String,
}

impl Search {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            shortlist: Shortlist::new(limits.functions),
            is_paused: false,
            is_done: false,
            is_about_requests: false,
            followed: Vec::new(),
            followed_servers: BTreeSet::new(),
            last_round: Round::default(),
            rounds: 0,
            next_judging_ns: 0,
            next_survey_ns: 0,
            has_tried_all: false,
            status: String::new(),
        }
    }

    /// A line that tells the user what the search is doing.
    pub(crate) fn status(&self) -> &str {
        &self.status
    }

    pub(crate) fn need(&self) -> Need {
        match (self.is_about_requests, self.is_done) {
            (false, _) => Need::Everything,
            (true, false) => Need::Requests,
            (true, true) => Need::Nothing,
        }
    }

    /// Call it often: a hot probe goes on costing its target until the next call.
    pub(crate) fn step(&mut self, situation: Situation<'_>, governor: &Governor) -> Vec<Decision> {
        let case = situation.case;
        self.is_about_requests = is_about_requests(case);
        // The given function cannot do without the probes that follow its tail calls. If those have held up
        // one request, they would hold up the next of its kind too.
        let hot_tail_caller = case.given_function().filter(|name| governor.has_flooding_tail(name));
        let was_paused = self.is_paused;
        self.is_paused = governor.is_paused() || hot_tail_caller.is_some();
        if self.is_paused && !was_paused {
            self.shortlist.drop_costly(case, governor);
        }
        let has_dropped_any = self.shortlist.drop_flooding(governor);

        let mut decisions = self.follow_servers(case);
        // Until the stream has come to the last round, probes are only taken away.
        let awaits_round = case.coverage.rounds().len() < self.rounds;
        if awaits_round && !self.is_paused && !has_dropped_any {
            return decisions;
        }
        if case.elapsed_ns >= self.next_judging_ns
            && !has_dropped_any
            && !awaits_round
            && !self.is_done
        {
            // Little is learnt in a pause, or between bursts.
            let factor = if self.is_paused || governor.is_between_bursts() { 3 } else { 1 };
            self.next_judging_ns = case.elapsed_ns + factor * JUDGING_INTERVAL_NS;
            self.look_for_candidates(situation);
            self.judge(case, &mut decisions);
        }
        if self.is_done && !governor.is_in_debt() {
            return vec![Decision::Stop];
        }
        let (mut round, symbols) = if self.is_paused || self.is_done || is_about_requests(case) {
            (self.pause(case), None)
        } else {
            (self.probing_round(case), Some(self.shortlist.symbols()))
        };
        round.hot_tail_callers = match hot_tail_caller {
            Some(given) => vec![given.into()],
            None => self.shortlist.hot_tail_callers().to_vec(),
        };
        if round != self.last_round {
            self.last_round = round.clone();
            self.rounds += 1;
            decisions.push(Decision::Round(round, symbols));
        }
        decisions
    }

    /// An upstream is followed as soon as a request has waited for it. Until then, its time has no cause.
    fn follow_servers(&mut self, case: Case<'_>) -> Vec<Decision> {
        let mut decisions = Vec::new();
        for (&pid, upstream) in &case.evidence.awaited_servers.by_pid {
            if self.followed_servers.insert(pid) {
                decisions.push(Decision::FollowServer { pid, upstream: upstream.clone() });
            }
        }
        decisions
    }

    fn probing_round(&self, case: Case<'_>) -> Round {
        let names = case.given_function().into_iter().chain(self.shortlist.names());
        let subjects = Vec::from_iter(names.map(String::from));
        if subjects.is_empty() { self.pause(case) } else { Round { subjects, ..Round::default() } }
    }

    /// The answer is about the last subjects, and a pause can outlast the search. So its round says which of
    /// them no longer count.
    fn pause(&self, case: Case<'_>) -> Round {
        let last_subjects = case.coverage.last_subjects().unwrap_or_default();
        let rejected = last_subjects.iter().filter(|name| self.shortlist.serves_no_requests(name));
        Round { rejected: rejected.cloned().collect(), ..Round::default() }
    }

    fn look_for_candidates(&mut self, Situation { case, survey }: Situation<'_>) {
        let lag_ns = case.begin_ns.saturating_add(case.elapsed_ns).saturating_sub(case.settled_ns);
        let is_catching_up = lag_ns > MAX_FIRST_LAG_NS && case.elapsed_ns < EARLIEST_ANSWER_NS;
        let may_pick = case.given_function().is_none()
            && !case.purpose.has_only_code_makers
            && !case.is_about_requests();
        if !may_pick || is_catching_up || case.elapsed_ns < self.next_survey_ns {
            return;
        }
        self.has_tried_all = self.shortlist.update(case, survey);
        let mut pause_ns = survey.size() as u64 * SURVEYING_PAUSE_PER_STACK_NS;
        if !self.has_tried_all && !self.is_paused {
            // A candidate that may be a loop must be judged soon.
            pause_ns /= 4;
        }
        self.next_survey_ns = case.elapsed_ns + pause_ns.min(LONGEST_SURVEYING_PAUSE_NS);
    }

    /// Decides whether the answer so far is the last word.
    fn judge(&mut self, case: Case<'_>, decisions: &mut Vec<Decision>) {
        let answer = why::choose(case);
        let Some(subject) =
            answer.function.as_deref().filter(|name| !self.shortlist.is_too_far_out(name))
        else {
            if answer.is_of_requests {
                self.status = "waiting for requests".into();
                return;
            }
            // The samples so far are all that such a target will show.
            self.is_done =
                case.purpose.has_only_code_makers && case.elapsed_ns >= EARLIEST_ANSWER_NS;
            self.status = "looking for the function that serves requests".into();
            return;
        };
        let calls = answer.latency.map_or(0, |latency| latency.calls);
        let noun = if answer.is_of_requests { "" } else { " calls" };
        self.status = format!("{subject}: {calls}{noun}, {} slow", answer.slow_calls);
        let is_following = self.follow(case, &answer.causes, decisions);
        let is_out_of_patience = case.elapsed_ns >= PATIENCE_NS;
        let is_clear =
            (case.given_function().is_some() || answer.is_of_requests || self.has_tried_all)
                && case.elapsed_ns >= EARLIEST_ANSWER_NS
                && answer.unexplained_share() <= 1.0 - LEAST_EXPLAINED_SHARE
                && answer.causes.first().is_some_and(is_strong);
        self.is_done = match answer.verdict {
            Verdict::Found if (is_clear || is_out_of_patience) && !is_following => true,
            _ if case.detached_at_ns(subject).is_some() => true,
            Verdict::Unsure(
                Doubt::HotTailCall | Doubt::DroppedConnections { .. } | Doubt::MayWaitForWork,
            ) => is_out_of_patience,
            Verdict::Steady => {
                is_out_of_patience && !self.limits.uses_all_time && is_clearly_steady(&answer, case)
            }
            _ => false,
        };
    }

    /// Returns whether a process that a cause waits for has yet to show what it does.
    fn follow(&mut self, case: Case<'_>, causes: &[Cause], decisions: &mut Vec<Decision>) -> bool {
        let mut is_following = false;
        for cause in causes {
            if let Some(server) = cause.servers.last().filter(|_| cause.stage == Stage::Upstream) {
                is_following |= cause.share > 1.0 - LEAST_EXPLAINED_SHARE
                    && self.followed_servers.contains(&server.pid)
                    && case.elapsed_ns < PATIENCE_NS;
            }
            if cause.stage != Stage::Waiting(Wait::Sleep) || cause.kind == CauseKind::Stopped {
                continue;
            }
            let hops = std::iter::successors(cause.waited_for.as_ref(), |waker| {
                waker.doing.as_ref()?.waited_for.as_ref()
            });
            let Some(last) = hops.last().filter(|last| last.doing.is_none()) else { continue };
            // A thread that a client wakes has waited for work.
            let is_wanted = !last.is_traced
                && case.sampling.is_worth_tracing(last.stack)
                && !(is_about_requests(case) && case.evidence.is_client(last.pid));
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

fn is_about_requests(case: Case<'_>) -> bool {
    case.given_function().is_none() && case.is_about_requests()
}

/// Whether more time could hardly turn up a tail: there were many calls, and next to none beyond their hump.
fn is_clearly_steady(answer: &Answer, case: Case<'_>) -> bool {
    let has_outliers = answer.bounds.is_some_and(|bounds| bounds.is_beyond_hump)
        && answer.tail_share >= case.tuning.noise_share / 2.0;
    Latency::calls_of(answer.latency) >= LEAST_CALLS_TO_STOP && !has_outliers
}

/// A neighbour is never strong evidence, since it may hide a rarer cause in the program itself.
fn is_strong(cause: &Cause) -> bool {
    cause.kind != CauseKind::Neighbour
        && cause.calls >= LEAST_STRONG_CALLS
        && cause.relative_error <= MOST_STRONG_ERROR
}
