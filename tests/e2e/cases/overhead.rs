//! The cost of tracing is measured, shown and kept in bounds. Its size is the benchmark's matter.

use super::{THREADS, assert_threads_tree};
use crate::harness::*;

cases! {
    every_method_has_a_measured_cost: EVERYWHERE,
    a_budget_detaches_the_hottest_and_spares_their_callers: HOST,
    a_budget_detaches_kernel_functions: &["6.12"],
    a_budget_works_on_fifty_thousand_functions: HOST,
    long_runs_need_no_file_or_a_bounded_one: HOST,
}

fn every_method_has_a_measured_cost(machine: &Machine) {
    let kernel = if machine.name == "host" { "" } else { "-k do_nanosleep" };
    let output = machine.stdout(&format!(
        "datool trace -q {THREADS} {kernel} --syscalls -- threads >/dev/null || [ $? = 7 ]
        datool report --format json; echo ---; datool report --format json --compensate"
    ));
    let (raw, less) = output
        .split_once("---")
        .map(|(raw, less)| (Report::parse(raw), Report::parse(less)))
        .unwrap();
    assert!(
        raw.functions.iter().all(|function| function.name != "getppid") && raw.events.lost == 0
    );
    for function in raw.functions.iter().filter(|function| function.calls > 0) {
        let cost_ns = function.tracing_cost_ns.unwrap_or_else(|| panic!("{function:?}"));
        assert!(cost_ns > 0, "{function:?}");
        assert_eq!(less.function(&function.name).total_ns, function.total_ns - cost_ns);
    }
    less.assert_warns("an estimate");
}

fn a_budget_detaches_the_hottest_and_spares_their_callers(machine: &Machine) {
    for flags in ["", "--returns sites", "--user-probes classic"] {
        let budget = if machine.uses_jumps && !flags.contains("classic") { "0.1%" } else { "5%" };
        let output = machine.stdout(&format!("touch stop; datool trace --format json -u hot,leap,batch --max-overhead {budget} {flags} -- hot"));
        let (batches, json) = output.split_once('\n').unwrap();
        let (report, batches) = (Report::parse(json), batches.parse::<u64>().unwrap());
        for name in ["batch", "leap"] {
            let function = report.function(name);
            assert_eq!(
                (function.calls, function.incomplete, function.detached_at_ns),
                (batches, 0, None),
                "{flags}"
            );
        }
        let hot = report.function("hot");
        assert!(
            hot.detached_at_ns.is_some() && hot.calls > 0 && hot.calls < batches * 2001,
            "{hot:?}"
        );
        report.assert_warns("hot was detached");
        report.assert_warns("tracing costs more than the work itself in hot");
    }
}

fn a_budget_detaches_kernel_functions(machine: &Machine) {
    let report = machine.report("datool trace --format json -k vfs_read --max-overhead 1% -- $(which dd) if=/dev/zero of=/dev/null bs=1 count=200000 status=none");
    let function = report.function("vfs_read");
    assert!(function.detached_at_ns.is_some() && function.calls < 200_000, "{function:?}");
}

/// Each function that is detached means new links for those beside it, and so new cookies.
fn a_budget_works_on_fifty_thousand_functions(machine: &Machine) {
    let output = machine.stdout(
        "datool trace -q -u 'f[0-9]*' --returns sites --max-overhead 5% -- crowd
        datool report --format json; echo ---; datool report",
    );
    let (json, text) = output.split_once("\n---\n").unwrap();
    let report = Report::parse(json);
    assert_eq!(report.functions.len(), 50_000);
    assert!(report.function("f8").detached_at_ns.is_some());
    // None that stayed lost its one call, or got another's.
    for function in report.functions.iter().filter(|function| function.detached_at_ns.is_none()) {
        assert_eq!((function.calls, function.incomplete), (1, 0), "{function:?}");
    }
    assert!(text.contains("lighter paths are left out"));
}

fn long_runs_need_no_file_or_a_bounded_one(machine: &Machine) {
    assert_threads_tree(&machine.report(&format!(
        "datool trace {THREADS} --no-record --format json --report report -- threads >/dev/null || [ $? = 7 ]
        [ ! -e datool.data ]; cat report"
    )));
    let report = machine.report(
        "start endless; datool trace -q -p $PID -u beat --syscalls --max-size 20K; touch stop
        [ $(stat -c %s datool.data) -ge 20480 ]; datool report --format json",
    );
    assert_eq!(
        report
            .warnings
            .iter()
            .filter(|text| text.contains("--max-size") || text.contains("stops short"))
            .count(),
        1
    );
    report.assert_warns("reached --max-size");
    machine.refuses(
        "datool trace --no-record --format da-tool -- true",
        2,
        "reads the recording twice",
    );
}
