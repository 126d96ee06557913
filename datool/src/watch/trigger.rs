//! Decides when to write a dump.
//!
//! A call that is over its limit is a *stall*, also while it is open. Its dump waits a little for it to end,
//! since only then is it known who kept it waiting, and a little longer for the last stacks to be named.
//! One cause often stalls many calls, and those share one dump.

use crate::{
    analysis::{CallInterval, Entry},
    event::Occasion,
};

const SECOND: u64 = 1_000_000_000;
/// How long a dump waits for its stall to end, and then for the stacks.
const PATIENCE_NS: u64 = 2 * SECOND;
const LINGER_NS: u64 = 300_000_000;
/// A call that hangs stands for the other stalls for this long at most.
const LONGEST_EPISODE_NS: u64 = 60 * SECOND;
/// Stalls get so many dumps in a row, and then one in each interval. Signals get one a second.
const BURST: u64 = 3;
const INTERVAL_NS: u64 = 60 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stall {
    pub(super) entry: Entry,
    limit_ns: u64,
    /// `None` while it is open.
    duration_ns: Option<u64>,
    is_complete: bool,
}

impl Stall {
    fn overdue_ns(&self) -> u64 {
        self.entry.start_ns.saturating_add(self.limit_ns)
    }

    pub(super) fn occasion(&self, now_ns: u64) -> Occasion {
        let duration_ns = self.duration_ns.unwrap_or(now_ns.saturating_sub(self.entry.start_ns));
        Occasion::Stall {
            limit_ns: self.limit_ns,
            duration_ns,
            has_ended: self.duration_ns.is_some(),
        }
    }

    pub(super) fn complete_ns(&self) -> Option<u64> {
        self.duration_ns.filter(|_| self.is_complete)
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Ask the threads that are waiting for their stacks.
    TakeWaits,
    /// Without a stall, it is for a signal.
    Dump(Option<Stall>),
}

#[derive(Default)]
pub(super) struct Trigger {
    /// The one that the next dump is for.
    stall: Option<Stall>,
    is_signalled: bool,
    /// When that dump is due, once that is settled.
    due_ns: Option<u64>,
    /// The stall of the last dump that had one, and when the last dump of any kind ended.
    last: Option<Stall>,
    dumped_ns: u64,
    /// When the last dumps will have been paid for.
    pub(super) paid_ns: u64,
    /// The stalls that have had no dump, to keep within the rate.
    pub(super) skipped: u64,
}

impl Trigger {
    pub(super) fn new(paid_ns: u64) -> Self {
        Self { paid_ns, ..Self::default() }
    }

    pub(super) fn signal(&mut self) {
        self.is_signalled = true;
    }

    /// Since when the stream must be kept for the next dump.
    pub(super) fn stall_start_ns(&self) -> Option<u64> {
        self.stall.map(|stall| stall.entry.start_ns)
    }

    /// Whether the last dump shows it, or another call that the same cause has stalled.
    fn is_covered(&self, stall: &Stall, now_ns: u64) -> bool {
        let end_ns = self
            .last
            .map_or(0, |last| last.entry.start_ns + last.duration_ns.unwrap_or(LONGEST_EPISODE_NS));
        let is_of_episode = stall.entry.start_ns < end_ns && stall.overdue_ns() < end_ns + SECOND;
        // One that goes on long after the others has a cause of its own.
        let has_outlasted = now_ns > end_ns.max(self.dumped_ns) + PATIENCE_NS;
        stall.overdue_ns() + PATIENCE_NS <= self.dumped_ns
            || ((is_of_episode || stall.overdue_ns() <= self.dumped_ns) && !has_outlasted)
    }

    fn has_credit(&self, now_ns: u64) -> bool {
        self.paid_ns <= now_ns.saturating_add((BURST - 1) * INTERVAL_NS)
    }

    /// Takes each call that has a limit. Says whether the next dump is for it.
    pub(super) fn end(&mut self, call: &CallInterval, limit_ns: u64) -> bool {
        let (duration_ns, is_complete) = (Some(call.duration_ns), call.is_complete());
        let stall = Stall { entry: call.entry, limit_ns, duration_ns, is_complete };
        let is_over = call.duration_ns > limit_ns && call.was_entered && call.is_timed();
        let was_dumped = self.last.is_some_and(|last| last.entry == call.entry);
        if was_dumped {
            self.last = Some(stall);
        }
        if self.stall.is_some_and(|own| own.entry == call.entry) {
            self.stall = is_over.then_some(stall);
            self.due_ns = self.due_ns.filter(|_| is_over || self.is_signalled);
            return is_over;
        } else if is_over
            && !was_dumped
            && self.stall.is_none()
            && !self.is_covered(&stall, call.end_ns)
        {
            if self.has_credit(call.end_ns) {
                self.stall = Some(stall);
                return true;
            }
            self.skipped += 1;
        }
        false
    }

