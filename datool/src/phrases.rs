//! Pieces of messages that several stages need.

/// The words that mark the warnings about a trace's tables, which the answer of `why` allows for.
pub(crate) mod about_tables {
    pub(crate) const PARTLY_PROBED: &str = "had probes for only a part of the trace";
    pub(crate) const IN_BURSTS: &str = "to keep within its budget, the search";
    pub(crate) const INCOMPLETE: &str = "is incomplete, and so in no percentile";
    pub(crate) const LATECOMERS: &str = "came during the trace";
    pub(crate) const FEW_SAMPLES: &str = "samples were taken";
    pub(crate) const COSTLY_PROBES: &str = "tracing costs more than the work itself";
    pub(crate) const STRAY_CALLS: &str = "calls of other functions were slowed too";

    pub(crate) const ALL: [&str; 7] =
        [IN_BURSTS, PARTLY_PROBED, INCOMPLETE, LATECOMERS, FEW_SAMPLES, COSTLY_PROBES, STRAY_CALLS];
}

/// A part of the warning about a debugger, which cannot wait for the end of a trace.
pub(crate) const DEBUGGER: &str = "A debugger's breakpoint";

/// How the object of a wait begins if the thread was stopped, and so not asleep on anything.
pub(crate) const STOPPED_BY: &str = "stopped by";

/// Such as `a, b, c and 4 more`.
pub(crate) fn some_of<S: AsRef<str>>(names: impl IntoIterator<Item = S>, named: usize) -> String {
    let mut names = names.into_iter();
    let first: Vec<S> = names.by_ref().take(named).collect();
    let list = first.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => list,
        more => format!("{list} and {more} more"),
    }
}

/// The remedy for a name that is unknown, if it may be a misspelling of some candidates.
pub(crate) fn did_you_mean<'a>(
    wanted: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let near = near_matches(wanted, candidates);
    (!near.is_empty()).then(|| format!("did you mean `{}`?", near.join("`, `")))
}

/// Up to three, nearest first.
fn near_matches<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let allowed = (wanted.len() / 4).clamp(1, 4) + 1;
    let lower = wanted.to_lowercase();
    let mut near: Vec<(usize, &str)> = candidates
        .into_iter()
        .filter_map(|candidate| {
            if candidate.strip_suffix(wanted).is_some_and(|scope| scope.ends_with([':', '.'])) {
                return Some((0, candidate));
            }
            (candidate.len().abs_diff(wanted.len()) <= allowed)
                .then(|| (strsim::osa_distance(&lower, &candidate.to_lowercase()), candidate))
        })
        .filter(|(distance, _)| *distance <= allowed && *distance < wanted.len())
        .collect();
    near.sort_unstable();
    near.dedup();
    // A slip of one key explains it.
    if near.first().is_some_and(|(distance, _)| *distance == 1) {
        near.retain(|(distance, _)| *distance == 1);
    }
    near.into_iter().take(3).map(|(_, candidate)| candidate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_says_how_many_it_leaves_out() {
        assert_eq!(
            [2, 3].map(|named| some_of(["a", "b", "c"], named)),
            ["a, b and 1 more", "a, b, c"]
        );
    }
}
