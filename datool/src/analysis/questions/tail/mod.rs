//! Questions about the slow calls: which they were, how slow, and what made them so.
//!
//! They are answered from the same pass that makes the profile, in which `gather` hands each interval to
//! those that want it. The `slowest` calls can be picked on the way. What counts as slow for `explain`,
//! and the buckets of a `histogram` or a chart, are known only at the end, so those spool a few bytes
//! for each call (`call_log`) and read them back. Where calls have values, `groups` sums up their
//! latency by one, and `shared_values` finds those that the slow calls have in common.

mod call_log;
mod explain;
mod gather;
mod groups;
mod histogram;
mod per_stack;
mod shared_values;
mod slowest;

pub(crate) use call_log::{Logged, fold_log};
pub(crate) use explain::{Explanation, explain, explain_each};
pub(in crate::analysis) use gather::{Gatherer, SingleCalls};
pub(crate) use gather::{MAX_CHARTED_SPLITS, Questions};
pub(crate) use groups::{Group, Grouping, groups};
pub(crate) use histogram::{Histogram, histograms};
pub(crate) use slowest::{SlowCall, Step, slowest};
