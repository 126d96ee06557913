//! Finds the file to which `dwz` has moved what several files' DWARF has in common.
//!
//! GNU's link names it with its build id. DWARF 5's `.debug_sup` has a checksum, which that file repeats.

use std::{
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
};

use gimli::{EndianSlice, LittleEndian, Reader as _};
use object::{Object as _, ObjectSection as _};

use super::{Debuginfod, Elf, Parsed, debug_file, open_regular, under, with_parsed};

/// The path and the checksum.
fn supplementary_link(elf: &Parsed<'_>) -> Option<(Vec<u8>, Vec<u8>)> {
    let data = elf.section_by_name(".debug_sup")?.uncompressed_data().ok()?;
    let mut rest = EndianSlice::new(&data, LittleEndian);
    // The version, and whether this is the shared file itself.
    rest.skip(3).ok()?;
    let path = rest.read_null_terminated_slice().ok()?;
    let checksum_bytes = rest.read_uleb128().ok()?;
    Some((path.to_vec(), rest.split(checksum_bytes.try_into().ok()?).ok()?.to_vec()))
}

/// `holder` has the DWARF of `file`, and its relative links start from `folder`.
pub(super) fn find(
    file: &Elf,
    (holder, folder): &(File, PathBuf),
    servers: &mut Debuginfod,
    problems: &mut Vec<String>,
) -> Option<File> {
    let link = |elf: &Parsed<'_>| match elf.gnu_debugaltlink() {
        Ok(Some((path, id))) => Some((path.to_vec(), id.to_vec())),
        _ => supplementary_link(elf),
    };
    let (path, id) = with_parsed(holder, link).ok()??;
    let path = Path::new(OsStr::from_bytes(&path));
    let mut paths = vec![under(&file.root, path), folder.join(path)];
    paths.extend(debug_file::candidates(file, Some(&id), None));
    let is_it = |candidate: &File| {
        let own_link = with_parsed(candidate, supplementary_link).ok().flatten();
        debug_file::has_build_id(candidate, &id)
            || own_link.is_some_and(|(path, checksum)| path.is_empty() && checksum == id)
    };
    let mut local = paths.iter().filter_map(|path| open_regular(path).ok());
    let found = local.find(is_it).or_else(|| servers.fetch(&id, &file.name, problems));
    if found.is_none() {
        problems.push(format!(
            "inlined functions and types of {} are missing, as its debug information is partly in {}; \
             install that file",
            file.name,
            path.display()
        ));
    }
    found
}
