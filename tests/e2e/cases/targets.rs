//! Targets that are chosen by their parent, their name or their cgroup.

use crate::harness::*;

cases! {
    a_tree_has_the_children_that_are_running: &["host", "5.10"],
    a_name_takes_processes_that_start_later: &["host", "6.1", "arm64"],
    a_container_is_traced_and_its_outside_is_not: &["6.12"],
    a_unit_takes_those_that_move_into_it: &["5.10", "6.12"],
    a_target_that_cannot_be_found_is_refused: &["6.12"],
}

/// Classic probes come one by one, and a breakpoint shows before its probe works. So `are_probed FILE N` reads
/// the log of `-v`, which has a line once all of a file's probes are live in one more process. That log
/// is too long for the usual `has_begun`.
const HAS_PROBES: &str = r#"has_probes() { ! datool doctor -p $1 >/dev/null 2>&1; }
    are_probed() { [ $(grep -c "probes in .*/$1, as" log) -ge $2 ]; }
    has_begun() { grep -q 'press Ctrl-C' log; }"#;

fn a_tree_has_the_children_that_are_running(machine: &Machine) {
    let start = "start sh -c '(threads 1; true); true'";
    let report =
        machine.report(&format!("{start}; attach -p $PID --tree -u nap; touch go; collect"));
    report.assert_tree(&[("nap", 10, 0)]);
    let report = machine.report(&format!(
        "{HAS_PROBES}; rm -f go; mkfifo line; sh -c 'read go <line; HOLD=1 threads 1 & wait' >/dev/null &
         attach -v -p $! --tree -u nap; echo >line; await are_probed threads 1; touch go; collect"
    ));
    report.assert_tree(&[("nap", 10, 0)]);
    let report = machine.report(&format!("{start}; attach -p $PID -f; touch go; collect"));
    report.assert_warns("add --tree");
}

/// The name is this test's own, and longer than the kernel keeps. Another process runs the same file.
fn a_name_takes_processes_that_start_later(machine: &Machine) {
    let report = machine.report(&format!(
        "{HAS_PROBES}; name=$(basename $PWD | tr -d .)-with-a-long-name; cp $P/threads $name; ln $name other
         start ./other 1; OTHER=$PID; start ./$name 1; FIRST=$PID
         attach -v --name $name -u nap; start ./$name 2; await are_probed $name 2
         has_probes $PID; ! has_probes $OTHER || exit 1
         touch go; wait $FIRST $PID $OTHER || true; kill -INT $TRACER; collect"
    ));
    report.assert_tree(&[("nap", 30, 0)]);
    report.assert_warns("1 process came during the trace");
}

pub(super) const CGROUPS: &str =
    "grep -q cgroup2 /proc/mounts || mount -t cgroup2 cgroup2 /sys/fs/cgroup";

fn a_container_is_traced_and_its_outside_is_not(machine: &Machine) {
    let bound = ["/programs", "/lib", "/lib64"]
        .map(|path| {
            format!(r#"{{"destination": "{path}", "source": "{path}", "options": ["bind"]}}"#)
        })
        .join(", ");
    let config = format!(
        r#"{{"ociVersion": "1.0.2", "root": {{"path": "root"}},
            "process": {{"args": ["/programs/threads", "1"], "env": ["HOLD=1"], "cwd": "/", "user": {{"uid": 0, "gid": 0}}}},
            "mounts": [{{"destination": "/proc", "type": "proc", "source": "proc"}}, {bound}],
            "linux": {{"cgroupsPath": "/boxes/one", "namespaces": [{{"type": "pid"}}, {{"type": "mount"}}]}}}}"#
    );
    for target in ["--container box1", "--cgroup /boxes"] {
        let report = machine.report(&format!(
            "{HAS_PROBES}; {CGROUPS}; mkdir root; echo '{config}' >config.json
             runc run --no-pivot box1 >/dev/null & BOX=$!; await test -e root/ready
             start threads 2; attach {target} -u nap
             ! has_probes $PID || exit 1
             touch go root/go; wait $PID $BOX || true; kill -INT $TRACER; collect"
        ));
        report.assert_tree(&[("nap", 10, 0)]);
    }
}

fn a_unit_takes_those_that_move_into_it(machine: &Machine) {
    let report = machine.report(&format!(
        "{HAS_PROBES}; {CGROUPS}; unit=/sys/fs/cgroup/system.slice/shop.service; mkdir -p $unit
         lacks_probes() {{ ! has_probes $1; }}
         start threads 2; GONE=$PID; start threads 1; attach -v --unit shop -u nap
         for pid in $GONE $PID; do echo $pid >$unit/cgroup.procs; await has_probes $pid; done; await are_probed threads 2
         echo $GONE >/sys/fs/cgroup/cgroup.procs; await lacks_probes $GONE
         touch go; wait $PID $GONE || true; kill -INT $TRACER; collect"
    ));
    report.assert_tree(&[("nap", 10, 0)]);
}

fn a_target_that_cannot_be_found_is_refused(machine: &Machine) {
    for (target, cause) in [
        ("--unit shoop", "no unit shoop is running"),
        ("--container 0123abcd", "no container with the id"),
        ("--container init", "no container with the id"),
        ("--cgroup /nowhere", "there is no cgroup"),
    ] {
        machine.refuses(
            &format!("{CGROUPS}; mkdir -p /sys/fs/cgroup/init.scope; datool trace {target}"),
            1,
            cause,
        );
    }
}
