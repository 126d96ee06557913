//! Requests are rows like functions, in every command and format.

use super::{parse, row_name, run, slowest_on};
use crate::{
    cases::{page, top::TMUX, watch::WATCH},
    harness::*,
};

cases! {
    a_recording_has_the_answer_and_its_page_the_path: HOST,
    exports_hold_each_request: HOST,
    diff_fails_on_slower_requests: HOST,
    top_has_a_row_of_requests: HOST,
    watch_counts_requests_and_dumps_a_slow_one: HOST,
    watch_counts_the_last_requests_of_a_quiet_server: HOST,
}

const ADDRESS: &str = "127.0.0.1:8000";

/// The page is of a second trace: a search's slowest request may be from before it followed the upstream.
fn a_recording_has_the_answer_and_its_page_the_path(machine: &Machine) {
    let [live, explained, upstream_pid, seen] = run(
        machine,
        &format!(
            "spawn_ready known_server loop 127.0.0.1:9000; UPSTREAM_PID=$PID
             spawn_ready env UPSTREAM=127.0.0.1:9000 known_server loop {ADDRESS}; SERVER=$PID
             spawn load_client --think-ms 1 --rare-percent 4 http {ADDRESS} / /upstream
             datool why -p $SERVER --format json; stop $PID; next
             datool report --explain requests --format json; next; printf $UPSTREAM_PID; next
             attach -p $SERVER $UPSTREAM_PID --requests=:8000 --waits; ask {ADDRESS} 2 /upstream; finish >/dev/null
             datool report -o report.html; {}",
            page::reading("request")
        ),
    );
    let (live, seen) = (parse(&live), parse(&seen));
    assert_eq!(live["why"]["subject"], "requests");
    assert_eq!(live["why"]["function"], row_name(ADDRESS));
    assert_eq!(live["why"], parse(&explained)["why"]);

    let bars = seen["bars"].as_array().unwrap();
    let level_of = |text: &str| {
        let level = bars.iter().position(|bar| bar.as_str().unwrap().contains(text));
        level.unwrap_or_else(|| panic!("no bar has {text}: {seen:#}"))
    };
    let upstream = format!("known_server (pid {upstream_pid}) at 127.0.0.1:9000");
    let levels = [&row_name(ADDRESS), &upstream, "take_a_nap"].map(level_of);
    assert!(levels.is_sorted() && seen["ticks"].as_u64() >= Some(2), "{seen:#}");
    assert_eq!(seen["self_and_off_cpu"], serde_json::json!(["–", "–"]), "nothing measures these");
}

/// Four clients wait for one thread, so their requests overlap in time.
fn exports_hold_each_request(machine: &Machine) {
    let [report, text, perfetto, table] = run(
        machine,
        &format!(
            r#"spawn_ready known_server loop {ADDRESS}; attach -p $PID --requests --waits --slowest 100
            ask {ADDRESS} 3 /nap --threads 4; finish; next
            datool report --slowest 1; next
            datool report -o trace.pftrace; python3 $TOOLS/read_perfetto.py trace.pftrace; next
            datool report --format parquet -o tables
            python3 -c 'import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.argv[1]).fetchall()))' \
                "select function, kind, duration_ns, queue_ns from 'tables/calls.parquet' order by duration_ns desc""#
        ),
    );
    let name = row_name(ADDRESS);
    let total_ns = Report::parse(&report).function(&name).total_ns;
    let report = parse(&report);
    let requests = slowest_on(&report, ADDRESS);
    assert_eq!(requests.len(), 12);
    for part in [&name, "queued before", "take_a_nap"] {
        assert!(text.contains(part), "{part}: {text}");
    }

    let rows = requests.iter().map(|request| {
        serde_json::json!([name, "request", request["duration_ns"], request["queue_ns"]])
    });
    assert_eq!(parse(&table), serde_json::Value::from_iter(rows));

    // A request that was drawn inside another would have a longer name here.
    let perfetto = parse(&perfetto);
    assert_eq!(perfetto["slices"][&name], 12, "{perfetto:#}");
    assert_eq!(perfetto["durations_ns"][&name], total_ns, "{perfetto:#}");
    let slices = perfetto["slices"].as_object().unwrap().keys();
    let steps = Vec::from_iter(slices.filter_map(|path| path.strip_prefix(&format!("{name}>"))));
    assert!(!steps.is_empty() && steps.iter().all(|step| !step.contains('>')), "{perfetto:#}");
}

fn diff_fails_on_slower_requests(machine: &Machine) {
    let [slower, faster] = run(
        machine,
        &format!(
            "spawn_ready known_server fork {ADDRESS}
             record() {{ attach -p $PID --tree --requests -o $1; ask {ADDRESS} 20 $2 --threads 3; finish >/dev/null; }}
             record quick.data /; record slow.data /nap
             compare() {{ datool diff --fail-over p50=100% $1 $2 2>&1 && echo status 0 || echo status $?; }}
             compare quick.data slow.data; next; compare slow.data quick.data"
        ),
    );
    assert!(slower.contains(&row_name(ADDRESS)) && slower.ends_with("status 1\n"), "{slower}");
    assert!(faster.contains(&row_name(ADDRESS)) && faster.ends_with("status 0\n"), "{faster}");
}

fn top_has_a_row_of_requests(machine: &Machine) {
    let [_] = run(
        machine,
        &format!(
            r#"spawn_ready known_server loop {ADDRESS}; SERVER=$PID
            spawn load_client --think-ms 5 http {ADDRESS} /
            ({TMUX}
            open "datool top --interval 0.2 -p $SERVER --requests; echo status \$?"
            see 'CALLS/S.*[1-9].*requests on {ADDRESS}'; press q; see 'status 0')"#
        ),
    );
}

/// The client on the second port keeps the server from falling quiet.
fn watch_counts_requests_and_dumps_a_slow_one(machine: &Machine) {
    let [metrics, dump] = run(
        machine,
        &format!(
            "spawn_ready known_server loop {ADDRESS} 127.0.0.1:8001; SERVER=$PID
             spawn load_client --think-ms 10 http 127.0.0.1:8001 /
             ({WATCH}
             watch -p $SERVER --requests=:8000 --slower-than requests=200ms --waits=1ms --dumps dumps
             ask {ADDRESS} 100 /
             client_steps open {ADDRESS} send /block await blocked sleep 300 create released read reply
             await is dumps_total 1; fetch /metrics; stop)
             next; datool report dumps/* --slowest 1 --format json"
        ),
    );
    let dump = parse(&dump);
    let request = slowest_on(&dump, ADDRESS)[0];
    assert!(request["duration_ns"].as_u64() >= Some(300_000_000), "{request:#}");
    assert!(request["path"].to_string().contains("await_file"), "{request:#}");

    let count =
        metrics.lines().find(|line| line.starts_with("datool_request_duration_seconds_count{"));
    assert!(count.is_some_and(|it| it.contains(ADDRESS) && it.ends_with(" 101")), "{metrics}");
}

/// No later event of the server can tell datool that time has passed.
fn watch_counts_the_last_requests_of_a_quiet_server(machine: &Machine) {
    let [_] = run(
        machine,
        &format!(
            "spawn_ready known_server loop {ADDRESS}
             ({WATCH}
             watch -p $PID --requests --slower-than requests=200ms --dumps dumps
             ask {ADDRESS} 10 /; await is request_duration_seconds_count 10; stop)"
        ),
    );
}
