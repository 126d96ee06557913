//! Turns a plan's patterns into probes.
//!
//! `resolution` is the way in. For each process, `user` has `search` find the functions. `selection`
//! gives each its `probe`s, as far as an `inspection` of its code and the process's `hazards` allow, and
//! adds the `markers` that the analysis needs. What is found or skipped goes into the `catalog`. Later,
//! `memory` shows whether the breakpoints are really there, and `inlining` which calls they miss.
//! `regions` and Go's `parking` have probes of their own.

pub(super) mod catalog;
mod hazards;
mod inlining;
mod inspection;
mod markers;
pub(super) mod memory;
mod parking;
pub(super) mod probe;
mod regions;
pub(super) mod resolution;
mod search;
mod selection;
pub(super) mod user;
