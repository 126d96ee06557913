//! The series that are served. No label holds anything but a target's label and a function's name.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::atomic::AtomicU64,
    time::{Duration, Instant, SystemTime},
};

use prometheus_client::{
    encoding::{prometheus_text, text},
    metrics::{
        counter::Counter,
        exemplar::{CounterWithExemplar, HistogramWithExemplars},
        family::Family,
        gauge::Gauge,
    },
    registry::Registry,
};

use super::{
    protocol::{Dumped, Figures},
    tallies::{BOUNDS_NS, Tally},
};
use crate::{event::FunctionKind, report::printable};

/// For each target. Further functions share one series.
const MAX_FUNCTIONS: usize = 500;
const OTHERS: &str = "(others)";
const MAX_NAME_CHARACTERS: usize = 200;
/// A function loses its series when it has not been called for this long.
const EXPIRY: Duration = Duration::from_secs(3600);

type Labels = Vec<(&'static str, String)>;
type Histogram = HistogramWithExemplars<Labels>;
type Seconds = Family<Labels, Counter<f64, AtomicU64>>;
type Counts = Family<Labels, Counter>;
type Levels = Family<Labels, Gauge>;

pub(super) struct Metrics {
    registry: Registry,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    off_cpu: Seconds,
    unknown: Seconds,
    incomplete: Counts,
    hits: Counts,
    events: Counts,
    lost: Counts,
    probe_cost: Seconds,
    cpu: Seconds,
    memory: Levels,
    processes: Levels,
    detached: Levels,
    up: Levels,
    starts: Counts,
    dumps: Family<Labels, CounterWithExemplar<Labels>>,
    failed_dumps: Counts,
    skipped_dumps: Counts,
    pub(super) is_config_valid: Gauge,
    /// By target and function: when it was last called.
    called: BTreeMap<String, BTreeMap<String, Instant>>,
}

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

fn of_target(target: &str) -> Labels {
    vec![("target", target.into())]
}

fn of_function(target: &str, function: &str) -> Labels {
    vec![("function", function.into()), ("target", target.into())]
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut registry = Registry::with_prefix("datool");
        macro_rules! registered {
            ($name:literal, $help:literal, $metric:expr) => {{
                let metric = $metric;
                registry.register($name, $help, Clone::clone(&metric));
                metric
            }};
        }
        let histogram: fn() -> Histogram = || Histogram::new(BOUNDS_NS.into_iter().map(seconds));
        Self {
            durations: registered!(
                "call_duration_seconds",
                "Complete calls",
                Family::new_with_constructor(histogram)
            ),
            off_cpu: registered!(
                "call_off_cpu_seconds",
                "Their time off the CPU",
                Seconds::default()
            ),
            unknown: registered!(
                "call_unknown_seconds",
                "Their own time in an unknown state",
                Seconds::default()
            ),
            incomplete: registered!(
                "calls_incomplete",
                "Calls without a duration",
                Counts::default()
            ),
            hits: registered!(
                "probe_hits",
                "Hits of USDT probes without a partner",
                Counts::default()
            ),
            events: registered!("events", "Events that were received", Counts::default()),
            lost: registered!("events_lost", "Events that found a ring full", Counts::default()),
            probe_cost: registered!(
                "probe_cost_seconds",
                "Estimated time of the target in probes",
                Seconds::default()
            ),
            cpu: registered!("cpu_seconds", "CPU time of the target's tracer", Seconds::default()),
            memory: registered!("memory_bytes", "Its memory, beside the rings", Levels::default()),
            processes: registered!("processes", "Processes that are traced", Levels::default()),
            detached: registered!(
                "functions_detached",
                "Functions that the budget has taken off",
                Levels::default()
            ),
            up: registered!(
                "target_up",
                "Whether the target has a working tracer",
                Levels::default()
            ),
            starts: registered!(
                "tracer_starts",
                "Tracers that have been started",
                Counts::default()
            ),
            dumps: registered!(
                "dumps",
                "Dumps that were written",
                Family::<Labels, CounterWithExemplar<Labels>>::default()
            ),
            failed_dumps: registered!(
                "dumps_failed",
                "Dumps that could not be written",
                Counts::default()
            ),
            skipped_dumps: registered!(
                "dumps_skipped",
                "Stalls beyond the rate of dumps",
                Counts::default()
            ),
            is_config_valid: registered!(
                "config_valid",
                "Whether the config was taken when last read",
                Gauge::<i64>::default()
            ),
            called: BTreeMap::new(),
            registry,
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
        self.called.keys().filter(is_down).map(String::as_str).collect()
    }

    pub(super) fn has_targets(&self) -> bool {
        !self.called.is_empty()
    }

    pub(super) fn set_up(&mut self, target: &str, is_up: bool) {
        if !self.called.contains_key(target) {
            self.add(target, Figures::default(), Instant::now());
        }
        self.up.get_or_create(&of_target(target)).set(is_up.into());
    }

    pub(super) fn count_start(&self, target: &str) {
        self.starts.get_or_create(&of_target(target)).inc();
    }

    /// The labels of a function that has just been called.
    fn touch(&mut self, target: &str, function: &str, now: Instant) -> Labels {
        let name: String = printable(function).chars().take(MAX_NAME_CHARACTERS).collect();
        let called = self.called.entry(target.into()).or_default();
        let name = if called.len() < MAX_FUNCTIONS || called.contains_key(&name) {
            name
        } else {
            OTHERS.into()
        };
        called.insert(name.clone(), now);
        of_function(target, &name)
    }

    pub(super) fn add(&mut self, target: &str, figures: Figures, now: Instant) {
        self.called.entry(target.into()).or_default();
        for (function, tally) in figures.functions {
            let labels = self.touch(target, &function, now);
            self.add_tally(&labels, tally);
        }
        let labels = &of_target(target);
        self.events.get_or_create(labels).inc_by(figures.events);
        self.lost.get_or_create(labels).inc_by(figures.lost);
        self.probe_cost.get_or_create(labels).inc_by(seconds(figures.probe_cost_ns));
        self.cpu.get_or_create(labels).inc_by(seconds(figures.cpu_ns));
        self.memory.get_or_create(labels).set(figures.memory_bytes as i64);
        self.processes.get_or_create(labels).set(figures.processes as i64);
        self.detached.get_or_create(labels).set(figures.detached_functions as i64);
        self.skipped_dumps.get_or_create(labels).inc_by(figures.skipped_dumps);
        // These are there from the start, so that the first one is an increase.
        drop((self.dumps.get_or_create(labels), self.failed_dumps.get_or_create(labels)));
    }

    fn add_tally(&self, labels: &Labels, tally: Tally) {
        if tally.kind == FunctionKind::Event {
            self.hits
                .get_or_create(labels)
                .inc_by(tally.buckets.values().map(|(hits, _)| hits).sum());
            return;
        }
        let histogram = self.durations.get_or_create(labels);
        // The library takes only single values. Each bucket's mean gives the same counts and the same sum.
        for (calls, sum_ns) in tally.buckets.into_values() {
            let mean_s = sum_ns as f64 / calls as f64 / 1e9;
            (0..calls).for_each(|_| histogram.observe(mean_s, None, None));
        }
        self.incomplete.get_or_create(labels).inc_by(tally.incomplete);
        // A span or a request is on no single thread, so nothing says when it ran.
        if !tally.kind.crosses_threads() {
            self.off_cpu.get_or_create(labels).inc_by(seconds(tally.off_cpu_ns));
            self.unknown.get_or_create(labels).inc_by(seconds(tally.unknown_ns));
        }
    }

    pub(super) fn add_dump(&mut self, target: &str, dumped: &Dumped) {
        let name = dumped.file.as_ref().ok().and_then(|path| Path::new(path).file_name());
        let (exemplar, time) = (
            name.map(|name| vec![("dump", name.to_string_lossy().into())]),
            Some(SystemTime::now()),
        );
        if let Some(duration_ns) = dumped.uncounted_ns {
            let labels = self.touch(target, &dumped.function, Instant::now());
            self.durations.get_or_create(&labels).observe(
                seconds(duration_ns),
                exemplar.clone(),
                time,
            );
        }
        match exemplar {
            Some(_) => self.dumps.get_or_create(&of_target(target)).inc_by(1, exemplar, time),
            None => self.failed_dumps.get_or_create(&of_target(target)).inc(),
        };
    }

    fn remove_function(&self, labels: &Labels) {
        self.durations.remove(labels);
        for family in [&self.off_cpu, &self.unknown] {
            family.remove(labels);
        }
        for family in [&self.incomplete, &self.hits] {
            family.remove(labels);
        }
    }

    pub(super) fn expire(&mut self, now: Instant) {
        let mut expired = Vec::new();
        for (target, called) in &mut self.called {
            let old =
                called.extract_if(.., |_, last| now.saturating_duration_since(*last) > EXPIRY);
            expired.extend(old.map(|(function, _)| of_function(target, &function)));
        }
        expired.iter().for_each(|labels| self.remove_function(labels));
    }

    pub(super) fn remove_target(&mut self, target: &str) {
        let functions = self.called.remove(target).unwrap_or_default().into_keys();
        functions.for_each(|function| self.remove_function(&of_function(target, &function)));
        let labels = &of_target(target);
        self.dumps.remove(labels);
        for family in [&self.probe_cost, &self.cpu] {
            family.remove(labels);
        }
        for family in [&self.memory, &self.processes, &self.detached, &self.up] {
            family.remove(labels);
        }
        for family in
            [&self.events, &self.lost, &self.starts, &self.failed_dumps, &self.skipped_dumps]
        {
            family.remove(labels);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each has three calls of 2 µs.
    fn figures(names: impl IntoIterator<Item = String>) -> Figures {
        let tally = || Tally { buckets: [(1, (3, 6000))].into(), ..Tally::new(FunctionKind::User) };
        Figures {
            functions: names.into_iter().map(|name| (name, tally())).collect(),
            ..Figures::default()
        }
    }

    fn counts(metrics: &Metrics) -> Vec<String> {
        let page = metrics.encode(false);
        page.lines()
            .filter_map(|line| line.strip_prefix("datool_call_duration_seconds_count"))
            .map(String::from)
            .collect()
    }

    #[test]
    fn a_call_on_a_bound_is_in_that_bucket_and_a_name_stays_text() {
        let mut metrics = Metrics::new();
        metrics.add("app", figures(["a\"} 1\n".into()]), Instant::now());
        let page = metrics.encode(true);
        for (bound, calls) in [("0.000001", 0), ("0.000002", 3)] {
            let line = format!(
                "_bucket{{le=\"{bound}\",function=\"a\\\"}} 1\\\\n\",target=\"app\"}} {calls}\n"
            );
            assert!(page.contains(&line), "{line}{page}");
        }
    }

    #[test]
    fn series_are_bounded_and_expire() {
        let (mut metrics, start) = (Metrics::new(), Instant::now());
        metrics.add(
            "app",
            figures((0..MAX_FUNCTIONS + 10).map(|number| format!("f{number}"))),
            start,
        );
        assert_eq!(counts(&metrics).len(), MAX_FUNCTIONS + 1);
        assert!(counts(&metrics).contains(&r#"{function="(others)",target="app"} 30"#.into()));
        metrics.add("app", figures(["f0".into()]), start + EXPIRY);
        metrics.expire(start + EXPIRY + Duration::from_secs(1));
        assert_eq!(counts(&metrics), [r#"{function="f0",target="app"} 6"#]);
        metrics.set_up("app", true);
        metrics.count_start("app");
        metrics.remove_target("app");
        assert!(!metrics.encode(true).contains("app"));
    }
}
