//! Finds the source lines and the inlined functions at the addresses in stacks.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{
    event::Note,
    symbols::elf::{DebugInfo, Debuginfod, Elf, FileId},
};

/// An address in a file, and how the stream calls it.
pub(crate) struct CodePlace {
    pub(super) file: Arc<Elf>,
    pub(super) address: u64,
    pub(super) symbol: u32,
    pub(super) offset_bytes: u32,
}

pub(crate) struct SourceFinder {
    servers: Debuginfod,
    files: FxHashMap<FileId, Option<DebugInfo>>,
}

impl SourceFinder {
    pub(crate) fn new() -> Self {
        Self { servers: Debuginfod::of_environment(), files: FxHashMap::default() }
    }

    /// What is known of the place, and warnings if its file is new.
    pub(crate) fn find(&mut self, place: &CodePlace) -> Vec<Note> {
        let &CodePlace { ref file, address, symbol, offset_bytes } = place;
        let mut problems = Vec::new();
        let info = self.files.entry(file.id).or_insert_with(|| {
            DebugInfo::find(
                file,
                crate::symbols::elf::Purpose::Names,
                &mut self.servers,
                &mut problems,
            )
        });
        let functions = info.as_mut().map(|info| info.functions_at(address, &mut problems));
        let functions = functions.filter(|functions| !functions.is_empty());
        let source = functions.map(|functions| Note::Source { symbol, offset_bytes, functions });
        problems.into_iter().map(|text| Note::Warning { text }).chain(source).collect()
    }
}
