//! The formats for other tools, read by those tools.

use serde_json::{Value, json};

use super::THREADS;
use crate::harness::*;

cases! {
    a_tail_call_keeps_its_frames_in_a_flame_graph: HOST,
    json_that_is_too_deep_for_jq_comes_with_its_remedy: HOST,
    perfetto_slices_are_the_call_tree: HOST,
    flame_graphs_hold_all_the_time: HOST,
    pprof_reads_the_profile: HOST,
    names_stay_text_in_every_format: HOST,
    a_closed_pipe_ends_every_format_quietly: HOST,
    perfetto_leaves_out_what_its_viewer_cannot_show: HOST,
    flame_graphs_keep_their_widths_under_filters: HOST,
    every_format_says_what_its_figures_mean: HOST,
}

const FORMATS: &str = "text json csv html flamegraph folded perfetto pprof da-tool";

/// Prints a file's document once its scripts have run. The tests run as root, hence no sandbox.
const BROWSE: &str = "browse() {
    HOME=$PWD chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run \
        --disable-background-networking --disable-component-update --disable-sync \
        --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=profile --dump-dom file://$PWD/$1 2>/dev/null
}";

fn record() -> String {
    format!("datool trace -q {THREADS} --syscalls -- threads >/dev/null || [ $? = 7 ]")
}

/// The recording's report, and what the script then prints.
fn with_report(machine: &Machine, record: &str, script: &str) -> (Report, String) {
    let output =
        machine.stdout(&format!("{record}\ndatool report --format json; echo ===\n{script}"));
    let (json, rest) = output.split_once("===\n").unwrap();
    (Report::parse(json), rest.into())
}

fn perfetto_slices_are_the_call_tree(machine: &Machine) {
    let quiet = |flags: &str| format!("datool trace -q {flags} >/dev/null 2>&1 || true");
    for (record, is_whole) in [
        (record(), true),
        (quiet("-u doze,compete,stall,listen_once --irqs -- waits"), true),
        (quiet("-u '*' -- fibers"), true),
        (quiet("-u 'main.*' --syscalls -- goroutines"), true),
        ("start endless; datool trace -q -p $PID -u '*' --syscalls -t 0.3 2>/dev/null; touch stop".into(), false),
        (quiet("-u outer,inner --buffer-size 4K -- flood 4 2 5000"), false),
    ] {
        let (report, found) = with_report(machine, &record, "datool report -o trace.pftrace; python3 $TOOLS/read_perfetto.py trace.pftrace");
        let found: Value = serde_json::from_str(&found).unwrap();
        let paths = report.paths();
        assert!(!paths.is_empty(), "{record}");
        let mut expected = std::collections::BTreeMap::<String, (u64, u64)>::new();
        for (name, path) in paths {
            let name = name.replace("hardirq:hardirq:", "hardirq:").replace("softirq:softirq:", "softirq:");
            let (slices, total_ns) = expected.entry(name).or_default();
            (*slices, *total_ns) = (*slices + path.calls + path.incomplete, *total_ns + path.total_ns);
        }
        for (name, (slices, total_ns)) in expected {
            assert_eq!(found["slices"][&name], slices, "{name} of {record}");
            assert!(!is_whole || found["durations_ns"][&name] == total_ns, "{name} of {record}");
        }
        let on_cpu_ns: u64 = report.threads.iter().map(|thread| thread.sched.on_cpu_ns).sum();
        assert_eq!(found["durations_ns"]["running"], on_cpu_ns, "{record}");
        assert!(!record.contains("waits") || found["arrows"].as_u64() >= Some(2), "{found}");
    }
}

