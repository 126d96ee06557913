//! Keeps the estimated cost of the probes within `--max-overhead`, by removing the hottest.
//!
//! The overhead is that of the worst-hit thread: its probes' cost against the rest of its time.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::tracer::Tracer;
use crate::event::{Event, EventKind, Method, SiteId, Step};

const WINDOW_NS: u64 = 100_000_000;

pub(super) struct Budget {
    fraction: f64,
    window_start_ns: u64,
    /// In this window, by thread and site.
    calls: FxHashMap<(u32, SiteId), u64>,
    has_warned: bool,
}

impl Budget {
    pub(super) fn new(percent: f64, now_ns: u64) -> Self {
        Self {
            fraction: percent / 100.0,
            window_start_ns: now_ns,
            calls: FxHashMap::default(),
            has_warned: false,
        }
    }

    pub(super) fn count(&mut self, events: &[Event]) {
        for event in events {
            if let EventKind::Call(call) = event.kind
                && call.step == Step::Enter
            {
                *self.calls.entry((event.tid, call.site)).or_default() += 1;
            }
        }
    }

    /// At the end of each window, detaches what does not fit, and returns those sites.
    pub(super) fn enforce(&mut self, tracer: &mut Tracer<'_>, now_ns: u64) -> Result<Vec<SiteId>> {
        let window_ns = now_ns.saturating_sub(self.window_start_ns);
        if window_ns < WINDOW_NS {
            return Ok(Vec::new());
        }
        self.window_start_ns = now_ns;
        let sites = &tracer.decoder.catalog.sites;
        let mut by_thread: FxHashMap<u32, Vec<(SiteId, u64)>> = FxHashMap::default();
        for ((tid, site), calls) in
            self.calls.drain().filter(|((_, site), _)| !tracer.detached.contains(site))
        {
            let cost = tracer.costs.iter().find(|cost| cost.applies_to(&sites[site as usize]));
            by_thread
                .entry(tid)
                .or_default()
                .push((site, calls * cost.map_or(0, |cost| cost.inside_ns + cost.outside_ns)));
        }
        let (mut hottest, mut is_still_over) = (Vec::new(), false);
        for mut costs in by_thread.into_values() {
            let all_ns: u64 = costs.iter().map(|(_, ns)| ns).sum();
            let allowed_ns = (window_ns.saturating_sub(all_ns) as f64 * self.fraction) as u64;
            costs.retain(|(site, _)| !hottest.contains(site));
            costs.sort_by_key(|(site, ns)| (Reverse(*ns), *site));
            let mut left_ns: u64 = costs.iter().map(|(_, ns)| ns).sum();
            // All system calls share one pair of tracepoints, so none can be removed alone.
            for (site, ns) in costs.into_iter().filter(|(site, _)| {
                !matches!(sites[*site as usize].method, Method::Tracepoint | Method::Interrupt)
            }) {
                // When the thread is so slowed that little of its own time shows, a cheap probe
                // is judged in the next window, without the costly ones.
                if left_ns <= allowed_ns
                    || (left_ns < all_ns && (left_ns as f64) < window_ns as f64 * self.fraction)
                {
                    break;
                }
                hottest.push(site);
                left_ns -= ns;
            }
            is_still_over |= left_ns > allowed_ns && left_ns == all_ns;
        }
        if is_still_over && !std::mem::replace(&mut self.has_warned, true) {
            tracer.decoder.catalog.warn("system calls alone cost more than --max-overhead allows; leave out the frequent ones with -x".into());
        }
        if !hottest.is_empty() {
            tracer.detach_sites(&hottest)?;
        }
        Ok(hottest)
    }
}
