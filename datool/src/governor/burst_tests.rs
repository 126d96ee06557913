//! The governor's choice of levels, for simulated servers on two CPUs.

use std::time::Duration;

use super::{Governor, LONGEST_DELAY_OF_HANGS_BURST_NS, Need, Usage};
use crate::{
    event::{Event, EventKind, Level, Opening, SocketStep, Transfer},
    session::Budget,
};

const MS: u64 = 1_000_000;
const STEP_NS: u64 = 50 * MS;
const LENGTH_NS: u64 = 30_000 * MS;

#[derive(Clone, Copy)]
struct Server {
    busy_cpus: f64,
    /// The part of each CPU's time that the programs take, when they count and at the full level.
    counting_share: f64,
    full_share: f64,
    /// The part of one CPU that datool's own threads take at the full level.
    own_share: f64,
    /// A request of this length begins once in this period, if any.
    slow_request_ns: Option<[u64; 2]>,
}

const BUSY: Server = Server {
    busy_cpus: 0.8,
    counting_share: 0.015,
    full_share: 0.1,
    own_share: 0.2,
    slow_request_ns: None,
};

struct Outcome {
    /// The level in each step.
    levels: Vec<Level>,
    overhead_percent: f64,
}

impl Outcome {
    fn share_of(&self, level: Level) -> f64 {
        self.levels.iter().filter(|it| **it == level).count() as f64 / self.levels.len() as f64
    }

    /// When each burst began and ended.
    fn bursts_ns(&self) -> Vec<[u64; 2]> {
        let (mut bursts, mut start_ns) = (Vec::new(), 0);
        for same in self.levels.chunk_by(|a, b| a == b) {
            let end_ns = start_ns + same.len() as u64 * STEP_NS;
            bursts.extend((same[0] == Level::Full).then_some([start_ns, end_ns]));
            start_ns = end_ns;
        }
        bursts
    }
}

fn transfer(time_ns: u64, step: SocketStep) -> Event {
    let flags = Transfer::ACCEPTED;
    let transfer = Transfer {
        site: 0,
        socket: 1,
        link: 0,
        sender_pid: 0,
        waited_ns: 0,
        bytes: 9,
        step,
        flags,
    };
    Event { time_ns, pid: 1, tid: 1, cpu: 0, kind: EventKind::Transfer(transfer) }
}

fn usage(server: Server, length_ns: u64, programs_share: f64, own_share: f64) -> Usage {
    let part_ns = |share: f64| (share.max(0.0) * length_ns as f64) as u64;
    let idle_ns = part_ns(2.0 - server.busy_cpus - own_share);
    Usage {
        length_ns,
        own_ns: part_ns(own_share),
        draining_ns: 0,
        idle_ns,
        programs_by_cpu_ns: vec![part_ns(programs_share); 2],
    }
}

fn search(server: Server) -> Outcome {
    trace(server, Need::Requests)
}

/// datool's start has taken one CPU for half a second.
fn started_governor(server: Server) -> Governor {
    let budget = Budget {
        percent: Some(5.0),
        pauses_functions: true,
        retries: false,
        may_raise_min_wait: true,
        is_measured: true,
    };
    let mut governor = Governor::new(budget, None, &[], 2);
    governor.begin(&usage(server, 500 * MS, 0.0, 1.0), Duration::from_nanos(LENGTH_NS));
    governor
}

fn trace(server: Server, need: Need) -> Outcome {
    let mut governor = started_governor(server);
    let (mut level, mut levels) = (Level::Full, Vec::new());
    for start_ns in (0..LENGTH_NS).step_by(STEP_NS as usize) {
        let left = Duration::from_nanos(LENGTH_NS - start_ns);
        level = governor.choose_level(level, start_ns, left, need);
        // The level changes at once, and the governor hears so.
        governor.choose_level(level, start_ns, left, need);
        levels.push(level);
        if let Some([length_ns, period_ns]) = server.slow_request_ns.filter(|_| level != Level::Off)
        {
            for (phase_ns, step) in
                [(0, SocketStep::Read(Opening::Request)), (length_ns, SocketStep::Write)]
            {
                let at_ns = start_ns + (phase_ns + period_ns - start_ns % period_ns) % period_ns;
                governor.preview(&Vec::from_iter(
                    (at_ns < start_ns + STEP_NS).then(|| transfer(at_ns, step)),
                ));
            }
        }
        let (programs_share, own_share) = match level {
            Level::Off => (0.0, 0.002),
            Level::Counts => (server.counting_share, 0.003),
            Level::Full => (server.full_share, server.own_share),
        };
        governor.add_usage(&usage(server, STEP_NS, programs_share, own_share));
    }
    Outcome { levels, overhead_percent: governor.overhead_percent() }
}

#[test]
fn a_quiet_server_is_followed_all_the_time_whatever_datool_does_on_a_free_cpu() {
    let outcome = search(Server { full_share: 0.02, own_share: 0.9, ..BUSY });
    assert_eq!(outcome.share_of(Level::Full), 1.0);
    assert!((outcome.overhead_percent - 3.8).abs() < 0.1, "{}", outcome.overhead_percent);
}

