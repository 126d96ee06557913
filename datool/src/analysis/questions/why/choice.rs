//! Chooses the function that the answer is about, where several were compared.
//!
//! Requests come before functions. Then the largest tail leads, whether it has a cause or not. Three kinds of
//! subject step back: housekeeping, for which no request waits; a function whose slow calls only wait for those of
//! another subject; and a listener that only another server of the target uses.

use super::{
    answer::{Answer, Doubt, Verdict},
    case::Case,
    record::fraction,
    tuning::Tuning,
};
use crate::analysis::Profile;

/// A function with fewer calls a second may be housekeeping.
pub(in crate::analysis) const LEAST_REQUEST_RATE: f64 = 20.0;
/// Such a rare function counts as housekeeping only if another one is called this many times as often.
const HOUSEKEEPING_FACTOR: f64 = 10.0;

/// `None` if nobody has asked why, or the trace has no stacks to say it with.
pub(crate) fn answer(profile: &Profile, tuning: &Tuning) -> Option<Answer> {
    let case = Case::of(profile, tuning)?;
    let mut answer = choose(case);
    answer.add_heaviest(case);
    Some(answer).filter(|answer| answer.function.is_some() || profile.purpose.asks_why())
}

pub(in crate::analysis) fn choose(case: Case<'_>) -> Answer {
    let last_round = case.coverage.rounds().next_back();
    let hot_tail_callers = last_round.map_or(&[][..], |round| &round.hot_tail_callers);
    if let Some(function) = case.given_function() {
        let mut answer = Answer::about(case, function);
        if answer.causes.is_empty() && hot_tail_callers.iter().any(|name| name == function) {
            answer.verdict = Verdict::Unsure(Doubt::HotTailCall);
        }
        return answer;
    }
    if case.is_about_requests() {
        return about_requests(case);
    }
    let of_function = about_function(case, hot_tail_callers);
    if case.evidence.complete_requests() > 0 && !case.evidence.has_turns_that_are_no_requests() {
        // Even rare requests are the target's work, unless a function has turned out to do much more.
        let of_requests = about_requests(case);
        if of_function.calls_per_second() < HOUSEKEEPING_FACTOR * of_requests.calls_per_second() {
            return of_requests;
        }
    }
    of_function
}

fn about_requests(case: Case<'_>) -> Answer {
    let listeners = case.evidence.listeners().map(|(name, _)| Answer::about(case, name));
    let mut answers = Vec::from_iter(listeners);
    if answers.iter().any(|answer| answer.latency.is_some()) {
        answers.retain(|answer| answer.latency.is_some());
    }
    best_of(answers, case).unwrap_or_else(|| Answer {
        is_of_requests: true,
        verdict: Verdict::Unsure(Doubt::NoRequests),
        ..Answer::without_calls(case, None)
    })
}

fn about_function(case: Case<'_>, hot_tail_callers: &[String]) -> Answer {
    let mut answers = Vec::new();
    for name in contenders(case) {
        if !hot_tail_callers.iter().any(|caller| caller == name) && !case.evidence.is_listener(name)
        {
            answers.push(Answer::about(case, name));
        }
    }
    answers.retain(|answer| answer.latency.is_some());
    // A function that lost its probes to a hot tail call has served a request with a tight loop, so it has a
    // tail. Its own probes slowed that request, so the causes found in it are not shown.
    for name in hot_tail_callers {
        answers.push(Answer {
            verdict: Verdict::Unsure(Doubt::HotTailCall),
            has_tail: true,
            causes: Vec::new(),
            ..Answer::about(case, name)
        });
    }
    best_of(answers, case).unwrap_or_else(|| Answer::without_calls(case, None))
}

fn best_of(mut answers: Vec<Answer>, case: Case<'_>) -> Option<Answer> {
    let best = (0..answers.len()).max_by_key(|index| rank(&answers[*index], &answers, case))?;
    let mut chosen = answers.swap_remove(best);
    chosen.others =
        answers.into_iter().filter_map(|other| Some((other.function?, other.latency?))).collect();
    Some(chosen)
}

/// In a search, these are the last subjects that have not turned out to serve no requests.
fn contenders(case: Case<'_>) -> Vec<&str> {
    if !case.coverage.has_rounds() {
        // Among too many functions, the one with the largest tail may be one that has no records.
        let can_choose = !case.evidence.is_incomplete || case.purpose.asks_why();
        return case.evidence.subject_names().filter(|_| can_choose).collect();
    }
    let rejected = case.coverage.rounds().next_back().map_or(&[][..], |round| &round.rejected);
    let subjects = case.coverage.last_subjects().unwrap_or_default();
    subjects.iter().filter(|name| !rejected.contains(name)).map(String::as_str).collect()
}

/// The greatest rank leads. Without any tail, that is the function which has the most time.
fn rank(answer: &Answer, all: &[Answer], case: Case<'_>) -> ([bool; 4], u64) {
    let records = answer.function.as_ref().and_then(|name| case.evidence.records(name));
    let is_behind_another =
        records.is_some_and(|records| records.from_servers > records.entries / 2);
    let is_client = all.iter().any(|other| waits_for(answer, other, case));
    let time_ns = if answer.has_tail {
        answer.tail_ns()
    } else {
        answer.latency.map_or(0.0, |latency| latency.sum_ns as f64)
    };
    let ns_per_second = fraction(time_ns * 1e9, answer.compared_ns as f64);
    let is_housekeeping = is_housekeeping(answer, all, case);
    ([!is_housekeeping, !is_behind_another, answer.has_tail, !is_client], ns_per_second as u64)
}

fn is_housekeeping(answer: &Answer, all: &[Answer], case: Case<'_>) -> bool {
    let top_rate = all.iter().map(Answer::calls_per_second).fold(0.0, f64::max);
    let records = answer.function.as_ref().and_then(|name| case.evidence.records(name));
    answer.verdict != Verdict::Unsure(Doubt::HotTailCall)
        && answer.calls_per_second() < LEAST_REQUEST_RATE.min(top_rate / HOUSEKEEPING_FACTOR)
        && !records.is_some_and(|records| records.has_inner_subject)
}

/// Whether the slow calls of `client` wait for those of `server`, which is called about as often.
fn waits_for(client: &Answer, server: &Answer, case: Case<'_>) -> bool {
    let Some(waker) = client.causes.first().and_then(|cause| cause.waited_for.as_ref()) else {
        return false;
    };
    let stacks = waker.doing.iter().map(|doing| doing.stack).chain([waker.stack]);
    let mut frames = stacks.flat_map(|stack| case.sampling.stack(stack));
    server.verdict == Verdict::Found
        && server.function != client.function
        && server.calls_per_second() >= client.calls_per_second() / 2.0
        && frames.any(|frame| Some(&frame.name) == server.function.as_ref())
}
