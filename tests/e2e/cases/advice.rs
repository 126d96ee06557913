//! Ordinary input is read, and a refusal names its real cause.

use super::{THREADS, assert_threads_tree};
use crate::harness::*;

cases! {
    the_dynamic_linker_is_not_the_program: HOST,
    a_bare_name_is_found_in_a_program_that_is_named: &["6.12"],
    a_glob_that_matches_in_a_library_names_it: HOST,
    pids_come_as_pidof_prints_them: HOST,
    a_dash_is_standard_output: HOST,
    a_missing_function_can_fail_a_diff: HOST,
    failing_traces_spare_the_last_good_recording: HOST,
    a_section_that_unpacks_without_end_is_ignored: HOST,
    // Beside an emulator, that would be who preempts the most.
    peers_and_titles_can_be_looked_up: HOST => timed,
    man_pages_show_the_values_of_options: HOST,
}

fn the_dynamic_linker_is_not_the_program(machine: &Machine) {
    let command = "/lib64/ld-linux-x86-64.so.2 --argv0 other $P/threads";
    assert_threads_tree(&machine.trace(THREADS, command));
    assert_threads_tree(&machine.attach(THREADS, command));
    machine.refuses("datool trace -u round_trip -- env threads", 1, "-u PATH:round_trip");
}

fn a_bare_name_is_found_in_a_program_that_is_named(machine: &Machine) {
    let report = machine.trace("-f -u $P/threads:nap -u check", "sh -c 'threads; true'");
    report.assert_tree(&[("nap", 40, 0), ("check", 40, 0)]);
}

fn a_glob_that_matches_in_a_library_names_it(machine: &Machine) {
    let list = "strip -o app $P/client; cp -r $P/private .; start ./app; datool list -p $PID";
    machine.refuses(&format!("{list} '*rigina*'"), 1, "as in 'libanswer.so.1:*rigina*'");
    assert!(machine.stdout(&format!("{list} 'libanswer.so.1:*rigina*'")).contains("  original"));
}

fn pids_come_as_pidof_prints_them(machine: &Machine) {
    for pids in
        ["\"$gone $first $PID\"", "$first $PID $gone", "\"$(printf '%s\\n' $first $gone $PID)\""]
    {
        let report = machine.report(&format!(
            "true & gone=$!; wait; start threads 1; first=$PID; start threads 3
            attach -p {pids} {THREADS}; touch go; collect"
        ));
        assert_threads_tree(&report);
        report.assert_warns("is not traced: there is no such process");
    }
    machine.refuses(
        "true & gone=$!; true & wait; datool trace -p $gone,$!",
        1,
        "there is no process",
    );
}

fn a_dash_is_standard_output(machine: &Machine) {
    assert_threads_tree(&machine.report(&format!(
        "datool trace {THREADS} -o - -- threads >piped.data 2>log || [ $? = 7 ]; grep -q 'Call tree' log
        datool trace --report - -- true | grep -q 'Call tree'
        datool diff piped.data piped.data -o - | grep -q nap; datool compare piped.data -o - | grep -q nap
        datool report piped.data --format json -o -; [ ! -e ./- ]"
    )));
}

fn a_missing_function_can_fail_a_diff(machine: &Machine) {
    let diff = "datool trace -q -o a -u nap,check -- threads 1 >/dev/null || true
        datool trace -q -o b -u check -- threads 1 >/dev/null || true
        datool diff a b --fail-over calls=10%";
    let [lenient, strict] =
        ["", " --fail-missing"].map(|flag| machine.run(&format!("{diff}{flag}")));
    assert!(lenient.status == 0 && lenient.stderr.contains("--fail-missing"), "{lenient:?}");
    assert!(strict.status == 1 && strict.stderr.contains("cannot judge nap"), "{strict:?}");
}

fn failing_traces_spare_the_last_good_recording(machine: &Machine) {
    machine.stdout(
        "start endless; mkdir small
        unshare -m sh -ec '
            mount -t tmpfs -o size=32k none small; cd small
            datool trace -q -- true; cp datool.data ../good
            for failure in 1 2 3; do if datool trace -q -p $0 -u beat --syscalls; then exit 1; fi; done
            cmp ../good datool.data.old' $PID
        touch stop",
    );
}

fn a_section_that_unpacks_without_end_is_ignored(machine: &Machine) {
    machine.refuses(
        "head -c 150M /dev/zero | xz -0 >packed; strip -o app $P/threads
        objcopy --add-section .gnu_debugdata=packed app; datool list app nap",
        1,
        ".gnu_debugdata of app is ignored: it unpacks to more than 128 MiB",
    );
}

fn peers_and_titles_can_be_looked_up(machine: &Machine) {
    let text = machine.stdout("datool trace -u compete -- waits");
    // A thread of the kernel can preempt them more often than they do each other.
    let names_rival = |line: &str| line.contains("preempted by") && line.contains(" rival-1/");
    assert!(text.lines().any(names_rival) && !text.contains("* ×"), "{text}");
    let title = machine.stdout(
        "for copy in $(seq 40); do sleep 60 & pids=\"${pids:-} $!\"; done
        datool trace -t 0.1 -p \"$pids\" | head -n 1",
    );
    assert!(title.ends_with(" and 37 more\n") && title.matches("pid ").count() == 3, "{title}");
}

fn man_pages_show_the_values_of_options(machine: &Machine) {
    let synopses = machine.stdout("datool man-pages .; grep -h -A1 SYNOPSIS *.1 | tr -d '\\\\'");
    for part in
        ["[-p|--pid PID]", "[--sample HZ]", "[--syscalls]", "[-- COMMAND...]", "[--slowest N]"]
    {
        assert!(synopses.contains(part), "{part}: {synopses}");
    }
}
