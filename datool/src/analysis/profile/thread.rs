//! A profile's figures for one thread.

use std::collections::BTreeSet;

use crate::{
    analysis::{Detail, Legacy, Node, Scheduling},
    event::ThreadSnapshot,
};

/// One thread's figures, which may include those of threads that were [`Folded`] into it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Thread {
    pub(crate) pid: u32,
    /// The thread's id, or zero for a CPU's idle task.
    pub(crate) tid: u32,
    pub(crate) comm: String,
    pub(crate) sched: Scheduling,
    pub(crate) tree: Vec<Node>,
    /// The waits, counts and samples outside the calls in `tree`.
    pub(crate) outside: Detail,
    /// Whether the thread sent no event at all.
    pub(crate) silent: bool,
    /// The thread's state when the trace ended, if it still existed.
    pub(crate) at_end: Option<ThreadSnapshot>,
    /// The calls that were open when the trace ended, outermost first, as indexes into the
    /// profile's functions.
    pub(crate) open_calls: Vec<usize>,
    pub(crate) legacy: Option<Legacy>,
    pub(crate) folded: Folded,
}

/// The other threads whose figures were added to a thread's. See
/// [`Options::folds_threads`](crate::analysis::Options::folds_threads).
#[derive(Clone, Debug, Default)]
pub(crate) struct Folded {
    pub(crate) threads: u64,
    pub(crate) pids: BTreeSet<u32>,
    pub(crate) has_other_names: bool,
}

/// What the threads of a pool have in common: their name, with `*` for each number.
pub(crate) fn pool_name(comm: &str) -> String {
    let mut characters: Vec<char> =
        comm.chars().map(|c| if c.is_ascii_digit() { '*' } else { c }).collect();
    characters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    characters.into_iter().collect()
}
