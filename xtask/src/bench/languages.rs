//! How well datool names the functions of Python, Java and JavaScript, and what that costs.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use super::{
    client::{Client, Span, now_s, sleep},
    row,
    run::{anonymous_megabytes, median, run},
    servers::{Server, gunicorn, java, node},
};
use crate::{cache_dir, install, repository, test::end_to_end};

/// All that datool reads, but for Debian's Python and JVM.
const OTHER_VERSIONS: [&str; 12] = [
    "python=3.9",
    "python=3.10",
    "python=3.12",
    "python=3.13",
    "python=3.14",
    "openjdk=21",
    "openjdk=25",
    "nodejs=18",
    "nodejs=20",
    // Later ones of this line are built without Maglev.
    "nodejs=22.6",
    "nodejs=22",
    "nodejs=24",
];

const ROUNDS: usize = 7;
const TRACED_S: u32 = 2;

/// Runs the tests of known stacks on each version, and holds the tables of the older Pythons against their headers.
pub(super) fn other_versions(sh: &Shell) -> Result<()> {
    let dir = cache_dir().join("runtimes");
    for package in OTHER_VERSIONS {
        install::conda_package(sh, package, &dir)?;
    }
    let headers = ["3.9", "3.10", "3.12"]
        .map(|it| format!("{}/python-{it}/include/python{it}", dir.display()));
    cmd!(sh, "cargo test --locked --package datool --lib tables_agree_with_the_headers")
        .env("DATOOL_PYTHON_HEADERS", headers.join(":"))
        .run()?;
    end_to_end(sh, Some("host::languages"), &[&format!("DATOOL_RUNTIMES={}", dir.display())])
}

/// Puts py-spy, the TypeScript compiler, and sources for that and for javac into the folder of the benchmarks.
pub(super) fn install_workloads(sh: &Shell, dir: &Path) -> Result<()> {
    install::debian_packages(
        sh,
        &["gunicorn", "openjdk-17-source", "python3-flask", "python3-psycopg2"],
    )?;
    sh.copy_file(install::python_packages(sh, &["py-spy"])?.join("bin/py-spy"), dir)?;
    install::debian_tree(sh, ["bookworm", "amd64"], &["node-typescript"], &dir.join("typescript"))?;
    install::debian_tree(sh, ["bookworm", "amd64"], &["npm"], &dir.join("npm"))?;
    let _inside = sh.push_dir(dir);
    Ok(cmd!(sh, "jar --extract --file /usr/lib/jvm/openjdk-17/lib/src.zip java.desktop")
        .quiet()
        .run()?)
}

pub(super) fn agreement() -> Result<()> {
    let script = repository().join("xtask/bench/agreement.py");
    print!("{}", run(&format!("/usr/bin/python3 {}", script.display()))?.stdout);
    Ok(())
}

/// What `trace` adds to the requests of a server. That takes a pid, and returns when it was active.
///
/// The machine's speed drifts by more than the cost. So two servers that are alike run at once, and take turns in being
/// traced.
fn added_time(twins: &[Server; 2], trace: &dyn Fn(u32) -> Result<Span>) -> Result<String> {
    let start = |index: usize| {
        Client::start(&format!("client{index}"), &twins[index].load("--threads 1 --think-ms 5"))
    };
    let clients = [start(0)?, start(1)?];
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([trace(twins[0].pid())?, trace(twins[1].pid())?]);
    }
    let [first, second] = clients.map(Client::into_requests);
    let requests = [first?, second?];
    let mean_us = |server: usize, span: &Span| {
        let inside = requests[server].iter().filter(|request| span.contains(&request.start));
        let total_s: f64 = inside.clone().map(|request| request.end - request.start).sum();
        total_s * 1e6 / inside.count() as f64
    };
    let plain_us = |[first, second]: &[Span; 2]| mean_us(1, first).midpoint(mean_us(0, second));
    let traced_us = |[first, second]: &[Span; 2]| mean_us(0, first).midpoint(mean_us(1, second));
    let added_us = median(rounds.iter().map(|round| traced_us(round) - plain_us(round)))?;
    let usual_us = median(rounds.iter().map(plain_us))?;
    // The client pauses for 5 ms after each request.
    let percent_of_time = 100.0 * added_us / (usual_us + 5000.0);
    Ok(format!("{added_us:.0} µs to {usual_us:.0} µs, which is {percent_of_time:.1}% of its time"))
}

pub(super) fn cost() -> Result<()> {
    let datool = |flags: &str, pid: u32| {
        let trace =
            run(&format!("./datool trace --format json --tree {flags} -t {TRACED_S} -p {pid}"))?;
        let begin_s = trace.figure("/begin_ns")? / 1e9;
        Ok(begin_s..begin_s + f64::from(TRACED_S))
    };
    let py_spy = |pid: u32| {
        run(&format!(
            "./py-spy record --subprocesses --rate 99 -f raw -o spied -d {TRACED_S} -p {pid}"
        ))?;
        Ok(now_s() - f64::from(TRACED_S)..now_s())
    };
    for start in [gunicorn, java, node] {
        let twins = [start(8080)?, start(8081)?];
        let name = twins[0].name;
        for flags in ["--sample 99", "--sample 99 --waits"] {
            let added = added_time(&twins, &|pid| datool(flags, pid))?;
            row(&format!("What `{flags}` adds to a request of {name}"), &added);
        }
        if name == "gunicorn" {
            row("What py-spy adds to it", &added_time(&twins, &py_spy)?);
        }
    }
    Ok(())
}

/// Each program runs ever new functions. At this rate, a trace takes as many samples as one at 99 Hz does in an hour.
pub(super) fn memory() -> Result<()> {
    const HZ: u32 = 3999;
    const QUARTER_S: f64 = 22.5;
    let programs = repository().join("xtask/bench");
    for (runtime, file) in
        [("/usr/bin/python3", "churn.py"), ("java", "Churn.java"), ("node", "churn.js")]
    {
        let mut program = Command::new(runtime).arg(programs.join(file)).spawn()?;
        let flags = format!("trace -q --waits --sample {HZ} -p {}", program.id());
        let mut datool = Command::new("./datool")
            .args(flags.split(' '))
            .stdout(fs::File::create("stdout")?)
            .spawn()?;
        let megabytes = [(); 4].map(|()| {
            sleep(QUARTER_S);
            format!("{:.0}", anonymous_megabytes(datool.id()).unwrap_or(0.0))
        });
        program.kill()?;
        program.wait()?;
        ensure!(datool.wait()?.success(), "the trace of {file} has failed");
        row(
            &format!("Memory after each quarter of an hour's samples of {file}"),
            &format!("{} MB", megabytes.join(", ")),
        );
    }
    Ok(())
}
