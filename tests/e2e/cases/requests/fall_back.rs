//! Targets whose requests cannot be timed at a socket.

use super::{parse, row_name, run};
use crate::harness::*;

cases! {
    pipelined_commands_are_no_requests: HOST,
    streams_of_http2_are_no_requests: HOST,
    a_target_without_a_socket_gets_a_function: HOST,
    health_checks_do_not_hide_a_workers_function: HOST,
    an_idle_server_has_had_no_request: HOST,
}

/// The script starts `$SERVER` at this address, and a client whose turns overlap.
fn assert_falls_back(machine: &Machine, address: &str, script: &str) {
    let [report, answer, text] = run(
        machine,
        &format!(
            "{script}
             datool trace -p $SERVER --requests -t 0.5 --format json; next
             datool why -p $SERVER -t 3 --format json; next; datool report"
        ),
    );
    let report = Report::parse(&report);
    let row = report.function(&row_name(address));
    // The first turn that is seen of an old connection can look like a request.
    assert!(row.overlapping > Some(0) && row.calls <= 1, "{row:#?}");
    report.assert_warns("HTTP/2 or pipelining");
    assert_eq!(parse(&answer)["why"]["subject"], "function", "{text}");
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(words.contains(&format!("The requests on {address} could not be timed")), "{text}");
}

fn pipelined_commands_are_no_requests(machine: &Machine) {
    assert_falls_back(
        machine,
        "127.0.0.1:6379",
        "serve redis 127.0.0.1:6379 PING redis-server --bind 127.0.0.1 --save ''
         spawn redis-benchmark -c 1 -P 16 -n 1000000000 -q set key value
         await sh -c 'redis-cli get key | grep -q value'",
    );
}

fn streams_of_http2_are_no_requests(machine: &Machine) {
    assert_falls_back(
        machine,
        "127.0.0.1:8000",
        "spawn_ready node $APPS/http2.js serve 8000; SERVER=$PID
         spawn_ready node $APPS/http2.js load 8000",
    );
}

fn a_target_without_a_socket_gets_a_function(machine: &Machine) {
    let [answer, text] = run(
        machine,
        "spawn_ready env HOLD=1 planted-c lock; datool why -p $PID -t 3 --format json; next; datool report",
    );
    let answer = &parse(&answer)["why"];
    assert!(answer["subject"] == "function" && answer["function"].is_string(), "{text}");
    assert!(!text.contains("requests on") && !text.contains("No request came"), "{text}");
}

fn health_checks_do_not_hide_a_workers_function(machine: &Machine) {
    let [answer] = run(
        machine,
        "spawn_ready known_server loop 127.0.0.1:8000; SERVER=$PID
         spawn_ready env HOLD=1 planted-c lock; WORKER=$PID
         spawn sh -c 'while client_steps open 127.0.0.1:8000 get /; do sleep 2; done'
         datool why -p $WORKER -p $SERVER -t 14 --format json",
    );
    let answer = &parse(&answer)["why"];
    assert!(answer["subject"] == "function" && answer["function"].is_string(), "{answer:#}");
}

fn an_idle_server_has_had_no_request(machine: &Machine) {
    let [text] =
        run(machine, "spawn_ready known_server loop 127.0.0.1:8000; datool why -p $PID -t 1");
    assert!(text.contains("No request came"), "{text}");
}
