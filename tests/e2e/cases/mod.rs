//! The tests, by subject.

mod advice;
mod command;
mod compilers;
mod copiers;
mod counters;
mod da_tool;
mod debug_info;
mod diff;
mod dumps;
mod exports;
mod fleet;
mod harm;
mod hazards;
mod input;
mod install;
mod jumps;
mod kernel;
mod languages;
mod mishaps;
mod names;
mod numbers;
mod overhead;
mod page;
mod planted;
mod processes;
mod real_servers;
mod recordings;
mod regions;
mod reports;
mod requests;
mod sampling;
mod servers;
mod signals;
mod spans;
mod stacks;
mod symbols;
mod systemd;
mod tail;
mod targets;
mod top;
mod trace_cmd;
mod unknowns;
mod usdt;
mod values;
mod waits;
mod watch;
mod why;

use crate::harness::{Case, Report};

pub(crate) const ALL: &[(&str, &[Case])] = &[
    ("advice", advice::CASES),
    ("command", command::CASES),
    ("compilers", compilers::CASES),
    ("copiers", copiers::CASES),
    ("counters", counters::CASES),
    ("da_tool", da_tool::CASES),
    ("debug_info", debug_info::CASES),
    ("diff", diff::CASES),
    ("dumps", dumps::CASES),
    ("exports", exports::CASES),
    ("fleet", fleet::CASES),
    ("harm", harm::CASES),
    ("hazards", hazards::CASES),
    ("input", input::CASES),
    ("install", install::CASES),
    ("jumps", jumps::CASES),
    ("kernel", kernel::CASES),
    ("languages", languages::CASES),
    ("mishaps", mishaps::CASES),
    ("names", names::CASES),
    ("numbers", numbers::CASES),
    ("overhead", overhead::CASES),
    ("page", page::CASES),
    ("planted", planted::CASES),
    ("processes", processes::CASES),
    ("real_servers", real_servers::CASES),
    ("recordings", recordings::CASES),
    ("regions", regions::CASES),
    ("reports", reports::CASES),
    ("requests::bursts", requests::bursts::CASES),
    ("requests::counts", requests::counts::CASES),
    ("requests::fall_back", requests::fall_back::CASES),
    ("requests::labels", requests::labels::CASES),
    ("requests::outputs", requests::outputs::CASES),
    ("requests::paths", requests::paths::CASES),
    ("requests::scale", requests::scale::CASES),
    ("requests::watching", requests::watching::CASES),
    ("sampling", sampling::CASES),
    ("servers", servers::CASES),
    ("signals", signals::CASES),
    ("spans", spans::CASES),
    ("stacks", stacks::CASES),
    ("symbols", symbols::CASES),
    ("systemd", systemd::CASES),
    ("tail", tail::CASES),
    ("targets", targets::CASES),
    ("top", top::CASES),
    ("trace_cmd", trace_cmd::CASES),
    ("unknowns", unknowns::CASES),
    ("usdt", usdt::CASES),
    ("values", values::CASES),
    ("waits", waits::CASES),
    ("watch", watch::CASES),
    ("why", why::CASES),
];

/// The modules whose tests on the host run a second time, with jump probes in each command that they trace.
pub(crate) const ALSO_WITH_JUMPS: &[&str] = &[
    "command",
    "compilers",
    "harm",
    "hazards",
    "numbers",
    "overhead",
    "processes",
    "regions",
    "symbols",
    "unknowns",
];

/// All that the program `threads` calls.
const THREADS: &str = "-u round_trip,descend,nap,check";

#[track_caller]
fn assert_threads_tree(report: &Report) {
    report.assert_tree(&[
        ("round_trip", 40, 0),
        ("round_trip>check", 40, 0),
        ("round_trip>descend", 40, 0),
        ("round_trip>descend>descend", 40, 0),
        ("round_trip>descend>descend>descend", 40, 0),
        ("round_trip>descend>descend>descend>nap", 40, 0),
    ]);
}
