//! Breaks the extra time of a function's slow calls down by the traced functions inside them.
//!
//! Each call's time has been split, exactly, into activities (see `splits`). This module sets the
//! mean of each activity in the slow calls against its mean in the typical ones. The differences
//! add up to the difference of the mean durations.
//!
//! This needs no stacks, and so cannot look inside a function whose callees are not traced. Which
//! calls are slow is decided by the rules of `why`, as everywhere.

use std::{cmp::Reverse, io};

use rustc_hash::FxHashMap;

use super::{
    shared_values::{self, ClassSize, SharedValue},
    single_calls::SingleCalls,
    splits::{Activity, Part, read_splits, spool_split},
};
use crate::{
    analysis::{
        Function, Profile, Wait, add_saturating,
        questions::why::{Answer, Bounds, TUNING},
    },
    parallel::on_cores,
    recording::Spool,
};

/// An activity is notable in a slow call if it accounts for more than one part in this many of the
/// call's extra time.
const NOTABLE_PART: u64 = 10;

/// One function's part of the slow calls' extra time, in one state of the thread.
#[derive(Debug)]
pub(crate) struct ExtraTime {
    /// An index into the profile's functions.
    pub(crate) function: usize,
    /// What the thread did in the function; `None` means that it was on the CPU.
    pub(crate) wait: Option<Wait>,
    /// The mean time that a slow call spent in this way.
    pub(crate) slow_ns: u64,
    /// The mean time that a typical call spent in this way.
    pub(crate) typical_ns: u64,
    /// In how many of the slow calls this is a notable part of the extra time.
    pub(crate) calls: u64,
}

impl ExtraTime {
    pub(crate) fn extra_ns(&self) -> u64 {
        self.slow_ns.saturating_sub(self.typical_ns)
    }
}

/// The slow calls of a function, or its typical ones.
#[derive(Debug, Default)]
pub(crate) struct Class {
    pub(crate) calls: u64,
    /// The least duration of a slow call, or the greatest of a typical one.
    pub(crate) bound_ns: u64,
    sum_ns: u64,
    /// The time of all these calls together, by activity.
    split: FxHashMap<Activity, u64>,
}

impl Class {
    pub(crate) fn mean_ns(&self) -> u64 {
        self.sum_ns / self.calls.max(1)
    }

    #[inline(always)]
    fn add(&mut self, calls: u64, sum_ns: u64, parts: impl IntoIterator<Item = Part>) {
        self.calls += calls;
        add_saturating(&mut self.sum_ns, sum_ns);
        for (activity, ns) in parts {
            add_saturating(self.split.entry(activity).or_default(), ns);
        }
    }

    /// The mean time that one of these calls spent in an activity.
    fn mean_in(&self, activity: &Activity) -> u64 {
        self.split.get(activity).map_or(0, |ns| ns / self.calls.max(1))
    }

    fn size(&self) -> ClassSize {
        ClassSize { bound_ns: self.bound_ns, calls: self.calls }
    }
}

/// Both classes of one function's calls. A call between their bounds is in neither.
struct Classes {
    slow: Class,
    typical: Class,
}

impl Classes {
    fn new(bounds: Bounds) -> Self {
        Self {
            slow: Class { bound_ns: bounds.slow_from_ns(), ..Class::default() },
            typical: Class { bound_ns: bounds.typical_to_ns(), ..Class::default() },
        }
    }

    fn merge(&mut self, Self { slow, typical }: Self) {
        self.slow.add(slow.calls, slow.sum_ns, slow.split);
        self.typical.add(typical.calls, typical.sum_ns, typical.split);
    }
}

/// How a function's slow calls differ from its typical ones.
#[derive(Debug)]
pub(crate) struct Explanation {
    pub(crate) function: usize,
    pub(crate) slow: Class,
    pub(crate) typical: Class,
    /// The activities that take longer in the slow calls, the greatest difference first.
    pub(crate) extra_times: Vec<ExtraTime>,
    pub(crate) shared_values: Vec<SharedValue>,
}

/// Explains each function that the profile was asked about.
pub(crate) fn explain(profile: &Profile, answer: Option<&Answer>) -> io::Result<Vec<Explanation>> {
    let wanted = profile.called_namesakes(profile.options().questions.explain.as_deref());
    explain_each(profile, wanted, answer)
}

/// The bounds of slow and typical calls. They are those of `why`'s answer if that is about this
/// function, and otherwise the lowest that `why` would take.
fn bounds_of(function: &Function, profile: &Profile, answer: Option<&Answer>) -> Bounds {
    let own_answer = answer.filter(|answer| answer.function.as_ref() == Some(&function.name));
    own_answer.and_then(|answer| answer.bounds).unwrap_or_else(|| {
        let median_ns = function.all.map_or(0, |latency| latency.p50_ns);
        Bounds::lowest(median_ns as f64, profile.sampling.has_stacks(), &TUNING)
    })
}

