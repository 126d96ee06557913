//! Describes the file that a system call waits for. Later its descriptor may stand for another.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use datool_common::{ABSENT, OpenFile, StackRecord};

use crate::{
    arch,
    maps::setting,
    task::{self, field},
};

/// User space knows which system calls really begin with a descriptor.
#[inline(always)]
pub fn describe_arguments(record: &mut StackRecord, task: u64) {
    let first = record.registers[arch::SYSCALL_ARGUMENTS[0]] as u32;
    let second = record.registers[arch::SYSCALL_ARGUMENTS[1]] as u32;
    describe(&mut record.files[0], first, task);
    record.files[1].mode = 0;
    if record.registers[arch::SYSCALL_NUMBER] as u32 == arch::SENDFILE {
        describe(&mut record.files[1], second, task);
    }
}

#[inline(always)]
fn describe(out: &mut OpenFile, descriptor: u32, task: u64) {
    const TYPE_BITS: u16 = 0o170_000;
    const SOCKET: u16 = 0o140_000;
    out.mode = 0;
    let files: u64 = field(task, setting!(stack_offsets.task_files));
    let table: u64 = field(files, setting!(stack_offsets.files_table));
    if descriptor >= field(table, setting!(stack_offsets.table_size)) {
        return;
    }
    let entries: u64 = field(table, setting!(stack_offsets.table_files));
    let file: u64 = field(entries, descriptor.wrapping_mul(8));
    let inode: u64 = field(file, setting!(offsets.file_inode));
    let dentry: u64 = field(file, setting!(stack_offsets.file_dentry));
    let name: u64 = field(dentry, setting!(stack_offsets.dentry_name));
    out.inode = field(inode, setting!(offsets.inode_number));
    out.mode = field(inode, setting!(stack_offsets.inode_mode));
    let (text, bytes) = (out.name.as_mut_ptr().cast(), out.name.len() as u32);
    // SAFETY: the array has that size, and the helper checks the address.
    unsafe { bpf_probe_read_kernel_str(text, bytes, name as *const _) };
    if out.mode & TYPE_BITS != SOCKET {
        return;
    }
    let socket: u64 = field(file, setting!(stack_offsets.file_socket));
    let sock: u64 = field(socket, setting!(stack_offsets.socket_sock));
    out.family = field(sock, setting!(stack_offsets.sock_family));
    out.port = field(sock, setting!(stack_offsets.sock_port));
    out.ipv4 = field(sock, setting!(stack_offsets.sock_ipv4));
    if setting!(stack_offsets.sock_ipv6) != ABSENT {
        out.ipv6 = field(sock, setting!(stack_offsets.sock_ipv6));
    }
    out.peer_pid = task::number_of(field(sock, setting!(stack_offsets.sock_peer_pid))).unwrap_or(0);
}
