//! The flags of `datool trace`. A TOML config has a key for each, under its long name.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser};

use super::{Counter, Listener, SpanRequest, ValueRequest, ViewFlags, listener::ANY_LISTENER};
use crate::event::ReturnRule;

pub(crate) const DEFAULT_RECORDING: &str = "datool.data";

pub(super) const DEFAULT_MIN_WAIT: &str = "1ms";

/// The flags of which a trace takes one, without this one.
fn other_targets(own: &str) -> impl Iterator<Item = &'static str> {
    let all = ["pid", "name", "cgroup", "unit", "container", "pod", "all", "command"];
    let tree = (own != "pid").then_some("tree");
    all.into_iter().filter(move |id| *id != own).chain(tree)
}

#[derive(Args, Clone, Debug, PartialEq)]
pub(crate) struct TraceFlags {
    /// Trace these processes: all their threads, present and future
    #[arg(short, long, conflicts_with_all = other_targets("pid"))]
    #[arg(value_parser = Ids::parse_pids, num_args = 1.., help_heading = "Target")]
    pub(crate) pid: Vec<Ids>,

    /// With --pid: also their children and further descendants, running or yet to start
    #[arg(long, help_heading = "Target")]
    pub(crate) tree: bool,

    /// Trace the processes of this name, running or yet to start
    #[arg(long, conflicts_with_all = other_targets("name"), help_heading = "Target")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(crate) name: Option<String>,

    /// Trace the processes in this cgroup or below it, such as /system.slice
    #[arg(long, value_name = "PATH", conflicts_with_all = other_targets("cgroup"), help_heading = "Target")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(crate) cgroup: Option<String>,

    /// Trace the processes of this systemd unit, such as nginx
    #[arg(long, conflicts_with_all = other_targets("unit"), help_heading = "Target")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(crate) unit: Option<String>,

    /// Trace the processes of the container with this id, or one that starts like this
    #[arg(long, value_name = "ID", conflicts_with_all = other_targets("container"), help_heading = "Target")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(crate) container: Option<String>,

    /// Trace the processes of this node's Kubernetes pods with such a name, as in 'shop/cart-*'
    #[arg(long, value_name = "[NAMESPACE/]PATTERN", conflicts_with_all = other_targets("pod"), help_heading = "Target")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(crate) pod: Option<String>,

    /// Trace all processes
    #[arg(short, long, conflicts_with_all = other_targets("all"), help_heading = "Target")]
    pub(crate) all: bool,

    /// Run this command and trace it
    #[arg(last = true, help_heading = "Target")]
    pub(crate) command: Vec<OsString>,

    /// Also trace the processes that the target starts
    #[arg(short, long, help_heading = "Target")]
    pub(crate) follow_forks: bool,

    /// Run the command as root, not as the user who ran sudo
    #[arg(long, help_heading = "Target")]
    pub(crate) as_root: bool,

    /// Time the requests on all listening sockets, or on one such as :8080 or /run/app.sock
    #[arg(long, value_name = "ADDRESS", value_parser = Listener::parse, help_heading = "Probes")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = ANY_LISTENER)]
    pub(crate) requests: Vec<Listener>,

    /// Also keep each request's first words: its method and path, its command, or the shape of its SQL
    #[arg(long, help_heading = "Probes")]
    pub(crate) labels: bool,

    /// User functions: names or globs, mangled or not, separated by commas
    #[arg(short, long, value_name = "[MODULE:]PATTERN", help_heading = "Probes")]
    pub(crate) user: Vec<String>,

    /// Kernel functions
    #[arg(short, long, value_name = "PATTERN", help_heading = "Probes")]
    pub(crate) kernel: Vec<String>,

    /// System calls [default when nothing else is traced or sampled]
    #[arg(long, help_heading = "Probes")]
    pub(crate) syscalls: bool,

    /// The regions that the program marks with datool.h
    #[arg(long, help_heading = "Probes")]
    pub(crate) regions: bool,

    /// USDT probes. python:gc times gc__start to gc__done; a lone probe is counted
    #[arg(long, value_name = "PROVIDER:PATTERN", help_heading = "Probes")]
    pub(crate) usdt: Vec<String>,

    /// Time work from one function's entry to another's, matched by a value, on any threads
    #[arg(long, value_name = "NAME=START(EXPR)..END(EXPR)", value_parser = SpanRequest::parse)]
    #[arg(help_heading = "Probes")]
    pub(crate) span: Vec<SpanRequest>,

