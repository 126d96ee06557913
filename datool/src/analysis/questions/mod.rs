//! What needs more than one profile's sums.
//!
//! `tail` keeps what the questions about slow calls need. A `timeline` goes through a trace's single
//! calls again: `difference` uses it for two traces, and `compare` for the ranks of a job. `recent` has
//! the last seconds of a running trace. `why` finds the cause of a function's slow calls, and `search`
//! steers a running trace until that is clear.

pub(crate) mod compare;
pub(crate) mod difference;
pub(crate) mod meter;
pub(crate) mod recent;
pub(crate) mod search;
pub(crate) mod tail;
pub(super) mod timeline;
pub(crate) mod why;
