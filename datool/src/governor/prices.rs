//! What each event has cost the thread that caused it.
//!
//! Probes have measured costs. Stacks, switches and transfers have assumed ones, on the high side.

use super::account::Charge;
use crate::event::{Cost, Event, EventKind, Site, SiteId, Step};

/// A sample takes a timer's interrupt and the copy of a stack.
const SAMPLE_NS: u64 = 15_000;
const STACK_NS: u64 = 8_000;
const SWITCH_NS: u64 = 400;
/// A read or a write on a connection, with the stamp of its arrival.
const TRANSFER_NS: u64 = 700;
/// A Go program that comes by `exec` comes after the costs were measured. Its parks take two
/// single-stepped probes.
const UNMEASURED_PARK_NS: u64 = 16_000;

#[derive(Debug)]
pub(super) struct PricedSite {
    pub(super) site: Site,
    /// The cost of one call.
    pub(super) call_ns: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Prices {
    costs: Vec<Cost>,
    sites: Vec<PricedSite>,
}

impl Prices {
    /// Costs come before the sites that they are about.
    pub(crate) fn add_cost(&mut self, cost: Cost) {
        self.costs.push(cost);
    }

    pub(crate) fn add_site(&mut self, site: &Site) {
        let call_ns = match self.costs.iter().find(|cost| cost.applies_to(site)) {
            Some(cost) => cost.inside_ns.saturating_add(cost.outside_ns),
            None if site.parks => UNMEASURED_PARK_NS,
            None => 0,
        };
        self.sites.push(PricedSite { site: site.clone(), call_ns });
    }

    pub(super) fn sites(&self) -> &[PricedSite] {
        &self.sites
    }

    pub(super) fn site(&self, id: SiteId) -> Option<&PricedSite> {
        self.sites.get(id as usize)
    }

    /// `None` for an event that costs nothing of its own.
    #[inline]
    pub(crate) fn charge(&self, event: &Event) -> Option<Charge> {
        let (tid, cost_ns) = match event.kind {
            EventKind::Call(call) if call.step == Step::Enter => {
                (event.tid, self.site(call.site)?.call_ns)
            }
            EventKind::Sample(_) => (event.tid, SAMPLE_NS),
            EventKind::WaitStack { .. } | EventKind::Parked { .. } | EventKind::Readies { .. } => {
                (event.tid, STACK_NS)
            }
            // The waker copies its own stack, and pays for that.
            EventKind::Waker { other_tid, .. } => (other_tid, STACK_NS),
            EventKind::SwitchOut { .. } | EventKind::SwitchIn { .. } | EventKind::Wake { .. } => {
                (event.tid, SWITCH_NS)
            }
            EventKind::Transfer(_) => (event.tid, TRANSFER_NS),
            _ => return None,
        };
        Some(Charge { tid, time_ns: event.time_ns, cost_ns })
    }
}
