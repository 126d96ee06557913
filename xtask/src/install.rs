//! Installs the tools that a task lacks. Only `apt-get` runs as root.

use std::{
    ffi::OsStr,
    os::unix::fs::MetadataExt as _,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail};
use xshell::{Cmd, Shell, cmd};

use crate::cache_dir;

const BPF_LINKER_VERSION: &str = "0.13.0";

/// The compiler that the checked-in eBPF objects come from. Another one gives other bytes.
const RUST_VERSION: &str = "1.95.0";

/// Starts a command line that runs `program` as root, through sudo unless we are root already.
pub(crate) fn as_root(sh: &Shell, program: impl AsRef<OsStr>) -> Cmd<'_> {
    let is_root = std::fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0);
    if is_root { sh.cmd(program.as_ref()) } else { sh.cmd("sudo").arg(program) }
}

pub(crate) fn debian_packages(sh: &Shell, packages: &[&str]) -> Result<()> {
    let is_installed = |package: &str| {
        let query =
            cmd!(sh, "dpkg-query --show --showformat").args(["${db:Status-Status}", package]);
        query.ignore_stderr().read().is_ok_and(|status| status == "installed")
    };
    let missing: Vec<&str> = packages.iter().copied().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    as_root(sh, "apt-get").args(["update", "-qq"]).run()?;
    as_root(sh, "env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq"])
        .arg("--no-install-recommends")
        .args(&missing)
        .run()
        .with_context(|| format!("could not install {}", missing.join(", ")))
}

/// Options that give apt a state of its own in `dir`, the current directory, on the mirrors that this machine uses. That
/// reaches other releases and architectures without root and without touching the system's.
pub(crate) fn private_apt(sh: &Shell, suite: &str, arch: &str, dir: &Path) -> Result<Vec<String>> {
    let listed =
        cmd!(sh, "apt-get indextargets --no-release-info --format").arg("$(REPO_URI)").read()?;
    let mut sources = String::new();
    for suite in [suite.trim_end_matches("-security"), suite] {
        let archive = if suite.ends_with("-security") { "/debian-security/" } else { "/debian/" };
        let mirror = listed
            .lines()
            .find(|mirror| mirror.ends_with(archive))
            .with_context(|| format!("apt has no source that ends in {archive}"))?;
        let key = "/usr/share/keyrings/debian-archive-keyring.gpg";
        let line = format!("deb [signed-by={key} target=Packages] {mirror} {suite} main\n");
        if !sources.contains(&line) {
            sources += &line;
        }
    }
    sh.write_file("sources.list", sources)?;
    sh.create_dir("lists/partial")?;
    sh.create_dir("empty")?;
    let dir = dir.display();
    let settings = [
        format!("Dir::Etc::sourcelist={dir}/sources.list"),
        format!("Dir::Etc::sourceparts={dir}/empty"),
        format!("Dir::State::lists={dir}/lists"),
        "Dir::State::status=/dev/null".into(),
        format!("Dir::Cache={dir}"),
        format!("APT::Architecture={arch}"),
        format!("APT::Architectures={arch}"),
        "quiet=2".into(),
    ];
    Ok(settings.into_iter().flat_map(|setting| ["-o".into(), setting]).collect())
}

/// Unpacks packages of any release and architecture of Debian into `tree`, with all that they depend on.
pub(crate) fn debian_tree(
    sh: &Shell,
    [suite, arch]: [&str; 2],
    packages: &[&str],
    tree: &Path,
) -> Result<()> {
    if tree.exists() {
        return Ok(());
    }
    let scratch = sh.create_temp_dir()?;
    let _inside = sh.push_dir(scratch.path());
    let options = &private_apt(sh, suite, arch, scratch.path())?;
    sh.create_dir("archives/partial")?;
    cmd!(sh, "apt-get {options...} update").quiet().run()?;
    cmd!(sh, "apt-get {options...} install --download-only --no-install-recommends {packages...}")
        .quiet()
        .run()?;
    let unfinished = tree.with_extension("part");
    for file in
        sh.read_dir("archives")?.iter().filter(|file| file.extension() == Some("deb".as_ref()))
    {
        cmd!(sh, "dpkg-deb --extract {file} {unfinished}").quiet().run()?;
    }
    Ok(std::fs::rename(unfinished, tree)?)
}

