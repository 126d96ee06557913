//! Finds a request's critical path between two of its touches.
//!
//! A thread that stays with its request spends all that time for it. Any other has *left* the request where it
//! next reads or writes for another, or goes back to its idle wait. The path is then found backwards, from the
//! later touch: what brought that thread back was another thread, which is walked back in turn, or it was the end
//! of other work, or something inside the process that no event shows. Answers of upstreams are taken out first,
//! and there the path goes on in the upstream's own request.
//!
//! Being held up from outside is no queue, although requests pile up meanwhile. So wherever a request waits for a
//! thread, that thread's waits for a CPU or for its runtime's global lock, its stops, and its process's pauses
//! and garbage collections keep their own names.

use std::sync::Arc;

use super::{
    scene::Scene,
    trail::{Gap, Trail},
    turn::Touch,
};
use crate::{
    analysis::{FrameRole, Peer, Sampling, Segment, SegmentWait, Stage, Wait, Waker, runtimes},
    event::{Context, NO_OBJECT, ObjectKind, Sample},
};

/// The most threads through which one stretch is walked back.
const MAX_HAND_OVERS: usize = 16;

/// A wait that ends this soon after a request's arrival was one for work. Likewise, a thread that has run no
/// longer than this since its last reply has begun nothing else.
const PROMPT_NS: u64 = 1_000_000;

/// Says what a thread, given by its process and its id, did between two moments.
pub(in crate::analysis) type Describe<'a> = &'a dyn Fn(u32, u32, [u64; 2]) -> Waker;

pub(super) struct Walk<'a> {
    pub(super) scene: &'a Scene,
    pub(super) sampling: &'a Sampling,
    pub(super) describe: Describe<'a>,
    /// In no order until [`Self::finish`].
    pub(super) segments: Vec<Segment>,
    /// The stacks and objects of the waits in which threads have been seen to get work.
    pub(super) waits_for_work: Vec<(Sample, u32)>,
}

pub(super) fn segment(thread: Touch, [start_ns, end_ns]: [u64; 2], stage: Stage) -> Segment {
    let Touch { pid, tid, .. } = thread;
    let wait = (!stage.is_on_thread()).then_some(SegmentWait {
        stack: Sample::NONE,
        object: NO_OBJECT,
        waker: None,
        weight: 1.0,
        is_ended_by_interrupt: false,
    });
    Segment {
        start_ns,
        end_ns,
        stage,
        pid,
        tid,
        is_exact: true,
        hops: None,
        samples: Vec::new(),
        wait,
    }
}

/// The part of a wait that lies between these moments.
fn clipped(gap: &Gap, [from_ns, until_ns]: [u64; 2]) -> [u64; 2] {
    [gap.start_ns.max(from_ns), gap.end_ns.min(until_ns)]
}

/// Whether the thread was free for new work at this moment, although it had not gone to sleep yet.
///
/// A reply wakes its client, which often takes the worker's CPU and asks again at once. The worker then
/// waits for a CPU instead of for work, and so looks busy. It counts as free if it is still in such a wait,
/// and has spent hardly any time outside those waits since its reply.
fn is_about_to_idle(trail: &Trail, time_ns: u64) -> bool {
    let Some(reply) = trail.marks(0, time_ns).next_back().filter(|mark| !mark.is_read) else {
        return false;
    };
    let waits_for_cpu =
        || trail.gaps(reply.time_ns, time_ns).filter(|gap| gap.wait == Wait::Runqueue);
    let is_still_waiting = waits_for_cpu().next_back().is_some_and(|gap| gap.end_ns >= time_ns);
    if !is_still_waiting {
        return false;
    }
    let waited_ns: u64 = waits_for_cpu()
        .map(|gap| clipped(gap, [reply.time_ns, time_ns]))
        .map(|[from_ns, until_ns]| until_ns - from_ns)
        .sum();
    time_ns - reply.time_ns <= waited_ns + PROMPT_NS
}

impl<'a> Walk<'a> {
    pub(super) fn finish(mut self) -> (Vec<Segment>, Vec<(Sample, u32)>) {
        self.segments.sort_by_key(|segment| segment.start_ns);
        (self.segments, self.waits_for_work)
    }

