//! The slowest calls, each with what happened inside it.
//!
//! A call shows that it is slow only when it ends, so every open call keeps its longest steps until
//! then. A stack has one list of steps. Each open call owns the part from its entry on, and leaves that
//! to its caller when it ends.

use std::{cmp::Reverse, collections::BTreeMap};

use super::per_stack::PerStack;
use crate::{
    analysis::{CallSpan, Entry, Profile, Rerun, SampleSpan, StackId, WaitSpan},
    event::Sample,
};

/// A call is never shorter than its callees, so the longest steps still form a tree.
const MAX_STEPS: usize = 40;

/// An open call sorts out its steps when it has this many.
const MAX_HELD_STEPS: usize = 8 * MAX_STEPS;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Call(CallSpan),
    Wait(WaitSpan),
}

impl SlowCall {
    /// The call itself, then its steps.
    pub(crate) fn with_steps(&self) -> Vec<Step> {
        [Step::Call(self.call.clone())].into_iter().chain(self.steps.iter().cloned()).collect()
    }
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

    /// With the profile's numbers, for a step of the pass whose threads begin at `first_thread`.
    fn renumbered(mut self, first_thread: usize, rerun: &Rerun) -> Option<Self> {
        let (Self::Call(CallSpan { entry, .. }) | Self::Wait(WaitSpan { inside: entry, .. })) =
            &mut self;
        entry.stack.thread += first_thread;
        *entry = rerun.renumber_entry(*entry)?;
        Some(self)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct SlowCall {
    pub(crate) call: CallSpan,
    /// The longest of its callees and waits, at every depth, in the order in which they began.
    pub(crate) steps: Vec<Step>,
    pub(crate) omitted_steps: u64,
    /// Those taken during it, at every depth.
    pub(crate) samples: BTreeMap<Sample, u64>,
}

struct OpenCall {
    /// Where its part of the stack's steps begins.
    first_step: usize,
    /// Also those that were not kept.
    steps: u64,
    /// It has enough steps of this length, so shorter ones do not matter.
    least_ns: u64,
}

#[derive(Default)]
struct OpenCalls {
    calls: Vec<OpenCall>,
    steps: Vec<Step>,
    /// By the number of open calls that they were in. Most calls have none.
    samples: BTreeMap<(usize, Sample), u64>,
}

impl OpenCalls {
    /// Those of a call that has ended become its caller's.
    #[inline(never)]
    fn leave_samples(&mut self) {
        let depth = self.calls.len();
        let first = (depth + 1, Sample { stack: 0, offset_bytes: 0 });
        for ((_, sample), count) in self.samples.split_off(&first).into_iter().filter(|_| depth > 0)
        {
            *self.samples.entry((depth, sample)).or_default() += count;
        }
    }
    /// Gives a step to the innermost call.
    #[inline(always)]
    fn add(&mut self, step: Step) {
        let Some(call) = self.calls.last_mut() else { return };
        call.steps += 1;
        if step.duration_ns() >= call.least_ns {
            self.steps.push(step);
        }
        if self.steps.len() - call.first_step >= MAX_HELD_STEPS {
            keep_longest(&mut self.steps, call.first_step);
            call.least_ns = self.steps.last().map_or(0, Step::duration_ns);
        }
    }
}

#[inline(never)]
fn keep_longest(steps: &mut Vec<Step>, first: usize) {
    steps[first..].sort_by_key(|step| (Reverse(step.duration_ns()), step.depth()));
    steps.truncate(first + MAX_STEPS);
}

/// Keeps the slowest calls, and of equally slow ones the earliest. An incomplete call counts with the
/// time that it lasted at least.
pub(super) struct Slowest {
    count: usize,
    /// The last number tells apart calls that are alike in all else.
    chosen: BTreeMap<(Reverse<u64>, Entry, u64), SlowCall>,
    offers: u64,
    /// Once there are enough, a call must be as slow as this.
    least_ns: u64,
    open: PerStack<OpenCalls>,
}

impl Slowest {
    pub(super) fn new(count: usize) -> Self {
        Self { count, chosen: BTreeMap::new(), offers: 0, least_ns: 0, open: PerStack::default() }
    }

    /// For a call that may be chosen.
    #[inline(always)]
    pub(super) fn enter(&mut self, stack: StackId) {
        let open = self.open.open(stack);
        open.calls.push(OpenCall { first_step: open.steps.len(), steps: 0, least_ns: 0 });
    }

    pub(super) fn sample(&mut self, span: &SampleSpan) {
        if let Some(open) = self.open.get(span.calls) {
            *open.samples.entry((open.calls.len(), span.sample)).or_default() += 1;
        }
    }

    pub(super) fn wait(&mut self, wait: &WaitSpan) {
        self.open.get(wait.inside.stack).into_iter().for_each(|open| open.add(Step::Wait(*wait)));
    }

    #[inline(always)]
    pub(super) fn call(&mut self, call: &CallSpan, may_be_chosen: bool) {
        if may_be_chosen && call.duration_ns >= self.least_ns && call.is_timed() {
            self.offer(call);
        }
        let Some(open) = self.open.get(call.entry.stack) else { return };
        if let Some(ended) = open.calls.pop_if(|_| may_be_chosen) {
            if !open.samples.is_empty() {
                open.leave_samples();
            }
            let Some(caller) = open.calls.last_mut() else {
                open.steps.clear();
                return self.open.close(call.entry.stack);
            };
            caller.steps += ended.steps;
            if call.end_ns - call.entry.start_ns < caller.least_ns {
                open.steps.truncate(ended.first_step);
            }
        }
        open.add(Step::Call(call.clone()));
    }

    /// For the innermost open call of its stack, or one that was never entered.
    #[inline(never)]
    fn offer(&mut self, call: &CallSpan) {
        self.offers += 1;
        let rank = (Reverse(call.duration_ns), call.entry, self.offers);
        if self.chosen.len() == self.count {
            match self.chosen.last_entry().filter(|last| *last.key() > rank) {
                Some(last) => drop(last.remove()),
                None => return,
            }
        }
        let mut slow = SlowCall {
            call: call.clone(),
            steps: Vec::new(),
            omitted_steps: 0,
            samples: BTreeMap::new(),
        };
        if let Some(OpenCalls { calls, steps, samples }) = self.open.get(call.entry.stack)
            && let Some(own) = calls.last()
        {
            keep_longest(steps, own.first_step);
            slow.steps = steps[own.first_step..].into();
            slow.omitted_steps = own.steps - slow.steps.len() as u64;
            let inside = samples.iter().filter(|((depth, _), _)| *depth == calls.len());
            slow.samples = inside.map(|((_, sample), count)| (*sample, *count)).collect();
        }
        self.chosen.insert(rank, slow);
        if self.chosen.len() == self.count {
            self.least_ns = self.chosen.values().next_back().map_or(0, |it| it.call.duration_ns);
        }
    }

    pub(super) fn finish(self) -> Vec<SlowCall> {
        self.chosen.into_values().collect()
    }
}

/// Slowest first. `None` if the profile was not asked for them.
pub(crate) fn slowest(profile: &Profile) -> Option<Vec<SlowCall>> {
    let (count, mut calls) = (profile.options().questions.slowest?, Vec::new());
    for part in &profile.single_calls {
        let renumbered = |step: &Step| step.clone().renumbered(part.first_thread, &profile.rerun);
        for slow in &part.slowest {
            let Some(Step::Call(call)) = renumbered(&Step::Call(slow.call.clone())) else {
                continue;
            };
            let mut steps: Vec<Step> = slow.steps.iter().filter_map(renumbered).collect();
            steps.sort_by_key(|step| (step.start_ns(), step.depth()));
            calls.push(SlowCall { call, steps, ..slow.clone() });
        }
    }
    calls.sort_by_key(|slow| (Reverse(slow.call.duration_ns), slow.call.entry));
    calls.truncate(count);
    Some(calls)
}
