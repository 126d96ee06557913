//! Follows a pointer through one x86-64 function, along all its branches, to see what it is used for.
//!
//! The pointer is followed through registers and the function's own frame. Once it is stored anywhere else,
//! it is out of sight.

use std::{collections::BTreeSet, ops::Range};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::x86::KEPT_BY_CALLS;
use crate::symbols::elf::{Arch, Elf, address_range};

const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];

/// A stub has no symbol, and no more than this many bytes.
const STUB_BYTES: u64 = 16;
/// A pointer is used soon after it is made, so the search need not cover a huge function.
const MAX_INSTRUCTIONS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    /// The bytes that it points to are read.
    Read,
    Called,
    /// It is in this register at a call of `callee`, which is a function, a stub, or a slot that holds one.
    Passed {
        callee: u64,
        register: Register,
    },
    /// It is put into the frame or a global variable, or into a vector register on its way there.
    Kept,
}

/// For the pointer that the instruction at this address makes or loads.
pub(super) fn uses_of_result(file: &Elf, address: u64) -> BTreeSet<Use> {
    let Some(mut walk) = Walk::at(file, address) else { return BTreeSet::new() };
    let (instruction, mut holders) = (walk.decode(address), Holders::default());
    walk.assign(&instruction, true, &mut holders);
    walk.follow(instruction.next_ip(), holders)
}

/// For the pointer that a function gets in this register.
pub(super) fn uses_of_argument(file: &Elf, function: u64, register: Register) -> BTreeSet<Use> {
    let holders = Holders { registers: [register].into(), ..Holders::default() };
    Walk::at(file, function).map(|walk| walk.follow(function, holders)).unwrap_or_default()
}

/// The places that have the pointer at one moment.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Holders {
    registers: BTreeSet<Register>,
    /// By their base register and their offset from that.
    frame_slots: BTreeSet<(Register, u64)>,
}

impl Holders {
    fn has(&self, register: Register) -> bool {
        self.registers.contains(&register.full_register())
    }

    fn is_in_operand(&self, instruction: &Instruction, operand: u32) -> bool {
        match instruction.op_kind(operand) {
            _ if operand >= instruction.op_count() => false,
            OpKind::Register => self.has(instruction.op_register(operand)),
            OpKind::Memory => {
                frame_slot(instruction).is_some_and(|slot| self.frame_slots.contains(&slot))
            }
            _ => false,
        }
    }

    fn is_in_address(&self, instruction: &Instruction) -> bool {
        instruction.op_kinds().any(|kind| match kind {
            OpKind::Memory => {
                self.has(instruction.memory_base()) || self.has(instruction.memory_index())
            }
            OpKind::MemorySegRSI => self.has(Register::RSI),
            _ => false,
        })
    }
}

fn frame_slot(instruction: &Instruction) -> Option<(Register, u64)> {
    let base = instruction.memory_base();
    let is_in_frame = matches!(base, Register::RSP | Register::RBP)
        && instruction.memory_index() == Register::None;
    is_in_frame.then(|| (base, instruction.memory_displacement64()))
}

/// The function, the stub or the slot that a call or a jump leads to.
fn destination(instruction: &Instruction) -> Option<u64> {
    match instruction.op0_kind() {
        OpKind::NearBranch64 => Some(instruction.near_branch_target()),
        _ => instruction.is_ip_rel_memory_operand().then(|| instruction.memory_displacement64()),
    }
}

struct Walk {
    extent: Range<u64>,
    bytes: Vec<u8>,
    uses: BTreeSet<Use>,
}

impl Walk {
    fn at(file: &Elf, address: u64) -> Option<Self> {
        if file.arch != Arch::X86_64 {
            return None;
        }
        let function = file.extent_of(address).filter(|_| !file.is_stub(address));
        let extent = function.unwrap_or(address_range(address, STUB_BYTES));
        Some(Self { bytes: file.read(extent.clone())?, extent, uses: BTreeSet::new() })
    }

    /// Outside the function it gives an invalid instruction, which leads nowhere.
    fn decode(&self, address: u64) -> Instruction {
        let bytes = self.bytes.get(address.wrapping_sub(self.extent.start) as usize..);
        Decoder::with_ip(64, bytes.unwrap_or_default(), address, DecoderOptions::NONE).decode()
    }

