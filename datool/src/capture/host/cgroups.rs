//! Finds the cgroup of a path or of a container, and the processes in it.
//!
//! No daemon is asked: every container runtime and systemd name a cgroup after what is in it.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use procfs::{
    ProcResult,
    process::{MountInfo, Process},
};

use crate::phrases::some_of;

/// Where hierarchies are mounted, that of version 2 first.
fn roots() -> Vec<PathBuf> {
    mounts_of(Process::myself()).into_iter().map(|mount| mount.mount_point).collect()
}

fn mounts_of(process: ProcResult<Process>) -> Vec<MountInfo> {
    let mounts = process.and_then(|process| process.mountinfo());
    let mut mounts = Vec::from_iter(
        mounts.into_iter().flatten().filter(|it| matches!(&*it.fs_type, "cgroup" | "cgroup2")),
    );
    mounts.sort_by_key(|it| (it.fs_type != "cgroup2", !it.super_options.contains_key("name")));
    mounts
}

fn children(cgroup: &Path) -> Vec<PathBuf> {
    let entries = cgroup.read_dir().into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.map(|folder| folder.path()).collect()
}

/// This one and all below it, the nearest first.
fn with_descendants(cgroup: &Path) -> Vec<PathBuf> {
    let (mut all, mut next) = (vec![cgroup.to_owned()], 0);
    while let Some(below) = all.get(next).map(|folder| children(folder)) {
        all.extend(below);
        next += 1;
    }
    all
}

pub(super) fn processes(cgroup: &Path) -> Vec<u32> {
    let listed =
        |folder: &PathBuf| std::fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    let text: String = with_descendants(cgroup).iter().map(listed).collect();
    // Those outside our pid namespace are listed as 0.
    text.lines().filter_map(|line| line.parse().ok()).filter(|pid| *pid != 0).collect()
}

/// The folders that the processes' cgroups, and those above them, have in any hierarchy.
///
/// In a container, datool's own mounts show only its own part of a hierarchy. So the mounts of the
/// machine's first process, and those of each target, serve for the rest.
pub(super) fn around(pids: &[u32]) -> BTreeSet<PathBuf> {
    let mut folders = BTreeSet::new();
    let mut seen = BTreeSet::new();
    for &pid in pids {
        let cgroups = Process::new(pid as i32).and_then(|process| process.cgroups());
        for cgroup in cgroups.into_iter().flatten() {
            if !seen.insert((cgroup.hierarchy, cgroup.pathname.clone())) {
                continue;
            }
            let through = |viewer: u32| folders_around(viewer, pid, &cgroup.pathname);
            let viewers = [std::process::id(), 1, pid].into_iter();
            folders
                .extend(viewers.map(through).find(|found| !found.is_empty()).unwrap_or_default());
        }
    }
    folders
}

/// Those that the mounts of the process `viewer` have, of the cgroup of `pid` and those above it.
fn folders_around(viewer: u32, pid: u32, cgroup: &str) -> Vec<PathBuf> {
    let root = match viewer == std::process::id() {
        true => PathBuf::from("/"),
        false => PathBuf::from(format!("/proc/{viewer}/root")),
    };
    let mut folders = Vec::new();
    for mount in mounts_of(Process::new(viewer as i32)) {
        let top = root.join(mount.mount_point.strip_prefix("/").unwrap_or(&mount.mount_point));
        if let Some(own) = find_below(&top, (&mount.root, cgroup), pid) {
            folders
                .extend(own.ancestors().take_while(|it| it.starts_with(&top)).map(PathBuf::from));
        }
    }
    folders
}

/// The folder of a process's cgroup, in a hierarchy that is mounted at `top`. The kernel gives the paths of
/// the mount's root and of the cgroup from datool's own cgroup namespace, with a `..` for each level that
/// they lie above it. That hides the names between the two, so all are tried.
fn find_below(top: &Path, (mount_root, cgroup): (&str, &str), pid: u32) -> Option<PathBuf> {
    let split = |path: &str| {
        let names = Vec::from_iter(path.split('/').filter(|name| !name.is_empty()));
        let levels_up = names.iter().take_while(|name| **name == "..").count();
        (levels_up, PathBuf::from_iter(&names[levels_up..]))
    };
    let ((root_up, root_names), (cgroup_up, names)) = (split(mount_root), split(cgroup));
    let inside = names.strip_prefix(&root_names).ok()?;
    let mut starts = vec![top.to_owned()];
    for _ in 0..root_up.checked_sub(cgroup_up)? {
        starts = starts.iter().flat_map(|folder| children(folder)).collect();
    }
    let has_process = |folder: &PathBuf| {
        let listed = std::fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        listed.lines().any(|line| line.parse() == Ok(pid))
    };
    starts.iter().map(|start| PathBuf::from_iter(start.join(inside).components())).find(has_process)
}

