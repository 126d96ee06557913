//! x86-64 instructions, and what the kernel's uprobes make of each.

use iced_x86::{
    Code, CodeSize, ConditionCode, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory,
    Mnemonic, OpAccess, OpKind, Register,
};

use super::{
    Condition, Effect, Flow, Handling, Instruction, ReturnAddressUse,
    constant_call::{ARGUMENTS_WITHIN_BYTES, ConstantCall},
    placement::MAX_SKIPPED,
};
use crate::symbols::elf::Arch;

/// The general registers that hold the same after a call, apart from the stack pointer.
pub(super) const KEPT_BY_CALLS: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

/// The general registers in the order of `pt_regs`.
pub(super) const SAVED_REGISTERS: [Register; 15] = {
    use Register::*;
    [R15, R14, R13, R12, RBP, RBX, R11, R10, R9, R8, RAX, RCX, RDX, RSI, RDI]
};

pub(super) fn decode(bytes: &[u8], address: u64) -> Option<Vec<Instruction>> {
    let mut decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
    let (mut factory, mut raw) = (InstructionInfoFactory::new(), iced_x86::Instruction::new());
    let mut instructions = Vec::with_capacity(bytes.len() / 3);
    // Whether the entry's probe could move past all instructions so far.
    let mut may_be_skipped = true;
    while decoder.can_decode() {
        let offset = decoder.position();
        decoder.decode_out(&mut raw);
        if raw.is_invalid() || raw.code_size() != CodeSize::Code64 {
            return None;
        }
        // Only the first instructions and the ways out ever get a probe. Telling what it would do to
        // the others is slow, so they just count as unfit.
        let (flow, is_near_entry) = (flow(&raw), instructions.len() <= MAX_SKIPPED);
        let may_be_probed = is_near_entry || flow != Flow::Next;
        let (effect, written) = match is_near_entry && may_be_skipped {
            true => effect(&raw, &mut factory),
            false => (Effect::Other, u32::MAX),
        };
        may_be_skipped = effect != Effect::Other;
        instructions.push(Instruction {
            address: raw.ip(),
            length: raw.len() as u8,
            flow,
            handling: if may_be_probed {
                handling(&raw, bytes.get(offset..offset + raw.len())?)
            } else {
                Handling::Unsafe
            },
            effect,
            written,
            reference: reference(&raw),
            return_address_use: match (raw.memory_base(), raw.memory_index()) {
                _ if raw.mnemonic() == Mnemonic::Lea => ReturnAddressUse::None,
                (Register::RSP, Register::None) => slot(gimli::X86_64::RSP, &raw),
                (Register::RBP, Register::None) => slot(gimli::X86_64::RBP, &raw),
                _ => ReturnAddressUse::None,
            },
        });
    }
    Some(instructions)
}

fn slot(register: gimli::Register, raw: &iced_x86::Instruction) -> ReturnAddressUse {
    ReturnAddressUse::IfSlot(register.0, raw.memory_displacement64() as i64)
}

fn flow(raw: &iced_x86::Instruction) -> Flow {
    let target = || raw.near_branch_target();
    match raw.flow_control() {
        _ if raw.mnemonic() == Mnemonic::Nop => Flow::Padding,
        _ if matches!(raw.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3) => Flow::Trap,
        FlowControl::Exception => Flow::Trap,
        FlowControl::Return => Flow::Return,
        FlowControl::Call if raw.is_call_near() => Flow::Call(Some(target())),
        FlowControl::IndirectCall => Flow::Call(None),
        FlowControl::UnconditionalBranch => Flow::Jump(target()),
        FlowControl::XbeginXabortXend if raw.mnemonic() == Mnemonic::Xbegin => {
            Flow::Branch(target(), None)
        }
        FlowControl::ConditionalBranch => Flow::Branch(
            target(),
            condition_code(raw).map(|code| Condition { arch: Arch::X86_64, code }),
        ),
        // `notrack`
        FlowControl::IndirectBranch if raw.segment_prefix() == Register::DS => Flow::JumpSwitch,
        FlowControl::IndirectBranch if raw.op0_kind() == OpKind::Register => {
            let index = SAVED_REGISTERS.iter().position(|saved| *saved == raw.op0_register());
            index.map_or(Flow::JumpTable(None), |index| Flow::JumpRegister(index as u16))
        }
        FlowControl::IndirectBranch if raw.memory_index() == Register::None => Flow::JumpPointer,
        FlowControl::IndirectBranch => Flow::JumpTable(
            (raw.memory_base() == Register::None).then(|| raw.memory_displacement64()),
        ),
        _ => Flow::Next,
    }
}

