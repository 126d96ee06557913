//! datool, a function-latency tracer for Linux.
//!
//! The command line is the interface; this library exists so that the program can be tested.
//! Data flows one way: `session` makes a spec, `symbols` finds its sites, `capture` or
//! `recording` yields events, `analysis` makes a profile, and `report` writes it out.

mod analysis;
mod capture;
mod cli;
mod event;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod governor;
mod parallel;
mod phrases;
mod recording;
mod report;
mod session;
mod symbols;
mod watch;

pub use cli::main;
