//! A search that sees everything only in bursts, and between them counts the quick requests.

use super::*;
use crate::analysis::{
    Reason, Wait,
    questions::why::{self, CauseKind, Doubt, Verdict},
};

const SECOND_US: u64 = 1_000_000;
const NAP_US: u64 = 20_000;

impl Script {
    fn level(&mut self, at_us: u64, level: Level) -> &mut Self {
        let (time_ns, change) = (at_us * US, CoverageChange::Level { level });
        self.timed_notes.push((time_ns, Note::Coverage { time_ns, change }));
        self
    }

    /// The kernel has counted so many requests of 100 µs.
    fn counted(&mut self, at_us: u64, count: u32) -> &mut Self {
        let (durations_ns, queues_ns) = (vec![(100 * US, count)], vec![(10 * US, count)]);
        let turns = CountedTurns { site: LISTENER, time_ns: at_us * US, durations_ns, queues_ns };
        self.timed_notes.push((at_us * US, Note::Counted(turns)));
        self
    }

    /// A read that the kernel sends only at `sent_us`.
    fn late_read(
        &mut self,
        socket: u32,
        [arrived_us, read_us]: [u64; 2],
        sent_us: u64,
    ) -> &mut Self {
        let late_us = sent_us - read_us;
        self.read(10, socket, [arrived_us + late_us, sent_us]).flag(Transfer::LATE);
        self.with(|transfer| transfer.link = late_us as u32)
    }

    /// A second in a burst, with 900 quick requests and then perhaps a nap.
    fn second_in_burst(&mut self, start_us: u64, has_nap: bool) {
        self.level(start_us, Level::Full);
        for at_us in (1..=900).map(|index| start_us + index * 1000) {
            self.read(10, 1, [at_us, at_us + 10]).write(10, 1, at_us + 100);
        }
        if has_nap {
            let at_us = start_us + 910_000;
            self.read(10, 2, [at_us, at_us + 10]);
            self.sleep(10, [at_us + 50, at_us + 50 + NAP_US], "nap", WokenBy::Timer);
            self.write(10, 2, at_us + NAP_US + 100);
        }
    }

    /// The same requests between bursts, always with the nap.
    fn second_of_counting(&mut self, start_us: u64) {
        let (at_us, end_us) = (start_us + 910_000, start_us + 910_000 + NAP_US + 100);
        self.level(start_us, Level::Counts).counted(end_us, 900);
        self.late_read(2, [at_us, at_us + 10], end_us).write(10, 2, end_us);
    }
}

/// Every fifth of 15 seconds is in a burst.
fn fifteen_seconds(do_bursts_have_naps: bool) -> Script {
    let mut script = Script::default();
    for second in 0..15 {
        match second % 5 {
            0 => script.second_in_burst(second * SECOND_US, do_bursts_have_naps),
            _ => script.second_of_counting(second * SECOND_US),
        }
    }
    script
}

#[test]
fn the_latency_is_from_all_the_time_and_the_cause_from_the_bursts() {
    let profile = fifteen_seconds(true).profile();
    let latency = profile.functions[0].all.unwrap();
    assert_eq!((latency.calls, latency.max_ns), (15 * 901, (NAP_US + 100) * US));
    assert_eq!(profile.functions[0].queue.unwrap().calls, 15 * 901);

    let answer = why::answer(&profile, &why::TUNING).unwrap();
    assert_eq!((answer.verdict, answer.slow_calls), (Verdict::Found, 15));
    let [cause] = &answer.causes[..] else { panic!("{answer:#?}") };
    assert!(
        cause.kind == CauseKind::Timer && cause.share > 0.99 && cause.is_estimated,
        "{cause:#?}"
    );
    assert!((answer.burst_share - 0.2).abs() < 0.01 && answer.covered_share == 1.0, "{answer:#?}");
}

#[test]
fn a_tail_that_no_burst_has_seen_is_unsure() {
    let answer = why::answer(&fifteen_seconds(false).profile(), &why::TUNING).unwrap();
    assert_eq!((answer.verdict, answer.slow_calls), (Verdict::Unsure(Doubt::BetweenBursts), 12));
}

