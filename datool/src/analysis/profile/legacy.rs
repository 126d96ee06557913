//! The part of a profile that only da-tool's formats show.

use crate::analysis::{Latency, Totals};

/// What da-tool's formats show of a thread beyond its tree.
#[derive(Clone, Debug)]
pub(crate) struct Legacy {
    /// The time from the start of the thread's first counted call or wait to the end of its last.
    pub(crate) valid_ns: u64,
    /// The totals of the tree's root, which hold the waits that were in no call.
    pub(crate) top_level: Totals,
    pub(crate) rows: Vec<LegacyRow>,
    pub(crate) switches: Vec<Switch>,
}

/// The latency of one function on one thread.
#[derive(Clone, Debug)]
pub(crate) struct LegacyRow {
    /// An index into the profile's functions, or `None` for the row of the thread's waits.
    pub(crate) function: Option<usize>,
    /// The latency of three classes of calls: all of them, the ones whose result is not negative as
    /// an `int`, and the ones whose result is.
    pub(crate) classes: [Option<Latency>; 3],
}

/// A context switch to or from the thread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Switch {
    pub(crate) time_ns: u64,
    pub(crate) cpu: u32,
    pub(crate) is_out: bool,
}
