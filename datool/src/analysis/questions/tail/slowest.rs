//! The slowest calls, each with what happened inside it.
//!
//! A call shows that it is slow only when it ends, so every open call keeps its longest steps until
//! then. A stack has one list of steps. Each open call owns the part from its entry on, and leaves that
//! to its caller when it ends.

use std::{cmp::Reverse, collections::BTreeMap};

use super::per_stack::PerStack;
use crate::{
    analysis::{CallInterval, Entry, Profile, Rerun, SampleInterval, StackId, WaitInterval},
    event::Sample,
};

/// A call is never shorter than its callees, so the longest steps still form a tree.
const MAX_STEPS: usize = 40;

/// An open call sorts out its steps when it has this many.
const MAX_HELD_STEPS: usize = 8 * MAX_STEPS;

/// Of a stack's open calls. With more, every other one goes.
const MAX_SAMPLE_TIMES: usize = 512;

/// For a page, so many functions, the first to be called, each keep so many calls of their own.
const MAX_RANKED_FUNCTIONS: usize = 2000;
pub(super) const CHARTED_SLOWEST_CALLS: usize = 5;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Call(CallInterval),
    Wait(WaitInterval),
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
        let (Self::Call(CallInterval { entry, .. })
        | Self::Wait(WaitInterval { inside: entry, .. })) = &mut self;
        entry.stack.thread += first_thread;
        *entry = rerun.renumber_entry(*entry)?;
        Some(self)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct SlowCall {
    pub(crate) call: CallInterval,
    /// The longest of its callees and waits, at every depth, in the order in which they began.
    pub(crate) steps: Vec<Step>,
    pub(crate) omitted_steps: u64,
    /// Those taken during it, at every depth.
    pub(crate) samples: BTreeMap<Sample, u64>,
    /// In order; of a long call only some, evenly spread.
    pub(crate) sample_times: Vec<(u64, Sample)>,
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
    /// Of all its samples so far, one in two to the power of `halvings` has its time kept.
    sample_times: Vec<(u64, Sample)>,
    sample_count: u64,
    halvings: u32,
}

impl OpenCalls {
    fn note_sample_time(&mut self, interval: &SampleInterval) {
        if self.sample_times.len() == MAX_SAMPLE_TIMES {
            let mut index = 0..;
            self.sample_times.retain(|_| index.next().is_some_and(|it| it % 2 == 0));
            self.halvings += 1;
        }
        if self.sample_count.trailing_zeros() >= self.halvings {
            self.sample_times.push((interval.time_ns, interval.sample));
        }
        self.sample_count += 1;
    }

    /// For the innermost call.
    fn describe(&mut self, slow: &mut SlowCall) {
        let Some(own) = self.calls.last() else { return };
        keep_longest(&mut self.steps, own.first_step);
        slow.steps = self.steps[own.first_step..].into();
        slow.omitted_steps = own.steps - slow.steps.len() as u64;
        let inside = self.samples.iter().filter(|((depth, _), _)| *depth == self.calls.len());
        slow.samples = inside.map(|((_, sample), count)| (*sample, *count)).collect();
        let first = self.sample_times.partition_point(|(ns, _)| *ns < slow.call.entry.start_ns);
        slow.sample_times = self.sample_times[first..].into();
    }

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

/// The last number tells apart calls that are alike in all else.
type Rank = (Reverse<u64>, Entry, u64);

/// Keeps the slowest calls, and of equally slow ones the earliest. An incomplete call counts with the
/// time that it lasted at least.
#[derive(Default)]
struct Ranking {
    chosen: BTreeMap<Rank, SlowCall>,
    /// Once there are enough, a call must be as slow as this.
    least_ns: u64,
}

impl Ranking {
    fn offer(&mut self, rank: Rank, count: usize, describe: impl FnOnce() -> SlowCall) {
        if self.chosen.len() == count {
            match self.chosen.last_entry().filter(|last| *last.key() > rank) {
                Some(last) => drop(last.remove()),
                None => return,
            }
        }
        self.chosen.insert(rank, describe());
        if self.chosen.len() == count {
            self.least_ns = self.chosen.values().next_back().map_or(0, |it| it.call.duration_ns);
        }
    }
}

pub(super) struct Slowest {
    count: usize,
    of_all: Ranking,
    /// How many calls each function keeps for itself, and for how many more there is room.
    own_count: usize,
    room: usize,
    by_function: Vec<Ranking>,
    offers: u64,
    open: PerStack<OpenCalls>,
}

impl Slowest {
    pub(super) fn new(count: usize, own_count: Option<usize>) -> Self {
        let (of_all, by_function, offers, open) = Default::default();
        let (own_count, room) = own_count.map_or((0, 0), |own| (own, MAX_RANKED_FUNCTIONS));
        Self { count, of_all, own_count, room, by_function, offers, open }
    }

