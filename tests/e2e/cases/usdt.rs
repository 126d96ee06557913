//! USDT probes, and their semaphores.

use serde_json::json;

use crate::harness::*;

cases! {
    a_pair_is_a_region_and_a_lone_probe_is_counted: &["host", "5.10", "arm64"],
    semaphores_return_to_zero: X86,
    they_are_listed_and_named_as_in_bpftrace: HOST,
    the_garbage_collections_of_python_are_timed: HOST,
}

fn a_pair_is_a_region_and_a_lone_probe_is_counted(machine: &Machine) {
    let text = machine.stdout(
        "datool trace --usdt 'shop:*' --arg shop:job=arg0:str,arg1,arg2 --format json --report report -- usdt >/dev/null
         cat report",
    );
    let (report, json) = (Report::parse(&text), text.parse::<serde_json::Value>().unwrap());
    report.assert_tree(&[("shop:job", 10, 0), ("shop:tick", 5, 0)]);
    let (job, tick) = (report.function("shop:job"), report.function("shop:tick"));
    assert!(job.kind == "region" && job.latency_ns.unwrap().max >= 50_000_000, "{job:?}");
    assert!(tick.kind == "event" && tick.latency_ns.is_none(), "{tick:?}");
    let values = json!({"arg0:str": "rare", "arg1": -9, "arg2": 42});
    assert!(
        json["slowest"].as_array().unwrap().iter().any(|call| call["args"] == values),
        "{text}"
    );
    assert_eq!(groups(&json), [("rare", 1), ("usual", 9)]);
}

/// Also in a child that was forked while they were raised. That one is not traced, so its own may fall at once.
fn semaphores_return_to_zero(machine: &Machine) {
    machine.stdout(
        r#"are() { echo "$(readlink parent) $(readlink child)" | grep -qx "$1"; }
        for signal in INT KILL; do
            rm -f parent child stop; start usdt parent; attach -p $PID --usdt 'shop:*'; touch go
            await are '3 [0-3]'; kill -$signal $TRACER; wait $TRACER || true; await are '0 0'
            touch stop; wait $PID
        done"#,
    );
}

fn they_are_listed_and_named_as_in_bpftrace(machine: &Machine) {
    let listing = machine.stdout("datool list $P/usdt");
    assert!(
        listing.contains("shop:job  (from job__start to job__done, with arg0 to arg2)"),
        "{listing}"
    );
    machine.trace("-u usdt:$P/usdt:shop:job__start", "usdt").assert_tree(&[(
        "shop:job__start",
        10,
        0,
    )]);
    machine.refuses("datool trace --usdt shop:jobs -- usdt", 1, "did you mean `shop:job`");
    machine.refuses("datool trace -u shop:job -- usdt", 1, "use --usdt shop:NAME");
}

fn the_garbage_collections_of_python_are_timed(machine: &Machine) {
    let report = machine.json(
        "datool trace --usdt python:gc --arg python:gc=arg0 --by arg0 --format json -- /usr/bin/python3.11 -S -c '
import gc, os, time
class Slow:
    def __del__(self): time.sleep(0.03)
gc.disable()
for _ in range(3):
    cycle = Slow(); cycle.own = cycle; del cycle; gc.collect(2)
os._exit(0)'",
    );
    let full =
        report["groups"].as_array().unwrap().iter().find(|group| group["value"] == 2).unwrap();
    assert!(full["calls"] == 3 && full["latency_ns"]["min"].as_u64() >= Some(30_000_000), "{full}");
}
