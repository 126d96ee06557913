//! Picks the functions that may serve requests, from the survey alone.
//!
//! A request is served by the outermost function that is entered and left again and again, and that does
//! not wait for work. Stacks cannot show the first, so the search probes a candidate. One that is never
//! entered is a loop, and the functions that it calls take its stack.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher},
};

use super::survey::{StackSum, Survey, Threads};
use crate::{
    analysis::{
        FrameRole, Sampling, Wait,
        questions::why::{CallRecords, Tally},
        runtimes,
    },
    event::{ObjectKind, Sample, Symbol},
};

/// A candidate has one part in this many of its threads' working time.
const LEAST_PART: u64 = 20;
/// A library's function is looked into only if it has one part in this many.
const LEAST_LIBRARY_PART: u64 = 4;
/// A function takes its work from a queue if this part of its calls waits on that.
const LEAST_QUEUEING_PART: f64 = 0.3;
/// A busy loop polls for events without ever sleeping in these.
const EVENT_WAITS: [&str; 5] = ["epoll_wait", "epoll_pwait", "epoll_pwait2", "select", "pselect"];

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub(super) symbol: Symbol,
    /// The names of the functions around it.
    callers: Vec<String>,
    pub(super) busy_ns: u64,
    /// Its threads have also been seen beside it, so it does return.
    pub(super) is_known_to_return: bool,
    /// It has been seen to read or write. If such a function is called again and again with no wait in
    /// between, the server has a backlog of requests, and not one request with a tight loop.
    pub(super) does_io: bool,
    /// Its threads' idle wait, if that is inside it: the kind of wait, and its stack.
    idle_wait: Option<(ObjectKind, u32)>,
}

impl Candidate {
    pub(super) fn name(&self) -> &str {
        self.symbol.site_name()
    }

    pub(super) fn is_inside(&self, name: &str) -> bool {
        self.callers.iter().any(|caller| caller == name)
    }

    /// Whether its calls show that it takes its work from a queue or a socket.
    pub(super) fn waits_for_work(&self, records: &CallRecords) -> bool {
        let Some((kind, stack)) = self.idle_wait else { return false };
        let all = records.class(..);
        let (mut waiting, mut waiting_first) = (0.0, 0.0);
        for kept in all.records {
            let (record, calls) = (kept.record, kept.calls);
            let Some(wait) = record.stacks.iter().find(|weighted| weighted.stack.stack == stack)
            else {
                continue;
            };
            let before_ns = wait.start_ns.saturating_sub(record.start_ns);
            let rest_ns = record.times.calls.ns.saturating_sub(wait.waited_ns);
            waiting += calls;
            if before_ns < rest_ns / 3 {
                waiting_first += calls;
            }
        }
        match kind {
            ObjectKind::Futex => {
                waiting >= LEAST_QUEUEING_PART * all.times.calls.count.max(1) as f64
            }
            ObjectKind::Stream => waiting_first > waiting / 2.0,
            _ => false,
        }
    }
}

/// One of the survey's stacks, with what its frames mean.
struct SurveyedStack<'a> {
    /// The real user frames, outermost first.
    path: Vec<&'a Symbol>,
    sum: &'a StackSum,
    threads: Threads,
    /// The kind of its wait, if that can bring work.
    brings_work: Option<ObjectKind>,
    /// Whether its innermost frame writes or sends.
    sends: bool,
    /// How many of its frames are the program's own.
    own_depth: usize,
}

impl<'a> SurveyedStack<'a> {
    /// `None` for a stack without any of the program's own frames.
    fn new(sum: &'a StackSum, sampling: &'a Sampling) -> Option<Self> {
        let stack = Sample { stack: sum.stack, offset_bytes: 0 };
        let mut path = Vec::from_iter(sampling.stack(stack).filter(|symbol| !symbol.is_kernel));
        let is_polling = path.iter().take(2).any(|symbol| EVENT_WAITS.contains(&&*symbol.name));
        path.reverse();
        let first = path.iter().find(|symbol| symbol.is_own())?;
        let kind = match sum.wait {
            None => is_polling.then_some(ObjectKind::Events),
            Some(Wait::Parked) => Some(runtimes::park_kind(stack, sampling)),
            Some(Wait::Sleep) => sum.object,
            Some(_) => None,
        };
        // Any thread runs any of a runtime's tasks, so those that began in one function count as one thread.
        let threads = if runtimes::first_function_of_task(stack, sampling).is_some() {
            1 << (BuildHasherDefault::<DefaultHasher>::default().hash_one(&first.name) % 64)
        } else {
            sum.threads
        };
        Some(Self {
            sum,
            threads,
            brings_work: kind.filter(|kind| runtimes::may_bring_work(*kind, stack, sampling)),
            sends: path.last().is_some_and(|leaf| leaf.has_role(FrameRole::Send)),
            own_depth: path.iter().filter(|symbol| symbol.is_own()).count(),
            path,
        })
    }

