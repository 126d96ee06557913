//! The target prints the same and ends the same, traced or not, and nothing stays behind.

use super::{THREADS, assert_threads_tree};
use crate::harness::*;

cases! {
    exceptions_and_cancellation_unwind: EVERYWHERE,
    panics_unwind: X86,
    goroutines_grow_and_move: EVERYWHERE,
    fibers_switch_stacks: EVERYWHERE,
    longjmp_skips_frames: EVERYWHERE,
    hazards_without_a_telling_import_mean_exits: HOST,
    odd_machine_code_is_probed_with_care_or_skipped: X86,
    a_seccomp_filter_means_exits: X86,
    plain_c_gets_trampolines_even_with_jemalloc: HOST,
    every_function_of_redis: HOST,
    every_function_of_libc: HOST,
    unchecked_processes_get_no_trampolines: GUESTS,

}

fn exceptions_and_cancellation_unwind(machine: &Machine) {
    let report =
        machine.trace("-u guard,relay,thrower,after_catch,wait_forever,libc:qsort_r", "throw");
    report.assert_tree(&[
        ("guard", 30, 0),
        ("guard>after_catch", 10, 0),
        ("guard>relay", 20, 10),
        ("guard>relay>thrower", 20, 10),
        ("qsort_r", 0, 1),
        ("wait_forever", 0, 1),
    ]);
    report.assert_incomplete("relay", 10, "unwound");
    report.assert_incomplete("qsort_r", 1, "unwound");
}

fn panics_unwind(machine: &Machine) {
    let report = machine.trace("-u 'panic::guard,panic::relay,panic::frag*'", "panic");
    report.assert_tree(&[
        ("panic::guard", 30, 0),
        ("panic::guard>panic::relay", 20, 10),
        ("panic::guard>panic::relay>panic::fragile", 20, 10),
    ]);
    report.assert_incomplete("panic::fragile", 10, "unwound");
}

fn goroutines_grow_and_move(machine: &Machine) {
    let path = |depth| format!("main.(*worker).job{}", ">main.grow".repeat(depth));
    let paths: Vec<String> = (0..=40).map(path).chain([path(40) + ">main.rest"]).collect();
    let functions = "-u 'main.(*worker).job,main.grow,main.rest'";
    let report = machine.trace(functions, "goroutines");
    report.assert_tree(&paths.iter().map(|path| (path.as_str(), 40, 0)).collect::<Vec<_>>());
    assert!(report.function("main.rest").latency_ns.unwrap().min >= 2_000_000);
    if machine.name == "host" {
        // The runtime's own system calls do not belong to the goroutine that it has parked.
        let report = machine.trace("-u main.rest --syscalls", "goroutines-pie");
        let paths = report.paths();
        let under: Vec<_> =
            paths.iter().filter(|(path, _)| path.starts_with("main.rest")).collect();
        assert_eq!((paths["main.rest"].calls, paths["main.rest>getpgid"].calls), (40, 40));
        assert!(under.iter().all(|(_, path)| path.incomplete == 0), "{under:?}");
        assert_eq!(machine.trace("-u '*'", "goroutines").function("main.grow").calls, 1600);
    }
}

fn fibers_switch_stacks(machine: &Machine) {
    let report = machine.trace("-u task,yield,resume", "fibers");
    report.assert_tree(&[("resume", 33, 0), ("task", 30, 0), ("task>yield", 30, 0)]);
    // A fiber waits for three turns. Pairing it with another fiber's return would give one.
    assert!(report.function("task").latency_ns.unwrap().min >= 3_000_000);
    assert!(report.paths()["task>yield"].own_off_cpu_ns >= 30 * 3_000_000);
}

fn longjmp_skips_frames(machine: &Machine) {
    let report = machine.trace("-u attempt,middle,leaper,recover", "jump");
    report.assert_tree(&[
        ("attempt", 30, 0),
        ("attempt>middle", 20, 10),
        ("attempt>middle>leaper", 20, 10),
        ("attempt>recover", 10, 0),
    ]);
    report.assert_incomplete("middle", 10, "unwound");
}

