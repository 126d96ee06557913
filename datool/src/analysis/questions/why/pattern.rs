//! Tells more calls of a function from slower ones. That takes counts, which only a function that the user
//! has named has.

use super::{
    Case,
    calls::{Sums, Tally},
    causes::Cause,
    comparison::Comparison,
    fraction,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pattern {
    /// Stacks alone cannot tell these two apart.
    SlowerOrMoreCalls,
    Slower,
    /// With the function, and the means of its calls in a slow and in a typical call of the subject.
    MoreCalls {
        function: String,
        slow: f64,
        typical: f64,
    },
    OnlyWhenSlow,
}

impl Pattern {
    pub(crate) fn key(&self) -> &'static str {
        match self {
            Self::SlowerOrMoreCalls | Self::Slower => "slower",
            Self::MoreCalls { .. } => "more_calls",
            Self::OnlyWhenSlow => "only_when_slow",
        }
    }

    /// `None` if the callee was not counted, or shows none of the extra time.
    fn of_callee(case: Case<'_>, comparison: &Comparison<'_>, callee: &str) -> Option<Self> {
        // `unprobed_calls` were seen only in stacks, so nothing was counted in them.
        let means = |sums: &Sums, unprobed_calls: u64| {
            let mut all = Tally::default();
            for tally in case.evidence.numbers_of(callee).filter_map(|it| sums.callees.get(&it)) {
                all.add(*tally);
            }
            let calls = sums.calls.count.saturating_sub(unprobed_calls) as f64;
            (fraction(all.count as f64, calls), fraction(all.ns as f64, calls))
        };
        let (slow, slow_ns) = means(&comparison.slow.sums, comparison.stalls);
        let (typical, typical_ns) = means(&comparison.typical.sums, 0);
        if slow_ns <= typical_ns {
            return None;
        }
        if typical < 0.05 * slow.min(1.0) {
            return Some(Self::OnlyWhenSlow);
        }
        // The count must have grown more than the time of each call has.
        let (by_count, by_time) = (fraction(slow, typical), fraction(slow_ns, typical_ns));
        if by_count >= 2.0 && by_count * by_count >= by_time && slow >= 2.0 {
            return Some(Self::MoreCalls { function: callee.into(), slow, typical });
        }
        Some(Self::Slower)
    }
}

/// Gives a cause the pattern of the outermost counted function on its path that is more than just slower.
pub(super) fn add_counts(case: Case<'_>, comparison: &Comparison<'_>, cause: &mut Cause) {
    let callees = cause.callees(case.sampling);
    for (index, callee) in callees.iter().enumerate() {
        let Some(pattern) = Pattern::of_callee(case, comparison, &callee.name) else { continue };
        // A function that is slower may well make more calls of the next one.
        let is_innermost = index + 1 == callees.len() && cause.ends_in_a_callee(case.sampling);
        if pattern != Pattern::Slower || is_innermost {
            cause.pattern = pattern;
            cause.telling = Some(callee.name.clone());
            return;
        }
    }
}
