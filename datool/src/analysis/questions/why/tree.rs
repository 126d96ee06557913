//! The tree of the paths in one state, and the descent to those that have the extra time.
//!
//! A path's *extra* time is what the slow calls spend there, less what as many typical ones would. So what is
//! hot in both has none. The descent follows the extra time down from the subject, and stops where it spreads
//! out within the same calls. Branches that belong to different calls are different causes.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{paths::Path, record::WeightedStack};

/// One weighted stack of one call.
pub(super) struct Observation<'a> {
    pub(super) path: Rc<Path<'a>>,
    pub(super) stack: &'a WeightedStack,
    pub(super) is_slow: bool,
    /// The number of its record within its class.
    pub(super) record: usize,
    /// How many calls that record stands for.
    pub(super) calls: f64,
    /// As [`Kept::drawn_among`](super::records::Kept::drawn_among).
    pub(super) drawn_among: f64,
    /// The time that it stands for, in all those calls. A typical call's is scaled to the number of slow ones.
    pub(super) ns: f64,
}

/// A branch's time in one class of calls, and how far off that may be.
#[derive(Clone, Copy, Default)]
pub(super) struct Estimate {
    pub(super) ns: f64,
    /// The variance that comes from sampling. It is about these very calls.
    pub(super) sampling_variance: f64,
    /// The variance that also takes it as chance which calls came. It is about the program.
    pub(super) call_variance: f64,
    /// In how many calls the branch was seen.
    pub(super) calls: f64,
    /// How many samples or waits it has, and their time before any scaling.
    pub(super) stacks: f64,
    pub(super) unscaled_ns: f64,
}

/// What a branch has of one record.
#[derive(Default)]
struct InRecord {
    calls: f64,
    drawn_among: f64,
    ns: f64,
    /// The time that one of its samples stands for. A run of samples is off by about one.
    sample_ns: f64,
}

/// The observations whose paths have their first `depth` frames in common.
#[derive(Clone)]
pub(super) struct Branch<'a, 'b> {
    /// In the order of their paths.
    observations: Vec<&'b Observation<'a>>,
    pub(super) depth: usize,
    /// In how many of those frames typical calls have been seen.
    pub(super) typical_depth: usize,
}

impl<'a, 'b> Branch<'a, 'b> {
    pub(super) fn root(observations: &'b [Observation<'a>]) -> Self {
        let mut observations = Vec::from_iter(observations);
        observations.sort_by(|a, b| {
            if Rc::ptr_eq(&a.path, &b.path) {
                return std::cmp::Ordering::Equal;
            }
            a.path.names().cmp(b.path.names())
        });
        Self { observations, depth: 1, typical_depth: 1 }
    }

    fn of_class(&self, is_slow: bool) -> impl Iterator<Item = &'b Observation<'a>> {
        self.observations.iter().copied().filter(move |seen| seen.is_slow == is_slow)
    }

    pub(super) fn in_slow_calls(&self) -> impl Iterator<Item = &'b Observation<'a>> {
        self.of_class(true)
    }

    pub(super) fn slow_ns(&self) -> f64 {
        self.of_class(true).map(|seen| seen.ns).sum()
    }

    pub(super) fn typical_ns(&self) -> f64 {
        self.of_class(false).map(|seen| seen.ns).sum()
    }

    pub(super) fn extra_ns(&self) -> f64 {
        self.slow_ns() - self.typical_ns()
    }

    pub(super) fn is_only_when_slow(&self) -> bool {
        self.of_class(false).next().is_none()
    }

    /// `usual_ns` is the branch's time in any one call, which is therefore no part of the variance.
    pub(super) fn estimate(&self, is_slow: bool, usual_ns: f64) -> Estimate {
        let mut estimate = Estimate::default();
        let mut by_record: FxHashMap<usize, InRecord> = FxHashMap::default();
        for seen in self.of_class(is_slow) {
            let weight = seen.stack.weight;
            estimate.stacks += weight.count as f64 * seen.calls;
            estimate.unscaled_ns += weight.ns as f64 * seen.calls;
            let own = by_record.entry(seen.record).or_default();
            (own.calls, own.drawn_among) = (seen.calls, seen.drawn_among);
            own.ns += seen.ns;
            if seen.stack.is_sampled {
                own.sample_ns = own.sample_ns.max(seen.ns / weight.count as f64);
            }
        }
        for InRecord { calls, drawn_among, ns, sample_ns } in by_record.into_values() {
            let unusual_ns = ns - usual_ns * calls;
            estimate.ns += ns;
            estimate.calls += calls;
            // A record that stands for other calls is a sample of those.
            estimate.sampling_variance +=
                sample_ns.powi(2) + (1.0 - 1.0 / drawn_among) * unusual_ns.powi(2);
            estimate.call_variance += sample_ns.max(unusual_ns.abs()).powi(2);
        }
        estimate
    }

    /// One for each function that the branch's innermost frame was seen to call.
    fn children(&self) -> Vec<Self> {
        let depth = self.depth;
        let mut children = Vec::new();
        for same in self.observations.chunk_by(|a, b| a.path.name(depth) == b.path.name(depth)) {
            if same[0].path.name(depth).is_none() {
                continue;
            }
            let is_typical = same.iter().any(|seen| !seen.is_slow);
            let typical_depth = if is_typical { depth + 1 } else { self.typical_depth };
            children.push(Self { observations: same.to_vec(), depth: depth + 1, typical_depth });
        }
        children
    }

    fn without(&self, inner: &[Self]) -> Self {
        let taken: FxHashSet<*const Observation<'a>> = inner
            .iter()
            .flat_map(|branch| branch.observations.iter().map(|seen| std::ptr::from_ref(*seen)))
            .collect();
        let mut rest = self.clone();
        rest.observations.retain(|seen| !taken.contains(&std::ptr::from_ref(*seen)));
        rest
    }
}

