//! Makes a record of each call of the subjects, from the intervals of a pass.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{
    record::{CallRecord, Tally, WeightedStack},
    records::CallRecords,
};
use crate::{
    analysis::{
        CallInterval, Entry, FrameRole, Outcome, Reason, Sampling, StackId, Wait, WaitInterval,
        add_saturating, totals::functions::FunctionTotals,
    },
    event::FunctionKind,
};

/// So many of a thread's latest stacks are kept for the requests of a `--span`.
const RECENT_STACKS: usize = 1000;
/// No more functions get records, so that a trace of thousands takes no more memory.
const MAX_SUBJECTS: usize = 128;

/// The functions whose calls are to be compared.
pub(in crate::analysis) enum Subjects<'a> {
    Named(&'a [String]),
    /// Whichever are traced first, apart from system calls.
    Any,
}

impl Subjects<'_> {
    fn has(&self, function: &FunctionFacts) -> bool {
        match self {
            Self::Named(names) => names.contains(&function.name),
            Self::Any => {
                function.is_reported
                    && !matches!(function.kind, FunctionKind::Syscall | FunctionKind::Event)
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct FunctionFacts {
    name: String,
    pub(super) kind: FunctionKind,
    is_reported: bool,
    /// When it lost its probes for good, counted from the trace's beginning.
    pub(super) detached_at_ns: Option<u64>,
}

/// All that the engine has gathered.
#[derive(Debug, Default)]
pub(in crate::analysis) struct Evidence {
    /// Each function that has ever been a subject, by its name.
    subjects: Vec<(String, CallRecords)>,
    /// By the pairing's numbers.
    functions: Vec<FunctionFacts>,
    /// What the trace has cost its target, by estimate.
    pub(in crate::analysis) cost_ns: u64,
}

impl Evidence {
    /// `None` unless the function has been a subject, and was called meanwhile.
    pub(in crate::analysis) fn records(&self, function: &str) -> Option<&CallRecords> {
        let (_, records) = self.subjects.iter().find(|(name, _)| name == function)?;
        Some(records).filter(|records| records.entries > 0)
    }

    pub(super) fn subject_names(&self) -> impl Iterator<Item = &str> {
        self.subjects.iter().map(|(name, _)| &**name)
    }

    /// The pairing's numbers of the functions with this name.
    pub(super) fn numbers_of(&self, function: &str) -> impl Iterator<Item = usize> {
        (0..self.functions.len()).filter(move |number| self.functions[*number].name == function)
    }

    pub(super) fn namesakes(&self, function: &str) -> impl Iterator<Item = &FunctionFacts> {
        self.functions.iter().filter(move |facts| facts.name == function)
    }

    /// The place of a subject's records, which are made if there is room.
    fn place_of(&mut self, function: usize) -> Option<usize> {
        let name = &self.functions[function].name;
        if let Some(place) = self.subjects.iter().position(|(known, _)| known == name) {
            return Some(place);
        }
        if self.subjects.len() == MAX_SUBJECTS {
            return None;
        }
        self.subjects.push((name.clone(), CallRecords::default()));
        Some(self.subjects.len() - 1)
    }
}

/// The outermost call of a subject on a stack.
struct OpenCall {
    entry: Entry,
    subject: usize,
    record: CallRecord,
    /// The time of its long waits for a CPU that datool itself had.
    behind_tracer_ns: u64,
}

#[derive(Default)]
pub(in crate::analysis) struct Collector {
    pub(in crate::analysis) evidence: Evidence,
    pub(in crate::analysis) tracer_pid: Option<u32>,
    /// For how long a cgroup's CPU limit has held the target back so far.
    pub(in crate::analysis) throttled_ns: u64,
    /// By function: its place among the evidence's subjects, if it is one now.
    places: Vec<Option<usize>>,
    /// Outermost first.
    open: FxHashMap<StackId, Vec<OpenCall>>,
    /// By thread, if a span is among the subjects.
    recent: Option<FxHashMap<usize, VecDeque<WeightedStack>>>,
    /// The latest sample in a garbage collector, on any thread.
    collection: Option<WeightedStack>,
}

impl Collector {
    /// Takes in the functions that are new.
    pub(in crate::analysis) fn learn(
        &mut self,
        functions: &[FunctionTotals],
        subjects: &Subjects<'_>,
    ) {
        for function in &functions[self.places.len()..] {
            self.evidence.functions.push(FunctionFacts {
                name: function.name.clone(),
                kind: function.kind,
                is_reported: function.is_reported,
                detached_at_ns: None,
            });
            let place = self.place_if_wanted(self.places.len(), subjects);
            self.places.push(place);
        }
    }

    /// Looks at all functions again, after their probes or the subjects have changed.
    pub(in crate::analysis) fn relearn(
        &mut self,
        functions: &[FunctionTotals],
        subjects: &Subjects<'_>,
    ) {
        self.learn(functions, subjects);
        for (number, function) in functions.iter().enumerate() {
            self.evidence.functions[number].detached_at_ns = function.detached_at_ns;
            self.places[number] = self.place_if_wanted(number, subjects);
        }
    }

    fn place_if_wanted(&mut self, number: usize, subjects: &Subjects<'_>) -> Option<usize> {
        let function = &self.evidence.functions[number];
        if !subjects.has(function) {
            return None;
        }
        if function.kind == FunctionKind::Span {
            self.recent.get_or_insert_default();
        }
        self.evidence.place_of(number)
    }

    pub(in crate::analysis) fn enter(&mut self, entry: Entry) {
        let Some(&Some(subject)) = self.places.get(entry.function) else { return };
        let open = self.open.entry(entry.stack).or_default();
        if open.iter().any(|outer| outer.subject == subject) {
            return;
        }
        if let Some(outer) = open.last() {
            self.evidence.subjects[outer.subject].1.has_inner_subject = true;
        }
        self.evidence.subjects[subject].1.entries += 1;
        let record = CallRecord { start_ns: entry.start_ns, ..CallRecord::default() };
        open.push(OpenCall { entry, subject, record, behind_tracer_ns: 0 });
    }

    pub(in crate::analysis) fn wait(&mut self, interval: &WaitInterval) {
        for open in self.open.get_mut(&interval.inside.stack).into_iter().flatten() {
            open.record.times.waits.record(interval.wait, interval.duration_ns);
        }
    }

    /// Takes a sample or a wait of this thread, while it was on this stack of calls.
    pub(in crate::analysis) fn add_stack(
        &mut self,
        mut weighted: WeightedStack,
        calls: StackId,
        thread: usize,
        sampling: &Sampling,
    ) {
        if weighted.state.is_none()
            && sampling.stack(weighted.stack).any(|frame| frame.has_role(FrameRole::Collection))
        {
            self.collection = Some(weighted.clone());
        }
        let is_behind_tracer = self.is_behind_tracer(&weighted);
        weighted.is_behind_tracer = is_behind_tracer;
        let calls = self.stack_of_resumed_task(calls, &weighted, sampling).unwrap_or(calls);
        for open in self.open.get_mut(&calls).into_iter().flatten() {
            if is_behind_tracer && !weighted.is_sampled {
                add_saturating(&mut open.behind_tracer_ns, weighted.waited_ns);
            } else {
                open.record.add_stack(&weighted);
            }
        }
        if let Some(recent) = self.recent.as_mut().filter(|_| !is_behind_tracer) {
            let own = recent.entry(thread).or_default();
            if own.len() == RECENT_STACKS {
                own.pop_front();
            }
            own.push_back(weighted);
        }
    }

    /// Whether this is a wait for a CPU that datool had. A throttled thread leaves its CPU to whoever wants
    /// it, so a wait that throttling can account for is not laid to datool.
    fn is_behind_tracer(&self, weighted: &WeightedStack) -> bool {
        weighted.state == Some(Wait::Runqueue)
            && weighted.waited_ns > self.throttled_ns
            && weighted.waker.as_ref().is_some_and(|holder| Some(holder.pid) == self.tracer_pid)
    }

    /// A runtime can resume a task that it has preempted unseen, on any thread. The task's samples still show
    /// a subject, and belong to the call of that which has been open longest.
    fn stack_of_resumed_task(
        &self,
        seen: StackId,
        weighted: &WeightedStack,
        sampling: &Sampling,
    ) -> Option<StackId> {
        if weighted.state.is_some() || self.open.contains_key(&seen) {
            return None;
        }
        let is_in_sample = |open: &&OpenCall| {
            let (subject, _) = &self.evidence.subjects[open.subject];
            sampling.stack(weighted.stack).any(|frame| frame.name == *subject)
        };
        let of_tasks = self.open.values().flatten().filter(|open| !open.entry.stack.is_own());
        of_tasks.filter(is_in_sample).map(|open| open.entry).min().map(|entry| entry.stack)
    }

    pub(in crate::analysis) fn leave(&mut self, interval: &CallInterval) {
        let Some(open) = self.open.get_mut(&interval.entry.stack) else { return };
        let ended = open.pop_if(|open| open.entry == interval.entry);
        for outer in open.iter_mut() {
            let tally = outer.record.times.callees.entry(interval.entry.function).or_default();
            tally.add(Tally { count: 1, ns: interval.duration_ns });
        }
        if open.is_empty() {
            self.open.remove(&interval.entry.stack);
        }
        if let Some(ended) = ended {
            self.book(ended, interval);
        }
    }

    fn book(
        &mut self,
        OpenCall { subject, mut record, behind_tracer_ns, .. }: OpenCall,
        interval: &CallInterval,
    ) {
        let behind_tracer_ns = record.times.waits.take(Wait::Runqueue, behind_tracer_ns);
        record.times.calls =
            Tally { count: 1, ns: interval.duration_ns.saturating_sub(behind_tracer_ns) };
        if self.evidence.functions[interval.entry.function].kind == FunctionKind::Span {
            self.add_recent_stacks(&mut record, interval.entry);
        }
        self.add_collection(&mut record);
        let (_, records) = &mut self.evidence.subjects[subject];
        match interval.outcome {
            Outcome::Returned(_) | Outcome::Jumped => {
                records.add_complete(record, interval.duration_ns)
            }
            // A call that hangs, ends in an exception or outlasts its probes may well be the slowest.
            Outcome::Incomplete(Reason::StillRunning | Reason::Unwound | Reason::Detached)
                if !record.stacks.is_empty() =>
            {
                records.add_unfinished(record, interval.duration_ns);
            }
            Outcome::Incomplete(_) => {}
        }
    }

    /// A span is on no thread. What the thread that started it did meanwhile stands for it.
    fn add_recent_stacks(&self, record: &mut CallRecord, entry: Entry) {
        let Some(own) = self.recent.as_ref().and_then(|recent| recent.get(&entry.stack.thread))
        else {
            return;
        };
        for weighted in own.iter().rev().take_while(|weighted| weighted.start_ns >= entry.start_ns)
        {
            record.add_stack(weighted);
            if let Some(wait) = weighted.state {
                record.times.waits.record(wait, weighted.weight.ns);
            }
        }
    }

    /// A runtime can stop its tasks for a collection without parking them. If the collector ran during a call,
    /// it gets the call's unknown time for which no sample accounts.
    fn add_collection(&self, record: &mut CallRecord) {
        let Some(sample) =
            self.collection.as_ref().filter(|sample| sample.start_ns >= record.start_ns)
        else {
            return;
        };
        // Even a call that only ran has up to one period more than its samples say.
        let mut running = sample.weight;
        for weighted in record.stacks.iter().filter(|weighted| weighted.state.is_none()) {
            running.add(weighted.weight);
        }
        let ns = record.times.waits.ns(Wait::Unknown).saturating_sub(running.ns);
        if ns > 0 {
            record.add_stack(&WeightedStack {
                state: Some(Wait::Unknown),
                is_sampled: false,
                weight: Tally { count: 1, ns },
                ..sample.clone()
            });
        }
    }
}
