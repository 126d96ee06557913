//! What one thread has done lately, in enough detail to walk a request's path through it.
//!
//! A trail has the thread's waits, its samples, and a *mark* for each read or write on a connection that it
//! serves. All the time between its waits was on the CPU. It forgets what is old, and has a bounded size.

use std::collections::VecDeque;

use crate::{
    analysis::{Peer, SegmentWait, State, StateInterval, Wait, WaitWithStack},
    event::Sample,
};

/// The most waits, samples and marks that a trail holds, each. Only a thread that switches all the time has
/// so many, and its paths then lack what is more than a second or so old.
const MAX_ENTRIES: usize = 1 << 16;

/// A stretch in which the thread was not known to run.
#[derive(Clone)]
pub(super) struct Gap {
    pub(super) start_ns: u64,
    /// `u64::MAX` while it goes on.
    pub(super) end_ns: u64,
    pub(super) wait: Wait,
    pub(super) waker: Option<Peer>,
    /// `None` for a wait that got no stack.
    pub(super) detail: Option<Box<SegmentWait>>,
}

#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub(super) time_ns: u64,
    pub(super) is_read: bool,
}

pub(super) struct Trail {
    /// Nothing is known of the time before this.
    pub(super) known_from_ns: u64,
    gaps: VecDeque<Gap>,
    samples: VecDeque<(u64, Sample)>,
    marks: VecDeque<Mark>,
}

impl Trail {
    pub(super) fn new(known_from_ns: u64) -> Self {
        Self {
            known_from_ns,
            gaps: VecDeque::new(),
            samples: VecDeque::new(),
            marks: VecDeque::new(),
        }
    }

    /// Notes that the thread leaves its CPU. What becomes of that wait shows only when it ends.
    pub(super) fn leave_cpu(&mut self, time_ns: u64, wait: Wait) {
        self.push_gap(Gap { start_ns: time_ns, end_ns: u64::MAX, wait, waker: None, detail: None });
    }

    pub(super) fn add_state(&mut self, interval: &StateInterval) {
        let StateInterval { start_ns, end_ns, state, .. } = *interval;
        // The thread's first state may come after its first mark or sample.
        if self.gaps.iter().all(|gap| gap.end_ns == u64::MAX) && self.gaps.len() <= 1 {
            self.known_from_ns = self.known_from_ns.min(start_ns);
        }
        let (wait, waker) = match state {
            State::Running { .. } => return,
            State::Waiting { wait, waker } => (wait, waker),
            State::Unknown => (Wait::Unknown, None),
        };
        self.push_gap(Gap { start_ns, end_ns, wait, waker, detail: None });
    }

    fn push_gap(&mut self, gap: Gap) {
        self.gaps.pop_back_if(|last| last.end_ns == u64::MAX);
        if self.gaps.back().is_none_or(|last| last.end_ns <= gap.start_ns) {
            self.gaps.push_back(gap);
        }
        self.limit_size();
    }

    /// Takes the stack of one of the latest waits.
    pub(super) fn add_stack(&mut self, interval: &WaitWithStack) {
        /// A wait, the wait for a CPU after it, and perhaps the next one.
        const LATEST_GAPS: usize = 3;
        let mut latest = self.gaps.iter_mut().rev().take(LATEST_GAPS);
        let is_it = |gap: &&mut Gap| (gap.wait, gap.end_ns) == (interval.wait, interval.end_ns);
        if let Some(gap) = latest.find(is_it) {
            let length_ns = (interval.end_ns - interval.start_ns).max(1);
            gap.detail = Some(Box::new(SegmentWait {
                stack: interval.stacks.own,
                object: interval.stacks.object,
                waker: interval.waker.clone(),
                weight: interval.weight_ns as f64 / length_ns as f64,
                is_ended_by_interrupt: interval.is_ended_by_interrupt,
            }));
        }
    }

    pub(super) fn add_sample(&mut self, time_ns: u64, sample: Sample) {
        self.samples.push_back((time_ns, sample));
        self.limit_size();
    }

