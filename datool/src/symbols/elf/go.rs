//! Reads function names and frame sizes from Go's line table, which stripping leaves in place.

use std::{collections::HashMap, ops::Range};

use object::{Object as _, ObjectSection as _, ObjectSymbol as _};

use super::{Origin, Parsed, Symbol};

/// Each layout's magic number, with the offset of the flags in its function records.
const LAYOUTS: [(u32, usize); 2] = [(0xffff_fff0, 37), (0xffff_fff1, 41)];

const ASSEMBLY_FLAG: u8 = 4;

/// Offsets of words in the header.
const FUNCTION_COUNT: usize = 8;
const TEXT_START: usize = 24;
const NAMES_OFFSET: usize = 32;
const VALUES_OFFSET: usize = 56;
const FUNCTIONS_OFFSET: usize = 64;

/// Offsets of words in the runtime's description of the module, which starts with the table's address.
const MODULE_MAX_PC: u64 = 168;
const MODULE_TEXT: u64 = 176;

/// Where a function's record says where its frame sizes are among the values.
const FRAME_SIZES_AT: usize = 16;

struct Function<'a> {
    name: &'a [u8],
    is_assembly: bool,
    start: u64,
    size_bytes: u64,
    /// Pairs of numbers: by how much the frame's size changes, and for how many steps it then stays.
    frame_sizes: &'a [u8],
    step_bytes: u8,
}

/// Sorted by address.
pub(super) fn symbols(elf: &Parsed<'_>) -> Result<Vec<Symbol>, &'static str> {
    let symbol = |function: &Function<'_>| {
        let origin = if function.is_assembly { Origin::GoAssembly } else { Origin::Go };
        Symbol::new(
            &String::from_utf8_lossy(function.name),
            origin,
            function.start,
            function.size_bytes,
        )
    };
    Ok(functions(elf)?.iter().map(symbol).collect())
}

/// The code that runs without a frame, so that the frame pointer is still its caller's. Sorted.
pub(super) fn frameless_code(elf: &Parsed<'_>) -> Vec<Range<u64>> {
    /// Functions may share one list, so a forged file could have each go through a huge one.
    const MAX_CHANGES: usize = 256;
    let mut ranges = Vec::new();
    for function in functions(elf).unwrap_or_default() {
        let mut numbers = gimli::EndianSlice::new(function.frame_sizes, gimli::LittleEndian);
        let mut next = || {
            gimli::leb128::read::unsigned(&mut numbers).ok().filter(|it| (1..1 << 32).contains(it))
        };
        let (mut address, mut frame_bytes) = (function.start, -1_i64);
        for (change, steps) in std::iter::from_fn(|| next().zip(next())).take(MAX_CHANGES) {
            // The lowest bit is the sign.
            frame_bytes += (change >> 1) as i64 ^ -((change & 1) as i64);
            let end = address.saturating_add(steps * u64::from(function.step_bytes));
            ranges.extend((frame_bytes == 0).then_some(address..end));
            address = end;
        }
    }
    ranges
}

fn functions<'a>(elf: &Parsed<'a>) -> Result<Vec<Function<'a>>, &'static str> {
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

fn read_table<'a>(
    elf: &Parsed<'_>,
    table: &'a [u8],
    table_address: u64,
) -> Option<Vec<Function<'a>>> {
    let magic = word::<4>(table, 0)? as u32;
    let (_, flags_at) = LAYOUTS.into_iter().find(|(known, _)| *known == magic)?;
    let &[0, 0, step_bytes @ (1 | 4), 8] = table.get(4..8)? else { return None };
    let values = table.get(word::<8>(table, VALUES_OFFSET)?..)?;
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
            Some(Function {
                name,
                is_assembly: record.get(flags_at)? & ASSEMBLY_FLAG != 0,
                start: text_start
                    .checked_add(start as u64)
                    .filter(|address| *address < u64::MAX)?,
                size_bytes: end.checked_sub(start)? as u64,
                frame_sizes: values.get(word::<4>(record, FRAME_SIZES_AT)?..).unwrap_or_default(),
                step_bytes,
            })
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
