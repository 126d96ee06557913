//! Writes a [`Profile`] out, one file for each format.

mod answers;
mod bolt;
mod comparison;
mod csv;
mod da_tool;
mod groups;
mod json;
mod listing;
mod table;
mod text;
mod words;

use std::io::{self, Write};

pub(crate) use answers::Questions;
pub(crate) use comparison::write_comparison;
pub(crate) use da_tool::{FILE_NAMES as DA_TOOL_FILES, write_file as write_da_tool_file};
pub(crate) use listing::write_listing;
pub(crate) use words::{count, printable};

use self::answers::Answers;
use crate::analysis::{Profile, Timeline};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// For people
    Text,
    /// Everything, for programs
    Json,
    /// One row for each function
    Csv,
    /// da-tool's tree, and its four result files if a directory is given
    DaTool,
    /// The same, with the two scheduler files in da-tool's later layout
    DaToolV2,
    /// The samples of one binary, for `llvm-bolt -data`
    Bolt,
}

impl Format {
    pub(crate) fn is_da_tool(self) -> bool {
        matches!(self, Self::DaTool | Self::DaToolV2)
    }

    /// What the reader must know, and this format has no place for.
    pub(crate) fn omitted_warnings(self, profile: &Profile) -> Vec<String> {
        match self {
            Self::Text | Self::Json => Vec::new(),
            Self::Csv | Self::Bolt => profile.warnings.clone(),
            Self::DaTool | Self::DaToolV2 => {
                [profile.warnings.clone(), da_tool::caveats(profile)].concat()
            }
        }
    }
}

/// The formats of a report on several recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum SummaryFormat {
    /// For people
    Text,
    /// For programs
    Json,
}

pub(crate) struct View {
    pub(crate) format: Format,
    pub(crate) per_thread: bool,
    /// How many levels of the call tree to show.
    pub(crate) depth: usize,
    /// da-tool's `p` lines, which limit all but its scheduler files.
    pub(crate) tids: Vec<u32>,
    pub(crate) questions: Questions,
}

impl View {
    pub(crate) fn new(format: Format) -> Self {
        Self {
            format,
            per_thread: false,
            depth: usize::MAX,
            tids: Vec::new(),
            questions: Questions::default(),
        }
    }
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
        Format::Text => text::write(profile, view, &Answers::find(timeline, &view.questions)?, out),
        Format::Json => {
            json::write(profile, view.depth, &Answers::find(timeline, &view.questions)?, out)
        }
        Format::Csv => csv::write(profile, out),
        Format::DaTool | Format::DaToolV2 => da_tool::write(profile, view, out),
        Format::Bolt => bolt::write(profile, out),
    }
}
