//! The call tree.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use crate::{
    analysis::{Node, Totals, Wait},
    event::Context,
    report::{
        caveats::why_unknown,
        groups::{Group, label},
        style::{BOLD, WARNING},
        table::Table,
        words::{count, duration, duration_or_blank},
    },
};

/// Deeper levels are numbered instead, or recursion would push them off the screen.
const MAX_INDENT: usize = 20;

struct Writer<'a> {
    table: Table,
    names: &'a [String],
    max_depth: usize,
    /// For each uncertain figure, whether it is of Go code.
    uncertain: BTreeSet<bool>,
}

pub(super) fn write(
    groups: &[Group<'_>],
    names: &[String],
    max_depth: usize,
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
            "UNKNOWN",
            "MEAN",
            if is_compensated { "REMOVED" } else { "TRACING" },
        ],
        "THREAD AND FUNCTION",
    );
    let mut writer = Writer { table, names, max_depth, uncertain: BTreeSet::new() };
    for group in groups.iter().filter(|group| !group.tree.is_empty()) {
        writer.table.row([], format!("{BOLD}{}{BOLD:#}", label(&group.threads)));
        writer.add(&group.tree, "", 1);
    }
    writer.table.write("Call tree", out)?;
    if let Some(why) = why_unknown(writer.uncertain) {
        writeln!(out, "~ includes unknown time, which may be waiting: {why}")?;
    }
    Ok(())
}

impl Writer<'_> {
    fn add(&mut self, nodes: &[Node], indent: &str, depth: usize) {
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
            let is_cut = depth == self.max_depth && !node.children.is_empty();
            self.uncertain.extend(uncertain.then_some(node.totals.is_go));
            let mean = total_ns
                .saturating_sub(incomplete_ns)
                .checked_div(calls)
                .map_or("-".into(), duration);
            let cost = duration_or_blank(node.totals.cost_ns);
            let [asleep, blocked, queued, unknown] =
                Wait::WITH_UNKNOWN.map(|wait| duration_or_blank(node.waits.ns(wait)));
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
                    unknown,
                    mean,
                    cost,
                ],
                name + if is_cut { " …" } else { "" },
            );
            if !is_cut {
                self.add(&node.children, &format!("{indent}{below}"), depth + 1);
            }
        }
    }
}
