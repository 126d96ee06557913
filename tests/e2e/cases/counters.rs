//! Counters for each call, and for whole sockets.

use std::collections::BTreeMap;

use crate::harness::*;

cases! {
    fresh_pages_and_switches_are_counted_exactly: EVERYWHERE,
    a_cpus_counter_follows_the_thread: GUESTS,
    a_clock_that_sysfs_lists_counts_for_each_call: HOST,
    emulated_cycles_count_for_each_call: &["arm64"],
    a_socket_wide_event_counts_only_for_the_run: &["6.12"],
    unknown_counters_are_refused: HOST,
}

const FUNCTIONS: &str = "-u warm_up,outer,touch,rest";

fn fresh_pages_and_switches_are_counted_exactly(machine: &Machine) {
    let report =
        machine.trace(&format!("{FUNCTIONS} --counters page-faults,context-switches"), "faults");
    let faults = |name| {
        let function = report.function(name);
        (function.counters["page-faults"], function.self_counters["page-faults"])
    };
    assert_eq!([faults("touch"), faults("outer")], [(256, 256), (272, 16)]);
    assert!(report.counters["page-faults"] > 272 + faults("warm_up").0);
    let (in_rest, in_all) =
        (report.function("rest").counters["context-switches"], report.counters["context-switches"]);
    assert!((5..=in_all).contains(&in_rest), "{in_rest}");
    assert_eq!(in_all, report.threads[0].sched.switches);
}

fn a_cpus_counter_follows_the_thread(machine: &Machine) {
    // The other process is on the same CPU while `rest` sleeps.
    let output = machine.stdout(&format!(
        "taskset 1 sh -c 'until [ -e stop ]; do :; done' &
        taskset 1 datool trace {FUNCTIONS} --counters task-clock,cache-misses -- faults
        touch stop; wait; echo ===; datool report --format json"
    ));
    let (text, json) = output.split_once("===").unwrap();
    let report = Report::parse(json);
    let rest = report.function("rest");
    let counted_ns = rest.counters["task-clock"];
    assert!(
        counted_ns.abs_diff(rest.self_ns) < rest.self_ns / 10 && rest.off_cpu_ns > counted_ns,
        "{rest:?}"
    );
    report.assert_warns("this machine has no counter cache-misses");
    assert!(
        !rest.counters.contains_key("cache-misses") && text.contains("Counters of the whole run"),
        "{text}"
    );
}

/// The counter must run at one rate in all the time that each function is on a CPU, and in no other.
fn assert_follows_the_clock(machine: &Machine, counter: &str) {
    let report = machine.trace(&format!("{FUNCTIONS} --counters task-clock,{counter}"), "faults");
    let rate =
        |counters: &BTreeMap<String, u64>| counters[counter] as f64 / counters["task-clock"] as f64;
    let (whole, own) = (rate(&report.counters), rate(&report.function("touch").counters));
    assert!(
        (0.1..10.0).contains(&whole) && (own / whole - 1.0).abs() < 0.2,
        "{whole} and {own} in a ns"
    );
    let rest = report.function("rest");
    assert!((rest.counters[counter] as f64) < whole * rest.total_ns as f64 / 2.0, "{rest:#?}");
}

fn a_clock_that_sysfs_lists_counts_for_each_call(machine: &Machine) {
    assert_follows_the_clock(machine, "msr/tsc/");
}

fn emulated_cycles_count_for_each_call(machine: &Machine) {
    assert_follows_the_clock(machine, "cycles");
    let listed = machine.stdout("cd /sys/bus/event_source/devices; ls -d armv8*");
    assert_follows_the_clock(machine, &format!("{}/cpu_cycles/", listed.trim()));
}

/// Two made-up memory controllers each count the nanoseconds of one CPU, as a millionth of a MiB.
fn a_socket_wide_event_counts_only_for_the_run(machine: &Machine) {
    let output = machine.stdout(
        r#"mkdir devices; cd devices; for real in /sys/bus/event_source/devices/*; do ln -s $(realpath $real); done
        for box in uncore_imc_0 uncore_imc_1; do
            mkdir -p $box/events; echo 1 >$box/type; echo 0 >$box/cpumask
            echo config=0 >$box/events/reads; echo 1e-6 >$box/events/reads.scale; echo MiB >$box/events/reads.unit
        done; cd ..
        unshare -m sh -c 'mount --bind devices /sys/bus/event_source/devices
            datool trace -q --syscalls --counters page-faults,uncore_imc/reads/ -- sleep 1'
        datool report --format json; echo ===; datool report"#,
    );
    let (json, text) = output.split_once("===").unwrap();
    let report: serde_json::Value = serde_json::from_str(json).unwrap();
    let counter = &report["socket_counters"][0];
    let per_ms =
        counter["amount"].as_f64().unwrap() / (report["duration_ns"].as_f64().unwrap() / 1e6);
    assert!(
        (1.8..2.2).contains(&per_ms) && counter["unit"] == "MiB",
        "{counter} in {}",
        report["duration_ns"]
    );
    assert_eq!(
        json.matches("uncore_imc/reads/\"").count(),
        2,
        "only there and in the command line"
    );
    assert!(
        text.contains("Counters of whole sockets") && text.contains("uncore_imc/reads/ (MiB)"),
        "{text}"
    );
}

fn unknown_counters_are_refused(machine: &Machine) {
    let Output { status, stderr, .. } = machine.run("datool trace --counters page-fault -- true");
    assert!(status == 2 && stderr.contains("did you mean `page-faults`"), "{stderr}");
    machine.refuses(
        "datool trace --counters r1,r2,r3,r4,r5,r6,r7,r8,r9 -- true",
        2,
        "8 counters at most",
    );
}
