//! What is unknown is called unknown, and a guess never reads as a measurement.

use serde_json::Value;

use crate::harness::*;

cases! {
    an_abandoned_call_is_listed_with_its_least_time: &["host", "arm64"] => timed,
    a_parked_goroutine_is_not_on_the_cpu: HOST => timed,
    a_guessed_return_type_is_marked: HOST,
    a_function_that_mostly_waits_is_worth_its_probes: HOST,
}

const MS: u64 = 1_000_000;

fn an_abandoned_call_is_listed_with_its_least_time(machine: &Machine) {
    for flags in ["", "--syscalls"] {
        let output = machine.stdout(&format!(
            "datool trace -u by_jump,by_throw {flags} -- abandon; datool report --slowest 1 --function by_jump
            echo ===; datool report --format json"
        ));
        let (text, json) = output.split_once("===").unwrap();
        let report = Report::parse(json);
        for name in ["by_jump", "by_throw"] {
            report.assert_incomplete(name, 1, "unwound");
            let at_least_ns = report.function(name).longest_incomplete_ns.unwrap_or(0);
            assert!((300 * MS..1000 * MS).contains(&at_least_ns), "{name}: {text}");
        }
        report.assert_warns("is incomplete, and so in no percentile");
        let has = |end: &str| text.lines().any(|line| line.contains("≥ ") && line.contains(end));
        assert!(has("by_throw: unwound") && has("unwound  by_jump on abandon"), "{text}");
    }
}

fn a_parked_goroutine_is_not_on_the_cpu(machine: &Machine) {
    let output = machine.stdout(
        "datool trace -u main.fetch,main.fail -- parks; ask='--explain main.fetch --slowest 1 --function main.fetch'
        datool report $ask; datool report --format folded; datool report -o p.pprof
        HOME=$PWD go tool pprof -top -sample_index=unknown p.pprof
        echo ===; datool report $ask --format json",
    );
    let (text, json) = output.split_once("===").unwrap();
    let answers: Value = serde_json::from_str(json).unwrap();
    let causes = answers["explanations"][0]["causes"].as_array().unwrap();
    assert!(
        causes[0]["state"] == "unknown" && causes.iter().all(|it| it["state"] != "on_cpu"),
        "{text}"
    );
    assert!(answers["slowest"][0]["self_unknown_ns"].as_u64() > Some(10 * MS), "{text}");
    for part in [
        "UNKNOWN",
        "ms state unknown in main.fetch",
        "(state unknown)",
        "Go parks goroutines",
        "main.fetch;[state unknown] ",
        "100%  [state unknown]",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
    let report = Report::parse(json);
    report.assert_incomplete("main.fail", 1, "unwound");
    let at_least_ns = report.function("main.fail").longest_incomplete_ns.unwrap_or(0);
    assert!((50 * MS..500 * MS).contains(&at_least_ns), "{text}");
}

fn a_guessed_return_type_is_marked(machine: &Machine) {
    let output = machine.stdout(
        "datool trace -u as_void -- results; datool report --slowest 10; echo ===
        datool report --return-type as_void=int",
    );
    let (guessed, stated) = output.split_once("===").unwrap();
    assert!(!guessed.contains("failed") && guessed.contains("result < 0?"), "{guessed}");
    assert_eq!(guessed.matches("?  as_void on").count(), 10, "{guessed}");
    assert_eq!(guessed.matches("--return-type NAME=TYPE").count(), 2, "{guessed}");
    assert!(stated.contains("failed (int)") && !stated.contains('?'), "{stated}");
}

/// Its median call is shorter than its probes, and one in a hundred waits for 40 ms.
fn a_function_that_mostly_waits_is_worth_its_probes(machine: &Machine) {
    let warnings = machine.trace("-u commit", "outlier").warnings;
    assert!(warnings.iter().all(|text| !text.contains("costs more than the work")), "{warnings:?}");
}
