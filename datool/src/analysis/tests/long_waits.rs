//! The stacks of waits, their wakers, and what those did.

use super::*;
use crate::{
    analysis::{Questions, Timeline, Wait, WaitSite, questions::why},
    report::{self, View},
    session::Format,
};

const MS: u64 = 1_000_000;
/// The site that parks follows the usual ones.
const PARKS: SiteId = 11;

/// The tests' stacks, each with its outermost frame first. They are numbered from 1, after the one
/// stack in [`sites`].
const STACKS: [&str; 9] = [
    "main next_job",
    "main serve get mutex_lock",
    "main evict sort swap",
    "main evict sort compare",
    "main evict free",
    "main unlock",
    "main fetch read",
    "main serve parse",
    "main write",
];

/// The first of the [`STACKS`] that ends in `path`.
fn stack(path: &str) -> Sample {
    let index = STACKS.iter().position(|known| known.ends_with(path)).unwrap();
    Sample { stack: 1 + index as u32, offset_bytes: 0 }
}

/// Feeds the events as a trace that takes a sample each millisecond, and in which waits are long
/// from 2 ms on.
fn feed_with_stacks(events: &[Event], sink: &mut dyn Sink) -> std::io::Result<()> {
    for note in sites() {
        sink.note(&note);
    }
    let parks = Site {
        role: Role::Helper,
        parks: true,
        ..Site::new("park", "app", FunctionKind::User, Method::Exits)
    };
    sink.note(&Note::Site(parks));
    let waits = Some(WaitSource { min_ns: 2 * MS, period_ns: 0, sample_hz: 1000 });
    sink.note(&Note::Sources(Sources { waits, ..Sources::default() }));
    sink.note(&Note::WaitObject(WaitObject {
        kind: ObjectKind::Futex,
        text: "futex".into(),
        ended_by: None,
    }));
    let mut names = vec!["leaf"];
    for path in STACKS {
        let mut symbols = Vec::new();
        for name in path.rsplit(' ') {
            if !names.contains(&name) {
                names.push(name);
                let module = if name == "write" { "/libc.so.6" } else { "" }.into();
                sink.note(&Note::Symbol(Symbol { name: name.into(), module, ..Symbol::default() }));
            }
            symbols.extend(names.iter().position(|known| *known == name).map(|at| at as u32));
        }
        sink.note(&Note::Stack(Stack { symbols, is_whole: Some(true), ..Stack::default() }));
    }
    sink.note(&Note::Begin { time_ns: 0 });
    sink.events(events);
    Ok(())
}

fn profile_with(parts: &[&[Event]], options: &Options) -> Profile {
    analyse(options, |sink| feed_with_stacks(&sorted(parts), sink)).unwrap()
}

fn of_thread(tid: u32, time_ms: u64, kind: EventKind) -> Event {
    Event { tid, ..event(time_ms * MS, kind) }
}

/// A wait at `path` that `waker` ends, at the stack `unlock`.
fn wait(tid: u32, [from_ms, to_ms]: [u64; 2], path: &str, waker: Option<u32>) -> Vec<Event> {
    let [out, back] = sleep(from_ms * MS, to_ms * MS).map(|event| event.kind);
    let woken = waker.map(|other_tid| {
        let wake = EventKind::Wake { other_tid, context: Context::Task };
        [wake, EventKind::Waker { other_pid: 1, other_tid, stack: stack("unlock") }]
    });
    let own = EventKind::WaitStack { stack: stack(path), object: 0, is_ongoing: false };
    let at_end =
        woken.into_iter().flatten().chain([back, own]).map(|kind| of_thread(tid, to_ms, kind));
    [of_thread(tid, from_ms, out)].into_iter().chain(at_end).collect()
}

fn samples(tid: u32, times_ms: std::ops::Range<u64>, paths: &[&str]) -> Vec<Event> {
    let sample =
        |(time_ms, path): (u64, &&str)| of_thread(tid, time_ms, EventKind::Sample(stack(path)));
    times_ms.zip(paths.iter().cycle()).map(sample).collect()
}

fn site<'a>(profile: &'a Profile, path: &str) -> &'a WaitSite {
    profile.waits.sites.iter().find(|site| site.stack == stack(path)).unwrap()
}

#[test]
fn a_park_ends_as_its_goroutine_resumes_although_its_stack_comes_later() {
    let goroutine = 7;
    let call = |time_ms, step, site| {
        of_thread(1, time_ms, EventKind::Call(Call { goroutine, ..Call::new(site, step, 64, 0) }))
    };
    let events = [
        call(1, Step::Enter, 0),
        call(10, Step::Enter, PARKS),
        call(110, Step::Return, PARKS),
        of_thread(
            1,
            125,
            EventKind::Parked { stack: stack("mutex_lock"), goroutine, since_ns: 10 * MS },
        ),
        call(130, Step::Return, 0),
    ];
    let profile = profile_with(&[&events], &Options::default());
    assert_eq!(site(&profile, "mutex_lock").total_ns, 100 * MS);
}

#[test]
fn a_waker_did_the_deepest_thing_that_has_most_of_its_samples() {
    // Before the wait, and for longer, it did something else. The wait outlasts an unthinned history.
    let before = samples(2, 1..3000, &["parse"]);
    let during = samples(2, 3000..4000, &["swap", "compare", "swap", "compare", "free"]);
    let profile = profile_with(
        &[&before, &during, &wait(1, [3000, 4000], "mutex_lock", Some(2))],
        &Options::default(),
    );
    let (waker, waker_ns) = site(&profile, "mutex_lock").waited_for.as_ref().unwrap();
    let doing = waker.doing.as_ref().unwrap();
    let frames = profile.sampling.frames_above(doing.stack, doing.skipped_frames);
    let names: Vec<&str> = frames.map(|(symbol, _)| &*symbol.name).collect();
    assert!(
        names.ends_with(&["sort", "evict", "main"]) && doing.share_percent > 66,
        "{names:?} {doing:?}"
    );
    assert_eq!((waker.tid, *waker_ns, doing.state), (2, 1000 * MS, None));
}

