//! Puts each request's path together, leg by leg.
//!
//! A *leg* is the time between two of a request's touches. It is walked a moment after it has ended, because
//! what belongs to it can come a little later in the stream: an upstream's write is stamped when it returns, and
//! by then its client may have read it and replied.

use std::{collections::VecDeque, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    scene::Scene,
    turn::{Touch, TurnId},
    upstreams::{Exchange, Upstreams},
    walk::{Describe, Walk},
};
use crate::{
    analysis::{Sampling, Segment, Stage, Wait, totals::functions::Functions},
    event::SiteId,
};

/// How long after its end a leg is walked.
const DELAY_NS: u64 = 5_000_000;
/// How far back a path can be followed through short waits and samples. One long wait can begin earlier.
const MEMORY_NS: u64 = 10_000_000_000;
/// The most segments in one path. The rest of its time is unknown.
const MAX_SEGMENTS: usize = 1 << 14;
/// The most segments in the paths of all open turns. Beyond that, a path gets only a few.
const MAX_OPEN_SEGMENTS: usize = 1 << 19;
const LEAST_SEGMENTS: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum LegKind {
    /// From an arrival to its read.
    Queue(Stage),
    /// The server had all that it needed of the client.
    Service,
    /// The same, up to a write.
    Reply,
    /// All of it is in this stage.
    Whole(Stage),
    /// The same, for the sake of a traced client alone. Whether the time was the turn's own shows only at its end.
    ForClient(Stage),
    /// From the last touch to the end of the trace, or to a close without a reply.
    Unfinished,
}

#[derive(Clone, Copy)]
pub(super) struct Leg {
    pub(super) turn: TurnId,
    pub(super) link: u32,
    pub(super) first_read_ns: u64,
    pub(super) kind: LegKind,
    pub(super) from: Touch,
    pub(super) to: Touch,
}

/// What walking needs from the rest of the analysis.
#[derive(Clone, Copy)]
pub(in crate::analysis) struct Surroundings<'a> {
    pub(in crate::analysis) sampling: &'a Sampling,
    pub(in crate::analysis) describe: Describe<'a>,
    pub(in crate::analysis) is_alive: &'a dyn Fn(u32) -> bool,
}

#[derive(Default)]
pub(super) struct Paths {
    pub(super) scene: Scene,
    pub(super) upstreams: Upstreams,
    /// The legs that are yet to be walked, in the order of their ends.
    legs: VecDeque<Leg>,
    by_turn: FxHashMap<TurnId, Vec<Segment>>,
    open_segments: usize,
    addresses: FxHashMap<SiteId, Arc<str>>,
}

impl Paths {
    pub(super) fn add_leg(&mut self, leg: Leg) {
        if leg.from.time_ns < leg.to.time_ns {
            self.legs.push_back(leg);
        }
    }

    pub(super) fn waiting_legs(&self) -> usize {
        self.legs.len()
    }

    /// Reverses the order in which the waiting legs will be walked. The first `kept` of them keep their places.
    pub(super) fn reverse_legs_after(&mut self, kept: usize) {
        self.legs.make_contiguous()[kept..].reverse();
    }

    /// When a leg that ends at this moment has been walked.
    pub(super) fn due_ns(end_ns: u64) -> u64 {
        end_ns.saturating_add(DELAY_NS)
    }

    pub(super) fn walk_due_legs(
        &mut self,
        now_ns: u64,
        around: Surroundings<'_>,
        functions: &Functions,
    ) {
        while let Some(leg) = self.legs.pop_front_if(|leg| Self::due_ns(leg.to.time_ns) <= now_ns) {
            let exchanges = self.take_exchanges(leg);
            // An upstream's last write may even be stamped after its client's.
            for exchange in exchanges
                .iter()
                .filter(|it| self.upstreams.lacks_end_of_path(it))
                .collect::<Vec<_>>()
            {
                let late = self.legs.iter().position(|late| late.link == exchange.link);
                if let Some(late) = late.and_then(|index| self.legs.remove(index)) {
                    let its_exchanges = self.take_exchanges(late);
                    self.add_to_path(late, &its_exchanges, around, functions);
                }
            }
            self.add_to_path(leg, &exchanges, around, functions);
        }
    }

