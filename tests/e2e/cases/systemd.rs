//! The package's unit, under Debian's systemd in a guest.

use super::watch::WATCH;
use crate::harness::*;

cases! {
    one_line_of_config_watches_nginx_and_its_upstream: &["systemd"] => timed,
    functions_and_perf_maps_work_in_the_units_sandbox: &["systemd"] => timed,
    units_are_found_by_alias_and_by_template: &["systemd"] => timed,
}

/// `begin` starts the unit with the config on its input. `log` fetches what it has said since. `note_objects` lists
/// what it has in the kernel, and `is_all_gone` checks that none of that and none of its processes is left.
const UNIT: &str = r#"
    [ -e /usr/bin/datool ] || { dpkg --install $PACKAGES/*.deb >&2; systemctl daemon-reload; mkdir /etc/datool; }
    URL=http://127.0.0.1:9747; CGROUP=/sys/fs/cgroup/system.slice/datool-watch.service
    trap 'log; cat log >&2; systemctl stop datool-watch' EXIT
    log() { journalctl --quiet --output cat --unit datool-watch --after-cursor "$(cat cursor)" >log; }
    has_said() { log; grep -q "$1" log; }
    is_healthy() { fetch /healthz >/dev/null 2>&1; }
    begin() {
        cat >/etc/datool/watch.toml; rm -rf /var/lib/datool
        journalctl --quiet --lines 0 --show-cursor | sed 's/.*cursor: //' >cursor
        systemctl start datool-watch; await is_healthy
    }
    note_objects() {
        for pid in $(cat $CGROUP/cgroup.procs); do cat /proc/$pid/fdinfo/* 2>/dev/null || true; done | grep -E '^(map|prog|link)_id' >objects
    }
    is_all_gone() { [ $(bpf_alive <objects) = 0 ] && [ -z "$(cat $CGROUP/cgroup.procs 2>/dev/null)" ]; }
    service() { printf '[Service]\nExecStart=%s\n' "$2" >/etc/systemd/system/$1.service; }
    "#;

#[track_caller]
fn run(machine: &Machine, script: &str) -> String {
    machine.stdout(&format!("{WATCH}\n{UNIT}\n{script}"))
}

fn one_line_of_config_watches_nginx_and_its_upstream(machine: &Machine) {
    let app = include_str!("../../servers/apps/slow_report.py");
    let output = run(
        machine,
        &format!(
            r#"cat >/app.py <<'END'
{app}
END
            service app '/usr/bin/python3 /app.py'; mkdir -p /var/log/nginx /var/lib/nginx
            echo 'server {{ listen 80; location / {{ proxy_pass http://127.0.0.1:8000; }} }}' >/etc/nginx/conf.d/app.conf
            get() {{ load_client --one-shot --think-ms 200 --requests $1 http 127.0.0.1:80 $2 >/dev/null; }}
            COUNT='request_duration_seconds_count{{address="0.0.0.0:80",target="nginx"'
            systemctl daemon-reload; systemctl start app nginx; await busybox wget -q -O /dev/null http://127.0.0.1/ 2>/dev/null
            echo 'unit = "nginx"' | begin; get 10 /; await is $COUNT 10

            systemctl restart nginx; get 10 /; await is $COUNT 20
            systemctl reload nginx; get 10 /; await is $COUNT 30
            echo 'keep = "20s"' >>/etc/datool/watch.toml; get 100 / & CLIENT=$!
            systemctl reload datool-watch; await is tracer_starts_total 2; wait $CLIENT; await is $COUNT 130

            get 60 /; get 1 /report; await has_said 'cause: sleeping in build_report (app.py:'
            check is 'stalls_total{{cause="sleep",target="nginx"' 1
            datool report --format json $(sed -n 's/.*build_report.*datool report //p' log)

            for ending in stop kill 'kill --signal KILL'; do
                systemctl start datool-watch; await is_healthy; note_objects
                systemctl $ending datool-watch; await is_all_gone; systemctl stop datool-watch
            done
            for pid in $(pidof nginx python3); do datool doctor -p $pid >&2; done; systemctl stop app nginx"#
        ),
    );
    Answer::of(&serde_json::from_str(&output).unwrap()).cause("reply", "build_report");
}

/// The signal for a dump goes to all the unit's processes, since `--kill-whom` needs systemd 252.
fn functions_and_perf_maps_work_in_the_units_sandbox(machine: &Machine) {
    let text = run(
        machine,
        r#"start ./$NAME; SERVICE=$PID; start generated early
        printf 'max-overhead = "1000%%"\n[target.one]\npid = %s\nuser = "serve"\n[target.made]\npid = %s\n' $SERVICE $PID | begin
        grows $SERVED; touch go; await test -e done
        systemctl kill --signal USR1 datool-watch; await is dumps_total 2; check is tracer_starts_total 2
        datool report /var/lib/datool/made-* --format folded; kill $PID
        note_objects; systemctl kill --signal KILL datool-watch; await is_all_gone; datool doctor -p $SERVICE >&2; kill $SERVICE"#,
    );
    assert!(text.contains("main;hot_loop"), "{text}");
}

/// A unit that another one has inside it, as a container does, is none of the host's.
fn units_are_found_by_alias_and_by_template(machine: &Machine) {
    run(
        machine,
        r#"service shop-server '/programs/known_server loop 127.0.0.1:8001'; service web@ '/programs/known_server loop 127.0.0.1:%i'
        printf '[Install]\nAlias=shop.service\n' >>/etc/systemd/system/shop-server.service
        systemctl enable --now shop-server >&2; systemctl start web@8002
        service shop-server@ '/programs/known_server loop 127.0.0.1:%i'; systemctl start shop-server@8004
        inside=/sys/fs/cgroup/system.slice/harness.service/system.slice/inner.service; mkdir -p $inside
        start ./$NAME; echo $PID >$inside/cgroup.procs
        printf '[[target]]\nunit = "%s"\n' shop web inner | begin; systemctl start web@8003
        await is 'processes{target="web"' 2; check is 'processes{target="shop"' 1
        check is 'target_matched{target="inner"' 0; check is target_matched 2; await has_said 'no unit inner is running'
        kill $PID; systemctl stop shop shop-server@8004 web@8002 web@8003"#,
    );
}