    pub(super) fn push(&mut self, segment: Segment) {
        if segment.start_ns < segment.end_ns {
            self.segments.push(segment);
        }
    }

    /// A stretch that is on no thread.
    pub(super) fn stage(&mut self, thread: Touch, times_ns: [u64; 2], stage: Stage) {
        self.push(segment(thread, times_ns, stage));
    }

    /// The same, unless the process was collecting garbage meanwhile.
    fn push_unless_collecting(&mut self, mut held_up: Segment) {
        let times_ns = [held_up.start_ns, held_up.end_ns.max(held_up.start_ns)];
        let period_ns = self.sampling.period_ns();
        let collection = self.scene.collection_during(held_up.pid, times_ns, period_ns);
        if let Some(stack) = collection.filter(|_| !self.runs_other_code(held_up.tid, times_ns)) {
            let thread = Touch { time_ns: held_up.start_ns, pid: held_up.pid, tid: held_up.tid };
            held_up = Segment { is_exact: false, ..segment(thread, times_ns, Stage::Collection) };
            held_up.wait.iter_mut().for_each(|wait| wait.stack = stack);
        }
        self.push(held_up);
    }

    /// Whether the thread ran outside the collector for most of this time. A collector beside it is then no cause.
    fn runs_other_code(&self, tid: u32, [from_ns, until_ns]: [u64; 2]) -> bool {
        let collects = |sample: Sample| {
            self.sampling.stack(sample).any(|frame| frame.has_role(FrameRole::Collection))
        };
        let samples =
            self.scene.trail(tid).into_iter().flat_map(|it| it.samples(from_ns, until_ns));
        let others = samples.filter(|(_, sample)| !collects(*sample)).count() as u64;
        others.saturating_mul(self.sampling.period_ns()) > (until_ns - from_ns) / 2
    }

    pub(super) fn object_kind(&self, gap: &Gap) -> Option<ObjectKind> {
        self.sampling.object(gap.detail.as_ref()?.object).map(|object| object.kind)
    }

    fn push_gap(&mut self, thread: Touch, gap: &Gap, times_ns: [u64; 2]) {
        let wait = gap.detail.as_deref().cloned();
        let holder = wait.as_ref().and_then(|wait| wait.waker.as_ref());
        let is_behind_stranger = holder.is_some_and(|holder| holder.pid != thread.pid);
        let waiting =
            Segment { wait, ..segment(thread, clipped(gap, times_ns), Stage::Waiting(gap.wait)) };
        if (gap.wait == Wait::Runqueue && !is_behind_stranger) || self.is_pause(gap) {
            self.push_unless_collecting(waiting);
        } else {
            self.push(waiting);
        }
    }

    /// A stretch in which this thread worked for the request.
    pub(super) fn own(&mut self, thread: Touch, [from_ns, until_ns]: [u64; 2]) {
        let trail = self.scene.trail(thread.tid);
        let mut reached_ns =
            trail.map_or(until_ns, |trail| trail.known_from_ns.max(from_ns).min(until_ns));
        self.stage(thread, [from_ns, reached_ns], Stage::Waiting(Wait::Unknown));
        let Some(trail) = trail else { return };
        let running = |times_ns: [u64; 2]| Segment {
            samples: trail.samples(times_ns[0], times_ns[1]).collect(),
            ..segment(thread, times_ns, Stage::Running)
        };
        let times_ns = [reached_ns, until_ns];
        for gap in trail.gaps(reached_ns, until_ns) {
            self.push(running([reached_ns, gap.start_ns]));
            self.push_gap(thread, gap, times_ns);
            reached_ns = gap.end_ns;
        }
        self.push(running([reached_ns, until_ns]));
    }

