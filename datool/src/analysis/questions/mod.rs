//! The questions that a profile's sums cannot answer by themselves.
//!
//! - `tail` keeps what the questions about slow calls need.
//! - A `timeline` goes through a trace's single calls again. `difference` uses it to compare two traces,
//!   and `compare` to compare the ranks of a job.
//! - `recent` has the last seconds of a running trace.
//! - `meter` passes on the calls of a trace that never ends.
//! - `why` finds the cause of a function's slow calls, and `search` steers a running trace until that
//!   is clear.

pub(crate) mod compare;
pub(crate) mod difference;
pub(crate) mod meter;
mod per_stack;
pub(crate) mod recent;
pub(crate) mod search;
pub(crate) mod tail;
pub(super) mod timeline;
pub(crate) mod why;
