//! Where running processes serve, as `/proc` has it.

use std::collections::BTreeSet;

use procfs::{
    net::{TcpState, UnixState},
    process::{FDTarget, Process},
};

use crate::session::ServerAddress;

/// The listeners that these processes have, or from which they have a connection.
pub(crate) fn listeners_of(pids: &[u32]) -> BTreeSet<ServerAddress> {
    let processes = Vec::from_iter(pids.iter().filter_map(|pid| Process::new(*pid as i32).ok()));
    let mut sockets = BTreeSet::new();
    for descriptor in processes.iter().flat_map(Process::fd).flatten().flatten() {
        if let FDTarget::Socket(inode) = descriptor.target {
            sockets.insert(inode);
        }
    }
    let mut listeners = BTreeSet::new();
    let mut namespaces = BTreeSet::new();
    for process in &processes {
        let namespace = std::fs::read_link(format!("/proc/{}/ns/net", process.pid));
        if !sockets.is_empty() && namespaces.insert(namespace.ok()) {
            listeners.extend(tcp_listeners(process, &sockets));
            listeners.extend(unix_listeners(process, &sockets));
        }
    }
    listeners
}

/// Those in the process's network namespace that share their port with one of the sockets.
fn tcp_listeners(process: &Process, sockets: &BTreeSet<u64>) -> Vec<ServerAddress> {
    let all = Vec::from_iter([process.tcp(), process.tcp6()].into_iter().flatten().flatten());
    let own = all.iter().filter(|entry| sockets.contains(&entry.inode));
    let ports = BTreeSet::from_iter(own.map(|entry| entry.local_address.port()));
    let listening = all.iter().filter(|entry| entry.state == TcpState::Listen);
    let addresses = listening.map(|entry| entry.local_address);
    addresses.filter(|address| ports.contains(&address.port())).map(ServerAddress::Tcp).collect()
}

/// An accepted Unix socket has its listener's path.
fn unix_listeners(process: &Process, sockets: &BTreeSet<u64>) -> Vec<ServerAddress> {
    let mut streams = process.unix().unwrap_or_default();
    streams.retain(|entry| i32::from(entry.socket_type) == libc::SOCK_STREAM);
    let own = streams.iter().filter(|entry| sockets.contains(&entry.inode));
    let paths = BTreeSet::from_iter(own.filter_map(|entry| entry.path.as_ref()));
    let listening = streams.iter().filter(|entry| entry.state == UnixState::UNCONNECTED);
    let shared =
        listening.filter_map(|entry| entry.path.as_ref()).filter(|path| paths.contains(path));
    shared.map(|path| ServerAddress::Unix(path.to_string_lossy().into())).collect()
}
