//! Writes a [`Profile`] out, one file for each format.

mod csv;
mod json;
mod listing;
mod table;
mod text;
mod words;

use std::io::{self, Write};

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
}

impl Format {
    /// Whether the format has no place for warnings, so that they must go to stderr.
    pub(crate) fn omits_warnings(self) -> bool {
        self == Self::Csv
    }
}

#[derive(Clone, Copy)]
pub(crate) struct View {
    pub(crate) format: Format,
    pub(crate) per_thread: bool,
    /// How many levels of the call tree to show.
    pub(crate) depth: usize,
}

/// Text comes with colours: write it to a stream that strips them where they are not wanted.
pub(crate) fn write(profile: &Profile, view: View, out: &mut dyn Write) -> io::Result<()> {
    match view.format {
        Format::Text => text::write(profile, view, out),
        Format::Json => json::write(profile, view.depth, out),
        Format::Csv => csv::write(profile, out),
    }
}
