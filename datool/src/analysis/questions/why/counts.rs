//! Tells more calls of a function from slower ones. That takes counts, which only a traced function has.

use super::{
    cause::{Cause, Pattern},
    compare::Comparison,
    evidence::Evidence,
    record::{Tally, Times, fraction},
    tuning::Tuning,
};
use crate::analysis::Sampling;

/// The mean number of a callee's calls in one call of the subject, and their mean time together.
fn means(times: &Times, callee: &str, evidence: &Evidence) -> (f64, f64) {
    let mut all = Tally::default();
    for tally in evidence.ids_of(callee).filter_map(|id| times.callees.get(&id)) {
        all.add(*tally);
    }
    let calls = times.calls.count as f64;
    (fraction(all.count as f64, calls), fraction(all.ns as f64, calls))
}

/// `None` if the callee was not counted, or shows none of the extra time.
fn pattern_of(
    callee: &str,
    comparison: &Comparison,
    evidence: &Evidence,
    tuning: &Tuning,
) -> Option<Pattern> {
    let (slow, slow_ns) = means(&comparison.slow, callee, evidence);
    let (typical, typical_ns) = means(&comparison.typical, callee, evidence);
    if slow_ns <= typical_ns {
        return None;
    }
    if typical < tuning.least_share * slow.min(1.0) {
        return Some(Pattern::OnlyWhenSlow);
    }
    // The count must have grown more than the time of each call has.
    let growth_of_count = fraction(slow, typical);
    let growth_of_each_call = fraction(fraction(slow_ns, typical_ns), growth_of_count);
    let is_repeated = slow >= 2.0;
    if is_repeated && growth_of_count >= tuning.unlike_factor.max(growth_of_each_call) {
        return Some(Pattern::MoreCalls { function: callee.into(), slow, typical });
    }
    Some(Pattern::Slower)
}

/// Gives a cause the pattern of the outermost counted function on its path that is more than just slower.
pub(super) fn refine(
    cause: &mut Cause,
    comparison: &Comparison,
    evidence: &Evidence,
    sampling: &Sampling,
    tuning: &Tuning,
) {
    let callees = cause.callees(sampling);
    for (index, callee) in callees.iter().enumerate() {
        let Some(pattern) = pattern_of(&callee.name, comparison, evidence, tuning) else {
            continue;
        };
        // A function that is slower may well make more calls of the next one.
        let is_innermost = index + 1 == callees.len() && cause.ends_in_a_callee(sampling);
        if pattern != Pattern::Slower || is_innermost {
            cause.pattern = pattern;
            cause.telling = Some(callee.name.clone());
            return;
        }
    }
}
