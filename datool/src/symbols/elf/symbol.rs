//! One function's symbol, and how to read those of an ELF symbol table.

use std::{collections::HashMap, ops::Range, sync::OnceLock};

use object::{
    LittleEndian, ReadRef, SectionIndex, SymbolIndex,
    elf::{STT_FUNC, STT_GNU_IFUNC, Sym64},
    read::{
        StringTable,
        elf::{ElfFile64, SectionHeader as _, Sym as _},
    },
};

use super::{Parsed, address_range};
use crate::{parallel::flat_map_on_cores, symbols::demangle};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::symbols) enum Origin {
    Go,
    /// Has no goroutine register to rely on, and may keep data among its instructions.
    GoAssembly,
    Exported,
    Internal,
}

pub(in crate::symbols) struct Symbol {
    pub(in crate::symbols) symbol: String,
    pub(in crate::symbols) version: Option<String>,
    /// A version that is kept only for programs linked long ago.
    pub(in crate::symbols) is_old_version: bool,
    /// The address is that of a selector, which picks an implementation at load time.
    pub(in crate::symbols) is_indirect: bool,
    pub(in crate::symbols) origin: Origin,
    pub(in crate::symbols) address: u64,
    pub(super) is_local: bool,
    pub(super) size: u64,
    name: OnceLock<String>,
}

impl Symbol {
    pub(super) fn new(symbol: &str, origin: Origin, address: u64, size: u64) -> Self {
        Self {
            symbol: symbol.into(),
            version: None,
            is_old_version: false,
            is_indirect: false,
            is_local: false,
            origin,
            address,
            size,
            name: OnceLock::new(),
        }
    }

    pub(in crate::symbols) fn is_go(&self) -> bool {
        self.origin == Origin::Go
    }

    pub(in crate::symbols) fn other_name(&self) -> Option<String> {
        demangle::other_name(&self.symbol)
    }

    /// The name to show.
    pub(in crate::symbols) fn name(&self) -> &str {
        self.name.get_or_init(|| match (self.origin, &self.version) {
            (Origin::Go | Origin::GoAssembly, _) => self.symbol.clone(),
            (_, Some(version)) if self.is_old_version => {
                format!("{}@{version}", demangle::display_name(&self.symbol))
            }
            _ => demangle::display_name(&self.symbol),
        })
    }
}

/// Read at once: one name at a time would take two system calls each.
pub(super) fn names_in<'a, R: ReadRef<'a>>(
    elf: &ElfFile64<'a, LittleEndian, R>,
    section: SectionIndex,
) -> StringTable<'a> {
    let header = elf.elf_section_table().section(section);
    let bytes = header.and_then(|header| header.data(LittleEndian, elf.data())).unwrap_or_default();
    StringTable::new(bytes, 0, bytes.len() as u64)
}

fn function(raw: &Sym64<LittleEndian>, names: StringTable<'_>, origin: Origin) -> Option<Symbol> {
    let kind = raw.st_type();
    if raw.is_undefined(LittleEndian) || ![STT_FUNC, STT_GNU_IFUNC].contains(&kind) {
        return None;
    }
    let text = String::from_utf8_lossy(raw.name(LittleEndian, names).ok()?);
    // A full symbol table spells versions out: `name@old` and `name@@default`.
    let (name, version) =
        text.split_once('@').map_or((&*text, None), |(name, rest)| (name, Some(rest)));
    Some(Symbol {
        version: version.map(|version| version.trim_start_matches('@').into()),
        is_old_version: version.is_some_and(|version| !version.starts_with('@')),
        is_indirect: kind == STT_GNU_IFUNC,
        is_local: raw.is_local(),
        ..Symbol::new(name, origin, raw.st_value(LittleEndian), raw.st_size(LittleEndian))
    })
}

pub(super) fn internal_symbols<'a, R: ReadRef<'a>>(
    elf: &ElfFile64<'a, LittleEndian, R>,
) -> Vec<Symbol> {
    let table = elf.elf_symbol_table();
    let names = names_in(elf, table.string_section());
    table.iter().filter_map(|raw| function(raw, names, Origin::Internal)).collect()
}

pub(super) fn exported_symbols(elf: &Parsed<'_>) -> Vec<Symbol> {
    let versions = elf
        .elf_section_table()
        .versions(LittleEndian, elf.data())
        .ok()
        .flatten()
        .unwrap_or_default();
    let table = elf.elf_dynamic_symbol_table();
    let names = names_in(elf, table.string_section());
    let versioned = |&(index, raw): &(SymbolIndex, _)| {
        let symbol = function(raw, names, Origin::Exported)?;
        let index = versions.version_index(LittleEndian, index);
        let version = versions.version(index).ok().flatten();
        Some(Symbol {
            version: version.map(|version| String::from_utf8_lossy(version.name()).into()),
            is_old_version: index.is_hidden(),
            ..symbol
        })
    };
    flat_map_on_cores(&Vec::from_iter(table.enumerate()), versioned)
}

/// The addresses of functions and variables, by name.
pub(in crate::symbols) type Exports = HashMap<String, Range<u64>>;

/// Those that the file exports. Some builds of a runtime hide them, so one that is not stripped gives those too.
pub(super) fn exports(elf: &Parsed<'_>, is_wanted: impl Fn(&[u8]) -> bool) -> Exports {
    let mut exports = Exports::new();
    for table in [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()] {
        let names = names_in(elf, table.string_section());
        let export = |raw: &Sym64<LittleEndian>| {
            let name = raw.name(LittleEndian, names).ok().filter(|name| is_wanted(name))?;
            let addresses = address_range(raw.st_value(LittleEndian), raw.st_size(LittleEndian));
            Some((String::from_utf8_lossy(name).into(), addresses))
        };
        let defined = table.iter().filter(|raw| !raw.is_undefined(LittleEndian));
        exports.extend(defined.filter_map(export));
    }
    exports
}
