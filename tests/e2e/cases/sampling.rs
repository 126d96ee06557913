//! Samples of where the CPU is.

use std::collections::BTreeMap;

use crate::harness::*;

cases! {
    samples_fill_in_self_time: &["host", "5.10", "6.12", "arm64"] => timed,
    a_running_process_is_profiled_without_probes: HOST => timed,
    all_processes_are_profiled: &["6.1"] => timed,
    bolt_takes_the_samples_of_one_binary: HOST => timed,
    the_hottest_stack_comes_first_and_probes_are_named: HOST,
}

#[track_caller]
fn assert_three_to_one(samples: &BTreeMap<String, u64>) {
    let ratio = samples["heavy"] as f64 / samples["light"] as f64;
    assert!((2.5..3.6).contains(&ratio), "{samples:?}");
}

fn samples_fill_in_self_time(machine: &Machine) {
    let report = machine.trace("-u both,in_kernel --sample 500", "loops");
    let [both, in_kernel] = ["both", "in_kernel"].map(|name| &report.function(name).samples);
    assert_three_to_one(both);
    assert_eq!(report.samples["heavy"], both["heavy"]);
    let is_random =
        |name: &String| name.contains("chacha") || name.contains("crng") || name.contains("random");
    assert!(in_kernel.keys().any(is_random) && !in_kernel.contains_key("heavy"), "{in_kernel:?}");
}

fn a_running_process_is_profiled_without_probes(machine: &Machine) {
    let output = machine.stdout(
        "start loops; attach -p $PID --sample 1000; touch go; collect; echo ===; datool report",
    );
    let (json, text) = output.split_once("===").unwrap();
    let report = Report::parse(json);
    assert_three_to_one(&report.samples);
    assert!(report.functions.is_empty() && text.contains("heavy < both < work"), "{text}");
}

fn all_processes_are_profiled(machine: &Machine) {
    assert_three_to_one(
        &machine.report("attach -a --sample 500; loops; kill $TRACER; collect").samples,
    );
}

fn bolt_takes_the_samples_of_one_binary(machine: &Machine) {
    let output = machine.stdout(
        "mkdir deep; cp $P/loops app; ln -s ../app deep/link
        datool trace -q --sample 1000 -- ./app
        datool report --module deep/../deep/link --format json; echo ===
        datool report --module deep/link --format bolt -o app.fdata; cat app.fdata; echo ===
        datool report --format bolt | cmp - app.fdata
        /usr/lib/llvm-22/bin/llvm-bolt app -data app.fdata -o bolted --print-profile-stats \
            --print-only='heavy,light.*' --print-cfg 2>&1",
    );
    let [json, profile, bolt] = output.split("===").collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    let samples = Report::parse(json).samples;
    assert_three_to_one(&samples);
    assert!(
        samples
            .keys()
            .all(|name| ["heavy", "light", "both", "cpu_ms", "in_kernel"].contains(&&**name)
                || name.starts_with("app+0x")),
        "{samples:?}"
    );
    for (name, linker_name) in [("heavy", "heavy"), ("light", "light/1")] {
        let lines = profile.lines().filter(|line| line.starts_with(&format!("1 {linker_name} ")));
        assert_eq!(
            lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>(),
            samples[name]
        );
    }
    // Both functions, the local one too, are matched to their samples.
    assert_eq!(bolt.matches("Profile Acc").count(), 2, "{bolt}");
    assert!(!bolt.contains("BOLT-ERROR") && !bolt.contains("could not be matched"), "{bolt}");
}

fn the_hottest_stack_comes_first_and_probes_are_named(machine: &Machine) {
    let text = machine.stdout("datool trace -u blip --sample 2000 -- frameless");
    let rows: Vec<&str> =
        text.lines().skip_while(|line| *line != "Hottest stacks").skip(2).take(2).collect();
    assert!(rows[0].contains("  grind") && rows[1].ends_with("  [cost of probes]"), "{text}");
    assert!(!text.contains("exc_int3") && !text.contains("[uprobes]"), "{text}");
}
