//! Runs the lints and the tests, installing what they need.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use xshell::{Shell, cmd};

use crate::{
    dist, ebpf, guest,
    install::{self, BuildStd},
    repository,
};

const PACKAGES: &[&str] = &[
    "binutils",
    "bolt-22",
    "busybox-static",
    "chromium",
    "chromium-driver",
    "clang-14",
    "clang-22",
    "cpio",
    "debian-archive-keyring",
    "dwz",
    "g++",
    "g++-aarch64-linux-gnu",
    "gdb",
    "git",
    "golang-go",
    "gunicorn",
    "iproute2",
    "jq",
    "libc6-dev-arm64-cross",
    "libjemalloc2",
    "libopenmpi-dev",
    "libpython3.11-dev",
    "libtraceevent1-plugin",
    "lld",
    "mariadb-client",
    "mariadb-server-core",
    "nginx",
    "nodejs",
    "openjdk-17-jdk-headless",
    "openmpi-bin",
    "openssl",
    "postgresql-15",
    "prometheus",
    "python3",
    "python3-flask",
    "python3-pip",
    "python3-psycopg2",
    "python3-selenium",
    "qemu-system-arm",
    "qemu-system-x86",
    "redis-server",
    "redis-tools",
    "runc",
    "strace",
    "systemd",
    "systemtap-sdt-dev",
    "tmux",
    "trace-cmd",
    "util-linux",
    "xz-utils",
    "zstd",
];

/// A reader of Parquet, and Perfetto's own schema.
const PYTHON_PACKAGES: &[&str] = &["duckdb==2.0.1", "perfetto==0.59.1", "protobuf"];

pub(crate) fn everything(sh: &Shell) -> Result<()> {
    install::debian_packages(sh, PACKAGES)?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo fmt --manifest-path datool-ebpf/Cargo.toml --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -Dwarnings").run()?;
    ebpf::check(sh)?;
    cmd!(sh, "cargo test --locked --package datool").run()?;
    dist::check_crates(sh)?;
    end_to_end(sh, None, &[])
}

/// Everything is built as the user; only the finished test program runs as root.
pub(crate) fn end_to_end(sh: &Shell, filter: Option<&str>, settings: &[&str]) -> Result<()> {
    install::debian_packages(sh, PACKAGES)?;
    let guests = guest::fetch_all(sh)?;
    cmd!(sh, "cargo build --locked --package datool").run()?;
    let target = repository().join("target");
    let programs = crate::cache_dir().join("programs");
    let packages = crate::cache_dir().join("packages");
    dist::packages(sh, &target.join("debug/datool"), &packages)?;
    let mut variables = vec![
        format!("DATOOL_PACKAGES={}", packages.display()),
        format!("DATOOL_PYTHON={}", install::python_packages(sh, PYTHON_PACKAGES)?.display()),
        format!("DATOOL_DEBIAN_NODE={}", install::debian_node(sh)?.display()),
        format!("DATOOL_RUSTC={}/bin/rustc", cmd!(sh, "rustc --print sysroot").read()?),
        format!("DATOOL_GUESTS={}", guests.display()),
        format!("DATOOL_X86_64={}", target.join("debug/datool").display()),
        format!("DATOOL_PROGRAMS={}", programs.display()),
        format!("DATOOL_TOKIO_SERVER={}", target.join("debug/examples/tokio_server").display()),
    ];
    cmd!(sh, "cargo build --locked --package datool-tests --examples").run()?;
    cmd!(sh, "sh tests/programs/build.sh x86_64 {programs}/x86_64").run()?;
    let is_other_machine = |filter: &str| {
        ["host::", "jumps::", "5.10::", "6.1::", "6.12::", "systemd::"]
            .iter()
            .any(|name| filter.starts_with(name))
    };
    if !filter.is_some_and(is_other_machine) {
        cmd!(sh, "sh tests/programs/build.sh aarch64 {programs}/aarch64").run()?;
        variables.push(format!("DATOOL_AARCH64={}", build_for_arm64(sh)?.display()));
    }
    let tests = test_program(sh)?;

    Ok(install::as_root(sh, "env").args(variables).args(settings).arg(tests).args(filter).run()?)
}

fn build_for_arm64(sh: &Shell) -> Result<PathBuf> {
    const TARGET: &str = "aarch64-unknown-linux-gnu";
    BuildStd::install(sh)?
        .cargo(sh)
        .args(["build", "--locked", "--package", "datool", "--target", TARGET, "-Zbuild-std"])
        .env("CARGO_TARGET_DIR", crate::cache_dir().join("arm64"))
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
        .run()?;
    Ok(crate::cache_dir().join("arm64").join(TARGET).join("debug/datool"))
}

fn test_program(sh: &Shell) -> Result<String> {
    let messages = cmd!(sh, "cargo test --locked --package datool-tests --test e2e --no-run")
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(String::from))
        .context("cargo built no test program")
}
