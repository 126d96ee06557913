//! A file's functions, from every source of names that it has.

use std::{
    cell::OnceCell,
    collections::{HashMap, HashSet},
    ops::Range,
};

use object::{
    LittleEndian, Object as _, ObjectSymbol as _, ReadRef,
    elf::{STT_FUNC, STT_GNU_IFUNC},
    read::elf::{ElfFile64, ElfSymbol64},
};

use super::{Elf, Parsed, debug_file, dynamic, go, span};
use crate::symbols::names;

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
    is_local: bool,
    size: u64,
    name: OnceCell<String>,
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
            name: OnceCell::new(),
        }
    }

    pub(in crate::symbols) fn other_name(&self) -> Option<String> {
        names::other_name(&self.symbol)
    }

    /// The name to show.
    pub(in crate::symbols) fn name(&self) -> &str {
        self.name.get_or_init(|| match (self.origin, &self.version) {
            (Origin::Go | Origin::GoAssembly, _) => self.symbol.clone(),
            (_, Some(version)) if self.is_old_version => {
                format!("{}@{version}", names::display_name(&self.symbol))
            }
            _ => names::display_name(&self.symbol),
        })
    }
}

#[derive(Default)]
pub(in crate::symbols) struct Table {
    /// By address.
    pub(in crate::symbols) symbols: Vec<Symbol>,
    /// Whether it has names only for what it exports.
    pub(in crate::symbols) is_stripped: bool,
    /// Sources of names that exist but could not be used.
    pub(in crate::symbols) problems: Vec<String>,
    pub(in crate::symbols) self_imports: HashSet<u64>,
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
        for piece in symbols.iter().filter(|symbol| names::is_cold(&symbol.symbol)) {
            let owner = piece.symbol.rsplit_once(".cold").map_or("", |(owner, _)| owner);
            cold_pieces.entry(owner.into()).or_default().push(piece.address);
        }
        Self {
            symbols,
            cold_pieces,
            is_stripped,
            problems,
            self_imports: dynamic::self_imports(elf),
        }
    }

    /// All names of the function that starts here.
    pub(in crate::symbols) fn at(&self, address: u64) -> &[Symbol] {
        let start = self.symbols.partition_point(|symbol| symbol.address < address);
        let count = self.symbols[start..].partition_point(|symbol| symbol.address == address);
        &self.symbols[start..start + count]
    }

    pub(in crate::symbols) fn has_symbol_in(&self, addresses: Range<u64>) -> bool {
        let first = self.symbols.partition_point(|symbol| symbol.address < addresses.start);
        self.symbols.get(first).is_some_and(|symbol| symbol.address < addresses.end)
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
        let after = self.symbols.partition_point(|symbol| symbol.address <= address);
        let start = self.symbols[..after].last()?.address;
        let size = self.at(start).iter().map(|symbol| symbol.size).max()?;
        Some(span(start, size)).filter(|extent| extent.contains(&address))
    }
}

fn function<'a, R: ReadRef<'a>>(
    raw: &ElfSymbol64<'a, '_, LittleEndian, R>,
    origin: Origin,
) -> Option<Symbol> {
    let kind = raw.elf_symbol().st_type();
    if raw.is_undefined() || ![STT_FUNC, STT_GNU_IFUNC].contains(&kind) {
        return None;
    }
    let text = String::from_utf8_lossy(raw.name_bytes().ok()?);
    // A full symbol table spells versions out: `name@old` and `name@@default`.
    let (name, version) =
        text.split_once('@').map_or((&*text, None), |(name, rest)| (name, Some(rest)));
    Some(Symbol {
        version: version.map(|version| version.trim_start_matches('@').into()),
        is_old_version: version.is_some_and(|version| !version.starts_with('@')),
        is_indirect: kind == STT_GNU_IFUNC,
        is_local: raw.is_local(),
        ..Symbol::new(name, origin, raw.address(), raw.size())
    })
}

pub(super) fn internal_symbols<'a, R: ReadRef<'a>>(
    elf: &ElfFile64<'a, LittleEndian, R>,
) -> Vec<Symbol> {
    elf.symbols().filter_map(|raw| function(&raw, Origin::Internal)).collect()
}

fn exported_symbols(elf: &Parsed<'_>) -> Vec<Symbol> {
    let versions = elf
        .elf_section_table()
        .versions(LittleEndian, elf.data())
        .ok()
        .flatten()
        .unwrap_or_default();
    let versioned = |raw: ElfSymbol64<'_, '_, LittleEndian, _>| {
        let index = versions.version_index(LittleEndian, raw.index());
        let version = versions.version(index).ok().flatten();
        Some(Symbol {
            version: version.map(|version| String::from_utf8_lossy(version.name()).into()),
            is_old_version: index.is_hidden(),
            ..function(&raw, Origin::Exported)?
        })
    };
    elf.dynamic_symbols().filter_map(versioned).collect()
}
