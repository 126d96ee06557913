//! What the search of `why` probes, and when it stops, on simulated servers.

use super::{
    simulation::{State::*, *},
    why::{IDLE, causes, now_and_then},
    *,
};
use crate::analysis::questions::{
    search::{Decision, Limits},
    why::{CauseKind, Doubt, Verdict},
};

fn rounds(searched: &Searched) -> impl Iterator<Item = &Round> {
    searched.decisions.iter().filter_map(|decision| match decision {
        Decision::Round(round, _) => Some(round),
        _ => None,
    })
}

#[test]
fn a_loop_that_never_returns_gives_way_to_its_callee() {
    let request = |number| {
        let work = ("main worker handle checksum", Runs, if number % 50 == 0 { 9000 } else { 400 });
        vec![work, ("main worker tidy", Runs, 2)]
    };
    let searched = search(FROM_PID, request);
    let subjects = Vec::from_iter(rounds(&searched).map(|round| round.subjects.join(" ")));
    assert_eq!(subjects[..2], ["worker", "handle"]);
    assert_eq!(causes(&searched), [("handle checksum".into(), CauseKind::Code)]);
}

/// At first its client is so quick that no wait has a stack. With the shorter requests, the probes pause.
#[test]
fn a_function_that_turns_out_to_wait_for_work_gives_way() {
    use ObjectKind::*;
    let waits = [("main next_command epoll_wait", Events), ("main next_command read", Stream)];
    for ((wait, kind), work_us) in waits.into_iter().flat_map(|wait| [(wait, 400), (wait, 11)]) {
        let early_requests = 600_000 / work_us;
        let request = |number: u64| {
            let is_due = |every_us: u64| {
                number > early_requests && number.is_multiple_of(every_us / work_us)
            };
            let idle_us = if is_due(4000) { 9000 } else { 0 };
            let mut stretches = vec![
                ("main next_command", Runs, work_us / 5),
                (wait, Sleeps(kind, None), idle_us),
                ("main handle checksum", Runs, work_us),
            ];
            if is_due(40_000) {
                stretches.push(("main handle rebuild", Runs, 8000));
            }
            stretches
        };
        let searched = search(FROM_PID, request);
        let story = format!("{wait}, {work_us}: {:?}", searched.decisions);
        assert!(
            rounds(&searched).any(|round| round.subjects.contains(&"next_command".into())),
            "{story}"
        );
        assert_eq!(causes(&searched), [("handle rebuild".into(), CauseKind::Code)], "{story}");
    }
}

#[test]
fn a_wait_in_a_send_is_not_taken_for_the_wait_for_work() {
    let request = |number| {
        let idle_us = if number % 10 == 0 { 9000 } else { 300 };
        let mut stretches = vec![
            ("main next_command", Runs, 90),
            ("main next_command fill epoll_wait", Sleeps(ObjectKind::Events, None), idle_us),
            ("main handle checksum", Runs, 400),
        ];
        if number == 1 {
            stretches.push(("main handle send", Sleeps(ObjectKind::Stream, None), 500));
        }
        if number % 50 == 0 {
            stretches.push(("main handle rebuild", Runs, 8000));
        }
        stretches
    };
    let searched = search(FROM_PID, request);
    assert!(
        rounds(&searched).all(|round| round.subjects == ["handle"]),
        "{:?}",
        searched.decisions
    );
    assert_eq!(causes(&searched), [("handle rebuild".into(), CauseKind::Code)]);
}

#[test]
fn the_process_that_a_cause_waits_for_is_followed_once() {
    let reply = [("main event_loop handle ask read", Sleeps(ObjectKind::Stream, Some(7)), 9000)];
    let searched = search(OF_HANDLE, now_and_then(&reply));
    assert_eq!(causes(&searched), [("handle ask read".into(), CauseKind::Reply)]);
    let followed =
        searched.decisions.iter().filter(|decision| matches!(decision, Decision::Follow { .. }));
    assert_eq!(Vec::from_iter(followed), [&Decision::Follow { pid: 7 }]);
}