/// That of a jump which the flags alone decide.
pub(super) fn condition_code(raw: &iced_x86::Instruction) -> Option<u8> {
    // The decoder has them in the order of their codes in the opcode.
    raw.is_jcc_short_or_near().then(|| raw.condition_code() as u8 - ConditionCode::o as u8)
}

fn handling(raw: &iced_x86::Instruction, bytes: &[u8]) -> Handling {
    const LEGACY_PREFIXES: [u8; 11] =
        [0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf0, 0xf2, 0xf3];
    const REFUSED_PREFIXES: [u8; 5] = [0x26, 0x2e, 0x36, 0x3e, 0xf0];
    // The commonest case: a direct call or jump without a prefix.
    if matches!(bytes, [0xe8 | 0xe9 | 0xeb | 0x70..=0x7f, ..] | [0x0f, 0x80..=0x8f, ..]) {
        return Handling::Emulated;
    }
    let (prefixes, rest) =
        bytes.split_at(bytes.iter().take_while(|byte| LEGACY_PREFIXES.contains(byte)).count());
    // The kernel looks only at the opcode byte of a VEX, EVEX or XOP instruction, and emulates
    // some of them as the jumps and nops that share it.
    let is_vector_encoded = matches!(rest.first(), Some(0xc4 | 0xc5 | 0x62 | 0x8f));
    let is_direct_jump = raw.is_jmp_short_or_near() || raw.is_jcc_short_or_near();
    if is_vector_encoded
        || is_patch_site(raw)
        || prefixes.iter().any(|prefix| REFUSED_PREFIXES.contains(prefix))
        || (prefixes.contains(&0x66) && raw.flow_control() != FlowControl::Next)
        || raw.is_privileged()
        || raw.is_string_instruction()
        // A single step would leak its trap flag, or never end.
        || matches!(raw.mnemonic(), Mnemonic::Pushfq | Mnemonic::Popfq | Mnemonic::Syscall)
        || matches!(
            raw.flow_control(),
            FlowControl::Interrupt | FlowControl::Exception | FlowControl::XbeginXabortXend
        )
        // `xchg r8, rax` is a nop but for its prefix, and is emulated as one.
        || (raw.mnemonic() == Mnemonic::Xchg && bytes.last() == Some(&0x90))
    {
        Handling::Unsafe
    } else if is_direct_jump
        || raw.is_call_near()
        || bytes == [0x90]
        || (raw.code() == Code::Push_r64 && prefixes.is_empty())
    {
        Handling::Emulated
    } else {
        Handling::Stepped
    }
}

/// From Linux 6.18 the kernel turns a probe on such a nop into a call. Up to 7.2 that crashes forked
/// children, and can crash the kernel when the probe is removed.
fn is_patch_site(raw: &iced_x86::Instruction) -> bool {
    raw.mnemonic() == Mnemonic::Nop && raw.len() >= 5
}

/// The longest thunk.
pub(super) const THUNK_BYTES: usize = 32;

