//! Makes requests of the reads and writes on connections, and finds their critical paths.
//!
//! This file keeps the open `turn` of each accepted connection, and counts it when it ends. If the analysis yields
//! intervals, `paths` also has each leg of a turn explained by a `walk`. That goes through the `scene`, which has a
//! `trail` for each thread, and through what `upstreams` were asked.
//!
//! A request is yielded whole when it is over: its entry, and then its call. Memory follows the connections that
//! were active in the last seconds, and is bounded. An idle connection takes none.

mod paths;
mod scene;
mod trail;
mod turn;
mod upstreams;
mod walk;

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::FxHashMap;

pub(super) use self::paths::Surroundings;
use self::{
    paths::{Leg, LegKind, Paths},
    turn::{Read, Touch, Turn, TurnId},
};
use crate::{
    analysis::{
        Apart, CallInterval, Entry, Interval, Outcome, Reason, Request, Sampling, StackId, Stage,
        Values, Wait, totals::aggregator::Aggregator,
    },
    event::{Event, SocketStep, Transfer},
};

/// The most turns that can be open at once.
pub(in crate::analysis) const MAX_OPEN_TURNS: usize = 1 << 16;
/// A reply has ended once its connection has been silent for this long.
const SILENCE_NS: u64 = 10_000_000_000;
const TIDYING_INTERVAL_NS: u64 = 500_000_000;

/// How a turn came to its end.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// The next one began, or its connection closed. It is known to have been open until this moment.
    Seen {
        time_ns: u64,
    },
    /// It has a reply, and nothing more has come.
    Silence,
    TraceEnd {
        time_ns: u64,
    },
    GivenUp(Reason),
}

/// A turn that has ended, and waits until its last legs have been walked.
struct EndedTurn {
    due_ns: u64,
    id: TurnId,
    link: u32,
    queue_ns: u64,
    /// `None` if it is no request, or nobody has asked about its listener.
    call: Option<CallInterval>,
}

/// What comes with a transfer, from its thread.
pub(super) struct Origin<'a> {
    pub(super) event: &'a Event,
    /// A stack id that no other has, for the turn that may begin.
    pub(super) stack: StackId,
    pub(super) label: Option<Values>,
    pub(super) trace_begin_ns: u64,
}

#[derive(Default)]
pub(super) struct Requests {
    /// By socket.
    open: FxHashMap<u32, Turn>,
    started: TurnId,
    /// `None` unless the analysis yields intervals.
    paths: Option<Paths>,
    ended: VecDeque<EndedTurn>,
    now_ns: u64,
    next_tidying_ns: u64,
}

impl Requests {
    /// Call this before the first transfer, if the analysis yields intervals.
    pub(super) fn find_paths(&mut self) {
        self.paths.get_or_insert_default();
    }

    /// Takes what the threads' trackers have yielded.
    pub(super) fn take_intervals(&mut self, intervals: &[Interval], sampling: &Sampling) {
        if let Some(paths) = &mut self.paths {
            for interval in intervals {
                paths.scene.take(interval, sampling);
            }
        }
    }

    pub(super) fn leave_cpu(&mut self, &Event { time_ns, pid, tid, .. }: &Event, wait: Wait) {
        if let Some(paths) = &mut self.paths {
            paths.scene.trail_at(Touch { time_ns, pid, tid }).leave_cpu(time_ns, wait);
        }
    }

    pub(super) fn transfer(
        &mut self,
        transfer: Transfer,
        origin: Origin<'_>,
        aggregator: &mut Aggregator,
    ) {
        let Event { time_ns, pid, tid, .. } = *origin.event;
        // The legs and the marks must be in order, even if a ring was blocked for a while.
        self.now_ns = self.now_ns.max(time_ns);
        let touch = Touch { time_ns: self.now_ns, pid, tid };
        let is_accepted = transfer.has(Transfer::ACCEPTED);
        match transfer.step {
            SocketStep::Read(opening) => {
                let arrived_ns =
                    transfer.arrived_ns(time_ns).filter(|ns| *ns >= origin.trace_begin_ns);
                let read = Read { touch, arrived_ns, opening, transfer };
                if is_accepted {
                    self.read(read, origin, aggregator);
                } else if let Some(paths) = &mut self.paths {
                    paths.upstreams.read(read);
                }
            }
            SocketStep::Write if is_accepted => self.write(touch, transfer, origin, aggregator),
            SocketStep::Write => {
                if let Some(Paths { scene, upstreams, .. }) = &mut self.paths {
                    upstreams.write(touch, transfer, scene.process(pid).map_or(0, |it| it.served));
                }
            }
            SocketStep::EndOfData => self.end_of_data(transfer.socket, aggregator),
            SocketStep::Close | SocketStep::Gone => {
                if let Some(turn) = self.open.remove(&{ transfer.socket }) {
                    let last = if transfer.step == SocketStep::Close { touch } else { turn.last };
                    self.end(turn, Ending::Seen { time_ns: last.time_ns }, aggregator);
                } else if let Some(paths) = &mut self.paths {
                    paths.upstreams.close(transfer.socket);
                }
            }
        }
    }

