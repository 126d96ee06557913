//! Counts and times are exact, or say that they are not.

use super::{THREADS, assert_threads_tree};
use crate::harness::*;

cases! {
    threads_and_recursion_are_counted_exactly: EVERYWHERE,
    classic_probes_and_exits_give_the_same_tree: HOST,
    redis_requests_are_counted_exactly: HOST,
    a_full_ring_loses_events_but_invents_no_call: EVERYWHERE,
    parallel_threads_account_for_every_lost_call: HOST => timed,
    probes_that_preempt_each_other_keep_their_order: X86,
    recursion_is_exact_at_any_depth: EVERYWHERE,
    tail_calls_count_once: EVERYWHERE,
    split_functions_and_setcontext_keep_their_counts: HOST,
    results_are_classified_by_type: &["host", "arm64"],
    switches_agree_with_the_kernels_count: EVERYWHERE,
    system_calls_nest_under_functions: EVERYWHERE,
    a_call_cut_by_the_trace_follows_the_rule: HOST,
}

fn threads_and_recursion_are_counted_exactly(machine: &Machine) {
    for report in [machine.trace(THREADS, "threads"), machine.attach(THREADS, "threads")] {
        assert_threads_tree(&report);
        assert_eq!((report.events.lost, report.threads.len()), (0, 5));
        assert_eq!(
            report.threads.iter().filter(|thread| thread.comm.starts_with("worker-")).count(),
            4
        );
        let check = report.function("check");
        assert_eq!(
            (check.ok.calls, check.failed.calls, &*check.return_rule),
            (28, 12, "assumed int")
        );
        // Each nap sleeps for 2 ms, of which a little passes before it leaves the CPU.
        let nap = report.paths()["round_trip>descend>descend>descend>nap"];
        assert!(nap.own_off_cpu_ns >= 40 * 1_000_000, "{nap:?}");
        assert!(report.function("nap").latency_ns.unwrap().min >= 2_000_000);
        let outermost = report.paths()["round_trip>descend"];
        assert_eq!(report.function("descend").off_cpu_ns, outermost.off_cpu_ns);
        assert!(report.function("descend").total_ns < report.function("round_trip").total_ns);
    }
}

fn classic_probes_and_exits_give_the_same_tree(machine: &Machine) {
    for flags in ["--user-probes classic", "--returns sites", "--returns trampoline"] {
        assert_threads_tree(&machine.attach(&format!("{THREADS} {flags}"), "threads"));
    }
}

fn redis_requests_are_counted_exactly(machine: &Machine) {
    let report = machine.report(
        "redis-server --port 0 --unixsocket redis.sock --save '' >server.log & PID=$!
        await test -S redis.sock
        attach -p $PID -u setCommand,getCommand
        redis-benchmark -s redis.sock -t set -n 5000 -q >/dev/null
        redis-benchmark -s redis.sock -t get -n 3000 -q >/dev/null
        kill -INT $TRACER; collect
        [ $(redis-cli -s redis.sock ping) = PONG ]; kill $PID",
    );
    report.assert_tree(&[("setCommand", 5000, 0), ("getCommand", 3000, 0)]);
}

/// The collector is stopped three times while two threads overflow a ring of one page.
fn a_full_ring_loses_events_but_invents_no_call(machine: &Machine) {
    let output = machine.stdout(
        "start flood 2 30 200
        attach -p $PID -u outer,inner --buffer-size 4K --rings 1
        touch go
        for stall in 1 2 3; do kill -STOP $TRACER; sleep 0.2; kill -CONT $TRACER; sleep 0.1; done
        collect",
    );
    let report = Report::parse(&output);
    assert!(report.events.lost > 0);
    report.assert_warns("events were lost");
    // Each thread's switches are lost or received too, but their number is not fixed.
    let sent_by_calls = 2 * 30 * 200 * 4;
    assert!(report.events.received + report.events.lost >= sent_by_calls);
    for name in ["outer", "inner"] {
        let function = report.function(name);
        assert!(function.calls > 0 && function.calls < 2 * 30 * 200);
        assert!(
            function.incomplete_reasons.keys().all(|reason| reason == "events lost"),
            "{function:?}"
        );
    }
    let paths = report.paths();
    assert!(
        paths.keys().all(|path| ["outer", "inner", "outer>inner"].contains(&&**path)),
        "{paths:?}"
    );
    assert_eq!(paths.get("outer>inner").map(|path| path.calls >= paths["outer"].calls), Some(true));
    assert!(report.threads.iter().filter(|thread| thread.sched.unknown_ns > 0).count() >= 2);

    // Here every record is accounted for: the calls, and the switches that the kernel counted
    // while the gate was open, with the program asleep at both ends. A switch is two records, and
    // a voluntary one has a wake-up too. A kernel may hide some tasks from eBPF, so the program
    // only ever takes over from the shell that wakes it: on the same CPU, at a higher priority.
    let output = machine.stdout(
        "mkfifo in out
        taskset 1 balance <in >out & PID=$!
        exec 3>in 4<out
        switches() { awk '/^vol.*switches/ { sum += 3 * $2 } /^nonvol/ { sum += 2 * $2 } END { print sum }' /proc/$PID/status; }
        is_asleep() { grep -qE '^(0|63) 0x0 ' /proc/$PID/syscall; }
        read -r line <&4; await is_asleep; before=$(switches)
        attach -p $PID -u step --buffer-size 4K --rings 1
        taskset -p 1 $$ >/dev/null
        for stall in 1 2 3; do
            kill -STOP $TRACER; echo >&3; read -r line <&4; kill -CONT $TRACER; sleep 0.3
        done
        await is_asleep; after=$(switches)
        kill -INT $TRACER; echo $((after - before)); collect",
    );
    let (switches, json) = output.split_once('\n').unwrap();
    let report = Report::parse(json);
    let switches: u64 = switches.parse().unwrap();
    let unaccounted = 3 * 1001 * 2 + switches - report.events.received - report.events.lost;
    assert!(report.events.lost > 5000);
    assert_eq!(unaccounted, 0);
    // Pairing an entry with the return after a gap would span the 0.3 s between two bursts.
    assert!(report.function("step").latency_ns.unwrap().max < 300_000_000);
}

