//! Regions that a program marks in its source.

use crate::harness::*;

cases! {
    regions_nest_with_functions: &["host", "5.10", "arm64"],
    regions_work_on_openmp_threads_with_counters: HOST,
    a_target_without_regions_is_refused: HOST,
}

fn regions_nest_with_functions(machine: &Machine) {
    let report = machine.trace("--regions -u helper,lookup", "regions");
    report.assert_tree(&[
        ("time step", 24, 0),
        ("time step>100% {halo}", 24, 0),
        ("time step>100% {halo}>helper", 24, 0),
        ("time step>lookup", 24, 0),
        ("time step>lookup>search", 16, 8),
    ]);
    report.assert_incomplete("search", 8, "end not reached");
    let halo = report.function("100% {halo}");
    assert!(
        halo.kind == "region"
            && halo.latency_ns.unwrap().min >= 1_000_000
            && halo.tracing_cost_ns > Some(0),
        "{halo:?}"
    );
}

fn regions_work_on_openmp_threads_with_counters(machine: &Machine) {
    let report =
        machine.attach("--regions -x search --counters context-switches", "regions-openmp");
    report.assert_tree(&[("time step", 24, 0), ("time step>100% {halo}", 24, 0)]);
    assert_eq!(report.threads.iter().filter(|thread| !thread.tree.is_empty()).count(), 4);
    assert!(report.function("time step").counters["context-switches"] >= 24);
}

fn a_target_without_regions_is_refused(machine: &Machine) {
    machine.refuses("datool trace --regions -- threads", 1, "the target has no regions");
    assert!(machine.stdout("datool header").contains("#define DATOOL_BEGIN(tag)"));
}