    /// A stretch in which the request waited for this thread, which had other things to do.
    fn behind(&mut self, thread: Touch, [from_ns, until_ns]: [u64; 2], stage: Stage) {
        if from_ns >= until_ns {
            return;
        }
        let Touch { pid, tid, .. } = thread;
        let is_long = self.sampling.waits.is_some_and(|waits| waits.is_long(until_ns - from_ns));
        let doing = is_long.then(|| (self.describe)(pid, tid, [from_ns, until_ns]).doing).flatten();
        // Its waits for a CPU get segments of their own.
        let doing = doing.filter(|doing| doing.state != Some(Wait::Runqueue));
        let waker = Arc::new(Waker { pid, tid, stack: Sample::NONE, is_traced: true, doing });
        let busy = |times_ns| {
            let mut busy = segment(thread, times_ns, stage);
            busy.wait.iter_mut().for_each(|wait| wait.waker = Some(Arc::clone(&waker)));
            busy
        };
        let mut reached_ns = from_ns;
        for gap in self.scene.trail(tid).into_iter().flat_map(|trail| trail.gaps(from_ns, until_ns))
        {
            if self.is_held_up_from_outside(gap) {
                self.push_unless_collecting(busy([reached_ns, gap.start_ns]));
                self.push_gap(thread, gap, [from_ns, until_ns]);
                reached_ns = gap.end_ns;
            }
        }
        self.push_unless_collecting(busy([reached_ns, until_ns]));
    }

    fn is_held_up_from_outside(&self, gap: &Gap) -> bool {
        let is_for_global_lock =
            |wait: &SegmentWait| runtimes::global_lock(wait.stack, self.sampling).is_some();
        gap.wait == Wait::Runqueue
            || self.object_kind(gap) == Some(ObjectKind::Stopped)
            || gap.detail.as_deref().is_some_and(is_for_global_lock)
            || self.is_pause(gap)
    }

    fn is_pause(&self, gap: &Gap) -> bool {
        gap.detail.as_ref().is_some_and(|wait| runtimes::is_paused(wait.stack, self.sampling))
    }

    /// Whether a thread that was working for a request has left it with this wait. Where threads stay with their
    /// requests, a lock can have the very stack of the idle wait, as in Java. So only an event loop's counts there.
    pub(super) fn leaves_request(&self, pid: u32, gap: &Gap) -> bool {
        let is_idle = self.scene.is_idle_wait(gap, self.sampling);
        let is_for_events = self.object_kind(gap) == Some(ObjectKind::Events);
        if self.scene.juggles_requests(pid) {
            return is_idle.unwrap_or(true) || (is_for_events && gap.wait == Wait::Sleep);
        }
        is_idle == Some(true) && is_for_events
    }

    /// The thread of the same process that has ended this wait.
    fn hand_over(&self, thread: Touch, gap: &Gap) -> Option<Touch> {
        let Some(Peer::Thread(tid)) = gap.waker else { return None };
        (self.scene.pid_of(tid) == Some(thread.pid)).then_some(Touch {
            time_ns: gap.end_ns,
            tid,
            ..thread
        })
    }

    fn note_wait_for_work(&mut self, gap: &Gap) {
        if let Some(detail) = &gap.detail {
            self.waits_for_work.push((detail.stack, detail.object));
        }
    }

    /// The time from the arrival of some bytes until they are read.
    pub(super) fn queue(&mut self, arrived_ns: u64, read: Touch, stage: Stage) {
        let mut reached = read;
        for _ in 0..MAX_HAND_OVERS {
            let Some(trail) = self.scene.trail(reached.tid) else { break };
            let is_ended_by_arrival = |gap: &Gap| {
                gap.wait == Wait::Sleep
                    && gap.start_ns <= arrived_ns
                    && gap.end_ns - arrived_ns <= PROMPT_NS
                    && gap.waker != Some(Peer::Interrupt(Context::HardIrq))
            };
            let is_idle = |gap: &&Gap| {
                gap.end_ns <= reached.time_ns
                    && (is_ended_by_arrival(gap)
                        || self.scene.is_idle_wait(gap, self.sampling) == Some(true))
            };
            let Some(idle) =
                trail.gaps(arrived_ns.saturating_sub(1), reached.time_ns).rfind(is_idle)
            else {
                break;
            };
            if is_ended_by_arrival(idle)
                && trail.marks(idle.end_ns, reached.time_ns).next().is_none()
            {
                self.note_wait_for_work(idle);
            }
            let Some(earlier) = self.hand_over(reached, idle) else { break };
            self.behind(reached, [idle.end_ns, reached.time_ns], stage);
            reached = earlier;
        }
        self.behind(reached, [arrived_ns, reached.time_ns], stage);
    }

