//! The USDT notes that `datool.h` leaves in a file.

use object::{LittleEndian, Object as _, ObjectSection as _, read::elf::SectionHeader as _};

use super::Parsed;

const STAPSDT_NOTE: u32 = 3;

/// The probe's address, a reference address and a semaphore's.
const ADDRESSES_BYTES: usize = 24;

pub(in crate::symbols) struct Marker {
    pub(in crate::symbols) tag: String,
    pub(in crate::symbols) is_begin: bool,
    pub(in crate::symbols) address: u64,
}

pub(super) fn read(elf: &Parsed<'_>) -> Option<Vec<Marker>> {
    let section = elf.section_by_name(".note.stapsdt")?;
    let header = elf.elf_section_table().section(section.index()).ok()?;
    let mut notes = header.notes(LittleEndian, elf.data()).ok()??;
    let ours = std::iter::from_fn(|| notes.next().ok()?)
        .filter(|note| note.name() == b"stapsdt" && note.n_type(LittleEndian) == STAPSDT_NOTE)
        .filter_map(|note| parse(note.desc()));
    Some(ours.collect())
}

fn parse(description: &[u8]) -> Option<Marker> {
    let mut texts = description.get(ADDRESSES_BYTES..)?.split(|byte| *byte == 0);
    let is_begin = match texts.next()? {
        b"datool_begin" => true,
        b"datool_end" => false,
        _ => return None,
    };
    let tag = String::from_utf8_lossy(texts.next()?).into();
    Some(Marker { tag, is_begin, address: u64::from_le_bytes(*description.first_chunk()?) })
}
