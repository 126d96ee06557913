//! The upstreams that are worth following.

use std::collections::BTreeSet;

use crate::{
    analysis::{Sampling, Segment, Stage},
    event::SiteId,
};

/// The most processes of upstreams that a search is told of.
const MAX_UPSTREAM_PROCESSES: usize = 128;

/// The processes on this host that requests have waited for, and that the trace did not have then.
#[derive(Clone, Debug, Default)]
pub(in crate::analysis) struct AwaitedServers {
    /// The upstreams for which some request has had a long wait. The others are not worth their cost.
    slow_sites: BTreeSet<SiteId>,
    pub(in crate::analysis) pids: BTreeSet<u32>,
}

impl AwaitedServers {
    pub(super) fn note(&mut self, segment: &Segment, sampling: &Sampling) {
        let Some(hop) = segment.hops().last().filter(|_| segment.stage == Stage::Upstream) else {
            return;
        };
        if sampling.waits.is_some_and(|waits| waits.is_long(segment.duration_ns())) {
            self.slow_sites.insert(hop.site);
        }
        if segment.pid != 0
            && self.pids.len() < MAX_UPSTREAM_PROCESSES
            && self.slow_sites.contains(&hop.site)
        {
            self.pids.insert(segment.pid);
        }
    }
}
