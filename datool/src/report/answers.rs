//! What a report is asked about the slow calls, and the answers.

use std::io;

use crate::analysis::{
    Span, Timeline,
    questions::tail::{self, Explanation, Histogram, SlowCall},
};

/// Functions are given by name. Namesakes, such as a system call and its wrapper, each get an answer.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Questions {
    pub(crate) slowest: Option<usize>,
    pub(crate) slowest_of: Option<String>,
    pub(crate) explain: Option<String>,
    pub(crate) histogram: Option<String>,
}

impl Questions {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = &String> {
        [&self.slowest_of, &self.explain, &self.histogram].into_iter().flatten()
    }
}

#[derive(Default)]
pub(super) struct Answers {
    pub(super) slowest: Option<Vec<SlowCall>>,
    pub(super) explanations: Vec<Explanation>,
    /// Each with its function.
    pub(super) histograms: Vec<(usize, Histogram)>,
}

impl Answers {
    pub(super) fn find(timeline: &mut Timeline<'_>, questions: &Questions) -> io::Result<Self> {
        let functions = &timeline.profile.functions;
        let named = |name: &Option<String>| -> Vec<usize> {
            let is_it = |index: &usize| {
                name.as_ref() == Some(&functions[*index].name) && functions[*index].calls() > 0
            };
            (0..functions.len()).filter(is_it).collect()
        };
        let is_wanted = |function: usize| {
            questions.slowest_of.as_ref().is_none_or(|name| *name == functions[function].name)
        };
        let slowest =
            questions.slowest.map(|count| tail::slowest(timeline, count, is_wanted)).transpose()?;
        let explanations = named(&questions.explain)
            .into_iter()
            .map(|function| tail::explain(timeline, function))
            .collect::<io::Result<_>>()?;
        let empty = |function: usize| (function, Histogram::for_calls(functions[function].all));
        let mut histograms: Vec<_> = named(&questions.histogram).into_iter().map(empty).collect();
        if !histograms.is_empty() {
            timeline.each(|span| {
                let Span::Call(call) = span else { return };
                for (function, histogram) in &mut histograms {
                    if call.entry.function == *function && call.is_complete() {
                        histogram.record(call.duration_ns);
                    }
                }
            })?;
        }
        Ok(Self { slowest, explanations, histograms })
    }
}
