//! Debian's servers, each with a client that keeps it busy.

use std::{
    fs,
    os::unix::fs::PermissionsExt as _,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context as _, Result, bail};
use xshell::{Shell, TempDir};

use super::run::{Run, run};

const POSTGRESQL: &str = "/usr/lib/postgresql/15/bin";

/// It listens on a socket in a folder of its own, and is stopped when it is dropped.
pub(super) struct Server {
    pub(super) name: &'static str,
    process: Child,
    /// A command that loads it for about the given time, and prints a rate after `rate_label`.
    pub(super) client: String,
    /// The same with one connection.
    pub(super) lone_client: String,
    rate_label: &'static str,
    folder: TempDir,
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(run(&format!("kill -INT {}", self.process.id())));
        drop(self.process.wait());
    }
}

pub(super) fn spawn(command: &str) -> Result<Child> {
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

pub(super) fn redis(seconds: u32) -> Result<Server> {
    let folder = Shell::new()?.create_temp_dir()?;
    let socket = folder.path().join("socket").display().to_string();
    let server = Server {
        name: "Redis",
        process: spawn(&format!("exec redis-server --port 0 --unixsocket {socket} --save ''"))?,
        client: format!("redis-benchmark -s {socket} -n {} -t get", seconds * 150_000),
        lone_client: format!("redis-benchmark -s {socket} -c 1 -n {} -t get", seconds * 40_000),
        rate_label: "throughput summary:",
        folder,
    };
    retry(&format!("redis-cli -s {socket} ping")).map(|()| server)
}

pub(super) fn postgresql(seconds: u32) -> Result<Server> {
    let folder = Shell::new()?.create_temp_dir()?;
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777))?;
    let (path, as_nobody) =
        (folder.path().display(), "setpriv --reuid 65534 --regid 65534 --clear-groups");
    let start = format!(
        "{as_nobody} {POSTGRESQL}/initdb {path}/data &&
         exec {as_nobody} {POSTGRESQL}/postgres -D {path}/data -k {path} -c listen_addresses="
    );
    let pgbench = format!("{POSTGRESQL}/pgbench -h {path} -U nobody");
    let client = format!("{pgbench} -n -S -c 4 -T {seconds} postgres");
    let server = Server {
        name: "PostgreSQL",
        process: spawn(&start)?,
        client,
        lone_client: format!("{pgbench} -n -S -T {seconds} postgres"),
        rate_label: "tps =",
        folder,
    };
    retry(&format!("{pgbench} -i -s 5 postgres")).map(|()| server)
}

impl Server {
    pub(super) fn pid(&self) -> u32 {
        self.process.id()
    }

    /// That of Redis.
    pub(super) fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// A command that runs the client while `tracer` runs, which is ready once `recording` has content.
    pub(super) fn under(&self, tracer: &str, recording: &str) -> String {
        format!(
            "bash -mc 'rm -f {recording}; {tracer} -p {} >/dev/null & until [ -s {recording} ]; do sleep 0.05; done
             sleep 0.2; {}; kill -INT $! || true; wait $! || true'",
            self.process.id(),
            self.client
        )
    }

    pub(super) fn rate(&self, run: &Run) -> Result<f64> {
        let (_, rest) =
            run.stdout.split_once(self.rate_label).context("the client printed no rate")?;
        Ok(rest.split_whitespace().next().unwrap_or_default().parse()?)
    }
}
