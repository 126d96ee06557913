//! `why` on a server that is too busy for it to follow every request. `cargo xtask bench why` measures the cost.

use std::ops::Range;

use serde_json::Value;

use super::{parse, row_name, run};
use crate::harness::*;

cases! {
    every_request_of_a_timed_stretch_is_counted: EVERYWHERE,
    odd_turns_between_bursts_are_no_requests: HOST => timed,
    a_rare_stall_is_timed_and_explained: HOST => timed,
    a_saturated_server_is_not_blamed_on_a_minor_cause: HOST => timed,
}

/// A stretch of time in nanoseconds, on the clock of the client and of datool.
type Span = Range<u64>;

/// Each level that the trace has had, in order.
fn levels(report: &Value) -> Vec<(&str, Span)> {
    let begin_ns = report["begin_ns"].as_u64().unwrap();
    let end_ns = begin_ns + report["duration_ns"].as_u64().unwrap();
    let mut levels = vec![("full", begin_ns..end_ns)];
    for change in report["levels"].as_array().unwrap() {
        let at_ns = begin_ns + change["at_ns"].as_u64().unwrap();
        levels.last_mut().unwrap().1.end = at_ns;
        levels.push((change["level"].as_str().unwrap(), at_ns..end_ns));
    }
    levels
}

/// The stretches in which requests were timed without a break.
#[track_caller]
fn timed_spans(report: &Value) -> Vec<Span> {
    let levels = levels(report);
    assert!(
        levels.iter().any(|(level, _)| *level == "counts"),
        "{levels:?}: {:#} {}",
        report["why"],
        report["warnings"]
    );
    let timed = levels.split(|(level, _)| *level == "off").filter(|same| !same.is_empty());
    timed.map(|same| same[0].1.start..same[same.len() - 1].1.end).collect()
}

fn requests_in(log: &str) -> Vec<Span> {
    let times = log.lines().filter_map(|line| line.split_once(' '));
    times.map(|(start, end)| start.parse().unwrap()..end.parse().unwrap()).collect()
}

fn is_inside(request: &Span, spans: &[Span]) -> bool {
    spans.iter().any(|span| span.start <= request.start && request.end <= span.end)
}

#[track_caller]
fn row<'a>(report: &'a Value, address: &str) -> &'a Value {
    let mut rows = report["functions"].as_array().unwrap().iter();
    rows.find(|row| row["name"] == row_name(address)).unwrap_or_else(|| panic!("{report:#}"))
}

