//! One trace's workers: the one that counts, and the one that is to take its place.

use std::time::{Duration, Instant};

use super::worker::{Worker, WorkerId};

/// A worker that has said nothing for the first does not count as working, and is killed after the second.
const SILENCE: Duration = Duration::from_secs(15);
pub(super) const DEAD_SILENCE: Duration = Duration::from_secs(300);
/// The pause before a failed worker is replaced doubles from a second up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Tracer {
    /// Those of its targets.
    pub(super) labels: Vec<String>,
    pub(super) current: Option<Worker>,
    pub(super) next: Option<Worker>,
    /// When the current one last sent figures, and when it began.
    pub(super) heard: Option<Instant>,
    began: Instant,
    /// If it has no worker: when it gets one.
    pub(super) restart: Option<Instant>,
    pause: Duration,
}

impl Tracer {
    pub(super) fn new(labels: Vec<String>, next: Worker) -> Self {
        Self {
            labels,
            current: None,
            next: Some(next),
            heard: None,
            began: Instant::now(),
            restart: None,
            pause: Duration::ZERO,
        }
    }

    pub(super) fn has(&self, id: WorkerId) -> bool {
        self.current.iter().chain(&self.next).any(|worker| worker.id == id)
    }

    pub(super) fn is_current(&self, id: WorkerId) -> bool {
        self.current.as_ref().is_some_and(|worker| worker.id == id)
    }

    /// Makes the next worker the current one, and returns the one before.
    pub(super) fn promote(&mut self) -> Option<Worker> {
        self.began = Instant::now();
        std::mem::replace(&mut self.current, self.next.take())
    }

    /// For one that is left without a worker. Returns how long it will be until the next.
    pub(super) fn plan_restart(&mut self) -> Duration {
        let has_worked = self.heard.take().is_some() && self.began.elapsed() > LONGEST_PAUSE;
        let pause = if has_worked { Duration::ZERO } else { self.pause * 2 };
        self.pause = pause.clamp(Duration::from_secs(1), LONGEST_PAUSE);
        self.restart = Some(Instant::now() + self.pause);
        self.pause
    }

    pub(super) fn is_working(&self) -> bool {
        self.heard.is_some_and(|time| time.elapsed() < SILENCE)
    }

    /// Its worker, if that has long been silent.
    pub(super) fn hanging_worker(&self) -> Option<&Worker> {
        self.current.as_ref().filter(|_| self.heard.is_some_and(|it| it.elapsed() > DEAD_SILENCE))
    }
}
