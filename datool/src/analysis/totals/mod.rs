//! Adds calls and waits up into a profile.
//!
//! The `aggregator` adds each call that ends to the `tree` of call paths, and to its function's
//! entry in `functions`, which keeps durations in a `series`. `legacy` keeps what only da-tool's
//! formats need. These figures become `sums`, which can be merged. At the end, `summary` makes the
//! profile from the sums and the `overview` of the trace, and adds the `warnings` that they call
//! for.
//!
//! Long waits take another way: `wait_sums` adds them up, and `wait_sites` makes a report's rows of
//! them.

pub(super) mod aggregator;
pub(super) mod functions;
mod legacy;
pub(super) mod overview;
pub(super) mod series;
pub(super) mod summary;
pub(super) mod sums;
pub(super) mod tree;
pub(super) mod wait_sites;
pub(super) mod wait_sums;
mod warnings;