/// Only the host's cores really run at once. Both threads race for one small ring.
fn parallel_threads_account_for_every_lost_call(machine: &Machine) {
    for rings in [1, 2] {
        let flags = format!("-u outer,inner --buffer-size 4K --rings {rings}");
        let report = machine.attach(&flags, "flood 2 3 20000");
        let halves_seen: u64 =
            report.functions.iter().map(|function| 2 * function.calls + function.incomplete).sum();
        assert!(
            report.events.lost_calls > Some(0)
                && report.events.lost_calls <= Some(report.events.lost)
        );
        assert_eq!(
            report.events.lost_calls.map(|lost| lost + halves_seen),
            Some(2 * 3 * 20_000 * 4)
        );
    }
}

fn probes_that_preempt_each_other_keep_their_order(machine: &Machine) {
    let calls = if machine.name == "host" { 20_000 } else { 300 };
    let report =
        machine.trace("-u outer,inner --rings 64 --buffer-size 4M", &format!("flood 16 1 {calls}"));
    assert_eq!(report.events.lost, 0);
    report.assert_tree(&[("outer", 16 * calls, 0), ("outer>inner", 16 * calls, 0)]);
    // A record out of order would put a switch-in where the thread is running already. Switch-ins
    // themselves go unseen after tasks that the kernel hides from eBPF, and nothing else may.
    for sched in report.threads.iter().map(|thread| &thread.sched) {
        assert_eq!(sched.unseen_switch_outs, 0, "{sched:?}");
        assert!(sched.unknown_ns == 0 || sched.unseen_switch_ins > 0, "{sched:?}");
    }
}

fn recursion_is_exact_at_any_depth(machine: &Machine) {
    let report = machine.trace("-u all,direct,even,odd,hidden,caller_of", "deep");
    let counts = |name| (report.function(name).calls, report.function(name).incomplete);
    assert_eq!(
        ["all", "direct", "even", "odd"].map(counts),
        [(1, 0), (500, 0), (100, 0), (100, 0)]
    );
    assert_eq!(report.paths()[&format!("all{}", ">direct".repeat(500))].calls, 1);
    if machine.uses_jumps {
        return assert_eq!(counts("hidden"), (100, 0));
    }
    // `all` holds one of the 64 trampolines that the kernel allows.
    assert_eq!(counts("hidden"), (63, 37));
    report.assert_incomplete("hidden", 37, "too deep");
}

fn tail_calls_count_once(machine: &Machine) {
    let functions = "-u two_jumps,through_pointer,into_library,by_switch,count_down,if_odd";
    let mut runs = vec![("auto", "tail_calls"), ("sites", "tail_calls")];
    runs.extend((machine.name == "host").then_some(("sites", "tail-no-pie")));
    for (returns, program) in runs {
        let report = machine.trace(&format!("{functions} --returns {returns}"), program);
        let tree: Vec<_> = functions[3..].split(',').map(|name| (name, 10, 0)).collect();
        report.assert_tree(&tree);
        // Both methods time a direct tail call to the end of the callee, and get its result.
        let two_jumps = report.function("two_jumps");
        assert!(two_jumps.latency_ns.unwrap().min >= 2_000_000 && two_jumps.failed.calls == 10);
        assert_eq!(
            (report.function("if_odd").failed.calls, report.function("if_odd").ok.calls),
            (5, 5)
        );
        assert_eq!(report.function("by_switch").ok.calls, 10);
        for name in ["through_pointer", "into_library"] {
            let function = report.function(name);
            let expected = if returns == "sites" || machine.uses_jumps { (10, 0) } else { (0, 10) };
            assert_eq!((function.tail_jumps, function.ok.calls + function.failed.calls), expected);
        }
    }
    for returns in ["auto", "sites"] {
        let report = machine
            .trace(&format!("-u two_jumps,one_jump,sleeper --returns {returns}"), "tail_calls");
        let chain = [
            ("two_jumps", 10, 0),
            ("two_jumps>one_jump", 10, 0),
            ("two_jumps>one_jump>sleeper", 10, 0),
        ];
        report.assert_tree(&[&chain[..], &[("sleeper", 15, 0)]].concat());
    }
}

