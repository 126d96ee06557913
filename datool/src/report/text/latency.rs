//! The latency table, and the calls that are not in it.

use std::io::{self, Write};

use crate::{
    analysis::{Function, Latency},
    event::FunctionKind,
    phrases::some_of,
    report::{
        table::Table,
        words::{count, duration},
    },
};

pub(super) fn write(
    functions: &[Function],
    names: &[String],
    out: &mut dyn Write,
) -> io::Result<()> {
    let figures = |latency: Latency| {
        [count(latency.calls)].into_iter().chain(latency.columns_ns().map(duration))
    };
    let mut table = Table::new(
        &["CALLS", "MIN", "MEAN", "P50", "P80", "P95", "P99", "P99.9", "MAX"],
        "FUNCTION",
    );
    let mut partial = Table::new(&["CALLS"], "FUNCTION AND REASON");
    let mut uncalled = Vec::new();
    for (function, name) in functions.iter().zip(names) {
        if let Some(all) = function.all {
            table.row(figures(all), name.clone());
        }
        if let Some(failed) = function.failed {
            function.ok.into_iter().for_each(|ok| table.row(figures(ok), "├─ ok".into()));
            table.row(figures(failed), format!("└─ failed ({})", function.return_rule.name()));
        }
        for (reason, calls) in &function.incomplete {
            partial.row([count(*calls)], format!("{name}: {}", reason.text()));
        }
        if !function.is_called() && function.kind != FunctionKind::Syscall {
            uncalled.push(name.as_str());
        }
    }
    table.write("Latency", out)?;
    if !uncalled.is_empty() {
        writeln!(out, "\nNo calls: {}", some_of(uncalled, 10))?;
    }
    partial.write("Incomplete calls, which are in no percentile", out)
}
