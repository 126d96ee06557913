//! `datool compare`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{input::Input, output};
use crate::{
    analysis::{Options, compare::Comparison},
    report::{SummaryFormat, write_comparison},
    session::Format,
};

#[derive(Args)]
pub(super) struct Flags {
    /// One recording for each rank, as `trace -o 'run-%h-%r.data'` writes them
    #[arg(required = true, value_name = "RECORDING")]
    recordings: Vec<PathBuf>,

    /// The report's format [default: by the extension of its file, or text]
    #[arg(long)]
    format: Option<SummaryFormat>,

    /// Write the report to this file
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
}

pub(super) fn run(flags: &Flags) -> Result<()> {
    output::check_not_among(flags.output.as_deref(), &flags.recordings)?;
    let mut comparison = Comparison::default();
    for path in &flags.recordings {
        let mut input = Input::open(path, None)?;
        let profile = input.analyse(&Options::default())?;
        comparison.add(path.display().to_string(), &mut input.timeline(&profile))?;
    }
    let is_json = flags.output.as_deref().and_then(Format::of_path) == Some(Format::Json);
    let format =
        flags.format.unwrap_or(if is_json { SummaryFormat::Json } else { SummaryFormat::Text });
    output::write_to(flags.output.as_deref(), |out| write_comparison(&comparison, format, out))
}
