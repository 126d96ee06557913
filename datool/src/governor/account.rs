//! Adds up costs to threads into the one figure by which the target is slowed.
//!
//! In each short window that is the cost to the worst-hit thread, or all threads' cost spread over the
//! CPUs if that is more.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

pub(super) const WINDOW_NS: u64 = 100_000_000;

/// A cost that one thread has paid.
#[derive(Clone, Copy)]
pub(crate) struct Charge {
    pub(super) tid: u32,
    pub(super) time_ns: u64,
    pub(super) cost_ns: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Window {
    worst_thread_ns: u64,
    all_threads_ns: u64,
}

impl Window {
    /// Adds the costs of other threads in the same window.
    fn merge(&mut self, other: Self) {
        self.worst_thread_ns = self.worst_thread_ns.max(other.worst_thread_ns);
        self.all_threads_ns = self.all_threads_ns.saturating_add(other.all_threads_ns);
    }

    fn cost_ns(self, cpus: u32) -> u64 {
        self.worst_thread_ns.max(self.all_threads_ns / u64::from(cpus.max(1)))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Account {
    cpus: u32,
    /// The cost of the windows that are forgotten.
    past_ns: u64,
    /// The windows that have ended since, by their ends.
    closed: BTreeMap<u64, Window>,
    open_end_ns: u64,
    /// What each thread has paid in the open window.
    open_by_tid_ns: FxHashMap<u32, u64>,
}

impl Account {
    pub(crate) fn new(cpus: u32) -> Self {
        Self { cpus, ..Self::default() }
    }

    #[inline]
    pub(crate) fn add(&mut self, Charge { tid, time_ns, cost_ns }: Charge) {
        if time_ns >= self.open_end_ns {
            self.begin_window(time_ns);
        }
        let thread_ns = self.open_by_tid_ns.entry(tid).or_default();
        *thread_ns = thread_ns.saturating_add(cost_ns);
    }

    #[cold]
    fn begin_window(&mut self, time_ns: u64) {
        let ended = self.open_window();
        self.closed.entry(self.open_end_ns).or_default().merge(ended);
        self.open_by_tid_ns.clear();
        self.open_end_ns = (time_ns - time_ns % WINDOW_NS).saturating_add(WINDOW_NS);
    }

    fn open_window(&self) -> Window {
        let mut window = Window::default();
        for &thread_ns in self.open_by_tid_ns.values() {
            window.merge(Window { worst_thread_ns: thread_ns, all_threads_ns: thread_ns });
        }
        window
    }

    /// Keeps only the sum of the closed windows, so that an endless trace takes no more memory. The account
    /// cannot be merged afterwards.
    pub(super) fn forget_windows(&mut self) {
        for window in std::mem::take(&mut self.closed).into_values() {
            self.past_ns = self.past_ns.saturating_add(window.cost_ns(self.cpus));
        }
    }

    /// Adds the account of the other threads of the same trace, after both have ended.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.begin_window(0);
        let open = (other.open_end_ns, other.open_window());
        for (end_ns, window) in other.closed.clone().into_iter().chain([open]) {
            self.closed.entry(end_ns).or_default().merge(window);
        }
    }

    pub(crate) fn spent_ns(&self) -> u64 {
        let windows = self.closed.values().copied().chain([self.open_window()]);
        windows
            .fold(self.past_ns, |sum_ns, window| sum_ns.saturating_add(window.cost_ns(self.cpus)))
    }
}
