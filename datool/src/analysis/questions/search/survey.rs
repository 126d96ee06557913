//! Where the threads have been seen, with no regard to probes: the samples and the waits, by stack.

use std::collections::BTreeMap;

use crate::{
    analysis::{
        Sampling, Wait,
        questions::why::{Tally, WeightedStack},
    },
    event::ObjectKind,
};

const MAX_STACKS: usize = 20_000;
/// With less work than this, the named processes do none of their own.
const LEAST_WORK: u64 = 8;

/// A set of threads, each as one of 64 bits. Beyond that many, some threads look like one.
pub(super) type Threads = u64;

/// All samples, or all waits of one state, at one stack.
#[derive(Debug)]
pub(super) struct StackSum {
    pub(super) stack: u32,
    pub(super) wait: Option<Wait>,
    pub(super) object: Option<ObjectKind>,
    pub(super) tally: Tally,
    pub(super) threads: Threads,
}

type StackSums = BTreeMap<(u32, Option<Wait>), StackSum>;

/// How much the threads have done, in samples. One sample stands for about as much work as a few waits do.
fn work_in(sums: &StackSums) -> u64 {
    let (mut samples, mut waits) = (0, 0);
    for sum in sums.values() {
        match sum.wait {
            None => samples += sum.tally.count,
            Some(_) => waits += sum.tally.count,
        }
    }
    samples + waits / 4
}

#[derive(Debug, Default)]
pub(in crate::analysis) struct Survey {
    of_named_processes: StackSums,
    of_others: StackSums,
}

impl Survey {
    pub(in crate::analysis) fn add(
        &mut self,
        weighted: &WeightedStack,
        thread: usize,
        is_named: bool,
        sampling: &Sampling,
    ) {
        let sums = if is_named { &mut self.of_named_processes } else { &mut self.of_others };
        let (stack, wait) = (weighted.stack.stack, weighted.state());
        let is_full = sums.len() >= MAX_STACKS && !sums.contains_key(&(stack, wait));
        if is_full || matches!(wait, Some(Wait::Runqueue | Wait::Unknown)) {
            return;
        }
        let object = sampling.object(weighted.object).map(|object| object.kind);
        let empty = StackSum { stack, wait, object, tally: Tally::default(), threads: 0 };
        let sum = sums.entry((stack, wait)).or_insert(empty);
        sum.tally.add(weighted.weight);
        sum.threads |= 1 << (thread % 64);
    }

    pub(super) fn size(&self) -> usize {
        self.of_named_processes.len() + self.of_others.len()
    }

    /// The stacks of the given pids, or of their workers if the pids are nearly idle, as nginx's master is.
    pub(super) fn stacks(&self) -> impl Iterator<Item = &StackSum> {
        let (named, others) = (work_in(&self.of_named_processes), work_in(&self.of_others));
        let is_master = named < LEAST_WORK.max(others / 100) && others >= 4 * named.max(2);
        if is_master { self.of_others.values() } else { self.of_named_processes.values() }
    }
}
