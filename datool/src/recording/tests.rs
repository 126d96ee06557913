//! What is written is read back, and no file makes the reader panic.

use proptest::prelude::*;

use super::{chunk::Header, sealed::append_chunk, *};
use crate::{
    analysis::{
        Options, Profile, Questions, Wait, analyse,
        questions::{
            tail,
            why::{self, CauseKind},
        },
        tests::{any_events, seeded, sites},
    },
    event::{Event, Note, Sink, Value},
    session::Format,
};

#[derive(Debug, Default, PartialEq)]
struct Stream {
    notes: Vec<Note>,
    events: Vec<Event>,
}

impl Sink for Stream {
    fn note(&mut self, note: &Note) {
        self.notes.push(note.clone());
    }

    fn events(&mut self, events: &[Event]) {
        self.events.extend(events);
    }
}

const END: Note = Note::End { time_ns: 1, lost: 0, lost_calls: None, missed: None };

/// With a chunk for every 40 events.
fn record(events: &[Event]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).unwrap();
    sites().iter().for_each(|site| writer.note(site));
    for run in events.chunks(40) {
        writer.events(run);
        writer.flush();
    }
    writer.note(&END);
    writer.flush();
    file
}

fn read(file: &[u8]) -> Result<Stream, ReadError> {
    let mut stream = Stream::default();
    replay(file, &mut stream).map(|()| stream)
}

fn chunks_of(file: &[u8]) -> Vec<&[u8]> {
    let mut rest = &file[12..];
    let next = || {
        let header = Header::parse(rest.first_chunk()?).unwrap();
        rest.split_off(..chunk::HEADER_BYTES + header.stored_bytes as usize)
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn a_repeat_shows_even_in_a_recording_without_links() {
    let file = include_bytes!("version-2.data");
    let events = chunks_of(file).into_iter().find(|chunk| chunk.starts_with(&chunk::EVENTS));
    let error = read(&[file, events.unwrap()].concat()).unwrap_err();
    assert!(error.to_string().contains("a chunk is repeated"), "{error}");
}

fn extremes() -> impl Strategy<Value = u64> + Clone {
    prop_oneof![0..4_u64, any::<u64>(), u64::MAX - 4..=u64::MAX]
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_event_comes_back_and_can_be_reported(events in any_events(extremes())) {
        let file = record(&events);
        prop_assert_eq!(read(&file).unwrap(), Stream { notes: [sites(), vec![END]].concat(), events });
        crate::fuzzing::recording(&file);
    }

    #[test]
    fn a_cut_file_gives_a_prefix_and_a_warning(events in any_events(extremes()), at: prop::sample::Index) {
        let file = record(&events);
        let stream = read(&file[..12 + at.index(file.len() - 12)]).unwrap();
        prop_assert!(events.starts_with(&stream.events));
        let has_warning = matches!(stream.notes.last(), Some(Note::Warning { .. }));
        prop_assert!(has_warning);
        let cut = &file[..at.index(file.len())];
        prop_assert_eq!([cut, &file].map(|it| stops_short(std::io::Cursor::new(it)).unwrap()), [true, false]);
    }

    #[test]
    fn any_flipped_bit_is_an_error(events in any_events(extremes()), at: prop::sample::Index, bit in 0..8_u8) {
        let mut file = record(&events);
        *at.get_mut(&mut file) ^= 1_u8 << bit;
        prop_assert!(read(&file).is_err());
    }

    #[test]
    fn a_chunk_that_is_removed_or_repeated_is_damage(events in any_events(extremes()), at: prop::sample::Index) {
        prop_assume!(!events.is_empty());
        let file = record(&events);
        let mut chunks = chunks_of(&file);
        let index = at.index(chunks.len() - 1);
        let chunk = chunks.remove(index);
        let without = [&file[..12], &chunks.concat()].concat();
        chunks.splice(index..index, [chunk, chunk]);
        for damaged in [without, [&file[..12], &chunks.concat()].concat()] {
            let is_damage = matches!(read(&damaged), Err(ReadError::Damaged { .. }));
            prop_assert!(is_damage);
        }
    }

    #[test]
    fn forged_content_behind_good_checksums_does_not_panic(
        events in any_events(extremes()),
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut encoder = codec::Encoder::default();
        events.iter().for_each(|event| encoder.push(event));
        let (mut run, mut file) = (encoder.take().concat(), record(&[]));
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut run) = *byte);
        append_chunk(&mut file, chunk::EVENTS, &run);
        let outcome = analyse(&Options::default(), |sink| replay(&file[..], sink));
        let is_expected = matches!(outcome, Ok(_) | Err(ReadError::Damaged { .. }));
        prop_assert!(is_expected);
    }
}

