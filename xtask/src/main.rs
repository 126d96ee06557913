//! datool's development tasks. CI runs the same commands as people do.

mod bench;
mod demo;
mod dist;
mod ebpf;
mod guest;
mod install;
mod test;

use std::{
    env,
    ffi::OsString,
    os::unix::process::CommandExt as _,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build datool, and have it find why nginx, in front of gunicorn and PostgreSQL, is slow
    Demo,
    /// Make a static binary, a .deb and an .rpm in target/dist
    Dist,
    /// Rebuild the checked-in eBPF objects from their source
    BuildEbpf,
    /// Install what is missing, then run the lints and every test
    Test,
    /// Run only the end-to-end tests whose names contain FILTER, such as `host::` or `6.12::`
    Vm { filter: Option<String> },
    /// Measure datool's costs: all, or calls, values, bystanders, compensation, waits, switches, unwinding,
    /// agreement, languages, churn, why, pinned, counting, worst, stalls, scale, watch, node, busy, start, list,
    /// flood, cores, html, memory, threads, paths and text.
    /// `connections`, `healthy`, `planted`, `servers`, `signals`, `soak`, `tuning` and `versions` run the long forms of
    /// tests, and `kubernetes` and `spark` try those
    Bench { sections: Vec<String> },
    /// The part of `bench` that runs as root
    #[command(hide = true)]
    Measure { sections: Vec<String> },
}

/// A CPU architecture that datool supports.
#[derive(Clone, Copy, PartialEq)]
enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];

    fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the repository")
}

/// Where downloads and tools are kept between runs.
fn cache_dir() -> PathBuf {
    repository().join("target/xtask")
}

/// `cargo run` describes this package in variables. Some build scripts watch those, so with them every build
/// by hand and every build from here would undo the other's cache.
fn restart_without_cargos_variables() -> Result<()> {
    let is_cargos = |name: &OsString| {
        let name = name.to_string_lossy();
        name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
    };
    if !env::vars_os().any(|(name, _)| is_cargos(&name)) {
        return Ok(());
    }
    let others = env::vars_os().filter(|(name, _)| !is_cargos(name));
    Err(Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env_clear()
        .envs(others)
        .exec())?
}

fn main() -> Result<()> {
    restart_without_cargos_variables()?;
    let task = Task::parse();
    let sh = Shell::new()?;
    sh.change_dir(repository());
    // The paths below are fixed, whatever the user's cargo settings.
    sh.set_var("CARGO_TARGET_DIR", repository().join("target"));
    match task {
        Task::Bench { sections } => bench::run(&sh, &sections),
        Task::Measure { sections } => bench::measure(&sections),
        Task::Dist => dist::run(&sh),
        Task::Demo => demo::run(&sh),
        Task::BuildEbpf => ebpf::update(&sh),
        Task::Test => test::everything(&sh),
        Task::Vm { filter } => test::end_to_end(&sh, filter.as_deref(), &[]),
    }
}
