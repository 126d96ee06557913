//! Questions about the slow calls: which they were, how slow, and what made them so.

mod explain;
mod histogram;
mod slowest;

pub(crate) use explain::{Explanation, explain};
pub(crate) use histogram::Histogram;
pub(crate) use slowest::{SlowCall, Slowest, Step, slowest};
