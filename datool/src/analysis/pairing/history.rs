//! Remembers what a thread has done lately, to say what it was doing while another waited for it.
//!
//! The answer is whichever took the larger part of that wait: the thread's own long waits at one stack,
//! or its time on the CPU, which its samples stand for. Samples rarely agree down to the leaf, so their
//! answer is the deepest call path that has two thirds of them.
//!
//! The history has a fixed size, and grows coarser with age. If nothing took a quarter of the wait,
//! there is no answer.

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    analysis::{Doing, Sampling, Waker, add_saturating, runtimes, totals::wait_sums::WaitPlace},
    event::{NO_OBJECT, Sample},
};

/// The size of a history. When it is full, pairs of older entries are joined.
const MAX_ENTRIES: usize = 256;
/// The least share of a wait that is worth reporting. An activity that took less says little about it.
const NOTABLE_PERCENT: u64 = 25;
/// The most threads in a chain of wakers, in which each waited for the next.
const MAX_HOPS: usize = 4;

#[derive(Clone)]
enum Activity {
    /// The thread was on the CPU, where a sample found it at this stack.
    Running(Sample),
    /// The thread was in a long wait, which this waker ended.
    Waiting(WaitPlace, Option<Arc<Waker>>),
}

/// A stretch of a thread's time, and what it was spent on.
struct Entry {
    start_ns: u64,
    end_ns: u64,
    /// How much of the stretch went to the activity. Joined entries can have holes.
    duration_ns: u64,
    activity: Activity,
}

impl Entry {
    /// The part of the duration that falls between two times, if it is spread evenly over the entry.
    fn ns_within(&self, [from_ns, to_ns]: [u64; 2]) -> u64 {
        let overlap_ns = self.end_ns.min(to_ns).saturating_sub(self.start_ns.max(from_ns));
        let whole_ns = (self.end_ns - self.start_ns).max(1);
        (u128::from(self.duration_ns) * u128::from(overlap_ns) / u128::from(whole_ns)) as u64
    }
}

/// A thread's long waits at one stack, within the time that another thread waited for it.
struct WaitsAtStack<'a> {
    total_ns: u64,
    /// The place of the wait that stands for them all.
    place: &'a WaitPlace,
    /// The thread that ended that same wait.
    waker: Option<&'a Arc<Waker>>,
}

/// One thread's recent samples and long waits.
#[derive(Default)]
pub(super) struct History {
    /// The entries, oldest first.
    entries: VecDeque<Entry>,
}

impl History {
    /// Adds a sample, which stands for the period before it.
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
        if self.entries.len() == MAX_ENTRIES {
            self.thin_out();
        }
        self.entries.push_back(Entry {
            start_ns,
            end_ns,
            duration_ns: end_ns - start_ns,
            activity,
        });
    }

    /// Makes room by joining neighbours in the older half, the shortest pairs first. The longer of the
    /// two stands for both, so the history still covers all of a long wait, though more coarsely.
    fn thin_out(&mut self) {
        for _ in 0..MAX_ENTRIES / 8 {
            let pair_length_ns = |&index: &usize| {
                self.entries[index + 1].end_ns.saturating_sub(self.entries[index].start_ns)
            };
            let Some(index) = (0..MAX_ENTRIES / 2).min_by_key(pair_length_ns) else { return };
            let Some(second) = self.entries.remove(index + 1) else { return };
            let first = &mut self.entries[index];
            if second.duration_ns > first.duration_ns {
                first.activity = second.activity;
            }
            first.end_ns = first.end_ns.max(second.end_ns);
            first.duration_ns = first.duration_ns.saturating_add(second.duration_ns);
        }
    }

    /// What this thread mostly did during a wait of the thread `waiter_tid`. Only the stacks that
    /// `is_own` accepts count.
    pub(super) fn doing(
        &self,
        wait_ns: [u64; 2],
        waiter_tid: u32,
        is_own: impl Fn(Sample) -> bool,
        sampling: &Sampling,
    ) -> Option<Doing> {
        let [from_ns, to_ns] = wait_ns;
        let percent = |ns: u64| (ns.saturating_mul(100) / (to_ns - from_ns).max(1)).min(100) as u8;
        let (longest_waits, samples) = self.activities_during(wait_ns, is_own);
        let waiting = longest_waits.map(|waits| Doing {
            stack: waits.place.stack,
            skipped_frames: 0,
            state: Some(waits.place.state),
            object: waits.place.object,
            share_percent: percent(waits.total_ns),
            waited_for: waits.waker.and_then(|waker| {
                // A long queue for one lock would leave no room in the chain for its holder.
                let WaitPlace { stack, object, .. } = *waits.place;
                cut_chain(
                    runtimes::first_holder(waker, stack, object, sampling),
                    waiter_tid,
                    MAX_HOPS - 1,
                )
            }),
        });
        let running = main_path(&samples, sampling).map(|path| Doing {
            stack: path.sample,
            skipped_frames: path.skipped_frames,
            state: None,
            object: NO_OBJECT,
            share_percent: percent(path.total_ns),
            waited_for: None,
        });
        // Waiting wins a tie, since it comes last.
        let larger = running.into_iter().chain(waiting).max_by_key(|doing| doing.share_percent)?;
        (u64::from(larger.share_percent) >= NOTABLE_PERCENT).then_some(larger)
    }

    /// Returns the stack at which the thread waited longest during this time, and the thread's samples,
    /// each with the time that it stands for.
    fn activities_during(
        &self,
        times_ns: [u64; 2],
        is_own: impl Fn(Sample) -> bool,
    ) -> (Option<WaitsAtStack<'_>>, Vec<(Sample, u64)>) {
        let mut waits_by_stack: FxHashMap<Sample, WaitsAtStack<'_>> = FxHashMap::default();
        let mut samples = Vec::new();
        for entry in self.entries.iter().rev().take_while(|entry| entry.end_ns > times_ns[0]) {
            let overlap_ns = entry.ns_within(times_ns);
            if overlap_ns == 0 {
                continue;
            }
            match &entry.activity {
                Activity::Running(sample) if is_own(*sample) => samples.push((*sample, overlap_ns)),
                Activity::Waiting(place, waker) if is_own(place.stack) => {
                    let waker = waker.as_ref();
                    let first = WaitsAtStack { total_ns: 0, place, waker };
                    let waits = waits_by_stack.entry(place.stack).or_insert(first);
                    // A wait that outweighs all later ones at its stack stands for them.
                    if overlap_ns > waits.total_ns {
                        waits.place = place;
                        waits.waker = waker;
                    }
                    add_saturating(&mut waits.total_ns, overlap_ns);
                }
                Activity::Running(_) | Activity::Waiting(..) => {}
            }
        }
        let longest_waits =
            waits_by_stack.into_values().max_by_key(|waits| (waits.total_ns, waits.place.stack));
        (longest_waits, samples)
    }
}