    /// Record a value at each call, such as 'handle=arg1:str' or 'handle=request->url'. The types are
    /// str, int, long, unsigned and pointer
    #[arg(long, value_name = "FUNCTION=EXPR", value_parser = ValueRequest::parse)]
    #[arg(help_heading = "Probes")]
    pub(crate) arg: Vec<ValueRequest>,

    /// Record every number and string that debug information lists among the parameters, and the paths
    /// and descriptors of system calls
    #[arg(long, help_heading = "Probes")]
    pub(crate) args: bool,

    /// Hard and soft interrupts, as calls of their own
    #[arg(long, help_heading = "Probes")]
    pub(crate) irqs: bool,

    /// Count these for each call, such as page-faults,cycles, or any event that sysfs lists, as msr/tsc/
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = Counter::parse)]
    #[arg(help_heading = "Probes")]
    pub(crate) counters: Vec<Counter>,

    /// Also sample where the CPU is, this many times a second
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=20_000))]
    #[arg(help_heading = "Probes")]
    pub(crate) sample: Option<u32>,

    /// Show where each wait of MIN or more was, what it was on, and who ended it [MIN: 1ms]
    #[arg(long, value_name = "MIN", value_parser = parse_min_wait, help_heading = "Probes")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = DEFAULT_MIN_WAIT)]
    pub(crate) waits: Option<Duration>,

    /// Leave out these functions and system calls
    #[arg(short = 'x', long, value_name = "PATTERN", help_heading = "Probes")]
    pub(crate) exclude: Vec<String>,

    /// How to see user functions return
    #[arg(long, default_value = "auto", help_heading = "Probes")]
    pub(crate) returns: Returns,

    /// How to probe kernel functions
    #[arg(long, default_value = "auto", help_heading = "Probes")]
    pub(crate) kernel_probes: KernelProbes,

    /// How to attach user probes
    #[arg(long, default_value = "auto", help_heading = "Probes")]
    pub(crate) user_probes: UserProbes,

    /// The most kernel functions to probe
    #[arg(long, default_value_t = 200, value_name = "N", help_heading = "Probes")]
    pub(crate) max_kernel_probes: usize,

    /// A function's return type, which decides what counts as failed: char, short, int, long,
    /// unsigned, pointer, bool, errno or void
    #[arg(long, value_name = "FUNCTION=TYPE", value_parser = parse_return_type)]
    #[arg(help_heading = "Probes")]
    pub(crate) return_type: Vec<(String, ReturnRule)>,

    /// Probe a program that looks as if it may copy its own code. If it does, this kills it
    #[arg(long, help_heading = "Probes")]
    pub(crate) force: bool,

    /// Show what would be probed, and stop
    #[arg(long, help_heading = "Probes")]
    pub(crate) dry_run: bool,

    /// Read flags from a TOML file or a da-tool config; the command line wins
    #[arg(short, long, value_name = "FILE", help_heading = "Session")]
    pub(crate) config: Option<PathBuf>,

    /// Stop after this long, such as 10, 1.5 (seconds), 500ms or 2m
    #[arg(short = 't', long, value_parser = parse_duration, help_heading = "Session")]
    pub(crate) duration: Option<Duration>,

    /// The recording; %h is the host and %r the MPI rank, and - is stdout. The previous one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_RECORDING)]
    #[arg(help_heading = "Session")]
    pub(crate) output: PathBuf,

    /// Analyse the events as they come, and write no recording
    #[arg(long, conflicts_with_all = ["output", "max_size"], help_heading = "Session")]
    pub(crate) no_record: bool,

    /// End the trace when the recording reaches this size, such as 500M
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Session")]
    pub(crate) max_size: Option<u64>,

    /// Detach the hottest probes until no thread is slowed by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, help_heading = "Session")]
    pub(crate) max_overhead: Option<f64>,

    /// The size of each ring buffer, such as 64M [default: from the number of CPUs]
    #[arg(long, value_name = "SIZE", value_parser = parse_ring_size, help_heading = "Session")]
    pub(crate) buffer_size: Option<u32>,

    /// The number of ring buffers, rounded up to a power of two [default: one for each CPU]
    #[arg(long, value_name = "N", help_heading = "Session")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(datool_common::MAX_RINGS)))]
    pub(crate) rings: Option<u32>,

    /// Say what is being attached, and show the kernel side's diagnostics
    #[arg(short, long, help_heading = "Session")]
    pub(crate) verbose: bool,

    /// Print no report
    #[arg(short, long, help_heading = "Report")]
    pub(crate) quiet: bool,

    /// Write the report to this file, or da-tool's result files to this directory
    #[arg(long, value_name = "PATH", help_heading = "Report")]
    pub(crate) report: Option<PathBuf>,

    /// Show only the N slowest calls, each with its values, callees and waits
    #[arg(long, value_name = "N", value_parser = slowest_parser(), help_heading = "Report")]
    pub(crate) slowest: Option<u32>,

    /// Show only the latency for each value of this expression, as in `datool report`
    #[arg(long, value_name = "EXPR", help_heading = "Report")]
    pub(crate) by: Option<String>,

    #[command(flatten)]
    pub(crate) view: ViewFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Returns {
    /// A trampoline where it is safe, and otherwise the function's own exits
    Auto,
    /// Always a trampoline. This kills programs that throw, run Go or switch stacks through it
    Trampoline,
    /// Always the function's own exits
    Sites,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum KernelProbes {
    /// fentry and fexit where they load, and otherwise kprobes
    Auto,
    Kprobe,
    Fentry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum UserProbes {
    /// Multi-uprobe links where they work, and otherwise classic uprobes
    Auto,
    Classic,
    /// Jumps in place of breakpoints, which cost far less. Only for `-- COMMAND`, on x86-64
    Jump,
}

/// Process or thread ids with commas or white space between them, as `pidof` and `pgrep` print them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ids(Vec<u32>);

impl Ids {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let words = text.split(|character: char| character == ',' || character.is_whitespace());
        let parse = |word: &str| word.parse().map_err(|_| format!("`{word}` is not an id"));
        match words.filter(|word| !word.is_empty()).map(parse).collect::<Result<Vec<u32>, _>>()? {
            ids if ids.is_empty() => {
                Err("it is empty; if it comes from pidof, that found nothing".into())
            }
            ids => Ok(Self(ids)),
        }
    }

    pub(crate) fn parse_pids(text: &str) -> Result<Self, String> {
        const MAX_PID: u32 = 1 << 22;
        let pids = Self::parse(text)?;
        match pids.0.iter().find(|pid| !(1..=MAX_PID).contains(pid)) {
            Some(wrong) => Err(format!("{wrong} is not in 1..={MAX_PID}")),
            None => Ok(pids),
        }
    }

    pub(crate) fn join(lists: &[Self]) -> Vec<u32> {
        lists.iter().flat_map(|list| &list.0).copied().collect()
    }
}

pub(crate) fn slowest_parser() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=10_000)
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a time above zero, such as 10, 1.5, 500ms or 2m".into())
}

