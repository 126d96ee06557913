//! What is particular to jump probes. The other modules' tests also run with them, as `jumps::...`.

use std::collections::BTreeMap;

use super::{THREADS, assert_threads_tree};
use crate::harness::*;

cases! {
    hits_merge_with_the_kernels_events: X86,
    registers_flags_the_red_zone_and_errno_are_kept: X86,
    signals_may_interrupt_a_probe_and_never_return: HOST,
    children_of_every_kind_are_told_apart: X86,
    seccomp_kills_nothing: X86,
    the_command_inherits_nothing_of_the_patching: HOST,
    an_exec_brings_breakpoints: HOST,
    a_killed_datool_leaves_stubs_that_record_nothing: X86,
    a_trace_that_began_earlier_keeps_its_later_probes_off_the_jumps: &["6.12"],
    sentinels_that_keep_off_the_jumps_get_a_warning: &["6.12"],
    a_full_ring_counts_every_lost_hit: HOST,
    what_cannot_jump_keeps_breakpoints_and_says_why: HOST,
    a_handler_that_unwinds_finds_no_stub: HOST,
    a_program_that_changes_its_mappings_runs_and_is_counted_or_warned_of: &["host", "6.12"],
    no_call_moves_where_a_shadow_stack_may_come: HOST,
    a_function_that_the_kernel_cannot_probe_gets_a_jump: HOST,
    a_burst_of_five_million_calls_is_taken_whole: HOST => timed,
    stacks_lead_through_the_stubs: HOST,
    generated_programs_print_the_same_and_are_counted_exactly: HOST,
    most_of_redis_and_python_gets_jumps: HOST,
    only_a_command_on_x86_can_have_them: &["host", "arm64"],
}

const JUMP: &str = "--user-probes jump";

/// Traces a mode of `jumpy`, and returns the report and the number that it has printed.
#[track_caller]
fn jumpy(machine: &Machine, flags: &str, mode: &str) -> (Report, u64) {
    let output =
        machine.stdout(&format!("datool trace {JUMP} --format json {flags} -- jumpy {mode}"));
    let (count, json) = output.split_once('\n').unwrap();
    (Report::parse(json), count.parse().unwrap())
}

#[track_caller]
fn assert_all_jump(report: &Report) {
    let is_fallback = |text: &&String| text.contains("breakpoints") || text.contains("no jumps");
    assert_eq!(report.warnings.iter().find(is_fallback), None);
}

fn hits_merge_with_the_kernels_events(machine: &Machine) {
    let report = machine.trace(&format!("{JUMP} {THREADS}"), "threads");
    assert_all_jump(&report);
    assert_threads_tree(&report);
    let kernel = if machine.name == "host" { "" } else { "-k get_timespec64" };
    let flags = format!("{JUMP} -u nap,libc:usleep --syscalls {kernel}");
    let report = machine.trace(&flags, "threads");
    assert_all_jump(&report);
    let sleep = report.paths()["nap>usleep>clock_nanosleep"];
    assert!(sleep.calls == 40 && sleep.off_cpu_ns >= 40 * 1_000_000, "{sleep:?}");
    assert!(
        kernel.is_empty()
            || report.paths()["nap>usleep>clock_nanosleep>get_timespec64"].calls == 40
    );
    // Those that datool has the command make are not its own.
    let with_breakpoints = machine.trace("-u nap,libc:usleep --syscalls", "threads");
    assert_eq!(report.function("close").calls, with_breakpoints.function("close").calls);
}

fn registers_flags_the_red_zone_and_errno_are_kept(machine: &Machine) {
    let (report, _) = jumpy(machine, "--regions -u step,transparent,in_red_zone,by_flags", "state");
    assert_all_jump(&report);
    report.assert_tree(&[
        ("step", 77, 0),
        ("transparent", 128, 0),
        ("in_red_zone", 10, 0),
        ("in_red_zone>sum", 10, 0),
        ("by_flags", 10, 0),
    ]);
}

fn signals_may_interrupt_a_probe_and_never_return(machine: &Machine) {
    let (report, calls) = jumpy(machine, "-u step", "signals");
    let step = report.function("step");
    assert_eq!((step.calls, step.incomplete, report.events.lost), (calls, 0, 0));
    assert!(report.paths()["step>step"].calls > 0);

    // The ring goes round many times over the slots that were left, and the last 6,000 calls all fit.
    let (report, _) = jumpy(machine, "-u step,spin --rings 1 --buffer-size 256K", "escapes");
    assert!(report.paths()["step"].calls >= 6000, "{:?}", report.paths());
}

