//! The subcommands. Each parses, calls and prints.

mod doctor;
mod list;
mod messages;
mod output;
mod report;
mod trace;

use std::process::ExitCode;

use clap::{CommandFactory as _, FromArgMatches as _, Parser};

use crate::session::{TraceFlags, UsageError};

/// A function-latency tracer for Linux: where did this thread's time go?
#[derive(Parser)]
#[command(name = "datool", version, max_term_width = 100)]
enum Cli {
    /// Trace processes, record the events, and print a report
    #[command(after_help = trace::EXAMPLES)]
    Trace(Box<TraceFlags>),
    /// Print the report of a recording; needs no root
    Report(report::Flags),
    /// Show which functions can be traced, and how
    List(list::Flags),
    /// Try each kernel facility, and say what works
    Doctor,
}

/// Runs datool with the process's own arguments, and returns its exit status.
pub fn main() -> ExitCode {
    messages::install();
    let matches = Cli::command().get_matches();
    let outcome = match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Cli::Trace(_) => trace::run(matches.subcommand().map_or(&matches, |(_, flags)| flags)),
        Cli::Report(flags) => report::run(&flags).map(|()| 0),
        Cli::List(flags) => list::run(&flags).map(|()| 0),
        Cli::Doctor => doctor::run(),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        log::error!("{error:#}");
        if error.is::<UsageError>() { 2 } else { 1 }
    }))
}
