//! Holds what happens on a stack between two call events: waits, counts and samples.
//!
//! A frame can vanish without an event, as under `longjmp`, and only the next call event shows which
//! frames were still there. So all of this is held back until then. It then becomes the *detail* of the
//! top frame, and goes into the call tree when that frame ends.

use super::{Stack, frame::Level};
use crate::{
    analysis::{
        Detail, Interval, Peer, Totals, Wait, WaitInterval, WaitStacks, add_saturating,
        totals::{aggregator::Aggregator, tree::NodeId},
    },
    event::Sample,
};

/// The most waits that are held back as intervals. A call that waits this often is taken to be still
/// there, since holding on for the proof would take unbounded memory.
const MAX_HELD_WAITS: usize = 4096;

/// How many of the latest held waits can belong to the thread's latest gap, whose stacks are yet to come.
const MAX_WAITS_PER_GAP: usize = 3;

/// All that has happened on a stack since it was last seen.
#[derive(Default)]
pub(super) struct Pending {
    detail: Detail,
    /// The end of the latest wait.
    until_ns: u64,
    /// The number of waits, as da-tool counts them.
    legacy_waits: u64,
    /// The total time of the waits that da-tool counts.
    legacy_wait_ns: u64,
    /// Each single wait, if intervals are wanted.
    held_waits: Vec<HeldWait>,
}

/// A [`WaitInterval`] whose call is not known yet.
struct HeldWait {
    wait: Wait,
    start_ns: u64,
    duration_ns: u64,
    waker: Option<Peer>,
    stacks: Option<WaitStacks>,
}

impl Stack {
    /// The detail that waits for the next call event to show whose it is.
    pub(in crate::analysis) fn pending_detail(&mut self) -> &mut Detail {
        &mut self.pending.get_or_insert_default().detail
    }

    /// Counts a stack sample. `None` stands for a sample that the options leave out.
    pub(in crate::analysis) fn add_sample(&mut self, sample: Option<Sample>) {
        // A sample is taken in a hard interrupt, and belongs to the code that was interrupted.
        let interrupt_frames =
            self.frames.iter().rev().take_while(|frame| frame.level == Level::HardIrq).count();
        let detail = if interrupt_frames == 0 {
            self.pending_detail()
        } else {
            self.detail_at(self.frames.len() - interrupt_frames)
        };
        match sample {
            Some(sample) => *detail.samples.entry(sample).or_default() += 1,
            None => detail.other_samples += 1,
        }
    }

    /// Adds a wait. Any part of it from before the stack was last seen is left out.
    pub(in crate::analysis) fn add_off_cpu(
        &mut self,
        wait: Wait,
        [from_ns, to_ns]: [u64; 2],
        waker: Option<Peer>,
        aggregator: &mut Aggregator,
    ) {
        let start_ns = from_ns.max(self.seen.time_ns);
        let duration_ns = to_ns.saturating_sub(start_ns);
        if duration_ns == 0 {
            return;
        }
        let pending = self.pending.get_or_insert_default();
        pending.detail.waits.record(wait, duration_ns);
        pending.until_ns = to_ns;
        if aggregator.intervals.is_none() {
            return;
        }
        pending.held_waits.push(HeldWait { wait, start_ns, duration_ns, waker, stacks: None });
        if pending.held_waits.len() >= MAX_HELD_WAITS {
            // The waits of the latest gap stay, so that they can still get their stacks.
            let latest = pending.held_waits.split_off(MAX_HELD_WAITS - MAX_WAITS_PER_GAP);
            self.release_held_waits(aggregator);
            self.pending.get_or_insert_default().held_waits = latest;
        }
    }

    /// Attaches stacks to a wait that [`Self::add_off_cpu`] has just added.
    pub(in crate::analysis) fn add_wait_stacks(
        &mut self,
        wait: Wait,
        [from_ns, to_ns]: [u64; 2],
        stacks: WaitStacks,
    ) {
        let start_ns = if self.is_empty() { from_ns } else { from_ns.max(self.seen.time_ns) };
        let pending = self.pending.get_or_insert_default();
        pending.detail.wait_stacks.record(wait, stacks.own, to_ns.saturating_sub(start_ns));
        for held in pending.held_waits.iter_mut().rev().take(MAX_WAITS_PER_GAP) {
            if held.wait == wait && held.start_ns + held.duration_ns > from_ns {
                held.stacks = Some(stacks);
                break;
            }
        }
    }

