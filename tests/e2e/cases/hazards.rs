//! Where a probe would harm, or cannot fire, datool stays away or says so.

use crate::harness::*;

cases! {
    a_program_that_copies_its_code_runs_unchanged: &["host", "arm64"],
    a_probe_that_cannot_fire_gets_a_warning: &["host", "6.1"],
    a_debugger_gets_a_warning: HOST,
    the_holder_does_not_answer_to_datools_name: HOST,
    the_holder_takes_no_slot_of_a_probe_on_sockets: &["5.10"],
    a_program_that_jumps_all_the_time_is_not_watched_doing_so: HOST,
    a_probe_that_a_debugger_removes_is_reported: HOST,
    long_nops_and_literal_loads_get_no_probe: &["host", "arm64"],
    a_shadow_stack_means_exits_and_no_probe_on_a_call: HOST,
    links_that_die_with_the_main_thread_are_replaced: HOST,
    a_second_trace_gets_the_same_probes: HOST,
}

fn a_program_that_copies_its_code_runs_unchanged(machine: &Machine) {
    for program in ["huge_text", "huge_text-static"] {
        let report = machine.trace("-u work", program);
        report.assert_warns(&format!("skipped work: {program} may copy that code to other pages"));
    }
    let listing = machine.stdout("datool list huge_text-small work");
    assert!(listing.contains("skipped  work"), "{listing}");
    // It copies no library's code.
    assert_eq!(machine.trace("-u libc:usleep", "huge_text").function("usleep").calls, 100);
    let forced = machine.stdout("datool trace --dry-run --force -u work -- huge_text");
    assert!(!forced.contains("skipped") && forced.contains("  work"), "{forced}");
}

fn a_probe_that_cannot_fire_gets_a_warning(machine: &Machine) {
    for (program, cause) in [("huge_text", "has moved that code"), ("writable_text", "is writable")]
    {
        let report = machine.report(&format!(
            "start {program}; attach -p $PID -u work --force; await grep -q 'calls of work in process' log
            touch go; wait $PID; collect"
        ));
        report.assert_warns(cause);
    }
}

const DEBUG: &str =
    "mkfifo orders; gdb -q -nx -p $PID <orders >session 2>&1 & DEBUGGER=$!; exec 3>orders
    tell() { echo \"$1\" >&3; echo \"shell touch $2\" >&3; await test -e $2; }";

fn a_debugger_gets_a_warning(machine: &Machine) {
    let report = machine.report(&format!(
        "start endless; attach -p $PID -u beat; {DEBUG}
        await grep -q 'gdb (pid' log; tell detach detached; exec 3>&-; wait $DEBUGGER
        kill -INT $TRACER; collect; touch stop; wait $PID"
    ));
    report.assert_warns("kills the process if it is still set when the trace ends");
}

fn a_probe_that_a_debugger_removes_is_reported(machine: &Machine) {
    let report = machine.report(&format!(
        "start first_bytes; {DEBUG}
        tell 'set breakpoint always-inserted on' set; tell 'break *calls_first' planted
        attach -p $PID -u calls_first,careful 3>&-
        tell detach detached; exec 3>&-; wait $DEBUGGER
        await grep -q vanished log; touch go; wait $PID; collect"
    ));
    report.assert_warns("calls of calls_first in process");
    report.assert_tree(&[("careful", 10, 0)]);
}

/// The program prints that instruction, and must print the same when it is traced.
fn long_nops_and_literal_loads_get_no_probe(machine: &Machine) {
    let report = machine.trace("-u careful,calls_first", "first_bytes");
    report.assert_tree(&[("careful", 10, 0), ("calls_first", 10, 0)]);
}

/// No kernel here has shadow stacks, so the process's status is forged.
fn a_shadow_stack_means_exits_and_no_probe_on_a_call(machine: &Machine) {
    let output = machine.stdout(
        "start first_bytes; (cat /proc/$PID/status; printf 'x86_Thread_features:\\tshstk wrss\\n') >status
        unshare -m sh -ec \"mount --bind status /proc/$PID/task/$PID/status; datool list -p $PID 'ca*'\"
        touch go; echo ===; GLIBC_TUNABLES=glibc.cpu.x86_shstk=on datool list first_bytes 'ca*'",
    );
    for listing in output.split("===") {
        assert!(listing.contains("exits  careful  (the process has a shadow stack)"), "{listing}");
        assert!(listing.contains("skipped  calls_first  (it starts with a call"), "{listing}");
    }
}

/// Linux 6.10 and 6.11 are not among the guests, so the version is forged.
fn links_that_die_with_the_main_thread_are_replaced(machine: &Machine) {
    let report = machine.report(
        "echo 6.11.5 >release; start leader; : >log
        unshare -m sh -ec \"mount --bind release /proc/sys/kernel/osrelease
            exec datool trace --format json -p $PID -u step\" >report 2>log & TRACER=$!
        await is_tracing; touch go; await grep -q 'attached again' log; touch resume; collect",
    );
    report.assert_tree(&[("step", 20, 0)]);
}

/// The first trace leaves the kernel's page of trampolines in the process.
fn a_second_trace_gets_the_same_probes(machine: &Machine) {
    machine.stdout(
        "start endless; datool list -p $PID beat >first; grep -q 'trampoline  beat' first
        datool trace -q -p $PID -u beat -t 0.1; grep -q uprobes /proc/$PID/maps
        datool list -p $PID beat | diff first - >&2; touch stop",
    );
}

fn the_holder_does_not_answer_to_datools_name(machine: &Machine) {
    let names = machine.stdout(
        "start endless; attach -p $PID -u beat; holder=$(tr -d ' ' </proc/$TRACER/task/$TRACER/children)
        cat /proc/$holder/comm; tr -d '\\0' </proc/$holder/cmdline; touch stop; wait $TRACER",
    );
    assert_eq!(names, "probe-holder\nprobe-holder");
}

/// That kernel gives a kretprobe only one slot for each CPU, and a thread keeps one while it sleeps.
fn the_holder_takes_no_slot_of_a_probe_on_sockets(machine: &Machine) {
    let stack = machine.stdout(
        "start endless; attach -p $PID -u beat -k sock_recvmsg
        holder=$(tr -d ' ' </proc/$TRACER/task/$TRACER/children)
        await grep -q '^State:.S' /proc/$holder/status; cat /proc/$holder/stack; touch stop; wait $TRACER",
    );
    assert!(stack.contains("poll") && !stack.contains("recvmsg"), "{stack}");
}

fn a_program_that_jumps_all_the_time_is_not_watched_doing_so(machine: &Machine) {
    let report = machine.trace("-u interpret", "restless");
    report.assert_tree(&[("interpret", 1, 0)]);
    report.assert_warns("too often to watch");
    // Each of its million jumps would be two events.
    assert!(report.events.received + report.events.lost < 1_000_000, "{:?}", report.events);
}
