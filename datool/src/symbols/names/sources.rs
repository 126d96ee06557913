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
        if !self.files.contains_key(&file.id) {
            // A process that still runs the old version may have it read once more.
            self.files.retain(|_, info| !info.as_ref().is_some_and(|it| it.is_replaced_by(file)));
        }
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

#[cfg(test)]
mod tests {
    use std::{fs, process::Command};

    use super::*;
    use crate::symbols::process::files::Files;

    #[test]
    fn an_upgrade_frees_the_debug_information_of_the_old_version() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("app.c"), "int main(void) { return 0; }").unwrap();
        let mut finder = SourceFinder::new();
        let mut install = || {
            let mut build = Command::new("sh");
            build.args(["-c", "cc -g app.c -o new && mv new app"]).current_dir(&folder);
            assert!(build.status().unwrap().success());
            let file = Files::default().open_own(&folder.path().join("app")).unwrap();
            let place = CodePlace { file, address: 0, symbol: 0, offset_bytes: 0 };
            finder.find(&place);
            Arc::downgrade(&place.file)
        };
        let old = install();
        assert!(old.upgrade().is_some());
        let new = install();
        assert!(old.upgrade().is_none() && new.upgrade().is_some());
    }
}