fn flame_graphs_hold_all_the_time(machine: &Machine) {
    let record = "datool trace -q -u both,in_kernel --syscalls --sample 500 -- loops";
    let (report, output) = with_report(
        machine,
        record,
        &format!(
            "{BROWSE}\ndatool report -o a.folded; datool report -o a.svg; cat a.folded; echo ===; browse a.svg"
        ),
    );
    let (folded, svg) = output.split_once("===").unwrap();
    let under = |prefix: &str| -> u64 {
        let lines = folded.lines().filter(|line| line.starts_with(prefix));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
    };
    assert_eq!(under("loops;both"), report.function("both").total_ns);
    assert_eq!(under("loops;in_kernel;read_[k]"), report.paths()["in_kernel>read"].total_ns);
    assert_eq!(under("loops;futex_[k];[asleep] "), report.function("futex").waits.sleep_ns);
    assert!(under("loops;both;heavy") > 2 * under("loops;both;light"), "{folded}");
    // A sample can add libc's `read` beside the system call.
    for (name, blue) in [("both", ",70"), ("read", ",120"), ("[asleep]", ",245")] {
        let mut frames =
            svg.split("<title>").filter(|frame| frame.starts_with(&format!("{name} (")));
        assert!(frames.any(|frame| frame.contains(&format!("{blue})\""))), "{name}: {svg}");
    }
}

fn pprof_reads_the_profile(machine: &Machine) {
    let (report, output) = with_report(
        machine,
        &record(),
        "datool report -o a.pb.gz; export HOME=$PWD
        go tool pprof -top -unit ns -nodefraction 0 a.pb.gz; echo ===; go tool pprof -top -sample_index calls a.pb.gz",
    );
    let (wall, calls) = output.split_once("===").unwrap();
    let column = |table: &str, name: &str, index| {
        let row = table
            .lines()
            .find(|line| line.ends_with(&format!("  {name}")))
            .unwrap_or_else(|| panic!("{name}: {table}"));
        row.split_whitespace().nth(index).unwrap().to_owned()
    };
    assert_eq!(
        column(wall, "round_trip", 3),
        format!("{}ns", report.function("round_trip").total_ns)
    );
    assert_eq!(column(calls, "descend", 0), "120");
}

fn names_stay_text_in_every_format(machine: &Machine) {
    let record = r#"name=$(printf '%s\033]0;x\007\n\377; 5' '=</script><img src=x id="injected">]]>&')
        objcopy --redefine-sym "nap=$name" $P/threads "$(printf '<img>\033;')"
        datool trace -q -u 'round_trip,descend,check,=*' --sample 5000 -- "./$(printf '<img>\033;')" >/dev/null 2>&1 || [ $? = 7 ]"#;
    let seen =
        super::page::read(machine, &format!("{record}; datool report -o report.html"), "names");
    let name = "=</script><img src=x id=\"injected\">]]>&\\u{1b}]0;x\\u{7}\\n\u{fffd}; 5";
    assert_eq!(seen, json!({"injected": 0, "first_name": name}));

    let (_, output) = with_report(
        machine,
        record,
        r#"export CLICOLOR_FORCE=1 HOME=$PWD; exec 2>errors
        datool report -o a.folded; cat a.folded; echo ===
        datool report -o a.svg; datool diff datool.data datool.data -o b.svg
        python3 -c 'import sys, xml.etree.ElementTree as xml; [xml.parse(name) for name in sys.argv[1:]]' a.svg b.svg
        datool report -o a.pftrace; python3 $TOOLS/read_perfetto.py a.pftrace
        datool report -o a.pprof; go tool pprof -traces a.pprof
        for format in text json; do
            datool report --format $format --slowest 3 --explain descend
            datool diff --format $format datool.data datool.data; datool compare --format $format datool.data datool.data
        done
        cat a.svg b.svg errors"#,
    );
    assert!(
        !output.contains("\x1b]") && !output.contains("\x1b;") && !output.contains('\x07'),
        "{output:?}"
    );
    let folded = output.split_once("===").unwrap().0;
    assert!(folded.contains("descend;_=</script><img src=x id=\"injected\">]]>&\\u{1b}]0:x\\u{7}\\n\u{fffd}:_5;[asleep] "), "{folded}");
}

fn a_closed_pipe_ends_every_format_quietly(machine: &Machine) {
    let statuses = machine.stdout(&format!(
        r#"{}
        closed() {{ {{ await test -e closed; "$@" 2>>errors && echo 0 >>statuses || echo "$? from $*" >>statuses; }} | {{ exec <&-; touch closed; }}; rm closed; }}
        for format in {FORMATS}; do closed datool report --cut-calls keep --format $format; done
        for format in text json flamegraph; do closed datool diff --format $format datool.data datool.data; done
        closed datool compare datool.data; closed datool header; closed datool completions bash
        grep -v '^warning' errors || true; cat statuses"#,
        record()
    ));
    assert_eq!(statuses, "0\n".repeat(15));
}

