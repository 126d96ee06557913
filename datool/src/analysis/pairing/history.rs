//! What a thread has done lately, so that a wait which it ends can say what it was doing meanwhile.
//!
//! That is whichever took the larger part of the wait: its long waits at one stack, or its time on the
//! CPU, which its samples stand for. Samples rarely agree down to the leaf, so their answer is the
//! deepest path that has two thirds of them.

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Doing, Sampling, Waker, add_saturating, totals::wait_sums::WaitPlace},
    event::{NO_OBJECT, Sample},
};

/// When there are more, pairs of older entries become one.
const MAX_ENTRIES: usize = 256;
/// What took less of a wait says little about it.
const NOTABLE_PERCENT: u64 = 25;
const MAX_HOPS: usize = 4;

#[derive(Clone)]
enum Activity {
    Running(Sample),
    Waiting(WaitPlace, Option<Arc<Waker>>),
}

/// `duration_ns` of the time from `start_ns` to `end_ns` went to the activity.
struct Entry {
    start_ns: u64,
    end_ns: u64,
    duration_ns: u64,
    activity: Activity,
}

impl Entry {
    fn ns_within(&self, [from_ns, to_ns]: [u64; 2]) -> u64 {
        let overlap_ns = self.end_ns.min(to_ns).saturating_sub(self.start_ns.max(from_ns));
        let whole_ns = (self.end_ns - self.start_ns).max(1);
        (u128::from(self.duration_ns) * u128::from(overlap_ns) / u128::from(whole_ns)) as u64
    }
}

/// Oldest first.
#[derive(Default)]
pub(super) struct History(VecDeque<Entry>);

impl History {
    pub(super) fn add_sample(&mut self, time_ns: u64, period_ns: u64, sample: Sample) {
        self.push([time_ns.saturating_sub(period_ns), time_ns], Activity::Running(sample));
    }

    pub(super) fn add_wait(
        &mut self,
        times_ns: [u64; 2],
        place: WaitPlace,
        waker: Option<Arc<Waker>>,
    ) {
        self.push(times_ns, Activity::Waiting(place, waker));
    }

    fn push(&mut self, [start_ns, end_ns]: [u64; 2], activity: Activity) {
        if self.0.len() == MAX_ENTRIES {
            self.thin_out();
        }
        self.0.push_back(Entry { start_ns, end_ns, duration_ns: end_ns - start_ns, activity });
    }

    /// Joins neighbours in the older half, the shortest pairs first. The longer of two stands for both,
    /// so a long wait is seen whole, though more coarsely.
    fn thin_out(&mut self) {
        for _ in 0..MAX_ENTRIES / 8 {
            let length_ns = |at: &usize| self.0[at + 1].end_ns.saturating_sub(self.0[*at].start_ns);
            let Some(at) = (0..MAX_ENTRIES / 2).min_by_key(length_ns) else { return };
            let Some(second) = self.0.remove(at + 1) else { return };
            let first = &mut self.0[at];
            if second.duration_ns > first.duration_ns {
                first.activity = second.activity;
            }
            first.end_ns = first.end_ns.max(second.end_ns);
            first.duration_ns = first.duration_ns.saturating_add(second.duration_ns);
        }
    }

    /// During a wait of the thread `waiter`.
    pub(super) fn doing(
        &self,
        wait_ns: [u64; 2],
        waiter: u32,
        is_own: impl Fn(Sample) -> bool,
        sampling: &Sampling,
    ) -> Option<Doing> {
        let mut waits: FxHashMap<Sample, (u64, &WaitPlace, &Option<Arc<Waker>>)> =
            FxHashMap::default();
        let mut samples = Vec::new();
        for entry in self.0.iter().rev().take_while(|entry| entry.end_ns > wait_ns[0]) {
            match (&entry.activity, entry.ns_within(wait_ns)) {
                (_, 0) => {}
                (Activity::Running(stack) | Activity::Waiting(WaitPlace { stack, .. }, _), _)
                    if !is_own(*stack) => {}
                (Activity::Running(sample), ns) => samples.push((*sample, ns)),
                (Activity::Waiting(place, waker), ns) => {
                    let sum = waits.entry(place.stack).or_insert((0, place, waker));
                    if ns > sum.0 {
                        (sum.1, sum.2) = (place, waker);
                    }
                    add_saturating(&mut sum.0, ns);
                }
            }
        }
        let percent =
            |ns: u64| (ns.saturating_mul(100) / (wait_ns[1] - wait_ns[0]).max(1)).min(100);
        let waiting = waits.into_values().max_by_key(|(ns, place, _)| (*ns, place.stack));
        let waiting = waiting.map(|(ns, place, waker)| Doing {
            stack: place.stack,
            skipped_frames: 0,
            state: Some(place.state),
            object: place.object,
            share_percent: percent(ns) as u8,
            waited_for: waker.as_ref().and_then(|waker| shortened(waker, waiter, MAX_HOPS - 1)),
        });
        let running = main_path(&samples, sampling).map(|(stack, skipped_frames, ns)| Doing {
            stack,
            skipped_frames,
            state: None,
            object: NO_OBJECT,
            share_percent: percent(ns) as u8,
            waited_for: None,
        });
        let most = running.into_iter().chain(waiting).max_by_key(|doing| doing.share_percent);
        most.filter(|doing| u64::from(doing.share_percent) >= NOTABLE_PERCENT)
    }
}

/// The chain up to this many hops, and up to where it comes back to the waiter.
fn shortened(waker: &Waker, waiter: u32, hops: usize) -> Option<Arc<Waker>> {
    let hops = hops.checked_sub(1).filter(|_| waker.tid != waiter)?;
    let mut waker = waker.clone();
    if let Some(doing) = &mut waker.doing {
        doing.waited_for = doing.waited_for.take().and_then(|next| shortened(&next, waiter, hops));
    }
    Some(Arc::new(waker))
}

/// A sample on the deepest path that has two thirds of the time, how many of its frames lie beyond
/// that path, and the path's time. If the samples have nothing in common, it is the heaviest of them.
fn main_path(samples: &[(Sample, u64)], sampling: &Sampling) -> Option<(Sample, usize, u64)> {
    let path = |(sample, ns): &(Sample, u64)| {
        let mut names: Vec<&str> = sampling.stack(*sample).map(|symbol| &*symbol.name).collect();
        names.reverse();
        (names, *sample, *ns)
    };
    let mut paths: Vec<_> = samples.iter().map(path).collect();
    paths.sort();
    let time_ns =
        |paths: &[(_, Sample, u64)]| paths.iter().fold(0_u64, |sum, it| sum.saturating_add(it.2));
    let (all_ns, mut rest, mut depth) = (time_ns(&paths), &paths[..], 0);
    while let Some(branch) = rest
        .chunk_by(|a, b| a.0.get(depth) == b.0.get(depth))
        .filter(|branch| branch[0].0.len() > depth)
        .max_by_key(|branch| time_ns(branch))
        .filter(|branch| depth == 0 || time_ns(branch) >= all_ns / 3 * 2)
    {
        (rest, depth) = (branch, depth + 1);
    }
    let (names, sample, _) = rest.iter().max_by_key(|(_, _, ns)| ns)?;
    Some((*sample, names.len().saturating_sub(depth), time_ns(rest)))
}
