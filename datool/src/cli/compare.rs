//! `datool compare`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::{input::Input, output};
use crate::{
    analysis::{Options, questions::compare::Comparison},
    report,
    session::Format,
};

#[derive(Clone, Copy, ValueEnum)]
enum CompareFormat {
    /// For people
    Text,
    /// For programs (.json)
    Json,
}

#[derive(Args)]
pub(super) struct Flags {
    /// One recording for each rank, as `trace -o 'run-%h-%r.data'` writes them
    #[arg(required = true, value_name = "RECORDING")]
    recordings: Vec<PathBuf>,

    /// The report's format [default: by the extension of its file, or text]
    #[arg(long)]
    format: Option<CompareFormat>,

    /// Write the report to this file; - for stdout
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

pub(super) fn run(flags: &Flags) -> Result<()> {
    let path = output::file_of(flags.output.as_deref());
    output::check_not_among(path, &flags.recordings)?;
    let mut comparison = Comparison::default();
    for path in &flags.recordings {
        let mut input = Input::open(path, None)?;
        let profile = input.analyse(&Options::default())?;
        comparison.add(path.display().to_string(), &mut input.timeline(&profile))?;
    }

    let by_extension = || output::format_of(path, &[(Format::Json, CompareFormat::Json)]);
    match flags.format.or_else(by_extension).unwrap_or(CompareFormat::Text) {
        CompareFormat::Text => {
            output::write_to(path, |out| report::write_comparison_text(&comparison, out))
        }
        CompareFormat::Json => {
            output::write_bytes_to(path, |out| report::write_comparison_json(&comparison, out))
        }
    }
}
