//! Runs the DaemonSet under a kubelet with containerd, in a guest, from an image that is built there.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cache_dir, dist, guest, install, repository};

/// With `apparmor`, containerd confines each container that does not ask otherwise.
const OF_NODE: [&str; 8] = [
    "apparmor",
    "buildah",
    "containerd",
    "containernetworking-plugins",
    "iproute2",
    "kmod",
    "linux-image-cloud-amd64",
    "runc",
];
const OF_CLUSTER: [&str; 4] = ["etcd", "kubernetes-client", "kubernetes-node", "kubernetes-server"];

/// Fails unless the watcher finds two pods that start after it, and tells which is throttled.
pub(super) fn run(sh: &Shell) -> Result<()> {
    let tools = ["e2fsprogs", "gcc", "kmod", "openssl", "python3", "qemu-system-x86"];
    install::debian_packages(sh, &tools)?;
    let (prefix, root) = (cache_dir().join("cluster"), cache_dir().join("cluster-node"));
    if !prefix.exists() {
        cmd!(sh, "micromamba create -qy -p {prefix} -c conda-forge {OF_CLUSTER...}").run()?;
    }
    if !root.exists() {
        guest::unpack_system(sh, &OF_NODE, &root)?;
    }
    for modules in sh.read_dir(root.join("lib/modules"))? {
        cmd!(sh, "/sbin/depmod -b {root}").args(modules.file_name()).run()?;
    }
    dist::run(sh)?;

    let bench = root.join("bench");
    sh.remove_path(&bench)?;
    sh.create_dir(&bench)?;
    let programs = repository().join("tests/programs");
    let build = format!(
        "cc='gcc -O2 -g -static -pthread'; cd {programs}
         $cc load_client/*.c -lm -o {bench}/load_client; $cc bpf_alive.c -o {bench}/bpf_alive
         $cc known_server/*.c load_client/connection.c load_client/http.c -o {bench}/known_server",
        programs = programs.display(),
        bench = bench.display()
    );
    cmd!(sh, "sh -ec {build}").quiet().run()?;
    cmd!(sh, "cp -r target/dist deploy/Containerfile {prefix}/bin/kubelet {bench}").run()?;
    let path = format!("{}/bin:{}", prefix.display(), sh.var("PATH")?);
    let cluster = cmd!(sh, "sh xtask/bench/kubernetes/cluster.sh deploy/kubernetes.yaml {root}");
    Ok(cluster.env("PATH", path).run()?)
}
