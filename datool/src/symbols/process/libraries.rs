//! Finds libraries the way glibc's dynamic linker would, without running anything.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
};

use crate::symbols::elf::{Elf, open_regular, under};

const DEFAULT_DIRECTORIES: [&str; 8] = [
    "/lib/x86_64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu",
    "/lib/aarch64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
];

/// Whether `wanted` is the file's name, or the part before its `.so` or its version.
pub(in crate::symbols) fn is_named(file_name: &str, wanted: &str) -> bool {
    file_name.strip_prefix(wanted).is_some_and(|rest| {
        let version = rest
            .strip_prefix(['-', '.'])
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        rest.is_empty() || rest.starts_with(".so") || (version && file_name.contains(".so"))
    })
}

/// The paths at which the library may be, best first. `askers` are the module that needs it and
/// then the program.
pub(in crate::symbols) fn candidates(
    name: &str,
    askers: &[&Elf],
    library_path: &str,
    root: &Path,
) -> Vec<PathBuf> {
    if name.contains('/') {
        return vec![name.into()];
    }
    let expand = |asker: &Elf, list: &Option<String>| -> Vec<PathBuf> {
        let origin = asker.path.parent().unwrap_or(Path::new("/")).to_string_lossy();
        let entries = list.iter().flat_map(|list| list.split(':'));
        entries
            .map(|entry| entry.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into())
            .collect()
    };
    let runpath =
        askers.first().map(|asker| expand(asker, &asker.dynamic.runpath)).unwrap_or_default();
    let mut directories = Vec::new();
    if runpath.is_empty() {
        directories.extend(askers.iter().flat_map(|asker| expand(asker, &asker.dynamic.rpath)));
    }
    directories
        .extend(library_path.split(':').filter(|entry| !entry.is_empty()).map(PathBuf::from));
    directories.extend(runpath);
    let inside = |directory: &Path| {
        // Only a name that is typed without its `.so` needs a look through the directory.
        if name.contains(".so") {
            return vec![directory.join(name)];
        }
        let entries = under(root, directory).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.file_name()).collect();
        names.retain(|file_name| is_named(&file_name.to_string_lossy(), name));
        names.sort_unstable();
        names.into_iter().map(|file_name| directory.join(file_name)).collect()
    };
    let mut paths: Vec<PathBuf> =
        directories.iter().flat_map(|directory| inside(directory)).collect();
    let cache = open_regular(&root.join("etc/ld.so.cache")).and_then(|file| {
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut std::io::Read::take(file, 16 << 20), &mut bytes)
            .map(|_| bytes)
    });
    paths.extend(cached(&cache.unwrap_or_default(), name).unwrap_or_default());
    paths.extend(DEFAULT_DIRECTORIES.iter().flat_map(|directory| inside(directory.as_ref())));
    paths
}

/// The paths that `ld.so.cache` has for the name.
fn cached(cache: &[u8], name: &str) -> Option<Vec<PathBuf>> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    const HEADER_BYTES: usize = 48;
    const ENTRY_BYTES: usize = 24;
    // Older systems put a table in an earlier format first.
    let cache = &cache[memchr::memmem::find(cache, MAGIC)?..];
    let number = |bytes: &[u8], at: usize| {
        Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
    };
    let text = |at: usize| cache.get(at..)?.split(|byte| *byte == 0).next().map(OsStr::from_bytes);
    let entries =
        cache.get(HEADER_BYTES..)?.chunks_exact(ENTRY_BYTES).take(number(cache, MAGIC.len())?);
    let path_if_named = |entry| {
        let is_wanted = is_named(text(number(entry, 4)?)?.to_str()?, name);
        text(number(entry, 8)?).filter(|_| is_wanted).map(PathBuf::from)
    };
    Some(entries.filter_map(path_if_named).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_takes_any_version_and_no_other_library() {
        for file_name in ["libc.so.6", "libc-2.28.so", "libc.so"] {
            assert!(is_named(file_name, "libc"), "{file_name}");
        }
        for file_name in ["libcap.so.2", "libc-client.so", "libc++.so.1"] {
            assert!(!is_named(file_name, "libc"), "{file_name}");
        }
    }
}
