//! What a worker tells the service: its new calls, its state, and its wish for a successor.

use std::{collections::BTreeSet, time::Duration};

use nix::time::ClockId;

use super::Watcher;
use crate::watch::{
    Update, WatchedTarget,
    protocol::{Figures, HEARTBEAT, Running, State, TargetState},
    renewal::Footprint,
    subjects::Subject,
    tallies::Tally,
};
use crate::{
    capture::{self},
    event::FunctionKind,
    session::Target,
};

fn anonymous_bytes() -> u64 {
    let pages = procfs::process::Process::myself().and_then(|own| own.statm());
    pages.map_or(0, |pages| pages.resident.saturating_sub(pages.shared) * procfs::page_size())
}

/// Differs whenever the state has changed in a way that cannot wait for the next heartbeat.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct StateVersion {
    /// The changes to the supervisor's table, from which the state takes its processes. `Progress::processes` would
    /// not do: it changes before that table does, and not at all when a process leaves its target but lives on.
    process_changes: u64,
    detached_functions: usize,
    skipped_functions: usize,
}

impl Watcher<'_> {
    fn detached_functions(&self) -> usize {
        self.meter.functions().filter(|it| it.is_detached && it.is_reported).count()
    }

    fn state(&self) -> State {
        let (by_pid, ticks_since_boot) = (self.owners.by_pid(), capture::ticks_since_boot());
        let of_target = |(index, target): (usize, &WatchedTarget)| {
            let own =
                Vec::from_iter(by_pid.iter().filter(|(_, owner)| owner.parts.contains(&index)));
            let pods =
                own.iter().filter_map(|(_, owner)| target.server_name(owner.pod.as_ref()).pod);
            let is_found_again = target.flags.is_lasting() && !target.flags.trace.follow_forks;
            let pids = own.iter().filter(|_| !is_found_again).map(|(pid, _)| **pid).collect();
            let learning = self.subjects.iter().filter(|it| it.dumping_target() == index);
            TargetState {
                usual: learning.filter_map(Subject::usual).collect(),
                label: target.label.clone(),
                processes: (self.spec.members.target != Target::All).then_some(own.len()),
                pods: BTreeSet::from_iter(pods).into_iter().collect(),
                running: Running { pids, ticks_since_boot },
            }
        };
        State {
            memory_bytes: anonymous_bytes(),
            detached_functions: self.detached_functions(),
            skipped_functions: self.progress.skipped_functions,
            targets: self.targets.iter().enumerate().map(of_target).collect(),
        }
    }

    fn state_version(&self) -> StateVersion {
        StateVersion {
            process_changes: self.owners.process_changes(),
            detached_functions: self.detached_functions(),
            skipped_functions: self.progress.skipped_functions,
        }
    }

    /// Whether the service's idea of the state is old, or no longer true.
    pub(super) fn is_state_due(&self) -> bool {
        self.told_state.is_none_or(|(told_at, version)| {
            self.progress.elapsed - told_at >= HEARTBEAT || version != self.state_version()
        })
    }

    pub(super) fn send_figures(&mut self) {
        let is_its_time = self.counted_ns.contains(&self.progress.now_ns);
        for (function, count) in self.meter.take_incomplete_spans() {
            if is_its_time && self.subjects[function].kind == FunctionKind::Span {
                self.tallies
                    .entry(function)
                    .or_insert(Tally::new(FunctionKind::Span))
                    .incomplete += count;
            }
        }
        let mut state = None;
        if self.is_state_due() {
            // The version comes first, so that a change between the two is sent the next time.
            self.told_state = Some((self.progress.elapsed, self.state_version()));
            state = Some(self.state());
        }
        let cpu_ns = ClockId::CLOCK_PROCESS_CPUTIME_ID
            .now()
            .map_or(0, |it| Duration::from(it).as_nanos() as u64);
        let (then, cpu_then_ns) = self.told.replace((self.progress, cpu_ns)).unwrap_or_default();
        let named = |(function, tally)| (self.meter.function(function).name.to_owned(), tally);
        let functions = std::mem::take(&mut self.tallies).into_iter().map(named).collect();

        let (by_listener, unobserved_ns) = self.requests.take(self.progress.settled_ns);
        let mut requests = Vec::new();
        for (function, tally) in by_listener {
            let Subject { targets, pod, address, .. } = &self.subjects[function];
            let servers =
                targets.iter().map(|index| self.targets[*index].server_name(pod.as_ref()));
            requests.extend(servers.map(|server| (server, address.clone(), tally.clone())));
        }
        let of_server = |(function, stalls): (usize, u64)| {
            let subject = &self.subjects[function];
            (self.targets[subject.dumping_target()].server_name(subject.pod.as_ref()), stalls)
        };
        let skipped_stalls = self.stalls.take_skipped().into_iter().map(of_server).collect();
        self.link.send(&Update::Figures(Box::new(Figures {
            functions,
            requests,
            skipped_stalls,
            events: self.progress.received - then.received,
            lost: self.progress.lost.saturating_sub(then.lost),
            probe_cost_ns: self.meter.take_probe_cost_ns(),
            cpu_ns: cpu_ns.saturating_sub(cpu_then_ns),
            unobserved_ns,
            state,
        })));
    }

    pub(super) fn renew_if_due(&mut self) {
        let footprint = || {
            let (listeners, owners) = self.owners.sizes();
            let descriptors = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
            Footprint {
                bytes: anonymous_bytes().saturating_sub(self.recorder.bytes() as u64),
                descriptors: descriptors.saturating_sub(self.progress.processes),
                listeners,
                owners,
            }
        };
        // A successor has no past to dump, and a dump takes memory for a moment.
        let is_dumping = self.stalls.has_dump_to_come() || self.writing.is_some();
        if !is_dumping && self.renewal.is_due(self.progress.elapsed, footprint) {
            self.link.send(&Update::Renew { paid_ns: self.stalls.paid_ns() });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::{fd::IntoRawFd as _, unix::net::UnixStream};

    use super::*;
    use crate::{
        capture::Owners,
        session::Plan,
        watch::{Assignment, Link},
    };

    /// No time passes here, so no heartbeat comes, and the stream's count of processes stays the same.
    #[test]
    fn the_state_is_due_as_soon_as_the_supervisor_changes_a_process() {
        let plan = Plan::from_words(&["--name", "server", "--requests"]).unwrap();
        let spec = plan.spec(plan.members());
        let (_service, socket) = UnixStream::pair().unwrap();
        let link = Link::new(socket.into_raw_fd()).unwrap();
        let assignment = Assignment {
            name: "server".into(),
            targets: Vec::new(),
            paid_ns: 0,
            has_forerunner: false,
        };
        let owners = Owners::default();
        let mut watcher = Watcher::new(&spec, (&assignment, &[]), &link, owners.clone(), 0);
        watcher.send_figures();
        let mut is_due_after = |change: fn(&Owners)| {
            change(&owners);
            let is_due = watcher.is_state_due();
            watcher.send_figures();
            is_due
        };

        assert!(is_due_after(|owners| owners.set(7, 0)), "it has come");
        assert!(!is_due_after(|owners| owners.set(7, 0)), "it is found again");
        assert!(is_due_after(|owners| owners.set(7, 1)), "it is another target's");
        assert!(is_due_after(|owners| owners.forget(7)), "it has gone");
        assert!(!is_due_after(|owners| owners.forget(7)), "it had gone already");
    }
}
