//! Flags, TOML and da-tool's config become one [`Plan`].

mod config;
mod counter;
mod flags;
pub(crate) mod job;
mod legacy_config;
mod pattern;
mod plan;
mod toml_config;
mod view;

pub(crate) use config::Config;
pub(crate) use counter::{Counter, CounterOrigin};
pub(crate) use flags::*;
pub(crate) use legacy_config::LegacyConfig;
pub(crate) use pattern::{Pattern, UserPattern};
pub(crate) use plan::{Plan, SYSTEM_CONFIG, Target};
pub(crate) use view::{CutCalls, Format, ViewFlags};

/// A mistake in the command line or a config file, which gets exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) String);

/// Up to three candidates that `wanted` may be a misspelling of, nearest first.
pub(crate) fn near_matches<'a>(
    wanted: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Vec<&'a str> {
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
    near.into_iter().take(3).map(|(_, candidate)| candidate).collect()
}
