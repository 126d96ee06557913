//! Splits one thread's life into time on the CPU, time off it for each reason, and unknown.
//!
//! A thread that waits sends three events, and each stretch between two has one meaning:
//!
//! ```text
//!   on the CPU | asleep or blocked | waiting for a CPU | on the CPU
//!         switch-out            wake-up           switch-in
//! ```
//!
//! A preempted thread has no wake-up, and waits for a CPU from its switch-out on. The wake-up runs on
//! the waker's CPU, so it can come just before the switch-out, or belong to a wait that never slept.
//!
//! Any other event of the thread proves that it is on a CPU. If that contradicts its state, a switch is
//! missing, and the time since the last thing that was known is unknown: it is never guessed. The one
//! exception is a missing wake-up, after which the whole wait keeps its first reason and is counted.
//!
//! When a trace begins, a thread's state is undiscovered. Its first event tells what it has been doing:
//! a switch-in ends a wait, and anything else shows that it ran.

use std::collections::BTreeMap;

use crate::analysis::{Peer, Scheduling, Wait, add_saturating};

/// How many wakers, and how many preempting threads, are counted apart for one thread. A thread can
/// meet any number of others, so the later ones count together.
const MAX_PEERS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Nothing seen yet. The first event tells what the thread has been doing.
    Undiscovered,
    On,
    Off,
    /// Events are missing, so nothing is known until the next one.
    Unknown,
}

/// A stretch of time in which a thread was not known to run. It ends at the thread's latest event.
#[derive(Clone, Copy)]
pub(in crate::analysis) struct Gap {
    pub(in crate::analysis) since_ns: u64,
    /// Why the thread waited from `since_ns` to `ready_ns`.
    pub(in crate::analysis) wait: Wait,
    /// When the thread became runnable, as far as that is known.
    pub(in crate::analysis) ready_ns: u64,
    pub(in crate::analysis) waker: Option<Peer>,
    /// True if the thread waited for a CPU from `ready_ns` on. Otherwise a switch is missing.
    pub(in crate::analysis) is_whole: bool,
}

impl Gap {
    /// The state of the thread from `ready_ns` to the end of the gap.
    #[inline]
    pub(super) fn wait_after_ready(&self) -> Wait {
        if self.is_whole { Wait::Runqueue } else { Wait::Unknown }
    }
}

#[derive(Clone, Copy)]
struct WakeUp {
    time_ns: u64,
    by: Peer,
}

/// One thread's scheduling state, and the sums of its time so far.
pub(in crate::analysis) struct Clock {
    state: State,
    /// Time is counted up to here.
    recorded_ns: u64,
    /// The time of the thread's latest event.
    pub(in crate::analysis) last_ns: u64,
    cpu: Option<u32>,
    /// The CPU on which the thread spent its last counted stretch of running.
    pub(in crate::analysis) recorded_cpu: u32,
    /// Why the thread is off the CPU, if it is.
    wait: Wait,
    /// The latest wake-up since the thread last got the CPU.
    wake_up: Option<WakeUp>,
    /// Whether the wake-up came before the switch-out, and so may belong to a wait that never slept.
    is_wake_up_early: bool,
    pub(in crate::analysis) totals: Scheduling,
}

fn count_peer(peers: &mut BTreeMap<Peer, u64>, peer: Peer, times: u64) {
    let has_room = peers.len() < MAX_PEERS || peers.contains_key(&peer);
    *peers.entry(if has_room { peer } else { Peer::Others }).or_default() += times;
}

impl Clock {
    pub(in crate::analysis) fn new(time_ns: u64) -> Self {
        Self {
            state: State::Undiscovered,
            recorded_ns: time_ns,
            last_ns: time_ns,
            cpu: None,
            recorded_cpu: 0,
            wait: Wait::Sleep,
            wake_up: None,
            is_wake_up_early: false,
            totals: Scheduling::default(),
        }
    }

