//! Moves a set of probes from one multi link to another without losing or doubling a hit.
//!
//! A link cannot lose one probe, so a replacement with new cookies runs beside it for a moment.
//! The kernel runs the newer link first. So each thread changes over at its first record from
//! the new link once that is complete, and the old link's records count only until then.

use std::ops::Range;

use rustc_hash::FxHashSet;

pub(super) struct Handover {
    old: Range<u32>,
    new: Range<u32>,
    complete_ns: u64,
    changed_over: FxHashSet<u32>,
}

impl Handover {
    pub(super) fn new(old: Range<u32>, new: Range<u32>, complete_ns: u64) -> Self {
        Self { old, new, complete_ns, changed_over: FxHashSet::default() }
    }

    pub(super) fn admits(&mut self, cookie: u32, tid: u32, time_ns: u64) -> bool {
        if self.new.contains(&cookie) && time_ns >= self.complete_ns {
            self.changed_over.insert(tid);
        }
        let retired = if self.changed_over.contains(&tid) { &self.old } else { &self.new };
        !retired.contains(&cookie)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hit_counts_once_even_if_the_link_completes_between_its_two_records() {
        let mut handover = Handover::new(0..1, 1..2, 100);
        let hits = [[(1, 50), (0, 51)], [(1, 99), (0, 101)], [(1, 150), (0, 151)]];
        let admitted =
            hits.map(|hit| hit.map(|(cookie, time_ns)| handover.admits(cookie, 7, time_ns)));
        assert_eq!(admitted, [[false, true], [false, true], [true, false]]);
    }
}
