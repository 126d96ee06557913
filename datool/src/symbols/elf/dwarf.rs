//! Finds the file that holds a program's DWARF, and loads the sections within limits on size and depth.
//!
//! Sections are read and not mapped, since a target could shorten its file under us.

use std::{fs::File, path::PathBuf};

use anyhow::{Result, ensure};
use gimli::{DwarfPackage, EndianArcSlice, LittleEndian, SectionId};
use object::{CompressionFormat, Object as _, ObjectSection as _};

use super::{Debuginfod, Elf, Parsed, debug_file, under, with_parsed};

pub(in crate::symbols) type Bytes = EndianArcSlice<LittleEndian>;
pub(super) type Dwarf = gimli::Dwarf<Bytes>;

/// The limit on all sections of a file together, unpacked.
const MAX_BYTES: u64 = 2 << 30;
/// The reader of inlined functions recurses this deep.
const MAX_NESTING: isize = 500;
/// No compiler's output packs better, so a section that says so is meant to exhaust our memory.
const MAX_PACKING: u64 = 200;
/// The limit on all sections of a file, where a trace must not wait long for them.
const MAX_QUICK_BYTES: u64 = 32 << 20;

/// What a file's DWARF is read for.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::symbols) enum Purpose {
    Names,
    /// Return types are read only if the DWARF is small.
    ReturnTypes,
    Values,
}

impl Purpose {
    fn most_bytes(self) -> u64 {
        if self == Self::ReturnTypes { MAX_QUICK_BYTES } else { MAX_BYTES }
    }

    /// The places of variables are among the largest sections.
    fn needs(self, id: SectionId) -> bool {
        match id {
            SectionId::DebugLoc | SectionId::DebugLocLists => self == Self::Values,
            _ => !matches!(id, SectionId::DebugMacro | SectionId::DebugMacinfo),
        }
    }
}

pub(super) fn bytes(content: &[u8]) -> Bytes {
    Bytes::new(content.into(), LittleEndian)
}

/// Reads and unpacks one section, and subtracts its size from `bytes_left`.
fn section(
    elf: &Parsed<'_>,
    id: SectionId,
    purpose: Purpose,
    is_split: bool,
    bytes_left: &mut u64,
) -> Result<Bytes> {
    let name = if is_split { id.dwo_name() } else { Some(id.name()) };
    // A package's index refers to all of its sections.
    if !is_split && !purpose.needs(id) {
        return Ok(bytes(&[]));
    }
    let Some(section) = name.and_then(|name| elf.section_by_name(name)) else {
        return Ok(bytes(&[]));
    };
    let range = section.compressed_file_range()?;
    let most_bytes =
        (*bytes_left).min(range.compressed_size.saturating_mul(MAX_PACKING).max(1 << 20));
    let size = range.uncompressed_size.max(range.compressed_size);
    ensure!(size <= most_bytes, "it is larger than 2 GiB, or unpacks to far more than it is");
    *bytes_left -= size;
    let packed = range.data(elf.data())?;
    Ok(match packed.format {
        // The other way goes on beyond the size that the section states.
        CompressionFormat::Zstandard => bytes(&zstd::bulk::decompress(packed.data, size as usize)?),
        _ => bytes(&packed.decompress()?),
    })
}

/// Loads a file's DWARF. `is_split` asks for the sections of a `.dwo` file.
pub(super) fn load(file: &File, purpose: Purpose, is_split: bool) -> Result<Dwarf> {
    let mut bytes_left = purpose.most_bytes();
    let dwarf = with_parsed(file, |elf| {
        Dwarf::load(|id| section(elf, id, purpose, is_split, &mut bytes_left))
    })??;
    checked(dwarf)
}

/// Loads a `.dwp` file, which holds the split parts of many units.
pub(super) fn load_package(file: &File, purpose: Purpose) -> Result<DwarfPackage<Bytes>> {
    let mut bytes_left = purpose.most_bytes();
    with_parsed(file, |elf| {
        DwarfPackage::load(|id| section(elf, id, purpose, true, &mut bytes_left), bytes(&[]))
    })?
}

/// Refuses DWARF whose entries are nested deep enough to overflow a reader's stack.
pub(super) fn checked(dwarf: Dwarf) -> Result<Dwarf> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let abbreviations = dwarf.abbreviations(&header)?;
        let mut entries = header.entries_raw(&abbreviations, None)?;
        while !entries.is_empty() {
            ensure!(entries.next_depth() <= MAX_NESTING, "its entries are nested too deep");
            if let Some(abbreviation) = entries.read_abbreviation()? {
                entries.skip_attributes(abbreviation.attributes())?;
            }
        }
    }
    Ok(dwarf)
}

fn has_dwarf(elf: &Parsed<'_>) -> bool {
    elf.section_by_name(".debug_info").is_some_and(|section| section.size() > 0)
}

/// The file that has the DWARF, and the folder from which its relative links start.
pub(super) fn holder(
    file: &Elf,
    servers: &mut Debuginfod,
    problems: &mut Vec<String>,
) -> Option<(File, PathBuf)> {
    let find = |elf: &Parsed<'_>| {
        let own_path = under(&file.root, &file.path);
        if has_dwarf(elf) {
            return Some((file.file.try_clone().ok()?, own_path));
        }
        if let Some((debug, path)) = debug_file::find(file, elf, &mut Vec::new())
            && with_parsed(&debug, has_dwarf) == Ok(true)
        {
            return Some((debug, path));
        }
        let build_id = elf.build_id().ok()??;
        let fetched = servers.fetch(build_id, &file.name, problems)?;
        Some((fetched, own_path))
    };
    let (holder, path) = with_parsed(&file.file, find).ok()??;
    Some((holder, path.parent()?.into()))
}

/// The content of `.debug_frame`. No server is asked, since stacks cannot wait for one.
pub(super) fn frame_section(file: &Elf) -> Option<Vec<u8>> {
    if let Some(content) = frame_section_in(&file.file) {
        return Some(content);
    }
    let (debug, _) = holder(file, &mut Debuginfod::default(), &mut Vec::new())?;
    frame_section_in(&debug)
}

fn frame_section_in(file: &File) -> Option<Vec<u8>> {
    let mut bytes_left = MAX_BYTES;
    let read = |elf: &Parsed<'_>| {
        section(elf, SectionId::DebugFrame, Purpose::Names, false, &mut bytes_left)
    };
    let content = with_parsed(file, read).ok()?.ok()?.to_vec();
    if content.is_empty() { None } else { Some(content) }
}
