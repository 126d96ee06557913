//! The command `watch`: its targets, its config, its budget and its server.

use super::targets::CGROUPS;
use crate::harness::*;

cases! {
    it_follows_restarts_and_upgrades: &["host", "5.10", "arm64"],
    it_waits_for_a_unit_and_follows_its_new_cgroup: &["6.12"],
    a_reused_pid_is_not_its_target: &["6.12"],
    a_reload_is_taken_whole_or_not_at_all: HOST,
    an_ended_target_and_a_new_address_survive_a_reload: HOST,
    a_target_that_comes_without_the_function_gets_a_warning: HOST,
    a_command_keeps_its_output_and_its_status: HOST,
    a_command_outlives_its_first_tracer: HOST,
    what_the_budget_detached_is_attached_again_in_place: HOST,
    a_kernel_function_is_attached_again_too: &["6.12"],
    a_call_that_jumps_through_a_pointer_has_no_duration: HOST,
    a_process_that_may_not_be_read_gets_a_warning: HOST,
    its_start_removes_stray_breakpoints: &["6.12"],
    a_killed_worker_is_replaced_and_none_outlives_the_service: HOST,
    no_client_gets_more_than_metrics_or_keeps_others_out: HOST,
    it_refuses_what_cannot_work: HOST,
    memory_and_descriptors_stay_level: HOST,
}

/// `watch` starts one on a free port, and sets `$TRACER` and `$URL`. `metric` adds up the series that start
/// with its word, and prints nothing if no server answers. `$NAME` is this test's own, for a copy of the
/// program `service`.
pub(super) const WATCH: &str = r#"
    NAME=s$(basename $PWD | tr -d .); cp $P/service $NAME
    watch() {
        : >log; datool watch --listen 0 "$@" 2>log & TRACER=$!; await is_tracing
        URL=$(sed -n 's|.* at \(http://[^/]*\)/.*|\1|p' log)
    }
    fetch() { path=$1; shift; busybox wget -q -O - "$@" $URL$path; }
    metric() { fetch /metrics | awk -v start="datool_$1" 'index($0, start) == 1 { sum += $NF } END { if (NR) print sum + 0 }'; }
    is() { [ "$(metric $1)" = $2 ]; }
    is_above() { [ $(metric $1) -gt $2 ]; }
    grows() { await is_above $1 $(metric $1); }
    check() { "$@" || { echo "failed: $*" >&2; cat log >&2; fetch /metrics | grep -v _bucket >&2; exit 1; }; }
    stop() { kill $TRACER; wait $TRACER || { cat log >&2; exit 1; }; }
    children() { cat /proc/$1/task/*/children 2>/dev/null || true; }
    SERVED='call_duration_seconds_count{function="serve"'; PINGED='call_duration_seconds_count{function="ping"'
    # Runs the service once with so many threads, after `$MEANWHILE`, and waits for their calls to be counted.
    TOTAL=0
    run_once() {
        start ./$NAME $1; grows $PINGED; ${MEANWHILE:-}; touch go; wait $PID
        TOTAL=$((TOTAL + $1)); await is_above $SERVED $((TOTAL - 1)); check is $SERVED $TOTAL
    }
    "#;

/// No test's calls are detached just because its machine is slow.
pub(super) const UNBOUNDED: &str = "--max-overhead 100000%";

/// Returns the log.
#[track_caller]
pub(super) fn watch(machine: &Machine, script: &str) -> String {
    machine.stdout(&format!("{WATCH}\n{script}\ncat log"))
}

/// `cp` keeps the inode, and probes at the old offsets would kill the new program.
fn it_follows_restarts_and_upgrades(machine: &Machine) {
    watch(
        machine,
        &format!(
            "watch --name $NAME -u serve,ping {UNBOUNDED}; check is processes 0; check is target_matched 0
             run_once 20; check is target_matched 1; run_once 30
             cp $P/service-upgraded $NAME; run_once 10
             cp $P/service new; mv new $NAME; run_once 10
             check is events_lost_total 0; check is tracer_starts_total 1; stop"
        ),
    );
}

fn it_waits_for_a_unit_and_follows_its_new_cgroup(machine: &Machine) {
    let log = watch(
        machine,
        &format!(
            "{CGROUPS}; unit=/sys/fs/cgroup/system.slice/late.service
             watch --unit late -u serve,ping {UNBOUNDED}
             for round in 1 2; do
                 mkdir -p $unit; start ./$NAME 10; echo $PID >$unit/cgroup.procs; grows $PINGED
                 touch go; wait $PID; await is $SERVED ${{round}}0; rmdir $unit
             done; stop"
        ),
    );
    assert!(log.contains("no unit late is running"), "{log}");
}

/// The service is held up while its worker is killed, and its target makes way for another with the same id.
fn a_reused_pid_is_not_its_target(machine: &Machine) {
    let log = watch(
        machine,
        "start ./$NAME; watch -p $PID -u ping; kill -STOP $TRACER; kill -9 $(children $TRACER) $PID; wait $PID || true
         OLD=$PID; sh -c \"echo $((OLD - 1)) >/proc/sys/kernel/ns_last_pid; ./$NAME & echo \\$! >new\"
         [ $(cat new) = $OLD ]; kill -CONT $TRACER; wait $TRACER; datool doctor -p $OLD >&2; kill $OLD",
    );
    assert!(log.contains("has exited; --name and --unit follow"), "{log}");
}

fn a_reload_is_taken_whole_or_not_at_all(machine: &Machine) {
    let log = watch(
        machine,
        r#"start ./$NAME; FIRST=$PID; start ./$NAME 10
        target() { printf '[target.%s]\npid = %s\nuser = "%s"\n' "$@"; }
        reload() { kill -HUP $TRACER; }
        of() { echo "call_duration_seconds_count{function=\"$1\",target=\"$2\""; }
        { target one $FIRST serve; target two $PID ping; } >config; watch -c config --max-overhead 100%
        grows $(of serve one); grows $(of ping two)

        echo 'uesr = "x"' >>config; reload; await is config_valid 0; grows $(of serve one)
        { target one $FIRST cache_get; target two $PID ping; target bad $PID ping | sed 's/^pid.*/pid = 4194304/'; } >config
        reload; await grep -q 'no process 4194304' log; grows $(of serve one); check is $(of cache_get one) 0

        { echo 'dry-run = true'; target one $FIRST serve; } >config
        reload; await grep -q 'cannot make a dry run' log

        before=$(metric $(of serve one))
        target one $FIRST serve,cache_get >config; reload; await is config_valid 1; grows $(of cache_get one)
        check is_above $(of serve one) $before; check is $(of ping two) 0
        await datool doctor -p $PID >/dev/null 2>&1; stop; datool doctor -p $FIRST >&2"#,
    );
    assert!(log.contains("the old config stays in force: config:7: unknown key `uesr`"), "{log}");
}

