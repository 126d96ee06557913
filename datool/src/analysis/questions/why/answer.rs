//! Judges each function that was compared, and chooses the one that the answer is about.

use super::{Case, calls::Calls, causes::Cause, comparison::Comparison, fraction, pattern};
use crate::{
    analysis::{Latency, Wait},
    event::{FunctionKind, Symbol},
};

/// With fewer calls nothing says what is typical, and with fewer than the second that there is no tail.
const LEAST_CALLS: u64 = 5;
const LEAST_STEADY_CALLS: u64 = 50;
/// A tail that has this part of all the function's time is no noise, even if it has no cause.
const NOTABLE_TAIL: f64 = 0.25;
/// A function with fewer calls a second, beside one that has many times as many, is housekeeping.
pub(super) const LEAST_REQUEST_RATE: f64 = 20.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Found,
    Steady,
    Unsure(Doubt),
}

impl Verdict {
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Found => "found",
            Self::Steady => "steady",
            Self::Unsure(_) => "unsure",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Doubt {
    /// Nothing was seen to be called again and again.
    NoFunction,
    /// The target makes code as it runs, so the search picks no function in it.
    MakesCode,
    /// The given function ends in a jump to one that is too hot to probe, so its probes are gone.
    HotTailCall,
    FewCalls,
    /// There are slow calls, with too few samples and waits in them.
    FewSlowCalls,
    /// Their extra time is in goroutines whose state is unknown.
    UnknownState,
    /// It is in waits too short to have stacks.
    ShortWaits,
}

#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub(crate) function: Option<String>,
    pub(crate) is_user_function: bool,
    pub(crate) verdict: Verdict,
    /// Of the calls that were compared, and for how long that was.
    pub(crate) latency: Option<Latency>,
    pub(crate) compared_ns: u64,
    pub(crate) slow_calls: u64,
    /// Those of them that only stacks showed, in a pause of the probes.
    pub(crate) unprobed_slow_calls: u64,
    pub(crate) slow_from_ns: u64,
    /// The mean for one slow call.
    pub(crate) extra_ns: u64,
    /// Largest first.
    pub(crate) causes: Vec<Cause>,
    /// Without causes: where the time of all calls goes.
    pub(crate) heaviest: Vec<Cause>,
    pub(crate) overhead_percent: f64,
    /// The other functions that were compared.
    pub(crate) others: Vec<(String, Latency)>,
}

impl Answer {
    pub(crate) fn of(case: Case<'_>) -> Self {
        let subjects = case.log.last_subjects().unwrap_or(case.log.start.function.as_slice());
        let is_passed =
            |name| case.log.rounds.last().is_some_and(|(it, _)| it.passed.contains(name));
        let subjects = subjects.iter().filter(|name| !is_passed(name));
        let mut answers = Vec::from_iter(subjects.map(|name| Self::about(case, name)));
        answers.retain(|answer| answer.latency.is_some() || case.log.start.function.is_some());
        let chosen = choose(case, &answers).map(|index| answers.swap_remove(index));
        let mut answer = chosen.unwrap_or_else(|| Self::without_calls(case, None));
        if answer.causes.is_empty() && case.has_hot_tail_call() {
            answer.verdict = Verdict::Unsure(Doubt::HotTailCall);
        }
        let other = |other: Self| Some((other.function?, other.latency?));
        answer.others = answers.into_iter().filter_map(other).collect();
        answer
    }

    fn without_calls(case: Case<'_>, function: Option<&str>) -> Self {
        let mut functions = case.evidence.functions.iter();
        let spent_ns = case.evidence.overhead.spent_ns() as f64;
        Self {
            function: function.map(String::from),
            is_user_function: functions
                .any(|(name, kind)| Some(&**name) == function && *kind == FunctionKind::User),
            verdict: Verdict::Unsure(match function {
                Some(_) => Doubt::FewCalls,
                None if case.log.code_makers.is_empty() => Doubt::NoFunction,
                None => Doubt::MakesCode,
            }),
            latency: None,
            compared_ns: function.map_or(0, |name| case.compared_ns(name)),
            slow_calls: 0,
            unprobed_slow_calls: 0,
            slow_from_ns: 0,
            extra_ns: 0,
            causes: Vec::new(),
            heaviest: Vec::new(),
            overhead_percent: 100.0 * fraction(spent_ns, case.elapsed_ns as f64),
            others: Vec::new(),
        }
    }

