//! Finds the functions that a program may copy into executable memory.
//!
//! The copy would take a breakpoint along. The kernel does not know that one, and kills the process with
//! SIGTRAP when it is hit.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use rustc_hash::FxHashMap;

use super::{
    Flow, Instruction, Refusal, decode,
    readers::{Purpose, Readers},
    references::{References, within},
    remapping::targets,
};
use crate::symbols::elf::{Arch, Elf, Origin, address_range};

/// What is known of one file's functions, in processes with the same modules.
pub(in crate::symbols) struct CopiedCode {
    /// Whether the file is known to make executable memory. If so, a copy need not be plain to see.
    is_of_maker: bool,
    /// By the functions' addresses. Finding out takes a sweep over the whole file.
    is_copied: FxHashMap<u64, bool>,
}

impl CopiedCode {
    pub(in crate::symbols) const REFUSAL: Refusal = "the program can make executable memory and \
        seems to read this code as data, and a breakpoint in a copy would kill it; trace its \
        caller, use --sample, or give --force if it makes no copy";

    pub(in crate::symbols) fn new(is_of_maker: bool) -> Self {
        Self { is_of_maker, is_copied: FxHashMap::default() }
    }

    /// Returns the addresses of the given functions that may be copied. `mappers` are the modules of the
    /// process that can map memory.
    pub(in crate::symbols) fn among(
        &mut self,
        file: &Elf,
        mappers: &[&Elf],
        functions: BTreeSet<u64>,
    ) -> Vec<u64> {
        let unknown = functions.iter().filter(|address| !self.is_copied.contains_key(address));
        let extents = Vec::from_iter(unknown.filter_map(|address| file.extent_of(*address)));
        if !extents.is_empty() {
            let uses = Uses::find(file, mappers, &extents);
            for extent in extents {
                let is_copied = self.judge(file, &extent, uses.as_ref());
                self.is_copied.insert(extent.start, is_copied);
            }
        }
        functions.into_iter().filter(|address| self.is_copied.get(address) == Some(&true)).collect()
    }

    fn judge(&self, file: &Elf, extent: &Range<u64>, uses: Option<&Uses>) -> bool {
        let purpose = uses.and_then(|uses| uses.0.get(&extent.start));
        if matches!(purpose, Some(Purpose::Read | Purpose::Copied)) {
            return true;
        }
        // A pointer can reach the copier by ways that no sweep follows, as through a table of templates.
        // But most pointers are only called, and a template must be able to run anywhere.
        let may_be_pointed_to = uses.is_none_or(|uses| uses.0.range(extent.clone()).count() > 0);
        let is_delimited = file.delimited_code.iter().any(|code| code.contains(&extent.start));
        self.is_of_maker && (is_delimited || (may_be_pointed_to && runs_anywhere(file, extent)))
    }
}

/// The addresses in the wanted functions that are taken, into a register or into the file's data. Each has
/// what the program does with it.
#[derive(Default)]
struct Uses(BTreeMap<u64, Purpose>);

/// The address of a function, by each address through which some module can get hold of it: its own, that
/// of a slot which holds it, or that of a stub.
type Handles = FxHashMap<u64, u64>;

impl Uses {
    /// `extents` are sorted. `None` if the file's code cannot be swept.
    fn find(file: &Elf, mappers: &[&Elf], extents: &[Range<u64>]) -> Option<Self> {
        if file.arch != Arch::X86_64 {
            return None;
        }
        let starts = Vec::from_iter(extents.iter().map(|extent| extent.start));
        let symbols = starts.iter().flat_map(|start| file.table().at(*start));
        let exported = symbols.filter(|symbol| symbol.origin == Origin::Exported);
        let by_name = FxHashMap::from_iter(exported.map(|it| (&*it.symbol, it.address)));
        let names = Vec::from_iter(by_name.keys().copied());
        let by_address = |(handle, name): (u64, &str)| (handle, by_name[name]);

        let (mut uses, mut readers) = (Self::default(), Readers::new(mappers));
        let mut slots = Handles::from_iter(file.slots_of(&names).into_iter().map(by_address));
        slots.extend(file.slots_holding(&starts));
        let own = uses.add_takers(file, extents, &slots, &mut readers)?;
        for extent in extents {
            for address in within(&own.read, extent) {
                uses.add(*address, Purpose::Read);
            }
        }
        // The table of exported symbols holds each of their addresses once.
        for same in own.stored.chunk_by(|a, b| a == b) {
            let names = file.table().at(same[0]).iter();
            if same.len() > names.filter(|symbol| symbol.origin == Origin::Exported).count() {
                uses.add(same[0], Purpose::Unknown);
            }
        }
        for other in mappers.iter().filter(|other| other.id != file.id) {
            let imported = names.iter().copied().filter(|it| other.dynamic.imports.contains(*it));
            let handles = targets(other, &Vec::from_iter(imported));
            if !handles.is_empty() {
                let handles = handles.into_iter().map(by_address).collect();
                uses.add_takers(other, &[], &handles, &mut readers);
            }
        }
        Some(uses)
    }

    /// Sweeps a module for the instructions that take an address in `extents`, or one through `handles`.
    fn add_takers<'a>(
        &mut self,
        module: &'a Elf,
        extents: &[Range<u64>],
        handles: &Handles,
        readers: &mut Readers<'a>,
    ) -> Option<References> {
        let mut wanted = extents.to_vec();
        wanted.extend(handles.keys().map(|handle| address_range(*handle, 1)));
        wanted.sort_unstable_by_key(|range| range.start);
        let references = References::sweep(module, &wanted)?;
        for &(handle, instruction) in &references.takers {
            let address = handles.get(&handle).copied().unwrap_or(handle);
            self.add(address, readers.purpose_of_result(module, instruction));
        }
        Some(references)
    }

    fn add(&mut self, address: u64, purpose: Purpose) {
        let known = self.0.entry(address).or_insert(purpose);
        *known = purpose.max(*known);
    }
}

/// Whether the function refers to nothing else in its file, so that a plain copy of it works.
fn runs_anywhere(file: &Elf, extent: &Range<u64>) -> bool {
    let leads_out = |instruction: &Instruction| {
        let target = match instruction.flow {
            Flow::Call(Some(to)) | Flow::Jump(to) | Flow::Branch(to, _) => Some(to),
            // A large constant looks like an address too.
            _ => instruction.reference.filter(|address| file.is_loaded(*address)),
        };
        target.is_some_and(|address| !extent.contains(&address))
    };
    decode(file, extent.clone()).is_ok_and(|instructions| !instructions.iter().any(leads_out))
}
