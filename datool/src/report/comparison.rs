//! What `datool compare` prints.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{
    json::put,
    style::{BOLD, write_warnings},
    table::Table,
    words::{counted, duration, printable},
};
use crate::analysis::questions::compare::{ComparedFunction, Comparison, Member, Spread};

fn name(comparison: &Comparison, member: &Member) -> String {
    printable(&match member {
        Member::Rank(run) => {
            let run = &comparison.runs[*run];
            let is_unique =
                comparison.runs.iter().filter(|other| other.rank == run.rank).count() == 1;
            run.rank
                .filter(|_| is_unique)
                .map_or(run.file.clone(), |rank| format!("rank {rank} on {}", run.host))
        }
        Member::Host(host) => format!("host {host}"),
        Member::Cpu(host, cpu) => format!("CPU {cpu} of {host}"),
    })
}

fn function(comparison: &Comparison, row: &ComparedFunction) -> String {
    let has_namesake = comparison.namesakes(row) > 1;
    printable(&if has_namesake {
        format!("{} [{}]", row.name, row.module)
    } else {
        row.name.clone()
    })
}

pub(crate) fn write_comparison_text(
    comparison: &Comparison,
    out: &mut dyn Write,
) -> io::Result<()> {
    let hosts: std::collections::BTreeSet<_> =
        comparison.runs.iter().map(|run| &run.host).collect();
    let (runs, hosts) =
        (counted(comparison.runs.len() as u64, "recording"), counted(hosts.len() as u64, "host"));
    writeln!(out, "{BOLD}{runs} from {hosts}{BOLD:#}")?;
    write_warnings(&warnings(comparison), out)?;
    let stragglers = comparison.stragglers();
    let mut table = Table::new(&["TIME", "OTHERS", "RATIO"], "WHO AND WHERE");
    for slow in &stragglers {
        let ratio = if slow.others_ns == 0 {
            "-".into()
        } else {
            format!("{:.2}×", slow.ns as f64 / slow.others_ns as f64)
        };
        let each = if matches!(slow.member, Member::Cpu(..)) { "the mean call of " } else { "" };
        let who = format!(
            "{} in {each}{}",
            name(comparison, &slow.member),
            function(comparison, slow.row)
        );
        table.row([duration(slow.ns), duration(slow.others_ns), ratio], who);
    }
    table.write("Stragglers", out)?;
    if stragglers.is_empty() {
        writeln!(out, "\nNo stragglers")?;
    }
    let mut tables = [(); 3]
        .map(|()| Table::new(&["OF", "LEAST", "MEDIAN", "MOST"], "FUNCTION: WHO HAS THE MOST"));
    for row in comparison.rows() {
        for (level, (table, spread)) in tables.iter_mut().zip(comparison.spreads(row)).enumerate() {
            let Some(spread) = spread.filter(|spread| level == 0 || spread.members.len() > 1)
            else {
                continue;
            };
            let range = spread.range();
            let figures = [spread.members.len().to_string()]
                .into_iter()
                .chain(range.map(|(_, ns)| duration(*ns)));
            table.row(
                figures,
                format!("{}: {}", function(comparison, row), name(comparison, &range[2].0)),
            );
        }
    }
    let titles = ["Total time by rank", "A rank's mean total by host", "The mean call by CPU"];
    tables.iter().zip(titles).try_for_each(|(table, title)| table.write(title, out))
}

fn warnings(comparison: &Comparison) -> Vec<String> {
    comparison
        .runs
        .iter()
        .flat_map(|run| run.warnings.iter().map(|text| format!("{}: {text}", run.file)))
        .collect()
}

fn member(comparison: &Comparison, member: &Member, ns: u64) -> Value {
    match member {
        Member::Rank(run) => {
            let run = &comparison.runs[*run];
            json!({"file": run.file, "rank": run.rank, "host": run.host, "ns": ns})
        }
        Member::Host(host) => json!({"host": host, "ns": ns}),
        Member::Cpu(host, cpu) => json!({"host": host, "cpu": cpu, "ns": ns}),
    }
}

pub(crate) fn write_comparison_json(
    comparison: &Comparison,
    out: &mut dyn Write,
) -> io::Result<()> {
    let members = |spread: Option<Spread>| -> Value {
        spread
            .iter()
            .flat_map(|spread| &spread.members)
            .map(|(who, ns)| member(comparison, who, *ns))
            .collect()
    };
    let functions = comparison.rows().into_iter().map(|row| {
        let [ranks, hosts, cpus] = comparison.spreads(row).map(members);
        json!({"name": row.name, "module": row.module, "kind": row.kind, "ranks": ranks, "hosts": hosts, "cpus": cpus})
    });
    let stragglers = comparison.stragglers().into_iter().map(|slow| {
        let mut fields = member(comparison, &slow.member, slow.ns);
        fields["name"] = json!(slow.row.name);
        fields["module"] = json!(slow.row.module);
        fields["others_ns"] = slow.others_ns.into();
        fields
    });
    let report = json!({
        "schema": 1,
        "warnings": warnings(comparison),
        "stragglers": stragglers.collect::<Value>(),
        "functions": functions.collect::<Value>(),
    });
    put(&report, out)?;
    writeln!(out)
}
