//! The names of this architecture's system calls.

use datool_common::COMPAT_SYSCALL;

pub(crate) fn syscall_name(number: u32) -> String {
    match syscalls::Sysno::new(number as usize) {
        Some(known) => known.name().into(),
        None if number >> 16 == COMPAT_SYSCALL >> 16 => {
            format!("compat_syscall_{}", number & !COMPAT_SYSCALL)
        }
        None => format!("syscall_{}", number as i32),
    }
}
