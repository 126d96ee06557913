//! The subcommands. Each parses, calls and prints.

mod compare;
mod da_tool_sh;
mod doctor;
mod input;
mod list;
mod messages;
mod output;
mod report;
mod trace;

use std::{path::Path, process::ExitCode};

use clap::{CommandFactory as _, FromArgMatches as _, Parser};

use crate::session::{Plan, TraceFlags, UsageError};

const HEADER: &[u8] = include_bytes!("../../include/datool.h");

/// A function-latency tracer for Linux: where did this thread's time go?
#[derive(Parser)]
#[command(name = "datool", version, max_term_width = 100)]
enum Cli {
    /// Trace processes, record the events, and print a report
    #[command(after_help = trace::EXAMPLES)]
    Trace(Box<TraceFlags>),
    /// Print the report of a recording or of tracefs text; needs no root
    Report(Box<report::Flags>),
    /// Show how functions vary over ranks, hosts and CPUs, and name the stragglers
    Compare(compare::Flags),
    /// Show which functions can be traced, and how
    List(list::Flags),
    /// Try each kernel facility, and say what works
    Doctor,
    /// Print datool.h, the C header that marks regions
    Header,
}

/// Runs datool with the process's own arguments, and returns its exit status.
pub fn main() -> ExitCode {
    messages::install();
    let program = std::env::args_os().next().unwrap_or_default();
    if Path::new(&program).ends_with(da_tool_sh::NAME) {
        return da_tool_sh::main().into();
    }
    let matches = Cli::command().get_matches();
    let outcome = match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Cli::Trace(_) => Plan::new(matches.subcommand().map_or(&matches, |(_, flags)| flags))
            .map_err(Into::into)
            .and_then(|plan| trace::run(&plan)),
        Cli::Report(flags) => report::run(&flags).map(|()| 0),
        Cli::List(flags) => list::run(&flags).map(|()| 0),
        Cli::Compare(flags) => compare::run(&flags).map(|()| 0),
        Cli::Doctor => doctor::run(),
        Cli::Header => output::write_to(None, |out| out.write_all(HEADER)).map(|()| 0),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        log::error!("{error:#}");
        if error.is::<UsageError>() { 2 } else { 1 }
    }))
}
