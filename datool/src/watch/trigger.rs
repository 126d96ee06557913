//! Decides when to write a dump for one server.
//!
//! A call that is over its limit is a *stall*, also while it is open. Its dump waits a little for it to end,
//! since only then is it known who kept it waiting, and a little longer for the last stacks to be named.
//! One that hangs between two bursts gets a burst, and its dump waits until that has seen most of it.
//! One cause often stalls many calls, and those share one dump.

use super::baseline::Limit;
use crate::{event::Occasion, governor::LONGEST_DELAY_OF_HANGS_BURST_NS};

const SECOND: u64 = 1_000_000_000;
/// How long a dump waits for its stall to end, and then for the stacks.
const PATIENCE_NS: u64 = 2 * SECOND;
const LINGER_NS: u64 = 300_000_000;
/// How long the dump of a hang waits for a burst to begin. The governor may first have to repay a debt, and then the
/// hooks must be attached.
const WAIT_FOR_BURST_NS: u64 = LONGEST_DELAY_OF_HANGS_BURST_NS + 2 * SECOND;
/// How long it then waits for that burst to have seen enough.
const LONGEST_WAIT_IN_BURST_NS: u64 = 10 * SECOND;
/// A call that hangs stands for the other stalls for this long at most.
const LONGEST_EPISODE_NS: u64 = 60 * SECOND;
/// One server's stalls get so many dumps in a row, and then one in each interval. Signals get one a second.
const RATE: Rate = Rate { burst: 3, interval_ns: 60 * SECOND };

/// How often something may happen.
#[derive(Clone, Copy)]
pub(super) struct Rate {
    pub(super) burst: u64,
    pub(super) interval_ns: u64,
}

impl Rate {
    /// `paid_ns` is when all that has happened so far will have been paid for.
    pub(super) fn allows(self, paid_ns: u64, now_ns: u64) -> bool {
        paid_ns <= now_ns.saturating_add((self.burst - 1) * self.interval_ns)
    }

    pub(super) fn charge(self, paid_ns: &mut u64, now_ns: u64) {
        *paid_ns = now_ns.max(*paid_ns) + self.interval_ns;
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Unread,
    Open,
    /// It has ended, or is known to have lasted until then.
    Ended {
        duration_ns: u64,
    },
}

/// A call that has a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stall {
    /// The meter's number of its function.
    pub(super) function: usize,
    pub(super) start_ns: u64,
    pub(super) limit: Limit,
    pub(super) fate: Fate,
    /// Whether its function's tally leaves it to the dump.
    pub(super) is_withheld: bool,
    /// Whether it is picked only for a signal, after an earlier dump has shown it.
    pub(super) has_had_dump: bool,
}

impl Stall {
    fn is(&self, other: &Self) -> bool {
        (self.function, self.start_ns) == (other.function, other.start_ns)
    }

