//! Picks the slowest calls, each with its *steps*: the callees and waits inside it.
//!
//! A call shows that it is slow only when it ends, so every open call keeps its longest steps until
//! then. A stack has one list of steps. Each open call owns the part from its entry on, and leaves
//! that to its caller when it ends.
//!
//! Memory is bounded, so a call's shorter steps are only counted, and of a long call's samples only
//! some keep their times.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::analysis::questions::per_stack::PerStack;
use crate::{
    analysis::{CallInterval, Entry, Profile, Rerun, SampleInterval, StackId, WaitInterval},
    event::Sample,
};

/// The most steps that a slow call shows. A call is never shorter than its callees, so the longest
/// steps still form a tree.
const MAX_STEPS: usize = 40;

/// When an open call holds this many steps, it drops all but the longest.
const MAX_HELD_STEPS: usize = 8 * MAX_STEPS;

/// The most sample times that a stack's open calls keep. With more, every other one is dropped.
const MAX_SAMPLE_TIMES: usize = 512;

/// On the HTML page, this many functions show slowest calls of their own: the first to be called.
const MAX_RANKED_FUNCTIONS: usize = 2000;

/// How many of its own slowest calls a function shows on the HTML page.
pub(super) const CHARTED_SLOWEST_CALLS: usize = 5;

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Call(CallInterval),
    Wait(WaitInterval),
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

    /// Gives the step the profile's numbers. It comes from the pass whose threads begin at
    /// `first_thread`.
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
    /// The longest of the callees and waits, at every depth, in the order in which they began.
    pub(crate) steps: Vec<Step>,
    pub(crate) omitted_steps: u64,
    /// The samples that were taken during the call, at every depth.
    pub(crate) samples: BTreeMap<Sample, u64>,
    /// When samples were taken, in order. A long call has only some of them, evenly spread.
    pub(crate) sample_times: Vec<(u64, Sample)>,
}

impl SlowCall {
    /// A call of which nothing inside is known yet.
    fn new(call: CallInterval) -> Self {
        Self {
            call,
            steps: Vec::new(),
            omitted_steps: 0,
            samples: BTreeMap::new(),
            sample_times: Vec::new(),
        }
    }

    /// The call itself, then its steps.
    pub(crate) fn with_steps(&self) -> Vec<Step> {
        [Step::Call(self.call.clone())].into_iter().chain(self.steps.iter().cloned()).collect()
    }
}

struct OpenCall {
    /// Where the call's part of the stack's steps begins.
    first_step: usize,
    /// The number of the call's steps, including those that were not kept.
    steps: u64,
    /// The call has enough steps of at least this length, so shorter ones do not matter.
    least_ns: u64,
}

/// The open calls of one stack that may become slowest calls, and what has happened in them.
#[derive(Default)]
struct OpenCalls {
    calls: Vec<OpenCall>,
    steps: Vec<Step>,
    /// The samples, by the number of open calls that they were in. Most calls have none.
    samples: BTreeMap<(usize, Sample), u64>,
    /// The times of one in `2^halvings` of the stack's samples so far.
    sample_times: Vec<(u64, Sample)>,
    sample_count: u64,
    halvings: u32,
}

impl OpenCalls {
    fn note_sample_time(&mut self, interval: &SampleInterval) {
        if self.sample_times.len() == MAX_SAMPLE_TIMES {
            let mut is_kept = false;
            self.sample_times.retain(|_| {
                is_kept = !is_kept;
                is_kept
            });
            self.halvings += 1;
        }
        if self.sample_count.trailing_zeros() >= self.halvings {
            self.sample_times.push((interval.time_ns, interval.sample));
        }
        self.sample_count += 1;
    }

    /// Fills `slow` with the steps and samples of the innermost open call.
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

    /// Gives the samples of the call that has just ended to its caller, or drops them if it has
    /// none.
    #[inline(never)]
    fn leave_samples(&mut self) {
        let depth = self.calls.len();
        let first = (depth + 1, Sample { stack: 0, offset_bytes: 0 });
        let of_ended_call = self.samples.split_off(&first);
        if depth == 0 {
            return;
        }
        for ((_, sample), count) in of_ended_call {
            *self.samples.entry((depth, sample)).or_default() += count;
        }
    }

