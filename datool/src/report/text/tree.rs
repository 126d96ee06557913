//! The call tree.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use crate::{
    analysis::{Merged, Totals, Wait},
    event::Context,
    report::{
        View,
        caveats::why_unknown,
        groups::{Group, label, path_weights_ns},
        heaviest::Heaviest,
        style::{BOLD, WARNING},
        table::Table,
        words::{count, duration, duration_or_blank},
    },
};

/// Deeper levels are numbered instead, or recursion would push them off the screen.
const MAX_INDENT: usize = 20;

/// Nobody reads more, unless they have asked for a depth or for every thread.
const MAX_ROWS: usize = 1000;
const MAX_ROWS_ON_REQUEST: usize = 100_000;

struct Writer<'a> {
    heaviest: Heaviest,
    table: Table,
    names: &'a [String],
    max_depth: usize,
    /// For each uncertain figure, whether it is of Go code.
    uncertain: BTreeSet<bool>,
}

pub(super) fn write(
    groups: &[Group<'_>],
    names: &[String],
    view: &View,
    is_compensated: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let table = Table::new(
        &[
            "CALLS",
            "TOTAL",
            "SELF",
            "OFF-CPU",
            "ASLEEP",
            "BLOCKED",
            "RUNQUEUE",
            "PARKED",
            "UNKNOWN",
            "MEAN",
            if is_compensated { "REMOVED" } else { "TRACING" },
        ],
        "THREAD AND FUNCTION",
    );
    let (max_depth, is_asked) = (view.depth, view.per_thread || view.depth != usize::MAX);
    let most_rows = if is_asked { MAX_ROWS_ON_REQUEST } else { MAX_ROWS };
    let heaviest = Heaviest::of(path_weights_ns(groups, max_depth), most_rows);
    let mut writer = Writer { heaviest, table, names, max_depth, uncertain: BTreeSet::new() };
    for group in groups {
        let nodes = writer.kept(group.tree());
        if !nodes.is_empty() {
            writer.table.row([], format!("{BOLD}{}{BOLD:#}", label(&group.threads)));
            writer.add(&nodes, "", 1);
        }
    }
    writer.table.write("Call tree", out)?;
    if writer.heaviest.omitted > 0 {
        writeln!(
            out,
            "{} lighter paths are left out, most under a …; --under FUNCTION and --depth N show more, and JSON has all",
            count(writer.heaviest.omitted as u64)
        )?;
    }
    if let Some(why) = why_unknown(writer.uncertain) {
        writeln!(out, "~ includes unknown time, which may be waiting: {why}")?;
    }
    Ok(())
}

impl Writer<'_> {
    fn kept<'n>(&mut self, mut nodes: Vec<Merged<'n>>) -> Vec<Merged<'n>> {
        nodes.retain(|node| self.heaviest.keeps(node.totals.total_ns));
        nodes
    }

    fn add(&mut self, nodes: &[Merged<'_>], indent: &str, depth: usize) {
        for (index, node) in nodes.iter().enumerate() {
            let (branch, below) = match index + 1 == nodes.len() {
                _ if depth > MAX_INDENT => (format!("[{depth}] "), ""),
                true => ("└─ ".into(), "   "),
                false => ("├─ ".into(), "│  "),
            };
            let Totals { calls, incomplete, incomplete_ns, total_ns, self_ns, off_cpu_ns, .. } =
                node.totals;
            let uncertain = node.is_uncertain();
            let mut name = format!("{indent}{branch}{}", self.names[node.function]);
            name += match node.context {
                _ if self.names[node.function].contains("irq:") => "",
                Context::Task => "",
                Context::SoftIrq => " in a soft interrupt",
                Context::HardIrq => " in a hard interrupt",
            };
            if incomplete > 0 {
                name += &format!("  {WARNING}+{} incomplete{WARNING:#}", count(incomplete));
            }
            let callees = node.callees();
            let all_callees = callees.len();
            let callees = if depth < self.max_depth { self.kept(callees) } else { Vec::new() };
            let is_cut = callees.len() < all_callees;
            self.uncertain.extend(uncertain.then_some(node.totals.is_go));
            let mean = total_ns
                .saturating_sub(incomplete_ns)
                .checked_div(calls)
                .map_or("-".into(), duration);
            let cost = duration_or_blank(node.totals.cost_ns);
            let [asleep, blocked, queued, unknown, parked] =
                Wait::EVERY.map(|wait| duration_or_blank(node.waits.ns(wait)));
            let own = format!("{}{}", if uncertain { "~" } else { "" }, duration(self_ns));
            self.table.row(
                [
                    count(calls),
                    duration(total_ns),
                    own,
                    duration(off_cpu_ns),
                    asleep,
                    blocked,
                    queued,
                    parked,
                    unknown,
                    mean,
                    cost,
                ],
                name + if is_cut { " …" } else { "" },
            );
            self.add(&callees, &format!("{indent}{below}"), depth + 1);
        }
    }
}
