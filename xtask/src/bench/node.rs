//! What a watcher of requests costs a node and a busy server, and whether it leaves a healthy one in peace.

use std::{
    fs::{self, File},
    process::{Child, Command},
};

use anyhow::{Context as _, Result, ensure};

use super::{
    client::{Client, now_s, sleep},
    row,
    run::{anonymous_megabytes, run},
    search::Search,
    servers::{Server, gunicorn, java, nginx, node, postgresql, redis, redis_on},
    watch::cpu_ns,
    why::lost_s,
};

/// For the first stacks' debug information, and for the flight recorder to fill.
const WARM_UP_S: f64 = 15.0;
const MEASURED_S: f64 = 60.0;
const DUMPS: &str = "dumps";

/// It has one target for each server, and writes a dump of each stall. It is ended when it is dropped.
struct Watcher(Child);

impl Drop for Watcher {
    fn drop(&mut self) {
        drop(run(&format!("kill {}", self.0.id())));
        drop(self.0.wait());
    }
}

impl Watcher {
    fn start(servers: &[Server], flags: &[&str]) -> Result<Self> {
        let table = |(index, it): (usize, &Server)| {
            format!("[target.{}-{index}]\npid = {}\n", it.comm, it.pid())
        };
        fs::write("watch.toml", String::from_iter(servers.iter().enumerate().map(table)))?;
        run(&format!("rm -rf {DUMPS}"))?;
        let mut command = Command::new("./datool");
        command.args(["watch", "-c", "watch.toml", "--dumps", DUMPS]).args(flags);
        let watcher = Self(command.stderr(File::create("watch.log")?).spawn()?);
        await_in_log("press Ctrl-C").map(|_| watcher)
    }

    /// The sum of the series that start so.
    fn metric(&self, start: &str) -> Result<f64> {
        let page = run("busybox wget -q -O - http://127.0.0.1:9747/metrics")?.stdout;
        let own = page.lines().filter(|line| line.starts_with(&format!("datool_{start}")));
        own.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
    }

    fn requests(&self) -> Result<f64> {
        self.metric("request_duration_seconds_count")
    }

    /// That of the service and its workers, without the rings and the files that they map.
    fn megabytes(&self) -> Result<f64> {
        let pid = self.0.id();
        let workers = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
        let pids = workers.split_whitespace().filter_map(|it| it.parse().ok()).chain([pid]);
        Ok(pids.filter_map(anonymous_megabytes).sum())
    }

    fn cpu_s(&self) -> Result<f64> {
        Ok(cpu_ns(&self.0.id().to_string())? as f64 / 1e9)
    }
}

/// Returns the watcher's first line with this text.
fn await_in_log(text: &str) -> Result<String> {
    for _ in 0..300 {
        if let Some(line) =
            fs::read_to_string("watch.log")?.lines().find(|line| line.contains(text))
        {
            return Ok(line.into());
        }
        sleep(0.1);
    }
    anyhow::bail!("the watcher's log lacks `{text}`: {}", fs::read_to_string("watch.log")?)
}

/// Each makes so many requests a second, at random times.
fn start_clients(servers: &[Server], rate: f64) -> Result<Vec<Client>> {
    let start = |(index, server): (usize, &Server)| {
        let flags = format!("--think-ms {} --seed {index}", 1000.0 / rate);
        Client::start(&format!("client-{index}"), &server.load(&flags))
    };
    servers.iter().enumerate().map(start).collect()
}

pub(super) fn many_servers() -> Result<()> {
    let servers = Result::<Vec<_>>::from_iter((7000..7050).map(redis_on))?;
    let watcher = Watcher::start(&servers, &[])?;
    let _clients = start_clients(&servers, 20.1)?;
    sleep(WARM_UP_S);
    let (requests, cpu_s) = (watcher.requests()?, watcher.cpu_s()?);
    // As Prometheus would.
    for _ in 0..4 {
        sleep(MEASURED_S / 4.0);
        watcher.requests()?;
    }
    let result = format!(
        "{:.2}% of a core and {:.0} MB at {:.0} requests a second",
        100.0 * (watcher.cpu_s()? - cpu_s) / MEASURED_S,
        watcher.megabytes()?,
        (watcher.requests()? - requests) / MEASURED_S
    );
    row(&format!("The watcher of {} servers, each a target of its own", servers.len()), &result);
    Ok(())
}