/// Takes a folder, a path as `/proc/PID/cgroup` has it, or a whole line of that file.
pub(super) fn of_path(path: &str) -> Result<PathBuf> {
    let inside = path.trim().trim_start_matches("0::").trim_start_matches('/');
    let mut folders =
        [PathBuf::from(path)].into_iter().chain(roots().into_iter().map(|root| root.join(inside)));
    folders.find(|folder| folder.join("cgroup.procs").is_file()).ok_or_else(|| {
        anyhow!("there is no cgroup {path}\nhelp: /proc/PID/cgroup has that of a process, and `systemd-cgls` lists all")
    })
}

pub(super) fn name_of(cgroup: &Path) -> &str {
    cgroup.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The cgroups among which a target is looked for.
pub(super) struct Listing {
    /// The root of each hierarchy, and the folders below it, the nearest first. Those are read when first needed.
    hierarchies: Vec<(PathBuf, OnceCell<Vec<PathBuf>>)>,
    pub(super) is_whole: bool,
}

impl Listing {
    pub(super) fn whole() -> Self {
        let hierarchies = roots().into_iter().map(|root| (root, OnceCell::new())).collect();
        Self { hierarchies, is_whole: true }
    }

    /// Only the cgroups that have this process in or below them.
    pub(super) fn around(pid: u32) -> Self {
        let folders = around(&[pid]);
        let with_folders = |root: PathBuf| {
            let below = folders.iter().filter(|it| it.starts_with(&root) && **it != root);
            let below = OnceCell::from(Vec::from_iter(below.cloned()));
            (root, below)
        };
        Self { hierarchies: roots().into_iter().map(with_folders).collect(), is_whole: false }
    }

    pub(super) fn has(&self, cgroup: &Path) -> bool {
        let is_in = |(root, below): &(PathBuf, OnceCell<Vec<PathBuf>>)| {
            root == cgroup || below.get().is_some_and(|all| all.iter().any(|it| it == cgroup))
        };
        self.is_whole || self.hierarchies.iter().any(is_in)
    }

    /// The outermost of those that pass the test, in the first hierarchy that has any. The test gets a cgroup's path
    /// from the root on.
    pub(super) fn find(&self, is_wanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        for (root, below) in &self.hierarchies {
            let mut found: Vec<PathBuf> = Vec::new();
            for cgroup in below.get_or_init(|| with_descendants(root).split_off(1)) {
                if cgroup.strip_prefix(root).is_ok_and(&is_wanted)
                    && !found.iter().any(|outer| cgroup.starts_with(outer))
                {
                    found.push(cgroup.clone());
                }
            }
            if !found.is_empty() {
                return found;
            }
        }
        Vec::new()
    }
}

/// The container's id in the name of its cgroup, such as `docker-ID.scope`.
fn container_id(name: &str) -> &str {
    const RUNTIMES: [&str; 9] = [
        "docker-",
        "cri-containerd-",
        "crio-",
        "libpod-payload-",
        "libpod-",
        "nerdctl-",
        "runc-",
        "crun-",
        "lxc.payload.",
    ];
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let name = name.rsplit(':').next().unwrap_or(name);
    RUNTIMES.iter().find_map(|runtime| name.strip_prefix(runtime)).unwrap_or(name)
}

/// runc puts a container wherever its bundle says, and keeps a note of that.
fn of_runc(id: &str) -> Option<PathBuf> {
    let state: serde_json::Value = serde_json::from_slice(
        &std::fs::read(Path::new("/run/runc").join(id).join("state.json")).ok()?,
    )
    .ok()?;
    let folders = state["cgroup_paths"]
        .as_object()?
        .values()
        .filter_map(|path| Some(PathBuf::from(path.as_str()?)));
    folders.into_iter().find(|folder| !processes(folder).is_empty())
}

/// Also takes an id as Kubernetes shows it, such as `containerd://ID`.
pub(super) fn of_container(text: &str, listing: &Listing) -> Result<PathBuf> {
    let id = text.trim().rsplit("://").next().unwrap_or(text);
    let is_it = |cgroup: &Path| {
        let name = name_of(cgroup);
        let own = container_id(name);
        // Any other cgroup can have a name such as `init` or `docker`.
        let names_runtime = own != name.trim_end_matches(".scope");
        (own == id && names_runtime)
            || (own.len() == 64
                && own.starts_with(id)
                && own.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    let mut found = of_runc(id).map_or_else(|| listing.find(is_it), |found| vec![found]);
    if found.len() > 1 {
        bail!(
            "{id} fits several cgroups: {}\nhelp: give one of them to --cgroup",
            some_of(found.iter().map(|it| it.to_string_lossy()), 4)
        );
    }
    found.pop().ok_or_else(|| {
        anyhow!("no container with the id {id} is running\nhelp: `docker ps`, `crictl ps` and `runc list` show the ids; a name will not do")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_runtime_has_the_id_in_the_name_of_its_cgroup() {
        let names = [
            "ab",
            "docker-ab.scope",
            "cri-containerd-ab.scope",
            "kubepods.slice:cri-containerd:ab",
            "lxc.payload.ab",
            "libpod-payload-ab",
        ];
        assert_eq!(names.map(super::container_id), ["ab"; 6]);
        assert_ne!(super::container_id("crio-conmon-ab.scope"), "ab");
    }
}
