//! A watcher that is given no probe: its counts, its stalls, and the servers that share it.

use serde_json::Value;

use super::parse;
use crate::{
    cases::{
        targets::CGROUPS,
        watch::{UNBOUNDED, WATCH},
    },
    harness::*,
};

cases! {
    servers_share_a_tracer_whose_counts_are_exact_across_reloads: &["host", "5.10"],
    the_count_of_nginx_is_exact_across_its_own_reloads: HOST,
    the_kernels_counts_are_exact_across_reloads_too: HOST => timed,
    a_stop_of_200_ms_gives_one_dump: HOST => timed,
    a_stall_is_not_given_the_cause_of_a_longer_one_before_it: HOST => timed,
    a_request_that_nobody_reads_is_a_stall: EVERYWHERE,
    a_request_that_nobody_answers_is_a_stall: HOST => timed,
    a_request_in_a_batch_has_the_cause_of_the_one_that_hangs: HOST => timed,
    a_busy_server_that_hangs_between_bursts_has_its_cause: HOST => timed,
    a_hang_that_begins_in_a_pause_is_found_after_it: HOST => timed,
    a_listener_that_never_replies_has_no_stalls: HOST,
    a_signal_gives_each_directory_a_dump: HOST,
    the_server_that_a_command_starts_is_watched: HOST,
    a_dump_sees_into_an_upstream: HOST => timed,
    a_dump_sees_into_an_upstream_that_hangs: HOST => timed,
    pods_have_their_own_series_and_their_own_cpu_limits: &["6.12"] => timed,
}

/// As [`super::run`], with the functions of [`WATCH`]. That one's `stop` is `end_watch` here.
///
/// `count LABEL` is that server's number of requests. `keep_asking ADDRESS FLAGS...` makes requests until the file
/// `enough` exists, and adds a line for each to the file `asked-ADDRESS`. `report_of LABEL` is that of its last dump.
#[track_caller]
fn run<const PARTS: usize>(machine: &Machine, script: &str) -> [String; PARTS] {
    let watch = WATCH.replace("stop()", "end_watch()").replace("2>log", "2>>log");
    super::run(
        machine,
        &format!(
            r#"{watch}
            count() {{ fetch /metrics | awk -v end="target=\"$1\"}}" '/^datool_request_duration_seconds_count/ && index($1, end) {{ sum += $NF }} END {{ print sum + 0 }}'; }}
            has_count() {{ [ $(count $1) = $2 ]; }}
            keep_asking() {{
                address=$1; shift
                until [ -e enough ]; do load_client --requests 20 "$@" http $address / >>asked-$address; done
            }}
            report_of() {{ datool report --format json $(ls dumps/$1-* | tail -n 1); }}
            {script}"#
        ),
    )
}

/// Each reload replaces the tracer: a target comes, one changes, and one goes.
fn servers_share_a_tracer_whose_counts_are_exact_across_reloads(machine: &Machine) {
    let think_ms = if machine.name == "host" { 1 } else { 50 };
    let [signs] = run(
        machine,
        &format!(
            r#"spawn_ready known_server loop 127.0.0.1:8001; ONE=$PID; spawn_ready known_server fork 127.0.0.1:8002; TWO=$PID
            spawn_ready known_server pool 127.0.0.1:8003; THREE=$PID
            target() {{ printf '[target.%s]\npid = %s\n' $1 $2; }}
            {{ target one $ONE; target two $TWO; }} >first; cp first config; watch -c config {UNBOUNDED}
            keep_asking 127.0.0.1:8001 --think-ms {think_ms} --threads 2 & CLIENTS=$!
            keep_asking 127.0.0.1:8002 --think-ms {think_ms} --one-shot & CLIENTS="$CLIENTS $!"
            has_one_worker() {{ [ $(children $TRACER | wc -w) = 1 ]; }}; check has_one_worker; starts=1
            for more in "$(target three $THREE)" "$(target three $THREE; echo 'keep = 5')" ''; do
                {{ cat first; echo "$more"; }} >config; kill -HUP $TRACER; starts=$((starts + 1))
                await is tracer_starts_total $starts; await has_one_worker
            done
            touch enough; wait $CLIENTS
            await has_count one $(wc -l <asked-127.0.0.1:8001); await has_count two $(wc -l <asked-127.0.0.1:8002)
            check is request_queue_seconds_count $(cat asked-* | wc -l); check is requests_untimed_total 0
            SERVER=$TWO signs_of_probes; stop $ONE || true; await grep -q 'one has exited' log; check is target_up 1; end_watch"#
        ),
    );
    assert_eq!(signs, "");
}

