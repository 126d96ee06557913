//! Ends turns, counts them, and yields the requests among them once their paths are known.

use std::sync::Arc;

use super::{
    MAX_OPEN_TURNS, Requests, Surroundings,
    paths::{LegKind, Paths},
    turn::{Turn, TurnId},
    walk::segment,
};
use crate::{
    analysis::{
        Apart, CallInterval, Interval, Outcome, Reason, Request, Stage, Wait,
        totals::aggregator::Aggregator,
    },
    event::{CountedTurns, Level},
};

/// A reply has ended once its connection has been silent for this long.
const SILENCE_NS: u64 = 10_000_000_000;
const TIDYING_INTERVAL_NS: u64 = 500_000_000;

/// How a turn came to its end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    /// The next one began, or its connection closed. It is known to have been open until this moment.
    Seen {
        time_ns: u64,
    },
    /// Its connection was closed unseen, and it has no reply.
    Unseen,
    /// It has a reply, and nothing more has come.
    Silence,
    /// The trace ends, or pauses its timing of requests. `reason` says which, for a turn that is cut short.
    TraceEnd {
        time_ns: u64,
        reason: Reason,
    },
    GivenUp(Reason),
}

/// A turn that has ended, and waits until its last legs have been walked.
pub(super) struct EndedTurn {
    due_ns: u64,
    id: TurnId,
    link: u32,
    /// So far its path has only the time that no burst has seen.
    request: Request,
    /// `None` if it is no request, or nobody has asked about its listener.
    call: Option<CallInterval>,
}

/// What has become of a turn, and until when it is known to have lasted.
fn outcome_of(turn: &Turn, ending: Ending) -> (Outcome, u64) {
    let is_answered = turn.has_reply() && !turn.is_socket_full();
    let end_ns = match ending {
        Ending::GivenUp(reason) => return (Outcome::Incomplete(reason), turn.entry.start_ns),
        // The close of a Unix socket is never seen.
        Ending::TraceEnd { .. } if !turn.has_reply() && turn.end_of_data_ns.is_some() => {
            return outcome_of(turn, Ending::Unseen);
        }
        Ending::Unseen => {
            return (
                Outcome::Incomplete(Reason::NoReply),
                turn.end_of_data_ns.unwrap_or(0).max(turn.last.time_ns),
            );
        }
        Ending::TraceEnd { time_ns, reason } if !is_answered => {
            return (Outcome::Incomplete(reason), time_ns);
        }
        Ending::TraceEnd { time_ns, reason } if turn.may_go_on(time_ns) => {
            return (Outcome::Incomplete(reason), turn.reached_ns());
        }
        Ending::Seen { time_ns } if !turn.has_reply() && turn.needs_reply() => time_ns,
        Ending::Seen { time_ns } if !turn.has_reply() => {
            return (Outcome::Incomplete(Reason::NoReply), time_ns);
        }
        _ => turn.reached_ns(),
    };
    if !turn.is_start_known {
        return (Outcome::Incomplete(Reason::EntryNotSeen), end_ns);
    }
    (Outcome::Returned(turn.has_reply().into()), end_ns)
}

fn is_wanted(listener: usize, aggregator: &Aggregator) -> bool {
    let totals = &aggregator.functions.totals[listener];
    totals.is_reported && (!aggregator.has_focus || totals.is_focus)
}

pub(super) fn count_apart(
    function: usize,
    apart: Apart,
    count: u64,
    level: Level,
    aggregator: &mut Aggregator,
) {
    if is_wanted(function, aggregator) {
        aggregator.functions.totals[function].count_apart(apart, count);
        if let Some(intervals) = &mut aggregator.intervals {
            intervals.push(Interval::UntimedTurns {
                function,
                apart,
                count,
                is_in_burst: level == Level::Full,
            });
        }
    }
}

pub(in crate::analysis::pairing) fn add_counted(turns: &CountedTurns, aggregator: &mut Aggregator) {
    let function = aggregator.functions.site(turns.site).map(|site| site.function as usize);
    if let Some(function) = function.filter(|function| is_wanted(*function, aggregator)) {
        aggregator.functions.totals[function].add_counted(turns);
        if let Some(intervals) = &mut aggregator.intervals {
            intervals.push(Interval::Counted { function, turns: Arc::new(turns.clone()) });
        }
    }
}

