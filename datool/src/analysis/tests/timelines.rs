//! One timeline for each rule.

use super::{Step::*, *};
use crate::{analysis::Reason, session::CutCalls};

#[test]
fn sleep_in_a_callee_is_nobodys_self_time() {
    // a 0 [==========] 100    b 20 [==____==] 80    asleep 40..60
    let profile = kept(&[&call(A, 0, 0, 100), &call(B, 1, 20, 80), &sleep(40, 60)]);
    assert_eq!((profile.at("a").self_ns, profile.at("a").off_cpu_ns), (40, 20));
    assert_eq!((profile.at("a>b").self_ns, profile.at("a>b").off_cpu_ns), (40, 20));
    let sched = &profile.threads[0].sched;
    assert_eq!((sched.on_cpu_ns, sched.off_cpu_ns(), sched.switches), (80, 20, 1));
}

#[test]
fn recursion_counts_its_time_once_and_its_calls_at_every_depth() {
    let profile = kept(&[&call(A, 0, 0, 100), &call(A, 1, 10, 60), &call(A, 2, 20, 30)]);
    let a = profile.function("a");
    assert_eq!((a.calls(), a.total_ns, a.self_ns, a.all.unwrap().sum_ns), (3, 100, 100, 160));
}

#[test]
fn a_return_without_an_entry_adopts_the_calls_before_it() {
    let parts: [&[Event]; 4] = [
        &call(C, 2, 0, 10),
        &[step(20, Return, B, 1), step(50, Return, A, 0)],
        &call(C, 1, 30, 40),
        &call(C, 0, 60, 70),
    ];
    let profile = kept(&parts);
    assert_eq!(["a>b>c", "a>c", "c"].map(|path| profile.at(path).calls), [1, 1, 1]);
    assert_eq!((profile.at("a").incomplete_ns, profile.function("a").all), (50, None));
    let dropped =
        profile_of(&sorted(&parts), &Options { cut_calls: CutCalls::Drop, ..Options::default() });
    assert_eq!((dropped.function("c").calls(), dropped.function("c").total_ns), (1, 10));
    assert_eq!(dropped.function("c").incomplete[&Reason::CutOff], 2);
}

#[test]
fn a_return_adopts_nothing_that_ran_above_it() {
    let profile = kept(&[&call(A, 0, 0, 10), &[step(20, Return, B, 1), step(30, Return, READ, 0)]]);
    assert_eq!(
        (profile.at("a").calls, profile.at("b").total_ns, profile.at("read").total_ns),
        (1, 0, 0)
    );
}

#[test]
fn nothing_pairs_across_a_loss() {
    let loss = [event(900, EventKind::Loss { count: 2 })];
    let profile = kept(&[&call(A, 0, 0, 1000), &call(B, 1, 5, 10), &loss]);
    assert_eq!(
        (profile.function("a").calls(), profile.function("a").incomplete[&Reason::EventsLost]),
        (0, 2)
    );
    assert_eq!((profile.at("a").total_ns, profile.at("a>b").calls), (110, 1));
    assert_eq!((profile.lost, profile.threads[0].sched.unknown_ns), (2, 990));
}

#[test]
fn a_thread_whose_start_was_lost_knows_of_the_loss() {
    let newcomer = [event(200, EventKind::Loss { count: 2 }), step(200, Return, B, 0)]
        .map(|event| Event { tid: event.tid + 1, ..event });
    let profile = kept(&[&call(A, 0, 0, 100), &newcomer]);
    assert_eq!(Vec::from_iter(&profile.function("b").incomplete), [(&Reason::EventsLost, &1)]);
}

#[test]
fn an_unwound_call_is_not_charged_with_its_callers_sleep() {
    let profile = kept(&[&call(A, 0, 0, 100), &[step(10, Enter, B, 1)], &sleep(20, 90)]);
    assert_eq!((profile.at("a>b").total_ns, profile.at("a").off_cpu_ns), (0, 70));
    assert_eq!(profile.function("b").incomplete[&Reason::Unwound], 1);
}

#[test]
fn a_missing_switch_makes_self_time_uncertain() {
    let profile = kept(&[&call(A, 0, 0, 100), &call(B, 1, 20, 80), &sleep(40, 60)[..1]]);
    assert_eq!(["a", "b"].map(|name| profile.function(name).is_uncertain()), [false, true]);
    assert_eq!(
        (profile.function("b").all.unwrap().max_ns, profile.threads[0].sched.unknown_ns),
        (60, 40)
    );
}

