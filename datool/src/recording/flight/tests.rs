use super::*;
use crate::{
    analysis::{Options, Profile, Reason, Wait, analyse, tests::sites},
    event::{Call, Comm, EventKind, Step, TaskState},
    recording::replay,
};

const MS: u64 = 1_000_000;

/// Thread 1 calls `a` for 1 ms in every 10. Thread 2 hangs in `b` from 5 ms, and thread 3 is in `c` from
/// then until 995 ms. In each round a thread starts and exits.
fn round(start_ms: u64) -> Vec<Event> {
    let event = |ms, tid, kind| Event { time_ns: (start_ms + ms) * MS, pid: 1, tid, cpu: 0, kind };
    let call = |site, step| EventKind::Call(Call::new(site, step, 64, 0));
    let leave = |state| EventKind::SwitchOut { other_tid: 0, state, preempted: false };
    let start = |name: &str| EventKind::Start(Comm::new(name.as_bytes()));
    let brief = 100 + start_ms as u32;
    let mut events = vec![event(1, 1, call(0, Step::Enter)), event(2, 1, call(0, Step::Return))];
    events.extend([event(3, brief, start("brief")), event(3, brief, leave(TaskState::Dead))]);
    if start_ms == 0 {
        for (tid, name) in [(2, "hung"), (3, "late")] {
            let kinds =
                [start(name), EventKind::SwitchIn { other_tid: 0 }, call(tid - 1, Step::Enter)];
            events.extend(kinds.map(|kind| event(3 + u64::from(tid), tid, kind)));
        }
        events.push(event(7, 2, leave(TaskState::Blocked)));
    }
    events.extend((start_ms == 990).then(|| event(5, 3, call(2, Step::Return))));
    events
}

fn dump(keep_ms: u64) -> Profile {
    let mut recorder = FlightRecorder::default();
    sites().iter().for_each(|note| recorder.note(note));
    recorder.note(&Note::Begin { time_ns: 0 });
    recorder.note(&Note::Warning { text: "an old warning".into() });
    for end_ms in (10..=1000).step_by(10) {
        recorder.events(&round(end_ms - 10));
        let lost = end_ms / 100;
        recorder.advance((end_ms * MS, lost), end_ms.saturating_sub(keep_ms) * MS, || {
            vec![5 * MS, 6 * MS]
        });
    }
    let file = recorder.excerpt((1000 * MS, 10), vec![5 * MS]).recording(&[]).unwrap();
    analyse(&Options::default(), |sink| replay(&file[..], sink)).unwrap()
}

#[test]
fn a_dump_has_the_last_moments_and_what_they_refer_to() {
    // A segment ends at the first round after an eighth of that, so every 30 ms.
    let profile = dump(200);
    assert_eq!((profile.begin_ns, profile.duration_ns, profile.lost), (780 * MS, 220 * MS, 3));
    assert!(profile.warnings.iter().any(|text| text == "an old warning"));
    let function = |name| profile.functions.iter().find(|it| it.name == name).unwrap();
    assert_eq!((function("a").calls(), function("a").all.unwrap().max_ns), (22, MS));
    assert_eq!(function("b").at_least_ns, [(Reason::StillRunning, 220 * MS)].into());
    assert_eq!(function("b").waits.ns(Wait::Blocked), 220 * MS);
    assert_eq!(function("c").at_least_ns, [(Reason::EntryNotSeen, 215 * MS)].into());
    let named = |comm| profile.threads.iter().filter(|thread| thread.comm == comm).count();
    assert_eq!(["hung", "late", "brief"].map(named), [1, 1, 22]);
}

#[test]
fn a_dump_of_everything_has_every_call() {
    let profile = dump(2000);
    let longest =
        |name| profile.functions.iter().find(|it| it.name == name).unwrap().all.map(|it| it.sum_ns);
    assert_eq!(["a", "b", "c"].map(longest), [Some(100 * MS), None, Some(989 * MS)]);
}
