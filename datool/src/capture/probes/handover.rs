//! Moves probes from one multi link to another without losing or doubling a hit.
//!
//! A link cannot lose one probe, so a replacement runs beside it for a moment, and each hit sends two
//! records. The kernel runs the newer link first. So each thread changes over at its first record from
//! the new link once that is complete, and the old link's records count only until then.

use rustc_hash::FxHashSet;

pub(super) struct Handover {
    /// The generations in the cookies of the two links.
    pub(super) old: u32,
    new: u32,
    pub(super) complete_ns: u64,
    changed_over: FxHashSet<u32>,
}

impl Handover {
    pub(super) fn new(old: u32, new: u32, complete_ns: u64) -> Self {
        Self { old, new, complete_ns, changed_over: FxHashSet::default() }
    }

    pub(super) fn admits(&mut self, generation: u32, tid: u32, time_ns: u64) -> bool {
        if generation == self.new && time_ns >= self.complete_ns {
            self.changed_over.insert(tid);
        }
        generation != if self.changed_over.contains(&tid) { self.old } else { self.new }
    }
}
