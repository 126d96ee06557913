//! Reads function names from Go's line table, which stripping leaves in place.

use std::collections::HashMap;

use object::{Object as _, ObjectSection as _, ObjectSymbol as _};

use super::{Origin, Parsed, Symbol};

/// Each layout's magic number, with the offset of the flags in its function records.
const LAYOUTS: [(u32, usize); 2] = [(0xffff_fff0, 37), (0xffff_fff1, 41)];

const ASSEMBLY_FLAG: u8 = 4;

/// Offsets of words in the header.
const FUNCTION_COUNT: usize = 8;
const TEXT_START: usize = 24;
const NAMES_OFFSET: usize = 32;
const FUNCTIONS_OFFSET: usize = 64;

/// Offsets of words in the runtime's description of the module, which starts with the table's address.
const MODULE_MAX_PC: u64 = 168;
const MODULE_TEXT: u64 = 176;

/// Sorted by address.
pub(super) fn symbols(elf: &Parsed<'_>) -> Result<Vec<Symbol>, &'static str> {
    // An external linker merges the table into its relocated data.
    [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"]
        .iter()
        .filter_map(|name| elf.section_by_name(name))
        .find_map(|section| {
            let data = section.data().ok()?;
            let mut starts = (0..data.len()).step_by(8);
            starts.find_map(|at| {
                read_table(elf, &data[at..], section.address().wrapping_add(at as u64))
            })
        })
        .ok_or("its Go line table cannot be read: it is damaged, from before Go 1.18, or in a new layout")
}

fn word<const BYTES: usize>(data: &[u8], at: usize) -> Option<usize> {
    let mut bytes = [0; 8];
    bytes[..BYTES].copy_from_slice(data.get(at..at.checked_add(BYTES)?)?);
    Some(usize::from_le_bytes(bytes))
}

fn read_table(elf: &Parsed<'_>, table: &[u8], table_address: u64) -> Option<Vec<Symbol>> {
    let magic = word::<4>(table, 0)? as u32;
    let (_, flags_at) = LAYOUTS.into_iter().find(|(known, _)| *known == magic)?;
    let [0, 0, 1 | 4, 8] = table.get(4..8)? else { return None };
    let names = table.get(word::<8>(table, NAMES_OFFSET)?..)?;
    let functions = table.get(word::<8>(table, FUNCTIONS_OFFSET)?..)?;
    let count = word::<8>(table, FUNCTION_COUNT).filter(|count| *count < functions.len() / 8)?;
    let code_bytes = word::<4>(functions, count * 8)? as u64;
    let text_start = match word::<8>(table, TEXT_START)? {
        0 => find_text_start(elf, table_address, code_bytes)?,
        address => address as u64,
    };
    (0..count)
        .map(|index| {
            let (start, end) =
                (word::<4>(functions, index * 8)?, word::<4>(functions, index * 8 + 8)?);
            let record = functions.get(word::<4>(functions, index * 8 + 4)?..)?;
            let name = names.get(word::<4>(record, 4)?..)?.split(|byte| *byte == 0).next()?;
            let is_assembly = record.get(flags_at)? & ASSEMBLY_FLAG != 0;
            Some(Symbol::new(
                &String::from_utf8_lossy(name),
                if is_assembly { Origin::GoAssembly } else { Origin::Go },
                text_start.checked_add(start as u64).filter(|address| *address < u64::MAX)?,
                end.checked_sub(start)? as u64,
            ))
        })
        .collect()
}

/// For a header that leaves the address to a relocation, or to the runtime.
fn find_text_start(elf: &Parsed<'_>, table_address: u64, code_bytes: u64) -> Option<u64> {
    let by_symbol = || Some(elf.symbol_by_name("runtime.text")?.address());
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    let relocated: HashMap<u64, u64> =
        relocations.map(|(at, relocation)| (at, relocation.addend() as u64)).collect();
    let by_relocation = || relocated.get(&table_address.wrapping_add(TEXT_START as u64)).copied();
    let by_module = || {
        let sections = [".go.module", ".noptrdata"].map(|name| elf.section_by_name(name));
        sections.into_iter().flatten().find_map(|section| {
            let data = section.data().ok()?;
            let value = |at: u64| {
                let stored = || Some(word::<8>(data, at as usize)? as u64);
                let address = section.address().wrapping_add(at);
                relocated.get(&address).copied().filter(|value| *value != 0).or_else(stored)
            };
            let mut modules =
                (0..data.len() as u64).step_by(8).filter(|at| value(*at) == Some(table_address));
            modules.find_map(|at| {
                let (text, max_pc) = (value(at + MODULE_TEXT)?, value(at + MODULE_MAX_PC)?);
                (max_pc.checked_sub(text)?.abs_diff(code_bytes) < 32).then_some(text)
            })
        })
    };
    // Only when Go's code fills the section can it be known to start there.
    let by_size = || {
        let text = elf.section_by_name(".text")?;
        (text.size().abs_diff(code_bytes) < 32).then_some(text.address())
    };
    by_symbol().or_else(by_relocation).or_else(by_module).or_else(by_size)
}
