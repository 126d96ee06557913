//! Goes through a profile's single calls and waits, for the views that need more than its sums.
//!
//! The `intervals` come from analysing the stream again. They are handed on one by one, so that no
//! view needs memory for all of them.

mod intervals;
mod request;

use std::io;

pub(crate) use intervals::*;
pub(crate) use request::*;

use crate::{
    analysis::{Analyzer, Options, Profile, totals::aggregator::FirstPassResults},
    event::{Event, Note, Sink},
};

/// What it takes to repeat an analysis, and to name things as its profile does.
#[derive(Debug, Default)]
pub(crate) struct Rerun {
    pub(in crate::analysis) options: Options,
    pub(in crate::analysis) first_pass: FirstPassResults,
    /// For each of the pairing's function ids, the index into the profile's functions.
    pub(in crate::analysis) function_indexes: Vec<usize>,
    /// For each of the pairing's thread numbers, the index into the profile's threads.
    pub(in crate::analysis) thread_indexes: Vec<usize>,
}

type Replay<'a> = dyn FnMut(&mut dyn Sink) -> io::Result<()> + 'a;

/// A profile, and a way to go through its calls and waits.
pub(crate) struct Timeline<'a> {
    pub(crate) profile: &'a Profile,
    replay: Box<Replay<'a>>,
}

impl<'a> Timeline<'a> {
    /// `replay` feeds a sink the stream that the profile was made from.
    pub(crate) fn new(
        profile: &'a Profile,
        replay: impl FnMut(&mut dyn Sink) -> io::Result<()> + 'a,
    ) -> Self {
        Self { profile, replay: Box::new(replay) }
    }

    /// Makes one pass over the stream, and visits each interval with the profile's numbers in it.
    pub(crate) fn each(&mut self, mut visit: impl FnMut(&Interval)) -> io::Result<()> {
        let rerun = &self.profile.rerun;
        let analyzer = Analyzer::for_intervals(rerun.options.clone(), rerun.first_pass.clone());
        let mut pass = IntervalPass { analyzer, rerun, visit: &mut visit };
        (self.replay)(&mut pass)?;
        pass.analyzer.finish_threads();
        pass.hand_on();
        Ok(())
    }
}

impl Rerun {
    /// Gives an entry of the pairing the profile's numbers for its thread and its function.
    pub(in crate::analysis) fn renumber_entry(&self, entry: Entry) -> Option<Entry> {
        let stack =
            StackId { thread: *self.thread_indexes.get(entry.stack.thread)?, ..entry.stack };
        Some(Entry { stack, function: *self.function_indexes.get(entry.function)?, ..entry })
    }

    fn renumber(&self, mut interval: Interval) -> Option<Interval> {
        match &mut interval {
            Interval::Entry(entry)
            | Interval::Call(CallInterval { entry, .. })
            | Interval::Wait(WaitInterval { inside: entry, .. }) => {
                *entry = self.renumber_entry(*entry)?
            }
            Interval::UntimedTurns { function, .. } | Interval::Counted { function, .. } => {
                *function = *self.function_indexes.get(*function)?
            }
            Interval::State(StateInterval { thread, .. }) => {
                *thread = *self.thread_indexes.get(*thread)?;
            }
            Interval::Sample(SampleInterval { calls, thread, .. })
            | Interval::LongWait(WaitWithStack { calls, thread, .. })
            | Interval::ShortWait(WaitWithStack { calls, thread, .. }) => {
                calls.thread = *self.thread_indexes.get(calls.thread)?;
                *thread = *self.thread_indexes.get(*thread)?;
            }
        }
        Some(interval)
    }
}

/// A pass over the stream that adds nothing up, and only hands on the intervals.
struct IntervalPass<'a> {
    analyzer: Analyzer,
    rerun: &'a Rerun,
    visit: &'a mut dyn FnMut(&Interval),
}

impl IntervalPass<'_> {
    fn hand_on(&mut self) {
        self.analyzer.take_intervals(|interval| {
            if let Some(renumbered) = self.rerun.renumber(interval.clone()) {
                (self.visit)(&renumbered);
            }
        });
    }
}

impl Sink for IntervalPass<'_> {
    fn note(&mut self, note: &Note) {
        self.analyzer.note(note);
    }

    fn events(&mut self, events: &[Event]) {
        self.analyzer.events(events);
        self.hand_on();
    }
}