/// What the thunk at the start of these bytes stands for, and its length. It calls past a loop that
/// traps speculation, drops or replaces the return address of that call, and returns.
pub(super) fn thunk(bytes: &[u8]) -> Option<(Flow, u64)> {
    const PAUSE_AND_LFENCE: &[u8] = &[0xf3, 0x90, 0x0f, 0xae, 0xe8];
    let [0xe8, distance, 0, 0, 0, rest @ ..] = bytes else { return None };
    let end = rest.strip_prefix(PAUSE_AND_LFENCE).and(rest.get(usize::from(*distance)..))?;
    let mut decoder = Decoder::new(64, end, DecoderOptions::NONE);
    let (change, last) = (decoder.decode(), decoder.decode());
    let is_on_stack = change.memory_base() == Register::RSP && last.code() == Code::Retnq;
    let flow = match (change.code(), change.memory_displacement64()) {
        (Code::Lea_r64_m, 8) => Flow::Return,
        (Code::Mov_rm64_r64, 0) => Flow::JumpRegister(
            SAVED_REGISTERS.iter().position(|saved| *saved == change.op1_register())? as u16,
        ),
        _ => return None,
    };
    is_on_stack.then_some((flow, (bytes.len() - end.len() + decoder.position()) as u64))
}

/// Visits at least the calls and jumps that go to these targets, or through them. Decoding a large
/// file is slow, so only the code before the bytes that could be such a call is decoded.
pub(super) fn constant_calls(
    bytes: &[u8],
    address: u64,
    is_target: impl Fn(u64) -> bool,
    visit: &mut dyn FnMut(ConstantCall),
) {
    let direct = memchr::memchr2_iter(0xe8, 0xe9, bytes);
    let through_slot =
        memchr::memchr2_iter(0x15, 0x25, bytes).filter(|at| bytes[..*at].ends_with(&[0xff]));
    for at in direct.chain(through_slot) {
        let Some(distance) = bytes[at + 1..].first_chunk() else { continue };
        let (start, end) = (at.saturating_sub(ARGUMENTS_WITHIN_BYTES), at + 5);
        if is_target(
            address
                .wrapping_add(end as u64)
                .wrapping_add_signed(i32::from_le_bytes(*distance).into()),
        ) {
            sweep_calls(&bytes[start..end], address.wrapping_add(start as u64), visit);
        }
    }
}

/// It may begin inside an instruction: decoding finds its way back after a few.
fn sweep_calls(bytes: &[u8], address: u64, visit: &mut dyn FnMut(ConstantCall)) {
    const ARGUMENTS: [Register; 3] = [Register::RDI, Register::RDX, Register::RCX];
    // At -Oz, a constant is pushed and popped.
    let (mut arguments, mut pushed) = ([None; 3], None);
    let mut decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
    let mut raw = iced_x86::Instruction::new();
    while decoder.can_decode() {
        decoder.decode_out(&mut raw);
        if matches!(raw.mnemonic(), Mnemonic::Call | Mnemonic::Jmp | Mnemonic::Ret) {
            let [first_argument, arguments @ ..] = std::mem::take(&mut arguments);
            let target = reference(&raw).unwrap_or(raw.near_branch_target());
            visit(ConstantCall { address: raw.ip(), target, first_argument, arguments });
        } else if let Some(index) =
            ARGUMENTS.iter().position(|register| *register == raw.op0_register().full_register())
        {
            arguments[index] = match raw.mnemonic() {
                Mnemonic::Mov => raw.try_immediate(1).ok(),
                Mnemonic::Pop => pushed.take(),
                _ => None,
            };
        } else if raw.mnemonic() == Mnemonic::Push {
            pushed = raw.try_immediate(0).ok();
        }
    }
}

