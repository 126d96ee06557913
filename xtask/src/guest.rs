//! Fetches what the test guests boot: Debian's kernels, and busybox for their user space.
//!
//! Each guest gets a folder with `vmlinuz`, `busybox` and `dummy.ko`, a module to trace. Beside those is
//! Debian's Python for each architecture, and a disk with Debian's systemd.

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

/// What it takes to boot under systemd, and to install a package.
const SYSTEM: [&str; 13] = [
    "base-files",
    "base-passwd",
    "busybox-static",
    "coreutils",
    "dash",
    "diffutils",
    "dpkg",
    "grep",
    "libc-bin",
    "mount",
    "sed",
    "systemd",
    "util-linux",
];

/// Unpacks a small Debian with these packages into `root`. None of their scripts runs, since those need root.
pub(crate) fn unpack_system(sh: &Shell, packages: &[&str], root: &Path) -> Result<()> {
    install::debian_tree(sh, ["bookworm", "amd64"], &[&SYSTEM, packages].concat(), root)?;
    for file in ["passwd", "group"] {
        let first = root.join(format!("usr/share/base-passwd/{file}.master"));
        sh.copy_file(first, root.join("etc").join(file))?;
    }
    sh.write_file(root.join("etc/machine-id"), format!("{:032}\n", 1))?;
    sh.write_file(root.join("var/lib/dpkg/status"), "")?;
    Ok(cmd!(sh, "rm -r {root}/usr/share/doc {root}/usr/share/locale {root}/usr/share/man")
        .quiet()
        .run()?)
}

/// `size` is as in `1G`.
fn make_disk(sh: &Shell, root: &Path, size: &str, disk: &Path) -> Result<()> {
    install::debian_packages(sh, &["e2fsprogs"])?;
    let unfinished = disk.with_extension("part");
    sh.remove_path(&unfinished)?;
    cmd!(sh, "/sbin/mkfs.ext4 -q -d {root} {unfinished} {size}").quiet().ignore_stdout().run()?;
    Ok(std::fs::rename(unfinished, disk)?)
}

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
        install::debian_tree(sh, ["bookworm", debian_arch], &["python3.11-minimal"], &tree)?;
    }
    let disk = guests.join("systemd.ext4");
    if !disk.exists() {
        let scratch = sh.create_temp_dir()?;
        let root = scratch.path().join("root");
        unpack_system(sh, &["nginx", "python3"], &root)?;
        make_disk(sh, &root, "1G", &disk)?;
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
