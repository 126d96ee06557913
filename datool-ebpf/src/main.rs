//! datool's kernel-side programs. Each only filters, stamps and submits a record.
//!
//! One probe can preempt another on the same CPU, so nothing here uses per-CPU scratch space:
//! records are written straight into their ring slot.

#![no_std]
#![no_main]
// The BPF target has no stable atomic add.
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "see above")]

mod arch;
mod arrivals;
mod backlog;
mod cgo;
mod counters;
mod files;
mod functions;
mod goroutines;
mod interrupts;
mod jumps;
mod maps;
mod ring;
mod sampling;
mod scheduler;
mod sock;
mod socket_kprobes;
mod sockets;
mod stacks;
mod syscalls;
mod task;
mod unsent;
mod values;
mod waits;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

// Never reached: the verifier would refuse a program with this loop in it.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
