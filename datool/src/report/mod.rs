//! Writes a [`Profile`] out, one file or folder for each format; [`write`] picks it.
//!
//! `comparison`, `difference`, `listing` and `live` are the output of `compare`, `diff`, `list` and
//! `top`. The formats share `answers`, `below`, `caveats`, `deaths`, `flame`, `groups`, `heaviest`, `stack_words`,
//! `style`, `table`, `value_words`, `answer_words` and `words`.

mod answer_words;
mod answers;
mod below;
mod bolt;
mod caveats;
mod comparison;
mod csv;
mod da_tool;
mod deaths;
mod difference;
mod flame;
mod flamegraph;
mod folded;
mod groups;
mod heaviest;
mod html;
mod json;
mod listing;
pub(crate) mod live;
mod parquet;
mod path_words;
mod perfetto;
mod pprof;
mod stack_words;
mod style;
mod table;
mod text;
mod value_words;
mod wait_words;
mod words;

use std::io::{self, Write};

pub(crate) use answer_words::{BriefCause, occasion_of_dump};
pub(crate) use comparison::{write_comparison_json, write_comparison_text};
pub(crate) use da_tool::{FILE_NAMES as DA_TOOL_FILES, write_file as write_da_tool_file};
pub(crate) use deaths::fate;
pub(crate) use difference::{
    change_text, difference_warnings, write_difference_json, write_difference_text,
};
pub(crate) use flamegraph::write_differential;
pub(crate) use listing::write_listing;
pub(crate) use parquet::{FILE_NAMES as PARQUET_FILES, write as write_parquet};
pub(crate) use stack_words::brief_wait;
pub(crate) use words::{count, printable};

use self::answers::Answers;
use crate::{
    analysis::{Profile, Timeline},
    session::{Format, ViewFlags},
};

pub(crate) struct View {
    pub(crate) format: Format,
    pub(crate) per_thread: bool,
    /// How many levels of the call tree to show.
    pub(crate) depth: usize,
    /// da-tool's `p` lines, which limit all but its scheduler files.
    pub(crate) tids: Vec<u32>,
    /// Whether text ends after the answer of `why`.
    pub(crate) is_only_answer: bool,
}

impl View {
    pub(crate) fn new(format: Format) -> Self {
        Self {
            format,
            per_thread: false,
            depth: usize::MAX,
            tids: Vec::new(),
            is_only_answer: false,
        }
    }
}

impl From<&ViewFlags> for View {
    fn from(flags: &ViewFlags) -> Self {
        let depth = flags.depth.map_or(usize::MAX, |depth| depth as usize);
        Self { per_thread: flags.per_thread, depth, ..Self::new(flags.format()) }
    }
}

/// What the reader must know, and this format has no place for that is sure to be seen. The
/// profile's own warnings come first.
pub(crate) fn omitted_warnings(profile: &Profile, format: Format) -> Vec<String> {
    let mut warnings = match format {
        Format::Text | Format::Json | Format::Html => return Vec::new(),
        Format::DaTool | Format::DaToolV2 => {
            [profile.warnings.clone(), da_tool::caveats(profile)].concat()
        }
        Format::Perfetto => perfetto::warnings(profile),
        Format::Bolt | Format::Parquet => profile.warnings.clone(),
        Format::Csv | Format::Flamegraph | Format::Folded | Format::Pprof => caveats::all(profile),
    };
    warnings.extend(deaths::warnings(profile));
    warnings
}

/// For a report that common tools cannot read as it is.
pub(crate) fn warning_of_depth(profile: &Profile, view: &View) -> Option<String> {
    let mut level = Vec::from_iter(profile.threads.iter().flat_map(|thread| &thread.tree));
    let mut depth = 0;
    while view.format == Format::Json && !level.is_empty() && depth < view.depth {
        level = level.iter().flat_map(|node| &node.children).collect();
        depth += 1;
    }
    let most = json::MAX_READABLE_DEPTH;
    (depth > most).then(|| {
        format!(
            "the call tree is {depth} calls deep, which jq and other readers of JSON refuse; \
             give --depth {most} or less"
        )
    })
}

/// The cause and the remedy, if this profile cannot be shown in that format.
pub(crate) fn check(profile: &Profile, format: Format) -> Result<(), String> {
    if format == Format::Bolt { bolt::module(profile).map(drop) } else { Ok(()) }
}

/// Text comes with colours: write it to a stream that strips them where they are not wanted.
pub(crate) fn write(
    timeline: &mut Timeline<'_>,
    view: &View,
    out: &mut dyn Write,
) -> io::Result<()> {
    let profile = timeline.profile;
    match view.format {
        Format::Text => text::write(profile, view, &Answers::find(profile)?, out),
        Format::Json => json::write(profile, view.depth, &Answers::find(profile)?, out),
        Format::Csv => csv::write(profile, out),
        Format::DaTool | Format::DaToolV2 => da_tool::write(profile, view, out),
        Format::Html => html::write(profile, view, out),
        Format::Flamegraph => flamegraph::write(profile, view, out),
        Format::Folded => folded::write(profile, view, out),
        Format::Perfetto => perfetto::write(timeline, out),
        Format::Pprof => pprof::write(profile, view, out),
        Format::Bolt => bolt::write(profile, out),
        Format::Parquet => Err(io::Error::other("these tables need a directory")),
    }
}
