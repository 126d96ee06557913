//! Keeps the estimated cost of the probes within `--max-overhead`, by picking the hottest to remove.
//!
//! The overhead is that of the worst-hit thread: its probes' cost against the rest of its time. It is
//! judged window by window, from the calls in each and the measured cost of one call.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::event::{Cost, Event, EventKind, Method, Site, SiteId, Step};

const WINDOW_NS: u64 = 100_000_000;

/// Two single-stepped probes.
const ASSUMED_PARK_NS: u64 = 16_000;

pub(in crate::capture) struct Budget {
    fraction: f64,
    window_start_ns: u64,
    /// In this window, by thread and site.
    calls: FxHashMap<(u32, SiteId), u64>,
    detached: FxHashSet<SiteId>,
    has_warned: bool,
    /// The sites that it looks after.
    covers: fn(&Site) -> bool,
}

#[derive(Debug, Default, PartialEq)]
pub(in crate::capture) struct Verdict {
    pub(in crate::capture) detach: FxHashSet<SiteId>,
    pub(in crate::capture) warning: Option<&'static str>,
}

impl Budget {
    pub(in crate::capture) fn new(percent: f64, now_ns: u64) -> Self {
        let (calls, detached, has_warned) = Default::default();
        Self {
            fraction: percent / 100.0,
            window_start_ns: now_ns,
            calls,
            detached,
            has_warned,
            covers: |_| true,
        }
    }

    /// One for the probes on Go's parks alone, which `--waits` adds without being told to.
    pub(in crate::capture) fn for_parks(now_ns: u64) -> Self {
        const PERCENT: f64 = 25.0;
        Self { covers: |site| site.parks, ..Self::new(PERCENT, now_ns) }
    }

    /// The search of `why` keeps the user functions within the budget itself, by pausing them.
    pub(in crate::capture) fn beside_search(percent: f64, now_ns: u64) -> Self {
        Self { covers: |site| !site.is_user_function(), ..Self::new(percent, now_ns) }
    }

    pub(in crate::capture) fn count(&mut self, events: &[Event]) {
        for event in events {
            if let EventKind::Call(call) = event.kind
                && call.step == Step::Enter
            {
                *self.calls.entry((event.tid, call.site)).or_default() += 1;
            }
        }
    }

    /// At the end of each window, says what does not fit.
    pub(in crate::capture) fn judge(
        &mut self,
        sites: &[Site],
        costs: &[Cost],
        now_ns: u64,
    ) -> Verdict {
        let (window_ns, mut verdict) =
            (now_ns.saturating_sub(self.window_start_ns), Verdict::default());
        if window_ns < WINDOW_NS {
            return verdict;
        }
        self.window_start_ns = now_ns;
        let mut by_thread: FxHashMap<u32, Vec<(SiteId, u64)>> = FxHashMap::default();
        let counts =
            |site: &SiteId| !self.detached.contains(site) && (self.covers)(&sites[*site as usize]);
        for ((tid, site), calls) in self.calls.drain().filter(|((_, site), _)| counts(site)) {
            let cost = costs.iter().find(|cost| cost.applies_to(&sites[site as usize]));
            // A Go program that comes by `exec` comes after the costs were measured.
            let assumed_ns = if sites[site as usize].parks { ASSUMED_PARK_NS } else { 0 };
            let call_ns = cost.map_or(assumed_ns, |cost| cost.inside_ns + cost.outside_ns);
            by_thread.entry(tid).or_default().push((site, calls * call_ns));
        }
        // All system calls share one pair of tracepoints, so none can be removed alone.
        let is_removable = |(site, _): &(SiteId, u64)| {
            !matches!(sites[*site as usize].method, Method::Tracepoint | Method::Interrupt)
        };
        for mut spent in by_thread.into_values() {
            let all_ns: u64 = spent.iter().map(|(_, ns)| ns).sum();
            let allowed_ns = (window_ns.saturating_sub(all_ns) as f64 * self.fraction) as u64;
            spent.retain(|(site, _)| !verdict.detach.contains(site));
            spent.sort_by_key(|(site, ns)| (Reverse(*ns), *site));
            let mut left_ns: u64 = spent.iter().map(|(_, ns)| ns).sum();
            for (site, ns) in spent.into_iter().filter(is_removable) {
                // When the thread is so slowed that little of its own time shows, a cheap probe
                // is judged in the next window, without the costly ones.
                let can_wait =
                    left_ns < all_ns && (left_ns as f64) < window_ns as f64 * self.fraction;
                if left_ns <= allowed_ns || can_wait {
                    break;
                }
                verdict.detach.insert(site);
                left_ns -= ns;
            }
            if left_ns > allowed_ns
                && left_ns == all_ns
                && !std::mem::replace(&mut self.has_warned, true)
            {
                verdict.warning = Some(
                    "system calls alone cost more than --max-overhead allows; leave out the frequent ones with -x",
                );
            }
        }
        // A park without its end, or an end without its park, would have any length.
        if verdict.detach.iter().any(|site| sites[*site as usize].parks) {
            verdict
                .detach
                .extend((0..).zip(sites).filter(|(_, site)| site.parks).map(|(id, _)| id));
            verdict.warning = Some(
                "goroutines park too often to watch that, so their later waits are missing; \
                 to allow more, give --max-overhead 100%",
            );
        }
        self.detached.extend(&verdict.detach);
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Call, FunctionKind};

    /// Sites 0 and 1 are functions and 2 is a system call; each call costs 1 µs.
    fn judge(budget: &mut Budget, calls: &[(u32, SiteId, usize)], now_ns: u64) -> Verdict {
        let methods = [Method::Exits, Method::Exits, Method::Tracepoint];
        let sites = methods.map(|method| Site::new("f", "app", FunctionKind::User, method));
        let costs = methods.map(|method| Cost {
            method,
            is_entry_stepped: false,
            inside_ns: 600,
            outside_ns: 400,
        });
        for &(tid, site, count) in calls {
            let kind = EventKind::Call(Call::new(site, Step::Enter, 0, 0));
            budget.count(&vec![Event { time_ns: 0, pid: 1, tid, cpu: 0, kind }; count]);
        }
        budget.judge(&sites, &costs, now_ns)
    }

    #[test]
    fn only_the_hottest_go_and_only_once() {
        let (budget, calls) = (&mut Budget::new(5.0, 0), [(1, 0, 20_000), (1, 1, 1000)]);
        assert_eq!(judge(budget, &calls, WINDOW_NS - 1), Verdict::default());
        assert_eq!(Vec::from_iter(judge(budget, &[], WINDOW_NS).detach), [0]);
        assert_eq!(judge(budget, &calls, 2 * WINDOW_NS), Verdict::default());
    }

    #[test]
    fn each_thread_has_a_budget_of_its_own() {
        let calls = [1, 2, 3].map(|tid| (tid, 0, 4000));
        assert_eq!(judge(&mut Budget::new(5.0, 0), &calls, WINDOW_NS), Verdict::default());
    }

    #[test]
    fn system_calls_stay_with_one_warning() {
        let budget = &mut Budget::new(5.0, 0);
        let [first, second] =
            [1, 2].map(|window| judge(budget, &[(1, 2, 20_000)], window * WINDOW_NS));
        assert!(first.detach.is_empty() && first.warning.is_some());
        assert_eq!(second, Verdict::default());
    }
}
