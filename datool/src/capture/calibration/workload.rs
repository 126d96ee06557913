//! The helper child that calls empty functions on request.

use std::io::{self, PipeReader, Read as _, Write as _};

use nix::unistd::getppid;

use crate::capture::process::Helper;

// Empty functions, each in a slot of its own: the first two start with an instruction that the
// kernel emulates, the next two with one that it single-steps, and the last is an empty region.
#[cfg(target_arch = "x86_64")]
std::arch::global_asm!(
    ".text\n.balign 64\n.globl datool_empty\n.hidden datool_empty\ndatool_empty:",
    ".rept 2\npush rbx\npop rbx\nret\n.balign 16\n.endr",
    ".rept 2\nmov eax, edi\nret\n.balign 16\n.endr",
    "nop\nnop\nnop\nret",
);
#[cfg(target_arch = "aarch64")]
std::arch::global_asm!(
    ".text\n.balign 64\n.globl datool_empty\n.hidden datool_empty\ndatool_empty:",
    ".rept 2\nb 1f\n1: ret\n.balign 16\n.endr",
    ".rept 2\nmov w0, w1\nret\n.balign 16\n.endr",
    "nop\nnop\nret",
);

unsafe extern "C" {
    fn datool_empty();
}

const SLOT_BYTES: usize = 16;
pub(super) const RETURN_OFFSET: u64 = if cfg!(target_arch = "x86_64") { 2 } else { 4 };

/// In place of a slot: the helper makes an empty system call.
pub(super) const SYSTEM_CALL: u8 = u8::MAX;
/// In place of a slot: it calls the function that has jump probes.
pub(super) const WITH_JUMPS: u8 = u8::MAX - 1;
/// What that system call does.
pub(super) const KERNEL_FUNCTION: &str = "__task_pid_nr_ns";

pub(super) fn slot_address(slot: u8) -> usize {
    datool_empty as *const () as usize + usize::from(slot) * SLOT_BYTES
}

pub(super) struct Workload {
    helper: Helper,
    answers: PipeReader,
}

impl Workload {
    /// `with_jumps` is the address of an empty function, if one has jump probes.
    pub(super) fn start(with_jumps: Option<usize>) -> io::Result<Self> {
        let (answers, mut their_answers) = io::pipe()?;
        let serve = move |mut orders: PipeReader| {
            let mut order = [0; 2];
            while orders.read_exact(&mut order).is_ok() {
                let [slot, calls] = order;
                (0..calls).for_each(|_| call_once(slot, with_jumps));
                let _ = their_answers.write_all(&[0]);
            }
        };
        // SAFETY: `serve` only makes system calls and calls empty functions.
        Ok(Self { helper: unsafe { Helper::start(serve) }?, answers })
    }

    pub(super) fn pid(&self) -> u32 {
        self.helper.pid()
    }

    /// Returns when the calls are over.
    pub(super) fn call(&mut self, slot: u8, calls: u8) -> io::Result<()> {
        self.helper.order(&[slot, calls])?;
        self.answers.read_exact(&mut [0])
    }
}

fn call_once(slot: u8, with_jumps: Option<usize>) {
    if slot == SYSTEM_CALL {
        let _ = getppid();
    } else {
        let address =
            with_jumps.filter(|_| slot == WITH_JUMPS).unwrap_or_else(|| slot_address(slot));
        // SAFETY: each slot that is ordered holds a function without arguments.
        let empty = unsafe { std::mem::transmute::<usize, extern "C" fn()>(address) };
        empty();
    }
}