    pub(super) fn about(case: Case<'_>, function: &str) -> Self {
        let mut answer = Self::without_calls(case, Some(function));
        let Some(calls) = case.evidence.compared(function) else { return answer };
        let subject = Symbol { name: function.into(), ..Symbol::default() };
        let comparison = Comparison::new(case, &subject, calls);
        answer.latency = calls.latency();
        let is_of_stall = case.log.start.limit_ns(function).is_some();
        if calls.complete() >= LEAST_CALLS || is_of_stall {
            answer.slow_calls = comparison.slow.sums.calls.count;
            answer.unprobed_slow_calls = comparison.stalls;
            answer.slow_from_ns = comparison.slow_from_ns;
            answer.extra_ns = fraction(comparison.extra_ns(), answer.slow_calls as f64) as u64;
            answer.causes = comparison.causes();
            for cause in &mut answer.causes {
                pattern::add_counts(case, &comparison, cause);
            }
            answer.verdict = verdict(&comparison, calls, &answer.causes, is_of_stall);
        }
        if answer.causes.is_empty() {
            answer.heaviest = Comparison::of_all(case, &subject, calls).causes();
        }
        answer
    }

    fn calls_per_second(&self) -> f64 {
        fraction(Latency::calls_of(self.latency) as f64 * 1e9, self.compared_ns as f64)
    }

    /// The extra time that has a cause.
    fn explained_ns(&self) -> f64 {
        let share: f64 = self.causes.iter().map(|cause| cause.share).sum();
        share * self.extra_ns as f64 * self.slow_calls as f64
    }

    /// Whether it is a client of the other: its slow calls wait for those of the other.
    fn waits_for(&self, other: &Self, case: Case<'_>) -> bool {
        let waker = self.causes.first().and_then(|cause| cause.waited_for.as_ref());
        let stacks = waker
            .into_iter()
            .flat_map(|it| it.doing.iter().map(|doing| doing.stack).chain([it.stack]));
        let mut frames = stacks.flat_map(|stack| case.sampling.stack(stack));
        other.verdict == Verdict::Found
            && other.function != self.function
            && other.calls_per_second() >= self.calls_per_second() / 2.0
            && frames.any(|symbol| Some(&symbol.name) == other.function.as_ref())
    }
}

fn verdict(
    comparison: &Comparison<'_>,
    calls: &Calls,
    causes: &[Cause],
    is_of_stall: bool,
) -> Verdict {
    let is_mostly = |extra_ns: f64| extra_ns >= comparison.extra_ns() / 2.0;
    let waits_ns = Wait::OFF_CPU.map(|wait| comparison.extra_ns_in(Some(wait))).iter().sum();
    let has_long_waits = || {
        let mut parts = comparison.slow.detailed.iter().flat_map(|(call, _)| &call.parts);
        parts.any(|part| part.wait.is_some())
    };
    let is_in_goroutines = is_mostly(comparison.extra_ns_in(Some(Wait::Unknown)));
    match () {
        () if !causes.is_empty() => Verdict::Found,
        () if !is_of_stall && comparison.part_of_all_time(comparison.extra_ns()) < NOTABLE_TAIL => {
            if calls.complete() >= LEAST_STEADY_CALLS {
                Verdict::Steady
            } else {
                Verdict::Unsure(Doubt::FewCalls)
            }
        }
        () if is_mostly(waits_ns) && !has_long_waits() => Verdict::Unsure(Doubt::ShortWaits),
        () if is_in_goroutines => Verdict::Unsure(Doubt::UnknownState),
        () => Verdict::Unsure(Doubt::FewSlowCalls),
    }
}

/// The function with the weightiest tail, or else the one that has the most time. More calls count for
/// something, since requests are many and housekeeping is rare.
fn choose(case: Case<'_>, answers: &[Answer]) -> Option<usize> {
    let top_rate = answers.iter().map(Answer::calls_per_second).fold(0.0, f64::max);
    let is_housekeeping = |answer: &Answer| {
        let calls = answer.function.as_ref().and_then(|name| case.evidence.compared(name));
        answer.calls_per_second() < LEAST_REQUEST_RATE.min(top_rate / 10.0)
            && !calls.is_some_and(|calls| calls.has_inner_subject)
    };
    let rank = |answer: &Answer| {
        let is_client = answers.iter().any(|other| answer.waits_for(other, case));
        let is_own_doing = answer.causes.iter().any(|cause| cause.state != Some(Wait::Runqueue));
        let time_ns = match answer.verdict {
            Verdict::Found => answer.explained_ns(),
            _ => answer
                .latency
                .map_or(0.0, |it| fraction(it.sum_ns as f64, answer.compared_ns as f64) * 1e9),
        };
        let weight = time_ns * answer.calls_per_second().powf(0.25);
        (
            !is_housekeeping(answer),
            answer.verdict == Verdict::Found,
            is_own_doing,
            !is_client,
            weight as u64,
        )
    };
    (0..answers.len()).max_by_key(|index| rank(&answers[*index]))
}
