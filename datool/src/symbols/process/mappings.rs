//! The code that a running process has mapped.

use std::{
    collections::HashSet,
    ffi::OsStr,
    io,
    ops::Range,
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;

use super::files::Files;
use crate::symbols::elf::{Elf, under};

/// The name of the memory file that holds the code of jump probes.
pub(crate) const JUMP_CODE_NAME: &str = "datool-jumps";

#[derive(Clone)]
pub(in crate::symbols) struct Mapping {
    pub(in crate::symbols) addresses: Range<u64>,
    pub(in crate::symbols) file_offset: u64,
    /// As the process sees it; or a name such as `[vdso]`; or empty.
    pub(in crate::symbols) path: PathBuf,
    pub(in crate::symbols) inode: u64,
    pub(in crate::symbols) is_code: bool,
    /// It is private and not writable.
    pub(in crate::symbols) takes_probes: bool,
    is_deleted: bool,
}

/// The executable mappings, by address. `proc` is the process's directory.
pub(in crate::symbols) fn read(proc: &Path) -> io::Result<Vec<Mapping>> {
    Ok(read_all(proc)?.into_iter().filter(|mapping| mapping.is_code).collect())
}

pub(in crate::symbols) fn read_all(proc: &Path) -> io::Result<Vec<Mapping>> {
    let maps = std::fs::read(proc.join("maps"))?;
    Ok(maps.split(|byte| *byte == b'\n').filter_map(Mapping::parse).collect())
}

/// The inodes of all code that is mapped in any process with another trace's jump probes. This trace's
/// own processes are told by their memory file, which datool has mapped too.
pub(in crate::symbols) fn beside_jump_probes() -> HashSet<u64> {
    let jump_file =
        |code: &[Mapping]| code.iter().find(|it| it.is_of_jump_probes()).map(|it| it.inode);
    let own = read("/proc/self".as_ref()).ok().and_then(|code| jump_file(&code));
    let processes = Path::new("/proc").read_dir().into_iter().flatten().flatten();
    let code = processes.filter_map(|process| read(&process.path()).ok());
    code.filter(|code| jump_file(code).is_some_and(|inode| Some(inode) != own))
        .flatten()
        .map(|it| it.inode)
        .collect()
}

impl Mapping {
    /// Read as bytes, because a target's paths need not be UTF-8.
    fn parse(line: &[u8]) -> Option<Self> {
        let number = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let permissions = fields.next()?;
        let file_offset = number(str::from_utf8(fields.next()?).ok()?)?;
        let inode = str::from_utf8(fields.nth(1)?).ok()?.parse().ok()?;
        let (path, is_deleted) =
            strip_deleted(fields.next().unwrap_or_default().trim_ascii_start());
        Some(Self {
            addresses: number(start)?..number(end)?,
            file_offset,
            path,
            inode,
            is_code: permissions.contains(&b'x'),
            takes_probes: permissions.contains(&b'p') && !permissions.contains(&b'w'),
            is_deleted,
        })
    }

    pub(in crate::symbols) fn address_of(&self, file_offset: u64) -> Option<u64> {
        let address = self.addresses.start.checked_add(file_offset.checked_sub(self.file_offset)?);
        address.filter(|address| self.addresses.contains(address))
    }

    pub(in crate::symbols) fn is_of(&self, file: &Elf) -> bool {
        self.inode == file.id.inode.1 && self.path == file.path
    }

    /// Whether the process can have put code there itself: it is writable, shared, or no file's.
    pub(in crate::symbols) fn may_hold_made_code(&self) -> bool {
        let is_in_memory = self.inode == 0 || self.is_deleted;
        self.is_code
            && (is_in_memory || !self.takes_probes)
            && !self.is_the_kernels()
            && !self.is_of_jump_probes()
    }

    /// The vDSO and its like, and the pages in which probes keep their own code.
    pub(in crate::symbols) fn is_the_kernels(&self) -> bool {
        [&b"[v"[..], b"[uprobes"]
            .iter()
            .any(|name| self.path.as_os_str().as_bytes().starts_with(name))
    }

    pub(in crate::symbols) fn is_of_jump_probes(&self) -> bool {
        self.path.as_os_str().as_bytes().strip_prefix(b"/memfd:") == Some(JUMP_CODE_NAME.as_bytes())
    }

    pub(in crate::symbols) fn open(&self, proc: &Path, files: &mut Files) -> Result<Arc<Elf>> {
        let (Range { start, end }, path, root) = (&self.addresses, &self.path, proc.join("root"));
        // Only root may follow `map_files`; it alone reaches a deleted or replaced file.
        files.open(&proc.join(format!("map_files/{start:x}-{end:x}")), path, &root).or_else(
            |error| {
                if self.is_deleted || !path.is_absolute() {
                    Err(error)
                } else {
                    files.open(&under(&root, path), path, &root)
                }
            },
        )
    }
}

pub(in crate::symbols) fn strip_deleted(path: &[u8]) -> (PathBuf, bool) {
    let stripped = path.strip_suffix(b" (deleted)");
    (OsStr::from_bytes(stripped.unwrap_or(path)).into(), stripped.is_some())
}
