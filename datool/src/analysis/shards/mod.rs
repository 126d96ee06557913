//! Analyses a stream on all cores.
//!
//! Threads mostly have nothing to do with each other. So they are dealt out to shards, each shard makes a
//! pass over its own threads' events, and their sums are merged. The profile is the one that a single pass
//! makes.
//!
//! The `cutter` makes parcels of the stream. A `sorter` unpacks each and splits it into a batch for each
//! shard; that is much of the work, and any core can do it for any parcel. The `router` then sees the
//! parcels in their order, and decides the little that depends on earlier ones. The `backlog` spreads the
//! sorting and the shards over the cores.
//!
//! Some streams tie their threads together, which shows only on the way. The analysis then starts
//! again with one shard, so that only the unpacking is shared.

mod backlog;
mod cutter;
mod parcel;
mod router;
mod sorter;

use std::{cmp::Reverse, panic::resume_unwind};

use rustc_hash::FxHashMap;

use self::{
    backlog::{Backlog, Closer, READER},
    cutter::Cutter,
};
use super::{
    Options, Profile,
    totals::{summary, sums::TraceFacts},
};
use crate::{
    event::{Event, Note, Sink},
    parallel::cores,
    session::CutCalls,
};

/// Each has its own copy of the sites and the stacks. No more cores are used than this.
const MAX_SHARDS: usize = 4;

/// Enough to tell the busy threads. A shorter stream is not worth a second core.
const SURVEYED_EVENTS: usize = 100_000;

/// Which thread goes to which shard.
pub(super) struct Deal {
    shards: usize,
    by_tid: FxHashMap<u32, usize>,
}

impl Deal {
    /// Gives each thread, the busiest first, to the shard that has the fewest events so far.
    pub(super) fn new(shards: usize, events_by_tid: &FxHashMap<u32, usize>) -> Self {
        let (mut threads, mut loads) = (Vec::from_iter(events_by_tid), vec![0; shards]);
        threads.sort_by_key(|(tid, events)| (Reverse(**events), **tid));
        let place = |(tid, events): (&u32, &usize)| {
            let shard = (0..shards).min_by_key(|shard| loads[*shard]).unwrap_or(0);
            loads[shard] += events;
            (*tid, shard)
        };
        Self { shards, by_tid: threads.into_iter().map(place).collect() }
    }

    fn shard_of(&self, tid: u32) -> usize {
        self.by_tid.get(&tid).copied().unwrap_or(tid as usize % self.shards)
    }
}

/// Counts each thread's events at the start of a stream.
#[derive(Default)]
struct Survey {
    events: usize,
    events_by_tid: FxHashMap<u32, usize>,
}

impl Sink for Survey {
    fn note(&mut self, _: &Note) {}

    fn events(&mut self, events: &[Event]) {
        self.events += events.len();
        events.iter().for_each(|event| *self.events_by_tid.entry(event.tid).or_default() += 1);
    }

    fn wants_more(&self) -> bool {
        self.events < SURVEYED_EVENTS
    }
}

/// `None` if this analysis is one for a single pass. So is that of a chunk that cannot be unpacked, since
/// a single pass can say where in the file it is.
pub(super) fn analyse<E>(
    options: &Options,
    replay: &mut impl FnMut(&mut dyn Sink) -> Result<(), E>,
) -> Result<Option<Profile>, E> {
    let cores = cores();
    // A second pass, and da-tool's figures, go by the order in which all threads began.
    let needs_order =
        options.cut_calls == CutCalls::Drop || options.under.is_some() || options.is_for_da_tool;
    if cores == 1 || needs_order || !options.uses_all_cores {
        return Ok(None);
    }
    let mut survey = Survey::default();
    replay(&mut survey)?;
    if survey.wants_more() {
        return Ok(None);
    }
    match analyse_as(&Deal::new(cores.min(MAX_SHARDS), &survey.events_by_tid), options, replay)? {
        None => analyse_as(&Deal::new(1, &survey.events_by_tid), options, replay),
        profile => Ok(profile),
    }
}

/// `None` if the stream's threads cannot be kept apart, or if a sorter has found it damaged.
pub(super) fn analyse_as<E>(
    deal: &Deal,
    options: &Options,
    replay: &mut impl FnMut(&mut dyn Sink) -> Result<(), E>,
) -> Result<Option<Profile>, E> {
    let backlog = Backlog::new(deal, options);
    let finish = |worker| {
        let passes = backlog.take_passes(worker).into_iter();
        Vec::from_iter(passes.map(|(shard, pass)| (shard, pass.finish())))
    };
    let work = |worker| {
        backlog.work_until_closed(worker);
        finish(worker)
    };
    let (replayed, overview, mut results) = std::thread::scope(|scope| {
        let closer = Closer(&backlog);
        // If the system has no thread to give, this one does that work too.
        let spawn = |it| std::thread::Builder::new().spawn_scoped(scope, move || work(it)).ok();
        let workers = Vec::from_iter((1..cores().min(MAX_SHARDS)).filter_map(spawn));
        let mut cutter = Cutter::new(&backlog);
        let (replayed, overview) = (replay(&mut cutter), cutter.finish());
        drop(closer);
        let mut results = finish(READER);
        for worker in workers {
            results.extend(worker.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        (replayed, overview, results)
    });
    // Damage that a sorter has found comes earlier in the file than any that ended the replay.
    let Some(overview) = overview else { return Ok(None) };
    replayed?;
    assert_eq!(results.len(), deal.shards, "each shard is finished by some thread");
    results.sort_unstable_by_key(|(shard, _)| *shard);
    let merged = results.into_iter().map(|(_, it)| it).reduce(|(facts, mut sums), (_, more)| {
        sums.merge(more);
        (facts, sums)
    });
    Ok(merged.map(|(facts, sums)| summary::profile(TraceFacts { overview, ..facts }, sums)))
}
