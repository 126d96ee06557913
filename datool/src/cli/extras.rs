//! The files that go with the program: its C header, shell completions and man pages.

use std::path::Path;

use anyhow::{Context as _, Result};
use clap::Command;
use clap_complete::Shell;

use super::output;

pub(super) fn header() -> Result<()> {
    output::write_bytes_to(None, |out| out.write_all(include_bytes!("../../include/datool.h")))
}

pub(super) fn completions(shell: Shell, mut command: Command) -> Result<()> {
    // Into memory first: the library panics at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "datool", &mut script);
    output::write_bytes_to(None, |out| out.write_all(&script))
}

pub(super) fn man_pages(directory: &Path, command: Command) -> Result<()> {
    clap_mangen::generate_to(command, directory)
        .with_context(|| format!("cannot write to {}", directory.display()))
}
