//! da-tool's faults, by their numbers in `docs/da-tool.md`, each with the right answer. Those that
//! need a live trace are among the end-to-end tests.

use super::*;

fn line(tid: u32, cpu: u32, us: u64, event: &str) -> String {
    format!("app-{tid} [{cpu:03}] .... {}.{:06}: {event}\n", 10 + us / 1_000_000, us % 1_000_000)
}

fn enter(name: &str, us: u64) -> String {
    line(7, 0, us, &format!("u0_{name}: (0x1000)"))
}

fn leave(name: &str, us: u64) -> String {
    line(7, 0, us, &format!("u0_{name}__return: (0x2000 <- 0x1000) arg1=0x0"))
}

fn call(name: &str, from_us: u64, to_us: u64) -> String {
    enter(name, from_us) + &leave(name, to_us)
}

fn switch(from: u32, to: u32, cpu: u32, us: u64, priority: i32) -> String {
    let previous = format!("prev_comm=app prev_pid={from} prev_prio={priority} prev_state=S");
    line(
        from,
        cpu,
        us,
        &format!("sched_switch: {previous} ==> next_comm=app next_pid={to} next_prio={priority}"),
    )
}

#[test]
fn fault_01_text_without_an_event_is_an_error() {
    for text in ["# tracer: nop\n", "hello\n"] {
        datool("report trace --format da-tool", &[("trace", text.as_bytes())])
            .assert_fails(1, "no line of it is a tracefs event");
    }
    let files = [("trace", call("f", 0, 1).into_bytes()), ("conf", b"k,other".into())];
    datool("report trace -c conf", &files.each_ref().map(|(name, bytes)| (*name, &bytes[..])))
        .assert_fails(1, "none of its events");
}

#[test]
fn fault_02_recursion_has_a_node_for_each_depth() {
    let run = as_da_tool(golden_bytes("recursion/trace"), "");
    assert!(run.stdout.contains("global:(59250, 100.000%)"));
    run.assert_paths(
        176,
        &[
            ("sched_switch", [10, 11023, 11023]),
            ("flat", [10, 3672, 2306]),
            ("flat;visit", [10, 1366, 1366]),
            ("descend", [10, 31356, 930]),
            ("descend;visit", [10, 1100, 1100]),
            ("descend;descend", [10, 29326, 835]),
            ("descend;descend;visit", [10, 1085, 1085]),
            ("descend;descend;descend", [10, 27406, 7791]),
            ("descend;descend;descend;visit", [10, 1152, 1152]),
            ("descend;descend;descend;sched_switch", [10, 18463, 18463]),
            ("is_even", [10, 5356, 2075]),
            ("is_even;is_odd", [10, 3281, 1101]),
            ("is_even;is_odd;is_even", [10, 2180, 1334]),
            ("is_even;is_odd;is_even;is_odd", [10, 846, 846]),
        ],
    );
}

#[test]
fn fault_03_a_lost_half_costs_only_its_call() {
    for (damaged, reason) in
        [(enter("f", 2000), "1 return missed"), (leave("f", 2010), "1 entry not seen")]
    {
        let run = as_da_tool(
            [
                call("f", 0, 10),
                call("f", 1000, 1010),
                damaged,
                call("f", 3000, 3010),
                call("f", 4000, 4010),
            ]
            .concat(),
            "",
        );
        run.assert_paths(7, &[("f", [4, 40, 40])]);
        run.assert_warns(&format!("calls of u0_f that are not counted: {reason}"));
    }
}

#[test]
fn fault_04_missing_switches_cost_no_call() {
    let run = as_da_tool(golden_bytes("sched-missing/trace"), "--cut-calls keep");
    let delays = ["u0_tick", "u0_nap", "u0_report", "u0_sample", "sched_switch"]
        .map(|name| run.delay(218, name));
    assert_eq!(delays, [(40, 95979), (40, 88475), (40, 9660), (80, 8684), (27, 33499)]);
    run.assert_warns("the local delay of u0_nap");
}

#[test]
fn fault_05_nothing_pairs_across_a_lost_mark() {
    for mark in ["CPU:0 [LOST 1798 EVENTS]\n", "CPU:0 [1798 EVENTS DROPPED]\n"] {
        let text = [
            call("f", 0, 10),
            enter("f", 1000),
            mark.into(),
            leave("f", 900_010),
            call("f", 901_000, 901_010),
        ];
        let run = as_da_tool(text.concat(), "");
        run.assert_paths(7, &[("f", [2, 20, 20])]);
        run.assert_warns("1798 events were lost");
    }
}

#[test]
fn fault_06_an_overwritten_ring_keeps_its_whole_calls() {
    let run = as_da_tool(golden_bytes("cut-overwritten/trace"), "--cut-calls keep");
    assert_eq!((run.delay(204, "u0_step"), run.paths(204)["step"][0]), ((62, 150_596), 62));
    assert!(
        run.paths(204).keys().all(|path| path.starts_with("step") || path == "sched_switch"),
        "{:?}",
        run.paths(204)
    );
    run.assert_warns("overwritten 864 events");
}

#[test]
fn fault_07_an_open_call_keeps_its_children() {
    let run = as_da_tool(
        [enter("main", 0), call("f", 10, 20), call("f", 30, 50)].concat(),
        "--cut-calls keep",
    );
    run.assert_paths(7, &[("main", [0, 50, 20]), ("main;f", [2, 30, 30])]);
    run.assert_warns("u0_main that are not counted: 1 still running");
}

