//! Says when the mappings of a new program should be read again.
//!
//! At its `exec` it has no libraries yet, and by its first stack it may be gone, as `sleep` is.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(20);
const READINGS: u32 = 5;

/// Each with the time of its next reading, and how many are left. The earliest comes first.
#[derive(Default)]
pub(super) struct YoungPrograms(Vec<(u32, Instant, u32)>);

impl YoungPrograms {
    pub(super) fn add(&mut self, pid: u32, now: Instant) {
        self.0.push((pid, now + INTERVAL, READINGS));
    }

    /// The processes to read now.
    pub(super) fn due(&mut self, now: Instant) -> Vec<u32> {
        let count = self.0.partition_point(|(_, next, _)| *next <= now);
        let due = Vec::from_iter(self.0.drain(..count));
        let again = due.iter().filter(|(.., left)| *left > 1);
        self.0.extend(again.map(|(pid, _, left)| (*pid, now + INTERVAL, left - 1)));
        due.into_iter().map(|(pid, ..)| pid).collect()
    }

    /// Until the next reading.
    pub(super) fn pause(&self) -> Duration {
        self.0.first().map_or(Duration::MAX, |(_, next, _)| next.duration_since(Instant::now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_read_a_few_times_and_then_left_alone() {
        let (mut young, start) = (YoungPrograms::default(), Instant::now());
        young.add(7, start);
        let readings = (0..20).map(|step| young.due(start + INTERVAL / 2 * step).len());
        assert_eq!(Vec::from_iter(readings)[..12], [0, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0]);
        assert_eq!(young.pause(), Duration::MAX);
    }
}
