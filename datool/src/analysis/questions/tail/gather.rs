//! What a report is asked about single calls, and what a pass keeps to answer that.

use std::sync::Arc;

use super::{
    call_log::CallLog,
    explain::Splits,
    groups::{Group, Grouping, Groups},
    shared_values,
    slowest::{CHARTED_SLOWEST_CALLS, SlowCall, Slowest},
};
use crate::{
    analysis::{Interval, totals::functions::FunctionTotals},
    event::FunctionKind,
    recording::Spool,
    session::Format,
};

/// A page explains every function, from so many of its first calls in each shard.
pub(crate) const MAX_CHARTED_SPLITS: u64 = 100_000;

/// Functions are given by name. Namesakes, such as a system call and its wrapper, each get an answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Questions {
    pub(crate) slowest: Option<usize>,
    pub(crate) slowest_of: Option<String>,
    pub(crate) explain: Option<String>,
    pub(crate) histogram: Option<String>,
    pub(crate) by: Option<Grouping>,
    /// Nobody has asked. A trace with values then gets [`Self::of_values`], beside all the rest.
    pub(crate) are_defaults: bool,
    /// Every call's time, every thread's states, and each function's own slowest calls and explanation.
    pub(crate) charts: bool,
}

impl Questions {
    /// Those that a format asks by itself.
    pub(crate) fn of_format(format: Format) -> Self {
        const PAGES_SLOWEST_CALLS: usize = 25;
        let is_page = format == Format::Html;
        Self {
            slowest: is_page.then_some(PAGES_SLOWEST_CALLS),
            charts: is_page,
            are_defaults: matches!(format, Format::Text | Format::Json),
            ..Self::default()
        }
    }

    /// The slowest of the calls that have values, and the latency for each string.
    pub(in crate::analysis) fn of_values() -> Self {
        Self {
            slowest: Some(5),
            by: Some(Grouping::FirstText),
            are_defaults: true,
            ..Self::default()
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self { are_defaults: self.are_defaults, ..Self::default() }
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = &String> {
        [&self.slowest_of, &self.explain, &self.histogram].into_iter().flatten()
    }
}

/// What one pass has kept. Threads and functions have that pass's numbers.
#[derive(Clone, Debug)]
pub(in crate::analysis) struct SingleCalls {
    /// Where the pass's threads begin among those of the merged sums.
    pub(super) first_thread: usize,
    pub(super) slowest: Vec<SlowCall>,
    pub(super) splits: Arc<Spool>,
    pub(super) log: Arc<Spool>,
    pub(super) groups: Vec<Group>,
    /// Those of the explained calls.
    pub(super) values: Arc<Spool>,
}

impl SingleCalls {
    /// For sums that are merged into others with so many threads.
    pub(in crate::analysis) fn after(self, threads: usize) -> Self {
        Self { first_thread: self.first_thread + threads, ..self }
    }
}

/// Which questions are about a function.
#[derive(Clone, Copy)]
struct Interest {
    may_be_slowest: bool,
    is_explained: bool,
    /// How many more of its calls to split.
    splits_left: u64,
    is_logged: bool,
}

pub(in crate::analysis) struct Gatherer {
    questions: Questions,
    /// By function.
    interests: Vec<Interest>,
    slowest: Option<Slowest>,
    splits: Option<Splits>,
    log: CallLog,
    groups: Option<Groups>,
    values: Spool,
}

impl Gatherer {
    pub(in crate::analysis) fn new(questions: Questions) -> Self {
        Self {
            interests: Vec::new(),
            slowest: questions.slowest.map(|count| {
                Slowest::new(count, Some(CHARTED_SLOWEST_CALLS).filter(|_| questions.charts))
            }),
            splits: (questions.explain.is_some() || questions.charts).then(Splits::default),
            log: CallLog::default(),
            groups: questions.by.clone().map(Groups::new),
            values: Spool::default(),
            questions,
        }
    }

    /// Call it with all functions whenever there may be new ones.
    pub(in crate::analysis) fn learn(&mut self, functions: &[FunctionTotals]) {
        let Questions { slowest_of, explain, histogram, charts, are_defaults, .. } =
            &self.questions;
        let interest = |function: &FunctionTotals| {
            let is = |wanted: &Option<String>| wanted.as_ref() == Some(&function.name);
            Interest {
                may_be_slowest: (slowest_of.is_none() || is(slowest_of))
                    && function.kind != FunctionKind::Event
                    && !(*are_defaults && function.expressions.is_empty()),
                is_explained: is(explain),
                splits_left: match (is(explain), *charts) {
                    (true, _) => u64::MAX,
                    (false, true) => MAX_CHARTED_SPLITS,
                    (false, false) => 0,
                },
                is_logged: *charts || is(histogram),
            }
        };
        self.interests.extend(functions[self.interests.len()..].iter().map(interest));
    }

    #[inline(always)]
    pub(in crate::analysis) fn take(&mut self, interval: &Interval) {
        match interval {
            Interval::Entry(entry) => {
                let interest = &mut self.interests[entry.function];
                if let Some(slowest) = self.slowest.as_mut().filter(|_| interest.may_be_slowest) {
                    slowest.enter(entry.stack);
                }
                if let Some(splits) = self.splits.as_mut().filter(|_| interest.splits_left > 0) {
                    interest.splits_left -= 1;
                    splits.enter(entry);
                }
            }
            Interval::Call(call) => {
                let interest = self.interests[call.entry.function];
                if let Some(slowest) = &mut self.slowest {
                    slowest.call(call, interest.may_be_slowest);
                }
                if let Some(splits) = &mut self.splits {
                    splits.call(call);
                }
                if interest.is_logged && call.is_complete() {
                    self.log.call(call);
                }
                if call.values.is_some() && call.is_complete() {
                    self.groups.iter_mut().for_each(|groups| groups.add(call));
                    if interest.is_explained {
                        shared_values::spool(&mut self.values, call);
                    }
                }
            }
            Interval::Wait(wait) => {
                self.slowest.iter_mut().for_each(|slowest| slowest.wait(wait));
                self.splits.iter_mut().for_each(|splits| splits.wait(wait));
            }
            Interval::Sample(sample) => {
                self.slowest.iter_mut().for_each(|slowest| slowest.sample(sample));
            }
            Interval::State(state) if self.questions.charts => self.log.state(state),
            Interval::State(_) | Interval::LongWait(_) | Interval::ShortWait(_) => {}
        }
    }

    pub(in crate::analysis) fn finish(self) -> SingleCalls {
        SingleCalls {
            first_thread: 0,
            slowest: self.slowest.map(Slowest::finish).unwrap_or_default(),
            splits: Arc::new(self.splits.map(Splits::finish).unwrap_or_default()),
            log: Arc::new(self.log.finish()),
            groups: self.groups.map(Groups::finish).unwrap_or_default(),
            values: Arc::new(self.values),
        }
    }
}
