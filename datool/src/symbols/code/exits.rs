//! Finds the instructions by which a function can end.

use std::{cell::LazyCell, ops::Range};

use super::{
    Condition, Flow, Handling, Instruction, Refusal,
    body::{Body, Piece},
};
use crate::symbols::elf::Elf;

/// Which hits of an exit probe really leave the function.
#[derive(Clone)]
pub(in crate::symbols) enum When {
    Always,
    Taken(Condition),
    /// `inside` is the function's own code, relative to the jump.
    LandsOutside {
        register: u16,
        inside: Vec<Range<i64>>,
    },
}

pub(in crate::symbols) struct Exit {
    pub(in crate::symbols) address: u64,
    pub(in crate::symbols) destination: Destination,
    pub(in crate::symbols) when: When,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::symbols) enum Destination {
    Caller,
    /// A tail call of this function in the same file, or a loop back to its own entry.
    Function(u64),
    /// A tail call through a pointer or into another module.
    Unknown,
}

impl Body {
    pub(in crate::symbols) fn exits(&self, elf: &Elf) -> Result<Vec<Exit>, Refusal> {
        let has_hidden_entries = self.has_hidden_entries();
        let may_hold_data = LazyCell::new(|| {
            !self.is_go
                && self
                    .instructions()
                    .filter_map(|instruction| instruction.reference)
                    .any(|address| address != self.entry && self.holds(address))
        });
        let mut exits = Vec::new();
        for piece in &self.pieces {
            let mut code = piece.instructions.iter().zip(&piece.reached);
            if let Some((last, true)) =
                code.rfind(|(instruction, _)| instruction.flow != Flow::Padding)
                && matches!(last.flow, Flow::Next | Flow::Branch(..))
            {
                return Err("it runs on into the next function");
            }
            for (instruction, &is_reached) in piece.instructions.iter().zip(&piece.reached) {
                if matches!(instruction.flow, Flow::Next | Flow::Call(_)) {
                    continue;
                }
                // Besides its code, Go leaves constants that can look like jumps to anywhere.
                let is_plausible = || !self.is_go || instruction.flow == Flow::Return;
                if !(is_reached || (has_hidden_entries && is_plausible())) {
                    continue;
                }
                let Some(exit) = self.exit_at(elf, piece, instruction)? else { continue };
                let has_tables = piece.rows.is_empty_at(exit.address).is_some();
                if !is_reached && !self.is_go && (*may_hold_data || !has_tables) {
                    return Err("it has an exit that cannot be told from data");
                }
                if instruction.handling == Handling::Unsafe {
                    return Err("it has an exit that the kernel cannot probe");
                }
                exits.push(exit);
            }
        }
        Ok(exits)
    }

    fn exit_at(
        &self,
        elf: &Elf,
        piece: &Piece,
        instruction: &Instruction,
    ) -> Result<Option<Exit>, Refusal> {
        let address = instruction.address;
        // A jump can only leave the function when the stack is back where it was.
        let may_leave = || !self.is_go && piece.rows.is_empty_at(address) != Some(false);
        let (destination, when) = match instruction.flow {
            Flow::Return => (Destination::Caller, When::Always),
            Flow::Jump(target) | Flow::Branch(target, _)
                if target == self.entry || self.leap(elf, piece, instruction).is_none() =>
            {
                let when = match instruction.flow {
                    Flow::Branch(_, condition) => When::Taken(
                        condition.ok_or("it leaves by a branch that cannot be followed")?,
                    ),
                    _ => When::Always,
                };
                (
                    if elf.is_stub(target) {
                        Destination::Unknown
                    } else {
                        Destination::Function(target)
                    },
                    when,
                )
            }
            // Only the register can tell a `switch` from a tail call.
            Flow::JumpRegister(register) if may_leave() => {
                let inside = self.pieces.iter().map(|piece| {
                    let relative = |end: u64| end.wrapping_sub(address) as i64;
                    relative(piece.addresses.start)..relative(piece.addresses.end)
                });
                (Destination::Unknown, When::LandsOutside { register, inside: inside.collect() })
            }
            Flow::JumpPointer if may_leave() => (Destination::Unknown, When::Always),
            Flow::JumpTable(table) if may_leave() => {
                let first =
                    table.and_then(|table| elf.read(crate::symbols::elf::address_range(table, 8)));
                let first = first.and_then(|bytes| bytes.try_into().ok()).map(u64::from_le_bytes);
                match first.ok_or("it has a jump that may be a switch or a tail call")? {
                    case if case != self.entry && self.holds(case) => return Ok(None),
                    _ => (Destination::Unknown, When::Always),
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(Exit { address, destination, when }))
    }
}
