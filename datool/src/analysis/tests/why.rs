//! The decisions and the answers of `why`, on simulated servers.

use super::{
    simulation::{State::*, *},
    *,
};
use crate::{
    analysis::{
        Questions, Timeline,
        questions::why::{self, Cause, CauseKind, Decision, Doubt, Limits, Pattern, Verdict},
    },
    report::{self, View},
    session::Format,
};

pub(super) const USUAL: Limits = Limits { functions: 8, uses_all_time: false };
const IDLE: Stretch = ("main event_loop epoll_wait", Sleeps(ObjectKind::Events, None), 900);
/// It is most of all the time, in slow and typical calls alike.
const HOT: Stretch = ("main event_loop handle checksum", Runs, 430);

/// Every fiftieth request also does `rare`.
fn now_and_then(rare: &[Stretch]) -> impl Fn(u64) -> Vec<Stretch> {
    move |number| [&[HOT][..], if number % 50 == 0 { rare } else { &[] }, &[IDLE]].concat()
}

fn path(cause: &Cause) -> String {
    Vec::from_iter(cause.frames().iter().rev().map(|(symbol, _)| &*symbol.name)).join(" ")
}

fn causes(searched: &Searched) -> Vec<(String, CauseKind)> {
    searched.answer.causes.iter().map(|cause| (path(cause), cause.kind)).collect()
}

fn rounds(searched: &Searched) -> impl Iterator<Item = &Round> {
    searched.decisions.iter().filter_map(|decision| match decision {
        Decision::Round(round, _) => Some(round),
        _ => None,
    })
}

#[test]
fn a_rare_path_is_blamed_and_what_is_always_hot_is_not() {
    for function in [None, Some("handle")] {
        let rare = [("main event_loop handle route rebuild", Runs, 8000)];
        let searched = search(function, USUAL, now_and_then(&rare));
        assert_eq!(causes(&searched), [("handle route rebuild".into(), CauseKind::Code)]);
        let cause = &searched.answer.causes[0];
        assert!(cause.pattern == Pattern::OnlyWhenSlow && cause.share > 0.9, "{cause:?}");
        assert!(cause.extra_ns.abs_diff(8000 * US) < 800 * US, "{cause:?}");
        assert!(searched.elapsed_ns < 6 * SECOND, "{:?}", searched.decisions);
    }
}

#[test]
fn a_loop_that_never_returns_gives_way_to_its_callee() {
    let request = |number| {
        let work = ("main worker handle checksum", Runs, if number % 50 == 0 { 9000 } else { 400 });
        vec![work, ("main worker tidy", Runs, 2)]
    };
    let searched = search(None, USUAL, request);
    let subjects = Vec::from_iter(rounds(&searched).map(|round| round.subjects.join(" ")));
    assert_eq!(subjects[..2], ["worker", "handle"]);
    assert_eq!(causes(&searched), [("handle checksum".into(), CauseKind::Code)]);
}

