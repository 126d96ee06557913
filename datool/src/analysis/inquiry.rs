//! The part of a pass that gathers evidence for the question why some calls were slow.

use super::{
    Interval, Questions,
    questions::{
        search::Survey,
        why::{Collector, Evidence, Subjects, WeightedStack},
    },
    totals::{functions::Functions, overview::Overview},
};
use crate::{
    event::{CoverageChange, Event, Note},
    governor::CostMeter,
};

/// Whether a pass with these questions needs an inquiry, by what the stream has said so far.
pub(super) fn is_wanted(questions: &Questions, overview: &Overview) -> bool {
    let is_asked = questions.explain.is_some() || questions.charts;
    overview.purpose.asks_why() || (is_asked && overview.sampling.has_stacks())
}

fn subjects<'a>(questions: &'a Questions, overview: &'a Overview) -> Subjects<'a> {
    if questions.explain.is_some() {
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
    meter: CostMeter,
    /// Only a running search picks functions from it.
    survey: Option<Survey>,
}

impl Inquiry {
    /// It must begin before the stream's first site.
    pub(super) fn new(overview: &Overview, functions: &Functions, keeps_survey: bool) -> Self {
        let mut meter = CostMeter::new(overview.origin.cpus);
        for cost in &functions.costs {
            meter.add_cost(*cost);
        }
        Self { collector: Collector::default(), meter, survey: keeps_survey.then(Survey::default) }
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
            Note::Cost(cost) => self.meter.add_cost(*cost),
            Note::Site(site) => self.meter.add_site(site),
            Note::Throttling(throttling) => self.collector.throttled_ns = throttling.total_ns,
            Note::Dump(_)
            | Note::Coverage {
                change:
                    CoverageChange::ProbesChanging
                    | CoverageChange::Round(_)
                    | CoverageChange::Detached { .. },
                ..
            } => self.collector.relearn(&functions.totals, &subjects),
            _ => {}
        }
    }

    pub(super) fn count_cost(&mut self, events: &[Event]) {
        self.meter.count(events);
        self.collector.evidence.cost_ns = self.meter.spent_ns();
    }

    pub(super) fn take(&mut self, interval: &Interval, overview: &Overview) {
        let sampling = &overview.sampling;
        let (weighted, calls, thread, pid) = match interval {
            Interval::Entry(entry) => return self.collector.enter(*entry),
            Interval::Call(call) => return self.collector.leave(call),
            Interval::Wait(wait) => return self.collector.wait(wait),
            Interval::State(_) => return,
            // The cost of our own probes is no cause.
            Interval::Sample(sample) if sampling.is_probe_cost(sample.sample) => return,
            Interval::Sample(sample) => (
                WeightedStack::of_sample(sample, sampling),
                sample.calls,
                sample.thread,
                sample.pid,
            ),
            Interval::LongWait(wait) | Interval::ShortWait(wait) => {
                (WeightedStack::of_wait(wait), wait.calls, wait.thread, wait.pid)
            }
        };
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
