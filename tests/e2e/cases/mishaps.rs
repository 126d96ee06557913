//! What happens to a target from outside, or by its own fault, and what datool must then do and say.

use super::{
    targets::CGROUPS,
    watch::{UNBOUNDED, watch},
    why::IN_A_GUEST,
};
use crate::harness::*;

cases! {
    a_report_opens_with_the_death_of_its_target: &["host", "5.10", "arm64"],
    a_crash_under_why_or_watch_has_its_whole_backtrace: HOST,
    why_sees_the_end_of_a_tail_call_into_a_library: HOST => timed,
    why_does_not_stall_a_request_with_a_tight_loop: HOST => timed,
    no_probe_goes_while_a_debugger_is_attached: HOST,
    why_goes_on_when_a_debugger_has_left: HOST => timed,
    a_child_that_is_not_traced_loses_the_breakpoints: &["host", "6.12"],
    a_watcher_has_clocks_only_in_its_targets: &["6.12"],
    the_clock_does_not_keep_step_with_a_timer: HOST => timed,
    a_stop_is_named_with_its_sender: HOST => timed,
    a_spawn_and_a_restarted_sleep_are_known_for_what_they_are: &["host", "6.1"],
    a_slow_disk_is_the_disk_however_it_is_read: &["6.12"] => timed,
    throttling_is_seen_from_another_cgroup_namespace: &["6.12"] => timed,
}

fn a_report_opens_with_the_death_of_its_target(machine: &Machine) {
    let output = machine.stdout(
        "start mishaps crash; echo $PID; FORMAT=text attach -p $PID -u handle; touch go
         collect >text; head -n 1 text; datool report --format json",
    );
    let [pid, first_line, json] = output.splitn(3, '\n').collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    let death = format!("The target died: process {pid} (mishaps) was killed by SIGSEGV");
    let report: serde_json::Value = serde_json::from_str(json).unwrap();
    assert!(first_line.starts_with(&death), "{first_line}");
    assert!(report["deaths"][0]["signal"] == "SIGSEGV" && report["warnings"][0] == first_line);

    let ended_well = machine.json("start mishaps; attach -p $PID -u handle; touch stop; collect");
    assert_eq!(ended_well["deaths"], serde_json::json!([]));
    let failed =
        machine.stdout("start threads 1; FORMAT=text attach -p $PID -u nap; touch go; collect");
    assert!(failed.starts_with("The target failed: ") && failed.contains("status 7"), "{failed}");
    if machine.name == "host" {
        let answer = machine.stdout(
            "start mishaps; : >log; datool why -p $PID >report 2>log & TRACER=$!
             await is_tracing; kill -KILL $PID; collect",
        );
        assert!(answer.lines().next().unwrap().contains("was killed by SIGKILL"), "{answer}");
    }
}

/// gdb stops the process where a core dump would be written.
fn a_crash_under_why_or_watch_has_its_whole_backtrace(machine: &Machine) {
    for command in ["why -p $PID handle -t 1h", "watch --listen 0 -p $PID -u handle"] {
        let backtrace = machine.stdout(&format!(
            "start mishaps crash; : >log; datool {command} {UNBOUNDED} >/dev/null 2>log & TRACER=$!
             await is_tracing; await sh -c \"! datool doctor -p $PID >/dev/null 2>&1\"
             gdb -q -nx -batch -p $PID -ex 'shell touch go' -ex continue -ex bt -ex kill 2>&1 | grep '^#'"
        ));
        assert!(backtrace.contains(" serve ") && backtrace.contains(" main "), "{backtrace}");
    }
}

/// Probes on exits would end each call at the jump, and find them all quick.
fn why_sees_the_end_of_a_tail_call_into_a_library(machine: &Machine) {
    let report = machine.json(
        r#"cat >app.c <<'END'
        #include <unistd.h>
        volatile long sum;
        __attribute__((noipa)) void handle(int n) { for (int i = 0; i < 99999; i++) sum++; if (n % 20 == 0) usleep(9000); }
        int main(void) { for (int n = 0;; n++) handle(n), usleep(500); }
END
        gcc -O2 app.c -o app; ./app & await grep -q /app /proc/$!/maps
        datool why -p $! handle -t 4 --format json"#,
    );
    Answer::of(&report).cause("sleep", "usleep");
}

