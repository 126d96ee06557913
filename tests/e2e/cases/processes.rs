//! Processes that fork, exec, lose threads, or live in a container.

use super::{THREADS, assert_threads_tree};
use crate::harness::*;

cases! {
    calls_that_a_fork_exec_or_exit_cuts: EVERYWHERE,
    children_are_followed_on_request: GUESTS,
    a_new_program_is_searched_late: &["6.12"],
    a_reused_thread_id_starts_clean: &["6.1"],
    the_main_thread_exits_first: X86,
    two_targets_share_a_file: EVERYWHERE,
    a_deleted_binary_with_a_space_in_its_path: X86,
    a_target_in_a_container: HOST,
    datool_in_a_pid_namespace: EVERYWHERE,
    a_gap_just_before_an_exit_gets_its_warning: HOST,
}

const LIFECYCLE: &str = "-u step,in_fork,in_vfork,in_exec,in_exit";

fn calls_that_a_fork_exec_or_exit_cuts(machine: &Machine) {
    let report = machine.trace(LIFECYCLE, "$P/lifecycle");
    // On a slow machine, the gap that is described below is noticed before the `exec` is over.
    // And the main thread's last switch can come after `exec` has swapped the two threads' ids, where it
    // looks like the caller's own exit.
    let reasons = Vec::from_iter(&report.function("in_exec").incomplete_reasons);
    assert!(
        matches!(reasons[..], [(reason, 1)] if ["exec", "events lost", "thread exited"].contains(&reason.as_str())),
        "{reasons:?}"
    );
    assert_eq!(["in_fork", "in_vfork"].map(|name| report.function(name).calls), [1, 1]);
    // The probes hang on the main thread, which the other thread's `exec` ends.
    report.assert_warns(if machine.uses_jumps {
        "jump probes"
    } else {
        "calls in between are missing"
    });
    let report = machine.trace(LIFECYCLE, "lifecycle again");
    report.assert_tree(&[("step", 1, 0), ("in_exit", 0, 1)]);
    report.assert_incomplete("in_exit", 1, "thread exited");
    machine.trace("-u $P/threads:nap", "sh -c 'threads; true'").assert_warns("add --follow-forks");
}

/// strace holds up each look for exits, so that the whole program runs between two drains of the rings.
fn a_gap_just_before_an_exit_gets_its_warning(machine: &Machine) {
    let report = machine.report(&format!(
        "strace -o /dev/null -e trace=poll -e inject=poll:delay_enter=200ms \
            datool trace {LIFECYCLE} --format json -- $P/lifecycle || [ $? = 5 ]"
    ));
    report.assert_warns(if machine.uses_jumps {
        "jump probes"
    } else {
        "calls in between are missing"
    });
}

fn children_are_followed_on_request(machine: &Machine) {
    let report = machine.trace(&format!("-f {LIFECYCLE}"), "$P/lifecycle");
    assert_eq!((report.function("step").calls, report.function("in_vfork").calls), (6, 1));
    // The child returns from `in_fork` without having entered it.
    assert_eq!(report.function("in_fork").calls, 1);
    report.assert_incomplete("in_fork", 1, "entry not seen");
    report.assert_incomplete("in_exit", 2, "thread exited");
    assert_threads_tree(
        &machine.trace("-f -u threads:round_trip,descend,nap,check", "sh -c 'threads; true'"),
    );
}

fn a_new_program_is_searched_late(machine: &Machine) {
    let report = machine.report(&format!(
        "HOLD=1 datool trace -f {THREADS} --format json --report report -- sh -c 'threads; true' >/dev/null 2>log &
        await grep -q 'probed only after' log; touch go; wait $!; cat report"
    ));
    assert_threads_tree(&report);
    report.assert_warns("threads was probed only after");
}

/// Any new thread can take the id first, one of datool's too. So the program runs only once it has the id.
fn a_reused_thread_id_starts_clean(machine: &Machine) {
    let report = machine.report(
        "attach -a -u lifecycle:in_exit,step
        lifecycle again & export FIRST=$!; wait $FIRST || true
        runs_under_the_same_id() {
            echo $((FIRST - 1)) >/proc/sys/kernel/ns_last_pid
            sh -c '[ $$ = $FIRST ] && exec lifecycle again'; [ $? = 5 ]
        }
        await runs_under_the_same_id; kill -INT $TRACER; collect",
    );
    report.assert_tree(&[("step", 2, 0), ("in_exit", 0, 2)]);
    let runs = report.threads.iter().filter(|thread| thread.comm == "lifecycle");
    let tids = Vec::from_iter(runs.map(|thread| thread.tid));
    assert!(matches!(tids[..], [first, second] if first == second), "{tids:?}");
}

fn the_main_thread_exits_first(machine: &Machine) {
    machine.attach("-u step", "leader early").assert_tree(&[("step", 20, 0)]);
    let is_classic = !["host", "6.12"].contains(&machine.name);
    let moved = if is_classic { "await grep -q 'attached again' log" } else { "sleep 0.3" };
    let report = machine.report(&format!(
        "start leader; attach -p $PID -u step; touch go; {moved}; touch resume; collect"
    ));
    report.assert_tree(&[("step", 20, 0)]);
    assert_eq!(report.warnings.len(), usize::from(is_classic));
    let report = machine.report(
        "export LATE=$P/private/libanswer.so.1; start leader; attach -p $PID -u $LATE:original; touch go
        await grep -q 'attached again' log; touch resume; collect",
    );
    report.assert_tree(&[("original", 1, 0)]);
}

/// A third process runs the same file, and must not be counted.
fn two_targets_share_a_file(machine: &Machine) {
    assert_threads_tree(&machine.report(&format!(
        "start threads 1; first=$PID; start threads 3; second=$PID; start threads 2
        attach -p $first,$second {THREADS}; touch go; collect"
    )));
}

fn a_deleted_binary_with_a_space_in_its_path(machine: &Machine) {
    let report = machine.report(&format!(
        "cp $P/threads 'my app'; start './my app'; rm 'my app'; cp $P/flood 'my app'
        attach -p $PID {THREADS}; touch go; collect"
    ));
    assert_threads_tree(&report);
    assert_eq!(report.function("nap").module, "my app");
}

/// Its program and its library exist only inside, on an overlay.
fn a_target_in_a_container(machine: &Machine) {
    let output = machine.stdout(
        "mkdir layers merged
        start unshare --mount --pid --fork sh -ec '
            mount -t tmpfs none layers; mkdir layers/low layers/up layers/work
            cp -r $P/client $P/private layers/low
            mount -t overlay -o lowerdir=layers/low,upperdir=layers/up,workdir=layers/work none merged
            exec merged/client'
        inner=$(tr -d ' ' </proc/$PID/task/$PID/children); [ ! -e merged/client ]
        attach -p $inner -u measure,libanswer:answer; touch go; echo $inner; collect",
    );
    let (pid, json) = output.split_once('\n').unwrap();
    let report = Report::parse(json);
    report.assert_tree(&[("answer", 12, 0), ("measure", 12, 0)]);
    assert_eq!(report.threads[0].pid.to_string(), pid);
}

fn datool_in_a_pid_namespace(machine: &Machine) {
    let report = machine.report(&format!(
        "unshare -m -p -f --mount-proc datool trace {THREADS} --format json --report report -- threads >/dev/null || [ $? = 7 ]
        cat report"
    ));
    assert_threads_tree(&report);
    // datool is process 1 there, and its child the next.
    assert!(
        report.threads.iter().all(|thread| thread.pid == 2 && thread.sched.switches > 0),
        "{:?}",
        report.threads
    );
}