/// No server is quiet enough for this budget, so the search soon only counts, and then pauses that too.
fn every_request_of_a_timed_stretch_is_counted(machine: &Machine) {
    let addresses = ["127.0.0.1:8000", "@known", "[::1]:8001"];
    let [report, kept, on_unix, one_shot] = run(
        machine,
        "spawn_ready known_server loop 127.0.0.1:8000 @known '[::1]:8001'; SERVER=$PID
         client() { log=$1; shift; load_client --think-ms 1 \"$@\" / >$log & CLIENTS=\"${CLIENTS:-} $!\"; }
         client kept http 127.0.0.1:8000; client on_unix http @known; client one_shot --one-shot http '[::1]:8001'
         datool why -p $SERVER --max-overhead 0.1% -t 3 --format json 2>>log
         kill $CLIENTS; wait $CLIENTS
         for log in kept on_unix one_shot; do next; cat $log; done",
    );
    let report = parse(&report);
    let spans = timed_spans(&report);
    for (address, log) in addresses.into_iter().zip([kept, on_unix, one_shot]) {
        let requests = requests_in(&log);
        let touches =
            |it: &&Span| spans.iter().any(|span| span.start < it.end && it.start < span.end);
        let mut inside_ns = Vec::from_iter(
            requests.iter().filter(|it| is_inside(it, &spans)).map(|it| it.end - it.start),
        );
        let (least, most) = (inside_ns.len(), requests.iter().filter(touches).count());
        let row = row(&report, address);
        let calls = row["calls"].as_u64().unwrap() as usize;
        // A write is seen when it returns, which can be after its client has the reply. So each end of a stretch
        // may take or give one.
        assert!(
            least > 0 && (least - least.min(spans.len())..=most + spans.len()).contains(&calls),
            "{least} to {most} in {spans:?}: {row:#}"
        );
        inside_ns.sort_unstable();
        let median_ns = row["latency_ns"]["p50"].as_u64().unwrap();
        assert!(0 < median_ns && median_ns < 2 * inside_ns[least / 2], "{row:#}");
    }
    assert_eq!(report["events"]["lost"], 0);
}

/// So many stacks make the full level too dear for this load, while counting stays cheap.
const BUSY_REDIS: &str = "start_redis
    spawn load_client --summary --connections 10 --rate 20000 redis 127.0.0.1:6379 'GET key:1'";
const WHY_IN_BURSTS: &str = "datool why -p $SERVER --max-overhead 4% --sample 9999";

/// `BLPOP` waits on purpose. The last command never gets its reply, since it stops Redis for good.
fn odd_turns_between_bursts_are_no_requests(machine: &Machine) {
    let [report] = run(
        machine,
        &format!(
            "{BUSY_REDIS}
             spawn load_client redis 127.0.0.1:6379 'BLPOP nothing 0.3'
             : >why.log; {WHY_IN_BURSTS} -t 20 --format json >report 2>why.log & WHY=$!
             await grep -q searching why.log; sleep 3
             spawn load_client --requests 1 redis 127.0.0.1:6379 'DEBUG SLEEP 100'
             sleep 1; kill -TERM $WHY; wait $WHY; kill -KILL $SERVER; cat report"
        ),
    );
    let report = parse(&report);
    timed_spans(&report);
    let row = row(&report, "127.0.0.1:6379");
    assert!(row["latency_ns"]["max"].as_u64() < Some(300_000_000), "{row:#}");
    assert!(row["other_turns"]["long_polls"].as_u64() >= Some(5), "{row:#}");
    assert!(row["longest_incomplete_ns"].as_u64() >= Some(900_000_000), "{row:#}");
}

fn a_rare_stall_is_timed_and_explained(machine: &Machine) {
    let [report, stalls, text] = run(
        machine,
        &format!(
            "{BUSY_REDIS}
             spawn_client load_client --rate 1 redis 127.0.0.1:6379 'DEBUG SLEEP 0.02'
             {WHY_IN_BURSTS} --slowest 1000 --format json 2>>log
             stop $CLIENT; next; cat requests; next; datool report"
        ),
    );
    let report = parse(&report);
    let (spans, begin_ns) = (timed_spans(&report), report["begin_ns"].as_u64().unwrap());
    let stalls =
        Vec::from_iter(requests_in(&stalls).into_iter().filter(|it| is_inside(it, &spans)));
    assert!(stalls.len() >= 2, "{spans:?}");
    for stall in stalls {
        let is_it = |request: &Value| {
            let [start_ns, duration_ns] =
                ["start_ns", "duration_ns"].map(|it| request[it].as_u64().unwrap());
            duration_ns >= 20_000_000 && stall.contains(&(begin_ns + start_ns + duration_ns / 2))
        };
        assert!(report["slowest"].as_array().unwrap().iter().any(is_it), "{stall:?} is missing");
    }
    let answer = Answer::of(&report);
    let reader = answer.cause("queue", "").waited_for.as_ref().unwrap();
    assert!(reader.doing.has("debugCommand"), "{answer:#?}");
    assert!(
        answer.overhead_percent <= 4.0 || report["duration_ns"].as_u64() >= Some(29_000_000_000)
    );
    assert!(
        text.contains("followed the paths of requests for")
            && text.contains("between those bursts"),
        "{text}"
    );
}

/// Its requests differ in how long they wait for a CPU, and in little else.
fn a_saturated_server_is_not_blamed_on_a_minor_cause(machine: &Machine) {
    let [report] = run(
        machine,
        "start_postgresql
         spawn load_client --summary --threads 32 postgresql 127.0.0.1:5432 'select * from accounts'
         await has_processes $SERVER 32
         datool why -p $SERVER -t 10 --format json 2>>log",
    );
    let report = parse(&report);
    timed_spans(&report);
    assert!(
        Answer::of(&report).own_causes().iter().all(|cause| cause.kind == "queue"),
        "{:#}",
        report["why"]
    );
}
