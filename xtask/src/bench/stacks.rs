//! What stacks cost real servers, and how they compare with perf's.

use std::fs;

use anyhow::Result;

use super::{
    client::{Client, now_s, sleep},
    row,
    run::{Run, median, medians, run},
    servers::{postgresql, redis},
};

const FLAGS: &str = "--waits --sample 99";
const ROUNDS: usize = 15;
const LOAD_SECONDS: u32 = 2;
const GAP_S: f64 = 1.0;

pub(super) fn cost() -> Result<()> {
    for start in [redis, postgresql] {
        let server = start()?;
        let client = Client::start("client", &server.full_load())?;
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            sleep(GAP_S);
            let start_s = now_s();
            let trace = run(&format!(
                "./datool trace --format json --tree {FLAGS} -t {LOAD_SECONDS} -p {}",
                server.pid()
            ))?;
            let begin_s = trace.figure("/begin_ns")? / 1e9;
            rounds
                .push([start_s - GAP_S / 2.0..start_s, begin_s..begin_s + f64::from(LOAD_SECONDS)]);
        }
        let summary = client.into_summary()?;
        let rates =
            Vec::from_iter(rounds.into_iter().map(|spans| spans.map(|span| summary.rate(&[span]))));
        let percent = median(rates.iter().map(|[plain, traced]| (1.0 - traced / plain) * 100.0))?;
        let result = format!(
            "{percent:.1}% of {:.0} requests a second",
            median(rates.iter().map(|[plain, _]| *plain))?
        );
        row(&format!("What `{FLAGS}` costs {}", server.name), &result);
    }
    Ok(())
}

/// The program switches twice for each operation that it times.
pub(super) fn switches() -> Result<()> {
    let program = "./work switch 100000";
    let floor = format!("./floor switches {program}");
    let [without, with] =
        ["-u ./many:f0000", FLAGS].map(|flags| format!("./datool trace {flags} -- {program}"));
    let [plain, floor, without, with] =
        medians(ROUNDS, [program, &floor, &without, &with], Run::ns)?;
    let [floor, without, with] = [floor, without, with].map(|ns| (ns - plain) / 2.0);
    let result =
        format!("{without:.0} ns, and {with:.0} ns with `{FLAGS}` (the floor: {floor:.0} ns)");
    row("A traced switch, with its wake-up", &result);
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
        let server = start()?;
        let (client, pid) = (Client::start("client", &server.full_load())?, server.pid());
        sleep(GAP_S);
        run(&format!("{datool} --tree -t {LOAD_SECONDS} -p {pid}"))?;
        run(&format!("{perf} -p {} sleep {LOAD_SECONDS}", server.pids()?.join(",")))?;
        drop(client);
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
