//! Looks at one function's code for the places of its probes. It changes nothing, so many functions can
//! be inspected at once.

use super::hazards;
use crate::symbols::{
    code::{Body, Destination, Exit, Refusal},
    elf::{Arch, Elf},
};

/// How many tail calls in a row are followed into functions that nobody asked for.
pub(super) const MAX_HELPER_DEPTH: usize = 4;

pub(super) struct Inspection {
    /// The instruction that gets the entry's probe.
    pub(super) entry: u64,
    pub(super) is_entry_stepped: bool,
    /// Why no breakpoint can go on its entry, where a jump still may.
    pub(super) against_breakpoint: Option<Refusal>,
    /// For a probe that has no exits to tell a new call from one that starts again.
    pub(super) entry_passed_once: u64,
    pub(super) is_go: bool,
    pub(super) exits: Result<Vec<Exit>, Refusal>,
    reads_return_address: bool,
}

impl Inspection {
    /// With `spares_calls`, the entry is no `call` instruction. The registers in `kept` are unchanged there.
    pub(super) fn of(
        file: &Elf,
        address: u64,
        spares_calls: bool,
        kept: u32,
    ) -> Result<Self, Refusal> {
        Self::for_any_probe(file, address, spares_calls, kept)?.for_breakpoint()
    }

    pub(super) fn for_breakpoint(self) -> Result<Self, Refusal> {
        match self.against_breakpoint {
            Some(refusal) => Err(refusal),
            None => Ok(self),
        }
    }

    pub(super) fn for_any_probe(
        file: &Elf,
        address: u64,
        spares_calls: bool,
        kept: u32,
    ) -> Result<Self, Refusal> {
        if (file.arch == Arch::Aarch64) != cfg!(target_arch = "aarch64") {
            return Err("it is built for another architecture");
        }
        let symbols = file.table().at(address);
        if let Some(refusal) =
            symbols.iter().find_map(|symbol| hazards::why_untouchable(&symbol.symbol))
        {
            return Err(refusal);
        }
        if address == file.entry_point && file.is_program {
            return Err("it is not entered by a call");
        }
        if file.is_writable(address) {
            return Err("its code is writable, and the kernel plants no probe there");
        }
        let body = Body::decode(file, address)?;
        if body.has_split_stack(file) {
            return Err("it is built with -fsplit-stack, so it may return on another stack");
        }
        let for_breakpoint = body.entry_probe(file, spares_calls, kept);
        let entry = for_breakpoint.unwrap_or(address);
        Ok(Self {
            against_breakpoint: for_breakpoint.err(),
            entry,
            is_entry_stepped: body.is_stepped(entry),
            entry_passed_once: body.after_stack_check().unwrap_or(entry),
            is_go: body.is_go,
            exits: body.exits(file),
            reads_return_address: body.reads_return_address(),
        })
    }

    /// `may_unknown_code_read` says whether some function of the process reads its return address.
    pub(super) fn exposes_return_address(&self, file: &Elf, may_unknown_code_read: bool) -> bool {
        let exits = self.exits.as_deref().unwrap_or_default();
        self.reads_return_address
            || jumps_to_reader(file, exits, may_unknown_code_read, MAX_HELPER_DEPTH)
    }
}

/// A function that is reached by a tail call sees its caller's return address.
fn jumps_to_reader(
    file: &Elf,
    exits: &[Exit],
    may_unknown_code_read: bool,
    depth_left: usize,
) -> bool {
    let reads = |callee: Body| {
        callee.reads_return_address()
            || jumps_to_reader(
                file,
                &callee.exits(file).unwrap_or_default(),
                may_unknown_code_read,
                depth_left - 1,
            )
    };
    depth_left > 0
        && exits.iter().any(|exit| match exit.destination {
            Destination::Function(callee) => Body::decode(file, callee).is_ok_and(reads),
            Destination::Unknown => may_unknown_code_read,
            Destination::Caller => false,
        })
}
