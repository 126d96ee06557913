//! A profile, with its functions and threads.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    analysis::{
        Counts, Coverage, Detail, LongWaits, Node, Options, Purpose, Rerun, Sampling, Totals,
        Waits, add_saturating,
        questions::{tail::SingleCalls, why::Evidence},
        totals::series::SmallSeries,
    },
    event::{
        Context, Death, FunctionKind, Method, Origin, ReturnRule, Round, SocketCount,
        ThreadSnapshot, Throttling,
    },
};

#[derive(Debug)]
pub(crate) struct Profile {
    pub(crate) origin: Origin,
    /// On the clock of the events.
    pub(crate) begin_ns: u64,
    pub(crate) duration_ns: u64,
    pub(crate) received: u64,
    pub(crate) lost: u64,
    /// How many of those were entries or returns; `None` if the trace does not say.
    pub(crate) lost_calls: Option<u64>,
    /// Probe hits that the kernel skipped; `None` where it cannot tell.
    pub(crate) missed: Option<u64>,
    pub(crate) warnings: Vec<String>,
    /// What could not be checked.
    pub(crate) remarks: Vec<String>,
    /// Of traced processes, in their order.
    pub(crate) deaths: Vec<Death>,
    /// Whether the trace read the values of arguments, which may be secrets.
    pub(crate) has_values: bool,
    /// Whether the cost of tracing has been taken out of the times of calls.
    pub(crate) is_compensated: bool,
    /// Heaviest first.
    pub(crate) functions: Vec<Function>,
    /// Heaviest first.
    pub(crate) threads: Vec<Thread>,
    /// The names of the counters, in the order of every [`Counts`].
    pub(crate) counters: Vec<String>,
    /// What one count stands for, by the names of those that have a unit.
    pub(crate) counter_units: BTreeMap<String, String>,
    pub(crate) socket_counts: Vec<SocketCount>,
    pub(in crate::analysis) excluded_syscalls: Vec<String>,
    pub(crate) sampling: Sampling,
    pub(crate) waits: LongWaits,
    /// Of all threads, in traced calls and outside them.
    pub(crate) whole: Detail,
    /// The names of the threads that woke or preempted others, by id.
    pub(crate) peer_names: BTreeMap<u32, String>,
    /// What was kept for the questions in its options.
    pub(in crate::analysis) single_calls: Vec<SingleCalls>,
    pub(crate) coverage: Coverage,
    pub(crate) purpose: Purpose,
    pub(crate) throttling: Option<Throttling>,
    /// What was kept to say why calls were slow, if anything has asked that.
    pub(in crate::analysis) evidence: Option<Arc<Evidence>>,
    pub(in crate::analysis) rerun: Rerun,
}

impl Profile {
    /// Those that it was made with.
    pub(crate) fn options(&self) -> &Options {
        &self.rerun.options
    }

    /// The indexes of the functions of this name that have complete calls.
    pub(in crate::analysis) fn called_namesakes(
        &self,
        name: Option<&str>,
    ) -> impl Iterator<Item = usize> {
        let is_it =
            move |function: &Function| name == Some(&function.name) && function.all.is_some();
        (0..self.functions.len()).filter(move |index| is_it(&self.functions[*index]))
    }

    /// Whether a function that only another profile has would be here too, had it been called.
    /// System calls and interrupts have no sites until they happen.
    pub(crate) fn would_have(&self, other: &Function) -> bool {
        let mut own = self.functions.iter();
        match other.kind {
            FunctionKind::Syscall => {
                own.any(|own| own.kind == other.kind)
                    && !self.excluded_syscalls.contains(&other.name)
            }
            _ => other.method == Method::Interrupt && own.any(|own| own.method == other.method),
        }
    }

    /// For how long a function had probes; `None` unless a search changed them as it went.
    pub(crate) fn observed_ns(&self, function: &Function) -> Option<u64> {
        let is_probed =
            |round: &Round| function.kind.is_in_kernel() || round.probed.contains(&function.name);
        let until_ns = function.detached_at_ns.unwrap_or(u64::MAX);
        let end_ns = self.begin_ns.saturating_add(self.duration_ns);
        self.coverage.has_rounds().then(|| self.coverage.length_ns(end_ns, is_probed).min(until_ns))
    }

    /// Of all threads.
    pub(crate) fn on_cpu_s(&self) -> f64 {
        self.threads.iter().map(|thread| thread.sched.on_cpu_ns as f64 / 1e9).sum()
    }

