//! Sets the ranks of one job side by side, and finds the *stragglers* that hold it up.
//!
//! A straggler is a rank, a host or a CPU on which a function takes clearly longer than on the
//! others. When one rank is late, all others spend that time waiting for it, so time in MPI and in
//! polling system calls does not count against a rank. Such waits are known only by the names of
//! functions.

use std::{cmp::Reverse, collections::BTreeMap, io};

use crate::{
    analysis::{Function, Interval, Node, Profile, Timeline, add_saturating},
    event::FunctionKind,
};

/// A straggler takes at least this many times as long as the median of the others.
const SLOW_FACTOR: f64 = 1.2;

/// A rank's or host's extra time must also exceed one part in this many of the longest trace.
const NOTABLE_PART: u64 = 50;

/// A CPU needs this many calls to be judged. With fewer, their mean says little about it.
const NOTABLE_CALLS: u64 = 20;

/// One of the things that are compared with each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Member {
    /// A rank, by its index among the recordings.
    Rank(usize),
    Host(String),
    /// A CPU, by its host and its number.
    Cpu(String, u32),
}

/// One recording.
pub(crate) struct Run {
    pub(crate) file: String,
    pub(crate) rank: Option<u32>,
    pub(crate) host: String,
    pub(crate) duration_ns: u64,
    pub(crate) warnings: Vec<String>,
    has_syscalls: bool,
}

/// A function's calls in one rank, or on one CPU.
#[derive(Clone, Copy, Default)]
pub(crate) struct Share {
    pub(crate) calls: u64,
    pub(crate) total_ns: u64,
    /// The part of `total_ns` that is spent waiting for other ranks.
    waiting_ns: u64,
}

/// One function in all the recordings.
pub(crate) struct ComparedFunction {
    pub(crate) name: String,
    pub(crate) module: String,
    pub(crate) kind: FunctionKind,
    /// The function's share in each recording, by the recording's index. A recording in which the
    /// function had no probes is absent.
    pub(crate) ranks: BTreeMap<usize, Share>,
    /// The function's complete calls, by the host and the CPU on which they ended.
    pub(crate) cpus: BTreeMap<(String, u32), Share>,
}

/// How one figure varies among ranks, hosts or CPUs.
pub(crate) struct Spread {
    /// Each member with its figure, the least first. The list is never empty.
    pub(crate) members: Vec<(Member, u64)>,
}

pub(crate) struct Straggler<'a> {
    pub(crate) row: &'a ComparedFunction,
    pub(crate) member: Member,
    pub(crate) ns: u64,
    /// The median of the others.
    pub(crate) others_ns: u64,
}

#[derive(Default)]
pub(crate) struct Comparison {
    pub(crate) runs: Vec<Run>,
    /// The functions, by name, module and kind.
    rows: BTreeMap<(String, String, &'static str), ComparedFunction>,
}

/// Whether a rank that spends long in this function is waiting for the other ranks.
fn is_waiting(function: &Function) -> bool {
    const POLLS: [&str; 7] =
        ["sched_yield", "futex", "poll", "ppoll", "epoll_wait", "epoll_pwait", "wait4"];
    let name = function.name.to_ascii_lowercase();
    name.starts_with("mpi_")
        || name.starts_with("pmpi_")
        || (function.kind == FunctionKind::Syscall && POLLS.contains(&&*name))
}

/// Adds up, for each function, the time that its outermost frames spend waiting for other ranks.
struct Waiting<'a> {
    functions: &'a [Function],
    /// For each function, how many of its frames are on the path that is being visited.
    open: Vec<u32>,
    ns: Vec<u64>,
}

impl Waiting<'_> {
    /// Visits `nodes`, and returns the time of waiting in them. `is_inside` says that they are
    /// under a function that waits.
    fn add(&mut self, nodes: &[Node], is_inside: bool) -> u64 {
        let mut sum_ns = 0;
        for node in nodes {
            let is_inside = is_inside || is_waiting(&self.functions[node.function]);
            self.open[node.function] += 1;
            let below_ns = self.add(&node.children, is_inside);
            self.open[node.function] -= 1;
            let ns = if is_inside { node.totals.total_ns } else { below_ns };
            if self.open[node.function] == 0 {
                add_saturating(&mut self.ns[node.function], ns);
            }
            add_saturating(&mut sum_ns, ns);
        }
        sum_ns
    }
}

/// For each function, the time that it spends waiting for other ranks.
fn waiting_times_ns(profile: &Profile) -> Vec<u64> {
    let functions = &profile.functions;
    let mut waiting =
        Waiting { functions, open: vec![0; functions.len()], ns: vec![0; functions.len()] };
    for thread in &profile.threads {
        waiting.add(&thread.tree, false);
    }
    waiting.ns
}

/// For each function, its complete calls by the CPU on which they ended.
fn shares_by_cpu(timeline: &mut Timeline<'_>) -> io::Result<Vec<BTreeMap<u32, Share>>> {
    let mut by_cpu: Vec<BTreeMap<u32, Share>> =
        vec![BTreeMap::new(); timeline.profile.functions.len()];
    timeline.each(|interval| {
        if let Interval::Call(call) = interval
            && call.is_complete()
            && !call.is_between_bursts()
        {
            let share = by_cpu[call.entry.function].entry(call.cpu).or_default();
            share.calls += 1;
            add_saturating(&mut share.total_ns, call.duration_ns);
        }
    })?;
    Ok(by_cpu)
}

