//! From a running program to the cause of its slow calls.
//!
//! One pass gathers the `evidence`: a `survey` of where the threads are, the `calls` of each probed
//! function by their durations, their `stalls` while the probes pause, the `overhead`, and the `floods` of
//! calls that no request would survive. From that,
//!
//! - `candidates` picks the functions that may serve requests;
//! - a `comparison` sets one function's slow calls against its typical ones, and finds the `causes`
//!   along the `paths` of their stacks; their `pattern` tells more calls from slower ones;
//! - the `answer` chooses among the functions, and gives the verdict;
//! - the `search` decides what to probe next, and when to stop, within its `credit`.
//!
//! Nothing here needs a kernel, and the answer depends on the stream alone, so a recording gives it again.

mod answer;
mod calls;
mod candidates;
mod causes;
mod comparison;
mod credit;
mod evidence;
mod floods;
mod overhead;
mod paths;
mod pattern;
mod search;
mod stalls;
mod survey;

pub(crate) use answer::{Answer, Doubt, Verdict};
pub(crate) use causes::{Cause, CauseKind};
pub(in crate::analysis) use evidence::{Evidence, EvidenceGatherer};
pub(crate) use pattern::Pattern;
pub(crate) use search::{Decision, EARLIEST_ANSWER_NS, Limits, Search};

use crate::analysis::{Profile, Sampling, SearchLog};

/// All that is known at one moment of a search.
#[derive(Clone, Copy)]
pub(crate) struct Case<'a> {
    pub(in crate::analysis) evidence: &'a Evidence,
    pub(in crate::analysis) log: &'a SearchLog,
    pub(in crate::analysis) sampling: &'a Sampling,
    pub(in crate::analysis) begin_ns: u64,
    pub(in crate::analysis) elapsed_ns: u64,
    /// On the clock of the events, the moment up to which all have come.
    pub(in crate::analysis) settled_ns: u64,
}

impl Case<'_> {
    /// Whether the function that the user has given ends in a jump to one that is called in a tight loop.
    fn has_hot_tail_call(&self) -> bool {
        let given = self.log.start.function.as_deref();
        given.is_some_and(|function| self.evidence.floods.comes_from_tail_of(function))
    }

    /// How far the stream is behind the present.
    fn lag_ns(&self) -> u64 {
        self.begin_ns.saturating_add(self.elapsed_ns).saturating_sub(self.settled_ns)
    }

    /// For how long the function's calls have been compared, as far as the stream has come.
    fn compared_ns(&self, function: &str) -> u64 {
        let detached_at_ns =
            self.evidence.detached_at_ns.get(function).copied().unwrap_or(u64::MAX);
        let until_ns = self.settled_ns.min(self.begin_ns.saturating_add(detached_at_ns));
        self.log.time_ns(until_ns, |round| round.compared().iter().any(|name| name == function))
    }
}

/// `None` unless `why` made the trace.
pub(crate) fn answer(profile: &Profile) -> Option<Answer> {
    Some(Answer::of(Case {
        evidence: profile.evidence.as_ref()?,
        log: profile.search.as_ref()?,
        sampling: &profile.sampling,
        begin_ns: profile.begin_ns,
        elapsed_ns: profile.duration_ns,
        settled_ns: profile.begin_ns.saturating_add(profile.duration_ns),
    }))
}

/// Zero for a whole of nothing.
fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
