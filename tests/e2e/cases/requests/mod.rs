//! Requests that are timed at their sockets. `real_servers` judges the causes that `why` finds in them.
//!
//! Most tests trace `tests/programs/known_server/`, and give each kind of request a listener of its own. So one
//! trace has a row for each kind, with an exact count.

pub(super) mod bursts;
pub(super) mod counts;
pub(super) mod fall_back;
pub(super) mod labels;
pub(super) mod outputs;
pub(super) mod paths;
pub(super) mod scale;
pub(super) mod watching;

use serde_json::Value;

use crate::harness::*;

/// Each slow path of `known_server` takes at least this long.
const PAUSE_NS: u64 = 30_000_000;

const PRELUDES: [&str; 2] =
    [include_str!("../../../servers/processes.sh"), include_str!("prelude.sh")];

/// Runs a script that may use any port, and returns the parts of its output between the calls of `next`.
///
/// On the host it gets a network namespace of its own, and the functions of `tests/servers/servers.sh`.
#[track_caller]
fn run<const PARTS: usize>(machine: &Machine, script: &str) -> [String; PARTS] {
    let mut script = format!("{}\n{script}", PRELUDES.join("\n"));
    if machine.name == "host" {
        script = format!(
            "cat >script <<'END_OF_SCRIPT'
             . $SERVERS/../e2e/harness/prelude.sh; . $SERVERS/servers.sh; ip link set lo up
             {script}\nEND_OF_SCRIPT
             unshare --net sh script"
        );
    }
    let Output { status, stdout, stderr } = machine.run(&script);
    assert_eq!(status, 0, "{stdout:.2000}\n{stderr}");
    let parts = Vec::from_iter(stdout.split("\n=== next ===\n").map(String::from));
    parts.try_into().unwrap_or_else(|_| panic!("not {PARTS} parts: {stdout}"))
}

#[track_caller]
fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}: {json:.2000}"))
}

fn row_name(address: &str) -> String {
    format!("requests on {address}")
}

/// Checks that the report has rows of requests for just these listeners, and each one's complete requests.
#[track_caller]
fn assert_counts(report: &Report, expected: &[(&str, u64)]) {
    let rows = Vec::from_iter(report.functions.iter().filter(|row| row.kind == "request"));
    let mut found = Vec::from_iter(rows.iter().map(|row| (row.name.clone(), row.calls)));
    let mut expected =
        Vec::from_iter(expected.iter().map(|(address, calls)| (row_name(address), *calls)));
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found, expected, "{:#?}", report.warnings);
    assert_eq!(report.events.lost, 0);
}

/// The requests of one listener among a report's slowest calls, the slowest first.
#[track_caller]
fn slowest_on<'a>(report: &'a Value, address: &str) -> Vec<&'a Value> {
    let calls = report["slowest"].as_array().unwrap().iter();
    let own = Vec::from_iter(calls.filter(|call| call["name"] == row_name(address)));
    assert!(!own.is_empty(), "none on {address}: {:#}", report["slowest"]);
    own
}

/// Checks that a request has spent a whole pause in one segment of this stage, and returns that segment.
#[track_caller]
fn paused_segment<'a>(request: &'a Value, stage: &str) -> &'a Value {
    // A sleep's timer starts a moment before its thread leaves the CPU, and in a guest that moment is long.
    let least_ns = PAUSE_NS / 2;
    let mut path = request["path"].as_array().unwrap().iter();
    path.find(|segment| {
        segment["stage"] == stage && segment["duration_ns"].as_u64() >= Some(least_ns)
    })
    .unwrap_or_else(|| panic!("no pause in the stage {stage}: {request:#}"))
}