    /// Yields the held waits as intervals inside the top frame. They are dropped if there is no frame,
    /// or if `--under` leaves it out.
    fn release_held_waits(&mut self, aggregator: &mut Aggregator) {
        let Some(intervals) = &mut aggregator.intervals else { return };
        let Some(pending) = &mut self.pending else { return };
        let Some(top) = self.frames.last().filter(|top| top.selected) else {
            pending.held_waits.clear();
            return;
        };
        let inside = top.entry(self.id, self.frames.len() - 1);
        for held in pending.held_waits.drain(..) {
            let HeldWait { wait, start_ns, duration_ns, waker, stacks } = held;
            let interval = WaitInterval { inside, wait, start_ns, duration_ns, waker, stacks };
            intervals.push(Interval::Wait(interval));
        }
    }

    /// Counts a wait as da-tool does: from a switch-out to the next switch-in.
    pub(in crate::analysis) fn add_legacy_wait(&mut self, duration_ns: u64) {
        let pending = self.pending.get_or_insert_default();
        pending.legacy_waits += 1;
        add_saturating(&mut pending.legacy_wait_ns, duration_ns);
    }

    /// Counts a goroutine's time since its last call event or wait as unknown, unless it is in the
    /// kernel. Go parks a goroutine without telling the kernel, so outside system calls nothing says
    /// that the goroutine ran while its thread did.
    pub(in crate::analysis) fn may_have_parked(
        &mut self,
        until_ns: u64,
        aggregator: &mut Aggregator,
    ) {
        if self.frames.last().is_some_and(|top| top.level == Level::User) {
            let since_ns = self.pending.as_ref().map_or(0, |pending| pending.until_ns);
            self.add_off_cpu(Wait::Unknown, [since_ns, until_ns], None, aggregator);
        }
    }

    /// Gives all that is pending to the top frame.
    #[inline(never)]
    pub(super) fn settle(&mut self, time_ns: u64, aggregator: &mut Aggregator) {
        self.release_held_waits(aggregator);
        let Some(Pending { mut detail, legacy_waits, legacy_wait_ns, .. }) = self.pending.take()
        else {
            return;
        };
        // The waits cannot add up to more than the time that has passed.
        let elapsed_ns = time_ns.saturating_sub(self.seen.time_ns);
        self.seen.off_cpu_ns += detail.waits.limit(elapsed_ns);
        self.detail_at(self.frames.len()).add(&detail);

        let node = match (self.frames.last(), &self.unknown_caller) {
            (Some(top), _) => top.node,
            (None, Some(unknown_caller)) => unknown_caller.root,
            (None, None) => self.root,
        };
        let totals = Totals { waits: legacy_waits, wait_ns: legacy_wait_ns, ..Totals::default() };
        aggregator.tree.totals(node).add(&totals);
    }

    /// The detail of the frame at this height, which is added if the frame has none yet.
    fn detail_at(&mut self, height: usize) -> &mut Detail {
        let index = self.details.partition_point(|(other_height, _)| *other_height < height);
        if self.details.get(index).is_none_or(|(other_height, _)| *other_height != height) {
            self.details.insert(index, (height, Detail::default()));
        }
        &mut self.details[index].1
    }

    /// Moves the innermost detail to a node of the tree or, without one, to the frame now on top.
    #[inline(never)]
    pub(super) fn record_detail(&mut self, node: Option<NodeId>, aggregator: &mut Aggregator) {
        let Some((_, detail)) = self.details.pop() else { return };
        match node {
            Some(node) => aggregator.tree.add_detail(node, &detail),
            None => self.detail_at(self.frames.len()).add(&detail),
        }
    }
}
