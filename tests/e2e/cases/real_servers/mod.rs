//! `why` on real servers, each beside a client that measures its own latency. `tests/servers/` sets them up.
//!
//! `cargo xtask bench servers` runs the long form. `DATOOL_ONLY` picks the cases whose names contain it,
//! `DATOOL_ROUNDS` says how often each runs, and `DATOOL_KEEP` names a directory for the recordings.

mod answer;
mod expected;
mod run;
mod table;

use std::env;

use expected::Judgement;
use run::Run;
use table::{QUICK, SERVERS};

use crate::harness::*;

cases! {
    why_explains_what_clients_see: HOST => timed,
}

const LONG_FORM_ROUNDS: usize = 3;
const MIN_RIGHT_PERCENT: usize = 90;

fn why_explains_what_clients_see(machine: &Machine) {
    let runs = if env::var_os("DATOOL_ALL_SERVERS").is_some() {
        long_form(machine)
    } else {
        let quick = SERVERS.iter().filter(|server| QUICK.contains(&server.name));
        quick.map(|server| Run::new(machine, server, 1)).collect()
    };
    let flawed: Vec<String> = runs.iter().filter(|run| !run.is_perfect()).map(Run::row).collect();
    assert!(
        count(&runs, Judgement::Right) * 100 >= runs.len() * MIN_RIGHT_PERCENT
            && count(&runs, Judgement::Wrong) == 0
            && runs.iter().all(|run| run.flaws.is_empty()),
        "{}\n{}",
        Run::HEADER,
        flawed.join("\n")
    );
}

/// Prints a row for each run as it ends, and then a summary.
fn long_form(machine: &Machine) -> Vec<Run> {
    let only = env::var("DATOOL_ONLY").unwrap_or_default();
    let rounds = env::var("DATOOL_ROUNDS").map_or(LONG_FORM_ROUNDS, |text| text.parse().unwrap());
    let mut runs = Vec::new();
    println!("\n{}", Run::HEADER);
    for server in SERVERS.iter().filter(|server| server.name.contains(&only)) {
        for round in 1..=rounds {
            let run = Run::new(machine, server, round);
            println!("{}", run.row());
            runs.push(run);
        }
    }
    assert!(!runs.is_empty(), "DATOOL_ONLY and DATOOL_ROUNDS leave nothing to run");
    print_summary(&runs);
    runs
}

fn print_summary(runs: &[Run]) {
    let mut times: Vec<_> = runs.iter().map(|run| run.wall_time).collect();
    times.sort_unstable();
    let right = count(runs, Judgement::Right);
    println!(
        "\n{right} of {} right ({}%), {} unsure, {} wrong, {} with flaws; median {:.1} s",
        runs.len(),
        right * 100 / runs.len(),
        count(runs, Judgement::Unsure),
        count(runs, Judgement::Wrong),
        runs.iter().filter(|run| !run.flaws.is_empty()).count(),
        times[times.len() / 2].as_secs_f64()
    );
}

fn count(runs: &[Run], judgement: Judgement) -> usize {
    runs.iter().filter(|run| run.judgement == judgement).count()
}
