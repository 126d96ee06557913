//! What only the whole text can tell: which functions are recursive, which have no return probe, and
//! each thread's process.
//!
//! Text has no stack positions, so a second entry of an open function is either recursion or the
//! sign of a lost return. It is recursion if the outer call returns too, unless the inner one lay
//! directly in it and returned to the same caller: that is a lost return and then a lost entry.

use std::hash::BuildHasher as _;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::event::{Event, Note, Sink, SiteId, Sources};

/// Lost returns pile up open calls for ever, so only the innermost are remembered.
const MAX_OPEN_CALLS: usize = 1024;

/// The last call of the same function that an open call held.
#[derive(Clone, Copy, PartialEq)]
enum Namesake {
    None,
    Direct { caller: u64 },
    Indirect,
}

#[derive(Default)]
pub(crate) struct ImportFixups {
    recursive: FxHashSet<SiteId>,
    returning: FxHashSet<SiteId>,
    /// Of those that have not returned so far: the ones that were entered while they were open.
    entered_again: FxHashSet<SiteId>,
    pub(super) has_switches: bool,
    pub(super) pid_by_tid: FxHashMap<u32, u32>,
    open: FxHashMap<u32, Vec<(SiteId, Namesake)>>,
}

impl ImportFixups {
    pub(super) fn entered(&mut self, tid: u32, site: SiteId) {
        let open = self.open.entry(tid).or_default();
        if open.len() == MAX_OPEN_CALLS {
            open.drain(..MAX_OPEN_CALLS / 2);
        }
        if !self.returning.contains(&site) && open.iter().rev().any(|(other, _)| *other == site) {
            self.entered_again.insert(site);
        }
        open.push((site, Namesake::None));
    }

    /// One of the addresses is the caller's, and the other is the same at every return.
    pub(super) fn returned(&mut self, tid: u32, site: SiteId, addresses: [&[u8]; 2]) {
        self.returning.insert(site);
        let Some(open) = self.open.get_mut(&tid) else { return };
        let innermost = |open: &[(SiteId, _)]| open.iter().rposition(|(other, _)| *other == site);
        let Some(own) = innermost(open) else { return };
        let direct = Namesake::Direct { caller: FxBuildHasher.hash_one(addresses) };
        if ![Namesake::None, direct].contains(&open[own].1) {
            self.recursive.insert(site);
        }
        open.truncate(own);
        if let Some(outer) = innermost(open) {
            open[outer].1 = if outer + 1 == own { direct } else { Namesake::Indirect };
        }
    }

    /// One hit without a return, in a text that has others' returns, is a call that never ended.
    fn is_entry_only(&self, site: SiteId) -> bool {
        self.returning.is_empty()
            || (!self.returning.contains(&site) && self.entered_again.contains(&site))
    }

    pub(super) fn lost_events(&mut self) {
        self.open.clear();
    }

    pub(crate) fn applied_to<'a>(&'a self, sink: &'a mut dyn Sink) -> impl Sink + 'a {
        Corrected { fixups: self, sink, next_site: 0, batch: Vec::new() }
    }
}

struct Corrected<'a> {
    fixups: &'a ImportFixups,
    sink: &'a mut dyn Sink,
    next_site: SiteId,
    batch: Vec<Event>,
}

impl Sink for Corrected<'_> {
    fn note(&mut self, note: &Note) {
        let mut note = note.clone();
        if let Note::Site(site) = &mut note {
            site.never_recurses = !self.fixups.recursive.contains(&self.next_site);
            site.is_entry_only = self.fixups.is_entry_only(self.next_site);
            self.next_site += 1;
        }
        if matches!(note, Note::Begin { .. }) && !self.fixups.has_switches {
            self.sink.note(&Note::Sources(Sources { lacks_switches: true, ..Sources::default() }));
        }
        self.sink.note(&note);
    }

    fn events(&mut self, events: &[Event]) {
        let pids = &self.fixups.pid_by_tid;
        if pids.is_empty() {
            return self.sink.events(events);
        }
        self.batch.clear();
        self.batch.extend(
            events
                .iter()
                .map(|event| Event { pid: *pids.get(&event.tid).unwrap_or(&event.pid), ..*event }),
        );
        self.sink.events(&self.batch);
    }

    fn wants_more(&self) -> bool {
        self.sink.wants_more()
    }
}
