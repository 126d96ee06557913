//! What a fleet uses: Prometheus, DuckDB, and the files in `deploy/`. `systemd` runs the unit, and
//! `cargo xtask bench kubernetes spark` adds Kubernetes and Spark.

use serde_json::{Value, json};

use super::{
    servers::REDIS,
    targets::CGROUPS,
    watch::{UNBOUNDED, WATCH, watch},
};
use crate::harness::*;

cases! {
    prometheus_has_the_p99_of_a_trace: HOST => timed,
    duckdb_adds_the_tables_of_two_hosts_up: HOST,
    systemd_takes_the_unit: HOST,
    a_container_with_the_privileges_of_the_manifest_traces_a_pod: &["6.12"],
}

/// Three commands in a hundred take 12 ms, so that the p99 is in the middle of a bucket.
fn prometheus_has_the_p99_of_a_trace(machine: &Machine) {
    let output = machine.stdout(&format!(
        r#"{WATCH}
        {REDIS}; DEPLOY=$TOOLS/../../deploy
        attach -p $SERVER -u processCommand; TRACE=$TRACER; mv log trace.log
        watch -p $SERVER -u processCommand --requests --dumps dumps {UNBOUNDED}
        for round in $(seq 30); do yes 'get key' | head -n 32; echo debug sleep 0.012; done | redis-cli -s socket >/dev/null
        printf '*1\r\n$4\r\nping\r\n%.0s' 1 2 | redis-cli -s socket --pipe >/dev/null; await is_above requests_untimed_total 0
        kill -INT $TRACE; wait $TRACE; cat report; echo ===
        fetch /metrics | promtool check metrics >&2; promtool test rules $DEPLOY/../tests/tools/alerts.yml >&2
        python3 $TOOLS/ask_prometheus.py $URL $DEPLOY; stop"#
    ));
    let (report, seen) = output.split_once("===").unwrap();
    let [report, seen] = [report, seen].map(|json| serde_json::from_str::<Value>(json).unwrap());
    let traced = &report["functions"][0];
    assert_eq!(seen["calls"].as_f64(), traced["calls"].as_f64());
    let bounds_s =
        Vec::from_iter(seen["bounds_s"].as_array().unwrap().iter().map(|it| it.as_f64().unwrap()));
    let bucket = |seconds: f64| bounds_s.partition_point(|bound| *bound < seconds);
    assert_eq!(
        bucket(seen["p99_s"].as_f64().unwrap()),
        bucket(traced["latency_ns"]["p99"].as_f64().unwrap() / 1e9),
        "{seen}\n{traced}"
    );
    assert_eq!((&seen["empty_panels"], &seen["unknown_metrics"]), (&json!([]), &json!([])));
    assert_eq!(seen["answered_queries"], 3, "those of the manual");
}

fn duckdb_adds_the_tables_of_two_hosts_up(machine: &Machine) {
    let seen = machine.json(
        "sh $TOOLS/trace_two_hosts.sh; python3 $TOOLS/add_up_tables.py duckdb alpha.json beta.json",
    );
    for (name, totals) in seen.as_object().unwrap() {
        assert!(
            totals["tables"] == totals["json"] && totals["json"] != json!([]),
            "{name}: {totals}"
        );
    }
    machine.refuses(
        "datool report $TOOLS/../../examples/shop.data --format parquet",
        2,
        "a directory of tables",
    );
}

fn systemd_takes_the_unit(machine: &Machine) {
    let output = machine.run(
        "DEPLOY=$TOOLS/../../deploy; sed \"s|/usr/bin/datool|$P/datool|\" $DEPLOY/datool-watch.service >datool-watch.service
         systemd-analyze verify --man=no ./datool-watch.service
         sed \"s/redis-server/none-$$/; s/^unit = .*/name = 'none-$$'/\" $DEPLOY/watch.toml >config; datool watch -c config --dry-run 2>log",
    );
    assert!(output.status == 0 && output.stderr.is_empty(), "{output:#?}");
}

