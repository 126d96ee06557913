//! The answer about one function, with its verdict.

use super::{
    case::Case,
    cause::Cause,
    compare::{Comparison, Setting, compare, short_tail},
    counts,
    kinds::CauseKind,
    record::{Part, fraction},
    records::CallRecords,
    slow_rule::{Bounds, SlowRule, quick_hump_ns},
    tuning::TUNING,
};
use crate::{
    analysis::{Latency, Wait},
    event::{FunctionKind, Symbol},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Found,
    /// A claim: enough was observed, the durations form one hump, and the slower calls do what the others do.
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
    /// The function ends in a jump to one that is too hot to probe, so its probes are gone.
    HotTailCall,
    FewCalls,
    /// Requests were awaited, and none came.
    NoRequests,
    /// Too many turns of the connections were no requests for the others to be called steady.
    UntimedTurns,
    /// Clients have waited to connect again, for longer than the slow requests took.
    DroppedConnections {
        attempts: u64,
    },
    /// The search has picked a function of a server, whose slow calls may only have waited for the next request.
    MayWaitForWork,
    /// There is a tail, and its causes so far account for too little of it.
    MostlyUnexplained,
    /// There is a tail, of requests that have only waited longer for their turn than the others do.
    Saturated,
    /// There is a tail, and too few of its requests came in a burst.
    BetweenBursts,
    /// No tail was seen, but the calls were observed only briefly.
    ShortTime,
    /// No tail was seen, but much of the time was not covered.
    PartlyCovered,
    /// There is no tail, but a quarter of the calls take at most this long, which is far below the median.
    TwoHumps {
        quick_ns: u64,
    },
    /// No recorded call is over the user's limit, once its waits behind datool are taken out.
    NoneOverLimit,
    /// There is a tail, with too few stacks in it.
    FewStacks,
    /// There is a tail, of calls that a sample would itself have made as slow.
    ShortTail,
    /// There is a tail, in time whose state is unknown.
    UnknownState,
    /// There is a tail, in waits of a kind that the trace took no stacks of.
    WaitsWithoutStacks,
}

#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub(crate) function: Option<String>,
    pub(crate) is_user_function: bool,
    /// Whether it is about the requests on a listener, which `function` then names.
    pub(crate) is_of_requests: bool,
    pub(crate) verdict: Verdict,
    /// The durations of the complete calls.
    pub(crate) latency: Option<Latency>,
    /// The longest call whose end was not seen lasted at least this long.
    pub(crate) longest_unfinished_ns: u64,
    /// For how long calls were compared, and what part that is of the time since the first probe.
    pub(crate) compared_ns: u64,
    pub(crate) covered_share: f64,
    /// The part of the time that the causes come from. It is less than all on a server that is too busy for that.
    pub(crate) burst_share: f64,
    /// `None` with too few calls to tell slow ones from typical ones.
    pub(crate) bounds: Option<Bounds>,
    pub(crate) slow_calls: u64,
    /// By how much a slow call exceeds a typical one, on average.
    pub(crate) extra_ns: u64,
    /// The part of the time of all calls that this extra time takes.
    pub(crate) tail_share: f64,
    /// Whether that is more than the hump's upper end and the machine's noise.
    pub(crate) has_tail: bool,
    /// Largest first.
    pub(crate) causes: Vec<Cause>,
    /// Without causes: where the time of all calls goes.
    pub(crate) heaviest: Vec<Cause>,
    pub(crate) overhead_percent: f64,
    /// The other functions that were compared.
    pub(crate) others: Vec<(String, Latency)>,
}

impl Answer {
    pub(super) fn without_calls(case: Case<'_>, function: Option<&str>) -> Self {
        let doubt = match function {
            Some(_) => Doubt::FewCalls,
            None if case.purpose.code_makers.is_empty() => Doubt::NoFunction,
            None => Doubt::MakesCode,
        };
        let is_user_function =
            |name| case.evidence.namesakes(name).any(|facts| facts.kind == FunctionKind::User);
        Self {
            function: function.map(String::from),
            is_user_function: function.is_some_and(is_user_function),
            is_of_requests: function.is_some_and(|name| case.evidence.is_listener(name)),
            verdict: Verdict::Unsure(doubt),
            latency: None,
            longest_unfinished_ns: 0,
            compared_ns: function.map_or(0, |name| case.compared_ns(name)),
            covered_share: function.map_or(0.0, |name| case.covered_share(name)),
            burst_share: case.burst_share(),
            bounds: None,
            slow_calls: 0,
            extra_ns: 0,
            tail_share: 0.0,
            has_tail: false,
            causes: Vec::new(),
            heaviest: Vec::new(),
            overhead_percent: case.purpose.overhead_percent.unwrap_or_else(|| {
                100.0 * fraction(case.evidence.cost.spent_ns() as f64, case.elapsed_ns as f64)
            }),
            others: Vec::new(),
        }
    }

