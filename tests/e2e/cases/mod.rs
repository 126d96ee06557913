//! The tests, by subject.

mod command;
mod counters;
mod da_tool;
mod harm;
mod input;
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
mod waits;

use crate::harness::{Case, Report};

pub(crate) const ALL: &[(&str, &[Case])] = &[
    ("command", command::CASES),
    ("da_tool", da_tool::CASES),
    ("harm", harm::CASES),
    ("input", input::CASES),
    ("kernel", kernel::CASES),
    ("numbers", numbers::CASES),
    ("overhead", overhead::CASES),
    ("processes", processes::CASES),
    ("recordings", recordings::CASES),
    ("reports", reports::CASES),
    ("symbols", symbols::CASES),
    ("regions", regions::CASES),
    ("sampling", sampling::CASES),
    ("counters", counters::CASES),
    ("tail", tail::CASES),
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