fn perfetto_leaves_out_what_its_viewer_cannot_show(machine: &Machine) {
    let found = machine.json(
        "datool trace -q -u direct -- deep >/dev/null; datool report -o a.pftrace 2>log
        grep -q 'more than 250 deep' log; python3 $TOOLS/read_perfetto.py a.pftrace",
    );
    let paths = found["slices"].as_object().unwrap().keys();
    assert_eq!(paths.map(|path| path.matches("direct").count()).max(), Some(250));
}

fn flame_graphs_keep_their_widths_under_filters(machine: &Machine) {
    let output = machine.stdout(
        "datool trace -q -u work --sample 1000 -- loops; datool report --format folded; echo ===
        datool report --format folded --module kernel; echo ===; datool report --format folded --depth 1",
    );
    let [whole, kernel, shallow] = output.split("===\n").collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    let in_kernel_ns = |folded: &str| -> u64 {
        let lines = folded.lines().filter(|line| line.contains(";work;"));
        lines.filter_map(|line| line.rsplit_once("_[k] ")?.1.parse::<u64>().ok()).sum()
    };
    // Each stack's share is rounded to a nanosecond.
    assert!(
        in_kernel_ns(whole) > 0 && in_kernel_ns(whole).abs_diff(in_kernel_ns(kernel)) < 10_000,
        "{output}"
    );
    assert!(
        shallow.lines().all(|line| line.replace(";[", "").matches(';').count() <= 1),
        "{shallow}"
    );
}

fn every_format_says_what_its_figures_mean(machine: &Machine) {
    let output = machine.stdout(
        "datool trace -q -u main.rest -- goroutines >/dev/null
        for format in csv html flamegraph folded pprof; do
            datool report --format $format 2>&1 | grep -aq 'self time of main.rest may include waiting'
        done
        datool diff datool.data datool.data | grep -q 'B: the self time of main.rest may'
        for format in text html flamegraph; do
            datool report --format $format --under main.rest | grep -q 'goroutines, only under main.rest'
        done
        datool report -o plain.pftrace; datool report -o same.pftrace --compensate --depth 1 2>&1
        cmp plain.pftrace same.pftrace
        datool trace -q --sample 500 -- loops
        for format in html flamegraph; do datool report --format $format | grep -q 'Time on the CPU, estimated from samples'; done",
    );
    assert!(output.contains("--depth are ignored") && !output.contains("an estimate"), "{output}");
}

/// The recording's `handle_order` ends in a jump to `charge_card`, so no stack of that wait shows it.
fn a_tail_call_keeps_its_frames_in_a_flame_graph(machine: &Machine) {
    let folded =
        machine.stdout("datool report $SOURCES/../../examples/why-shop.data --format folded");
    let ns_in = |path: &str| -> f64 {
        let lines = folded.lines().filter(|line| line.contains(path));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let share = ns_in(";handle_order;charge_card;usleep;") / ns_in(";handle_order");
    assert!((0.75..0.85).contains(&share), "{share}");
    let mut sleeps = folded.lines().filter(|line| line.contains("do_nanosleep"));
    assert!(sleeps.all(|line| line.contains(";usleep;")), "{folded}");
}

fn json_that_is_too_deep_for_jq_comes_with_its_remedy(machine: &Machine) {
    let log = machine.stdout(
        "echo 'int down(int n) { return n ? down(n - 1) + 1 : 0; } int main(void) { return down(89) - 89; }' >deep.c
         gcc deep.c -o deep; datool trace -u down --format json -- ./deep 2>log >whole; cat log
         datool report --format json --depth $(sed -n 's/.*--depth \\([0-9]*\\).*/\\1/p' log) 2>quiet | jq -e .threads >/dev/null
         [ ! -s quiet ]",
    );
    assert!(log.contains("the call tree is 90 calls deep"), "{log}");
}
