//! Counters for each call. No test machine has hardware ones.

use crate::harness::*;

cases! {
    fresh_pages_and_switches_are_counted_exactly: EVERYWHERE,
    a_cpus_counter_follows_the_thread: GUESTS,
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

fn unknown_counters_are_refused(machine: &Machine) {
    let Output { status, stderr, .. } = machine.run("datool trace --counters page-fault -- true");
    assert!(status == 2 && stderr.contains("did you mean `page-faults`"), "{stderr}");
    machine.refuses(
        "datool trace --counters r1,r2,r3,r4,r5,r6,r7,r8,r9 -- true",
        2,
        "8 counters at most",
    );
}
