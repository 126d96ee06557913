//! Decides when a worker asks for a successor.
//!
//! A new worker starts with empty tables. Those of stacks and files grow for as long as the targets bring new code,
//! and those of listeners and owners for as long as pods come and go.

use std::time::Duration;

/// The footprint is taken this often, and compared with the first.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// The limit on listeners is low because the kernel has counters for only a few of them. A listener that has gone
/// keeps its counters, and only a new worker frees those.
const MOST_GROWTH: Footprint =
    Footprint { bytes: 48 << 20, descriptors: 256, listeners: 16, owners: 10_000 };

/// Without what follows the load: the flight recorder's events, and a descriptor for each process.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    pub(super) bytes: u64,
    pub(super) descriptors: usize,
    pub(super) listeners: usize,
    pub(super) owners: usize,
}

pub(super) struct Renewal {
    first: Option<Footprint>,
    next_check: Duration,
}

impl Renewal {
    pub(super) fn new() -> Self {
        Self { first: None, next_check: CHECK_INTERVAL }
    }

    /// Whether a successor is due. Should that one fail, it is asked for again later.
    pub(super) fn is_due(
        &mut self,
        elapsed: Duration,
        footprint: impl FnOnce() -> Footprint,
    ) -> bool {
        if elapsed < self.next_check {
            return false;
        }
        self.next_check = elapsed + CHECK_INTERVAL;
        let now = footprint();
        let first = *self.first.get_or_insert(now);
        now.bytes > first.bytes + MOST_GROWTH.bytes
            || now.descriptors > first.descriptors + MOST_GROWTH.descriptors
            || now.listeners > first.listeners + MOST_GROWTH.listeners
            || now.owners > first.owners + MOST_GROWTH.owners
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second in which it first asks.
    fn first_request(footprint_at: impl Fn(u64) -> Footprint) -> Option<u64> {
        let mut renewal = Renewal::new();
        (0..2000)
            .find(|second| renewal.is_due(Duration::from_secs(*second), || footprint_at(*second)))
    }

    #[test]
    fn only_growth_replaces_a_sound_worker() {
        let large = Footprint { bytes: 1 << 30, descriptors: 900, listeners: 900, owners: 900 };
        assert_eq!(
            first_request(|second| Footprint { bytes: large.bytes + 1000 * second, ..large }),
            None
        );
        assert_eq!(first_request(|second| Footprint { bytes: second << 20, ..large }), Some(120));
        assert_eq!(
            first_request(|second| Footprint { listeners: second as usize / 10, ..large }),
            Some(240)
        );
    }
}
