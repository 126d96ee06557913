//! Turns what has been measured of the programs and of datool itself into time that the target has lost.

use crate::event::Level;

/// What was used in one stretch of time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) length_ns: u64,
    /// The CPU time of datool's own threads.
    pub(crate) own_ns: u64,
    /// The part of that in the thread that drains the rings.
    pub(crate) draining_ns: u64,
    /// The idle time of all CPUs together.
    pub(crate) idle_ns: u64,
    /// The time of the kernel-side programs, in whichever thread they ran.
    pub(crate) programs_by_cpu_ns: Vec<u64>,
}

/// The sums of all stretches so far.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spending {
    pub(super) elapsed_ns: f64,
    /// The time that the target has lost to the programs.
    pub(super) programs_ns: f64,
    /// The same, plus what it has lost to datool's own threads in quiet stretches. The cost of counting is judged by
    /// this, since it leaves out the work on a burst's stacks that goes on after the burst.
    pub(super) steady_ns: f64,
    /// The programs' time, plus what the target has lost to a flood of turns in the thread that drains. A watcher
    /// judges the cost of counting by this, since a pause would not save the rest of its own work.
    pub(super) with_draining_ns: f64,
    /// The time that it has lost to datool's own threads, up to the last quiet stretch.
    settled_own_ns: f64,
    /// The CPU time of those threads since then, and what each nanosecond of it costs the target.
    later_own_ns: f64,
    own_price: f64,
    pub(super) least_own_price: f64,
    /// The CPU time of the setting up, which is in neither of those, and its price once that is known.
    start_own_ns: f64,
    start_price: Option<f64>,
    pub(super) was_last_stretch_quiet: bool,
    /// How many CPUs the other threads have lately kept busy, and how much quiet time that rests on.
    busy_cpus: f64,
    quiet_ns: f64,
}

/// In a quiet stretch datool takes at most this part of one CPU. Only such a stretch shows how many CPUs the other
/// threads want: while datool holds up a server, its clients are idle too.
const QUIET_SHARE: f64 = 0.1;
/// The count of busy CPUs follows a change within about this long. A single stretch is too coarse for it.
const SMOOTHING_NS: f64 = 300e6;
/// When datool takes a CPU from a server, that server's clients go idle too. So this many CPUs lose that time.
const HELD_UP_CPUS: f64 = 2.0;

/// A program cannot time the kernel's way to it and back, or the caches that it leaves cold. With those, the clients
/// of real servers lose about this many times what it has timed. The scheduler's programs are the shortest, so more
/// of their cost is outside them.
fn whole_cost_factor(level: Level) -> f64 {
    if level == Level::Full { 1.9 } else { 1.5 }
}

impl Spending {
    /// Says that all so far was the setting up of the trace.
    pub(super) fn end_start(&mut self) {
        self.start_own_ns = std::mem::take(&mut self.later_own_ns);
    }

    /// What the setting up has cost. Its price is that of the first quiet time after it.
    pub(super) fn start_ns(&self) -> f64 {
        self.start_own_ns * self.start_price.unwrap_or(self.own_price)
    }

    pub(super) fn add(&mut self, usage: &Usage, level: Level, cpus: u32) {
        let (cpus, length_ns) = (f64::from(cpus), usage.length_ns.max(1) as f64);
        self.elapsed_ns += length_ns;
        let is_quiet = usage.own_ns as f64 <= QUIET_SHARE * length_ns;
        self.was_last_stretch_quiet = is_quiet;
        let mut busy_cpus = cpus - (usage.idle_ns + usage.own_ns) as f64 / length_ns;
        if is_quiet {
            self.quiet_ns = (self.quiet_ns + length_ns).min(SMOOTHING_NS.max(length_ns));
            self.busy_cpus += (busy_cpus - self.busy_cpus) * length_ns / self.quiet_ns;
        }
        if is_quiet || busy_cpus < self.busy_cpus {
            busy_cpus = self.busy_cpus;
        }

        // The busy CPUs share the cost. Even a lone client and its server do, since much of it comes after one of
        // them has woken the other. But a CPU without time to spare holds up the rest by all that it pays.
        let all_ns: u64 = usage.programs_by_cpu_ns.iter().sum();
        let most_ns = usage.programs_by_cpu_ns.iter().copied().max().unwrap_or(0);
        let shared_ns = all_ns as f64 / busy_cpus.max(2.0);
        let holding_up_ns = most_ns as f64 * busy_cpus.clamp(0.0, 1.0).powi(2);
        let programs_ns = whole_cost_factor(level) * shared_ns.max(holding_up_ns);
        self.programs_ns += programs_ns;

        // While a whole CPU is free, datool's threads are in nobody's way. With half of one, they mostly are.
        let crowding = (2.0 * (busy_cpus - (cpus - 1.0))).clamp(0.0, 1.0);
        self.own_price = (crowding * (HELD_UP_CPUS / cpus).min(1.0)).max(self.least_own_price);
        self.later_own_ns += usage.own_ns as f64;
        self.steady_ns +=
            programs_ns + if is_quiet { usage.own_ns as f64 * self.own_price } else { 0.0 };
        let flooded_ns = (usage.draining_ns as f64 - QUIET_SHARE * length_ns).max(0.0);
        self.with_draining_ns += programs_ns + flooded_ns * self.own_price;
        if is_quiet && self.quiet_ns >= SMOOTHING_NS {
            self.settled_own_ns += std::mem::take(&mut self.later_own_ns) * self.own_price;
            self.start_price.get_or_insert(self.own_price);
        }
    }

    /// What the trace has cost since its start.
    pub(super) fn spent_ns(&self) -> f64 {
        self.programs_ns + self.settled_own_ns + self.later_own_ns * self.own_price
    }
}
