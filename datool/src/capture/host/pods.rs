//! Finds the processes of Kubernetes pods, without asking any daemon.
//!
//! The kubelet gives each pod a folder for its logs, named `NAMESPACE_NAME_UID`, and a cgroup with the
//! same UID in its name.

use anyhow::{Result, anyhow};

use super::cgroups;
use crate::session::Pattern;

const LOGS: &str = "/var/log/pods";

/// Fails unless this is a node.
pub(super) fn check_node() -> Result<()> {
    std::fs::read_dir(LOGS).map(drop).map_err(|error| {
        anyhow!("cannot list the pods in {LOGS}: {error}\nhelp: run it on a node; in a container, mount that folder")
    })
}

/// `None` unless the pattern names the pod with this folder, by `NAME` or by `NAMESPACE/NAME`.
fn uid_in<'a>(folder: &'a str, wanted: &Pattern) -> Option<&'a str> {
    let (namespace, rest) = folder.split_once('_')?;
    let (name, uid) = rest.split_once('_')?;
    let text =
        if wanted.text().contains('/') { format!("{namespace}/{name}") } else { name.into() };
    wanted.matches(&text).then_some(uid)
}

/// Such as `podUID`, or under systemd `kubepods-burstable-podUID.slice` with `_` for each `-`.
fn is_cgroup_of(name: &str, uid: &str) -> bool {
    let own = name.trim_end_matches(".slice").rsplit_once("pod");
    own.is_some_and(|(_, own)| own.replace('_', "-") == uid)
}

pub(super) fn processes(wanted: &Pattern) -> Vec<u32> {
    let folders = std::fs::read_dir(LOGS).into_iter().flatten().flatten();
    let uid =
        |folder: std::fs::DirEntry| Some(uid_in(folder.file_name().to_str()?, wanted)?.to_owned());
    let uids = Vec::from_iter(folders.filter_map(uid));
    if uids.is_empty() {
        return Vec::new();
    }
    let found = cgroups::named(|name| uids.iter().any(|uid| is_cgroup_of(name, uid)));
    found.iter().flat_map(|cgroup| cgroups::processes(cgroup)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_known_by_its_folder_and_its_cgroup() {
        let uid = |pattern| uid_in("shop_cart-5d-x2_0a-1b", &Pattern::new(pattern));
        assert_eq!(["cart-*", "shop/cart-*", "shop/*"].map(uid), [Some("0a-1b"); 3]);
        assert_eq!(["cart", "sho*", "default/cart-*"].map(uid), [None; 3]);
        let names =
            ["pod0a-1b", "kubepods-burstable-pod0a_1b.slice", "kubepods.slice", "pod0a-1b2"];
        assert_eq!(names.map(|name| is_cgroup_of(name, "0a-1b")), [true, true, false, false]);
    }
}
