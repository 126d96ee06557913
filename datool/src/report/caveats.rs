//! What a reader must know beside the figures, for the formats that have no mark for it.

use super::words::counted;
use crate::{analysis::Profile, phrases::some_of};

/// The profile's own warnings, and the doubts that the text report marks in its tables.
pub(super) fn all(profile: &Profile) -> Vec<String> {
    let doubts = [uncertain_self_times(profile), unseen_wakeups(profile)];
    profile.warnings.iter().cloned().chain(doubts.into_iter().flatten()).collect()
}

pub(super) fn uncertain_self_times(profile: &Profile) -> Option<String> {
    let uncertain = profile.functions.iter().filter(|function| function.is_uncertain);
    let names = Some(some_of(uncertain.map(|function| &function.name), 6))
        .filter(|names| !names.is_empty())?;
    Some(format!(
        "the self time of {names} may include waiting: switches are missing, or Go may have parked the goroutine"
    ))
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
