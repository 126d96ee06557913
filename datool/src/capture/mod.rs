//! Loads the eBPF programs, attaches them, and drains their records into a stream of events.
//!
//! Every probe is held by a file descriptor and nothing is pinned, so the kernel removes all of
//! it however datool ends.

#![allow(unsafe_code, reason = "raw system calls and `fork` live here, and nowhere else")]

mod account;
mod budget;
mod calibration;
mod collector;
mod counters;
mod decode;
mod facilities;
mod handover;
mod host;
mod interrupts;
mod keeper;
mod kernel_probes;
mod late;
mod launch;
mod programs;
mod removal;
mod rings;
mod sys;
mod threads;
mod ticker;
mod tracer;
mod user_probes;

pub(crate) use account::sudo_user;
pub(crate) use collector::{Collector, Observer, Progress};
pub(crate) use facilities::try_facilities;
pub(crate) use host::{check_access, origin};
pub(crate) use keeper::TerminalKeeper;
pub(crate) use launch::Launch;
pub(crate) use threads::check_process;
pub(crate) use tracer::Tracer;