    pub(in crate::analysis) fn about(case: Case<'_>, function: &str) -> Self {
        match case.evidence.records(function) {
            Some(records) => Self::from_records(case, function, records),
            None => Self::without_calls(case, Some(function)),
        }
    }

    /// The answer in which the only slow call is the one that a dump was written for. The dump's other slow calls
    /// may have other causes. `None` unless the trace is a dump that says which call that was.
    pub(crate) fn about_stalled_call(case: Case<'_>) -> Option<Self> {
        let function = case.purpose.stall().filter(|stall| stall.start_ns.is_some())?.function;
        let Some(records) = case.evidence.records(function) else {
            return Some(Self::without_calls(case, Some(function)));
        };
        let bounds = *case.slow_rule(function).bounds(records, case.tuning).first()?;
        let records = records.with_only(&case.evidence.stalled_call, bounds.first_slow);
        Some(Self::from_records(case, function, &records))
    }

    fn from_records(case: Case<'_>, function: &str, records: &CallRecords) -> Self {
        let mut answer = Self::without_calls(case, Some(function));
        answer.latency = records.latency();
        answer.longest_unfinished_ns = records.longest_unfinished_ns();
        if records.are_no_requests() {
            answer.verdict = Verdict::Unsure(Doubt::UntimedTurns);
            return answer;
        }
        let rule = case.slow_rule(function);
        if rule == SlowRule::Tail && (records.complete_calls() as f64) < case.tuning.least_calls {
            return answer;
        }
        let subject = Symbol { name: function.into(), ..Symbol::default() };
        let setting = setting(case, &subject);
        let mut comparison = compare(records, rule, setting);
        if rule == SlowRule::Tail && !comparison.has_tail {
            comparison = short_tail(records, setting).unwrap_or(comparison);
        }
        answer.bounds = Some(comparison.bounds);
        answer.slow_calls = comparison.slow.calls.count;
        answer.extra_ns = fraction(comparison.extra_ns(), answer.slow_calls as f64) as u64;
        answer.tail_share = fraction(comparison.extra_ns(), records.total_ns());
        answer.has_tail = comparison.has_tail || (rule != SlowRule::Tail && answer.slow_calls > 0);
        answer.causes = std::mem::take(&mut comparison.causes);
        for cause in answer.causes.iter_mut().filter(|_| !answer.is_of_requests) {
            counts::refine(cause, &comparison, case.evidence, case.sampling, case.tuning);
        }
        answer.verdict = answer.judge(case, records, rule, &comparison);
        answer.has_tail &= answer.verdict != Verdict::Unsure(Doubt::MayWaitForWork);
        if answer.verdict != Verdict::Found {
            answer.causes.clear();
        }
        answer
    }

    fn judge(
        &self,
        case: Case<'_>,
        records: &CallRecords,
        rule: SlowRule,
        comparison: &Comparison,
    ) -> Verdict {
        let least_ns = self.tail_ns().max(case.tuning.noise_share * records.total_ns());
        if records.retries_ns() > least_ns {
            let attempts = records.dropped_connections;
            return Verdict::Unsure(Doubt::DroppedConnections { attempts });
        }
        // Streams take long, so they may be what the clients see as the tail.
        if records.streams > self.slow_calls && records.untimed_share() > case.tuning.noise_share {
            return Verdict::Unsure(Doubt::UntimedTurns);
        }
        if self.may_wait_for_work(case) {
            return Verdict::Unsure(Doubt::MayWaitForWork);
        }
        // A request's path has all its time, so a large rest is something that the trace has missed.
        let is_mostly_unexplained = self.is_of_requests
            && comparison.bounds.is_beyond_hump
            && self.unexplained_share() > 0.5;
        let is_most = |ns: f64| self.is_of_requests && ns > comparison.extra_ns() / 2.0;
        // A minor cause would draw the eye away from that.
        let is_saturated = !self.causes.is_empty()
            && self.unexplained_share() > 0.5
            && is_most(comparison.extra_waits_for_turn_ns());
        if !self.causes.is_empty() && !is_mostly_unexplained && !is_saturated {
            return Verdict::Found;
        }
        // Without their paths, nothing tells a small tail from the machine's noise.
        let has_missed_the_tail = self.burst_share < 1.0
            && comparison.bounds.is_beyond_hump
            && self.tail_share >= case.tuning.least_time_share
            && is_most(comparison.extra_ns_in(Part::own(Some(Wait::Unknown))));
        let doubt = if has_missed_the_tail {
            Doubt::BetweenBursts
        } else if is_saturated {
            Doubt::Saturated
        } else if !self.causes.is_empty() {
            Doubt::MostlyUnexplained
        } else if self.has_tail {
            doubt_about_tail(case, comparison)
        } else if rule != SlowRule::Tail {
            Doubt::NoneOverLimit
        } else if (Latency::calls_of(self.latency) as f64) < case.tuning.least_steady_calls {
            Doubt::FewCalls
        } else if let Some(quick_ns) = quick_hump_ns(records, case.tuning) {
            Doubt::TwoHumps { quick_ns: quick_ns as u64 }
        } else if records.untimed_share() > case.tuning.noise_share {
            Doubt::UntimedTurns
        } else if self.covered_share < case.tuning.least_covered_share {
            Doubt::PartlyCovered
        } else if (self.compared_ns as f64) < case.tuning.least_steady_ns {
            Doubt::ShortTime
        } else {
            return Verdict::Steady;
        };
        Verdict::Unsure(doubt)
    }

