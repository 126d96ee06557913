//! Which turns of a connection are requests, whose they are, and when they begin and end.

use super::{PAUSE_NS, assert_counts, parse, paused_segment, row_name, run, slowest_on};
use crate::harness::*;

cases! {
    each_listener_has_its_own_requests: EVERYWHERE,
    every_kind_of_server_is_counted: EVERYWHERE,
    a_reply_lasts_until_it_has_left_its_socket: EVERYWHERE,
    dropped_connections_are_counted: EVERYWHERE,
    tls_handshakes_are_no_requests: HOST,
    an_address_picks_one_listener: HOST,
    a_wrong_address_is_explained: HOST,
    a_go_servers_code_is_unchanged: HOST,
}

const LISTENERS: &str = r#"
    spawn_ready known_server loop 127.0.0.1:9000
    spawn_ready env UPSTREAM=127.0.0.1:9000 known_server loop \
        127.0.0.1:8000 '[::1]:8001' 0.0.0.0:8002 '[::]:8003' /tmp/$$.socket @known \
        127.0.0.1:8010 127.0.0.1:8011 127.0.0.1:8012 127.0.0.1:8013 127.0.0.1:8014 127.0.0.1:8015 \
        127.0.0.1:8016 127.0.0.1:8017 127.0.0.1:8020 127.0.0.1:8021 127.0.0.1:8022 @queued
    SERVER=$PID
    spawn_ready client_steps open 127.0.0.1:8011 get / create ready await go get / get / get / create done
    attach -p $SERVER --requests --waits
    touch go; await test -e done

    ask 127.0.0.1:8000 10 / --threads 3
    ask 127.0.0.1:8010 12 / --one-shot
    ask /tmp/$$.socket 6 / --one-shot; rm /tmp/$$.socket
    client_steps open '[::1]:8001' get / get / \
        open 127.0.0.1:8002 get / get / open 127.0.0.2:8002 get / \
        open '[::1]:8003' get / open 127.0.0.1:8003 get / \
        open @known get / get / get / get / \
        open 127.0.0.1:8012 get /two-writes get /two-writes \
        open 127.0.0.1:8013 get /sendfile get /sendfile \
        open 127.0.0.1:8014 get /upstream get /upstream \
        open 127.0.0.1:8015 send /nap shut down read reply read end \
        open 127.0.0.1:8016 get / send /no-reply read end \
        open 127.0.0.1:8017 send /hang open 127.0.0.1:8016 get / get / \
        use 127.0.0.1:8017 reset now

    # While the server is blocked, requests come on two connections that it has accepted, and on a new one.
    client_steps open 127.0.0.1:8021 get / open @queued get / open 127.0.0.1:8020 send /block await blocked \
        use 127.0.0.1:8021 send / use @queued send / open 127.0.0.1:8022 send / sleep 30 create released \
        read reply use @queued read reply use 127.0.0.1:8021 read reply use 127.0.0.1:8020 read reply
    finish; next; datool report --slowest 100 --format json; next; printf /tmp/$$.socket"#;

fn each_listener_has_its_own_requests(machine: &Machine) {
    let [report, slowest, path] = run(machine, LISTENERS);
    let (report, slowest) = (Report::parse(&report), parse(&slowest));
    let older_than_trace = "127.0.0.1:8011";
    let [two_writes, sendfile] = ["127.0.0.1:8012", "127.0.0.1:8013"];
    let [asks_upstream, shut_down, no_reply] =
        ["127.0.0.1:8014", "127.0.0.1:8015", "127.0.0.1:8016"];
    let reset = "127.0.0.1:8017";
    let [blocker, unread, unaccepted] = ["127.0.0.1:8020", "127.0.0.1:8021", "127.0.0.1:8022"];
    assert_counts(
        &report,
        &[
            ("127.0.0.1:8000", 30),
            ("127.0.0.1:8010", 12),
            ("[::1]:8001", 2),
            ("0.0.0.0:8002", 3),
            ("[::]:8003", 2),
            (&path, 6),
            ("@known", 4),
            (older_than_trace, 3),
            (two_writes, 2),
            (sendfile, 2),
            (asks_upstream, 2),
            (shut_down, 1),
            (no_reply, 4),
            (reset, 1),
            (blocker, 1),
            (unread, 2),
            ("@queued", 2),
            (unaccepted, 1),
        ],
    );
    for row in &report.functions {
        let failed = u64::from([no_reply, reset].map(row_name).contains(&row.name));
        assert_eq!(
            (row.failed.calls, row.incomplete, row.overlapping),
            (failed, 0, Some(0)),
            "{row:#?}"
        );
    }

    for address in [two_writes, sendfile, asks_upstream, shut_down, blocker] {
        let row = report.function(&row_name(address));
        assert!(row.latency_ns.unwrap().min >= PAUSE_NS, "{row:#?}");
    }
    for (address, stage) in
        [(unread, "receive_queue"), ("@queued", "receive_queue"), (unaccepted, "accept_queue")]
    {
        let row = report.function(&row_name(address));
        let longest_queue_ns = row.queue_ns.unwrap().max;
        assert!((PAUSE_NS..=row.latency_ns.unwrap().max).contains(&longest_queue_ns), "{row:#?}");
        let requests = slowest_on(&slowest, address);
        let latest = requests.iter().max_by_key(|request| request["start_ns"].as_u64());
        let path = latest.unwrap()["path"].as_array().unwrap().iter();
        let mut queues = Vec::from_iter(path.map(|segment| segment["stage"].as_str().unwrap()));
        queues.retain(|own| own.ends_with("_queue"));
        queues.dedup();
        assert_eq!(queues, [stage], "{address}");
    }
    // A pause after the first read is in no queue.
    for request in slowest_on(&slowest, two_writes) {
        let figure_ns = |name: &str| request[name].as_u64().unwrap();
        assert!(figure_ns("duration_ns") - figure_ns("queue_ns") >= PAUSE_NS, "{request:#}");
    }
}

