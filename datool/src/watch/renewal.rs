//! Decides when a worker asks for a successor.
//!
//! A new worker starts with all its probes, so that is how detached functions are tried again. It also
//! starts with empty tables: those of stacks and files grow for as long as the target brings new code.

use std::time::Duration;

/// The patience doubles each time that a function is detached again soon.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PATIENCE: Duration = Duration::from_secs(600);

/// The footprint is taken this often, and compared with the first.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
const MOST_GROWTH: Footprint = Footprint { bytes: 48 << 20, descriptors: 256 };

/// Without what follows the load: the flight recorder's events, and a descriptor for each process.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    pub(super) bytes: u64,
    pub(super) descriptors: usize,
}

pub(super) struct Renewal {
    patience: Duration,
    detached_at: Option<Duration>,
    first: Option<Footprint>,
    next_check: Duration,
}

impl Renewal {
    pub(super) fn new(patience: Duration) -> Self {
        Self {
            patience: patience.max(FIRST_PATIENCE),
            detached_at: None,
            first: None,
            next_check: CHECK_INTERVAL,
        }
    }

    /// Returns how long it will be until the next try, if this is the first that was detached.
    pub(super) fn note_detach(&mut self, elapsed: Duration) -> Option<Duration> {
        if self.detached_at.is_some() {
            return None;
        }
        self.detached_at = Some(elapsed);
        if elapsed > LONGEST_PATIENCE {
            self.patience = FIRST_PATIENCE;
        }
        Some(self.patience)
    }

    /// The patience for a successor, if one is due. Should that one fail, it is asked for again later.
    pub(super) fn step(
        &mut self,
        elapsed: Duration,
        footprint: impl FnOnce() -> Footprint,
    ) -> Option<Duration> {
        if self.detached_at.is_some_and(|then| elapsed >= then + self.patience) {
            (self.detached_at, self.patience) =
                (Some(elapsed), (self.patience * 2).min(LONGEST_PATIENCE));
            return Some(self.patience);
        }
        if elapsed < self.next_check {
            return None;
        }
        self.next_check = elapsed + CHECK_INTERVAL;
        let now = footprint();
        let first = *self.first.get_or_insert(now);
        let has_grown = now.bytes > first.bytes + MOST_GROWTH.bytes
            || now.descriptors > first.descriptors + MOST_GROWTH.descriptors;
        has_grown.then_some(self.patience)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When it first asks, and for what patience, in seconds.
    fn first_request(
        patience_s: u64,
        detached_s: Option<u64>,
        bytes_per_s: u64,
    ) -> Option<(u64, u64)> {
        let mut renewal = Renewal::new(Duration::from_secs(patience_s));
        (0..2000).find_map(|second| {
            let elapsed = Duration::from_secs(second);
            detached_s.filter(|it| *it == second).and_then(|_| renewal.note_detach(elapsed));
            let patience = renewal
                .step(elapsed, || Footprint { bytes: second * bytes_per_s, descriptors: 9 })?;
            Some((second, patience.as_secs()))
        })
    }

    #[test]
    fn it_backs_off_while_a_function_stays_hot() {
        assert_eq!(first_request(10, Some(1), 0), Some((11, 20)));
        assert_eq!(first_request(600, Some(1), 0), Some((601, 600)));
        assert_eq!(first_request(600, Some(700), 0), Some((710, 20)));
    }

    #[test]
    fn only_growth_replaces_a_sound_worker() {
        assert_eq!(first_request(10, None, 1000), None);
        assert_eq!(first_request(10, None, 1 << 20), Some((120, 10)));
    }
}
