//! What a resolution has found so far: the sites, what was skipped, and what the user should know.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::{Mutex, MutexGuard};

use crate::{
    event::{Role, Site, SiteId},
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
    pub(in crate::symbols) values: ValueLog,
    warnings: Vec<String>,
    skipped: BTreeMap<String, Vec<String>>,
    split: Vec<String>,
}

impl Catalog {
    pub(crate) fn add_site(&mut self, site: Site) -> SiteId {
        self.sites.add(site)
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
