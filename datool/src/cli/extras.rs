//! The files that go with the program: its C header, shell completions and man pages.

use std::path::Path;

use anyhow::Result;
use clap::{Arg, Command};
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
    let command = command.mut_subcommands(|sub| {
        let usage = sub.get_overridden_usage().map_or_else(|| synopsis(&sub), ToString::to_string);

        sub.version(env!("CARGO_PKG_VERSION")).disable_version_flag(true).override_usage(usage)
    });
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(command, directory))
        .map_err(|error| output::unwritable(directory, error))
}

/// The library's own leaves out the values that options take.
fn synopsis(command: &Command) -> String {
    let word = |argument: &Arg| {
        let value = match argument.get_value_names() {
            Some([name, ..]) => name.to_string(),
            _ => argument.get_id().as_str().to_uppercase(),
        };
        let short = argument.get_short().map(|short| format!("-{short}|")).unwrap_or_default();
        let text = match argument.get_long() {
            Some(long) if argument.get_action().takes_values() => {
                format!("{short}--{long} {value}")
            }
            Some(long) => format!("{short}--{long}"),
            None if argument.is_last_set() => format!("-- {value}..."),
            None if matches!(argument.get_action(), clap::ArgAction::Append) => value + "...",
            None => value,
        };
        if argument.is_required_set() { text } else { format!("[{text}]") }
    };
    let mut arguments: Vec<&Arg> = command.get_arguments().filter(|it| !it.is_hide_set()).collect();
    arguments.sort_by_key(|argument| argument.is_positional());
    let words = arguments.into_iter().map(word);
    words.fold(format!("datool {}", command.get_name()), |line, word| line + " " + &word)
}
