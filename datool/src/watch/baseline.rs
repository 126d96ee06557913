//! Learns how long a listener's requests have lately taken, and so from when on one is a stall.
//!
//! It keeps only the longest request of each second. One pause of a server holds up hundreds of requests, and would
//! move any percentile of those. Here it spoils a second or two.

use std::collections::BTreeMap;

const SECOND_NS: u64 = 1_000_000_000;
/// So many seconds that had requests are kept, however long ago those were.
const KEPT_SECONDS: usize = 600;
/// Nothing is known to be usual before there have been so many of each.
const LEAST_SECONDS: usize = 3;
const LEAST_REQUESTS: u64 = 20;
/// A stall takes this many times as long as the slower requests usually do.
const FACTOR: u64 = 4;
/// No stall is shorter. Any busy machine holds a thread up for tens of milliseconds now and then.
const LEAST_STALL_NS: u64 = 100_000_000;
/// While nothing is known to be usual, only a request that hangs for this long is one.
const LEAST_HANG_NS: u64 = 5 * SECOND_NS;
/// One in so many seconds may be an exception, such as one with a stall. More of them are usual.
const SECONDS_PER_EXCEPTION: usize = 50;
const LEAST_EXCUSED_STALLS: usize = 5;

/// From when on a request or a call is a stall.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Limit {
    pub(super) ns: u64,
    /// What the slower requests usually take, if the limit was made of that. It is zero if that is not known yet.
    pub(super) usual_ns: Option<u64>,
}

impl Limit {
    fn above_usual(usual_ns: u64) -> Self {
        let ns = usual_ns.saturating_mul(FACTOR).max(LEAST_STALL_NS);
        Self { ns, usual_ns: Some(usual_ns.max(1)) }
    }

    /// Whether a request that has ended can be over it.
    pub(super) fn holds_for_ended(self) -> bool {
        self.usual_ns != Some(0)
    }
}

#[derive(Clone, Copy, Default)]
struct Second {
    longest_ns: u64,
    has_stall: bool,
}

pub(super) struct Baseline {
    /// By the second in which they ended, since those that stall together end together.
    seconds: BTreeMap<u64, Second>,
    requests: u64,
    pub(super) limit: Limit,
    /// The second in which the limit was made.
    made_in: Option<u64>,
    /// What was usual for a forerunner. The limit stays above that until there are enough seconds to replace it.
    inherited_ns: Option<u64>,
}

impl Baseline {
    pub(super) fn new(inherited_ns: Option<u64>) -> Self {
        let unknown = Limit { ns: LEAST_HANG_NS, usual_ns: Some(0) };
        let limit = inherited_ns.map_or(unknown, Limit::above_usual);
        Self { seconds: BTreeMap::new(), requests: 0, limit, made_in: None, inherited_ns }
    }

    /// Takes so many requests that have ended by `end_ns`, and the duration of the longest.
    pub(super) fn add(&mut self, requests: u64, longest_ns: u64, end_ns: u64) {
        self.requests += requests;
        let second = self.seconds.entry(end_ns / SECOND_NS).or_default();
        second.longest_ns = second.longest_ns.max(longest_ns);
        second.has_stall |= self.limit.holds_for_ended() && longest_ns > self.limit.ns;
        if self.seconds.len() > KEPT_SECONDS {
            self.seconds.pop_first();
        }
    }

