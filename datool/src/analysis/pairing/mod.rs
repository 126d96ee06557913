//! Turns events into intervals: the calls, waits and states of each thread.
//!
//! The `analyzer` finds each event's `thread`. That thread's `sched` clock splits its time into
//! running and waiting, and the `stack` on which the event happened pairs entries with exits. A
//! thread's `history` says what it did while another waited for it. The starts and ends of `--span`
//! belong to no thread, and `spans` pairs them. Nor do the reads and writes on sockets, of which
//! `requests` makes requests.

pub(super) mod analyzer;
mod history;
pub(super) mod requests;
mod sched;
pub(super) mod spans;
mod stack;
pub(super) mod thread;
