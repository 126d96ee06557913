//! Says when the probes that the budget has removed are tried again. A function that is hot now may cool down.

use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::event::SiteId;

/// The patience doubles each time that a try is followed soon by another removal.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PATIENCE: Duration = Duration::from_secs(600);

/// All times count from the trace's beginning.
#[derive(Default)]
pub(super) struct Retries {
    removed: FxHashSet<SiteId>,
    /// When those are tried again.
    due: Duration,
    last_try: Option<Duration>,
    pub(super) patience: Duration,
}

impl Retries {
    pub(super) fn add(&mut self, sites: impl IntoIterator<Item = SiteId>, now: Duration) {
        if self.removed.is_empty() {
            let is_soon = self.last_try.is_some_and(|then| now < then + LONGEST_PATIENCE);
            self.patience =
                if is_soon { (self.patience * 2).min(LONGEST_PATIENCE) } else { FIRST_PATIENCE };
            self.due = now + self.patience;
        }
        self.removed.extend(sites);
    }

    pub(super) fn take_due(&mut self, now: Duration) -> Option<FxHashSet<SiteId>> {
        (!self.removed.is_empty() && now >= self.due).then(|| {
            self.last_try = Some(now);
            std::mem::take(&mut self.removed)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_backs_off_while_a_function_stays_hot_and_forgets_that_later() {
        let (mut retries, mut tries_s) = (Retries::default(), Vec::new());
        for second in 0..5000 {
            let now = Duration::from_secs(second);
            tries_s.extend(retries.take_due(now).map(|_| second));
            if second < 1000 || second == 4000 {
                retries.add([7], now);
            }
        }
        assert_eq!(tries_s, [10, 30, 70, 150, 310, 630, 1230, 4010]);
    }
}