impl Comparison {
    /// Adds the recording of one rank.
    pub(crate) fn add(&mut self, file: String, timeline: &mut Timeline<'_>) -> io::Result<()> {
        let profile = timeline.profile;
        let functions = &profile.functions;
        let host = &profile.origin.host;
        let by_cpu = shares_by_cpu(timeline)?;
        for ((function, cpus), waiting_ns) in
            functions.iter().zip(by_cpu).zip(waiting_times_ns(profile))
        {
            let key = (function.name.clone(), function.module.clone(), function.kind.name());
            let row = self.rows.entry(key).or_insert_with(|| ComparedFunction::new(function));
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
        self.add_unmade_syscalls();
        Ok(())
    }

    /// A recording knows only the system calls that were made. If it has any, the others count as zero
    /// in it, not as untraced.
    fn add_unmade_syscalls(&mut self) {
        for row in self.rows.values_mut().filter(|row| row.kind == FunctionKind::Syscall) {
            for (run, _) in self.runs.iter().enumerate().filter(|(_, run)| run.has_syscalls) {
                row.ranks.entry(run).or_default();
            }
        }
    }

    /// The functions that took any time, the heaviest in one rank first.
    pub(crate) fn rows(&self) -> Vec<&ComparedFunction> {
        let most_ns = |row: &ComparedFunction| row.ranks.values().map(|share| share.total_ns).max();
        let mut rows: Vec<&ComparedFunction> =
            self.rows.values().filter(|row| most_ns(row) > Some(0)).collect();
        rows.sort_by_key(|row| Reverse(most_ns(row)));
        rows
    }

    /// How many functions have this one's name, itself included.
    pub(crate) fn namesakes(&self, row: &ComparedFunction) -> usize {
        let from_first = self.rows.range((row.name.clone(), String::new(), "")..);
        from_first.take_while(|(_, other)| other.name == row.name).count()
    }

    /// How a function varies: its total time by rank, the mean of those by host, and its mean call
    /// by CPU.
    pub(crate) fn spreads(&self, row: &ComparedFunction) -> [Option<Spread>; 3] {
        let [ranks, hosts] = self.by_rank_and_host(row, |share| share.total_ns);
        [ranks, hosts, row.by_cpu(1)]
    }

    /// How a figure varies by rank, and how its mean varies by host.
    fn by_rank_and_host(
        &self,
        row: &ComparedFunction,
        figure: fn(&Share) -> u64,
    ) -> [Option<Spread>; 2] {
        let mut hosts: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
        for (run, share) in &row.ranks {
            let (sum_ns, ranks) = hosts.entry(&self.runs[*run].host).or_default();
            add_saturating(sum_ns, figure(share));
            *ranks += 1;
        }
        let by_rank = row.ranks.iter().map(|(run, share)| (Member::Rank(*run), figure(share)));
        let by_host = hosts
            .into_iter()
            .map(|(host, (sum_ns, ranks))| (Member::Host(host.into()), sum_ns / ranks));
        [Spread::of(by_rank), Spread::of(by_host)]
    }

    /// All stragglers: ranks first, then hosts, then CPUs, and within each the greatest extra time
    /// first.
    pub(crate) fn stragglers(&self) -> Vec<Straggler<'_>> {
        let longest_ns = self.runs.iter().map(|run| run.duration_ns).max().unwrap_or(0);
        let notable_ns = longest_ns / NOTABLE_PART;
        let mut found: Vec<Straggler<'_>> =
            self.rows().into_iter().flat_map(|row| self.stragglers_in(row, notable_ns)).collect();
        found.sort_by_key(|straggler| {
            let level = match straggler.member {
                Member::Rank(_) => 0,
                Member::Host(_) => 1,
                Member::Cpu(..) => 2,
            };
            (level, Reverse(straggler.extra_ns()))
        });
        found
    }

    /// The stragglers in one function.
    fn stragglers_in<'a>(&self, row: &'a ComparedFunction, notable_ns: u64) -> Vec<Straggler<'a>> {
        let own_ns = |share: &Share| share.total_ns.saturating_sub(share.waiting_ns);
        let mut found = Vec::new();
        for spread in self.by_rank_and_host(row, own_ns).iter().flatten() {
            found.extend(spread.stragglers(row).filter(|slow| slow.extra_ns() > notable_ns));
        }

        // A slow rank makes its CPU look slow, and the other way round; only the rank is named.
        let is_weighty = row.ranks.values().any(|share| own_ns(share) > notable_ns);
        let has_waiting = row.ranks.values().any(|share| share.waiting_ns > 0);
        if found.is_empty()
            && is_weighty
            && !has_waiting
            && let Some(cpus) = row.by_cpu(NOTABLE_CALLS)
        {
            found.extend(cpus.stragglers(row));
        }
        found
    }
}

impl Straggler<'_> {
    fn extra_ns(&self) -> u64 {
        self.ns - self.others_ns
    }
}

impl ComparedFunction {
    fn new(function: &Function) -> Self {
        Self {
            name: function.name.clone(),
            module: function.module.clone(),
            kind: function.kind,
            ranks: BTreeMap::new(),
            cpus: BTreeMap::new(),
        }
    }

    /// The mean call on each CPU that has at least `least_calls`.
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

    /// The members whose figure is well above the lower median of the others' figures.
    fn stragglers<'a>(&self, row: &'a ComparedFunction) -> impl Iterator<Item = Straggler<'a>> {
        let middle = self.members.len().saturating_sub(2) / 2;
        let others_ns = self.members[middle].1;
        let above = self.members.iter().skip(middle + 1);
        above
            .filter(move |(_, ns)| *ns > others_ns && *ns as f64 >= others_ns as f64 * SLOW_FACTOR)
            .map(move |(member, ns)| Straggler { row, member: member.clone(), ns: *ns, others_ns })
    }
}
