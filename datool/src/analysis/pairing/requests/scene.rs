//! What the traced threads and processes have done lately, and what has been learnt about how they work.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    trail::{Gap, Mark, Trail},
    turn::Touch,
};
use crate::{
    analysis::{Address, FrameRole, Interval, Peer, Sampling, Wait, runtimes},
    event::{ObjectKind, Sample},
};

/// All trails together hold at most so many entries, of some 50 bytes each.
const MAX_ENTRIES: usize = 1 << 20;
/// A process remembers so many of its latest replies, and as many samples of its collector.
const MAX_RECENT: usize = 4096;

#[derive(Default)]
pub(super) struct Process {
    /// Whether it has been seen to put a request aside for another, or to move one to another thread. If not,
    /// a thread stays with its request, and all its waits are for that.
    pub(super) juggles_requests: bool,
    /// How many reads and writes it has made for its clients.
    pub(super) served: u64,
    last_served_ns: u64,
    /// The samples in its garbage collector, on any thread.
    collections: VecDeque<(u64, Sample)>,
    /// When each of its latest replies was written, and how long it had taken since its request's last touch.
    replies: VecDeque<(u64, u64)>,
    repliers: Repliers,
}

/// The threads of a process that have been seen to write replies.
#[derive(Clone, Copy, Default, PartialEq)]
enum Repliers {
    #[default]
    None,
    One {
        tid: u32,
    },
    Several,
}

impl Repliers {
    fn with(self, tid: u32) -> Self {
        let only_it = Self::One { tid };
        if self == Self::None || self == only_it { only_it } else { Self::Several }
    }
}

fn push_recent<T>(recent: &mut VecDeque<T>, item: T) {
    if recent.len() == MAX_RECENT {
        recent.pop_front();
    }
    recent.push_back(item);
}

#[derive(Default)]
pub(super) struct Scene {
    /// By thread, each with its process.
    trails: FxHashMap<u32, (u32, Trail)>,
    processes: FxHashMap<u32, Process>,
    /// The stacks at which threads have been seen to wait for work.
    idle_stacks: FxHashSet<u32>,
    /// The user frames of those stacks. A wait that has not ended is matched by these alone, because its kernel frames
    /// differ from those of a finished one.
    idle_places: FxHashSet<Vec<Address>>,
    /// The processes on this host that have lately sent something on a connection: clients and upstreams.
    senders: FxHashSet<u32>,
}

impl Scene {
    pub(super) fn trail(&self, tid: u32) -> Option<&Trail> {
        self.trails.get(&tid).map(|(_, trail)| trail)
    }

    pub(super) fn pid_of(&self, tid: u32) -> Option<u32> {
        self.trails.get(&tid).map(|(pid, _)| *pid)
    }

    pub(super) fn trail_at(&mut self, Touch { time_ns, pid, tid }: Touch) -> &mut Trail {
        let (own_pid, trail) = self.trails.entry(tid).or_insert_with(|| (pid, Trail::new(time_ns)));
        *own_pid = pid;
        trail
    }

    pub(super) fn process(&self, pid: u32) -> Option<&Process> {
        self.processes.get(&pid)
    }

    pub(super) fn juggles_requests(&self, pid: u32) -> bool {
        self.process(pid).is_some_and(|process| process.juggles_requests)
    }

    /// Whether all the replies of its process have come from this thread, as they do from a lone event loop.
    pub(super) fn is_only_replier(&self, Touch { pid, tid, .. }: Touch) -> bool {
        self.process(pid).is_some_and(|process| process.repliers == Repliers::One { tid })
    }

    pub(super) fn take(&mut self, interval: &Interval, sampling: &Sampling) {
        match interval {
            Interval::State(state) => {
                let touch = Touch { time_ns: state.start_ns, pid: state.pid, tid: state.tid };
                self.trail_at(touch).add_state(state);
            }
            Interval::LongWait(wait) | Interval::ShortWait(wait) => {
                if let Some((_, trail)) = self.trails.get_mut(&wait.tid) {
                    trail.add_stack(wait);
                }
            }
            // The cost of our own probes is no cause.
            Interval::Sample(interval) if !sampling.is_probe_cost(interval.sample) => {
                let touch =
                    Touch { time_ns: interval.time_ns, pid: interval.pid, tid: interval.tid };
                self.trail_at(touch).add_sample(touch.time_ns, interval.sample);
                if sampling
                    .stack(interval.sample)
                    .any(|frame| frame.has_role(FrameRole::Collection))
                {
                    let collections = &mut self.processes.entry(touch.pid).or_default().collections;
                    push_recent(collections, (touch.time_ns, interval.sample));
                }
            }
            _ => {}
        }
    }

    /// Notes a read or a write for a client. `earlier` is the last touch of the same request.
    pub(super) fn mark(&mut self, touch: Touch, is_read: bool, earlier: Option<Touch>) {
        let trail = self.trail_at(touch);
        let has_left = earlier.is_some_and(|earlier| {
            earlier.tid != touch.tid || trail.marks(earlier.time_ns, touch.time_ns).next().is_some()
        });
        trail.add_mark(Mark { time_ns: touch.time_ns, is_read });
        let process = self.processes.entry(touch.pid).or_default();
        process.juggles_requests |= has_left;
        process.served += 1;
        process.last_served_ns = touch.time_ns;
        if let Some(earlier) = earlier.filter(|_| !is_read) {
            process.repliers = process.repliers.with(touch.tid);
            push_recent(
                &mut process.replies,
                (touch.time_ns, touch.time_ns.saturating_sub(earlier.time_ns)),
            );
        }
    }

