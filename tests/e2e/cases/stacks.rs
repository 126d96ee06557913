//! Where a thread waited, on what, and for whom.

use crate::harness::*;

cases! {
    each_wait_has_its_stack_its_object_and_its_waker: EVERYWHERE => timed,
    a_wait_for_a_cpu_names_who_had_it_longest: &["host", "5.10"] => timed,
    a_blocked_wait_has_its_stack: &["host", "6.1"],
    a_goroutine_is_parked: &["host", "5.10", "arm64"],
    a_readier_is_known_by_its_stack: HOST,
    parks_that_cost_too_much_are_left_alone: HOST,
    slow_calls_show_their_stacks: HOST => timed,
    every_export_has_the_stacks: HOST,
    a_recording_holds_no_byte_of_a_stack: HOST,
    a_config_can_ask_for_waits: HOST,
    a_command_that_exits_after_its_only_wait_has_its_stack: HOST,
}

const MS: u64 = 1_000_000;

/// The line of a test program that has this comment.
pub(super) fn waiting_line(name: &str, source: &str) -> String {
    let index = source.lines().position(|line| line.contains("the line that waits")).unwrap();
    format!("{name}:{}", index + 1)
}

/// Two of the functions have return trampolines.
/// A waker's work is named only if it took a quarter of the wait, so the janitor needs its CPU.
fn each_wait_has_its_stack_its_object_and_its_waker(machine: &Machine) {
    let output = machine.stdout(
        "start stacks; attach -p $PID --waits=20ms -u handle_request,cache_get --returns trampoline
         touch go; await test -e done; sleep 0.1; kill -INT $TRACER; cat server; collect; kill $PID",
    );
    let (server, json) = output.split_once('\n').unwrap();
    let (port, server_pid) = server.split_once(' ').unwrap();
    let stacks = Report::parse(json).stacks;

    let lock = stacks.wait("sleep", "handle_request > lookup > cache_get");
    assert!(lock.stack.has("_start") && lock.stack.has("main") && !lock.cut_short, "{lock:#?}");
    assert_eq!(
        lock.source,
        Some(waiting_line("stacks.c", include_str!("../../programs/stacks.c")))
    );
    assert!(
        lock.count == 3 && lock.total_ns > 300 * MS && lock.on.starts_with("futex 0x"),
        "{lock:#?}"
    );
    let holder = lock.waker();
    assert!(holder.comm == "janitor" && holder.stack.has("janitor > release_cache"), "{holder:#?}");
    assert!(holder.doing.has("janitor > evict_all") && !lock.idle, "{holder:#?}");

    let holder = stacks.wait("sleep", "refresh > cache_get").waker();
    assert!(holder.doing.has("fetch_reply"), "{holder:#?}");
    assert!(holder.doing_on.as_ref().is_some_and(|on| on.starts_with("pipe ")), "{holder:#?}");
    let next = holder.waited_for.as_ref().unwrap_or_else(|| panic!("{holder:#?}"));
    assert!(next.comm == "backend" && next.doing.has("compose_reply"), "{next:#?}");
    assert_eq!(next.doing_on.as_deref(), Some("a timer"));

    let handler = stacks.wait("sleep", "on_signal");
    assert!(handler.stack.has("main > be_interrupted") && !handler.cut_short, "{handler:#?}");
    let file = &stacks.wait("sleep", "await_journal").on;
    assert!(file.starts_with("file /") && file.ends_with("/journal"), "{file}");
    let socket = stacks.wait("sleep", "ask_server");
    assert_eq!(socket.on, format!("a socket to 127.0.0.1:{port}"));
    // That one exits at once.
    assert!(
        socket.waker().pid.to_string() == server_pid && socket.waker().stack.has("ask_server"),
        "{socket:#?}"
    );

    let hang = stacks.wait("sleep", "main > hang");
    assert!(hang.ongoing == 1 && !hang.cut_short, "{hang:#?}");
    let for_work =
        stacks.waits.iter().find(|wait| wait.stack.has("backend") && wait.on.starts_with("futex"));
    assert!(for_work.is_some_and(|wait| wait.idle), "{for_work:#?}");
    assert!(
        ["compose_reply", "fetch_reply", "ask_server"]
            .iter()
            .all(|path| !stacks.wait("sleep", path).idle)
    );
}

fn a_wait_for_a_cpu_names_who_had_it_longest(machine: &Machine) {
    let stacks = machine.trace("--waits", "cpu_holders").stacks;
    assert_eq!(stacks.wait("runqueue", "starve").waker().comm, "hog", "{:#?}", stacks.waits);
}

fn a_blocked_wait_has_its_stack(machine: &Machine) {
    let stacks = machine.trace("--waits", "waits").stacks;
    assert!(stacks.wait("blocked", "stall").total_ns >= 80 * MS);
}

/// The waits for the mutex and for the channel.
fn parks_in_query(report: &Report) -> [&WaitSite; 2] {
    ["a sync.Mutex", "a channel, to receive"].map(|on| {
        let found =
            report.stacks.waits.iter().find(|wait| wait.on == on && wait.stack.has("main.query"));
        found.unwrap_or_else(|| panic!("{on}: {:#?}", report.stacks.waits))
    })
}

