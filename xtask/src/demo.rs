//! Asks why some requests of a real server are slow. `xtask/demo.sh` starts and ends the servers.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cache_dir, install, repository};

const PACKAGES: [&str; 8] = [
    "gcc",
    "gunicorn",
    "iproute2",
    "libc6-dev",
    "nginx",
    "postgresql-15",
    "python3-flask",
    "python3-psycopg2",
];

pub(crate) fn run(sh: &Shell) -> Result<()> {
    install::debian_packages(sh, &PACKAGES)?;
    cmd!(sh, "cargo build --locked --release --package datool").run()?;
    let dir = sh.create_dir(cache_dir().join("demo"))?;
    sh.copy_file(repository().join("target/release/datool"), &dir)?;
    install::load_client(sh, &dir)?;
    // In a network namespace of their own, the servers take no port of the host, and nobody else can reach them.
    let script = repository().join("xtask/demo.sh");
    Ok(install::as_root(sh, "unshare").args(["--net", "sh"]).arg(script).arg(dir).run()?)
}
