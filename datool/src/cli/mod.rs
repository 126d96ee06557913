//! The subcommands. Each parses, calls and prints.
//!
//! They share `input`, `output` and `messages`. `tracing` shows the stages of a live trace in order,
//! and `recorder` takes its stream.

mod compare;
mod da_tool_sh;
mod diff;
mod doctor;
mod extras;
mod input;
mod list;
mod messages;
mod output;
mod recorder;
mod report;
mod top;
mod trace;
mod tracing;
mod watch;
mod why;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use clap::{Command, CommandFactory as _, FromArgMatches as _, Parser};

use crate::session::{Plan, TraceFlags, UsageError, watch_flags::WatchFlags};

/// A function-latency tracer for Linux: where did this thread's time go?
#[derive(Parser)]
#[command(name = "datool", version, max_term_width = 100)]
enum Cli {
    /// Find the cause of a process's slow calls
    #[command(after_help = why::EXAMPLES)]
    Why(Box<why::Flags>),
    /// Trace processes, record the events, and print a report
    #[command(after_help = trace::EXAMPLES)]
    Trace(Box<TraceFlags>),
    /// Print the report of a recording or of tracefs text; needs no root
    Report(Box<report::Flags>),
    /// Trace processes, and show the last seconds live
    Top(Box<top::Flags>),
    /// Trace for good: serve metrics, and keep the evidence of each stall
    #[command(after_help = watch::EXAMPLES)]
    Watch(Box<WatchFlags>),
    /// Show how each function changed between two recordings
    Diff(diff::Flags),
    /// Show how functions vary over ranks, hosts and CPUs, and name the stragglers
    Compare(compare::Flags),
    /// Show which functions can be traced, and how
    List(list::Flags),
    /// Try each kernel facility and say what works, or look for stray breakpoints in a process
    Doctor(doctor::Flags),
    /// Print datool.h, the C header that marks regions
    Header,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    #[command(hide = true)]
    ManPages { directory: PathBuf },
}

fn command() -> Command {
    Cli::command().mut_subcommands(|sub| match sub.get_name() {
        "top" => top::hide_unused_flags(sub),
        "why" => why::adapt_flags(sub),
        "watch" => watch::adapt_flags(sub),
        _ => sub,
    })
}

/// Runs datool with the process's own arguments, and returns its exit status.
pub fn main() -> ExitCode {
    messages::install();
    let program = std::env::args_os().next().unwrap_or_default();
    if Path::new(&program).ends_with(da_tool_sh::NAME) {
        return da_tool_sh::main().into();
    }
    ExitCode::from(run().unwrap_or_else(|error| {
        log::error!("{error:#}");
        if error.is::<UsageError>() { 2 } else { 1 }
    }))
}

fn run() -> Result<u8> {
    let matches = command().get_matches();
    let own = matches.subcommand().map_or(&matches, |(_, flags)| flags);
    match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Cli::Why(flags) => why::run(&flags, own),
        Cli::Trace(_) => trace::run(&Plan::new(own)?),
        Cli::Report(flags) => report::run(&flags).map(|()| 0),
        Cli::Top(flags) => top::run(&flags, own),
        Cli::Watch(flags) => watch::run(&flags, own),
        Cli::Diff(flags) => diff::run(&flags),
        Cli::Compare(flags) => compare::run(&flags).map(|()| 0),
        Cli::List(flags) => list::run(&flags).map(|()| 0),
        Cli::Doctor(flags) => doctor::run(&flags),
        Cli::Header => extras::header().map(|()| 0),
        Cli::Completions { shell } => extras::completions(shell, &command()).map(|()| 0),
        Cli::ManPages { directory } => extras::man_pages(&directory, command()).map(|()| 0),
    }
}