fn children_of_every_kind_are_told_apart(machine: &Machine) {
    let (report, calls) = jumpy(machine, "-u step", "children");
    report.assert_tree(&[("step", calls, 0)]);
    let (report, _) = jumpy(machine, "-u step -f", "children");
    assert_all_jump(&report);
    assert_eq!(report.threads.len(), 4, "{:#?}", report.threads);
    let mut calls = Vec::from_iter(report.threads.iter().map(|thread| thread.tree[0].calls));
    calls.sort_unstable();
    assert_eq!(calls, [10, 20, 30, 40]);
}

fn seccomp_kills_nothing(machine: &Machine) {
    for mode in ["filtered", "strict"] {
        let (report, _) = jumpy(machine, "-u step", mode);
        report.assert_tree(&[("step", 100, 0)]);
        let has_trapped =
            report.warnings.iter().any(|text| text.contains("gave up the time-stamp"));
        assert_eq!(has_trapped, mode == "strict");
    }
}

fn the_command_inherits_nothing_of_the_patching(machine: &Machine) {
    let flags = format!("{JUMP} -u step,libc:puts");
    assert_all_jump(&machine.trace(&flags, "jumpy inheritance"));
    // As another user, who must not be able to change the gate or the stubs.
    let report = machine.report(&format!(
        "SUDO_UID=65534 SUDO_GID=65534 datool trace {flags} --format json --report report -- jumpy until >output &
        await test -e ready; grep datool-jumps /proc/$(cat pid)/maps >maps; touch stop; wait $!
        [ $(wc -l <maps) = 4 ]; if grep ' .w.. ' maps; then exit 1; fi; cat report"
    ));
    assert!(report.function("step").calls >= 5);
}

fn an_exec_brings_breakpoints(machine: &Machine) {
    let report = machine.report(&format!(
        "datool trace {JUMP} -u step --format json --report report -- jumpy exec >output 2>log &
        await grep -q 'an exec ended the jump probes' log; touch go; wait $!; cat report"
    ));
    report.assert_tree(&[("step", 7, 0)]);
}

