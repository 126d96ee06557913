//! Looks for the hold-ups that send no events of their own.

use std::time::{Duration, Instant};

use super::Supervisor;
use crate::{
    capture::{pace::Pace, stream::Update},
    event::Note,
};

/// The least time between two searches for the requests that hang.
const SWEEP_INTERVAL: Duration = Duration::from_millis(450);

impl Supervisor<'_> {
    /// Tells the stream of CPU limits, and of requests that hang. Each has its own pace, unless the
    /// look `is_urgent`.
    pub(super) fn look_for_hold_ups(&mut self, is_urgent: bool) {
        for throttling in self.cpu_limits.iter_mut().flat_map(|limits| limits.poll(is_urgent)) {
            drop(self.updates.send(Update::Note(Note::Throttling(throttling))));
        }
        if is_urgent || self.sweeps.start().is_some() {
            self.look_for_hanging_requests();
        }
    }

    /// Only a watcher of requests does anything here.
    pub(super) fn look_for_hanging_requests(&mut self) {
        let Some(sweep) = &self.attached.hanging_requests else { return };
        let start = Instant::now();
        if let Err(error) = sweep.run() {
            self.attached
                .catalog
                .warn(format!("requests that nobody reads may be missed: {error}"));
        }
        self.sweeps.end(start, SWEEP_INTERVAL, Pace::FOR_HANGING_REQUESTS);
    }
}
