//! Sets the ranks of one job side by side, and finds those that hold it up.

use std::{cmp::Reverse, collections::BTreeMap, io};

use crate::{
    analysis::{Function, Interval, Node, Timeline, add_saturating},
    event::FunctionKind,
};

/// A straggler takes this many times as long as the median of the others.
const SLOW_FACTOR: f64 = 1.2;

/// A rank's or host's extra time must also be one part in this many of the longest trace.
const NOTABLE_PART: u64 = 50;

/// With fewer calls on a CPU, their mean says little about that CPU.
const NOTABLE_CALLS: u64 = 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Member {
    /// With its place among the recordings.
    Rank(usize),
    Host(String),
    /// With its host.
    Cpu(String, u32),
}

pub(crate) struct Run {
    pub(crate) file: String,
    pub(crate) rank: Option<u32>,
    pub(crate) host: String,
    pub(crate) duration_ns: u64,
    pub(crate) warnings: Vec<String>,
    has_syscalls: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Share {
    pub(crate) calls: u64,
    pub(crate) total_ns: u64,
    /// The part of it that is spent waiting for other ranks.
    waiting_ns: u64,
}

/// One function in all the recordings.
pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) module: String,
    pub(crate) kind: FunctionKind,
    /// By place among the recordings. One in which it had no probes is absent.
    pub(crate) ranks: BTreeMap<usize, Share>,
    /// Its complete calls, by the host and the CPU on which they ended.
    pub(crate) cpus: BTreeMap<(String, u32), Share>,
}

/// How one figure varies among ranks, hosts or CPUs.
pub(crate) struct Spread {
    /// Least first, and never empty.
    pub(crate) members: Vec<(Member, u64)>,
}

pub(crate) struct Straggler<'a> {
    pub(crate) row: &'a Row,
    pub(crate) member: Member,
    pub(crate) ns: u64,
    /// The median of the others.
    pub(crate) others_ns: u64,
}

#[derive(Default)]
pub(crate) struct Comparison {
    pub(crate) runs: Vec<Run>,
    rows: BTreeMap<(String, String, &'static str), Row>,
}

/// A rank that is long in one of these is waiting for the others.
fn is_waiting(function: &Function) -> bool {
    const POLLS: [&str; 7] =
        ["sched_yield", "futex", "poll", "ppoll", "epoll_wait", "epoll_pwait", "wait4"];
    let name = function.name.to_ascii_lowercase();
    name.starts_with("mpi_")
        || name.starts_with("pmpi_")
        || (function.kind == FunctionKind::Syscall && POLLS.contains(&&*name))
}

/// For each function, the time that its outermost frames spend waiting for other ranks.
struct Waiting<'a> {
    functions: &'a [Function],
    open: Vec<u32>,
    ns: Vec<u64>,
}

impl Waiting<'_> {
    /// Returns the time of waiting in `nodes`.
    fn add(&mut self, nodes: &[Node], is_inside: bool) -> u64 {
        let mut sum_ns = 0;
        for node in nodes {
            let is_inside = is_inside || is_waiting(&self.functions[node.function]);
            self.open[node.function] += 1;
            let below_ns = self.add(&node.children, is_inside);
            self.open[node.function] -= 1;
            let ns = if is_inside { node.totals.total_ns } else { below_ns };
            add_saturating(
                &mut self.ns[node.function],
                if self.open[node.function] == 0 { ns } else { 0 },
            );
            add_saturating(&mut sum_ns, ns);
        }
        sum_ns
    }
}

impl Comparison {
    pub(crate) fn add(&mut self, file: String, timeline: &mut Timeline<'_>) -> io::Result<()> {
        let profile = timeline.profile;
        let (functions, host) = (&profile.functions, &profile.origin.host);
        let mut by_cpu: Vec<BTreeMap<u32, Share>> = vec![BTreeMap::new(); functions.len()];
        timeline.each(|interval| {
            if let Interval::Call(call) = interval
                && call.is_complete()
            {
                let share = by_cpu[call.entry.function].entry(call.cpu).or_default();
                share.calls += 1;
                add_saturating(&mut share.total_ns, call.duration_ns);
            }
        })?;
        let mut waiting =
            Waiting { functions, open: vec![0; functions.len()], ns: vec![0; functions.len()] };
        for thread in &profile.threads {
            waiting.add(&thread.tree, false);
        }
        for ((function, cpus), waiting_ns) in functions.iter().zip(by_cpu).zip(waiting.ns) {
            let (name, module, kind) =
                (function.name.clone(), function.module.clone(), function.kind);
            let row = self.rows.entry((name.clone(), module.clone(), kind.name())).or_insert(Row {
                name,
                module,
                kind,
                ranks: BTreeMap::new(),
                cpus: BTreeMap::new(),
            });
            row.ranks.insert(
                self.runs.len(),
                Share { calls: function.calls(), total_ns: function.total_ns, waiting_ns },
            );
            for (cpu, share) in cpus {
                let sum = row.cpus.entry((host.clone(), cpu)).or_default();
                sum.calls += share.calls;
                add_saturating(&mut sum.total_ns, share.total_ns);
            }
        }
        self.runs.push(Run {
            file,
            rank: profile.origin.rank,
            host: host.clone(),
            duration_ns: profile.duration_ns,
            warnings: profile.warnings.clone(),
            has_syscalls: functions.iter().any(|function| function.kind == FunctionKind::Syscall),
        });
        // A recording knows only the system calls that were made.
        for row in self.rows.values_mut().filter(|row| row.kind == FunctionKind::Syscall) {
            for (run, _) in self.runs.iter().enumerate().filter(|(_, run)| run.has_syscalls) {
                row.ranks.entry(run).or_default();
            }
        }
        Ok(())
    }

