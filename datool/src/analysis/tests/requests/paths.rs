//! The critical path of a request, for each way in which servers are built.

use super::{WokenBy::*, *};
use crate::analysis::{Stage::*, Wait};

const ASLEEP: Stage = Waiting(Wait::Sleep);

/// An event loop that has served one request, which shows where it waits for work.
fn event_loop() -> Script {
    let mut script = Script::default();
    script.sleep(10, [0, 2000], "poll_events", Packet).read(10, 9, [2000, 2010]).write(10, 9, 2020);
    script.sleep(10, [2030, 10_000], "poll_events", Packet);
    script
}

#[test]
fn a_thread_that_stays_with_its_request_waits_for_that() {
    let mut script = event_loop();
    script.read(10, 1, [10_000, 10_100]).sleep(10, [10_200, 15_200], "mutex_lock", Thread(11));
    script.preempt(10, [15_300, 18_300]).write(10, 1, 18_400);
    let preempted = (Waiting(Wait::Runqueue), 10, 3000);
    let running = (Running, 10, 100);
    assert_eq!(
        script.path(10_000),
        [(ReceiveQueue, 10, 100), running, (ASLEEP, 10, 5000), running, preempted, running]
    );
}

#[test]
fn a_queue_keeps_apart_what_held_its_thread_up_from_outside() {
    let mut script = event_loop();
    script
        .read(10, 1, [10_000, 10_000])
        .run(10, [10_000, 14_000], "crunch")
        .preempt(10, [14_000, 17_000]);
    script.run(10, [17_000, 27_000], "gc_collect").write(10, 1, 27_000);
    script.read(10, 2, [11_000, 27_000]).flag(Transfer::BEFORE_ACCEPT).write(10, 2, 27_100);
    let preempted = (Waiting(Wait::Runqueue), 10, 3000);
    assert_eq!(
        script.path(11_000),
        [(AcceptQueue, 10, 3000), preempted, (Collection, 10, 10_000), (Running, 10, 100)]
    );
}

#[test]
fn in_a_batch_the_time_after_a_read_is_that_requests() {
    let mut script = event_loop();
    script
        .read(10, 1, [10_000, 10_000])
        .read(10, 2, [10_001, 10_100])
        .write(10, 1, 30_000)
        .write(10, 2, 30_100);
    assert_eq!(script.path(10_000), [(Running, 10, 100), (BusyLoop, 10, 19_900)]);
    assert_eq!(script.path(10_001), [(ReceiveQueue, 10, 99), (Running, 10, 30_100 - 10_100)]);
}

#[test]
fn an_unanswered_request_waits_for_its_loop_only_if_that_is_stuck_and_alone() {
    const UNKNOWN: Stage = Waiting(Wait::Unknown);
    // The first request is put aside, and its connection ends at 50 ms.
    let path = |meanwhile: &dyn Fn(&mut Script)| {
        let mut script = event_loop();
        script.read(10, 1, [10_000, 10_000]).read(10, 2, [10_001, 10_100]);
        meanwhile(&mut script);
        script.transfer(10, 50_000, 1, SocketStep::Close).path(10_000)
    };
    let stuck = path(&|_| ());
    assert_eq!(stuck, [(Running, 10, 100), (BusyLoop, 10, 39_900)]);
    let idle_first = path(&|it| {
        it.write(10, 2, 10_200).sleep(10, [10_300, 20_000], "poll_events", Timer);
    });
    assert_eq!(idle_first, [(Running, 10, 100), (UNKNOWN, 10, 9900), (BusyLoop, 10, 30_000)]);
    let in_a_pool = path(&|it| {
        it.read(11, 3, [11_000, 11_010]).write(11, 3, 11_020);
    });
    assert_eq!(in_a_pool, [(Running, 10, 100), (UNKNOWN, 10, 39_900)]);
}

#[test]
fn the_idle_wait_of_a_loop_is_never_the_requests_own() {
    let mut script = event_loop();
    script
        .read(10, 1, [10_000, 10_000])
        .sleep(10, [10_100, 50_100], "poll_events", Timer)
        .write(10, 1, 50_200);
    assert_eq!(
        script.path(10_000),
        [(Running, 10, 100), (IdleLoop, 10, 40_000), (Running, 10, 100)]
    );
}

