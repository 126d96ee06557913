//! The slowest calls, each with what happened inside it.

use std::{cmp::Reverse, collections::BTreeMap, io};

use rustc_hash::FxHashMap;

use crate::analysis::{CallSpan, Entry, Span, StackId, Timeline, WaitSpan};

/// A call is never shorter than its callees, so the longest steps still form a tree.
const MAX_STEPS: usize = 40;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Call(CallSpan),
    Wait(WaitSpan),
}

impl Step {
    pub(crate) fn start_ns(&self) -> u64 {
        match self {
            Self::Call(call) => call.entry.start_ns,
            Self::Wait(wait) => wait.start_ns,
        }
    }

    pub(crate) fn duration_ns(&self) -> u64 {
        match self {
            Self::Call(call) => call.duration_ns,
            Self::Wait(wait) => wait.duration_ns,
        }
    }

    pub(crate) fn depth(&self) -> usize {
        match self {
            Self::Call(call) => call.entry.depth,
            Self::Wait(wait) => wait.inside.depth + 1,
        }
    }
}

#[derive(Debug)]
pub(crate) struct SlowCall {
    pub(crate) call: CallSpan,
    /// The longest of its callees and waits, at every depth, in the order in which they began.
    pub(crate) steps: Vec<Step>,
    pub(crate) omitted_steps: u64,
}

/// Keeps the slowest of the calls that it is offered. An incomplete one counts with the time that it
/// lasted at least.
pub(crate) struct Slowest {
    count: usize,
    /// By duration, and then by the order in which they were kept.
    chosen: BTreeMap<(u64, u64), CallSpan>,
    kept: u64,
    /// Once there are enough, a call must be slower than this.
    least_ns: Option<u64>,
}

impl Slowest {
    pub(crate) fn new(count: usize) -> Self {
        Self { count, chosen: BTreeMap::new(), kept: 0, least_ns: None }
    }

    pub(crate) fn offer(&mut self, call: &CallSpan) {
        if Some(call.duration_ns) <= self.least_ns || !call.is_timed() {
            return;
        }
        self.kept += 1;
        self.chosen.insert((call.duration_ns, self.kept), *call);
        if self.chosen.len() > self.count {
            self.chosen.pop_first();
        }
        if self.chosen.len() == self.count {
            self.least_ns = self.chosen.first_key_value().map(|((ns, _), _)| *ns);
        }
    }

    /// Slowest first. It takes another pass.
    pub(crate) fn with_steps(self, timeline: &mut Timeline<'_>) -> io::Result<Vec<SlowCall>> {
        let slow = |call| SlowCall { call, steps: Vec::new(), omitted_steps: 0 };
        let mut calls: Vec<SlowCall> = self.chosen.into_values().map(slow).collect();
        calls.sort_by_key(|slow| (Reverse(slow.call.duration_ns), slow.call.entry));
        add_steps(timeline, &mut calls)?;
        Ok(calls)
    }
}

/// The calls of the wanted functions, slowest first. It takes two passes.
pub(crate) fn slowest(
    timeline: &mut Timeline<'_>,
    count: usize,
    is_wanted: impl Fn(usize) -> bool,
) -> io::Result<Vec<SlowCall>> {
    let mut slowest = Slowest::new(count);
    timeline.each(|span| match span {
        Span::Call(call) if is_wanted(call.entry.function) => slowest.offer(call),
        _ => {}
    })?;
    slowest.with_steps(timeline)
}

fn add_steps(timeline: &mut Timeline<'_>, calls: &mut [SlowCall]) -> io::Result<()> {
    let by_entry: FxHashMap<Entry, usize> =
        calls.iter().enumerate().map(|(index, slow)| (slow.call.entry, index)).collect();
    let mut open: FxHashMap<StackId, Vec<usize>> = FxHashMap::default();
    timeline.each(|span| {
        let (stack, step) = match *span {
            Span::Entry(entry) => {
                if let Some(index) = by_entry.get(&entry) {
                    open.entry(entry.stack).or_default().push(*index);
                }
                return;
            }
            Span::Call(call) => (call.entry.stack, Step::Call(call)),
            Span::Wait(wait) => (wait.inside.stack, Step::Wait(wait)),
            Span::State(_) => return,
        };
        let Some(around) = open.get_mut(&stack) else { return };
        around.pop_if(
            |index| matches!(step, Step::Call(call) if call.entry == calls[*index].call.entry),
        );
        for index in around {
            let slow = &mut calls[*index];
            slow.steps.push(step);
            if slow.steps.len() >= 8 * MAX_STEPS {
                slow.keep_longest();
            }
        }
    })?;
    for slow in calls {
        slow.keep_longest();
        slow.steps.sort_by_key(|step| (step.start_ns(), step.depth()));
    }
    Ok(())
}

impl SlowCall {
    fn keep_longest(&mut self) {
        self.steps.sort_by_key(|step| (Reverse(step.duration_ns()), step.depth()));
        self.omitted_steps += self.steps.len().saturating_sub(MAX_STEPS) as u64;
        self.steps.truncate(MAX_STEPS);
    }
}
