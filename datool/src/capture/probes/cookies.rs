//! Gives each probe a cookie, and says what a record with that cookie means.
//!
//! A cookie is a slot and a generation. The slot is a row of the kernel's table of probes, and has the
//! meaning here. The generation changes whenever the slot gets a new link or a new owner, so the late
//! records of a link that is on its way out can always be told from those of its successor.

use std::ops::Range;

use anyhow::{Result, ensure};
use datool_common::MAX_PROBES;
use rustc_hash::FxHashSet;

use super::handover::Handover;
use crate::{event::SiteId, symbols::Meaning};

const SLOT_BITS: u32 = MAX_PROBES.ilog2();

/// A cookie must fit a signed constant of an eBPF instruction.
const GENERATIONS: u32 = 1 << (31 - SLOT_BITS);

/// How far the stream must be past a moment before no record from before it is expected.
const LATE_RECORDS_NS: u64 = 1_000_000_000;

#[derive(Default)]
struct Slot {
    meaning: Meaning,
    generation: u32,
    /// Shared by the slots of a block.
    first: u32,
}

/// Slots in a row, which share their links and so their generation.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::capture) struct Block {
    pub(super) slots: Range<u32>,
    generation: u32,
}

impl Block {
    /// That of the block's probe with this index.
    pub(in crate::capture) fn cookie(&self, index: usize) -> u32 {
        (self.generation << SLOT_BITS) + self.slots.start + index as u32
    }
}

#[derive(Default)]
pub(in crate::capture) struct Cookies {
    slots: Vec<Slot>,
    /// Each with the first slot of its block.
    handovers: Vec<(u32, Handover)>,
    /// Blocks whose links are gone, and since when. Their last records may still be in the rings.
    retired: Vec<(Range<u32>, u64)>,
    free: Vec<Range<u32>>,
    has_go: bool,
}

impl Cookies {
    pub(super) fn allocate(&mut self, meanings: Vec<Meaning>) -> Result<Block> {
        let count = meanings.len() as u32;
        let start = match self.free.iter_mut().find(|free| free.len() >= meanings.len()) {
            Some(free) => {
                free.start += count;
                free.start - count
            }
            None => {
                let start = self.slots.len();
                ensure!(
                    start + meanings.len() <= MAX_PROBES as usize,
                    "the functions need more than {MAX_PROBES} probes\nhelp: narrow the patterns"
                );
                self.slots.resize_with(start + meanings.len(), Slot::default);
                start as u32
            }
        };
        self.free.retain(|free| !free.is_empty());
        let slots = &mut self.slots[start as usize..][..meanings.len()];
        let generation =
            (slots.iter().map(|slot| slot.generation).max().unwrap_or(0) + 1) % GENERATIONS;
        for (slot, meaning) in slots.iter_mut().zip(meanings) {
            *slot = Slot { meaning, generation, first: start };
        }
        Ok(Block { slots: start..start + count, generation })
    }

    /// The same slots, with cookies for links that are to replace the block's.
    pub(super) fn successor(block: &Block) -> Block {
        Block { slots: block.slots.clone(), generation: (block.generation + 1) % GENERATIONS }
    }

    /// Call it when the successor's links are complete.
    pub(super) fn hand_over(&mut self, old: &Block, new: &Block, now_ns: u64) {
        self.of_block(new).for_each(|slot| slot.generation = new.generation);
        self.handovers
            .push((new.slots.start, Handover::new(old.generation, new.generation, now_ns)));
    }

    /// For a block whose probes fire no more. What they have sent still counts.
    pub(super) fn retire(&mut self, block: &Block, now_ns: u64) {
        self.retired.push((block.slots.clone(), now_ns));
    }

    /// Says that the rings have been read up to this moment.
    pub(in crate::capture) fn note_progress(&mut self, time_ns: u64) {
        let is_past = |then_ns: u64| then_ns.saturating_add(LATE_RECORDS_NS) <= time_ns;
        self.handovers.retain(|(_, handover)| !is_past(handover.complete_ns));
        for (slots, _) in self.retired.extract_if(.., |(_, since_ns)| is_past(*since_ns)) {
            for slot in &mut self.slots[slots.start as usize..slots.end as usize] {
                slot.meaning = Meaning::default();
            }
            self.free.push(slots);
        }
    }

