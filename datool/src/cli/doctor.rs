//! `datool doctor`.

use anstyle::AnsiColor;
use anyhow::{Context as _, Result};
use clap::Args;

use super::output;
use crate::{
    capture::{self, try_facilities},
    phrases::some_of,
    report::printable,
    session::Ids,
    symbols::{Breakpoints, Memory},
};

#[derive(Args)]
pub(super) struct Flags {
    /// Look for stray breakpoints in these processes, as a tracer that is killed can leave
    #[arg(short, long, value_parser = Ids::parse_pids, num_args = 1..)]
    pid: Vec<Ids>,

    /// Remove them. Those of a tracer that is running stay
    #[arg(long, requires = "pid")]
    repair: bool,
}

pub(super) fn run(flags: &Flags) -> Result<u8> {
    if flags.pid.is_empty() {
        return examine_kernel();
    }
    let mut status = 0;
    for pid in Ids::join(&flags.pid) {
        status |= examine_process(pid, flags.repair)?;
    }
    Ok(status)
}

/// The exit status is 1 if it has breakpoints in the end.
fn examine_process(pid: u32, repairs: bool) -> Result<u8> {
    capture::check_process(pid)?;
    anyhow::ensure!(
        !Memory::open(pid).is_some_and(|memory| memory.has_jumps()),
        "process {pid} has jump probes, and a breakpoint that a repair plants could corrupt them\n\
         help: they do no harm once their trace has ended; only a restart removes them"
    );
    let search = || {
        let found =
            Memory::open(pid).context("cannot open its memory").and_then(|it| it.breakpoints());
        found.map_err(|error| {
            anyhow::anyhow!("process {pid}: {error}\nhelp: run it again with sudo")
        })
    };
    let count = |found: &[Breakpoints]| found.iter().map(|file| file.offsets.len()).sum::<usize>();
    let (mut found, mut lines) = (search()?, Vec::new());
    if repairs && !found.is_empty() {
        capture::check_access()?;
        capture::repair(pid, &found)?;
        let before = count(&std::mem::replace(&mut found, search()?));
        lines.push(format!("stray breakpoints removed: {}", before.saturating_sub(count(&found))));
    }
    lines.push(match count(&found) {
        0 => format!("process {pid} has no breakpoints in its code"),
        count => format!("breakpoints in the code of process {pid}: {count}"),
    });
    lines.extend(found.iter().map(|file| {
        let (count, path) = (file.offsets.len(), file.file.path.display());
        format!("  {count} in {path}: {}", some_of(file.places(), 6))
    }));
    lines.extend((!found.is_empty()).then(|| match capture::debugger_of(pid) {
        Some((debugger, name)) => {
            format!("help: {name} (pid {debugger}) is attached, and may own them; detach it first")
        }
        None if repairs => "help: a tracer that is running owns these, and will remove them".into(),
        None => format!(
            "help: unless a tracer is running, they are stray and slow every call; \
             `sudo datool doctor -p {pid} --repair` removes them"
        ),
    }));
    output::write_to(None, |out| {
        lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))
    })?;
    Ok((!found.is_empty()).into())
}

/// The exit status is 1 if nothing can be traced.
fn examine_kernel() -> Result<u8> {
    let facilities = try_facilities();
    output::write_to(None, |out| {
        facilities.iter().try_for_each(|facility| match &facility.outcome {
            Ok(()) => {
                writeln!(out, "{0}yes{0:#}  {1}", AnsiColor::Green.on_default(), facility.name)
            }
            Err(error) => {
                let colour = if facility.is_essential { AnsiColor::Red } else { AnsiColor::Yellow };
                let explanation = format!("{error:#}").replace('\n', "\n     ");
                writeln!(out, "{0}no{0:#}   {1}: {explanation}", colour.on_default(), facility.name)
            }
        })
    })?;
    Ok(facilities.iter().any(|facility| facility.is_essential && facility.outcome.is_err()).into())
}
