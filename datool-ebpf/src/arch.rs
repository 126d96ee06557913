//! Where things are in `pt_regs`, counted in 64-bit words.

#[cfg(bpf_target_arch = "x86_64")]
mod layout {
    use crate::{maps::setting, task};

    pub const WORDS: usize = 21;
    /// `rdi` and `rsi`.
    pub const SYSCALL_ARGUMENTS: [usize; 2] = [14, 13];
    pub const SYSCALL_NUMBER: usize = 15;
    /// Not places, but the numbers of these system calls.
    pub const SENDFILE: u32 = 40;
    pub const READ: u32 = 0;
    pub const READV: u32 = 19;
    pub const RECVFROM: u32 = 45;
    pub const RECVMSG: u32 = 47;
    pub const WRITE: u32 = 1;
    pub const WRITEV: u32 = 20;
    pub const SENDTO: u32 = 44;
    pub const SENDMSG: u32 = 46;
    pub const SPLICE: u32 = 275;
    /// It also holds the first argument of a Go function.
    pub const RESULT: usize = 10;
    pub const IP: usize = 16;
    pub const FLAGS: usize = 18;
    pub const SP: usize = 19;
    pub const FP: usize = 4;
    /// `r14`, in which Go keeps the running goroutine.
    pub const GOROUTINE: usize = 1;
    /// `orig_ax`, `ip`, `cs`, `flags`, `sp`.
    pub const SYSCALL_WORDS_AT: usize = 15;

    /// The number, the stack pointer and whether the call is from the 32-bit table. 64-bit code can
    /// reach that too, through `int 0x80`, so the code segment does not tell.
    #[inline(always)]
    pub fn syscall_parts(words: &[u64; 5]) -> (u32, u64, bool) {
        const TS_COMPAT: u32 = 2;
        let status: u32 = task::field(task::current_task(), setting!(offsets.task_status));
        (words[0] as u32, words[4], status & TS_COMPAT != 0)
    }
}

#[cfg(bpf_target_arch = "aarch64")]
mod layout {
    pub const WORDS: usize = 36;
    /// `orig_x0` and `x1`.
    pub const SYSCALL_ARGUMENTS: [usize; 2] = [34, 1];
    pub const SYSCALL_NUMBER: usize = 35;
    /// Not places, but the numbers of these system calls.
    pub const SENDFILE: u32 = 71;
    pub const READ: u32 = 63;
    pub const READV: u32 = 65;
    pub const RECVFROM: u32 = 207;
    pub const RECVMSG: u32 = 212;
    pub const WRITE: u32 = 64;
    pub const WRITEV: u32 = 66;
    pub const SENDTO: u32 = 206;
    pub const SENDMSG: u32 = 211;
    pub const SPLICE: u32 = 76;
    /// It also holds the first argument of a Go function.
    pub const RESULT: usize = 0;
    pub const IP: usize = 32;
    pub const FLAGS: usize = 33;
    pub const SP: usize = 31;
    pub const FP: usize = 29;
    /// `x28`, in which Go keeps the running goroutine.
    pub const GOROUTINE: usize = 28;
    /// `sp`, `pc`, `pstate`, `orig_x0`, `syscallno`.
    pub const SYSCALL_WORDS_AT: usize = 31;

    /// The number, the stack pointer and whether the caller is 32-bit code.
    #[inline(always)]
    pub fn syscall_parts(words: &[u64; 5]) -> (u32, u64, bool) {
        const MODE_32_BIT: u64 = 0x10;
        (words[4] as u32, words[0], words[2] & MODE_32_BIT != 0)
    }
}

pub use layout::*;