#[test]
fn fault_08_unmatched_events_do_not_deepen_paths() {
    let round = |index: u64| {
        let at = index * 100;
        let mut lines = vec![enter("f", at), call("g", at + 1, at + 4), leave("f", at + 10)];
        match index % 550 {
            100 => drop(lines.pop()),
            375 => drop(lines.remove(0)),
            _ => {}
        }
        lines.concat()
    };
    let run = as_da_tool((0..5500).map(round).collect::<String>(), "");
    assert_eq!(Vec::from_iter(run.paths(7).into_keys()), ["f", "f;g", "g"]);
    assert_eq!((run.delay(7, "u0_f"), run.delay(7, "u0_g")), ((5480, 54_800), (5500, 16_500)));
}

#[test]
fn faults_09_and_10_any_time_counts() {
    let run =
        as_da_tool(call("f", 0, 2_200_000_000) + &call("g", 2_300_000_000, 2_300_000_005), "");
    run.assert_paths(7, &[("f", [1, 2_200_000_000, 2_200_000_000]), ("g", [1, 5, 5])]);
}

#[test]
fn fault_11_the_user_can_state_a_return_type() {
    let returning = |us, value| call("f", us, us + 1).replace("arg1=0x0", &format!("arg1={value}"));
    let text =
        [returning(0, "0x7f1280001000"), returning(5, "0x7f1280001000"), returning(10, "0x0")]
            .concat();
    assert!(as_da_tool(&text, "").stdout.contains("times:3, (int)ret>=0 times:1"));
    assert_eq!(function(&as_json(&text, ""), "f")["failed"]["calls"], 2);
    assert_eq!(function(&as_json(&text, "--return-type f=pointer"), "f")["failed"]["calls"], 1);
}

#[test]
fn faults_12_and_13_any_cpu_and_any_priority() {
    let run = as_da_tool(
        [switch(0, 7, 300, 0, -1), switch(7, 8, 300, 40, -1), switch(8, 7, 300, 100, -1)].concat(),
        "",
    );
    assert!(run.file("process_sched_info").contains(" core  300, run time 40\n"));
    let mut rows: Vec<String> =
        run.file("summary_sched.csv").lines().skip(1).map(String::from).collect();
    rows.sort();
    assert_eq!(rows, ["7,100,60,60.000%,1,0,", "8,60,0,0.000%,1,0,"]);
}

#[test]
fn fault_14_each_cpu_has_its_own_idle_task() {
    let (entry, exit) =
        ("udp_rcv: (udp_rcv+0x0/0x20)", "udp_rcv__return: (ip_rcv+0x1/0x2 <- udp_rcv) arg1=0x0");
    let text =
        [line(0, 0, 0, entry), line(0, 1, 5, entry), line(0, 0, 10, exit), line(0, 1, 35, exit)]
            .concat();
    let report = as_json(&text, "");
    let latency = &function(&report, "udp_rcv")["latency_ns"];
    assert_eq!([&latency["min"], &latency["max"]], [10_000, 30_000]);
    assert_eq!(
        [&report["threads"][0]["comm"], &report["threads"][1]["comm"]],
        ["idle/1", "idle/0"]
    );
    assert!(!as_da_tool(&text, "").file("summary_delay.csv").contains("udp_rcv"));
}

#[test]
fn fault_15_events_that_the_config_does_not_name_are_ignored() {
    let text = [
        enter("f", 0),
        enter("other", 1),
        switch(7, 0, 0, 2, 120),
        switch(0, 7, 0, 5, 120),
        leave("f", 10),
    ]
    .concat();
    let run = datool(
        "report trace -c conf --format da-tool -o out",
        &[("trace", text.as_bytes()), ("conf", b"u,u0_f\n")],
    );
    run.assert_paths(7, &[("f", [1, 10, 10])]);
}

#[test]
fn fault_16_no_valid_time_gives_no_nan() {
    let run = as_da_tool([switch(0, 7, 0, 0, 120), call("f", 5, 5)].concat(), "");
    assert!(
        run.stdout.contains("pid: 7  data invalid!!!")
            && run.file("summary_sched.csv").contains("7,0,0,0.000%,")
    );
    assert!(!(run.file("summary_delay.csv") + &run.stdout).to_lowercase().contains("nan"));
}

#[test]
fn fault_17_bad_input_is_an_error() {
    let text = call("f", 0, 1);
    let long = format!("{text}{}\n", "x".repeat(100_000));
    datool("report trace", &[("trace", long.as_bytes())])
        .assert_fails(1, "line 3 is longer than 64 KiB");
    datool("report trace -c conf", &[("trace", text.as_bytes()), ("conf", b"p,abc")])
        .assert_fails(2, "conf:1: cannot understand `p,abc`");
    datool("report trace -b x", &[("trace", text.as_bytes())])
        .assert_fails(2, "unexpected argument '-b'");
}

#[test]
fn fault_18_a_dotted_name_is_read() {
    as_da_tool(call("calc.part.0", 0, 10), "").assert_paths(7, &[("calc.part.0", [1, 10, 10])]);
}

#[test]
fn fault_20_a_missing_config_is_an_error() {
    datool("report trace -c conf", &[("trace", call("f", 0, 1).as_bytes())])
        .assert_fails(2, "cannot read conf");
}
