//! Makes a record of each call of the subjects, from the intervals of a pass.
//!
//! Only a subject's outermost call on a stack gets a record, so that a recursion counts once. Every call of a
//! subject comes through here, and most have no stack at all, so those must cost little.

use super::{
    evidence::{Evidence, FunctionFacts, Subjects},
    record::{CallRecord, Tally, WeightedStack},
    records::CallRecords,
    stand_ins::StandIns,
};
use crate::{
    analysis::{
        Apart, CallInterval, Entry, Outcome, Reason, Request, Sampling, StackId, Wait,
        WaitInterval, add_saturating, questions::per_stack::PerStack,
        totals::functions::FunctionTotals,
    },
    event::{CountedTurns, FunctionKind},
};

/// The outermost call of a subject on a stack.
struct OpenCall {
    entry: Entry,
    /// The subject's index in the evidence.
    subject: usize,
    /// `None` as long as there is nothing to say but its duration.
    record: Option<Box<CallRecord>>,
    /// The time of its long waits for a CPU that datool itself had.
    behind_tracer_ns: u64,
    /// Whether a dump was written for it, or for a recursive call inside it.
    is_stalled_call: bool,
}

impl OpenCall {
    fn record(&mut self) -> &mut CallRecord {
        let start_ns = self.entry.start_ns;
        self.record
            .get_or_insert_with(|| Box::new(CallRecord { start_ns, ..CallRecord::default() }))
    }
}

#[derive(Default)]
pub(in crate::analysis) struct Collector {
    pub(in crate::analysis) evidence: Evidence,
    pub(in crate::analysis) tracer_pid: Option<u32>,
    /// For how long a cgroup's CPU limit has held the target back so far.
    pub(in crate::analysis) throttled_ns: u64,
    /// In a dump, the function and the start of the call that it was written for.
    pub(in crate::analysis) stalled_call: Option<(String, u64)>,
    /// For each function that is a subject now, its index in the evidence.
    subject_by_function: Vec<Option<usize>>,
    /// The open calls on each stack, outermost first.
    open: PerStack<Vec<OpenCall>>,
    stand_ins: StandIns,
}

impl Collector {
    /// Takes in the functions that are new.
    pub(in crate::analysis) fn learn(
        &mut self,
        functions: &[FunctionTotals],
        subjects: &Subjects<'_>,
    ) {
        for (id, function) in functions.iter().enumerate().skip(self.subject_by_function.len()) {
            self.evidence.functions.push(FunctionFacts::of(function));
            let subject = self.subject_if_wanted(id, subjects);
            self.subject_by_function.push(subject);
        }
    }

    /// Looks at all functions again, after their probes or the subjects have changed.
    pub(in crate::analysis) fn relearn(
        &mut self,
        functions: &[FunctionTotals],
        subjects: &Subjects<'_>,
    ) {
        self.learn(functions, subjects);
        for (id, function) in functions.iter().enumerate() {
            self.evidence.functions[id].detached_at_ns = function.detached_at_ns;
            self.subject_by_function[id] = self.subject_if_wanted(id, subjects);
        }
    }

    fn subject_if_wanted(&mut self, id: usize, subjects: &Subjects<'_>) -> Option<usize> {
        let function = &self.evidence.functions[id];
        if !subjects.has(function) {
            return None;
        }
        self.stand_ins.has_spans |= function.kind == FunctionKind::Span;
        self.evidence.index_of(id)
    }

    #[inline]
    pub(in crate::analysis) fn enter(&mut self, entry: Entry) {
        let Some(&Some(subject)) = self.subject_by_function.get(entry.function) else { return };
        let is_stalled_call = self.stalled_call.as_ref().is_some_and(|(function, start_ns)| {
            *start_ns == entry.start_ns && *function == self.evidence.subjects[subject].0
        });
        let open = self.open.open(entry.stack);
        if let Some(outer) = open.iter_mut().find(|outer| outer.subject == subject) {
            outer.is_stalled_call |= is_stalled_call;
            return;
        }
        if let Some(innermost) = open.last() {
            self.evidence.subjects[innermost.subject].1.has_inner_subject = true;
        }
        self.evidence.subjects[subject].1.entries += 1;
        open.push(OpenCall { entry, subject, record: None, behind_tracer_ns: 0, is_stalled_call });
    }

