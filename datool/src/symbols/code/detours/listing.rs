//! A function's instructions and the padding after them, each with the ways in which it is reached.

use std::ops::Range;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};

use super::{Form, Relative};
use crate::symbols::code::{Refusal, x86::condition_code};

pub(super) struct Line {
    pub(super) addresses: Range<u64>,
    /// `None` if it must stay where it is.
    pub(super) form: Option<Form>,
    /// It can be reached in a way that cannot be redirected: by a return, through a pointer or a table,
    /// by an exception, or from another function.
    pub(super) is_open: bool,
    /// The lines that jump to it or run on into it.
    pub(super) sources: Vec<usize>,
    /// Padding that never runs, so that its bytes are free.
    pub(super) is_free: bool,
    is_filler: bool,
    may_fault: bool,
    flow: FlowControl,
    /// Of a direct jump.
    target: Option<u64>,
}

pub(super) struct Listing {
    pub(super) lines: Vec<Line>,
}

impl Listing {
    /// `bytes` start with the function at `extent`, and may go on beyond it.
    pub(super) fn decode(bytes: &[u8], extent: &Range<u64>) -> Result<Self, Refusal> {
        let mut decoder = Decoder::with_ip(64, bytes, extent.start, DecoderOptions::NONE);
        let mut lines = Vec::new();
        while decoder.can_decode() {
            let raw = decoder.decode();
            let is_filler = matches!(raw.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
            if raw.ip() >= extent.end && !is_filler {
                break;
            }
            if raw.is_invalid() {
                return Err("it has bytes that are not instructions");
            }
            let relative = raw.is_ip_rel_memory_operand().then(|| Relative {
                offset: decoder.get_constant_offsets(&raw).displacement_offset() as u8,
                target: raw.ip_rel_memory_address(),
            });
            let is_jump = raw.op0_kind() == OpKind::NearBranch64 && !raw.is_call_near();
            lines.push(Line {
                addresses: raw.ip()..raw.next_ip(),
                form: form(&raw, relative),
                may_fault: may_fault(&raw),
                is_open: lines.is_empty(),
                sources: Vec::new(),
                is_free: false,
                is_filler,
                flow: raw.flow_control(),
                target: is_jump.then(|| raw.near_branch_target()),
            });
        }
        Ok(Self { lines })
    }

    pub(super) fn end(&self) -> u64 {
        self.lines.last().map_or(0, |line| line.addresses.end)
    }

    /// The line that holds this address.
    fn around(&self, address: u64) -> Option<usize> {
        let index = self.lines.partition_point(|line| line.addresses.end <= address);
        self.lines.get(index)?.addresses.contains(&address).then_some(index)
    }

    /// The line that starts at this address.
    pub(super) fn at(&self, address: u64) -> Option<usize> {
        self.around(address).filter(|index| self.lines[*index].addresses.start == address)
    }

    /// An address inside an instruction is data that only looks like a pointer.
    pub(super) fn open(&mut self, address: u64) {
        self.at(address).into_iter().for_each(|index| self.lines[index].is_open = true);
    }

    /// A jump can really go inside an instruction, as over a `lock` prefix.
    pub(super) fn open_to_branch(&mut self, address: u64) {
        if self.at(address).is_some() { self.open(address) } else { self.pin(address) }
    }

    /// Keeps the instruction that holds this address as it is.
    pub(super) fn pin(&mut self, address: u64) {
        if let Some(index) = self.around(address) {
            (self.lines[index].form, self.lines[index].is_open) = (None, true);
        }
    }

    pub(super) fn keep_calls(&mut self) {
        for line in &mut self.lines {
            line.form =
                line.form.filter(|form| !matches!(form, Form::Call(_) | Form::IndirectCall(_)));
        }
    }

    pub(super) fn keep_what_may_fault(&mut self) {
        self.lines.iter_mut().filter(|line| line.may_fault).for_each(|line| line.form = None);
    }

    /// Follows the function's own control flow. Call it once all ways in from outside are known.
    pub(super) fn settle(&mut self) -> Result<(), Refusal> {
        for index in 0..self.lines.len() {
            let Some(target) = self.lines[index].target else { continue };
            match self.at(target) {
                Some(reached) => self.lines[reached].sources.push(index),
                None => self.pin(target),
            }
        }
        let jumps_indirectly = self.lines.iter().any(|it| it.flow == FlowControl::IndirectBranch);
        // That of the line before, unless that never runs.
        let mut flow = None;
        for (index, line) in self.lines.iter_mut().enumerate() {
            use FlowControl::*;
            match flow {
                Some(Call | IndirectCall | Interrupt) => line.is_open = true,
                Some(Next | ConditionalBranch | XbeginXabortXend) => line.sources.push(index - 1),
                _ => {}
            }
            let is_unexplained = !line.is_open && line.sources.is_empty();
            if is_unexplained && !line.is_filler && jumps_indirectly {
                return Err("it has a jump table that cannot be read");
            }
            line.is_free = is_unexplained && line.is_filler;
            line.is_open |= is_unexplained && !line.is_filler;
            flow = (!line.is_free).then_some(line.flow);
        }
        Ok(())
    }
}

/// `None` for an instruction whose address matters, or that has no form with a longer reach.
fn form(raw: &Instruction, relative: Option<Relative>) -> Option<Form> {
    let target = raw.near_branch_target();
    match raw.code() {
        _ if raw.memory_base() == Register::EIP => None,
        Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => Some(Form::Jump(target)),
        Code::Call_rel32_64 => Some(Form::Call(target)),
        // The copy pushes the return address before it reads the operand.
        Code::Call_rm64 if [raw.memory_base(), raw.op0_register()].contains(&Register::RSP) => None,
        Code::Call_rm64 => Some(Form::IndirectCall(relative)),
        Code::Retnq | Code::Retnq_imm16 | Code::Jmp_rm64 => Some(Form::Final(relative)),
        _ if raw.flow_control() == FlowControl::Next => Some(Form::Plain(relative)),
        _ => Some(Form::Branch(target, condition_code(raw)?)),
    }
}

fn may_fault(raw: &Instruction) -> bool {
    let uses_memory = raw.op_kinds().any(|kind| kind == OpKind::Memory)
        && !matches!(raw.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
        && !matches!(raw.memory_base(), Register::RSP | Register::RIP);
    uses_memory
        || raw.is_string_instruction()
        || matches!(raw.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
}
