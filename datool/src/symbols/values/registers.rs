//! This machine's general registers, by their indexes in the kernel's `pt_regs`.

/// An index into `pt_regs`.
pub(in crate::symbols) type Register = u16;

pub(super) const IS_X86: bool = cfg!(target_arch = "x86_64");

pub(super) const STACK_POINTER: Register = if IS_X86 { 19 } else { 31 };
pub(super) const PROGRAM_COUNTER: Register = if IS_X86 { 16 } else { 32 };

/// From the stack pointer at a function's entry to the arguments that its caller has left on the stack.
pub(super) const CALLERS_FRAME_BYTES: i64 = if IS_X86 { 8 } else { 0 };

pub(super) const C_ARGUMENTS: &[Register] =
    if IS_X86 { &[14, 13, 12, 11, 9, 8] } else { &[0, 1, 2, 3, 4, 5, 6, 7] };

pub(super) const GO_ARGUMENTS: &[Register] = if IS_X86 {
    &[10, 5, 11, 14, 13, 9, 8, 7, 6]
} else {
    &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]
};

/// On arm64 the first is the copy that the result does not overwrite.
pub(super) const SYSCALL_ARGUMENTS: [Register; 6] =
    if IS_X86 { [14, 13, 12, 7, 9, 8] } else { [34, 1, 2, 3, 4, 5] };

/// `None` for all but the general registers.
pub(super) fn of_dwarf(register: gimli::Register) -> Option<Register> {
    const X86: [Register; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
    if IS_X86 {
        X86.get(usize::from(register.0)).copied()
    } else {
        Some(register.0).filter(|it| *it <= 31)
    }
}

/// The register that an assembler calls this, and the bit at which that part of it begins.
pub(super) fn of_name(name: &str) -> Option<(Register, u64)> {
    const X86: [&str; 8] = [
        "rax eax ax al",
        "rdx edx dx dl",
        "rcx ecx cx cl",
        "rbx ebx bx bl",
        "rsi esi si sil",
        "rdi edi di dil",
        "rbp ebp bp bpl",
        "rsp esp sp spl",
    ];
    let number_among = |names: &[&str]| {
        names.iter().position(|all| all.split(' ').any(|it| it == name)).map(|number| number as u16)
    };
    let high_byte = number_among(&["ah", "dh", "ch", "bh"]);
    let number = match (IS_X86, name) {
        (true, _) => number_among(&X86)
            .or(high_byte)
            .or_else(|| name.strip_prefix('r')?.trim_end_matches(['d', 'w', 'b']).parse().ok())?,
        (false, "sp") => STACK_POINTER,
        (false, _) => name.strip_prefix(['x', 'w'])?.parse().ok()?,
    };
    Some((of_dwarf(gimli::Register(number))?, if high_byte.is_some() { 8 } else { 0 }))
}