    /// Adds another thread's figures, in no more memory than one thread may take.
    pub(in crate::analysis) fn absorb(&mut self, other: &Self) {
        let mut more = other.totals.clone();
        for (peer, times) in std::mem::take(&mut more.woken_by) {
            count_peer(&mut self.totals.woken_by, peer, times);
        }
        for (peer, times) in std::mem::take(&mut more.preempted_by) {
            count_peer(&mut self.totals.preempted_by, peer, times);
        }
        self.totals.add(&more);
        self.totals.runqueue.spill_if_long();
    }

    /// How far time has been counted. For a thread that is off the CPU, this is when it left.
    pub(in crate::analysis) fn recorded_ns(&self) -> u64 {
        self.recorded_ns
    }

    pub(in crate::analysis) fn is_undiscovered(&self) -> bool {
        self.state == State::Undiscovered
    }

    /// Says why the thread is waiting, should it turn out that it is.
    pub(in crate::analysis) fn suspect(&mut self, wait: Wait) {
        if self.is_undiscovered() {
            self.wait = wait;
        }
    }

    /// Says that a thread without events was off the CPU all along.
    pub(in crate::analysis) fn assume_off_cpu(&mut self) {
        self.state = State::Off;
    }

    /// Says that whatever the thread does until its next event will not be seen.
    pub(in crate::analysis) fn look_away(&mut self) {
        if self.state == State::On {
            self.record_on_cpu();
            self.state = State::Unknown;
        }
    }

    /// Stops the clock as at the end of a trace. All further time is unknown, until [`Self::start_again`].
    pub(in crate::analysis) fn pause(&mut self, time_ns: u64) -> Option<Gap> {
        let gap = self.stop(time_ns);
        self.state = State::Unknown;
        gap
    }

    /// Goes on as at the beginning of a trace, and returns the unknown time before that.
    pub(in crate::analysis) fn start_again(&mut self, time_ns: u64) -> Gap {
        let gap = self.lose_events(time_ns);
        self.state = State::Undiscovered;
        self.wait = Wait::Sleep;
        gap
    }

    /// Takes an event that merely confirms that the thread is on this CPU, as nearly all do. Returns
    /// false for any other, which needs [`Self::running`].
    #[inline(always)]
    pub(in crate::analysis) fn goes_on(&mut self, time_ns: u64, cpu: u32) -> bool {
        let goes_on = self.state == State::On && self.cpu == Some(cpu);
        if goes_on {
            self.last_ns = time_ns;
        }
        goes_on
    }

    /// Takes an event that proves that the thread is on this CPU. Returns a gap if that contradicts
    /// what was known.
    pub(in crate::analysis) fn running(&mut self, time_ns: u64, cpu: u32) -> Option<Gap> {
        if self.goes_on(time_ns, cpu) {
            return None;
        }
        if self.is_undiscovered() && self.wake_up.is_none() {
            self.state = State::On;
            self.cpu = Some(cpu);
            self.last_ns = time_ns;
            return None;
        }
        self.totals.unseen_switch_ins += u64::from(self.state != State::Unknown);
        self.totals.unseen_switch_outs += u64::from(self.state == State::On);
        let gap = self.lose_track(time_ns);
        self.arrive(cpu);
        Some(gap)
    }

    /// Takes a switch-out. Call [`Self::running`] for the same moment first.
    pub(in crate::analysis) fn switch_out(&mut self, wait: Wait, next_tid: u32) {
        self.record_on_cpu();
        self.state = State::Off;
        self.wait = wait;
        self.is_wake_up_early = true;
        self.totals.switches += 1;
        if wait == Wait::Runqueue {
            self.wake_up = None;
            count_peer(&mut self.totals.preempted_by, Peer::Thread(next_tid), 1);
        }
    }

    /// Takes a wake-up. It is only noted here, and counted when the wait ends.
    pub(in crate::analysis) fn wake(&mut self, time_ns: u64, by: Peer) {
        // The thread was preempted on its way to sleep, and has been runnable all along.
        if self.state == State::Off && self.wait == Wait::Runqueue {
            return;
        }
        self.wake_up = Some(WakeUp { time_ns, by });
        // A thread that `/proc` showed as runnable may be running, or `/proc` was read after this.
        self.is_wake_up_early =
            self.state == State::On || (self.is_undiscovered() && self.wait == Wait::Runqueue);
    }

