//! One pass over a stream: the sums, and beside them what the questions need of single calls.

use super::{
    Analyzer,
    questions::tail::Gatherer,
    totals::sums::{Sums, TraceFacts},
};
use crate::event::{Event, Note, Sink};

/// The spans of so many events stay in the CPU's cache until they are gathered.
const BATCH_EVENTS: usize = 128;

pub(super) struct Pass {
    pub(super) analyzer: Analyzer,
    /// `None` if nothing is asked.
    gatherer: Option<Gatherer>,
}

impl Pass {
    pub(super) fn new(mut analyzer: Analyzer) -> Self {
        let questions = &analyzer.options.questions;
        let gatherer = (!questions.is_empty()).then(|| Gatherer::new(questions.clone()));
        if gatherer.is_some() {
            analyzer.keep_spans();
        }
        Self { analyzer, gatherer }
    }

    fn gather(&mut self) {
        if let Some(gatherer) = &mut self.gatherer {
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
                ..sums
            },
        )
    }
}

impl Sink for Pass {
    fn note(&mut self, note: &Note) {
        self.analyzer.note(note);
        if let Some(gatherer) = &mut self.gatherer {
            gatherer.learn(&self.analyzer.aggregator.functions.totals);
        }
    }

    fn events(&mut self, events: &[Event]) {
        for batch in events.chunks(BATCH_EVENTS) {
            self.analyzer.events(batch);
            self.gather();
        }
    }
}