    fn follow(mut self, start: u64, holders: Holders) -> BTreeSet<Use> {
        let (mut pending, mut seen) = (vec![(start, holders)], BTreeSet::new());
        while let Some((address, mut holders)) = pending.pop() {
            if holders == Holders::default()
                || seen.len() == MAX_INSTRUCTIONS
                || !seen.insert((address, holders.clone()))
            {
                continue;
            }
            let instruction = self.decode(address);
            let (next, flow) = (instruction.next_ip(), instruction.flow_control());
            match flow {
                FlowControl::Next => self.carry_out(&instruction, &mut holders),
                FlowControl::Call | FlowControl::IndirectCall => {
                    self.pass(&instruction, &holders);
                    holders.registers.retain(|register| KEPT_BY_CALLS.contains(register));
                }
                FlowControl::UnconditionalBranch
                | FlowControl::ConditionalBranch
                | FlowControl::IndirectBranch => {
                    match destination(&instruction).filter(|to| self.extent.contains(to)) {
                        Some(inside) => pending.push((inside, holders.clone())),
                        None => self.pass(&instruction, &holders),
                    }
                    if flow != FlowControl::ConditionalBranch {
                        continue;
                    }
                }
                _ => continue,
            }
            pending.push((next, holders));
        }
        self.uses
    }

    fn pass(&mut self, call: &Instruction, holders: &Holders) {
        if holders.is_in_operand(call, 0) {
            self.uses.insert(Use::Called);
        }
        let Some(callee) = destination(call) else { return };
        for register in ARGUMENTS.into_iter().filter(|register| holders.has(*register)) {
            self.uses.insert(Use::Passed { callee, register });
        }
    }

    fn carry_out(&mut self, instruction: &Instruction, holders: &mut Holders) {
        use Mnemonic::{
            Add, And, Cmp, Lea, Mov, Movq, Nop, Pinsrq, Push, Sub, Test, Vmovq, Vpinsrq,
        };
        let mnemonic = instruction.mnemonic();
        let is_in_address = holders.is_in_address(instruction);
        if is_in_address && !matches!(mnemonic, Lea | Nop) {
            self.uses.insert(Use::Read);
        }
        let [is_first, is_second, is_third] =
            [0, 1, 2].map(|operand| holders.is_in_operand(instruction, operand));
        let is_result = match mnemonic {
            // C++ tells a method's address from an offset into a table by its lowest bit. It reads through
            // the offset only.
            Test | And if is_first && instruction.try_immediate(1).is_ok_and(|mask| mask == 1) => {
                *holders = Holders::default();
                return;
            }
            Cmp | Test | Push | Nop => return,
            Lea => is_in_address,
            Mov | Movq | Vmovq => is_second,
            Add => is_first || is_second,
            Sub => is_first && !is_second,
            Pinsrq | Vpinsrq => is_second || is_third,
            // A conditional move leaves one of its operands.
            _ if instruction.condition_code() != iced_x86::ConditionCode::None => {
                instruction.op_count() == 2 && (is_first || is_second)
            }
            _ => false,
        };
        self.assign(instruction, is_result, holders);
    }

    /// Notes whether the instruction's first operand has the pointer afterwards.
    fn assign(&mut self, instruction: &Instruction, has_pointer: bool, holders: &mut Holders) {
        let is_kept = match instruction.op0_kind() {
            _ if instruction.op_count() == 0 => false,
            OpKind::Register => {
                let register = instruction.op0_register().full_register();
                holders.registers.remove(&register);
                if has_pointer && register.is_gpr() {
                    holders.registers.insert(register);
                }
                !register.is_gpr()
            }
            OpKind::Memory => match frame_slot(instruction) {
                Some(slot) => {
                    holders.frame_slots.remove(&slot);
                    if has_pointer {
                        holders.frame_slots.insert(slot);
                    }
                    true
                }
                None => matches!(instruction.memory_base(), Register::RIP | Register::None),
            },
            _ => false,
        };
        if has_pointer && is_kept {
            self.uses.insert(Use::Kept);
        }
    }
}