    /// How many samples have a stack that reaches the thread's start, and how many one that does not.
    pub(crate) fn whole_and_cut_samples(&self) -> [u64; 2] {
        [true, false].map(|is_whole| {
            let samples = self.whole.samples.iter();
            samples
                .filter(|(it, _)| self.sampling.is_whole(**it) == Some(is_whole))
                .map(|(_, count)| count)
                .sum()
        })
    }

    /// Instructions per cycle, where both were counted.
    pub(crate) fn ipc(&self, counts: &Counts) -> Option<f64> {
        let of = |names: &[&str]| {
            self.counters
                .iter()
                .position(|name| names.contains(&&**name))
                .map(|counter| counts.get(counter))
        };
        let cycles = of(&["cycles", "cpu-cycles"]).filter(|cycles| *cycles > 0)?;
        Some(of(&["instructions"])? as f64 / cycles as f64)
    }
}

#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) module: String,
    pub(crate) legacy_name: Option<String>,
    pub(crate) kind: FunctionKind,
    pub(crate) return_rule: ReturnRule,
    /// That of its first site.
    pub(in crate::analysis) method: Method,
    pub(crate) incomplete: BTreeMap<Reason, u64>,
    /// For the reasons that allow it: how long the longest such call lasted at least.
    pub(crate) at_least_ns: BTreeMap<Reason, u64>,
    /// Complete calls that were timed only up to a tail jump.
    pub(crate) tail_jumps: u64,
    /// Of its outermost frames, so that recursion counts once.
    pub(crate) total_ns: u64,
    /// Of its outermost frames, callees included.
    pub(crate) off_cpu_ns: u64,
    pub(crate) self_ns: u64,
    pub(crate) is_go: bool,
    /// Of its outermost frames, callees included.
    pub(crate) waits: Waits,
    /// Likewise.
    pub(crate) counts: Counts,
    /// Outside its traced callees.
    pub(crate) own: Detail,
    /// Its failed calls by error number, if its results are such numbers.
    pub(crate) errors: BTreeMap<u16, u64>,
    /// The estimated cost of tracing within `total_ns`, or taken out of it; `None` if unmeasured.
    pub(crate) cost_ns: Option<u64>,
    /// When its probes were removed, counted from the trace's beginning.
    pub(crate) detached_at_ns: Option<u64>,
    /// The expressions that its calls have values for.
    pub(crate) expressions: BTreeSet<String>,
    /// Those of an event, which count as its calls and have no latency.
    pub(crate) hits: u64,
    pub(crate) all: Option<Latency>,
    pub(crate) ok: Option<Latency>,
    pub(crate) failed: Option<Latency>,
}

impl Function {
    pub(crate) fn calls(&self) -> u64 {
        Latency::calls_of(self.all) + self.hits
    }

    /// Whether enough of its self time is unknown to matter.
    pub(crate) fn is_uncertain(&self) -> bool {
        self.own.waits.casts_doubt_on(self.self_ns)
    }

    /// How long its longest incomplete call lasted at least.
    pub(crate) fn longest_incomplete_ns(&self) -> Option<u64> {
        self.at_least_ns.values().copied().max()
    }

