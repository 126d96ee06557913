//! Keeps the stream's last seconds, and has a dump of them written when one is due.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread::JoinHandle,
};

use super::Watcher;
use crate::watch::{Update, dumping::Job, subjects::Subject, trigger::Stall};
use crate::{
    analysis::questions::meter::Meter,
    capture::Progress,
    event::{Dump, FunctionKind, Occasion},
};

/// A dump begins at least this long before its stall.
const LEAD_NS: u64 = 500_000_000;

impl Watcher<'_> {
    fn open_since_ns(meter: &Meter) -> Vec<u64> {
        meter.open_calls().map(|entry| entry.start_ns).collect()
    }

    pub(super) fn run_flight_recorder(&mut self) {
        let Progress { settled_ns, lost, .. } = self.progress;
        if self.writing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.finish_writing();
            let subjects = (&self.meter, &mut self.subjects[..]);
            if let Some(stall) = self.stalls.step(subjects, &self.counted_ns, settled_ns) {
                self.dump(stall);
            }
        }
        let limits = self.subjects.iter().filter_map(Subject::limit);
        let keeps =
            self.targets.iter().map(|it| it.flags.keep.as_nanos().try_into().unwrap_or(u64::MAX));
        let keep_ns = limits.map(|limit| limit.ns.saturating_add(LEAD_NS)).chain(keeps).max();
        let for_stall_ns = self.stalls.start_ns().map_or(u64::MAX, |it| it.saturating_sub(LEAD_NS));
        let wanted_ns = settled_ns.saturating_sub(keep_ns.unwrap_or(0)).min(for_stall_ns);
        self.recorder.advance((settled_ns, lost), wanted_ns, || Self::open_since_ns(&self.meter));
    }

    /// Without a stall it is for a signal, and goes to each directory that a target names.
    pub(super) fn dump(&mut self, stall: Option<Stall>) {
        let Progress { settled_ns, lost, .. } = self.progress;
        let (targets, members) = (self.targets, &self.spec.members);
        let excerpt = |own: &mut Self| {
            own.finish_writing();
            own.recorder.excerpt((settled_ns, lost), Self::open_since_ns(&own.meter))
        };
        if let Some(stall) = stall {
            let excerpt = excerpt(self);
            let (subject, name) =
                (&self.subjects[stall.function], self.meter.function(stall.function).name);
            let dump = Dump { occasion: stall.occasion(settled_ns), functions: vec![name.into()] };
            let target = (&targets[subject.dumping_target()], subject.pod.as_ref());
            return self.start_writing(Job::new(excerpt, dump, target, members).for_stall(stall));
        }
        let named = targets.iter().filter(|target| target.flags.dumps.is_some());
        let by_directory = BTreeMap::from_iter(named.map(|it| (&it.flags.dumps, it)));
        let only = targets.first().filter(|_| by_directory.is_empty());
        for target in by_directory.into_values().chain(only) {
            let dump = Dump { occasion: Occasion::Signal, functions: self.watched_functions() };
            let job = Job::new(excerpt(self), dump, (target, None), members);
            self.start_writing(if targets.len() > 1 {
                job.of_all(self.name, members)
            } else {
                job
            });
        }
    }

    fn start_writing(&mut self, job: Job) {
        match job.start() {
            Ok(writer) => self.writing = Some(writer),
            Err(lost) => self.link.send(&Update::Dumped(lost)),
        }
    }

    /// The functions that have a limit, or all if none has.
    fn watched_functions(&self) -> Vec<String> {
        const MAX_FUNCTIONS: usize = 64;
        let mut names = BTreeSet::new();
        for (function, subject) in self.meter.functions().zip(&self.subjects) {
            let has_no_limits = |index: &usize| self.targets[*index].flags.slower_than.is_empty();
            let is_watched = subject.rule.is_some() || subject.targets.iter().any(has_no_limits);
            if is_watched && subject.kind != FunctionKind::Event {
                names.insert(function.name);
            }
        }
        names.into_iter().take(MAX_FUNCTIONS).map(String::from).collect()
    }

    pub(super) fn finish_writing(&mut self) {
        if let Some(writer) = self.writing.take() {
            let dumped = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.link.send(&Update::Dumped(Box::new(dumped)));
        }
    }
}
