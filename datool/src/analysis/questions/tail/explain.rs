//! Sets a function's slow calls beside its typical ones, and ranks where the extra time went.
//!
//! A call's time is split, exactly, by the innermost traced function and by what the thread was
//! doing there. The differences of the means therefore add up to the difference of the durations.

use std::{cmp::Reverse, collections::BTreeMap, io};

use rustc_hash::FxHashMap;

use crate::analysis::{CallSpan, Latency, Span, StackId, Timeline, Wait, WaitSpan, add_saturating};

/// A cause is present in a slow call if it accounts for one part in this many of its extra time.
const NOTABLE_PART: u64 = 10;

/// A function, and why the thread waited in it; `None` is on the CPU.
type Place = (usize, Option<Wait>);

type Split = BTreeMap<Place, u64>;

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
    split: Split,
}

impl Class {
    pub(crate) fn mean_ns(&self) -> u64 {
        self.sum_ns / self.calls.max(1)
    }

    fn mean_at(&self, place: &Place) -> u64 {
        self.split.get(place).map_or(0, |ns| ns / self.calls.max(1))
    }
}

#[derive(Debug)]
pub(crate) struct Explanation {
    pub(crate) function: usize,
    /// At or above p99, and above the median.
    pub(crate) slow: Class,
    /// At or below the median.
    pub(crate) typical: Class,
    /// Those that take longer in the slow calls, the greatest difference first.
    pub(crate) causes: Vec<Cause>,
}

fn add(sum: &mut Split, more: &Split) {
    more.iter().for_each(|(place, ns)| add_saturating(sum.entry(*place).or_default(), *ns));
}

/// It takes two passes.
pub(crate) fn explain(timeline: &mut Timeline<'_>, function: usize) -> io::Result<Explanation> {
    let Latency { p50_ns, p99_ns, .. } =
        timeline.profile.functions[function].all.unwrap_or_default();
    let mut slow = Class { bound_ns: p99_ns.max(p50_ns.saturating_add(1)), ..Class::default() };
    let mut typical = Class { bound_ns: p50_ns, ..Class::default() };
    each_split(timeline, function, |call, split| {
        let class = match call.duration_ns {
            ns if ns >= slow.bound_ns => &mut slow,
            ns if ns <= typical.bound_ns => &mut typical,
            _ => return,
        };
        class.calls += 1;
        add_saturating(&mut class.sum_ns, call.duration_ns);
        add(&mut class.split, split);
    })?;
    let mut present: BTreeMap<Place, u64> = BTreeMap::new();
    each_split(timeline, function, |call, split| {
        let notable_ns = call.duration_ns.saturating_sub(typical.mean_ns()) / NOTABLE_PART;
        for (place, ns) in split.iter().filter(|_| call.duration_ns >= slow.bound_ns) {
            *present.entry(*place).or_default() +=
                u64::from(ns.saturating_sub(typical.mean_at(place)) > notable_ns);
        }
    })?;
    let cause = |(place, calls): (Place, u64)| Cause {
        function: place.0,
        wait: place.1,
        slow_ns: slow.mean_at(&place),
        typical_ns: typical.mean_at(&place),
        calls,
    };
    let mut causes: Vec<Cause> =
        present.into_iter().map(cause).filter(|cause| cause.extra_ns() > 0).collect();
    causes.sort_by_key(|cause| Reverse(cause.extra_ns()));
    Ok(Explanation { function, slow, typical, causes })
}

/// Visits each complete call of the function, with how its time is split.
fn each_split(
    timeline: &mut Timeline<'_>,
    function: usize,
    mut visit: impl FnMut(&CallSpan, &Split),
) -> io::Result<()> {
    let mut open: FxHashMap<StackId, Vec<Split>> = FxHashMap::default();
    timeline.each(|span| {
        let (stack, parts) = match span {
            Span::Entry(entry) if entry.function == function => {
                return open.entry(entry.stack).or_default().push(Split::new());
            }
            Span::Call(CallSpan { entry, self_ns, unknown_ns, .. }) => (
                entry.stack,
                [
                    ((entry.function, None), self_ns - unknown_ns),
                    ((entry.function, Some(Wait::Unknown)), *unknown_ns),
                ],
            ),
            Span::Wait(WaitSpan { inside, wait, duration_ns, .. }) if *wait != Wait::Unknown => {
                let place = (inside.function, Some(*wait));
                (inside.stack, [(place, *duration_ns), (place, 0)])
            }
            _ => return,
        };
        let Some(splits) = open.get_mut(&stack) else { return };
        if let Some(split) = splits.last_mut() {
            let parts = parts.into_iter().filter(|(_, ns)| *ns > 0);
            parts.for_each(|(place, ns)| add_saturating(split.entry(place).or_default(), ns));
        }
        if let Span::Call(call) = span
            && call.entry.function == function
            && let Some(split) = splits.pop()
        {
            if call.is_complete() {
                visit(call, &split);
            }
            match splits.last_mut() {
                Some(outer) => add(outer, &split),
                None => drop(open.remove(&stack)),
            }
        }
    })
}
