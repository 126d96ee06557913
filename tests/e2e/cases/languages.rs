//! The functions of Python, Java and JavaScript in stacks. The programs in `tests/languages/` have known ones.
//!
//! `cargo xtask bench versions` sets `DATOOL_RUNTIMES` to a folder that has a folder for each other version.

use crate::harness::*;

cases! {
    python_has_its_stacks: HOST => timed,
    python_has_its_stacks_on_each_kernel: GUESTS,
    python_has_its_stacks_in_a_container: &["6.1"],
    a_child_leaves_its_parent_the_names: HOST,
    java_has_its_stacks: HOST => timed,
    javascript_has_its_stacks: HOST => timed,
    every_view_has_the_frames: HOST,
    a_runtime_that_is_not_read_says_so: HOST,
}

const PYTHON: (&str, &str) = ("known.py", include_str!("../../languages/known.py"));
const JAVA: (&str, &str) = ("Known.java", include_str!("../../languages/Known.java"));
const JAVASCRIPT: (&str, &str) = ("known.js", include_str!("../../languages/known.js"));

/// The line that ends with this comment, such as `known.py:12`.
fn line((file, text): (&str, &str), comment: &str) -> Option<String> {
    let index = text.lines().position(|line| line.ends_with(&format!(" {comment}"))).unwrap();
    Some(format!("{file}:{}", index + 1))
}

/// The program of this name in each of the other versions whose folders begin like this.
fn other_versions(folder: &str, program: &str) -> Vec<String> {
    let Some(all) = std::env::var_os("DATOOL_RUNTIMES") else { return Vec::new() };
    let folders = std::fs::read_dir(all).unwrap().map(|entry| entry.unwrap());
    let folders = folders.filter(|entry| entry.file_name().to_string_lossy().starts_with(folder));
    let programs =
        Vec::from_iter(folders.map(|it| format!("{}/bin/{program}", it.path().display())));
    assert!(!programs.is_empty(), "DATOOL_RUNTIMES has no {folder}");
    programs
}

/// Traces a program that is running already, with no flag for datool's sake. `pid` prints its id.
fn script(set_up: &str, command: &str, pid: &str) -> String {
    format!(
        "{set_up}
        rm -f done; start {command}; TARGET=$({pid}); attach -p $TARGET --sample 199 --waits
        touch go; await test -e done; kill -INT $TRACER; collect; kill -KILL $TARGET"
    )
}

fn trace(machine: &Machine, set_up: &str, command: &str) -> Report {
    println!("{command}");
    machine.report(&script(set_up, command, "echo $PID"))
}

/// Nearly all samples under `outer` must be whole, and have this path down to the line that spins.
#[track_caller]
fn assert_spins(stacks: &Stacks, source: (&str, &str), outer: &str, path: &str) {
    let (spins, calls) = (line(source, "spins"), line(source, "calls"));
    let is_right = |it: &Sampled| {
        it.stack.has(path)
            && it.cut_short == Some(false)
            && it.source == spins
            && it.lines.contains(&calls)
    };
    let (all, right) = (stacks.share(|it| it.stack.has(outer)), stacks.share(is_right));
    assert!(all > 0.25 && right > 0.8 * all, "{right} of {all} in {:#?}", stacks.sampled_stacks);
}

#[track_caller]
fn assert_python(stacks: &Stacks) {
    assert_spins(stacks, PYTHON, "through_c", "<module> > main > through_c > größe > compute");
    assert_eq!(stacks.wait("sleep", "main > doze").source, line(PYTHON, "sleeps"));
    // The kernel cannot read this thread's frames, since it never runs.
    let ongoing = stacks.wait("sleep", "sleeper > doze");
    assert_eq!((ongoing.ongoing, &ongoing.source), (1, &line(PYTHON, "sleeps")));
    let collects = |it: &Sampled| it.stack.0.iter().any(|name| name == "[garbage collection]");
    assert!(stacks.share(|it| collects(it) && it.stack.has("main > tidy")) > 0.02, "{stacks:#?}");
    assert_eq!(stacks.share(|it| collects(it) && it.stack.has("compute")), 0.0);
}

fn python_has_its_stacks(machine: &Machine) {
    let build = "gcc $LANGUAGES/embedded.c -l:libpython3.11.so.1 -o embedded";
    let debians = ["python3".to_owned(), "./embedded".to_owned()];
    for python in debians.into_iter().chain(other_versions("python", "python3")) {
        assert_python(&trace(machine, build, &format!("{python} $LANGUAGES/known.py")).stacks);
    }
}

fn write_python_program() -> String {
    format!("cat >known.py <<'END'\n{}END", PYTHON.1)
}

fn python_has_its_stacks_on_each_kernel(machine: &Machine) {
    assert_python(
        &trace(machine, &write_python_program(), "/usr/bin/python3.11 -S known.py").stacks,
    );
}

/// Its interpreter is on a file system that only the container has, and it has other ids than datool sees.
fn python_has_its_stacks_in_a_container(machine: &Machine) {
    let command = "unshare -pfm sh -c 'mount -t tmpfs own /etc; cp /usr/bin/python3.11 /etc/inside
                   PYTHONHOME=/usr exec /etc/inside -S known.py'";
    assert_python(
        &machine.report(&script(&write_python_program(), command, "pidof inside")).stacks,
    );
}

