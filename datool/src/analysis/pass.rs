//! One pass over a stream: the sums, and beside them what the questions need of single calls.

use std::sync::Arc;

use super::{
    Analyzer, Profile,
    questions::{
        tail::Gatherer,
        why::{Case, EvidenceGatherer},
    },
    totals::{
        summary,
        sums::{Sums, TraceFacts},
    },
};
use crate::event::{Event, Note, Sink};

/// The spans of so many events stay in the CPU's cache until they are gathered.
const BATCH_EVENTS: usize = 128;

pub(crate) struct Pass {
    pub(super) analyzer: Analyzer,
    /// `None` if nothing is asked.
    gatherer: Option<Gatherer>,
    /// Only for a trace of `why`.
    evidence: Option<Box<EvidenceGatherer>>,
}

impl Pass {
    pub(crate) fn new(analyzer: Analyzer) -> Self {
        let mut pass = Self { analyzer, gatherer: None, evidence: None };
        pass.start_gathering();
        pass
    }

    fn start_gathering(&mut self) {
        let questions = &self.analyzer.options.questions;
        if !questions.is_empty() {
            self.gatherer = Some(Gatherer::new(questions.clone()));
            self.analyzer.keep_spans();
        }
    }

    pub(crate) fn into_profile(self) -> Profile {
        let (facts, sums) = self.finish();
        summary::profile(facts, sums)
    }

    /// What a search knows at this moment, which the events need not have reached.
    pub(crate) fn case(&self, elapsed_ns: u64, settled_ns: u64) -> Option<Case<'_>> {
        let overview = &self.analyzer.overview;
        Some(Case {
            evidence: self.evidence.as_ref()?.evidence(),
            log: overview.search.as_ref()?,
            sampling: &overview.sampling,
            begin_ns: overview.begin_ns?,
            elapsed_ns,
            settled_ns,
        })
    }

    fn gather(&mut self) {
        if let Some(evidence) = &mut self.evidence {
            let Analyzer { aggregator, overview, .. } = &mut self.analyzer;
            for span in aggregator.spans.iter_mut().flat_map(|spans| spans.drain(..)) {
                evidence.take(&span, &overview.sampling);
                self.gatherer.iter_mut().for_each(|gatherer| gatherer.take(&span));
            }
        } else if let Some(gatherer) = &mut self.gatherer {
            self.analyzer.take_spans(|span| gatherer.take(span));
        }
    }

    pub(super) fn finish(mut self) -> (TraceFacts, Sums) {
        self.analyzer.finish_threads();
        self.gather();
        let (facts, sums) = self.analyzer.into_sums();
        (
            facts,
            Sums {
                single_calls: self.gatherer.into_iter().map(Gatherer::finish).collect(),
                evidence: self.evidence.map(|gatherer| Arc::new(gatherer.finish())),
                ..sums
            },
        )
    }
}

impl Sink for Pass {
    fn note(&mut self, note: &Note) {
        let options = &mut self.analyzer.options;
        let is_first = self.gatherer.is_none() && self.analyzer.overview.begin_ns.is_none();
        if is_first
            && options.questions.are_defaults
            && matches!(note, Note::Sources(it) if it.has_values)
        {
            (options.questions, options.folds_threads) = (super::Questions::of_values(), false);
            self.start_gathering();
        }
        self.analyzer.note(note);
        if let Note::Search(start) = note
            && self.analyzer.overview.begin_ns.is_none()
        {
            let cpus = self.analyzer.overview.origin.cpus;
            self.evidence = Some(Box::new(EvidenceGatherer::new(start.clone(), cpus)));
            self.analyzer.keep_spans();
        }
        if let Some(evidence) = &mut self.evidence {
            evidence.note(note, &self.analyzer.aggregator.functions.totals);
        }
        if let Some(gatherer) = &mut self.gatherer {
            gatherer.learn(&self.analyzer.aggregator.functions.totals);
        }
    }

    fn events(&mut self, events: &[Event]) {
        for batch in events.chunks(BATCH_EVENTS) {
            self.analyzer.events(batch);
            if let Some(evidence) = &mut self.evidence {
                let Analyzer { aggregator, overview, .. } = &self.analyzer;
                evidence.count_costs(batch, &aggregator.functions, &overview.sampling);
            }
            self.gather();
        }
    }
}
