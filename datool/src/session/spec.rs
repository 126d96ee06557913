//! What a trace is to capture, and how.
//!
//! Each command builds one [`CaptureSpec`], and nothing changes it after that. The layers that find, attach
//! and drain the probes read only this. They see no flags, and cannot tell which command has called them.

use std::time::Duration;

use super::{
    Counter, KernelProbes, Listener, Members, Pattern, Returns, Selector, ServerAddress,
    SpanRequest, Target, UsdtPattern, UserPattern, UserProbes, ValueRequest,
};
use crate::event::WaitSource;

#[derive(Clone, Debug)]
pub(crate) struct CaptureSpec {
    pub(crate) members: Members,
    pub(crate) probes: Probes,
    pub(crate) counters: Vec<Counter>,
    /// The rate of the samples that reports are to show.
    pub(crate) sample_hz: Option<u32>,
    /// The least length of a long wait, if waits are to get stacks.
    pub(crate) min_wait: Option<Duration>,
    pub(crate) buffers: Buffers,
    pub(crate) budget: Budget,
    pub(crate) conduct: Conduct,
    pub(crate) duration: Option<Duration>,
    /// The probes are only to be listed.
    pub(crate) is_dry_run: bool,
    pub(crate) logs_kernel_side: bool,
}

/// What gets probes, and of which kind.
#[derive(Clone, Debug)]
pub(crate) struct Probes {
    pub(crate) user: Vec<UserPattern>,
    pub(crate) usdt: Vec<UsdtPattern>,
    /// For a listing, in which a file without USDT probes needs no warning.
    pub(crate) is_usdt_optional: bool,
    pub(crate) kernel: Vec<Pattern>,
    pub(crate) spans: Vec<SpanRequest>,
    pub(crate) requests: RequestProbes,
    pub(crate) syscalls: bool,
    pub(crate) regions: bool,
    pub(crate) interrupts: bool,
    pub(crate) exclude: Vec<Pattern>,
    /// The values to read at each call, and whether to add all that debug information lists.
    pub(crate) values: Vec<ValueRequest>,
    pub(crate) reads_all_parameters: bool,
    pub(crate) returns: Returns,
    pub(crate) user_method: UserProbes,
    pub(crate) kernel_method: KernelProbes,
    pub(crate) max_kernel_probes: usize,
    /// The user vouches that the target copies none of its code.
    pub(crate) is_forced: bool,
}

/// Which requests are timed at their sockets. That takes no probe in the target.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RequestProbes {
    /// Empty if none are.
    pub(crate) listeners: Vec<Listener>,
    pub(crate) has_labels: bool,
    /// Nobody has asked for them, so a kernel that cannot time them is no error.
    pub(crate) is_optional: bool,
    /// The target may well serve none.
    pub(crate) is_unlikely: bool,
}

impl RequestProbes {
    pub(crate) fn are_wanted(&self) -> bool {
        !self.listeners.is_empty()
    }

    pub(crate) fn has(&self, address: &ServerAddress) -> bool {
        self.listeners.iter().any(|listener| listener.matches(address))
    }
}

/// The ring buffers. What is not given follows from the number of CPUs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffers {
    pub(crate) count: Option<u32>,
    pub(crate) bytes_each: Option<u32>,
}

/// What a trace may cost its target.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// Of a thread's time; `None` if the probes that the user has named may cost anything.
    pub(crate) percent: Option<f64>,
    /// Whether user functions that cost too much pause for a while, rather than lose their probes for good.
    pub(crate) pauses_functions: bool,
    /// Whether the probes that have been removed are attached again after a while.
    pub(crate) retries: bool,
    /// Whether the least length of a long wait may rise. A table of waits promises one length throughout.
    pub(crate) may_raise_min_wait: bool,
    /// Whether the programs measure their own time, and datool's own work counts too.
    pub(crate) is_measured: bool,
}

/// How a trace behaves where the commands differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Conduct {
    pub(crate) pace: PaceKind,
    /// More functions and processes are asked for while the trace runs, and nobody has vouched for them.
    pub(crate) picks_functions: bool,
    /// A return trampoline is the last resort, so that the target's own core dumps stay whole.
    pub(crate) spares_backtraces: bool,
    /// The target's processes may come, go and be upgraded many times, and none of that is worth a warning.
    pub(crate) outlives_restarts: bool,
    /// Stacks alone are no reason to trace.
    pub(crate) needs_functions: bool,
    /// A report follows, so the end waits for the source lines that are still being read.
    pub(crate) awaits_source_lines: bool,
    pub(crate) ends_on_hang_up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PaceKind {
    /// Changes are noticed within milliseconds.
    Brisk,
    /// An idle target and its neighbours must cost next to nothing, even if changes are noticed later.
    Thrifty,
}

