//! What needs more than one profile's sums.
//!
//! A `timeline` goes through a trace's single calls again. `tail` uses it for the slow calls,
//! `difference` for two traces and `compare` for the ranks of a job. `recent` has the last seconds of
//! a running trace.

pub(crate) mod compare;
pub(crate) mod difference;
pub(crate) mod recent;
pub(crate) mod tail;
pub(super) mod timeline;
