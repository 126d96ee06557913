//! Stacks that stand in for a call's own, where it has none.
//!
//! A span is on no thread, and a task that a garbage collector has stopped does not run. Both get stacks that
//! were taken elsewhere during the call.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::record::{CallRecord, Tally, WeightedStack};
use crate::analysis::{Entry, FrameRole, Sampling, Stage, Wait};

/// So many of a thread's latest stacks are kept for spans.
const RECENT_STACKS: usize = 1000;

#[derive(Default)]
pub(super) struct StandIns {
    /// Whether a span is among the subjects.
    pub(super) has_spans: bool,
    /// The latest stacks of each thread. They are kept only for spans.
    recent_by_thread: FxHashMap<usize, VecDeque<WeightedStack>>,
    /// The latest sample in a garbage collector, on any thread.
    collection: Option<WeightedStack>,
}

impl StandIns {
    pub(super) fn remember(
        &mut self,
        weighted: &WeightedStack,
        thread: usize,
        sampling: &Sampling,
    ) {
        if weighted.state().is_none()
            && sampling.stack(weighted.stack).any(|frame| frame.has_role(FrameRole::Collection))
        {
            self.collection = Some(weighted.clone());
        }
        if self.has_spans && !weighted.is_behind_tracer {
            let recent = self.recent_by_thread.entry(thread).or_default();
            if recent.len() == RECENT_STACKS {
                recent.pop_front();
            }
            recent.push_back(weighted.clone());
        }
    }

    /// Gives a span what the thread that started it did meanwhile.
    pub(super) fn add_to_span(&self, record: &mut CallRecord, entry: Entry) {
        let Some(recent) = self.recent_by_thread.get(&entry.stack.thread) else { return };
        for weighted in
            recent.iter().rev().take_while(|weighted| weighted.start_ns >= entry.start_ns)
        {
            record.add_stack(weighted);
            if let Some(wait) = weighted.state() {
                record.times.waits.record(wait, weighted.weight.ns);
            }
        }
    }

    /// A runtime can stop its tasks for a collection without parking them. If the collector ran during a task's
    /// call, it gets the call's unknown time for which no sample accounts.
    pub(super) fn add_to_call_of_task(&self, record: &mut CallRecord) {
        let Some(sample) =
            self.collection.as_ref().filter(|sample| sample.start_ns >= record.start_ns)
        else {
            return;
        };
        // Even a call that only ran has up to one period more than its samples say.
        let mut running = sample.weight;
        for weighted in record.stacks.iter().filter(|weighted| weighted.state().is_none()) {
            running.add(weighted.weight);
        }
        let ns = record.times.waits.ns(Wait::Unknown).saturating_sub(running.ns);
        if ns > 0 {
            record.add_stack(&WeightedStack {
                stage: Stage::Waiting(Wait::Unknown),
                is_sampled: false,
                weight: Tally { count: 1, ns },
                ..sample.clone()
            });
        }
    }
}