#[test]
fn a_hand_over_leads_through_the_worker_and_back() {
    let mut script = event_loop();
    script.read(10, 1, [10_000, 10_000]).sleep(11, [500, 10_100], "next_job", Thread(10));
    script.sleep(10, [10_150, 40_000], "poll_events", Thread(11)).sleep(
        11,
        [11_000, 39_000],
        "nap",
        Timer,
    );
    script.write(10, 1, 40_200);
    let on_worker = [(Running, 11, 900), (ASLEEP, 11, 28_000), (Running, 11, 1000)];
    assert_eq!(
        script.path(10_000),
        [&[(Running, 10, 100)], &on_worker[..], &[(Running, 10, 200)]].concat()
    );
}

#[test]
fn a_thread_that_was_busy_before_the_request_came_does_not_work_for_it() {
    let mut script = event_loop();
    script.run(11, [0, 30_000], "crunch").read(10, 1, [10_000, 10_000]);
    script.sleep(10, [10_100, 30_000], "poll_events", Thread(11)).write(10, 1, 30_100);
    assert_eq!(
        script.path(10_000),
        [(Running, 10, 100), (OtherWork, 11, 19_900), (Running, 10, 100)]
    );
}

#[test]
fn a_worker_that_lost_its_cpu_at_its_last_reply_is_free_for_the_next_request() {
    let path_after = |replied_us: u64| {
        let mut script = event_loop();
        script.read(11, 2, [3000, 3000]).write(11, 2, replied_us).preempt(11, [9900, 11_000]);
        script.read(10, 1, [10_000, 10_000]).sleep(10, [10_100, 50_000], "poll_events", Packet);
        script.sleep(11, [11_100, 41_100], "nap", Timer).write(11, 1, 41_200);
        script.path(10_000)
    };
    let (preempted, running) = ((Waiting(Wait::Runqueue), 11, 1000), (Running, 11, 100));
    assert_eq!(path_after(9800), [preempted, running, (ASLEEP, 11, 30_000), running]);
    // One that has run for long since its reply is in the middle of something else.
    assert_eq!(path_after(4000).last(), Some(&(OtherWork, 11, 30_200)));
}

#[test]
fn the_path_goes_on_in_a_traced_upstream() {
    let mut script = event_loop();
    script.read(10, 1, [10_000, 10_000]).write(10, 5, 10_100).with_upstream(DATABASE, 0);
    script
        .sleep(10, [10_150, 30_000], "query", Packet)
        .read(10, 5, [30_000, 30_050])
        .with_upstream(DATABASE, 20);
    script.write(10, 1, 30_100);
    // Its write is stamped only after its client has replied.
    script.sleep(20, [0, 10_100], "next_job", Packet).read(20, 5, [10_100, 10_300]);
    script.sleep(20, [10_400, 29_900], "mutex_lock", Thread(21)).write(20, 5, 30_400);
    let upstream =
        [(ReceiveQueue, 20, 200), (Running, 20, 100), (ASLEEP, 20, 19_500), (Running, 20, 100)];
    assert_eq!(
        script.path(10_000),
        [&[(Running, 10, 100)], &upstream[..], &[(Running, 10, 100)]].concat()
    );
}

#[test]
fn each_request_of_a_loop_takes_its_own_upstream() {
    let mut script = event_loop();
    // The first waits for another host, the second for a local cache, and the third for a timer.
    script.read(10, 1, [10_000, 10_000]).write(10, 5, 10_010).with_upstream(DATABASE, 0);
    script
        .read(10, 3, [10_020, 10_020])
        .read(10, 2, [10_030, 10_030])
        .write(10, 6, 10_040)
        .with_upstream(CACHE, 0);
    script.sleep(10, [10_050, 20_000], "poll_events", Packet);
    script.read(10, 6, [20_000, 20_000]).with_upstream(CACHE, 30).write(10, 2, 20_010);
    script.sleep(10, [20_020, 40_000], "poll_events", Packet);
    script.read(10, 5, [40_000, 40_000]).with_upstream(DATABASE, 0).write(10, 1, 40_010);
    script.sleep(10, [40_020, 60_000], "poll_events", Timer).write(10, 3, 60_010);
    let running = (Running, 10, 10);
    assert_eq!(script.path(10_000), [running, (Remote, 0, 29_990), running]);
    assert_eq!(script.path(10_030), [running, (Upstream, 30, 9960), running]);
    assert_eq!(script.path(10_020), [running, (IdleLoop, 10, 49_970), running]);
}