    /// For a call that may be chosen.
    #[inline(always)]
    pub(super) fn enter(&mut self, stack: StackId) {
        let open = self.open.open(stack);
        open.calls.push(OpenCall { first_step: open.steps.len(), steps: 0, least_ns: 0 });
    }

    pub(super) fn sample(&mut self, interval: &SampleInterval) {
        if let Some(open) = self.open.get(interval.calls) {
            *open.samples.entry((open.calls.len(), interval.sample)).or_default() += 1;
            open.note_sample_time(interval);
        }
    }

    pub(super) fn wait(&mut self, wait: &WaitInterval) {
        self.open.get(wait.inside.stack).into_iter().for_each(|open| open.add(Step::Wait(*wait)));
    }

    #[inline(always)]
    pub(super) fn call(&mut self, call: &CallInterval, may_be_chosen: bool) {
        let own_least_ns = match self.by_function.get(call.entry.function) {
            Some(own) => own.least_ns,
            None if self.own_count > 0 => 0,
            None => u64::MAX,
        };
        let least_ns = self.of_all.least_ns.min(own_least_ns);
        if may_be_chosen && call.duration_ns >= least_ns && call.is_timed() {
            self.offer(call);
        }
        let Some(open) = self.open.get(call.entry.stack) else { return };
        if let Some(ended) = open.calls.pop_if(|_| may_be_chosen) {
            if !open.samples.is_empty() {
                open.leave_samples();
            }
            let Some(caller) = open.calls.last_mut() else {
                open.steps.clear();
                open.sample_times.clear();
                (open.sample_count, open.halvings) = (0, 0);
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
    fn offer(&mut self, call: &CallInterval) {
        self.offers += 1;
        let rank = (Reverse(call.duration_ns), call.entry, self.offers);
        let mut describe = || {
            let (steps, omitted_steps, samples, sample_times) = Default::default();
            let mut slow =
                SlowCall { call: call.clone(), steps, omitted_steps, samples, sample_times };
            self.open.get(call.entry.stack).into_iter().for_each(|open| open.describe(&mut slow));
            slow
        };
        self.of_all.offer(rank, self.count, &mut describe);
        if self.own_count > 0 {
            let function = call.entry.function;
            self.by_function
                .resize_with(self.by_function.len().max(function + 1), Ranking::default);
            let own = &mut self.by_function[function];
            if own.chosen.is_empty() && self.room == 0 {
                own.least_ns = u64::MAX;
                return;
            }
            self.room -= usize::from(own.chosen.is_empty());
            own.offer(rank, self.own_count, describe);
        }
    }

    pub(super) fn finish(mut self) -> Vec<SlowCall> {
        self.of_all.chosen.extend(self.by_function.into_iter().flat_map(|own| own.chosen));
        self.of_all.chosen.into_values().collect()
    }
}

/// Slowest first; for a page, those of all functions and then each one's own. `None` if the profile was not
/// asked for them.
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
    // Each shard has brought as many.
    let own_count = if profile.options().questions.charts { CHARTED_SLOWEST_CALLS } else { 0 };
    let (mut ranks, mut seen) = (0.., vec![0; profile.functions.len()]);
    calls.retain(|slow| {
        seen[slow.call.entry.function] += 1;
        ranks.next() < Some(count) || seen[slow.call.entry.function] <= own_count
    });
    Some(calls)
}