    fn add_leg(paths: &mut Option<Paths>, turn: &Turn, kind: LegKind, [from, to]: [Touch; 2]) {
        if let Some(paths) = paths.as_mut().filter(|_| turn.is_asked()) {
            let Turn { id, link, first_read_ns, .. } = *turn;
            paths.add_leg(Leg { turn: id, link, first_read_ns, kind, from, to });
        }
    }

    fn mark(&mut self, touch: Touch, is_read: bool, earlier: Option<Touch>) {
        if let Some(paths) = &mut self.paths {
            paths.scene.mark(touch, is_read, earlier);
        }
    }

    fn read(&mut self, read: Read, origin: Origin<'_>, aggregator: &mut Aggregator) {
        let Read { touch, arrived_ns, transfer, .. } = read;
        let socket = transfer.socket;
        if let Some(turn) = self.open.get_mut(&socket).filter(|turn| !turn.is_ended_by(read)) {
            let last = turn.last;
            let arrival = last.at(arrived_ns.unwrap_or(0).clamp(last.time_ns, touch.time_ns));
            turn.read_more(read);
            turn.label = turn.label.take().or(origin.label);
            Self::add_leg(
                &mut self.paths,
                turn,
                LegKind::Whole(Stage::ClientSends),
                [last, arrival],
            );
            Self::add_leg(&mut self.paths, turn, LegKind::Service, [arrival, touch]);
            return self.mark(touch, true, Some(last));
        }
        let start_ns = arrived_ns.unwrap_or(touch.time_ns);
        let Some((id, entry)) = self.begin(transfer, start_ns, origin.stack, aggregator) else {
            return;
        };
        let mut earlier = self.open.remove(&socket);
        let mut turn = Turn::new(id, entry, read, earlier.as_mut());
        turn.label = origin.label;
        if let Some(earlier) = earlier {
            let time_ns = earlier.last.time_ns;
            self.end(earlier, Ending::Seen { time_ns }, aggregator);
        }
        let queue = if transfer.has(Transfer::BEFORE_ACCEPT) {
            Stage::AcceptQueue
        } else {
            Stage::ReceiveQueue
        };
        Self::add_leg(&mut self.paths, &turn, LegKind::Queue(queue), [touch.at(start_ns), touch]);
        self.open.insert(socket, turn);
        self.mark(touch, true, None);
    }

    fn write(
        &mut self,
        touch: Touch,
        transfer: Transfer,
        origin: Origin<'_>,
        aggregator: &mut Aggregator,
    ) {
        let socket = transfer.socket;
        let Some(turn) = self.open.get_mut(&socket) else {
            if let Some((id, entry)) = self.begin(transfer, touch.time_ns, origin.stack, aggregator)
            {
                let mut turn = Turn::unasked(id, entry, touch);
                turn.write(touch, transfer);
                self.open.insert(socket, turn);
            }
            return;
        };
        if turn.is_closed_by(transfer) {
            return;
        }
        let (last, is_asked) = (turn.last, turn.is_asked());
        let kind =
            if turn.is_socket_full() { LegKind::Whole(Stage::ClientReads) } else { LegKind::Reply };
        turn.write(touch, transfer);
        Self::add_leg(&mut self.paths, turn, kind, [last, touch]);
        if is_asked {
            self.mark(touch, false, Some(last));
        }
    }

    /// A client may shut its side down right after its request, and still wait for the reply.
    fn end_of_data(&mut self, socket: u32, aggregator: &mut Aggregator) {
        let Some(turn) = self.open.get_mut(&socket) else { return };
        if !turn.has_reply() || turn.has_end_of_data || turn.is_socket_full() {
            turn.has_end_of_data = true;
        } else if let Some(turn) = self.open.remove(&socket) {
            let time_ns = turn.last.time_ns;
            self.end(turn, Ending::Seen { time_ns }, aggregator);
        }
    }

    /// Makes room for a turn, and gives it its id and its entry.
    fn begin(
        &mut self,
        transfer: Transfer,
        start_ns: u64,
        stack: StackId,
        aggregator: &mut Aggregator,
    ) -> Option<(TurnId, Entry)> {
        let function = aggregator.functions.site(transfer.site)?.function as usize;
        if self.open.len() >= MAX_OPEN_TURNS {
            self.make_room(aggregator);
        }
        self.started += 1;
        Some((self.started, Entry { start_ns, stack, depth: 0, function }))
    }

