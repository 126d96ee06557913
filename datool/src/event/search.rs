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
    /// Set if there was no search, and the stream is a dump of `datool watch`.
    #[serde(default)]
    pub(crate) dump: Option<Occasion>,
}

impl SearchStart {
    /// The limit that a dump's stall has passed, if it is one of this function.
    pub(crate) fn limit_ns(&self, function: &str) -> Option<u64> {
        match self.dump? {
            Occasion::Stall { limit_ns, .. } if self.function.as_deref() == Some(function) => {
                Some(limit_ns)
            }
            _ => None,
        }
    }
}

/// Why a dump was written.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub(crate) enum Occasion {
    /// A call took too long. One that has not ended has taken `duration_ns` so far.
    Stall {
        limit_ns: u64,
        duration_ns: u64,
        has_ended: bool,
    },
    Signal,
}

/// A stretch of the search with one set of probes. It lasts until the probes change again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Round {
    /// From this moment all its probes are there.
    pub(crate) time_ns: u64,
    /// The functions whose slow calls are set against their typical ones. A pause has none.
    pub(crate) subjects: Vec<String>,
    /// Only in older recordings: functions inside the one subject, whose probes slowed its calls.
    #[serde(default)]
    pub(crate) suspects: Vec<String>,
    /// All that have probes.
    pub(crate) probed: Vec<String>,
    /// In a round without subjects: those of the last ones that have turned out to serve no requests.
    #[serde(default)]
    pub(crate) passed: Vec<String>,
}

impl Round {
    /// The subjects whose calls in it are fit to compare.
    pub(crate) fn compared(&self) -> &[String] {
        if self.suspects.is_empty() { &self.subjects } else { &[] }
    }
}

/// For how long a CPU limit has held the target back since the trace began. Older recordings have the
/// sum over the CPUs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Throttling {
    pub(crate) cgroup: String,
    pub(crate) total_ns: u64,
}
