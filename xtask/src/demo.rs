//! Asks why the bundled example is slow.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cache_dir, install, repository};

pub(crate) fn run(sh: &Shell) -> Result<()> {
    if cmd!(sh, "cc --version").ignore_stdout().quiet().run().is_err() {
        install::debian_packages(sh, &["gcc", "libc6-dev"])?;
    }
    cmd!(sh, "cargo build --locked --release --package datool").run()?;
    let dir = sh.create_dir(cache_dir().join("demo"))?;
    cmd!(sh, "cc -O2 -g -pthread examples/shop.c -o {dir}/shop").run()?;
    sh.change_dir(dir);
    let why = ["why", "--", "./shop", "5000"];
    Ok(install::as_root(sh, repository().join("target/release/datool")).args(why).run()?)
}
