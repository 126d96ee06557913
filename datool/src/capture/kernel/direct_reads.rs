//! Lets the programs read the kernel's memory without a helper's call, where the kernel allows that (Linux 6.2).
//!
//! The kernel's function `bpf_rdonly_cast` makes a guarded pointer of any address. Its number differs from kernel
//! to kernel, so the programs call a placeholder. On other kernels the verifier drops that call as dead code.

use aya_obj::generated::{BPF_PSEUDO_KFUNC_CALL, bpf_insn};
use datool_common::CAST_PLACEHOLDER;

use super::sys::{self, Hook};
use crate::symbols::Btf;

const CALL: u8 = 0x85;
pub(super) const MOVE_CONSTANT: u8 = 0xb7;

#[derive(Clone, Copy)]
pub(super) struct DirectReads {
    /// The ids of the function, and of a type that holds one word.
    cast: u32,
    pub(super) word_type: u32,
}

fn instruction(code: u8, register: u8, imm: i32) -> bpf_insn {
    let _bitfield_1 = bpf_insn::new_bitfield_1(register, 0);
    bpf_insn { code, _bitfield_align_1: [], _bitfield_1, off: 0, imm }
}

impl DirectReads {
    /// `None` unless this kernel takes a program that reads in that way.
    pub(super) fn of(types: &Btf) -> Option<Self> {
        const LOAD_BYTE: u8 = 0x71;
        const EXIT: u8 = 0x95;
        let cast = types.function_id("bpf_rdonly_cast")?;
        let reads = Self { cast, word_type: types.struct_id("range")? };
        let mut trial = [
            instruction(MOVE_CONSTANT, 1, 0),
            instruction(MOVE_CONSTANT, 2, reads.word_type as i32),
            instruction(CALL, 0, CAST_PLACEHOLDER),
            instruction(LOAD_BYTE, 0, 0),
            instruction(EXIT, 0, 0),
        ];
        reads.link(&mut trial);
        sys::load_program("datool_trial", &trial, Hook::Tracepoint, false).ok().map(|_| reads)
    }

    pub(super) fn link(self, instructions: &mut [bpf_insn]) {
        for call in instructions.iter_mut().filter(|it| is_helper_call(it, CAST_PLACEHOLDER)) {
            call.set_src_reg(BPF_PSEUDO_KFUNC_CALL as u8);
            call.imm = self.cast as i32;
        }
    }
}

pub(super) fn is_helper_call(instruction: &bpf_insn, helper: i32) -> bool {
    (instruction.code, instruction.src_reg(), instruction.imm) == (CALL, 0, helper)
}
