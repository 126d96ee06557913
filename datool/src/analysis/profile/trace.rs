//! The profile of a whole trace.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    analysis::CpuLimits,
    analysis::{
        Counts, Coverage, Detail, Function, LongWaits, Options, Purpose, Rerun, Sampling, Thread,
        questions::{tail::SingleCalls, why::Evidence},
    },
    event::{Death, FunctionKind, Level, Method, Origin, Round, SocketCount},
};

/// Everything that the analysis has found in one trace.
#[derive(Debug)]
pub(crate) struct Profile {
    pub(crate) origin: Origin,
    /// When the trace began, on the clock of the events.
    pub(crate) begin_ns: u64,
    pub(crate) duration_ns: u64,
    /// The number of events that arrived.
    pub(crate) received: u64,
    /// The number of events that were lost on the way.
    pub(crate) lost: u64,
    /// How many of the lost events were entries or returns; `None` if the trace does not say.
    pub(crate) lost_calls: Option<u64>,
    /// Probe hits that the kernel skipped; `None` where it cannot tell.
    pub(crate) missed: Option<u64>,
    pub(crate) warnings: Vec<String>,
    /// Remarks on what could not be checked.
    pub(crate) remarks: Vec<String>,
    /// The deaths of traced processes, in the order in which they happened.
    pub(crate) deaths: Vec<Death>,
    /// Whether the trace read the values of arguments, which may be secrets.
    pub(crate) has_values: bool,
    /// Whether the cost of tracing has been taken out of the times of calls.
    pub(crate) is_compensated: bool,
    /// The reported functions, the one with the most total time first.
    pub(crate) functions: Vec<Function>,
    /// The threads, the one with the most time in traced calls first.
    pub(crate) threads: Vec<Thread>,
    /// The names of the counters, in the order of every [`Counts`].
    pub(crate) counters: Vec<String>,
    /// What one count stands for, by counter name. Counters without a unit are absent.
    pub(crate) counter_units: BTreeMap<String, String>,
    pub(crate) socket_counts: Vec<SocketCount>,
    pub(in crate::analysis) excluded_syscalls: Vec<String>,
    pub(crate) sampling: Sampling,
    pub(crate) waits: LongWaits,
    /// The waits, counts and samples of all threads, in traced calls and outside them.
    pub(crate) whole: Detail,
    /// The names of the threads that woke or preempted others, by id.
    pub(crate) peer_names: BTreeMap<u32, String>,
    /// What each pass kept of single calls, to answer the questions in the options.
    pub(in crate::analysis) single_calls: Vec<SingleCalls>,
    pub(crate) coverage: Coverage,
    pub(crate) purpose: Purpose,
    pub(crate) cpu_limits: CpuLimits,
    /// What was kept to say why calls were slow, if anything has asked that.
    pub(in crate::analysis) evidence: Option<Arc<Evidence>>,
    pub(in crate::analysis) rerun: Rerun,
}

impl Profile {
    /// The options that the profile was made with.
    pub(crate) fn options(&self) -> &Options {
        &self.rerun.options
    }

    /// The indexes of the functions of this name that have complete calls.
    pub(in crate::analysis) fn called_namesakes(
        &self,
        name: Option<&str>,
    ) -> impl Iterator<Item = usize> {
        let is_wanted = move |function: &Function| {
            name.is_some_and(|name| function.is_named(name)) && function.all.is_some()
        };
        (0..self.functions.len()).filter(move |index| is_wanted(&self.functions[*index]))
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

    /// For how long the trace has had this level or a higher one.
    pub(in crate::analysis) fn ns_at_or_above(&self, level: Level) -> u64 {
        let end_ns = self.begin_ns.saturating_add(self.duration_ns);
        self.duration_ns.saturating_sub(self.coverage.ns_below(level, end_ns))
    }

    /// For how long a function had probes, or requests were timed; `None` unless a search changed them as it went.
    pub(crate) fn observed_ns(&self, function: &Function) -> Option<u64> {
        if function.kind == FunctionKind::Request {
            return self.coverage.has_rounds().then(|| self.ns_at_or_above(Level::Counts));
        }
        let is_probed =
            |round: &Round| function.kind.is_in_kernel() || round.probed.contains(&function.name);
        let until_ns = function.detached_at_ns.unwrap_or(u64::MAX);
        let end_ns = self.begin_ns.saturating_add(self.duration_ns);
        self.coverage.has_rounds().then(|| self.coverage.length_ns(end_ns, is_probed).min(until_ns))
    }

    /// The time that all threads together spent on a CPU, in seconds.
    pub(crate) fn on_cpu_s(&self) -> f64 {
        self.threads.iter().map(|thread| thread.sched.on_cpu_ns as f64 / 1e9).sum()
    }

    /// The number of samples whose stack reaches the thread's start, and the number whose stack is
    /// cut short.
    pub(crate) fn whole_and_cut_samples(&self) -> [u64; 2] {
        [true, false].map(|is_whole| {
            let samples = self.whole.samples.iter();
            samples
                .filter(|(sample, _)| self.sampling.is_whole(**sample) == Some(is_whole))
                .map(|(_, count)| count)
                .sum()
        })
    }

    /// Instructions per cycle, where both were counted.
    pub(crate) fn ipc(&self, counts: &Counts) -> Option<f64> {
        let count_of = |names: &[&str]| {
            let counter = self.counters.iter().position(|name| names.contains(&name.as_str()))?;
            Some(counts.get(counter))
        };
        let cycles = count_of(&["cycles", "cpu-cycles"]).filter(|cycles| *cycles > 0)?;
        let instructions = count_of(&["instructions"])?;
        Some(instructions as f64 / cycles as f64)
    }
}
