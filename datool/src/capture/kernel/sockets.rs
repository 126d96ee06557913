//! What the programs on sockets need of the kernel: its layouts, and places to run.

use std::os::fd::{AsFd as _, OwnedFd};

use anyhow::{Context as _, Result, ensure};
use datool_common::SocketOffsets;

use super::{
    programs::Programs,
    sys::{self, Hook},
};
use crate::symbols::Btf;

/// These came together, in Linux 6.3.
const TRACEPOINTS: [&str; 3] = ["sk_data_ready", "sock_recv_length", "sock_send_length"];

/// For older kernels: each program, and the functions at whose return it runs.
const AT_RETURNS: [(&str, &[&str]); 3] = [
    ("after_recvmsg", &["inet_recvmsg", "inet6_recvmsg", "unix_stream_recvmsg"]),
    ("after_sendmsg", &["inet_sendmsg", "inet6_sendmsg", "unix_stream_sendmsg"]),
    ("after_sendpage", &["inet_sendpage", "unix_stream_sendpage"]),
];

pub(super) fn offsets(types: &Btf) -> Result<SocketOffsets> {
    /// The place of `SOCK_BINDADDR_LOCK` among a socket's locks.
    const BOUND_BIT: u32 = 2;
    let bit = |structure: &str, member: &str| {
        let offset = types.bit_offset_of(structure, member);
        offset.with_context(|| format!("this kernel has no {structure}.{member}"))
    };
    let at = |structure: &str, member: &str| bit(structure, member).map(|bits| bits / 8);
    ensure!(at("sock_common", "skc_family")? == 16, "this kernel's sockets have an unknown layout");
    Ok(SocketOffsets {
        sock_type: at("sock", "sk_type")?,
        sock_protocol: at("sock", "sk_protocol")?,
        sock_socket: at("sock", "sk_socket")?,
        sock_backlog: at("sock", "sk_ack_backlog")?,
        sock_backlog_limit: at("sock", "sk_max_ack_backlog")?,
        sock_drops: at("sock", "sk_drops")?,
        sock_namespace: at("sock_common", "skc_net")?,
        sock_bound_bit: bit("sock", "sk_userlocks")? + BOUND_BIT,
        sock_unread_packets: at("sock", "sk_receive_queue")? + at("sk_buff_head", "qlen")?,
        sock_unsent_bytes: at("sock", "sk_wmem_alloc")?,
        sock_send_limit: at("sock", "sk_sndbuf")?,
        // A kernel without IPv6 has no such sockets.
        sock_local_ipv6: at("sock_common", "skc_v6_rcv_saddr").unwrap_or(0),
        socket_flags: at("socket", "flags")?,
        socket_inode_number: at("socket_alloc", "vfs_inode")? + at("inode", "i_ino")?,
        inet_local_port: at("inet_sock", "inet_sport")?,
        tcp_received: at("tcp_sock", "rcv_nxt")?,
        tcp_read: at("tcp_sock", "copied_seq")?,
        tcp_written: at("tcp_sock", "write_seq")?,
        tcp_sent: at("tcp_sock", "snd_nxt")?,
        tcp_acknowledged: at("tcp_sock", "snd_una")?,
        tcp_small_sent: at("tcp_sock", "snd_sml")?,
        tcp_packet_bytes: at("tcp_sock", "mss_cache")?,
        tcp_no_delay_bit: bit("tcp_sock", "nonagle")?,
        tcp_cork_bit: bit("tcp_sock", "nonagle")? + 1,
        unix_peer: at("unix_sock", "peer")?,
        unix_address: at("unix_sock", "addr")?,
        address_users: at("unix_address", "refcnt")?,
        address_bytes: at("unix_address", "len")?,
        address_name: at("unix_address", "name")?,
    })
}

/// Has the programs run at each packet, arrival, read, write and close. The result, if any, keeps them attached.
pub(in crate::capture) fn watch(programs: &mut Programs, types: &Btf) -> Result<Vec<OwnedFd>> {
    offsets(types)?;
    let mut links = Vec::new();
    if TRACEPOINTS.iter().all(|name| types.tracepoint_arguments(name).is_some()) {
        for name in TRACEPOINTS {
            programs.attach_tracepoint(name, name)?;
        }
    } else {
        let mut link = |program: &str, hook: Hook| {
            let loaded = programs.instance(program, hook, None)?;
            links.push(sys::link_trampoline(loaded.as_fd())?);
            programs.count_misses_of(loaded);
            std::io::Result::Ok(())
        };
        const NEEDS: &str = "before Linux 6.3, that needs fentry";
        let arrival = types.function_id("sock_def_readable").context(NEEDS)?;
        link("before_readable", Hook::Fentry(arrival)).context(NEEDS)?;
        for (program, functions) in AT_RETURNS {
            for id in functions.iter().filter_map(|name| types.function_id(name)) {
                link(program, Hook::Fexit(id)).context(NEEDS)?;
            }
        }
    }
    for name in ["inet_sock_set_state", "tcp_probe"] {
        programs.attach_tracepoint(name, name)?;
    }
    Ok(links)
}
