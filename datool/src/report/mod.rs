//! Writes a [`Profile`] out, one file for each format.

mod csv;
mod da_tool;
mod json;
mod listing;
mod table;
mod text;
mod words;

use std::io::{self, Write};

pub(crate) use da_tool::{FILE_NAMES as DA_TOOL_FILES, write_file as write_da_tool_file};
pub(crate) use listing::write_listing;
pub(crate) use words::{count, printable};

use crate::analysis::Profile;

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
}

impl Format {
    pub(crate) fn is_da_tool(self) -> bool {
        matches!(self, Self::DaTool | Self::DaToolV2)
    }

    /// What the reader must know, and this format has no place for.
    pub(crate) fn omitted_warnings(self, profile: &Profile) -> Vec<String> {
        match self {
            Self::Text | Self::Json => Vec::new(),
            Self::Csv => profile.warnings.clone(),
            Self::DaTool | Self::DaToolV2 => {
                [profile.warnings.clone(), da_tool::caveats(profile)].concat()
            }
        }
    }
}

pub(crate) struct View {
    pub(crate) format: Format,
    pub(crate) per_thread: bool,
    /// How many levels of the call tree to show.
    pub(crate) depth: usize,
    /// da-tool's `p` lines, which limit all but its scheduler files.
    pub(crate) tids: Vec<u32>,
}

/// Text comes with colours: write it to a stream that strips them where they are not wanted.
pub(crate) fn write(profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
    match view.format {
        Format::Text => text::write(profile, view, out),
        Format::Json => json::write(profile, view.depth, out),
        Format::Csv => csv::write(profile, out),
        Format::DaTool | Format::DaToolV2 => da_tool::write(profile, view, out),
    }
}