#[test]
fn a_function_that_is_too_hot_is_probed_for_a_part_of_the_time() {
    // Probes all the time would cost 10%.
    let request = |number| {
        let rare = (number % 10_000 == 0).then_some(("main handle keys", Runs, 30_000));
        Vec::from_iter([("main handle get", Runs, 39)].into_iter().chain(rare).chain([(
            "main poll",
            Runs,
            1,
        )]))
    };
    let searched = search(OF_HANDLE, request);
    assert_eq!(causes(&searched), [("handle keys".into(), CauseKind::Code)]);
    let answer = &searched.answer;
    assert!(answer.overhead_percent <= 5.0, "{answer:?}");
    assert!(
        answer.compared_ns < searched.elapsed_ns / 2 && answer.is_partly_covered(),
        "{answer:?}"
    );
    // Every figure is of calls that were seen.
    assert!(answer.extra_ns <= answer.latency.unwrap().max_ns, "{answer:?}");
}

#[test]
fn nothing_gets_probes_while_the_stream_is_behind_at_its_start() {
    let rare = [("main event_loop handle route rebuild", Runs, 8000)];
    // It gets far enough to show a candidate.
    let is_held_up = |now_ns| now_ns < 2 * SECOND && !(50_000 * US..80_000 * US).contains(&now_ns);
    let searched = search(Setup { is_held_up, ..FROM_PID }, now_and_then(&rare));
    assert_eq!(causes(&searched), [("handle route rebuild".into(), CauseKind::Code)]);
    let Searched { answer, elapsed_ns, .. } = &searched;
    assert!(answer.compared_ns <= elapsed_ns - 2 * SECOND, "{answer:?}");
}

#[test]
fn no_function_on_the_path_of_a_cause_gets_a_probe() {
    let rare = [("main event_loop handle a b c d e f g h i", Runs, 8000)];
    let searched = search(FROM_PID, now_and_then(&rare));
    assert_eq!(searched.answer.verdict, Verdict::Found);
    assert!(
        rounds(&searched).all(|round| round.subjects == ["handle"]),
        "{:?}",
        searched.decisions
    );
}

#[test]
fn no_round_has_more_functions_than_the_kernel_takes_quickly() {
    let request = |_| {
        let paths = ["main a", "main b", "main c", "main d", "main e", "main f"];
        [&paths.map(|path| (path, Runs, 700))[..], &[IDLE]].concat()
    };
    let searched =
        search(Setup { limits: Limits { functions: 4, ..FROM_PID.limits }, ..FROM_PID }, request);
    assert_eq!(rounds(&searched).map(|round| round.subjects.len()).max(), Some(4));
}

/// The loop over the keys is inlined, so the survey takes its body for a request.
#[test]
fn a_candidate_in_a_tight_loop_is_probed_only_once() {
    // The probes are measured to cost 4 µs a call. They take 7 µs on a machine that has become slower since.
    for call_us in [4, 7] {
        let request = |_| [&[("main hash", Runs, call_us); 3000][..], &[IDLE]].concat();
        let searched = search(FROM_PID, request);
        let probing = rounds(&searched).filter(|round| !round.subjects.is_empty());
        assert_eq!(probing.count(), 1, "{call_us} µs: {:?}", searched.decisions);
        assert_eq!(searched.answer.verdict, Verdict::Unsure(Doubt::NoFunction));
    }
}

/// `handle` ends by jumping to `release`, which one request in 500 also calls in a tight loop.
#[test]
fn a_handler_that_loses_its_probes_to_a_hot_tail_call_is_not_passed_over() {
    let request = |number| {
        let purge = [("main handle purge release", Runs, 4); 5000];
        let rare = if number % 500 == 0 { &purge[..] } else { &[] };
        [&[("main handle checksum", Runs, 300)][..], rare, &[("main flush copy", Runs, 300), IDLE]]
            .concat()
    };
    let answer =
        search(Setup { tail_call: Some(["handle", "release"]), ..FROM_PID }, request).answer;
    assert_eq!(answer.function.as_deref(), Some("handle"), "{answer:?}");
    assert_eq!(answer.verdict, Verdict::Unsure(Doubt::HotTailCall));
}

#[test]
fn a_backlog_of_quick_requests_is_no_tight_loop() {
    let request = |_| {
        vec![("main handle read", Runs, 2), ("main handle get", Runs, 2), ("main next", Runs, 0)]
    };
    let searched = search(FROM_PID, request);
    assert_eq!(searched.answer.function.as_deref(), Some("handle"), "{:?}", searched.decisions);
    assert!(rounds(&searched).filter(|round| round.subjects == ["handle"]).count() > 2);
}
