//! The flags of `datool watch`, and the plan for one of its targets.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs as _},
    os::fd::RawFd,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{ArgMatches, Args};

use super::{
    Conduct, Counter, Fallback, PaceKind, Plan, TraceFlags, UsageError, UserPattern, parse_duration,
};
use crate::event::{ALL_REQUESTS, REQUESTS_ON};

/// The flags of `trace` that are about its recording and its report.
pub(crate) const NOT_FOR_WATCH: [&str; 11] = [
    "slowest",
    "by",
    "output",
    "no_record",
    "quiet",
    "report",
    "format",
    "cut_calls",
    "per_thread",
    "depth",
    "compensate",
];

/// A watcher runs for months. Its stacks only explain its calls, it writes no report, and SIGHUP is for
/// its service process to act on.
const CONDUCT: Conduct = Conduct {
    pace: PaceKind::Thrifty,
    picks_functions: false,
    spares_backtraces: true,
    outlives_restarts: true,
    needs_functions: true,
    awaits_source_lines: false,
    ends_on_hang_up: false,
};

const DEFAULT_DUMPS: &str = "datool-dumps";
const BUDGET_PERCENT: f64 = 5.0;

/// Stacks are taken so that a call at the lowest limit has about this many.
const STACKS_PER_STALL: u32 = 8;
/// What stands for the lowest limit if there is none.
const USUAL_LIMIT: Duration = Duration::from_millis(80);

#[derive(Args, Clone, Debug, PartialEq)]
pub(crate) struct WatchFlags {
    /// Serve /metrics and /healthz here. A port alone is one on loopback
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9747", value_parser = parse_address)]
    #[arg(help_heading = "Watching")]
    pub(crate) listen: SocketAddr,

    /// Write a dump when a request or a call takes longer than this, such as requests=50ms or checkout=1s
    #[arg(long, value_name = "FUNCTION=DURATION", value_parser = Limit::parse, help_heading = "Watching")]
    pub(crate) slower_than: Vec<Limit>,

    /// Write a dump here when a request takes far longer than usual. Those of --slower-than and of SIGUSR1 go here
    /// too, or else into datool-dumps
    #[arg(long, value_name = "DIR", env = "DATOOL_DUMPS", help_heading = "Watching")]
    pub(crate) dumps: Option<PathBuf>,

    /// How much of the past a dump holds
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    #[arg(help_heading = "Watching")]
    pub(crate) keep: Duration,

    /// For a process that traces for the service: its socket to that.
    #[arg(long, hide = true)]
    pub(crate) worker: Option<RawFd>,

    #[command(flatten)]
    pub(crate) trace: TraceFlags,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text.trim().trim_start_matches(':').parse::<u16>().ok();
    let address = on_loopback.map(|port| (Ipv4Addr::LOCALHOST, port).into());
    address
        .or_else(|| text.trim().to_socket_addrs().ok()?.min())
        .ok_or_else(|| "expected a port, or an address such as 0.0.0.0:9747".into())
}

/// How long the calls of some functions may take.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Limit {
    /// As it was given, and as a user function.
    pub(crate) subject: String,
    pub(super) function: UserPattern,
    pub(crate) ns: u64,
}

impl Limit {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected one FUNCTION=DURATION, such as handle_request=50ms";
        let (subject, duration) = text.rsplit_once('=').ok_or(EXPECTED)?;
        let subject = subject.trim().to_owned();
        let [function] = &UserPattern::parse_all(std::slice::from_ref(&subject))[..] else {
            return Err(EXPECTED.into());
        };
        let ns = parse_duration(duration.trim())?.as_nanos().try_into().unwrap_or(u64::MAX);
        Ok(Self { subject, function: function.clone(), ns })
    }

    /// Takes a function's name as reports have it. That of a USDT pair has its provider in front.
    pub(crate) fn is_for(&self, name: &str) -> bool {
        let UserPattern { module, pattern, .. } = &self.function;
        let without_provider =
            module.as_ref().and_then(|it| name.strip_prefix(it)?.strip_prefix(':'));
        let is_request = self.subject == ALL_REQUESTS && name.starts_with(REQUESTS_ON);
        is_request || name == self.subject || pattern.matches(without_provider.unwrap_or(name))
    }
}

impl WatchFlags {
    /// `matches` are those that these flags came from.
    pub(crate) fn plan(&self, matches: &ArgMatches) -> Result<Plan, UsageError> {
        let mut plan = Plan::with_limits(matches, &self.slower_than, Fallback::Requests)?;
        plan.refuse_jumps("watch")?;
        let limits = self.slower_than.iter().map(|limit| Duration::from_nanos(limit.ns));
        let step = limits.min().unwrap_or(USUAL_LIMIT) / STACKS_PER_STALL;
        let flags = &mut plan.flags;
        // Odd rates do not fall in step with a program's timers.
        let least_hz = if flags.counters.is_empty() { 99 } else { Counter::READ_HZ + 1 };
        flags.sample.get_or_insert(
            (step.as_secs_f64().recip() as u32).saturating_sub(1).clamp(least_hz, 499) | 1,
        );
        flags.waits.get_or_insert(step.clamp(Duration::from_millis(1), Duration::from_millis(10)));
        flags.max_overhead.get_or_insert(BUDGET_PERCENT);
        plan.conduct = CONDUCT;
        Ok(plan)
    }

    pub(crate) fn expects_dumps(&self) -> bool {
        !self.slower_than.is_empty() || self.dumps.is_some()
    }

    pub(crate) fn dumps_directory(&self) -> &Path {
        self.dumps.as_deref().unwrap_or(DEFAULT_DUMPS.as_ref())
    }

    /// The lowest of the limits that are for a function of this name.
    pub(crate) fn limit_ns(&self, name: &str) -> Option<u64> {
        self.slower_than.iter().filter(|limit| limit.is_for(name)).map(|limit| limit.ns).min()
    }

    /// Whether its processes can come again once all have gone.
    pub(crate) fn is_lasting(&self) -> bool {
        self.trace.pid.is_empty() && self.trace.command.is_empty()
    }
}
