//! Gathers what the search needs from a pass's spans, in bounded memory.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::{
    calls::{Call, Calls, Part, Tally},
    floods::Floods,
    overhead::Overhead,
    stalls::Stalls,
    survey::Survey,
};
use crate::{
    analysis::{
        CallSpan, Entry, Outcome, Reason, Sampling, Span, StackId, Wait, add_saturating,
        totals::functions::{FunctionTotals, Functions},
    },
    event::{Event, FunctionKind, NO_OBJECT, Note, Round, SearchStart},
};

/// So many of a thread's latest samples and waits are kept for the requests of a `--span`.
const RECENT_PARTS: usize = 1000;
/// No round has more subjects, and a forged one must not take memory for each.
const MAX_NAMES: usize = 64;

#[derive(Debug, Default)]
pub(in crate::analysis) struct Evidence {
    pub(super) survey: Survey,
    pub(super) overhead: Overhead,
    pub(super) floods: Floods,
    /// By subject.
    calls: BTreeMap<String, Calls>,
    /// By the pairing's numbers.
    pub(super) functions: Vec<(String, FunctionKind)>,
    /// Only user functions can pause. Others that are too hot go for good, so long after the beginning.
    pub(super) detached_at_ns: BTreeMap<String, u64>,
}

impl Evidence {
    pub(super) fn compared(&self, subject: &str) -> Option<&Calls> {
        self.calls.get(subject)
    }

    /// The pairing's numbers of the functions with this name.
    pub(super) fn numbers_of(&self, function: &str) -> impl Iterator<Item = usize> {
        (0..self.functions.len()).filter(move |number| self.functions[*number].0 == function)
    }

    /// What the probes of this function have cost so far.
    pub(super) fn cost_ns(&self, function: &str) -> u64 {
        let costs = self.overhead.by_function_ns.iter();
        let own =
            costs.filter(|(id, _)| self.functions.get(**id).is_some_and(|it| it.0 == function));
        own.fold(0, |sum, (_, ns)| sum.saturating_add(*ns))
    }
}

/// The outermost call of a subject on a stack.
struct OpenCall {
    entry: Entry,
    subject: usize,
    call: Call,
    /// The time for which datool itself had its CPU.
    displaced_ns: u64,
}

pub(in crate::analysis) struct EvidenceGatherer {
    evidence: Evidence,
    start: SearchStart,
    /// When the present round began, and the functions that it compares.
    round_ns: u64,
    subjects: Vec<String>,
    /// In a pause, those of the round before it.
    paused: Vec<String>,
    open: FxHashMap<StackId, Vec<OpenCall>>,
    /// By thread, if the subject is a span.
    recent: Option<FxHashMap<usize, VecDeque<Part>>>,
    /// The latest sample in a garbage collector, on any thread.
    collection: Option<Part>,
    stalls: Stalls,
    /// The processes that are traced only because a cause waits for them.
    followed: Vec<u32>,
    /// For how long a cgroup's CPU limit has held the target back so far.
    throttled_ns: u64,
}

impl EvidenceGatherer {
    pub(in crate::analysis) fn new(start: SearchStart, cpus: u32) -> Self {
        let evidence = Evidence { overhead: Overhead::new(cpus), ..Evidence::default() };
        Self {
            evidence,
            start,
            round_ns: 0,
            subjects: Vec::new(),
            paused: Vec::new(),
            open: FxHashMap::default(),
            recent: None,
            collection: None,
            stalls: Stalls::default(),
            followed: Vec::new(),
            throttled_ns: 0,
        }
    }

    pub(in crate::analysis) fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    pub(in crate::analysis) fn finish(self) -> Evidence {
        self.evidence
    }

    pub(in crate::analysis) fn note(&mut self, note: &Note, functions: &[FunctionTotals]) {
        for function in &functions[self.evidence.functions.len()..] {
            self.evidence.functions.push((function.name.clone(), function.kind));
            if function.kind == FunctionKind::Span
                && self.start.function.as_ref() == Some(&function.name)
            {
                self.recent.get_or_insert_default();
            }
        }
        match note {
            Note::Site(site) => self.evidence.floods.add_site(site),
            Note::ProbesChange => self.begin_round(&Round::default()),
            Note::Round(round) => self.begin_round(round),
            Note::Detach { .. } => {
                let detached =
                    functions.iter().filter_map(|it| Some((it.name.clone(), it.detached_at_ns?)));
                self.evidence.detached_at_ns.extend(detached);
            }
            Note::Throttling(throttling) => self.throttled_ns = throttling.total_ns,
            Note::Followed { pid } => self.followed.push(*pid),
            _ => {}
        }
    }