/// The pod is a container of another user, with the folder and the cgroup that a kubelet would give it.
fn a_container_with_the_privileges_of_the_manifest_traces_a_pod(machine: &Machine) {
    let manifest = include_str!("../../../deploy/kubernetes.yaml");
    let values = |key: &'static str| {
        manifest
            .lines()
            .filter_map(move |line| line.trim().trim_start_matches("- ").strip_prefix(key))
    };
    let capabilities = Vec::from_iter(
        values("add: [")
            .flat_map(|list| list.trim_end_matches(']').split(", "))
            .map(|it| format!("CAP_{it}")),
    );
    let bind = |path: &str, access| json!({"destination": path, "source": path, "options": ["rbind", access]});
    let container = |args: Value,
                     uid: u32,
                     capabilities: &[String],
                     own_mounts: Vec<Value>,
                     linux: Value| {
        let mut mounts = vec![
            json!({"destination": "/proc", "type": "proc"}),
            json!({"destination": "/sys", "type": "sysfs", "options": ["ro"]}),
        ];
        mounts.extend(
            ["/programs", "/lib", "/lib64"]
                .map(|path| bind(path, "ro"))
                .into_iter()
                .chain(own_mounts),
        );
        json!({
            "ociVersion": "1.0.2", "root": {"path": "root", "readonly": uid == 0}, "mounts": mounts, "linux": linux,
            "process": {
                "args": args, "cwd": "/", "user": {"uid": uid, "gid": uid}, "noNewPrivileges": true,
                "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            },
        })
    };
    let namespaces = |kinds: [&str; 2]| kinds.map(|kind| json!({"type": kind}));
    let cgroup = "/kubepods.slice/kubepods-pod0a_1b.slice/one";
    let pod = container(
        json!(["/programs/service"]),
        1000,
        &[],
        Vec::new(),
        json!({"cgroupsPath": cgroup, "namespaces": namespaces(["pid", "mount"])}),
    );
    let host_paths = values("hostPath: {path: ").map(|rest| rest.split([',', '}']).next().unwrap());
    let watcher = container(
        json!([
            "/programs/datool",
            "watch",
            "--pod",
            "shop/cart-*",
            "--slower-than",
            "serve=150ms",
            "--dumps",
            "/var/lib/datool",
            "--max-overhead",
            "1000%"
        ]),
        0,
        &capabilities,
        host_paths
            .map(|path| bind(path, if path == "/var/lib/datool" { "rw" } else { "ro" }))
            .collect(),
        json!({"namespaces": namespaces(["cgroup", "mount"])}),
    );
    assert!(manifest.contains("hostPID: true") && !manifest.contains("privileged: true"));
    let output = watch(
        machine,
        &format!(
            "{CGROUPS}; mkdir -p pod/root watcher/root /var/lib/datool /var/log/pods/shop_cart-1_0a-1b; chmod 777 pod/root
             echo '{pod}' >pod/config.json; echo '{watcher}' >watcher/config.json
             start ./$NAME; : >log; runc run --no-pivot -b watcher watcher 2>log & TRACER=$!; await is_tracing; URL=http://127.0.0.1:9747
             runc run --no-pivot -b pod cart >/dev/null & await is_above $SERVED 200
             check is processes 1; datool doctor -p $PID >&2
             runc kill cart HUP; await is dumps_total 1; runc kill watcher TERM; wait $TRACER; runc kill cart KILL; kill $PID
             datool report /var/lib/datool/*.data --format json; rm -r /var/lib/datool /var/log/pods; echo ==="
        ),
    );
    let (json, log) = output.split_once("===").unwrap();
    Answer::of(&serde_json::from_str(json).unwrap()).cause("code", "serve > rebuild_index");
    // An emulated runc can stay in the pod's cgroup for so long that it is searched for the function.
    // It runs itself again through a detached mount of its own file, whose path is `/`.
    let is_of_runc = |line: &str| {
        line.contains("so far no function matches")
            && (line.contains("runc") || line.contains(" in / or its libraries"))
    };
    assert!(log.lines().all(|line| !line.starts_with("warning") || is_of_runc(line)), "{log}");
}
