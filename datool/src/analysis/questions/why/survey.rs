//! Where the threads have been seen, with no regard to probes: the samples and the long waits, by stack.

use std::collections::BTreeMap;

use super::calls::{Part, Tally};
use crate::{
    analysis::{Sampling, Wait},
    event::ObjectKind,
};

const MAX_PLACES: usize = 20_000;
/// With fewer sightings, the named processes do no work of their own.
const LEAST_SIGHTINGS: u64 = 8;

/// A set of threads, each as one of 64 bits. Beyond that many, some threads look like one.
pub(super) type Threads = u64;

#[derive(Debug)]
pub(super) struct Place {
    pub(super) stack: u32,
    pub(super) wait: Option<Wait>,
    pub(super) object: Option<ObjectKind>,
    pub(super) tally: Tally,
    pub(super) threads: Threads,
}

/// Those of the named processes, and those of the others.
#[derive(Debug, Default)]
pub(super) struct Survey([BTreeMap<(u32, Option<Wait>), Place>; 2]);

impl Survey {
    pub(super) fn add(&mut self, part: &Part, thread: usize, is_named: bool, sampling: &Sampling) {
        let (places, stack, wait) =
            (&mut self.0[usize::from(!is_named)], part.stack.stack, part.wait);
        let is_full = places.len() >= MAX_PLACES && !places.contains_key(&(stack, wait));
        if is_full || matches!(wait, Some(Wait::Runqueue | Wait::Unknown)) {
            return;
        }
        let object = sampling.object(part.object).map(|object| object.kind);
        let new = || Place { stack, wait, object, tally: Tally::default(), threads: 0 };
        let place = places.entry((stack, wait)).or_insert_with(new);
        place.tally.add(Tally { count: part.count, ns: part.ns });
        place.threads |= 1 << (thread % 64);
    }

    pub(super) fn size(&self) -> usize {
        self.0.iter().map(BTreeMap::len).sum()
    }

    /// Those of the named processes, unless these only watch over others that do far more.
    pub(super) fn places(&self) -> impl Iterator<Item = &Place> {
        let [named, others] = self.0.each_ref().map(|places| {
            let counts = |is_sample: bool| {
                let alike = places.values().filter(|place| place.wait.is_none() == is_sample);
                alike.map(|place| place.tally.count).sum::<u64>()
            };
            // One sample stands for about as much work as a few waits do.
            counts(true) + counts(false) / 4
        });
        let is_master = named < LEAST_SIGHTINGS.max(others / 100) && others >= 4 * named.max(2);
        self.0[usize::from(is_master)].values()
    }
}