    /// The functions that took any time, the heaviest in one rank first.
    pub(crate) fn rows(&self) -> Vec<&Row> {
        let most_ns = |row: &Row| row.ranks.values().map(|share| share.total_ns).max();
        let mut rows: Vec<&Row> = self.rows.values().filter(|row| most_ns(row) > Some(0)).collect();
        rows.sort_by_key(|row| Reverse(most_ns(row)));
        rows
    }

    /// How many functions have this one's name, itself included.
    pub(crate) fn namesakes(&self, row: &Row) -> usize {
        let from_first = self.rows.range((row.name.clone(), String::new(), "")..);
        from_first.take_while(|(_, other)| other.name == row.name).count()
    }

    /// Total times by rank, their means by host, and the mean call by CPU.
    pub(crate) fn spreads(&self, row: &Row) -> [Option<Spread>; 3] {
        let [ranks, hosts] = self.by_rank_and_host(row, |share| share.total_ns);
        [ranks, hosts, row.by_cpu(1)]
    }

    fn by_rank_and_host(&self, row: &Row, figure: fn(&Share) -> u64) -> [Option<Spread>; 2] {
        let mut hosts: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
        for (run, share) in &row.ranks {
            let (sum_ns, ranks) = hosts.entry(&self.runs[*run].host).or_default();
            add_saturating(sum_ns, figure(share));
            *ranks += 1;
        }
        [
            Spread::of(row.ranks.iter().map(|(run, share)| (Member::Rank(*run), figure(share)))),
            Spread::of(
                hosts
                    .into_iter()
                    .map(|(host, (sum_ns, ranks))| (Member::Host(host.into()), sum_ns / ranks)),
            ),
        ]
    }

    /// Ranks first, then hosts, then CPUs; within each, the greatest extra time first.
    pub(crate) fn stragglers(&self) -> Vec<Straggler<'_>> {
        let notable_ns =
            self.runs.iter().map(|run| run.duration_ns).max().unwrap_or(0) / NOTABLE_PART;
        let mut found = Vec::new();
        for row in self.rows() {
            let own_ns = |share: &Share| share.total_ns.saturating_sub(share.waiting_ns);
            let [ranks, hosts] = self.by_rank_and_host(row, own_ns);
            let is_weighty = row.ranks.values().any(|share| own_ns(share) > notable_ns);
            // A slow rank makes its CPU look slow, and the other way round; the rank is named.
            let mut has_slow_rank = false;
            for (level, spread) in [ranks, hosts, row.by_cpu(NOTABLE_CALLS)].into_iter().enumerate()
            {
                let is_by_cpu = level == 2;
                if is_by_cpu
                    && (has_slow_rank
                        || !is_weighty
                        || row.ranks.values().any(|share| share.waiting_ns > 0))
                {
                    continue;
                }
                for (member, ns, others_ns) in spread.iter().flat_map(Spread::outliers) {
                    if is_by_cpu || ns - others_ns > notable_ns {
                        has_slow_rank = true;
                        found.push((
                            level,
                            Straggler { row, member: member.clone(), ns, others_ns },
                        ));
                    }
                }
            }
        }
        found.sort_by_key(|(level, slow)| (*level, Reverse(slow.ns - slow.others_ns)));
        found.into_iter().map(|(_, slow)| slow).collect()
    }
}

impl Row {
    fn by_cpu(&self, least_calls: u64) -> Option<Spread> {
        let busy = self.cpus.iter().filter(|(_, share)| share.calls >= least_calls);
        Spread::of(busy.map(|((host, cpu), share)| {
            (Member::Cpu(host.clone(), *cpu), share.total_ns / share.calls)
        }))
    }
}

impl Spread {
    fn of(members: impl Iterator<Item = (Member, u64)>) -> Option<Self> {
        let mut members: Vec<_> = members.collect();
        members.sort_by_key(|(_, ns)| *ns);
        (!members.is_empty()).then_some(Self { members })
    }

    /// The least, the lower median and the greatest.
    pub(crate) fn range(&self) -> [&(Member, u64); 3] {
        let last = self.members.len() - 1;
        [0, last / 2, last].map(|index| &self.members[index])
    }

    /// Each with its figure and the lower median of the others'.
    fn outliers(&self) -> impl Iterator<Item = (&Member, u64, u64)> {
        let middle = self.members.len().saturating_sub(2) / 2;
        let others_ns = self.members[middle].1;
        let above = self.members.iter().skip(middle + 1);
        above
            .filter(move |(_, ns)| *ns > others_ns && *ns as f64 >= others_ns as f64 * SLOW_FACTOR)
            .map(move |(member, ns)| (member, *ns, others_ns))
    }
}