    fn overdue_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.limit.ns)
    }

    pub(super) fn duration_ns(&self) -> Option<u64> {
        match self.fate {
            Fate::Ended { duration_ns } => Some(duration_ns),
            Fate::Unread | Fate::Open => None,
        }
    }

    fn reached_ns(&self, now_ns: u64) -> u64 {
        self.duration_ns().map_or(now_ns, |duration_ns| self.start_ns + duration_ns)
    }

    pub(super) fn is_over_limit(&self, now_ns: u64) -> bool {
        self.reached_ns(now_ns) > self.overdue_ns()
            && (self.duration_ns().is_none() || self.limit.holds_for_ended())
    }

    pub(super) fn occasion(&self, now_ns: u64) -> Occasion {
        Occasion::Stall {
            limit_ns: self.limit.ns,
            duration_ns: self.reached_ns(now_ns).saturating_sub(self.start_ns),
            has_ended: self.duration_ns().is_some(),
            start_ns: Some(self.start_ns),
            usual_ns: self.limit.usual_ns,
            is_unread: self.fate == Fate::Unread,
        }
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
    /// When that was picked, if it was open then.
    picked_ns: u64,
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
        self.stall.map(|stall| stall.start_ns)
    }

    /// Whether the next dump is for a call that is still open.
    pub(super) fn awaits_hang(&self) -> bool {
        self.stall.is_some_and(|stall| stall.duration_ns().is_none())
    }

    /// When the dump of an open stall need wait no longer. By then the burst has seen two thirds of it.
    fn ripe_ns(&self, stall: Stall, burst_ns: Option<u64>) -> u64 {
        let seen_enough_ns = match burst_ns {
            Some(burst_ns) => {
                let unseen_ns = burst_ns.saturating_sub(stall.start_ns);
                burst_ns + (2 * unseen_ns).min(LONGEST_WAIT_IN_BURST_NS)
            }
            None => self.picked_ns + WAIT_FOR_BURST_NS,
        };
        seen_enough_ns.max(stall.overdue_ns() + PATIENCE_NS)
    }

    /// Whether the last dump shows it, or another call that the same cause has stalled.
    fn is_covered(&self, stall: &Stall, now_ns: u64) -> bool {
        let end_ns = self
            .last
            .map_or(0, |last| last.start_ns + last.duration_ns().unwrap_or(LONGEST_EPISODE_NS));
        let is_of_episode = stall.start_ns < end_ns && stall.overdue_ns() < end_ns + SECOND;
        // One that goes on long after the others has a cause of its own.
        let has_outlasted = stall.reached_ns(now_ns) > end_ns.max(self.dumped_ns) + PATIENCE_NS;
        stall.overdue_ns() + PATIENCE_NS <= self.dumped_ns
            || ((is_of_episode || stall.overdue_ns() <= self.dumped_ns) && !has_outlasted)
    }

    /// Takes each call that has a limit and has ended. Says whether the next dump is for it.
    pub(super) fn end(&mut self, call: Stall) -> bool {
        let end_ns = call.reached_ns(0);
        // A learnt limit may have moved since.
        if let Some(own) = self.stall.filter(|own| own.is(&call)) {
            self.stall = Some(Stall { fate: call.fate, is_withheld: call.is_withheld, ..own })
                .filter(|it| it.is_over_limit(end_ns));
            self.due_ns = self.due_ns.filter(|_| self.stall.is_some() || self.is_signalled);
            return self.stall.is_some();
        }
        if self.last.is_some_and(|last| last.is(&call)) {
            self.last = Some(call);
        } else if call.is_over_limit(end_ns)
            && self.stall.is_none()
            && !self.is_covered(&call, end_ns)
        {
            if RATE.allows(self.paid_ns, end_ns) {
                self.stall = Some(call);
                return true;
            }
            // It stands for those that have stalled with it.
            (self.last, self.skipped) = (Some(call), self.skipped + 1);
        }
        false
    }

    /// The stream has reached `now_ns`. `open` has the calls that are over their limits and not counted yet, oldest
    /// first. `burst_ns` is the start of the burst that is going on, if there is one.
    pub(super) fn step(
        &mut self,
        now_ns: u64,
        open: &[Stall],
        burst_ns: Option<u64>,
    ) -> Option<Action> {
        let latest = |own: Stall| {
            open.iter().find(|it| it.is(&own)).map(|it| Stall { fate: it.fate, ..own })
        };
        // One that is open no longer may have turned out to be no request, and then nothing tells of its end.
        let ended = |last: Stall| {
            let duration_ns = last.reached_ns(now_ns).saturating_sub(last.start_ns);
            Stall { fate: Fate::Ended { duration_ns }, ..last }
        };
        self.last = self.last.map(|last| latest(last).unwrap_or_else(|| ended(last)));
        if let Some(own) = self.stall.filter(|own| own.duration_ns().is_none()) {
            // It may have turned out to be no request.
            self.stall = latest(own);
            self.due_ns = self.due_ns.filter(|_| self.stall.is_some() || self.is_signalled);
        }
        if self.stall.is_none() && (self.is_signalled || RATE.allows(self.paid_ns, now_ns)) {
            let is_wanted = |it: &&Stall| {
                (self.is_signalled && it.duration_ns().is_none()) || !self.is_covered(it, now_ns)
            };
            let stall = open.iter().find(is_wanted);
            self.stall = stall.map(|it| Stall { has_had_dump: self.is_covered(it, now_ns), ..*it });
            self.picked_ns = now_ns;
        }
        let is_ripe =
            |stall: Stall| stall.duration_ns().is_some() || now_ns > self.ripe_ns(stall, burst_ns);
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
            RATE.charge(&mut self.paid_ns, now_ns);
        }
        (self.last, self.dumped_ns, self.due_ns) = (self.stall.or(self.last), now_ns, None);
        Action::Dump(self.stall.take())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn stall(start_ms: u64, fate: Fate) -> Stall {
        Stall {
            function: 0,
            start_ns: start_ms * MS,
            limit: Limit { ns: 100 * MS, usual_ns: None },
            fate,
            is_withheld: false,
            has_had_dump: false,
        }
    }

    /// Each call has a start and an end in ms, and a limit of 100 ms. It is counted `lag_ms` after its end. Returns
    /// when each dump came and the length of its stall, and how many were skipped.
    fn lagging_dumps(
        calls: &[(u64, u64)],
        signals_ms: &[u64],
        lag_ms: u64,
    ) -> (Vec<(u64, Option<u64>)>, u64) {
        let (mut trigger, mut dumps) = (Trigger::default(), Vec::new());
        for now_ms in (0..200_000).step_by(50) {
            let mut open = Vec::new();
            for &(start_ms, end_ms) in calls {
                let ended = Fate::Ended { duration_ns: (end_ms - start_ms) * MS };
                let call = stall(start_ms, if end_ms <= now_ms { ended } else { Fate::Open });
                if end_ms + lag_ms == now_ms {
                    trigger.end(call);
                } else if end_ms + lag_ms > now_ms && call.is_over_limit(now_ms * MS) {
                    open.push(call);
                }
            }
            signals_ms.iter().filter(|ms| **ms == now_ms).for_each(|_| trigger.signal());
            if let Some(Action::Dump(stall)) = trigger.step(now_ms * MS, &open, Some(0)) {
                dumps.push((now_ms, stall.and_then(|it| it.duration_ns()).map(|ns| ns / MS)));
            }
        }
        (dumps, trigger.skipped)
    }

    fn dumps(calls: &[(u64, u64)], signals_ms: &[u64]) -> (Vec<(u64, Option<u64>)>, u64) {
        lagging_dumps(calls, signals_ms, 0)
    }

    #[test]
    fn a_request_on_a_connection_that_falls_silent_gets_one_at_once() {
        let requests = [(1000, 1200), (1050, 1200), (5000, 5300)];
        assert_eq!(
            lagging_dumps(&requests, &[], 10_000),
            (vec![(1500, Some(200)), (5600, Some(300))], 0)
        );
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
        let convoy =
            |round: u64| [0, 50].map(|late_ms| (round * 5000 + late_ms, round * 5000 + 200));
        let calls = Vec::from_iter((1..=20).flat_map(convoy));
        let (dumps, skipped) = dumps(&calls, &[]);
        assert_eq!(Vec::from_iter(dumps.iter().map(|(ms, _)| *ms)), [5500, 10_500, 15_500, 70_500]);
        assert_eq!(skipped, 16);
    }

    #[test]
    fn signals_get_one_a_second() {
        assert_eq!(dumps(&[], &[2000, 2100, 2500]).0, [(2300, None), (3600, None)]);
    }

    #[test]
    fn a_hang_between_bursts_waits_until_one_has_seen_most_of_it() {
        let hang = [stall(0, Fate::Open)];
        let ripe_ms = |noticed_ms: u64, burst_ms: u64| {
            let mut trigger = Trigger::default();
            (noticed_ms..).step_by(100).find(|now_ms| {
                let burst_ns = (burst_ms <= *now_ms).then(|| burst_ms * MS);
                trigger.step(now_ms * MS, &hang, burst_ns).is_some()
            })
        };
        assert_eq!(ripe_ms(300, 400), Some(2200));
        assert_eq!(ripe_ms(3000, 3100), Some(9400));
        assert_eq!(ripe_ms(300, 3300), Some(10_000));
        assert_eq!(ripe_ms(3000, u64::MAX), Some(8100));
    }

    #[test]
    fn a_hang_that_turns_out_to_be_no_request_hides_no_later_stall() {
        let (mut trigger, hang) = (Trigger::default(), [stall(0, Fate::Unread)]);
        let actions = [2200, 2600].map(|now_ms| trigger.step(now_ms * MS, &hang, Some(0)));
        assert_eq!(actions, [Some(Action::TakeWaits), Some(Action::Dump(Some(hang[0])))]);
        assert_eq!(trigger.step(3000 * MS, &[], Some(0)), None);
        assert!(trigger.end(stall(20_000, Fate::Ended { duration_ns: 200 * MS })));
    }
}
