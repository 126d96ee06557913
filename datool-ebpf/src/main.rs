//! datool's kernel-side programs. They filter, stamp and submit records, and on a busy server count the quick
//! turns of connections instead.
//!
//! One probe can preempt another on the same CPU, so nothing here uses per-CPU scratch space:
//! records are written straight into their ring slot.

#![no_std]
#![no_main]
// The BPF target has no stable atomic add.
#![feature(core_intrinsics)]
// Nor has it stable assembly, by which a setting becomes part of an instruction.
#![feature(asm_experimental_arch)]
#![expect(internal_features, reason = "see above")]

mod arch;
mod arrivals;
mod backlog;
mod candidates;
mod cgo;
mod counters;
mod files;
mod functions;
mod goroutines;
mod hanging;
mod heads;
mod interrupts;
mod jumps;
mod languages;
mod level;
mod maps;
mod meter;
mod ring;
mod sampling;
mod scheduler;
mod sock;
mod socket_kprobes;
mod sockets;
mod stacks;
mod syscalls;
mod task;
mod transfers;
mod turns;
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
