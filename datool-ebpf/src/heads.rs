//! Copies the first bytes of a read, by which user space tells its protocol and its label.

use aya_ebpf::helpers::generated::bpf_probe_read_user;

use crate::{
    arch,
    sock::at_most,
    stacks::Task,
    task::{field, user_value},
};

/// Copies the first bytes that the running system call has just read, and returns how many. `to` must have room for
/// the most. Nothing tells where io_uring puts them.
#[inline(always)]
pub fn copy<const MOST_BYTES: usize>(to: *mut u8, read_bytes: u32) -> u32 {
    /// Where a `struct msghdr` has its list of buffers.
    const MESSAGE_BUFFERS_AT: u64 = 16;
    let registers = Task::current().registers();
    let second: u64 = field(registers, arch::SYSCALL_ARGUMENTS[1] as u32 * 8);
    let [buffer, buffer_bytes] = match field(registers, arch::SYSCALL_NUMBER as u32 * 8) {
        arch::READ | arch::RECVFROM => [second, read_bytes.into()],
        arch::READV => user_value(second),
        arch::RECVMSG => user_value(user_value(second.wrapping_add(MESSAGE_BUFFERS_AT))),
        _ => return 0,
    };
    let bytes = at_most(buffer_bytes.min(read_bytes.into()), MOST_BYTES);
    // SAFETY: the verifier checks the room, and the helper the address.
    if unsafe { bpf_probe_read_user(to.cast(), bytes, buffer as _) } == 0 { bytes } else { 0 }
}

/// How many of a connection's next reads must be sent to user space, and not only counted, after a read that begins
/// with these bytes. They may be a handshake or HTTP/2, and only user space has the rules that tell those from requests.
#[inline(always)]
pub fn flights_to_send(head: &[u8]) -> u8 {
    /// So many flights after one of a handshake may belong to the same request.
    const OF_TLS: u8 = 3;
    match head {
        // A handshake or an alert. TLS 1.3 passes an alert off as 19 bytes of data.
        [0x14..=0x16, 3, ..] | [0x17, 3, 3, 0, 19, ..] => OF_TLS,
        // The preface of HTTP/2, or a frame with the whole headers of a stream that a client has opened.
        [b'P', b'R', b'I', b' ', b'*', ..] => u8::MAX,
        [0, 0..0x40, _, 1, flags, 0..=0x7f, _, _, stream, ..]
            if flags & 4 != 0 && stream % 2 == 1 =>
        {
            u8::MAX
        }
        _ => 0,
    }
}
