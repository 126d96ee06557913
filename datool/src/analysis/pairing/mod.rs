//! From events to calls and waits.
//!
//! The `analyzer` finds each event's `thread`. That thread's `sched` clock splits its time into
//! running and waiting, and the `stack` on which the event happened pairs entries with exits.

pub(super) mod analyzer;
mod sched;
mod stack;
pub(super) mod thread;
