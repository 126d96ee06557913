//! Where running processes serve, as `/proc` has it.

use std::collections::BTreeSet;

use procfs::{
    net::{TcpState, UnixState},
    process::{FDTarget, Process},
};

use super::{processes::all_pids, selection::master_of};
use crate::session::{Listener, ServerAddress};

fn sockets_of(process: &Process) -> impl Iterator<Item = u64> {
    process.fd().into_iter().flatten().flatten().filter_map(|descriptor| match descriptor.target {
        FDTarget::Socket(inode) => Some(inode),
        _ => None,
    })
}

/// The master of the processes that listen on this address, in the caller's network namespace.
pub(in crate::capture) fn owner_of(address: &str, caller_pid: u32) -> Option<u32> {
    let (wanted, caller) = (Listener::parse(address).ok()?, Process::new(caller_pid as i32).ok()?);
    let mut inodes = BTreeSet::new();
    for entry in [caller.tcp(), caller.tcp6()].into_iter().flatten().flatten() {
        if entry.state == TcpState::Listen
            && wanted.matches(&ServerAddress::Tcp(entry.local_address))
        {
            inodes.insert(entry.inode);
        }
    }
    for entry in caller.unix().unwrap_or_default() {
        let is_at_address = entry.path.is_some_and(|path| path.as_os_str() == address);
        if entry.state == UnixState::UNCONNECTED && is_at_address {
            inodes.insert(entry.inode);
        }
    }
    if inodes.is_empty() {
        return None;
    }
    let has_one = |pid: &u32| {
        Process::new(*pid as i32)
            .is_ok_and(|it| sockets_of(&it).any(|inode| inodes.contains(&inode)))
    };
    // With socket activation, the first process of the system has the listener too.
    let owner = all_pids().filter(|pid| *pid != 1).find(has_one)?;
    Some(master_of(owner).unwrap_or(owner))
}

/// The listeners that these processes have, or from which they have a connection.
pub(crate) fn listeners_of(pids: &[u32]) -> BTreeSet<ServerAddress> {
    let processes = Vec::from_iter(pids.iter().filter_map(|pid| Process::new(*pid as i32).ok()));
    let sockets = BTreeSet::from_iter(processes.iter().flat_map(sockets_of));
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
