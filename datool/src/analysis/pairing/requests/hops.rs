//! The part of a walk that leads into an upstream, and back.

use std::sync::Arc;

use super::{
    trail::Gap,
    turn::{Touch, TurnId},
    upstreams::{Exchange, Upstreams},
    walk::{Walk, segment},
};
use crate::{
    analysis::{Hop, Segment, Stage, Wait},
    event::{NO_OBJECT, ObjectKind, Sample},
};

/// The most upstreams that a path goes through, each behind the other.
const MAX_HOPS: usize = 6;

impl Walk<'_> {
    /// The wait for an answer that has not come by the moment `to`, as when a request times out. Only the first
    /// question counts that the thread has asked `after` it worked for the request, and only once it has left that or
    /// has gone to sleep on a socket for good.
    pub(super) fn unanswered(
        &self,
        turn: TurnId,
        [after, to]: [Touch; 2],
        upstreams: &mut Upstreams,
    ) -> Option<Exchange> {
        let (asked_ns, link) = upstreams.next_question(after).filter(|(ns, _)| *ns < to.time_ns)?;
        if self.scene.trail(after.tid)?.marks(after.time_ns, asked_ns).next().is_some() {
            return None;
        }
        let is_on_socket_for_good = |gap: &&Gap| {
            gap.end_ns >= to.time_ns
                && matches!(self.object_kind(gap), Some(ObjectKind::Stream | ObjectKind::Events))
                // A server that only takes messages, such as one for logs, keeps nobody waiting.
                && upstreams.is_to_answering_server(link)
        };
        let last_wait = self.scene.trail(after.tid)?.gaps(asked_ns, to.time_ns).next_back();
        let asleep_ns =
            last_wait.filter(is_on_socket_for_good).map(|gap| gap.start_ns.max(asked_ns));
        let left_ns = self.departure_ns(after.at(asked_ns), to.time_ns).or(asleep_ns)?;
        upstreams.take_unanswered(turn, link, [after.at(left_ns), to])
    }

    /// The wait for an upstream's answer, and for the read of that.
    pub(super) fn exchange(
        &mut self,
        exchange: &Exchange,
        address: Arc<str>,
        upstreams: &Upstreams,
    ) {
        let Exchange { site, since, arrived_ns, read, sender_pid, .. } = *exchange;
        let times_ns = [since.time_ns, arrived_ns];
        let gaps = self
            .scene
            .trail(since.tid)
            .into_iter()
            .flat_map(|it| it.gaps(since.time_ns, arrived_ns));
        let waits =
            gaps.filter(|gap| gap.wait == Wait::Sleep && !self.leaves_request(since.pid, gap));
        let longest =
            waits.max_by_key(|gap| gap.end_ns - gap.start_ns).and_then(|gap| gap.detail.as_ref());
        let hop = Hop {
            site,
            address,
            caller_pid: since.pid,
            caller_tid: since.tid,
            caller_stack: longest.map_or(Sample::NONE, |wait| wait.stack),
            caller_object: longest.map_or(NO_OBJECT, |wait| wait.object),
        };
        let stage = if upstreams.is_remote(site) { Stage::Remote } else { Stage::Upstream };
        let server = Touch { time_ns: arrived_ns, pid: sender_pid, tid: sender_pid };
        let first = self.segments.len();
        self.inside_upstream(
            hop,
            upstreams.path_of(exchange.link),
            segment(server, times_ns, stage),
        );
        if self.scene.juggles_requests(read.pid) {
            self.queue(arrived_ns, read, Stage::BusyLoop);
            self.segments[first..].iter_mut().for_each(|inferred| inferred.is_exact = false);
        } else {
            self.own(read, [arrived_ns, read.time_ns]);
        }
    }

    /// Puts the upstream's own path in the place of the `whole` wait for it, as far as that reaches.
    fn inside_upstream(&mut self, hop: Hop, path: &[Segment], whole: Segment) {
        let own_hops: Arc<[Hop]> = Arc::new([hop]);
        let whole = Segment { hops: Some(Arc::clone(&own_hops)), ..whole };
        let mut reached_ns = whole.start_ns;
        for inner in path.iter().filter(|inner| inner.hops().len() < MAX_HOPS) {
            let (start_ns, end_ns) =
                (inner.start_ns.max(reached_ns), inner.end_ns.min(whole.end_ns));
            if start_ns >= end_ns {
                continue;
            }
            self.push(Segment { start_ns: reached_ns, end_ns: start_ns, ..whole.clone() });
            let hops = match &inner.hops {
                Some(deeper) => own_hops.iter().chain(deeper.iter()).cloned().collect(),
                None => Arc::clone(&own_hops),
            };
            let mut inner = Segment { start_ns, end_ns, hops: Some(hops), ..inner.clone() };
            inner.samples.retain(|(ns, _)| (start_ns..=end_ns).contains(ns));
            self.push(inner);
            reached_ns = end_ns;
        }
        self.push(Segment { start_ns: reached_ns, ..whole });
    }
}