fn odd_machine_code_is_probed_with_care_or_skipped(machine: &Machine) {
    for returns in ["auto", "sites"] {
        let report = machine.trace(
            &format!("-u '*' -x main,complain,'*cpu*,*features' --returns {returns}"),
            "shapes",
        );
        let traced =
            ["vector_first", "data_inside", "marked", "loop_after_marker", "with_cold_exit"];
        report.assert_tree(&traced.map(|name| (name, 10, 0)));
        assert_eq!(report.function("with_cold_exit").failed.calls, 1);
        report.assert_warns("skipped overlapping: it jumps into the middle of an instruction");
        report.assert_warns("skipped _start: it is not entered by a call");
        report.assert_warns("with_cold_exit.cold: it is a cold piece");
    }
}

fn a_seccomp_filter_means_exits(machine: &Machine) {
    let output = machine.stdout(&format!(
        "start seccomp threads; datool list -p $PID nap; attach -p $PID {THREADS}; touch go
        wait $PID || [ $? = 7 ]; collect"
    ));
    let (listing, json) = output.split_at(output.find('{').unwrap());
    assert!(listing.contains("exits  nap  (the process has a seccomp filter)"), "{listing}");
    assert_threads_tree(&Report::parse(json));
}

fn plain_c_gets_trampolines_even_with_jemalloc(machine: &Machine) {
    let listing =
        machine.stdout("ldd $P/threads-jemalloc | grep -q libstdc++; datool list threads-jemalloc");
    assert!(
        listing.contains("trampoline  nap\n")
            && listing.contains("exits  descend  (it may be recursive)")
    );
    assert_threads_tree(&machine.trace(THREADS, "threads-jemalloc"));
}

fn every_function_of_redis(machine: &Machine) {
    let report = machine.report(
        "cat >commands <<'END'
set greeting hello
append greeting ', world'
get greeting
rpush list c a b
sort list alpha
zadd scores 2 two 1 one
zrange scores 0 -1 withscores
eval \"return {pcall(error, 'caught'), redis.call('incrby', 'n', 5)}\" 0
eval \"error('thrown')\" 0
bgsave
END
        serve() {
            rm -f dump.rdb redis.sock
            \"$@\" redis-server --port 0 --unixsocket redis.sock --save '' >server.log & SERVER=$!
            await test -S redis.sock
            redis-cli -s redis.sock <commands; await test -e dump.rdb
            redis-cli -s redis.sock shutdown nosave; wait $SERVER
        }
        serve >plain
        serve datool trace -u '*' --format json --report report -- >traced
        cmp plain traced >&2; grep -q 'hello, world' traced; cat report",
    );
    assert!(report.functions.len() > 2000);
    assert_eq!(["appendCommand", "evalCommand"].map(|name| report.function(name).calls), [1, 2]);
}

fn every_function_of_libc(machine: &Machine) {
    let python = "python3 -c 'import json, threading; t = threading.Thread(target=print, args=[json.dumps([1.5])]); t.start()'";
    for command in [python, "git hash-object $P/threads", "sort -r /etc/passwd"] {
        let report = machine.trace("-u 'libc:*'", command);
        assert!(report.functions.len() > 1500 && report.function("malloc").calls > 0);
        report.assert_warns("it returns twice");
    }
}

/// A trampoline on `qsort_r` would kill the second program, which nobody has named.
fn unchecked_processes_get_no_trampolines(machine: &Machine) {
    let report = machine.report(
        "throw >plain || [ $? = 3 ]
        attach -a -u libc:qsort_r
        throw >traced || [ $? = 3 ]; cmp plain traced >&2
        kill -INT $TRACER; collect",
    );
    assert_eq!(report.function("qsort_r").incomplete, 1);
    let report = machine.trace("-f -u libc:qsort_r", "sh -c 'throw; true'");
    assert_eq!(report.function("qsort_r").incomplete, 1);
}

fn hazards_without_a_telling_import_mean_exits(machine: &Machine) {
    let report = machine.trace("-u resume,yield", "coroutine");
    assert_eq!(report.function("resume").calls + report.function("resume").incomplete, 3);
    // Its library's name only starts like that of the C runtime's `librt`.
    machine.trace("-u callback", "called_back").assert_tree(&[("callback", 0, 1)]);
    let report = machine.trace("-u ask", "curious");
    report.assert_warns("1 calls of ask end by jumping");
}
