//! Recordings give the live report again, and survive what can happen to a file.

use super::THREADS;
use crate::harness::*;

cases! {
    all_cores_give_the_report_of_one: HOST,
    a_replay_is_the_live_report: &["host", "arm64"],
    a_killed_trace_is_readable: HOST,
    a_full_disk_ends_the_trace_readably: HOST,
    damaged_files_get_a_clear_error: HOST,
    no_link_is_followed: HOST,
    a_second_trace_does_not_change_the_firsts_report: HOST,
}

fn a_replay_is_the_live_report(machine: &Machine) {
    for flags in ["", "--format json", "--format csv", "--per-thread --cut-calls drop"] {
        machine.stdout(&format!(
            "SUDO_UID=12345 SUDO_GID=12345 datool trace {THREADS},nothing --syscalls {flags} --report live -- threads || [ $? = 7 ]
            as_user datool report {flags} >replayed; grep -q descend live; diff live replayed"
        ));
    }
}

fn a_killed_trace_is_readable(machine: &Machine) {
    let report = machine.report(
        "start endless; attach -p $PID -u beat; sleep 2; kill -KILL $TRACER; touch stop
        datool report --format json",
    );
    report.assert_warns("the recording stops short");
    assert!(report.threads[0].span_ns >= 1_000_000_000 && report.function("beat").calls > 0);
}

fn a_full_disk_ends_the_trace_readably(machine: &Machine) {
    let report = machine.report(
        "start endless; mkdir small
        unshare -m sh -ec '
            mount -t tmpfs -o size=32k none small
            if datool trace -p $0 -u beat --syscalls -o small/full.data >live 2>log; then exit 1; fi
            grep -q \"No space left\" log; grep -q beat live
            datool report small/full.data --format json' $PID
        touch stop",
    );
    report.assert_warns("the recording stops short");
    assert!(report.function("beat").calls > 0);
}

fn damaged_files_get_a_clear_error(machine: &Machine) {
    let overwrite = |offset| {
        format!(
            "datool trace -q -- true; printf '\\177\\177' | dd of=datool.data bs=1 seek={offset} conv=notrunc status=none; datool report"
        )
    };
    machine.refuses(&overwrite(8), 1, "it has format version 32639");
    machine.refuses(&overwrite(18), 1, "damaged at byte 12");
    machine.refuses(&overwrite(100), 1, "wrong checksum");
    machine.refuses("datool report $P/threads", 1, "not a datool recording");
    machine.refuses(": >empty; datool report empty", 1, "not a datool recording");
}

fn no_link_is_followed(machine: &Machine) {
    const CHECK: &str =
        "echo precious >victim; trap '[ $(cat victim) = precious ] || exit 77' EXIT";
    machine.refuses(
        &format!("{CHECK}; ln -s victim datool.data; datool trace -q -- true"),
        1,
        "symbolic link",
    );
    machine.refuses(
        &format!("{CHECK}; ln -s victim out; datool trace --report out -- true"),
        1,
        "symbolic link",
    );
    machine.stdout(&format!(
        "{CHECK}; ln victim datool.data; ln victim out; ln -s victim datool.data.old
        datool trace --report out -- true; cp datool.data first
        datool trace -q -- true; cmp first datool.data.old
        datool trace -q -o /dev/null -- true; [ -c /dev/null ]"
    ));
}

/// Both of these read the recording again, which by then has another name.
fn a_second_trace_does_not_change_the_firsts_report(machine: &Machine) {
    let beside_another = |flags: &str| {
        format!(
            "start threads 1; attach -p $PID -u nap {flags}; datool trace -q -- true; touch go; collect"
        )
    };
    let report = machine.report(&beside_another("--cut-calls drop"));
    assert_eq!(report.function("nap").calls + report.function("nap").incomplete, 10);
    machine.stdout(&format!(
        "FORMAT=html; {} >live.html; datool report datool.data.old --format html | cmp - live.html",
        beside_another("")
    ));
    machine.refuses("datool trace -o /dev/null --report a.html -- true", 2, "is a device");
}

/// The recording is long enough to be dealt out to shards.
fn all_cores_give_the_report_of_one(machine: &Machine) {
    let report = machine.report(
        "datool trace -q -u outer,inner -- flood 3 4 4000 >/dev/null
        for flags in '' '--format html' '--format json --slowest 50 --explain outer --histogram inner'; do
            taskset 1 datool report $flags >one; datool report $flags >all; cmp one all >&2
        done
        cat all",
    );
    assert_eq!((report.function("inner").calls, report.events.lost), (48_000, 0));
}