impl Default for Conduct {
    fn default() -> Self {
        Self {
            pace: PaceKind::Brisk,
            picks_functions: false,
            spares_backtraces: false,
            outlives_restarts: false,
            needs_functions: false,
            awaits_source_lines: true,
            ends_on_hang_up: true,
        }
    }
}

impl CaptureSpec {
    /// Whether anything is traced even if no function can be.
    pub(crate) fn can_do_without_functions(&self) -> bool {
        self.probes.syscalls
            || self.probes.requests.are_wanted()
            || (self.stack_hz().is_some() && !self.conduct.needs_functions)
            || (!self.has_user_probes() && self.probes.kernel.is_empty())
    }

    pub(crate) fn has_user_probes(&self) -> bool {
        let Probes { user, regions, usdt, spans, .. } = &self.probes;
        !user.is_empty() || *regions || !usdt.is_empty() || !spans.is_empty()
    }

    pub(crate) fn wants_jumps(&self) -> bool {
        self.probes.user_method == UserProbes::Jump
    }

    pub(crate) fn reads_values(&self) -> bool {
        let Probes { reads_all_parameters, values, spans, .. } = &self.probes;
        *reads_all_parameters || !values.is_empty() || !spans.is_empty()
    }

    /// Whether processes can join the trace that none of its own has started.
    pub(crate) fn awaits_strangers(&self) -> bool {
        self.members.parts().iter().any(|part| part.selector != Selector::Tree)
    }

    /// Whether the trace is about requests alone, and so leaves the target's code as it is. Only a search
    /// that goes on to functions changes that.
    pub(crate) fn spares_code(&self) -> bool {
        let requests = &self.probes.requests;
        requests.are_wanted() && !requests.is_unlikely && !self.has_user_probes()
    }

    /// Whether the trace may lower its [`Level`](crate::event::Level) while it is about requests. Probes that the
    /// user has named need the scheduler's events all the time.
    pub(crate) fn has_levels(&self) -> bool {
        let Probes { requests, kernel, syscalls, interrupts, .. } = &self.probes;
        self.budget.is_measured
            && requests.are_wanted()
            && !(self.has_user_probes() || *syscalls || *interrupts)
            && kernel.is_empty()
            && self.counters.is_empty()
    }

    /// The waits of a Go program need probes in its runtime.
    pub(crate) fn may_probe_user_code(&self) -> bool {
        let probes_parks = self.min_wait.is_some() && self.members.target != Target::All;
        self.has_user_probes()
            || (probes_parks && (self.conduct.picks_functions || !self.spares_code()))
    }

    /// The rate of samples, if the trace takes stacks of any kind.
    pub(crate) fn stack_hz(&self) -> Option<u32> {
        const FOR_WAITS_HZ: u32 = 99;
        let for_counters_hz = if self.counters.is_empty() { 0 } else { Counter::READ_HZ };
        self.sample_hz.or(self.min_wait.map(|_| FOR_WAITS_HZ.max(for_counters_hz)))
    }

    /// A trace that samples the time on the CPU also samples that in short waits, at the same rate. With a
    /// high least length the rate is lower, so that the short waits never cost more than long ones could. A
    /// thrifty trace does without them, since idle threads on short timers would get stacks all the time. With
    /// levels its budget covers that, and it takes half as many.
    pub(crate) fn waits(&self) -> Option<WaitSource> {
        let min_ns: u64 = self.min_wait?.as_nanos().try_into().unwrap_or(u64::MAX);
        let is_brisk = self.conduct.pace == PaceKind::Brisk;
        let sample_hz = self.sample_hz.filter(|_| is_brisk || self.has_levels());
        let least_ns = if is_brisk { min_ns } else { min_ns.saturating_mul(2) };
        let mut period_ns = sample_hz.map_or(0, |hz| 1_000_000_000 / u64::from(hz));
        if period_ns != 0 {
            // A multiple keeps the period odd, so that it does not fall in step with a program's timers.
            period_ns = period_ns.saturating_mul(least_ns.div_ceil(period_ns));
        }
        Some(WaitSource { min_ns, period_ns, sample_hz: self.stack_hz()? })
    }

    /// Only a cgroup's own counts tell its CPU limit from a neighbour.
    pub(crate) fn watches_cpu_limits(&self) -> bool {
        self.min_wait.is_some()
    }

    /// A request that nobody reads sends no event, and a trace without an end must not wait for one.
    pub(crate) fn looks_for_hanging_requests(&self) -> bool {
        self.conduct.outlives_restarts && self.probes.requests.are_wanted()
    }

    pub(crate) fn is_excluded(&self, name: &str) -> bool {
        self.probes.exclude.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether user probes must reach processes that are not known in advance. Such probes would outlast an
    /// upgrade of their file, so a trace that outlives restarts gives each child its own.
    pub(crate) fn is_unscoped(&self) -> bool {
        self.members.target == Target::All
            || (self.members.follows_forks && !self.conduct.outlives_restarts)
    }
}
