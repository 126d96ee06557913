//! Analyses a stream on all cores.
//!
//! Threads mostly have nothing to do with each other. So they are dealt out to shards, each shard makes a
//! pass over its own threads' events, and their sums are merged. The profile must be the same as the one
//! that a single pass makes.
//!
//! - The `deal` says which thread goes to which shard.
//! - The `cutter` cuts the stream into batches, whose forms are in `batch`.
//! - A `sorter` unpacks a batch and splits it into a part for each shard. That is much of the work, and
//!   any core can do it for any batch.
//! - The `router` then sees the batches in their order, and decides the little that depends on earlier
//!   ones.
//! - The `backlog` spreads the sorting and the shards over the cores.
//!
//! Some streams tie their threads together, which shows only on the way. The analysis then starts
//! again with one shard, so that only the unpacking is shared.

mod backlog;
mod batch;
mod cutter;
mod deal;
mod router;
mod sorter;

use std::panic::resume_unwind;

pub(super) use self::deal::Deal;
use self::{
    backlog::{Backlog, Closer, READER},
    batch::Worker,
    cutter::Cutter,
    deal::Survey,
};
use super::{
    Options, Profile,
    totals::{
        overview::Overview,
        summary,
        sums::{Sums, TraceFacts},
    },
};
use crate::{event::Sink, parallel::cores, session::CutCalls};

/// The most shards, and the most cores that are used. Each shard has its own copy of the sites and the
/// stacks.
const MAX_SHARDS: usize = 4;

/// What one shard has made of its threads.
struct ShardResult {
    shard: usize,
    facts: TraceFacts,
    sums: Sums,
}

/// Analyses the stream on several cores. `None` means that the caller is to make a single pass instead:
/// the options need one, there is nothing to gain, or a chunk cannot be unpacked. A single pass can say
/// where in the file that chunk is.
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
    let is_short_stream = survey.wants_more();
    if is_short_stream {
        return Ok(None);
    }
    let deal = Deal::new(cores.min(MAX_SHARDS), &survey.events_by_tid);
    if let Some(profile) = analyse_as(&deal, options, replay)? {
        return Ok(Some(profile));
    }
    analyse_as(&Deal::new(1, &survey.events_by_tid), options, replay)
}

/// Analyses the stream with the shards of this deal. `None` if the stream's threads cannot be kept
/// apart, or if a sorter has found it damaged.
pub(super) fn analyse_as<E>(
    deal: &Deal,
    options: &Options,
    replay: &mut impl FnMut(&mut dyn Sink) -> Result<(), E>,
) -> Result<Option<Profile>, E> {
    let backlog = &Backlog::new(deal, options);
    let (replayed, overview, results) = std::thread::scope(|scope| {
        let closer = Closer(backlog);
        let mut handles = Vec::new();
        for worker in 1..cores().min(MAX_SHARDS) {
            let work = move || {
                backlog.work_until_closed(worker);
                finish_shards(backlog, worker)
            };
            // If the system has no thread to give, the others do that work too.
            if let Ok(handle) = std::thread::Builder::new().spawn_scoped(scope, work) {
                handles.push(handle);
            }
        }

        let mut cutter = Cutter::new(backlog);
        let replayed = replay(&mut cutter);
        let overview = cutter.finish();
        drop(closer);

        let mut results = finish_shards(backlog, READER);
        for handle in handles {
            results.extend(handle.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        (replayed, overview, results)
    });
    // Damage that a sorter has found comes earlier in the file than any that ended the replay.
    let Some(overview) = overview else { return Ok(None) };
    replayed?;
    assert_eq!(results.len(), deal.shards, "each shard is finished by some thread");
    Ok(merge(results, overview))
}

/// Makes the sums of the shards that this worker has run most.
fn finish_shards(backlog: &Backlog<'_>, worker: Worker) -> Vec<ShardResult> {
    let mut results = Vec::new();
    for (shard, pass) in backlog.take_passes(worker) {
        let (facts, sums) = pass.finish();
        results.push(ShardResult { shard, facts, sums });
    }
    results
}

/// Merges the sums in the order of the shards, and makes the profile. The facts are the first shard's,
/// but for the overview: only the router has seen the whole stream.
fn merge(mut results: Vec<ShardResult>, overview: Overview) -> Option<Profile> {
    results.sort_unstable_by_key(|result| result.shard);
    let mut results = results.into_iter();
    let ShardResult { facts, mut sums, .. } = results.next()?;
    for other in results {
        sums.merge(other.sums);
    }
    Some(summary::profile(TraceFacts { overview, ..facts }, sums))
}
