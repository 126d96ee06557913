//! A profile's figures for one function.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    analysis::{Apart, Counts, Detail, Latency, Reason, Waits},
    event::{FunctionKind, Method, ReturnRule},
};

/// One function's figures, over all threads and call paths.
///
/// Figures that include callees count only the function's *outermost* frames, so that the time of a
/// recursive call counts once.
#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) module: String,
    /// The name that da-tool's formats show.
    pub(crate) legacy_name: Option<String>,
    pub(crate) kind: FunctionKind,
    pub(crate) return_rule: ReturnRule,
    /// How the function's first site was probed.
    pub(in crate::analysis) method: Method,
    /// The number of calls that have no duration, by reason.
    pub(crate) incomplete: BTreeMap<Reason, u64>,
    /// How long the longest incomplete call lasted at least, for each reason that [gives a lower
    /// bound](Reason::gives_lower_bound).
    pub(crate) at_least_ns: BTreeMap<Reason, u64>,
    /// Complete calls that were timed only up to a tail jump.
    pub(crate) tail_jumps: u64,
    /// The time in the outermost frames, callees included.
    pub(crate) total_ns: u64,
    /// The part of `total_ns` that was spent off the CPU.
    pub(crate) off_cpu_ns: u64,
    /// The time outside traced callees, less the time that is known to be off the CPU.
    pub(crate) self_ns: u64,
    pub(crate) is_go: bool,
    /// The waits in the outermost frames, callees included.
    pub(crate) waits: Waits,
    /// What the counters counted in the outermost frames, callees included.
    pub(crate) counts: Counts,
    /// The waits, counts and samples outside traced callees.
    pub(crate) own: Detail,
    /// The failed calls by error number, if the function's results are such numbers.
    pub(crate) errors: BTreeMap<u16, u64>,
    /// The estimated cost of tracing within `total_ns`, or taken out of it; `None` if unmeasured.
    pub(crate) cost_ns: Option<u64>,
    /// When the function's probes were removed, counted from the trace's beginning.
    pub(crate) detached_at_ns: Option<u64>,
    /// The expressions whose values were read at the function's calls.
    pub(crate) expressions: BTreeSet<String>,
    /// For an event, how often it was hit. Hits count as calls, but have no latency.
    pub(crate) hits: u64,
    /// The latency of all complete calls.
    pub(crate) all: Option<Latency>,
    /// The latency of the calls that succeeded, according to `return_rule`.
    pub(crate) ok: Option<Latency>,
    /// The latency of the calls that failed, according to `return_rule`.
    pub(crate) failed: Option<Latency>,
    /// For requests: the time from the arrival of a complete one to its first read.
    pub(crate) queue: Option<Latency>,
    /// For requests: how many turns of their connections were none, by reason.
    pub(crate) apart: BTreeMap<Apart, u64>,
}

impl Function {
    /// Whether the name, as a user has given it, stands for this function.
    pub(crate) fn is_named(&self, given: &str) -> bool {
        self.kind.is_named(&self.name, given)
    }

    pub(crate) fn calls(&self) -> u64 {
        Latency::calls_of(self.all) + self.hits
    }

    /// Whether enough of the self time is unknown to matter.
    pub(crate) fn is_uncertain(&self) -> bool {
        self.own.waits.casts_doubt_on(self.self_ns)
    }

    /// How long the longest incomplete call lasted at least.
    pub(crate) fn longest_incomplete_ns(&self) -> Option<u64> {
        self.at_least_ns.values().copied().max()
    }

    pub(crate) fn is_called(&self) -> bool {
        self.calls() + self.incomplete_calls() > 0 || !self.apart.is_empty()
    }

    pub(crate) fn incomplete_calls(&self) -> u64 {
        self.incomplete.values().sum()
    }
}
