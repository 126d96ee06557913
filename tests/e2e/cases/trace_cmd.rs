//! The text of the real trace-cmd, in each of its layouts, says what the kernel's own text says.

use crate::harness::*;

cases! {
    every_layout_gives_the_same_report: &["6.12"],
}

/// The events go into a buffer of their own too, whose name then starts each line. trace-cmd gets
/// no kernel symbols, which it would take seconds to read for each layout.
const RECORD: &str = r#"
    mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing
    trap 'cd /sys/kernel/tracing; trace-cmd reset -a -d; : >uprobe_events; : >kprobe_events; cd; umount /sys/kernel/tracing' EXIT
    for name in descend nap; do
        place=$P/threads:$(datool list threads $name | grep -o '0x[0-9a-f]*')
        printf '%s\n' "p:probe/$name $place" "r:probe/${name}__return $place \$retval" >>uprobe_events
    done
    printf '%s\n' 'p:probe/sleep_in do_nanosleep' 'r:probe/sleep_out do_nanosleep $retval' >>kprobe_events
    cd - >/dev/null; events='-e probe -e sched_switch -e sched_waking -e sched_wakeup'
    extract() { unshare -m sh -ec "mount --bind /dev/null /proc/kallsyms; trace-cmd extract $*" >&2; }
    show() { echo "=== $*"; "$@" >text; datool report text --format json; }
    trace-cmd start -B own $events; threads 1 >/dev/null || true; trace-cmd stop -B own
    extract -B own -o own.dat
    trace-cmd start $events; threads 1 >/dev/null || true; trace-cmd stop
    show cat /sys/kernel/tracing/trace
    echo 1 >/sys/kernel/tracing/options/latency-format; show cat /sys/kernel/tracing/trace
    echo 0 >/sys/kernel/tracing/options/latency-format; extract
    for flags in '' -l -R -N -t -w --ts-diff --align-ts '-l -R -t' '-i own.dat' '-l -i own.dat'; do
        show trace-cmd report $flags
    done"#;

fn every_layout_gives_the_same_report(machine: &Machine) {
    let output = machine.stdout(RECORD);
    let layouts = output.split("=== ").skip(1).map(|part| part.split_once('\n').unwrap());
    let reports: Vec<_> = layouts.map(|(layout, json)| (layout, Report::parse(json))).collect();
    assert_eq!(reports.len(), 13);
    let expected = reports[0].1.function("nap");
    for (layout, report) in &reports {
        let (paths, nap) = (report.paths(), report.function("nap"));
        let counts =
            paths.iter().map(|(path, found)| (path.as_str(), found.calls, found.incomplete));
        assert_eq!(
            Vec::from_iter(counts),
            [
                ("descend", 10, 0),
                ("descend>descend", 10, 0),
                ("descend>descend>descend", 10, 0),
                ("descend>descend>descend>nap", 10, 0),
                ("descend>descend>descend>nap>sleep_in", 10, 0),
            ],
            "{layout}"
        );
        assert!(
            report.warnings.iter().all(|text| text.contains("no flags")),
            "{layout}: {report:?}"
        );
        let sched = &report.thread("worker-0").sched;
        assert!(sched.unseen_wakeups == 0 && nap.waits.runqueue_ns > 0, "{layout}: {sched:?}");
        // Layouts round each stamp to a microsecond in their own ways.
        let is_same_run = !layout.contains("own.dat");
        for (found_ns, expected_ns) in
            [(nap.total_ns, expected.total_ns), (nap.waits.sleep_ns, expected.waits.sleep_ns)]
        {
            assert!(!is_same_run || found_ns.abs_diff(expected_ns) <= 20_000, "{layout}: {nap:?}");
        }
    }
}