fn an_ended_target_and_a_new_address_survive_a_reload(machine: &Machine) {
    watch(
        machine,
        r#"start ./$NAME; FIRST=$PID; start ./$NAME 10
        port=$(python3 -c 'import socket; free = socket.socket(); free.bind(("127.0.0.1", 0)); print(free.getsockname()[1])')
        write() { printf 'listen = "%s"\nuser = "serve"\n[target.one]\npid = %s\n[target.two]\npid = %s\n' $1:$port $FIRST $PID >config; }
        write 127.0.0.1; : >log; datool watch -c config 2>log & TRACER=$!; await is_tracing
        touch go; await grep -q 'two has exited' log
        write 127.0.0.2; kill -HUP $TRACER; URL=http://127.0.0.2:$port; await grep -q $URL log
        check is config_valid 1; check is 'tracer_starts_total{target="one"' 1; stop"#,
    );
}

/// First by a mistake, and then after an upgrade.
fn a_target_that_comes_without_the_function_gets_a_warning(machine: &Machine) {
    watch(
        machine,
        "watch --name $NAME -u serv; start ./$NAME; await grep -q 'did you mean `serve`' log; stop; kill $PID; wait $PID || true
         start ./$NAME; watch --name $NAME -u serve; kill $PID; wait $PID || true
         cp $P/threads $NAME; start ./$NAME; await grep -q 'have none of the functions' log; stop",
    );
}

fn a_command_keeps_its_output_and_its_status(machine: &Machine) {
    let output = machine.run("threads >plain || true; datool watch --listen 0 -u nap -- threads >watched || echo $?; cmp plain watched");
    assert_eq!((output.status, &*output.stdout), (0, "7\n"), "{output:#?}");
}

