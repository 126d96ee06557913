//! Merges the events of several rings by time.
//!
//! A record is stamped a moment before it can be read, so the newest events may still be overtaken.
//! Each lane therefore says up to which moment it is complete, and only what lies before the earliest
//! of those moments is handed on. A thread always uses the same ring, so its own events stay in order
//! whatever happens here.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::event::Event;

/// How long after its stamp a record can be expected in its ring.
const SUBMIT_DELAY_NS: u64 = 2_000_000;

/// How long the merge waits for a blocked ring. Goroutines and fibers move between threads, so
/// their calls need the order across rings too.
const MAX_BLOCK_NS: u64 = 500_000_000;

/// How a ring was left by the last read.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Fill {
    #[default]
    Empty,
    /// More records are waiting.
    Backlog,
    /// The next slot is that of a probe which was preempted before it could submit.
    Blocked,
}

/// The events of one ring.
#[derive(Default)]
pub(super) struct Lane {
    /// Sorted. Those before `merged` have been handed on.
    events: Vec<Event>,
    merged: usize,
    fill: Fill,
    /// No record from before this is still in the ring.
    complete_until_ns: u64,
}

impl Lane {
    /// A ring is sorted but for probes that ran at once, or one inside another.
    #[inline]
    pub(super) fn push(&mut self, event: Event) {
        let waiting = self.events[self.merged..].iter().rev();
        match waiting.take_while(|other| other.time_ns > event.time_ns).count() {
            0 => self.events.push(event),
            later => self.events.insert(self.events.len() - later, event),
        }
    }

    fn latest_ns(&self) -> u64 {
        self.events.last().map_or(0, |event| event.time_ns)
    }

    /// With a backlog, records a little older than the latest may still follow.
    fn settled_ns(&self) -> u64 {
        self.latest_ns().saturating_sub(SUBMIT_DELAY_NS / 20)
    }
}

pub(super) struct Merge {
    lanes: Vec<Lane>,
    /// The moment up to which the last advance has handed events on.
    pub(super) settled_ns: u64,
}

impl Merge {
    pub(super) fn new(lanes: usize) -> Self {
        Self { lanes: std::iter::repeat_with(Lane::default).take(lanes).collect(), settled_ns: 0 }
    }

    /// Takes an event that belongs to no lane.
    pub(super) fn add(&mut self, event: Event) {
        if let Some(lane) = self.lanes.first_mut() {
            lane.push(event);
        }
    }

    /// Has `read` fill the lanes that need it, appends the events whose place in time is settled, and
    /// says whether more are waiting. `now_ns` was read before this call; `u64::MAX` settles all.
    pub(super) fn advance(
        &mut self,
        now_ns: u64,
        mut read: impl FnMut(usize, &mut Lane) -> Fill,
        out: &mut Vec<Event>,
    ) -> bool {
        let has_backlog = |lane: &&Lane| lane.fill == Fill::Backlog;
        let mut settled_ns = now_ns.saturating_sub(SUBMIT_DELAY_NS);
        // Only the lane that is furthest behind is read while there is a backlog, so the others
        // keep theirs in their rings and not in our memory.
        let behind_ns = self.lanes.iter().filter(has_backlog).map(Lane::latest_ns).min();
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            if lane.fill != Fill::Backlog || Some(lane.latest_ns()) <= behind_ns {
                if lane.merged * 2 >= lane.events.len() {
                    lane.events.drain(..std::mem::take(&mut lane.merged));
                }
                lane.fill = read(index, lane);
                lane.complete_until_ns = lane.complete_until_ns.max(lane.settled_ns());
            }
            match lane.fill {
                Fill::Backlog => settled_ns = settled_ns.min(lane.settled_ns()),
                Fill::Blocked => {
                    let given_up_ns = now_ns.saturating_sub(MAX_BLOCK_NS);
                    settled_ns = settled_ns.min(lane.complete_until_ns.max(given_up_ns));
                }
                // The last drain of a calibration must not speak for the trace after it.
                Fill::Empty if now_ns == u64::MAX => lane.complete_until_ns = 0,
                Fill::Empty => lane.complete_until_ns = now_ns.saturating_sub(SUBMIT_DELAY_NS),
            }
        }
        self.settled_ns = settled_ns;
        self.hand_on(settled_ns, out);
        self.lanes.iter().any(|lane| has_backlog(&lane))
    }

    fn hand_on(&mut self, settled_ns: u64, out: &mut Vec<Event>) {
        let head = |(index, lane): (usize, &Lane)| {
            let time_ns = lane.events.get(lane.merged)?.time_ns;
            (time_ns <= settled_ns).then_some(Reverse((time_ns, index)))
        };
        let mut heads: BinaryHeap<_> = self.lanes.iter().enumerate().filter_map(head).collect();
        while let Some(Reverse((_, index))) = heads.pop() {
            let until_ns = heads.peek().map_or(settled_ns, |Reverse((time_ns, _))| *time_ns);
            let lane = &mut self.lanes[index];
            let waiting = &lane.events[lane.merged..];
            let count = waiting.iter().take_while(|event| event.time_ns <= until_ns).count();
            out.extend_from_slice(&waiting[..count]);
            lane.merged += count;
            heads.extend(head((index, lane)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Fill::*, *};
    use crate::event::EventKind;

    /// All times are milliseconds.
    fn round(merge: &mut Merge, now_ms: u64, rings: [(&[u64], Fill); 2]) -> Vec<u64> {
        let read = |index: usize, lane: &mut Lane| {
            for time_ns in rings[index].0.iter().map(|ms| ms * 1_000_000) {
                lane.push(Event { time_ns, pid: 1, tid: 1, cpu: 0, kind: EventKind::Exit });
            }
            rings[index].1
        };
        let mut events = Vec::new();
        merge.advance(now_ms * 1_000_000, read, &mut events);
        events.iter().map(|event| event.time_ns / 1_000_000).collect()
    }

    #[test]
    fn the_newest_events_wait_for_those_that_may_overtake_them() {
        let merge = &mut Merge::new(2);
        assert_eq!(round(merge, 20, [(&[12, 10, 20], Empty), (&[11], Empty)]), [10, 11, 12]);
        assert_eq!(round(merge, 30, [(&[], Empty), (&[19], Empty)]), [19, 20]);
    }

    #[test]
    fn a_backlog_holds_back_the_other_rings() {
        let merge = &mut Merge::new(2);
        assert_eq!(round(merge, 90, [(&[10, 20], Backlog), (&[15, 50], Empty)]), [10, 15]);
        assert_eq!(round(merge, 90, [(&[30], Empty), (&[], Empty)]), [20, 30, 50]);
    }

    #[test]
    fn a_blocked_ring_is_waited_for_but_not_for_ever() {
        let merge = &mut Merge::new(2);
        assert_eq!(round(merge, 100, [(&[10], Blocked), (&[5, 50], Empty)]), [5]);
        assert!(merge.settled_ns < 10_000_000);
        assert_eq!(round(merge, 600, [(&[], Blocked), (&[], Empty)]), [10, 50]);
    }
}
