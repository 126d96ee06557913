//! The flight recorder of `watch`.

use serde_json::Value;

use super::watch::{UNBOUNDED, WATCH, watch};
use crate::harness::*;

cases! {
    one_stall_gives_one_dump_that_names_its_cause: HOST => timed,
    a_slow_path_is_named_in_a_guest_too: &["6.1"] => timed,
    each_of_two_stalls_has_its_own_cause_in_the_log: HOST => timed,
    a_call_that_hangs_is_in_every_dump: HOST => timed,
    a_full_disk_loses_the_dump_and_not_the_watcher: &["6.12"],
}

/// Plants a stall with this signal. Returns the only dump's report, its text, the metrics and the log.
fn stall(machine: &Machine, signal: &str, flags: &str) -> (Value, [String; 3]) {
    let output = watch(
        machine,
        &format!(
            "start ./$NAME; watch -p $PID --slower-than serve=150ms --dumps dumps {flags}
             await is_above $SERVED 200; kill -{signal} $PID; await is dumps_total 1
             await is_above $SERVED $(($(metric $SERVED) + 200))
             fetch /metrics --header 'Accept: application/openmetrics-text' >metrics; stop; kill $PID
             [ $(ls -A dumps | wc -l) = 1 ]; grep -q $(ls dumps) log
             datool report dumps/* --format json; echo ===; datool report dumps/*; echo ===; cat metrics; echo ==="
        ),
    );
    let (json, rest) = output.split_once("===").unwrap();
    (
        serde_json::from_str(json).unwrap(),
        Vec::from_iter(rest.split("===").map(String::from)).try_into().unwrap(),
    )
}

fn one_stall_gives_one_dump_that_names_its_cause(machine: &Machine) {
    let (report, [text, metrics, log]) = stall(machine, "USR1", "");
    let answer = Answer::of(&report);
    let holder = answer.cause("lock", "serve > cache_get").waited_for.as_ref().unwrap();
    assert!(holder.comm == "janitor" && holder.doing.has("evict_all"), "{answer:#?}");
    assert!(
        text.contains("waiting for a lock") && text.contains("over its limit of 150 ms"),
        "{text}"
    );
    assert!(log.contains("a call of serve took "), "{log}");
    let has_exemplar = |start: &str| {
        metrics.lines().filter(|it| it.starts_with(start) && it.contains(".data\"}")).count()
    };
    assert_eq!(
        ["datool_call_duration_seconds_bucket", "datool_dumps_total"].map(has_exemplar),
        [1, 1],
        "{metrics}"
    );
    let value = |start: &str| {
        metrics
            .lines()
            .find(|it| it.starts_with(start))
            .unwrap()
            .split(' ')
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let (off_cpu_s, all_s) =
        (value("datool_call_off_cpu_seconds_total"), value("datool_call_duration_seconds_sum"));
    assert!(0.29 < off_cpu_s && off_cpu_s < all_s, "{metrics}");
    Answer::of(&stall(machine, "HUP", "").0).cause("code", "serve > rebuild_index");
}

fn a_slow_path_is_named_in_a_guest_too(machine: &Machine) {
    Answer::of(&stall(machine, "HUP", UNBOUNDED).0).cause("code", "serve > rebuild_index");
}

/// One stall waits for a lock and one runs code, in either order. The second dump still holds the first stall.
fn each_of_two_stalls_has_its_own_cause_in_the_log(machine: &Machine) {
    let stalls = [("USR1", "waiting for a lock"), ("HUP", "running in ")];
    for [(first, first_cause), (second, second_cause)] in [stalls, [stalls[1], stalls[0]]] {
        let log = watch(
            machine,
            &format!(
                "start ./$NAME; watch -p $PID --slower-than serve=150ms --dumps dumps --keep 60s
                 await is_above $SERVED 200; kill -{first} $PID; await is dumps_total 1; sleep 1
                 kill -{second} $PID; await is dumps_total 2; stop; kill $PID"
            ),
        );
        let causes = Vec::from_iter(log.split("; cause: ").skip(1));
        assert!(causes[0].starts_with(first_cause) && causes[1].starts_with(second_cause), "{log}");
    }
}

/// By the second dump, its entry is no longer among the events that are kept.
fn a_call_that_hangs_is_in_every_dump(machine: &Machine) {
    let output = machine.stdout(&format!(
        "{WATCH}
         start ./$NAME; watch -p $PID --slower-than serve=150ms --dumps dumps --keep 1s; await is_above $SERVED 200
         kill -USR2 $PID; await is dumps_total 1; sleep 1.5; kill -USR1 $TRACER; await is dumps_total 2; stop
         for dump in dumps/*; do datool report $dump --format json; echo ===; done"
    ));
    let reports = Vec::from_iter(
        output.split_terminator("===\n").map(|json| serde_json::from_str::<Value>(json).unwrap()),
    );
    assert_eq!(reports.len(), 2);
    // The first reaches back to the watcher's start, which can fall into a call.
    for (report, (seconds, most_unseen)) in reports.iter().zip([(2.0..4.0, 1), (1.0..2.0, 0)]) {
        Answer::of(report).cause("lock", "serve > cache_get");
        let serve = &report["functions"][0];
        assert!(
            seconds.contains(&(serve["longest_incomplete_ns"].as_f64().unwrap() / 1e9)),
            "{serve}"
        );
        let mut reasons = serve["incomplete_reasons"].as_object().unwrap().clone();
        let unseen = reasons.remove("entry not seen").map_or(0, |count| count.as_u64().unwrap());
        assert!(unseen <= most_unseen, "{serve}");
        assert_eq!(Value::Object(reasons), serde_json::json!({"still running": 1}));
    }
}

fn a_full_disk_loses_the_dump_and_not_the_watcher(machine: &Machine) {
    let log = watch(
        machine,
        &format!(
            "mkdir dumps; mount -t tmpfs -o size=2m tmpfs dumps; cat /dev/zero >dumps/filler || true
             start ./$NAME; watch -p $PID -u serve --dumps dumps {UNBOUNDED}
             kill -USR1 $TRACER; await is dumps_failed_total 1; [ $(ls -A dumps) = filler ]; grows $SERVED
             rm dumps/filler; kill -USR1 $TRACER; await is dumps_total 1; datool report dumps/*.data | grep -q '^serve: '
             stop; kill $PID; umount dumps"
        ),
    );
    assert!(log.contains("its dump is lost: No space left on device"), "{log}");
}
