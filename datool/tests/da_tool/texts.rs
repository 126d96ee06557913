//! The many shapes of saved text all say the same.

use std::io::Write as _;

use super::*;

const SWITCH_OUT: &str = "sched_switch: prev_comm=a b-1 prev_pid=7 prev_prio=120 prev_state=S ==> next_comm=swapper/1 next_pid=0 next_prio=120";
const SWITCH_IN: &str = "sched_switch: prev_comm=swapper/1 prev_pid=0 prev_prio=120 prev_state=R ==> next_comm=a b-1 next_pid=7 next_prio=120";

/// One failed call of 100 µs, with 30 µs of sleep in it.
fn kernel_text(tgid: &str, flags: &str, digits: &str) -> String {
    let lines = [
        ("a b-1-7", 100, "u0_f: (0x401000)"),
        ("a b-1-7", 120, SWITCH_OUT),
        ("<idle>-0", 150, SWITCH_IN),
        ("a b-1-7", 200, "u0_f__return: (0x401100 <- 0x401000) arg1=0xffffffea"),
    ];
    lines
        .map(|(task, us, event)| {
            format!("{task:>20}   {tgid} [001] {flags}  5.{us:06}{digits}: {event}\n")
        })
        .concat()
}

const TRACE_CMD: &str = "CPU 0 is empty
cpus=2
           a b-1-7     [001]     5.000100: u0_f:                 (401000)
           a b-1-7     [001]     5.000120: sched_switch:         a b-1:7 [120] S ==> swapper/1:0 [120]
          <idle>-0     [001]     5.000150: sched_switch:         swapper/1:0 [120] R ==> a b-1:7 [120]
           a b-1-7     [001]     5.000200: u0_f__return:         (401000 <- 401100) arg1=0xffffffea
";

#[test]
fn flags_columns_and_packings_make_no_difference() {
    let plain = kernel_text("", "d..2", "");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(plain.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    let texts = [
        kernel_text("", "d..2.", ""),
        kernel_text("", "", ""),
        kernel_text("(      5)", "d..2.", "123"),
        kernel_text("(-------)", "d..2", ""),
        format!("\u{feff}# tracer: nop\n{}", plain.replace('\n', "\r\n")),
        plain.trim_end().into(),
        TRACE_CMD.into(),
    ];
    for text in texts.iter().map(String::as_bytes).chain([&gzip[..]]) {
        for input in ["trace", "-"] {
            let run =
                datool(&format!("report {input} --format da-tool -o out"), &[("trace", text)]);
            assert_eq!(run.stderr, "", "{}", String::from_utf8_lossy(text));
            run.assert_paths(7, &[("f", [1, 100, 70]), ("f;sched_switch", [1, 30, 30])]);
        }
    }
}

#[test]
fn the_other_formats_work_on_text() {
    let text = kernel_text("(      5)", "d..2.", "123").replace("u0_f", "u0__ZN4shop3addEi");
    let report = as_json(&text, "");
    let (add, thread) = (function(&report, "shop::add"), &report["threads"][0]);
    assert_eq!(
        [&add["total_ns"], &add["off_cpu_ns"], &add["failed"]["calls"]],
        [100_000, 30_000, 1]
    );
    assert!(thread["pid"] == 5 && thread["tid"] == 7 && thread["comm"] == "a b-1", "{thread}");
    for format in ["text", "csv"] {
        assert!(
            datool(&format!("report trace --format {format}"), &[("trace", text.as_bytes())])
                .stdout
                .contains("shop::add")
        );
    }
}

#[test]
fn lines_that_are_not_understood_are_counted() {
    as_da_tool(kernel_text("", "d..2", "") + "what is this\n", "")
        .assert_warns("1 lines were not understood, the first being line 5");
}

#[test]
fn an_entry_probe_alone_gives_hits_and_no_time() {
    let hit = |second| format!("app-7 [000] .... {second}.000000: mine: (bio_alloc+0x0/0x30)\n");
    let call =
        "app-7 [000] .... 20.0: f: (0x10)\napp-7 [000] .... 21.0: f__return: (0x9 <- 0x10)\n";
    for others in ["", call] {
        let report = as_json([10, 11, 12, 13].map(hit).concat() + others, "");
        let mine = function(&report, "mine");
        assert_eq!([&mine["incomplete_reasons"]["no return probe"], &mine["total_ns"]], [4, 0]);
        assert_eq!(report["warnings"], Value::Array(Vec::new()));
    }
}

#[test]
fn wake_ups_split_a_wait_and_name_the_waker() {
    for events in [&["sched_waking"][..], &["sched_wakeup"], &["sched_waking", "sched_wakeup"]] {
        let mut lines: Vec<String> =
            kernel_text("", "d..2", "").lines().map(String::from).collect();
        let wake = |(event, us)| {
            format!(
                "boss-9 [000] d..2 5.000{us}: {event}: comm=a b-1 pid=7 prio=120 target_cpu=001"
            )
        };
        lines.splice(2..2, events.iter().zip(140..).map(wake));
        let sched = &as_json(lines.join("\n"), "")["threads"][0]["sched"];
        assert_eq!(
            [&sched["sleep_ns"], &sched["runqueue_ns"], &sched["unseen_wakeups"]],
            [20_000, 10_000, 0]
        );
        assert_eq!(sched["woken_by"][0]["comm"], "boss");
    }
}

/// The switch-in is missing, so the time from the switch-out to the return is unknown.
#[test]
fn unknown_time_is_marked_only_where_it_matters() {
    for (start_s, is_marked) in [("5.000100", true), ("0.000100", false)] {
        let text =
            kernel_text("", "d..2", "").replace("5.000100", start_s).replace(SWITCH_IN, "other: x");
        assert_eq!(function(&as_json(&text, ""), "f")["self_unknown_ns"], 80_000);
        let shown = datool("report trace", &[("trace", text.as_bytes())]).stdout;
        assert_eq!(shown.contains('~'), is_marked, "{shown}");
        assert_eq!(shown.contains("lacks context switches"), is_marked, "{shown}");
        assert!(!shown.contains("Go "), "{shown}");
    }
}

#[test]
fn without_switches_no_time_is_known_to_be_on_the_cpu() {
    let report = as_json(kernel_text("", "d..2", "").replace("sched_switch", "other"), "");
    let sched = &report["threads"][0]["sched"];
    assert_eq!([&sched["on_cpu_ns"], &sched["unknown_ns"]], [0, 100_000]);
    assert_eq!(function(&report, "f")["self_unknown_ns"], 100_000);
}
