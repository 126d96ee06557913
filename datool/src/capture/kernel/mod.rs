//! The eBPF `programs` with their `settings` and their `gate`, the tracepoints and clocks that need
//! no cookies, and the raw system calls beneath it all.

pub(super) mod clocks;
mod direct_reads;
pub(super) mod gate;
pub(super) mod hooks;
pub(super) mod interrupts;
pub(super) mod levels;
mod patched_code;
mod pieces;
pub(super) mod programs;
pub(super) mod reads;
pub(super) mod settings;
pub(super) mod sockets;
pub(super) mod stacks;
pub(super) mod sweeps;
pub(super) mod sys;
