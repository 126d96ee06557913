//! The rows of the current page: sorted, folded and filtered.

use super::{Page, Screen};
use crate::{
    analysis::{Counts, Latency, Node, Wait, WaitSite, questions::recent::RecentFunction},
    event::{Context, FunctionKind, ReturnRule},
    report::words::{count, duration, printable},
};

/// What tells a row from the others: the functions that lead to it.
pub(super) type Path = Vec<(usize, Context)>;

/// Deeper levels move no further right.
const MAX_INDENT: usize = 20;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Column {
    Rate,
    Failures,
    #[default]
    Total,
    SelfTime,
    OffCpu,
    Unknown,
    Mean,
    P50,
    P99,
    Max,
    Counter(usize),
    Samples,
    Share,
    Name,
}

/// What any page may show of a row.
#[derive(Default)]
struct Figures {
    calls: u64,
    failed: u64,
    total_ns: u64,
    self_ns: u64,
    off_cpu_ns: u64,
    mean_ns: Option<u64>,
    latency: Option<Latency>,
    counts: Counts,
    samples: u64,
    unknown_ns: u64,
    is_uncertain: bool,
    is_type_guessed: bool,
    /// A span or a request is on no single thread, so nothing says when it ran.
    crosses_threads: bool,
    /// Such waits come last.
    is_idle: bool,
}

pub(super) struct Row {
    pub(super) path: Path,
    /// With its indentation and marks.
    pub(super) label: String,
    pub(super) is_in_kernel: bool,
    name: String,
    figures: Figures,
}

impl Row {
    fn value(&self, column: Column) -> Option<u64> {
        let figures = &self.figures;
        let of_calls = |ns| Some(ns).filter(|_| figures.total_ns > 0);
        let of_thread = |ns| of_calls(ns).filter(|_| !figures.crosses_threads);
        match column {
            Column::Rate => Some(figures.calls),
            Column::Failures => Some(figures.failed),
            Column::Total => of_calls(figures.total_ns),
            Column::SelfTime => of_thread(figures.self_ns),
            Column::OffCpu => of_thread(figures.off_cpu_ns),
            Column::Unknown => of_thread(figures.unknown_ns),
            Column::Mean => figures.mean_ns,
            Column::P50 => figures.latency.map(|latency| latency.p50_ns),
            Column::P99 => figures.latency.map(|latency| latency.p99_ns),
            Column::Max => figures.latency.map(|latency| latency.max_ns),
            Column::Counter(counter) => Some(figures.counts.get(counter)),
            Column::Samples | Column::Share => Some(figures.samples),
            Column::Name => None,
        }
    }
}

impl Screen {
    /// The name is last.
    pub(super) fn columns(&self) -> Vec<Column> {
        use Column::*;
        let fixed: &[Column] = match self.page {
            Page::Tree => &[Rate, Total, SelfTime, OffCpu, Mean],
            Page::Table => &[Rate, Failures, Total, SelfTime, P50, P99, Max],
            Page::Waits => return vec![Rate, Total, Max, Name],
            Page::Samples => return vec![Samples, Share, Name],
        };
        let mut functions = self.snapshot.functions.iter();
        let has_unknown = functions.any(|it| it.own_waits.casts_doubt_on(it.self_ns));
        fixed
            .iter()
            .copied()
            .chain(has_unknown.then_some(Unknown))
            .chain((0..self.snapshot.counters.len()).map(Counter))
            .chain([Name])
            .collect()
    }

    pub(super) fn sort_column(&self) -> Column {
        let usual = if self.page == Page::Samples { Column::Samples } else { Column::Total };
        if self.columns().contains(&self.sort) { self.sort } else { usual }
    }

    pub(super) fn heading(&self, column: Column) -> String {
        String::from(match column {
            Column::Rate if self.page == Page::Waits => "WAITS/S",
            Column::Name if self.page == Page::Waits => "STATE: FUNCTION < CALLERS",
            Column::Name if self.page == Page::Samples => "FUNCTION < USUAL CALLERS",
            Column::Rate => "CALLS/S",
            Column::Failures => "FAILS/S",
            Column::Total => "TOTAL",
            Column::SelfTime => "SELF",
            Column::OffCpu => "OFF-CPU",
            Column::Unknown => "UNKNOWN",
            Column::Mean => "MEAN",
            Column::P50 => "P50",
            Column::P99 => "P99",
            Column::Max => "MAX",
            Column::Counter(counter) => {
                return format!("{}/S", self.snapshot.counters[counter].to_uppercase());
            }
            Column::Samples => "SAMPLES",
            Column::Share => "SHARE",
            Column::Name => "FUNCTION",
        })
    }

    pub(super) fn cell(&self, row: &Row, column: Column) -> String {
        let Some(value) = row.value(column) else { return "-".into() };
        let per_s = value as f64 * 1e9 / self.snapshot.duration_ns.max(1) as f64;
        let rate = match value > 0 && per_s < 9.95 {
            true => format!("{per_s:.1}"),
            false => count(per_s.round() as u64),
        };
        match column {
            Column::Failures if value > 0 && row.figures.is_type_guessed => rate + "?",
            Column::Rate | Column::Failures | Column::Counter(_) => rate,
            Column::SelfTime if row.figures.is_uncertain => format!("~{}", duration(value)),
            Column::Samples => count(value),
            Column::Share => {
                let all = self.snapshot.samples.iter().flatten().map(|(_, samples)| samples).sum();
                crate::report::words::percent(value, all)
            }
            _ => duration(value),
        }
    }

