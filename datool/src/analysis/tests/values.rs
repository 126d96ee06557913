//! Calls with values, and the instances of spans.

use super::*;
use crate::analysis::{
    Questions, Reason,
    pairing::spans::MAX_OPEN_SPANS,
    questions::{
        tail::{self, Grouping},
        why,
    },
};

/// The events of one probe hit that reads the values `key` and `url`.
fn hit(time_ns: u64, kind: Step, site: SiteId, key: Value<'_>, url: &str) -> Vec<Event> {
    let mut packed = Vec::new();
    key.pack(&mut packed);
    Value::Text { bytes: url.as_bytes(), is_cut: false }.pack(&mut packed);
    let pieces = Piece::all_of(&packed).map(|piece| event(time_ns, EventKind::Values(piece)));
    pieces.chain([step(time_ns, kind, site, 0)]).collect()
}

fn span(time_ns: u64, kind: Step, key: u64) -> Vec<Event> {
    hit(time_ns, kind, SPAN, Value::Unsigned(key), "")
}

/// The profile of calls of `d`, one after the other, each given by its duration and its URL.
fn answer(calls: impl Iterator<Item = (u64, String)>, questions: Questions) -> Profile {
    let mut events = Vec::new();
    let mut now_ns = 0;
    for (duration_ns, url) in calls {
        events.extend(hit(now_ns, Step::Enter, D, Value::Unsigned(7), &url));
        now_ns += duration_ns;
        events.push(step(now_ns, Step::Return, D, 0));
    }
    profile_of(&events, &Options { questions, ..Options::default() })
}

#[test]
fn a_span_ends_on_any_thread_of_its_own_process() {
    let on = |pid, tid, events: Vec<Event>| {
        Vec::from_iter(events.into_iter().map(|event| Event { pid, tid, ..event }))
    };
    let profile = kept(&[
        &span(10, Step::Enter, 1),
        &on(9, 9, span(20, Step::Return, 1)),
        &on(1, 2, hit(50, Step::Return, SPAN, Value::Pointer(1), "")),
    ]);
    let span = profile.function("s");
    assert_eq!((span.calls(), span.total_ns), (1, 40));
    assert_eq!(span.incomplete, [(Reason::EntryNotSeen, 1)].into());
}

#[test]
fn a_span_in_doubt_is_not_timed() {
    let profile = kept(&[
        &span(10, Step::Enter, 1),
        &span(20, Step::Enter, 1),
        &span(25, Step::Return, 1),
        &hit(30, Step::Enter, SPAN, Value::Unreadable, ""),
        &span(40, Step::Enter, 2),
        &[Event { tid: 5, ..event(45, EventKind::Loss { count: 1 }) }],
        &span(50, Step::Return, 2),
    ]);
    let span = profile.function("s");
    assert_eq!((span.calls(), span.total_ns), (1, 5));
    let reasons = [Reason::NotEnded, Reason::NoKey, Reason::EventsLost, Reason::EntryNotSeen];
    assert_eq!(span.incomplete, reasons.map(|reason| (reason, 1)).into());
}

#[test]
fn the_oldest_open_spans_make_room() {
    let open = MAX_OPEN_SPANS as u64;
    let starts = Vec::from_iter((0..open + 3).flat_map(|key| span(key, Step::Enter, key)));
    let profile = kept(&[&starts, &span(open + 10, Step::Return, 3)]);
    let span = profile.function("s");
    assert_eq!((span.calls(), span.incomplete[&Reason::TooManyOpen]), (1, 3));
    assert!(profile.warnings.iter().any(|text| text.contains("were given up")));
}

#[test]
fn groups_are_bounded_and_lose_no_call() {
    let calls = (0..30_000)
        .map(|n| if n % 3 == 0 { (100, "/hot".into()) } else { (1, format!("/{}", n % 10_000)) });
    let by = Some(Grouping::Expression("url".into()));
    let groups = tail::groups(&answer(calls, Questions { by, ..Questions::default() })).unwrap();
    assert!(groups.len() <= 4001 && groups.last().unwrap().value.is_none());
    assert_eq!(groups.iter().map(|group| group.calls).sum::<u64>(), 30_000);
    assert_eq!((groups[0].calls, groups[0].is_partial), (10_000, false));
    // Every other value came twice.
    assert!(
        groups[1..]
            .iter()
            .all(|group| group.calls == 2 || group.is_partial || group.value.is_none())
    );
}

#[test]
fn a_value_that_all_calls_have_is_not_the_slow_ones() {
    let calls = (0..1000)
        .map(|n| if n % 50 == 0 { (900, "/report".into()) } else { (10, format!("/{n}")) });
    let profile = answer(calls, Questions { explain: Some("d".into()), ..Questions::default() });
    let answer = why::answer(&profile, &why::TUNING);
    let explanations = tail::explain(&profile, answer.as_ref()).unwrap();
    let [shared] = &explanations[0].shared_values[..] else { panic!("{explanations:?}") };
    assert_eq!(shared.value.get(), Value::Text { bytes: b"/report", is_cut: false });
    assert_eq!((shared.slow_calls, shared.typical_calls), (20, 0));
}
