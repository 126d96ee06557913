//! What a file asks of the dynamic linker.

use std::collections::HashSet;

use object::{
    LittleEndian, Object as _, ObjectSymbol as _, ObjectSymbolTable as _, RelocationTarget,
    elf::{DF_TEXTREL, DT_FLAGS, DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME, DT_TEXTREL},
    read::elf::{Dyn as _, Sym as _},
};

use super::{Parsed, symbol::names_in};

#[derive(Default)]
pub(in crate::symbols) struct Dynamic {
    pub(in crate::symbols) soname: Option<String>,
    pub(in crate::symbols) needed: Vec<String>,
    pub(in crate::symbols) rpath: Option<String>,
    pub(in crate::symbols) runpath: Option<String>,
    pub(in crate::symbols) imports: HashSet<String>,
    /// The dynamic linker writes addresses into its code.
    pub(in crate::symbols) has_text_relocations: bool,
}

impl Dynamic {
    pub(super) fn read(elf: &Parsed<'_>) -> Self {
        let undefined = elf.dynamic_symbols().filter(|symbol| symbol.is_undefined());
        let imports = undefined.filter_map(|symbol| Some(symbol.name().ok()?.to_owned())).collect();
        let mut dynamic = Self { imports, ..Self::default() };
        let sections = elf.elf_section_table();
        let Ok(Some((entries, link))) = sections.dynamic(LittleEndian, elf.data()) else {
            return dynamic;
        };
        let strings = sections.strings(LittleEndian, elf.data(), link).unwrap_or_default();
        for entry in entries {
            let text = || {
                Some(
                    String::from_utf8_lossy(entry.string(LittleEndian, strings).ok()?).into_owned(),
                )
            };
            match entry.tag(LittleEndian) {
                DT_NEEDED => dynamic.needed.extend(text()),
                DT_SONAME => dynamic.soname = text(),
                DT_RPATH => dynamic.rpath = text(),
                DT_RUNPATH => dynamic.runpath = text(),
                DT_TEXTREL => dynamic.has_text_relocations = true,
                DT_FLAGS => {
                    dynamic.has_text_relocations |=
                        entry.d_val(LittleEndian) & u64::from(DF_TEXTREL) != 0;
                }
                _ => {}
            }
        }
        dynamic
    }
}

/// The file's own functions that it reaches through the dynamic linker, not by a direct call.
pub(super) fn self_imports(elf: &Parsed<'_>) -> HashSet<u64> {
    let (Some(relocations), Some(symbols)) =
        (elf.dynamic_relocations(), elf.dynamic_symbol_table())
    else {
        return HashSet::new();
    };
    relocations
        .filter_map(|(_, relocation)| match relocation.target() {
            RelocationTarget::Symbol(index) => symbols.symbol_by_index(index).ok(),
            _ => None,
        })
        .filter(|symbol| !symbol.is_undefined())
        .map(|symbol| symbol.address())
        .collect()
}

/// The addresses in which the dynamic linker stores those of these functions.
pub(super) fn slots_of<'a>(elf: &Parsed<'_>, names: &[&'a str]) -> Option<Vec<(u64, &'a str)>> {
    let names: HashSet<&str> = names.iter().copied().collect();
    let symbols = elf.dynamic_symbol_table()?;
    let strings = names_in(elf, elf.elf_dynamic_symbol_table().string_section());
    let slots = elf.dynamic_relocations()?.filter_map(|(slot, relocation)| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let symbol = symbols.symbol_by_index(index).ok()?;
        let name = symbol.elf_symbol().name(LittleEndian, strings).ok()?;
        Some((slot, *names.get(str::from_utf8(name).ok()?)?))
    });
    Some(slots.collect())
}

/// The slots in which the dynamic linker stores these functions of the file's own, each with its function.
pub(super) fn slots_holding(elf: &Parsed<'_>, functions: &[u64]) -> Vec<(u64, u64)> {
    let functions: HashSet<u64> = functions.iter().copied().collect();
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    relocations
        .map(|(slot, relocation)| (slot, relocation.addend().cast_unsigned()))
        .filter(|(_, function)| functions.contains(function))
        .collect()
}