    fn name(&self, depth: usize) -> Option<&'a str> {
        self.path.get(depth).map(|symbol| &*symbol.name)
    }

    fn names(&self) -> impl Iterator<Item = &'a str> {
        self.path.iter().map(|symbol| &*symbol.name)
    }

    fn does_io(&self) -> bool {
        self.sends || self.path.last().is_some_and(|leaf| leaf.has_role(FrameRole::Receive))
    }

    fn has_path_of(&self, other: &Self, frames: usize) -> bool {
        (0..frames).all(|depth| self.name(depth) == other.name(depth))
    }

    /// Whether this is the thread's idle wait, or a wait for the right to take the next request.
    fn is_idling(&self, idle_wait: &Self) -> bool {
        let queues_for_it =
            self.sum.object == Some(ObjectKind::Futex) && self.own_depth <= idle_wait.own_depth;
        self.sum.wait.is_some()
            && (self.has_path_of(idle_wait, idle_wait.path.len() + 1) || queues_for_it)
    }
}

/// All but the waits for work.
#[derive(Default)]
struct Work {
    tally: Tally,
    samples: u64,
}

impl Work {
    fn of<'a, 'b: 'a>(
        stacks: impl Iterator<Item = &'a SurveyedStack<'b>>,
        idle_wait: Option<&SurveyedStack<'b>>,
    ) -> Self {
        let mut work = Self::default();
        for stack in stacks {
            if stack.sum.wait.is_none() {
                work.samples += stack.sum.tally.count;
            }
            if !idle_wait.is_some_and(|idle_wait| stack.is_idling(idle_wait)) {
                work.tally.add(stack.sum.tally);
            }
        }
        work
    }
}

/// What the survey says of one function, on one path.
struct Activity<'a, 'b> {
    threads: Threads,
    inside: Work,
    /// All that those threads do.
    of_threads: Work,
    /// Their idle wait, if that is inside the function.
    idle_wait: Option<&'b SurveyedStack<'a>>,
    /// Whether that makes the function the way to the next request, or a loop over them all.
    only_waits: bool,
}

/// All of the survey's stacks, in the order of their paths.
pub(super) struct SurveyedStacks<'a>(Vec<SurveyedStack<'a>>);

impl<'a> SurveyedStacks<'a> {
    pub(super) fn of(survey: &'a Survey, sampling: &'a Sampling) -> Self {
        let mut all =
            Vec::from_iter(survey.stacks().filter_map(|sum| SurveyedStack::new(sum, sampling)));
        // A stack that is cut short begins with some inner function.
        let is_whole = |stack: &SurveyedStack<'_>| {
            sampling.is_whole(Sample { stack: stack.sum.stack, offset_bytes: 0 }) != Some(false)
        };
        if 2 * all.iter().filter(|stack| is_whole(stack)).count() >= all.len() {
            all.retain(is_whole);
        }
        all.sort_by(|a, b| a.names().cmp(b.names()));
        Self(all)
    }

    /// Likely handlers, busiest first. The functions in `to_look_into` are none, and their callees may be.
    pub(super) fn candidates(&self, to_look_into: &BTreeSet<String>) -> Vec<Candidate> {
        let mut found = Walk { stacks: self, to_look_into }.below(&self.0, 0);
        found.sort_by_key(|candidate| Reverse(candidate.busy_ns));
        let mut names = BTreeSet::new();
        found.retain(|candidate| names.insert(candidate.name().to_owned()));
        found
    }

    /// Whether an earlier candidate spends most of its time waiting for work. A busy server can go on for a
    /// while before any such wait gets a stack.
    pub(super) fn show_it_idle(&self, candidate: &Candidate) -> bool {
        let depth = candidate.callers.len();
        let is_in_it = |stack: &SurveyedStack<'_>| {
            let own = candidate.callers.iter().map(String::as_str).chain([candidate.name()]);
            stack.path.iter().take(depth + 1).map(|symbol| symbol.site_name()).eq(own)
        };
        let mut branches = self.0.chunk_by(|a, b| a.has_path_of(b, depth + 1));
        let Some(branch) = branches.find(|branch| is_in_it(&branch[0])) else { return false };
        let Activity { only_waits, idle_wait, inside, .. } = self.activity(branch, depth);
        only_waits && idle_wait.is_some_and(|idle_wait| idle_wait.sum.tally.ns > inside.tally.ns)
    }

    /// `branch` has the stacks inside the function at `depth`.
    fn activity(&self, branch: &[SurveyedStack<'a>], depth: usize) -> Activity<'a, '_> {
        let threads = branch.iter().fold(0, |threads, stack| threads | stack.threads);
        let stacks_of_threads = || self.0.iter().filter(|stack| stack.threads & threads != 0);
        let idle_wait = stacks_of_threads()
            .filter(|stack| stack.brings_work.is_some())
            .min_by_key(|stack| (stack.own_depth, Reverse(stack.sum.tally.count)));
        let inside = Work::of(branch.iter(), idle_wait);
        let of_threads = Work::of(stacks_of_threads(), idle_wait);
        let idle_wait = idle_wait.filter(|idle_wait| idle_wait.has_path_of(&branch[0], depth + 1));
        let only_waits = idle_wait.is_some_and(|idle_wait| {
            let is_on_socket = idle_wait.brings_work == Some(ObjectKind::Stream);
            let asks = is_on_socket && branch.iter().any(|stack| stack.sends);
            // The first function of a connection's thread lasts for all its requests.
            let is_connection =
                is_on_socket && !idle_wait.path[..depth].iter().any(|outer| outer.is_own());
            is_connection
                || idle_wait.brings_work == Some(ObjectKind::Events)
                || (inside.samples < of_threads.samples / 4 && !asks)
        });
        Activity { threads, inside, of_threads, idle_wait, only_waits }
    }
}

