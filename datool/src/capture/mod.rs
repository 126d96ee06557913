//! Loads the eBPF programs, attaches them, and drains their records into a stream of events.
//!
//! Every probe is held by a file descriptor and nothing is pinned, so all of it goes however datool
//! ends. User probes change the target's code, and so have a process of their own to hold them.
//!
//! - Before: the `tracer` loads the `programs` with their `settings`, has `calibration` measure them,
//!   and attaches `user_probes`, `kernel_probes`, `interrupts` and the `ticker`.
//! - During: the `collector` drains the `rings`, whose records `decode` and `counters` turn into
//!   events. `late` probes new code, and `budget` picks the probes that cost too much.
//!   `health` notices those that cannot fire.
//! - After: `removal` takes the probes out, with a `handover` if others must stay.
//!
//! Beneath those lie `sys`, the raw system calls; `host`; and the `children` that datool starts.

#![allow(unsafe_code, reason = "raw system calls and `fork` live here, and nowhere else")]

mod budget;
mod calibration;
mod children;
mod collector;
mod counters;
mod decode;
mod facilities;
mod handover;
mod health;
mod host;
mod interrupts;
mod kernel_probes;
mod late;
mod parallel;
mod programs;
mod removal;
mod repair;
mod rings;
mod settings;
mod signals;
mod sys;
mod ticker;
mod tracer;
mod user_probes;

pub(crate) use children::{Launch, ProbeHolder, TerminalKeeper, sudo_user};
pub(crate) use collector::{Collector, Observer, Progress};
pub(crate) use facilities::try_facilities;
pub(crate) use host::{
    check_access, origin,
    threads::{check_process, debugger_of, keep_running},
};
pub(crate) use repair::repair;
pub(crate) use signals::DeferredSignals;
pub(crate) use tracer::Tracer;
