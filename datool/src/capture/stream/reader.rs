//! Reads a running trace as a stream: its events, each after the notes that it refers to.

use std::{
    os::fd::BorrowedFd,
    sync::{Arc, mpsc::Receiver},
};

use datool_common::SocketRow;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::{Change, Counters, Decoder, Naming, Rings, timed_notes::TimedNotes};
use crate::{
    capture::probes::Cookies,
    event::{Call, CoverageChange, Event, EventKind, Note, Sink, Site, SiteId, Transfer},
    symbols::{Catalog, SiteList},
};

/// What the stream must be told by those who change the probes.
pub(in crate::capture) enum Update {
    /// So many sites are settled: they have their probes, or have been withdrawn.
    Sites(usize),
    Note(Note),
    /// A change that belongs between the events from before and after this moment.
    Coverage(u64, CoverageChange),
    /// One more order to prepare a level has been carried out.
    LevelPrepared,
    /// So many functions now lack probes in some process that has them.
    SkippedFunctions(usize),
    /// A process that no traced one has started is now traced.
    Joined {
        pid: u32,
    },
}

pub(in crate::capture) struct Reader {
    rings: Rings,
    decoder: Decoder,
    cookies: Arc<Mutex<Cookies>>,
    updates: Receiver<Update>,
    sites: SiteList,
    /// Those that the stream has been told of.
    announced: Vec<Site>,
    timed_notes: TimedNotes,
    joined: Vec<Change>,
    batch: Vec<Event>,
    settled_ns: u64,
    prepared_levels: u64,
    pub(in crate::capture) skipped_functions: usize,
}

impl Reader {
    pub(in crate::capture) fn new(
        rings: Rings,
        decoder: Decoder,
        cookies: Arc<Mutex<Cookies>>,
        updates: Receiver<Update>,
    ) -> Self {
        Self {
            sites: decoder.sites().clone(),
            rings,
            decoder,
            cookies,
            updates,
            announced: Vec::new(),
            timed_notes: TimedNotes::default(),
            joined: Vec::new(),
            batch: Vec::new(),
            settled_ns: 0,
            prepared_levels: 0,
            skipped_functions: 0,
        }
    }

