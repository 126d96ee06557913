//! Makes a static binary, a `.deb` and an `.rpm` for this machine's architecture.

use std::{
    collections::BTreeSet,
    env::consts::ARCH,
    fmt::Write as _,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{cache_dir, install, repository};

const VERSION: &str = env!("CARGO_PKG_VERSION");

const SUMMARY: &str = "function-latency tracer for Linux";

const DESCRIPTION: &str =
    "Traces a running program through eBPF, and shows where each thread's time went.";

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/datool"),
    ("zsh", "zsh/site-functions/_datool"),
    ("fish", "fish/vendor_completions.d/datool.fish"),
];

fn target() -> String {
    format!("{ARCH}-unknown-linux-gnu")
}

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let (target, out) = (target(), repository().join("target/dist"));
    // With a target named, the flags leave build scripts and macros alone.
    cmd!(sh, "cargo build --locked --release --package datool --target {target}")
        .env("RUSTFLAGS", "-Ctarget-feature=+crt-static -Cstrip=symbols")
        .run()?;
    let binary = repository().join(format!("target/{target}/release/datool"));
    ensure!(
        !cmd!(sh, "readelf --program-headers {binary}").read()?.contains("INTERP"),
        "the binary is not static"
    );
    packages(sh, &binary, &out)?;
    sh.copy_file(&binary, out.join(format!("datool-{VERSION}-{ARCH}-linux")))?;
    sh.read_dir(&out)?.iter().for_each(|file| println!("{}", file.display()));
    Ok(())
}

/// The packed crates must hold all that `cargo install` needs. cargo's own verification would
/// build against the first `datool-common` of this version that it ever unpacked.
pub(crate) fn check_crates(sh: &Shell) -> Result<()> {
    cmd!(
        sh,
        "cargo package --locked --allow-dirty --no-verify --package datool-common --package datool"
    )
    .run()?;
    let _inside = sh.push_dir("target/package");
    for name in ["datool-common", "datool"] {
        // Unpacking gives the files new times, and cargo would then check them again.
        let (packed, unpacked) = (format!("{name}-{VERSION}.crate"), format!("{name}.unpacked"));
        if sh.read_binary_file(&unpacked).ok() != Some(sh.read_binary_file(&packed)?) {
            sh.remove_path(format!("{name}-{VERSION}"))?;
            cmd!(sh, "tar --extract --touch --file {packed}").run()?;
            sh.copy_file(packed, unpacked)?;
        }
    }
    let patch = format!("patch.crates-io.datool-common.path='datool-common-{VERSION}'");
    Ok(cmd!(sh, "cargo check --manifest-path datool-{VERSION}/Cargo.toml --config {patch}")
        .run()?)
}

/// Replaces all that is in `out` with the two packages of this binary.
pub(crate) fn packages(sh: &Shell, binary: &Path, out: &Path) -> Result<()> {
    install::debian_packages(sh, &["binutils", "rpm"])?;
    let work = cache_dir().join("packaging");
    for directory in [&work, out] {
        sh.remove_path(directory)?;
        sh.create_dir(directory)?;
    }
    let root = work.join("root");
    stage(sh, binary, &root.join("usr"))?;
    cmd!(sh, "chmod -R u=rwX,go=rX {root}").quiet().run()?;
    rpm(sh, &root, &work, out)?;
    deb(sh, &root, out)
}

fn stage(sh: &Shell, binary: &Path, usr: &Path) -> Result<()> {
    let [bin, include, man, doc] = ["bin", "include", "share/man/man1", "share/doc/datool"]
        .map(|directory| sh.create_dir(usr.join(directory)));
    let (bin, man, doc) = (bin?, man?, doc?);
    sh.copy_file(binary, bin.join("datool"))?;
    std::os::unix::fs::symlink("datool", bin.join("da-tool.sh"))?;
    sh.copy_file("datool/include/datool.h", include?)?;
    sh.copy_file("deploy/datool-watch.service", sh.create_dir(usr.join("lib/systemd/system"))?)?;
    cmd!(sh, "{binary} man-pages {man}").quiet().run()?;
    cmd!(sh, "gzip -9n").args(sh.read_dir(man)?).quiet().run()?;
    for (shell, path) in COMPLETIONS {
        sh.write_file(
            usr.join("share").join(path),
            cmd!(sh, "{binary} completions {shell}").read()? + "\n",
        )?;
    }
    cmd!(sh, "cp -r README.md CHANGELOG.md CONTRIBUTING.md LICENSE-MIT LICENSE-APACHE datool-ebpf/LICENSE-GPL deploy docs examples {doc}").quiet().run()?;
    Ok(sh.write_file(doc.join("THIRD-PARTY"), notices(sh)?)?)
}

