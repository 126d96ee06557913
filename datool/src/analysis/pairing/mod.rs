//! From events to calls and waits.
//!
//! The `analyzer` finds each event's `thread`. That thread's `sched` clock splits its time into
//! running and waiting, and the `stack` on which the event happened pairs entries with exits. A
//! thread's `history` says what it did while another waited for it.

pub(super) mod analyzer;
mod history;
pub(super) mod requests;
mod sched;
mod stack;
pub(super) mod thread;
