//! Finds the paths in a tree of stacks at which the slow calls have their extra time.
//!
//! A path's *extra* time is what the slow calls spend there, less what as many typical ones would. So
//! what is hot in both has none. The search follows the extra time down from the subject, and stops where
//! it spreads out within the same calls. Branches that belong to different calls are different causes.

use std::collections::BTreeSet;

use super::{calls::Part, fraction};
use crate::analysis::Located;

/// A branch with this much of a path's extra time stands for all of it.
const MAIN_SHARE: f64 = 0.85;

/// One part of one call.
#[derive(Clone)]
pub(super) struct Stop<'a> {
    /// From the subject inwards.
    pub(super) path: Vec<Located<'a>>,
    pub(super) part: &'a Part,
    /// The call's number within its class, and how many calls it stands for.
    pub(super) call: usize,
    pub(super) weight: f64,
    pub(super) is_slow: bool,
    /// That of a typical call is scaled to the number of slow ones.
    pub(super) ns: f64,
}

/// The stops whose paths have their first `depth` frames in common.
#[derive(Clone)]
pub(super) struct Branch<'a, 'b> {
    pub(super) stops: Vec<&'b Stop<'a>>,
    pub(super) depth: usize,
    /// How many of those typical calls have been seen in.
    pub(super) typical_depth: usize,
}

impl<'a, 'b> Branch<'a, 'b> {
    pub(super) fn root(stops: &'b [Stop<'a>]) -> Self {
        let names = |stop: &Stop<'a>| stop.path.clone().into_iter().map(|(symbol, _)| &symbol.name);
        let mut stops = Vec::from_iter(stops);
        stops.sort_by(|a, b| names(a).cmp(names(b)));
        Self { stops, depth: 1, typical_depth: 1 }
    }

    pub(super) fn of_class(&self, is_slow: bool) -> impl Iterator<Item = &'b Stop<'a>> {
        self.stops.iter().copied().filter(move |stop| stop.is_slow == is_slow)
    }

    pub(super) fn ns(&self, is_slow: bool) -> f64 {
        self.of_class(is_slow).map(|stop| stop.ns).sum()
    }

    pub(super) fn extra_ns(&self) -> f64 {
        self.ns(true) - self.ns(false)
    }

    /// How many samples or waits it has.
    pub(super) fn count(&self, is_slow: bool) -> f64 {
        self.of_class(is_slow).map(|stop| stop.part.count as f64 * stop.weight).sum()
    }

    fn slow_calls(&self) -> BTreeSet<usize> {
        self.of_class(true).map(|stop| stop.call).collect()
    }

    pub(super) fn slow_call_count(&self) -> f64 {
        let mut seen = BTreeSet::new();
        self.of_class(true).filter(|stop| seen.insert(stop.call)).map(|stop| stop.weight).sum()
    }

    pub(super) fn is_only_when_slow(&self) -> bool {
        self.of_class(false).next().is_none()
    }

    /// Whether its slow calls have several samples each, so that a call's lack of one means something.
    pub(super) fn is_dense(&self) -> bool {
        fraction(self.count(true), self.slow_call_count()) >= 1.5
    }

    /// Adds the branches at which the search ends. `may_join` lets several stand as one.
    pub(super) fn descend(self, notable_ns: f64, may_join: bool, found: &mut Vec<Self>) {
        let (depth, extra_ns) = (self.depth, self.extra_ns());
        if extra_ns < notable_ns {
            return;
        }
        let name = |stop: &Stop<'a>| stop.path.get(depth).map(|(symbol, _)| &symbol.name);
        let (mut children, mut rest) = (Vec::new(), Self { stops: Vec::new(), ..self });
        for stops in self.stops.chunk_by(|a, b| name(a) == name(b)) {
            let typical_depth =
                if stops.iter().all(|stop| stop.is_slow) { self.typical_depth } else { depth + 1 };
            let child = Self { stops: stops.to_vec(), depth: depth + 1, typical_depth };
            if name(stops[0]).is_some() && child.extra_ns() >= notable_ns {
                children.push(child);
            } else {
                rest.stops.extend(stops);
            }
        }
        let has_main = children.iter().any(|child| child.extra_ns() >= MAIN_SHARE * extra_ns);
        if may_join && depth > 1 && !has_main && self.is_one_cause(&children) {
            return found.push(self);
        }
        if has_main && may_join {
            // The little that is beside it is no cause of its own.
            children
                .retain(|child| child.extra_ns() >= MAIN_SHARE * extra_ns || child.is_apart(&self));
            rest.stops.clear();
        }
        children.into_iter().for_each(|child| child.descend(notable_ns, may_join, found));
        found.extend(Some(rest).filter(|rest| rest.extra_ns() >= notable_ns));
    }

    /// Whether its slow calls have hardly any of the other samples of `outer`.
    fn is_apart(&self, outer: &Self) -> bool {
        let calls = self.slow_calls();
        let in_calls = outer.of_class(true).filter(|stop| calls.contains(&stop.call));
        self.is_dense() && self.ns(true) >= 0.75 * in_calls.map(|stop| stop.ns).sum::<f64>()
    }

    fn is_one_cause(&self, children: &[Self]) -> bool {
        let is_rare = self.is_only_when_slow();
        let is_alike = |child: &Self| child.is_only_when_slow() == is_rare && !child.is_apart(self);
        children.iter().all(is_alike)
    }
}
