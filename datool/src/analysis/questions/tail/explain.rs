//! Breaks the extra time of a function's slow calls down by the traced functions inside them.
//!
//! A call's time is split, exactly, by the innermost traced function and by what the thread was
//! doing there. The differences of the means therefore add up to the difference of the durations.
//! This needs no stacks. Which calls are slow is the engine's to say, as everywhere.
//!
//! Each call's split is spooled as it ends: its function, its duration, the number of its parts, and
//! each part's place and time.

use std::{cmp::Reverse, io};

use rustc_hash::FxHashMap;

use super::{
    gather::SingleCalls,
    per_stack::PerStack,
    shared_values::{self, SharedValue},
};
use crate::{
    analysis::{
        CallInterval, Entry, Function, Profile, Wait, WaitInterval, add_saturating,
        questions::why::{Answer, Bounds, TUNING},
    },
    parallel::on_cores,
    recording::{Spool, varint},
};

/// A cause is present in a slow call if it accounts for one part in this many of its extra time.
const NOTABLE_PART: u64 = 10;

/// An open call adds up its parts when it has this many more than after the last time.
const MAX_LOOSE_PARTS: usize = 64;

/// A function, by the pairing's number, and what the thread did there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Place(u64);

impl Place {
    const STATES: u64 = 1 + Wait::EVERY.len() as u64;

    /// `None` is on the CPU.
    fn new(function: usize, wait: Option<Wait>) -> Self {
        Self(function as u64 * Self::STATES + wait.map_or(0, |wait| 1 + wait as u64))
    }

    fn function(self) -> usize {
        (self.0 / Self::STATES) as usize
    }

    fn wait(self) -> Option<Wait> {
        (self.0 % Self::STATES).checked_sub(1).map(|index| Wait::EVERY[index as usize])
    }
}

/// Time at a place.
type Part = (Place, u64);

#[derive(Debug)]
pub(crate) struct Cause {
    pub(crate) function: usize,
    /// `None` is on the CPU.
    pub(crate) wait: Option<Wait>,
    /// Means for one call.
    pub(crate) slow_ns: u64,
    pub(crate) typical_ns: u64,
    /// In how many of the slow calls it is present.
    pub(crate) calls: u64,
}

