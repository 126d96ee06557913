//! What stacks cost real servers, and how they compare with perf's.

use std::{
    fs,
    os::unix::fs::PermissionsExt as _,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context as _, Result, bail};
use xshell::{Shell, TempDir};

use super::{
    row,
    run::{Run, medians, run},
};

const FLAGS: &str = "--waits --sample 99";
const ROUNDS: usize = 15;
const POSTGRESQL: &str = "/usr/lib/postgresql/15/bin";

/// It listens on a socket in a folder of its own, and is stopped when it is dropped.
struct Server {
    name: &'static str,
    process: Child,
    /// A command that loads it for about two seconds, and prints a rate after `rate_label`.
    client: String,
    rate_label: &'static str,
    _folder: TempDir,
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(run(&format!("kill -INT {}", self.process.id())));
        drop(self.process.wait());
    }
}

fn spawn(command: &str) -> Result<Child> {
    let mut shell = Command::new("sh");
    Ok(shell
        .args(["-c", command])
        .current_dir("/")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?)
}

fn retry(command: &str) -> Result<()> {
    for _ in 0..300 {
        if run(command).is_ok() {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    bail!("{command} keeps failing")
}

fn redis() -> Result<Server> {
    let folder = Shell::new()?.create_temp_dir()?;
    let socket = folder.path().join("socket").display().to_string();
    let server = Server {
        name: "Redis",
        process: spawn(&format!("exec redis-server --port 0 --unixsocket {socket} --save ''"))?,
        client: format!("redis-benchmark -s {socket} -n 300000 -t get"),
        rate_label: "throughput summary:",
        _folder: folder,
    };
    retry(&format!("redis-cli -s {socket} ping")).map(|()| server)
}

fn postgresql() -> Result<Server> {
    let folder = Shell::new()?.create_temp_dir()?;
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777))?;
    let (path, as_nobody) =
        (folder.path().display(), "setpriv --reuid 65534 --regid 65534 --clear-groups");
    let start = format!(
        "{as_nobody} {POSTGRESQL}/initdb {path}/data &&
         exec {as_nobody} {POSTGRESQL}/postgres -D {path}/data -k {path} -c listen_addresses="
    );
    let pgbench = format!("{POSTGRESQL}/pgbench -h {path} -U nobody");
    let client = format!("{pgbench} -n -S -c 4 -T 2 postgres");
    let server = Server {
        name: "PostgreSQL",
        process: spawn(&start)?,
        client,
        rate_label: "tps =",
        _folder: folder,
    };
    retry(&format!("{pgbench} -i -s 5 postgres")).map(|()| server)
}

impl Server {
    /// A command that runs the client while `tracer` runs, which is ready once `recording` has content.
    fn under(&self, tracer: &str, recording: &str) -> String {
        format!(
            "bash -mc 'rm -f {recording}; {tracer} -p {} >/dev/null & until [ -s {recording} ]; do sleep 0.05; done
             sleep 0.2; {}; kill -INT $!; wait $! || true'",
            self.process.id(),
            self.client
        )
    }

    fn rate(&self, run: &Run) -> Result<f64> {
        let (_, rest) =
            run.stdout.split_once(self.rate_label).context("the client printed no rate")?;
        Ok(rest.split_whitespace().next().unwrap_or_default().parse()?)
    }
}

pub(super) fn cost() -> Result<()> {
    for start in [redis, postgresql] {
        let server = start()?;
        let traced = server.under(&format!("./datool trace -f {FLAGS}"), "datool.data");
        let [plain, traced] = medians(ROUNDS, [&server.client, &traced], |run| server.rate(run))?;
        let percent = (1.0 - traced / plain) * 100.0;
        let result = format!("{percent:.1}% of {plain:.0} requests a second");
        row(&format!("What `{FLAGS}` costs {}", server.name), &result, "3%", percent <= 3.0);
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
    row("The same for a program that only switches", &result, "10%", with / without <= 1.1);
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
    let is_met = ours >= theirs.max(99.0) && sizes >= 20.0 && our_s < their_s;
    row(&format!("Whole stacks of {name}"), &result, "99%, 1/20", is_met);
    Ok(())
}
