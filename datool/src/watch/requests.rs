//! Adds a worker's requests up between two updates.
//!
//! On a server that runs flat out, even counting costs more than the budget, and pauses. To leave those times out would
//! make every rate too low. So each pause counts as if the requests had gone on as they did just before it.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};

use super::tallies::Buckets;
use crate::{
    analysis::{Apart, CallInterval, Outcome},
    event::{CountedTurns, Level},
};

/// A pause is estimated from at least this much of the time before it, if that was observed, and at most twice that.
const SAMPLE_NS: u64 = 1_000_000_000;
const INCOMPLETE: &str = "incomplete";

/// Of one listener.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct RequestTally {
    pub(super) durations: Buckets,
    pub(super) queues: Buckets,
    /// Those of them whose connection ended without a reply.
    pub(super) failed: u64,
    /// The turns that may have been requests, and have no duration, by the reason.
    pub(super) untimed: BTreeMap<String, u64>,
}

impl RequestTally {
    /// Adds the other's counts, each as many as `scaled` makes of it.
    fn add(&mut self, other: &Self, mut scaled: impl FnMut(u64) -> u64) {
        for (own, other) in
            [(&mut self.durations, &other.durations), (&mut self.queues, &other.queues)]
        {
            for (bucket, &(calls, sum_ns)) in &other.0 {
                let more = scaled(calls);
                let more_ns = u128::from(sum_ns) * u128::from(more) / u128::from(calls.max(1));
                own.add_to(*bucket, more, more_ns.try_into().unwrap_or(u64::MAX));
            }
        }
        self.failed += scaled(other.failed);
        for (reason, turns) in &other.untimed {
            *self.untimed.entry(reason.clone()).or_default() += scaled(*turns);
        }
    }
}

/// By the meter's numbers of the listeners.
type Tallies = BTreeMap<usize, RequestTally>;

fn add_all(sums: &mut Tallies, more: &Tallies, mut scaled: impl FnMut(u64) -> u64) {
    for (function, tally) in more {
        sums.entry(*function).or_default().add(tally, &mut scaled);
    }
}

#[derive(Default)]
struct Sample {
    since_ns: u64,
    tallies: Tallies,
}

pub(super) struct Requests {
    /// Those that are in neither of the next two yet.
    fresh: Tallies,
    unsent: Tallies,
    /// The latest observed time, in two parts so that the older can go.
    samples: [Sample; 2],
    paused_since_ns: Option<u64>,
    unobserved_ns: u64,
    /// A part of a request is a whole one by chance, so that rare ones are estimated without bias.
    random: fastrand::Rng,
}

impl Requests {
    pub(super) fn new() -> Self {
        let (fresh, unsent, samples, paused_since_ns, unobserved_ns) = Default::default();
        Self {
            fresh,
            unsent,
            samples,
            paused_since_ns,
            unobserved_ns,
            random: fastrand::Rng::with_seed(1),
        }
    }

    pub(super) fn add_request(&mut self, call: &CallInterval) {
        let Outcome::Returned(replies) = call.outcome else {
            return self.add_untimed(call.entry.function, INCOMPLETE, 1);
        };
        let tally = self.fresh.entry(call.entry.function).or_default();
        tally.durations.add(call.duration_ns, 1);
        tally.queues.add(call.request.as_ref().map_or(0, |request| request.queue_ns), 1);
        tally.failed += u64::from(replies == 0);
    }

    pub(super) fn add_counted(&mut self, function: usize, turns: &CountedTurns) {
        let RequestTally { durations, queues, .. } = self.fresh.entry(function).or_default();
        for (buckets, counts) in [(durations, &turns.durations_ns), (queues, &turns.queues_ns)] {
            counts.iter().for_each(|(ns, turns)| buckets.add(*ns, u64::from(*turns)));
        }
    }

    pub(super) fn add_apart(&mut self, function: usize, apart: Apart, turns: u64) {
        if apart.hides_requests() || apart == Apart::Dropped {
            self.add_untimed(function, apart.key(), turns);
        }
    }

    fn add_untimed(&mut self, function: usize, reason: &str, turns: u64) {
        *self.fresh.entry(function).or_default().untimed.entry(reason.into()).or_default() += turns;
    }

    fn settle(&mut self) {
        let fresh = std::mem::take(&mut self.fresh);
        add_all(&mut self.unsent, &fresh, |count| count);
        add_all(&mut self.samples[1].tallies, &fresh, |count| count);
    }

    /// Call it at the trace's beginning too. Only the time `counted_ns` is this worker's to count.
    pub(super) fn change_level(&mut self, level: Level, time_ns: u64, counted_ns: &Range<u64>) {
        let time_ns = time_ns.clamp(counted_ns.start, counted_ns.end.max(counted_ns.start));
        if level == Level::Off {
            self.paused_since_ns.get_or_insert(time_ns);
            return;
        }
        if let Some(since_ns) = self.paused_since_ns.take() {
            self.settle();
            let (paused_ns, observed_ns) = (
                time_ns.saturating_sub(since_ns),
                since_ns.saturating_sub(self.samples[0].since_ns),
            );
            self.unobserved_ns += paused_ns;
            let factor = if observed_ns == 0 { 0.0 } else { paused_ns as f64 / observed_ns as f64 };
            for sample in &self.samples {
                add_all(&mut self.unsent, &sample.tallies, |count| {
                    (count as f64 * factor + self.random.f64()) as u64
                });
            }
        } else if self.samples[0].since_ns != 0 {
            return;
        }
        self.samples = [(); 2].map(|()| Sample { since_ns: time_ns, tallies: Tallies::new() });
    }

    pub(super) fn has_news(&self) -> bool {
        !self.fresh.is_empty() || !self.unsent.is_empty()
    }

    /// Those since the last call, and for how much of that time they are estimates. The stream has reached `now_ns`.
    pub(super) fn take(&mut self, now_ns: u64) -> (Tallies, u64) {
        self.settle();
        if self.paused_since_ns.is_none() && now_ns >= self.samples[1].since_ns + SAMPLE_NS {
            self.samples.swap(0, 1);
            self.samples[1] = Sample { since_ns: now_ns, tallies: Tallies::new() };
        }
        (std::mem::take(&mut self.unsent), std::mem::take(&mut self.unobserved_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// A request of 2 ms comes in each millisecond. The timing is on for a fifth of every second after the third.
    #[test]
    fn pauses_count_as_the_time_before_them_did() {
        let (mut requests, mut sums, mut unobserved_ns) = (Requests::new(), Tallies::new(), 0);
        let counted = CountedTurns {
            site: 0,
            time_ns: 0,
            durations_ns: vec![(2 * MS, 100)],
            queues_ns: vec![(1000, 100)],
        };
        for now_ms in (100..=10_000).step_by(100) {
            let is_on = now_ms < 3000 || now_ms % 1000 < 200;
            requests.change_level(
                if is_on { Level::Counts } else { Level::Off },
                now_ms * MS,
                &(0..u64::MAX),
            );
            let (tallies, more_ns) = requests.take(now_ms * MS);
            add_all(&mut sums, &tallies, |count| count);
            unobserved_ns += more_ns;
            if is_on {
                requests.add_counted(0, &counted);
            }
        }
        let mut expected = Buckets::default();
        expected.add(2 * MS, 9900);
        assert_eq!((&sums[&0].durations, unobserved_ns), (&expected, 7 * 800 * MS));
    }
}
