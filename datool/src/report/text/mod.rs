//! The report for people: a header, the call tree, latency, and scheduling.

mod groups;
mod latency;
mod scheduling;
mod tree;

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::{
    View,
    table::BOLD,
    words::{count, counted, duration, printable},
};
use crate::{
    analysis::{Function, Profile},
    event::FunctionKind,
};

const WARNING: Style = AnsiColor::Yellow.on_default();
const KERNEL: Style = AnsiColor::Cyan.on_default();

pub(super) fn write(profile: &Profile, view: &View, out: &mut dyn Write) -> io::Result<()> {
    header(profile, out)?;
    let (groups, names) =
        (groups::of(&profile.threads, view.per_thread), names(&profile.functions));
    tree::write(&groups, &names, view.depth, profile.is_compensated, out)?;
    latency::write(&profile.functions, &names, out)?;
    scheduling::write(&groups, &names, out)
}

fn header(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let origin = &profile.origin;
    writeln!(out, "{BOLD}Trace of {}{BOLD:#}", printable(&origin.target))?;
    if !origin.kernel.is_empty() {
        let system = format!(
            "{} on {}, Linux {} {}",
            origin.started_at, origin.host, origin.kernel, origin.arch
        );
        writeln!(out, "{}, {}", printable(&system), counted(origin.cpus.into(), "CPU"))?;
    }
    writeln!(
        out,
        "{}, {}, {} lost, {}",
        duration(profile.duration_ns),
        counted(profile.received, "event"),
        count(profile.lost),
        counted(profile.functions.iter().map(Function::incomplete_calls).sum(), "incomplete call"),
    )?;
    profile.warnings.iter().try_for_each(|warning| {
        writeln!(out, "{WARNING}warning:{WARNING:#} {}", printable(warning))
    })
}

/// Each function's name, with what it takes to tell it from the others.
fn names(functions: &[Function]) -> Vec<String> {
    let mut namesakes = std::collections::HashMap::<_, usize>::new();
    functions
        .iter()
        .for_each(|function| *namesakes.entry((&function.name, function.kind)).or_default() += 1);
    let only_syscalls = functions.iter().all(|function| function.kind == FunctionKind::Syscall);
    let name = |function: &Function| {
        let (name, module) = (printable(&function.name), printable(&function.module));
        match function.kind {
            FunctionKind::User if namesakes[&(&function.name, function.kind)] > 1 => {
                format!("{name} [{module}]")
            }
            FunctionKind::User => name,
            FunctionKind::Syscall if only_syscalls => name,
            FunctionKind::Syscall => format!("{KERNEL}{name} [syscall]{KERNEL:#}"),
            FunctionKind::Kernel => format!("{KERNEL}{name} [{module}]{KERNEL:#}"),
        }
    };
    functions.iter().map(name).collect()
}