fn results_are_classified_by_type(machine: &Machine) {
    let report = machine.report(
        "printf '%s\\n' \"user = 'as_*'\" '[return-type]' \"as_long = 'long'\" \"as_pointer = 'pointer'\" \
            \"as_bool = 'bool'\" \"as_void = 'void'\" >types.toml
        datool trace -c types.toml -q -- results; datool report --format json",
    );
    for (name, rule) in [
        ("as_int", "assumed int"),
        ("as_long", "long"),
        ("as_pointer", "pointer"),
        ("as_bool", "bool"),
    ] {
        let function = report.function(name);
        assert_eq!(
            (function.ok.calls, function.failed.calls, &*function.return_rule),
            (7, 3, rule)
        );
    }
    let void = report.function("as_void");
    assert_eq!((void.calls, void.ok.calls, void.failed.calls), (10, 0, 0));
}

fn switches_agree_with_the_kernels_count(machine: &Machine) {
    let output = machine.stdout("datool trace --format json -u main -- switches");
    let (counts, json) = output.split_at(output.find('{').unwrap());
    let report = Report::parse(json);
    assert_eq!(counts.lines().count(), 2);
    for line in counts.lines() {
        let (tid, counted) = line.split_once(' ').unwrap();
        let thread = report.threads.iter().find(|thread| thread.tid.to_string() == tid).unwrap();
        // It still had to print and exit after it asked, beside its rival.
        let extra = thread.sched.switches - counted.parse::<u64>().unwrap();
        assert!((1..=15).contains(&extra), "{thread:?} against {counted}");
        assert_eq!(thread.sched.migrations, 0);
    }
}

fn system_calls_nest_under_functions(machine: &Machine) {
    let report = machine.trace("-u nap --syscalls -x 'rt_sig*'", "threads");
    let sleep = report.paths()["nap>clock_nanosleep"];
    assert!(sleep.calls == 40 && sleep.own_off_cpu_ns >= 40 * 1_000_000);
    assert_eq!(report.function("clock_nanosleep").kind, "syscall");
    let is_unwanted = |name: &str| {
        name.starts_with("rt_sig") || name.starts_with("syscall_") || name.contains("probe")
    };
    assert!(!report.functions.iter().any(|function| is_unwanted(&function.name)));
    report.assert_incomplete("exit", 4, "thread exited");
}

fn a_call_cut_by_the_trace_follows_the_rule(machine: &Machine) {
    let output = machine.stdout(
        "datool trace -q -t 0.3 -u main,beat -- endless >/dev/null 2>log &
        await grep -q 'waiting for the command' log; touch stop; wait $!
        datool report --format json; echo ---; datool report --format json --cut-calls drop",
    );
    let (keep, drop) = output
        .split_once("---")
        .map(|(keep, drop)| (Report::parse(keep), Report::parse(drop)))
        .unwrap();
    keep.assert_incomplete("main", 1, "still running");
    let beats = keep.paths()["main>beat"].calls;
    assert!(beats > 0 && keep.function("main").latency_ns.is_none());
    assert_eq!(
        (drop.function("beat").calls, drop.function("beat").incomplete_reasons["cut off"]),
        (0, beats)
    );
}

fn split_functions_and_setcontext_keep_their_counts(machine: &Machine) {
    machine.stdout("nm $P/pieces | grep -q walk.part; nm $P/pieces | grep -q dispatch.cold");
    for returns in ["auto", "sites"] {
        let report =
            machine.trace(&format!("-u 'w?lk,dispatch,outer,inner' --returns {returns}"), "pieces");
        // The calls for the 64 empty subtrees end in the start that was inlined.
        assert_eq!(report.function("walk").calls, 63);
        report.assert_warns("the compiler split walk");
        let dispatch = report.function("dispatch");
        assert!(dispatch.ok.calls == 3 && dispatch.latency_ns.unwrap().min >= 2_000_000);
        assert_eq!((report.function("outer").calls, report.function("outer").incomplete), (1, 0));
        report.assert_incomplete("inner", 1, "unwound");
    }
}
