//! The series of requests and of stalls. Their label `target` is a server's: its target's label, or its pod's name.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant, SystemTime},
};

use prometheus_client::{metrics::family::Family, registry::Registry};

use super::{
    Counts, CountsWithExemplars, Labels, OTHERS,
    histogram::Histogram,
    label_text, registered,
    roster::{Admission, Roster},
};
use crate::{
    analysis::questions::why::CauseKind,
    report::BriefCause,
    watch::{protocol::ServerName, requests::RequestTally},
};

/// A pod keeps its series for so long after it has gone, so that its last requests are scraped.
const AFTERLIFE: Duration = Duration::from_secs(600);
/// The cause of a stall that has had no dump.
pub(super) const SKIPPED: &str = "skipped";

#[derive(Default)]
struct OfTarget {
    has_stalls: bool,
    /// Each with its pod, if it has one.
    addresses: Roster<(Option<String>, String)>,
    /// When each pod that has series was last seen running.
    pods: BTreeMap<String, Instant>,
}

pub(super) struct Servers {
    durations: Family<Labels, Histogram>,
    queues: Family<Labels, Histogram>,
    failed: Counts,
    untimed: Counts,
    stalls: CountsWithExemplars,
    /// All that `untimed` has had.
    reasons: BTreeSet<String>,
    targets: BTreeMap<String, OfTarget>,
}

fn labels_of(server: &str, address: &str) -> Labels {
    vec![("address", address.into()), ("target", label_text(server))]
}

fn with_reason(labels: &Labels, reason: &str) -> Labels {
    labels.iter().cloned().chain([("reason", reason.into())]).collect()
}

fn of_cause(server: &str, cause: &str) -> Labels {
    vec![("cause", cause.into()), ("target", label_text(server))]
}

fn causes() -> impl Iterator<Item = &'static str> {
    CauseKind::ALL.into_iter().map(CauseKind::key).chain([BriefCause::UNSURE, SKIPPED])
}

impl Servers {
    pub(super) fn new(registry: &mut Registry) -> Self {
        Self {
            durations: registered(
                registry,
                "request_duration_seconds",
                "Requests, from arrival to reply",
            ),
            queues: registered(
                registry,
                "request_queue_seconds",
                "Their time before the first read",
            ),
            failed: registered(registry, "requests_failed", "Those that got no reply"),
            untimed: registered(
                registry,
                "requests_untimed",
                "Turns of connections that have no duration",
            ),
            stalls: registered(registry, "stalls", "Stalls, by the kind of their cause"),
            reasons: BTreeSet::new(),
            targets: BTreeMap::new(),
        }
    }

    /// The series of stalls are there before the first, so that it is an increase.
    fn expect_stalls(&self, server: &str) {
        causes().for_each(|cause| drop(self.stalls.get_or_create(&of_cause(server, cause))));
    }

    pub(super) fn add_target(&mut self, target: &str, has_stalls: bool) {
        self.targets.entry(target.into()).or_default().has_stalls = has_stalls;
    }

    /// For a server that has had a request or a call.
    pub(super) fn note_server(&mut self, server: &ServerName, now: Instant) {
        let Some(own) = self.targets.get_mut(&server.target) else { return };
        own.pods.extend(server.pod.iter().map(|pod| (pod.clone(), now)));
        if own.has_stalls && self.stalls.get(&of_cause(server.label(), SKIPPED)).is_none() {
            self.expect_stalls(server.label());
        }
    }

    pub(super) fn add(
        &mut self,
        server: &ServerName,
        address: &str,
        tally: &RequestTally,
        now: Instant,
    ) {
        let key = (server.pod.clone(), label_text(address));
        // Several targets may pick one pod, and each has all its requests. The first to bring one has the series.
        let has_it = |(target, own): (&String, &OfTarget)| {
            *target != server.target && own.addresses.0.contains_key(&key)
        };
        if server.pod.is_some() && self.targets.iter().any(has_it) {
            return;
        }
        let Some(own) = self.targets.get_mut(&server.target) else { return };
        let mut labels = labels_of(server.label(), &key.1);
        match own.addresses.admit(&key, now) {
            Admission::Admitted => {}
            Admission::InPlaceOf(idle) => self.remove_address(&server.target, &idle),
            Admission::Refused => labels = labels_of(&server.target, OTHERS),
        }
        self.note_server(server, now);
        self.durations.get_or_create(&labels).add(&tally.durations);
        self.queues.get_or_create(&labels).add(&tally.queues);
        self.failed.get_or_create(&labels).inc_by(tally.failed);
        for (reason, turns) in &tally.untimed {
            self.untimed.get_or_create(&with_reason(&labels, reason)).inc_by(*turns);
            self.reasons.insert(reason.clone());
        }
    }

    pub(super) fn add_stalls(
        &mut self,
        server: &ServerName,
        cause: &str,
        stalls: u64,
        exemplar: Option<Labels>,
    ) {
        if self.targets.contains_key(&server.target) {
            self.note_server(server, Instant::now());
            let series = self.stalls.get_or_create(&of_cause(server.label(), cause));
            series.inc_by(stalls, exemplar, Some(SystemTime::now()));
        }
    }

    /// Takes the pods of this target that run now, and forgets those that have long been gone.
    pub(super) fn note_pods(&mut self, target: &str, running: &[String], now: Instant) {
        let Some(own) = self.targets.get_mut(target) else { return };
        for pod in running {
            own.pods.entry(pod.clone()).and_modify(|seen| *seen = now);
        }
        let gone =
            own.pods.extract_if(.., |_, seen| now.saturating_duration_since(*seen) > AFTERLIFE);
        let gone = BTreeSet::from_iter(gone.map(|(pod, _)| pod));
        let is_gone = |pod: &Option<String>| pod.as_ref().is_some_and(|pod| gone.contains(pod));
        let addresses = Vec::from_iter(own.addresses.0.extract_if(.., |(pod, _), _| is_gone(pod)));
        addresses.iter().for_each(|(key, _)| self.remove_address(target, key));
        gone.iter().for_each(|pod| self.remove_stalls(pod));
    }

    fn remove_address(&self, target: &str, (pod, address): &(Option<String>, String)) {
        let labels = &labels_of(pod.as_deref().unwrap_or(target), address);
        self.durations.remove(labels);
        self.queues.remove(labels);
        self.failed.remove(labels);
        for reason in &self.reasons {
            self.untimed.remove(&with_reason(labels, reason));
        }
    }

    fn remove_stalls(&self, server: &str) {
        for cause in causes() {
            self.stalls.remove(&of_cause(server, cause));
        }
    }

    pub(super) fn remove_target(&mut self, target: &str) {
        let own = self.targets.remove(target).unwrap_or_default();
        for key in own.addresses.0.into_keys().chain([(None, OTHERS.into())]) {
            self.remove_address(target, &key);
        }
        own.pods.keys().map(String::as_str).chain([target]).for_each(|it| self.remove_stalls(it));
    }
}
