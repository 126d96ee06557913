//! What tracing costs a traced call, and a process that is not traced.

use anyhow::Result;

use super::{
    row,
    run::{Run, medians, run},
};

const ROUNDS: usize = 7;
const CALLS: u32 = 50_000;

/// The usual latency histogram.
fn bpftrace(function: &str) -> String {
    format!(
        "bpftrace -c './work {function} {CALLS}' -e 'uprobe:./work:{function} {{ @start[tid] = nsecs }}
         uretprobe:./work:{function} /@start[tid]/ {{ @ns = hist(nsecs - @start[tid]); delete(@start[tid]) }}'"
    )
}

fn datool(flags: &str, program: &str, function: &str) -> String {
    format!("./datool trace {flags} -u {function} -- ./{program} {function} {CALLS}")
}

fn microseconds(ns: f64) -> String {
    format!("{:.2} µs", ns / 1000.0)
}

pub(super) fn traced_calls() -> Result<()> {
    for (function, kind) in
        [("leaf", "A leaf C function"), ("branch", "A C function that calls others")]
    {
        let listing = run(&format!("./datool list ./work {function}"))?;
        let floor = format!("./floor {} ./work {function} {CALLS}", listing.word("0x")?);
        let commands = [&*datool("", "work", function), &floor, &bpftrace(function)];
        let [ours, floor, theirs] = medians(ROUNDS, commands, Run::ns)?;
        let result = format!(
            "{}: {:.2} × the floor ({}), {:.2} × bpftrace ({})",
            microseconds(ours),
            ours / floor,
            microseconds(floor),
            ours / theirs,
            microseconds(theirs),
        );
        row(kind, &result);
    }
    let [default, exits, cpp] = [("", "work"), ("--returns sites", "work"), ("", "work-cpp")]
        .map(|(flags, program)| datool(flags, program, "marked"));
    let [default, exits, cpp, theirs] =
        medians(ROUNDS, [&default, &exits, &cpp, &bpftrace("marked")], Run::ns)?;
    let against = |ns: f64| {
        format!("{}: {:.2} × bpftrace ({})", microseconds(ns), ns / theirs, microseconds(theirs))
    };
    row("One that starts with `endbr64`", &against(default));
    row("The same, with probes on exits", &against(exits));
    row("The same in a C++ program, default flags", &against(cpp));
    Ok(())
}

/// Both tracers keep two integers and a string of 64 bytes from each entry until its return.
pub(super) fn values() -> Result<()> {
    let [plain, ours] =
        ["", "--arg described=arg0,arg1,arg2:str"].map(|flags| datool(flags, "work", "described"));
    let theirs = bpftrace("described")
        .replace("= nsecs }", "= nsecs; @values[tid] = (arg0, arg1, str(arg2)) }")
        .replace("delete(", "delete(@values[tid]); delete(");
    let [plain, ours, theirs] = medians(ROUNDS * 2 + 1, [&plain, &ours, &theirs], Run::ns)?;
    let result = format!(
        "{:+.1}% on {}: {:.2} × bpftrace with the same ({})",
        (ours / plain - 1.0) * 100.0,
        microseconds(plain),
        ours / theirs,
        microseconds(theirs)
    );
    row("Two integers and a 64-byte string with each call", &result);
    Ok(())
}

/// The workload is a child of the traced shell, and children are not followed.
pub(super) fn bystanders() -> Result<()> {
    let beside = |flags, work| format!("./datool trace -q {flags} -- sh -c '{work}; true'");
    let work = "./work switch 30000";
    let [plain, ours] = medians(ROUNDS * 2 + 1, [work, &beside("-u ./many:f0000", work)], Run::ns)?;
    let result =
        format!("{:+.1}% ({} for two switches)", (ours / plain - 1.0) * 100.0, microseconds(plain));
    row("An untraced process that switches flat out", &result);
    let work = "./work syscall 300000";
    let [plain, floor, ours] = medians(
        ROUNDS * 2 + 1,
        [work, &format!("./floor syscalls {work}"), &beside("--syscalls", work)],
        Run::ns,
    )?;
    let result = format!(
        "{ours:.0} ns: {:.2} × the floor ({floor:.0} ns; {plain:.0} ns with no tracer)",
        ours / floor
    );
    row("An untraced system call beside `--syscalls`", &result);
    Ok(())
}

pub(super) fn compensation() -> Result<()> {
    compensated_parent("A parent of 100 calls of 20 µs, with `--compensate`", "", 100, 20_000.0)
}

/// A row for a function that makes so many traced calls, each of this length.
pub(super) fn compensated_parent(
    measure: &str,
    probe_flags: &str,
    calls: u32,
    call_ns: f64,
) -> Result<()> {
    let calls_ns = f64::from(calls) * call_ns;
    let rounds = (10_000.0 * calls_ns / run(&format!("./work parent 10000 {calls}"))?.ns()?) as u64;
    let work = format!("./work parent {rounds} {calls}");
    let traced = |flags| {
        format!("./datool trace {probe_flags} -u parent,arithmetic --format json {flags} -- {work}")
    };
    let median_ns = |run: &Run| run.figure("/functions/0/latency_ns/p50").or_else(|_| run.ns());
    let [plain, raw, less] =
        medians(ROUNDS, [&work, &traced(""), &traced("--compensate")], median_ns)?;
    let [raw, less] = [raw, less].map(|ns| (ns / plain - 1.0) * 100.0);
    let result = format!("{less:+.1}% from its untraced time ({raw:+.1}% without)");
    row(measure, &result);
    Ok(())
}
