use std::time::Duration;

use super::*;
use crate::{
    event::FunctionKind,
    watch::{
        protocol::{Running, TargetState},
        requests::RequestTally,
        tallies::{Buckets, Tally},
    },
};

const HOUR: Duration = Duration::from_secs(3600);

fn of_app() -> Metrics {
    let mut metrics = Metrics::new();
    metrics.list([("app", true)].into(), ["app"].into());
    metrics
}

/// Three of 2 µs.
fn buckets() -> Buckets {
    Buckets([(1, (3, 6000))].into())
}

fn calls(names: impl IntoIterator<Item = String>) -> Figures {
    let tally = || Tally { buckets: buckets(), ..Tally::new(FunctionKind::User) };
    Figures {
        functions: names.into_iter().map(|name| (name, tally())).collect(),
        ..Figures::default()
    }
}

/// The rest of each line that starts so.
fn lines(metrics: &Metrics, start: &str) -> Vec<String> {
    metrics
        .encode(false)
        .lines()
        .filter_map(|line| line.strip_prefix(start))
        .map(String::from)
        .collect()
}

#[test]
fn a_call_on_a_bound_is_in_that_bucket_and_a_name_stays_text() {
    let mut metrics = of_app();
    metrics.add("app", calls(["a\"} 1\n".into()]), Instant::now());
    let page = metrics.encode(true);
    for (bound, calls) in [("0.000001", 0), ("0.000002", 3)] {
        let line = format!(
            "_bucket{{le=\"{bound}\",function=\"a\\\"}} 1\\\\n\",target=\"app\"}} {calls}\n"
        );
        assert!(page.contains(&line), "{line}{page}");
    }
}

#[test]
fn series_are_bounded_and_go_only_to_make_room() {
    let (mut metrics, start) = (of_app(), Instant::now());
    let counts = |metrics: &Metrics| lines(metrics, "datool_call_duration_seconds_count");
    let has = |metrics: &Metrics, name: &str, calls: u64| {
        counts(metrics).contains(&format!(r#"{{function="{name}",target="app"}} {calls}"#))
    };
    metrics.add("app", calls(["nightly".into()]), start);
    metrics.add("app", calls(["nightly".into()]), start + 24 * HOUR);
    assert!(has(&metrics, "nightly", 6));

    metrics.add("app", calls((0..509).map(|number| format!("f{number}"))), start + 25 * HOUR);
    assert!(
        counts(&metrics).len() == 501 && has(&metrics, OTHERS, 30) && has(&metrics, "nightly", 6)
    );
    metrics.add("app", calls(["new".into()]), start + 26 * HOUR);
    assert!(
        counts(&metrics).len() == 501 && has(&metrics, "new", 3) && !has(&metrics, "nightly", 6)
    );

    metrics.count_start("app");
    metrics.list(BTreeMap::new(), BTreeSet::new());
    assert!(!metrics.encode(true).contains("app"));
}

#[test]
fn each_pod_has_its_series_until_it_has_long_been_gone() {
    let (mut metrics, start) = (of_app(), Instant::now());
    let of_pod = |pod: &str| {
        let server = ServerName { target: "app".into(), pod: Some(pod.into()) };
        let untimed = [("streams".into(), 1)].into();
        (
            server,
            "0.0.0.0:80".into(),
            RequestTally { durations: buckets(), untimed, ..RequestTally::default() },
        )
    };
    metrics.add(
        "app",
        Figures { requests: vec![of_pod("a/old"), of_pod("a/idle")], ..Figures::default() },
        start,
    );
    let bucket = r#"datool_request_duration_seconds_bucket{le="0.000002",address="0.0.0.0:80",target="a/old"} 3"#;
    assert!(metrics.encode(true).lines().any(|line| line == bucket));
    assert_eq!(lines(&metrics, r#"datool_stalls_total{cause="lock",target="a/old"}"#), [" 0"]);

    let running = Running { pids: Vec::new(), ticks_since_boot: 0 };
    let target = TargetState {
        usual: Vec::new(),
        label: "app".into(),
        processes: Some(1),
        pods: vec!["a/idle".into()],
        running,
    };
    let state = Some(State { targets: vec![target], ..State::default() });
    metrics.add("app", Figures { state, ..Figures::default() }, start + HOUR);
    let page = metrics.encode(false);
    assert!(page.contains("a/idle") && !page.contains("a/old"), "{page}");
}

#[test]
fn a_pod_that_two_targets_pick_counts_once() {
    let (mut metrics, now) = (Metrics::new(), Instant::now());
    metrics.list([("*", false), ("shop/*", false)].into(), ["(shared)"].into());
    let of_target = |target: &str| {
        let server = ServerName { target: target.into(), pod: Some("shop/cart".into()) };
        (server, "0.0.0.0:80".into(), RequestTally { durations: buckets(), ..Default::default() })
    };
    for _ in 0..2 {
        let requests = vec![of_target("*"), of_target("shop/*")];
        metrics.add("(shared)", Figures { requests, ..Figures::default() }, now);
    }
    let counts = lines(&metrics, "datool_request_duration_seconds_count");
    assert_eq!(counts, [r#"{address="0.0.0.0:80",target="shop/cart"} 6"#]);
}
