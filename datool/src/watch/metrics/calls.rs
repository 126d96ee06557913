//! The series of functions.

use std::{
    collections::BTreeMap,
    time::{Instant, SystemTime},
};

use prometheus_client::{
    metrics::{exemplar::HistogramWithExemplars, family::Family},
    registry::Registry,
};

use super::{
    Counts, Labels, OTHERS, Seconds, label_text, registered,
    roster::{Admission, Roster},
    seconds,
};
use crate::{
    event::FunctionKind,
    watch::tallies::{BOUNDS_NS, Tally},
};

type Histogram = HistogramWithExemplars<Labels>;

pub(super) struct Calls {
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    off_cpu: Seconds,
    unknown: Seconds,
    incomplete: Counts,
    hits: Counts,
    /// By target.
    functions: BTreeMap<String, Roster<String>>,
}

fn labels_of(target: &str, function: &str) -> Labels {
    vec![("function", function.into()), ("target", target.into())]
}

impl Calls {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(BOUNDS_NS.into_iter().map(seconds));
        let durations = Family::new_with_constructor(histogram);
        registry.register("call_duration_seconds", "Complete calls", durations.clone());
        Self {
            durations,
            off_cpu: registered(registry, "call_off_cpu_seconds", "Their time off the CPU"),
            unknown: registered(
                registry,
                "call_unknown_seconds",
                "Their own time in an unknown state",
            ),
            incomplete: registered(registry, "calls_incomplete", "Calls without a duration"),
            hits: registered(registry, "probe_hits", "Hits of USDT probes without a partner"),
            functions: BTreeMap::new(),
        }
    }

    /// The labels of a function that has just been called.
    fn touch(&mut self, target: &str, function: &str, now: Instant) -> Labels {
        let name = label_text(function);
        match self.functions.entry(target.into()).or_default().admit(&name, now) {
            Admission::Admitted => {}
            Admission::InPlaceOf(idle) => self.remove(&labels_of(target, &idle)),
            Admission::Refused => return labels_of(target, OTHERS),
        }
        labels_of(target, &name)
    }

    pub(super) fn add(&mut self, target: &str, function: &str, tally: Tally, now: Instant) {
        let labels = &self.touch(target, function, now);
        if tally.kind == FunctionKind::Event {
            self.hits
                .get_or_create(labels)
                .inc_by(tally.buckets.0.values().map(|(hits, _)| hits).sum());
            return;
        }
        let histogram = self.durations.get_or_create(labels);
        // With exemplars, the library takes only single values. Each bucket's mean gives the same counts and the
        // same sum.
        for (calls, sum_ns) in tally.buckets.0.into_values() {
            let mean_s = sum_ns as f64 / calls as f64 / 1e9;
            (0..calls).for_each(|_| histogram.observe(mean_s, None, None));
        }
        self.incomplete.get_or_create(labels).inc_by(tally.incomplete);
        // A span is on no single thread, so nothing says when it ran.
        if !tally.kind.crosses_threads() {
            self.off_cpu.get_or_create(labels).inc_by(seconds(tally.off_cpu_ns));
            self.unknown.get_or_create(labels).inc_by(seconds(tally.unknown_ns));
        }
    }

    pub(super) fn add_stalled(
        &mut self,
        target: &str,
        function: &str,
        duration_ns: u64,
        exemplar: Option<Labels>,
    ) {
        let labels = self.touch(target, function, Instant::now());
        self.durations.get_or_create(&labels).observe(
            seconds(duration_ns),
            exemplar,
            Some(SystemTime::now()),
        );
    }

    fn remove(&self, labels: &Labels) {
        self.durations.remove(labels);
        for family in [&self.off_cpu, &self.unknown] {
            family.remove(labels);
        }
        for family in [&self.incomplete, &self.hits] {
            family.remove(labels);
        }
    }

    pub(super) fn remove_target(&mut self, target: &str) {
        for function in
            self.functions.remove(target).unwrap_or_default().0.into_keys().chain([OTHERS.into()])
        {
            self.remove(&labels_of(target, &function));
        }
    }
}
