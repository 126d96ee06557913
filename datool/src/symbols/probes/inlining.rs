//! Warns of traced functions that are also inlined somewhere: those calls pass no probe.
//!
//! Only debug information tells, and a large file's takes seconds to read. So the check runs beside the
//! trace.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    thread::{Builder, JoinHandle},
};

use super::{catalog::Catalog, search::Match};
use crate::{
    event::Note,
    phrases::some_of,
    symbols::{
        demangle,
        elf::{DebugInfo, Debuginfod, Elf, FileId, Purpose},
    },
};

/// A file, and the shown names of its traced functions by their symbols.
type Check = (Arc<Elf>, HashMap<String, String>);

#[derive(Default)]
pub(crate) struct InliningChecks {
    /// Many processes can have the same file.
    seen: HashSet<(FileId, String)>,
    waiting: Vec<Check>,
    told: Vec<Note>,
    running: Option<JoinHandle<Vec<Note>>>,
}

fn check((file, names): Check) -> Option<Note> {
    let info = DebugInfo::find(&file, Purpose::Names, &mut Debuginfod::default(), &mut Vec::new());
    let Some(info) = info else {
        let text = format!(
            "{} has no debug information, so it could not be checked for inlined calls, which no \
             probe counts; install its debug symbols, or build it with -g",
            file.name
        );
        return Some(Note::Remark { text });
    };
    let inlined = info.inlined_among(&HashSet::from_iter(names.keys().cloned()));
    if inlined.is_empty() {
        return None;
    }
    let text = format!(
        "the compiler also inlined {} into other functions of {}, and those calls are missing; \
         trace a caller, or use --sample",
        some_of(inlined.iter().map(|symbol| &names[symbol]), 6),
        file.name
    );
    Some(Note::Warning { text })
}

impl InliningChecks {
    pub(super) fn add(&mut self, file: &Arc<Elf>, matches: &[Match]) {
        let probed = matches.iter().filter(|found| {
            found.address.is_ok() && self.seen.insert((file.id, found.symbol.clone()))
        });
        let names = probed.map(|it| (demangle::base_symbol(&it.symbol).into(), it.name.clone()));
        let names: HashMap<_, _> = names.collect();
        self.waiting.extend((!names.is_empty()).then(|| (Arc::clone(file), names)));
    }

    /// Passes on what has been found, starts the checks that are waiting, and says whether any is running.
    pub(crate) fn poll(&mut self, catalog: &mut Catalog) -> bool {
        if self.running.as_ref().is_some_and(JoinHandle::is_finished) {
            self.join(catalog);
        }
        if self.running.is_none() && !self.waiting.is_empty() {
            let checks = std::mem::take(&mut self.waiting);
            let started = Builder::new().spawn(|| checks.into_iter().filter_map(check).collect());
            let warn =
                |error: &_| catalog.warn(format!("inlined calls were not looked for: {error}"));
            self.running = started.inspect_err(warn).ok();
        }
        self.running.is_some()
    }

    fn join(&mut self, catalog: &mut Catalog) {
        let Some(running) = self.running.take() else { return };
        for note in running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            if !self.told.contains(&note) {
                self.told.push(note.clone());
                catalog.notes.push(note);
            }
        }
    }
}
