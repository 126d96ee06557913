//! Fetches what the test guests boot: Debian's kernels, and busybox for their user space.
//!
//! Each guest gets a folder with `vmlinuz`, `busybox` and `dummy.ko`, a module to trace.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use xshell::{Shell, cmd};

use crate::cache_dir;

struct Guest {
    name: &'static str,
    suite: &'static str,
    debian_arch: &'static str,
    /// Depends on the current kernel package, whose own name changes with each update.
    metapackage: &'static str,
}

const GUESTS: [Guest; 4] = [
    Guest {
        name: "5.10",
        suite: "bullseye",
        debian_arch: "amd64",
        metapackage: "linux-image-cloud-amd64",
    },
    Guest {
        name: "6.1",
        suite: "bookworm",
        debian_arch: "amd64",
        metapackage: "linux-image-cloud-amd64",
    },
    Guest {
        name: "6.12",
        suite: "bookworm-security",
        debian_arch: "amd64",
        metapackage: "linux-image-6.12-cloud-amd64",
    },
    Guest {
        name: "arm64",
        suite: "bookworm",
        debian_arch: "arm64",
        metapackage: "linux-image-cloud-arm64",
    },
];

/// Returns the folder that holds every guest's folder.
pub(crate) fn fetch_all(sh: &Shell) -> Result<PathBuf> {
    let guests = cache_dir().join("guests");
    for guest in &GUESTS {
        let dir = guests.join(guest.name);
        if !dir.join("vmlinuz").exists() {
            fetch(sh, guest, &dir).with_context(|| format!("fetching guest {}", guest.name))?;
        }
    }
    Ok(guests)
}

fn fetch(sh: &Shell, guest: &Guest, dir: &Path) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    let _inside = sh.push_dir(scratch.path());
    let options = &private_apt(sh, guest, scratch.path())?;
    cmd!(sh, "apt-get {options...} update").quiet().run()?;
    let metapackage = guest.metapackage;
    let depends = cmd!(sh, "apt-cache {options...} depends {metapackage}").read()?;
    let kernel = depends
        .lines()
        .find_map(|line| line.trim().strip_prefix("Depends: "))
        .with_context(|| format!("{metapackage} names no kernel package"))?;
    eprintln!("downloading {kernel}");
    cmd!(sh, "apt-get {options...} download {kernel} busybox-static").quiet().run()?;
    for package in sh.read_dir(".")? {
        if package.extension().is_some_and(|extension| extension == "deb") {
            cmd!(sh, "dpkg-deb --extract {package} files").quiet().run()?;
        }
    }
    let find = |name: &str| cmd!(sh, "find files -type f -path {name} -print -quit").read();
    let packed_module = find("*/dummy.ko.xz")?;
    if !packed_module.is_empty() {
        cmd!(sh, "xz --decompress {packed_module}").quiet().run()?;
    }
    // Older releases' busybox lacks commands that the tests use.
    if guest.debian_arch == "amd64" {
        sh.copy_file("/bin/busybox", "files/bin/busybox")?;
    }
    sh.create_dir(dir)?;
    // The kernel comes last, because it marks the folder as complete.
    for (pattern, name) in
        [("*/dummy.ko", "dummy.ko"), ("*/bin/busybox", "busybox"), ("*/vmlinuz-*", "vmlinuz")]
    {
        sh.copy_file(find(pattern)?, dir.join(name))?;
    }
    Ok(())
}

/// Options that give apt a state of its own in `dir`, on the mirrors that this machine uses. That
/// reaches other releases and architectures without root and without touching the system's.
fn private_apt(sh: &Shell, guest: &Guest, dir: &Path) -> Result<Vec<String>> {
    let listed =
        cmd!(sh, "apt-get indextargets --no-release-info --format").arg("$(REPO_URI)").read()?;
    let mut sources = String::new();
    for suite in [guest.suite.trim_end_matches("-security"), guest.suite] {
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
    let (dir, arch) = (dir.display(), guest.debian_arch);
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
