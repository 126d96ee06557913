//! The report for people: a header, the call tree, latency, and scheduling.

mod counters;
mod latency;
mod requests;
mod samples;
mod scheduling;
mod syscalls;
mod tail;
mod tree;
mod values;
mod waits;
mod why;

use std::io::{self, Write};

use super::{
    Answers, View, deaths, groups,
    style::{BOLD, DIM, KERNEL, write_warnings},
    words::{count, counted, duration, printable, subject, system},
};
use crate::{
    analysis::{Function, Profile},
    event::FunctionKind,
};

/// A report that is asked about the slow calls shows only the answers. That of `why` comes first.
pub(super) fn write(
    profile: &Profile,
    view: &View,
    answers: &Answers,
    out: &mut dyn Write,
) -> io::Result<()> {
    for sentence in deaths::sentences(profile) {
        writeln!(out, "{BOLD}{sentence}{BOLD:#}\n")?;
    }
    let questions = &profile.options().questions;
    let is_asked = !questions.is_empty() && !questions.are_defaults;
    if let Some(answer) = answers.why.as_ref().filter(|_| view.is_only_answer || !is_asked) {
        why::write(profile, answer, out)?;
        if view.is_only_answer && questions.is_empty() {
            return why::write_own_warnings(profile, answer, out);
        }
        writeln!(out)?;
    }
    header(profile, out)?;
    let names = names(&profile.functions);
    if is_asked || view.is_only_answer {
        return tail::write(profile, answers, &names, out);
    }
    let groups = groups::of(&profile.threads, view.per_thread);
    tree::write(&groups, &names, view, profile.is_compensated, out)?;
    latency::write(&profile.functions, &names, out)?;
    requests::write_apart(&profile.functions, &names, out)?;
    tail::write(profile, answers, &names, out)?;
    syscalls::write(&profile.functions, out)?;
    counters::write(profile, &names, out)?;
    waits::write(profile, out)?;
    samples::write(profile, &names, out)?;
    scheduling::write(profile, &groups, &names, out)
}

fn header(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let origin = &profile.origin;
    writeln!(out, "{BOLD}Trace of {}{BOLD:#}", printable(&subject(profile)))?;
    if let Some(system) = system(origin) {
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
    write_warnings(&profile.warnings, out)?;
    profile
        .remarks
        .iter()
        .try_for_each(|text| writeln!(out, "{DIM}note: {}{DIM:#}", printable(text)))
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
            FunctionKind::User | FunctionKind::Region | FunctionKind::Event
                if namesakes[&(&function.name, function.kind)] > 1 =>
            {
                format!("{name} [{module}]")
            }
            FunctionKind::User | FunctionKind::Request => name,
            FunctionKind::Region | FunctionKind::Span | FunctionKind::Event => {
                format!("{name} [{}]", function.kind.name())
            }
            FunctionKind::Syscall if only_syscalls => name,
            FunctionKind::Syscall => format!("{KERNEL}{name} [syscall]{KERNEL:#}"),
            FunctionKind::Kernel => format!("{KERNEL}{name} [{module}]{KERNEL:#}"),
        }
    };
    functions.iter().map(name).collect()
}
