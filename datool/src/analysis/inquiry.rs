//! The part of a pass that gathers evidence for the question why some calls were slow.

use super::{
    Interval, Questions, StackId,
    questions::{
        search::Survey,
        why::{Collector, Evidence, Subjects, WeightedStack},
    },
    totals::{functions::Functions, overview::Overview},
};
use crate::{
    event::{CoverageChange, Event, Note},
    governor::{Account, Prices},
};

/// Whether a pass with these questions needs an inquiry, by what the stream has said so far.
pub(super) fn is_wanted(questions: &Questions, overview: &Overview) -> bool {
    let is_asked = questions.explain.is_some() || questions.charts;
    overview.purpose.asks_why() || (is_asked && overview.sampling.has_stacks())
}

fn subjects<'a>(questions: &'a Questions, overview: &'a Overview) -> Subjects<'a> {
    // A search's own subject counts only in the rounds that compare it, whoever asks about it.
    if questions.explain.as_ref().is_some_and(|asked| !overview.coverage.has_been_subject(asked)) {
        Subjects::Named(questions.explain.as_slice())
    } else if overview.coverage.has_rounds() {
        Subjects::Named(overview.coverage.present_round().map_or(&[], |round| &round.subjects))
    } else if let Some(dump) = &overview.purpose.dump {
        Subjects::Named(&dump.functions)
    } else {
        Subjects::Any
    }
}

pub(super) struct Inquiry {
    collector: Collector,
    prices: Prices,
    /// Only a running search picks functions from it.
    survey: Option<Survey>,
}

impl Inquiry {
    /// An inquiry must begin before the stream's first site.
    pub(super) fn new(overview: &Overview, functions: &Functions, keeps_survey: bool) -> Self {
        let mut prices = Prices::default();
        for cost in &functions.costs {
            prices.add_cost(*cost);
        }
        let mut collector = Collector::default();
        collector.evidence.cost = Account::new(overview.origin.cpus);
        Self { collector, prices, survey: keeps_survey.then(Survey::default) }
    }

    pub(super) fn evidence(&self) -> &Evidence {
        &self.collector.evidence
    }

    pub(super) fn survey(&self) -> Option<&Survey> {
        self.survey.as_ref()
    }

    pub(super) fn into_evidence(self) -> Evidence {
        self.collector.evidence
    }

    /// The overview and the functions have seen this note already.
    pub(super) fn note(
        &mut self,
        note: &Note,
        questions: &Questions,
        overview: &Overview,
        functions: &Functions,
    ) {
        let subjects = subjects(questions, overview);
        self.collector.tracer_pid = overview.purpose.tracer.as_ref().map(|tracer| tracer.pid);
        self.collector.learn(&functions.totals, &subjects);
        match note {
            Note::Cost(cost) => self.prices.add_cost(*cost),
            Note::Site(site) => self.prices.add_site(site),
            Note::Throttling(_) => self.collector.throttled_ns = overview.cpu_limits.most_ns(),
            Note::Begin { time_ns } => {
                // A dump gives a call that began before it an entry at its own beginning, so look for that one.
                self.collector.stalled_call = overview
                    .purpose
                    .stall()
                    .and_then(|stall| Some((stall.function.into(), stall.start_ns?.max(*time_ns))));
            }
            Note::Dump(_)
            | Note::Coverage {
                change:
                    CoverageChange::ProbesChanging
                    | CoverageChange::Round(_)
                    | CoverageChange::Detached { .. }
                    | CoverageChange::AttachedAgain { .. },
                ..
            } => self.collector.relearn(&functions.totals, &subjects),
            _ => {}
        }
    }

    #[inline(always)]
    pub(super) fn count_cost(&mut self, event: &Event) {
        if let Some(charge) = self.prices.charge(event) {
            self.collector.evidence.cost.add(charge);
        }
    }

    #[inline]
    pub(super) fn take(&mut self, interval: &Interval, overview: &Overview) {
        match interval {
            Interval::Entry(entry) => self.collector.enter(*entry),
            Interval::Call(call) => self.collector.leave(call, &overview.sampling),
            Interval::UntimedTurns { function, apart, count, is_in_burst } => {
                self.collector.count_untimed_turns(*function, *apart, *count, *is_in_burst)
            }
            Interval::Counted { function, turns } => self.collector.add_counted(*function, turns),
            Interval::Wait(wait) => self.collector.wait(wait),
            Interval::State(_) => {}
            // The cost of our own probes is no cause.
            Interval::Sample(sample) if overview.sampling.is_probe_cost(sample.sample) => {}
            Interval::Sample(sample) => {
                let weighted = WeightedStack::of_sample(sample, &overview.sampling);
                self.take_stack(weighted, sample.calls, sample.thread, sample.pid, overview);
            }
            Interval::LongWait(wait) | Interval::ShortWait(wait) => {
                let weighted = WeightedStack::of_wait(wait);
                self.take_stack(weighted, wait.calls, wait.thread, wait.pid, overview);
            }
        }
    }

    #[inline(never)]
    fn take_stack(
        &mut self,
        weighted: WeightedStack,
        calls: StackId,
        thread: usize,
        pid: u32,
        overview: &Overview,
    ) {
        let sampling = &overview.sampling;
        if overview.coverage.is_bystander(pid) {
            return;
        }
        if let Some((survey, search)) = self.survey.as_mut().zip(overview.purpose.search.as_ref()) {
            let is_named = search.pids.is_empty() || search.pids.contains(&pid);
            survey.add(&weighted, thread, is_named, sampling);
        }
        self.collector.add_stack(weighted, calls, thread, sampling);
    }
}
