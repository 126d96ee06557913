//! However a stream's threads are dealt out, the merged sums give the profile of a single pass.

use super::*;
use crate::{
    analysis::{
        Questions, Timeline,
        shards::{Deal, analyse_as},
    },
    recording::{Writer, replay},
    report::{self, View},
    session::Format,
};

fn asking_everything() -> Options {
    let a = Some("a".to_owned());
    let questions = Questions {
        slowest: Some(200),
        explain: a.clone(),
        histogram: a,
        ..Questions::of_format(Format::Html)
    };
    Options { questions, ..Options::default() }
}

/// Between them, these formats show all that a profile has.
fn reports(profile: &Profile) -> [String; 2] {
    [Format::Json, Format::Html].map(|format| {
        let mut timeline = Timeline::new(profile, |_| unreachable!());
        let mut bytes = Vec::new();
        report::write(&mut timeline, &View::new(format), &mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    })
}

/// Feeds the events with snapshots of threads: of thread 2 at the start, and of threads 2 and 3 at
/// the end.
fn feed_with_threads(events: &[Event], sink: &mut dyn Sink) -> std::io::Result<()> {
    let thread =
        |pid, tid| Note::Thread(ThreadSnapshot { pid, tid, state: 'S', ..Default::default() });
    sink.note(&thread(1, 2));
    feed(events, sink)?;
    sink.note(&Note::End { time_ns: 0, lost: 0, lost_calls: None, missed: None });
    sink.note(&thread(1, 2));
    sink.note(&thread(2, 3));
    Ok(())
}

fn in_shards(
    events: &[Event],
    options: &Options,
    shards: usize,
    loads: [usize; 3],
) -> Option<Profile> {
    let deal = Deal::new(shards, &(1..).zip(loads).collect());
    analyse_as(&deal, options, &mut |sink| feed_with_threads(events, sink)).unwrap()
}

/// Records a stream in small chunks, so that its replay makes many batches.
struct InChunks<'a> {
    writer: Writer<&'a mut Vec<u8>>,
    events_per_chunk: usize,
}

impl Sink for InChunks<'_> {
    fn note(&mut self, note: &Note) {
        self.writer.note(note);
    }

    fn events(&mut self, events: &[Event]) {
        for chunk in events.chunks(self.events_per_chunk) {
            self.writer.write_as_one_chunk(chunk);
        }
    }
}

fn recorded(events: &[Event], events_per_chunk: usize) -> Vec<u8> {
    let mut file = Vec::new();
    let mut sink = InChunks { writer: Writer::new(&mut file).unwrap(), events_per_chunk };
    feed_with_threads(events, &mut sink).unwrap();
    sink.writer.flush();
    file
}

/// Whether the event ties threads together, so that they cannot be in different shards.
fn ties_threads(event: &Event) -> bool {
    match event.kind {
        EventKind::Call(call) => matches!(call.step, Step::LeaveStack | Step::ResumeStack),
        EventKind::Exec(_) => event.pid == 1,
        _ => false,
    }
}

#[test]
fn durations_that_are_exact_in_each_shard_merge_like_those_of_one_pass() {
    let round = |number: u64| {
        let start_ns = number * 100_000;
        let tid = 1 + number as u32 % 2;
        call(A, 0, start_ns, start_ns + number * 7919 % 90_001).map(|event| Event { tid, ..event })
    };
    let events: Vec<_> = (0..20_000).flat_map(round).collect();
    let options = asking_everything();
    let whole = analyse(&options, |sink| feed_with_threads(&events, sink)).unwrap();
    assert!(!whole.function("a").all.unwrap().exact);
    assert_eq!(reports(&in_shards(&events, &options, 2, [1; 3]).unwrap()), reports(&whole));
}

#[test]
fn each_of_four_shards_gets_its_own_calls_out_of_a_long_run() {
    let round = |number: u64| {
        let start_ns = number * 1000;
        let tid = 1 + (number * 5 % 8) as u32;
        call(A, 0, start_ns, start_ns + u64::from(tid)).map(|event| Event { tid, ..event })
    };
    let events: Vec<_> = (0..500).flat_map(round).collect();
    let options = asking_everything();
    let whole = analyse(&options, |sink| feed_with_threads(&events, sink)).unwrap();
    assert_eq!(reports(&in_shards(&events, &options, 4, [1; 3]).unwrap()), reports(&whole));
}

#[test]
fn an_unwanted_process_that_gets_the_id_of_a_wanted_thread_adds_no_calls() {
    let others = call(A, 0, 30, 70).map(|event| Event { pid: 9, ..event });
    let events = [call(A, 0, 0, 5), call(A, 0, 10, 15), others].concat();
    let options = Options { pids: vec![1], ..Options::default() };
    let whole = analyse(&options, |sink| feed_with_threads(&events, sink)).unwrap();
    for profile in [whole, in_shards(&events, &options, 2, [1; 3]).unwrap()] {
        assert_eq!((profile.function("a").calls(), profile.function("a").total_ns), (2, 10));
    }
}