/// A dump at the end says when the watcher was at work.
pub(super) fn flat_out() -> Result<()> {
    for start in [redis, postgresql, nginx] {
        let servers = [start()?];
        let watcher = Watcher::start(&servers, &["--keep", &format!("{MEASURED_S}s")])?;
        let client = Client::start("client", &servers[0].full_load())?;
        sleep(WARM_UP_S);
        let (begin_s, counted, cpu_s) = (now_s(), watcher.requests()?, watcher.cpu_s()?);
        sleep(MEASURED_S);
        let whole = begin_s..now_s();
        let (counted, cpu_s) = (watcher.requests()? - counted, watcher.cpu_s()? - cpu_s);
        sleep(1.0);
        let summary = client.into_summary()?;
        run(&format!("kill -USR1 {}", watcher.0.id()))?;
        let line = await_in_log("SIGUSR1")?;
        let dump = line.rsplit(' ').next().context("the line names no dump")?;
        let report = run(&format!("./datool report --format json {dump}"))?.stdout;
        let trace = Search::of_report(serde_json::from_str(&report)?, None)?;

        let mut episodes = trace.episodes();
        episodes.retain(|it| it.start > trace.life.start && it.end < whole.end);
        let measured_s =
            episodes.first().zip(episodes.last()).map(|(first, last)| last.start - first.start);
        let measured_s = measured_s
            .filter(|it| *it > MEASURED_S / 4.0)
            .context("the timing has hardly paused")?;
        episodes.pop();
        let rate = summary.rate(std::slice::from_ref(&whole));
        let result = format!(
            "{:.1}% of {rate:.0} requests a second, in {} episodes. It timed {:.0}% of the time, took {:.1}% of a core, and its count was {:.1}% of the client's",
            100.0 * lost_s(&summary, &episodes) / measured_s,
            episodes.len(),
            100.0 * episodes.iter().map(|it| it.end - it.start).sum::<f64>() / measured_s,
            100.0 * cpu_s / MEASURED_S,
            100.0 * counted / (rate * (whole.end - whole.start)),
        );
        row(&format!("What the watcher costs {}, flat out", servers[0].name), &result);
    }
    Ok(())
}

/// Fails unless the counts are equal. The clients say whether a dump was owed.
pub(super) fn healthy() -> Result<()> {
    const MINUTES: usize = 20;
    let servers = [redis()?, postgresql()?, nginx()?, node(8081)?, gunicorn(8082)?, java(8083)?];
    let watcher = Watcher::start(&servers, &[])?;
    let clients = start_clients(&servers, 100.0)?;
    let mut megabytes = Vec::new();
    for _ in 0..MINUTES {
        sleep(60.0);
        megabytes.push(watcher.megabytes()?);
    }
    let requests =
        Result::<Vec<_>>::from_iter(clients.into_iter().map(Client::into_requests))?.concat();
    sleep(2.0);
    let counted = watcher.requests()?;
    let result = format!(
        "{} dumps. The clients made {} requests, of which the longest took {:.0} ms, and it counted {counted}. It had {:.1} MB in the second minute, and at most {:.1} MB later",
        watcher.metric("dumps_total")?,
        requests.len(),
        1e3 * requests.iter().map(|it| it.end - it.start).fold(0.0, f64::max),
        megabytes[1],
        megabytes[2..].iter().copied().fold(0.0, f64::max),
    );
    row(
        &format!("The watcher of {} healthy servers over {MINUTES} minutes", servers.len()),
        &result,
    );
    // A client that is ended does not log the request that it has open.
    ensure!(
        (0.0..=servers.len() as f64).contains(&(counted - requests.len() as f64)),
        "the counts differ"
    );
    Ok(())
}
