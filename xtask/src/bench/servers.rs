//! Debian's servers, and the commands of their clients.

use std::{
    fs,
    os::unix::fs::PermissionsExt as _,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Result, bail};
use xshell::{Shell, TempDir};

use super::run::run;
use crate::repository;

const POSTGRESQL: &str = "/usr/lib/postgresql/15/bin";

/// It listens on a fixed port, since the benchmarks have a network namespace of their own. It is stopped when it
/// is dropped.
pub(super) struct Server {
    pub(super) name: &'static str,
    /// The name of its threads.
    pub(super) comm: &'static str,
    process: Child,
    /// For `load_client`: its protocol and its address, and its usual request.
    place: String,
    request: &'static str,
    /// So many requests at once keep it busy.
    busy_connections: u32,
    _folder: TempDir,
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(run(&format!("kill -TERM {}", self.process.id())));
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

pub(super) fn redis() -> Result<Server> {
    redis_on(6379)
}

pub(super) fn redis_on(port: u16) -> Result<Server> {
    Server {
        name: "Redis",
        comm: "redis-server",
        process: spawn(&format!(
            "exec redis-server --bind 127.0.0.1 --port {port} --save '' --enable-debug-command local"
        ))?,
        place: format!("redis 127.0.0.1:{port}"),
        request: "GET key",
        busy_connections: 50,
        _folder: new_folder()?,
    }
    .once_it_answers()
}

pub(super) fn postgresql() -> Result<Server> {
    let folder = new_folder()?;
    let (path, as_nobody) =
        (folder.path().display(), "setpriv --reuid 65534 --regid 65534 --clear-groups");
    let start = format!(
        "{as_nobody} {POSTGRESQL}/initdb --no-sync {path}/data &&
         exec {as_nobody} {POSTGRESQL}/postgres -D {path}/data -k '' -h 127.0.0.1"
    );
    let server = Server {
        name: "PostgreSQL",
        comm: "postgres",
        process: spawn(&start)?,
        place: "postgresql 127.0.0.1:5432".into(),
        request: "select abalance from pgbench_accounts where aid = 77",
        busy_connections: 8,
        _folder: folder,
    };
    retry(&format!("{POSTGRESQL}/pgbench -h 127.0.0.1 -U nobody -i -s 5 postgres")).map(|()| server)
}

pub(super) fn nginx() -> Result<Server> {
    let folder = new_folder()?;
    let path = folder.path().display();
    let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = kinds.map(|kind| format!("{kind}_temp_path {path};")).concat();
    fs::write(folder.path().join("page"), "hello")?;
    fs::write(
        folder.path().join("nginx.conf"),
        format!(
            "daemon off; user root; pid nginx.pid; worker_processes 2; events {{}}
             http {{ {temporary} access_log off; keepalive_requests 1000000000;
                     server {{ listen 127.0.0.1:8080; root {path}; }} }}"
        ),
    )?;
    let process = spawn(&format!("exec nginx -p {path} -e stderr -c nginx.conf"))?;
    of_http("nginx", process, 8080, "/page", folder)
}

pub(super) fn node(port: u16) -> Result<Server> {
    let process =
        spawn(&format!("exec node {}/tests/servers/apps/shop.js {port}", repository().display()))?;
    of_http("node", process, port, "/", new_folder()?)
}

pub(super) fn gunicorn(port: u16) -> Result<Server> {
    let apps = repository().join("tests/servers/apps");
    let flags = format!("--bind 127.0.0.1:{port} --threads 4 --pythonpath {}", apps.display());
    let process =
        spawn(&format!("PYTHONDONTWRITEBYTECODE=1 exec gunicorn {flags} flask_shop:app"))?;
    of_http("gunicorn", process, port, "/", new_folder()?)
}

pub(super) fn java(port: u16) -> Result<Server> {
    let source = repository().join("tests/servers/apps/Shop.java");
    let process = spawn(&format!("exec java -XX:-UsePerfData {} {port}", source.display()))?;
    of_http("java", process, port, "/", new_folder()?)
}

fn of_http(
    name: &'static str,
    process: Child,
    port: u16,
    request: &'static str,
    folder: TempDir,
) -> Result<Server> {
    let place = format!("http 127.0.0.1:{port}");
    Server { name, comm: name, process, place, request, busy_connections: 50, _folder: folder }
        .once_it_answers()
}

fn new_folder() -> Result<TempDir> {
    let folder = Shell::new()?.create_temp_dir()?;
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777))?;
    Ok(folder)
}

impl Server {
    /// The first requests also let a runtime compile its hot code.
    fn once_it_answers(self) -> Result<Self> {
        retry(&self.load("--summary --connections 4 --requests 20000")).map(|()| self)
    }

    pub(super) fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Its own, and those of its workers.
    pub(super) fn pids(&self) -> Result<Vec<String>> {
        let pid = self.pid().to_string();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
        Ok(children.split_whitespace().map(String::from).chain([pid]).collect())
    }

    /// The command of a client with these flags.
    pub(super) fn load(&self, flags: &str) -> String {
        self.asking(flags, self.request)
    }

    pub(super) fn asking(&self, flags: &str, request: &str) -> String {
        format!("./load_client {flags} {} '{request}'", self.place)
    }

    /// The command of a client that keeps it busy.
    pub(super) fn full_load(&self) -> String {
        self.load(&format!("--summary --connections {}", self.busy_connections))
    }
}
