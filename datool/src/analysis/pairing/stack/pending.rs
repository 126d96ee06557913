//! What happens on a stack between two call events: waits, counts and samples.
//!
//! Only the next call event shows which frames were still there, so all of it is held back until
//! then, and afterwards stays with its frame until that ends.

use super::{Stack, frame::Level};
use crate::{
    analysis::{
        Detail, Interval, Peer, Totals, Wait, WaitInterval, WaitStacks, add_saturating,
        totals::{aggregator::Aggregator, tree::NodeId},
    },
    event::Sample,
};

/// A call that waits this often is there, and memory must not wait for the proof.
const MAX_HELD_SPANS: usize = 4096;

#[derive(Default)]
pub(super) struct Pending {
    detail: Detail,
    /// The end of the latest wait.
    until_ns: u64,
    /// As da-tool counts them.
    waits: u64,
    wait_ns: u64,
    /// If intervals are wanted.
    intervals: Vec<HeldWait>,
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
    pub(in crate::analysis) fn pending_detail(&mut self) -> &mut Detail {
        &mut self.pending.get_or_insert_default().detail
    }

    /// A sample is taken in a hard interrupt, and belongs to the code that was interrupted.
    /// `None` is one that is not wanted.
    pub(in crate::analysis) fn add_sample(&mut self, sample: Option<Sample>) {
        let interrupts =
            self.frames.iter().rev().take_while(|frame| frame.level == Level::HardIrq).count();
        let detail = if interrupts == 0 {
            self.pending_detail()
        } else {
            self.detail_at(self.frames.len() - interrupts)
        };
        *sample.map_or(&mut detail.other_samples, |sample| {
            detail.samples.entry(sample).or_default()
        }) += 1;
    }

    pub(in crate::analysis) fn add_off_cpu(
        &mut self,
        wait: Wait,
        [from_ns, to_ns]: [u64; 2],
        waker: Option<Peer>,
        aggregator: &mut Aggregator,
    ) {
        let start_ns = from_ns.max(self.seen.time_ns);
        let duration_ns @ 1.. = to_ns.saturating_sub(start_ns) else { return };
        let pending = self.pending.get_or_insert_default();
        pending.detail.waits.record(wait, duration_ns);
        pending.until_ns = to_ns;
        if aggregator.intervals.is_some() {
            pending.intervals.push(HeldWait { wait, start_ns, duration_ns, waker, stacks: None });
            // Not within a gap, whose stacks are yet to come.
            if pending.intervals.len() >= MAX_HELD_SPANS {
                let latest = pending.intervals.split_off(MAX_HELD_SPANS - 3);
                self.release_spans(aggregator);
                self.pending.get_or_insert_default().intervals = latest;
            }
        }
    }

    /// For a wait that has just been added.
    pub(in crate::analysis) fn add_wait_stacks(
        &mut self,
        wait: Wait,
        [from_ns, to_ns]: [u64; 2],
        stacks: WaitStacks,
    ) {
        let start_ns = if self.is_empty() { from_ns } else { from_ns.max(self.seen.time_ns) };
        let pending = self.pending.get_or_insert_default();
        pending.detail.wait_stacks.record(wait, stacks.own, to_ns.saturating_sub(start_ns));
        let mut latest = pending.intervals.iter_mut().rev().take(3);
        if let Some(held) =
            latest.find(|held| held.wait == wait && held.start_ns + held.duration_ns > from_ns)
        {
            held.stacks = Some(stacks);
        }
    }

    fn release_spans(&mut self, aggregator: &mut Aggregator) {
        let (Some(intervals), Some(pending)) = (&mut aggregator.intervals, &mut self.pending)
        else {
            return;
        };
        let top = self.frames.last().filter(|top| top.selected);
        let inside = top.map(|top| top.entry(self.id, self.frames.len() - 1));
        intervals.extend(pending.intervals.drain(..).filter_map(|held| {
            let HeldWait { wait, start_ns, duration_ns, waker, stacks } = held;
            Some(Interval::Wait(WaitInterval {
                inside: inside?,
                wait,
                start_ns,
                duration_ns,
                waker,
                stacks,
            }))
        }));
    }

    pub(in crate::analysis) fn add_legacy_wait(&mut self, duration_ns: u64) {
        let pending = self.pending.get_or_insert_default();
        pending.waits += 1;
        add_saturating(&mut pending.wait_ns, duration_ns);
    }

    /// For a goroutine's stack. Go parks a goroutine without telling the kernel, so outside system
    /// calls nothing says that it ran while its thread did.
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
        self.release_spans(aggregator);
        let Some(Pending { mut detail, waits, wait_ns, .. }) = self.pending.take() else {
            return;
        };
        self.seen.off_cpu_ns += detail.waits.limit(time_ns.saturating_sub(self.seen.time_ns));
        self.detail_at(self.frames.len()).add(&detail);
        let node = self
            .frames
            .last()
            .map(|top| top.node)
            .or(self.unknown_caller.as_ref().map(|unknown_caller| unknown_caller.root));
        let totals = Totals { waits, wait_ns, ..Totals::default() };
        aggregator.tree.totals(node.unwrap_or(self.root)).add(&totals);
    }

    /// That of the last of this many frames.
    fn detail_at(&mut self, frames: usize) -> &mut Detail {
        let index = self.details.partition_point(|(up_to, _)| *up_to < frames);
        if self.details.get(index).is_none_or(|(up_to, _)| *up_to != frames) {
            self.details.insert(index, (frames, Detail::default()));
        }
        &mut self.details[index].1
    }

    /// Gives the innermost detail to a node, or else to the frame that is on top now.
    #[inline(never)]
    pub(super) fn record_detail(&mut self, node: Option<NodeId>, aggregator: &mut Aggregator) {
        match (self.details.pop(), node) {
            (Some((_, detail)), Some(node)) => aggregator.tree.add_detail(node, &detail),
            (Some((_, detail)), None) => self.detail_at(self.frames.len()).add(&detail),
            (None, _) => {}
        }
    }
}
