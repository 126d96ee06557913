//! Finds a stripped file's names: by build id, by debug link, or in its MiniDebugInfo.
//!
//! Names from another build would put breakpoints inside instructions, so every file is verified.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read as _},
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
};

use liblzma::{bufread::XzDecoder, stream::Stream};
use object::{LittleEndian, Object as _, ObjectSection as _, read::elf::ElfFile64};

use super::{Elf, Parsed, Symbol, open_regular, symbol::internal_symbols, under, with_parsed};

const DEBUG_DIRECTORY: &str = "/usr/lib/debug";

/// For the unpacked section, and for the memory that unpacking it takes.
const MAX_MINI_DEBUG_BYTES: u64 = 128 << 20;

pub(super) fn has_build_id(file: &File, id: &[u8]) -> bool {
    with_parsed(file, |elf| elf.build_id() == Ok(Some(id))) == Ok(true)
}

pub(super) fn hexadecimal(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The debug file of this very build, and where it is.
pub(super) fn find(
    file: &Elf,
    elf: &Parsed<'_>,
    problems: &mut Vec<String>,
) -> Option<(File, PathBuf)> {
    let build_id = elf.build_id().ok().flatten().filter(|id| id.len() >= 2);
    let link = elf.gnu_debuglink().ok().flatten();
    for path in candidates(file, build_id, link.map(|(name, _)| name)) {
        let Ok(candidate) = open_regular(&path) else { continue };
        if super::file_id(&candidate).is_ok_and(|id| id == file.id) {
            continue;
        }
        let is_same_build = match (build_id, link) {
            (Some(id), _) => has_build_id(&candidate, id),
            (None, link) => checksum(&path).ok() == link.map(|(_, checksum)| checksum),
        };
        if is_same_build {
            return Some((candidate, path));
        }
        problems.push(format!(
            "{} is ignored: it belongs to another build of {}",
            path.display(),
            file.name
        ));
    }
    None
}

pub(super) fn symbols(file: &Elf, elf: &Parsed<'_>, problems: &mut Vec<String>) -> Vec<Symbol> {
    if let Some((debug, _)) = find(file, elf, problems) {
        #[expect(
            clippy::redundant_closure,
            reason = "the function alone is not general over lifetimes"
        )]
        return with_parsed(&debug, |debug| internal_symbols(debug)).unwrap_or_default();
    }
    let Some(section) = elf.section_by_name(".gnu_debugdata") else { return Vec::new() };
    mini_debug_symbols(section.data().unwrap_or_default()).unwrap_or_else(|error| {
        problems.push(format!("the .gnu_debugdata of {} is ignored: {error}", file.name));
        Vec::new()
    })
}

/// A container's debug files may be installed inside it or outside.
pub(super) fn candidates(file: &Elf, build_id: Option<&[u8]>, link: Option<&[u8]>) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if let Some(hex) = build_id.filter(|id| !id.is_empty()).map(hexadecimal) {
        paths.push(format!("{DEBUG_DIRECTORY}/.build-id/{}/{}.debug", &hex[..2], &hex[2..]).into());
    }
    let name = link.and_then(|name| Path::new(OsStr::from_bytes(name)).file_name());
    if let (Some(name), Some(directory)) = (name, file.path.parent()) {
        let mirrored = under(DEBUG_DIRECTORY.as_ref(), directory);
        paths.extend(
            [directory.into(), directory.join(".debug"), mirrored].map(|place| place.join(name)),
        );
    }
    let mut both: Vec<PathBuf> =
        paths.into_iter().flat_map(|path| [under(&file.root, &path), path]).collect();
    both.dedup();
    both
}

fn checksum(path: &Path) -> io::Result<u32> {
    let (mut file, mut hasher) = (File::open(path)?, crc32fast::Hasher::new());
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.finalize()),
            count => hasher.update(&buffer[..count]),
        }
    }
}

fn mini_debug_symbols(packed: &[u8]) -> anyhow::Result<Vec<Symbol>> {
    let decoder = Stream::new_stream_decoder(MAX_MINI_DEBUG_BYTES, 0)?;
    let mut unpacked = Vec::new();
    XzDecoder::new_stream(packed, decoder).take(MAX_MINI_DEBUG_BYTES).read_to_end(&mut unpacked)?;
    anyhow::ensure!(
        (unpacked.len() as u64) < MAX_MINI_DEBUG_BYTES,
        "it unpacks to more than {} MiB",
        MAX_MINI_DEBUG_BYTES >> 20
    );
    Ok(internal_symbols(&ElfFile64::<LittleEndian>::parse(&unpacked[..])?))
}