    fn begin_round(&mut self, round: &Round) {
        let subjects = round.compared().iter().take(MAX_NAMES).cloned().collect();
        let earlier = std::mem::replace(&mut self.subjects, subjects);
        if !round.subjects.is_empty() {
            self.paused.clear();
        } else if !earlier.is_empty() {
            self.paused = earlier;
        }
        self.round_ns = round.time_ns;
        self.open.clear();
    }

    pub(in crate::analysis) fn count_costs(
        &mut self,
        events: &[Event],
        functions: &Functions,
        sampling: &Sampling,
    ) {
        let min_wait_ns = sampling.waits.map_or(0, |waits| waits.min_ns);
        for event in events {
            self.evidence.overhead.count(event, functions, min_wait_ns);
            self.evidence.floods.count(event, functions);
        }
    }

    pub(in crate::analysis) fn take(&mut self, span: &Span, sampling: &Sampling) {
        match span {
            Span::Entry(entry) => self.enter(*entry),
            Span::Call(call) => self.leave(call),
            Span::Wait(wait) => {
                for open in self.open.get_mut(&wait.inside.stack).into_iter().flatten() {
                    open.call.sums.waits.record(wait.wait, wait.duration_ns);
                    open.call.sums.wait_counts[wait.wait as usize] += 1;
                }
            }
            Span::Sample(span) if !sampling.is_probe_cost(span.sample) => {
                let part = Part {
                    stack: span.sample,
                    wait: None,
                    object: NO_OBJECT,
                    waker: None,
                    is_ended_by_interrupt: false,
                    count: 1,
                    ns: sampling.period_ns(),
                    start_ns: span.time_ns,
                };
                if sampling.stack(span.sample).any(|symbol| symbol.collects_garbage()) {
                    self.collection = Some(part.clone());
                }
                self.add(part, (span.calls, span.thread, span.pid), sampling);
            }
            Span::LongWait(span) => {
                let part = Part {
                    stack: span.stacks.own,
                    wait: Some(span.wait),
                    object: span.stacks.object,
                    waker: span.waker.clone(),
                    is_ended_by_interrupt: span.is_ended_by_interrupt,
                    count: 1,
                    ns: span.end_ns - span.start_ns,
                    start_ns: span.start_ns,
                };
                self.add(part, (span.calls, span.thread, span.pid), sampling);
            }
            Span::Sample(_) | Span::State(_) => {}
        }
    }

    /// Whether this is a wait for a CPU that datool had. A throttled thread leaves its CPU to whoever wants
    /// it, so a wait that throttling can account for is not laid to datool.
    fn is_behind_datool(&self, part: &Part) -> bool {
        part.wait == Some(Wait::Runqueue)
            && part.ns > self.throttled_ns
            && part.waker.as_ref().is_some_and(|holder| holder.pid == self.start.datool_pid)
    }

    fn add(
        &mut self,
        part: Part,
        (stack, thread, pid): (StackId, usize, u32),
        sampling: &Sampling,
    ) {
        if self.followed.contains(&pid) {
            return;
        }
        let is_named = self.start.pids.is_empty() || self.start.pids.contains(&pid);
        self.evidence.survey.add(&part, thread, is_named, sampling);
        let is_our_doing = self.is_behind_datool(&part);
        if !is_our_doing {
            self.watch_for_stalls(&part, thread, sampling);
        }
        let stack = self.stack_of_goroutine(stack, &part, sampling).unwrap_or(stack);
        for open in self.open.get_mut(&stack).into_iter().flatten() {
            match is_our_doing {
                true => add_saturating(&mut open.displaced_ns, part.ns),
                false => open.call.add_part(&part),
            }
        }
        if let Some(recent) = self.recent.as_mut().filter(|_| !is_our_doing) {
            let own = recent.entry(thread).or_default();
            own.drain(..own.len().saturating_sub(RECENT_PARTS - 1));
            own.push_back(part);
        }
    }

    fn watch_for_stalls(&mut self, part: &Part, thread: usize, sampling: &Sampling) {
        let stalls = self.stalls.take(part, thread, sampling);
        for subject in &self.paused {
            let Some(calls) = self.evidence.calls.get_mut(subject) else { continue };
            let is_inside =
                |part: &Part| sampling.stack(part.stack).any(|it| it.site_name() == subject);
            add_saturating(&mut calls.unprobed_ns, if is_inside(part) { part.ns } else { 0 });
            for stall in stalls.iter().filter(|stall| stall.parts.iter().all(is_inside)) {
                calls.add_stall(stall.clone());
            }
        }
    }