/// Explains each of these functions, whose calls must have been split.
pub(crate) fn explain_each(
    profile: &Profile,
    functions: impl Iterator<Item = usize>,
    answer: Option<&Answer>,
) -> io::Result<Vec<Explanation>> {
    let functions = Vec::from_iter(functions);
    let indexes: FxHashMap<usize, usize> = functions.iter().copied().zip(0..).collect();
    // For each of the pairing's numbers, the index into `functions`.
    let index_of: Vec<Option<usize>> = profile
        .rerun
        .function_indexes
        .iter()
        .map(|function| indexes.get(function).copied())
        .collect();
    let empty_classes = || -> Vec<Classes> {
        let bounds = |function: &usize| bounds_of(&profile.functions[*function], profile, answer);
        functions.iter().map(bounds).map(Classes::new).collect()
    };
    let classify_shard = |shard: &SingleCalls| classify(&shard.splits, &index_of, empty_classes());

    let mut all_classes = empty_classes();
    let mut slow_calls = Vec::new();
    for result in on_cores(profile.single_calls.iter().collect(), classify_shard) {
        let (shard_classes, spool) = result?;
        for (sum, more) in all_classes.iter_mut().zip(shard_classes) {
            sum.merge(more);
        }
        slow_calls.push(spool);
    }

    let all_notable = count_notable(&slow_calls, &all_classes)?;
    let mut explanations = Vec::new();
    for ((function, classes), notable) in functions.into_iter().zip(all_classes).zip(all_notable) {
        let Classes { slow, typical } = classes;
        let extra_times = extra_times(profile, &notable, &slow, &typical);
        let shared_values = shared_values::find(profile, function, slow.size(), typical.size())?;
        explanations.push(Explanation { function, slow, typical, extra_times, shared_values });
    }
    Ok(explanations)
}

/// Adds one shard's calls to the classes of their functions.
///
/// Also returns the slow calls, to be set against the typical mean once that is known. In that spool,
/// a call's function is its index into `classes`.
fn classify(
    splits: &Spool,
    index_of: &[Option<usize>],
    mut classes: Vec<Classes>,
) -> io::Result<(Vec<Classes>, Spool)> {
    let mut slow_calls = Spool::default();
    read_splits(splits, |called, duration_ns, parts| {
        let Some(index) = index_of[called] else { return };
        let Classes { slow, typical } = &mut classes[index];
        if duration_ns <= typical.bound_ns {
            typical.add(1, duration_ns, parts.iter().copied());
        } else if duration_ns >= slow.bound_ns {
            spool_split(&mut slow_calls, index, duration_ns, parts);
            slow.add(1, duration_ns, parts.iter().copied());
        }
    })?;
    Ok((classes, slow_calls))
}

/// For each function, counts the slow calls in which each activity has notable extra time.
fn count_notable(
    slow_calls: &[Spool],
    classes: &[Classes],
) -> io::Result<Vec<FxHashMap<Activity, u64>>> {
    let mut counts = vec![FxHashMap::default(); classes.len()];
    for spool in slow_calls {
        read_splits(spool, |index, duration_ns, parts| {
            let typical = &classes[index].typical;
            let notable_ns = duration_ns.saturating_sub(typical.mean_ns()) / NOTABLE_PART;
            for (activity, ns) in parts {
                let extra_ns = ns.saturating_sub(typical.mean_in(activity));
                *counts[index].entry(*activity).or_default() += u64::from(extra_ns > notable_ns);
            }
        })?;
    }
    Ok(counts)
}

/// The activities that take longer in the slow calls, the greatest difference first.
fn extra_times(
    profile: &Profile,
    notable: &FxHashMap<Activity, u64>,
    slow: &Class,
    typical: &Class,
) -> Vec<ExtraTime> {
    let compare = |activity: &Activity| ExtraTime {
        function: profile.rerun.function_indexes[activity.function()],
        wait: activity.wait(),
        slow_ns: slow.mean_in(activity),
        typical_ns: typical.mean_in(activity),
        calls: notable.get(activity).copied().unwrap_or(0),
    };
    let mut found: Vec<ExtraTime> =
        slow.split.keys().map(compare).filter(|extra| extra.extra_ns() > 0).collect();
    found.sort_by_key(|extra| (Reverse(extra.extra_ns()), extra.function, extra.wait));
    found
}