#[test]
fn a_helper_ends_only_the_call_that_jumped_to_it() {
    let jumps = [step(0, Enter, A, 0), step(5, Continue, A, 0)];
    // The second `a` is unwound inside the helper, which its caller then calls directly.
    let unwound = [step(100, Enter, A, 0), step(105, Continue, A, 0), step(106, Enter, HELPER, 0)];
    let profile = kept(&[&jumps, &call(HELPER, 0, 6, 50), &unwound, &call(HELPER, 0, 200, 300)]);
    let a = profile.function("a");
    assert_eq!((a.calls(), a.all.unwrap().max_ns, a.incomplete[&Reason::Unwound]), (1, 50, 1));
    assert!(profile.functions.iter().all(|function| function.name != "helper"));
}

#[test]
fn a_migration_splits_the_time_by_cpu() {
    let [out, back] = sleep(30, 40);
    let [enter, leave] = call(A, 0, 0, 100);
    let profile = kept(&[&[enter, out, Event { cpu: 300, ..back }, Event { cpu: 300, ..leave }]]);
    let sched = &profile.threads[0].sched;
    assert_eq!((sched.migrations, &sched.ns_by_cpu), (1, &[(0, 30), (300, 60)].into()));
}

#[test]
fn endless_recursion_has_a_bounded_tree() {
    let calls: Vec<[Event; 2]> =
        (0..5000).map(|depth| call(A, depth, depth, 20_000 - depth)).collect();
    let profile = kept(&[calls.as_flattened()]);
    assert_eq!((profile.function("a").calls(), profile.function("a").self_ns), (5000, 20_000));
    assert!(profile.warnings[0].starts_with("4000 calls were nested more than 1000 deep"));
}

#[test]
fn compensation_takes_out_each_calls_cost_where_it_landed() {
    // Each call costs 3 ns inside and 2 ns in its caller; the second `b` is shorter than that.
    let events = sorted(&[&call(A, 0, 0, 100), &call(B, 1, 10, 30), &call(B, 1, 40, 42)]);
    let measured = profile_of(&events, &Options::default());
    assert_eq!(
        (measured.at("a").total_ns, measured.function("a").cost_ns),
        (100, Some(3 + 2 * 2 + 3 + 2))
    );
    let profile = profile_of(&events, &Options { compensate: true, ..Options::default() });
    assert_eq!(
        (profile.at("a").total_ns, profile.at("a").self_ns, profile.at("a>b").total_ns),
        (88, 71, 17)
    );
    assert_eq!(profile.function("a").all.unwrap().max_ns, 88);
    assert!(profile.warnings[0].contains("an estimate"));
}

#[test]
fn the_probes_of_a_helper_cost_whoever_calls_it() {
    let helpers: Vec<_> =
        (1..=20_000).map(|number| call(HELPER, 1, number * 10, number * 10 + 8)).collect();
    let profile = kept(&[&call(A, 0, 0, 300_000), helpers.as_flattened()]);
    assert_eq!(profile.at("a").cost_ns, 3 + 20_000 * 5);
    assert!(profile.warnings[0].starts_with("20000 calls of other functions were slowed"));
}

#[test]
fn a_focus_that_began_before_the_trace_keeps_the_calls_that_it_adopts() {
    // a [ b [ c ] c ] c, where only the returns of a and b are seen
    let events = sorted(&[
        &call(C, 2, 0, 10),
        &[step(20, Return, B, 1), step(50, Return, A, 0)],
        &call(C, 1, 30, 40),
        &call(C, 0, 60, 70),
    ]);
    let under = |name: &str| {
        profile_of(&events, &Options { under: Some(name.into()), ..Options::default() })
    };
    assert_eq!(["a", "b", "c", "d"].map(|name| under(name).function("c").calls()), [2, 1, 3, 0]);
    assert_eq!((under("a").at("a>b>c").calls, under("a").at("a").total_ns), (1, 50));
    assert_eq!(["a", "c"].map(|name| under(name).function("b").incomplete_calls()), [1, 0]);
    assert!(under("d").warnings[0].starts_with("no call of d was seen"));
}

#[test]
fn a_thread_that_is_woken_and_then_only_makes_calls_is_not_silent() {
    let wake = event(5, EventKind::Wake { other_tid: 2, context: Context::Task });
    assert!(kept(&[&[wake]]).threads[0].silent);
    assert!(!kept(&[&[wake], &call(A, 0, 10, 20)]).threads[0].silent);
}
