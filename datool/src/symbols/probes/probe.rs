//! Where probes go, and what a hit of each one means.

use std::{fs::File, path::Path, sync::Arc};

use anyhow::{Context as _, Result};
use rustc_hash::FxHashSet;

use crate::{
    event::{SiteId, Step},
    symbols::{Reads, code::When, elf::Elf, process::mappings},
};

/// The probes in one file, for one process or for all.
pub(crate) struct ProbeSet {
    pub(crate) file: Arc<Elf>,
    /// `None` reaches every process that maps the file.
    pub(crate) pid: Option<u32>,
    /// If set, only processes that run the executable with this inode count.
    pub(crate) executable_inode: Option<u64>,
    pub(crate) probes: Vec<UserProbe>,
}

impl ProbeSet {
    /// For a child of datool: probes at these addresses of the code that the two share.
    pub(crate) fn in_own_code(pid: u32, meanings: [(u64, Meaning); 2]) -> Result<Self> {
        let path = Path::new("/proc/self/exe");
        let file = Arc::new(Elf::new(File::open(path)?, path, Path::new("/"))?);
        let code = mappings::read("/proc/self".as_ref())?;
        let probe = |(address, meaning)| {
            let mapping = code.iter().find(|mapping| mapping.addresses.contains(&address))?;
            let file_offset = address - mapping.addresses.start + mapping.file_offset;
            Some(UserProbe::new(file_offset, meaning))
        };
        let probes =
            meanings.into_iter().map(probe).collect::<Option<_>>().context("no mapping")?;
        Ok(Self { file, pid: Some(pid), executable_inode: None, probes })
    }

    /// The sites that cannot be had with breakpoints.
    pub(super) fn sites_of_jump_only(probes: &[UserProbe]) -> FxHashSet<SiteId> {
        let jump_only = probes.iter().filter(|probe| probe.is_only_for_jump);
        jump_only.flat_map(|probe| probe.meaning.sites()).collect()
    }

    /// The same probes, in order, in sets of at most this many.
    pub(crate) fn in_parts(&self, most_probes: usize) -> impl Iterator<Item = Self> {
        let part = |probes: &[UserProbe]| Self {
            file: Arc::clone(&self.file),
            probes: probes.into(),
            ..*self
        };
        self.probes.chunks(most_probes).map(part)
    }
}

#[derive(Clone)]
pub(crate) struct UserProbe {
    pub(crate) file_offset: u64,
    pub(crate) is_go: bool,
    /// Of a USDT probe's counter, which the kernel raises while the probe is there. Zero if it has none.
    pub(crate) semaphore_offset: u64,
    /// The kernel cannot probe its instruction, so it must become a jump or go.
    pub(super) is_only_for_jump: bool,
    pub(crate) meaning: Meaning,
}

impl UserProbe {
    pub(super) fn new(file_offset: u64, meaning: Meaning) -> Self {
        Self { file_offset, is_go: false, semaphore_offset: 0, is_only_for_jump: false, meaning }
    }
}

/// A function of one instruction is entered and left in the same hit.
#[derive(Clone, Default)]
pub(crate) struct Meaning {
    pub(crate) entry: Option<(SiteId, Step)>,
    pub(crate) exit: Option<ExitAction>,
    /// It fires in a trampoline, after the function has returned.
    pub(crate) is_trampoline: bool,
    /// What it is to Go's scheduler: one of [`datool_common::parking`].
    pub(crate) parking: u8,
    pub(crate) reads: Option<Arc<Reads>>,
    /// Its partner may be on another thread, so every thread's losses matter to it.
    pub(crate) crosses_threads: bool,
}

impl Meaning {
    pub(crate) fn entry(site: SiteId) -> Self {
        Self { entry: Some((site, Step::Enter)), ..Self::default() }
    }

    pub(crate) fn function_return(site: SiteId, is_trampoline: bool) -> Self {
        Self {
            exit: Some(ExitAction::new(site, Step::Return, When::Always)),
            is_trampoline,
            ..Self::default()
        }
    }

    /// Leaves only what it means for other sites than these.
    pub(crate) fn forget(&mut self, sites: &FxHashSet<SiteId>) {
        if self.entry.take_if(|(site, _)| sites.contains(site)).is_some() {
            self.reads = None;
        }
        self.exit.take_if(|exit| sites.contains(&exit.site) && !exit.shared);
        if let Some(exit) = &mut self.exit
            && exit.continues_in.take_if(|callee| sites.contains(callee)).is_some()
        {
            exit.step = Step::Jump;
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.entry.is_none() && self.exit.is_none()
    }

    pub(super) fn sites_mut(&mut self) -> impl Iterator<Item = &mut SiteId> {
        let exit = self
            .exit
            .iter_mut()
            .flat_map(|it| [&mut it.site].into_iter().chain(&mut it.continues_in));
        self.entry.as_mut().map(|(site, _)| site).into_iter().chain(exit)
    }

    pub(crate) fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.entry.map(|(site, _)| site).into_iter().chain(self.exit.as_ref().map(|exit| exit.site))
    }
}

#[derive(Clone)]
pub(crate) struct ExitAction {
    pub(crate) site: SiteId,
    pub(crate) step: Step,
    pub(crate) shared: bool,
    pub(in crate::symbols) continues_in: Option<SiteId>,
    when: When,
}

impl ExitAction {
    pub(in crate::symbols) fn new(site: SiteId, step: Step, when: When) -> Self {
        Self { site, step, shared: false, continues_in: None, when }
    }

    /// What the kernel side must record for [`Self::applies`].
    pub(crate) fn wanted_value(&self) -> u16 {
        match self.when {
            When::Always => datool_common::value::RESULT,
            When::Taken(_) => datool_common::value::FLAGS,
            When::LandsOutside { register, .. } => datool_common::value::JUMP_REGISTER + register,
        }
    }

    #[inline]
    pub(crate) fn applies(&self, value: u64) -> bool {
        match &self.when {
            When::Always => true,
            When::Taken(condition) => condition.holds(value),
            When::LandsOutside { inside, .. } => {
                !inside.iter().any(|code| code.contains(&(value as i64)))
            }
        }
    }
}