#[test]
fn a_busy_server_is_timed_all_the_time_and_followed_in_bursts_of_no_fixed_period() {
    let outcome = search(BUSY);
    assert_eq!(outcome.share_of(Level::Off), 0.0);
    assert!(outcome.share_of(Level::Full) > 0.1);
    let mut periods_ns =
        Vec::from_iter(outcome.bursts_ns().windows(2).map(|two| two[1][0] - two[0][0]));
    periods_ns.sort_unstable();
    periods_ns.dedup();
    assert!(periods_ns.len() >= 5, "{periods_ns:?}");
}

#[test]
fn the_budget_is_kept_and_used_at_any_load() {
    for busy_cpus in [0.5, 1.2, 1.5, 2.0] {
        for counting_share in [0.002, 0.015, 0.022, 0.03, 0.1] {
            for slow_request_ns in [None, Some([20 * MS, 1000 * MS]), Some([2000 * MS, 3000 * MS])]
            {
                let full_share = 0.05 + 2.0 * counting_share;
                let outcome = search(Server {
                    busy_cpus,
                    counting_share,
                    full_share,
                    slow_request_ns,
                    ..BUSY
                });
                let case = format!(
                    "{busy_cpus} {counting_share} {slow_request_ns:?}: {}",
                    outcome.overhead_percent
                );
                assert!((3.5..=5.05).contains(&outcome.overhead_percent), "{case}");
                assert!(outcome.share_of(Level::Full) >= 0.015, "{case}");
            }
        }
    }
}

#[test]
fn a_burst_waits_for_a_rare_slow_request_and_lets_it_end() {
    let [length_ns, period_ns] = [200 * MS, 1000 * MS];
    let outcome = search(Server { slow_request_ns: Some([length_ns, period_ns]), ..BUSY });
    // The first knows of none, and the last is cut short by the end of the trace.
    let bursts_ns = outcome.bursts_ns();
    let later_ns =
        Vec::from_iter(bursts_ns[1..].iter().filter(|[_, end_ns]| *end_ns < LENGTH_NS / 3 * 2));
    assert!(later_ns.len() >= 2, "{bursts_ns:?}");
    for [start_ns, end_ns] in later_ns {
        assert!(start_ns.next_multiple_of(period_ns) + length_ns <= *end_ns, "{bursts_ns:?}");
    }
}

#[test]
fn a_watcher_keeps_its_own_time_in_bounds_and_pauses_its_counting_only_for_that_ones_cost() {
    let watch = |server| trace(server, Need::Metrics);
    assert_eq!(
        watch(Server { full_share: 0.005, own_share: 0.03, ..BUSY }).share_of(Level::Full),
        1.0
    );
    for busy_cpus in [0.5, 2.0] {
        let outcome = watch(Server {
            busy_cpus,
            counting_share: 0.002,
            full_share: 0.005,
            own_share: 0.9,
            ..BUSY
        });
        assert_eq!(outcome.share_of(Level::Off), 0.0);
        assert!(
            (0.15..0.45).contains(&outcome.share_of(Level::Full)),
            "{}",
            outcome.share_of(Level::Full)
        );
    }
    let outcome = watch(Server { busy_cpus: 2.0, counting_share: 0.08, full_share: 0.3, ..BUSY });
    assert!(
        outcome.share_of(Level::Off) > 0.5 && outcome.overhead_percent < 5.5,
        "{}",
        outcome.overhead_percent
    );
}

#[test]
fn a_watcher_keeps_its_budget_although_requests_hang_all_the_time() {
    let server = Server { full_share: 0.05, own_share: 0.1, ..BUSY };
    let longest_ns = |outcome: &Outcome| {
        outcome.bursts_ns()[1..].iter().map(|[start_ns, end_ns]| end_ns - start_ns).max().unwrap()
    };
    let (usual, hanging) = (trace(server, Need::Metrics), trace(server, Need::PathOfHang));
    assert!(longest_ns(&hanging) > longest_ns(&usual), "{:?}", hanging.bursts_ns());
    assert!(hanging.overhead_percent < 5.0, "{}", hanging.overhead_percent);
}

/// A dump waits for the burst only so long. The debt here comes from seconds of reading symbols with no core free.
#[test]
fn a_hang_gets_its_burst_in_time_after_any_debt() {
    let (crowded, hung) = (Server { busy_cpus: 1.8, ..BUSY }, Server { busy_cpus: 0.0, ..BUSY });
    let (mut governor, mut now_ns) = (started_governor(crowded), 0);
    let mut step = |usage: Usage, need: Need| {
        now_ns += usage.length_ns;
        governor.add_usage(&usage);
        governor.choose_level(Level::Counts, now_ns, Duration::MAX, need)
    };
    step(usage(crowded, 500 * MS, 0.01, 0.0), Need::Metrics);
    step(usage(crowded, 5000 * MS, 0.01, 1.0), Need::Metrics);
    step(usage(crowded, 500 * MS, 0.01, 0.0), Need::Metrics);
    let delay_ns = (STEP_NS..LENGTH_NS)
        .step_by(STEP_NS as usize)
        .find(|_| step(usage(hung, STEP_NS, 0.0, 0.0), Need::PathOfHang) == Level::Full)
        .unwrap();
    assert!((2000 * MS..=LONGEST_DELAY_OF_HANGS_BURST_NS).contains(&delay_ns), "{delay_ns}");
}
