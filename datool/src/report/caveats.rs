//! What a reader must know beside the figures, for the formats that have no mark for it.

use std::collections::BTreeSet;

use super::words::counted;
use crate::{analysis::Profile, phrases::some_of};

/// The profile's own warnings, and the doubts that the text report marks in its tables.
pub(super) fn all(profile: &Profile) -> Vec<String> {
    let doubts = [uncertain_self_times(profile), unseen_wakeups(profile)];
    profile.warnings.iter().cloned().chain(doubts.into_iter().flatten()).collect()
}

pub(super) fn uncertain_self_times(profile: &Profile) -> Option<String> {
    let uncertain = || profile.functions.iter().filter(|function| function.is_uncertain());
    let why = why_unknown(uncertain().map(|function| function.is_go))?;
    let names = some_of(uncertain().map(|function| &function.name), 6);
    Some(format!(
        "the self time of {names} may include waiting, as its state is partly unknown: {why}"
    ))
}

/// Takes whether each of the uncertain figures is of Go code. `None` if there are none.
pub(super) fn why_unknown(is_go: impl IntoIterator<Item = bool>) -> Option<String> {
    let causes: BTreeSet<bool> = is_go.into_iter().collect();
    let text = |is_go| match is_go {
        true => "Go parks goroutines without telling the kernel",
        false => "the trace lacks context switches",
    };
    (!causes.is_empty()).then(|| Vec::from_iter(causes.into_iter().map(text)).join(", and "))
}

pub(super) fn unseen_wakeups(profile: &Profile) -> Option<String> {
    let unseen: u64 = profile.threads.iter().map(|thread| thread.sched.unseen_wakeups).sum();
    (unseen > 0).then(|| {
        format!(
            "the wait for a CPU counts as asleep or blocked after {} that went unseen",
            counted(unseen, "wake-up")
        )
    })
}
