//! A thread's time on and off the CPU, and who woke or preempted it.

use std::collections::BTreeMap;

use crate::{
    analysis::{Waits, add_saturating, totals::series::SmallSeries},
    event::Context,
};

/// Who woke or preempted a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Peer {
    /// A thread, by its id. The id is zero for an idle task, and for a thread outside datool's pid
    /// namespace.
    Thread(u32),
    Interrupt(Context),
    /// All the peers for which the thread's table had no room.
    Others,
}

/// How the scheduler treated a thread, or several threads together.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Scheduling {
    pub(crate) on_cpu_ns: u64,
    pub(crate) waits: Waits,
    pub(crate) unknown_ns: u64,
    /// The number of switch-outs.
    pub(crate) switches: u64,
    pub(crate) migrations: u64,
    pub(crate) ns_by_cpu: BTreeMap<u32, u64>,
    /// The duration of each wait for a CPU.
    pub(crate) runqueue: SmallSeries,
    /// Waits that count as sleeping or blocked to their end, since no wake-up was seen.
    pub(crate) unseen_wakeups: u64,
    /// How often the thread ran without having been seen to get the CPU.
    pub(crate) unseen_switch_ins: u64,
    /// How often the thread got the CPU without having been seen to leave it.
    pub(crate) unseen_switch_outs: u64,
    pub(crate) woken_by: BTreeMap<Peer, u64>,
    pub(crate) preempted_by: BTreeMap<Peer, u64>,
}

impl Scheduling {
    pub(crate) fn off_cpu_ns(&self) -> u64 {
        self.waits.total_ns()
    }

    pub(crate) fn total_ns(&self) -> u64 {
        self.on_cpu_ns.saturating_add(self.off_cpu_ns()).saturating_add(self.unknown_ns)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        add_saturating(&mut self.on_cpu_ns, other.on_cpu_ns);
        self.waits.add(&other.waits);
        add_saturating(&mut self.unknown_ns, other.unknown_ns);
        self.switches += other.switches;
        self.migrations += other.migrations;
        self.runqueue.absorb(&other.runqueue);
        self.unseen_wakeups += other.unseen_wakeups;
        self.unseen_switch_ins += other.unseen_switch_ins;
        self.unseen_switch_outs += other.unseen_switch_outs;
        for (peer, count) in &other.woken_by {
            *self.woken_by.entry(*peer).or_default() += count;
        }
        for (peer, count) in &other.preempted_by {
            *self.preempted_by.entry(*peer).or_default() += count;
        }
        for (cpu, ns) in &other.ns_by_cpu {
            add_saturating(self.ns_by_cpu.entry(*cpu).or_default(), *ns);
        }
    }
}
