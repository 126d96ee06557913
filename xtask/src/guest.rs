//! Fetches what the test guests boot: Debian's kernels, and busybox for their user space.
//!
//! Each guest gets a folder with `vmlinuz`, `busybox` and `dummy.ko`, a module to trace. Beside those is
//! Debian's Python for each architecture.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use xshell::{Shell, cmd};

use crate::{cache_dir, install};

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
    for (arch, debian_arch) in [("x86_64", "amd64"), ("aarch64", "arm64")] {
        let tree = guests.join(format!("python-{arch}"));
        install::debian_tree(sh, ["bookworm", debian_arch], "python3.11-minimal", &tree)?;
    }
    Ok(guests)
}

fn fetch(sh: &Shell, guest: &Guest, dir: &Path) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    let _inside = sh.push_dir(scratch.path());
    let options = &install::private_apt(sh, guest.suite, guest.debian_arch, scratch.path())?;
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
