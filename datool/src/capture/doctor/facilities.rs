//! Tries each kernel facility.

use std::{os::fd::AsFd as _, path::Path};

use anyhow::{Result, anyhow};

use crate::{
    capture::{
        host,
        kernel::{
            clocks,
            programs::Programs,
            stacks,
            sweeps::Sweep,
            sys::{self, AttachPoint},
        },
        probes,
        stream::{Counters, Rings},
        tracer,
    },
    event::Level,
    session::Plan,
    symbols::Btf,
};

pub(crate) struct Facility {
    pub(crate) name: &'static str,
    /// Whether nothing can be traced without it.
    pub(crate) is_essential: bool,
    /// The cause, then a line of help.
    pub(crate) outcome: Result<()>,
}

pub(crate) fn try_facilities() -> Vec<Facility> {
    let mut tried = Vec::new();
    try_in_order(&mut tried);
    tried
}

/// The programs, with the least that they need.
pub(super) fn load_idle(types: &Btf) -> Result<(Programs, Rings)> {
    let plan =
        Plan::from_words(&["--pid=1", "--syscalls", "--waits", "--rings=1", "--buffer-size=64K"])?;
    host::raise_limits();
    tracer::load(&plan.spec(plan.members()), types, &Counters::default(), &Default::default(), 0)
}

/// Stops at the first essential facility that fails, since the rest stand on it.
fn try_in_order(tried: &mut Vec<Facility>) -> Option<()> {
    fn essential<T>(
        tried: &mut Vec<Facility>,
        name: &'static str,
        outcome: Result<T>,
    ) -> Option<T> {
        let (value, outcome) =
            outcome.map_or_else(|error| (None, Err(error)), |value| (Some(value), Ok(())));
        tried.push(Facility { name, is_essential: true, outcome });
        value
    }
    essential(tried, "privileges", host::check_access())?;
    let types = essential(tried, "kernel types (BTF)", host::kernel_types())?;
    let (programs, _rings) = &mut essential(tried, "eBPF ring buffers", load_idle(&types))?;
    let tracepoints = |programs: &mut Programs, name| {
        programs
            .attach_tracepoint(name, name, Level::Off)
            .map_err(|error| anyhow!("{error:#}\nhelp: boot a kernel built with CONFIG_BPF_EVENTS"))
    };
    essential(tried, "scheduler", tracepoints(programs, "sched_switch"))?;
    let explain = |outcome: Result<(), String>, help: &str| {
        outcome.map_err(|cause| anyhow!("{cause}\nhelp: {help}"))
    };
    let text = |outcome: std::io::Result<()>| outcome.map_err(|error| error.to_string());
    let needs = |is_there: bool, cause: &str| if is_there { Ok(()) } else { Err(cause.to_owned()) };
    let optional = [
        ("system calls", tracepoints(programs, "sys_enter")),
        (
            "uprobes",
            explain(
                text(try_uprobe(programs)),
                "for -u, boot a kernel built with CONFIG_UPROBE_EVENTS",
            ),
        ),
        (
            "multi-uprobe links",
            explain(
                probes::multi_program(programs).map(drop).map_err(String::from),
                "classic uprobes are used, which are slow to remove; Linux 6.10 has working links",
            ),
        ),
        (
            "probe cookies",
            explain(
                needs(programs.has_cookies(), "this kernel has none"),
                "a program is loaded for each probe, which is slower to start; Linux 5.15 has cookies",
            ),
        ),
        (
            "kprobes",
            explain(
                needs(probes::try_kprobes().is_ok(), "this kernel has none")
                    .and_then(|()| text(try_kprobe(programs))),
                "-k needs these or fentry; boot a kernel built with CONFIG_KPROBE_EVENTS",
            ),
        ),
        (
            "fentry and fexit",
            explain(
                text(
                    probes::try_fentry(programs, &types)
                        .and_then(|program| sys::link_trampoline(program.as_fd()).map(drop)),
                ),
                "-k needs these or kprobes, which miss returns when many threads sleep in a function",
            ),
        ),
        (
            "sampling",
            explain(
                text(try_clock(programs)),
                "for --sample and --counters, boot a kernel built with CONFIG_PERF_EVENTS",
            ),
        ),
        (
            "stacks of waits",
            explain(
                stacks::watch_wait_ends(programs, &types).map(drop).map_err(|it| format!("{it:#}")),
                "for --waits, boot Linux 6.16, or a kernel built with CONFIG_KPROBE_EVENTS",
            ),
        ),
        (
            "stacks of ongoing waits",
            explain(
                text(Sweep::of_waits(programs, &types).map(drop)),
                "--waits shows no stack for a wait that outlasts the trace",
            ),
        ),
        ("frames of Python", host::check_reading_memory()),
        (
            "frames of Java and JavaScript",
            explain(
                needs(cfg!(target_arch = "x86_64"), "datool reads them only on x86-64"),
                "their stacks have native frames, and names from a perf map if the runtime writes one",
            )
            .and_then(|()| host::check_reading_memory()),
        ),
        (
            "hardware counters",
            explain(
                text(sys::open_counter(0, [0, 0, 0], 0).map(drop)),
                "--counters leaves out cycles and the like; most virtual machines have none",
            ),
        ),
        (
            "counts of missed probes",
            explain(
                needs(host::counts_misses(), "this kernel does not count them all"),
                "reports show `missed` as unknown; Linux 6.7 counts them",
            ),
        ),
    ];
    tried.extend(optional.map(|(name, outcome)| Facility { name, is_essential: false, outcome }));
    Some(())
}

/// Offset 0 is our own ELF header, where no breakpoint is planted since it is not executable.
fn try_uprobe(programs: &mut Programs) -> std::io::Result<()> {
    sys::event_source("uprobe")?;
    let point = AttachPoint::File {
        path: Path::new("/proc/self/exe"),
        spot: sys::Spot::default(),
        tid: Some(std::process::id()),
    };
    let (program, cookie) = programs.for_perf_event("user_probe", 0)?;
    sys::attach_probe(program.as_fd(), &point, false, cookie).map(drop)
}

fn try_clock(programs: &Programs) -> std::io::Result<()> {
    let program = programs.instance("tick", sys::Hook::Clock, None)?;
    clocks::start(program.as_fd(), sys::ClockOf::Family(std::process::id()), 1).map(drop)
}

fn try_kprobe(programs: &mut Programs) -> std::io::Result<()> {
    programs.attach_kprobe(&AttachPoint::KernelSymbol("vfs_read"), false, 0).map(drop)
}
