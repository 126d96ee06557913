//! The notes that say why a trace was made. With them, a recording gives the same answer again.

use serde::{Deserialize, Serialize};

/// The datool process that made the trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tracer {
    /// A wait for a CPU that this process had is no cause.
    pub(crate) pid: u32,
    /// The words of `datool trace` for the same target, and for the same probes beside user functions.
    pub(crate) trace_words: Vec<String>,
}

/// What `datool why` was asked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SearchStart {
    /// The function, as its site names it; `None` if the search picks one.
    pub(crate) function: Option<String>,
    /// The processes that were named. Others, such as their children, count only if these are idle.
    pub(crate) pids: Vec<u32>,
    pub(crate) budget_percent: f64,
    /// Whether the target had a listener when the search began, so that requests are worth waiting for.
    #[serde(default)]
    pub(crate) expects_requests: bool,
    /// Whether the user has asked for the requests, so that the search does not give up waiting for them.
    #[serde(default)]
    pub(crate) insists_on_requests: bool,
}

/// What a dump of `datool watch` is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dump {
    pub(crate) occasion: Occasion,
    /// The function that stalled, or after a signal all that were watched.
    pub(crate) functions: Vec<String>,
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
        /// When it began, on the events' clock. Older recordings do not say.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        start_ns: Option<u64>,
        /// What the server's slower requests had lately taken, if the limit was made of that.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        usual_ns: Option<u64>,
        /// Whether it is a request that nobody has read.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_unread: bool,
    },
    Signal,
}

/// For how long a CPU limit has held its processes back since the trace began. Older recordings have the
/// sum over the CPUs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Throttling {
    pub(crate) cgroup: String,
    pub(crate) total_ns: u64,
    /// The processes in the cgroup. Older recordings have none, and mean all of the target's.
    #[serde(default)]
    pub(crate) pids: Vec<u32>,
}