    /// When a thread that touched the request went on to something else, if it did before `until_ns`.
    pub(super) fn departure_ns(&self, from: Touch, until_ns: u64) -> Option<u64> {
        let trail = self.scene.trail(from.tid)?;
        let mark_ns = trail.marks(from.time_ns, until_ns).next().map(|mark| mark.time_ns);
        let mut gaps = trail.gaps(from.time_ns, mark_ns.unwrap_or(until_ns));
        let idle = gaps.find(|gap| self.leaves_request(from.pid, gap));
        idle.map(|gap| gap.start_ns.max(from.time_ns)).or(mark_ns)
    }

    /// The time from a thread's departure to the end of a request that has got no reply.
    ///
    /// Nothing has shown what would bring the request back, so that time is unknown. But if no other thread could
    /// reply, then the request has waited for this one since it last touched a client or was idle.
    pub(super) fn abandoned(&mut self, thread: Touch, [left_ns, end_ns]: [u64; 2]) {
        let may_be_idle = |gap: &&Gap| {
            gap.wait == Wait::Unknown
                || self.scene.is_idle_wait(gap, self.sampling) != Some(false)
                || self.object_kind(gap) == Some(ObjectKind::Events)
        };
        let trail = self.scene.trail(thread.tid).filter(|_| self.scene.is_only_replier(thread));
        let stuck_ns = trail.map_or(end_ns, |trail| {
            let last_mark = trail.marks(left_ns, end_ns).next_back();
            let marked_ns = last_mark.map_or(left_ns, |mark| mark.time_ns);
            let last_idle = trail.gaps(marked_ns, end_ns).rfind(may_be_idle);
            last_idle.map_or(marked_ns, |gap| gap.end_ns).max(trail.known_from_ns).min(end_ns)
        });
        self.stage(thread, [left_ns, stuck_ns], Stage::Waiting(Wait::Unknown));
        self.behind(thread, [stuck_ns, end_ns], Stage::BusyLoop);
    }

    /// The time between two touches, in which no upstream was awaited. `reply` is the end of the whole leg.
    pub(super) fn service(&mut self, from: Touch, to: Touch, reply: Touch) {
        if from.time_ns >= to.time_ns {
            return;
        }
        let left_ns = self.departure_ns(from, to.time_ns);
        if left_ns.is_none() && from.tid == to.tid {
            return self.own(from, [from.time_ns, to.time_ns]);
        }
        let first = self.segments.len();
        self.walk_back(from, left_ns, to, reply);
        for inferred in &mut self.segments[first..] {
            inferred.is_exact = false;
        }
    }

    fn walk_back(&mut self, from: Touch, left_ns: Option<u64>, to: Touch, reply: Touch) {
        let (mut reached, mut last_idle) = (to, None);
        // From here on the first thread no longer counts as working for the request.
        let away_from = |reached: Touch| left_ns.unwrap_or(u64::MAX).min(reached.time_ns);
        for _ in 0..MAX_HAND_OVERS {
            let Some(trail) = self.scene.trail(reached.tid) else { break };
            let is_first_thread = reached.tid == from.tid;
            if is_first_thread && away_from(reached) == reached.time_ns {
                break;
            }
            // No thread can have waited for this request before it had got it.
            let was_idle_before = |gap: &Gap| {
                !is_first_thread && gap.wait == Wait::Sleep && gap.start_ns <= from.time_ns
            };
            let is_idle = |gap: &&Gap| {
                gap.end_ns <= reached.time_ns
                    && (was_idle_before(gap) || self.leaves_request(from.pid, gap))
            };
            let Some(idle) = trail.gaps(from.time_ns, reached.time_ns).rfind(is_idle) else {
                let was_free = !is_first_thread && is_about_to_idle(trail, from.time_ns);
                let since_ns =
                    left_ns.filter(|ns| *ns < reached.time_ns && !was_free).unwrap_or(from.time_ns);
                // A thread that began meanwhile was started for this very request.
                let is_older = trail.known_from_ns <= from.time_ns;
                if is_older
                    && !was_free
                    && !is_first_thread
                    && trail.marks(since_ns, reached.time_ns).next().is_none()
                {
                    self.behind(reached, [since_ns, reached.time_ns], Stage::OtherWork);
                } else {
                    self.resumed(trail, since_ns, reached);
                }
                reached = reached.at(since_ns);
                break;
            };
            // A thread whose last mark is a read may have waited in the middle of that request.
            let is_between_requests =
                trail.marks(0, idle.start_ns).next_back().is_none_or(|mark| !mark.is_read);
            if was_idle_before(idle)
                && is_between_requests
                && matches!(idle.waker, Some(Peer::Thread(_)))
            {
                self.note_wait_for_work(idle);
            }
            self.resumed(trail, idle.end_ns, reached);
            let Some(earlier) = self.hand_over(reached, idle) else {
                last_idle = Some(idle);
                reached = reached.at(idle.end_ns);
                break;
            };
            reached = earlier;
        }
        self.own(from, [from.time_ns, away_from(reached)]);
        self.idle_loop(from, [away_from(reached), reached.time_ns], last_idle, reply);
    }

