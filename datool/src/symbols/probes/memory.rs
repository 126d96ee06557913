//! Sets the code in a process's memory beside its files, to see where breakpoints really are.

use std::{
    fs::File,
    os::unix::fs::FileExt as _,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, Result};

use super::probe::{ProbeSet, UserProbe};
use crate::symbols::{
    elf::Elf,
    process::{
        files::Files,
        image::live_thread,
        mappings::{self, Mapping},
    },
};

/// What the kernel writes for a uprobe.
const BREAKPOINT: &[u8] =
    if cfg!(target_arch = "x86_64") { &[0xcc] } else { &0xd420_00a0_u32.to_le_bytes() };

/// Why a probe is not in a process that has loaded its file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Absence {
    /// No executable mapping of the file covers it.
    Moved,
    /// The kernel leaves mappings alone that are writable or shared.
    Writable,
    Removed,
}

/// The breakpoints in a process's copy of one file.
pub(crate) struct Breakpoints {
    pub(crate) file: Arc<Elf>,
    pub(crate) offsets: Vec<u64>,
}

impl Breakpoints {
    /// The function around each, or else its offset, with no name twice in a row.
    pub(crate) fn places(&self) -> Vec<String> {
        let place = |offset: &u64| {
            let address = self.file.code_address(*offset);
            let function = address.and_then(|address| self.file.table().function_at(address));
            function.map_or_else(|| format!("{offset:#x}"), |function| function.name().into())
        };
        let mut places: Vec<String> = self.offsets.iter().map(place).collect();
        places.dedup();
        places
    }
}

pub(crate) struct Memory {
    proc: PathBuf,
    bytes: File,
    mappings: Vec<Mapping>,
}

impl Memory {
    /// `None` if the process is gone, or we may not read it.
    pub(crate) fn open(pid: u32) -> Option<Self> {
        let proc = PathBuf::from(format!("/proc/{}", live_thread(pid)?));
        let (bytes, mappings) =
            (File::open(proc.join("mem")).ok()?, mappings::read_all(&proc).ok()?);
        Some(Self { proc, bytes, mappings })
    }

    /// Nothing for a file that the process has not loaded.
    pub(crate) fn absent_probes<'a>(&self, set: &'a ProbeSet) -> Vec<(&'a UserProbe, Absence)> {
        let mappings = Vec::from_iter(self.mappings.iter().filter(|it| it.is_of(&set.file)));
        let mut probes: Vec<&UserProbe> =
            set.probes.iter().filter(|probe| !probe.meaning.is_idle()).collect();
        probes.sort_by_key(|probe| probe.file_offset);
        let mut page = Page::default();
        let absence = |probe: &'a UserProbe| {
            mappings.first()?;
            let mut code = mappings.iter().filter(|mapping| mapping.is_code);
            let found = code.find_map(|it| Some((it, it.address_of(probe.file_offset)?)));
            let Some((mapping, address)) = found else { return Some((probe, Absence::Moved)) };
            let is_there = page.read(&self.bytes, address)?.starts_with(BREAKPOINT);
            let why = if mapping.takes_probes { Absence::Removed } else { Absence::Writable };
            (!is_there).then_some((probe, why))
        };
        probes.into_iter().filter_map(absence).collect()
    }

    /// Whether any of these probes has its breakpoint in the process.
    pub(crate) fn has_probe_of(&self, set: &ProbeSet) -> bool {
        let is_loaded = self.mappings.iter().any(|mapping| mapping.is_of(&set.file));
        let live = set.probes.iter().filter(|probe| !probe.meaning.is_idle());
        is_loaded && self.absent_probes(set).len() < live.count()
    }

    pub(crate) fn has_jumps(&self) -> bool {
        self.mappings.iter().any(Mapping::is_of_jump_probes)
    }

    /// Whether any mapping of the file has something other than a jump at one of these offsets.
    pub(super) fn lacks_jump(&self, file: &Elf, offsets: &[u64]) -> bool {
        const JUMP: u8 = 0xe9;
        let code = self.mappings.iter().filter(|mapping| mapping.is_code && mapping.is_of(file));
        let mut addresses = code.flat_map(|it| offsets.iter().filter_map(|at| it.address_of(*at)));
        addresses.any(|address| {
            let mut byte = [0];
            self.bytes.read_exact_at(&mut byte, address).is_ok() && byte != [JUMP]
        })
    }

    /// Every breakpoint that is in the process's code and not in its files.
    pub(crate) fn breakpoints(&self) -> Result<Vec<Breakpoints>> {
        let page_map = File::open(self.proc.join("pagemap")).context("cannot read its pages")?;
        let (mut files, mut found) = (Files::default(), Vec::new());
        let is_probed = |mapping: &&Mapping| mapping.is_code && Path::is_absolute(&mapping.path);
        for mapping in self.mappings.iter().filter(is_probed) {
            let Ok(file) = mapping.open(&self.proc, &mut files) else { continue };
            let pages = mapping.addresses.clone().step_by(procfs::page_size() as usize);
            let offsets: Vec<u64> = pages
                .filter(|address| is_private_copy(&page_map, *address))
                .filter_map(|address| self.breakpoints_in_page(mapping, &file, address))
                .flatten()
                .collect();
            found.extend((!offsets.is_empty()).then_some(Breakpoints { file, offsets }));
        }
        Ok(found)
    }

    fn breakpoints_in_page(&self, mapping: &Mapping, file: &Elf, address: u64) -> Option<Vec<u64>> {
        let start = mapping.file_offset.checked_add(address - mapping.addresses.start)?;
        let mut page = Page::default();
        let now = page.read(&self.bytes, address)?;
        let original = file.read_file(start, now.len())?;
        let step = BREAKPOINT.len();
        let pairs = now.chunks(step).zip(original.chunks(step)).zip((start..).step_by(step));
        let is_new = |now: &[u8], original: &[u8]| now == BREAKPOINT && original != BREAKPOINT;
        Some(pairs.filter(|((now, was), _)| is_new(now, was)).map(|(_, offset)| offset).collect())
    }
}

/// A page with a breakpoint is no longer the file's. Reading the others would load them all.
fn is_private_copy(page_map: &File, address: u64) -> bool {
    const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
    const OF_FILE: u64 = 1 << 61;
    let mut entry = [0; 8];
    let is_read = page_map.read_exact_at(&mut entry, address / procfs::page_size() * 8).is_ok();
    let entry = u64::from_ne_bytes(entry);
    is_read && entry & PRESENT_OR_SWAPPED != 0 && entry & OF_FILE == 0
}

/// The page that was read last.
#[derive(Default)]
struct Page {
    start: Option<u64>,
    bytes: Vec<u8>,
}

impl Page {
    /// From this address to the end of its page.
    fn read(&mut self, memory: &File, address: u64) -> Option<&[u8]> {
        let start = address - address % procfs::page_size();
        if self.start != Some(start) {
            self.start = None;
            self.bytes.resize(procfs::page_size() as usize, 0);
            memory.read_exact_at(&mut self.bytes, start).ok()?;
            self.start = Some(start);
        }
        self.bytes.get((address - start) as usize..)
    }
}