#[test]
fn a_request_that_a_burst_sees_only_in_part_keeps_its_duration_and_has_no_path() {
    let mut script = Script::default();
    script
        .read(10, 1, [100, 110])
        .level(200, Level::Counts)
        .level(500, Level::Full)
        .write(10, 1, 900);
    script.late_read(2, [300, 310], 950).write(10, 2, 950);
    script.read(10, 3, [1000, 1010]).write(10, 3, 1100);
    let unknown = Stage::Waiting(Wait::Unknown);
    assert_eq!(script.path(100), [(unknown, 10, 800)]);
    assert_eq!(script.path(300), [(unknown, 10, 650)]);
    assert_eq!(script.path(1000), [(Stage::ReceiveQueue, 10, 10), (Stage::Running, 10, 90)]);
}

/// Its thread has gone to sleep before the burst, and the trace ends after three seconds.
#[test]
fn a_request_that_hangs_has_the_path_that_the_last_burst_has_seen_if_that_is_most() {
    let hang = |burst_us: u64, has_stack: bool| {
        let mut script = Script::default();
        script.level(100, Level::Counts).late_read(1, [200, 210], 400_000);
        script.level(burst_us, Level::Full).add(
            11,
            3 * SECOND_US,
            EventKind::Rename(Comm::default()),
        );
        if has_stack {
            let (stack, object) = (stack("mutex_lock"), number_of("mutex_lock"));
            script.add(10, 2_900_000, EventKind::WaitStack { stack, object, is_ongoing: true });
        }
        script.path(200)
    };
    let (unknown, asleep) = (Stage::Waiting(Wait::Unknown), Stage::Waiting(Wait::Sleep));
    assert_eq!(hang(SECOND_US, true), [(unknown, 10, 999_800), (asleep, 10, 2 * SECOND_US)]);
    assert_eq!(hang(2 * SECOND_US, true), [(unknown, 10, 2_999_800)]);
    assert_eq!(hang(SECOND_US, false), [(unknown, 10, 2_999_800)]);
}

#[test]
fn a_queue_at_the_very_end_of_a_burst_has_what_its_thread_did() {
    let mut script = Script::default();
    script.read(10, 1, [100, 110]).sleep(10, [150, NAP_US], "nap", WokenBy::Timer);
    script.write(10, 1, NAP_US + 10).read(10, 2, [200, NAP_US + 20]).write(10, 2, NAP_US + 30);
    let profile = script.level(NAP_US + 40, Level::Counts).profile();
    let slowest = tail::slowest(&profile).unwrap();
    let queued = slowest.iter().find(|slow| slow.call.entry.start_ns == 200 * US).unwrap();
    let queue = &queued.call.request.as_ref().unwrap().path[0];
    let reader = queue.wait.as_ref().and_then(|wait| wait.waker.as_ref()).unwrap();
    assert_eq!(reader.doing.as_ref().map(|doing| doing.stack), Some(stack("nap")));
}

#[test]
fn no_request_pairs_across_a_pause() {
    let mut script = Script::default();
    script.read(10, 1, [100, 110]).level(400, Level::Off).level(2000, Level::Counts);
    script.write(10, 1, 2100).read(10, 2, [1500, 2200]).write(10, 2, 2300);
    let row = script.row();
    assert_eq!(Vec::from_iter(row.incomplete), [(Reason::EntryNotSeen, 1), (Reason::Paused, 1)]);
    assert_eq!((row.at_least_ns[&Reason::Paused], row.all), (300 * US, None));
}

#[test]
fn the_time_of_a_thread_between_bursts_is_unknown() {
    let mut script = Script::default();
    script.read(10, 1, [100, 110]).level(1000, Level::Counts).level(5000, Level::Full);
    script.late_read(2, [2000, 2010], 3000).write(10, 2, 3000).write(10, 1, 4000);
    script.read(10, 3, [5500, 5510]).write(10, 3, 6000);
    let sched = &script.profile().threads[0].sched;
    assert_eq!((sched.on_cpu_ns, sched.unknown_ns), (1890 * US, 4000 * US));
    assert_eq!((sched.unseen_switch_ins, sched.unseen_switch_outs), (0, 0));
}