/// Debian's own build of Node, whatever this machine has installed. Returns a folder with a command `node`.
pub(crate) fn debian_node(sh: &Shell) -> Result<PathBuf> {
    let tree = cache_dir().join("node");
    if !tree.join("node").exists() {
        debian_tree(sh, ["bookworm", "amd64"], &["nodejs"], &tree)?;
        // It loads some modules from a fixed folder. A path of the same length leads to its own through a descriptor.
        let libraries = tree.join("usr/lib/x86_64-linux-gnu");
        let redirect = "s|/usr/share/nodejs/|/proc/self/fd/9/./|g";
        cmd!(sh, "sed --in-place {redirect} {libraries}/libnode.so.108").quiet().run()?;
        let script = r#"#!/bin/sh
tree=${0%/*} libraries=lib/x86_64-linux-gnu
exec 9<"$tree/usr/share/nodejs" "$tree/$libraries/ld-linux-x86-64.so.2" \
    --library-path "$tree/$libraries:$tree/usr/$libraries" "$tree/usr/bin/node" "$@"
"#;
        sh.write_file(tree.join("node"), script)?;
        cmd!(sh, "chmod +x {tree}/node").quiet().run()?;
    }
    Ok(tree)
}

/// Installs a package of conda-forge, such as `python=3.9`, into a folder of its own in `dir`, and returns that.
pub(crate) fn conda_package(sh: &Shell, package: &str, dir: &Path) -> Result<PathBuf> {
    let prefix = dir.join(package.replace('=', "-"));
    if !prefix.join("bin").exists() {
        cmd!(sh, "micromamba create -qy -p {prefix} -c conda-forge {package}")
            .run()
            .with_context(|| format!("could not install {package}, which needs micromamba"))?;
    }
    Ok(prefix)
}

/// Builds the client of the tests into this directory.
pub(crate) fn load_client(sh: &Shell, dir: &Path) -> Result<()> {
    let mut sources = sh.read_dir("tests/programs/load_client")?;
    sources.retain(|path| path.extension() == Some("c".as_ref()));
    Ok(cmd!(sh, "gcc -O2 -pthread {sources...} -lm -o {dir}/load_client").quiet().run()?)
}

/// The directory to put into `PYTHONPATH` for Debian's Python.
pub(crate) fn python_packages(sh: &Shell, packages: &[&str]) -> Result<PathBuf> {
    let directory = cache_dir().join("python").join(packages.join("+"));
    if !directory.exists() {
        cmd!(sh, "/usr/bin/python3 -m pip install --quiet --target {directory} {packages...}")
            .run()?;
    }
    Ok(directory)
}

/// The directory with LLVM's programs.
pub(crate) fn llvm(sh: &Shell) -> Result<PathBuf> {
    debian_packages(sh, &["llvm-22-dev"])?;
    Ok(cmd!(sh, "llvm-config-22 --bindir").read()?.into())
}

/// The path of a `bpf-linker` of the right version.
pub(crate) fn bpf_linker(sh: &Shell) -> Result<PathBuf> {
    let root = cache_dir().join("tools");
    let own = root.join("bin/bpf-linker");
    for candidate in [own.clone(), "bpf-linker".into()] {
        let version = cmd!(sh, "{candidate} --version").ignore_stderr().read();
        if version.is_ok_and(|version| version.contains(BPF_LINKER_VERSION)) {
            return Ok(candidate);
        }
    }
    let path = format!("{}:{}", llvm(sh)?.display(), sh.var("PATH")?);
    cmd!(sh, "cargo install bpf-linker --version {BPF_LINKER_VERSION} --locked --root {root}")
        .args(["--no-default-features", "--features", "llvm-22"])
        .env("PATH", path)
        .env_remove("CARGO_TARGET_DIR")
        .run()?;
    Ok(own)
}

/// A cargo that can build the standard library for targets that rustup has not installed.
pub(crate) struct BuildStd {
    toolchain: Option<String>,
    pub(crate) library_source: PathBuf,
}

impl BuildStd {
    pub(crate) fn install(sh: &Shell) -> Result<Self> {
        let toolchain = if cmd!(sh, "rustc --version").read()?.contains(RUST_VERSION) {
            None
        } else {
            cmd!(sh, "rustup toolchain install {RUST_VERSION} --profile minimal -c clippy")
                .run()?;
            Some(format!("+{RUST_VERSION}"))
        };
        let plus = toolchain.as_deref();
        let sysroot = PathBuf::from(cmd!(sh, "rustc {plus...} --print sysroot").read()?);
        let prefix = cache_dir().join("rust-src");
        let [from_rustup, from_conda] =
            [&sysroot, &prefix].map(|root| root.join("lib/rustlib/src/rust/library"));
        let library_source = if from_rustup.exists() {
            from_rustup
        } else if from_conda.exists()
            // Asked first because it works behind package mirrors that rustup cannot use.
            || cmd!(sh, "micromamba create -qy -p {prefix} -c conda-forge --no-deps rust-src={RUST_VERSION}")
                .run()
                .is_ok()
        {
            from_conda
        } else if cmd!(sh, "rustup {plus...} component add rust-src").run().is_ok() {
            from_rustup
        } else {
            bail!(
                "the source of Rust {RUST_VERSION}'s library is needed: install rustup or micromamba"
            );
        };
        Ok(Self { toolchain, library_source })
    }

    pub(crate) fn cargo<'a>(&self, sh: &'a Shell) -> Cmd<'a> {
        sh.cmd("cargo")
            .args(&self.toolchain)
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library_source)
    }
}