    /// The stream has reached `now_ns`. `open` has the open calls with their limits, oldest first.
    pub(super) fn step(
        &mut self,
        now_ns: u64,
        open: impl Iterator<Item = (Entry, u64)>,
    ) -> Option<Action> {
        if self.stall.is_none() && (self.is_signalled || self.has_credit(now_ns)) {
            let mut stalls = open.map(|(entry, limit_ns)| Stall {
                entry,
                limit_ns,
                duration_ns: None,
                is_complete: false,
            });
            self.stall = stalls.find(|it| {
                it.overdue_ns() < now_ns && (self.is_signalled || !self.is_covered(it, now_ns))
            });
        }
        let is_ripe =
            |stall: Stall| stall.duration_ns.is_some() || now_ns > stall.overdue_ns() + PATIENCE_NS;
        let is_asked = self.is_signalled && now_ns >= self.dumped_ns + SECOND;
        match self.due_ns {
            Some(due_ns) if now_ns >= due_ns => Some(self.fire(now_ns)),
            None if is_asked || self.stall.is_some_and(is_ripe) => {
                self.due_ns = Some(now_ns + LINGER_NS);
                Some(Action::TakeWaits)
            }
            _ => None,
        }
    }

    /// The stream ends here.
    pub(super) fn finish(&mut self, now_ns: u64) -> Option<Action> {
        (self.stall.is_some() || self.is_signalled).then(|| self.fire(now_ns))
    }

    fn fire(&mut self, now_ns: u64) -> Action {
        if !std::mem::take(&mut self.is_signalled) {
            self.paid_ns = self.paid_ns.max(now_ns) + INTERVAL_NS;
        }
        (self.last, self.dumped_ns, self.due_ns) = (self.stall.or(self.last), now_ns, None);
        Action::Dump(self.stall.take())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        analysis::{questions::meter::Meter, tests::sites},
        event::{Call, Event, EventKind, Step},
    };

    const MS: u64 = 1_000_000;

    /// Each call has a thread of its own, a start and an end in ms, and a limit of 100 ms. Returns when each
    /// dump came and the length of its stall, and how many were skipped.
    fn dumps(calls: &[(u64, u64)], signals_ms: &[u64]) -> (Vec<(u64, Option<u64>)>, u64) {
        let (mut meter, mut trigger, mut dumps) = (Meter::new(), Trigger::default(), Vec::new());
        sites().iter().for_each(|note| meter.note(note));
        for now_ms in (0..200_000).step_by(50) {
            for (tid, (start_ms, end_ms)) in (1..).zip(calls) {
                for (_, step) in [(start_ms, Step::Enter), (end_ms, Step::Return)]
                    .into_iter()
                    .filter(|it| *it.0 == now_ms)
                {
                    let kind = EventKind::Call(Call::new(0, step, 64, 0));
                    let event = Event { time_ns: now_ms * MS, pid: 1, tid, cpu: 0, kind };
                    meter.events(&[event], |call| _ = trigger.end(call, 100 * MS));
                }
            }
            signals_ms.iter().filter(|ms| **ms == now_ms).for_each(|_| trigger.signal());
            let open = meter.open_calls().map(|entry| (entry, 100 * MS));
            if let Some(Action::Dump(stall)) = trigger.step(now_ms * MS, open) {
                dumps.push((now_ms, stall.and_then(|it| it.complete_ns()).map(|ns| ns / MS)));
            }
        }
        (dumps, trigger.skipped)
    }

    #[test]
    fn a_call_within_its_limit_gets_none() {
        assert_eq!(dumps(&[(1000, 1100)], &[]), (vec![], 0));
    }

    #[test]
    fn calls_that_stall_together_share_one() {
        let convoy = [(1000, 1500), (1050, 1500), (1450, 2000)];
        assert_eq!(dumps(&convoy, &[]), (vec![(1800, Some(500))], 0));
    }

    #[test]
    fn a_hang_gets_one_while_it_lasts_and_hides_others_for_a_minute() {
        let calls = [(1000, 150_000), (30_000, 150_000), (100_000, 100_200)];
        assert_eq!(
            dumps(&calls, &[]),
            (vec![(3450, None), (63_350, None), (100_500, Some(200))], 0)
        );
    }

    #[test]
    fn a_hang_that_begins_beside_a_stall_gets_its_own() {
        assert_eq!(
            dumps(&[(1000, 1200), (1250, 150_000)], &[]).0,
            [(1500, Some(200)), (3850, None)]
        );
    }

    #[test]
    fn after_three_there_is_one_a_minute() {
        let calls = Vec::from_iter((1..=20).map(|round| (round * 5000, round * 5000 + 150)));
        let (dumps, skipped) = dumps(&calls, &[]);
        assert_eq!(Vec::from_iter(dumps.iter().map(|(ms, _)| *ms)), [5450, 10_450, 15_450, 70_450]);
        assert_eq!(skipped, 16);
    }

    #[test]
    fn signals_get_one_a_second() {
        assert_eq!(dumps(&[], &[2000, 2100, 2500]).0, [(2300, None), (3600, None)]);
    }
}
