//! Questions about the slow calls: which they were, how slow, and what made them so.
//!
//! The `questions` are answered from the same pass that makes the profile. `gather` hands each
//! interval to the modules that want it, and what they keep ends up in `single_calls`.
//!
//! - The `slowest` calls can be picked on the way.
//! - What counts as slow for `explain` is known only at the end, so it reads back the `splits` of the
//!   calls' times.
//! - The buckets of a `histogram` or a chart are also known only at the end, so `call_log` spools a few
//!   bytes for each call.
//! - Where calls have values, `groups` sums up their latency by one value, and `shared_values` finds the
//!   values that the slow calls have in common.

mod call_log;
mod explain;
mod gather;
mod groups;
mod histogram;
mod questions;
mod shared_values;
mod single_calls;
mod slowest;
mod splits;

pub(crate) use call_log::{Logged, fold_log};
pub(crate) use explain::{Explanation, explain, explain_each};
pub(in crate::analysis) use gather::Gatherer;
pub(crate) use groups::{Group, Grouping, groups};
pub(crate) use histogram::{Histogram, histograms};
pub(crate) use questions::{MAX_CHARTED_SPLITS, Questions};
pub(in crate::analysis) use single_calls::SingleCalls;
pub(crate) use slowest::{SlowCall, Step, slowest};
