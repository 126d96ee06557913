//! The upstreams that are worth following, and the time in them from before they were followed.

use std::{collections::BTreeMap, sync::Arc};

use super::cause::Cause;
use crate::{
    analysis::{Sampling, Segment, Stage},
    event::SiteId,
};

/// The most processes of one upstream that a search is told of.
const MAX_UPSTREAM_PROCESSES: usize = 128;

/// A server as one of its clients has reached it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Upstream {
    pub(crate) address: Arc<str>,
    pub(crate) caller_pid: u32,
}

/// The processes on this host that requests have waited for, and that the trace did not have then.
#[derive(Clone, Debug, Default)]
pub(in crate::analysis) struct AwaitedServers {
    /// The upstreams for which some request has had a long wait, each with its number of known processes. The others
    /// are not worth their cost.
    slow_sites: BTreeMap<SiteId, usize>,
    pub(in crate::analysis) by_pid: BTreeMap<u32, Upstream>,
}

impl AwaitedServers {
    pub(super) fn note(&mut self, segment: &Segment, sampling: &Sampling) {
        let Some(hop) = segment.hops().last().filter(|_| segment.stage == Stage::Upstream) else {
            return;
        };
        if sampling.waits.is_some_and(|waits| waits.is_long(segment.duration_ns())) {
            self.slow_sites.entry(hop.site).or_default();
        }
        if let Some(processes @ ..MAX_UPSTREAM_PROCESSES) = self.slow_sites.get_mut(&hop.site)
            && segment.pid != 0
            && !self.by_pid.contains_key(&segment.pid)
        {
            *processes += 1;
            let upstream =
                Upstream { address: Arc::clone(&hop.address), caller_pid: hop.caller_pid };
            self.by_pid.insert(segment.pid, upstream);
        }
    }
}

/// The first waits for an upstream end before it is traced. Where most of the waits are known, those speak for the
/// rest too, and their causes become estimates.
pub(super) fn share_out_untraced(causes: &mut Vec<Cause>) {
    const LEAST_ESTIMATED_FACTOR: f64 = 1.1;
    // The innermost upstreams go first, since their waits are known parts of the outer ones'.
    causes.sort_by_key(|cause| cause.servers.len());
    for index in (0..causes.len()).rev() {
        let Cause { stage, ref servers, share, .. } = causes[index];
        let Some(site) = servers.last().map(|it| it.hop.site).filter(|_| stage == Stage::Upstream)
        else {
            continue;
        };
        let is_inside = |cause: &Cause| {
            let Some((innermost, outer)) = cause.servers.split_last() else { return false };
            outer.iter().any(|server| server.hop.site == site)
                || (innermost.hop.site == site && cause.stage != Stage::Upstream)
        };
        let known_share: f64 = causes.iter().filter(|it| is_inside(it)).map(|it| it.share).sum();
        if known_share <= share {
            continue;
        }
        causes.remove(index);
        let factor = (known_share + share) / known_share;
        for cause in causes.iter_mut().filter(|cause| is_inside(cause)) {
            cause.share *= factor;
            cause.extra_ns = (cause.extra_ns as f64 * factor) as u64;
            cause.is_estimated |= factor >= LEAST_ESTIMATED_FACTOR;
        }
    }
}