#[test]
fn chunks_and_notes_of_later_releases_are_skipped() {
    let mut file = record(&[]);
    append_chunk(&mut file, *b"NEXT", b"anything");
    append_chunk(
        &mut file,
        chunk::NOTES,
        br#"[{"note":"next","size":1},{"note":"begin","time_ns":5,"more":1}]"#,
    );
    assert!(read(&file).unwrap().notes.ends_with(&[
        END,
        Note::Unknown,
        Note::Begin { time_ns: 5 }
    ]));
}

#[test]
fn a_huge_length_is_refused_before_any_allocation() {
    let mut file = record(&[]);
    Header { tag: chunk::EVENTS, stored_bytes: 0, raw_bytes: u32::MAX, checksum: 0 }
        .write(&mut file);
    assert!(read(&file).unwrap_err().to_string().contains("larger than the format allows"));
}

/// Every later release must read this file, whole. It is `threads` from the end-to-end tests.
#[test]
fn a_version_1_recording_opens() {
    let file = include_bytes!("version-1.data");
    let profile = analyse(&Options::default(), |sink| replay(&file[..], sink)).unwrap();
    let figures = |name: &str| {
        let function = profile.functions.iter().find(|function| function.name == name).unwrap();
        (function.calls(), function.failed.map_or(0, |failed| failed.calls), function.total_ns)
    };
    assert_eq!(
        ["descend", "check", "clock_nanosleep"].map(figures),
        [(60, 0, 42_207_129), (20, 6, 46_155), (20, 0, 41_527_368)]
    );
    assert_eq!((profile.received, profile.threads.len(), &profile.warnings[..]), (459, 3, &[][..]));
    assert!(profile.threads.iter().any(|thread| thread.comm == "worker-1"));
}

/// And this one, which is `regions` with every source that version 2 added.
#[test]
fn a_version_2_recording_opens() {
    let file = include_bytes!("version-2.data");
    let profile = analyse(&Options::default(), |sink| replay(&file[..], sink)).unwrap();
    let step = profile.functions.iter().find(|function| function.name == "time step").unwrap();
    assert_eq!(
        (step.calls(), Wait::ALL.map(|wait| step.waits.ns(wait))),
        (24, [26_871_137, 0, 1_136_941])
    );
    let samples: u64 = profile.whole.samples.values().sum();
    assert_eq!((profile.received, profile.whole.counts.get(0), samples), (646, 13, 25));
    assert!(profile.functions.iter().any(|function| function.name == "hardirq:local_timer"));
}

/// And this one, a Go program with the waits, parks, values and spans of version 3.
#[test]
fn a_version_3_recording_opens() {
    let file = include_bytes!("version-3.data");
    let options = Options { questions: Questions::of_format(Format::Json), ..Options::default() };
    let profile = analyse(&options, |sink| replay(&file[..], sink)).unwrap();
    let span = profile.functions.iter().find(|function| function.name == "web").unwrap();
    assert_eq!((profile.received, span.calls(), span.total_ns), (220, 10, 25_956_438));
    let groups = tail::groups(&profile).unwrap();
    let url = groups[0].value.as_ref().unwrap().get();
    assert_eq!((url, groups[0].calls), (Value::Text { bytes: b"/a/a/a/a", is_cut: false }, 10));
    let park = profile.waits.sites.iter().find(|site| site.total_ns == 2_654_044).unwrap();
    assert!(park.state == Wait::Parked && park.waited_for.is_some());
    assert!(profile.sampling.frames(park.stack).any(|(_, line)| line == Some("arguments.go:46")));
}

/// The only cause in a recording's answer: its kind, its calls, and the second function on its path.
fn only_cause(profile: &Profile) -> (CauseKind, u64, String) {
    let answer = why::answer(profile, &why::TUNING).unwrap();
    let [cause] = &answer.causes[..] else { panic!("{answer:?}") };
    (cause.kind, cause.calls, cause.frames().iter().nth_back(1).unwrap().0.name.clone())
}

/// Version 3 wrote a dump with the notes of a search. In this one, one call of 59 stalls for 200 ms.
#[test]
fn a_version_3_dump_opens_as_a_dump() {
    let file = include_bytes!("version-3-dump.data");
    let profile = analyse(&Options::default(), |sink| replay(&file[..], sink)).unwrap();
    assert!(profile.purpose.dump.is_some() && profile.purpose.search.is_none());
    assert_eq!((profile.received, profile.function("handle").calls()), (539, 59));
    assert_eq!(only_cause(&profile), (CauseKind::Timer, 1, "back_off".into()));
}

/// A search, with the coverage notes and the sampled short waits of version 4. Every tenth call backs off.
#[test]
fn a_version_4_recording_opens() {
    let file = include_bytes!("version-4.data");
    let profile = analyse(&Options::default(), |sink| replay(&file[..], sink)).unwrap();
    let handle = profile.function("handle");
    assert_eq!((profile.received, handle.calls(), handle.total_ns), (573, 100, 128_840_904));
    assert_eq!(only_cause(&profile), (CauseKind::Timer, 10, "back_off".into()));
}