    /// Where requests share connections, a function reads those all the time. A wait on a socket is then a cause
    /// only in a function that the user has named.
    fn may_wait_for_work(&self, case: Case<'_>) -> bool {
        !self.is_of_requests
            && case.given_function().is_none()
            && case.evidence.has_turns_that_are_no_requests()
            && self.causes.first().is_some_and(|cause| cause.kind == CauseKind::Reply)
    }

    /// Fills in where the time of all calls goes, for an answer that has no cause to show.
    pub(super) fn add_heaviest(&mut self, case: Case<'_>) {
        if let Some(function) = self.function.as_deref().filter(|_| self.causes.is_empty())
            && let Some(records) = case.evidence.records(function)
        {
            let subject = Symbol { name: function.into(), ..Symbol::default() };
            self.heaviest = compare(records, SlowRule::All, setting(case, &subject)).causes;
        }
    }

    /// The least duration of a slow call.
    pub(crate) fn slow_from_ns(&self) -> u64 {
        self.bounds.map_or(0, Bounds::slow_from_ns)
    }

    /// Whether so much of the time was not covered that the figures must say so.
    pub(crate) fn is_partly_covered(&self) -> bool {
        self.covered_share < TUNING.least_covered_share
    }

    /// The part of a tail's extra time that no cause accounts for.
    pub(crate) fn unexplained_share(&self) -> f64 {
        if self.slow_calls == 0 || !self.has_tail {
            return 0.0;
        }
        (1.0 - self.causes.iter().map(|cause| cause.share).sum::<f64>()).max(0.0)
    }

    pub(super) fn calls_per_second(&self) -> f64 {
        fraction(Latency::calls_of(self.latency) as f64 * 1e9, self.compared_ns as f64)
    }

    /// The extra time of all slow calls together.
    pub(in crate::analysis) fn tail_ns(&self) -> f64 {
        self.extra_ns as f64 * self.slow_calls as f64
    }
}

fn setting<'a>(case: Case<'a>, subject: &'a Symbol) -> Setting<'a> {
    Setting {
        subject,
        is_of_requests: case.evidence.is_listener(&subject.name),
        sampling: case.sampling,
        cpu_limits: case.cpu_limits,
        tuning: case.tuning,
    }
}

/// Why a tail has no cause.
fn doubt_about_tail(case: Case<'_>, comparison: &Comparison) -> Doubt {
    let is_most = |ns: f64| ns > comparison.extra_ns() / 2.0;
    let waits_ns =
        Wait::OFF_CPU.map(|wait| comparison.extra_ns_in(Part::own(Some(wait)))).iter().sum();
    let samples_short_waits = case.sampling.waits.is_some_and(|waits| waits.period_ns != 0);
    let extra_of_one_ns = fraction(comparison.extra_ns(), comparison.slow.calls.count as f64);
    if extra_of_one_ns < case.tuning.least_extra_ns {
        Doubt::ShortTail
    } else if is_most(waits_ns) && !samples_short_waits {
        Doubt::WaitsWithoutStacks
    } else if is_most(comparison.extra_ns_in(Part::own(Some(Wait::Unknown)))) {
        Doubt::UnknownState
    } else {
        Doubt::FewStacks
    }
}