    /// A stretch without an idle wait, at whose end the thread works for the request. What follows another
    /// request's read is that one's, and what follows its write is no longer.
    fn resumed(&mut self, trail: &Trail, since_ns: u64, to: Touch) {
        let own_from_ns = match trail.marks(since_ns.saturating_sub(1), to.time_ns).next_back() {
            Some(mark) if mark.is_read => to.time_ns,
            Some(mark) => mark.time_ns,
            None => since_ns,
        };
        self.behind(to, [since_ns, own_from_ns], Stage::BusyLoop);
        self.own(to, [own_from_ns, to.time_ns]);
    }

    /// A stretch in which no thread worked for the request. `last_idle` is the wait whose end brought it back.
    fn idle_loop(
        &mut self,
        thread: Touch,
        times_ns: [u64; 2],
        last_idle: Option<&Gap>,
        reply: Touch,
    ) {
        let mut idle = segment(thread, times_ns, Stage::IdleLoop);
        if let Some(gap) = last_idle.filter(|gap| self.scene.is_ended_by_outsider(gap, thread.pid))
        {
            // What that process did is known only for this one wait, which may be a small part.
            let waker = gap.detail.as_ref().and_then(|detail| detail.waker.as_deref());
            let waker = waker.map(|waker| Arc::new(Waker { doing: None, ..waker.clone() }));
            idle.wait.iter_mut().for_each(|wait| wait.waker.clone_from(&waker));
            return self.push(Segment { stage: Stage::OtherProcess, ..idle });
        }
        if last_idle.and_then(|gap| gap.waker) != Some(Peer::Interrupt(Context::HardIrq)) {
            return self.push_unless_collecting(idle);
        }
        let is_own_timer = !self.scene.is_released_with_others(reply, idle.duration_ns());
        idle.wait.iter_mut().for_each(|wait| wait.is_ended_by_interrupt = is_own_timer);
        self.push(idle);
    }

    /// Turns the waits inside a write into what they are: waits for the client to read.
    pub(super) fn blame_client_for_full_socket(&mut self, write: Touch) {
        let sampling = self.sampling;
        let is_in_write = |waiting: &Segment| {
            waiting.wait.as_ref().is_some_and(|wait| {
                let leaf = sampling.stack(wait.stack).find(|frame| !frame.is_kernel);
                sampling.object(wait.object).is_some_and(|object| object.text.contains("socket"))
                    && leaf.is_some_and(|leaf| leaf.has_role(FrameRole::Send))
            })
        };
        let sleeps =
            self.segments.iter_mut().rev().filter(|it| it.stage == Stage::Waiting(Wait::Sleep));
        for waiting in sleeps.filter(|it| it.wait.is_some()) {
            if waiting.tid != write.tid || !is_in_write(waiting) {
                return;
            }
            waiting.stage = Stage::ClientReads;
            waiting.wait.iter_mut().for_each(|wait| wait.waker = None);
        }
    }
}