/// Zero asks for every wait.
fn parse_min_wait(text: &str) -> Result<Duration, String> {
    let is_zero = humantime::parse_duration(text) == Ok(Duration::ZERO);
    if is_zero { Ok(Duration::from_nanos(1)) } else { parse_duration(text) }
}

pub(super) fn parse_size(text: &str) -> Result<u64, String> {
    let parsed = parse_size::Config::new().with_binary().parse_size(text);
    parsed.map_err(|_| "expected a size, such as 512K, 64M or 1G".into())
}

pub(crate) fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.trim_end_matches(['%', ' ']).parse::<f64>().ok();
    percent
        .filter(|percent| percent.is_finite() && *percent > 0.0)
        .ok_or_else(|| "expected a percentage above zero, such as 5%".into())
}

fn parse_ring_size(text: &str) -> Result<u32, String> {
    match parse_size(text)? {
        bytes @ 4096..=0x4000_0000 => Ok((bytes as u32).next_power_of_two()),
        _ => Err("expected a size from 4K to 1G".into()),
    }
}

pub(crate) fn parse_return_type(text: &str) -> Result<(String, ReturnRule), String> {
    use ReturnRule::*;
    let rules = [Char, Short, Int, Long, Unsigned, Pointer, Bool, Errno, Void];
    text.rsplit_once('=')
        .and_then(|(function, name)| {
            let rule = rules.into_iter().find(|rule| rule.name() == name.trim())?;
            Some((function.trim().to_owned(), rule))
        })
        .ok_or_else(|| {
            format!(
                "expected FUNCTION=TYPE, with one of {}",
                rules.map(ReturnRule::name).join(", ")
            )
        })
}
