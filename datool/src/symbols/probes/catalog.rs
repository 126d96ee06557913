//! What a resolution has found so far: the sites, what was skipped, and what the user should know.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    event::{Note, Role, Site, SiteId},
    phrases,
    symbols::values::requests::ValueLog,
};

/// Why a pattern matches nothing, and the remedy.
pub(crate) type Unmatched = (String, String);

/// One line of `datool list`.
pub(crate) struct Finding {
    pub(crate) name: String,
    pub(crate) module: String,
    pub(crate) file_offset: Option<u64>,
    /// A word for how it is probed; `None` if it is skipped.
    pub(crate) method: Option<&'static str>,
    /// Why it is skipped, or gets no trampoline.
    pub(crate) reason: String,
}

/// A trace's sites, by id. Copies share one list, since sites come from two threads: functions as they
/// are found, and system calls and interrupts as they first happen.
#[derive(Clone, Default)]
pub(crate) struct SiteList(Arc<Mutex<Vec<Site>>>);

impl SiteList {
    pub(crate) fn add(&self, site: Site) -> SiteId {
        let mut sites = self.lock();
        sites.push(site);
        sites.len() as SiteId - 1
    }

    /// Hold it briefly: the thread that drains the rings may be waiting.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Vec<Site>> {
        self.0.lock()
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) sites: SiteList,
    pub(crate) findings: Vec<Finding>,
    /// The processes that were searched before the trace began, each with its part of the findings.
    pub(crate) first_findings: Vec<(u32, Range<usize>)>,
    pub(in crate::symbols) values: ValueLog,
    /// For the stream, from checks that run beside the trace.
    pub(crate) notes: Vec<Note>,
    warnings: Vec<String>,
    skipped: BTreeMap<String, Vec<String>>,
    split: Vec<String>,
    /// By name, if processes share their sites.
    shared: Option<FxHashMap<String, Vec<SiteId>>>,
    /// Those of them that the latest process has. Equal sites in one process are different code.
    taken: FxHashSet<SiteId>,
}

impl Catalog {
    /// One in which a new process gets the sites of earlier ones, so that restarts add none.
    pub(in crate::symbols) fn with_shared_sites() -> Self {
        Self { shared: Some(FxHashMap::default()), ..Self::default() }
    }

    pub(in crate::symbols) fn begin_process(&mut self) {
        self.taken.clear();
    }

    pub(crate) fn add_site(&mut self, site: Site) -> SiteId {
        let Some(shared) = &mut self.shared else { return self.sites.add(site) };
        let namesakes = shared.entry(site.name.clone()).or_default();
        let fits =
            |id: &SiteId| !self.taken.contains(id) && self.sites.lock()[*id as usize] == site;
        let id = namesakes.iter().copied().find(fits).unwrap_or_else(|| {
            let id = self.sites.add(site);
            namesakes.push(id);
            id
        });
        self.taken.insert(id);
        id
    }

    pub(crate) fn warn(&mut self, text: String) {
        if !self.warnings.contains(&text) {
            self.warnings.push(text);
        }
    }

    pub(in crate::symbols) fn skip(&mut self, name: &str, module: &str, reason: &str) {
        self.skipped.entry(reason.into()).or_default().push(name.into());
        let (name, module, reason) = (name.into(), module.into(), reason.into());
        self.findings.push(Finding { name, module, file_offset: None, method: None, reason });
    }

    pub(in crate::symbols) fn note_split(&mut self, name: &str) {
        self.split.push(name.into());
    }

    /// Takes a site whose probe failed out of the report, where it would look never called.
    pub(crate) fn withdraw(&mut self, site: SiteId, reason: &str) {
        let site = &mut self.sites.lock()[site as usize];
        if std::mem::replace(&mut site.role, Role::Helper) != Role::Helper {
            self.skipped.entry(reason.into()).or_default().push(site.name.clone());
        }
    }

    pub(crate) fn has_functions(&self) -> bool {
        self.sites.lock().iter().any(|site| site.role != Role::Helper)
    }

    /// For a listing, whose lines say why each function is skipped.
    pub(crate) fn forget_skipped(&mut self) {
        self.skipped.clear();
    }

    /// The warnings since the last call, with one for each reason to skip.
    pub(crate) fn take_warnings(&mut self) -> Vec<String> {
        for (reason, names) in std::mem::take(&mut self.skipped) {
            self.warnings.push(format!("skipped {}: {reason}", some_of(names)));
        }
        if !self.split.is_empty() {
            self.warnings.push(format!(
                "the compiler split {} and may have inlined its start, so calls that return early can be missing",
                some_of(std::mem::take(&mut self.split))
            ));
        }
        self.warnings.extend(self.values.take_warnings());
        std::mem::take(&mut self.warnings)
    }
}

fn some_of(mut names: Vec<String>) -> String {
    names.sort_unstable();
    names.dedup();
    phrases::some_of(names, 6)
}
