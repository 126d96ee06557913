//! Chooses the instruction that gets a function's entry probe.
//!
//! The kernel emulates a few instructions and single-steps the rest, at more than twice the cost.
//! A later instruction is the same event as the entry if every call runs straight to it, once,
//! with the stack pointer unchanged, and so the registers that the probe is to read.

use super::{Effect, Flow, Handling, Instruction, Refusal, body::Body};
use crate::symbols::elf::Elf;

/// Keeps the time before the probe to a few nanoseconds.
pub(super) const MAX_SKIPPED: usize = 8;

impl Body {
    /// With `spares_calls`, never a `call`. `kept` has a bit for each register that must be as at the entry.
    pub(in crate::symbols) fn entry_probe(
        &self,
        elf: &Elf,
        spares_calls: bool,
        kept: u32,
    ) -> Result<u64, Refusal> {
        let first = self.pieces[0].instructions.first().ok_or("it is empty")?;
        // With no choice, a load that might fault may be skipped as well.
        let allowed =
            if first.handling == Handling::Unsafe { Effect::Memory } else { Effect::Registers };
        let mut places = self.same_as_entry(elf, allowed, kept);
        places.retain(|place| !(spares_calls && matches!(place.flow, Flow::Call(_))));
        if places.is_empty() {
            return Err(
                "it starts with a call, where a probe can kill a process with a shadow stack",
            );
        }
        let with = |handling| places.iter().find(|place| place.handling == handling);
        let place = with(Handling::Emulated).or_else(|| with(Handling::Stepped));
        Ok(place.ok_or("it starts with instructions that the kernel cannot probe")?.address)
    }

    pub(in crate::symbols) fn is_stepped(&self, address: u64) -> bool {
        let found = self.instructions().find(|instruction| instruction.address == address);
        found.is_some_and(|instruction| instruction.handling == Handling::Stepped)
    }

    /// A Go function starts again when its stack has grown. This is the first instruction after that
    /// check, which each call passes once, with its arguments and its stack pointer as at the entry.
    pub(in crate::symbols) fn after_stack_check(&self) -> Option<u64> {
        /// arm64's x27. An instruction that loads it runs again if the goroutine is preempted right after.
        const TEMPORARY: u32 = 1 << 27;
        let all = &self.pieces[0].instructions;
        let first = &all[..all.len().min(MAX_SKIPPED)];
        let target = |it: &Instruction| {
            if let Flow::Branch(target, _) = it.flow { Some(target) } else { None }
        };
        let starts_again =
            self.is_go && self.instructions().any(|it| it.flow == Flow::Jump(self.entry));
        let grows_at = first.iter().find_map(target).filter(|_| starts_again)?;
        let checked = first.iter().rposition(|it| target(it) == Some(grows_at))?;
        let next = all[checked + 1..].iter().find(|it| it.written != TEMPORARY)?;
        let is_in_loop = self
            .instructions()
            .any(|it| target(it) == Some(next.address) || it.flow == Flow::Jump(next.address));
        (next.handling != Handling::Unsafe && !is_in_loop).then_some(next.address)
    }

    fn same_as_entry(&self, elf: &Elf, allowed: Effect, kept: u32) -> Vec<&Instruction> {
        // A table of targets could name any instruction but the one after the entry's `endbr64` or patch site.
        let allowed = if self.has_indirect_jumps { Effect::Nothing } else { allowed };
        let piece = &self.pieces[0];
        let mut places = vec![&piece.instructions[0]];
        for pair in piece.instructions.windows(2).take(MAX_SKIPPED) {
            let (skipped, next) = (&pair[0], &pair[1]);
            let is_inside_skipped = |target: u64| (self.entry + 1..=next.address).contains(&target);
            let is_branched_to = || {
                self.instructions().any(|instruction| {
                matches!(instruction.flow, Flow::Jump(to) | Flow::Branch(to, _) | Flow::Call(Some(to)) if is_inside_skipped(to))
            })
            };
            let is_exit = match next.flow {
                Flow::Next | Flow::Padding | Flow::Call(_) => false,
                _ => self.leap(elf, piece, next).is_none_or(|target| target == self.entry),
            };
            if skipped.effect > allowed
                || skipped.written & kept != 0
                || is_branched_to()
                || is_exit
                || elf.table().has_symbol_in(self.entry + 1..next.end())
            {
                break;
            }
            places.push(next);
        }
        places
    }
}