impl Requests {
    /// Ends a quarter of the turns: the oldest of those that have a reply, and only then any others.
    pub(super) fn make_room(&mut self, aggregator: &mut Aggregator) {
        let rank = |turn: &Turn| (!turn.has_reply(), turn.last.time_ns, turn.id);
        let mut ranks = Vec::from_iter(self.open.values().map(|turn| rank(turn)));
        let (_, &mut highest, _) = ranks.select_nth_unstable(MAX_OPEN_TURNS / 4);
        let ending = |turn: &Turn| {
            let ending = if turn.has_reply() {
                Ending::Silence
            } else {
                Ending::GivenUp(Reason::TooManyOpen)
            };
            (rank(turn) <= highest).then_some(ending)
        };
        self.end_each(ending, aggregator);
    }

    /// Ends the turns for which `ending` has one, in the order of their starts.
    fn end_each(&mut self, ending: impl Fn(&Turn) -> Option<Ending>, aggregator: &mut Aggregator) {
        let mut turns = Vec::from_iter(self.open.extract_if(|_, turn| ending(turn).is_some()));
        turns.sort_unstable_by_key(|(_, turn)| turn.id);
        for (_, turn) in turns {
            if let Some(ending) = ending(&turn) {
                self.end(*turn, ending, aggregator);
            }
        }
    }

    /// Counts a turn. Its interval follows when its path is known.
    pub(super) fn end(&mut self, turn: Turn, ending: Ending, aggregator: &mut Aggregator) {
        let rest = match turn.held() {
            Some((_, stage)) => LegKind::Whole(stage),
            None if turn.is_socket_full() => LegKind::Whole(Stage::ClientReads),
            None => LegKind::Unfinished,
        };
        self.end_with_leg(turn, rest, ending, aggregator);
    }

    /// The same, where the `rest` of its time since its last touch is known.
    pub(super) fn end_with_leg(
        &mut self,
        mut turn: Turn,
        rest: LegKind,
        ending: Ending,
        aggregator: &mut Aggregator,
    ) {
        let Turn { entry, last, .. } = turn;
        let (outcome, end_ns) = outcome_of(&turn, ending);
        if end_ns > turn.reached_ns() {
            turn.goes_on_in(self.burst_ns());
        }
        let hangs = outcome == Outcome::Incomplete(Reason::StillRunning);
        let joined_ns =
            self.burst_ns().filter(|_| hangs).and_then(|ns| turn.join_burst(ns, end_ns));
        let touches = [joined_ns.unwrap_or(last.time_ns), end_ns].map(|ns| last.at(ns));
        Self::add_leg(&mut self.paths, &turn, rest, touches);

        let duration_ns = end_ns.saturating_sub(entry.start_ns);
        let queue_ns = turn.first_read_ns.saturating_sub(entry.start_ns);
        let apart = turn.apart(matches!(ending, Ending::Seen { .. }));
        let is_counted = apart.is_none() && is_wanted(entry.function, aggregator);
        let totals = &mut aggregator.functions.totals[entry.function];
        match (apart, outcome) {
            (Some(apart), _) => {
                count_apart(entry.function, apart, 1, self.level, aggregator);
            }
            _ if !is_counted => {}
            (None, Outcome::Incomplete(reason)) => totals.incomplete(reason, duration_ns),
            (None, _) => {
                totals.complete(duration_ns, Some(turn.has_reply().into()));
                totals.queued(queue_ns);
            }
        }
        if aggregator.intervals.is_none() {
            return;
        }
        let call = is_counted.then(|| CallInterval {
            entry,
            was_entered: true,
            end_ns: entry.start_ns + duration_ns,
            duration_ns,
            self_ns: 0,
            unknown_ns: 0,
            off_cpu_ns: 0,
            outcome,
            cpu: aggregator.cpu,
            values: turn.label,
            request: None,
        });
        let Turn { id, link, client_pid, .. } = turn;
        let mut request = Request { queue_ns, client_pid, ..Request::default() };
        request.is_between_bursts = turn.burst_ns.is_none();
        let unseen_until_ns = if request.is_between_bursts { Some(end_ns) } else { joined_ns };
        request.path.extend(
            unseen_until_ns
                .map(|ns| segment(last, [entry.start_ns, ns], Stage::Waiting(Wait::Unknown))),
        );
        let due_ns = Paths::due_ns(self.now_ns);
        self.ended.push_back(EndedTurn { due_ns, id, link, request, call });
    }

