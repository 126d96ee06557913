//! Picks the probes in `longjmp` and the unwinder for removal once they are hit often.
//!
//! Nobody asked for them: they only tell how long an abandoned call lasted. A program that jumps or
//! throws all the time, as some interpreters do, would be slowed many times over for that.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::event::{Event, EventKind, Site, SiteId};

const WINDOW_NS: u64 = 1_000_000_000;

/// They cost about a hundredth of a window.
const MAX_HITS: u32 = 1000;

#[derive(Default)]
pub(in crate::capture) struct HotMarkers {
    known_sites: usize,
    /// In this window.
    hits: FxHashMap<SiteId, u32>,
    window_start_ns: u64,
}

impl HotMarkers {
    pub(in crate::capture) const WARNING: &str = "the target jumps out of calls or throws too often to \
        watch that, so from here on the time of an unwound call may be too short or too long";

    /// The sites that these events make too hot.
    pub(in crate::capture) fn count(
        &mut self,
        sites: &[Site],
        events: &[Event],
    ) -> FxHashSet<SiteId> {
        let known = std::mem::replace(&mut self.known_sites, sites.len());
        let new = (known as SiteId..).zip(&sites[known..]).filter(|(_, site)| site.abandons_calls);
        self.hits.extend(new.map(|(id, _)| (id, 0)));
        let mut hot = FxHashSet::default();
        for event in events.iter().take(if self.hits.is_empty() { 0 } else { usize::MAX }) {
            let EventKind::Call(call) = event.kind else { continue };
            if !sites[call.site as usize].abandons_calls {
                continue;
            }
            if event.time_ns.saturating_sub(self.window_start_ns) >= WINDOW_NS {
                self.window_start_ns = event.time_ns;
                self.hits.values_mut().for_each(|hits| *hits = 0);
            }
            self.hits.entry(call.site).and_modify(|hits| *hits += 1);
            if self.hits.get(&call.site) > Some(&MAX_HITS) {
                self.hits.remove(&call.site);
                hot.insert(call.site);
            }
        }
        hot
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{Call, FunctionKind, Method, Step};

    #[test]
    fn only_a_marker_with_many_hits_in_one_window_goes() {
        let function = Site::new("f", "app", FunctionKind::User, Method::Exits);
        let (sites, mut markers) =
            ([Site { abandons_calls: true, ..function.clone() }, function], HotMarkers::default());
        let mut hit = |site, times, time_ns| {
            let kind = EventKind::Call(Call::new(site, Step::Enter, 0, 0));
            markers
                .count(&sites, &vec![Event { time_ns, pid: 1, tid: 1, cpu: 0, kind }; times])
                .len()
        };
        let rounds = [
            hit(1, 5000, 0),
            hit(0, 900, 0),
            hit(0, 900, WINDOW_NS),
            hit(0, 900, WINDOW_NS),
            hit(0, 5000, WINDOW_NS),
        ];
        assert_eq!(rounds, [0, 0, 0, 1, 0]);
    }
}
