//! What `datool diff` prints.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{
    caveats,
    json::put,
    style::{BOLD, write_warnings},
    table::Table,
    words::{count, counted, duration, printable},
};
use crate::{
    analysis::{
        Profile,
        questions::difference::{Change, FunctionChanges, Metric},
    },
    event::FunctionKind,
    phrases::some_of,
};

const SHOWN: [Metric; 4] = [Metric::Calls, Metric::SelfTime, Metric::P50, Metric::P99];

const SIDES: [&str; 2] = ["A", "B"];

/// Those of each trace, and what keeps the two from being compared.
pub(crate) fn difference_warnings(
    profiles: [&Profile; 2],
    rows: &[FunctionChanges<'_>],
) -> Vec<String> {
    let mut warnings = Vec::new();
    for (index, (side, profile)) in SIDES.iter().zip(profiles).enumerate() {
        let own = profile.warnings.iter().cloned().chain(caveats::uncertain_self_times(profile));
        warnings.extend(own.map(|text| format!("{side}: {text}")));
        let untraced =
            rows.iter().filter(|row| row.sides[index].is_none()).map(FunctionChanges::function);
        let untraced = untraced.filter(|function| !profile.would_have(function));
        let names = some_of(untraced.map(|function| &function.name), 6);
        if !names.is_empty() {
            warnings.push(format!(
                "{side} shows no sign of having traced {names}, so its zeros there may mean nothing"
            ));
        }
    }
    warnings
}

/// Such as `1.20 ms → 1.80 ms`.
pub(crate) fn change_text(metric: Metric, change: Change) -> String {
    let show = if metric == Metric::Calls { count } else { duration };
    match change.values.map(|value| value.map_or("-".into(), show)) {
        [before, after] if before == after => after,
        [before, after] => format!("{before} → {after}"),
    }
}

fn percent_text(change: Change) -> String {
    match change.percent() {
        _ if change.values[0] == change.values[1] => String::new(),
        Some(percent) => format!("{}{percent:+.0}%", if change.is_clear { "" } else { "~" }),
        None if change.values[1].is_some() => "new".into(),
        None => "gone".into(),
    }
}

pub(crate) fn write_difference_text(
    profiles: [&Profile; 2],
    rows: &[FunctionChanges<'_>],
    out: &mut dyn Write,
) -> io::Result<()> {
    for (side, profile) in SIDES.iter().zip(profiles) {
        let (target, length) = (printable(&profile.origin.target), duration(profile.duration_ns));
        writeln!(
            out,
            "{BOLD}{side}: {target}{BOLD:#}, {length}, {}",
            counted(profile.received, "event")
        )?;
    }
    write_warnings(&difference_warnings(profiles, rows), out)?;
    let mut table =
        Table::new(&["OWN TIME", "CALLS", "", "SELF", "", "P50", "", "P99", ""], "FUNCTION");
    let mut has_unclear = false;
    for row in rows {
        let (own_ns, function) = (row.own_change_ns(), row.function());
        let own = format!(
            "{}{}",
            if own_ns < 0 { "-" } else { "+" },
            duration(own_ns.unsigned_abs() as u64)
        );
        let cells = SHOWN.map(|metric| {
            [change_text(metric, row.change(metric)), percent_text(row.change(metric))]
        });
        has_unclear |= cells.iter().any(|[_, percent]| percent.starts_with('~'));
        let is_plain = function.kind == FunctionKind::User
            && rows.iter().filter(|other| other.function().name == function.name).count() == 1;
        let place = if function.kind == FunctionKind::User {
            &function.module
        } else {
            function.kind.name()
        };
        let name =
            if is_plain { function.name.clone() } else { format!("{} [{place}]", function.name) };
        table.row([own].into_iter().chain(cells.into_iter().flatten()), printable(&name));
    }
    table.write("Changes from A to B", out)?;
    match (rows, has_unclear) {
        ([], _) if profiles.iter().all(|profile| profile.sampling.hz.is_some()) => {
            writeln!(out, "\nNeither trace has a call; -o FILE.svg compares their samples")
        }
        ([], _) => writeln!(out, "\nNeither trace has a call"),
        (_, true) => writeln!(out, "~ too small for so few calls, or for their spread"),
        _ => Ok(()),
    }
}

pub(crate) fn write_difference_json(
    profiles: [&Profile; 2],
    rows: &[FunctionChanges<'_>],
    out: &mut dyn Write,
) -> io::Result<()> {
    let function = |row: &FunctionChanges<'_>| {
        let function = row.function();
        let mut fields = json!({"name": function.name, "module": function.module, "kind": function.kind, "own_change_ns": row.own_change_ns() as i64});
        for metric in Metric::ALL {
            let change = row.change(metric);
            let key =
                format!("{}{}", metric.name(), if metric == Metric::Calls { "" } else { "_ns" });
            fields[key] = json!({"a": change.values[0], "b": change.values[1], "percent": change.percent(), "clear": change.is_clear});
        }
        fields
    };
    put(
        &json!({"schema": 1, "warnings": difference_warnings(profiles, rows), "functions": rows.iter().map(function).collect::<Value>()}),
        out,
    )?;
    writeln!(out)
}