/// With a probe in the loop, one request takes seconds. Times are only compared in the long form.
fn why_does_not_stall_a_request_with_a_tight_loop(machine: &Machine) {
    let search = |program: &str| {
        let output = machine.stdout(&format!(
            "start {program}; datool why -p $PID -t 6 --format json >report; touch stop; wait $PID; cat output report"
        ));
        let (longest_us, json) = output.split_once('\n').unwrap();
        (
            longest_us.parse::<u64>().unwrap(),
            serde_json::from_str::<serde_json::Value>(json).unwrap(),
        )
    };
    let (longest_us, report) = search("tight_loop");
    Answer::of(&report).cause("code", "handle > rebuild > scramble");
    let probed =
        Vec::from_iter(report["functions"].as_array().unwrap().iter().map(|it| &it["name"]));
    assert_eq!(probed, ["handle"]);

    // Here the function in the loop is all that there is to try, and it is given up at once.
    let (inlined_us, report) = search("tight_loop-inlined");
    let calls =
        report["functions"].as_array().unwrap().iter().filter_map(|it| it["calls"].as_u64());
    assert!(
        calls.sum::<u64>() < 100_000 && report["why"]["function"].is_null(),
        "{}",
        report["why"]
    );

    // A tail call leads into the function in the loop, and only a trampoline need not follow it.
    let (_, report) = search("tight_loop-tail");
    Answer::of(&report).cause("code", "handle > rebuild > scramble");
    assert!(report["why"]["probe_cost_ns"].as_u64() > Some(0), "{}", report["why"]);
    // Without one, the probes stall a request. Then they go, and do not come back.
    let log = machine.stdout(
        "start tight_loop-tail; datool why -v -p $PID handle --returns sites -t 5 2>&1 | grep ': p[ar]'",
    );
    assert!(log.lines().last().unwrap().ends_with("pause"), "{log}");
    assert!(log.matches("probe [").count() <= 2, "{log}");
    let answer = machine.stdout(
        "start tight_loop-tail; datool why -p $PID handle --returns sites -t 2 --format json",
    );
    let answer = Answer::of(&serde_json::from_str(&answer).unwrap());
    assert!(answer.verdict == "found" || !answer.command.contains("handle"), "{answer:#?}");
    if std::env::var_os("DATOOL_ROUNDS").is_some() {
        let plain_us =
            machine.stdout("start tight_loop; sleep 6; touch stop; wait $PID; cat output");
        println!(
            "\nthe longest request: {} µs untraced, {longest_us} µs under why, {inlined_us} µs if its loop is inlined",
            plain_us.trim()
        );
    }
}

const HAS_BREAKPOINTS: &str = "has_breakpoints() { ! datool doctor -p $1 >/dev/null 2>&1; }
    lacks_breakpoints() { ! has_breakpoints $1; }";

