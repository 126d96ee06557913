//! The eBPF `programs` with their `settings`, the tracepoints and clocks that need no cookies, and
//! the raw system calls beneath it all.

pub(super) mod clocks;
pub(super) mod interrupts;
pub(super) mod parallel;
pub(super) mod programs;
pub(super) mod settings;
pub(super) mod sys;