/// The last server is in a network namespace of its own, and so is its client.
const MODELS: &str = r#"
    spawn_ready known_server fork 127.0.0.1:8000; TARGETS=$PID
    spawn_ready known_server pool 127.0.0.1:8001; POOL=$PID; TARGETS="$TARGETS $PID"
    HAS_RING=yes; grep -qs 2 /proc/sys/kernel/io_uring_disabled && HAS_RING=no
    [ $HAS_RING = no ] || { spawn_ready known_server io_uring 127.0.0.1:8002; TARGETS="$TARGETS $PID"; }
    spawn_ready unshare -n sh -c 'ip link set lo up; exec known_server loop 127.0.0.1:8003'
    attach -p $TARGETS $PID --tree --requests --waits

    ask 127.0.0.1:8000 5 / --threads 2; ask 127.0.0.1:8000 4 / --one-shot
    # datool sees a pool's job begin only if its worker was waiting when the request was read.
    # So each request waits until no thread of the pool is running.
    pool_is_idle() { ! grep -q '^State:.R' /proc/$POOL/task/*/status; }
    for _ in 1 2 3; do await pool_is_idle; ask 127.0.0.1:8001 1 /nap; done
    [ $HAS_RING = no ] || { ask 127.0.0.1:8002 7 /; ask 127.0.0.1:8002 4 / --one-shot; }
    nsenter -t $PID -n client_steps open 127.0.0.1:8003 get / get /
    finish; next; datool report --slowest 100 --format json; next; printf $HAS_RING"#;

fn every_kind_of_server_is_counted(machine: &Machine) {
    let [report, slowest, has_ring] = run(machine, MODELS);
    let (report, slowest) = (Report::parse(&report), parse(&slowest));
    let pool = "127.0.0.1:8001";
    let mut expected = vec![("127.0.0.1:8000", 14), (pool, 3), ("127.0.0.1:8003", 2)];
    if has_ring == "yes" && machine.name == "arm64" {
        // This kernel has neither the tracepoints nor fentry.
        report.assert_warns("read through io_uring");
        expected.push(("127.0.0.1:8002", 0));
    } else if has_ring == "yes" {
        expected.push(("127.0.0.1:8002", 11));
    } else {
        eprintln!("io_uring is left out, since this kernel has it turned off");
    }
    assert_counts(&report, &expected);
    assert!(report.functions.iter().all(|row| row.incomplete == 0), "{:#?}", report.functions);

    for request in slowest_on(&slowest, pool) {
        let nap = paused_segment(request, "sleep");
        assert_eq!(nap["tid"], report.thread("worker").tid, "{request:#}");
        assert!(nap["stack"].to_string().contains("take_a_nap"), "{request:#}");
    }
}

/// A new connection acknowledges at once, and later only after 40 ms.
fn a_reply_lasts_until_it_has_left_its_socket(machine: &Machine) {
    let [report] = run(
        machine,
        "spawn_ready known_server loop 127.0.0.1:8000; attach -p $PID --requests --waits --slowest 30
         ask 127.0.0.1:8000 25 /nagle; finish",
    );
    assert_counts(&Report::parse(&report), &[("127.0.0.1:8000", 25)]);
    let report = parse(&report);
    // The client acknowledges the first replies at once, and one of those can be the slowest for want of a CPU.
    let requests = slowest_on(&report, "127.0.0.1:8000").into_iter();
    paused_segment(requests.max_by_key(|request| request["start_ns"].as_u64()).unwrap(), "nagle");
}

/// The queue has room for two. The kernel drops the next attempt, which its client repeats a second later.
fn dropped_connections_are_counted(machine: &Machine) {
    let [report] = run(
        machine,
        "spawn_ready env BACKLOG=1 known_server loop 127.0.0.1:8000; attach -p $PID --requests
         drops() { awk '/^TcpExt: [0-9]/ { print $at } { for (n = 1; n <= NF; n++) if ($n == \"ListenDrops\") at = n }' /proc/net/netstat; }
         has_dropped() { [ $(drops) -gt $BEFORE ]; }
         BEFORE=$(drops)
         client_steps open 127.0.0.1:8000 send /block await blocked open 127.0.0.1:8000 open 127.0.0.1:8000 \
             open 127.0.0.1:8000 get / &
         await has_dropped; touch released; wait $!; finish",
    );
    Report::parse(&report).assert_warns("since the accept queue was full");
    let drops = &parse(&report)["functions"][0]["other_turns"]["dropped_connections"];
    assert!(drops.as_u64() >= Some(1), "{report}");
}

fn tls_handshakes_are_no_requests(machine: &Machine) {
    let [report] = run(
        machine,
        r#"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop \
            -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem 2>>log
        start_nginx "$(printf 'listen 127.0.0.1:%s ssl; ' 8120 8121 8122 8130 8131 8132)
            ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate certificate.pem; ssl_certificate_key key.pem;
            return 200 ok;"
        attach -p $SERVER --tree --requests
        ask_tls() { python3 $TOOLS/ask_tls.py certificate.pem "$@"; }
        for minor in 2 3; do
            ask_tls 81${minor}0 1.$minor 3 20
            ask_tls 81${minor}1 1.$minor 25 1
            ask_tls 81${minor}2 1.$minor 10 0
        done
        finish"#,
    );
    let report = Report::parse(&report);
    assert_counts(
        &report,
        &[
            ("127.0.0.1:8120", 60),
            ("127.0.0.1:8121", 25),
            ("127.0.0.1:8122", 0),
            ("127.0.0.1:8130", 60),
            ("127.0.0.1:8131", 25),
            ("127.0.0.1:8132", 0),
        ],
    );
    for row in &report.functions {
        assert_eq!((row.incomplete, row.overlapping), (0, Some(0)), "{row:#?}");
    }
}

fn an_address_picks_one_listener(machine: &Machine) {
    let [port, address, path, of_config] = run(
        machine,
        r#"spawn_ready known_server loop 127.0.0.1:8000 0.0.0.0:8001 $PWD/socket
        trace_with() {
            attach -p $PID "$@"; ask 127.0.0.1:8000 2 /; ask 127.0.0.1:8001 3 /; ask ./socket 4 /; finish
        }
        for wanted in :8000 127.0.0.1:8001 $PWD/socket; do trace_with --requests=$wanted; next; done
        echo 'requests = true' >config.toml; trace_with -c config.toml"#,
    );
    let of_config = Report::parse(&of_config);
    let socket = of_config.functions.iter().find(|row| row.name.ends_with("/socket")).unwrap();
    let socket = socket.name.strip_prefix(&row_name("")).unwrap();
    let all = [("127.0.0.1:8000", 2), ("0.0.0.0:8001", 3), (socket, 4)];
    assert_counts(&of_config, &all);
    for (report, picked) in [port, address, path].iter().zip(all) {
        assert_counts(&Report::parse(report), &[picked]);
    }
}

fn a_wrong_address_is_explained(machine: &Machine) {
    for wrong in ["example.com:80", ":70000", ""] {
        let output = machine.run(&format!("datool trace --requests={wrong} -- true"));
        assert!(output.status == 2 && output.stderr.contains("such as :8080"), "{output:#?}");
    }
    let [log] = run(
        machine,
        "spawn_ready known_server loop 127.0.0.1:8000 @known
         attach -p $PID --requests=:8001; finish >/dev/null; cat log",
    );
    let warning = log.lines().find(|line| line.contains("does not listen on :8001"));
    assert!(
        warning.is_some_and(|line| line.contains("127.0.0.1:8000") && line.contains("@known")),
        "{log}"
    );
}

fn a_go_servers_code_is_unchanged(machine: &Machine) {
    let [signs, report] = run(
        machine,
        "start_go 127.0.0.1:8000; attach -p $SERVER --requests --waits
         ask 127.0.0.1:8000 25 /varied --threads 4; signs_of_probes; next; finish",
    );
    assert_eq!(signs, "");
    assert_counts(&Report::parse(&report), &[("127.0.0.1:8000", 100)]);
}
