//! Finds the stalls of all a worker's servers, and says which dump is due.

use std::{collections::BTreeMap, ops::Range};

use super::{
    subjects::Subject,
    trigger::{Action, Fate, Rate, Stall, Trigger},
};
use crate::{
    analysis::{
        CallInterval, OpenRequest, Outcome, Reason, RequestProgress, questions::meter::Meter,
    },
    capture::OwnerId,
    event::FunctionKind,
};

/// A pause of the whole node stalls all its servers at once, and each dump takes CPU time.
const SHARED_RATE: Rate = Rate { burst: 10, interval_ns: 10_000_000_000 };
/// The open calls are looked through at most this often.
const STEP_NS: u64 = 40_000_000;

#[derive(Default)]
pub(super) struct Stalls {
    /// Each with one of its owner's functions.
    triggers: BTreeMap<OwnerId, (Trigger, usize)>,
    /// When the dumps of a forerunner will have been paid for, and those of all servers together.
    first_paid_ns: u64,
    shared_paid_ns: u64,
    next_step_ns: u64,
    /// The start of the oldest request that is over its limit, and will soon show whether it is a stall.
    undecided_since_ns: Option<u64>,
    /// The start of the burst that is going on, if there is one. A trace without levels is one burst.
    pub(super) burst_ns: Option<u64>,
    /// Whether the threads that are waiting should be asked for their stacks.
    pub(super) wants_waits: bool,
}

impl Stalls {
    pub(super) fn new(paid_ns: u64) -> Self {
        Self { first_paid_ns: paid_ns, burst_ns: Some(0), ..Self::default() }
    }

    fn trigger(&mut self, owner: OwnerId, function: Option<usize>) -> &mut Trigger {
        let new = || (Trigger::new(self.first_paid_ns), 0);
        let (trigger, known) = self.triggers.entry(owner).or_insert_with(new);
        *known = function.unwrap_or(*known);
        trigger
    }

    /// The dump of a lone target is about its oldest open stall, if it has one. One of several is about none.
    pub(super) fn signal(&mut self, has_several_targets: bool) {
        self.trigger(if has_several_targets { OwnerId::MAX } else { 0 }, None).signal();
    }

    /// Takes a call that has ended. Says whether its function's tally must leave it to the next dump.
    pub(super) fn end(&mut self, call: &CallInterval, subject: &mut Subject) -> bool {
        let Some(limit) = subject.limit() else { return false };
        let is_complete = matches!(call.outcome, Outcome::Returned(_));
        if let Some(baseline) = subject.baseline().filter(|_| is_complete) {
            baseline.add(1, call.duration_ns, call.end_ns);
        }
        let is_silent = call.outcome == Outcome::Incomplete(Reason::NoReply);
        let may_be_stall =
            call.was_entered && call.is_timed() && (!is_silent || subject.usually_replies());
        subject.answered_turns += u64::from(matches!(call.outcome, Outcome::Returned(1..)));
        subject.silent_turns += u64::from(is_silent);
        let duration_ns = if may_be_stall { call.duration_ns } else { 0 };
        let stall = Stall {
            function: call.entry.function,
            start_ns: call.entry.start_ns,
            limit,
            fate: Fate::Ended { duration_ns },
            is_withheld: is_complete && subject.kind != FunctionKind::Request,
            has_had_dump: false,
        };
        self.trigger(subject.owner_id, Some(stall.function)).end(stall) && stall.is_withheld
    }