    pub(crate) fn is_called(&self) -> bool {
        self.calls() + self.incomplete_calls() > 0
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
    /// The names of [`Self::columns_ns`], for programs.
    pub(crate) const KEYS: [&str; 8] = ["min", "mean", "p50", "p80", "p95", "p99", "p999", "max"];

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
    /// A region that was left without passing its end, or a span that started again.
    NotEnded,
    /// A region that ended inside a call that began inside it.
    NotNested,
    ThreadExited,
    Exec,
    /// Its probes were removed while it ran.
    Detached,
    /// A hit of a probe on its entry alone.
    NoReturnProbe,
    /// A span whose start or end could not read the value that matches them.
    NoKey,
    /// A span that had to make room for later ones.
    TooManyOpen,
    /// Whole, but left out by `--cut-calls drop`.
    CutOff,
}

impl Reason {
    /// Whether such a call was open for all the time in which it was seen. The others may have
    /// returned unseen before.
    pub(crate) fn gives_lower_bound(self) -> bool {
        use Reason::*;
        matches!(self, EntryNotSeen | StillRunning | EventsLost | Unwound | ThreadExited | Exec)
    }
    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::EntryNotSeen => "entry not seen",
            Self::StillRunning => "still running",
            Self::EventsLost => "events lost",
            Self::Unwound => "unwound",
            Self::TooDeep => "too deep",
            Self::ReturnMissed => "return missed",
            Self::NotEnded => "end not reached",
            Self::NotNested => "not nested",
            Self::ThreadExited => "thread exited",
            Self::Exec => "exec",
            Self::Detached => "probes removed",
            Self::NoReturnProbe => "no return probe",
            Self::NoKey => "value not read",
            Self::TooManyOpen => "too many open",
            Self::CutOff => "cut off",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Thread {
    pub(crate) pid: u32,
    /// Zero for a CPU's idle task.
    pub(crate) tid: u32,
    pub(crate) comm: String,
    pub(crate) sched: Scheduling,
    pub(crate) tree: Vec<Node>,
    /// What it did outside its tree.
    pub(crate) outside: Detail,
    /// Whether it sent no event at all.
    pub(crate) silent: bool,
    /// Its state when the trace ended, if it still existed.
    pub(crate) at_end: Option<ThreadSnapshot>,
    /// The calls that it was in by then, outermost first, as indexes into the functions.
    pub(crate) open_calls: Vec<usize>,
    pub(crate) legacy: Option<Legacy>,
    pub(crate) folded: Folded,
}

/// The other threads whose figures are in a thread's. See [`Options::folds_threads`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Folded {
    pub(crate) threads: u64,
    pub(crate) pids: BTreeSet<u32>,
    pub(crate) has_other_names: bool,
}

/// What the threads of a pool have in common: their name, with `*` for each number.
pub(crate) fn pool_name(comm: &str) -> String {
    let mut characters: Vec<char> =
        comm.chars().map(|c| if c.is_ascii_digit() { '*' } else { c }).collect();
    characters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    characters.into_iter().collect()
}

/// What da-tool's formats show of a thread beyond its tree.
#[derive(Clone, Debug)]
pub(crate) struct Legacy {
    /// From the start of its first call or wait that counts to the end of its last.
    pub(crate) valid_ns: u64,
    /// Has the waits that were in no call.
    pub(crate) top_level: Totals,
    pub(crate) rows: Vec<LegacyRow>,
    pub(crate) switches: Vec<Switch>,
}

#[derive(Clone, Debug)]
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

/// Who woke or preempted a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Peer {
    /// Zero for an idle task, and for a thread outside datool's pid namespace.
    Thread(u32),
    Interrupt(Context),
    /// Those for which there was no room.
    Others,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Scheduling {
    pub(crate) on_cpu_ns: u64,
    pub(crate) waits: Waits,
    pub(crate) unknown_ns: u64,
    /// Switch-outs.
    pub(crate) switches: u64,
    pub(crate) migrations: u64,
    pub(crate) ns_by_cpu: BTreeMap<u32, u64>,
    /// Each wait for a CPU.
    pub(crate) runqueue: SmallSeries,
    /// Waits that count as sleeping or blocked to their end, since no wake-up was seen.
    pub(crate) unseen_wakeups: u64,
    /// The thread ran without having been seen to get the CPU.
    pub(crate) unseen_switch_ins: u64,
    /// It got the CPU without having been seen to leave it.
    pub(crate) unseen_switch_outs: u64,
    pub(crate) woken_by: BTreeMap<Peer, u64>,
    pub(crate) preempted_by: BTreeMap<Peer, u64>,
}

impl Scheduling {
    pub(crate) fn off_cpu_ns(&self) -> u64 {
        self.waits.total_ns()
    }

    pub(crate) fn total_ns(&self) -> u64 {
        self.on_cpu_ns.saturating_add(self.off_cpu_ns()).saturating_add(self.unknown_ns)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        add_saturating(&mut self.on_cpu_ns, other.on_cpu_ns);
        self.waits.add(&other.waits);
        add_saturating(&mut self.unknown_ns, other.unknown_ns);
        self.switches += other.switches;
        self.migrations += other.migrations;
        self.runqueue.absorb(&other.runqueue);
        self.unseen_wakeups += other.unseen_wakeups;
        self.unseen_switch_ins += other.unseen_switch_ins;
        self.unseen_switch_outs += other.unseen_switch_outs;
        for (peers, more) in
            [(&mut self.woken_by, &other.woken_by), (&mut self.preempted_by, &other.preempted_by)]
        {
            more.iter().for_each(|(peer, count)| *peers.entry(*peer).or_default() += count);
        }
        for (cpu, ns) in &other.ns_by_cpu {
            add_saturating(self.ns_by_cpu.entry(*cpu).or_default(), *ns);
        }
    }
}
