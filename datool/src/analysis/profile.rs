//! The result of an analysis: all that any report format may show.

use std::collections::BTreeMap;

use crate::event::{Context, FunctionKind, Origin, ReturnRule, ThreadSnapshot};

#[derive(Debug)]
pub(crate) struct Profile {
    pub(crate) origin: Origin,
    pub(crate) duration_ns: u64,
    pub(crate) received: u64,
    pub(crate) lost: u64,
    /// Probe hits that the kernel skipped; `None` where it cannot tell.
    pub(crate) missed: Option<u64>,
    pub(crate) warnings: Vec<String>,
    /// Whether the cost of tracing has been taken out of the times of calls.
    pub(crate) is_compensated: bool,
    /// Heaviest first.
    pub(crate) functions: Vec<Function>,
    /// Heaviest first.
    pub(crate) threads: Vec<Thread>,
}

#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) module: String,
    pub(crate) legacy_name: Option<String>,
    pub(crate) kind: FunctionKind,
    pub(crate) return_rule: ReturnRule,
    pub(crate) has_kretprobe: bool,
    pub(crate) incomplete: BTreeMap<Reason, u64>,
    /// Complete calls that were timed only up to a tail jump.
    pub(crate) tail_jumps: u64,
    /// Of its outermost frames, so that recursion counts once.
    pub(crate) total_ns: u64,
    /// Of its outermost frames, callees included.
    pub(crate) off_cpu_ns: u64,
    pub(crate) self_ns: u64,
    /// The estimated cost of tracing within `total_ns`, or taken out of it; `None` if unmeasured.
    pub(crate) cost_ns: Option<u64>,
    /// When its probes were removed, counted from the trace's beginning.
    pub(crate) detached_at_ns: Option<u64>,
    pub(crate) all: Option<Latency>,
    pub(crate) ok: Option<Latency>,
    pub(crate) failed: Option<Latency>,
}

impl Function {
    pub(crate) fn calls(&self) -> u64 {
        Latency::calls_of(self.all)
    }

    pub(crate) fn incomplete_calls(&self) -> u64 {
        self.incomplete.values().sum()
    }
}

/// The distribution of one or more complete calls. Percentiles are nearest-rank.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Latency {
    pub(crate) calls: u64,
    pub(crate) sum_ns: u64,
    pub(crate) min_ns: u64,
    pub(crate) p50_ns: u64,
    pub(crate) p80_ns: u64,
    pub(crate) p95_ns: u64,
    pub(crate) p99_ns: u64,
    pub(crate) p999_ns: u64,
    pub(crate) max_ns: u64,
    /// False if the percentiles come from a histogram, good to three digits.
    pub(crate) exact: bool,
}

impl Latency {
    pub(crate) fn calls_of(latency: Option<Self>) -> u64 {
        latency.map_or(0, |latency| latency.calls)
    }

    /// Min, mean, p50, p80, p95, p99, p99.9 and max: the order in which every table has them.
    pub(crate) fn columns_ns(&self) -> [u64; 8] {
        let mean_ns = self.sum_ns.saturating_add(self.calls / 2) / self.calls.max(1);
        let Self { min_ns, p50_ns, p80_ns, p95_ns, p99_ns, p999_ns, max_ns, .. } = *self;
        [min_ns, mean_ns, p50_ns, p80_ns, p95_ns, p99_ns, p999_ns, max_ns]
    }
}

/// Why a call has no duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    EntryNotSeen,
    StillRunning,
    EventsLost,
    /// By an exception, a panic, a cancellation or `longjmp`.
    Unwound,
    /// Beyond the nesting at which the kernel stops planting return trampolines.
    TooDeep,
    ReturnMissed,
    ThreadExited,
    Exec,
    /// Its probes were removed while it ran.
    Detached,

    /// Whole, but left out by [`CutCalls::Drop`](super::CutCalls::Drop).
    CutOff,
}

impl Reason {
    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::EntryNotSeen => "entry not seen",
            Self::StillRunning => "still running",
            Self::EventsLost => "events lost",
            Self::Unwound => "unwound",
            Self::TooDeep => "too deep",
            Self::ReturnMissed => "return missed",
            Self::ThreadExited => "thread exited",
            Self::Exec => "exec",
            Self::Detached => "probes removed",
            Self::CutOff => "cut off",
        }
    }
}

#[derive(Debug)]
pub(crate) struct Thread {
    pub(crate) pid: u32,
    /// Zero for a CPU's idle task.
    pub(crate) tid: u32,
    pub(crate) comm: String,
    pub(crate) sched: Scheduling,
    pub(crate) tree: Vec<Node>,
    /// Whether it sent no event at all.
    pub(crate) silent: bool,
    /// Its state when the trace ended, if it still existed.
    pub(crate) at_end: Option<ThreadSnapshot>,
    /// The calls that it was in by then, outermost first, as indexes into the functions.
    pub(crate) open_calls: Vec<usize>,
    pub(crate) legacy: Option<Legacy>,
}