/// Copies a chain of wakers, and cuts it after `max_hops` or where it comes back to the waiter.
fn cut_chain(waker: &Waker, waiter_tid: u32, max_hops: usize) -> Option<Arc<Waker>> {
    if max_hops == 0 || waker.tid == waiter_tid {
        return None;
    }
    let mut waker = waker.clone();
    if let Some(doing) = &mut waker.doing
        && let Some(next) = doing.waited_for.take()
    {
        doing.waited_for = cut_chain(&next, waiter_tid, max_hops - 1);
    }
    Some(Arc::new(waker))
}

/// A sample with the names of its frames. Sorting brings those with the same callers together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SampledPath<'a> {
    /// The function names, outermost first.
    names: Vec<&'a str>,
    sample: Sample,
    duration_ns: u64,
}

/// The call path on which a thread spent most of its time on the CPU.
struct MainPath {
    /// The heaviest sample on the path.
    sample: Sample,
    /// How many of that sample's innermost frames lie beyond the path.
    skipped_frames: usize,
    /// The time of all samples on the path.
    total_ns: u64,
}

fn total_ns(paths: &[SampledPath<'_>]) -> u64 {
    paths.iter().map(|path| path.duration_ns).fold(0, u64::saturating_add)
}

/// Finds the deepest call path that has two thirds of the samples' time. The heaviest outermost
/// function is taken even with less, so samples that have nothing in common still give an answer.
fn main_path(samples: &[(Sample, u64)], sampling: &Sampling) -> Option<MainPath> {
    let with_names = |&(sample, duration_ns): &(Sample, u64)| {
        let mut names: Vec<&str> = sampling.stack(sample).map(|symbol| &*symbol.name).collect();
        names.reverse();
        SampledPath { names, sample, duration_ns }
    };
    let mut paths: Vec<_> = samples.iter().map(with_names).collect();
    paths.sort();
    let two_thirds_ns = total_ns(&paths) / 3 * 2;

    // The samples in `on_path` agree in their outermost `depth` frames.
    let mut on_path = &paths[..];
    let mut depth = 0;
    while let Some(branch) = heaviest_branch(on_path, depth)
        && (depth == 0 || total_ns(branch) >= two_thirds_ns)
    {
        on_path = branch;
        depth += 1;
    }
    let heaviest = on_path.iter().max_by_key(|path| path.duration_ns)?;
    Some(MainPath {
        sample: heaviest.sample,
        skipped_frames: heaviest.names.len().saturating_sub(depth),
        total_ns: total_ns(on_path),
    })
}

/// Groups sorted paths by their function at this depth, and returns the group with the most time.
fn heaviest_branch<'a, 'b>(
    paths: &'a [SampledPath<'b>],
    depth: usize,
) -> Option<&'a [SampledPath<'b>]> {
    let branches = paths.chunk_by(|left, right| left.names.get(depth) == right.names.get(depth));
    branches.filter(|branch| branch[0].names.len() > depth).max_by_key(|branch| total_ns(branch))
}
