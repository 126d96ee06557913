//! Two runs, set against each other.

use serde_json::{Value, json};

use crate::harness::*;

cases! {
    a_regression_is_ranked_first_and_fails_the_gate: HOST,
    a_few_calls_prove_nothing: HOST,
    calls_that_stop_completing_or_start_fail_the_gate: HOST,
    a_function_that_one_trace_lacks_is_not_passed_in_silence: HOST,
}

/// Records `CALLS` sleeps of 2 ms as `a`, and of 8 ms as `b`.
fn record(calls: u32) -> String {
    format!(
        "datool trace -q -o a -u pause_for,fixed -- paced {calls} 2000 >/dev/null; datool trace -q -o b -u pause_for,fixed -- paced {calls} 8000 >/dev/null"
    )
}

fn a_regression_is_ranked_first_and_fails_the_gate(machine: &Machine) {
    let Output { status, stdout, stderr } = machine.run(&format!(
        "{}
        datool diff a a --fail-over p99=0%,self=0,calls=0 >/dev/null
        datool diff b a --function pause_for --fail-over p50=10% >/dev/null
        datool diff a b -o d.json; cat d.json; echo ===; datool diff a b -o d.svg; cat d.svg; echo ===
        datool diff a b --function 'pause_*' --fail-over p50=10%",
        record(60)
    ));
    assert!(status == 1 && stderr.contains("error: p50 of pause_for grew by"), "{stderr}");
    let [report, svg, text] = stdout.split("===\n").collect::<Vec<_>>()[..] else {
        panic!("{stdout}")
    };
    let first = &serde_json::from_str::<Value>(report).unwrap()["functions"][0];
    assert_eq!((&first["name"], &first["p50_ns"]["clear"]), (&json!("pause_for"), &json!(true)));
    assert_eq!(first["calls"], json!({"a": 60, "b": 60, "percent": 0.0, "clear": false}));
    let asleep = svg.split_once("<title>[asleep] (").unwrap().1.split_once("/>").unwrap().0;
    assert!(asleep.contains("; +") && asleep.contains("rgb(255,"), "{asleep}");
    assert!(
        text.contains("ms → ") && text.trim_end().lines().any(|line| line.ends_with("  pause_for")),
        "{text}"
    );
}

fn a_few_calls_prove_nothing(machine: &Machine) {
    let Output { status, stdout, stderr } = machine
        .run(&format!("{}; datool diff a b --function pause_for --fail-over p50=10%", record(2)));
    assert!(
        status == 0 && stdout.contains("~ too small") && stderr.contains("too few calls"),
        "{stdout}{stderr}"
    );
    machine.refuses(
        &format!("{}; datool trace -q -o c -- true; datool diff a c --fail-over p99=1% >/dev/null 2>errors || {{ tail -n 2 errors >&2; exit 1; }}", record(2)),
        1,
        "nothing to judge",
    );
}

fn calls_that_stop_completing_or_start_fail_the_gate(machine: &Machine) {
    let Output { status, stderr, .. } = machine.run(
        "datool trace -q -o a -u run,pause_for -- paced 1 1000
        datool trace -q -o none -u run,pause_for -- paced 0 0
        datool trace -q -o stuck -t 0.5 -u fixed,pause_for -- paced 1 2000000
        datool trace -q -o b -u fixed,pause_for -- paced 1 1000
        datool diff b stuck --fail-over p50=10% -o changes.csv || datool diff none a --fail-over calls=10%",
    );
    assert_eq!(status, 1);
    for text in [
        "error: p50 of pause_for has no complete call any more",
        "error: calls of pause_for grew from nothing",
        "warning: changes.csv gets plain text",
    ] {
        assert!(stderr.contains(text), "{text}: {stderr}");
    }
}

fn a_function_that_one_trace_lacks_is_not_passed_in_silence(machine: &Machine) {
    let Output { status, stdout, stderr } = machine.run(&format!(
        "{}; datool trace -q -o c -u fixed -- paced 2 2000; datool diff a c --fail-over p99=10%",
        record(2)
    ));
    assert!(status == 0 && stderr.contains("--fail-over cannot judge pause_for"), "{stderr}");
    assert!(stdout.contains("B shows no sign of having traced pause_for,"), "{stdout}");
    // Only the first makes `mkdir`, and only the second `clock_nanosleep`.
    let text = machine.stdout(
        "datool trace -q -o a -- errors; datool trace -q -o b -x 'mkdir*' -- paced 1 1; datool diff a b",
    );
    let warnings: Vec<_> = text.lines().filter(|line| line.contains("no sign")).collect();
    assert!(
        matches!(warnings[..], [only] if only.contains("B shows no sign of having traced mkdir,")),
        "{text}"
    );
}