    /// Ends a quarter of the turns: the oldest of those that have a reply, and only then any others.
    fn make_room(&mut self, aggregator: &mut Aggregator) {
        let rank = |turn: &Turn| (!turn.has_reply(), turn.last.time_ns, turn.id);
        let mut ranks = Vec::from_iter(self.open.values().map(rank));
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
                self.end(turn, ending, aggregator);
            }
        }
    }

    /// Counts a turn. Its interval follows when its path is known.
    fn end(&mut self, turn: Turn, ending: Ending, aggregator: &mut Aggregator) {
        let Turn { entry, last, .. } = turn;
        let is_answered = turn.has_reply() && !turn.is_socket_full();
        let (outcome, end_ns) = match ending {
            Ending::GivenUp(reason) => (Outcome::Incomplete(reason), entry.start_ns),
            Ending::TraceEnd { time_ns } if !is_answered => {
                (Outcome::Incomplete(Reason::StillRunning), time_ns)
            }
            Ending::Seen { time_ns } if !turn.has_reply() => {
                (Outcome::Incomplete(Reason::NoReply), time_ns)
            }
            _ if !turn.is_start_known => (Outcome::Incomplete(Reason::EntryNotSeen), last.time_ns),
            _ => (Outcome::Returned(0), last.time_ns),
        };
        let rest = if turn.is_socket_full() {
            LegKind::Whole(Stage::ClientReads)
        } else {
            LegKind::Unfinished
        };
        Self::add_leg(&mut self.paths, &turn, rest, [last, last.at(end_ns)]);

        let duration_ns = end_ns.saturating_sub(entry.start_ns);
        let queue_ns = turn.first_read_ns.saturating_sub(entry.start_ns);
        let apart = turn.apart(matches!(ending, Ending::Seen { .. }));
        let totals = &mut aggregator.functions.totals[entry.function];
        let is_wanted = totals.is_reported && (!aggregator.has_focus || totals.is_focus);
        match (apart, outcome) {
            _ if !is_wanted => {}
            (Some(apart), _) => totals.count_apart(apart),
            (None, Outcome::Incomplete(reason)) => totals.incomplete(reason, duration_ns),
            (None, _) => totals.complete_request(duration_ns, queue_ns),
        }
        let Some(intervals) = aggregator.intervals.as_mut().filter(|_| self.paths.is_some()) else {
            return;
        };
        if is_wanted && apart.is_some_and(Apart::hides_requests) {
            intervals.push(Interval::UntimedTurn { function: entry.function });
        }
        let call = (is_wanted && apart.is_none()).then(|| CallInterval {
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
        let due_ns = Paths::due_ns(self.now_ns);
        self.ended.push_back(EndedTurn { due_ns, id: turn.id, link: turn.link, queue_ns, call });
    }

    /// Does what has become due by this moment of the stream.
    pub(super) fn advance(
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
                    && now_ns - turn.last.time_ns >= SILENCE_NS
            };
            self.end_each(|turn| is_silent(turn).then_some(Ending::Silence), aggregator);
            if let Some(paths) = &mut self.paths {
                paths.forget_old(now_ns, around.is_alive);
            }
        }
    }

    fn yield_due(&mut self, now_ns: u64, around: Surroundings<'_>, aggregator: &mut Aggregator) {
        let Some(paths) = &mut self.paths else { return };
        paths.walk_due_legs(now_ns, around, &aggregator.functions);
        while let Some(ended) = self.ended.pop_front_if(|ended| ended.due_ns <= now_ns) {
            let path = paths.take_path(ended.id);
            if let Some((mut call, intervals)) = ended.call.zip(aggregator.intervals.as_mut()) {
                let is_from_server = paths.is_from_server(ended.link);
                let path = if call.duration_ns == 0 { Vec::new() } else { path };
                call.request =
                    Some(Arc::new(Request { queue_ns: ended.queue_ns, is_from_server, path }));
                intervals.extend([Interval::Entry(call.entry), Interval::Call(call)]);
            }
        }
    }

    /// Gives up all open turns, since any of them may have gone on among lost events.
    pub(super) fn lose_events(&mut self, aggregator: &mut Aggregator) {
        if !self.open.is_empty() {
            self.end_each(|_| Some(Ending::GivenUp(Reason::EventsLost)), aggregator);
        }
    }

    /// Ends all turns at the end of the trace.
    pub(super) fn finish(
        &mut self,
        end_ns: u64,
        around: Surroundings<'_>,
        aggregator: &mut Aggregator,
    ) {
        let time_ns = end_ns.max(self.now_ns);
        self.end_each(|_| Some(Ending::TraceEnd { time_ns }), aggregator);
        self.yield_due(u64::MAX, around, aggregator);
    }
}
