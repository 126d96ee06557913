//! Tells more calls of a function from slower ones, by the counts of the rounds that probed it.

use super::{Case, calls::Tally, causes::Cause, comparison::Comparison, fraction};
use crate::event::Symbol;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pattern {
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
            Self::Slower => "slower",
            Self::MoreCalls { .. } => "more_calls",
            Self::OnlyWhenSlow => "only_when_slow",
        }
    }

    /// `None` if the counts are not known, or show none of the extra time.
    fn of_suspect(case: Case<'_>, subject: &Symbol, suspect: &str) -> Option<Self> {
        let rounds = case.evidence.calls.iter().filter(|((name, _), _)| *name == subject.name);
        let counted = rounds.filter_map(|((_, suspects), calls)| {
            Some((
                suspects.iter().position(|it| it == suspect)?,
                Comparison::new(case, subject, calls),
            ))
        });
        let (index, comparison) = counted.max_by_key(|(_, it)| it.slow.sums.calls.count)?;
        let [(slow, slow_ns), (typical, typical_ns)] =
            [&comparison.slow.sums, &comparison.typical.sums].map(|sums| {
                let Tally { count, ns } = sums.suspects.get(index).copied().unwrap_or_default();
                let mean = |sum: u64| fraction(sum as f64, sums.calls.count as f64);
                (mean(count), mean(ns))
            });
        let (by_count, by_time) = (fraction(slow, typical), fraction(slow_ns, typical_ns));
        match () {
            () if slow_ns <= typical_ns => None,
            () if typical < 0.05 * slow.min(1.0) => Some(Self::OnlyWhenSlow),
            // The count must have grown more than the time of each call has.
            () if by_count >= 2.0 && by_count * by_count >= by_time && slow >= 2.0 => {
                Some(Self::MoreCalls { function: suspect.into(), slow, typical })
            }
            () => Some(Self::Slower),
        }
    }

    /// That of the outermost function on the path which is more than just slower.
    pub(super) fn confirm(case: Case<'_>, subject: &Symbol, cause: &mut Cause) {
        let suspects = cause.suspects(case.sampling);
        let counted = suspects
            .iter()
            .filter_map(|it| Some((Self::of_suspect(case, subject, &it.name)?, &it.name)));
        let mut counted = Vec::from_iter(counted);
        let is_counted_to_the_end = counted.last().map(|(_, name)| *name)
            == suspects.last().map(|it| &it.name)
            && cause.ends_in_a_suspect(case.sampling);
        let telling = counted.iter().position(|(pattern, _)| *pattern != Self::Slower);
        if let Some(at) = telling.or(counted.len().checked_sub(1).filter(|_| is_counted_to_the_end))
        {
            let (pattern, name) = counted.swap_remove(at);
            (cause.pattern, cause.telling) = (pattern, Some(name.clone()));
        }
    }
}
