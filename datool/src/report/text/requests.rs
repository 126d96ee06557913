//! What only requests have: their time in the queue, the turns that were none, and their paths.

use std::io::{self, Write};

use crate::{
    analysis::{CallInterval, Function, Profile, Request},
    report::{
        path_words,
        table::Table,
        words::{count, duration},
    },
};

const SHOWN_SEGMENTS: usize = 20;

/// The table of the turns that are in no figure.
pub(super) fn write_apart(
    functions: &[Function],
    names: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut table = Table::new(&["TURNS"], "LISTENER AND REASON");
    for (function, name) in functions.iter().zip(names) {
        for (apart, turns) in &function.apart {
            table.row([count(*turns)], format!("{name}: {}", apart.text()));
        }
    }
    table.write("Turns of connections that were no requests", out)
}

pub(super) fn path(call: &CallInterval, request: &Request, profile: &Profile) -> Table {
    let mut table = Table::new(&["FROM", "DURATION"], "WHERE AND WHAT");
    let shown = path_words::notable(&request.path, SHOWN_SEGMENTS);
    let mut rest_ns = call.duration_ns;
    for segment in &shown {
        let indent = "  ".repeat(segment.hops().len());
        let from = format!("+{}", duration(segment.start_ns.saturating_sub(call.entry.start_ns)));
        let (place, title) =
            (path_words::place(segment, profile), path_words::title(segment, profile));
        table.row([from, duration(segment.duration_ns())], format!("{indent}{place}: {title}"));
        for line in path_words::details(segment, profile) {
            table.row([], format!("{indent}  {line}"));
        }
        rest_ns = rest_ns.saturating_sub(segment.duration_ns());
    }
    if let shorter @ 1.. = request.path.len() - shown.len() {
        table.row([String::new(), duration(rest_ns)], format!("{} shorter", count(shorter as u64)));
    }
    table
}