impl Cause {
    pub(crate) fn extra_ns(&self) -> u64 {
        self.slow_ns.saturating_sub(self.typical_ns)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Class {
    pub(crate) calls: u64,
    /// The least duration of a slow call, or the greatest of a typical one.
    pub(crate) bound_ns: u64,
    sum_ns: u64,
    split: FxHashMap<Place, u64>,
}

impl Class {
    pub(crate) fn mean_ns(&self) -> u64 {
        self.sum_ns / self.calls.max(1)
    }

    #[inline(always)]
    fn add(&mut self, calls: u64, sum_ns: u64, parts: impl IntoIterator<Item = Part>) {
        self.calls += calls;
        add_saturating(&mut self.sum_ns, sum_ns);
        for (place, ns) in parts {
            add_saturating(self.split.entry(place).or_default(), ns);
        }
    }

    fn mean_at(&self, place: &Place) -> u64 {
        self.split.get(place).map_or(0, |ns| ns / self.calls.max(1))
    }
}

#[derive(Debug)]
pub(crate) struct Explanation {
    pub(crate) function: usize,
    pub(crate) slow: Class,
    pub(crate) typical: Class,
    /// Those that take longer in the slow calls, the greatest difference first.
    pub(crate) causes: Vec<Cause>,
    pub(crate) shared_values: Vec<SharedValue>,
}

/// The parts of a stack's open calls, in one list. A call leaves its own to its caller when it ends.
#[derive(Default)]
struct OpenSplits {
    /// For each call: where its parts begin, the list's length at which it adds them up, and its depth.
    calls: Vec<(usize, usize, usize)>,
    parts: Vec<Part>,
}

impl OpenSplits {
    #[inline(always)]
    fn add(&mut self, place: Place, duration_ns: u64) {
        let Some((first, limit, _)) = self.calls.last_mut().filter(|_| duration_ns > 0) else {
            return;
        };
        match self.parts[*first..].last_mut() {
            Some((last, ns)) if *last == place => add_saturating(ns, duration_ns),
            _ => self.parts.push((place, duration_ns)),
        }
        if self.parts.len() > *limit {
            add_up(&mut self.parts, *first);
            *limit = 2 * self.parts.len() - *first + MAX_LOOSE_PARTS;
        }
    }
}

/// Leaves one part for each place, from `first` on.
#[inline(never)]
fn add_up(parts: &mut Vec<Part>, first: usize) {
    parts[first..].sort_unstable_by_key(|(place, _)| *place);
    let mut kept = first;
    for index in first..parts.len() {
        let (place, ns) = parts[index];
        if kept > first && parts[kept - 1].0 == place {
            add_saturating(&mut parts[kept - 1].1, ns);
        } else {
            parts[kept] = (place, ns);
            kept += 1;
        }
    }
    parts.truncate(kept);
}

/// Splits the time of each call of the explained functions.
#[derive(Default)]
pub(super) struct Splits {
    open: PerStack<OpenSplits>,
    spool: Spool,
}

impl Splits {
    /// For a call of an explained function.
    #[inline(always)]
    pub(super) fn enter(&mut self, entry: &Entry) {
        let open = self.open.open(entry.stack);
        open.calls.push((open.parts.len(), open.parts.len() + MAX_LOOSE_PARTS, entry.depth));
    }

    /// Unknown time comes with the call, as a part of its self time.
    pub(super) fn wait(&mut self, &WaitInterval { inside, wait, duration_ns, .. }: &WaitInterval) {
        if let Some(open) = self.open.get(inside.stack).filter(|_| wait != Wait::Unknown) {
            open.add(Place::new(inside.function, Some(wait)), duration_ns);
        }
    }

    #[inline(always)]
    pub(super) fn call(&mut self, call: &CallInterval) {
        let (function, stack) = (call.entry.function, call.entry.stack);
        let Some(open) = self.open.get(stack) else { return };
        open.add(Place::new(function, None), call.self_ns - call.unknown_ns);
        open.add(Place::new(function, Some(Wait::Unknown)), call.unknown_ns);
        let Some((first, ..)) = open.calls.pop_if(|(.., depth)| *depth == call.entry.depth) else {
            return;
        };
        if open.parts.len() > first + 1 {
            add_up(&mut open.parts, first);
        }
        if call.is_complete() {
            spool_split(&mut self.spool, function, call.duration_ns, &open.parts[first..]);
        }
        if open.calls.is_empty() {
            open.parts.clear();
            self.open.close(stack);
        }
    }

    pub(super) fn finish(self) -> Spool {
        self.spool
    }
}

#[inline(always)]
fn spool_split(spool: &mut Spool, function: usize, duration_ns: u64, parts: &[Part]) {
    let record = spool.record();
    varint::put_all(record, [function as u64, duration_ns, parts.len() as u64]);
    for (place, ns) in parts {
        varint::put_all(record, [place.0, *ns]);
    }
}

/// Visits each call's function, duration and parts.
fn read_splits(spool: &Spool, mut visit: impl FnMut(usize, u64, &[Part])) -> io::Result<()> {
    let mut parts = Vec::new();
    spool.read(|record| {
        let (function, duration_ns) = (record.number()? as usize, record.number()?);
        parts.clear();
        for _ in 0..record.number()? {
            parts.push((Place(record.number()?), record.number()?));
        }
        visit(function, duration_ns, &parts);
        Some(())
    })
}

/// One for each function that the profile was asked about.
pub(crate) fn explain(profile: &Profile, answer: Option<&Answer>) -> io::Result<Vec<Explanation>> {
    let wanted = profile.called_namesakes(profile.options().questions.explain.as_deref());
    explain_each(profile, wanted, answer)
}

/// The bounds of the engine's answer, if that is about this function. Otherwise the lowest that it would take.
fn bounds_of(function: &Function, profile: &Profile, answer: Option<&Answer>) -> Bounds {
    let own_answer = answer.filter(|answer| answer.function.as_ref() == Some(&function.name));
    own_answer.and_then(|answer| answer.bounds).unwrap_or_else(|| {
        let median_ns = function.all.map_or(0, |latency| latency.p50_ns);
        Bounds::lowest(median_ns as f64, profile.sampling.has_stacks(), &TUNING)
    })
}

/// One for each of these functions, whose calls must have been split.
pub(crate) fn explain_each(
    profile: &Profile,
    functions: impl Iterator<Item = usize>,
    answer: Option<&Answer>,
) -> io::Result<Vec<Explanation>> {
    let functions = Vec::from_iter(functions);
    let places: FxHashMap<usize, usize> = functions.iter().copied().zip(0..).collect();
    let place_of = Vec::from_iter(
        profile.rerun.function_indexes.iter().map(|index| places.get(index).copied()),
    );
    let empty = || {
        Vec::from_iter(functions.iter().map(|function| {
            let bounds = bounds_of(&profile.functions[*function], profile, answer);
            [bounds.slow_from_ns(), bounds.typical_to_ns()]
                .map(|bound_ns| Class { bound_ns, ..Class::default() })
        }))
    };
    // The slow calls are kept, to be set against the typical mean once that is known.
    let classify = |part: &SingleCalls| {
        let (mut classes, mut slow_calls) = (empty(), Spool::default());
        read_splits(&part.splits, |called, duration_ns, parts| {
            let Some(place) = place_of[called] else { return };
            let [slow, typical] = &mut classes[place];
            if duration_ns <= typical.bound_ns {
                typical.add(1, duration_ns, parts.iter().copied());
            } else if duration_ns >= slow.bound_ns {
                spool_split(&mut slow_calls, place, duration_ns, parts);
                slow.add(1, duration_ns, parts.iter().copied());
            }
        })?;
        io::Result::Ok((classes, slow_calls))
    };
    let (mut sums, mut slow_calls) = (empty(), Vec::new());
    for part in on_cores(profile.single_calls.iter().collect(), classify) {
        let (classes, spool) = part?;
        for (sum, more) in sums.iter_mut().flatten().zip(classes.into_iter().flatten()) {
            sum.add(more.calls, more.sum_ns, more.split);
        }
        slow_calls.push(spool);
    }
    let presence = presence(&slow_calls, &sums)?;
    let each = functions.into_iter().zip(sums).zip(presence);
    each.map(|((function, classes), present)| explanation(profile, function, classes, &present))
        .collect()
}

/// For each pair of classes: in how many of its slow calls each place has notable extra time.
fn presence(
    slow_calls: &[Spool],
    classes: &[[Class; 2]],
) -> io::Result<Vec<FxHashMap<Place, u64>>> {
    let mut present = vec![FxHashMap::default(); classes.len()];
    for spool in slow_calls {
        read_splits(spool, |index, duration_ns, parts| {
            let [_, typical] = &classes[index];
            let notable_ns = duration_ns.saturating_sub(typical.mean_ns()) / NOTABLE_PART;
            for (place, ns) in parts {
                *present[index].entry(*place).or_default() +=
                    u64::from(ns.saturating_sub(typical.mean_at(place)) > notable_ns);
            }
        })?;
    }
    Ok(present)
}

fn explanation(
    profile: &Profile,
    function: usize,
    [slow, typical]: [Class; 2],
    present: &FxHashMap<Place, u64>,
) -> io::Result<Explanation> {
    let causes = causes(profile, present, &slow, &typical);
    let shared_values = shared_values::find(
        profile,
        function,
        (slow.bound_ns, slow.calls),
        (typical.bound_ns, typical.calls),
    )?;
    Ok(Explanation { function, slow, typical, causes, shared_values })
}

fn causes(
    profile: &Profile,
    present: &FxHashMap<Place, u64>,
    slow: &Class,
    typical: &Class,
) -> Vec<Cause> {
    let cause = |place: &Place| Cause {
        function: profile.rerun.function_indexes[place.function()],
        wait: place.wait(),
        slow_ns: slow.mean_at(place),
        typical_ns: typical.mean_at(place),
        calls: present.get(place).copied().unwrap_or(0),
    };
    let mut causes: Vec<Cause> =
        slow.split.keys().map(cause).filter(|cause| cause.extra_ns() > 0).collect();
    causes.sort_by_key(|cause| (Reverse(cause.extra_ns()), cause.function, cause.wait));
    causes
}