/// At first its client is so quick that no wait has a stack. With the shorter requests, the probes pause.
#[test]
fn a_function_that_turns_out_to_wait_for_work_gives_way() {
    use ObjectKind::*;
    let waits = [("main next_command epoll_wait", Events), ("main next_command read", Stream)];
    for ((wait, kind), work_us) in waits.into_iter().flat_map(|it| [(it, 400), (it, 11)]) {
        let early_requests = 600_000 / work_us;
        let request = |number: u64| {
            let is_due = |every_us: u64| {
                number > early_requests && number.is_multiple_of(every_us / work_us)
            };
            let idle_us = if is_due(4000) { 9000 } else { 1 };
            let mut stretches = vec![
                ("main next_command", Runs, work_us / 5),
                (wait, Sleeps(kind, None), idle_us),
                ("main handle checksum", Runs, work_us),
            ];
            stretches.extend(is_due(40_000).then_some(("main handle rebuild", Runs, 8000)));
            stretches
        };
        let searched = search(None, USUAL, request);
        let story = format!("{wait}, {work_us}: {:?}", searched.decisions);
        assert!(
            rounds(&searched).any(|it| it.subjects.contains(&"next_command".into())),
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
        stretches.extend((number == 1).then_some((
            "main handle send",
            Sleeps(ObjectKind::Stream, None),
            500,
        )));
        stretches.extend((number % 50 == 0).then_some(("main handle rebuild", Runs, 8000)));
        stretches
    };
    let searched = search(None, USUAL, request);
    assert!(rounds(&searched).all(|it| it.subjects == ["handle"]), "{:?}", searched.decisions);
    assert_eq!(causes(&searched), [("handle rebuild".into(), CauseKind::Code)]);
}

#[test]
fn a_named_callee_tells_more_calls_from_slower_ones() {
    let pattern = |rare: Vec<Stretch>| {
        let usual = [("main event_loop handle load find", Runs, 150); 2];
        let request =
            |number| [if number % 50 == 0 { &rare[..] } else { &usual }, &[IDLE]].concat();
        let unnamed = search(None, USUAL, request).answer.causes.remove(0);
        assert_eq!(unnamed.pattern, Pattern::SlowerOrMoreCalls);
        assert_eq!(unnamed.telling.as_deref(), Some("find"));
        search_with_callee("find", USUAL, request).answer.causes.remove(0).pattern
    };
    assert_eq!(
        pattern(vec![("main event_loop handle load find", Runs, 150); 60]),
        Pattern::MoreCalls { function: "find".into(), slow: 60.0, typical: 2.0 }
    );
    assert_eq!(pattern(vec![("main event_loop handle load find", Runs, 4500); 2]), Pattern::Slower);
}

#[test]
fn two_causes_are_two_with_their_shares() {
    let lock = ("main event_loop handle get mutex_lock", Sleeps(ObjectKind::Futex, Some(1)), 9000);
    let nap = ("main event_loop handle back_off nanosleep", Sleeps(ObjectKind::Timer, None), 3000);
    let request = |number| match number % 50 {
        0 => vec![HOT, lock, IDLE],
        25 => vec![HOT, nap, IDLE],
        _ => vec![HOT, IDLE],
    };
    let searched = search(None, USUAL, request);
    assert_eq!(
        causes(&searched),
        [
            ("handle get mutex_lock".into(), CauseKind::Lock),
            ("handle back_off nanosleep".into(), CauseKind::Timer)
        ]
    );
    assert!((searched.answer.causes[0].share - 0.75).abs() < 0.01, "{:?}", searched.answer);
}

/// Most of the time is in waits that are too short for stacks, and most samples in the kernel are of the reply.
#[test]
fn short_waits_for_a_lock_are_not_laid_to_other_work_in_the_kernel() {
    let lock =
        |us| ("main event_loop handle get mutex_lock", Sleeps(ObjectKind::Futex, Some(1)), us);
    let futex = |us| ("main event_loop handle get mutex_lock sys_futex", Runs, us);
    let reply = |us| ("main event_loop handle get reply send sys_sendto", Runs, us);
    // Beside a few samples the stacks decide. Without stacks, a third of the samples under a lock is enough.
    for (rare, leaf, share) in
        [([lock(2000), reply(60)], "mutex_lock", 0.95), ([futex(330), reply(570)], "get", 0.8)]
    {
        let searched =
            search(Some("handle"), USUAL, now_and_then(&[&rare[..], &[lock(200); 20]].concat()));
        let cause = &searched.answer.causes[0];
        assert!(cause.kind == CauseKind::Lock && cause.is_place_estimated, "{cause:?}");
        assert!(path(cause).ends_with(leaf) && cause.share > share, "{cause:?}");
    }
}

#[test]
fn a_long_wait_that_every_call_has_does_not_stand_for_the_short_ones_of_slow_calls() {
    let reply = |us| ("main event_loop handle ask read", Sleeps(ObjectKind::Stream, None), us);
    let lock = ("main event_loop handle get mutex_lock", Sleeps(ObjectKind::Futex, Some(1)), 200);
    let request = |number| match number % 10 {
        0 => [&[HOT, reply(1010)][..], &[lock; 20], &[IDLE]].concat(),
        _ => vec![HOT, reply(1000), IDLE],
    };
    assert_eq!(causes(&search(Some("handle"), USUAL, request)), []);
}

#[test]
fn a_wait_for_events_that_nobody_ends_is_a_timeout() {
    let nap = [("main event_loop handle ask epoll_wait", Sleeps(ObjectKind::Events, None), 9000)];
    let searched = search(Some("handle"), USUAL, now_and_then(&nap));
    assert_eq!(causes(&searched), [("handle ask epoll_wait".into(), CauseKind::Timeout)]);
}

#[test]
fn the_process_that_a_cause_waits_for_is_followed_once() {
    let reply = [("main event_loop handle ask read", Sleeps(ObjectKind::Stream, Some(7)), 9000)];
    let searched = search(Some("handle"), USUAL, now_and_then(&reply));
    assert_eq!(causes(&searched), [("handle ask read".into(), CauseKind::Reply)]);
    let followed = searched.decisions.iter().filter(|it| matches!(it, Decision::Follow { .. }));
    assert_eq!(Vec::from_iter(followed), [&Decision::Follow { pid: 7 }]);
}

#[test]
fn a_neighbour_is_blamed_and_datool_is_not() {
    let behind = |pid| {
        search(None, USUAL, now_and_then(&[("main event_loop handle checksum", Queues(pid), 9000)]))
    };
    let cause = behind(7).answer.causes.remove(0);
    assert_eq!((cause.kind, cause.waited_for.unwrap().pid), (CauseKind::Neighbour, 7));
    assert_eq!(behind(DATOOL_PID).answer.verdict, Verdict::Steady);
}

#[test]
fn without_a_tail_it_is_steady_and_says_where_the_time_goes() {
    // The client's long pauses are no slow calls.
    let request = |number| vec![HOT, (IDLE.0, IDLE.1, if number % 50 == 0 { 50_000 } else { 900 })];
    for (uses_all_time, seconds) in [(false, 10), (true, 30)] {
        let Searched { answer, elapsed_ns, .. } =
            search(None, Limits { uses_all_time, ..USUAL }, request);
        assert_eq!((answer.verdict, elapsed_ns / SECOND), (Verdict::Steady, seconds));
        assert_eq!(Vec::from_iter(answer.heaviest.iter().map(path)), ["handle checksum"]);
    }
}

#[test]
fn with_too_little_evidence_it_is_unsure() {
    let verdict = |function, request: &[Stretch]| {
        search(function, USUAL, |_| request.to_vec()).answer.verdict
    };
    let long_idle = (IDLE.0, IDLE.1, 2_000_000);
    assert_eq!(verdict(None, &[long_idle]), Verdict::Unsure(Doubt::NoFunction));
    assert_eq!(verdict(Some("handle"), &[HOT, long_idle]), Verdict::Unsure(Doubt::FewCalls));
    let short = ("main event_loop handle ask read", Sleeps(ObjectKind::Stream, None), 100);
    let searched = search(Some("handle"), USUAL, now_and_then(&[short; 200]));
    assert_eq!(searched.answer.verdict, Verdict::Unsure(Doubt::ShortWaits));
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
    let searched = search(Some("handle"), USUAL, request);
    assert_eq!(causes(&searched), [("handle keys".into(), CauseKind::Code)]);
    let answer = &searched.answer;
    assert!(answer.overhead_percent <= 5.0 && answer.unprobed_slow_calls > 0, "{answer:?}");
    assert!(answer.compared_ns < searched.elapsed_ns / 2, "{answer:?}");
}

#[test]
fn nothing_gets_probes_while_the_stream_is_behind_at_its_start() {
    let rare = [("main event_loop handle route rebuild", Runs, 8000)];
    // It gets far enough to show a candidate.
    let is_held_up = |now_ns| now_ns < 2 * SECOND && !(50_000 * US..80_000 * US).contains(&now_ns);
    let searched = search_with_hold_ups(None, USUAL, is_held_up, now_and_then(&rare));
    assert_eq!(causes(&searched), [("handle route rebuild".into(), CauseKind::Code)]);
    let Searched { answer, elapsed_ns, .. } = &searched;
    assert!(answer.compared_ns <= elapsed_ns - 2 * SECOND, "{answer:?}");
}

#[test]
fn no_function_on_the_path_of_a_cause_gets_a_probe() {
    let rare = [("main event_loop handle a b c d e f g h i", Runs, 8000)];
    let searched = search(None, USUAL, now_and_then(&rare));
    assert_eq!(searched.answer.verdict, Verdict::Found);
    assert!(rounds(&searched).all(|it| it.subjects == ["handle"]), "{:?}", searched.decisions);
}

#[test]
fn no_round_has_more_functions_than_the_kernel_takes_quickly() {
    let request = |_| {
        let paths = ["main a", "main b", "main c", "main d", "main e", "main f"];
        [&paths.map(|path| (path, Runs, 700))[..], &[IDLE]].concat()
    };
    let searched = search(None, Limits { functions: 4, ..USUAL }, request);
    assert_eq!(rounds(&searched).map(|round| round.subjects.len()).max(), Some(4));
}

/// The loop over the keys is inlined, so the survey takes its body for a request.
#[test]
fn a_candidate_in_a_tight_loop_is_probed_only_once() {
    // The probes are measured to cost 4 µs a call. They take 7 µs on a machine that has become slower since.
    for call_us in [4, 7] {
        let request = |_| [&[("main hash", Runs, call_us); 3000][..], &[IDLE]].concat();
        let searched = search(None, USUAL, request);
        let probing = rounds(&searched).filter(|round| !round.subjects.is_empty());
        assert_eq!(probing.count(), 1, "{call_us} µs: {:?}", searched.decisions);
        assert_eq!(searched.answer.verdict, Verdict::Unsure(Doubt::NoFunction));
    }
}

#[test]
fn a_backlog_of_quick_requests_is_no_tight_loop() {
    let request = |_| {
        vec![("main handle read", Runs, 2), ("main handle get", Runs, 2), ("main next", Runs, 0)]
    };
    let searched = search(None, USUAL, request);
    assert_eq!(searched.answer.function.as_deref(), Some("handle"), "{:?}", searched.decisions);
    assert!(rounds(&searched).filter(|round| round.subjects == ["handle"]).count() > 2);
}

/// The verdict on `function`, after the sites with these numbers have been called in turn, with no wait.
/// Site 0 is `hash`, a helper. Site 1 is `handle`, whose tail calls lead to it; those of `tidy` do not.
fn verdict_after_a_run_of(sites: &[SiteId], function: &str) -> Verdict {
    let site = |name: &str, role: Role, tail_callees: &[&str]| {
        let tail_callees = tail_callees.iter().map(|callee| callee.to_string()).collect();
        let plain = Site::new(name, "app", FunctionKind::User, Method::Exits);
        Note::Site(Site { role, tail_callees, ..plain })
    };
    let profile = analyse(&Options::default(), |sink| {
        first_notes(Some(function)).iter().for_each(|note| sink.note(note));
        sink.note(&site("hash", Role::Helper, &[]));
        sink.note(&site("handle", Role::Function, &["reply"]));
        sink.note(&site("reply", Role::Helper, &["hash", "reply"]));
        sink.note(&site("tidy", Role::Function, &["release"]));
        sink.note(&site("release", Role::Helper, &[]));
        for (number, site) in (0..1000).zip(sites.iter().cycle()) {
            sink.events(&call(*site, 3, number * 4 * US, (number * 4 + 2) * US));
        }
        std::io::Result::Ok(())
    });
    why::answer(&profile.unwrap()).unwrap().verdict
}

/// The probes go live while a request is in its loop, so no call of `handle` shows its jump.
#[test]
fn a_flood_is_laid_to_the_function_whose_tail_calls_lead_to_it() {
    assert_eq!(verdict_after_a_run_of(&[0], "handle"), Verdict::Unsure(Doubt::HotTailCall));
    assert_eq!(verdict_after_a_run_of(&[0], "tidy"), Verdict::Unsure(Doubt::FewCalls));
}

#[test]
fn a_helper_that_is_called_once_for_each_request_is_no_flood() {
    assert_eq!(verdict_after_a_run_of(&[1, 0], "handle"), Verdict::Unsure(Doubt::FewCalls));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_recording_of_a_search_gives_every_report(
        events in any_events(prop_oneof![0..5_000_000_u64, any::<u64>()]),
        times_ns in any::<[u64; 2]>(),
        is_named: bool,
    ) {
        let names = |names: &[&str]| Vec::from_iter(names.iter().map(|name| name.to_string()));
        let round = |time_ns, subjects, suspects| {
            Note::Round(Round { time_ns, subjects: names(subjects), suspects: names(suspects), probed: names(&["a"]), passed: names(&["b"]) })
        };
        let notes = [
            round(0, &["a", "b", "s", "none"], &[]),
            Note::Throttling(Throttling { cgroup: "/".into(), total_ns: times_ns[0] }),
            round(times_ns[1] % 1000, &["a"], &["b", "c"]),
            Note::MinWait { min_ns: times_ns[0] },
            round(times_ns[1], &[], &[]),
            Note::ProbesChange,
        ];
        let feed = |sink: &mut dyn Sink| {
            sites().iter().chain(&first_notes(is_named.then_some("s"))).for_each(|note| sink.note(note));
            for (note, events) in notes.iter().zip(events.chunks(25)) {
                sink.note(note);
                sink.events(events);
            }
            Ok(())
        };
        for format in [Format::Text, Format::Json, Format::Html] {
            let options = Options { questions: Questions::of_format(format), ..Options::default() };
            let profile = analyse(&options, feed).unwrap();
            let mut timeline = Timeline::new(&profile, feed);
            prop_assert!(report::write(&mut timeline, &View::new(format), &mut std::io::sink()).is_ok());
        }
    }
}
