//! Adds up the long waits, in bounded memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    analysis::{Wait, Waker, add_saturating},
    event::{NO_OBJECT, Sample},
};

/// With this many, new ones are no longer told apart by their objects; with twice as many, by their stacks.
const MANY_PLACES: usize = 20_000;
const MAX_WAKERS: usize = 32;
const MAX_TIDS: usize = 256;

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
    /// What it did during the longest stands for all.
    longest_ns: u64,
    waker: Arc<Waker>,
}

#[derive(Clone, Default)]
pub(in crate::analysis) struct WaitSum {
    pub(super) count: u64,
    pub(super) ongoing: u64,
    pub(super) total_ns: u64,
    pub(super) max_ns: u64,
    /// Whether any was inside a traced function.
    pub(super) is_in_call: bool,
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
        other.wakers.iter().for_each(|more| self.add_waker(more));
    }

    fn add_waker(&mut self, more: &WakerSum) {
        let key = |sum: &WakerSum| (sum.waker.tid, sum.waker.stack);
        if let Some(known) = self.wakers.iter_mut().find(|known| key(known) == key(more)) {
            add_saturating(&mut known.total_ns, more.total_ns);
            if more.longest_ns > known.longest_ns {
                (known.longest_ns, known.waker) = (more.longest_ns, Arc::clone(&more.waker));
            }
            return;
        }
        if self.wakers.len() == MAX_WAKERS {
            self.wakers.sort_by_key(|sum| std::cmp::Reverse(sum.total_ns));
            self.wakers.truncate(MAX_WAKERS / 2);
        }
        self.wakers.push(more.clone());
    }

    /// The thread that ended most of the time, as it was where it ended most; and at least how much it ended.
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
    /// The long waits of threads, and those of them whose stacks have come.
    pub(in crate::analysis) due: u64,
    pub(in crate::analysis) described: u64,
}

impl WaitSums {
    pub(in crate::analysis) fn record(&mut self, mut place: WaitPlace, sum: &WaitSum) {
        if self.places.len() >= MANY_PLACES && !self.places.contains_key(&place) {
            place.object = NO_OBJECT;
        }
        if self.places.len() >= 2 * MANY_PLACES && !self.places.contains_key(&place) {
            place.stack = Sample::NONE;
        }
        self.places.entry(place).or_default().add(sum);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        other.places.iter().for_each(|(place, sum)| self.record(*place, sum));
        self.due += other.due;
        self.described += other.described;
    }
}