    pub(super) fn rows(&self) -> Vec<Row> {
        let mut rows: Vec<Row> = match self.page {
            Page::Tree => return self.tree_rows(&self.snapshot.tree, &[], false),
            Page::Table => {
                self.snapshot.functions.iter().enumerate().filter_map(function_row).collect()
            }
            Page::Waits => self.snapshot.waits.iter().flatten().enumerate().map(wait_row).collect(),
            Page::Samples => {
                self.snapshot.samples.iter().flatten().enumerate().map(sample_row).collect()
            }
        };
        rows.retain(|row| self.is_match(&row.name));
        rows.sort_by(|a, b| self.order(a, b));
        rows
    }

    fn is_match(&self, name: &str) -> bool {
        self.filter.is_empty() || name.to_lowercase().contains(&self.filter.to_lowercase())
    }

    fn order(&self, a: &Row, b: &Row) -> std::cmp::Ordering {
        let column = self.sort_column();
        // A call that is still open has no figures, but holds the rows that have.
        let key = |row: &Row| {
            row.value(column).unwrap_or(if self.page == Page::Tree { u64::MAX } else { 0 })
        };
        let order = key(b).cmp(&key(a)).then_with(|| a.name.cmp(&b.name));
        a.figures.is_idle.cmp(&b.figures.is_idle).then(if self.is_reversed {
            order.reverse()
        } else {
            order
        })
    }

    /// The filter keeps each match with its callers and its callees.
    fn tree_rows(
        &self,
        nodes: &[Node],
        parent: &[(usize, Context)],
        is_under_match: bool,
    ) -> Vec<Row> {
        let mut branches: Vec<(Row, Vec<Row>)> = Vec::new();
        for node in nodes {
            let (function, totals) = (&self.snapshot.functions[node.function], &node.totals);
            let path = [parent, &[(node.function, node.context)]].concat();
            let is_wanted = is_under_match || self.is_match(&function.name);
            let mut below = self.tree_rows(&node.children, &path, is_wanted);
            if !is_wanted && below.is_empty() {
                continue;
            }
            let mark = match below.is_empty() {
                true => ' ',
                false if self.folded.contains(&path) => '▸',
                false => '▾',
            };
            below.retain(|_| mark == '▾');
            let state = if totals.calls + totals.incomplete == 0 {
                " (still running)".into()
            } else {
                incomplete(totals.incomplete)
            };
            let label = format!(
                "{}{mark} {}{state}",
                "  ".repeat(parent.len().min(MAX_INDENT)),
                printable(&function.name)
            );
            let figures = Figures {
                calls: totals.calls,
                total_ns: totals.total_ns,
                self_ns: totals.self_ns,
                off_cpu_ns: totals.off_cpu_ns,
                mean_ns: totals
                    .total_ns
                    .saturating_sub(totals.incomplete_ns)
                    .checked_div(totals.calls),
                counts: node.counts.clone(),
                unknown_ns: node.waits.ns(Wait::Unknown),
                is_uncertain: node.is_uncertain(),
                ..Figures::default()
            };
            branches.push((
                Row {
                    path,
                    label,
                    is_in_kernel: function.kind.is_in_kernel(),
                    name: function.name.clone(),
                    figures,
                },
                below,
            ));
        }
        branches.sort_by(|(a, _), (b, _)| self.order(a, b));
        branches.into_iter().flat_map(|(row, below)| [row].into_iter().chain(below)).collect()
    }
}

fn incomplete(calls: u64) -> String {
    if calls == 0 { String::new() } else { format!("  +{} incomplete", count(calls)) }
}

fn function_row((index, function): (usize, &RecentFunction)) -> Option<Row> {
    let RecentFunction { latency, failed, total_ns, self_ns, off_cpu_ns, .. } = *function;
    let (calls, counts) = (Latency::calls_of(latency), function.counts.clone());
    (calls + function.incomplete > 0).then(|| Row {
        path: vec![(index, Context::Task)],
        label: printable(&function.name) + &incomplete(function.incomplete),
        is_in_kernel: FunctionKind::is_in_kernel(function.kind),
        name: function.name.clone(),
        figures: Figures {
            calls,
            failed,
            total_ns,
            self_ns,
            off_cpu_ns,
            latency,
            counts,
            unknown_ns: function.unknown_ns,
            is_uncertain: function.own_waits.casts_doubt_on(self_ns),
            is_type_guessed: function.return_rule == ReturnRule::AssumedInt,
            crosses_threads: function.kind.crosses_threads(),
            ..Figures::default()
        },
    })
}

fn wait_row((index, (text, site)): (usize, &(String, WaitSite))) -> Row {
    let figures = Figures {
        calls: site.count,
        total_ns: site.total_ns,
        latency: Some(Latency { max_ns: site.max_ns, ..Latency::default() }),
        is_idle: site.is_idle,
        ..Figures::default()
    };
    Row {
        path: vec![(index, Context::Task)],
        label: text.clone(),
        is_in_kernel: false,
        name: text.clone(),
        figures,
    }
}

fn sample_row((index, (name, samples)): (usize, &(String, u64))) -> Row {
    let figures = Figures { samples: *samples, ..Figures::default() };
    Row {
        path: vec![(index, Context::Task)],
        label: printable(name),
        is_in_kernel: false,
        name: name.clone(),
        figures,
    }
}
