//! Names what a running trace meets: stacks, and `syscalls`.
//!
//! The `symbolizer` takes a `raw_stack`, has `unwind` find its frames in the process's address `space`,
//! and gives them `numbers`. A `perf_map` names generated code, `wait_object` says what a wait was on,
//! and `sources` adds lines and inlined functions later. `stubs` leads out of the code of jump probes.

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod numbers;
mod perf_map;
pub(super) mod raw_stack;
pub(super) mod sources;
mod space;
pub(super) mod stubs;
pub(super) mod symbolizer;
pub(super) mod syscalls;
mod unwind;
mod wait_object;
