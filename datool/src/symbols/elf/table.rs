//! A file's functions, from every source of names that it has.

use std::{collections::HashMap, ops::Range};

use super::{
    Elf, Parsed, address_range, debug_file, go,
    symbol::{Origin, Symbol, exported_symbols, internal_symbols},
};
use crate::symbols::demangle;

#[derive(Default)]
pub(in crate::symbols) struct Table {
    /// By address.
    pub(in crate::symbols) symbols: Vec<Symbol>,
    /// Those of `symbols`, packed for searching.
    addresses: Vec<u64>,
    /// Whether it has names only for what it exports.
    pub(in crate::symbols) is_stripped: bool,
    /// Sources of names that exist but could not be used.
    pub(in crate::symbols) problems: Vec<String>,
    /// The helpers through which code that is built with `-fsplit-stack` gets a new stack.
    pub(in crate::symbols) stack_splitters: Vec<u64>,
    /// By the symbol of the function that they were moved out of.
    pub(in crate::symbols) cold_pieces: HashMap<String, Vec<u64>>,
}

impl Table {
    pub(super) fn read(file: &Elf, elf: &Parsed<'_>) -> Self {
        let mut problems = Vec::new();
        let mut symbols = internal_symbols(elf);
        if symbols.is_empty() {
            symbols = debug_file::symbols(file, elf, &mut problems);
        }
        if file.is_go {
            match go::symbols(elf) {
                Ok(go) => {
                    // The line table has the real names, and knows what is assembly.
                    let code = go
                        .first()
                        .zip(go.last())
                        .map_or(0..0, |(first, last)| first.address..last.address + 1);
                    symbols.retain(|symbol| !code.contains(&symbol.address));
                    symbols.extend(go);
                }
                Err(problem) => {
                    symbols.clear();
                    problems.push(format!("{}: {problem}", file.path.display()));
                }
            }
        }
        let is_stripped = symbols.is_empty();
        symbols.extend(exported_symbols(elf));
        symbols.retain(|symbol| file.is_code(symbol.address));
        // Symbols are large, and this moves each only once. The next sort then has little to do.
        symbols.sort_by_cached_key(|symbol| symbol.address);
        symbols.sort_by(|a, b| {
            (a.address, &a.symbol, a.origin, a.is_old_version).cmp(&(
                b.address,
                &b.symbol,
                b.origin,
                b.is_old_version,
            ))
        });
        symbols.dedup_by(|later, first| {
            (later.address, &later.symbol) == (first.address, &first.symbol)
                && later.origin == Origin::Internal
        });
        let mut cold_pieces: HashMap<String, Vec<u64>> = HashMap::new();
        for piece in symbols.iter().filter(|symbol| demangle::is_cold(&symbol.symbol)) {
            let owner = piece.symbol.rsplit_once(".cold").map_or("", |(owner, _)| owner);
            cold_pieces.entry(owner.into()).or_default().push(piece.address);
        }
        let splitters = symbols.iter().filter(|symbol| symbol.symbol.starts_with("__morestack"));
        Self {
            stack_splitters: splitters.map(|symbol| symbol.address).collect(),
            addresses: symbols.iter().map(|symbol| symbol.address).collect(),
            symbols,
            cold_pieces,
            is_stripped,
            problems,
        }
    }

    /// All names of the function that starts here.
    pub(in crate::symbols) fn at(&self, address: u64) -> &[Symbol] {
        let start = self.addresses.partition_point(|other| *other < address);
        let count = self.addresses[start..].iter().take_while(|other| **other == address).count();
        &self.symbols[start..start + count]
    }

    pub(in crate::symbols) fn has_symbol_in(&self, addresses: Range<u64>) -> bool {
        let first = self.addresses.partition_point(|address| *address < addresses.start);
        self.addresses.get(first).is_some_and(|address| *address < addresses.end)
    }

    /// The function that holds this address, under the plainest of its names.
    pub(in crate::symbols) fn function_at(&self, address: u64) -> Option<&Symbol> {
        self.at(self.extent_of(address)?.start).iter().min_by_key(|found| {
            let underscores = found.symbol.bytes().take_while(|byte| *byte == b'_').count();
            (found.is_old_version, found.is_local, underscores, found.symbol.len())
        })
    }

    /// A local symbol's place among those of its name, counted by address from 1.
    pub(in crate::symbols) fn local_number(&self, wanted: &Symbol) -> Option<u32> {
        let up_to_it = self.symbols.iter().take_while(|other| other.address <= wanted.address);
        wanted.is_local.then(|| {
            up_to_it.filter(|other| other.is_local && other.symbol == wanted.symbol).count() as u32
        })
    }

    pub(super) fn extent_of(&self, address: u64) -> Option<Range<u64>> {
        let after = self.addresses.partition_point(|other| *other <= address);
        let start = *self.addresses[..after].last()?;
        let names = self.symbols[..after].iter().rev().take_while(|symbol| symbol.address == start);
        let size = names.map(|symbol| symbol.size).max()?;
        Some(address_range(start, size)).filter(|extent| extent.contains(&address))
    }
}
