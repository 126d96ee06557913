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

const ROUNDS: usize = 15;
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
    install::debian_tree(sh, ["bookworm", "amd64"], "node-typescript", &dir.join("typescript"))?;
    install::debian_tree(sh, ["bookworm", "amd64"], "npm", &dir.join("npm"))?;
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

/// By how many percent the median request takes longer while `trace` runs. That returns when it was active.
fn slowdown_percent(server: &Server, trace: impl Fn() -> Result<Span>) -> Result<String> {
    let client = Client::start("client", &server.asking("--threads 1 --think-ms 5", "/varied"))?;
    // A runtime first compiles the request's code.
    sleep(3.0);
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        sleep(f64::from(TRACED_S));
        rounds.push([now_s() - 0.8 * f64::from(TRACED_S)..now_s(), trace()?]);
    }
    let requests = client.into_requests()?;
    let median_s = |side: usize| {
        let is_inside = |request: &&Span| rounds.iter().any(|it| it[side].contains(&request.start));
        median(requests.iter().filter(is_inside).map(|request| request.end - request.start))
    };
    let (plain_s, traced_s) = (median_s(0)?, median_s(1)?);
    Ok(format!("{:.1}% of {:.0} µs", (traced_s / plain_s - 1.0) * 100.0, plain_s * 1e6))
}

pub(super) fn cost() -> Result<()> {
    for start in [gunicorn, java, node] {
        let server = start()?;
        let pid = server.pid();
        let datool = || {
            let trace = run(&format!(
                "./datool trace --format json --tree --sample 99 --waits -t {TRACED_S} -p {pid}"
            ))?;
            let begin_s = trace.figure("/begin_ns")? / 1e9;
            Ok(begin_s..begin_s + f64::from(TRACED_S))
        };
        let name = format!("What `--sample 99 --waits` adds to a request of {}", server.name);
        row(&name, &slowdown_percent(&server, datool)?);
        if server.name == "gunicorn" {
            let py_spy = || {
                run(&format!(
                    "./py-spy record --subprocesses --rate 99 -f raw -o spied -d {TRACED_S} -p {pid}"
                ))?;
                Ok(now_s() - f64::from(TRACED_S)..now_s())
            };
            row("What py-spy adds to it", &slowdown_percent(&server, py_spy)?);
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
