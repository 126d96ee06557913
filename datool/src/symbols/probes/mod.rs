//! Turns a spec's patterns into probes.
//!
//! `resolution` is the way in. For each process, `user` has `search` find the functions, and `misses` keeps
//! track of those that it does not find. `selection` gives each its `probe`s, as far as an `inspection` of
//! its code and the process's `hazards` allow, and adds the `sentinels` that the analysis needs. What is
//! found or skipped goes into the `catalog`. Later, `memory` shows whether the breakpoints are really
//! there, and `inlining` which calls they miss. `signatures` adds values and return types. `polls` warns
//! of coroutines, and `aliases` of functions that share their code. The `extras` have probes of their own:
//! `regions`, `usdt`, `spans` and Go's `parking`. In a launched command, `jumps` can take the breakpoints'
//! place.

mod aliases;
pub(super) mod catalog;
mod copying;
mod extras;
mod hazards;
mod inlining;
mod inspection;
pub(super) mod jumps;
pub(super) mod memory;
mod misses;
mod parking;
mod polls;
pub(super) mod probe;
mod regions;
pub(super) mod resolution;
mod search;
mod selection;
mod sentinels;
mod signatures;
mod spans;
mod usdt;
pub(super) mod user;
