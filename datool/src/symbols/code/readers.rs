//! Finds out whether a program reads the bytes behind a pointer, in the function that has made the pointer
//! or in those that it is passed to.

use std::collections::BTreeSet;

use iced_x86::Register;
use rustc_hash::FxHashMap;

use super::{
    pointers::{self, Use},
    remapping::targets,
};
use crate::symbols::elf::{Elf, FileId};

/// The C library's functions that copy, each with the register of its source.
const COPIERS: [(&str, Register); 10] = [
    ("bcopy", Register::RDI),
    ("memcpy", Register::RSI),
    ("memmove", Register::RSI),
    ("mempcpy", Register::RSI),
    ("__memcpy_chk", Register::RSI),
    ("__memmove_chk", Register::RSI),
    ("write", Register::RSI),
    ("pwrite", Register::RSI),
    ("pwrite64", Register::RSI),
    ("fwrite", Register::RDI),
];

/// A pointer is followed through this many calls.
const MAX_CALLS: usize = 4;

/// What is done with a pointer. Of several uses, the last in this list counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Unknown,
    Read,
    /// Not every path can be taken, so a pointer that is called often seems to be read as well.
    Called,
    Copied,
}

pub(super) struct Readers<'a> {
    /// The modules that a pointer is followed into.
    libraries: &'a [&'a Elf],
    /// For each module: what it imports, and the copiers, by the addresses through which it calls them.
    callees: FxHashMap<FileId, FxHashMap<u64, &'a str>>,
    /// By the function, the register of its argument, and the number of calls that were left to follow.
    known: FxHashMap<(FileId, u64, Register, usize), Purpose>,
}

impl<'a> Readers<'a> {
    pub(super) fn new(libraries: &'a [&'a Elf]) -> Self {
        Self { libraries, callees: FxHashMap::default(), known: FxHashMap::default() }
    }

    /// For the pointer that the instruction at this address makes or loads.
    pub(super) fn purpose_of_result(&mut self, module: &'a Elf, instruction: u64) -> Purpose {
        self.purpose_of(module, pointers::uses_of_result(module, instruction), MAX_CALLS)
    }

    fn purpose_of(&mut self, module: &'a Elf, uses: BTreeSet<Use>, calls_left: usize) -> Purpose {
        let purposes = uses.into_iter().map(|found| match found {
            Use::Read => Purpose::Read,
            Use::Called => Purpose::Called,
            Use::Passed { callee, register } if calls_left > 0 => {
                let key = (module.id, callee, register, calls_left);
                let known = self.known.get(&key).copied();
                let purpose = known
                    .unwrap_or_else(|| self.purpose_in(module, callee, register, calls_left - 1));
                self.known.insert(key, purpose);
                purpose
            }
            Use::Passed { .. } | Use::Kept => Purpose::Unknown,
        });
        purposes.max().unwrap_or(Purpose::Unknown)
    }

    fn purpose_in(
        &mut self,
        module: &'a Elf,
        callee: u64,
        register: Register,
        calls_left: usize,
    ) -> Purpose {
        let definition = match self.name_of(module, callee) {
            Some(name) if COPIERS.contains(&(name, register)) => return Purpose::Copied,
            Some(name) => self.definition_of(name),
            None => module.is_code(callee).then_some((module, callee)),
        };
        let Some((module, function)) = definition else { return Purpose::Unknown };
        let uses = pointers::uses_of_argument(module, function, register);
        self.purpose_of(module, uses, calls_left)
    }

    fn name_of(&mut self, module: &'a Elf, callee: u64) -> Option<&'a str> {
        let names = self.callees.entry(module.id).or_insert_with(|| {
            let imports = module.dynamic.imports.iter().map(|name| &**name);
            targets(module, &Vec::from_iter(imports.chain(COPIERS.map(|(name, _)| name))))
        });
        names.get(&callee).copied()
    }

    fn definition_of(&self, name: &str) -> Option<(&'a Elf, u64)> {
        self.libraries.iter().find_map(|library| {
            let symbol = library.table().symbols.iter().find(|symbol| symbol.symbol == name)?;
            Some((*library, symbol.address))
        })
    }
}
