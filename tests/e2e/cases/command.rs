//! `-- COMMAND` runs as it would without datool, and traces end when they should.

use crate::harness::*;

cases! {
    the_command_keeps_its_surroundings: &["host", "5.10"],
    the_command_keeps_its_terminal: HOST,
    the_command_runs_as_the_user_who_ran_sudo: HOST,
    the_exit_status_is_the_commands: HOST,
    a_duration_detaches_and_waits: HOST,
    the_report_comes_before_a_slow_detach: HOST,
    verbose_shows_the_kernel_side: &["host", "5.10"],
    a_hang_up_ends_a_trace_unless_under_nohup: HOST,
}

/// The limits are too low for datool itself, which must raise its own alone.
fn the_command_keeps_its_surroundings(machine: &Machine) {
    machine.stdout(
        "ulimit -S -n 24; ulimit -S -l 64; trap '' USR1 PIPE; export ODD='a b'
        show='cat; env | sort; ulimit -a; umask; grep -E \"^Sig(Ign|Blk)\" /proc/self/status; ls /proc/self/fd'
        echo input | sh -c \"$show\" >plain
        echo input | datool trace -q --syscalls --rings 16 --buffer-size 1M -- sh -c \"$show\" >traced
        diff plain traced",
    );
}

fn the_command_keeps_its_terminal(machine: &Machine) {
    let screen = machine.stdout(
        "script -qec \"datool trace --syscalls -- sh -c 'test -t 0 -a -t 1 && echo on a terminal'\" /dev/null
        start endless; TERM=xterm script -qec \"datool trace -p $PID -t 0.7\" /dev/null; touch stop",
    );
    assert!(screen.contains("on a terminal") && screen.contains("events/s, 0 lost"), "{screen}");
    assert!(screen.contains("\x1b[1mCall tree"), "{screen}");
}

fn the_command_runs_as_the_user_who_ran_sudo(machine: &Machine) {
    let output = machine.stdout(
        "export SUDO_UID=12345 SUDO_GID=23456
        datool trace -q -- sh -c 'id -u; id -G'; stat -c '%u %g %a' datool.data
        datool trace -q --as-root -- id -u",
    );
    assert_eq!(output, "12345\n23456\n12345 23456 600\n0\n");
}

fn the_exit_status_is_the_commands(machine: &Machine) {
    assert_eq!(machine.run("datool trace -q -- sh -c 'exit 42'").status, 42);
    assert_eq!(machine.run("datool trace -q -- sh -c 'kill -SEGV $$'").status, 128 + 11);
    let terminated =
        machine.run("datool trace -- endless & await test -e ready; kill -TERM $!; wait $!");
    assert!(
        terminated.status == 128 + 15 && terminated.stdout.contains("Scheduling"),
        "{terminated:?}"
    );
}

fn a_duration_detaches_and_waits(machine: &Machine) {
    let output = machine.stdout(
        "datool trace -t 200ms -u beat -- endless >output 2>log &
        await grep -q 'waiting for the command' log; kill -0 $!; touch stop; wait $!; cat output",
    );
    assert!(output.starts_with("Trace of endless") && output.contains("beat"), "{output}");
}

fn the_report_comes_before_a_slow_detach(machine: &Machine) {
    let output = machine.stdout(
        "start endless
        mkfifo report; datool trace -p $PID -u 'libc:pthread_attr_*' --user-probes classic -t 0.1 >report &
        { read -r first; holder=$(tr -d ' ' </proc/$!/task/$!/children)
          grep -h ^link_id /proc/$holder/fdinfo/* >links 2>/dev/null || [ -s links ]; cat >/dev/null; } <report
        wait $!; [ $(bpf_alive <links) = 0 ]; echo \"$first\"
        touch stop",
    );
    assert!(output.starts_with("Trace of pid"), "{output}");
}

fn verbose_shows_the_kernel_side(machine: &Machine) {
    let Output { stderr, .. } = machine.run("datool trace -v -q -u nap -- threads");
    assert_eq!(stderr.matches("kernel: new thread").count(), 4, "{stderr}");
}

fn a_hang_up_ends_a_trace_unless_under_nohup(machine: &Machine) {
    machine
        .report("start threads 1; attach -p $PID -u nap; kill -HUP $TRACER; collect; touch go")
        .assert_tree(&[]);
    let report = machine.report(
        "start threads 1; : >log; nohup datool trace -p $PID -u nap --format json >report 2>log & TRACER=$!
        await is_tracing; kill -HUP $TRACER; sleep 0.5; touch go; collect",
    );
    report.assert_tree(&[("nap", 10, 0)]);
}
