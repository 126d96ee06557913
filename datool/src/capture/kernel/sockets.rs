//! What the programs on sockets need of the kernel: its layouts, and places to run.

use anyhow::{Context as _, Result, ensure};
use datool_common::{QueueOffsets, SocketOffsets};

use super::{hooks::Place, programs::Programs, sys::Hook};
use crate::{event::Level, symbols::Btf};

/// These came together, in Linux 6.3.
const TRACEPOINTS: [&str; 3] = ["sk_data_ready", "sock_recv_length", "sock_send_length"];

/// For older kernels: the program for fentry or fexit, that for a kprobe, and the functions at which they run.
const IN_FUNCTIONS: [(&str, &str, &[&str]); 4] = [
    (ARRIVAL_PROGRAM, "at_readable", &["sock_def_readable"]),
    ("after_recvmsg", "at_recvmsg", &["inet_recvmsg", "inet6_recvmsg", "unix_stream_recvmsg"]),
    ("after_sendmsg", "at_sendmsg", &["inet_sendmsg", "inet6_sendmsg", "unix_stream_sendmsg"]),
    ("after_sendpage", "at_sendmsg", &["inet_sendpage", "unix_stream_sendpage"]),
];
/// The only one that runs at a function's entry.
const ARRIVAL_PROGRAM: &str = "before_readable";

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
        tcp_queue: QueueOffsets {
            first: at("inet_connection_sock", "icsk_accept_queue")?
                + at("request_sock_queue", "rskq_accept_head")?,
            next: at("request_sock", "dl_next")?,
            sock: at("request_sock", "sk")?,
        },
        unix_queue: QueueOffsets {
            first: at("sock", "sk_receive_queue")? + at("sk_buff_head", "next")?,
            next: at("sk_buff", "next")?,
            sock: at("sk_buff", "sk")?,
        },
    })
}

/// Has the programs run at each packet, arrival, read, write and close.
pub(in crate::capture) fn watch(programs: &mut Programs, types: &Btf) -> Result<()> {
    offsets(types)?;
    // A way that fails halfway must leave none of its hooks attached.
    let earlier_hooks = programs.hooks.count();
    if TRACEPOINTS.iter().all(|name| types.tracepoint_arguments(name).is_some()) {
        for name in TRACEPOINTS {
            programs.attach_tracepoint(name, name, Level::Counts)?;
        }
    } else if link_trampolines(programs, types).is_err() {
        programs.hooks.truncate(earlier_hooks);
        link_kprobes(programs, types)
            .inspect_err(|_| programs.hooks.truncate(earlier_hooks))
            .context("before Linux 6.3, that needs fentry or kprobes")?;
    }
    for name in ["inet_sock_set_state", "tcp_probe"] {
        programs.attach_tracepoint(name, name, Level::Counts)?;
    }
    Ok(())
}

fn link_trampolines(programs: &mut Programs, types: &Btf) -> Result<()> {
    for (program, _, functions) in IN_FUNCTIONS {
        let earlier_hooks = programs.hooks.count();
        for id in functions.iter().filter_map(|name| types.function_id(name)) {
            let hook = if program == ARRIVAL_PROGRAM { Hook::Fentry(id) } else { Hook::Fexit(id) };
            let loaded = programs.instance(program, hook, None)?;
            programs.hooks.add(loaded.try_clone()?, Place::Trampoline, Level::Counts)?;
            programs.count_misses_of(loaded);
        }
        ensure!(programs.hooks.count() > earlier_hooks, "this kernel has no {}", functions[0]);
    }
    Ok(())
}

fn link_kprobes(programs: &mut Programs, types: &Btf) -> Result<()> {
    programs.attach_tracepoint("after_socket_syscall", "sys_exit", Level::Counts)?;
    for (_, program, functions) in IN_FUNCTIONS {
        let loaded = programs.instance(program, Hook::PerfEvent, None)?;
        // Only the first function is in every kernel.
        let further = functions[1..].iter().filter(|name| types.function_id(name).is_some());
        for name in functions[..1].iter().chain(further) {
            programs.hooks.add(
                loaded.try_clone()?,
                Place::Kprobe((*name).into()),
                Level::Counts,
            )?;
        }
        programs.count_misses_of(loaded);
    }
    Ok(())
}
