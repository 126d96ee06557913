//! The output equals da-tool's own, but for the order and for pid 0.

use super::*;

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    items.sort();
    items
}

/// Each line of the tree behind the names of its ancestors, without the lines that draw it.
fn tree_lines(text: &str) -> Vec<String> {
    let mut ancestors: Vec<&str> = Vec::new();
    sorted(text.lines().map(|line| {
        let content = line.trim_start_matches(['│', '├', '└', '─', ' ']);
        let drawing = &line[..line.len() - content.len()];
        ancestors.truncate(drawing.matches(' ').count() / 9);
        let whole = format!("{} {content}", ancestors.join(">"));
        ancestors.push(content.split('{').next().unwrap());
        whole
    }))
}

#[track_caller]
fn assert_same_file(run: &Run, expected: &str, name: &str) {
    let (ours, theirs) =
        (run.file(name), fs::read_to_string(golden(&format!("{expected}/{name}"))).unwrap());
    let separator = if name == "process_sched_info" { "\n\n" } else { "\n" };
    let pieces = |text: &str| {
        sorted(text.split(separator).filter(|piece| !piece.starts_with(",0,")).map(String::from))
    };
    assert_eq!(pieces(&ours), pieces(&theirs), "{expected}/{name}");
    if name.ends_with(".csv") {
        assert_eq!(ours.lines().next(), theirs.lines().next());
    }
}

#[test]
fn undamaged_traces_equal_da_tools_output() {
    let traces = [
        "nested-returns/trace",
        "udp-loopback/trace",
        "udp-loopback/trace-5flags",
        "threads-migrate/trace",
    ];
    for trace in traces {
        let case = trace.split('/').next().unwrap();
        let [conf, analysis] =
            ["da-tool.conf", "analysis_config"].map(|name| golden_bytes(&format!("{case}/{name}")));
        let files = [("trace", &golden_bytes(trace)[..]), ("conf", &conf), ("analysis", &analysis)];
        for config in ["", "-c conf", "-c analysis"] {
            let run = datool(&format!("report trace --format da-tool -o out {config}"), &files);
            let expected =
                String::from_utf8(golden_bytes(&format!("{case}/expected-v1/stdout"))).unwrap();
            assert_eq!(tree_lines(&run.stdout), tree_lines(&expected), "{trace}: {}", run.stderr);
            for name in
                ["func_delay_stack", "summary_delay.csv", "process_sched_info", "summary_sched.csv"]
            {
                assert_same_file(&run, &format!("{case}/expected-v1"), name);
            }
            let run = datool(&format!("report trace --format da-tool-v2 -o out {config}"), &files);
            assert_same_file(&run, &format!("{case}/expected-v1"), "summary_delay.csv");
            for name in ["process_sched_info", "summary_sched.csv"] {
                assert_same_file(&run, &format!("{case}/expected-v2"), name);
            }
        }
    }
}

#[test]
fn the_tree_is_drawn_as_da_tool_draws_it() {
    let stdout = as_da_tool(golden_bytes("udp-loopback/trace"), "").stdout;
    for drawn in [
        "│\n├──pid: 35  data invalid!!!\n",
        "\n│         │         │                  └─────udp_rcv{local:(1543, ",
        "\n│         │         └─────sched_switch{local:(306, ",
    ] {
        assert!(stdout.contains(drawn), "{stdout}");
    }
}

#[test]
fn p_lines_limit_all_but_the_scheduler_files() {
    let config = [golden_bytes("udp-loopback/analysis_config"), b"p,141\n".into()].concat();
    let files = [("trace", &golden_bytes("udp-loopback/trace")[..]), ("conf", &config)];
    let run = datool("report trace --format da-tool -o out -c conf", &files);
    assert_eq!(
        (run.stdout.matches("pid: ").count(), run.paths(141).len(), run.paths(143).len()),
        (1, 5, 0)
    );
    assert!(!run.file("summary_delay.csv").contains(",143,u1"));
    assert_same_file(&run, "udp-loopback/expected-v1", "summary_sched.csv");
}
