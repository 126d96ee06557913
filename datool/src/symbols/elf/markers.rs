//! A file's USDT notes: the probes that its authors have marked, and those of `datool.h`.

use object::{
    LittleEndian, Object as _, ObjectSection as _, ObjectSymbol as _, read::elf::SectionHeader as _,
};

use super::Parsed;

const STAPSDT_NOTE: u32 = 3;

/// One place of a probe, which can have many.
pub(in crate::symbols) struct Marker {
    pub(in crate::symbols) provider: String,
    pub(in crate::symbols) name: String,
    pub(in crate::symbols) address: u64,
    /// Of a counter that the program tests before it prepares the arguments. Zero if there is none.
    pub(in crate::symbols) semaphore: u64,
    pub(in crate::symbols) arguments: String,
}

impl Marker {
    /// For one of `datool.h`, whose name is its region's tag: whether the region begins there.
    pub(in crate::symbols) fn begins_region(&self) -> Option<bool> {
        match &*self.provider {
            "datool_begin" => Some(true),
            "datool_end" => Some(false),
            _ => None,
        }
    }
}

pub(super) fn read(elf: &Parsed<'_>) -> Option<Vec<Marker>> {
    let section = elf.section_by_name(".note.stapsdt")?;
    let header = elf.elf_section_table().section(section.index()).ok()?;
    let mut notes = header.notes(LittleEndian, elf.data()).ok()??;
    let all = std::iter::from_fn(|| notes.next().ok()?)
        .filter(|note| note.name() == b"stapsdt" && note.n_type(LittleEndian) == STAPSDT_NOTE)
        .filter_map(|note| parse(note.desc()));
    Some(all.collect())
}

/// Three addresses, of which the second serves only prelinked files, and three strings.
fn parse(description: &[u8]) -> Option<Marker> {
    let (&[address, _, semaphore], texts) =
        (description.as_chunks().0.first_chunk()?, description.get(24..)?);
    let mut texts =
        texts.split(|byte| *byte == 0).map(|text| String::from_utf8_lossy(text).into_owned());
    Some(Marker {
        address: u64::from_le_bytes(address),
        semaphore: u64::from_le_bytes(semaphore),
        provider: texts.next()?,
        name: texts.next()?,
        arguments: texts.next().unwrap_or_default(),
    })
}

/// That of a variable which an argument names. `None` if several have the name.
pub(super) fn variable_address(elf: &Parsed<'_>, name: &str) -> Option<u64> {
    let symbols = elf.dynamic_symbols().chain(elf.symbols());
    let mut found =
        symbols.filter(|it| it.is_definition() && it.name() == Ok(name)).map(|it| it.address());
    found.next().filter(|first| found.all(|other| other == *first))
}