/// Finds the branches that are causes.
pub(super) struct Descent<'j> {
    /// No branch with less extra time is looked into.
    pub(super) least_ns: f64,
    pub(super) main_share: f64,
    /// Whether a branch has enough stacks to be sure of its extra time in these calls.
    pub(super) is_measured: &'j dyn Fn(&Branch<'_, '_>) -> bool,
    /// Whether that time is also more than chance and the machine's noise.
    pub(super) stands: &'j dyn Fn(&Branch<'_, '_>) -> bool,
}

impl Descent<'_> {
    /// The deepest branches that stand, at or below this one.
    pub(super) fn causes<'a, 'b>(&self, branch: Branch<'a, 'b>) -> Vec<Branch<'a, 'b>> {
        if branch.extra_ns() < self.least_ns {
            return Vec::new();
        }
        let mut inner: Vec<_> =
            branch.children().into_iter().flat_map(|child| self.causes(child)).collect();
        // A rare callee can stand although its caller, which typical calls share, does not.
        if !(self.stands)(&branch) {
            return inner;
        }
        if inner.is_empty() {
            return vec![self.narrowed(branch)];
        }
        let main_ns = self.main_share * branch.extra_ns();
        if inner.iter().any(|cause| cause.extra_ns() >= main_ns) {
            // The little that is beside the main cause is none of its own, unless it is in other calls.
            inner.retain(|cause| cause.extra_ns() >= main_ns || self.is_apart(cause, &branch));
            return inner;
        }
        let is_one_piece_of_work = inner.iter().all(|cause| {
            cause.is_only_when_slow() == branch.is_only_when_slow()
                && !self.is_apart(cause, &branch)
        });
        // That the time is in the subject itself would tell nobody anything.
        if is_one_piece_of_work && branch.depth > 1 {
            return vec![branch];
        }
        let rest = branch.without(&inner);
        if (self.stands)(&rest) {
            inner.push(rest);
        }
        inner
    }

    /// Follows a branch that stands into the callees that have nearly all of its extra time. Such a callee need
    /// not exceed the machine's noise once more.
    fn narrowed<'a, 'b>(&self, branch: Branch<'a, 'b>) -> Branch<'a, 'b> {
        let main_ns = self.main_share * branch.extra_ns();
        let is_main =
            |child: &Branch<'_, '_>| child.extra_ns() >= main_ns && (self.is_measured)(child);
        match branch.children().into_iter().find(is_main) {
            Some(child) => self.narrowed(child),
            None => branch,
        }
    }

    /// Whether the slow calls in which `inner` was seen have hardly any of the other time of `outer`.
    fn is_apart(&self, inner: &Branch<'_, '_>, outer: &Branch<'_, '_>) -> bool {
        let records: FxHashSet<usize> = inner.in_slow_calls().map(|seen| seen.record).collect();
        // A call with a single sample has all its time at one place, and that says nothing.
        let samples: u64 = inner.in_slow_calls().map(|seen| seen.stack.weight.count).sum();
        let has_exact_waits = inner.in_slow_calls().any(|seen| !seen.stack.is_sampled);
        let can_tell = has_exact_waits || samples >= 2 * records.len() as u64;
        let in_those_calls = outer.in_slow_calls().filter(|seen| records.contains(&seen.record));
        can_tell
            && inner.slow_ns() >= self.main_share * in_those_calls.map(|seen| seen.ns).sum::<f64>()
    }
}