    /// Those that are over their limits and not counted yet, oldest first, by their owners.
    fn open(
        &mut self,
        (meter, subjects): (&Meter, &[Subject]),
        counted_ns: &Range<u64>,
        now_ns: u64,
    ) -> BTreeMap<OwnerId, Vec<Stall>> {
        let mut by_owner: BTreeMap<OwnerId, Vec<Stall>> = BTreeMap::new();
        let over_limit = |function: usize, start_ns: u64, fate: Fate, reached_ns: u64| {
            let limit =
                subjects.get(function)?.limit().filter(|_| counted_ns.contains(&start_ns))?;
            Some(Stall { function, start_ns, limit, fate, is_withheld: false, has_had_dump: false })
                .filter(|stall| stall.is_over_limit(reached_ns))
        };
        let mut add = |stall: Stall| {
            by_owner.entry(subjects[stall.function].owner_id).or_default().push(stall)
        };
        let calls = meter.open_calls();
        calls
            .filter_map(|it| over_limit(it.function, it.start_ns, Fate::Open, now_ns))
            .for_each(&mut add);

        self.undecided_since_ns = None;
        let is_awaited = |request: &OpenRequest| {
            !request.may_be_one_way
                || subjects.get(request.function).is_some_and(Subject::usually_replies)
        };
        for request in meter.open_requests().filter(is_awaited) {
            let fate = match request.progress {
                RequestProgress::Unread => Fate::Unread,
                RequestProgress::Unanswered => Fate::Open,
                RequestProgress::Answering | RequestProgress::Answered => {
                    Fate::Ended { duration_ns: request.reached_ns.saturating_sub(request.start_ns) }
                }
            };
            match over_limit(request.function, request.start_ns, fate, request.reached_ns) {
                Some(stall) if request.progress == RequestProgress::Answering => {
                    let since_ns = self.undecided_since_ns.get_or_insert(stall.start_ns);
                    *since_ns = stall.start_ns.min(*since_ns);
                }
                Some(stall) => add(stall),
                None => {}
            }
        }
        by_owner.values_mut().for_each(|stalls| stalls.sort_by_key(|stall| stall.start_ns));
        by_owner
    }

    /// Returns the dump that is due, now that the stream has reached `now_ns`. That of a signal has no stall.
    pub(super) fn step(
        &mut self,
        (meter, subjects): (&Meter, &mut [Subject]),
        counted_ns: &Range<u64>,
        now_ns: u64,
    ) -> Option<Option<Stall>> {
        if now_ns < self.next_step_ns {
            return None;
        }
        self.next_step_ns = now_ns + STEP_NS;
        subjects.iter_mut().filter_map(Subject::baseline).for_each(|it| it.pass_time(now_ns));
        let has_limits = subjects.iter().any(|subject| subject.rule.is_some());
        let open = if has_limits {
            self.open((meter, subjects), counted_ns, now_ns)
        } else {
            BTreeMap::new()
        };
        for (owner, stalls) in &open {
            self.trigger(*owner, stalls.first().map(|stall| stall.function));
        }
        for (owner, (trigger, _)) in &mut self.triggers {
            match trigger.step(now_ns, open.get(owner).map_or(&[], Vec::as_slice), self.burst_ns) {
                Some(Action::TakeWaits) => self.wants_waits = true,
                Some(Action::Dump(Some(stall)))
                    if subjects[stall.function].kind == FunctionKind::Request =>
                {
                    if SHARED_RATE.allows(self.shared_paid_ns, now_ns) {
                        SHARED_RATE.charge(&mut self.shared_paid_ns, now_ns);
                        return Some(Some(stall));
                    }
                    trigger.skipped += 1;
                }
                Some(Action::Dump(stall)) => return Some(stall),
                None => {}
            }
        }
        None
    }

    /// The dumps that were still to come at the stream's end.
    pub(super) fn finish(&mut self, now_ns: u64) -> Vec<Option<Stall>> {
        let actions = self.triggers.values_mut().filter_map(|(trigger, _)| trigger.finish(now_ns));
        let dumps = actions.filter_map(|action| match action {
            Action::Dump(stall) => Some(stall),
            Action::TakeWaits => None,
        });
        dumps.take(SHARED_RATE.burst as usize).collect()
    }

    /// Since when the stream must be kept for the next dumps.
    pub(super) fn start_ns(&self) -> Option<u64> {
        let own = self.triggers.values().filter_map(|(trigger, _)| trigger.stall_start_ns());
        own.chain(self.undecided_since_ns).min()
    }

    pub(super) fn has_hang_to_dump(&self) -> bool {
        self.triggers.values().any(|(trigger, _)| trigger.awaits_hang())
    }

    pub(super) fn has_dump_to_come(&self) -> bool {
        self.triggers.values().any(|(trigger, _)| trigger.stall_start_ns().is_some())
    }

    /// The stalls since the last call that have had no dump, each number with one of its server's functions.
    pub(super) fn take_skipped(&mut self) -> Vec<(usize, u64)> {
        let all = self
            .triggers
            .values_mut()
            .map(|(it, function)| (*function, std::mem::take(&mut it.skipped)));
        all.filter(|(_, skipped)| *skipped > 0).collect()
    }

    /// When the first server will have paid for its dumps so far. A successor holds that against all.
    pub(super) fn paid_ns(&self) -> u64 {
        self.triggers
            .values()
            .map(|(trigger, _)| trigger.paid_ns)
            .min()
            .unwrap_or(self.first_paid_ns)
    }
}