#[test]
fn a_chain_goes_from_waker_to_waker_and_stops_at_the_waiter() {
    let parts = [
        wait(1, [10, 50], "mutex_lock", Some(2)),
        wait(2, [8, 49], "read", Some(3)),
        wait(3, [5, 48], "next_job", Some(1)),
    ];
    let profile = profile_with(&parts.each_ref().map(Vec::as_slice), &Options::default());
    let first = site(&profile, "mutex_lock").waited_for.as_ref().map(|(waker, _)| waker);
    let chain = std::iter::successors(first, |waker| waker.doing.as_ref()?.waited_for.as_ref());
    let hops: Vec<_> =
        chain.map(|waker| (waker.tid, waker.doing.as_ref().unwrap().stack)).collect();
    assert_eq!(hops, [(2, stack("read")), (3, stack("next_job"))]);
}

#[test]
fn only_the_shallowest_wait_of_a_thread_is_idle_and_never_a_lock_or_a_write() {
    let parts = [
        wait(1, [0, 50], "next_job", None),
        wait(1, [51, 60], "read", None),
        wait(1, [61, 62], "read", None),
        wait(2, [0, 99], "mutex_lock", None),
        wait(3, [0, 99], "write", None),
        sleep(70 * MS, 80 * MS).into(),
    ];
    let profile = profile_with(&parts.each_ref().map(Vec::as_slice), &Options::default());
    let figures = |path| (site(&profile, path).count, site(&profile, path).is_idle);
    assert_eq!(
        ["next_job", "read", "mutex_lock", "write"].map(figures),
        [(1, true), (1, false), (1, false), (1, false)]
    );
    assert_eq!(profile.waits.without_stack, 1);
}

#[test]
fn what_is_hot_in_every_call_is_no_cause() {
    let mut events = Vec::new();
    for round in 0..100 {
        let start_ms = round * 200;
        let is_slow = round == 20;
        events.extend(call(A, 0, start_ms * MS, (start_ms + if is_slow { 190 } else { 50 }) * MS));
        events.extend(samples(1, start_ms + 1..start_ms + 50, &["parse"]));
    }
    let extra =
        [samples(1, 4050..4160, &["swap", "compare"]), wait(1, [4160, 4189], "mutex_lock", None)];
    let questions = Questions { explain: Some("a".into()), ..Questions::default() };
    events.extend(call(A, 0, 20_000 * MS, 20_050 * MS));
    events.extend(samples(1, 20_001..20_050, &["parse"]));
    let profile =
        profile_with(&[&events, &extra.concat()], &Options { questions, ..Options::default() });
    let causes = why::answer(&profile, &why::TUNING).unwrap().causes;
    let found: Vec<_> =
        causes.iter().map(|cause| (cause.stack, cause.state(), cause.extra_ns / MS)).collect();
    assert_eq!(
        found,
        [(stack("compare"), None, 111), (stack("mutex_lock"), Some(Wait::Sleep), 29)]
    );
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_stream_with_waits_can_be_reported(
        mut events in any_events(prop_oneof![(0..40_u64).prop_map(|ms| ms * MS), any::<u64>()]),
    ) {
        for event in &mut events {
            if let EventKind::Call(call @ Call { site: HELPER, .. }) = &mut event.kind {
                call.site = PARKS;
            }
        }
        let questions = Questions { explain: Some("a".into()), slowest: Some(3), ..Questions::default() };
        for options in [Options::default(), Options { questions, ..Options::default() }] {
            let profile = analyse(&options, |sink| feed_with_stacks(&events, sink)).unwrap();
            for site in &profile.waits.sites {
                prop_assert!(site.total_ns >= site.max_ns && site.max_ns >= 2 * MS);
            }
            for format in [Format::Text, Format::Json, Format::Folded, Format::Perfetto] {
                let mut timeline = Timeline::new(&profile, |sink| feed_with_stacks(&events, sink));
                report::write(&mut timeline, &View::new(format), &mut std::io::sink()).unwrap();
            }
        }
    }
}

#[test]
fn the_kernels_samples_include_those_of_its_modules() {
    let feed = |sink: &mut dyn Sink| {
        sink.note(&Note::Sources(Sources { sample_hz: Some(1000), ..Sources::default() }));
        for (stack, module) in (0..).zip(["kernel", "ext4", "bpf", "/bin/app"]) {
            let name = format!("in {module}");
            let is_kernel = !module.starts_with('/');
            let symbol = Symbol { name, module: module.into(), is_kernel, ..Symbol::default() };
            sink.note(&Note::Symbol(symbol));
            sink.note(&Note::Stack(Stack { symbols: vec![stack], ..Stack::default() }));
            let sample = EventKind::Sample(Sample { stack, offset_bytes: 0 });
            sink.events(&[event(u64::from(stack) * MS, sample)]);
        }
        std::io::Result::Ok(())
    };
    for (module, samples) in [("kernel", 3), ("ext4", 1), ("/bin/app", 1)] {
        let options = Options { sample_module: Some(module.into()), ..Options::default() };
        assert_eq!(analyse(&options, feed).unwrap().whole.samples.len(), samples, "{module}");
    }
}