    /// Makes the limit anew, once a second. The present second is left out, since a stall may be ending in it.
    pub(super) fn pass_time(&mut self, now_ns: u64) {
        let present = now_ns / SECOND_NS;
        if self.made_in.replace(present) == Some(present) {
            return;
        }
        let mut seconds = Vec::from_iter(self.seconds.range(..present).map(|(_, second)| *second));
        seconds.sort_unstable_by_key(|second| std::cmp::Reverse(second.longest_ns));
        if seconds.len() < LEAST_SECONDS || self.requests < LEAST_REQUESTS {
            if self.inherited_ns.is_none() {
                let longest_ns = seconds.first().map_or(0, |second| second.longest_ns);
                self.limit.ns = longest_ns.saturating_mul(FACTOR).max(LEAST_HANG_NS);
            }
            return;
        }
        let known_seconds = seconds.len();
        let exceptions = known_seconds / SECONDS_PER_EXCEPTION;
        let mut excused_stalls = exceptions.max(LEAST_EXCUSED_STALLS);
        seconds.retain(|second| {
            let is_excused = second.has_stall && excused_stalls > 0;
            excused_stalls -= usize::from(is_excused);
            !is_excused
        });
        let other_exceptions = exceptions.saturating_sub(known_seconds - seconds.len());
        if let Some(usual) = seconds.get(other_exceptions.max(1)) {
            let inherited_ns = self.inherited_ns.filter(|_| known_seconds < KEPT_SECONDS / 2);
            self.limit = Limit::above_usual(usual.longest_ns.max(inherited_ns.unwrap_or(0)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// The seconds that have a stall, in 20 minutes at this rate. `duration_ms` takes a request's end in ms.
    fn stalls(rate: u64, mut duration_ms: impl FnMut(u64) -> f64) -> Vec<u64> {
        let (mut baseline, mut seconds) = (Baseline::new(None), Vec::new());
        for end_ms in (0..1_200_000).step_by((1000 / rate) as usize) {
            let duration_ns = (duration_ms(end_ms) * 1e6) as u64;
            baseline.pass_time(end_ms * MS);
            if baseline.limit.holds_for_ended() && duration_ns > baseline.limit.ns {
                seconds.push(end_ms / 1000);
            }
            baseline.add(1, duration_ns, end_ms * MS);
        }
        seconds.dedup();
        seconds
    }

    #[test]
    fn a_server_with_a_wide_spread_or_a_slow_sort_of_request_has_none() {
        let mut random = fastrand::Rng::with_seed(1);
        for (rate, median_ms, width) in
            [(100, 0.1, 1.0), (100, 20.0, 0.7), (10, 300.0, 0.5), (1, 8000.0, 0.3)]
        {
            let log_normal = |_| {
                let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
                median_ms * f64::exp(width * normal)
            };
            assert_eq!(stalls(rate, log_normal), [0; 0], "{median_ms} ms");
        }
        assert_eq!(stalls(100, |ms| if ms % 900 == 0 { 400.0 } else { 1.0 }), [0; 0]);
    }

    #[test]
    fn each_pause_is_one_although_it_holds_up_many_requests() {
        let pauses_s = [4, 8, 12, 700];
        let duration_ms = |ms: u64| match ms % 1000 {
            within @ ..200 if pauses_s.contains(&(ms / 1000)) => (200 - within) as f64,
            _ => 1.0,
        };
        assert_eq!(stalls(1000, duration_ms), pauses_s);
    }

    #[test]
    fn a_server_that_stays_slow_has_them_only_at_first() {
        let seconds = stalls(10, |ms| if ms < 600_000 { 1.0 } else { 500.0 });
        assert!((10..30).contains(&seconds.len()) && seconds[0] == 600, "{seconds:?}");
    }

    #[test]
    fn a_slow_request_that_comes_twice_a_minute_is_learnt() {
        let seconds = stalls(10, |end_ms| if end_ms % 30_000 == 0 { 300.0 } else { 1.0 });
        assert!(seconds.last().is_some_and(|last| *last < 300), "{seconds:?}");
    }

    #[test]
    fn a_successor_begins_with_what_was_usual_and_outgrows_it() {
        let mut baseline = Baseline::new(Some(300 * MS));
        let limits_ms = Vec::from_iter((0..400).map(|second| {
            baseline.pass_time(second * SECOND_NS);
            baseline.add(10, MS, second * SECOND_NS);
            baseline.limit.ns / MS
        }));
        assert_eq!([0, 1, 250, 399].map(|second| limits_ms[second]), [1200, 1200, 1200, 100]);
    }
}
