//! What a watcher of functions costs, and whether Spark takes the tables of a fleet.

use std::{fs, process::Command, thread::sleep, time::Duration};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::{
    row,
    run::run,
    servers::{redis, spawn},
};
use crate::{install, repository};

const SECONDS: u64 = 20;
/// For the first stacks' debug information, and for the flight recorder to fill.
const WARM_UP_SECONDS: u64 = 12;

/// Of the process and its descendants.
pub(super) fn cpu_ns(pid: &str) -> Result<u64> {
    let mut total_ns = 0;
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        let read = |name| {
            fs::read_to_string(task.as_ref().map(|it| it.path().join(name)).unwrap_or_default())
        };
        total_ns += read("schedstat")?.split(' ').next().unwrap_or_default().parse::<u64>()?;
        total_ns += read("children")?.split_whitespace().map(cpu_ns).sum::<Result<u64>>()?;
    }
    Ok(total_ns)
}

fn commands() -> Result<f64> {
    let stats = run("redis-cli info stats")?;
    Ok(stats.word("total_commands_processed:")?.rsplit(':').next().unwrap_or_default().parse()?)
}

/// The watcher's share of a core in percent, and the commands a second meanwhile.
fn measure(watcher: u32) -> Result<(f64, f64)> {
    sleep(Duration::from_secs(WARM_UP_SECONDS));
    let read = || anyhow::Ok((cpu_ns(&watcher.to_string())? as f64, commands()?));
    let before = read()?;
    sleep(Duration::from_secs(SECONDS));
    let after = read()?;
    Ok(((after.0 - before.0) / 1e7 / SECONDS as f64, (after.1 - before.1) / SECONDS as f64))
}

pub(super) fn cost() -> Result<()> {
    let server = redis()?;
    let flags = [
        "watch",
        "--listen",
        "0",
        "--slower-than",
        "processCommand=50ms",
        "-p",
        &server.pid().to_string(),
    ];
    let mut watcher = Command::new("./datool").args(flags).spawn()?;
    let idle = measure(watcher.id());
    let mut client = spawn("exec redis-cli -r -1 -i 0.00088 get key")?;
    let busy = measure(watcher.id());
    run(&format!("kill {} {}", client.id(), watcher.id()))?;
    client.wait()?;
    ensure!(watcher.wait()?.success(), "the watcher failed");
    let ((idle_percent, _), (busy_percent, rate)) = (idle?, busy?);
    let result = format!("{busy_percent:.2}% of a core at {rate:.0} calls a second");
    row("The watcher of Redis, with its flight recorder", &result);
    row("The same when Redis is idle", &format!("{idle_percent:.2}%"));
    Ok(())
}

/// Fails unless Spark's totals over the tables are right.
pub(super) fn spark(sh: &Shell) -> Result<()> {
    install::debian_packages(sh, &["gcc", "openjdk-17-jdk-headless", "python3-pip"])?;
    let root = repository();
    let (spark, work) = (install::python_packages(sh, &["pyspark==4.0.1"])?, sh.create_temp_dir()?);
    let _inside = sh.push_dir(work.path());
    for name in ["threads", "service"] {
        cmd!(sh, "gcc -O2 -pthread {root}/tests/programs/{name}.c -o {name}").quiet().run()?;
    }
    let script = root.join("tests/tools/trace_two_hosts.sh");
    let path = format!(
        "PATH={}/target/release:{}:{}",
        root.display(),
        work.path().display(),
        sh.var("PATH")?
    );
    install::as_root(sh, "env").args([&path, "sh"]).arg(script).run()?;
    let add_up =
        cmd!(sh, "/usr/bin/python3 {root}/tests/tools/add_up_tables.py spark alpha.json beta.json");
    let totals: Value = serde_json::from_str(
        &add_up.env("PYTHONPATH", spark).env("SPARK_LOCAL_IP", "127.0.0.1").read()?,
    )?;
    for (query, totals) in totals.as_object().context("there are no totals")? {
        ensure!(totals["tables"] == totals["json"], "{query}: {totals}");
    }
    println!("Spark's totals over the tables of two hosts equal the JSON's");
    Ok(())
}
