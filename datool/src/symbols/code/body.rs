//! All code that can run in one function's frame: its own, and the pieces that it jumps into.

use std::ops::Range;

use super::{
    Flow, Instruction, Refusal, ReturnAddressUse, decode, hand_overs, loads_stack_pointer,
};
use crate::symbols::{
    demangle,
    elf::{Elf, FrameRows, Origin},
};

const MAX_PIECES: usize = 16;

pub(super) struct Piece {
    pub(super) addresses: Range<u64>,
    pub(super) instructions: Vec<Instruction>,
    pub(super) rows: FrameRows,
    /// For each instruction, whether direct control flow from the entry leads to it.
    pub(super) reached: Vec<bool>,
}

pub(in crate::symbols) struct Body {
    pub(super) entry: u64,
    pub(in crate::symbols) is_go: bool,
    /// The function's own code comes first.
    pub(super) pieces: Vec<Piece>,
    /// Among the instructions that are reached.
    pub(super) has_indirect_jumps: bool,
}

impl Body {
    pub(in crate::symbols) fn decode(elf: &Elf, entry: u64) -> Result<Self, Refusal> {
        let extent = elf.extent_of(entry).filter(|extent| extent.start == entry);
        let extent = extent.ok_or("it has no known size")?;
        let origin = elf.table().at(entry).first().map(|symbol| symbol.origin);
        if origin == Some(Origin::GoAssembly) {
            return Err("it is Go assembly, which need not keep track of its goroutine");
        }
        let is_go = origin == Some(Origin::Go);
        let mut body = Self { entry, is_go, pieces: Vec::new(), has_indirect_jumps: false };
        body.add_piece(elf, extent)?;
        let rows = &body.pieces[0].rows;
        if rows.is_signal_trampoline || rows.is_empty_at(entry) == Some(false) {
            return Err("it is not entered by a call");
        }
        body.follow(elf, entry)?;
        // A jump table can be the only way into a cold piece.
        if body.has_indirect_jumps {
            let owned = elf
                .table()
                .at(entry)
                .iter()
                .filter_map(|symbol| elf.table().cold_pieces.get(&symbol.symbol));
            for piece in owned.flatten() {
                body.locate_or_add(elf, *piece)?;
            }
        }
        // Cases of a `switch` and handlers of exceptions can lead into more pieces.
        let mut next = 0;
        while next < body.pieces.len() && body.has_hidden_entries() && !body.is_go {
            let piece = &body.pieces[next];
            let hidden = piece.instructions.iter().zip(&piece.reached).filter(|(_, it)| !**it);
            let leaps: Vec<u64> =
                hidden.filter_map(|(from, _)| body.leap(elf, piece, from)).collect();
            for target in leaps {
                body.locate_or_add(elf, target)?;
            }
            next += 1;
        }
        Ok(body)
    }

    fn add_piece(&mut self, elf: &Elf, addresses: Range<u64>) -> Result<(), Refusal> {
        if self.pieces.len() == MAX_PIECES {
            return Err("it jumps into too many other functions");
        }
        let instructions = decode(elf, addresses.clone())?;
        let (rows, reached) =
            (elf.frames().rows_of(addresses.start), vec![false; instructions.len()]);
        self.pieces.push(Piece { addresses, instructions, rows, reached });
        Ok(())
    }

    pub(super) fn holds(&self, address: u64) -> bool {
        self.pieces.iter().any(|piece| piece.addresses.contains(&address))
    }

    /// The target of a direct jump that stays in this frame. Any other is a tail call.
    pub(super) fn leap(&self, elf: &Elf, piece: &Piece, from: &Instruction) -> Option<u64> {
        let (Flow::Jump(target) | Flow::Branch(target, _)) = from.flow else { return None };
        let stays = self.holds(target)
            || (!elf.is_stub(target)
                && (piece.rows.is_empty_at(from.address) == Some(false)
                    || elf
                        .table()
                        .at(target)
                        .iter()
                        .any(|symbol| demangle::is_cold(&symbol.symbol))
                    || elf.extent_of(target).is_some_and(|extent| extent.start != target)));
        stays.then_some(target)
    }

