//! One pass over a stream: the sums, and beside them what the questions need of single calls.

use std::sync::Arc;

use super::{
    Analyzer, Profile, Questions,
    inquiry::{self, Inquiry},
    questions::{
        search::Situation,
        tail::Gatherer,
        why::{Case, TUNING},
    },
    totals::{
        summary,
        sums::{Sums, TraceFacts},
    },
};
use crate::event::{Event, Note, Sink};

/// The intervals of so many events stay in the CPU's cache until they are gathered.
const BATCH_EVENTS: usize = 128;

pub(crate) struct Pass {
    pub(super) analyzer: Analyzer,
    /// `None` if nothing is asked.
    gatherer: Option<Gatherer>,
    /// `None` unless the pass is to say why calls were slow.
    inquiry: Option<Box<Inquiry>>,
    /// Whether a search is to steer the trace by this pass.
    is_for_search: bool,
}

impl Pass {
    pub(crate) fn new(analyzer: Analyzer) -> Self {
        let mut pass = Self { analyzer, gatherer: None, inquiry: None, is_for_search: false };
        pass.start_gathering();
        pass
    }

    /// A pass that can give a [`Situation`].
    pub(crate) fn for_search(analyzer: Analyzer) -> Self {
        Self { is_for_search: true, ..Self::new(analyzer) }
    }

    fn start_gathering(&mut self) {
        let questions = &self.analyzer.options.questions;
        if !questions.is_empty() {
            self.gatherer = Some(Gatherer::new(questions.clone()));
            self.analyzer.keep_intervals();
        }
    }

    pub(crate) fn into_profile(self) -> Profile {
        let (facts, sums) = self.finish();
        summary::profile(facts, sums)
    }

    /// What a search knows at this moment, which the events need not have reached.
    pub(crate) fn situation(&self, elapsed_ns: u64, settled_ns: u64) -> Option<Situation<'_>> {
        let (overview, inquiry) = (&self.analyzer.overview, self.inquiry.as_ref()?);
        let case = Case {
            evidence: inquiry.evidence(),
            coverage: &overview.coverage,
            purpose: &overview.purpose,
            sampling: &overview.sampling,
            cpu_limits: &overview.cpu_limits,
            asked: None,
            tuning: &TUNING,
            begin_ns: overview.begin_ns?,
            elapsed_ns,
            settled_ns,
            received: overview.received,
            lost: overview.lost,
        };
        Some(Situation { case, survey: inquiry.survey()? })
    }

    fn gather(&mut self) {
        let Some(inquiry) = &mut self.inquiry else {
            if let Some(gatherer) = &mut self.gatherer {
                self.analyzer.take_intervals(|interval| gatherer.take(interval));
            }
            return;
        };
        let Analyzer { aggregator, overview, .. } = &mut self.analyzer;
        let Some(intervals) = &mut aggregator.intervals else { return };
        for interval in intervals.iter() {
            inquiry.take(interval, overview);
            if let Some(gatherer) = &mut self.gatherer {
                gatherer.take(interval);
            }
        }
        intervals.clear();
    }

    pub(super) fn finish(mut self) -> (TraceFacts, Sums) {
        self.analyzer.finish_threads();
        self.gather();
        let (facts, mut sums) = self.analyzer.into_sums();
        sums.single_calls = self.gatherer.into_iter().map(Gatherer::finish).collect();
        sums.evidence = self.inquiry.map(|inquiry| Arc::new(inquiry.into_evidence()));
        (facts, sums)
    }

    /// A trace with values shows them unasked.
    fn ask_about_values(&mut self, note: &Note) {
        let options = &mut self.analyzer.options;
        let has_values = matches!(note, Note::Sources(sources) if sources.has_values);
        if has_values && options.questions.are_defaults && self.gatherer.is_none() {
            options.questions = Questions::of_values();
            options.folds_threads = false;
            self.start_gathering();
        }
    }

    fn begin_inquiry_if_wanted(&mut self) {
        let Analyzer { options, overview, aggregator, .. } = &self.analyzer;
        if self.inquiry.is_none() && inquiry::is_wanted(&options.questions, overview) {
            self.inquiry =
                Some(Box::new(Inquiry::new(overview, &aggregator.functions, self.is_for_search)));
            self.analyzer.keep_intervals();
        }
    }
}

impl Sink for Pass {
    fn note(&mut self, note: &Note) {
        let has_begun = self.analyzer.overview.begin_ns.is_some();
        if !has_begun {
            self.ask_about_values(note);
        }
        self.analyzer.note(note);
        if !has_begun {
            self.begin_inquiry_if_wanted();
        }
        let Analyzer { options, overview, aggregator, .. } = &self.analyzer;
        if let Some(inquiry) = &mut self.inquiry {
            inquiry.note(note, &options.questions, overview, &aggregator.functions);
        }
        if let Some(gatherer) = &mut self.gatherer {
            gatherer.learn(&aggregator.functions.totals);
        }
    }

    fn events(&mut self, events: &[Event]) {
        for batch in events.chunks(BATCH_EVENTS) {
            match &mut self.inquiry {
                Some(inquiry) => {
                    self.analyzer.events_in_full(batch, |event| inquiry.count_cost(event))
                }
                None => self.analyzer.events(batch),
            }
            self.gather();
        }
    }
}
