//! Threads that have exited are folded into one, and no sum changes by that.

use super::*;
use crate::analysis::{Merged, Scheduling};

/// The events of many short threads, one after the other. Each runs `script`, whose times must lie
/// within its first second.
fn pool_of(threads: u32, script: &[Event]) -> Vec<Event> {
    let life = |tid: u32| {
        let name = Comm::new(format!("worker-{}", tid % 7).as_bytes());
        let dies = EventKind::SwitchOut { other_tid: 0, state: TaskState::Dead, preempted: false };
        let start = event(0, EventKind::Start(name));
        let exit = event(999_999_999, dies);
        let events = [start].into_iter().chain(script.iter().copied()).chain([exit]);
        let start_ns = u64::from(tid) * 1_000_000_000;
        events.map(move |event| Event { time_ns: start_ns + event.time_ns, pid: 1, tid, ..event })
    };
    (2..2 + threads).flat_map(life).collect()
}

fn flat(nodes: Vec<Merged<'_>>) -> String {
    let text = |node: &Merged<'_>| {
        format!("{} {:?} {:?} [{}]", node.function, node.totals, node.waits, flat(node.callees()))
    };
    nodes.iter().map(text).collect()
}

/// All the figures that a report of the pool shows, as text.
fn sums(profile: &Profile) -> String {
    let mut sched = Scheduling::default();
    for thread in &profile.threads {
        sched.add(&thread.sched);
    }
    let Scheduling { on_cpu_ns, waits, unknown_ns, switches, migrations, .. } = sched;
    let threads: u64 = profile.threads.iter().map(|thread| 1 + thread.folded.threads).sum();
    let tree = flat(Merged::of(profile.threads.iter().flat_map(|thread| &thread.tree)));
    let Profile { functions, warnings, .. } = profile;
    format!(
        "{threads} {on_cpu_ns} {waits:?} {unknown_ns} {switches} {migrations} {tree} {functions:?} {warnings:?}"
    )
}

fn apart_and_folded(events: &[Event]) -> [Profile; 2] {
    [false, true]
        .map(|folds_threads| profile_of(events, &Options { folds_threads, ..Options::default() }))
}

#[test]
fn the_threads_that_are_kept_do_not_grow_with_those_that_exit() {
    let script = sorted(&[&call(A, 0, 10, 90), &call(B, 1, 20, 60), &sleep(30, 50)]);
    let [apart, folded] = apart_and_folded(&pool_of(5000, &script));
    assert_eq!((apart.threads.len(), folded.threads.len()), (5000, 1001));
    assert_eq!(folded.function("b").calls(), 5000);
    assert_eq!(sums(&apart), sums(&folded));
}

#[test]
fn a_fiber_outlives_the_thread_on_which_it_began() {
    let on = |tid, event| Event { tid, ..event };
    let dies = EventKind::SwitchOut { other_tid: 0, state: TaskState::Dead, preempted: false };
    let start = event(0, EventKind::Start(Comm::new(b"worker-0")));
    let story = [
        on(5000, start),
        on(5001, start),
        on(5000, step(10, Step::Enter, A, 0)),
        on(5000, step(20, Step::LeaveStack, HELPER, 1)),
        on(5001, step(30, Step::ResumeStack, HELPER, 1)),
        on(5000, event(40, dies)),
        on(5001, step(50, Step::Return, A, 0)),
    ];
    let mut events = pool_of(1010, &[]);
    events.extend(story.map(|event| Event { time_ns: event.time_ns + (1 << 50), ..event }));
    let [apart, folded] = apart_and_folded(&events);
    assert_eq!(folded.function("a").calls(), 1);
    assert_eq!(sums(&apart), sums(&folded));
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn folding_changes_no_sum(mut script in any_events(0..12_u64)) {
        script.truncate(30);
        spread_out(&mut script);
        let [apart, folded] = apart_and_folded(&pool_of(1020, &script));
        prop_assert_eq!(sums(&apart), sums(&folded));
    }
}
