//! The notes of `datool why`, which changes its probes as it learns. They let a recording give the
//! same answer again.

use serde::{Deserialize, Serialize};

/// What the search was asked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SearchStart {
    /// As its site names it; `None` if the search picks one.
    pub(crate) function: Option<String>,
    /// The processes that were named. Others, such as their children, count only if these are idle.
    pub(crate) pids: Vec<u32>,
    /// A wait for a CPU that this process had is no cause.
    pub(crate) datool_pid: u32,
    pub(crate) budget_percent: f64,
    /// The words of `datool trace` for the same target, and for the same probes beside user functions.
    pub(crate) trace_words: Vec<String>,
}

/// A stretch of the search with one set of probes. It lasts until the probes change again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Round {
    /// From this moment all its probes are there.
    pub(crate) time_ns: u64,
    /// The functions whose slow calls are set against their typical ones. A pause has none.
    pub(crate) subjects: Vec<String>,
    /// Functions inside the one subject, which are probed to count their calls.
    pub(crate) suspects: Vec<String>,
    /// All that have probes.
    pub(crate) probed: Vec<String>,
}

/// For how long a CPU limit has held the target back since the trace began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Throttling {
    pub(crate) cgroup: String,
    pub(crate) total_ns: u64,
}