    pub(super) fn note_go(&mut self, is_go: bool) {
        self.has_go |= is_go;
    }

    /// Whether Go code has probes, so that system calls should name their goroutine.
    pub(in crate::capture) fn has_go(&self) -> bool {
        self.has_go
    }

    fn of_block(&mut self, block: &Block) -> impl Iterator<Item = &mut Slot> {
        self.slots[block.slots.start as usize..block.slots.end as usize].iter_mut()
    }

    /// From now on no record counts for these sites.
    pub(in crate::capture) fn forget(&mut self, sites: &FxHashSet<SiteId>) {
        self.slots.iter_mut().for_each(|slot| slot.meaning.forget(sites));
    }

    /// Gives a block's slots these meanings again, after some of them were forgotten.
    pub(super) fn restore(&mut self, block: &Block, meanings: impl Iterator<Item = Meaning>) {
        self.of_block(block).zip(meanings).for_each(|(slot, meaning)| slot.meaning = meaning);
    }

    /// Whatever its generation.
    pub(super) fn meaning(&self, cookie: u32) -> &Meaning {
        &self.slots[(cookie % MAX_PROBES) as usize].meaning
    }

    /// `None` for a record that does not count: another link has sent, or will send, the same hit.
    #[inline]
    pub(in crate::capture) fn read(
        &mut self,
        cookie: u32,
        tid: u32,
        time_ns: u64,
    ) -> Option<&Meaning> {
        let (slot, generation) =
            (self.slots.get((cookie % MAX_PROBES) as usize)?, cookie >> SLOT_BITS);
        let (mut is_known, mut is_admitted) = (generation == slot.generation, true);
        for (_, handover) in self.handovers.iter_mut().filter(|(first, _)| *first == slot.first) {
            is_known |= generation == handover.old;
            is_admitted &= handover.admits(generation, tid, time_ns);
        }
        (is_known && is_admitted).then_some(&slot.meaning)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site_of(cookies: &mut Cookies, cookie: u32, time_ns: u64) -> Option<u32> {
        cookies.read(cookie, 7, time_ns)?.sites().next()
    }

    #[test]
    fn each_hit_counts_once_even_if_the_link_completes_between_its_two_records() {
        let mut cookies = Cookies::default();
        let old = cookies.allocate(vec![Meaning::entry(5)]).unwrap();
        let new = Cookies::successor(&old);
        cookies.hand_over(&old, &new, 100);
        let mut counts = |[new_ns, old_ns]: [u64; 2]| {
            [(&new, new_ns), (&old, old_ns)]
                .map(|(block, time_ns)| site_of(&mut cookies, block.cookie(0), time_ns).is_some())
        };
        let hits = [[50, 51], [99, 101], [150, 151]].map(&mut counts);
        assert_eq!(hits, [[false, true], [false, true], [true, false]]);
        cookies.note_progress(100 + LATE_RECORDS_NS);
        assert_eq!([&new, &old].map(|it| site_of(&mut cookies, it.cookie(0), 0)), [Some(5), None]);
    }

    #[test]
    fn slots_are_reused_once_their_last_records_are_read() {
        let mut cookies = Cookies::default();
        let half = |site| vec![Meaning::entry(site); MAX_PROBES as usize / 2 + 1];
        let first = cookies.allocate(half(1)).unwrap();
        cookies.retire(&first, 0);
        assert!(cookies.allocate(half(2)).is_err());
        assert_eq!(site_of(&mut cookies, first.cookie(9), 0), Some(1));
        cookies.note_progress(LATE_RECORDS_NS);
        let second = cookies.allocate(half(2)).unwrap();
        assert_eq!(
            [&first, &second].map(|it| site_of(&mut cookies, it.cookie(9), 0)),
            [None, Some(2)]
        );
    }
}
