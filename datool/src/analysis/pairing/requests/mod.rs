//! Makes requests of the reads and writes on connections, and finds their critical paths.
//!
//! This file keeps the open `turn` of each accepted connection, and `endings` counts it. `unread` has the requests
//! that are yet to be read. If the analysis yields intervals, `paths` also has each leg of a turn explained by a
//! `walk`. That goes through the `scene`, which has a `trail` for each thread, and in `hops` through what `upstreams`
//! were asked.
//!
//! A path needs all events, so only a request that lies inside one burst gets its own. One that still hangs at the
//! end gets the part in the last burst, if that is most of it.
//!
//! A request is yielded whole when it is over: its entry, and then its call. Memory follows the connections that
//! were active in the last seconds, and is bounded. An idle connection takes none.

mod endings;
mod hops;
mod paths;
mod scene;
mod trail;
mod turn;
mod unread;
mod upstreams;
mod walk;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

pub(super) use self::{endings::add_counted, paths::Surroundings};
use self::{
    endings::{EndedTurn, Ending},
    paths::{Leg, LegKind, Paths},
    turn::{Read, Touch, Turn, TurnId},
    unread::Unread,
};
use crate::{
    analysis::{
        Apart, Entry, Interval, OpenRequest, RequestProgress, Sampling, StackId, Stage, Values,
        Wait, totals::aggregator::Aggregator,
    },
    event::{Event, Level, SocketStep, Transfer},
};

/// The most turns that can be open at once.
pub(in crate::analysis) const MAX_OPEN_TURNS: usize = 1 << 16;
/// What comes with a transfer, from its thread.
pub(super) struct Origin<'a> {
    pub(super) event: &'a Event,
    /// A stack id that no other has, for the turn that may begin.
    pub(super) stack: StackId,
    pub(super) label: Option<Values>,
    pub(super) trace_begin_ns: u64,
}

#[derive(Default)]
pub(in crate::analysis) struct Requests {
    /// By socket. Each is boxed, since a table that is never full would take several times their size.
    open: FxHashMap<u32, Box<Turn>>,
    started: TurnId,
    unread: Unread,
    /// `None` unless the analysis yields intervals.
    paths: Option<Paths>,
    ended: VecDeque<EndedTurn>,
    now_ns: u64,
    next_tidying_ns: u64,
    /// The trace's level, and since when it has had that.
    level: Level,
    level_since_ns: u64,
    /// Since when the sockets have been watched without a break.
    watched_since_ns: u64,
}

impl Requests {
    /// Call this before the first transfer, if the analysis yields intervals.
    pub(super) fn find_paths(&mut self) {
        self.paths.get_or_insert_default();
    }

    pub(super) fn change_level(&mut self, level: Level, time_ns: u64, aggregator: &mut Aggregator) {
        self.now_ns = self.now_ns.max(time_ns);
        if level == Level::Off {
            self.pause(aggregator);
        } else if self.level == Level::Off {
            self.watched_since_ns = time_ns;
        }
        if let Some(paths) = self.paths.as_mut().filter(|_| level == Level::Full) {
            // Their answers may have come unseen.
            paths.upstreams.forget_questions();
        }
        (self.level, self.level_since_ns) = (level, time_ns);
    }

    /// Those that look like requests so far, and whose arrival is known.
    pub(in crate::analysis) fn open_requests(&self) -> impl Iterator<Item = OpenRequest> {
        let is_request = |turn: &&Turn| turn.is_start_known && turn.apart(false).is_none();
        let read = self.open.values().map(|turn| &**turn).filter(is_request).map(|turn| {
            let (progress, reached_ns) = match turn.has_reply() {
                true if turn.is_plainly_answered() => {
                    (RequestProgress::Answered, turn.reached_ns())
                }
                true => (RequestProgress::Answering, turn.reached_ns()),
                false => (RequestProgress::Unanswered, turn.end_of_data_ns.unwrap_or(self.now_ns)),
            };
            OpenRequest {
                function: turn.entry.function,
                start_ns: turn.entry.start_ns,
                reached_ns,
                progress,
                may_be_one_way: !turn.has_reply() && !turn.needs_reply(),
            }
        });
        read.chain(self.unread.all().map(|(function, start_ns, reached_ns)| OpenRequest {
            function,
            start_ns,
            reached_ns,
            progress: RequestProgress::Unread,
            may_be_one_way: false,
        }))
    }

