//! Jump probes, beside uftrace and beside breakpoints.

use anyhow::{Result, ensure};

use super::{
    calls::compensated_parent,
    row,
    run::{Run, medians, run},
};

const ROUNDS: usize = 7;
const CALLS: u32 = 400_000;
const TRACE: &str = "./datool trace --user-probes jump";

/// Some of Python's regression tests, which take a few seconds together.
const PYTHON_TESTS: &str = "test_bisect test_contextlib test_exception_group test_fractions \
                            test_generators test_operator test_struct test_thread";

/// Fails if a hit was lost, since that costs less than one that is recorded.
fn ns_of_call(run: &Run) -> Result<f64> {
    ensure!(run.figure("/events/lost").unwrap_or(0.0) == 0.0, "a measured run lost events");
    run.ns()
}

pub(super) fn calls() -> Result<()> {
    let ours =
        |flags: &str, work: &str| format!("{TRACE} --format json {flags} -- ./{work} {CALLS}");
    for (function, work, kind) in [
        ("longer_leaf", "work longer_leaf", "a C leaf"),
        ("Account::deposit", "work-cpp method", "a C++ method"),
        ("work::tally", "work-rust tally", "a Rust function"),
    ] {
        let theirs =
            format!("uftrace record --no-libcall --no-event -P {function} ./{work} {CALLS}");
        let [ours, theirs] =
            medians(ROUNDS, [&ours(&format!("-u {function}"), work), &theirs], ns_of_call)?;
        ensure!(
            run("uftrace report")?.stdout.contains(&CALLS.to_string()),
            "uftrace missed {function}"
        );
        let result = format!("{ours:.0} ns: {:.2} × uftrace ({theirs:.0} ns)", ours / theirs);
        row(&format!("With jumps: {kind}"), &result);
    }
    let [region, call] = ["--regions", "-u region"].map(|flags| ours(flags, "work region"));
    let [region, call] = medians(ROUNDS * 2 + 1, [&region, &call], ns_of_call)?;
    let result = format!("{region:.0} ns: {:.2} × a call of its function", region / call);
    row("With jumps: a region", &result);

    let live = run(&format!("{TRACE} -u leaf --format json -- ./work paced -10"))?;
    let (events, lost) = (live.figure("/events/received")?, live.figure("/events/lost")?);
    let result = format!("{lost} of {:.1} million events lost", (events + lost) / 1e6);
    row("With jumps: 10 million events a second for 10 s", &result);
    let measure = "With jumps: a parent of 1,000 calls of 1 µs, with `--compensate`";
    compensated_parent(measure, "--user-probes jump", 1000, 1000.0)
}

/// Each script takes the words that go before its program. It prints its results, and how long the work took.
pub(super) fn whole_programs() -> Result<()> {
    let redis = r#"rm -f socket; "$@" redis-server --port 0 --unixsocket socket --save "" --enable-debug-command yes >/dev/null &
        until redis-cli -s socket ping >/dev/null 2>&1; do sleep 0.05; done
        start=$(date +%s%N)
        redis-benchmark -s socket -n 20000 -P 16 -t set,get,incr,lpush,rpop,sadd,hset,zadd -q >/dev/null
        echo ns $(($(date +%s%N) - start))
        redis-cli -s socket debug digest; redis-cli -s socket shutdown nosave; wait $!"#;
    let python = format!(
        r#"start=$(date +%s%N)
        "$@" /usr/bin/python3.11 -m test -v {PYTHON_TESTS} >tests.log 2>&1 || exit
        echo ns $(($(date +%s%N) - start)); grep -E ' \.\.\. |^(OK|FAILED)' tests.log"#
    );
    for (name, program, script) in
        [("Redis", "redis-server", redis), ("python3.11", "/usr/bin/python3.11", &python)]
    {
        std::fs::write("whole.sh", script)?;
        let under = |flags: &str| run(&format!("sh whole.sh ./datool trace -q -u '*' {flags} --"));
        let [plain, jumps, breakpoints] =
            [run("sh whole.sh")?, under("--user-probes jump")?, under("")?];
        let results = |run: &Run| Vec::from_iter(run.stdout.lines().skip(1).map(String::from));
        ensure!(
            !results(&plain).is_empty() && results(&plain) == results(&jumps),
            "{name} gave other results"
        );
        let listing = run(&format!("{TRACE} -u '*' --dry-run -- {program}"))?.stdout;
        let [with_jumps, all] = [listing.matches(" jump  ").count(), listing.lines().count() - 1];
        let (share, gain) = (with_jumps as f64 / all as f64, breakpoints.ns()? / jumps.ns()?);
        let result = format!(
            "{:.1}% of {all} functions; {gain:.1} × as fast as with breakpoints, {:.1} × the untraced time; same results",
            share * 100.0,
            jumps.ns()? / plain.ns()?
        );
        row(&format!("With jumps: all of {name}"), &result);
    }
    Ok(())
}
