//! What the engine says of a simulated server with one thread, whose requests arrive at random.

use super::*;
use crate::analysis::{
    questions::why::{self, Answer, CauseKind, Doubt, Verdict},
    tests::sweep::{exponential, log_normal},
};

const SEEDS: std::ops::Range<u64> = 0..8;
const TYPICAL_US: f64 = 2000.0;

/// What holds a request up, beyond its usual work.
#[derive(Clone, Copy)]
enum Trouble {
    None,
    Nap { us: u64 },
    Neighbour { us: u64 },
    Pipelining,
    Drop,
}

/// The work of a request is log-normal with this `width`, and takes this part of the server's time. The trouble
/// strikes one request in `every`.
fn answer(seed: u64, width: f64, load: f64, trouble: Trouble, every: u64) -> Answer {
    let (mut random, mut script) = (fastrand::Rng::with_seed(seed), Script::default());
    let (mut arrived_us, mut free_us) = (0, 0);
    for socket in 0..3000 {
        arrived_us += 1 + exponential(&mut random, TYPICAL_US / load) as u64;
        if arrived_us > free_us {
            script.sleep(10, [free_us, arrived_us], "poll_events", WokenBy::Packet);
        }
        let read_us = arrived_us.max(free_us) + 5;
        let done_us = read_us + (TYPICAL_US * log_normal(&mut random, width)) as u64;
        script.read(10, socket, [arrived_us, read_us]);
        free_us = done_us;
        match if random.u64(..every) == 0 { trouble } else { Trouble::None } {
            Trouble::None => {}
            Trouble::Nap { us } => {
                free_us += us;
                script.sleep(10, [done_us, free_us], "nap", WokenBy::Timer);
            }
            Trouble::Neighbour { us } => {
                free_us += us;
                script.preempt(10, [done_us, free_us]);
            }
            Trouble::Drop => {
                script.transfer(10, read_us, socket, SocketStep::Drops).with(|it| it.bytes = 1);
            }
            Trouble::Pipelining => drop(script.opening(Opening::Batch, 100)),
        }
        script.run(10, [read_us, done_us], "crunch").write(10, socket, free_us);
    }
    why::answer(&script.profile(), &why::TUNING).unwrap()
}

#[test]
fn the_queues_of_a_healthy_server_are_no_cause() {
    for (width, load) in [(0.3, 0.1), (0.3, 0.3), (0.5, 0.2), (0.5, 0.4), (0.8, 0.2), (0.8, 0.4)] {
        for seed in SEEDS {
            let answer = answer(seed, width, load, Trouble::None, 1);
            assert_eq!(answer.verdict, Verdict::Steady, "{width} {load} {seed}: {answer:#?}");
        }
    }
}

#[test]
fn a_queue_says_what_kept_its_thread() {
    for seed in SEEDS {
        let answer = answer(seed, 0.5, 0.2, Trouble::Nap { us: 80_000 }, 300);
        let kinds = Vec::from_iter(answer.causes.iter().map(|cause| cause.kind));
        assert_eq!(kinds, [CauseKind::Queue, CauseKind::Timer], "{seed}");
        let doing = answer.causes[0].waited_for.as_ref().and_then(|reader| reader.doing.as_ref());
        assert_eq!(doing.map(|doing| doing.stack), Some(stack("nap")), "{seed}");
    }
}

#[test]
fn short_waits_for_a_cpu_are_a_cause_only_if_they_are_common() {
    for seed in SEEDS {
        let [rare, common] =
            [100, 6].map(|every| answer(seed, 0.2, 0.05, Trouble::Neighbour { us: 3000 }, every));
        assert_eq!(rare.verdict, Verdict::Steady, "{seed}: {rare:#?}");
        assert_eq!(
            common.causes.first().map(|cause| cause.kind),
            Some(CauseKind::Neighbour),
            "{seed}"
        );
    }
}

#[test]
fn turns_that_hide_requests_rule_out_steady() {
    for every in [1, 10] {
        let answer = answer(0, 0.5, 0.2, Trouble::Pipelining, every);
        assert_eq!(answer.verdict, Verdict::Unsure(Doubt::UntimedTurns));
    }
}

#[test]
fn dropped_connections_rule_out_steady() {
    let answer = answer(0, 0.5, 0.2, Trouble::Drop, 300);
    assert!(
        matches!(answer.verdict, Verdict::Unsure(Doubt::DroppedConnections { .. })),
        "{answer:#?}"
    );
}
