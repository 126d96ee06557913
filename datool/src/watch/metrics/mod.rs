//! The series that are served. No label holds a pid, or anything that a request has said.
//!
//! This file has those of targets and of tracers. `calls` has those of functions, and `servers` those of requests and
//! of stalls.

mod calls;
mod histogram;
mod roster;
mod servers;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::atomic::AtomicU64,
    time::{Instant, SystemTime},
};

use prometheus_client::{
    encoding::{prometheus_text, text},
    metrics::{counter::Counter, exemplar::CounterWithExemplar, family::Family, gauge::Gauge},
    registry::{Metric, Registry},
};

use self::{calls::Calls, servers::Servers};
use super::protocol::{Dumped, Figures, ServerName, State};
use crate::report::{BriefCause, printable};

/// The name that all share which have found no room for series of their own.
const OTHERS: &str = "(others)";
const MAX_NAME_CHARACTERS: usize = 200;

type Labels = Vec<(&'static str, String)>;
type Seconds = Family<Labels, Counter<f64, AtomicU64>>;
type Counts = Family<Labels, Counter>;
type CountsWithExemplars = Family<Labels, CounterWithExemplar<Labels>>;
type Levels = Family<Labels, Gauge>;

pub(super) struct Metrics {
    registry: Registry,
    calls: Calls,
    servers: Servers,

    // By target.
    up: Levels,
    matched: Levels,
    processes: Levels,
    skipped_dumps: Counts,
    // By target, or by the tracer for a dump of all its targets.
    dumps: CountsWithExemplars,
    failed_dumps: Counts,
    // By tracer.
    events: Counts,
    lost: Counts,
    probe_cost: Seconds,
    unobserved: Seconds,
    cpu: Seconds,
    memory: Levels,
    detached: Levels,
    skipped: Levels,
    starts: Counts,

    removed_dumps: Counter,
    pub(super) is_config_valid: Gauge,
    targets: BTreeSet<String>,
    tracers: BTreeSet<String>,
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

fn of_target(target: &str) -> Labels {
    vec![("target", target.into())]
}

/// For a name that a traced program has chosen.
fn label_text(name: &str) -> String {
    printable(name).chars().take(MAX_NAME_CHARACTERS).collect()
}

fn registered<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut own = Registry::with_prefix("datool");
        let registry = &mut own;
        Self {
            servers: Servers::new(registry),
            calls: Calls::new(registry),
            up: registered(registry, "target_up", "Whether the target has a working tracer"),
            matched: registered(registry, "target_matched", "Whether it has ever had a process"),
            processes: registered(registry, "processes", "Processes that are traced"),
            skipped_dumps: registered(registry, "dumps_skipped", "Stalls beyond the rate of dumps"),
            dumps: registered(registry, "dumps", "Dumps that were written"),
            failed_dumps: registered(registry, "dumps_failed", "Dumps that could not be written"),
            events: registered(registry, "events", "Events that were received"),
            lost: registered(registry, "events_lost", "Events that found a ring full"),
            probe_cost: registered(
                registry,
                "probe_cost_seconds",
                "Estimated time of the target in probes",
            ),
            unobserved: registered(
                registry,
                "unobserved_seconds",
                "Time for which requests are estimates",
            ),
            cpu: registered(registry, "cpu_seconds", "CPU time of the tracer"),
            memory: registered(registry, "memory_bytes", "Its memory, beside the rings"),
            detached: registered(
                registry,
                "functions_detached",
                "Functions that the budget has taken off",
            ),
            skipped: registered(
                registry,
                "functions_skipped",
                "Functions that lack probes in some process",
            ),
            starts: registered(registry, "tracer_starts", "Tracers that have been started"),
            removed_dumps: registered(
                registry,
                "dumps_removed",
                "Dumps that have made room for newer ones",
            ),
            is_config_valid: registered(
                registry,
                "config_valid",
                "Whether the config was taken when last read",
            ),
            targets: BTreeSet::new(),
            tracers: BTreeSet::new(),
            registry: own,
        }
    }

    /// Only OpenMetrics has exemplars.
    pub(super) fn encode(&self, is_open_metrics: bool) -> String {
        let mut page = String::new();
        let encode = if is_open_metrics { text::encode } else { prometheus_text::encode };
        encode(&mut page, &self.registry).expect("a string takes all that is written");
        page
    }

    pub(super) fn targets_down(&self) -> Vec<&str> {
        let is_down =
            |target: &&String| self.up.get(&of_target(target)).is_none_or(|up| up.get() == 0);
        self.targets.iter().filter(is_down).map(String::as_str).collect()
    }

    pub(super) fn has_targets(&self) -> bool {
        !self.targets.is_empty()
    }

    /// Gives series to these targets and tracers, and takes them from all others. Each target comes with whether it
    /// can have stalls.
    pub(super) fn list(&mut self, targets: BTreeMap<&str, bool>, tracers: BTreeSet<&str>) {
        for target in std::mem::take(&mut self.targets) {
            if !targets.contains_key(&*target) {
                self.remove_target(&target);
            }
        }
        for tracer in std::mem::take(&mut self.tracers) {
            if !tracers.contains(&*tracer) {
                self.remove_tracer(&tracer, targets.contains_key(&*tracer));
            }
        }
        // The counters are there from the start, so that the first count is an increase.
        for (target, has_stalls) in targets {
            let labels = &of_target(target);
            drop((self.dumps.get_or_create(labels), self.failed_dumps.get_or_create(labels)));
            drop((self.skipped_dumps.get_or_create(labels), self.up.get_or_create(labels)));
            drop((self.matched.get_or_create(labels), self.processes.get_or_create(labels)));
            self.servers.add_target(target, has_stalls);
            self.targets.insert(target.into());
        }
        for tracer in tracers {
            self.tracers.insert(tracer.into());
            self.add(tracer, Figures::default(), Instant::now());
        }
    }

    pub(super) fn set_up(&mut self, target: &str, is_up: bool) {
        if let Some(up) = self.up.get(&of_target(target)) {
            up.set(is_up.into());
        }
    }

    pub(super) fn count_start(&self, tracer: &str) {
        self.starts.get_or_create(&of_target(tracer)).inc();
    }

    /// What is about a target or a tracer that has gone is left out.
    pub(super) fn add(&mut self, tracer: &str, figures: Figures, now: Instant) {
        // Only a tracer of one target has functions, and it has that one's label.
        for (function, tally) in
            figures.functions.into_iter().filter(|_| self.targets.contains(tracer))
        {
            self.calls.add(tracer, &function, tally, now);
            self.servers.note_server(&ServerName { target: tracer.into(), pod: None }, now);
        }
        for (server, address, tally) in &figures.requests {
            self.servers.add(server, address, tally, now);
        }
        for (server, stalls) in
            figures.skipped_stalls.iter().filter(|(it, _)| self.targets.contains(&it.target))
        {
            self.servers.add_stalls(server, servers::SKIPPED, *stalls, None);
            self.skipped_dumps.get_or_create(&of_target(&server.target)).inc_by(*stalls);
        }
        if !self.tracers.contains(tracer) {
            return;
        }
        let labels = &of_target(tracer);
        self.events.get_or_create(labels).inc_by(figures.events);
        self.lost.get_or_create(labels).inc_by(figures.lost);
        self.probe_cost.get_or_create(labels).inc_by(seconds(figures.probe_cost_ns));
        self.unobserved.get_or_create(labels).inc_by(seconds(figures.unobserved_ns));
        self.cpu.get_or_create(labels).inc_by(seconds(figures.cpu_ns));
        figures.state.iter().for_each(|state| self.set_state(labels, state, now));
    }

    fn set_state(&mut self, of_tracer: &Labels, state: &State, now: Instant) {
        self.memory.get_or_create(of_tracer).set(state.memory_bytes as i64);
        self.detached.get_or_create(of_tracer).set(state.detached_functions as i64);
        self.skipped.get_or_create(of_tracer).set(state.skipped_functions as i64);
        for target in state.targets.iter().filter(|target| self.targets.contains(&target.label)) {
            let labels = &of_target(&target.label);
            self.processes.get_or_create(labels).set(target.processes.unwrap_or(0) as i64);
            if target.processes != Some(0) {
                self.matched.get_or_create(labels).set(1);
            }
            self.servers.note_pods(&target.label, &target.pods, now);
        }
    }

    pub(super) fn add_dump(&mut self, dumped: &Dumped) {
        let target = &dumped.server.target;
        self.removed_dumps.inc_by(dumped.removed);
        if !self.targets.contains(target) && !self.tracers.contains(target) {
            return;
        }
        let name = dumped.file.as_ref().ok().and_then(|path| Path::new(path).file_name());
        let exemplar = name.map(|name| vec![("dump", name.to_string_lossy().into())]);
        if let Some(duration_ns) = dumped.uncounted_ns {
            self.calls.add_stalled(target, &dumped.function, duration_ns, exemplar.clone());
        }
        if dumped.is_new_stall {
            let cause = dumped.cause.as_ref().map_or(BriefCause::UNSURE, |cause| &cause.kind);
            self.servers.add_stalls(&dumped.server, cause, 1, exemplar.clone());
        }
        let labels = &of_target(target);
        match exemplar {
            Some(_) => {
                self.dumps.get_or_create(labels).inc_by(1, exemplar, Some(SystemTime::now()))
            }
            None => self.failed_dumps.get_or_create(labels).inc(),
        };
    }

    fn remove_target(&mut self, target: &str) {
        self.calls.remove_target(target);
        self.servers.remove_target(target);
        let labels = &of_target(target);
        self.dumps.remove(labels);
        for family in [&self.up, &self.matched, &self.processes] {
            family.remove(labels);
        }
        for family in [&self.failed_dumps, &self.skipped_dumps] {
            family.remove(labels);
        }
    }

    /// `is_target` is true if it had the label of a target that stays.
    fn remove_tracer(&mut self, tracer: &str, is_target: bool) {
        let labels = &of_target(tracer);
        if !is_target {
            self.dumps.remove(labels);
            self.failed_dumps.remove(labels);
        }
        for family in [&self.probe_cost, &self.unobserved, &self.cpu] {
            family.remove(labels);
        }
        for family in [&self.memory, &self.detached, &self.skipped] {
            family.remove(labels);
        }
        for family in [&self.events, &self.lost, &self.starts] {
            family.remove(labels);
        }
    }
}
