//! One target's workers: the one that counts, and the one that is to take its place.

use std::time::{Duration, Instant};

use super::{Order, metrics::Metrics, worker::Worker};
use crate::session::watch_config::TargetSettings;

/// A worker that has said nothing for the first does not count as working, and is killed after the second.
const SILENCE: Duration = Duration::from_secs(15);
const DEAD_SILENCE: Duration = Duration::from_secs(300);
/// The pause before a failed worker is replaced doubles from a second up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Target {
    pub(super) settings: TargetSettings,
    /// When the settings' pids were those of its processes.
    pub(super) start_ticks: u64,
    pub(super) current: Option<Worker>,
    pub(super) next: Option<Worker>,
    /// When the current one last sent figures, and when it began.
    pub(super) heard: Option<Instant>,
    began: Instant,
    /// If it has no worker: when it gets one.
    pub(super) restart: Option<Instant>,
    pause: Duration,
}

impl Target {
    /// `old` is the target as the last config had it.
    pub(super) fn new(
        settings: TargetSettings,
        start_ticks: u64,
        next: Worker,
        old: Option<Self>,
    ) -> Self {
        let (current, heard) = old.map(|old| (old.current, old.heard)).unwrap_or_default();
        let (next, began) = (Some(next), Instant::now());
        Self {
            settings,
            start_ticks,
            current,
            next,
            heard,
            began,
            restart: None,
            pause: Duration::ZERO,
        }
    }

    pub(super) fn has_command(&self) -> bool {
        !self.settings.flags.trace.command.is_empty()
    }

    /// Moves a replacement on, as far as it can go.
    pub(super) fn hand_over(&mut self, label: &str, metrics: &Metrics) {
        match (&self.current, self.next.as_ref().filter(|next| next.is_ready)) {
            (Some(current), Some(_)) => current.order(Order::Stop),
            (None, Some(next)) => {
                next.order(Order::Go);
                metrics.count_start(label);
                (self.current, self.began) = (self.next.take(), Instant::now());
            }
            (_, None) => {}
        }
    }

    /// For one that is left without a worker. Returns how long it will be until the next.
    pub(super) fn plan_restart(&mut self) -> Duration {
        let has_worked = self.heard.take().is_some() && self.began.elapsed() > LONGEST_PAUSE;
        let pause = if has_worked { Duration::ZERO } else { self.pause * 2 };
        self.pause = pause.clamp(Duration::from_secs(1), LONGEST_PAUSE);
        self.restart = Some(Instant::now() + self.pause);
        self.pause
    }

    /// Says whether it has a working tracer. One that hangs is killed, and so replaced.
    pub(super) fn check(&self) -> bool {
        let silence = self.heard.map(|time| time.elapsed());
        if silence.is_some_and(|it| it > DEAD_SILENCE) && !self.has_command() {
            self.current.iter().for_each(|worker| worker.signal(nix::sys::signal::SIGKILL));
        }
        silence.is_some_and(|it| it < SILENCE)
    }
}