    pub(super) fn add_mark(&mut self, mark: Mark) {
        self.marks.push_back(mark);
        self.limit_size();
    }

    fn limit_size(&mut self) {
        const KEPT: usize = MAX_ENTRIES / 4 * 3;
        let until_ns = if self.gaps.len() == MAX_ENTRIES {
            self.gaps[MAX_ENTRIES - KEPT].start_ns
        } else if self.marks.len() == MAX_ENTRIES {
            self.marks[MAX_ENTRIES - KEPT].time_ns
        } else if self.samples.len() == MAX_ENTRIES {
            self.samples[MAX_ENTRIES - KEPT].0
        } else {
            return;
        };
        self.forget_until(until_ns);
    }

    /// A wait that reaches past that moment stays whole.
    pub(super) fn forget_until(&mut self, time_ns: u64) {
        self.gaps.drain(..self.gaps.partition_point(|gap| gap.end_ns <= time_ns));
        self.samples.drain(..self.samples.partition_point(|(ns, _)| *ns <= time_ns));
        self.marks.drain(..self.marks.partition_point(|mark| mark.time_ns <= time_ns));
        let kept_from_ns = self.gaps.front().map_or(time_ns, |gap| gap.start_ns.min(time_ns));
        self.known_from_ns = self.known_from_ns.max(kept_from_ns);
    }

    pub(super) fn entries(&self) -> usize {
        self.gaps.len() + self.samples.len() + self.marks.len()
    }

    /// Gives back the memory of a burst.
    pub(super) fn shrink(&mut self) {
        self.gaps.shrink_to(2 * self.gaps.len());
        self.samples.shrink_to(2 * self.samples.len());
        self.marks.shrink_to(2 * self.marks.len());
    }

    /// The waits that overlap the time between these moments.
    pub(super) fn gaps(
        &self,
        from_ns: u64,
        until_ns: u64,
    ) -> impl DoubleEndedIterator<Item = &Gap> {
        let first = point_near_end(&self.gaps, |gap| gap.end_ns <= from_ns);
        let after = point_near_end(&self.gaps, |gap| gap.start_ns < until_ns);
        self.gaps.range(first..after.max(first))
    }

    pub(super) fn samples(
        &self,
        from_ns: u64,
        until_ns: u64,
    ) -> impl Iterator<Item = (u64, Sample)> {
        let first = point_near_end(&self.samples, |(ns, _)| *ns <= from_ns);
        self.samples.range(first..).copied().take_while(move |(ns, _)| *ns <= until_ns)
    }

    /// The marks between these moments, and at neither of them.
    pub(super) fn marks(
        &self,
        from_ns: u64,
        until_ns: u64,
    ) -> impl DoubleEndedIterator<Item = Mark> {
        let first = point_near_end(&self.marks, |mark| mark.time_ns <= from_ns);
        let after = point_near_end(&self.marks, |mark| mark.time_ns < until_ns);
        self.marks.range(first..after.max(first)).copied()
    }
}

/// The same as `partition_point`, but quick for a point near the end. Most walks are of the last few milliseconds,
/// and a search from the middle would go through memory that has long left the cache.
fn point_near_end<T>(entries: &VecDeque<T>, is_before: impl Fn(&T) -> bool) -> usize {
    let (older, newer) = entries.as_slices();
    let (skipped, part) =
        if newer.first().is_some_and(&is_before) { (older.len(), newer) } else { (0, older) };
    let mut reach = 64;
    while reach < part.len() && !is_before(&part[part.len() - reach]) {
        reach *= 4;
    }
    let first = part.len().saturating_sub(reach);
    skipped + first + part[first..].partition_point(is_before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_from_the_end_finds_every_point() {
        let mut entries = VecDeque::from_iter(0..700);
        for next in 700..1000 {
            entries.pop_front();
            entries.push_back(next);
        }
        assert!(!entries.as_slices().1.is_empty());
        for bound in 0..1100 {
            let is_before = |entry: &i32| *entry < bound;
            assert_eq!(point_near_end(&entries, is_before), entries.partition_point(is_before));
        }
    }
}
