//! What stacks cost real servers, and how they compare with perf's.

use std::fs;

use anyhow::Result;

use super::{
    row,
    run::{Run, medians, run},
    servers::{postgresql, redis},
};

const FLAGS: &str = "--waits --sample 99";
const ROUNDS: usize = 15;
const LOAD_SECONDS: u32 = 2;

pub(super) fn cost() -> Result<()> {
    for start in [redis, postgresql] {
        let server = start(LOAD_SECONDS)?;
        let traced = server.under(&format!("./datool trace -f {FLAGS}"), "datool.data");
        let [plain, traced] = medians(ROUNDS, [&server.client, &traced], |run| server.rate(run))?;
        let percent = (1.0 - traced / plain) * 100.0;
        let result = format!("{percent:.1}% of {plain:.0} requests a second");
        row(&format!("What `{FLAGS}` costs {}", server.name), &result);
    }
    let [without, with] = ["-u ./many:f0000", FLAGS]
        .map(|flags| format!("./datool trace {flags} -- ./work switch 100000"));
    let [plain, without, with] =
        medians(ROUNDS, ["./work switch 100000", &without, &with], Run::ns)?;
    let result = format!(
        "{:+.1}% on tracing the scheduler alone ({:.2} µs for two switches; {:.2} µs untraced)",
        (with / without - 1.0) * 100.0,
        without / 1000.0,
        plain / 1000.0
    );
    row("The same for a program that only switches", &result);
    Ok(())
}

const PYTHON: &str = "/usr/bin/python3.11 -c \"import ast, json, re, zlib
for _ in range(100): zlib.compress(json.dumps(sorted(re.findall('[a-z]+', ast.dump(ast.parse(open(ast.__file__).read()))))).encode())\"";

pub(super) fn beside_perf() -> Result<()> {
    let (datool, perf) = (
        "./datool trace -q -f --sample 999",
        "perf record -q -e cpu-clock -F 999 --call-graph dwarf",
    );
    for start in [redis, postgresql] {
        let server = start(LOAD_SECONDS)?;
        run(&server.under(datool, "datool.data"))?;
        run(&server.under(perf, "perf.data"))?;
        compare_recordings(server.name)?;
    }
    run(&format!("{datool} -- {PYTHON}"))?;
    run(&format!("{perf} -- {PYTHON}"))?;
    compare_recordings("Python")
}

fn compare_recordings(name: &str) -> Result<()> {
    /// In which the first thread begins, and the others.
    const STARTS: [&str; 3] = ["__libc_start", "start_thread", "_dl_start"];
    let ours = run("./datool report --format json")?;
    let (whole, cut) =
        (ours.figure("/unwinding/samples/whole")?, ours.figure("/unwinding/samples/cut_short")?);
    let theirs = run("perf script --no-inline -F ip,sym")?.stdout;
    let stacks: Vec<&str> = theirs.split("\n\n").filter(|stack| !stack.trim().is_empty()).collect();
    let their_whole =
        stacks.iter().filter(|stack| STARTS.iter().any(|start| stack.contains(start))).count();
    let [ours, theirs] =
        [whole / (whole + cut), their_whole as f64 / stacks.len() as f64].map(|it| it * 100.0);
    let bytes_a_sample =
        |path: &str, samples: f64| fs::metadata(path).map(|file| file.len() as f64 / samples);
    let sizes = bytes_a_sample("perf.data", stacks.len() as f64)?
        / bytes_a_sample("datool.data", whole + cut)?;
    let reports = ["./datool report", "perf report --stdio --no-inline"];
    let [our_s, their_s] = medians(3, reports, |run| Ok(run.seconds))?;
    let result = format!(
        "{ours:.1}% (perf: {theirs:.1}%), in 1/{sizes:.0} of its size; a report takes {our_s:.2} s (perf: {their_s:.2} s)"
    );
    row(&format!("Whole stacks of {name}"), &result);
    Ok(())
}
