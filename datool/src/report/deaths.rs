//! The words for a target that has died. Every report that has room for words opens with them.

use super::words::{counted, duration, printable};
use crate::{analysis::Profile, event::Death};

const SHOWN_DEATHS: usize = 3;

/// Such as `process 1234 (shop) was killed by SIGSEGV`.
pub(crate) fn fate(death: &Death) -> String {
    let end = match &death.signal {
        Some(signal) => format!("was killed by {}", printable(signal)),
        None => format!("exited with status {}", death.status),
    };
    format!("process {} ({}) {end}", death.pid, printable(&death.comm))
}

/// For a list of warnings. A failing status alone is left out: that is how many programs end.
pub(super) fn warnings(profile: &Profile) -> Vec<String> {
    let was_any_killed = profile.deaths.iter().any(|death| death.signal.is_some());
    if was_any_killed { sentences(profile) } else { Vec::new() }
}

/// Printable, and none if nothing died.
pub(super) fn sentences(profile: &Profile) -> Vec<String> {
    let mut sentences = Vec::new();
    for death in profile.deaths.iter().take(SHOWN_DEATHS) {
        let after = duration(death.time_ns.saturating_sub(profile.begin_ns));
        let verb = if death.signal.is_some() { "died" } else { "failed" };
        let mut sentence = format!("The target {verb}: {}, {after} into the trace.", fate(death));
        if death.signal.as_deref() == Some("SIGTRAP") && !profile.functions.is_empty() {
            sentence += " A probe does that to a program that copies the probed code; \
                         --sample and --waits change no code.";
        }
        sentences.push(sentence);
    }
    if let more @ 1.. = profile.deaths.len().saturating_sub(SHOWN_DEATHS) {
        sentences.push(format!("The JSON report has {}.", counted(more as u64, "more death")));
    }
    sentences
}