#[test]
fn threads_that_fold_are_not_kept_apart() {
    let start = |_| event(0, EventKind::Start(Comm::new(b"worker")));
    let events: Vec<_> = (0..1100).map(start).collect();
    let options = Options::default();
    assert!(in_shards(&events, &options, 2, [1; 3]).is_some());
    assert!(in_shards(&events, &Options { folds_threads: true, ..options }, 2, [1; 3]).is_none());
}

#[derive(Default)]
struct ChunkSizes(Vec<usize>);

impl Sink for ChunkSizes {
    fn note(&mut self, _: &Note) {}

    fn events(&mut self, _: &[Event]) {}

    fn takes_packed(&mut self, packed: &PackedEvents) -> bool {
        self.0.push(packed.raw_bytes);
        true
    }
}

#[test]
fn a_chunk_too_large_for_a_batch_keeps_its_place_between_others() {
    let round = |number: u64| {
        let start_ns = number * 1000;
        let tid = 1 + number as u32 % 2;
        // Positions that are far apart take many bytes.
        let position = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 1;
        let is_large = (32_768..65_536).contains(&number);
        [(Step::Enter, start_ns), (Step::Return, start_ns + number % 900)].map(|(step, time_ns)| {
            let (position, value) = if is_large { (position, position) } else { (64, 0) };
            let kind = EventKind::Call(Call::new(A, step, position, value));
            Event {
                tid,
                cpu: if is_large { u32::MAX - time_ns as u32 } else { 0 },
                ..event(time_ns, kind)
            }
        })
    };
    let events: Vec<_> = (0..70_000).flat_map(round).collect();
    let options = Options::default();
    let file = recorded(&events, 65_536);
    let deal = Deal::new(2, &Default::default());
    let mut sizes = ChunkSizes::default();
    replay(&file[..], &mut sizes).unwrap();
    assert!(sizes.0.iter().map(|bytes| *bytes > 1 << 20).eq([false, true, false]), "{:?}", sizes.0);
    let merged = analyse_as(&deal, &options, &mut |sink| replay(&file[..], sink)).unwrap().unwrap();
    let whole = analyse(&options, |sink| feed_with_threads(&events, sink)).unwrap();
    assert_eq!(merged.function("a").calls(), 70_000);
    assert_eq!(merged.function("a").total_ns, whole.function("a").total_ns);
}

#[test]
fn damage_that_a_sorter_finds_is_reported_as_a_single_pass_reports_it() {
    let round = |number: u64| call(A, 0, number * 1000, number * 1000 + 5);
    let mut events = Vec::from_iter((0..100_000).flat_map(round));
    let unknown_site = 99;
    events[150_000] = step(0, Step::Enter, unknown_site, 0);
    let file = recorded(&events, 10_000);
    let [on_all_cores, on_one] = [true, false].map(|uses_all_cores| {
        let options = Options { uses_all_cores, ..Options::default() };
        analyse(&options, |sink| replay(&file[..], sink)).err().unwrap().to_string()
    });
    assert!(on_one.contains("a chunk's content makes no sense"), "{on_one}");
    assert_eq!(on_all_cores, on_one);
    let deal = Deal::new(2, &Default::default());
    let attempt = analyse_as(&deal, &Options::default(), &mut |sink| replay(&file[..], sink));
    assert!(attempt.unwrap().is_none());
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn merged_shards_give_the_same_reports(
        mut events in any_events(0..12_u64),
        shards in 1..=4_usize,
        loads in prop::array::uniform3(0..4_usize),
        may_tie in prop::bool::weighted(0.3),
        compensate: bool,
        events_per_chunk in 1..60_usize,
        tids in prop::sample::subsequence(vec![1, 2, 3], 0..3),
    ) {
        spread_out(&mut events);
        // Only a trace of waits has the stacks of wakers, and that is never split among shards.
        events.retain(|event| !matches!(event.kind, EventKind::Waker { .. }));
        if !may_tie {
            events.retain(|event| !ties_threads(event));
            for event in &mut events {
                if let EventKind::Call(call) = &mut event.kind {
                    call.goroutine = 0;
                }
            }
        }
        let options = Options { compensate, tids, ..asking_everything() };
        let whole = analyse(&options, |sink| feed_with_threads(&events, sink)).unwrap();
        match in_shards(&events, &options, shards, loads) {
            Some(merged) => prop_assert_eq!(reports(&merged), reports(&whole)),
            None => prop_assert!(may_tie && shards > 1),
        }
        let file = recorded(&events, events_per_chunk);
        let deal = Deal::new(shards, &(1..).zip(loads).collect());
        match analyse_as(&deal, &options, &mut |sink| replay(&file[..], sink)).unwrap() {
            Some(merged) => prop_assert_eq!(reports(&merged), reports(&whole)),
            None => prop_assert!(may_tie && shards > 1),
        }
    }
}
