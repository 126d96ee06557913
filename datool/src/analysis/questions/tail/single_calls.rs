//! What a finished pass has kept to answer the questions about single calls.

use std::sync::Arc;

use super::{groups::Group, slowest::SlowCall};
use crate::recording::Spool;

/// What one pass has kept of single calls. Threads and functions have that pass's numbers, not the
/// profile's.
#[derive(Clone, Debug)]
pub(in crate::analysis) struct SingleCalls {
    /// Where the pass's threads begin among those of the merged sums.
    pub(super) first_thread: usize,
    pub(super) slowest: Vec<SlowCall>,
    pub(super) splits: Arc<Spool>,
    pub(super) log: Arc<Spool>,
    pub(super) groups: Vec<Group>,
    /// The values of the explained functions' calls.
    pub(super) values: Arc<Spool>,
}

impl SingleCalls {
    /// Adjusts for a merge into sums that already have this many threads.
    pub(in crate::analysis) fn after(self, threads: usize) -> Self {
        Self { first_thread: self.first_thread + threads, ..self }
    }
}
