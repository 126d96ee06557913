//! From calls and waits to a profile.
//!
//! The `aggregator` adds each call that ends to the `tree` of paths and to its entry in `functions`,
//! whose durations are a `series`. Those become `sums`, which merge. At the end, `summary` makes the
//! profile of them, of the `overview` of the trace, and of the `warnings` that they call for. The long
//! waits go their own way, from `wait_sums` to `wait_sites`.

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
