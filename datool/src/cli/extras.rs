//! The files that go with the program: its C header, shell completions and man pages.

use std::path::Path;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;

use super::output;

pub(super) fn header() -> Result<()> {
    output::write_bytes_to(None, |out| out.write_all(include_bytes!("../../include/datool.h")))
}

pub(super) fn completions(shell: Shell, command: &Command) -> Result<()> {
    // Into memory first: the library panics at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut without_hidden(command), "datool", &mut script);
    output::write_bytes_to(None, |out| out.write_all(&script))
}

/// The library would offer hidden flags and commands too.
fn without_hidden(command: &Command) -> Command {
    Command::new(command.get_name().to_owned())
        .about(command.get_about().cloned().unwrap_or_default())
        .version(env!("CARGO_PKG_VERSION"))
        .disable_version_flag(command.get_version().is_none())
        .args(command.get_arguments().filter(|flag| !flag.is_hide_set()))
        .subcommands(command.get_subcommands().filter(|sub| !sub.is_hide_set()).map(without_hidden))
}

pub(super) fn man_pages(directory: &Path, command: Command) -> Result<()> {
    let command = command
        .mut_subcommands(|sub| sub.version(env!("CARGO_PKG_VERSION")).disable_version_flag(true));
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(command, directory))
        .map_err(|error| output::unwritable(directory, error))
}
