//! The tests, by subject.

mod command;
mod counters;
mod da_tool;
mod diff;
mod exports;
mod harm;
mod input;
mod install;
mod kernel;
mod numbers;
mod overhead;
mod processes;
mod recordings;
mod regions;
mod reports;
mod sampling;
mod symbols;
mod tail;
mod top;
mod waits;

use crate::harness::{Case, Report};

pub(crate) const ALL: &[(&str, &[Case])] = &[
    ("command", command::CASES),
    ("counters", counters::CASES),
    ("da_tool", da_tool::CASES),
    ("diff", diff::CASES),
    ("exports", exports::CASES),
    ("harm", harm::CASES),
    ("input", input::CASES),
    ("install", install::CASES),
    ("kernel", kernel::CASES),
    ("numbers", numbers::CASES),
    ("overhead", overhead::CASES),
    ("processes", processes::CASES),
    ("recordings", recordings::CASES),
    ("regions", regions::CASES),
    ("reports", reports::CASES),
    ("sampling", sampling::CASES),
    ("symbols", symbols::CASES),
    ("tail", tail::CASES),
    ("top", top::CASES),
    ("waits", waits::CASES),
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
