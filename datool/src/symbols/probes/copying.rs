//! Keeps probes out of code that its process may copy or check, or that has jumps written over it.
//!
//! Some programs copy or check all their code as they start, and get their probes afterwards. Others make
//! code for as long as they run, and may copy single functions into it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Instant,
};

use rustc_hash::FxHashSet;

use super::{catalog::Catalog, hazards::is_runtime_library, probe::ProbeSet};
use crate::{
    session::CaptureSpec,
    symbols::{
        code::{CopiedCode, Remapping},
        elf::{Elf, FileId, Inode, StartUpWork},
        process::{
            image::{Image, START_UP},
            libraries::is_named,
            mappings,
        },
    },
};

#[derive(Default)]
pub(super) struct Copying {
    /// Each takes a sweep over all of a file's code.
    signs: HashMap<FileId, Remapping>,
    /// By the file, whether it counts as the one that makes the code, and the modules that can map memory.
    copied: HashMap<(FileId, bool, Vec<FileId>), CopiedCode>,
    /// The process whose probes are being found, if they are limited to it.
    pid: Option<u32>,
    /// When each process will have started up, by its id and the file that has to wait for that.
    postponed: HashMap<(u32, Inode), Instant>,
    /// The inodes of the code of the processes with another trace's jump probes; `None` until needed.
    beside_jumps: Option<HashSet<u64>>,
    /// Whether some whole file is left without probes, at least for now.
    pub(super) has_spared_code: bool,
}

/// Tells which of one file's functions may be copied in one process.
pub(super) struct CopyCheck<'a> {
    known: &'a mut CopiedCode,
    mappers: Vec<&'a Elf>,
}

impl CopyCheck<'_> {
    /// Takes and returns the addresses of functions.
    pub(super) fn among(&mut self, file: &Elf, functions: BTreeSet<u64>) -> Vec<u64> {
        self.known.among(file, &self.mappers, functions)
    }
}

impl Copying {
    /// Call it before each search for probes: a command with jumps may have started since the last.
    pub(super) fn begin_process(&mut self, pid: Option<u32>) {
        self.pid = pid;
        self.beside_jumps = None;
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.postponed.retain(|(own, _), _| *own != pid);
    }

    /// The processes and the files that need wait no longer.
    pub(super) fn take_started_up(&mut self) -> Vec<(u32, Inode)> {
        let now = Instant::now();
        self.postponed.extract_if(|_, due| *due <= now).map(|(waiting, _)| waiting).collect()
    }

    /// Why `file` must get no probe at all now, if there is a reason.
    pub(super) fn why_spared(
        &mut self,
        spec: &CaptureSpec,
        image: &Image,
        file: &Elf,
    ) -> Option<String> {
        let reaches_jumps = spec.is_unscoped()
            && self
                .beside_jumps
                .get_or_insert_with(mappings::beside_jump_probes)
                .contains(&file.id.inode.1);
        if reaches_jumps || (image.has_jumps && !spec.wants_jumps()) {
            self.has_spared_code = true;
            let reason = "a process with that code has jump probes from an earlier trace, which a \
                          breakpoint would corrupt; end that process first, or use --sample";
            return Some(reason.into());
        }
        // A file that the process has not mapped may be its next program.
        let is_mapped = image.modules.iter().any(|module| module.id == file.id);
        if spec.probes.is_forced || (image.has_started_up() && is_mapped && !spec.is_unscoped()) {
            return None;
        }
        let danger = self.danger_at_start(image, file, spec.is_unscoped())?;
        self.has_spared_code = true;
        let seconds = START_UP.as_secs();
        let remedy = match self.pid.filter(|_| is_mapped) {
            Some(pid) => {
                let due = Instant::now() + image.start_up_left;
                self.postponed.insert((pid, file.id.inode), due);
                format!("it gets its probes once it has run for {seconds} s")
            }
            None => format!("attach with --pid alone once it has run for {seconds} s"),
        };
        Some(format!("{danger}; {remedy}, or give --force if it does no such thing"))
    }