#[test]
fn a_slow_client_is_on_the_path_and_no_other() {
    let mut script = event_loop();
    script.read(10, 1, [10_000, 10_000]).sleep(10, [10_010, 20_000], "poll_events", Packet);
    script.read(10, 1, [20_000, 20_100]).write(10, 1, 20_200).flag(Transfer::FULL);
    script.sleep(10, [20_210, 50_000], "poll_events", Packet).write(10, 1, 50_200);
    assert_eq!(
        script.path(10_000),
        [(ClientSends, 10, 10_000), (Running, 10, 200), (ClientReads, 10, 30_000)]
    );
}

#[test]
fn a_request_that_times_out_has_waited_for_its_upstream() {
    let mut script = event_loop();
    script.read(10, 1, [10_000, 10_000]).write(10, 5, 10_010).with_upstream(DATABASE, 0);
    script.sleep(10, [10_020, 50_000], "poll_events", Timer).write(10, 1, 50_010);
    assert_eq!(script.path(10_000), [(Running, 10, 20), (Upstream, 0, 39_990)]);
}

#[test]
fn a_helper_asks_for_a_sleeping_thread_unless_it_has_a_request_of_its_own() {
    for (has_own_request, expected) in [(false, Remote), (true, ASLEEP)] {
        let mut script = event_loop();
        if has_own_request {
            script.read(11, 2, [9000, 9000]);
        }
        script.read(10, 1, [10_000, 10_000]).sleep(10, [10_100, 40_100], "mutex_lock", Thread(11));
        script.write(11, 5, 10_200).with_upstream(DATABASE, 0);
        script.read(11, 5, [40_000, 40_000]).with_upstream(DATABASE, 0).write(10, 1, 40_200);
        let longest = script.path(10_000).into_iter().max_by_key(|(.., us)| *us);
        assert_eq!(longest.map(|(stage, ..)| stage), Some(expected));
    }
}

#[test]
fn a_loop_can_wait_for_a_child() {
    let mut script = event_loop();
    script.read(10, 1, [10_000, 10_000]).sleep(10, [10_100, 50_100], "poll_events", Thread(70));
    let path = script.write(10, 1, 50_200).path(10_000);
    assert_eq!(path, [(Running, 10, 100), (OtherProcess, 10, 40_000), (Running, 10, 100)]);
}

#[test]
fn nobody_waits_for_an_answer_to_a_goodbye() {
    for is_asleep in [false, true] {
        let mut script = event_loop();
        script.read(10, 1, [10_000, 10_000]).write(10, 5, 10_010).with_upstream(DATABASE, 0);
        if is_asleep {
            script.transfer(10, 10_015, 5, SocketStep::Close).with_upstream(DATABASE, 0);
            script.sleep(10, [10_020, 50_000], "poll_events", Timer);
        }
        let path = script.write(10, 1, 50_010).path(10_000);
        assert!(path.iter().all(|(stage, ..)| [Running, IdleLoop].contains(stage)), "{path:?}");
    }
}

#[test]
fn a_collector_beside_a_busy_thread_does_not_hold_up_its_queue() {
    let mut script = event_loop();
    script.read(10, 1, [10_000, 10_000]).run(10, [10_000, 30_000], "crunch").write(10, 1, 30_000);
    script
        .run(11, [10_000, 30_000], "gc_collect")
        .read(10, 2, [11_000, 30_000])
        .write(10, 2, 30_100);
    assert_eq!(script.path(11_000), [(ReceiveQueue, 10, 19_000), (Running, 10, 100)]);
}