    /// Forgets the outermost call once it has ended, so that another stack can use the lists.
    #[inline(always)]
    fn clear(&mut self) {
        self.steps.clear();
        self.sample_times.clear();
        self.sample_count = 0;
        self.halvings = 0;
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

/// Sorts the steps from index `first` on, longest first, and keeps [`MAX_STEPS`] of them.
#[inline(never)]
fn keep_longest(steps: &mut Vec<Step>, first: usize) {
    steps[first..].sort_by_key(|step| (Reverse(step.duration_ns()), step.depth()));
    steps.truncate(first + MAX_STEPS);
}

/// Orders calls: the slowest first, and then the earliest. The last number tells apart calls that
/// are alike in all else.
type Rank = (Reverse<u64>, Entry, u64);

/// Keeps the slowest calls, and of equally slow ones the earliest. An incomplete call counts with the
/// time that it lasted at least.
#[derive(Default)]
struct Ranking {
    chosen: BTreeMap<Rank, SlowCall>,
    /// Once enough calls are chosen, a further one must be at least this slow.
    least_ns: u64,
}

impl Ranking {
    /// Chooses a call if it is among the `count` slowest so far. Only then is `describe` called.
    fn offer(&mut self, rank: Rank, count: usize, describe: impl FnOnce() -> SlowCall) {
        if self.chosen.len() == count {
            let Some(fastest) = self.chosen.last_entry() else { return };
            if *fastest.key() <= rank {
                return;
            }
            fastest.remove();
        }
        self.chosen.insert(rank, describe());
        if self.chosen.len() == count {
            let fastest = self.chosen.values().next_back();
            self.least_ns = fastest.map_or(0, |slow| slow.call.duration_ns);
        }
    }
}

/// Picks the slowest calls of all functions together and, for the HTML page, of each function.
pub(super) struct Slowest {
    /// How many calls `of_all` keeps.
    count: usize,
    of_all: Ranking,
    /// How many calls each function keeps for itself. Zero turns `by_function` off.
    own_count: usize,
    /// How many more functions may begin to keep calls of their own.
    room: usize,
    by_function: Vec<Ranking>,
    /// The number of calls that have been offered, which ends each [`Rank`].
    offers: u64,
    open: PerStack<OpenCalls>,
}

impl Slowest {
    pub(super) fn new(count: usize, own_count: usize) -> Self {
        Self {
            count,
            of_all: Ranking::default(),
            own_count,
            room: MAX_RANKED_FUNCTIONS,
            by_function: Vec::new(),
            offers: 0,
            open: PerStack::default(),
        }
    }

    /// Opens a call that may be chosen.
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
        if let Some(open) = self.open.get(wait.inside.stack) {
            open.add(Step::Wait(*wait));
        }
    }

    /// Takes any call that has ended. It is offered if it may be chosen, and becomes a step of the
    /// innermost call that is still open.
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
        if may_be_chosen && let Some(ended) = open.calls.pop() {
            if !open.samples.is_empty() {
                open.leave_samples();
            }
            let Some(caller) = open.calls.last_mut() else {
                open.clear();
                self.open.close(call.entry.stack);
                return;
            };
            caller.steps += ended.steps;
            // If the call is too short to be one of its caller's steps, so is all inside it.
            if call.end_ns - call.entry.start_ns < caller.least_ns {
                open.steps.truncate(ended.first_step);
            }
        }
        open.add(Step::Call(call.clone()));
    }

    /// Offers a call to the rankings. It must be the innermost open call of its stack, or one that
    /// was never entered.
    #[inline(never)]
    fn offer(&mut self, call: &CallInterval) {
        self.offers += 1;
        let rank = (Reverse(call.duration_ns), call.entry, self.offers);
        let mut describe = || {
            let mut slow = SlowCall::new(call.clone());
            if let Some(open) = self.open.get(call.entry.stack) {
                open.describe(&mut slow);
            }
            slow
        };
        self.of_all.offer(rank, self.count, &mut describe);
        if self.own_count > 0 {
            let function = call.entry.function;
            if function >= self.by_function.len() {
                self.by_function.resize_with(function + 1, Ranking::default);
            }
            let own = &mut self.by_function[function];
            if own.chosen.is_empty() {
                if self.room == 0 {
                    // No further call of this function needs to be offered for its own sake.
                    own.least_ns = u64::MAX;
                    return;
                }
                self.room -= 1;
            }
            own.offer(rank, self.own_count, describe);
        }
    }

    pub(super) fn finish(mut self) -> Vec<SlowCall> {
        self.of_all.chosen.extend(self.by_function.into_iter().flat_map(|own| own.chosen));
        self.of_all.chosen.into_values().collect()
    }
}

/// The slowest calls, slowest first; `None` if the profile was not asked for them. For the HTML
/// page, the slowest of all functions together are followed by each function's own.
pub(crate) fn slowest(profile: &Profile) -> Option<Vec<SlowCall>> {
    let questions = &profile.options().questions;
    let count = questions.slowest?;
    let mut calls = Vec::new();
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
    // Each shard has brought as many calls as are wanted in all.
    let own_count = if questions.charts { CHARTED_SLOWEST_CALLS } else { 0 };
    let mut rank = 0;
    let mut own_ranks = vec![0; profile.functions.len()];
    calls.retain(|slow| {
        let own_rank = &mut own_ranks[slow.call.entry.function];
        rank += 1;
        *own_rank += 1;
        rank <= count || *own_rank <= own_count
    });
    Some(calls)
}
