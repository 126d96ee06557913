//! Finds room for jump probes in x86-64 code.
//!
//! A probed instruction is *moved*: a copy of it runs in a stub, after the probe. Wherever the program
//! can come into moved code, a five-byte jump leads to the copy. That jump covers further instructions,
//! so they move too, and nothing may ever land in its middle. The moved instructions of one function, or
//! of one cold piece, are its *detour*.
//!
//! `references` finds all ways into a function from outside. `listing` adds those inside it, and says
//! what can move. `layout` chooses the fewest instructions that make room. Any doubt gives a reason, and
//! the function keeps its breakpoints.

mod layout;
mod listing;

use std::ops::Range;

use self::listing::Listing;
use super::{
    Refusal,
    references::{References, within},
};
use crate::symbols::elf::{Elf, address_range};

pub(crate) const JUMP_BYTES: u64 = 5;

/// The longest `nop` fits, and a jump needs less.
const MAX_PADDING_BYTES: u64 = 16;

/// By address. Addresses are those in the file.
pub(crate) struct Detour(pub(crate) Vec<Moved>);

pub(crate) struct Moved {
    pub(crate) address: u64,
    pub(crate) bytes: Vec<u8>,
    pub(crate) form: Form,
    /// Whether a jump to its copy is written over it.
    pub(crate) has_jump: bool,
    /// The probes that fire before it, in order, as the caller has numbered them.
    pub(crate) probes: Vec<u32>,
}

impl Moved {
    pub(crate) fn end(&self) -> u64 {
        self.address + self.bytes.len() as u64
    }
}

/// What the copy of an instruction has to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    /// The same as the original, and then go on.
    Plain(Option<Relative>),
    /// The same as the original, which returns or jumps through a pointer.
    Final(Option<Relative>),
    Jump(u64),
    /// With the four-bit code of its condition.
    Branch(u64, u8),
    Call(u64),
    IndirectCall(Option<Relative>),
}

/// An operand that is given as a distance from its instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Relative {
    /// Of the distance's four bytes, in the instruction.
    pub(crate) offset: u8,
    pub(crate) target: u64,
}

/// The instructions that must stay where they are.
#[derive(Clone, Copy)]
pub(in crate::symbols) struct Spared {
    /// Those that might fault: an unwinder must know them.
    pub(in crate::symbols) faults: bool,
    /// A moved call pushes its return address on only one of two stacks.
    pub(in crate::symbols) calls: bool,
}

/// Makes the detours of one file.
pub(in crate::symbols) struct Planner<'a> {
    file: &'a Elf,
    references: References,
    spared: Spared,
}

impl<'a> Planner<'a> {
    /// `extents` are the functions that may get detours, by address.
    pub(in crate::symbols) fn new(
        file: &'a Elf,
        extents: &[Range<u64>],
        spared: Spared,
    ) -> Option<Self> {
        let padded =
            |extent: &Range<u64>| extent.start..extent.end.saturating_add(MAX_PADDING_BYTES);
        let references = References::sweep(file, &Vec::from_iter(extents.iter().map(padded)))?;
        Some(Self { file, references, spared })
    }

    /// `probes` are addresses with their numbers, in the order in which they fire. `breakpoints` are
    /// sorted, and stay where they are.
    pub(in crate::symbols) fn detour(
        &self,
        extent: &Range<u64>,
        probes: &[(u64, u32)],
        breakpoints: &[u64],
    ) -> Result<Detour, Refusal> {
        let Self { file, references, spared } = self;
        if file.table().has_symbol_in(extent.start + 1..extent.end) {
            return Err("its code overlaps another function's");
        }
        let padded = extent.start..self.end_of_padding(extent.end);
        let bytes = file.read(padded.clone()).ok_or("its code is not in the file")?;
        let mut listing = Listing::decode(&bytes, extent)?;
        let own = extent.start..listing.end();
        if !within(&references.read, &own).is_empty() {
            return Err("the program reads its code");
        }
        if !within(&references.computed, &(own.start + 1..own.end)).is_empty() {
            return Err("the program computes addresses inside it");
        }
        let pads = file.landing_pads(extent.clone()).ok_or("its exception table cannot be read")?;
        pads.iter().chain(within(&references.stored, &own)).for_each(|at| listing.open(*at));
        for &(target, _) in
            references.branches_into(&own).iter().filter(|it| !extent.contains(&it.1))
        {
            listing.open_to_branch(target);
        }
        within(breakpoints, &own).iter().for_each(|at| listing.pin(*at));
        listing.settle()?;
        let mut detour = layout::detour(&listing, &bytes, probes)?;
        if spared.calls {
            listing.keep_calls();
            detour = layout::detour(&listing, &bytes, probes).map_err(
                |_| "a jump would replace a call, and the process may get a shadow stack",
            )?;
        }
        if !spared.faults {
            return Ok(detour);
        }
        listing.keep_what_may_fault();
        layout::detour(&listing, &bytes, probes).map_err(|_| {
            "a jump would replace an instruction that can fault, and the program may throw from a signal handler"
        })
    }

    /// No further than the next known function.
    fn end_of_padding(&self, end: u64) -> u64 {
        let is_taken = |at: &u64| !self.file.is_code(*at) || self.file.extent_of(*at).is_some();
        let is_named = |at: &u64| !self.file.table().at(*at).is_empty();
        let most = address_range(end, MAX_PADDING_BYTES);
        most.clone().find(|at| is_taken(at) || is_named(at)).unwrap_or(most.end)
    }
}