/// Until its `exec`, a child passes for its parent's program. Afterwards it has its interpreter at another address.
fn a_child_leaves_its_parent_the_names(machine: &Machine) {
    let program = r#"
import subprocess, time
def doze(): time.sleep(0.02)
open("ready", "w")
while True:
    child = subprocess.Popen(["./embedded", "-c", "import time; time.sleep(0.1)"])
    while child.poll() is None: doze()
"#;
    let report = machine.report(&format!(
        "gcc $LANGUAGES/embedded.c -l:libpython3.11.so.1 -o embedded
        cat >parent.py <<'END'{program}END
        start ./embedded parent.py; datool trace -p $PID -t 1.5 --waits=50us --format json"
    ));
    assert!(report.stacks.wait("sleep", "<module> > doze").count > 10);
    let is_unnamed = |wait: &&WaitSite| wait.stack.0.iter().any(|name| name == "[Python code]");
    assert_eq!(
        report.stacks.waits.iter().filter(is_unnamed).count(),
        0,
        "{:#?}",
        report.stacks.waits
    );
}

fn java_has_its_stacks(machine: &Machine) {
    let modes = ["java", "java -Xint", "java -XX:TieredStopAtLevel=1"].map(String::from);
    for java in modes.into_iter().chain(other_versions("openjdk", "java")) {
        let stacks =
            trace(machine, "javac -d . $LANGUAGES/Known.java", &format!("{java} Known")).stacks;
        let path = "Known.main > Known.holdMonitor > Known.repeat > Known.compute";
        assert_spins(&stacks, JAVA, "Known.repeat", path);
        assert_eq!(
            stacks.wait("sleep", "Known.holdLock > Known.doze").source,
            line(JAVA, "sleeps")
        );

        let (monitor, lock) =
            (stacks.wait("sleep", "Known.wantMonitor"), stacks.wait("sleep", "Known.wantLock"));
        assert_eq!((&monitor.source, &lock.source), (&line(JAVA, "enters"), &line(JAVA, "locks")));
        assert!(!monitor.idle && !lock.idle);
        assert!(lock.waker().doing.has("Known.holdLock > Known.doze"), "{lock:#?}");
        assert!(
            lock.waker().stack.has("Known.holdLock") && lock.waker().comm == "main",
            "{lock:#?}"
        );

        let idle = stacks.wait("sleep", "java.util.concurrent.ThreadPoolExecutor.getTask");
        assert!(idle.idle, "{idle:#?}");
    }
    let script = script("javac -d . $LANGUAGES/Known.java", "java Known", "echo $PID");
    let report = machine.json(&script);
    let mut threads = report["threads"].as_array().unwrap().iter();
    assert!(threads.any(|thread| thread["comm"] == "a-worker-with-a-long-name"));
}

fn javascript_has_its_stacks(machine: &Machine) {
    let installed =
        ["node", "node --no-opt --no-sparkplug", "node --no-opt --sparkplug --always-sparkplug"];
    let debians = "$DEBIAN_NODE/node".to_owned();
    // These have a second optimiser, whose code has no table of its lines.
    let others = other_versions("nodejs", "node");
    let newer =
        others.iter().filter(|node| node.contains("nodejs-22.6") || node.contains("nodejs-24"));
    let quicker = Vec::from_iter(
        newer.map(|node| format!("{node} --maglev --no-turbofan --no-maglev-inlining")),
    );
    for node in
        installed.map(String::from).into_iter().chain([debians]).chain(others).chain(quicker)
    {
        let stacks = trace(machine, "", &format!("{node} $LANGUAGES/known.js")).stacks;
        let anonymous = format!("(anonymous at {})", line(JAVASCRIPT, "anonymous").unwrap());
        assert_spins(
            &stacks,
            JAVASCRIPT,
            "repeat",
            &format!("main > forEach > {anonymous} > repeat > compute"),
        );
        assert_eq!(stacks.wait("sleep", "main > doze").source, line(JAVASCRIPT, "sleeps"));
        let collects =
            |it: &Sampled| it.stack.0.iter().any(|name| name.contains("Heap::CollectGarbage"));
        assert!(
            stacks.share(|it| collects(it) && it.stack.has("main > tidy")) > 0.01,
            "{stacks:#?}"
        );
    }
}

fn every_view_has_the_frames(machine: &Machine) {
    let record = script("", "python3 $LANGUAGES/known.py", "echo $PID");
    let found = machine.stdout(&format!(
        "{{ {record}; }} >/dev/null
        for format in text folded flamegraph html pprof perfetto; do
            datool report --format $format -o view >/dev/null
            zcat -f view | grep -ac doze
        done
        datool report --format parquet -o tables >/dev/null
        python3 -c \"import duckdb; print(sum('main;doze' in str(row) for row in duckdb.sql('from \\\"tables/waits.parquet\\\"').fetchall()))\""
    ));
    assert!(found.lines().count() == 7 && !found.lines().any(|count| count == "0"), "{found}");
}

/// Its program exports what Ruby's does.
fn a_runtime_that_is_not_read_says_so(machine: &Machine) {
    let report = machine.report(
        "echo 'int usleep(int); void ruby_init(void) { usleep(300000); } int main(void) { ruby_init(); usleep(300000); }' >ruby.c
        gcc -rdynamic ruby.c -o ruby; datool trace --waits --format json -- ./ruby",
    );
    report.assert_warns("ruby is Ruby, so its stacks have only native frames");
    assert!(!report.stacks.wait("sleep", "main > ruby_init").cut_short);
}
