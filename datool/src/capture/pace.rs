//! How often a trace looks at things. One that runs for months must cost next to nothing while its
//! target is idle, and may notice changes a little later for that. The same goes for a search between its bursts.

use std::time::{Duration, Instant};

use crate::session::{CaptureSpec, PaceKind};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Pace {
    /// Records are submitted without a wake-up, and fetched this often.
    pub(super) tick: Duration,
    /// The same after a fetch without calls.
    pub(super) idle_tick: Duration,
    /// Without orders, the supervisor looks this often whether a periodic task is due.
    pub(super) interval: Duration,
    /// How often the counts of the cgroups' CPU limits are read.
    pub(super) limits_interval: Duration,
    /// The pauses between periodic tasks are this many times their usual length.
    stretch: u32,
    /// With many processes, a periodic task takes one part in this many of the time.
    time_share: u32,
}

impl Pace {
    pub(super) const BRISK: Self = Self {
        tick: Duration::from_millis(10),
        idle_tick: Duration::from_millis(10),
        interval: Duration::from_millis(25),
        limits_interval: Duration::from_millis(200),
        stretch: 1,
        time_share: 50,
    };

    pub(super) const THRIFTY: Self = Self {
        tick: Duration::from_millis(100),
        idle_tick: Duration::from_millis(250),
        interval: Duration::from_millis(500),
        limits_interval: Duration::from_secs(1),
        stretch: 20,
        time_share: 2000,
    };

    /// For a search through all the open files on the host, by which a dump can come sooner.
    pub(super) const FOR_HANGING_REQUESTS: Self =
        Self { stretch: 1, time_share: 400, ..Self::THRIFTY };

    pub(super) fn of(spec: &CaptureSpec) -> Self {
        match spec.conduct.pace {
            PaceKind::Brisk => Self::BRISK,
            PaceKind::Thrifty => Self::THRIFTY,
        }
    }
}

/// Something that is done again and again.
#[derive(Default)]
pub(super) struct PeriodicTask {
    /// Each run is followed by a pause. This is when all the pauses so far would be over, taken one after another.
    next: Option<Instant>,
    /// It may run this long before `next`, so that a few runs can come in a row.
    credit: Duration,
}

impl PeriodicTask {
    /// For a task that is seldom needed, and then several times in a row. In the long run it takes no more time.
    pub(super) fn with_credit(credit: Duration) -> Self {
        Self { next: None, credit }
    }

    /// The present moment, if it is due.
    pub(super) fn start(&self) -> Option<Instant> {
        Some(Instant::now()).filter(|now| self.next.is_none_or(|next| *now + self.credit >= next))
    }

    pub(super) fn end(&mut self, start: Instant, usual_pause: Duration, pace: Pace) {
        /// A task that was preempted must not be put off for long.
        const LONGEST_PAUSE: Duration = Duration::from_secs(10);
        let fair_pause = (start.elapsed() * pace.time_share).min(LONGEST_PAUSE);
        let now = Instant::now();
        // The new pause follows those that were skipped. A caller may also force a run before it is due, and such
        // runs must not pile up more skipped pauses than the credit allows.
        let pause_start = self.next.map_or(now, |next| next.clamp(now, now + self.credit));
        self.next = Some(pause_start + fair_pause.max(usual_pause * pace.stretch));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_runs_in_a_row_until_its_pauses_exceed_its_credit() {
        const HOUR: Duration = Duration::from_secs(3600);
        let runs_in_a_row = |mut task: PeriodicTask| {
            let run = || task.start().map(|start| task.end(start, 2 * HOUR, Pace::BRISK));
            std::iter::from_fn(run).take(10).count()
        };
        assert_eq!(runs_in_a_row(PeriodicTask::default()), 1);
        assert_eq!(runs_in_a_row(PeriodicTask::with_credit(5 * HOUR)), 3);
    }

    #[test]
    fn runs_out_of_turn_do_not_add_up_to_a_longer_pause() {
        const PAUSE: Duration = Duration::from_secs(3600);
        let mut task = PeriodicTask::default();
        (0..3).for_each(|_| task.end(Instant::now(), PAUSE, Pace::BRISK));
        assert!(task.next.unwrap() <= Instant::now() + PAUSE);
    }
}
