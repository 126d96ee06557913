//! Follows the changes in what the trace observes, so that no call pairs across an unobserved time.
//!
//! Probes come and go one at a time, so meanwhile an entry may lack its return, or a return its entry.
//! The calls that are open when a change begins end as incomplete, and no call counts until it is done.

use super::{Analyzer, ThreadSlot};
use crate::{
    analysis::Reason,
    event::{CoverageChange, Event, EventKind, Level, Newcomer, SiteId, TaskState},
};

impl Analyzer {
    pub(super) fn change_coverage(&mut self, change: &CoverageChange, time_ns: u64) {
        match change {
            CoverageChange::ProbesChanging => self.begin_changing_probes(),
            CoverageChange::Round(_) => {
                self.changing_until_ns = self.changing_until_ns.min(time_ns);
            }
            CoverageChange::Detached { site } => self.detach(*site, time_ns),
            CoverageChange::AttachedAgain { sites } => self.attach_again(sites),
            CoverageChange::Joined(newcomer) => self.admit(newcomer, time_ns),
            CoverageChange::Left { pid } => self.dismiss(*pid),
            CoverageChange::Gap => {
                self.spans.give_up_all(Reason::EventsLost, None, &mut self.aggregator);
                self.lose_everywhere(time_ns);
            }
            CoverageChange::Level { level } => self.change_level(*level, time_ns),
            CoverageChange::Waits(_) | CoverageChange::Unknown => {}
        }
    }

    /// A burst ends for each thread as a trace would, and begins as one.
    fn change_level(&mut self, level: Level, time_ns: u64) {
        let (earlier, yielded) = (std::mem::replace(&mut self.level, level), self.yielded());
        self.aggregator.is_plain = false;
        for process in &mut self.processes {
            for &index in &process.threads {
                let thread = &mut self.threads[index];
                if earlier == Level::Full {
                    thread.end_burst(time_ns, &mut process.side, &mut self.aggregator);
                }
                if level == Level::Full {
                    thread.begin_burst(time_ns, &mut self.aggregator);
                }
            }
        }
        self.with_requests(yielded, |requests, _, aggregator| {
            requests.change_level(level, time_ns, aggregator);
        });
    }

    /// Whether the event is to be ignored, because it is one of the few that a hook has sent just outside a burst.
    #[inline]
    pub(super) fn falls_between_bursts(&self, event: &Event) -> bool {
        if self.level == Level::Full {
            return false;
        }
        match event.kind {
            EventKind::SwitchOut { state, .. } => state != TaskState::Dead,
            EventKind::Transfer(_) | EventKind::Values(_) => self.level == Level::Off,
            EventKind::SwitchIn { .. }
            | EventKind::Wake { .. }
            | EventKind::CpuHolder { .. }
            | EventKind::Sample(_)
            | EventKind::WaitStack { .. }
            | EventKind::Waker { .. } => true,
            _ => false,
        }
    }

    /// Gives up all that is open, and ignores calls until the next round begins.
    fn begin_changing_probes(&mut self) {
        self.changing_until_ns = u64::MAX;
        self.aggregator.is_plain = false;
        self.give_up_open_calls();
    }

    /// The calls that were open when these sites lost their probes have never ended, and look like any others.
    fn attach_again(&mut self, sites: &[SiteId]) {
        self.give_up_open_calls();
        for id in sites {
            if let Some(site) = self.aggregator.functions.site(*id) {
                self.aggregator.functions.totals[site.function as usize].detached_at_ns = None;
            }
        }
    }

    fn give_up_open_calls(&mut self) {
        self.spans.give_up_all(Reason::Detached, None, &mut self.aggregator);
        for process in &mut self.processes {
            for thread in &process.threads {
                self.threads[*thread].close_calls(Reason::Detached, &mut self.aggregator);
            }
            process.side.close(Reason::Detached, None, &mut self.aggregator);
        }
    }

    /// Notes that the probes of a site have been removed.
    fn detach(&mut self, id: SiteId, time_ns: u64) {
        let Some(site) = self.aggregator.functions.site(id) else { return };
        if site.parks {
            self.are_parks_detached = true;
            for process in &mut self.processes {
                process.side.lose_sight_of_parks(self.overview.end_ns, &mut self.aggregator);
            }
        }
        let after_ns = time_ns.saturating_sub(self.overview.begin_ns.unwrap_or(0));
        let totals = &mut self.aggregator.functions.totals[site.function as usize];
        totals.detached_at_ns.get_or_insert(after_ns);
    }

    /// Starts to follow the threads of a running process that joins the trace.
    fn admit(&mut self, Newcomer { pid, threads, .. }: &Newcomer, time_ns: u64) {
        for (tid, name) in threads {
            if !self.options.wants_thread(*pid, *tid) {
                continue;
            }
            let known = self.live_by_tid.get(tid).copied();
            let slot = known.unwrap_or_else(|| self.add_thread(*pid, *tid, time_ns, false));
            self.threads[slot.thread].comm.clone_from(name);
        }
    }

    /// Stops following a process that leaves the trace. Each of its threads ends at its last event.
    fn dismiss(&mut self, pid: u32) {
        let Some(&process) = self.process_by_pid.get(&pid) else { return };
        for thread in self.processes[process].threads.clone() {
            self.threads[thread].close_calls(Reason::Detached, &mut self.aggregator);
            self.remove_thread(ThreadSlot { thread, process });
        }
    }

    /// Whether the event is to be ignored, because the probes were changing when it was sent.
    #[inline]
    pub(super) fn falls_in_change(&self, event: &Event) -> bool {
        if event.time_ns >= self.changing_until_ns {
            return false;
        }
        match &event.kind {
            // The probes on a runtime's parks stay through a change.
            EventKind::Call(call) => {
                !self.aggregator.functions.site(call.site).is_some_and(|site| site.parks)
            }
            EventKind::Values(_) => true,
            _ => false,
        }
    }
}