    /// When the present burst began, if there is one.
    fn burst_ns(&self) -> Option<u64> {
        (self.level == Level::Full).then_some(self.level_since_ns)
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
        let touch = Touch { time_ns: transfer.time_ns(self.now_ns), pid, tid };
        let is_accepted = transfer.has(Transfer::ACCEPTED);
        match transfer.step {
            SocketStep::Read(opening) => {
                let watched_since_ns = origin.trace_begin_ns.max(self.watched_since_ns);
                let arrived_ns = transfer.arrived_ns(transfer.time_ns(time_ns));
                let arrived_ns = arrived_ns.filter(|ns| *ns >= watched_since_ns);
                let read = Read { touch, arrived_ns, opening, transfer };
                if let Some(paths) = &mut self.paths {
                    paths.scene.note_sender(transfer.sender_pid);
                }
                if is_accepted {
                    self.unread.note_read(transfer.site, transfer.arrived_ns(touch.time_ns), touch);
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
            SocketStep::Close
            | SocketStep::Gone
            | SocketStep::Unsent
            | SocketStep::Drops
            | SocketStep::UnseenRead
            | SocketStep::Unread => {
                self.socket_event(transfer, origin.event, aggregator);
            }
        }
    }

    /// Takes a transfer that is no read and no write, and the event that has brought it.
    pub(super) fn socket_event(
        &mut self,
        transfer: Transfer,
        event: &Event,
        aggregator: &mut Aggregator,
    ) {
        self.now_ns = self.now_ns.max(event.time_ns);
        let (socket, now_ns) = (transfer.socket, self.now_ns);
        match transfer.step {
            SocketStep::Unsent => self.hold(transfer),
            SocketStep::Unread => self.note_unread(transfer, event, aggregator),
            step @ (SocketStep::Drops | SocketStep::UnseenRead) => {
                let apart = if step == SocketStep::Drops { Apart::Dropped } else { Apart::Unseen };
                if let Some(site) = aggregator.functions.site(transfer.site) {
                    endings::count_apart(
                        site.function as usize,
                        apart,
                        transfer.bytes.into(),
                        self.level,
                        aggregator,
                    );
                }
            }
            step => match (self.open.remove(&socket), &mut self.paths) {
                (Some(turn), _) if step == SocketStep::Gone && !turn.has_reply() => {
                    self.end(*turn, Ending::Unseen, aggregator);
                }
                (Some(turn), _) => self.end(*turn, Ending::Seen { time_ns: now_ns }, aggregator),
                (None, Some(paths)) if step == SocketStep::Gone => {
                    paths.upstreams.forget_socket(socket)
                }
                (None, Some(paths)) => paths.upstreams.close(socket, now_ns),
                (None, None) => {}
            },
        }
    }

    /// Notes that the end of a reply has not left its socket by now.
    fn hold(&mut self, unsent: Transfer) {
        let stage = if unsent.has(Transfer::NAGLE) { Stage::Nagle } else { Stage::ClientReads };
        let burst_ns = self.burst_ns();
        if let Some(turn) = self.open.get_mut(&{ unsent.socket }) {
            turn.goes_on_in(burst_ns);
            let touches = [turn.reached_ns(), self.now_ns].map(|ns| turn.last.at(ns));
            turn.hold(self.now_ns, stage);
            Self::add_leg(&mut self.paths, turn, LegKind::ForClient(stage), touches);
        }
    }

    fn add_leg(paths: &mut Option<Paths>, turn: &Turn, kind: LegKind, [from, to]: [Touch; 2]) {
        if let Some(paths) = paths.as_mut().filter(|_| turn.needs_path()) {
            let Turn { id, link, first_read_ns, .. } = *turn;
            paths.add_leg(Leg { turn: id, link, first_read_ns, kind, from, to });
        }
    }

    /// Marks must be in order, and a late one would not be.
    fn mark(&mut self, touch: Touch, is_read: bool, earlier: Option<Touch>) {
        let is_seen_in_time = self.level == Level::Full && touch.time_ns == self.now_ns;
        if let Some(paths) = self.paths.as_mut().filter(|_| is_seen_in_time) {
            paths.scene.mark(touch, is_read, earlier);
        }
    }

    fn read(&mut self, read: Read, origin: Origin<'_>, aggregator: &mut Aggregator) {
        let Read { touch, arrived_ns, transfer, .. } = read;
        let (socket, burst_ns) = (transfer.socket, self.burst_ns());
        if let Some(turn) = self.open.get_mut(&socket).filter(|turn| !turn.is_ended_by(read)) {
            turn.goes_on_in(burst_ns);
            let last = turn.last;
            let arrival = last.at(arrived_ns.unwrap_or(0).max(last.time_ns).min(touch.time_ns));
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
        let mut turn = Turn::new(id, entry, read, earlier.as_deref_mut());
        turn.label = origin.label;
        turn.burst_ns = burst_ns.filter(|ns| *ns <= start_ns && !transfer.has(Transfer::LATE));
        if let Some(earlier) = earlier {
            let time_ns = earlier.last.time_ns;
            self.end(*earlier, Ending::Seen { time_ns }, aggregator);
        }
        let queue = if transfer.has(Transfer::BEFORE_ACCEPT) {
            Stage::AcceptQueue
        } else {
            Stage::ReceiveQueue
        };
        Self::add_leg(&mut self.paths, &turn, LegKind::Queue(queue), [touch.at(start_ns), touch]);
        self.open.insert(socket, Box::new(turn));
        self.mark(touch, true, None);
    }

    fn write(
        &mut self,
        touch: Touch,
        transfer: Transfer,
        origin: Origin<'_>,
        aggregator: &mut Aggregator,
    ) {
        let (socket, burst_ns) = (transfer.socket, self.burst_ns());
        let Some(turn) = self.open.get_mut(&socket) else {
            if let Some((id, entry)) = self.begin(transfer, touch.time_ns, origin.stack, aggregator)
            {
                let mut turn = Turn::unasked(id, entry, touch);
                turn.write(touch, transfer);
                self.open.insert(socket, Box::new(turn));
            }
            return;
        };
        if turn.is_closed_by(transfer) {
            return;
        }
        turn.goes_on_in(burst_ns);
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
        if !turn.has_reply() || turn.end_of_data_ns.is_some() || turn.is_socket_full() {
            turn.end_of_data_ns.get_or_insert(self.now_ns);
        } else if let Some(turn) = self.open.remove(&socket) {
            let time_ns = turn.last.time_ns;
            self.end(*turn, Ending::Seen { time_ns }, aggregator);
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
}