/// A reload replaces a tracer as its growth does. The command's child has lost its parent by then.
fn a_command_outlives_its_first_tracer(machine: &Machine) {
    let output = watch(
        machine,
        &format!(
            r#"echo "(./$NAME 10 &); until [ -e end ]; do sleep 0.1; done; exit 7" >script
            write() {{ printf 'command = ["sh", "script"]\nfollow-forks = true\nuser = "%s"\n' $1 >config; }}
            write ping; export HOLD=1; watch -c config {UNBOUNDED}; grows $PINGED; FIRST=$(echo $(children $TRACER))
            write ping,serve; kill -HUP $TRACER; await is tracer_starts_total 2
            has_no_rings() {{ ! grep -q bpf-map /proc/$FIRST/maps; }}; await has_no_rings
            touch go; await is $SERVED 10; touch end; wait $TRACER || echo status $?"#
        ),
    );
    assert!(
        output.starts_with("status 7\n") && !output.contains("waiting for the command"),
        "{output}"
    );
}

/// The dump reaches back to before the probes went.
fn what_the_budget_detached_is_attached_again_in_place(machine: &Machine) {
    for probes in ["auto", "classic"] {
        let output = watch(
            machine,
            &format!(
                "rm -rf cool dumps; start ./$NAME hot; watch -p $PID -u serve --user-probes {probes} --keep 1m --dumps dumps
                 await is functions_detached 1; touch cool; await is functions_detached 0; grows $SERVED
                 check is tracer_starts_total 1; kill -USR1 $TRACER; await is dumps_total 1; stop
                 datool doctor -p $PID >&2; datool report dumps/* --format json; echo ==="
            ),
        );
        let (json, log) = output.split_once("===").unwrap();
        assert!(
            log.contains(
                "detached serve to keep within --max-overhead, until the next try in 10 s"
            ),
            "{log}"
        );
        let report: serde_json::Value = serde_json::from_str(json).unwrap();
        let serve = &report["functions"][0];
        assert!(report["duration_ns"].as_f64() > Some(10e9), "{}", report["duration_ns"]);
        // No entry from before the gap has got a return from after it.
        assert!(
            serve["latency_ns"]["max"].as_f64() < Some(9e9) && serve["detached_at_ns"].is_null(),
            "{serve}"
        );
    }
}

fn a_kernel_function_is_attached_again_too(machine: &Machine) {
    watch(
        machine,
        "sh -c 'until [ -e cool ]; do read -r line </proc/version; done; until [ -e end ]; do read -r line </dev/null; sleep 1; done' &
         PID=$!; watch -p $PID -k vfs_read --max-overhead 2%; await is functions_detached 1; touch cool; await is functions_detached 0
         grows call_duration_seconds_count; check is tracer_starts_total 1; stop; touch end; wait $PID",
    );
}

fn a_call_that_jumps_through_a_pointer_has_no_duration(machine: &Machine) {
    watch(
        machine,
        &format!(
            "cp $P/tail_calls $NAME; start ./$NAME; watch --name $NAME -u through_pointer,by_switch --returns sites {UNBOUNDED}
             touch go; await is calls_incomplete_total 10; await is call_duration_seconds_count 10
             check is 'call_duration_seconds_count{{function=\"by_switch\"' 10; stop"
        ),
    );
}

/// Without `CAP_SYS_PTRACE`, another user's process is closed to it, as under AppArmor. It starts after the watcher.
fn a_process_that_may_not_be_read_gets_a_warning(machine: &Machine) {
    watch(
        machine,
        "mkdir bin; printf '#!/bin/sh\nexec with_caps c000000000 %s \"$@\"\n' $P/datool >bin/datool; chmod +x bin/datool
         PATH=$PWD/bin:$PATH; watch --name $NAME; start ./$NAME; await grep -q 'may not read /proc/PID' log; stop",
    );
}

fn its_start_removes_stray_breakpoints(machine: &Machine) {
    let output = watch(
        machine,
        "LEAK=1 ambush 0 20 datool trace -q -u 'f_*' --returns sites -t 0.2 >output & PID=$!; await test -e ready
         watch -p $PID -u f_1999; stop; touch stop; wait $PID; cat output",
    );
    assert!(
        output.starts_with("0 bytes differ\n") && output.contains("stray breakpoints removed"),
        "{output}"
    );
}

fn a_killed_worker_is_replaced_and_none_outlives_the_service(machine: &Machine) {
    watch(
        machine,
        &format!(
            "start ./$NAME; watch --name $NAME -u serve {UNBOUNDED}; grows $SERVED; check fetch /healthz
             before=$(metric $SERVED); kill -9 $(children $TRACER); await is tracer_starts_total 2
             grows $SERVED; check is_above $SERVED $before
             WORKER=$(echo $(children $TRACER)); kill -9 $TRACER
             is_gone() {{ ! grep -qs '^State:.[^Z]' /proc/$WORKER/status; }}; await is_gone; datool doctor -p $PID >&2"
        ),
    );
}

fn no_client_gets_more_than_metrics_or_keeps_others_out(machine: &Machine) {
    let seen = machine.json(&format!(
        "{WATCH}\nstart ./$NAME; watch -p $PID -u serve --dumps dumps {UNBOUNDED}; kill -USR1 $TRACER; await is dumps_total 1
         python3 $TOOLS/clients.py $URL $(ls dumps); grows $SERVED; check is events_lost_total 0; stop"
    ));
    let expected = serde_json::json!({
        "GET /metrics": 200, "HEAD /healthz": 200, "POST /metrics": 405, "DELETE /metrics": 405,
        "GET /DUMP": 404, "GET /dumps/DUMP": 404, "GET /metrics/../dumps/DUMP": 404,
    });
    assert_eq!(seen, expected);
}

fn it_refuses_what_cannot_work(machine: &Machine) {
    for (flags, status, cause) in [
        ("-p $PID -u serv", 1, "serve"),
        ("-p $PID -u serve -o file", 2, "no --output"),
        ("-p $PID --slower-than serve=1s --dumps /proc/dumps", 1, "cannot write to /proc/dumps"),
        ("-u serve", 2, "nothing to trace"),
    ] {
        machine.refuses(&format!("start service; datool watch --listen 0 {flags}"), status, cause);
    }
    let taken = format!(
        "{WATCH}\nstart service; watch -p $PID -u serve; datool watch -p $PID --listen ${{URL#http://}}"
    );
    machine.refuses(&taken, 1, "cannot listen on");
}

/// The long form takes 20 minutes for 1,000 restarts, and compares with the second minute.
fn memory_and_descriptors_stay_level(machine: &Machine) {
    let is_long_form = std::env::var_os("DATOOL_SOAK").is_some();
    let (restarts, pace_ms, keep, reference) =
        if is_long_form { (1000, 1200, "10s", 50..100) } else { (30, 0, "1s", 5..10) };
    let output = machine.stdout(&format!(
        r#"{WATCH}
        family() {{ echo $1; for child in $(children $1); do family $child; done; }}
        measure() {{
            members=$(family $TRACER)
            echo $(for pid in $members; do cat /proc/$pid/status || true; done | awk '/^RssAnon/ {{ sum += $2 }} END {{ print sum }}') \
                $(for pid in $members; do ls /proc/$pid/fd || true; done | wc -l)
        }}
        now_ms() {{ echo $(($(date +%s%N) / 1000000)); }}; is_due() {{ [ $(now_ms) -ge $due_ms ]; }}
        watch --name $NAME -u serve,ping --keep {keep} {UNBOUNDED}; due_ms=$(now_ms); MEANWHILE=measure
        for round in $(seq {restarts}); do
            await is_due; due_ms=$((due_ms + {pace_ms})); run_once 1000
            [ $((round % 5)) != 0 ] || {{ cp $P/service new; mv new $NAME; }}
        done
        check is events_lost_total 0; check is tracer_starts_total 1
        start ./$NAME 10; grows $PINGED
        for pid in $(family $TRACER); do cat /proc/$pid/fdinfo/* 2>/dev/null || true; done | grep -E '^(map|prog|link)_id' >objects
        stop; datool doctor -p $PID >&2
        are_gone() {{ [ $(bpf_alive <objects) = 0 ]; }}; test -s objects; await are_gone"#
    ));
    let figures = |column: usize| {
        Vec::from_iter(
            output.lines().map(|line| line.split(' ').nth(column).unwrap().parse::<f64>().unwrap()),
        )
    };
    let median = |figures: &[f64]| {
        let mut sorted = figures.to_vec();
        sorted.sort_by(f64::total_cmp);
        sorted[sorted.len() / 2]
    };
    for (what, figures, limit) in
        [("kB", figures(0), 150_000.0), ("descriptors", figures(1), 1000.0)]
    {
        assert_eq!(figures.len(), restarts);
        // A single reading can catch a helper that is about to exit.
        let first = median(&figures[reference.clone()]);
        let highest =
            figures[reference.end..].chunks(reference.len()).map(median).fold(0.0, f64::max);
        if is_long_form {
            println!("\n{first} {what} in the second minute, and at most {highest} in a later one");
        }
        assert!(highest <= first * 1.1 && highest < limit, "{what}: {figures:?}");
    }
}
