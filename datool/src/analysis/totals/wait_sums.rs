//! Adds up the long waits, in bounded memory.
//!
//! Waits share a sum if they have the same stack, state and object. A trace can have any number of
//! those, so once there are many sums, new waits lose first their object and then their stack.
//! Their time still counts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    analysis::{Wait, Waker, add_saturating},
    event::{NO_OBJECT, Sample},
};

/// With this many sums, new waits are no longer told apart by their objects.
const MAX_SUMS_BY_OBJECT: usize = 20_000;

/// With this many sums, new waits are no longer told apart by their stacks either.
const MAX_SUMS_BY_STACK: usize = 2 * MAX_SUMS_BY_OBJECT;

/// The most wakers that a sum keeps. A further one pushes out the half with the least time.
const MAX_WAKERS: usize = 32;

/// The most ids of waiting threads that a sum keeps.
const MAX_TIDS: usize = 256;

/// What the waits in one sum have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::analysis) struct WaitPlace {
    pub(in crate::analysis) stack: Sample,
    pub(in crate::analysis) state: Wait,
    pub(in crate::analysis) object: u32,
}

/// The waits that one thread ended at one stack.
#[derive(Clone)]
struct WakerSum {
    total_ns: u64,
    /// The duration of the longest of the waits.
    longest_ns: u64,
    /// The waker as it was during the longest wait, which stands for all of them.
    waker: Arc<Waker>,
}

#[derive(Clone, Default)]
pub(in crate::analysis) struct WaitSum {
    pub(super) count: u64,
    pub(super) ongoing: u64,
    pub(super) total_ns: u64,
    pub(super) max_ns: u64,
    /// Whether any of the waits was inside a traced function.
    pub(super) is_in_call: bool,
    /// The name of the thread that had the longest wait.
    pub(super) comm: String,
    pub(super) tids: BTreeSet<u32>,
    wakers: Vec<WakerSum>,
}

/// One wait, and who waited.
pub(in crate::analysis) struct OneWait<'a> {
    pub(in crate::analysis) duration_ns: u64,
    pub(in crate::analysis) is_ongoing: bool,
    pub(in crate::analysis) is_in_call: bool,
    pub(in crate::analysis) tid: u32,
    pub(in crate::analysis) comm: &'a str,
    pub(in crate::analysis) waker: Option<Arc<Waker>>,
}

impl From<OneWait<'_>> for WaitSum {
    fn from(
        OneWait { duration_ns, is_ongoing, is_in_call, tid, comm, waker }: OneWait<'_>,
    ) -> Self {
        let waker =
            waker.map(|waker| WakerSum { total_ns: duration_ns, longest_ns: duration_ns, waker });
        Self {
            count: 1,
            ongoing: is_ongoing.into(),
            total_ns: duration_ns,
            max_ns: duration_ns,
            is_in_call,
            comm: comm.into(),
            tids: [tid].into(),
            wakers: waker.into_iter().collect(),
        }
    }
}

impl WaitSum {
    pub(super) fn add(&mut self, other: &Self) {
        if other.max_ns > self.max_ns {
            self.max_ns = other.max_ns;
            self.comm.clone_from(&other.comm);
        }
        self.count += other.count;
        self.ongoing += other.ongoing;
        add_saturating(&mut self.total_ns, other.total_ns);
        self.is_in_call |= other.is_in_call;
        self.tids.extend(other.tids.iter().take(MAX_TIDS.saturating_sub(self.tids.len())));
        for more in &other.wakers {
            self.add_waker(more);
        }
    }

    fn add_waker(&mut self, more: &WakerSum) {
        let key = |sum: &WakerSum| (sum.waker.tid, sum.waker.stack);
        if let Some(known) = self.wakers.iter_mut().find(|known| key(known) == key(more)) {
            add_saturating(&mut known.total_ns, more.total_ns);
            if more.longest_ns > known.longest_ns {
                known.longest_ns = more.longest_ns;
                known.waker = Arc::clone(&more.waker);
            }
            return;
        }
        if self.wakers.len() == MAX_WAKERS {
            self.wakers.sort_by_key(|sum| std::cmp::Reverse(sum.total_ns));
            self.wakers.truncate(MAX_WAKERS / 2);
        }
        self.wakers.push(more.clone());
    }

    /// The thread that ended the most waiting time, at the stack where it ended the most. Also
    /// returns the time that the thread ended, which is a lower bound since wakers may have been
    /// dropped.
    pub(super) fn main_waker(&self) -> Option<(Arc<Waker>, u64)> {
        let of_thread = |tid: u32| {
            let own = self.wakers.iter().filter(|sum| sum.waker.tid == tid);
            own.fold(0_u64, |ns, sum| ns.saturating_add(sum.total_ns))
        };
        let main = self.wakers.iter().max_by_key(|sum| (of_thread(sum.waker.tid), sum.total_ns))?;
        Some((Arc::clone(&main.waker), of_thread(main.waker.tid)))
    }
}

#[derive(Clone, Default)]
pub(in crate::analysis) struct WaitSums {
    pub(super) places: BTreeMap<WaitPlace, WaitSum>,
    /// The number of long waits of threads, each of which should get a stack.
    pub(in crate::analysis) due: u64,
    /// The number of those waits whose stack has arrived.
    pub(in crate::analysis) described: u64,
}

impl WaitSums {
    pub(in crate::analysis) fn record(&mut self, mut place: WaitPlace, sum: &WaitSum) {
        if self.places.len() >= MAX_SUMS_BY_OBJECT && !self.places.contains_key(&place) {
            place.object = NO_OBJECT;
        }
        if self.places.len() >= MAX_SUMS_BY_STACK && !self.places.contains_key(&place) {
            place.stack = Sample::NONE;
        }
        self.places.entry(place).or_default().add(sum);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (place, sum) in &other.places {
            self.record(*place, sum);
        }
        self.due += other.due;
        self.described += other.described;
    }
}
