//! Finds the cgroups of Kubernetes pods, without asking any daemon.
//!
//! The kubelet gives each pod a folder for its logs, named `NAMESPACE_NAME_UID`, and a cgroup with the
//! same UID in its name.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};

use super::cgroups::{Listing, name_of};
use crate::session::Pattern;

const LOGS: &str = "/var/log/pods";

/// Fails unless this is a node.
pub(super) fn check_node() -> Result<()> {
    std::fs::read_dir(LOGS).map(drop).map_err(|error| {
        anyhow!("cannot list the pods in {LOGS}: {error}\nhelp: run it on a node; in a container, mount that folder")
    })
}

/// The UID and the `NAMESPACE/NAME` of the pod with this folder, if the pattern matches that or its `NAME`.
fn pod_in(folder: &str, wanted: &Pattern) -> Option<(String, String)> {
    let (namespace, rest) = folder.split_once('_')?;
    let (name, uid) = rest.split_once('_')?;
    let whole = format!("{namespace}/{name}");
    let text = if wanted.text().contains('/') { &whole } else { name };
    wanted.matches(text).then(|| (uid.into(), whole))
}

/// Takes names such as `podUID`, or under systemd `kubepods-burstable-podUID.slice` with `_` for each `-`. A runtime
/// that does not use systemd itself adds `:RUNTIME:ID` to that, for each container.
fn uid_in(cgroup: &str) -> Option<String> {
    let slice = cgroup.split(':').next()?.trim_end_matches(".slice");
    Some(slice.rsplit_once("pod")?.1.replace('_', "-"))
}

/// The cgroups of the pods with such a name, each with its pod's `NAMESPACE/NAME`.
pub(super) fn cgroups_of(wanted: &Pattern, listing: &Listing) -> Vec<(PathBuf, String)> {
    let folders = std::fs::read_dir(LOGS).into_iter().flatten().flatten();
    let by_uid = BTreeMap::from_iter(
        folders.filter_map(|folder| pod_in(folder.file_name().to_str()?, wanted)),
    );
    if by_uid.is_empty() {
        return Vec::new();
    }
    let pod_of = |cgroup: &Path| by_uid.get(&uid_in(name_of(cgroup))?);
    let found = listing.find(|cgroup| pod_of(cgroup).is_some());
    found
        .into_iter()
        .filter_map(|cgroup| pod_of(&cgroup).map(|pod| (cgroup, pod.clone())))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_known_by_its_folder_and_its_cgroup() {
        let pod = |pattern| pod_in("shop_cart-5d-x2_0a-1b", &Pattern::new(pattern));
        for pattern in ["cart-*", "shop/cart-*", "shop/*", "*"] {
            assert_eq!(pod(pattern), Some(("0a-1b".into(), "shop/cart-5d-x2".into())));
        }
        assert_eq!(["cart", "sho*", "default/cart-*"].map(pod), [None, None, None]);
        let names = [
            "pod0a-1b",
            "kubepods-burstable-pod0a_1b.slice",
            "kubepods-burstable-pod0a_1b.slice:cri-containerd:12ef",
            "kubepods.slice",
            "pod0a-1b2",
        ];
        let is_its = |name| uid_in(name).is_some_and(|uid| uid == "0a-1b");
        assert_eq!(names.map(is_its), [true, true, true, false, false]);
    }
}