    pub(in crate::capture) fn ring_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.descriptors()
    }

    pub(in crate::capture) fn counters(&self) -> &Counters {
        &self.decoder.counters
    }

    /// The moment up to which all events have been passed on.
    pub(in crate::capture) fn settled_ns(&self) -> u64 {
        self.settled_ns
    }

    /// All that any event so far can name.
    pub(in crate::capture) fn sites(&self) -> &[Site] {
        &self.announced
    }

    /// Those of the last drain.
    pub(in crate::capture) fn events(&self) -> &[Event] {
        &self.batch
    }

    pub(in crate::capture) fn take_changes(&mut self) -> Vec<Change> {
        self.joined.drain(..).chain(self.decoder.take_changes()).collect()
    }

    /// How many orders to prepare a level have been carried out.
    pub(in crate::capture) fn prepared_levels(&self) -> u64 {
        self.prepared_levels
    }

    /// The listeners whose turns are now worth counting in the kernel, each with its key in the kernel.
    pub(in crate::capture) fn take_new_listeners(&mut self) -> Vec<(u64, SiteId)> {
        std::mem::take(&mut self.decoder.transfers.new_listeners)
    }

    /// Passes the note on when the stream has come to this moment.
    pub(in crate::capture) fn add_note(&mut self, time_ns: u64, note: Note) {
        self.timed_notes.add(time_ns, note);
    }

    /// Adds the events of a turn that is still withheld in the kernel. No drain may have come to that moment yet.
    pub(in crate::capture) fn add_unanswered_turn(
        &mut self,
        site: SiteId,
        row: &SocketRow,
        time_ns: u64,
    ) {
        let SocketRow { pid, tid, inode, ref turn, .. } = *row;
        let emit = |kind| self.rings.add(Event { time_ns, pid, tid, cpu: 0, kind });
        self.decoder.transfers.decode_withheld(site, inode, turn, time_ns, emit);
    }

    /// From now on these sites have no events, although their probes may take a while to go.
    pub(in crate::capture) fn ignore(&self, sites: &FxHashSet<SiteId>) {
        self.cookies.lock().forget(sites);
    }

    /// Whether the rings are left alone until more samples have their names.
    pub(in crate::capture) fn is_held_up(&self) -> bool {
        self.decoder.naming.as_ref().is_some_and(Naming::is_behind)
    }

    /// Passes on the events whose place in time is settled, and says whether more can be had at once.
    /// `now_ns` was read before this call; `u64::MAX` settles all. `preview` sees the events that have just left
    /// their rings, which can be long before their stacks have names.
    pub(in crate::capture) fn drain(
        &mut self,
        now_ns: u64,
        preview: impl FnOnce(&[Event]),
        sink: &mut impl Sink,
    ) -> bool {
        let is_last = now_ns == u64::MAX;
        self.batch.clear();
        let has_backlog = (is_last || !self.is_held_up()) && self.read_rings(now_ns);
        preview(&self.batch);
        // After the rings, so that no event overtakes the updates from before it.
        self.announce(sink);
        if let Some(naming) = &mut self.decoder.naming {
            naming.complete(&mut self.batch, is_last).iter().for_each(|note| sink.note(note));
        }
        // Far more than a record takes to arrive.
        const MARGIN_NS: u64 = 20_000_000;
        let is_all_read = !has_backlog && self.decoder.naming.as_ref().is_none_or(Naming::is_done);
        let last_ns = self.batch.last().map_or(0, |event| event.time_ns);
        // The rings may have been left alone, or one may be blocked.
        let read_ns = now_ns.saturating_sub(MARGIN_NS).min(self.rings.settled_ns());
        let reached_ns = if is_all_read { read_ns } else { last_ns };
        self.settled_ns = self.settled_ns.max(reached_ns);
        let due_ns = if is_last && !has_backlog { u64::MAX } else { self.settled_ns };
        self.timed_notes.pass_on(&self.batch, due_ns, sink);
        has_backlog
    }

    fn read_rings(&mut self, now_ns: u64) -> bool {
        let mut cookies = self.cookies.lock();
        let has_backlog =
            self.rings.drain(&mut self.decoder, &mut cookies, now_ns, &mut self.batch);
        if let Some(last) = self.batch.last() {
            cookies.note_progress(last.time_ns);
        }
        has_backlog
    }

    /// A site is announced when it is settled, or sooner if an event needs that.
    pub(in crate::capture) fn announce(&mut self, sink: &mut impl Sink) {
        let (known, mut notes) = (self.announced.len(), Vec::new());
        let mut due = known;
        for update in self.updates.try_iter() {
            match update {
                Update::Sites(count) => due = due.max(count),
                Update::Note(note) => notes.push(note),
                Update::Coverage(time_ns, change) => {
                    self.timed_notes.add(time_ns, Note::Coverage { time_ns, change });
                }
                Update::LevelPrepared => self.prepared_levels += 1,
                Update::SkippedFunctions(count) => self.skipped_functions = count,
                Update::Joined { pid } => self.joined.push(Change::NewProcess { pid }),
            }
        }
        let sites = self.sites.lock();
        for event in self.batch.iter().take(if due < sites.len() { usize::MAX } else { 0 }) {
            if let EventKind::Call(Call { site, .. }) | EventKind::Transfer(Transfer { site, .. }) =
                event.kind
            {
                due = due.max(site as usize + 1);
            }
        }
        self.announced.extend_from_slice(&sites[known..due]);
        drop(sites);
        let new_sites = self.announced[known..].iter().cloned().map(Note::Site);
        new_sites.chain(notes).for_each(|note| sink.note(&note));
    }

    /// After the last drain. Passes on the latest notes about stacks, and says whether more may follow.
    pub(in crate::capture) fn has_notes_to_come(&mut self, sink: &mut impl Sink) -> bool {
        let (notes, has_more) =
            self.decoder.naming.as_mut().map(Naming::last_notes).unwrap_or_default();
        notes.iter().for_each(|note| sink.note(note));
        has_more
    }

    /// After the last drain. Warns of all that the counters lack, and returns the losses
    /// that no later record has revealed. `losers` has each thread's pid, tid and count.
    pub(in crate::capture) fn finish(
        &mut self,
        time_ns: u64,
        losers: Vec<(u32, u32, u32)>,
        catalog: &mut Catalog,
    ) -> Vec<Event> {
        self.decoder.finish(catalog);
        let loss = |(pid, tid, counter)| {
            Some(Event { time_ns, pid, tid, cpu: 0, kind: self.decoder.loss(tid, counter)? })
        };
        losers.into_iter().filter_map(loss).collect()
    }
}
