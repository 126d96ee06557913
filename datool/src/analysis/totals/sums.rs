//! A profile's figures in the form in which they merge.
//!
//! Percentiles, ranks and warnings cannot be added up, but the durations, trees and counts behind them
//! can. So whatever has seen a part of a trace, such as some of its threads or one of its seconds,
//! yields [`Sums`], and a profile is made of them last.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    aggregator::FirstPassResults,
    functions::{Calls, FunctionId, FunctionTotals},
    overview::Overview,
    wait_sums::WaitSums,
};
use crate::analysis::{
    Options, Thread,
    questions::{tail::SingleCalls, why::Evidence},
};

/// What all parts of a trace have in common.
pub(in crate::analysis) struct TraceFacts {
    pub(in crate::analysis) overview: Overview,
    /// The functions, without their calls, which are in [`Sums::calls`].
    pub(in crate::analysis) functions: Vec<FunctionTotals>,
    pub(in crate::analysis) options: Options,
    pub(in crate::analysis) first_pass: FirstPassResults,
}

/// The figures of one part of a trace. Functions still go by their ids, and nothing is sorted.
#[derive(Clone, Default)]
pub(in crate::analysis) struct Sums {
    /// The calls of each function that has any.
    pub(in crate::analysis) calls: BTreeMap<FunctionId, Calls>,
    pub(in crate::analysis) threads: Vec<Thread>,
    pub(in crate::analysis) waits: WaitSums,
    /// What was kept of single calls, with an entry for each pass that was asked a question.
    pub(in crate::analysis) single_calls: Vec<SingleCalls>,
    /// The evidence of why calls were slow, if that is asked.
    pub(in crate::analysis) evidence: Option<Arc<Evidence>>,
    /// The number of calls that were too deep for the tree.
    pub(in crate::analysis) folded_calls: u64,
    pub(in crate::analysis) stray_helper_calls: u64,
    pub(in crate::analysis) untraced_forks: u64,
}

impl Sums {
    /// Adds another part of the same trace. The order of the parts changes no figure.
    pub(in crate::analysis) fn merge(&mut self, other: Self) {
        for (function, calls) in other.calls {
            self.calls.entry(function).or_default().add(&calls);
        }
        let threads_before = self.threads.len();
        for single_calls in other.single_calls {
            self.single_calls.push(single_calls.after(threads_before));
        }
        self.threads.extend(other.threads);
        self.waits.merge(&other.waits);
        if let Some((evidence, more)) = self.evidence.as_mut().zip(other.evidence) {
            Arc::make_mut(evidence).merge(&more);
        }
        self.folded_calls += other.folded_calls;
        self.stray_helper_calls += other.stray_helper_calls;
        self.untraced_forks += other.untraced_forks;
    }
}