    pub(super) fn note_sender(&mut self, pid: u32) {
        if self.senders.len() == MAX_RECENT {
            self.senders.clear();
        }
        self.senders.insert(pid);
    }

    /// Whether a process has ended this wait that is no client, no upstream and not the thread's own.
    pub(super) fn is_ended_by_outsider(&self, gap: &Gap, own_pid: u32) -> bool {
        let Some(Peer::Thread(tid @ 1..)) = gap.waker else { return false };
        let waker = gap.detail.as_ref().and_then(|detail| detail.waker.as_ref());
        let pid = waker.map(|waker| waker.pid).or(self.pid_of(tid)).unwrap_or(tid);
        pid != own_pid && !self.senders.contains(&pid)
    }

    /// Whether another thread has waited for an upstream between these touches on behalf of this one, as with a
    /// future. That thread serves no request itself, and its wait is most of one sleep of this one.
    pub(super) fn has_helped(&self, tid: u32, [since, read]: [Touch; 2]) -> bool {
        let is_ended_after_it = |gap: &Gap| {
            gap.wait == Wait::Sleep
                && matches!(gap.waker, Some(Peer::Thread(_)))
                && gap.end_ns >= read.time_ns
                && read.time_ns.saturating_sub(since.time_ns.max(gap.start_ns))
                    > (gap.end_ns - gap.start_ns) / 2
        };
        let last_mark = || self.trail(read.tid)?.marks(0, read.time_ns).next_back();
        let sleep =
            self.trail(tid).and_then(|trail| trail.gaps(since.time_ns, read.time_ns).next_back());
        sleep.is_some_and(is_ended_after_it) && last_mark().is_none_or(|mark| !mark.is_read)
    }

    /// A sample of the process's collector, if that ran for half of this time or more.
    pub(super) fn collection_during(
        &self,
        pid: u32,
        [from_ns, until_ns]: [u64; 2],
        period_ns: u64,
    ) -> Option<Sample> {
        let collections = &self.process(pid)?.collections;
        let first = collections.partition_point(|(ns, _)| *ns <= from_ns);
        let samples = collections.partition_point(|(ns, _)| *ns <= until_ns).saturating_sub(first);
        let (_, sample) = collections.get(first + samples / 2).filter(|_| samples > 0)?;
        ((samples as u64).saturating_mul(period_ns) >= (until_ns - from_ns) / 2).then_some(*sample)
    }

    /// Whether another request got its reply at about the same moment, after a long wait of another length. Timers
    /// of their own would have run out together only for requests that had come together.
    pub(super) fn is_released_with_others(&self, reply: Touch, waited_ns: u64) -> bool {
        let Some(Process { replies, .. }) = self.process(reply.pid) else { return false };
        let near_ns = waited_ns / 10;
        let first = replies.partition_point(|(ns, _)| ns.saturating_add(near_ns) < reply.time_ns);
        let near =
            replies.range(first..).take_while(|(ns, _)| ns.abs_diff(reply.time_ns) <= near_ns);
        near.filter(|(ns, _)| *ns != reply.time_ns).any(|(_, took_ns)| {
            *took_ns >= waited_ns / 4 && took_ns.abs_diff(waited_ns) > 2 * near_ns
        })
    }

    /// Notes that a thread got work in this wait, if that can be one for work.
    pub(super) fn learn_idle_wait(&mut self, stack: Sample, object: u32, sampling: &Sampling) {
        if !self.idle_stacks.contains(&stack.stack)
            && let Some(object) = sampling.object(object).filter(|it| it.kind != ObjectKind::Timer)
            && runtimes::may_bring_work(object.kind, stack, sampling)
        {
            self.idle_stacks.insert(stack.stack);
            let places = Vec::from_iter(sampling.user_places(stack));
            self.idle_places.extend((!places.is_empty()).then_some(places));
        }
    }

    /// Whether the thread waited for work, as far as its stack tells; `None` for a sleep without a stack.
    pub(super) fn is_idle_wait(&self, gap: &Gap, sampling: &Sampling) -> Option<bool> {
        if gap.wait != Wait::Sleep {
            return Some(false);
        }
        let detail = gap.detail.as_ref()?;
        let is_stop =
            sampling.object(detail.object).is_some_and(|it| it.kind == ObjectKind::Stopped);
        let is_idle = self.idle_stacks.contains(&detail.stack.stack)
            || (gap.waker.is_none()
                && self.idle_places.contains(&Vec::from_iter(sampling.user_places(detail.stack))))
            || sampling.stack(detail.stack).any(|frame| frame.has_role(FrameRole::Idle));
        Some(is_idle && !is_stop)
    }

    /// Forgets what is older than `age_ns`, and more if the trails would be too large.
    pub(super) fn forget(&mut self, now_ns: u64, mut age_ns: u64, is_alive: impl Fn(u32) -> bool) {
        self.processes.retain(|_, process| {
            let last_collection_ns = process.collections.back().map_or(0, |(ns, _)| *ns);
            process.last_served_ns.max(last_collection_ns).saturating_add(age_ns) > now_ns
        });
        loop {
            let mut entries = 0;
            self.trails.retain(|tid, (_, trail)| {
                trail.forget_until(now_ns.saturating_sub(age_ns));
                trail.shrink();
                entries += trail.entries();
                trail.entries() > 0 || is_alive(*tid)
            });
            if entries <= MAX_ENTRIES || age_ns == 0 {
                return;
            }
            age_ns /= 2;
        }
    }
}
