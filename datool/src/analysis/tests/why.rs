//! The decisions and the answers of `why`, on simulated servers.

use super::{
    simulation::{State::*, *},
    *,
};
use crate::{
    analysis::{
        Questions, Timeline,
        questions::{
            search::{Decision, Limits},
            why::{self, Cause, CauseKind, Doubt, Pattern, Verdict},
        },
    },
    report::{self, View},
    session::Format,
};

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
        let searched = search(Setup { function, ..FROM_PID }, now_and_then(&rare));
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
fn a_named_callee_tells_more_calls_from_slower_ones() {
    let pattern = |rare: Vec<Stretch>| {
        let usual = [("main event_loop handle load find", Runs, 150); 2];
        let request =
            |number| [if number % 50 == 0 { &rare[..] } else { &usual }, &[IDLE]].concat();
        let unnamed = search(FROM_PID, request).answer.causes.remove(0);
        assert_eq!(unnamed.pattern, Pattern::SlowerOrMoreCalls);
        assert_eq!(unnamed.telling.as_deref(), Some("find"));
        search(Setup { callee: Some("find"), ..FROM_PID }, request).answer.causes.remove(0).pattern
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
    let searched = search(FROM_PID, request);
    assert_eq!(
        causes(&searched),
        [
            ("handle get mutex_lock".into(), CauseKind::Lock),
            ("handle back_off nanosleep".into(), CauseKind::Timer)
        ]
    );
    assert!((searched.answer.causes[0].share - 0.75).abs() < 0.01, "{:?}", searched.answer);
}

#[test]
fn short_waits_are_sampled_and_not_laid_to_a_long_one_that_every_call_has() {
    let reply = |us| ("main event_loop handle ask read", Sleeps(ObjectKind::Stream, None), us);
    let lock = ("main event_loop handle get mutex_lock", Sleeps(ObjectKind::Futex, Some(1)), 200);
    let request = |number| match number % 10 {
        0 => [&[HOT, reply(1010)][..], &[lock; 20], &[IDLE]].concat(),
        _ => vec![HOT, reply(1000), IDLE],
    };
    let searched = search(OF_HANDLE, request);
    assert_eq!(causes(&searched), [("handle get mutex_lock".into(), CauseKind::Lock)]);
    let cause = &searched.answer.causes[0];
    assert!(cause.is_estimated && cause.extra_ns.abs_diff(4000 * US) < 100 * US, "{cause:?}");
    assert_eq!((cause.wait_ns, cause.waited_for.as_ref().unwrap().pid), (200 * US, 1));
    // The check must be able to show such waits, and must end by itself.
    let command = json_of(&searched.profile)["why"]["command"].to_string();
    assert!(command.ends_with("-u handle,get --waits=100us --slowest 3 -t 10\""), "{command}");
}

fn json_of(profile: &Profile) -> serde_json::Value {
    let mut json = Vec::new();
    let mut timeline = Timeline::new(profile, |_| Ok(()));
    report::write(&mut timeline, &View::new(Format::Json), &mut json).unwrap();
    serde_json::from_slice(&json).unwrap()
}

#[test]
fn explain_gives_the_answer_of_why_from_a_plain_trace() {
    let lock = ("main event_loop handle get mutex_lock", Sleeps(ObjectKind::Futex, Some(1)), 9000);
    let rebuild = ("main event_loop handle rebuild", Runs, 5000);
    let searched = search(OF_HANDLE, now_and_then(&[lock, rebuild]));
    let questions = Questions { explain: Some("handle".into()), ..Questions::default() };
    let options = Options { questions, ..Options::default() };
    let traced = analyse(&options, |sink| searched.play_as_trace(sink)).unwrap();
    assert_eq!(searched.answer.causes.len(), 2);
    assert_eq!(json_of(&traced)["why"], json_of(&searched.profile)["why"]);
}

/// One request in 200 is 20 times as large, and yet too short for a whole sample.
#[test]
fn the_same_code_at_twenty_times_the_median_is_no_noise() {
    let work = |us| ("main event_loop handle parse", Runs, us);
    let request =
        |number| vec![work(if number % 200 == 0 { 1200 } else { 60 }), (IDLE.0, IDLE.1, 557)];
    assert_eq!(causes(&search(OF_HANDLE, request)), [("handle parse".into(), CauseKind::Code)]);
}

/// The upper quartile is in the tail, and must not be taken for the hump's width.
#[test]
fn the_same_code_in_a_third_of_the_calls_is_a_tail() {
    let work = |us| ("main event_loop handle parse", Runs, us);
    let request =
        |number| vec![work(if number % 3 == 0 { 4000 } else { 400 + number % 100 }), IDLE];
    assert_eq!(causes(&search(OF_HANDLE, request)), [("handle parse".into(), CauseKind::Code)]);
}

#[test]
fn two_humps_are_not_steady_even_if_the_slower_one_has_the_median() {
    let work = |us| ("main event_loop handle parse", Runs, us);
    let answer =
        search(OF_HANDLE, |number| vec![work(if number % 5 < 2 { 100 } else { 5000 }), IDLE])
            .answer;
    assert!(matches!(answer.verdict, Verdict::Unsure(Doubt::TwoHumps { .. })), "{answer:?}");
}

#[test]
fn the_shares_add_up_to_one_even_if_slow_calls_skip_the_usual_work() {
    let request = |number| match number % 10 {
        0 => vec![("main handle load", Runs, 6000), ("main handle decode", Runs, 6000), IDLE],
        _ => vec![("main handle cached", Runs, 4000), IDLE],
    };
    let answer = search(OF_HANDLE, request).answer;
    let shares = Vec::from_iter(answer.causes.iter().map(|cause| (cause.share * 10.0).round()));
    assert_eq!(shares, [5.0, 5.0], "{answer:?}");
}

#[test]
fn of_two_waits_at_one_line_the_longer_one_gives_the_object() {
    let read = |kind, us| ("main event_loop handle load read", Sleeps(kind, None), us);
    let rare = [read(ObjectKind::Stream, 1500), read(ObjectKind::File, 20_000)];
    let searched = search(OF_HANDLE, now_and_then(&rare));
    assert_eq!(causes(&searched), [("handle load read".into(), CauseKind::Disk)]);
}

#[test]
fn running_a_collection_and_waiting_for_it_are_one_cause() {
    let rare = [
        (
            "main event_loop handle reclaim gc_collect_young",
            Sleeps(ObjectKind::Futex, Some(1)),
            4000,
        ),
        ("main event_loop handle gc_collect_main", Runs, 6000),
    ];
    let answer = search(OF_HANDLE, now_and_then(&rare)).answer;
    let [cause] = &answer.causes[..] else { panic!("{answer:?}") };
    assert!(cause.kind == CauseKind::Collection && cause.share > 0.9, "{cause:?}");
    assert_eq!(path(cause), "handle reclaim gc_collect_young");
}

#[test]
fn a_call_that_hangs_without_a_stack_is_a_tail() {
    let questions = Questions { explain: Some("a".into()), ..Questions::default() };
    let hanging = Event { tid: 2, ..step(0, Step::Enter, A, 0) };
    let [falls_asleep, _] = sleep(US, 0).map(|event| Event { tid: 2, ..event });
    let mut events = vec![hanging, falls_asleep];
    for start_ms in 1..5000 {
        events.extend(call(A, 0, start_ms * 1000 * US, (start_ms * 1000 + 200) * US));
    }
    let profile = profile_of(&events, &Options { questions, ..Options::default() });
    let answer = why::answer(&profile, &why::TUNING).unwrap();
    assert_eq!(answer.verdict, Verdict::Unsure(Doubt::WaitsWithoutStacks), "{answer:?}");
    assert!(answer.longest_unfinished_ns > 4 * SECOND, "{answer:?}");
}

#[test]
fn a_tail_without_a_cause_is_unsure_and_has_its_size() {
    let freeze = [("main event_loop handle checksum", Freezes, 300_000)];
    let request =
        |number| [&[HOT][..], if number % 5000 == 0 { &freeze } else { &[] }, &[IDLE]].concat();
    let answer = search(OF_HANDLE, request).answer;
    assert_eq!(answer.verdict, Verdict::Unsure(Doubt::FewStacks));
    assert_eq!(
        (answer.slow_calls, answer.extra_ns / US, answer.unexplained_share()),
        (4, 300_000, 1.0)
    );
}

/// A sample would make any of these calls as long as the slow ones, so stacks cannot tell them apart.
#[test]
fn a_tail_that_is_too_short_for_stacks_is_unsure_and_the_samples_alone_are_none() {
    let answer = |slow_us| {
        let request = |number| {
            vec![
                ("main event_loop handle parse", Runs, if number % 20 == 0 { slow_us } else { 5 }),
                IDLE,
            ]
        };
        search(Setup { sample_cost_ns: 60 * US, ..OF_HANDLE }, request).answer
    };
    assert_eq!(answer(40).verdict, Verdict::Unsure(Doubt::ShortTail));
    assert_eq!(answer(5).verdict, Verdict::Steady);
}

#[test]
fn the_largest_tail_leads_even_without_a_cause() {
    let request = |number| {
        let mut stretches =
            vec![("main small checksum", Runs, 400), ("main large checksum", Runs, 400), IDLE];
        if number % 50 == 0 {
            stretches.insert(1, ("main small nanosleep", Sleeps(ObjectKind::Timer, None), 1200));
        }
        if number % 2000 == 0 {
            stretches.insert(stretches.len() - 1, ("main large checksum", Freezes, 300_000));
        }
        stretches
    };
    let limits = Limits { uses_all_time: true, ..FROM_PID.limits };
    let answer = search(Setup { limits, ..FROM_PID }, request).answer;
    assert_eq!((answer.function.as_deref(), answer.others.len()), (Some("large"), 1), "{answer:?}");
}

#[test]
fn a_wait_for_events_that_nobody_ends_is_a_timeout() {
    let nap = [("main event_loop handle ask epoll_wait", Sleeps(ObjectKind::Events, None), 9000)];
    let searched = search(OF_HANDLE, now_and_then(&nap));
    assert_eq!(causes(&searched), [("handle ask epoll_wait".into(), CauseKind::Timeout)]);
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
fn a_neighbour_is_blamed_and_datool_is_not() {
    let behind = |pid| {
        search(FROM_PID, now_and_then(&[("main event_loop handle checksum", Queues(pid), 9000)]))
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
        let Searched { answer, elapsed_ns, .. } = search(
            Setup { limits: Limits { uses_all_time, ..FROM_PID.limits }, ..FROM_PID },
            request,
        );
        assert_eq!((answer.verdict, elapsed_ns / SECOND), (Verdict::Steady, seconds));
        assert_eq!(Vec::from_iter(answer.heaviest.iter().map(path)), ["handle checksum"]);
    }
}

#[test]
fn with_too_little_evidence_it_is_unsure() {
    let verdict = |function, request: &[Stretch]| {
        search(Setup { function, ..FROM_PID }, |_| request.to_vec()).answer.verdict
    };
    let long_idle = (IDLE.0, IDLE.1, 2_000_000);
    assert_eq!(verdict(None, &[long_idle]), Verdict::Unsure(Doubt::NoFunction));
    assert_eq!(verdict(Some("handle"), &[HOT, long_idle]), Verdict::Unsure(Doubt::FewCalls));
    let hurried = search(Setup { time_limit_ns: SECOND, ..OF_HANDLE }, |_| vec![HOT, IDLE]);
    assert_eq!(hurried.answer.verdict, Verdict::Unsure(Doubt::ShortTime));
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
fn nothing_is_steady_while_most_of_the_time_goes_unobserved() {
    let answer =
        search(OF_HANDLE, |_| vec![("main handle get", Runs, 39), ("main poll", Runs, 1)]).answer;
    assert_eq!(answer.verdict, Verdict::Unsure(Doubt::PartlyCovered));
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

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_recording_of_a_search_gives_every_report(
        events in any_events(prop_oneof![0..5_000_000_u64, any::<u64>()]),
        times_ns in any::<[u64; 2]>(),
        is_named: bool,
    ) {
        let names = |names: &[&str]| Vec::from_iter(names.iter().map(|name| name.to_string()));
        let change = |time_ns, change| Note::Coverage { time_ns, change };
        let round = |time_ns, subjects| {
            let round = Round { subjects: names(subjects), probed: names(&["a"]), rejected: names(&["b"]), hot_tail_callers: names(&["s"]) };
            change(time_ns, CoverageChange::Round(round))
        };
        let waits = WaitSource { min_ns: times_ns[0], period_ns: times_ns[1] % 3000, sample_hz: 1 };
        let newcomer = Newcomer { pid: 1, is_bystander: is_named, threads: vec![(2, "new".into())] };
        let notes = [
            round(0, &["a", "b", "s", "none"]),
            Note::Throttling(Throttling { cgroup: "/".into(), total_ns: times_ns[0] }),
            change(times_ns[0], CoverageChange::Waits(waits)),
            change(times_ns[0], CoverageChange::Left { pid: 1 }),
            change(times_ns[1], CoverageChange::Joined(newcomer)),
            change(times_ns[1], CoverageChange::Gap),
            round(times_ns[1] % 1000, &["a"]),
            change(times_ns[1], CoverageChange::Detached { site: 0 }),
            round(times_ns[1], &[]),
            change(times_ns[0], CoverageChange::ProbesChanging),
        ];
        let feed = |sink: &mut dyn Sink| {
            for note in sites().iter().chain(&first_notes(is_named.then_some("s"))) {
                sink.note(note);
            }
            for (note, events) in notes.iter().zip(events.chunks(15)) {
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
