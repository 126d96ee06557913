//! Whether `why` makes a tail of its own, finds a rare one on a busy server, and bears ten times the load.

use std::process::Command;

use anyhow::{Context as _, Result, bail};

use super::{
    client::{Client, Span, now_s, sleep},
    row,
    run::{anonymous_megabytes, run},
    search::Search,
    servers::{Server, java, node, postgresql, redis},
};

const ROUNDS: usize = 6;

/// The client has a real-time priority, or it would count its own waits for a CPU.
pub(super) fn worst_requests() -> Result<()> {
    let starts: [fn() -> Result<Server>; 3] = [|| node(8080), || java(8080), postgresql];
    for start in starts {
        let server = start()?;
        let load = server.load("--summary --threads 8 --think-ms 16");
        let client = Client::start("client", &format!("chrt --fifo 1 {load}"))?;
        let (mut traced, mut untraced) = (Vec::new(), Vec::new());
        sleep(3.0);
        for _ in 0..ROUNDS {
            let search = Search::run(&server, &["-t", "4"])?;
            // A slot has the requests that ended in it.
            sleep(0.1);
            let start_s = now_s();
            sleep(search.length_s());
            traced.push(search.life.start..start_s);
            untraced.push(start_s..now_s());
        }
        let summary = client.into_summary()?;
        let [traced_ms, untraced_ms] =
            [traced, untraced].map(|spans| summary.longest_s(&spans) * 1e3);
        let result = format!("{traced_ms:.1} ms, against {untraced_ms:.1} ms untraced");
        row(&format!("The worst request to {} at a light load", server.name), &result);
    }
    Ok(())
}

pub(super) fn stalls() -> Result<()> {
    let server = redis()?;
    let client = Client::start("client", &server.load("--summary --connections 10 --rate 50000"))?;
    let staller = Client::start("stalls", &server.asking("--rate 1", "DEBUG SLEEP 0.02"))?;
    sleep(1.0);
    let searches = (0..ROUNDS).map(|_| Search::run(&server, &["--slowest", "1000"]));
    let searches = searches.collect::<Result<Vec<_>>>()?;
    let (summary, stalls) = (client.into_summary()?, staller.into_requests()?);

    let (mut due, mut seen, mut found) = (0, 0, 0);
    for search in &searches {
        // A search that has its answer may wait for its budget, and times nothing meanwhile.
        let timed = Vec::from_iter(search.levels.iter().filter(|(level, _)| level != "off"));
        let (first, last) = timed.first().zip(timed.last()).context("nothing was timed")?;
        for stall in stalls.iter().filter(|it| first.1.start < it.start && it.end < last.1.end) {
            due += 1;
            seen += usize::from(has_request_during(search, stall));
        }
        let cause = search.report["why"]["causes"][0].to_string();
        found += usize::from(cause.contains("debugCommand"));
    }
    let lives = Vec::from_iter(searches.iter().map(|search| search.life.clone()));
    let result = format!(
        "{seen} of {due} are in the latency, at {:.0} requests a second; the cause is found in {found} of {ROUNDS} searches, after at most {:.1} s",
        summary.rate(&lives),
        searches.iter().map(Search::length_s).fold(0.0, f64::max)
    );
    row("A stall of 20 ms once a second", &result);
    Ok(())
}

/// Whether the report has a request that lasted through most of this stall.
fn has_request_during(search: &Search, stall: &Span) -> bool {
    let begin_s = search.report["begin_ns"].as_f64().unwrap_or(0.0) / 1e9;
    search.report["slowest"].as_array().into_iter().flatten().any(|request| {
        let [start_s, duration_s] =
            ["start_ns", "duration_ns"].map(|name| request[name].as_f64().unwrap_or(0.0) / 1e9);
        stall.contains(&(begin_s + start_s + duration_s / 2.0)) && duration_s >= 0.02
    })
}

/// The CPU time of a process in seconds, and its anonymous memory in megabytes.
fn usage(pid: u32) -> Result<(f64, f64)> {
    let cpu_s = super::watch::cpu_ns(&pid.to_string())? as f64 / 1e9;
    Ok((cpu_s, anonymous_megabytes(pid).context("the process has exited")?))
}

/// The budget is so large that datool follows every request, which is the most that it can have to do.
fn cost_of_each(server: &Server, measure: &str, flags: &str) -> Result<()> {
    let client = Client::start("client", &server.load(&format!("--summary {flags}")))?;
    sleep(1.0);
    let words =
        ["why", "-q", "--max-overhead", "100%", "-t", "26", "-p", &server.pid().to_string()];
    let mut datool = Command::new("./datool").args(words).spawn()?;
    let mut readings = Vec::new();
    while datool.try_wait()?.is_none() {
        // A reading fails if a thread ends meanwhile.
        readings.extend(usage(datool.id()).ok().map(|usage| (now_s(), usage)));
        sleep(1.0);
    }
    // A search that finds a cause ends early. Its first half is warming up, and its last second the report.
    let [(start_s, (before_s, before_mb)), .., (end_s, (after_s, after_mb)), _] =
        readings[readings.len() / 2..]
    else {
        bail!("the search has ended too soon to be measured");
    };
    let rate = client.into_summary()?.rate(&[start_s..end_s]);
    let percent = run("./datool report --format json")?.figure("/why/overhead_percent")?;
    let result = format!(
        "at {rate:.0} a second, each takes datool {:.1} µs and the target an estimated {:.1} µs; {before_mb:.0} MB, and later {after_mb:.0} MB",
        (after_s - before_s) / (end_s - start_s) / rate * 1e6,
        percent / 100.0 / rate * 1e6
    );
    row(measure, &result);
    Ok(())
}

pub(super) fn scale() -> Result<()> {
    let server = redis()?;
    cost_of_each(&server, "Requests to Redis on 10 connections", "--connections 10 --rate 4000")?;
    cost_of_each(&server, "Ten times as many requests", "--connections 10 --rate 40000")?;
    cost_of_each(&server, "The same on 100 connections", "--connections 100 --rate 40000")?;
    let server = postgresql()?;
    cost_of_each(&server, "Requests to 9 threads of PostgreSQL", "--connections 9 --rate 10000")?;
    cost_of_each(&server, "The same to 90 threads", "--connections 90 --rate 10000")
}
