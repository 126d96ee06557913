//! The answers of the engine, on simulated servers.

use super::{
    simulation::{State::*, *},
    *,
};
use crate::{
    analysis::{
        Questions, Timeline,
        questions::{
            search::Limits,
            why::{self, Cause, CauseKind, Doubt, Pattern, Verdict},
        },
    },
    report::{self, View},
    session::Format,
};

pub(super) const IDLE: Stretch =
    ("main event_loop epoll_wait", Sleeps(ObjectKind::Events, None), 900);
/// It is most of all the time, in slow and typical calls alike.
const HOT: Stretch = ("main event_loop handle checksum", Runs, 430);

/// Every fiftieth request also does `rare`.
pub(super) fn now_and_then(rare: &[Stretch]) -> impl Fn(u64) -> Vec<Stretch> {
    move |number| [&[HOT][..], if number % 50 == 0 { rare } else { &[] }, &[IDLE]].concat()
}

fn path(cause: &Cause) -> String {
    Vec::from_iter(cause.frames().iter().rev().map(|(symbol, _)| &*symbol.name)).join(" ")
}

pub(super) fn causes(searched: &Searched) -> Vec<(String, CauseKind)> {
    searched.answer.causes.iter().map(|cause| (path(cause), cause.kind)).collect()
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
fn a_stack_that_is_cut_short_counts_for_the_whole_ones_or_shows_its_gap() {
    let lock = ("main event_loop handle get mutex_lock", Sleeps(ObjectKind::Futex, Some(1)), 9000);
    let mostly = Setup { is_ring_full: |time_ns| time_ns % SECOND > SECOND / 3, ..OF_HANDLE };
    let always = Setup { is_ring_full: |_| true, ..OF_HANDLE };
    for (setup, path) in [(mostly, "handle get mutex_lock"), (always, "handle … mutex_lock")] {
        let searched = search(setup, now_and_then(&[lock]));
        assert_eq!(causes(&searched), [(path.into(), CauseKind::Lock)]);
        assert!(searched.answer.causes[0].share > 0.95, "{:?}", searched.answer);
    }
}

#[test]
fn one_whole_stack_does_not_speak_for_all_that_are_cut_short() {
    let lock = |path| (path, Sleeps(ObjectKind::Futex, Some(1)), 9000);
    let usual_lock = [lock("main event_loop handle get mutex_lock")];
    let usual = now_and_then(&usual_lock);
    let request = |number| match number {
        20 => vec![HOT, lock("main event_loop handle log mutex_lock"), IDLE],
        _ => usual(number),
    };
    let setup = Setup { is_ring_full: |time_ns| time_ns > 50_000 * US, ..OF_HANDLE };
    assert_eq!(causes(&search(setup, request)), [("handle … mutex_lock".into(), CauseKind::Lock)]);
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
fn nothing_is_steady_while_most_of_the_time_goes_unobserved() {
    let answer =
        search(OF_HANDLE, |_| vec![("main handle get", Runs, 39), ("main poll", Runs, 1)]).answer;
    assert_eq!(answer.verdict, Verdict::Unsure(Doubt::PartlyCovered));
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
            Note::Throttling(Throttling { cgroup: "/".into(), total_ns: times_ns[0], pids: Vec::new() }),
            change(times_ns[0], CoverageChange::Waits(waits)),
            change(times_ns[0], CoverageChange::Left { pid: 1 }),
            change(times_ns[1], CoverageChange::Joined(newcomer)),
            change(times_ns[1], CoverageChange::Gap),
            round(times_ns[1] % 1000, &["a"]),
            change(times_ns[1], CoverageChange::Detached { site: 0 }),
            change(times_ns[0], CoverageChange::AttachedAgain { sites: vec![0, 99] }),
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
