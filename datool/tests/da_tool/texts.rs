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
           a b-1-7     [001]     5.000200: u0_f__return:         (401100 <- 401000) arg1=0xffffffea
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
