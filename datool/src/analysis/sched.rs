//! Splits one thread's life into time on the CPU, off it, and unknown.

use super::{Scheduling, grow};

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Nothing seen yet. The first event tells what the thread has been doing.
    Undiscovered,
    On,
    Off,
    /// After a loss, until the next event.
    Unknown,
}

/// What the time since the thread's previous event turned out to be.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gap {
    OnCpu,
    OffCpu {
        since_ns: u64,
    },
    /// A switch is missing.
    Unknown,
}

pub(super) struct Clock {
    state: State,
    /// Time is booked up to here.
    booked_ns: u64,
    /// The thread's latest event.
    pub(super) last_ns: u64,
    cpu: Option<u32>,
    pub(super) totals: Scheduling,
}

impl Clock {
    pub(super) fn new(time_ns: u64) -> Self {
        let (state, totals) = (State::Undiscovered, Scheduling::default());
        Self { state, booked_ns: time_ns, last_ns: time_ns, cpu: None, totals }
    }

    pub(super) fn is_undiscovered(&self) -> bool {
        self.state == State::Undiscovered
    }

    /// The thread did something, so it is on this CPU.
    #[inline]
    pub(super) fn running(&mut self, time_ns: u64, cpu: u32) -> Gap {
        if self.state == State::On && self.cpu == Some(cpu) {
            self.last_ns = time_ns;
            return Gap::OnCpu;
        }
        if self.state == State::Undiscovered {
            (self.state, self.cpu, self.last_ns) = (State::On, Some(cpu), time_ns);
            return Gap::OnCpu;
        }
        self.lose_track(time_ns);
        self.arrive(cpu);
        Gap::Unknown
    }

    pub(super) fn switch_out(&mut self, time_ns: u64, cpu: u32) -> Gap {
        let gap = self.running(time_ns, cpu);
        self.book_on_cpu();
        self.state = State::Off;
        self.totals.switches += 1;
        gap
    }

    pub(super) fn switch_in(&mut self, time_ns: u64, cpu: u32) -> Gap {
        let gap = match self.state {
            State::Off | State::Undiscovered => self.book_off_cpu(time_ns),
            State::On | State::Unknown => self.lose_track(time_ns),
        };
        self.arrive(cpu);
        gap
    }

    /// Whatever the thread did between its last event and now is unknown.
    pub(super) fn lose_track(&mut self, time_ns: u64) -> Gap {
        if self.state == State::On {
            self.book_on_cpu();
        }
        grow(&mut self.totals.unknown_ns, time_ns - self.booked_ns);
        (self.state, self.booked_ns, self.last_ns) = (State::Unknown, time_ns, time_ns);
        Gap::Unknown
    }

    /// Says that a thread without events was off the CPU all along.
    pub(super) fn assume_off_cpu(&mut self) {
        self.state = State::Off;
    }

    /// The thread stayed as it was until the end.
    pub(super) fn stop(&mut self, time_ns: u64) -> Gap {
        match self.state {
            State::On => {
                self.last_ns = time_ns;
                self.book_on_cpu();
                Gap::OnCpu
            }
            State::Off => self.book_off_cpu(time_ns),
            State::Undiscovered | State::Unknown => self.lose_track(time_ns),
        }
    }

    fn arrive(&mut self, cpu: u32) {
        self.totals.migrations += u64::from(self.cpu.is_some_and(|previous| previous != cpu));
        (self.state, self.cpu) = (State::On, Some(cpu));
    }

    fn book_on_cpu(&mut self) {
        let on_cpu_ns = self.last_ns - self.booked_ns;
        grow(&mut self.totals.on_cpu_ns, on_cpu_ns);
        if let Some(cpu) = self.cpu.filter(|_| on_cpu_ns > 0) {
            grow(self.totals.ns_by_cpu.entry(cpu).or_default(), on_cpu_ns);
        }
        self.booked_ns = self.last_ns;
    }

    fn book_off_cpu(&mut self, time_ns: u64) -> Gap {
        let since_ns = self.booked_ns;
        grow(&mut self.totals.off_cpu_ns, time_ns - since_ns);
        (self.booked_ns, self.last_ns) = (time_ns, time_ns);
        Gap::OffCpu { since_ns }
    }
}
