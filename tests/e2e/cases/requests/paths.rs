//! Critical paths that leave the process.

use serde_json::json;

use super::{assert_counts, parse, paused_segment, run, slowest_on};
use crate::harness::*;

cases! {
    a_path_goes_on_in_a_local_upstream: HOST,
    an_upstream_on_another_host_is_the_network: &["6.1"],
}

fn a_path_goes_on_in_a_local_upstream(machine: &Machine) {
    let [report, upstream_pid] = run(
        machine,
        "spawn_ready known_server loop 127.0.0.1:9000; UPSTREAM_PID=$PID
         spawn_ready env UPSTREAM=127.0.0.1:9000 known_server loop 127.0.0.1:8000
         attach -p $PID $UPSTREAM_PID --requests --waits --slowest 10
         ask 127.0.0.1:8000 3 /upstream; finish; next; echo $UPSTREAM_PID",
    );
    assert_counts(&Report::parse(&report), &[("127.0.0.1:8000", 3), ("127.0.0.1:9000", 3)]);
    for request in slowest_on(&parse(&report), "127.0.0.1:8000") {
        let nap = paused_segment(request, "sleep");
        assert_eq!(nap["pid"], parse(&upstream_pid), "{request:#}");
        assert_eq!(nap["servers"], json!(["127.0.0.1:9000"]), "{request:#}");
        assert!(nap["stack"].to_string().contains("take_a_nap"), "{request:#}");

        let path = request["path"].as_array().unwrap().iter();
        let path_ns: u64 = path.map(|segment| segment["duration_ns"].as_u64().unwrap()).sum();
        assert_eq!(request["duration_ns"], path_ns, "{request:#}");
    }
}

/// A guest has no network, so `raw_upstream` plays the other host.
fn an_upstream_on_another_host_is_the_network(machine: &Machine) {
    let [slowest, explained] = run(
        machine,
        "ip address add 192.0.2.1/32 dev lo; spawn_ready raw_upstream 192.0.2.1 9000
         spawn_ready env UPSTREAM=192.0.2.1:9000 known_server loop 127.0.0.1:8000
         attach -p $PID --requests --waits --sample 99 --slowest 1
         load_client --requests 300 --rare-percent 6 http 127.0.0.1:8000 / /upstream >/dev/null
         finish; ip address del 192.0.2.1/32 dev lo; next
         datool report --explain requests --format json",
    );
    let slowest = parse(&slowest);
    let request = slowest_on(&slowest, "127.0.0.1:8000")[0];
    assert_eq!(paused_segment(request, "remote_upstream")["servers"], json!(["192.0.2.1:9000"]));
    let answer = Answer::of(&parse(&explained));
    let causes = answer.own_causes();
    let first = causes.first().map(|cause| (cause.kind.as_str(), cause.on.as_deref()));
    assert_eq!(first, Some(("network", Some("192.0.2.1:9000"))), "{answer:#?}");
}