/// On arm64 that takes a later Go than Debian's.
fn a_readier_is_known_by_its_stack(machine: &Machine) {
    for readier in parks_in_query(&machine.trace("--waits", "handover")).map(WaitSite::waker) {
        assert!(
            readier.stack.has("main.rebuild") && readier.doing.has("time.Sleep"),
            "{readier:#?}"
        );
    }
}

fn a_goroutine_is_parked(machine: &Machine) {
    let report = machine.trace("--waits -u main.query", "handover");
    let [mutex, channel] = parks_in_query(&report);
    assert!(mutex.state == "parked" && mutex.total_ns > 100 * MS && !mutex.cut_short, "{mutex:#?}");
    assert!(mutex.waker().stack.has("runtime.ready"), "{mutex:#?}");
    let query = report.function("main.query");
    assert!(
        query.calls == 1 && query.waits.parked_ns >= mutex.total_ns + channel.total_ns - MS,
        "{query:?}"
    );
}

fn parks_that_cost_too_much_are_left_alone(machine: &Machine) {
    let report = machine.trace("--waits", "handover chatter");
    report.assert_warns("goroutines park too often");
    assert!(
        !report
            .stacks
            .waits
            .iter()
            .any(|wait| wait.state == "parked" && wait.stack.has("main.query"))
    );
}

fn slow_calls_show_their_stacks(machine: &Machine) {
    let output = machine.stdout(
        "datool trace -u handle_request --waits -- stacks requests; echo ===
         datool report --slowest 1 --explain handle_request; echo ===
         datool trace -q -u both --sample 500 -- loops; datool report --slowest 1",
    );
    let [report, waits, samples] = output.split("===").collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    let line = waiting_line("stacks.c", include_str!("../../programs/stacks.c"));
    let path = format!("handle_request > lookup > cache_get ({line}) > pthread_mutex_lock");
    for expected in [&path, "woken by janitor/", "which ran for about", "like waiting for work"] {
        assert!(report.contains(expected), "{expected}: {report}");
    }
    let (slowest, explanation) =
        waits.split_once("% of the extra time: ").unwrap_or_else(|| panic!("{waits}"));
    assert!(slowest.contains(&path) && slowest.contains("release_cache"), "{waits}");
    assert!(explanation.lines().nth(1).is_some_and(|first| first.contains(&path)), "{waits}");
    assert!(samples.contains("≈") && samples.contains("both > heavy"), "{samples}");
}

fn every_export_has_the_stacks(machine: &Machine) {
    let output = machine.stdout(
        "datool trace -q --waits -- stacks requests; datool report --format folded; echo ===
         datool report -o waits.pprof; HOME=. go tool pprof -sample_index=off_cpu -traces waits.pprof; echo ===
         datool report -o waits.pftrace; strings waits.pftrace",
    );
    let [folded, pprof, perfetto] = output.split("===").collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    let line = folded.lines().find(|line| {
        line.contains(";handle_request;lookup;cache_get;") && line.contains("[asleep]")
    });
    let (_, ns) = line.and_then(|line| line.rsplit_once(' ')).unwrap_or_else(|| panic!("{folded}"));
    let has_only_waits = folded.lines().all(|line| line.contains("] ") && !line.contains("_[k] "));
    assert!(ns.parse::<u64>().unwrap() > 100 * MS && has_only_waits, "{folded}");
    assert!(folded.contains("backend;[waiting for work];"), "{folded}");
    assert!(pprof.contains("cache_get") && pprof.contains("lookup"), "{pprof}");
    assert!(
        perfetto.contains("asleep on futex") && perfetto.contains("release_cache"),
        "{perfetto}"
    );
}

/// The shell keeps its environment on its stack, and `read` the line.
fn a_recording_holds_no_byte_of_a_stack(machine: &Machine) {
    let text = machine.stdout(
        "SECRET=swordfish datool trace -q --waits --sample 5000 -- sh -c '(sleep 0.1; echo $SECRET; sleep 0.1) | cat >/dev/null'
         python3 $TOOLS/chunks.py datool.data | zstd -dc | strings",
    );
    assert!(text.contains("\"note\":\"stack\"") && !text.contains("swordfish"), "{text}");
}

fn a_config_can_ask_for_waits(machine: &Machine) {
    let min_ns = |line: &str| {
        let script =
            format!("echo '{line}' >a.toml; datool trace -c a.toml --format json -- sleep 0.01");
        machine.json(&script)["min_wait_ns"].as_u64()
    };
    assert_eq!(
        ["waits = true", "waits = \"5ms\"", "waits = false"].map(min_ns),
        [Some(MS), Some(5 * MS), None]
    );
}

fn a_command_that_exits_after_its_only_wait_has_its_stack(machine: &Machine) {
    let stacks = machine.trace("--waits=100ms", "sleep 0.3").stacks;
    assert!(!stacks.wait("sleep", "clock_nanosleep").cut_short, "{:#?}", stacks.waits);
}