/// Debian's own program is copied to this test's name. The new workers may read before the stream tells of them.
fn the_count_of_nginx_is_exact_across_its_own_reloads(machine: &Machine) {
    let [_] = run(
        machine,
        &format!(
            r#"cp $(command -v nginx) $NAME
            temporary=$(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${{kind}}_temp_path $PWD;"; done)
            echo "daemon off; pid pid; worker_processes 2; events {{}}
                http {{ $temporary access_log off; server {{ listen 127.0.0.1:8001; return 200 ok; }} }}" >nginx.conf
            spawn ./$NAME -p $PWD -e stderr -c nginx.conf; MASTER=$PID; await test -s pid; watch --name $NAME {UNBOUNDED}
            keep_asking 127.0.0.1:8001 --one-shot & CLIENT=$!
            has_new_workers() {{ ! children $MASTER | grep -qw -e ${{old%% *}}; }}
            for round in 1 2 3; do
                grows request_duration_seconds_count; old=$(children $MASTER); kill -HUP $MASTER; await has_new_workers
            done
            touch enough; wait $CLIENT; await has_count $NAME $(wc -l <asked-127.0.0.1:8001); end_watch"#
        ),
    );
}

/// So many samples make the full level too dear, while counting stays cheap.
fn the_kernels_counts_are_exact_across_reloads_too(machine: &Machine) {
    let [report] = run(
        machine,
        r#"spawn_ready known_server loop 127.0.0.1:8001
        printf '[target.shop]\npid = %s\n' $PID >first; cp first config; watch -c config --dumps dumps --sample 9999
        load_client --rate 5000 --requests 100000 http 127.0.0.1:8001 / >asked & CLIENT=$!
        for starts in 2 3 4; do
            sleep 4; { cat first; echo "keep = 1$starts"; } >config; kill -HUP $TRACER; await is tracer_starts_total $starts
        done
        wait $CLIENT; await has_count shop 100000; check is requests_untimed_total 0
        kill -USR1 $TRACER; await grep -q SIGUSR1 log; check has_count shop 100000; end_watch; report_of shop"#,
    );
    let levels = &parse(&report)["levels"];
    assert!(levels.as_array().unwrap().iter().any(|it| it["level"] == "counts"), "{levels:#}");
}

/// A hundred requests stall together, and the server next to it has none.
fn a_stop_of_200_ms_gives_one_dump(machine: &Machine) {
    let [report, log] = run(
        machine,
        &format!(
            r#"spawn_ready known_server loop 127.0.0.1:8001; SHOP=$PID; spawn_ready known_server loop 127.0.0.1:8002
            printf '[target.shop]\npid = %s\n[target.other]\npid = %s\n' $SHOP $PID >config
            export DATOOL_HOST=node-7; watch -c config --dumps dumps {UNBOUNDED}
            spawn_client load_client --think-ms 200 --threads 100 http 127.0.0.1:8001 /
            spawn_client load_client --think-ms 10 http 127.0.0.1:8002 /
            sleep 4; kill -STOP $SHOP; sleep 0.2; kill -CONT $SHOP
            await is 'stalls_total{{cause="stopped",target="shop"' 1; sleep 3
            check is stalls_total 1; end_watch; [ $(ls dumps | wc -l) = 1 ]; report_of shop; next; cat log"#
        ),
    );
    let report = parse(&report);
    Answer::of(&report).cause("stopped", "run_loop");
    assert_eq!(report["origin"]["host"], "node-7");
    assert!(
        log.contains("shop: a request on 127.0.0.1:8001 took ")
            && log.contains("; cause: stopped by a signal"),
        "{log}"
    );
}

/// A request sleeps for 1.5 s, and then the server is stopped for 0.5 s. The dump of the stop still holds the sleep.
fn a_stall_is_not_given_the_cause_of_a_longer_one_before_it(machine: &Machine) {
    let [report, log] = run(
        machine,
        &format!(
            r#"spawn_ready known_server loop 127.0.0.1:8001; SERVER=$PID
            watch -p $SERVER --slower-than requests=200ms --dumps dumps --keep 60s {UNBOUNDED}; ask 127.0.0.1:8001 30 /
            ask 127.0.0.1:8001 1 /block & await test -e blocked; sleep 1.5; touch released; wait $!
            await is dumps_total 1; sleep 1
            kill -STOP $SERVER; ask 127.0.0.1:8001 1 / & sleep 0.5; kill -CONT $SERVER; wait $!; await is dumps_total 2
            check is 'stalls_total{{cause="sleep"' 1; check is 'stalls_total{{cause="stopped"' 1; end_watch
            datool report $(ls dumps/* | tail -n 1); next; cat log"#
        ),
    );
    let causes = Vec::from_iter(log.split("; cause: ").skip(1));
    assert!(causes[0].starts_with("sleeping") && causes[1].starts_with("stopped by a"), "{log}");
    assert!(report.contains("The cause of that one alone: stopped by a signal"), "{report}");
}

/// In an accept queue of each family, and on a connection that has had a request before. The servers stay stopped.
fn a_request_that_nobody_reads_is_a_stall(machine: &Machine) {
    let [tcp, unix, used, log] = run(
        machine,
        &format!(
            r#"spawn_ready known_server loop 127.0.0.1:8001; TCP=$PID; spawn_ready known_server loop $PWD/socket; UNIX=$PID
            spawn_ready known_server loop 127.0.0.1:8002; USED=$PID
            printf '[target.%s]\npid = %s\n' tcp $TCP unix $UNIX used $USED >config
            watch -c config --slower-than requests=1s --dumps dumps {UNBOUNDED}
            spawn load_client --rate 1 http 127.0.0.1:8002 /; await has_count used 1; sleep 0.3; kill -STOP $TCP $UNIX $USED
            spawn load_client http 127.0.0.1:8001 /; spawn load_client http $PWD/socket /
            await is dumps_total 3; check is 'stalls_total{{cause="stopped"' 3; end_watch
            for label in tcp unix used; do report_of $label; next; done; cat log; kill -CONT $TCP $UNIX $USED"#
        ),
    );
    for report in [tcp, unix, used] {
        Answer::of(&parse(&report)).cause("stopped", "run_loop");
    }
    assert_eq!(log.matches("was still unread after").count(), 3, "{log}");
}

/// One hangs in its handler. The other has been put aside, and nothing shows for what.
fn a_request_that_nobody_answers_is_a_stall(machine: &Machine) {
    let [blocked, dropped, log] = run(
        machine,
        &format!(
            r#"spawn_ready known_server loop 127.0.0.1:8001; ONE=$PID; spawn_ready known_server loop 127.0.0.1:8002
            printf '[target.%s]\npid = %s\n' blocked $ONE dropped $PID >config; watch -c config --dumps dumps {UNBOUNDED}
            for port in 8001 8002; do ask 127.0.0.1:$port 200 / --think-ms 20 & ASKING="${{ASKING:-}} $!"; done; wait $ASKING
            spawn load_client http 127.0.0.1:8001 /block; spawn load_client http 127.0.0.1:8002 /hang
            await is dumps_total 2; end_watch; touch released; report_of blocked; next; report_of dropped; next; cat log"#
        ),
    );
    Answer::of(&parse(&blocked)).cause("sleep", "answer");
    assert_eq!(Answer::of(&parse(&dropped)).verdict, "unsure");
    assert_eq!(log.matches("was still unanswered after").count(), 2, "{log}");
}

/// Redis is stopped while two commands arrive. It then reads both before it replies to either, and the second hangs.
/// The dump is for the first, which is the older.
fn a_request_in_a_batch_has_the_cause_of_the_one_that_hangs(machine: &Machine) {
    let [log] = run(
        machine,
        &format!(
            r#"cat >batch.sh <<'END'
exec 3<>/dev/tcp/127.0.0.1/6379 4<>/dev/tcp/127.0.0.1/6379
for connection in 3 4; do printf 'PING\r\n' >&$connection; read -r reply <&$connection; done
sleep 0.1; kill -STOP $1; printf 'GET key:1\r\n' >&3; printf 'DEBUG SLEEP 100\r\n' >&4; kill -CONT $1
exec sleep 100
END
            start_redis; watch -p $SERVER --slower-than requests=500ms --dumps dumps {UNBOUNDED}
            spawn bash batch.sh $SERVER; await is dumps_total 1; end_watch; kill -KILL $SERVER; cat log"#
        ),
    );
    assert!(log.contains("behind redis-server") && log.contains("in debugCommand"), "{log}");
}

/// One server sleeps in a request, one spins in it, and one is stopped. Each is tried until its stall has begun
/// between two bursts, which leaves a part of its time unexplained.
fn a_busy_server_that_hangs_between_bursts_has_its_cause(machine: &Machine) {
    let hangs = [
        ("spawn load_client redis 127.0.0.1:6379 'DEBUG SLEEP 100'", "in debugCommand"),
        ("spawn load_client redis 127.0.0.1:6379 'DEBUG POPULATE 20000000'", "in debugCommand"),
        ("kill -STOP $SERVER", "stopped by a signal"),
    ];
    for (hang, cause) in hangs {
        let has_begun_unseen = || {
            let [report, log] = run(
                machine,
                &format!(
                    r#"start_redis; watch -p $SERVER --slower-than requests=500ms --dumps dumps
                    spawn load_client --summary --connections 10 --rate 20000 redis 127.0.0.1:6379 'GET key:1'
                    sleep 6; {hang}; await is dumps_total 1; end_watch; kill -KILL $SERVER; report_of redis; next; cat log"#
                ),
            );
            let report = parse(&report);
            assert!(log.contains(cause), "{hang}: {log}{}", report["levels"]);
            report["why"]["unexplained_share"].as_f64() > Some(0.05)
        };
        assert!((0..30).any(|_| has_begun_unseen()), "{hang}");
    }
}

/// The load is far too much for this budget, so the timing pauses. The servers are stopped once the hooks have gone,
/// and nothing arrives after that pause: each client waits for its reply.
fn a_hang_that_begins_in_a_pause_is_found_after_it(machine: &Machine) {
    let [tcp, unix, log] = run(
        machine,
        r#"spawn_ready known_server loop 127.0.0.1:8001; TCP=$PID; spawn_ready known_server loop $PWD/socket; UNIX=$PID
        printf '[target.%s]\npid = %s\n' tcp $TCP unix $UNIX >config
        watch -c config --slower-than requests=1s --dumps dumps --max-overhead 1%
        for address in 127.0.0.1:8001 $PWD/socket; do spawn load_client --summary --connections 4 http $address /; done
        await grep -q 'too busy to be timed' log; sleep 0.5; kill -STOP $TCP $UNIX
        await is dumps_total 2; end_watch
        for label in tcp unix; do report_of $label; next; done; cat log; kill -CONT $TCP $UNIX"#,
    );
    for report in [tcp, unix] {
        Answer::of(&parse(&report)).cause("stopped", "run_loop");
    }
    assert_eq!(log.matches("was still unread after").count(), 2, "{log}");
}

/// It takes lines of a log. One sender stays connected, and one leaves after a while.
fn a_listener_that_never_replies_has_no_stalls(machine: &Machine) {
    let [_] = run(
        machine,
        &format!(
            r#"cat >sink.py <<END
import socketserver
class Sink(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        self.rfile.read()
with socketserver.ThreadingTCPServer(("127.0.0.1", 8001), Sink) as server:
    open("ready", "w").close()
    server.serve_forever()
END
            spawn_ready python3 sink.py; watch -p $PID --slower-than requests=100ms --dumps dumps {UNBOUNDED}
            send='exec 3>/dev/tcp/127.0.0.1/8001; echo "<13>all is well" >&3; exec sleep $0'
            spawn bash -c "$send" 100; bash -c "$send" 3
            await is 'requests_untimed_total' 1; sleep 1; check is stalls_total 0; end_watch; [ -z "$(ls dumps)" ]"#
        ),
    );
}

/// Three targets share a tracer, and two of them a directory.
fn a_signal_gives_each_directory_a_dump(machine: &Machine) {
    let [files] = run(
        machine,
        &format!(
            r#"for target in 1:ours 2:ours 3:theirs; do
                spawn_ready known_server loop 127.0.0.1:800${{target%:*}}
                printf '[target.t%s]\npid = %s\ndumps = "%s"\n' ${{target%:*}} $PID ${{target#*:}} >>config
            done
            watch -c config {UNBOUNDED}; kill -USR1 $TRACER; await is dumps_total 2; end_watch; dirname */*.data"#
        ),
    );
    assert_eq!(files.trim(), "ours\ntheirs");
}

/// The server is a grandchild of the watcher, as datool's own helpers are.
fn the_server_that_a_command_starts_is_watched(machine: &Machine) {
    let [_] = run(
        machine,
        &format!(
            r#"rm -f ready; watch {UNBOUNDED} -- sh -c 'known_server loop 127.0.0.1:8001 & echo $! >pid; wait'
            await test -e ready; ask 127.0.0.1:8001 20 /; await is request_duration_seconds_count 20
            check is processes 2; kill $(cat pid); wait $TRACER"#
        ),
    );
}

/// The first request only shows the watcher where the upstream is.
fn a_dump_sees_into_an_upstream(machine: &Machine) {
    let [report, log] = run(
        machine,
        &format!(
            r#"spawn_ready known_server loop 127.0.0.1:8002; UPSTREAM=127.0.0.1:8002 spawn_ready known_server loop 127.0.0.1:8001
            watch -p $PID --slower-than requests=20ms --dumps dumps {UNBOUNDED}
            ask 127.0.0.1:8001 1 /upstream; await is dumps_total 1; sleep 2; ask 127.0.0.1:8001 5 /upstream; await is dumps_total 2
            check has_count known_server 6; end_watch; report_of known_server; next; cat log"#
        ),
    );
    Answer::of(&parse(&report)).cause("reply", "take_a_nap");
    assert!(
        log.contains("cause: sleeping in take_a_nap (paths.c:")
            && log.contains("on 127.0.0.1:8002; for more"),
        "{log}"
    );
}

/// It is stopped, and so reads nothing. The target's thread waits for it in `read`.
fn a_dump_sees_into_an_upstream_that_hangs(machine: &Machine) {
    let [report] = run(
        machine,
        &format!(
            r#"spawn_ready known_server loop 127.0.0.1:8002; BEHIND=$PID
            UPSTREAM=127.0.0.1:8002 spawn_ready known_server loop 127.0.0.1:8001
            watch -p $PID --slower-than requests=500ms --dumps dumps {UNBOUNDED}
            ask 127.0.0.1:8001 30 /upstream; kill -STOP $BEHIND; spawn load_client http 127.0.0.1:8001 /upstream
            await is dumps_total 1; end_watch; report_of known_server"#
        ),
    );
    let cause = &parse(&report)["why"]["causes"][0];
    assert!(cause["kind"] == "reply" && cause["ends_in"] == "stopped", "{cause:#}");
}

/// Both pods start later, and listen on the same address in networks of their own. One has its cgroup as containerd
/// names it without systemd. While the other is throttled, this one waits for a neighbour.
fn pods_have_their_own_series_and_their_own_cpu_limits(machine: &Machine) {
    let [limited, free]: [Value; 2] = run(
        machine,
        &format!(
            r#"{CGROUPS}; cgroups=/sys/fs/cgroup; echo +cpu >$cgroups/cgroup.subtree_control; mkdir -p /var/log/pods
            watch --pod '*' --slower-than requests=150ms --dumps dumps {UNBOUNDED}
            start_pod() {{
                mkdir -p /var/log/pods/shop_$1_0a-$1 "$cgroups/$2"
                spawn_ready taskset 1 unshare -n sh -c "ip link set lo up; echo \$\$ >'$cgroups/$2/cgroup.procs'; exec known_server loop 127.0.0.1:80"
            }}
            ask_pod() {{ nsenter -t $1 -n load_client --requests $2 http 127.0.0.1:80 $3 >/dev/null; }}
            start_pod 1 kubepods-pod0a_1.slice; LIMITED=$PID; start_pod 2 kubepods-pod0a_2.slice:cri-containerd:ab; FREE=$PID
            await is processes 2; ask_pod $LIMITED 3 /; ask_pod $FREE 5 /; await has_count shop/1 3; await has_count shop/2 5

            echo '5000 100000' >$cgroups/kubepods-pod0a_1.slice/cpu.max; ask_pod $LIMITED 2 /burn
            await is_above 'stalls_total{{cause="throttling",target="shop/1"' 0; report_of shop_1; next
            echo 1 >$cgroups/kubepods-pod0a_2.slice:cri-containerd:ab/cpu.weight; spawn taskset 1 sh -c 'while :; do :; done'; HOG=$PID
            ask_pod $LIMITED 2 /burn & ask_pod $FREE 1 /burn; wait $!; stop $HOG || true
            await is_above 'stalls_total{{cause="neighbour",target="shop/2"' 0; end_watch; report_of shop_2
            stop_all; rmdir $cgroups/kubepods-pod0a_?.slice*; rm -r /var/log/pods"#
        ),
    )
    .map(|json| parse(&json));
    let kinds = [limited, free].map(|report| Answer::of(&report).causes[0].kind.clone());
    assert_eq!(kinds, ["throttling", "neighbour"]);
}
