//! The function table, for spreadsheets.

use std::io::{self, Write};

use super::words::cell;
use crate::analysis::{Latency, Profile, Wait};

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    // Into memory first: the library's errors would hide a closed pipe.
    let mut table = csv::Writer::from_writer(Vec::new());
    let first = [
        "name",
        "module",
        "kind",
        "return_rule",
        "incomplete",
        "tail_jumps",
        "total_ns",
        "self_ns",
        "off_cpu_ns",
    ];
    let mut heading: Vec<String> = first.map(String::from).into();
    for class in ["", "ok_", "failed_"] {
        heading.push(format!("{class}calls"));
        heading.extend(Latency::KEYS.map(|key| format!("{class}{key}_ns")));
    }
    heading.extend(Wait::ALL.map(|wait| format!("{}_ns", wait.key())));
    heading.extend(
        profile.counters.iter().flat_map(|name| [cell(name), cell(&format!("self_{name}"))]),
    );
    heading.extend(
        ["unknown_ns", "self_unknown_ns", "longest_incomplete_ns", "parked_ns"].map(String::from),
    );
    table.write_record(heading)?;
    for function in &profile.functions {
        let kind = function.kind.name();
        let mut row: Vec<String> =
            [&function.name, &function.module, kind, function.return_rule.name()].map(cell).into();
        row.extend(
            [
                function.incomplete_calls(),
                function.tail_jumps,
                function.total_ns,
                function.self_ns,
                function.off_cpu_ns,
            ]
            .map(|figure| figure.to_string()),
        );
        for class in [function.all, function.ok, function.failed] {
            row.push(Latency::calls_of(class).to_string());
            row.extend(
                class
                    .map(|latency| latency.columns_ns().map(|ns| ns.to_string()))
                    .unwrap_or_default(),
            );
        }
        row.extend(Wait::ALL.map(|wait| function.waits.ns(wait).to_string()));
        for counter in 0..profile.counters.len() {
            row.extend(
                [&function.counts, &function.own.counts]
                    .map(|counts| counts.get(counter).to_string()),
            );
        }
        row.extend([
            function.waits.ns(Wait::Unknown).to_string(),
            function.own.waits.unknown_in(function.self_ns).to_string(),
            function.longest_incomplete_ns().map(|ns| ns.to_string()).unwrap_or_default(),
            function.waits.ns(Wait::Parked).to_string(),
        ]);
        table.write_record(row)?;
    }
    out.write_all(&table.into_inner().map_err(csv::IntoInnerError::into_error)?)
}
