//! Sets the stacks inside a function's slow calls beside those inside its typical ones.
//!
//! The stacks form a tree for each state. A path's *extra* time is its mean in a slow call less its mean
//! in a typical one, so what is hot in both has none. The search goes down from the root as long as a
//! branch has a notable part of the calls' extra time, and names the paths at which it stops.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    analysis::{Sampling, Wait},
    event::Sample,
};

/// A path is notable if it has one part in this many of a slow call's extra time.
const NOTABLE_PART: u64 = 10;
/// Fewer samples can be chance.
const LEAST_SAMPLES: u64 = 3;

pub(super) struct StackTime {
    pub(super) stack: Sample,
    /// `None` is on the CPU.
    pub(super) wait: Option<Wait>,
    /// Nanoseconds of a wait, and otherwise samples.
    pub(super) amount: u64,
}

#[derive(Debug)]
pub(crate) struct StackCause {
    /// The path is the outermost `depth` of this stack's user frames.
    pub(crate) stack: Sample,
    pub(crate) depth: usize,
    /// `None` is on the CPU, where the times are estimates.
    pub(crate) wait: Option<Wait>,
    /// Means for one call.
    pub(crate) slow_ns: u64,
    pub(crate) typical_ns: u64,
}

impl StackCause {
    pub(crate) fn extra_ns(&self) -> u64 {
        self.slow_ns.saturating_sub(self.typical_ns)
    }
}

/// One stack's names, outermost first, and its amounts in the slow and in the typical calls.
type Path<'a> = (Vec<&'a str>, Sample, [u64; 2]);

struct Search {
    wait: Option<Wait>,
    /// What an amount is worth, and how many calls each class has.
    unit_ns: u64,
    calls: [u64; 2],
    notable_ns: u64,
}

/// Takes the times and the number of calls of the slow class, then of the typical one.
pub(super) fn find(
    classes: [(Vec<StackTime>, u64); 2],
    extra_ns: u64,
    sampling: &Sampling,
) -> Vec<StackCause> {
    let calls = [classes[0].1, classes[1].1];
    let mut by_state: BTreeMap<Option<Wait>, Vec<Path<'_>>> = BTreeMap::new();
    for (class, (times, _)) in classes.into_iter().enumerate() {
        for StackTime { stack, wait, amount } in times {
            let frames = sampling.frames(stack).filter(|(symbol, _)| !symbol.is_kernel);
            let mut names: Vec<&str> = frames.map(|(symbol, _)| &*symbol.name).collect();
            names.reverse();
            let mut amounts = [0; 2];
            amounts[class] = amount;
            // The cost of our own probes is no cause.
            if wait.is_some() || !sampling.is_probe_cost(stack) {
                by_state.entry(wait).or_default().push((names, stack, amounts));
            }
        }
    }
    let mut causes = Vec::new();
    for (wait, mut paths) in by_state {
        paths.sort();
        let unit_ns = if wait.is_some() { 1 } else { sampling.period_ns() };
        Search { wait, unit_ns, calls, notable_ns: (extra_ns / NOTABLE_PART).max(1) }.descend(
            &paths,
            0,
            &mut causes,
        );
    }
    causes.sort_by_key(|cause| Reverse(cause.extra_ns()));
    causes
}

impl Search {
    /// For paths that have their first `depth` names in common; `None` if they are not notable.
    fn cause<'a>(
        &self,
        paths: impl Iterator<Item = &'a Path<'a>> + Clone,
        depth: usize,
    ) -> Option<StackCause> {
        let sum =
            |class: usize| paths.clone().fold(0_u64, |sum, path| sum.saturating_add(path.2[class]));
        let [slow_ns, typical_ns] =
            [0, 1].map(|class| sum(class).saturating_mul(self.unit_ns) / self.calls[class].max(1));
        let stack = paths.clone().max_by_key(|path| path.2[0])?.1;
        let has_evidence = self.wait.is_some() || sum(0) >= LEAST_SAMPLES;
        Some(StackCause { stack, depth, wait: self.wait, slow_ns, typical_ns })
            .filter(|cause| has_evidence && cause.extra_ns() >= self.notable_ns)
    }

    fn descend(&self, paths: &[Path<'_>], depth: usize, causes: &mut Vec<StackCause>) {
        let mut rest: Vec<&Path<'_>> = Vec::new();
        for branch in paths.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth)) {
            if branch[0].0.len() > depth && self.cause(branch.iter(), depth).is_some() {
                self.descend(branch, depth + 1, causes);
            } else {
                rest.extend(branch);
            }
        }
        causes.extend(self.cause(rest.into_iter(), depth).filter(|_| depth > 0));
    }
}