/// The licences of the libraries that are linked in. A text that several share stands once.
fn notices(sh: &Shell) -> Result<String> {
    let target = target();
    let used = cmd!(sh, "cargo tree --locked --package datool --edges normal,no-proc-macro --prefix none --target {target}").read()?;
    let metadata: Value = serde_json::from_str(
        &cmd!(sh, "cargo metadata --locked --format-version 1 --filter-platform {target}")
            .read()?,
    )?;
    let mut list = String::from(
        "datool contains the libraries below, unchanged. The source of each is at its address.\n\
         The static binary also contains the GNU C Library, under the LGPL, version 2.1 or later;\n\
         it can be linked against another by building datool from its source.\n\n",
    );
    let mut texts = BTreeSet::new();
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        if package["source"].is_null()
            || !used.lines().any(|line| line.trim_end_matches(" (*)") == name)
        {
            continue;
        }
        writeln!(list, "{name}: {}, {}", field("license"), field("repository"))?;
        let is_notice = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
            path.is_file()
                && ["LICENSE", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start))
        };
        for path in sh
            .read_dir(Path::new(field("manifest_path")).with_file_name(""))?
            .into_iter()
            .filter(is_notice)
        {
            texts.insert(String::from_utf8_lossy(&sh.read_binary_file(path)?).trim().to_owned());
        }
    }
    Ok(texts.into_iter().fold(list, |all, text| format!("{all}\n{}\n\n{text}\n", "-".repeat(72))))
}

fn deb(sh: &Shell, root: &Path, out: &Path) -> Result<()> {
    let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
    let size = cmd!(sh, "du -sk {root}").read()?;
    let kibibytes = size.split_whitespace().next().unwrap_or_default();
    sh.write_file(
        root.join("DEBIAN/control"),
        format!(
            "Package: datool\nVersion: {VERSION}\nArchitecture: {architecture}\nMaintainer: The datool developers\n\
             Installed-Size: {kibibytes}\nSection: devel\nPriority: optional\nDescription: {SUMMARY}\n {DESCRIPTION}\n"
        ),
    )?;
    cmd!(sh, "chmod 755 {root}/DEBIAN").quiet().run()?;
    Ok(cmd!(sh, "dpkg-deb --root-owner-group -Zgzip -z6 --build {root} {out}").quiet().run()?)
}

fn rpm(sh: &Shell, root: &Path, work: &Path, out: &Path) -> Result<()> {
    let completions = COMPLETIONS.map(|(_, path)| format!("/usr/share/{path}\n")).concat();
    let spec = work.join("datool.spec");
    sh.write_file(
        &spec,
        format!(
            "%define _topdir {work}/rpm\n%define _dbpath {work}/rpm/db\n%define _rpmdir {out}\n\
             %define _rpmfilename datool-{VERSION}-1.{ARCH}.rpm\n%define _binary_payload w6.gzdio\n\
             %define _build_id_links none\n%define __os_install_post %{{nil}}\n\
             Name: datool\nVersion: {VERSION}\nRelease: 1\nSummary: {SUMMARY}\n\
             License: (MIT OR Apache-2.0) AND CDDL-1.0 AND LGPL-2.1-or-later\nAutoReqProv: no\n\
             %description\n{DESCRIPTION}\n\
             %install\ncp -a '{root}/usr' '%{{buildroot}}'\n\
             %files\n/usr/bin/*\n/usr/include/*\n/usr/lib/systemd/system/*\n/usr/share/man/man1/*\n/usr/share/doc/datool\n{completions}",
            work = work.display(),
            out = out.display(),
            root = root.display(),
        ),
    )?;
    Ok(cmd!(sh, "rpmbuild --quiet -bb {spec}").quiet().run()?)
}