    /// Servers that want huge pages for their code copy it as they start, breakpoints and all. The
    /// kernel does not know the copy, and delivers its first breakpoint as SIGTRAP.
    fn danger_at_start(
        &mut self,
        image: &Image,
        file: &Elf,
        reaches_others: bool,
    ) -> Option<String> {
        let copier = match file.start_up_work(&image.options) {
            Some(StartUpWork::ChecksItsCode) => {
                return Some(format!(
                    "{} may check its own code as it starts, for FIPS, and a breakpoint would fail \
                     that check",
                    file.name
                ));
            }
            Some(StartUpWork::MovesToHugePages) => file,
            None => {
                let mut modules = image.modules.iter().map(|module| &**module).chain([file]);
                modules.find(|module| self.may_move(module, file, image, reaches_others))?
            }
        };
        Some(format!(
            "{} may copy that code to other pages as it starts, as for huge pages, and a breakpoint \
             in the copy would kill it",
            copier.name
        ))
    }

    fn may_move(&mut self, module: &Elf, file: &Elf, image: &Image, reaches_others: bool) -> bool {
        // Node.js can, but only when it is told to.
        let is_node = module.name == "node" || is_named(&module.name, "libnode");
        if is_node && !reaches_others && !image.options.contains("largepages") {
            return false;
        }
        let signs = self.signs_of(module);
        if module.id == file.id {
            return signs.may_move_own_code();
        }
        // A program can find its libraries' code only by asking for it.
        signs.may_move_others_code()
            && (!module.is_program || module.dynamic.imports.contains("dl_iterate_phdr"))
    }

    /// The C library and its like map code only when some other module asks them to.
    fn signs_of(&mut self, module: &Elf) -> Remapping {
        if is_runtime_library(module) {
            return Remapping::default();
        }
        *self.signs.entry(module.id).or_insert_with(|| Remapping::of(module))
    }

    /// Whether the file asks for executable memory somewhere.
    pub(super) fn can_make_code(&mut self, file: &Elf) -> bool {
        self.signs_of(file).makes_code()
    }

    /// Whether the process has executable memory of its own making, or its program asks for some. Many
    /// libraries can make code and never do, so they count only once they have.
    pub(super) fn makes_code(&mut self, image: &Image) -> bool {
        image.has_made_code || image.program().is_some_and(|program| self.can_make_code(program))
    }

    /// `None` if no function of this file needs a check.
    pub(super) fn copy_check<'a>(
        &'a mut self,
        spec: &CaptureSpec,
        image: &'a Image,
        file: &Elf,
    ) -> Option<CopyCheck<'a>> {
        if spec.probes.is_forced || file.is_go || is_runtime_library(file) {
            return None;
        }
        let can_map = |module: &&Elf| {
            (module.is_program && image.has_made_code)
                || (!is_runtime_library(module) && Remapping::is_possible_in(module))
        };
        let mappers = Vec::from_iter(image.modules.iter().map(|module| &**module).filter(can_map));
        if mappers.is_empty() && !Remapping::is_possible_in(file) {
            return None;
        }
        let is_of_maker = self.can_make_code(file) || (file.is_program && image.has_made_code);
        let key = (file.id, is_of_maker, mappers.iter().map(|module| module.id).collect());
        let known = self.copied.entry(key).or_insert_with(|| CopiedCode::new(is_of_maker));
        Some(CopyCheck { known, mappers })
    }

    /// Withdraws each region, USDT probe or span that has a probe in a function which may be copied.
    pub(super) fn leave_out_copied(
        &mut self,
        spec: &CaptureSpec,
        image: &Image,
        set: &mut ProbeSet,
        catalog: &mut Catalog,
    ) {
        let ProbeSet { file, probes, .. } = set;
        if probes.is_empty() {
            return;
        }
        let Some(mut check) = self.copy_check(spec, image, file) else { return };
        let function_at = |offset| Some(file.extent_of(file.code_address(offset)?)?.start);
        let functions = probes.iter().filter_map(|probe| function_at(probe.file_offset));
        let copied = BTreeSet::from_iter(check.among(file, functions.collect()));
        let mut sites = FxHashSet::default();
        for probe in probes.iter() {
            if function_at(probe.file_offset).is_some_and(|function| copied.contains(&function)) {
                sites.extend(probe.meaning.sites());
            }
        }
        probes.retain(|probe| !probe.meaning.sites().any(|site| sites.contains(&site)));
        for site in sites {
            catalog.withdraw(site, CopiedCode::REFUSAL);
        }
    }
}