    /// Does what has become due by this moment of the stream.
    pub(in crate::analysis::pairing) fn advance(
        &mut self,
        now_ns: u64,
        around: Surroundings<'_>,
        aggregator: &mut Aggregator,
    ) {
        self.now_ns = self.now_ns.max(now_ns);
        let now_ns = self.now_ns;
        self.yield_due(now_ns, around, aggregator);
        if now_ns >= self.next_tidying_ns {
            self.next_tidying_ns = now_ns.saturating_add(TIDYING_INTERVAL_NS);
            let is_silent = |turn: &Turn| {
                (!turn.is_asked() || (turn.has_reply() && !turn.is_socket_full()))
                    && now_ns - turn.reached_ns() >= SILENCE_NS
            };
            self.end_each(|turn| is_silent(turn).then_some(Ending::Silence), aggregator);
            self.unread.forget_old(now_ns);
            if let Some(paths) = &mut self.paths {
                paths.forget_old(now_ns, around.is_alive);
            }
        }
    }

    fn yield_due(&mut self, now_ns: u64, around: Surroundings<'_>, aggregator: &mut Aggregator) {
        if let Some(paths) = &mut self.paths {
            paths.walk_due_legs(now_ns, around, &aggregator.functions);
        }
        while let Some(ended) = self.ended.pop_front_if(|ended| ended.due_ns <= now_ns) {
            let EndedTurn { id, link, mut request, call, .. } = ended;
            if let Some(paths) = &mut self.paths {
                let mut path = paths.take_path(id);
                if !request.is_between_bursts {
                    if let Some(unseen) = request.path.pop() {
                        path.retain(|seen| seen.start_ns >= unseen.end_ns);
                        path.insert(0, unseen);
                    }
                    request.path = path;
                    request.is_from_server = paths.is_from_server(link);
                }
            }
            if let Some((mut call, intervals)) = call.zip(aggregator.intervals.as_mut()) {
                if call.duration_ns == 0 {
                    request.path.clear();
                }
                call.request = Some(Arc::new(request));
                intervals.extend([Interval::Entry(call.entry), Interval::Call(call)]);
            }
        }
    }

    /// Gives up all open turns, since any of them may have gone on among lost events.
    pub(in crate::analysis::pairing) fn lose_events(&mut self, aggregator: &mut Aggregator) {
        if !self.open.is_empty() {
            self.end_each(|_| Some(Ending::GivenUp(Reason::EventsLost)), aggregator);
        }
    }

    /// Ends all turns, since nothing more will be seen of them.
    pub(super) fn pause(&mut self, aggregator: &mut Aggregator) {
        let ending = Ending::TraceEnd { time_ns: self.now_ns, reason: Reason::Paused };
        self.end_each(|_| Some(ending), aggregator);
    }

    /// Ends all turns at the end of the trace.
    pub(in crate::analysis::pairing) fn finish(
        &mut self,
        end_ns: u64,
        around: Surroundings<'_>,
        aggregator: &mut Aggregator,
    ) {
        let time_ns = end_ns.max(self.now_ns);
        let earlier_legs = self.paths.as_ref().map_or(0, Paths::waiting_legs);
        self.end_each(
            |_| Some(Ending::TraceEnd { time_ns, reason: Reason::StillRunning }),
            aggregator,
        );
        self.end_unread(aggregator);
        // The path of a request that hangs in an upstream includes that of the upstream's own request. That one has
        // begun later, so the requests that have just been ended are walked newest first.
        self.paths.iter_mut().for_each(|paths| paths.reverse_legs_after(earlier_legs));
        self.yield_due(u64::MAX, around, aggregator);
    }
}