/// What da-tool's formats show of a thread beyond its tree.
#[derive(Debug)]
pub(crate) struct Legacy {
    /// From the start of its first call or wait that counts to the end of its last.
    pub(crate) valid_ns: u64,
    /// Has the waits that were in no call.
    pub(crate) top_level: Totals,
    pub(crate) rows: Vec<LegacyRow>,
    pub(crate) switches: Vec<Switch>,
}

#[derive(Debug)]
pub(crate) struct LegacyRow {
    /// `None` for the waits.
    pub(crate) function: Option<usize>,
    /// All calls, those whose result is not negative as an `int`, and those whose result is.
    pub(crate) classes: [Option<Latency>; 3],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Switch {
    pub(crate) time_ns: u64,
    pub(crate) cpu: u32,
    pub(crate) is_out: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Scheduling {
    pub(crate) on_cpu_ns: u64,
    pub(crate) off_cpu_ns: u64,
    pub(crate) unknown_ns: u64,
    /// Switch-outs.
    pub(crate) switches: u64,
    pub(crate) migrations: u64,
    pub(crate) ns_by_cpu: BTreeMap<u32, u64>,
}

impl Scheduling {
    pub(crate) fn span_ns(&self) -> u64 {
        self.on_cpu_ns.saturating_add(self.off_cpu_ns).saturating_add(self.unknown_ns)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        grow(&mut self.on_cpu_ns, other.on_cpu_ns);
        grow(&mut self.off_cpu_ns, other.off_cpu_ns);
        grow(&mut self.unknown_ns, other.unknown_ns);
        self.switches += other.switches;
        self.migrations += other.migrations;
        for (cpu, ns) in &other.ns_by_cpu {
            grow(self.ns_by_cpu.entry(*cpu).or_default(), *ns);
        }
    }
}

/// All calls along one path.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// An index into the profile's functions.
    pub(crate) function: usize,
    pub(crate) context: Context,
    pub(crate) totals: Totals,
    /// Heaviest first.
    pub(crate) children: Vec<Node>,
}

/// `total_ns` is `self_ns`, plus the time off the CPU directly in it, plus its children's totals.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    pub(crate) calls: u64,
    pub(crate) incomplete: u64,
    /// The part of `total_ns` that was spent in incomplete calls.
    pub(crate) incomplete_ns: u64,
    pub(crate) total_ns: u64,
    pub(crate) self_ns: u64,
    /// Callees included.
    pub(crate) off_cpu_ns: u64,
    /// The estimated cost of tracing, callees included.
    pub(crate) cost_ns: u64,
    /// `self_ns` may hold time off the CPU, because switches are missing.
    pub(crate) uncertain: bool,
    /// For da-tool: the complete calls whose result is negative as an `int`.
    pub(crate) negative: u64,
    /// For da-tool: the times off the CPU, directly in it, of which both switches were seen.
    pub(crate) waits: u64,
    pub(crate) wait_ns: u64,
}

impl Totals {
    pub(crate) fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.incomplete += other.incomplete;
        grow(&mut self.incomplete_ns, other.incomplete_ns);
        grow(&mut self.total_ns, other.total_ns);
        grow(&mut self.self_ns, other.self_ns);
        grow(&mut self.off_cpu_ns, other.off_cpu_ns);
        grow(&mut self.cost_ns, other.cost_ns);
        self.uncertain |= other.uncertain;
        self.negative += other.negative;
        self.waits += other.waits;
        grow(&mut self.wait_ns, other.wait_ns);
    }
}

/// Adds to a sum of times. Only a forged file can reach the limit, and it must not panic.
pub(crate) fn grow(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}

pub(crate) fn total_ns(nodes: &[Node]) -> u64 {
    nodes.iter().fold(0, |sum, node| sum.saturating_add(node.totals.total_ns))
}

/// Adds up nodes of the same function, at every level, and puts the heaviest first.
pub(crate) fn merge_nodes(nodes: Vec<Node>) -> Vec<Node> {
    let mut merged: BTreeMap<(usize, Context), Node> = BTreeMap::new();
    for mut node in nodes {
        if let Some(same) = merged.get_mut(&(node.function, node.context)) {
            same.totals.add(&node.totals);
            same.children.append(&mut node.children);
        } else {
            merged.insert((node.function, node.context), node);
        }
    }
    let mut nodes: Vec<Node> = merged.into_values().collect();
    for node in &mut nodes {
        node.children = merge_nodes(std::mem::take(&mut node.children));
    }
    nodes.sort_by_key(|node| std::cmp::Reverse(node.totals.total_ns));
    nodes
}