/// Goes down the tree of the stacks, to the outermost functions that can be candidates.
struct Walk<'a, 'b> {
    stacks: &'b SurveyedStacks<'a>,
    to_look_into: &'b BTreeSet<String>,
}

impl<'a> Walk<'a, '_> {
    /// For stacks that have their first `depth` frames in common.
    fn below(&self, outer: &[SurveyedStack<'a>], depth: usize) -> Vec<Candidate> {
        let branches = outer.chunk_by(|a, b| a.name(depth) == b.name(depth));
        let inner = branches.filter(|branch| branch[0].path.len() > depth);
        inner.flat_map(|branch| self.at(branch, outer, depth)).collect()
    }

    fn at(
        &self,
        branch: &[SurveyedStack<'a>],
        outer: &[SurveyedStack<'a>],
        depth: usize,
    ) -> Vec<Candidate> {
        let path = &branch[0].path;
        let symbol = path[depth];
        let Activity { threads, inside, of_threads, idle_wait, only_waits } =
            self.stacks.activity(branch, depth);
        let least_part = if symbol.is_own() { LEAST_PART } else { LEAST_LIBRARY_PART };
        if inside.tally.count < 2 || inside.tally.ns < of_threads.tally.ns / least_part {
            return Vec::new();
        }
        let can_be_probed = symbol.module.starts_with('/')
            && (symbol.linker_name.is_some() || symbol.bare_offset().is_some());
        let is_outer = !symbol.is_own() || symbol.has_role(FrameRole::Main);
        if is_outer
            || only_waits
            || !can_be_probed
            || self.to_look_into.contains(symbol.site_name())
        {
            return self.below(branch, depth + 1);
        }
        if symbol.bare_offset().is_some() {
            // A name says more to the reader, if little of the work lies outside it.
            let mut named = self.below(branch, depth + 1);
            named.retain(|inner| inner.symbol.bare_offset().is_none());
            let named_ns =
                named.iter().fold(0_u64, |sum_ns, inner| sum_ns.saturating_add(inner.busy_ns));
            if !named.is_empty() && named_ns >= inside.tally.ns / 2 {
                return named;
            }
        }
        let is_beside_it = |stack: &SurveyedStack<'_>| {
            stack.threads & threads != 0 && stack.name(depth) != Some(&symbol.name)
        };
        vec![Candidate {
            symbol: symbol.clone(),
            callers: path[..depth].iter().map(|caller| caller.site_name().into()).collect(),
            busy_ns: inside.tally.ns,
            is_known_to_return: depth > 0
                && path[depth - 1].is_own()
                && outer.iter().any(is_beside_it),
            does_io: branch.iter().any(SurveyedStack::does_io),
            idle_wait: idle_wait
                .filter(|wait| !is_reply(wait, branch, depth))
                .and_then(|wait| Some((wait.brings_work?, wait.sum.stack))),
        }]
    }
}

/// Whether a wait on a socket, inside the function at `depth`, is for an answer and not for work: it lies
/// deep inside, or in a callee that also sends.
fn is_reply(wait: &SurveyedStack<'_>, branch: &[SurveyedStack<'_>], depth: usize) -> bool {
    let own_below = wait.path.iter().skip(depth + 1).filter(|symbol| symbol.is_own()).count();
    wait.brings_work == Some(ObjectKind::Stream)
        && (own_below > 2
            || branch.iter().any(|stack| stack.sends && stack.has_path_of(wait, depth + 2)))
}
