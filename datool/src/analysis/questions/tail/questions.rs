//! What a report can be asked about single calls.

use super::groups::Grouping;
use crate::session::Format;

/// The HTML page explains every function, but only from this many of its first calls in each shard.
pub(crate) const MAX_CHARTED_SPLITS: u64 = 100_000;

/// What a report is asked about single calls.
///
/// Functions are given by name. Namesakes, such as a system call and its wrapper, each get an
/// answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Questions {
    /// How many of the slowest calls to show.
    pub(crate) slowest: Option<usize>,
    /// The function to which the slowest calls are limited.
    pub(crate) slowest_of: Option<String>,
    /// The function whose slow calls are to be explained.
    pub(crate) explain: Option<String>,
    /// The function whose durations are to be shown in a histogram.
    pub(crate) histogram: Option<String>,
    /// The value by which calls are to be grouped.
    pub(crate) by: Option<Grouping>,
    /// Whether the user has asked nothing. A trace with values then gets [`Self::of_values`],
    /// beside the usual report.
    pub(crate) are_defaults: bool,
    /// Whether to keep what the HTML page draws: every call's time, every thread's states, and each
    /// function's own slowest calls and explanation.
    pub(crate) charts: bool,
}

impl Questions {
    /// The questions that a format asks by itself.
    pub(crate) fn of_format(format: Format) -> Self {
        const PAGES_SLOWEST_CALLS: usize = 25;
        let is_page = format == Format::Html;
        Self {
            slowest: is_page.then_some(PAGES_SLOWEST_CALLS),
            charts: is_page,
            are_defaults: matches!(format, Format::Text | Format::Json),
            ..Self::default()
        }
    }

    /// The default questions for a trace with values: the slowest of the calls that have values,
    /// and the latency for each string.
    pub(in crate::analysis) fn of_values() -> Self {
        Self {
            slowest: Some(5),
            by: Some(Grouping::FirstText),
            are_defaults: true,
            ..Self::default()
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self { are_defaults: self.are_defaults, ..Self::default() }
    }

    /// The names of the functions that are asked about.
    pub(crate) fn functions(&self) -> impl Iterator<Item = &String> {
        [&self.slowest_of, &self.explain, &self.histogram].into_iter().flatten()
    }
}