    /// Go resumes a goroutine that it has preempted unseen, on any thread. Its samples still show a
    /// subject, and belong to the call of it that has been open longest.
    fn stack_of_goroutine(
        &self,
        seen: StackId,
        part: &Part,
        sampling: &Sampling,
    ) -> Option<StackId> {
        if part.wait.is_some() || self.open.contains_key(&seen) {
            return None;
        }
        let shows = |open: &&OpenCall| {
            let subject = &self.subjects[open.subject];
            sampling.stack(part.stack).any(|symbol| symbol.name == *subject)
        };
        let of_goroutines = self.open.values().flatten().filter(|open| !open.entry.stack.is_own());
        of_goroutines.filter(shows).map(|open| open.entry).min().map(|entry| entry.stack)
    }

    fn place_among_subjects(&self, function: usize) -> Option<usize> {
        let (name, _) = self.evidence.functions.get(function)?;
        self.subjects.iter().position(|subject| subject == name)
    }

    fn calls_of(&mut self, subject: usize) -> &mut Calls {
        let (calls, name) = (&mut self.evidence.calls, &self.subjects[subject]);
        if !calls.contains_key(name) {
            calls.insert(name.clone(), Calls::default());
        }
        calls.get_mut(name).expect("it has just been added")
    }

    fn enter(&mut self, entry: Entry) {
        let subject = self.place_among_subjects(entry.function);
        let Some(subject) = subject.filter(|_| entry.start_ns >= self.round_ns) else { return };
        let open = self.open.entry(entry.stack).or_default();
        if open.iter().any(|outer| outer.subject == subject) {
            return;
        }
        let outer = open.last().map(|outer| outer.subject);
        let call = Call { start_ns: entry.start_ns, ..Call::default() };
        open.push(OpenCall { entry, subject, call, displaced_ns: 0 });
        self.calls_of(subject).entries += 1;
        outer.into_iter().for_each(|outer| self.calls_of(outer).has_inner_subject = true);
    }

    fn leave(&mut self, span: &CallSpan) {
        let is_subject = self.place_among_subjects(span.entry.function).is_some();
        let Some(open) = self.open.get_mut(&span.entry.stack) else { return };
        let Some(ended) = open.pop_if(|open| open.entry == span.entry) else {
            // Whatever else has probes, the user has named.
            for outer in open.iter_mut().filter(|_| !is_subject) {
                let tally = outer.call.sums.callees.entry(span.entry.function).or_default();
                tally.add(Tally { count: 1, ns: span.duration_ns });
            }
            return;
        };
        if open.is_empty() {
            self.open.remove(&span.entry.stack);
        }
        // One that hangs, or ends in an exception, may well be the slowest.
        let has_lasted =
            matches!(span.outcome, Outcome::Incomplete(Reason::StillRunning | Reason::Unwound));
        if span.is_complete() || (has_lasted && !ended.call.parts.is_empty()) {
            self.book(ended, span);
        }
    }

    fn book(
        &mut self,
        OpenCall { subject, mut call, displaced_ns, .. }: OpenCall,
        span: &CallSpan,
    ) {
        let waits = &mut call.sums.waits;
        let displaced_ns = waits.take(Wait::Runqueue, displaced_ns);
        call.sums.calls = Tally { count: 1, ns: span.duration_ns.saturating_sub(displaced_ns) };
        self.add_recent_parts(&mut call, span.entry);
        self.add_collection(&mut call);
        self.calls_of(subject).add(call, span.is_complete().then_some(span.duration_ns));
    }

    /// A span is on no thread. What the thread that started it did meanwhile stands for it.
    fn add_recent_parts(&self, call: &mut Call, entry: Entry) {
        let own = self.recent.iter().filter_map(|recent| recent.get(&entry.stack.thread)).flatten();
        for part in own.rev().take_while(|part| part.start_ns >= entry.start_ns) {
            call.add_part(part);
            if let Some(wait) = part.wait {
                call.sums.waits.record(wait, part.ns);
                call.sums.wait_counts[wait as usize] += 1;
            }
        }
    }

    /// Go stops goroutines for its collector without a park. If that ran during a call, it gets the
    /// call's unknown time for which no sample accounts.
    fn add_collection(&self, call: &mut Call) {
        let Some(sample) = self.collection.as_ref().filter(|it| it.start_ns >= call.start_ns)
        else {
            return;
        };
        let samples = call.parts.iter().filter(|part| part.wait.is_none());
        // Even a call that only ran has up to one period more than its samples say.
        let sampled_ns = samples.fold(sample.ns, |sum, part| sum.saturating_add(part.ns));
        if let ns @ 1.. = call.sums.waits.ns(Wait::Unknown).saturating_sub(sampled_ns) {
            call.add_part(&Part { wait: Some(Wait::Unknown), ns, ..sample.clone() });
        }
    }
}