    pub(in crate::analysis) fn wait(&mut self, interval: &WaitInterval) {
        for open in self.open.get(interval.inside.stack).into_iter().flatten() {
            open.record().times.waits.record(interval.wait, interval.duration_ns);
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
        weighted.is_behind_tracer = self.is_behind_tracer(&weighted);
        self.stand_ins.remember(&weighted, thread, sampling);
        let is_in_no_call =
            weighted.state().is_none() && self.open.get(calls).is_none_or(|open| open.is_empty());
        let resumed =
            if is_in_no_call { self.stack_of_resumed_task(&weighted, sampling) } else { None };
        for open in self.open.get(resumed.unwrap_or(calls)).into_iter().flatten() {
            if weighted.is_behind_tracer && !weighted.is_sampled {
                add_saturating(&mut open.behind_tracer_ns, weighted.waited_ns);
            } else {
                open.record().add_stack(&weighted);
            }
        }
    }

    /// Whether this is a wait for a CPU that datool had. A throttled thread leaves its CPU to whoever wants
    /// it, so a wait that throttling can account for is not laid to datool.
    fn is_behind_tracer(&self, weighted: &WeightedStack) -> bool {
        weighted.state() == Some(Wait::Runqueue)
            && weighted.waited_ns > self.throttled_ns
            && weighted.waker.as_ref().is_some_and(|holder| Some(holder.pid) == self.tracer_pid)
    }

    /// Whether this is a wait for a thread that spent most of it behind datool, as a lock's holder can.
    fn is_for_one_behind_tracer(&self, weighted: &WeightedStack) -> bool {
        let doings = std::iter::successors(
            weighted.waker.as_ref().and_then(|it| it.doing.as_ref()),
            |doing| doing.waited_for.as_ref()?.doing.as_ref(),
        );
        let mut main = doings.take_while(|doing| doing.share_percent > 50);
        weighted.waited_ns > self.throttled_ns
            && main.any(|doing| {
                doing.state == Some(Wait::Runqueue)
                    && doing
                        .waited_for
                        .as_ref()
                        .is_some_and(|holder| Some(holder.pid) == self.tracer_pid)
            })
    }

    /// A runtime can resume a task that it has preempted unseen, on any thread. The task's samples still show
    /// a subject, and belong to the call of that which has been open longest.
    fn stack_of_resumed_task(
        &self,
        sample: &WeightedStack,
        sampling: &Sampling,
    ) -> Option<StackId> {
        let is_in_sample = |open: &&OpenCall| {
            let (subject, _) = &self.evidence.subjects[open.subject];
            sampling.stack(sample.stack).any(|frame| frame.name == *subject)
        };
        let shown = self.open.of_tasks().flatten().filter(is_in_sample);
        shown.map(|open| open.entry).min().map(|entry| entry.stack)
    }

    #[inline]
    pub(in crate::analysis) fn leave(&mut self, call: &CallInterval, sampling: &Sampling) {
        let Some(open) = self.open.get(call.entry.stack) else { return };
        let ended = open.pop_if(|open| open.entry == call.entry);
        for outer in open.iter_mut() {
            let tally = outer.record().times.callees.entry(call.entry.function).or_default();
            tally.add(Tally { count: 1, ns: call.duration_ns });
        }
        // A thread will need its list again, but tasks come and go without end.
        if open.is_empty() && !call.entry.stack.is_own() {
            self.open.close(call.entry.stack);
        }
        let Some(ended) = ended else { return };
        let is_plain = ended.record.is_none() && ended.behind_tracer_ns == 0;
        if is_plain && call.entry.stack.is_own() && call.is_complete() {
            self.keep(&ended, |it| it.add_plain(call.duration_ns));
        } else if let Some(request) = &call.request {
            self.book_request(&ended, request, call, sampling);
        } else {
            self.book(ended, call);
        }
    }

    pub(in crate::analysis) fn count_untimed_turns(
        &mut self,
        function: usize,
        apart: Apart,
        count: u64,
        is_in_burst: bool,
    ) {
        let Some(&Some(subject)) = self.subject_by_function.get(function) else { return };
        let (_, records) = &mut self.evidence.subjects[subject];
        if apart.hides_requests() {
            records.entries += count;
            records.untimed_turns += count;
            records.untimed_between_bursts += if is_in_burst { 0 } else { count };
            records.streams += if apart == Apart::Stream { count } else { 0 };
        } else if apart == Apart::Dropped {
            records.dropped_connections += count;
        }
    }

    pub(in crate::analysis) fn add_counted(&mut self, function: usize, turns: &CountedTurns) {
        if let Some(&Some(subject)) = self.subject_by_function.get(function) {
            self.evidence.subjects[subject].1.add_counted(&turns.durations_ns);
        }
    }

    /// Adds a call to its subject's records. The call that a dump was written for is also kept by itself, so that
    /// its cause can be found apart from those of the other slow calls.
    #[inline]
    fn keep(&mut self, ended: &OpenCall, add: impl Fn(&mut CallRecords)) {
        add(&mut self.evidence.subjects[ended.subject].1);
        if ended.is_stalled_call {
            add(&mut self.evidence.stalled_call);
        }
    }

    #[inline(never)]
    fn book_request(
        &mut self,
        ended: &OpenCall,
        request: &Request,
        call: &CallInterval,
        sampling: &Sampling,
    ) {
        let is_complete = match call.outcome {
            Outcome::Returned(_) => Some(true),
            // A request that hangs, or whose client has given up, may well be the slowest.
            Outcome::Incomplete(Reason::StillRunning | Reason::Paused | Reason::NoReply) => {
                Some(false)
            }
            // Its duration is not known, so it is left out of the comparison.
            Outcome::Jumped | Outcome::Incomplete(_) => None,
        };
        if request.is_between_bursts {
            if let Some(is_complete) = is_complete {
                self.keep(ended, |it| it.add_without_path(call.duration_ns, is_complete));
            }
            return;
        }
        let (start_ns, label) = (call.entry.start_ns, call.values.clone());
        let mut record = CallRecord { start_ns, label, ..CallRecord::default() };
        let mut own_ns = call.duration_ns;
        for segment in &request.path {
            self.evidence.awaited_servers.note(segment, sampling);
            let behind_tracer_ns = record.add_segment(segment, sampling, |wait| {
                self.is_behind_tracer(wait) || self.is_for_one_behind_tracer(wait)
            });
            own_ns = own_ns.saturating_sub(behind_tracer_ns);
        }
        record.times.calls = Tally { count: 1, ns: own_ns };
        let (_, records) = &mut self.evidence.subjects[ended.subject];
        records.from_servers += u64::from(request.is_from_server);
        records.note_client(request.client_pid);
        match is_complete {
            Some(true) => self.keep(ended, |it| it.add_complete(&record, call.duration_ns)),
            Some(false) => self.keep(ended, |it| it.add_unfinished(&record, call.duration_ns)),
            None => {}
        }
    }

    /// Finishes the record of a call that has more to it than its duration.
    #[inline(never)]
    fn book(&mut self, mut ended: OpenCall, call: &CallInterval) {
        let behind_tracer_ns = ended.behind_tracer_ns;
        let record = &mut std::mem::take(ended.record());
        let behind_tracer_ns = record.times.waits.take(Wait::Runqueue, behind_tracer_ns);
        record.times.calls =
            Tally { count: 1, ns: call.duration_ns.saturating_sub(behind_tracer_ns) };
        if self.evidence.functions[call.entry.function].kind == FunctionKind::Span {
            self.stand_ins.add_to_span(record, call.entry);
        } else if !call.entry.stack.is_own() {
            self.stand_ins.add_to_call_of_task(record);
        }
        match call.outcome {
            Outcome::Returned(_) | Outcome::Jumped => {
                self.keep(&ended, |it| it.add_complete(record, call.duration_ns))
            }
            // A call that hangs may well be the slowest.
            Outcome::Incomplete(Reason::StillRunning) => {
                self.keep(&ended, |it| it.add_unfinished(record, call.duration_ns))
            }
            // So may one that ends in an exception or outlasts its probes, if a stack shows that it went on.
            Outcome::Incomplete(Reason::Unwound | Reason::Detached)
                if !record.stacks.is_empty() =>
            {
                self.keep(&ended, |it| it.add_unfinished(record, call.duration_ns));
            }
            Outcome::Incomplete(_) => {}
        }
    }
}
