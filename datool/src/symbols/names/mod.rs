//! Names what a running trace meets: stacks, and `syscalls`.
//!
//! The `symbolizer` takes a `raw_stack`, has `unwind` find its frames in the process's address `space`,
//! and gives them `numbers`. The `languages` add the frames of Python, Java and JavaScript, and a `perf_map` names
//! other generated code. `wait_object` says what a wait was on,
//! and `sources` adds lines and inlined functions later. `stubs` leads out of the code of jump probes.

mod cursor;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
pub(super) mod languages;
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
