//! The programs that run at the arrivals, reads, writes and ends of connections.
//!
//! Linux 6.3 has tracepoints for all of this. Before that, the same code runs at the returns of the protocols'
//! own functions, or without fentry from `socket_kprobes`.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};

use crate::{
    arrivals,
    maps::setting,
    meter::{self, Timer},
    sock::Sock,
    task::field,
    transfers,
};

#[inline(always)]
pub fn on_arrival(address: u64) -> u32 {
    meter::run(
        Timer::Arrival,
        #[inline(always)]
        || arrivals::on_arrival(Sock::at(address)?),
    )
}

#[inline(always)]
pub fn on_read(address: u64, result: i32, flags: u32) -> u32 {
    meter::run(
        Timer::Transfer,
        #[inline(always)]
        || transfers::on_read(address, result, flags),
    )
}

#[inline(always)]
pub fn on_write(address: u64, result: i32) -> u32 {
    meter::run(
        Timer::Transfer,
        #[inline(always)]
        || transfers::on_write(address, result),
    )
}

/// Argument: the socket.
#[raw_tracepoint]
pub fn sk_data_ready(context: RawTracePointContext) -> u32 {
    on_arrival(context.arg(0))
}

/// Arguments: the socket, the result and the flags.
#[raw_tracepoint]
pub fn sock_recv_length(context: RawTracePointContext) -> u32 {
    on_read(context.arg(0), context.arg(1), context.arg(2))
}

/// The same arguments.
#[raw_tracepoint]
pub fn sock_send_length(context: RawTracePointContext) -> u32 {
    on_write(context.arg(0), context.arg(1))
}

/// Arguments: the socket, its old state and its new one. Unix sockets have no such tracepoint.
#[raw_tracepoint]
pub fn inet_sock_set_state(context: RawTracePointContext) -> u32 {
    const ESTABLISHED: u32 = 1;
    const FIN_WAIT1: u32 = 4;
    const CLOSE: u32 = 7;
    const CLOSE_WAIT: u32 = 8;
    const LAST_ACK: u32 = 9;
    // These are the ways in which `close`, `shutdown` or a reset ends a socket's writing.
    let is_end = matches!(
        (context.arg(1), context.arg(2)),
        (ESTABLISHED | CLOSE_WAIT, FIN_WAIT1 | LAST_ACK | CLOSE)
    );
    meter::run(
        Timer::Arrival,
        #[inline(always)]
        || if is_end { transfers::on_close(context.arg(0)) } else { None },
    )
}

/// Argument: an established TCP socket that is about to take a packet.
#[raw_tracepoint]
pub fn tcp_probe(context: RawTracePointContext) -> u32 {
    meter::run(
        Timer::Arrival,
        #[inline(always)]
        || transfers::on_packet(context.arg(0)),
    )
}

/// The context of the next four is a list of a function's arguments, and then its result.
type Arguments = *const u64;

#[inline(always)]
fn argument<T: Default>(arguments: Arguments, index: u32) -> T {
    field(arguments as u64, 8 * index)
}

#[inline(always)]
fn sock_of_first(arguments: Arguments) -> u64 {
    field(argument(arguments, 0), setting!(stack_offsets.socket_sock))
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "fentry")]
pub fn before_readable(arguments: Arguments) -> u32 {
    on_arrival(argument(arguments, 0))
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "fexit")]
pub fn after_recvmsg(arguments: Arguments) -> u32 {
    on_read(sock_of_first(arguments), argument(arguments, 4), argument(arguments, 3))
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "fexit")]
pub fn after_sendmsg(arguments: Arguments) -> u32 {
    on_write(sock_of_first(arguments), argument(arguments, 3))
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "fexit")]
pub fn after_sendpage(arguments: Arguments) -> u32 {
    on_write(sock_of_first(arguments), argument(arguments, 5))
}
