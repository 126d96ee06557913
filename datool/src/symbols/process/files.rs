//! The ELF files that have been opened.

use std::{collections::HashMap, path::Path, sync::Arc};

use anyhow::Result;

use crate::symbols::elf::{Elf, FileId, file_id, open_regular};

/// Every file is opened and parsed once.
#[derive(Default)]
pub(crate) struct Files(HashMap<FileId, Arc<Elf>>);

impl Files {
    /// Opens `location`, which the target knows as `path`.
    pub(in crate::symbols) fn open(
        &mut self,
        location: &Path,
        path: &Path,
        root: &Path,
    ) -> Result<Arc<Elf>> {
        let file = open_regular(location)?;
        let id = file_id(&file)?;
        if let Some(known) = self.0.get(&id) {
            return Ok(Arc::clone(known));
        }
        let elf = Arc::new(Elf::new(file, path, root)?);
        self.0.insert(id, Arc::clone(&elf));
        Ok(elf)
    }

    /// Closes those that an upgrade has deleted or overwritten, once nothing uses them.
    pub(in crate::symbols) fn close_obsolete(&mut self) {
        self.0.retain(|_, elf| Arc::strong_count(elf) > 1 || !elf.is_obsolete());
    }

    /// Opens a path of ours, under the name that its links lead to.
    pub(in crate::symbols) fn open_own(&mut self, path: &Path) -> Result<Arc<Elf>> {
        self.open(path, &path.canonicalize()?, Path::new("/"))
    }
}