fn a_killed_datool_leaves_stubs_that_record_nothing(machine: &Machine) {
    let output = machine.stdout(&format!(
        "datool trace {JUMP} -u step --rings 1 -- jumpy until >output 2>log & TRACER=$!
        await test -e ready; PID=$(cat pid)
        rings=/proc/$PID/map_files/$(awk '/datool-rings/ {{ print $1; exit }}' /proc/$PID/maps)
        counts() {{ dd if=$rings bs=4096 count=2 2>/dev/null | md5sum; }}
        has_changed() {{ [ \"$(counts)\" != \"$before\" ]; }}
        before=$(counts); await has_changed
        datool trace -q -p $PID -u step -t 0.1 2>second
        datool trace -q -f -u step -- jumpy >/dev/null 2>>second
        if datool doctor -p $PID --repair 2>>second; then exit 1; fi
        kill -KILL $TRACER; wait $TRACER || true
        sleep 0.3; before=$(counts); sleep 0.3; if has_changed; then exit 1; fi
        is_given_back() {{ [ $(stat -L -c %b $rings) -lt 1000 ]; }}; await is_given_back
        touch stop; await test -s output; cat output second"
    ));
    assert!(
        output.starts_with("5\n")
            && output.contains("only a restart removes them")
            && output.matches("has jump probes from an earlier trace").count() == 2,
        "{output}"
    );
}

/// The first trace has looked for jumps once, for `threads`, before there are any.
fn a_trace_that_began_earlier_keeps_its_later_probes_off_the_jumps(machine: &Machine) {
    let output = machine.stdout(&format!(
        "mkdir late; mkfifo now
        datool trace -q -f -u $P/threads:nap -u step 2>log -- \\
            sh -c ': >begun; read line <now; cd late; exec jumpy until >output' & TRACER=$!
        await test -e begun
        datool trace -q {JUMP} -u step -- jumpy until >output & JUMPER=$!
        await test -e ready; echo >now
        await grep -q 'has jump probes from an earlier trace' log
        touch stop late/stop; wait $JUMPER; wait $TRACER; head -n 1 output"
    ));
    assert_eq!(output, "5\n");
}

/// `longjmp` is in libc, which the process with jumps has too.
fn sentinels_that_keep_off_the_jumps_get_a_warning(machine: &Machine) {
    let report = machine.report(&format!(
        "datool trace -q {JUMP} -u step -- jumpy until >output & JUMPER=$!
        await test -e ready; datool trace -f -u attempt --format json --report report -- jump >/dev/null
        touch stop; wait $JUMPER; cat report"
    ));
    report.assert_warns("may be paired wrongly, as libc.so.6 gets no probes");
    assert_eq!(report.function("attempt").calls, 30);
}

fn a_full_ring_counts_every_lost_hit(machine: &Machine) {
    for (rings, threads) in [(1, 2), (2, 8)] {
        let flags = format!("{JUMP} -u outer,inner --buffer-size 256K --rings {rings}");
        let report = machine.trace(&flags, &format!("flood {threads} 3 20000"));
        let halves_seen: u64 =
            report.functions.iter().map(|function| 2 * function.calls + function.incomplete).sum();
        let lost = report.events.lost_calls.unwrap();
        assert!(lost > 0 && halves_seen > 0);
        assert_eq!(lost + halves_seen, threads * 3 * 20_000 * 4);
        report.assert_warns("events were lost");
        assert!(
            report.paths().keys().all(|path| ["outer", "inner", "outer>inner"].contains(&&**path))
        );
    }
}

fn what_cannot_jump_keeps_breakpoints_and_says_why(machine: &Machine) {
    let (report, _) = jumpy(machine, "-u step,cramped", "state");
    report.assert_warns("breakpoints for 1 of 2 (cramped): it has no room for a jump");
    report.assert_tree(&[("step", 77, 0), ("cramped", 10, 0)]);
    for (flags, command, function, calls, reason) in [
        ("", "goroutines", "main.rest", 40, "Go's runtime"),
        ("", "first_bytes", "careful", 10, "the program reads its code"),
        ("", "faulty", "peek", 5, "may throw from a signal handler"),
        ("--counters page-faults", "jumpy", "step", 4, "only the kernel can read --counters"),
        ("--arg step=arg0", "jumpy", "step", 4, "only the kernel can read its values"),
    ] {
        let report = machine.trace(&format!("{JUMP} -u {function} {flags}"), command);
        report.assert_warns(reason);
        assert_eq!(report.function(function).calls, calls);
    }
    let listing = machine.stdout(&format!(
        "datool trace {JUMP} -u step --dry-run -- jumpy
        GLIBC_TUNABLES=glibc.cpu.hwcaps=SHSTK datool trace {JUMP} -u step --dry-run -- jumpy"
    ));
    assert!(
        listing.contains("jump  step\n") && listing.contains("may have a shadow stack"),
        "{listing}"
    );
}

fn a_handler_that_unwinds_finds_no_stub(machine: &Machine) {
    let trace = |how: &str| {
        machine.trace(&format!("{JUMP} -u add,descend,spin"), &format!("interrupted-{how}"))
    };
    for how in ["OVERFLOW", "ALARM", "EXIT"] {
        trace(how).assert_warns("a signal handler may throw, or end its thread");
    }
    assert_all_jump(&trace("FLAG"));
    // Its handler for crashes could throw on the way, but ends the process.
    let listing =
        machine.stdout(&format!("datool trace {JUMP} -u do_command --dry-run -- mariadbd"));
    assert!(listing.contains("jump  do_command"), "{listing}");
}

fn a_program_that_changes_its_mappings_runs_and_is_counted_or_warned_of(machine: &Machine) {
    let trace = |function: &str, mode: &str| {
        machine.trace(&format!("{JUMP} -u {function}"), &format!("remapper {mode}"))
    };
    let low = trace("work", "low");
    assert_all_jump(&low);
    low.assert_tree(&[("work", 1000, 0)]);
    trace("libremapper.so:shared_work", "twice").assert_tree(&[("shared_work", 1000, 0)]);
    trace("work", "discard").assert_warns("calls in remapper are missing");
}

/// No CPU here has shadow stacks, so its flags are forged. A jump at the start of `relay` must cover its call.
fn no_call_moves_where_a_shadow_stack_may_come(machine: &Machine) {
    let listings = machine.stdout(&format!(
        r#"cat >app.c <<'END'
        __attribute__((noipa)) int count(int n) {{ return n * 1000 + 3; }}
        __attribute__((noipa)) int relay(int n) {{ return count(n) * 1000 + 1; }}
        void _start(void) {{ relay(1); }}
END
        for mark in return none; do gcc -Os -nostdlib -static -fcf-protection=$mark app.c -o app-$mark; done
        sed 's/ user_shstk//' /proc/cpuinfo >without; sed '/^flags/s/$/ user_shstk/' without >with
        list() {{
            unshare -m sh -ec "mount --bind $1 /proc/cpuinfo; datool trace {JUMP} -u count,relay --dry-run -- ./$2"
        }}
        list with app-return; echo ===; list with app-none; echo ===; list without app-return"#
    ));
    let moves_call = Vec::from_iter(listings.split("===").map(|it| it.contains("jump  relay\n")));
    assert_eq!(moves_call, [false, true, true], "{listings}");
    assert!(
        listings.contains("may get a shadow stack")
            && listings.matches("jump  count\n").count() == 3,
        "{listings}"
    );
}

fn a_function_that_the_kernel_cannot_probe_gets_a_jump(machine: &Machine) {
    machine.trace(&format!("{JUMP} -u mix"), "vectors").assert_tree(&[("mix", 100, 0)]);
    // Its values would take a breakpoint.
    let report = machine.trace(&format!("{JUMP} -u main --arg mix=arg0"), "vectors");
    report.assert_warns("skipped mix: it gets no jump");
}

/// That needs a core for the collector throughout, so one of three tries must do. The rings alone never would.
fn a_burst_of_five_million_calls_is_taken_whole(machine: &Machine) {
    let mut tries =
        (0..3).map(|_| machine.trace(&format!("{JUMP} -u outer,inner"), "flood 1 1 2500000"));
    let report = tries.find(|report| report.events.lost == 0).expect("each try lost events");
    report.assert_tree(&[("outer", 2_500_000, 0), ("outer>inner", 2_500_000, 0)]);
}

fn stacks_lead_through_the_stubs(machine: &Machine) {
    let report = machine.trace(&format!("{JUMP} -u outer,inner --sample 4999"), "flood 1 10 30000");
    let sampled = report.stacks.sampled_stacks.iter();
    let in_probes = Vec::from_iter(sampled.filter(|it| it.stack.has("[jump probes]")));
    assert!(in_probes.iter().any(|it| it.stack.has("work > outer > inner > [jump probes]")));
    assert!(
        in_probes.iter().all(|it| it.stack.has("work > outer") && it.cut_short == Some(false)),
        "{in_probes:#?}"
    );
}

fn generated_programs_print_the_same_and_are_counted_exactly(machine: &Machine) {
    let builds = [
        "g++ -O0",
        "g++ -O1 -fcf-protection",
        "g++ -O2",
        "g++ -O3 -no-pie -fno-pie",
        "g++ -Os",
        "clang++-22 -O0",
        "clang++-22 -O2",
        "clang++-22 -O3 -static",
        "clang++-22 -Oz -no-pie -fno-pie",
    ];
    let rounds: usize = std::env::var("DATOOL_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    for (seed, build) in builds.iter().cycle().take(rounds * builds.len()).enumerate() {
        let output = machine.stdout(&format!(
            "python3 $TOOLS/generate_program.py {seed} >program.cc
            g++ -w -DCOUNT program.cc -o counting; ./counting >expected 2>counts
            {build} -w program.cc -o program
            datool trace {JUMP} -u 'f[0-9]*' --format json --report report -- ./program >traced
            cmp expected traced >&2; cat counts report"
        ));
        let (counts, json) = output.split_at(output.find('{').unwrap());
        let report = Report::parse(json);
        // The exits of a function with a computed `goto` may be unclear, as they are for breakpoints.
        assert!(report.functions.len() >= 55, "{build}, seed {seed}: {:?}", report.warnings);
        let counts = BTreeMap::from_iter(counts.lines().filter_map(|line| line.split_once(' ')));
        for function in &report.functions {
            let calls = counts[&*function.name];
            let is_whole = function.incomplete_reasons.keys().all(|reason| reason == "unwound");
            let seen = (function.calls + function.incomplete).to_string();
            assert!(
                is_whole && seen == calls,
                "{build}, seed {seed}: {calls} calls of {function:?}"
            );
        }
        assert!(share_with_jumps(&report) > 0.5, "{build}, seed {seed}: {:?}", report.warnings);
    }
}

fn share_with_jumps(report: &Report) -> f64 {
    let count = |text: &String| -> Option<f64> {
        text.strip_prefix("slower breakpoints for ")?.split(' ').next()?.parse().ok()
    };
    1.0 - report.warnings.iter().filter_map(count).sum::<f64>() / report.functions.len() as f64
}

fn most_of_redis_and_python_gets_jumps(machine: &Machine) {
    let python = "python3.11 -c 'import json, re; print(json.dumps(sorted(re.findall(\"[a-z]+\", __doc__ or \"b a\"))))'";
    for command in ["redis-server --version", python] {
        let report = machine.trace(&format!("{JUMP} -u '*'"), command);
        assert!(report.functions.len() > 1000);
        assert!(share_with_jumps(&report) >= 0.85, "{command}: {:#?}", report.warnings);
    }
}

fn only_a_command_on_x86_can_have_them(machine: &Machine) {
    if machine.name == "arm64" {
        return machine.refuses(
            &format!("datool trace {JUMP} -u nap -- threads"),
            2,
            "only for x86-64",
        );
    }
    machine.refuses(
        &format!("datool trace {JUMP} -u main -p $$"),
        2,
        "a command that datool starts",
    );
    machine.refuses(&format!("datool why {JUMP} -- threads"), 2, "jumps stay");
    machine.refuses(&format!("datool watch {JUMP} -u nap -- threads"), 2, "jumps stay");
}
