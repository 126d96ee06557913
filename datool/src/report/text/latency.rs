//! The latency table, and the calls that are not in it.

use std::io::{self, Write};

use crate::{
    analysis::{Function, Latency},
    event::{FunctionKind, ReturnRule},
    phrases::some_of,
    report::{
        table::Table,
        words::{GUESSED_TYPE, count, duration},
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
    let mut partial = Table::new(&["CALLS", "LONGEST"], "FUNCTION AND REASON");
    let mut hits = Table::new(&["HITS"], "PROBE");
    let (mut uncalled, mut has_guess) = (Vec::new(), false);
    for (function, name) in functions.iter().zip(names) {
        if let Some(all) = function.all {
            table.row(figures(all), name.clone());
        }
        if let Some(queue) = function.queue {
            let branch = if function.failed.is_some() { '├' } else { '└' };
            table.row(figures(queue), format!("{branch}─ of that, queued before the first read"));
        }
        if function.hits > 0 {
            hits.row([count(function.hits)], name.clone());
        }
        if let Some(failed) = function.failed {
            let [ok_label, failed_label] = if function.return_rule == ReturnRule::AssumedInt {
                has_guess = true;
                ["├─ result ≥ 0?".into(), "└─ result < 0?".into()]
            } else if function.return_rule == ReturnRule::Reply {
                ["├─ answered".into(), "└─ closed without a reply".into()]
            } else {
                ["├─ ok".into(), format!("└─ failed ({})", function.return_rule.name())]
            };
            if let Some(ok) = function.ok {
                table.row(figures(ok), ok_label);
            }
            table.row(figures(failed), failed_label);
        }
        for (reason, calls) in &function.incomplete {
            let longest = function.at_least_ns.get(reason).map(|ns| format!("≥ {}", duration(*ns)));
            partial.row(
                [count(*calls), longest.unwrap_or_else(|| "unknown".into())],
                format!("{name}: {}", reason.text()),
            );
        }
        if !function.is_called() && function.kind != FunctionKind::Syscall {
            uncalled.push(name.as_str());
        }
    }
    table.write("Latency", out)?;
    if has_guess {
        writeln!(out, "{GUESSED_TYPE}")?;
    }
    hits.write("Events", out)?;
    if !uncalled.is_empty() {
        writeln!(out, "\nNo calls: {}", some_of(uncalled, 10))?;
    }
    partial.write("Incomplete calls, which are in no percentile", out)
}