/// With the registers that it changes.
fn effect(raw: &iced_x86::Instruction, factory: &mut InstructionInfoFactory) -> (Effect, u32) {
    if raw.mnemonic() == Mnemonic::Endbr64 || is_patch_site(raw) {
        return (Effect::Nothing, 0);
    }
    let is_slow = raw.is_string_instruction()
        || matches!(
            raw.mnemonic(),
            Mnemonic::Cpuid
                | Mnemonic::Pause
                | Mnemonic::Rdrand
                | Mnemonic::Rdseed
                | Mnemonic::Div
                | Mnemonic::Idiv
        );
    if is_slow || raw.flow_control() != FlowControl::Next {
        return (Effect::Other, u32::MAX);
    }
    let info = factory.info(raw);
    let changed = info
        .used_registers()
        .iter()
        .filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead));
    let changed = changed.map(|used| used.register().full_register());
    let indexes = changed
        .clone()
        .filter_map(|register| SAVED_REGISTERS.iter().position(|saved| *saved == register));
    let effect = match info.used_memory() {
        _ if changed.clone().any(|register| register == Register::RSP) => Effect::Other,
        [] => Effect::Registers,
        _ => Effect::Memory,
    };
    (effect, indexes.fold(0, |all, index| all | 1 << index))
}

fn reference(raw: &iced_x86::Instruction) -> Option<u64> {
    if raw.is_ip_rel_memory_operand() {
        return Some(raw.ip_rel_memory_address());
    }
    // Code that is not position-independent loads addresses as constants.
    let loads_constant =
        matches!(raw.code(), Code::Mov_r32_imm32 | Code::Mov_r64_imm64 | Code::Mov_rm64_imm32);
    loads_constant.then(|| raw.immediate(1)).filter(|constant| *constant >= 0x40_0000)
}

/// Whether any instruction sets the stack pointer to something other than a frame's own address.
pub(super) fn loads_stack_pointer(bytes: &[u8]) -> bool {
    Decoder::new(64, bytes, DecoderOptions::NONE).into_iter().any(|raw| {
        let is_own = |register| matches!(register, Register::RSP | Register::RBP);
        let (to, from) = (raw.op0_register(), raw.op1_register());
        match raw.mnemonic() {
            Mnemonic::Mov | Mnemonic::Pop => to == Register::RSP && !is_own(from),
            Mnemonic::Lea => to == Register::RSP && !is_own(raw.memory_base()),
            Mnemonic::Xchg => to == Register::RSP || from == Register::RSP,
            _ => false,
        }
    })
}

pub(super) fn condition_holds(code: u8, flags: u64) -> bool {
    let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| flags >> bit & 1 != 0);
    let tests = [
        overflow,
        carry,
        zero,
        carry || zero,
        sign,
        parity,
        sign != overflow,
        zero || sign != overflow,
    ];
    tests[usize::from(code >> 1)] != (code & 1 != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(bytes: &[u8]) -> Instruction {
        decode(bytes, 0x1000).unwrap()[0]
    }

    #[test]
    fn a_vector_instruction_with_a_jumps_opcode_is_never_probed() {
        let vpor = [0xc5, 0xf9, 0xeb, 0xc1];
        assert_eq!(first(&vpor).handling, Handling::Unsafe);
        assert_eq!(first(&[0xeb, 0x10]).handling, Handling::Emulated);
    }

    #[test]
    fn a_long_nop_is_never_probed_and_a_direct_call_is_emulated() {
        assert_eq!(first(&[0x0f, 0x1f, 0x44, 0, 0]).handling, Handling::Unsafe);
        assert_eq!(first(&[0xe8, 0, 0, 0, 0]).handling, Handling::Emulated);
        assert_eq!(first(&[0xff, 0xd0]).handling, Handling::Stepped);
    }

    #[test]
    fn a_conditions_code_is_that_of_its_opcode() {
        for code in 0..16 {
            let condition = Some(Condition { arch: Arch::X86_64, code });
            assert_eq!(first(&[0x70 + code, 0]).flow, Flow::Branch(0x1002, condition));
        }
    }

    #[test]
    fn conditions_follow_the_flags() {
        let Flow::Branch(0x1012, Some(less_or_equal)) = first(&[0x7e, 0x10]).flow else { panic!() };
        let (zero, sign, overflow) = (1 << 6, 1 << 7, 1 << 11);
        let taken = [0, zero, sign, sign | overflow].map(|flags| less_or_equal.holds(flags));
        assert_eq!(taken, [false, true, true, false]);
    }
}
