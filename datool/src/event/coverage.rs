//! Changes in what a running trace observes.
//!
//! Each change is a [`Note::Coverage`](super::Note::Coverage), at its own time among the events. So the
//! analysis always knows which source was on, for whom, and at what weight.

use serde::{Deserialize, Serialize};

use super::{SiteId, WaitSource};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum CoverageChange {
    /// The probes on user functions are being replaced, so no call counts until the next round.
    ProbesChanging,
    /// All probes of this round are now in place.
    Round(Round),
    /// The probes of this site were removed, to keep within the budget.
    Detached { site: SiteId },
    /// These sites get their probes back from now on. No call may pair across this moment.
    AttachedAgain { sites: Vec<SiteId> },
    /// From now on this rule says which waits get a stack.
    Waits(WaitSource),
    /// A process that was already running is traced from now on.
    Joined(Newcomer),
    /// This process is still running, but is no longer traced.
    Left { pid: u32 },
    /// Some probes were missing for a moment, so no call may pair across it.
    Gap,
    /// From now on the trace observes this much. It begins at the full level.
    Level { level: Level },
    /// A change that a later release has added.
    #[serde(other)]
    Unknown,
}

/// How much a trace of requests observes. On a busy server it can afford the full level only in *bursts*.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Level {
    /// Only the starts and ends of threads are seen.
    Off,
    /// Requests are timed, and the quick ones are only counted. Nothing is seen of what their threads do.
    Counts,
    #[default]
    Full,
}

/// A stretch of a search with one set of probes. It lasts until the probes change again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Round {
    /// The functions whose slow calls are set against their typical ones. A pause has none.
    pub(crate) subjects: Vec<String>,
    /// All functions that have probes.
    pub(crate) probed: Vec<String>,
    /// In a pause: the earlier subjects that have turned out to serve no requests.
    pub(crate) rejected: Vec<String>,
    /// The earlier subjects that have lost their probes for good, since they jump to a function that is too hot
    /// to probe.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) hot_tail_callers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Newcomer {
    pub(crate) pid: u32,
    /// True if it is no target, and is traced only because a target waits for it. It gets no probes.
    pub(crate) is_bystander: bool,
    /// The id and the name of each of its threads.
    pub(crate) threads: Vec<(u32, String)>,
}
