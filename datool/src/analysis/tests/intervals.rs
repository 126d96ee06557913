//! The views of single calls agree with the profile, and with timelines drawn by hand.

use super::*;
use crate::{
    analysis::{
        Interval, Questions, Timeline, Wait,
        questions::{tail, why},
    },
    session::CutCalls,
};

#[test]
fn the_extra_time_of_slow_calls_is_ranked_by_function_and_state() {
    // 200 calls of a > b. Two of them sleep for 500 in b, and one also works 300 longer in a.
    let round = |number: u64| {
        let start_ns = number * 2000;
        let slept_ns = if number % 100 == 7 { 500 } else { 0 };
        let end_ns = start_ns + 100 + slept_ns + if number == 7 { 300 } else { 0 };
        let asleep = sleep(start_ns + 20, start_ns + 20 + slept_ns);
        [call(A, 0, start_ns, end_ns), call(B, 1, start_ns + 10, start_ns + 50 + slept_ns), asleep]
    };
    let events = sorted(&[(0..200).flat_map(round).collect::<Vec<_>>().as_flattened()]);
    let a = Some("a".to_owned());
    let questions =
        Questions { slowest: Some(2), slowest_of: a.clone(), explain: a, ..Questions::default() };
    let profile = profile_of(&events, &Options { questions, ..Options::default() });
    let answer = why::answer(&profile, &why::TUNING);
    let found = &tail::explain(&profile, answer.as_ref()).unwrap()[0];
    assert_eq!((found.slow.calls, found.typical.calls, found.slow.mean_ns()), (2, 198, 750));
    let extra_times = found.extra_times.iter().map(|extra| {
        (&*profile.functions[extra.function].name, extra.wait, extra.extra_ns(), extra.calls)
    });
    assert_eq!(
        extra_times.collect::<Vec<_>>(),
        [("b", Some(Wait::Sleep), 500, 2), ("a", None, 150, 1)]
    );

    let slowest = tail::slowest(&profile).unwrap();
    let steps: Vec<_> = slowest[0]
        .steps
        .iter()
        .map(|step| (step.start_ns(), step.duration_ns(), step.depth()))
        .collect();
    assert_eq!((slowest[0].call.duration_ns, slowest[1].call.duration_ns), (900, 600));
    assert_eq!(steps, [(14_010, 540, 1), (14_020, 500, 2)]);
}

#[test]
fn a_call_with_very_many_steps_keeps_the_longest_and_counts_the_rest() {
    // In one a, 1,000 calls of b last 10 to 1,009 in a shuffled order. Each has a c that is 5 shorter.
    let round = |number: u64| {
        let start_ns = 10 + number * 2000;
        let length_ns = 10 + number * 7919 % 1000;
        [
            call(B, 1, start_ns, start_ns + length_ns),
            call(C, 2, start_ns + 1, start_ns + length_ns - 4),
        ]
    };
    let rounds: Vec<_> = (0..1000).flat_map(round).collect();
    let events = sorted(&[&call(A, 0, 0, 3_000_000), rounds.as_flattened()]);
    let questions = Questions { slowest: Some(2), ..Questions::default() };
    let slowest =
        tail::slowest(&profile_of(&events, &Options { questions, ..Options::default() })).unwrap();
    let mut all_ns: Vec<u64> = (10..1010).chain(5..1005).collect();
    let mut kept_ns: Vec<u64> = slowest[0].steps.iter().map(tail::Step::duration_ns).collect();
    all_ns.sort_unstable();
    kept_ns.sort_unstable();
    assert_eq!((&kept_ns[..], slowest[0].omitted_steps), (&all_ns[1960..], 1960));
    assert_eq!((slowest[1].call.duration_ns, slowest[1].steps[0].duration_ns()), (1009, 1004));
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn intervals_add_up_to_the_profile(mut events in any_events(0..12_u64), drops: bool, focuses: bool, compensate: bool) {
        spread_out(&mut events);
        let cut_calls = if drops { CutCalls::Drop } else { CutCalls::Keep };
        let profile = profile_of(&events, &Options { cut_calls, compensate, under: focuses.then(|| "b".into()), ..Options::default() });
        let mut histograms: Vec<_> = profile.functions.iter().map(|function| tail::Histogram::for_calls(function.all)).collect();
        let mut drawn_ns = vec![0; profile.threads.len()];
        let mut open = Vec::new();
        let mut hits = vec![0; profile.functions.len()];
        Timeline::new(&profile, |sink| feed(&events, sink)).each(|interval| match interval {
            Interval::Entry(entry) => open.push(*entry),
            Interval::Call(call) => {
                if call.was_entered {
                    let last = open.iter().rposition(|entry| entry.stack == call.entry.stack).unwrap();
                    assert_eq!(open.remove(last), call.entry);
                }
                match profile.functions[call.entry.function].kind {
                    _ if !call.is_complete() => {}
                    FunctionKind::Event => hits[call.entry.function] += 1,
                    _ => histograms[call.entry.function].record(call.duration_ns, 1),
                }
            }
            Interval::State(state) => drawn_ns[state.thread] += state.end_ns - state.start_ns,
            Interval::Wait(_) | Interval::LongWait(_) | Interval::ShortWait(_) | Interval::Sample(_) | Interval::UntimedTurns { .. } | Interval::Counted { .. } => {}
        }).unwrap();
        prop_assert!(open.is_empty());
        for ((function, histogram), hits) in profile.functions.iter().zip(histograms).zip(hits) {
            prop_assert_eq!(function.hits, hits);
            prop_assert_eq!(function.calls(), hits + histogram.buckets.iter().map(|bucket| bucket.calls).sum::<u64>());
        }
        for (thread, drawn_ns) in profile.threads.iter().zip(drawn_ns).filter(|(thread, _)| thread.tid != 0) {
            prop_assert_eq!(thread.sched.total_ns(), drawn_ns);
        }
    }
}
