//! What holds for any stream with transfers in it, however little sense that makes.

use clap::ValueEnum as _;
use proptest::prelude::*;

use super::*;
use crate::{
    analysis::{
        Timeline,
        tests::{any_events, any_transfer, seeded},
    },
    report::{self, View},
    session::Format,
};

/// Events of any kind but calls, with a transfer on the same thread after each.
fn events(
    numbers: impl Strategy<Value = u64> + Clone + 'static,
) -> impl Strategy<Value = Vec<Event>> {
    let transfers = prop::collection::vec(any_transfer(0..3, numbers.clone()), 150);
    (any_events(numbers), transfers).prop_map(|(events, transfers)| {
        let mut all = Vec::new();
        for (event, kind) in events.into_iter().zip(transfers) {
            let has_site = matches!(event.kind, EventKind::Call(_) | EventKind::Transfer(_));
            all.extend([event, Event { kind, ..event }].into_iter().skip(has_site.into()));
        }
        all
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_path_covers_its_request_without_gaps(mut events in events(0..3_000_000_u64)) {
        let mut time_ns = 0;
        for event in &mut events {
            time_ns += event.time_ns;
            event.time_ns = time_ns;
        }
        for slow in tail::slowest(&Script { events, ..Script::default() }.profile()).unwrap() {
            let mut reached_ns = slow.call.entry.start_ns;
            for segment in &slow.call.request.as_ref().unwrap().path {
                prop_assert_eq!(segment.start_ns, reached_ns, "{:#?}", slow.call);
                reached_ns = segment.end_ns;
            }
            prop_assert_eq!(reached_ns, slow.call.end_ns, "{:#?}", slow.call);
        }
    }

    #[test]
    fn no_stream_makes_a_report_panic(events in events(prop_oneof![0..9_000_000_u64, any::<u64>(), Just(u64::MAX)])) {
        let formats = Format::value_variants().iter().copied();
        for format in formats.filter(|format| !format.is_da_tool() && *format != Format::Parquet) {
            let questions = Questions { slowest: Some(5), explain: Some(ALL_REQUESTS.into()), ..Questions::of_format(format) };
            let profile = analyse(&Options { questions, ..Options::default() }, |sink| feed(&events, sink)).unwrap();
            let mut timeline = Timeline::new(&profile, |sink| feed(&events, sink));
            let mut written = Vec::new();
            let outcome = report::write(&mut timeline, &View::new(format), &mut written);
            prop_assert!(outcome.is_ok() || written.is_empty());
        }
    }
}