    /// Takes a switch-in, and returns the gap that it ends.
    pub(in crate::analysis) fn switch_in(&mut self, time_ns: u64, cpu: u32) -> Gap {
        let gap = match self.state {
            State::Off | State::Undiscovered => {
                let was_seen_leaving = self.state == State::Off;
                if self.wake_up.is_some() && self.wait == Wait::Runqueue {
                    self.wait = Wait::Sleep;
                }
                let gap = self.record_wait(time_ns, true);
                if gap.waker.is_some() || (was_seen_leaving && gap.wait == Wait::Runqueue) {
                    self.totals.runqueue.record(time_ns - gap.ready_ns);
                } else {
                    self.totals.unseen_wakeups += u64::from(was_seen_leaving);
                }
                gap
            }
            State::On | State::Unknown => {
                self.totals.unseen_switch_outs += u64::from(self.state == State::On);
                self.lose_track(time_ns)
            }
        };
        self.arrive(cpu);
        gap
    }

    /// Handles a missing switch. The time since the thread's last event, or its wake-up, is unknown.
    fn lose_track(&mut self, time_ns: u64) -> Gap {
        if self.is_wake_up_early || !matches!(self.state, State::Off | State::Undiscovered) {
            return self.lose_events(time_ns);
        }
        self.record_wait(time_ns, false)
    }

    /// Counts all time between the thread's last event and now as unknown.
    pub(in crate::analysis) fn lose_events(&mut self, time_ns: u64) -> Gap {
        if self.state == State::On {
            self.record_on_cpu();
        }
        self.wake_up = None;
        self.record_wait(time_ns, false)
    }

    /// Stops the clock, taking the thread to have stayed as it was until `time_ns`.
    pub(in crate::analysis) fn stop(&mut self, time_ns: u64) -> Option<Gap> {
        if self.is_wake_up_early {
            self.wake_up = None;
        }
        match self.state {
            State::On => {
                self.last_ns = time_ns;
                self.record_on_cpu();
                None
            }
            State::Off => Some(self.record_wait(time_ns, true)),
            State::Undiscovered | State::Unknown => Some(self.lose_track(time_ns)),
        }
    }

    /// Puts the thread on a CPU, and counts a migration if that is another than its last.
    fn arrive(&mut self, cpu: u32) {
        self.totals.migrations += u64::from(self.cpu.is_some_and(|previous| previous != cpu));
        self.state = State::On;
        self.cpu = Some(cpu);
    }

    /// Counts the time up to the latest event as running.
    fn record_on_cpu(&mut self) {
        let on_cpu_ns = self.last_ns - self.recorded_ns;
        add_saturating(&mut self.totals.on_cpu_ns, on_cpu_ns);
        if let Some(cpu) = self.cpu
            && on_cpu_ns > 0
        {
            add_saturating(self.totals.ns_by_cpu.entry(cpu).or_default(), on_cpu_ns);
            self.recorded_cpu = cpu;
        }
        self.recorded_ns = self.last_ns;
    }

    /// Counts the time up to `time_ns` as a gap: first the wait, and then the wait for a CPU, or
    /// unknown time if the gap is not whole.
    fn record_wait(&mut self, time_ns: u64, is_whole: bool) -> Gap {
        let since_ns = self.recorded_ns;
        let wait = self.wait;
        let wake_up = self.wake_up.take();
        let ready_ns = match wake_up {
            Some(wake_up) => wake_up.time_ns.clamp(since_ns, time_ns),
            None if is_whole && wait != Wait::Runqueue => time_ns,
            None => since_ns,
        };
        self.totals.waits.record(wait, ready_ns - since_ns);
        if is_whole {
            self.totals.waits.record(Wait::Runqueue, time_ns - ready_ns);
        } else {
            add_saturating(&mut self.totals.unknown_ns, time_ns - ready_ns);
            self.state = State::Unknown;
        }
        let waker = wake_up.map(|wake_up| wake_up.by);
        if let Some(waker) = waker {
            count_peer(&mut self.totals.woken_by, waker, 1);
        }
        self.recorded_ns = time_ns;
        self.last_ns = time_ns;
        Gap { since_ns, wait, ready_ns, waker, is_whole }
    }
}
