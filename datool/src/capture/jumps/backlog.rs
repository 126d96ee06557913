//! The hits that have left their rings, and wait in datool's own memory to be recorded.
//!
//! A program can make hits faster than they are recorded. Putting them aside is faster than either, but
//! only if it takes few instructions and touches few new pages. So most hits are kept as a small step from
//! the one before.

use std::collections::VecDeque;

use super::hit::Hit;

/// For all rings together. That is a burst of five million calls, even if none is recorded meanwhile.
const MAX_HITS: usize = 10_000_000;

/// From one hit to the next, of the same thread on the same CPU.
#[derive(Clone, Copy)]
struct Step {
    value: u64,
    cookie: u32,
    later_ns: u16,
    higher_bytes: i16,
}

impl Step {
    /// Stands for a hit that no step leads to. No probe has this cookie.
    const TO_WHOLE_HIT: Self = Self { value: 0, cookie: u32::MAX, later_ns: 0, higher_bytes: 0 };

    #[inline]
    fn between(last: &Hit, hit: &Hit) -> Option<Self> {
        if (hit.pid, hit.tid, hit.cpu, hit.lost_before) != (last.pid, last.tid, last.cpu, 0) {
            return None;
        }
        let higher_bytes = hit.stack_pointer.wrapping_sub(last.stack_pointer).cast_signed();
        Some(Self {
            value: hit.value,
            cookie: hit.cookie,
            later_ns: hit.time_ns.wrapping_sub(last.time_ns).try_into().ok()?,
            higher_bytes: higher_bytes.try_into().ok()?,
        })
    }

    #[inline]
    fn after(self, last: &Hit) -> Hit {
        Hit {
            time_ns: last.time_ns.wrapping_add(self.later_ns.into()),
            cookie: self.cookie,
            stack_pointer: last.stack_pointer.wrapping_add_signed(self.higher_bytes.into()),
            value: self.value,
            lost_before: 0,
            ..*last
        }
    }
}

/// Some hits of one ring, in their order.
pub(super) struct Batch {
    /// One for each hit.
    steps: Vec<Step>,
    whole_hits: Vec<Hit>,
    last: Hit,
}

impl Batch {
    pub(super) fn with_room_for(hits: usize) -> Self {
        Self { steps: Vec::with_capacity(hits), whole_hits: Vec::new(), last: Hit::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    #[inline]
    pub(super) fn push(&mut self, hit: Hit) {
        match Step::between(&self.last, &hit) {
            Some(step) => self.steps.push(step),
            None => {
                self.steps.push(Step::TO_WHOLE_HIT);
                self.whole_hits.push(hit);
            }
        }
        self.last = hit;
    }

    #[inline]
    pub(super) fn for_each(self, mut take: impl FnMut(Hit)) {
        let mut whole_hits = self.whole_hits.into_iter();
        let mut hit = Hit::default();
        for step in self.steps {
            hit = if step.cookie == Step::TO_WHOLE_HIT.cookie {
                whole_hits.next().unwrap_or_default()
            } else {
                step.after(&hit)
            };
            take(hit);
        }
    }
}

pub(super) struct Backlog {
    /// For each ring, oldest first.
    batches: Vec<VecDeque<Batch>>,
    room_hits: usize,
}

impl Backlog {
    /// One that `is_wanted` grows only for as long as a burst lasts. Any other never has room.
    pub(super) fn new(rings: usize, is_wanted: bool) -> Self {
        let batches = std::iter::repeat_with(VecDeque::new).take(rings).collect();
        Self { batches, room_hits: if is_wanted { MAX_HITS } else { 0 } }
    }

    pub(super) fn room_hits(&self) -> usize {
        self.room_hits
    }

    pub(super) fn add(&mut self, ring: usize, batch: Batch) {
        self.room_hits = self.room_hits.saturating_sub(batch.steps.len());
        self.batches[ring].push_back(batch);
    }

    pub(super) fn take_oldest(&mut self, ring: usize) -> Option<Batch> {
        let batch = self.batches[ring].pop_front()?;
        self.room_hits += batch.steps.len();
        Some(batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hits_come_back_as_they_were() {
        let first = Hit { time_ns: 5, pid: 7, tid: 8, stack_pointer: 1 << 40, ..Hit::default() };
        let deeper =
            Hit { time_ns: 45, cookie: 2, stack_pointer: (1 << 40) - 16, value: 9, ..first };
        let all = [
            first,
            deeper,
            Hit { lost_before: 3, ..deeper },
            deeper,
            Hit { time_ns: 1 << 20, ..first },
            Hit { time_ns: 1 << 20, stack_pointer: 64, ..first },
            Hit { time_ns: 1 << 20, stack_pointer: 64, tid: 9, ..first },
        ];
        let mut batch = Batch::with_room_for(1);
        for hit in all {
            batch.push(hit);
        }
        assert_eq!(batch.whole_hits.len(), 5);
        let mut found = Vec::new();
        batch.for_each(|hit| found.push(hit));
        assert_eq!(found, all);
    }
}