    /// The piece and the index of the instruction at this address.
    fn locate_or_add(&mut self, elf: &Elf, address: u64) -> Result<(usize, usize), Refusal> {
        if !self.holds(address) {
            self.add_piece(elf, elf.extent_of(address).ok_or("it jumps into unknown code")?)?;
        }
        let found = self.pieces.iter().enumerate().find_map(|(number, piece)| {
            let index =
                piece.instructions.partition_point(|instruction| instruction.end() <= address);
            let offset = address.checked_sub(piece.instructions.get(index)?.address)?;
            // glibc jumps over a `lock` prefix while a process has one thread.
            let skips_lock = || elf.read(address - 1..address).is_some_and(|byte| byte == [0xf0]);
            (offset == 0 || (offset == 1 && skips_lock())).then_some((number, index))
        });
        found.ok_or("it jumps into the middle of an instruction")
    }

    fn follow(&mut self, elf: &Elf, entry: u64) -> Result<(), Refusal> {
        let mut pending = vec![entry];
        while let Some(address) = pending.pop() {
            let (number, first) = self.locate_or_add(elf, address)?;
            for index in first..self.pieces[number].instructions.len() {
                if std::mem::replace(&mut self.pieces[number].reached[index], true) {
                    break;
                }
                let piece = &self.pieces[number];
                let instruction = &piece.instructions[index];
                if matches!(instruction.flow, Flow::Next | Flow::Call(_)) {
                    continue;
                }
                pending.extend(self.leap(elf, piece, instruction));
                self.has_indirect_jumps |= matches!(
                    instruction.flow,
                    Flow::JumpRegister(_)
                        | Flow::JumpPointer
                        | Flow::JumpTable(_)
                        | Flow::JumpSwitch
                );
                if !matches!(instruction.flow, Flow::Padding | Flow::Branch(..)) {
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.pieces.iter().flat_map(|piece| &piece.instructions)
    }

    /// Whether code can run that no direct branch leads to. If not, such bytes are dead or data.
    pub(super) fn has_hidden_entries(&self) -> bool {
        self.is_go
            || self.has_indirect_jumps
            || self.pieces.iter().any(|piece| piece.rows.has_landing_pads)
    }

    /// The addresses of each piece.
    pub(in crate::symbols) fn extents(&self) -> impl Iterator<Item = Range<u64>> {
        self.pieces.iter().map(|piece| piece.addresses.clone())
    }

    pub(in crate::symbols) fn callees(&self) -> impl Iterator<Item = u64> {
        self.instructions().filter_map(|instruction| match instruction.flow {
            Flow::Call(target) => target,
            _ => None,
        })
    }

    /// Whether it calls one of these functions, or through one of these slots.
    pub(in crate::symbols) fn calls_any(&self, targets: &[u64]) -> bool {
        self.callees()
            .chain(self.instructions().filter_map(|it| it.reference))
            .any(|it| targets.contains(&it))
    }

    /// Whether it may go on in a new stack, through a helper that calls it back.
    pub(in crate::symbols) fn has_split_stack(&self, elf: &Elf) -> bool {
        let splitters = &elf.table().stack_splitters;
        !splitters.is_empty() && self.callees().any(|callee| splitters.contains(&callee))
    }

    /// For `longjmp` or the unwinder: the last instructions before the code that it resumes. Those
    /// of `longjmp` are in a callee, which sets the stack pointer.
    pub(in crate::symbols) fn landings(&self, elf: &Elf) -> Vec<u64> {
        let own = hand_overs(elf, self.entry);
        if !own.is_empty() {
            return own;
        }
        let sets_stack = |callee: &u64| {
            elf.extent_of(*callee).is_some_and(|extent| loads_stack_pointer(elf, extent))
        };
        let callees = self.callees().filter(|callee| !elf.is_stub(*callee));
        callees.filter(sets_stack).flat_map(|callee| hand_overs(elf, callee)).collect()
    }

    /// Such a function would find the trampoline's address, and behave differently.
    pub(in crate::symbols) fn reads_return_address(&self) -> bool {
        self.pieces.iter().any(|piece| {
            piece.instructions.iter().any(|instruction| match instruction.return_address_use {
                ReturnAddressUse::None => false,
                ReturnAddressUse::Certain => true,
                ReturnAddressUse::IfSlot(register, offset) => {
                    piece.rows.is_return_slot(instruction.address, register, offset)
                }
            })
        })
    }
}
