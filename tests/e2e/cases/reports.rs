//! What people read.

use super::THREADS;
use crate::harness::*;

cases! {
    a_pid_alone_shows_system_calls_and_hung_threads: &["host", "5.10", "arm64"],
    two_hundred_threads_fit_a_screen: HOST,
    filters_narrow_the_report: HOST,
    names_stay_text: HOST,
}

fn a_pid_alone_shows_system_calls_and_hung_threads(machine: &Machine) {
    let text = machine.stdout("start endless; datool trace -p $PID -t 0.5; touch stop");
    for part in [
        "(endless)",
        "0 lost",
        "Call tree",
        "Latency",
        "clock_nanosleep",
        "failed (errno)",
        "Scheduling",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
    let hung = text.lines().rfind(|line| line.starts_with("hung (pid")).expect(&text);
    assert!(hung.contains("asleep for the whole trace in read"), "{hung}");
    // Debian's 5.10 has no wait channels.
    assert!(hung.ends_with("pipe_read") || machine.name == "5.10", "{hung}");
    assert!(!text.contains('\x1b'));
}

fn two_hundred_threads_fit_a_screen(machine: &Machine) {
    let output = machine.stdout(&format!(
        "datool trace {THREADS} -- threads 200 || [ $? = 7 ]; echo ===; datool report --per-thread"
    ));
    let (merged, apart) = output.split_once("===").unwrap();
    // These come and go with the machine's load, and the first line is the program's own.
    let is_remark =
        |line: &&str| ["warning: ", "Not seen: ", "~ "].iter().any(|it| line.starts_with(it));
    let lines = merged.lines().skip(1).filter(|line| !is_remark(line)).count();
    assert!(lines < 40 && merged.contains("worker-* (200 threads of pid"), "{merged}");
    assert!(merged.contains("2,000") && apart.contains("worker-199 (pid"));
    assert_eq!(apart.matches("└─ round_trip").count(), 200);
}

fn filters_narrow_the_report(machine: &Machine) {
    let record = format!("datool trace -q {THREADS} -- threads >/dev/null || [ $? = 7 ]");
    let tid = "$(datool report --per-thread | sed -n 's/.*worker-2 .*tid \\([0-9]*\\))/\\1/p' | head -n 1)";
    let report =
        machine.report(&format!("{record}; datool report --format json --tid {tid} --under nap"));
    report.assert_tree(&[("nap", 10, 0)]);
    assert_eq!((report.threads.len(), report.function("check").calls), (1, 0));
    let shallow = machine.stdout(&format!("{record}; datool report --depth 2"));
    assert!(shallow.contains("─ descend …") && !shallow.contains("─ nap"), "{shallow}");
    let csv = machine
        .stdout(&format!("{record}; datool report --format csv -o table.csv; cat table.csv"));
    assert!(
        csv.starts_with("name,module,kind,")
            && csv.contains("\ncheck,threads,user,assumed int,0,0,"),
        "{csv}"
    );
    machine.refuses(
        &format!("{record}; datool report --pid 1"),
        1,
        "no thread in the trace has that id",
    );
    machine.refuses(
        &format!("{record}; datool report --under decsend"),
        1,
        "did you mean `descend`",
    );
}

fn names_stay_text(machine: &Machine) {
    let output = machine.stdout(
        "objcopy --redefine-sym \"as_int=$(printf '=1+\\033]0;x\\007')\" $P/results app
        datool trace -q -u '=*' -- ./app; datool list app
        for format in text csv json; do CLICOLOR_FORCE=1 datool report --format $format; done
        datool report 2>errors | true; [ ! -s errors ]",
    );
    assert!(
        !output.contains("\x1b[2J")
            && !output.contains("\x1b]")
            && !output.contains(['\x07', '\u{9b}']),
        "{output:?}"
    );
    assert!(output.contains("=\\u{1b}[2J\\n") && output.contains("\n'=1+"), "{output}");
    let report = Report::parse(&output[output.find("{\"schema").unwrap()..]);
    assert_eq!(report.threads[0].comm, "=\x1b[2J\n\u{fffd}\u{9b}\"");
}