    fn take_exchanges(&mut self, leg: Leg) -> Vec<Exchange> {
        let Leg { turn, first_read_ns, from, to, .. } = leg;
        let juggles_requests = self.scene.juggles_requests(to.pid);
        match leg.kind {
            LegKind::Queue(_) | LegKind::Whole(_) | LegKind::ForClient(_) => Vec::new(),
            LegKind::Unfinished if juggles_requests => Vec::new(),
            LegKind::Service | LegKind::Reply if juggles_requests => {
                self.upstreams.take(turn, first_read_ns, [from, to], |_| true)
            }
            // The request stays on one thread, which has waited even for what a helper has asked.
            LegKind::Service | LegKind::Reply | LegKind::Unfinished => {
                let may_be_its = |exchange: &Exchange| {
                    exchange.read.tid == to.tid
                        || self.scene.has_helped(to.tid, [exchange.since, exchange.read])
                };
                let mut exchanges =
                    self.upstreams.take(turn, first_read_ns, [from, to], may_be_its);
                for Exchange { since, read, .. } in &mut exchanges {
                    (*since, *read) = (to.at(since.time_ns), to.at(read.time_ns));
                }
                exchanges
            }
        }
    }

    fn add_to_path(
        &mut self,
        leg: Leg,
        exchanges: &[Exchange],
        around: Surroundings<'_>,
        functions: &Functions,
    ) {
        let segments = self.walk(leg, exchanges, around, functions);
        self.upstreams.add_path(leg.link, &segments, MAX_SEGMENTS);
        if let LegKind::ForClient(_) = leg.kind {
            return;
        }
        let path = self.by_turn.entry(leg.turn).or_default();
        let earlier = path.len();
        let room = MAX_OPEN_SEGMENTS.saturating_sub(self.open_segments);
        let most = (earlier + room).clamp(LEAST_SEGMENTS, MAX_SEGMENTS);
        path.extend(segments);
        self.open_segments += path.len().min(most) - earlier;
        if path.len() > most {
            path.truncate(most);
            path.shrink_to_fit();
            let rest = &mut path[most - 1];
            let (end_ns, stage) = (leg.to.time_ns.max(rest.end_ns), Stage::Waiting(Wait::Unknown));
            *rest = Segment { end_ns, stage, hops: None, wait: None, ..rest.clone() };
        }
    }

    fn walk(
        &mut self,
        leg: Leg,
        exchanges: &[Exchange],
        around: Surroundings<'_>,
        functions: &Functions,
    ) -> Vec<Segment> {
        let Leg { from, to, .. } = leg;
        let Surroundings { sampling, describe, .. } = around;
        let Self { scene, upstreams, addresses, .. } = self;
        let mut walk =
            Walk { scene, sampling, describe, segments: Vec::new(), waits_for_work: Vec::new() };
        let times_ns = [from.time_ns, to.time_ns];
        match leg.kind {
            LegKind::Queue(stage) => walk.queue(from.time_ns, to, stage),
            LegKind::Whole(stage) | LegKind::ForClient(stage) => walk.stage(from, times_ns, stage),
            LegKind::Service | LegKind::Reply | LegKind::Unfinished => {
                let after = exchanges.last().map_or(from, |exchange| exchange.read);
                let unanswered = walk.unanswered(leg.turn, [after, to], upstreams);
                let mut reached = from;
                for exchange in exchanges.iter().chain(&unanswered) {
                    let address = addresses.entry(exchange.site);
                    let address =
                        address.or_insert_with(|| functions.name_of_site(exchange.site).into());
                    walk.service(reached, exchange.since, to);
                    walk.exchange(exchange, Arc::clone(address), upstreams);
                    upstreams.forget_path(exchange);
                    reached = exchange.read;
                }
                let is_unfinished = matches!(leg.kind, LegKind::Unfinished);
                match is_unfinished.then(|| walk.departure_ns(reached, to.time_ns)).flatten() {
                    Some(left_ns) => {
                        walk.own(reached, [reached.time_ns, left_ns]);
                        walk.abandoned(reached, [left_ns, to.time_ns]);
                    }
                    None => walk.service(reached, to, to),
                }
                if matches!(leg.kind, LegKind::Reply) {
                    walk.blame_client_for_full_socket(to);
                }
            }
        }
        let (segments, waits_for_work) = walk.finish();
        for (stack, object) in waits_for_work {
            scene.learn_idle_wait(stack, object, sampling);
        }
        segments
    }

    /// Hands over the path of a turn whose legs have all been walked.
    pub(super) fn take_path(&mut self, turn: TurnId) -> Vec<Segment> {
        let mut path = self.by_turn.remove(&turn).unwrap_or_default();
        self.open_segments -= path.len();
        // A late leg may have been walked before its turn.
        path.sort_by_key(|segment| segment.start_ns);
        path
    }

    /// Whether the request with this link comes from a traced process that serves requests itself.
    pub(super) fn is_from_server(&self, link: u32) -> bool {
        let asker = self.upstreams.asker_of(link).and_then(|pid| self.scene.process(pid));
        asker.is_some_and(|process| process.served > 0)
    }

    pub(super) fn forget_old(&mut self, now_ns: u64, is_alive: impl Fn(u32) -> bool) {
        self.scene.forget(now_ns, MEMORY_NS, is_alive);
        self.upstreams.forget_until(now_ns.saturating_sub(MEMORY_NS));
    }
}
