//! Bounds the number of series that one target has of one kind.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

const MAX_SERIES: usize = 500;
/// Only one that has been idle for this long makes room for another. Series that came and went all the time would
/// give no rate.
const LEAST_IDLE: Duration = Duration::from_secs(3600);

pub(super) enum Admission<Key> {
    Admitted,
    /// It is admitted, and this one has lost its series.
    InPlaceOf(Key),
    /// It must share a series with all the others that have found no room.
    Refused,
}

/// When each was last used.
pub(super) struct Roster<Key>(pub(super) BTreeMap<Key, Instant>);

impl<Key> Default for Roster<Key> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<Key: Clone + Ord> Roster<Key> {
    pub(super) fn admit(&mut self, key: &Key, now: Instant) -> Admission<Key> {
        let mut admission = Admission::Admitted;
        if self.0.len() >= MAX_SERIES && !self.0.contains_key(key) {
            let idlest = self.0.iter().min_by_key(|(_, used)| **used);
            let idlest =
                idlest.filter(|(_, used)| now.saturating_duration_since(**used) > LEAST_IDLE);
            let Some(idlest) = idlest.map(|(key, _)| key.clone()) else {
                return Admission::Refused;
            };
            self.0.remove(&idlest);
            admission = Admission::InPlaceOf(idlest);
        }
        self.0.insert(key.clone(), now);
        admission
    }
}
