//! The function that every jump probe calls, inside the target.
//!
//! It may run anywhere: in a signal handler that has interrupted it, in the child of a `vfork`, before
//! the thread has any storage, or under seccomp. So it makes no system call, takes no lock, keeps nothing
//! for a thread, and leaves every register and flag as it was.
//!
//! **Who.** `sched_switch` keeps the running thread's ids in a row for each CPU. `rdtscp` gives the time
//! and the CPU at once. If that CPU's row was the same before and after, it names this thread. To read the
//! row before, the recorder guesses the CPU from the last hit near this stack pointer.
//!
//! **When the kernel must help,** it runs into a breakpoint of its own: if the row is unknown, to mark the
//! start of a gap, and to send the hit itself if it cannot use the clock or keeps being disturbed.
//!
//! `rings` says how a slot is claimed and committed.

#[cfg(target_arch = "x86_64")]
mod x86 {
    use datool_common::jumps::{ID_BITS, MAX_CPUS, UNTRACED_THREAD, request};

    use super::super::layout::{FRAME_BYTES, PROBE_AT, PROBE_BITS, VALUE_AT, at, state};

    // The call has pushed its return address, so the stub's frame starts at rsp + 8.
    std::arch::global_asm!(
        r#"
        .pushsection .rodata
        .globl datool_recorder, datool_recorder_breakpoint, datool_recorder_end
        .hidden datool_recorder, datool_recorder_breakpoint, datool_recorder_end
        .balign 64
    datool_recorder:
    .Ldatool_area:
        mov [rsp + 24], rax
        lahf
        seto al
        mov [rsp + 32], rax
        mov [rsp + 40], rcx
        test dword ptr [rip + .Ldatool_area + {gate}], {owner_bits}
        jz .Ldatool_leave
        mov ecx, [rsp + {probe}]
        lea rax, [rip + .Ldatool_area + {switched_off}]
        cmp byte ptr [rax + rcx], 0
        jne .Ldatool_leave
        mov [rsp + 48], rdx
        mov [rsp + 56], rsi
        mov [rsp + 64], rdi
        mov [rsp + 72], r8
        mov [rsp + 80], r9
        mov [rsp + 88], r10
        mov [rsp + 96], r11
        mov dword ptr [rsp + {tries}], 64
        mov rax, rsp
        shr rax, 16
        imul eax, eax, -1640531535
        shr eax, 20
        lea r10, [rip + .Ldatool_area + {last_cpus}]
        mov r8d, [r10 + rax * 4]
        and r8d, {cpu_mask}

        // r8 is the guess of the CPU.
    .Ldatool_try:
        cmp qword ptr [rip + .Ldatool_area + {traps_only}], 0
        jne .Ldatool_send_by_trap
        mov esi, r8d
        shl esi, 6
        lea rax, [rip + .Ldatool_area + {running}]
        add rsi, rax
        mov r9, [rsi]
        mov edi, r8d
        and edi, [rip + .Ldatool_area + {ring_mask}]
        shl edi, 7
        lea rax, [rip + .Ldatool_area + {heads}]
        add rdi, rax
        mov r11, [rdi]
        rdtscp
        and ecx, {cpu_mask}
        cmp ecx, r8d
        jne .Ldatool_other_cpu
        cmp r9, [rsi]
        jne .Ldatool_again
        shl r9, {probe_bits}
        jz .Ldatool_identify
        cmp r9, {untraced}
        je .Ldatool_done
        shl rdx, 32
        lea r10, [rdx + rax]

        // r9 has the ids, r10 the time, r11 the ring's head, and rdi the head's address.
        mov ecx, [rip + .Ldatool_area + {ring_slots}]
        mov eax, r11d
        sub eax, [rdi + 64]
        cmp eax, ecx
        jge .Ldatool_full
        mov esi, r8d
        and esi, [rip + .Ldatool_area + {ring_mask}]
        imul esi, ecx
        dec ecx
        and ecx, r11d
        add esi, ecx
        lea rsi, [rsi + rsi * 4]
        lea rax, [rip + .Ldatool_area + {slots}]
        lea rsi, [rax + rsi * 8]
        prefetchw [rsi + 1024]
        mov rdx, [rsi]
        mov rax, r11
        inc r11
        lock cmpxchg [rdi], r11
        jne .Ldatool_again
        test rdx, rdx
        jnz .Ldatool_again

        // The slot at rsi is ours, and edx is zero.
        mov [rsi + 8], r10
        lea rax, [rsp + {frame_end}]
        mov [rsi + 16], rax
        mov rax, [rsp + {value}]
        mov [rsi + 24], rax
        mov [rsi + 32], r8d
        cmp qword ptr [rip + .Ldatool_area + {lost}], 0
        jne .Ldatool_take_losses
    .Ldatool_commit:
        mov [rsi + 36], edx
        mov ecx, [rsp + {probe}]
        or rcx, r9
        xor eax, eax
        lock cmpxchg [rsi], rcx
        jne .Ldatool_cancelled
    .Ldatool_done:
        mov rdx, [rsp + 48]
        mov rsi, [rsp + 56]
        mov rdi, [rsp + 64]
        mov r8, [rsp + 72]
        mov r9, [rsp + 80]
        mov r10, [rsp + 88]
        mov r11, [rsp + 96]
    .Ldatool_leave:
        mov rcx, [rsp + 40]
        mov rax, [rsp + 32]
        add al, 127
        sahf
        mov rax, [rsp + 24]
        ret

        // Points rdi at the thread's count of unreported losses.
    .macro datool_find_unreported
        mov rdi, r9
        shr rdi, {probe_bits}
        and edi, {id_mask}
        lea rax, [rip + .Ldatool_area + {unreported}]
        lea rdi, [rax + rdi * 4]
    .endm

    .Ldatool_take_losses:
        datool_find_unreported
        cmp dword ptr [rdi], 0
        je .Ldatool_commit
        xchg [rdi], edx
        jmp .Ldatool_commit

    .Ldatool_cancelled:
        mov eax, {cancelled}
        mov ecx, {released}
        lock cmpxchg [rsi], rcx
        test edx, edx
        jz .Ldatool_again
        lock add [rdi], edx
        jmp .Ldatool_again

    .Ldatool_other_cpu:
        mov r8d, ecx
        mov rax, rsp
        shr rax, 16
        imul eax, eax, -1640531535
        shr eax, 20
        lea r10, [rip + .Ldatool_area + {last_cpus}]
        mov [r10 + rax * 4], r8d
    .Ldatool_again:
        test dword ptr [rip + .Ldatool_area + {gate}], {owner_bits}
        jz .Ldatool_done
        dec dword ptr [rsp + {tries}]
        jg .Ldatool_try
    .Ldatool_send_by_trap:
        mov edi, [rsp + {probe}]
        add edi, [rip + .Ldatool_area + {first_cookie}]
        lea rsi, [rsp + {frame_end}]
        mov rax, [rsp + {value}]
        jmp .Ldatool_trap

    .Ldatool_full:
        lock inc qword ptr [rip + .Ldatool_area + {lost}]
        datool_find_unreported
        mov eax, 1
        lock xadd [rdi], eax
        test eax, eax
        jnz .Ldatool_done
        mov edi, {mark_gap}
        jmp .Ldatool_trap

    .Ldatool_identify:
        sub dword ptr [rsp + {tries}], 15
        mov edi, {identify}
    .Ldatool_trap:
    datool_recorder_breakpoint:
        nop
        cmp edi, {identify}
        je .Ldatool_again
        jmp .Ldatool_done
    datool_recorder_end:
        .purgem datool_find_unreported
        .popsection
        "#,
        value = const 8 + VALUE_AT,
        probe = const 8 + PROBE_AT,
        tries = const 12 + PROBE_AT,
        frame_end = const 8 + FRAME_BYTES,
        gate = const at::GATE,
        owner_bits = const libc::FUTEX_TID_MASK,
        switched_off = const at::SWITCHED_OFF,
        ring_mask = const at::RING_MASK,
        ring_slots = const at::RING_SLOTS,
        first_cookie = const at::FIRST_COOKIE,
        running = const at::RUNNING,
        traps_only = const at::TRAPS_ONLY,
        lost = const at::LOST,
        heads = const at::HEADS,
        last_cpus = const at::LAST_CPUS,
        unreported = const at::UNREPORTED,
        slots = const at::SLOTS,
        cpu_mask = const MAX_CPUS - 1,
        id_mask = const (1 << ID_BITS) - 1,
        probe_bits = const PROBE_BITS,
        untraced = const UNTRACED_THREAD << PROBE_BITS,
        cancelled = const state::CANCELLED,
        released = const state::RELEASED,
        identify = const request::IDENTIFY.cast_signed(),
        mark_gap = const request::MARK_GAP.cast_signed(),
    );
}

// The flag is refused on other machines, so nothing needs code there.
#[cfg(not(target_arch = "x86_64"))]
std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl datool_recorder, datool_recorder_breakpoint, datool_recorder_end",
    "datool_recorder:\ndatool_recorder_breakpoint:\ndatool_recorder_end:\n.byte 0\n.popsection",
);

unsafe extern "C" {
    static datool_recorder: u8;
    static datool_recorder_breakpoint: u8;
    static datool_recorder_end: u8;
}

/// The recorder's machine code, which works only at the start of an area.
pub(super) fn code() -> &'static [u8] {
    let start = &raw const datool_recorder;
    let end = &raw const datool_recorder_end;
    // SAFETY: the two labels enclose read-only bytes of this program.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}

pub(super) fn breakpoint_offset() -> u64 {
    ((&raw const datool_recorder_breakpoint).addr() - code().as_ptr().addr()) as u64
}
