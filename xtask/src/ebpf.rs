//! Builds the eBPF objects. They are checked in, so that installing datool needs stable Rust alone.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{
    Arch, cache_dir,
    install::{self, BuildStd},
    repository,
};

fn checked_in(arch: Arch) -> PathBuf {
    repository().join(format!("datool/ebpf/{}.o", arch.name()))
}

fn target_dir(arch: Arch) -> PathBuf {
    cache_dir().join(format!("ebpf-{}", arch.name()))
}

fn cargo<'a>(sh: &'a Shell, subcommand: &str, arch: Arch) -> Result<Cmd<'a>> {
    let build_std = BuildStd::install(sh)?;
    let cargo_home =
        sh.var("CARGO_HOME").or_else(|_| sh.var("HOME").map(|home| home + "/.cargo"))?;
    let mut flags = vec![
        format!("--cfg=bpf_target_arch=\"{}\"", arch.name()),
        "-Cdebuginfo=2".into(),
        "-Clink-arg=--btf".into(),
    ];
    // No path of this machine may reach the object. Later prefixes win.
    flags.push(format!("--remap-path-prefix={}=datool", repository().display()));
    for registry in sh.read_dir(format!("{cargo_home}/registry/src"))? {
        flags.push(format!("--remap-path-prefix={}=crates", registry.display()));
    }
    flags.push(format!("--remap-path-prefix={}=rust", build_std.library_source.display()));
    Ok(build_std
        .cargo(sh)
        .args([subcommand, "--locked", "--release", "--manifest-path", "datool-ebpf/Cargo.toml"])
        .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core"])
        .env("CARGO_TARGET_DIR", target_dir(arch))
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", install::bpf_linker(sh)?)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

fn build(sh: &Shell, arch: Arch) -> Result<Vec<u8>> {
    let objcopy = install::llvm(sh)?.join("llvm-objcopy");
    cargo(sh, "build", arch)?.run()?;
    let built = target_dir(arch).join("bpfel-unknown-none/release/datool-ebpf");
    let stripped = built.with_extension("o");
    cmd!(sh, "{objcopy} --strip-debug {built} {stripped}").quiet().run()?;
    let object = sh.read_binary_file(stripped)?;
    // Such a name has a hash that depends on where the repository is.
    ensure!(
        !object.windows(13).any(|bytes| bytes == b"11datool_ebpf"),
        "the eBPF object has a function of its own: mark it, or its closure, #[inline(always)]"
    );
    Ok(object)
}

pub(crate) fn update(sh: &Shell) -> Result<()> {
    for arch in Arch::ALL {
        sh.write_file(checked_in(arch), build(sh, arch)?)?;
    }
    Ok(())
}

/// Lints the source, and fails unless the checked-in objects are what it builds to.
pub(crate) fn check(sh: &Shell) -> Result<()> {
    for arch in Arch::ALL {
        let path = checked_in(arch);
        ensure!(
            build(sh, arch)? == sh.read_binary_file(&path)?,
            "{} does not match its source: run `cargo xtask build-ebpf` and commit the result",
            path.display()
        );
        cargo(sh, "clippy", arch)?.args(["--", "-Dwarnings"]).run()?;
    }
    Ok(())
}