/// The debugger has a breakpoint on the probe, in a function that the budget then gives up.
fn no_probe_goes_while_a_debugger_is_attached(machine: &Machine) {
    let debug =
        "mkfifo orders; gdb -q -nx -p $PID <orders >session 2>&1 & DEBUGGER=$!; exec 3>orders
        tell() { echo \"$1\" >&3; echo \"shell touch $2\" >&3; await test -e $2; }
        tell 'set breakpoint always-inserted on' set; tell 'break *read_id' planted";
    let leave = "tell detach detached; exec 3>&-; wait $DEBUGGER";
    let survives = "await lacks_breakpoints $PID; sleep 0.2; touch stop; wait $PID";
    machine.stdout(&format!(
        "{HAS_BREAKPOINTS}; start mishaps; attach -p $PID -u read_id,handle -t 3; {debug}
         await grep -q 'the probes stay until gdb' log; {leave}; wait $TRACER; {survives}"
    ));
    watch(
        machine,
        &format!(
            "{HAS_BREAKPOINTS}; start ./$NAME hot; kill -STOP $PID; watch -p $PID -u serve
             strace -qq -e trace=none -p $PID & DEBUGGER=$!; await grep -q '^TracerPid:.[1-9]' /proc/$PID/status
             kill -CONT $PID; await is functions_detached 1; sleep 1.5; check has_breakpoints $PID
             kill $DEBUGGER; await lacks_breakpoints $PID; stop"
        ),
    );
}

fn why_goes_on_when_a_debugger_has_left(machine: &Machine) {
    let report = machine.json(
        "start planted-c deep; kill -STOP $PID; : >log; datool why -p $PID --format json >report 2>log & TRACER=$!
         await is_tracing; strace -qq -e trace=none -p $PID & DEBUGGER=$!
         await grep -q '^TracerPid:.[1-9]' /proc/$PID/status; kill -CONT $PID; sleep 1.5; kill $DEBUGGER; collect",
    );
    Answer::of(&report).cause("code", "rebuild_index");
}

fn a_child_that_is_not_traced_loses_the_breakpoints(machine: &Machine) {
    let report = machine.report(&format!(
        "{HAS_BREAKPOINTS}; start mishaps fork; attach -p $PID -u handle; touch go; await test -s output
         await lacks_breakpoints $(cat output); has_breakpoints $PID; touch stop; collect"
    ));
    assert!(report.function("handle").calls > 0 && report.function("handle").incomplete <= 1);
}

/// A CPU's clock would be among its pending timers even while nothing runs.
fn a_watcher_has_clocks_only_in_its_targets(machine: &Machine) {
    watch(
        machine,
        &format!(
            "has_clock() {{ grep -q perf_swevent_hrtimer /proc/timer_list; }}
             lacks_clock() {{ ! has_clock; }}
             cp $P/mishaps $NAME; watch --name $NAME -u handle {UNBOUNDED}; check lacks_clock
             start ./$NAME; await has_clock; touch stop; wait $PID; check lacks_clock; stop"
        ),
    );
}

fn the_clock_does_not_keep_step_with_a_timer(machine: &Machine) {
    let stacks = machine.trace("--sample 100 --waits", "mishaps ticks").stacks;
    for half in ["first_half", "second_half"] {
        let share = stacks.share(|sampled| sampled.stack.has(half));
        assert!((0.35..0.65).contains(&share), "{half}: {share}");
    }
}

fn a_stop_is_named_with_its_sender(machine: &Machine) {
    let output = machine.stdout(
        "start mishaps; while sleep 0.2; do kill -STOP $PID; sleep 0.05; kill -CONT $PID; done & echo $!
         datool why -p $PID handle >answer; head -n 3 answer | tail -n 1; datool report --format json",
    );
    let [sender, title, json] = output.splitn(3, '\n').collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    Answer::of(&serde_json::from_str(json).unwrap()).cause("stopped", "handle");
    assert!(title.contains(&format!("stopped by a signal from process {sender} (sh)")), "{title}");
}

fn a_spawn_and_a_restarted_sleep_are_known_for_what_they_are(machine: &Machine) {
    let stacks = machine
        .report(
            "start mishaps spawn; attach -p $PID --waits=20ms; touch go; sleep 0.3; : >pipe; await test -e sleeping
             sleep 0.2; kill -STOP $PID; sleep 0.2; kill -CONT $PID; collect",
        )
        .stacks;
    let on = Vec::from_iter(stacks.waits.iter().map(|wait| &*wait.on));
    assert!(on.contains(&"a child process"), "{on:?}");
    assert!(on.iter().any(|on| on.starts_with("stopped by a signal from")), "{on:?}");
    assert!(on.iter().all(|on| !on.starts_with("the system call")), "{on:?}");
}

fn a_slow_disk_is_the_disk_however_it_is_read(machine: &Machine) {
    for (how, function, on) in [
        ("aio", "read_by_aio", "the disk (io_pgetevents)"),
        ("uring", "read_by_uring", "the disk (io_uring_enter)"),
        ("sendfile", "send_file", "file /dev/nvme0n1"),
    ] {
        let report = machine.json(&format!(
            "start disk {how} /dev/nvme0n1; datool why -p $PID handle {IN_A_GUEST}; kill $PID"
        ));
        let answer = Answer::of(&report);
        assert_eq!(answer.cause("disk", function).on.as_deref(), Some(on));
    }
}

/// As in a pod of its own, datool's mount shows only its own cgroup. The machine's first process has all.
fn throttling_is_seen_from_another_cgroup_namespace(machine: &Machine) {
    let report = machine.json(&format!(
        "{CGROUPS}; cd /sys/fs/cgroup; echo +cpu >cgroup.subtree_control; mkdir pods pods/shop pods/datool
         echo +cpu >pods/cgroup.subtree_control; echo '30000 200000' >pods/shop/cpu.max; cd - >/dev/null
         start planted-c throttled; echo $PID >/sys/fs/cgroup/pods/shop/cgroup.procs
         in_pod /sys/fs/cgroup/pods/datool datool why -p $PID handle_request {IN_A_GUEST}
         kill $PID; wait $PID || true; cd /sys/fs/cgroup; rmdir pods/shop pods/datool pods"
    ));
    Answer::of(&report).cause("throttling", "handle_request");
}
