//! Hands each interval of a pass to the parts that keep what the questions need.

use std::sync::Arc;

use super::{
    call_log::CallLog,
    groups::Groups,
    questions::{MAX_CHARTED_SPLITS, Questions},
    shared_values,
    single_calls::SingleCalls,
    slowest::{CHARTED_SLOWEST_CALLS, Slowest},
    splits::Splits,
};
use crate::{
    analysis::{CallInterval, Entry, Interval, totals::functions::FunctionTotals},
    event::FunctionKind,
    recording::Spool,
};

/// Which questions are about a function.
#[derive(Clone, Copy)]
struct Interest {
    may_be_slowest: bool,
    is_explained: bool,
    /// How many more of the function's calls to split.
    splits_left: u64,
    is_logged: bool,
}

impl Interest {
    fn new(questions: &Questions, function: &FunctionTotals) -> Self {
        let is_named_by = |wanted: &Option<String>| {
            wanted.as_ref().is_some_and(|name| function.kind.is_named(&function.name, name))
        };
        let is_explained = is_named_by(&questions.explain);
        let splits_left = if is_explained {
            u64::MAX
        } else if questions.charts {
            MAX_CHARTED_SPLITS
        } else {
            0
        };
        // The default questions are only about calls with values.
        let lacks_values = questions.are_defaults && function.expressions.is_empty();
        Self {
            may_be_slowest: (questions.slowest_of.is_none() || is_named_by(&questions.slowest_of))
                && function.kind != FunctionKind::Event
                && !lacks_values,
            is_explained,
            splits_left,
            is_logged: questions.charts || is_named_by(&questions.histogram),
        }
    }
}

/// Keeps what the questions need, while a pass runs.
pub(in crate::analysis) struct Gatherer {
    questions: Questions,
    /// Which questions are about each function, by its id.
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
                let own_count = if questions.charts { CHARTED_SLOWEST_CALLS } else { 0 };
                Slowest::new(count, own_count)
            }),
            splits: (questions.explain.is_some() || questions.charts).then(Splits::default),
            log: CallLog::default(),
            groups: questions.by.clone().map(Groups::new),
            values: Spool::default(),
            questions,
        }
    }

    /// Takes note of new functions. Call this with all functions whenever there may be new ones.
    pub(in crate::analysis) fn learn(&mut self, functions: &[FunctionTotals]) {
        for function in &functions[self.interests.len()..] {
            self.interests.push(Interest::new(&self.questions, function));
        }
    }

    #[inline(always)]
    pub(in crate::analysis) fn take(&mut self, interval: &Interval) {
        match interval {
            Interval::Entry(entry) => self.take_entry(entry),
            Interval::Call(call) => self.take_call(call),
            Interval::Wait(wait) => {
                if let Some(slowest) = &mut self.slowest {
                    slowest.wait(wait);
                }
                if let Some(splits) = &mut self.splits {
                    splits.wait(wait);
                }
            }
            Interval::Sample(sample) => {
                if let Some(slowest) = &mut self.slowest {
                    slowest.sample(sample);
                }
            }
            Interval::State(state) if self.questions.charts => self.log.state(state),
            Interval::Counted { function, turns } if self.interests[*function].is_logged => {
                self.log.counted(*function, turns);
            }
            Interval::State(_)
            | Interval::Counted { .. }
            | Interval::LongWait(_)
            | Interval::ShortWait(_)
            | Interval::UntimedTurns { .. } => {}
        }
    }

    #[inline(always)]
    fn take_entry(&mut self, entry: &Entry) {
        let interest = &mut self.interests[entry.function];
        if interest.may_be_slowest
            && let Some(slowest) = &mut self.slowest
        {
            slowest.enter(entry.stack);
        }
        if interest.splits_left > 0
            && let Some(splits) = &mut self.splits
        {
            interest.splits_left -= 1;
            splits.enter(entry);
        }
    }

    #[inline(always)]
    fn take_call(&mut self, call: &CallInterval) {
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
        // Between bursts only the slow requests have labels, so those would make each label look slow.
        if call.values.is_some() && call.is_complete() && !call.is_between_bursts() {
            if let Some(groups) = &mut self.groups {
                groups.add(call);
            }
            if interest.is_explained {
                shared_values::spool(&mut self.values, call);
            }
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
